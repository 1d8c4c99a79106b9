//! The test for an answer of zero, which no relative error bound can vouch for.

use crate::kernel::scaling::split;
use crate::kernel::{Precision, RealMatrix, Wide};
use crate::problem::Regression;

/// Whether each entry of AᵀWy cancels to the last of three words, whatever the scales.
pub(super) fn is_orthogonal(problem: &Regression<'_>, y: RealMatrix<'_>) -> bool {
    // Each sum is kept beside the exponent of its largest term.
    let mut sums = vec![(Wide::default(), i32::MIN / 2); problem.a.ncols()];
    problem.a.for_each_block(|rows, block| {
        let (y, weights) =
            (y.rows(rows.clone()).to_array(), problem.weights.map(|w| w.rows(rows).to_array()));
        for ((i, j), &a) in block.indexed_iter() {
            let factors = [a, y[(i, 0)], weights.as_ref().map_or(1.0, |w| w[(i, 0)])];
            if !factors.contains(&0.0) {
                let [a, y, w] = factors.map(split);
                let ((sum, old), e) = (sums[j], a.1 + y.1 + w.1);
                let (term, top) = (Wide::from(a.0) * y.0 * w.0, old.max(e));
                sums[j] = (sum.times_power_of_two(old - top) + term.times_power_of_two(e - top), top);
            }
        }
    });
    let noise = Precision::Three.roundoff() * problem.a.nrows() as f64;
    sums.iter().all(|(sum, _)| sum.rounded().abs() <= noise)
}
