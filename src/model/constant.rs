//! Columns that are constant but for rounding, such as [0.3, 0.1 + 0.2]. Standardising would magnify that rounding
//! error into a predictor, so the model is fitted to a copy in which they are exactly constant.

use crate::backend::RANK_THRESHOLD;
use crate::prelude::*;
use crate::problem::Regression;

/// Returns the columns whose rows of positive weight differ, but only by rounding. `spreads` are their standard
/// deviations.
pub(crate) fn nearly_constant(
    problem: &Regression<'_>,
    means: &[TripleDouble],
    spreads: &Array1<f64>,
) -> Vec<usize> {
    // The test for rank would find such a column dependent on the intercept. Single precision is allowed 2ε.
    let rounding = |j: usize| RANK_THRESHOLD.max(2.0 * problem.a.epsilon()) * means[j].rounded().abs();
    let weights = problem.weights.map(Matrix::to_array);
    let is_constant = |&j: &usize| {
        let column = problem.a.centred(Some(means)).columns(j..j + 1).to_array();
        let mut rows =
            column.iter().enumerate().filter(|(i, _)| weights.as_ref().is_none_or(|w| w[(*i, 0)] > 0.0));
        rows.all(|(_, deviation)| deviation.abs() <= rounding(j))
    };
    (0..means.len()).filter(|&j| spreads[j] > 0.0 && spreads[j] <= rounding(j)).filter(is_constant).collect()
}
