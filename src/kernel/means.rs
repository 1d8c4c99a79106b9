//! The weighted means of columns, in extended precision.

use pulp::Arch;

use super::gram::Gram;
use super::pack::has_contiguous_rows;
use super::precision::{BLOCK, Precision};
use super::product::Multiplier;
use super::sparse::extended_dot;
use super::stacked::{Products, StackedRows};
use crate::prelude::*;

/// The relative error of a double-double mean of up to 2³² numbers.
const MEAN_ROUNDING: f64 = 1e-28;
/// The fraction by which a shift other than the mean may increase the sum of squares of a column, and so its
/// rounding error.
const NEAR_SHARE: f64 = 0.125;
/// The mean of this many rows is within that bound unless it errs by over five standard deviations.
const SAMPLED_ROWS: usize = 256;
const GOLDEN_RATIO: f64 = 1.618_033_988_749_895;

impl Matrix<'_> {
    /// Returns the weighted mean of each column, to 32 digits. Some weight must be positive.
    pub(crate) fn column_means(&self, weights: Option<Matrix<'_>>) -> Vec<TripleDouble> {
        let (m, n) = (self.nrows(), self.ncols());
        // Weights that sum to at most 1 keep the sums in range.
        let e = weights.and_then(|w| exponent(w.range().1)).unwrap_or(0) + m.max(1).ilog2() as i32 + 2;
        let runs = threads::split(m, BLOCK, threads::count(8.0 * m as f64 * n as f64));
        let parts = threads::map(runs, |run| {
            let mut sums = Array2::<TripleDouble>::default((n, 1));
            let mut total = TripleDouble::default();
            let mut multiplier = Multiplier::new(Precision::DoubleDouble);
            let mut shares = Array2::default((0, 1));
            for rows in threads::blocks(run, self.block_height(8 * BLOCK)) {
                if weights.is_some() || shares.nrows() != rows.len() {
                    let block = weights
                        .map_or_else(|| Array2::ones((rows.len(), 1)), |w| w.rows(rows.clone()).to_array());
                    shares = block.mapv(|w| TripleDouble::from(scalbn(w, -e)));
                }
                total += match weights {
                    Some(_) => extended_dot(
                        shares.as_slice_memory_order().expect("it is one new column"),
                        &vec![1.0; rows.len()],
                    ),
                    None => shares[(0, 0)] * rows.len() as f64,
                };
                match (self.rows(rows.clone()).direct().and_then(|block| block.to_slice()), shares.as_slice())
                {
                    (Some(column), Some(shares)) if n == 1 => sums[(0, 0)] += extended_dot(shares, column),
                    _ => multiplier.add(sums.view_mut(), self.rows(rows).t().into(), shares.view()),
                }
            }
            (sums, total)
        });
        let total = parts.iter().fold(TripleDouble::default(), |total, part| total + part.1);
        let sum = |j| parts.iter().map(|part| part.0[(j, 0)]).reduce(|sum, part| sum + part);
        (0..n).map(|j| mean_of(sum(j).unwrap_or_default(), total)).collect()
    }

    /// Returns the means μ of the columns, and from the same pass the centred Gram matrix and its product
    /// with centred `targets`. The pass centres by the means c of a few rows, which adds m(μ − c)(μ − c)ᵀ to
    /// the Gram matrix and nothing to the product (Chan, Golub and LeVeque 1983).
    ///
    /// Returns `None` unless the matrix is tall and has contiguous rows of `f64`, and c turns out to be near
    /// μ.
    pub(crate) fn means_and_gram(&self, targets: (Matrix<'_>, &[f64])) -> Option<(Vec<TripleDouble>, Gram)> {
        let (m, n) = (self.nrows(), self.ncols());
        let array =
            self.direct().filter(|array| has_contiguous_rows(array) && m >= 4 * SAMPLED_ROWS.max(n))?;
        // Multiples of the golden ratio spread the rows evenly, and cannot coincide with a period of the
        // data.
        let row = |k: usize| array.row(((k as f64 * GOLDEN_RATIO).fract() * m as f64) as usize);
        // The sums are taken about the first row, so that a constant column gives exactly its value.
        let mut sums = Array1::<f64>::zeros(n);
        for k in 0..SAMPLED_ROWS {
            Zip::from(&mut sums).and(row(k)).and(row(0)).for_each(|sum, value, first| *sum += value - first);
        }
        let shifts: Vec<TripleDouble> =
            (sums / SAMPLED_ROWS as f64 + row(0)).iter().map(|&shift| shift.into()).collect();
        let stack = StackedRows {
            matrix: self.centred(Some(&shifts)),
            column_scale: None,
            targets: Some(targets),
            row_scale: None,
        };
        let mut gram = stack.multiply(Arch::new(), Products::AllAndSums);
        let means: Vec<_> = gram.column_sums.iter().map(|&sum| mean_of(sum, (m as f64).into())).collect();
        let gaps: Array1<f64> =
            means.iter().zip(shifts).map(|(&mean, shift)| (mean - shift).rounded()).collect();
        Zip::indexed(&mut gram.matrix).for_each(|(i, j), entry| *entry -= m as f64 * (gaps[i] * gaps[j]));
        let is_near = |j: usize| m as f64 * gaps[j].powi(2) <= NEAR_SHARE * gram.matrix[(j, j)];
        (0..n).all(|j| is_near(j) && means[j].rounded().abs() < SUMMABLE).then_some((means, gram))
    }

    /// Returns the weighted means, computed as a correction to the approximate means `near`. That costs half
    /// as much, and its error is proportional to the spread about `near`. Returns `None` if a sum leaves the
    /// range of `f64`, or if the matrix is sparse.
    pub(crate) fn column_means_near(
        &self,
        near: &[TripleDouble],
        weights: ArrayView1<'_, f64>,
    ) -> Option<Vec<TripleDouble>> {
        let share = Some(weights.sum().recip()).filter(|share| share.is_normal() && !self.is_sparse())?;
        let shares = (&weights * share).to_vec();
        let (m, n) = (self.nrows(), self.ncols());
        let runs = threads::split(m, BLOCK, threads::count(8.0 * m as f64 * n as f64));
        let parts = threads::map(runs, |run| {
            self.centred(Some(near)).rows(run.clone()).transposed_times(&shares[run])
        });
        let shifts = parts.into_iter().fold(Array1::zeros(n), |sum, part| sum + part);
        let shifted = |(&mean, &shift): (&TripleDouble, &f64)| {
            let mean = mean + TripleDouble::from(shift);
            (mean.rounded().abs() < SUMMABLE).then(|| TripleDouble([mean.rounded(), mean.remainder(), 0.0]))
        };
        near.iter().zip(&shifts).map(shifted).collect()
    }
}

/// Returns `sum`/`total` in double-double.
fn mean_of(sum: TripleDouble, total: TripleDouble) -> TripleDouble {
    let [divisor, divisor_rest] = [total.rounded(), total.remainder()];
    let [first, second, third] = sum.words();
    // Long division. The fused product gives the remainder exactly.
    let rough = first / divisor;
    let rest = rough.mul_add(-divisor, first) + ((second + third) - rough * divisor_rest);
    let (high, low) = two_sum(rough, rest / divisor);
    // A constant column must become exactly zero.
    TripleDouble([high, if low.abs() <= MEAN_ROUNDING * high.abs() { 0.0 } else { low }, 0.0])
}

/// Returns the weighted means of the columns of the argument `name`, or an error if they are not finite or
/// too large.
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
