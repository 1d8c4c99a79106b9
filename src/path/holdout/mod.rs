//! Cross-validation from one fit: the errors on held-out rows F are e = (I − H_FF)⁻¹·r_F (Golub, Heath and
//! Wahba 1979).
//!
//! As λ → 0 both factors can vanish. So each is a part that does not depend on λ, plus what λ removes from
//! the modes: I − H = S + U·diag(g)·Uᵀ and r = r₀ + U·diag(g)·Uᵀy, with g = λ/(γ² + λ).
//!
//! Each error comes with a bound. Those in doubt can be [refitted](refit).

mod folds;
mod refit;

use std::collections::BTreeMap;

use ndarray::{Array1, Array2, Axis, ShapeBuilder, Zip};

use self::folds::Fold;
pub(super) use self::refit::Original;
use super::Path;
use super::criterion::Rule;
use crate::backend::matmul_serial;
use crate::error::{Error, Result};
use crate::kernel::scaling::{column_norms, max_abs, norm};
use crate::kernel::threads;
use crate::spectrum::{STATISTIC_TOLERANCE, filter};

/// Scores that are computed in one product.
const BATCH: usize = 1024;

/// Below this, 1 − h has lost three digits to the subtraction, and is found in another way.
const SMALL_SLACK: f64 = 1e-3;

/// Rows that have weight.
#[derive(Clone)]
pub(super) struct Rows {
    pub(super) places: Vec<usize>,
    /// Their part of U, and of the unit vector that the intercept fits.
    pub(super) modes: Array2<f64>,
    pub(super) constant: Array1<f64>,
    /// r₀, with a column for each target.
    pub(super) residual: Array2<f64>,
}

impl Rows {
    /// At λ = 0.
    fn leverages(&self) -> Array1<f64> {
        let mut sums = self.constant.pow2();
        self.modes
            .columns()
            .into_iter()
            .for_each(|column| sums.zip_mut_with(&column, |sum, u| *sum += u * u));
        sums
    }

    /// An even number of rows whose modes fit in cache.
    pub(super) fn height(columns: usize) -> usize {
        (32_768 / columns.max(1)).max(192) & !1
    }
}

/// A block of rows that are held out one at a time, with the diagonal of S.
struct Singles {
    rows: Rows,
    slack: Array1<f64>,
}

pub(super) struct Holdout<'p> {
    path: &'p Path,
    singles: Vec<Singles>,
    /// For leave-one-out these are the rows of small slack, whose `singles` have an infinite one.
    folds: Vec<Fold>,
    /// The data, if what is in doubt is to be refitted.
    refits: Option<&'p Original<'p>>,
}

/// The errors at one λ and target: an entry for each single row, and then the norm over each fold.
pub(super) struct Errors {
    pub(super) values: Array1<f64>,
    bounds: Array1<f64>,
}

impl Errors {
    /// Those whose bound is too large beside both themselves and the median, once each is divided by its
    /// `scale`. A chance near miss of zero is thus not in doubt, and one huge error excuses no other.
    pub(super) fn doubtful(&self, scale: impl Fn(usize) -> f64) -> Vec<usize> {
        let size = |k: usize| self.values[k].abs() / scale(k);
        let mut sizes: Vec<f64> = (0..self.values.len()).map(size).filter(|size| size.is_finite()).collect();
        let middle = sizes.len().saturating_sub(1) / 2;
        let median =
            if sizes.is_empty() { 0.0 } else { *sizes.select_nth_unstable_by(middle, f64::total_cmp).1 };
        let is_sure = |k: usize| {
            self.bounds[k] == 0.0
                || (size(k).is_finite()
                    && self.bounds[k] / scale(k) <= STATISTIC_TOLERANCE * size(k).max(median))
        };
        (0..self.values.len()).filter(|&k| !is_sure(k)).collect()
    }
}

/// First-order bounds at one λ and target. A change Δ of A moves R = I − H by −RΔ(AᵀA + λM)⁻¹Aᵀ and its
/// transpose. So along a unit vector z of the rows, Re = r errs by ‖Rz‖·(α + 2β‖e‖) + β‖r‖.
struct Perturbation {
    /// α = ‖Δx‖, and β = ‖Δ(AᵀA + λM)⁻¹Aᵀ‖.
    fit: f64,
    hat: f64,
    /// The same at λ = 0, for a part of S that was not found by subtraction.
    unfiltered: (f64, f64),
    /// ‖r‖, and ‖r − r₀‖.
    residual: f64,
    removed: f64,
    /// The largest g.
    share: f64,
}

/// How an entry of S was found.
#[derive(Clone, Copy, PartialEq)]
enum Slack {
    Subtracted,
    /// From the other rows, with an error relative to its root.
    Summed,
    /// It is zero, and so is that part of r₀.
    Zero,
}

