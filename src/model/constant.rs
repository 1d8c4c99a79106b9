//! Columns that are constant but for rounding, such as [0.3, 0.1 + 0.2]. Standardising would make a
//! predictor of that rounding, so the model is fitted to a copy in which they are constant.

use ndarray::{Array1, Array2};

use super::Training;
use crate::backend::RANK_THRESHOLD;
use crate::kernel::{RealMatrix, Wide};
use crate::problem::Regression;

/// The columns whose rows with weight differ, but only by rounding. `spreads` are their standard deviations.
pub(super) fn nearly_constant(problem: &Regression<'_>, means: &[Wide], spreads: &Array1<f64>) -> Vec<usize> {
    // Such a column depends on the intercept by the test for rank. Single precision allows a few roundings.
    let rounding = |j: usize| RANK_THRESHOLD.max(2.0 * problem.a.epsilon()) * means[j].rounded().abs();
    let weights = problem.weights.map(RealMatrix::to_array);
    let is_constant = |&j: &usize| {
        let column = problem.a.centred(Some(means)).columns(j..j + 1).to_array();
        let mut rows =
            column.iter().enumerate().filter(|(i, _)| weights.as_ref().is_none_or(|w| w[(*i, 0)] > 0.0));
        rows.all(|(_, deviation)| deviation.abs() <= rounding(j))
    };
    (0..means.len()).filter(|&j| spreads[j] > 0.0 && spreads[j] <= rounding(j)).filter(is_constant).collect()
}

impl Training {
    /// Calls `job` with the matrix that the model is fitted to, given the caller's `a`.
    pub(crate) fn with_matrix<R>(&self, a: RealMatrix<'_>, job: impl FnOnce(RealMatrix<'_>) -> R) -> R {
        if self.constant_columns.is_empty() {
            return job(a);
        }
        let mut levels = vec![None; a.ncols()];
        let values: Array2<f64> = a.map_values(|i, j, value| {
            let has_weight = self.weights.as_ref().is_none_or(|weights| weights[(i, 0)] > 0.0);
            match has_weight && self.constant_columns.binary_search(&j).is_ok() {
                true => *levels[j].get_or_insert(value),
                false => value,
            }
        });
        job(a.with_values(values.view()))
    }
}
