//! Held-out errors from refits, for rows where the formula from one fit is not accurate enough.

use std::collections::{BTreeMap, BTreeSet};

use super::bounds::HeldOutErrors;
use crate::kernel::{Precision, ScaledMatrix};
use crate::plan::{Driver, Output};
use crate::prelude::*;
use crate::problem::{RealProblem, Regression, ShiftedSystem, Targets};
use crate::select::data::row_weights;
use crate::select::path::Path;
use crate::solution::Answer;

/// This many folds may be refitted whatever the size of the problem. More are refitted if they take at most
/// [`AFFORDABLE`] multiply-adds in total, which is a few seconds.
const ALWAYS_REFITTED: usize = 32;
const AFFORDABLE: f64 = 1e10;

/// A fold is an outlier if removing it shrinks the range of a column to less than this share, but not to zero.
const OUTLYING: f64 = 1e-2;

/// The problem and its targets, as they were given.
#[derive(Clone, Copy)]
pub(crate) struct FullData<'o> {
    pub problem: RealProblem<'o>,
    pub y: Matrix<'o>,
}

impl FullData<'_> {
    /// Returns the number of real rows, including those of zero weight.
    pub fn rows(&self) -> usize {
        self.y.nrows()
    }

    pub fn weights(&self) -> Array1<f64> {
        match self.problem {
            RealProblem::Regression(problem) => row_weights(&problem),
            _ => Array1::ones(self.rows()),
        }
    }

    /// Returns the `folds` that are far larger than the other rows in some column, as a code for a missing value is. In
    /// working precision such a fold appears to determine that coefficient alone, although the other rows determine it
    /// well.
    pub fn outliers(&self, folds: &[&[usize]]) -> Vec<usize> {
        if folds.is_empty() {
            return Vec::new();
        }
        let a = self.problem.a();
        let weights = self.weights();
        let mut groups = vec![folds.len(); self.rows()];
        folds.iter().enumerate().for_each(|(k, rows)| rows.iter().for_each(|&i| groups[i] = k));
        // Without an intercept, a column is measured from zero.
        let empty = if a.means().is_some() { (f64::INFINITY, f64::NEG_INFINITY) } else { (0.0, 0.0) };
        let join = |a: (f64, f64), b: (f64, f64)| (a.0.min(b.0), a.1.max(b.1));
        let mut ranges = Array2::from_elem((folds.len() + 1, a.ncols()), empty);
        a.centred(None).for_each_block(|rows, block| {
            for (i, row) in rows.zip(block.rows()).filter(|&(i, _)| weights[i] > 0.0) {
                let root = if a.means().is_some() { 1.0 } else { weights[i].sqrt() };
                ranges
                    .row_mut(groups[i])
                    .zip_mut_with(&row, |range, &entry| *range = join(*range, (root * entry, root * entry)));
            }
        });
        let mut outliers = Vec::new();
        for ranges in ranges.columns() {
            let without = |k| {
                ranges
                    .indexed_iter()
                    .filter(|(other, _)| *other != k)
                    .fold(empty, |all, (_, &range)| join(all, range))
            };
            let whole = without(usize::MAX);
            let extremes = [
                ranges.iter().position(|range| range.0 == whole.0),
                ranges.iter().position(|range| range.1 == whole.1),
            ];
            outliers.extend(extremes.into_iter().flatten().filter(|&k| {
                let rest = without(k);
                k < folds.len() && rest.1 > rest.0 && rest.1 - rest.0 < OUTLYING * (whole.1 - whole.0)
            }));
        }
        outliers
    }

    /// Replaces the doubtful `errors` at `points` by those of refits. `members` holds the rows of each entry.
    pub fn refit(
        &self,
        path: &Path,
        members: &[&[usize]],
        points: &[(f64, usize)],
        errors: &mut [HeldOutErrors],
        scale: &dyn Fn(usize) -> f64,
    ) {
        let (m, n) = (self.rows() as f64, self.problem.a().ncols() as f64);
        let limit = ALWAYS_REFITTED.max((AFFORDABLE / (m * n * m.min(n))) as usize);
        let roots = self.weights().sqrt();
        let has_free_modes = path.modes.values.iter().any(|value| value.is_infinite());
        // A refit can lower the median and so make other errors doubtful, hence the loop.
        let mut tried = BTreeSet::new();
        let mut wanted = BTreeMap::<_, Vec<_>>::new();
        loop {
            for (point, errors) in errors.iter().enumerate() {
                let doubtful = Some(errors.doubtful(scale)).filter(|doubtful| doubtful.len() <= limit);
                let new = doubtful.into_iter().flatten().filter(|&entry| tried.insert((entry, point)));
                new.for_each(|entry| wanted.entry(entry).or_default().push(point));
            }
            if wanted.is_empty() {
                return;
            }
            while let Some((entry, indices)) = wanted.pop_first() {
                let mut is_undefined = false;
                // If the refit fails, the errors keep their bounds and remain doubtful.
                _ = self.without(members[entry], |predict| {
                    for &point in &indices {
                        let lambda = scalbn(points[point].0, path.modes.exponent);
let target = points[point].1;
                        let found = (!is_undefined).then(|| predict(lambda, target).map(|errors| errors * roots.select(Axis(0), members[entry])));
                        is_undefined |= has_free_modes
                            && matches!(&found, Some(Err(error)) if error.kind() == ErrorKind::IllConditioned { suggested_lambda: None });
                        let value = match found {
                            Some(Ok(found)) if found.len() == 1 => found[0],
                            Some(Ok(found)) => norm(&found),
                            _ if is_undefined => f64::INFINITY,
                            _ => continue,
                        };
                        errors[point].values[entry] = scalbn(value, -path.exponents[target]);
                        errors[point].bounds[entry] = 0.0;
                    }
                });
            }
        }
    }

    /// Calls `job` with a function of λ and the target that returns the errors on `rows` of the fit to the other rows.
    pub fn without<R>(
        &self,
        rows: &[usize],
        job: impl FnOnce(&dyn Fn(f64, usize) -> Result<Array1<f64>>) -> R,
    ) -> Result<R> {
        let a = self.problem.a();
        let mut weights = self.weights();
        let parts = self.problem.a().parts();
        rows.iter().for_each(|i| (0..parts).for_each(|part| weights[i / parts * parts + part] = 0.0));
        let column = Some(Matrix::vectors(weights.view().insert_axis(Axis(1))));
        let [a, y] = [a, self.y].map(|matrix| matrix.centred(None).with_epsilon(f64::EPSILON));
        let [a_means, y_means] =
            [a, y].map(|matrix| self.problem.a().means().map(|_| matrix.column_means(column)));
        let a = a.centred(a_means.as_deref());
        let y = y.centred(y_means.as_deref());
        let (masked, masked_y);
        let (problem, targets) = match self.problem {
            RealProblem::Regression(problem) => {
                (RealProblem::Regression(Regression { a, weights: column, ..problem }), y)
            }
            RealProblem::Shifted(system) => {
                // Replacing a row and a column by those of the identity fixes that unknown at zero.
                let down = weights.view().insert_axis(Axis(1));
                masked = a.to_array() * &weights * down + Array2::from_diag(&(1.0 - &weights));
                masked_y = y.to_array() * down;
                (
                    RealProblem::Shifted(ShiftedSystem { a: Matrix::dense(masked.view()), ..system }),
                    Matrix::vectors(masked_y.view()),
                )
            }
        };
        let targets = Targets::unchecked(targets);
        let driver = Driver::for_targets(problem, &targets, None)?;
        Ok(job(&|lambda, target| {
            let x = Answer::into_extended(driver.solve(&targets, Some(target), lambda, Output::Remainder)?);
            let error = |&i: &usize| {
                let entry = i / parts * parts..(i / parts + 1) * parts;
                let fitted =
                    ScaledMatrix::from(a.rows(entry.clone())).times(x.view(), Precision::TripleDouble);
                let given: Extended = y.slice(entry, target..target + 1).to_extended();
                (given[(i % parts, 0)] - fitted[(i % parts, 0)]).rounded()
            };
            Ok(rows.iter().map(error).collect())
        }))
    }
}
