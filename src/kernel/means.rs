//! The weighted means of columns, in extended precision.

use super::product::{BLOCK, Multiplier, Precision};
use super::sparse::extended_dot;
use super::stacked::StackedRows;
use crate::prelude::*;

/// The relative error of a double-double mean of up to 2³² numbers.
const MEAN_ROUNDING: f64 = 1e-28;

impl Matrix<'_> {
    /// The weighted mean of each column, to 32 digits. Some weight must be positive.
    pub(crate) fn column_means(&self, weights: Option<Matrix<'_>>) -> Vec<TripleDouble> {
        let (m, n) = (self.nrows(), self.ncols());
        // Weights that sum to at most 1 keep the sums in range.
        let e = weights.and_then(|w| exponent(w.range().1)).unwrap_or(0) + m.max(1).ilog2() as i32 + 2;
        let runs = threads::split(m, BLOCK, threads::count(8.0 * m as f64 * n as f64));
        let parts = threads::map(runs, |run| {
            let (mut sums, mut total) = (Array2::<TripleDouble>::default((n, 1)), TripleDouble::default());
            let mut multiplier = Multiplier::new(Precision::DoubleDouble);
            for rows in threads::blocks(run, self.block_height(8 * BLOCK)) {
                let shares = weights
                    .map_or_else(|| Array2::ones((rows.len(), 1)), |w| w.rows(rows.clone()).to_array());
                let shares = shares.mapv(|w| TripleDouble::from(scalbn(w, -e)));
                total += match weights {
                    Some(_) => extended_dot(
                        shares.as_slice_memory_order().expect("it is one new column"),
                        &vec![1.0; rows.len()],
                    ),
                    None => shares[(0, 0)] * rows.len() as f64,
                };
                multiplier.add(sums.view_mut(), self.rows(rows).t().into(), shares.view());
            }
            (sums, total)
        });
        let total = parts.iter().fold(TripleDouble::default(), |total, part| total + part.1);
        let [divisor, divisor_rest] = [total.rounded(), total.remainder()];
        let mean = |j| {
            let sum = parts.iter().map(|part| part.0[(j, 0)]).reduce(|sum, part| sum + part);
            let [first, second, third] = sum.unwrap_or_default().words();
            // Long division. The fused product gives the remainder exactly.
            let rough = first / divisor;
            let rest = rough.mul_add(-divisor, first) + ((second + third) - rough * divisor_rest);
            let (high, low) = two_sum(rough, rest / divisor);
            // A constant column must become exactly zero.
            TripleDouble([high, if low.abs() <= MEAN_ROUNDING * high.abs() { 0.0 } else { low }, 0.0])
        };
        (0..n).map(mean).collect()
    }

    /// The weighted means, as a correction to means that are `near` them. That costs half as much, and errs
    /// by the rounding of the spread about `near`. `None` if a sum leaves the range of `f64`, or the matrix is sparse.
    pub(crate) fn column_means_near(
        &self,
        near: &[TripleDouble],
        weights: ArrayView1<'_, f64>,
    ) -> Option<Vec<TripleDouble>> {
        let share = [Some(weights.sum().recip()).filter(|share| share.is_normal() && !self.is_sparse())?];
        let targets = Some((Matrix::vectors(weights.insert_axis(Axis(1))), &share[..]));
        let shifts =
            StackedRows { matrix: self.centred(Some(near)), column_scale: None, targets, row_scale: None }
                .rhs();
        let shifted = |(&mean, &shift): (&TripleDouble, &f64)| {
            let mean = mean + TripleDouble::from(shift);
            (mean.rounded().abs() < SUMMABLE).then(|| TripleDouble([mean.rounded(), mean.remainder(), 0.0]))
        };
        near.iter().zip(&shifts).map(shifted).collect()
    }
}

/// The weighted means of the columns of the argument `name`.
pub(crate) fn means_of(
    name: &'static str,
    matrix: Matrix<'_>,
    weights: Option<Matrix<'_>>,
) -> Result<Vec<TripleDouble>> {
    let means = matrix.column_means(weights);
    // Centring would spread a NaN over its column, and hide its row.
    if means.iter().all(|mean| mean.rounded().abs() < SUMMABLE) {
        return Ok(means);
    }
    check::finite(name, &matrix)?;
    Err(Error::out_of_range(format_args!("`{name}` is too large to be centred")))
}