impl Perturbation {
    fn new(path: &Path, (lambda, target): (f64, usize)) -> Self {
        let (modes, limited) = (&path.modes, path.within_limits()(lambda));
        let shares = modes.values.mapv(|value| filter(value, limited).1);
        let removed = norm(&(&shares * &path.coefficients.column(target)));
        let errors_at = |at: f64| {
            let errors = modes.filtered_errors(at, 1.0) + modes.filtered_errors(lambda, 1.0);
            (path.fit_error(&errors, lambda, &path.curve(target)), max_abs(&errors))
        };
        let (fit, hat) = errors_at(lambda);
        Self {
            fit,
            hat,
            unfiltered: errors_at(0.0),
            residual: removed.hypot(path.rest[target]),
            removed,
            share: max_abs(&shares),
        }
    }

    /// The error of r − Re along a direction with this `diagonal` entry of R, and this part of U.
    fn along(&self, slack: Slack, diagonal: f64, reach: f64, error: f64) -> f64 {
        let (fit, hat) = self.unfiltered;
        match slack {
            Slack::Subtracted => reach * (self.fit + self.hat * (2.0 * error + self.residual)),
            Slack::Summed => diagonal.abs().sqrt() * (fit + 2.0 * hat * error) + hat * self.residual,
            Slack::Zero => {
                (diagonal.abs() * self.share).sqrt() * (self.fit + 2.0 * self.hat * error)
                    + self.hat * self.removed
            }
        }
    }
}

impl<'p> Holdout<'p> {
    pub(super) fn new(
        path: &'p Path,
        rows: Vec<Rows>,
        rule: &Rule,
        data: &'p Original<'p>,
        may_refit: bool,
    ) -> Result<Self> {
        let refits = may_refit.then_some(data);
        let places = || {
            rows.iter().enumerate().flat_map(|(block, rows)| (0..rows.places.len()).map(move |i| (block, i)))
        };
        if !matches!(rule, Rule::LeaveOneOut) {
            let labels =
                labels(path, data.rows(), rows.iter().flat_map(|rows| rows.places.iter().copied()), rule)?;
            let mut members = BTreeMap::<usize, Vec<_>>::new();
            labels
                .into_iter()
                .zip(places())
                .for_each(|(label, place)| members.entry(label).or_default().push(place));
            if members.len() < 2 {
                return Err(Error::invalid_argument(
                    "criterion",
                    "needs at least 2 folds whose rows have weight",
                ));
            }
            let folds = Fold::all(path, &rows, members.into_values().collect(), data)?;
            return Ok(Self { path, singles: Vec::new(), folds, refits });
        }
        let mut slacks = threads::map(rows.iter().collect(), |rows| {
            (1.0 - rows.leverages()) * f64::from(!path.is_complete)
        });
        let apart: Vec<_> =
            places().filter(|&(block, i)| !path.is_complete && slacks[block][i] < SMALL_SLACK).collect();
        apart.iter().for_each(|&(block, i)| slacks[block][i] = f64::INFINITY);
        let folds = Fold::all(path, &rows, apart.into_iter().map(|place| vec![place]).collect(), data)?;
        let singles = rows.into_iter().zip(slacks).map(|(rows, slack)| Singles { rows, slack }).collect();
        Ok(Self { path, singles, folds, refits })
    }

    /// The least 1 − h at λ = 0, or 1 if the modes span all the rows.
    pub(super) fn least_slack(&self) -> f64 {
        let singles = self.singles.iter().flat_map(|block| &block.slack);
        let slacks = singles.chain(self.folds.iter().flat_map(|fold| &fold.slack));
        if self.path.is_complete { 1.0 } else { slacks.fold(1.0, |least, &slack| slack.min(least)) }
    }

    /// The rows of each entry of [`Errors`].
    pub(super) fn members(&self) -> Vec<&[usize]> {
        let singles = self.singles.iter().flat_map(|block| block.rows.places.chunks(1).zip(&block.slack));
        let singles = singles.filter(|(_, slack)| slack.is_finite()).map(|(place, _)| place);
        singles.chain(self.folds.iter().map(|fold| &fold.places[..])).collect()
    }

    /// As [`squared_errors`](Self::squared_errors), but NaN where one is in doubt.
    pub(super) fn sure_squared_errors(&self, points: &[(f64, usize)]) -> Vec<f64> {
        let sum = |errors: Errors| {
            if errors.doubtful(|_| 1.0).is_empty() { errors.values.pow2().sum() } else { f64::NAN }
        };
        self.map_errors(points, |_| 1.0, sum)
    }

