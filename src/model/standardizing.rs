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
    let (m, n) = (a.nrows(), a.ncols());
    // Each tile stays in the cache, and the two levels of sums keep their rounding small.
    let tiled_norms = |exponents: &[i32]| {
        let height = m.isqrt().max(256);
        let strips = || threads::blocks(0..n, (CACHED_ENTRIES / height.min(m)).max(32));
        let tiles =
            threads::blocks(0..m, height).flat_map(|block| strips().map(move |strip| (block.clone(), strip)));
        let parts = threads::map(tiles.collect(), |(block, strip)| {
            let tile = rows.read(a.columns(strip.clone()), block, |j| exponents[strip.start + j]);
            (strip, tile.mapv_into(|entry| entry * entry).sum_axis(Axis(0)))
        });
        let mut squares = Array1::<f64>::zeros(n);
        parts.into_iter().for_each(|(strip, part)| squares.slice_mut(s![strip]).scaled_add(1.0, &part));
        squares.sqrt()
    };
    let mut exponents = vec![0; n];
    let unscaled = a.is_dense().then(|| tiled_norms(&exponents));
    let scaled_norms = match unscaled {
        Some(norms) if norms.iter().all(|&norm| is_ordinary(norm)) => norms,
        _ => {
            let logs = rows.log_norms(&a);
            if !logs.iter().all(|log| *log < f64::INFINITY) {
                check::finite("a", &a)?;
            }
            exponents = logs.iter().map(|&log| nearest_exponent(log).unwrap_or(0)).collect();
            match a.is_sparse() {
                true => (Array1::from(logs) - aview1(&exponents).mapv(f64::from)).exp2(),
                false => tiled_norms(&exponents),
            }
        }
    };
    let scaled = scaled_norms / root_weight;
    Ok(scaled.into_iter().zip(exponents).map(|(value, e)| scalbn(value, e)).collect())
}
