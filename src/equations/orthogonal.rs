//! The test for an answer of zero, which no relative error bound can vouch for.

use crate::kernel::{BLOCK, Precision};
use crate::matrix::Matrix;
use crate::numeric::{TripleDouble, exponent};
use crate::problem::Regression;
use crate::threads;

/// Whether each entry of AᵀWy cancels to the last of three words, whatever the scales.
pub(crate) fn is_orthogonal(problem: &Regression<'_>, y: Matrix<'_>) -> bool {
    // Each sum is kept beside the exponent of its largest term.
    let mut sums = vec![(TripleDouble::default(), i32::MIN / 2); problem.a.ncols()];
    for rows in threads::blocks(0..problem.a.nrows(), problem.a.block_height(BLOCK)) {
        let (a, y) = (problem.a.rows(rows.clone()), y.rows(rows.clone()).to_extended());
        let weights = problem.weights.map(|w| w.rows(rows).to_extended());
        let mut add = |i: usize, j: usize, a: TripleDouble| {
            let factors = [a, y[(i, 0)], weights.as_ref().map_or(1.0.into(), |w| w[(i, 0)])];
            if let [Some(a_size), Some(y_size), Some(w_size)] =
                factors.map(|factor| exponent(factor.rounded()))
            {
                let [a, y, w] =
                    [(0, a_size), (1, y_size), (2, w_size)].map(|(k, e)| factors[k].times_power_of_two(-e));
                let ((sum, old), e) = (sums[j], a_size + y_size + w_size);
                let top = old.max(e);
                sums[j] = (sum.times_power_of_two(old - top) + (a * y * w).times_power_of_two(e - top), top);
            }
        };
        match a.is_sparse() {
            // Where A is centred so is y, which is then orthogonal to the means.
            true => a.for_each_entry(|i, j, a| add(i, j, a.into())),
            false => a.to_extended().indexed_iter().for_each(|((i, j), &a)| add(i, j, a)),
        }
    }
    let noise = Precision::TripleDouble.roundoff() * problem.a.nrows() as f64;
    sums.iter().all(|(sum, _)| sum.rounded().abs() <= noise)
}
