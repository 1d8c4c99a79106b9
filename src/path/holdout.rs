//! Cross-validation without refits: the errors on held-out rows F are (I − H_FF)⁻¹·r_F.
//!
//! As λ → 0 both factors can vanish. So each is a part that does not depend on λ, plus what λ
//! removes from the modes, and nothing cancels. Only modes too weak to be known row by row are
//! subtracted.

use std::collections::BTreeMap;

use ndarray::{Array1, Array2, ArrayView2, Axis, ShapeBuilder, Zip, concatenate, s};

use super::Path;
use super::criterion::Rule;
use crate::backend::{Backend, Inverse, Triangular, matmul, matmul_serial};
use crate::error::{Error, Result};
use crate::kernel::scaling::column_norms;
use crate::kernel::threads;
use crate::spectrum::filter;

/// A mode with a larger error than this is weak.
const WEAK: f64 = 1e-7;
/// Scores that are computed in one product.
const BATCH: usize = 1024;

/// Rows that have weight: their places, their part of U, and of y.
pub(super) struct Rows {
    pub(super) places: Vec<usize>,
    /// The place after these rows, with or without weight.
    pub(super) end: usize,
    pub(super) modes: Array2<f64>,
    pub(super) y: Array2<f64>,
    /// Their part of the unit vector that the intercept fits.
    pub(super) constant: Array1<f64>,
}

/// What the rows and the folds have in common.
struct Filters<'p> {
    path: &'p Path,
    strong: Array1<f64>,
    /// A leverage within this of 1 is 1.
    resolution: f64,
}

impl<'p> Filters<'p> {
    fn new(path: &'p Path) -> Self {
        let modes = &path.modes;
        let is_strong = |value: f64, error: f64| path.is_complete || (value > 0.0 && error <= WEAK);
        let strong =
            Zip::from(&modes.values).and(&modes.errors).map_collect(|&v, &e| f64::from(is_strong(v, e)));
        let resolution = (&strong * &modes.errors).fold(16.0 * f64::EPSILON, |top, &error| top.max(error));
        Self { path, strong, resolution }
    }

    /// What λ adds to I − H in each mode.
    fn at(&self, lambda: f64) -> Array1<f64> {
        Zip::from(&self.path.modes.values).and(&self.strong).map_collect(|&value, &strong| {
            let (kept, removed) = filter(value, lambda);
            if strong == 1.0 { removed } else { -kept }
        })
    }

    /// The part of y that the strong modes leave.
    fn unreached(&self, modes: ArrayView2<'_, f64>, y: Array2<f64>) -> Array2<f64> {
        if self.path.is_complete {
            return Array2::zeros(y.dim().f());
        }
        // The product is column-major, which is how the scores read it.
        -matmul_serial((&modes * &self.strong).view(), self.path.coefficients.view()) + y
    }
}

pub(super) struct LeaveOneOut<'p> {
    filters: Filters<'p>,
    /// U, and the parts of r and of 1 − h that do not depend on λ.
    blocks: Vec<(Array2<f64>, Array2<f64>, Array1<f64>)>,
}

impl<'p> LeaveOneOut<'p> {
    pub(super) fn new(path: &'p Path, rows: Vec<Rows>) -> Self {
        let filters = Filters::new(path);
        let blocks = threads::map(rows, |Rows { modes, y, constant, .. }| {
            let mut residual = filters.unreached(modes.view(), y);
            let mut slack = 1.0 - constant.pow2();
            for (column, &strong) in modes.columns().into_iter().zip(&filters.strong) {
                slack.zip_mut_with(&column, |slack, u| *slack -= strong * u * u);
            }
            for (slack, mut residual) in slack.iter_mut().zip(residual.rows_mut()) {
                if path.is_complete || slack.abs() <= filters.resolution {
                    *slack = 0.0;
                    residual.fill(0.0);
                }
            }
            (modes, residual, slack)
        });
        Self { filters, blocks }
    }

