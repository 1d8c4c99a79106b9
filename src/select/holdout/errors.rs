//! Cross-validation from one fit: the errors on held-out rows F are e = (I − H_FF)⁻¹·r_F (Golub, Heath and
//! Wahba 1979).
//!
//! As λ → 0 both factors can vanish. To avoid cancellation, each is written as a part that does not depend on λ plus a
//! sum over the modes: I − H = S + U·diag(g)·Uᵀ and r = r₀ + U·diag(g)·Uᵀy, with g = λ/(γ² + λ).
//!
//! Each error has a bound on its rounding. Those whose bound is too large can be [refitted](super::refit).

use super::bounds::{HeldOutErrors, Perturbation, SMALL_SLACK, Slack};
use super::folds::Fold;
use super::refit::FullData;
use super::rows::Rows;
use crate::backend::matmul_serial;
use crate::prelude::*;
use crate::select::criterion::Rule;
use crate::select::path::Path;
use crate::spectral::filter;

/// All errors of a batch are in memory at once, so it is kept to 32 MB.
const BATCH_ENTRIES: usize = 1 << 22;

/// The most points that are scored in one matrix product.
const BATCH: usize = 1024;

/// A block of rows that are held out one at a time, with the diagonal of S.
struct Singles {
    rows: Rows,
    slack: Array1<f64>,
}

pub(crate) struct Holdout<'p> {
    path: &'p Path,
    singles: Vec<Singles>,
    /// For leave-one-out, each row of small slack is a fold here, and its slack in `singles` is ∞.
    folds: Vec<Fold>,
    /// The data, if doubtful errors are to be refitted.
    refits: Option<FullData<'p>>,
}

impl<'p> Holdout<'p> {
    pub fn new(
        path: &'p Path,
        rows: Vec<Rows>,
        rule: &Rule,
        data: FullData<'p>,
        may_refit: bool,
    ) -> Result<Self> {
        let refits = may_refit.then_some(data);
        let places = || {
            rows.iter().enumerate().flat_map(|(block, rows)| (0..rows.places.len()).map(move |i| (block, i)))
        };
        if !matches!(rule, Rule::LeaveOneOut) {
            let (live, all): (Vec<usize>, Vec<_>) =
                (rows.iter().flat_map(|rows| rows.places.iter().copied()).collect(), places().collect());
            let folds = rule.folds(&live, data.rows(), path.shape.parts)?;
            let members = folds.into_iter().map(|fold| fold.into_iter().map(|k| all[k]).collect()).collect();
            let folds = Fold::all(path, &rows, members, &data)?;
            return Ok(Self { path, singles: Vec::new(), folds, refits });
        }
        let mut slacks = threads::map(rows.iter().collect(), |rows| {
            (1.0 - rows.leverages()) * f64::from(!path.is_complete)
        });
        let apart: Vec<_> =
            places().filter(|&(block, i)| !path.is_complete && slacks[block][i] < SMALL_SLACK).collect();
        apart.iter().for_each(|&(block, i)| slacks[block][i] = f64::INFINITY);
        let folds = Fold::all(path, &rows, apart.into_iter().map(|place| vec![place]).collect(), &data)?;
        let singles = rows.into_iter().zip(slacks).map(|(rows, slack)| Singles { rows, slack }).collect();
        Ok(Self { path, singles, folds, refits })
    }

    /// Returns the least 1 − h at λ = 0, or 1 if the modes span all the rows.
    pub fn least_slack(&self) -> f64 {
        let singles = self.singles.iter().flat_map(|block| &block.slack);
        let slacks = singles.chain(self.folds.iter().flat_map(|fold| &fold.slack));
        if self.path.is_complete { 1.0 } else { slacks.fold(1.0, |least, &slack| slack.min(least)) }
    }

    /// Returns the rows of each entry of [`HeldOutErrors`].
    pub fn members(&self) -> Vec<&[usize]> {
        let singles = self.singles.iter().flat_map(|block| block.rows.places.chunks(1).zip(&block.slack));
        let singles = singles.filter(|(_, slack)| slack.is_finite()).map(|(place, _)| place);
        singles.chain(self.folds.iter().map(|fold| &fold.places[..])).collect()
    }

    /// Returns the sum of squared errors for each pair of a scaled λ and a target. If `is_checked`, a sum with a
    /// doubtful term is NaN.
    pub fn squared_errors(&self, points: &[(f64, usize)], is_checked: bool) -> Vec<f64> {
        if is_checked || self.refits.is_some() {
            let sum = |errors: HeldOutErrors| {
                if errors.doubtful(|_| 1.0).is_empty() { errors.values.pow2().sum() } else { f64::NAN }
            };
            return self.map_errors(points, |_| 1.0, sum);
        }
        let batch = |points: &[(f64, usize)]| {
            let squares = |_: &Singles, errors: Array2<f64>, _: &dyn Fn(usize) -> Array1<f64>| {
                column_norms(&errors).pow2()
            };
            let of_folds = self.each_fold(points, None).into_iter().map(|(errors, _)| errors.pow2());
            self.each_block(points, squares)
                .into_iter()
                .chain(of_folds)
                .fold(Array1::zeros(points.len()), |total, part| total + part)
        };
        points.chunks(BATCH).flat_map(batch).collect()
    }

