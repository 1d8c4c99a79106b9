//! The scales that standardise the columns, and the columns that are constant but for rounding, such as
//! [0.3, 0.1 + 0.2]. Standardising would magnify that rounding error into a predictor, so the model is fitted to a copy in
//! which they are exactly constant.

use crate::backend::RANK_THRESHOLD;
use crate::matrix::CACHED_ENTRIES;
use crate::prelude::*;
use crate::problem::Regression;
use crate::system::WeightedRows;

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

/// Returns the weighted root mean square of each column of A, without overflow in its squares. `root_weight` is √Σwᵢ.
pub(super) fn standard_deviations(problem: &Regression<'_>, root_weight: f64) -> Result<Array1<f64>> {
    let a = problem.a;
    let rows = WeightedRows::of(problem)?;
    let checked_logs = |part: Matrix<'_>| {
        let logs = rows.log_norms(&part);
        if logs.iter().all(|log| *log < f64::INFINITY) {
            Ok(logs)
        } else {
            check::finite("a", &a).map(|()| logs)
        }
    };
    if a.is_sparse() {
        let deviation = |log: f64| {
            let e = nearest_exponent(log).unwrap_or(0);
            scalbn((log - f64::from(e)).exp2() / root_weight, e)
        };
        return Ok(checked_logs(a)?.into_iter().map(deviation).collect());
    }
    let deviation = |(j, norm): (usize, f64)| {
        if is_ordinary(norm) {
            return Ok(norm / root_weight);
        }
        let column = a.columns(j..j + 1);
        let e = nearest_exponent(checked_logs(column)?[0]).unwrap_or(0);
        Ok(scalbn(tiled_norms(&rows, column, e)[0] / root_weight, e))
    };
    tiled_norms(&rows, a, 0).into_iter().enumerate().map(deviation).collect()
}

/// Returns the norms of the columns of √W·`a`/2^`exponent`. Each tile stays in the cache, and the two levels of sums keep
/// their rounding small.
fn tiled_norms(rows: &WeightedRows<'_>, a: Matrix<'_>, exponent: i32) -> Array1<f64> {
    let (m, n) = (a.nrows(), a.ncols());
    let height = m.isqrt().max(256);
    let strips = || threads::blocks(0..n, (CACHED_ENTRIES / height.min(m)).max(32));
    let tiles =
        threads::blocks(0..m, height).flat_map(|block| strips().map(move |strip| (block.clone(), strip)));
    let parts = threads::map(tiles.collect(), |(block, strip)| {
        let tile = rows.read(a.columns(strip.clone()), block, |_| exponent);
        (strip, tile.mapv_into(|entry| entry * entry).sum_axis(Axis(0)))
    });
    let mut squares = Array1::<f64>::zeros(n);
    parts.into_iter().for_each(|(strip, part)| squares.slice_mut(s![strip]).scaled_add(1.0, &part));
    squares.sqrt()
}