    /// The least 1 − h at λ = 0, or 1 if the modes span all the rows.
    pub(super) fn least_slack(&self) -> f64 {
        let slacks = self.blocks.iter().flat_map(|block| &block.2);
        if self.filters.path.is_complete { 1.0 } else { slacks.fold(1.0, |least, &slack| slack.min(least)) }
    }

    /// The sum of squared errors for each pair of λ and a target.
    pub(super) fn squared_errors(&self, points: &[(f64, usize)]) -> Vec<f64> {
        points.chunks(BATCH).flat_map(|batch| self.batch(batch)).collect()
    }

    /// The error at each row that has weight, for one λ and target.
    pub(super) fn errors(&self, point: (f64, usize)) -> impl Iterator<Item = f64> {
        self.each_block(&[point], |errors| errors).into_iter().flatten()
    }

    fn batch(&self, points: &[(f64, usize)]) -> Array1<f64> {
        let squares =
            |errors: Array2<f64>| errors.columns().into_iter().map(|e| e.dot(&e)).collect::<Array1<f64>>();
        self.each_block(points, squares)
            .into_iter()
            .fold(Array1::zeros(points.len()), |total, part| total + part)
    }

    /// Calls `job` on the errors of each block of rows, with a column for each point.
    fn each_block<R: Send>(&self, points: &[(f64, usize)], job: impl Fn(Array2<f64>) -> R + Sync) -> Vec<R> {
        let path = self.filters.path;
        let runs: Vec<_> = points.chunk_by(|a, b| a.0 == b.0).collect();
        let shape = |columns| (path.modes.values.len(), columns).f();
        let (mut filters, mut filtered) =
            (Array2::zeros(shape(runs.len())), Array2::zeros(shape(points.len())));
        let mut run_of = Vec::new();
        for (index, run) in runs.iter().enumerate() {
            filters.column_mut(index).assign(&self.filters.at(run[0].0));
            for &(_, target) in *run {
                Zip::from(filtered.column_mut(run_of.len()))
                    .and(filters.column(index))
                    .and(path.coefficients.column(target))
                    .for_each(|out, filter, coefficient| *out = filter * coefficient);
                run_of.push(index);
            }
        }
        threads::map(self.blocks.iter().collect(), |(modes, residual, slack)| {
            let mut errors = matmul_serial(modes.view(), filtered.view());
            let mut factors = matmul_serial(modes.pow2().view(), filters.view());
            factors.zip_mut_with(&slack.view().insert_axis(Axis(1)), |factor, slack| {
                *factor = (*factor + slack).max(0.0).recip()
            });
            for (k, errors) in errors.columns_mut().into_iter().enumerate() {
                Zip::from(errors)
                    .and(residual.column(points[k].1))
                    .and(factors.column(run_of[k]))
                    .for_each(|error, residual, factor| *error = (*error + residual) * factor);
            }
            job(errors)
        })
    }
}

pub(super) struct Folds<'p> {
    filters: Filters<'p>,
    folds: Vec<Fold>,
    backend: Backend,
}

/// A fold's rows, rotated into fewer if there are many.
struct Fold {
    size: usize,
    modes: Array2<f64>,
    /// The parts of r_F and of I − H_FF that do not depend on λ.
    residual: Array2<f64>,
    slack: Array2<f64>,
}