    /// Calls `job` on the errors at each pair of a scaled λ and a target. `scale` is passed to
    /// [`HeldOutErrors::doubtful`] to decide which errors to refit.
    pub fn map_errors<R: Send>(
        &self,
        points: &[(f64, usize)],
        scale: impl Fn(usize) -> f64 + Sync,
        job: impl Fn(HeldOutErrors) -> R + Sync,
    ) -> Vec<R> {
        let batch = (BATCH_ENTRIES / self.path.shape.observations.max(1)).clamp(1, BATCH);
        let each = points.chunks(batch).flat_map(|points| {
            let mut errors = self.errors(points);
            if let Some(data) = self.refits {
                data.refit(self.path, &self.members(), points, &mut errors, &scale);
            }
            threads::map(errors, &job)
        });
        each.collect()
    }

    fn errors(&self, points: &[(f64, usize)]) -> Vec<HeldOutErrors> {
        let perturbations =
            threads::map(points.to_vec(), |(lambda, target)| Perturbation::new(self.path, lambda, target));
        let slack = if self.path.is_complete { Slack::Zero } else { Slack::Subtracted };
        let blocks = self.each_block(points, |block, errors, reciprocals| {
            let reaches = block.rows.leverages().sqrt();
            let mut bounds = errors.clone();
            for (k, (bounds, perturbation)) in
                bounds.columns_mut().into_iter().zip(&perturbations).enumerate()
            {
                Zip::from(bounds).and(&reciprocals(k)).and(&reaches).for_each(
                    |bound, &reciprocal, &reach| {
                        *bound = perturbation.along(slack, reciprocal.recip(), reach, bound.abs())
                            * reciprocal.abs();
                    },
                );
            }
            (errors, bounds)
        });
        let folds = self.each_fold(points, Some(&perturbations));
        threads::map((0..points.len()).collect(), |k| {
            let mut values = Vec::new();
            let mut bounds = Vec::new();
            for (block, part) in self.singles.iter().zip(&blocks) {
                for i in (0..block.slack.len()).filter(|&i| block.slack[i].is_finite()) {
                    values.push(part.0[(i, k)]);
                    bounds.push(part.1[(i, k)]);
                }
            }
            values.extend(folds.iter().map(|fold| fold.0[k]));
            bounds.extend(folds.iter().map(|fold| fold.1[k]));
            HeldOutErrors { values: values.into(), bounds: bounds.into() }
        })
    }

    /// Returns g at a scaled λ.
    fn removed(&self, lambda: f64) -> Array1<f64> {
        let lambda = self.path.range().limited(lambda);
        self.path.modes.values.mapv(|value| filter(value, lambda).1)
    }

    /// Returns the error of each fold at each point, and bounds on those errors if `perturbations` are given.
    fn each_fold(
        &self,
        points: &[(f64, usize)],
        perturbations: Option<&[Perturbation]>,
    ) -> Vec<(Array1<f64>, Array1<f64>)> {
        let runs = points.chunk_by(|a, b| a.0 == b.0).filter(|_| !self.folds.is_empty());
        let runs: Vec<(Array1<f64>, Vec<usize>)> =
            runs.map(|run| (self.removed(run[0].0), run.iter().map(|point| point.1).collect())).collect();
        threads::map(self.folds.iter().collect(), |fold| {
            let mut values = Vec::new();
            let mut bounds = Vec::new();
            for (removed, targets) in &runs {
                let perturbations = perturbations.map(|all| &all[values.len()..][..targets.len()]);
                let found = fold.errors(self.path, removed, targets, perturbations);
                values.extend(found.0);
                bounds.extend(found.1);
            }
            (values.into(), bounds.into())
        })
    }

    /// Calls `job` with each block, its errors with a column for each point, and a function that gives 1/(1 − h) at a
    /// point.
    fn each_block<R: Send>(
        &self,
        points: &[(f64, usize)],
        job: impl Fn(&Singles, Array2<f64>, &dyn Fn(usize) -> Array1<f64>) -> R + Sync,
    ) -> Vec<R> {
        let path = self.path;
        let runs: Vec<_> = points.chunk_by(|a, b| a.0 == b.0).collect();
        let shape = |columns| (path.modes.values.len(), columns).f();
        let mut filters = Array2::zeros(shape(runs.len()));
        let mut filtered = Array2::zeros(shape(points.len()));
        let mut run_of = Vec::new();
        for (index, run) in runs.iter().enumerate() {
            filters.column_mut(index).assign(&self.removed(run[0].0));
            for &(_, target) in *run {
                Zip::from(filtered.column_mut(run_of.len()))
                    .and(filters.column(index))
                    .and(path.coefficients.column(target))
                    .for_each(|out, filter, coefficient| *out = filter * coefficient);
                run_of.push(index);
            }
        }
        threads::map(self.singles.iter().collect(), |block| {
            let Rows { modes, residual, .. } = &block.rows;
            let mut errors = matmul_serial(modes.view(), filtered.view());
            let mut factors = matmul_serial(modes.pow2().view(), filters.view());
            factors.zip_mut_with(&block.slack.view().insert_axis(Axis(1)), |factor, slack| {
                *factor = (*factor + slack).recip()
            });
            for (k, errors) in errors.columns_mut().into_iter().enumerate() {
                Zip::from(errors)
                    .and(residual.column(points[k].1))
                    .and(factors.column(run_of[k]))
                    .for_each(|error, residual, factor| *error = (*error + residual) * factor);
            }
            job(block, errors, &|k| factors.column(run_of[k]).to_owned())
        })
    }
}