    /// The sum of squared errors for each pair of a scaled λ and a target.
    pub(super) fn squared_errors(&self, points: &[(f64, usize)]) -> Vec<f64> {
        if self.refits.is_some() {
            return self.sure_squared_errors(points);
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

    /// Calls `job` on the errors at each pair of a scaled λ and a target. `scale` says which to refit.
    pub(super) fn map_errors<R: Send>(
        &self,
        points: &[(f64, usize)],
        scale: impl Fn(usize) -> f64 + Sync,
        job: impl Fn(Errors) -> R + Sync,
    ) -> Vec<R> {
        // All errors of a batch are in memory at once, so it is kept to a few million.
        let batch = ((1 << 22) / self.path.shape.observations.max(1)).clamp(1, BATCH);
        let each = points.chunks(batch).flat_map(|points| {
            let mut errors = self.errors(points);
            if let Some(data) = self.refits {
                data.refit(self.path, &self.members(), points, &mut errors, &scale);
            }
            threads::map(errors, &job)
        });
        each.collect()
    }

    fn errors(&self, points: &[(f64, usize)]) -> Vec<Errors> {
        let perturbations = threads::map(points.to_vec(), |point| Perturbation::new(self.path, point));
        let slack = if self.path.is_complete { Slack::Zero } else { Slack::Subtracted };
        let blocks = self.each_block(points, |block, errors, reciprocals| {
            let (reaches, mut bounds) = (block.rows.leverages().sqrt(), errors.clone());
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
            let (mut values, mut bounds) = (Vec::new(), Vec::new());
            for (block, part) in self.singles.iter().zip(&blocks) {
                for i in (0..block.slack.len()).filter(|&i| block.slack[i].is_finite()) {
                    values.push(part.0[(i, k)]);
                    bounds.push(part.1[(i, k)]);
                }
            }
            values.extend(folds.iter().map(|fold| fold.0[k]));
            bounds.extend(folds.iter().map(|fold| fold.1[k]));
            Errors { values: values.into(), bounds: bounds.into() }
        })
    }

    /// g at a scaled λ.
    fn removed(&self, lambda: f64) -> Array1<f64> {
        let lambda = self.path.within_limits()(lambda);
        self.path.modes.values.mapv(|value| filter(value, lambda).1)
    }

    /// For each fold: its error at each point, and with `perturbations` a bound on that.
    fn each_fold(
        &self,
        points: &[(f64, usize)],
        perturbations: Option<&[Perturbation]>,
    ) -> Vec<(Array1<f64>, Array1<f64>)> {
        let runs = points.chunk_by(|a, b| a.0 == b.0).filter(|_| !self.folds.is_empty());
        let runs: Vec<(Array1<f64>, Vec<usize>)> =
            runs.map(|run| (self.removed(run[0].0), run.iter().map(|point| point.1).collect())).collect();
        threads::map(self.folds.iter().collect(), |fold| {
            let (mut values, mut bounds) = (Vec::new(), Vec::new());
            for (removed, targets) in &runs {
                let perturbations = perturbations.map(|all| &all[values.len()..][..targets.len()]);
                let found = fold.errors(self.path, removed, targets, perturbations);
                values.extend(found.0);
                bounds.extend(found.1);
            }
            (values.into(), bounds.into())
        })
    }

    /// Calls `job` on each block, its errors with a column for each point, and the 1/(1 − h) of a point.
    fn each_block<R: Send>(
        &self,
        points: &[(f64, usize)],
        job: impl Fn(&Singles, Array2<f64>, &dyn Fn(usize) -> Array1<f64>) -> R + Sync,
    ) -> Vec<R> {
        let path = self.path;
        let runs: Vec<_> = points.chunk_by(|a, b| a.0 == b.0).collect();
        let shape = |columns| (path.modes.values.len(), columns).f();
        let (mut filters, mut filtered) =
            (Array2::zeros(shape(runs.len())), Array2::zeros(shape(points.len())));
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

/// The fold of each real row that has weight.
fn labels(path: &Path, rows: usize, places: impl Iterator<Item = usize>, rule: &Rule) -> Result<Vec<usize>> {
    let (m, rows) = (path.shape.observations / path.shape.parts, rows / path.shape.parts);
    match *rule {
        Rule::Groups(ref groups) if groups.len() == rows => {
            Ok(places.map(|i| groups[i / path.shape.parts]).collect())
        }
        Rule::Groups(ref groups) => Err(Error::invalid_argument(
            "criterion",
            format_args!(
                "has {} group labels, but `a` has {rows} rows; it needs one for each row",
                groups.len()
            ),
        )),
        Rule::Blocks(folds) if (2..=m).contains(&folds) => {
            let size = |fold| (m / folds + usize::from(fold < m % folds)) * path.shape.parts;
            Ok((0..folds).flat_map(|fold| std::iter::repeat_n(fold, size(fold))).collect())
        }
        _ => Err(Error::invalid_argument(
            "criterion",
            format_args!("needs from 2 folds to one for each of the {m} rows with weight"),
        )),
    }
}