impl<'p> Folds<'p> {
    pub(super) fn new(path: &'p Path, rows: Vec<Rows>, rule: &Rule, backend: Backend) -> Result<Self> {
        let filters = Filters::new(path);
        let (count, targets) = path.coefficients.dim();
        let places: Vec<_> = rows
            .iter()
            .enumerate()
            .flat_map(|(block, rows)| (0..rows.places.len()).map(move |i| (block, i)))
            .collect();
        let labels = labels(
            path,
            rows.last().map_or(0, |rows| rows.end),
            rows.iter().flat_map(|rows| rows.places.iter().copied()),
            rule,
        )?;
        let mut members = BTreeMap::<usize, Vec<_>>::new();
        labels
            .into_iter()
            .zip(places)
            .for_each(|(label, place)| members.entry(label).or_default().push(place));
        if members.len() < 2 {
            return Err(Error::invalid_argument(
                "criterion",
                "needs at least 2 folds whose rows have weight",
            ));
        }
        let folds = threads::map(members.into_values().collect(), |members| {
            let mut table = Array2::zeros((members.len(), count + 1 + targets));
            for (mut row, &(block, i)) in table.rows_mut().into_iter().zip(&members) {
                row.slice_mut(s![..count]).assign(&rows[block].modes.row(i));
                row[count] = rows[block].constant[i];
                row.slice_mut(s![count + 1..]).assign(&rows[block].y.row(i));
            }
            let table =
                if members.len() > count + 2 { backend.compressed(table, count + 1, false) } else { table };
            let modes = table.slice(s![.., ..count]).to_owned();
            let known = concatenate![Axis(1), &modes * &filters.strong, table.slice(s![.., count..=count])];
            let slack =
                (Array2::eye(table.nrows()) - matmul(known.view(), known.t())) * f64::from(!path.is_complete);
            let residual = filters.unreached(modes.view(), table.slice(s![.., count + 1..]).to_owned());
            Fold::new(members.len(), modes, residual, slack, filters.resolution, backend)
        });
        Ok(Self { folds: folds.into_iter().collect::<Result<_>>()?, filters, backend })
    }

    /// The real rows in each fold.
    pub(super) fn sizes(&self) -> Array1<f64> {
        self.folds.iter().map(|fold| fold.size as f64).collect()
    }

    /// The sum of squared errors: a row for each fold, and a column for each pair of λ and a target.
    pub(super) fn squared_errors(&self, points: &[(f64, usize)]) -> Array2<f64> {
        let mut sums = Array2::zeros((self.folds.len(), points.len()));
        let mut start = 0;
        for run in points.chunk_by(|a, b| a.0 == b.0) {
            let (filters, targets) =
                (self.filters.at(run[0].0), run.iter().map(|point| point.1).collect::<Vec<_>>());
            let coefficients = self.filters.path.coefficients.select(Axis(1), &targets);
            let parts = self
                .folds
                .iter()
                .zip(sums.slice_mut(s![.., start..start + run.len()]).into_outer_iter_mut())
                .collect();
            threads::map(parts, |(fold, mut sums): (&Fold, ndarray::ArrayViewMut1<'_, f64>)| {
                let filtered = &fold.modes * &filters;
                let mut errors =
                    matmul(filtered.view(), coefficients.view()) + fold.residual.select(Axis(1), &targets);
                let Ok(triangle) =
                    self.backend.cholesky(matmul(filtered.view(), fold.modes.t()) + &fold.slack)
                else {
                    return sums.fill(f64::INFINITY);
                };
                Triangular(triangle).apply(&mut errors);
                sums.assign(&column_norms(&errors).pow2());
            });
            start += run.len();
        }
        sums
    }
}

impl Fold {
    /// Turns the rows so that `slack` is diagonal. What only this fold determines then has exactly none.
    fn new(
        size: usize,
        modes: Array2<f64>,
        residual: Array2<f64>,
        slack: Array2<f64>,
        resolution: f64,
        backend: Backend,
    ) -> Result<Self> {
        let pairs = backend.eigh(slack)?;
        let is_seen = pairs
            .values
            .mapv(|value| f64::from(value.abs() > resolution * (pairs.values.len() as f64).sqrt()));
        Ok(Self {
            size,
            modes: matmul(pairs.vectors.t(), modes.view()),
            residual: matmul(pairs.vectors.t(), residual.view()) * is_seen.view().insert_axis(Axis(1)),
            slack: Array2::from_diag(&(pairs.values * is_seen)),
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
