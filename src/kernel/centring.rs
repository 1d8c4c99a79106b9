//! Columns less their means, without a copy and without losing a digit.
//!
//! A free intercept drops out of least squares once A and y are centred. Plain reads round the
//! differences, which is enough for a factorisation. Residuals take them in several words.

use ndarray::{Array2, ArrayView1, ArrayView2, ArrayViewMut2, Axis, ShapeBuilder, Zip};

use super::scaling::{exponent, times_power_of_two};
use super::wide::two_sum;
use super::{BLOCK, Multiplier, Precision, RealMatrix, Stack, Wide, threads};

impl<'a> RealMatrix<'a> {
    /// The weighted mean of each column, to 32 digits. Some weight must be positive.
    pub(crate) fn column_means(&self, weights: Option<RealMatrix<'_>>) -> Vec<Wide> {
        let (m, n) = (self.nrows(), self.ncols());
        // Weights that sum to at most 1 keep the sums in range.
        let e = weights.and_then(|w| exponent(w.range().1)).unwrap_or(0) + m.max(1).ilog2() as i32 + 2;
        let runs = threads::split(m, BLOCK, threads::count(8.0 * m as f64 * n as f64));
        let parts = threads::map(runs, |run| {
            let (mut sums, mut total) = (Array2::<Wide>::default((n, 1)), Wide::default());
            let mut multiplier = Multiplier::new(Precision::Two);
            for rows in threads::blocks(run, self.block_height(8 * BLOCK)) {
                let shares = weights
                    .map_or_else(|| Array2::ones((rows.len(), 1)), |w| w.rows(rows.clone()).to_array());
                let shares = shares.mapv(|w| Wide::from(times_power_of_two(w, -e)));
                total += match weights {
                    Some(_) => shares.fold(Wide::default(), |sum, &share| sum + share),
                    None => shares[(0, 0)] * rows.len() as f64,
                };
                multiplier.add(sums.view_mut(), self.rows(rows).t().into(), shares.view());
            }
            (sums, total)
        });
        let total = parts.iter().fold(Wide::default(), |total, part| total + part.1);
        let mean = |j| {
            let mean = parts.iter().fold(Wide::default(), |sum, part| sum + part.0[(j, 0)]).divided_by(total);
            let (high, low) = (mean.rounded(), mean.remainder());
            // A constant column must become exactly zero.
            Wide([high, if low.abs() <= 1e-28 * high.abs() { 0.0 } else { low }, 0.0])
        };
        (0..n).map(mean).collect()
    }

    /// The weighted means, as a correction to means that are `near` them. That costs half as much, and errs
    /// by the rounding of the spread about `near`. `None` if a sum leaves the range of `f64`.
    pub(crate) fn column_means_near(&self, near: &[Wide], weights: ArrayView1<'_, f64>) -> Option<Vec<Wide>> {
        let share = [Some(weights.sum().recip()).filter(|share| share.is_normal())?];
        let targets = Some((RealMatrix::vectors(weights.insert_axis(Axis(1))), &share[..]));
        let shifts =
            Stack { matrix: self.centred(Some(near)), column_scale: None, targets, row_scale: None }.cross();
        let shifted = |(&mean, &shift): (&Wide, &f64)| {
            let mean = mean + Wide::from(shift);
            (mean.rounded().abs() < 1e290).then(|| Wide([mean.rounded(), mean.remainder(), 0.0]))
        };
        near.iter().zip(&shifts).map(shifted).collect()
    }

    /// The real matrix less `means`, which come from [`column_means`](Self::column_means).
    pub(crate) fn centred(self, means: Option<&'a [Wide]>) -> Self {
        let mut centred = self;
        centred.means = means;
        centred
    }

    pub(crate) fn means(&self) -> Option<&'a [Wide]> {
        self.means
    }

    /// The two words to subtract from each column, unless the matrix is not centred or is transposed.
    pub(super) fn column_offsets(&self) -> Option<[Vec<f64>; 2]> {
        let means = self.means.filter(|_| !self.is_transposed())?;
        Some([0, 1].map(|word| means.iter().map(|mean| mean.0[word]).collect()))
    }

    /// A column-major copy that is exact, also if the matrix is centred.
    pub(crate) fn to_wide(self) -> Array2<Wide> {
        let stored = self.centred(None).to_array();
        if self.means.is_none() {
            return stored.mapv(Wide::from);
        }
        let mut out = Array2::default(stored.dim().f());
        self.zip_centred(stored.view(), out.view_mut(), |out, value, mean| {
            *out = Wide(difference(value, mean))
        });
        out
    }

    /// Word `WORD` of each exact entry of a centred matrix.
    pub(super) fn read_word<'s, const WORD: usize>(&self, scratch: &'s mut Vec<f64>) -> ArrayView2<'s, f64> {
        let shape = (self.nrows(), self.ncols()).set_f(self.is_column_major());
        scratch.resize(self.nrows() * self.ncols(), 0.0);
        let out = ArrayViewMut2::from_shape(shape, scratch).expect("the buffer was just given this size");
        self.zip_centred(self.centred(None).read(&mut Vec::new()), out, |out, value, mean| {
            *out = difference(value, mean)[WORD];
        });
        ArrayView2::from_shape(shape, scratch).expect("the buffer was just given this size")
    }

    /// Calls `set` with each stored value and its mean, along the memory order of `out`.
    pub(super) fn zip_centred<R: Copy + Into<f64>, O>(
        &self,
        mut from: ArrayView2<'_, R>,
        mut out: ArrayViewMut2<'_, O>,
        set: impl Fn(&mut O, f64, [f64; 3]),
    ) {
        let means = ArrayView1::from(self.means.unwrap_or_default());
        if self.is_transposed() {
            from.swap_axes(0, 1);
            out.swap_axes(0, 1);
        }
        if out.stride_of(Axis(0)) == 1 {
            Zip::from(out.columns_mut()).and(from.columns()).and(means).for_each(|out, from, mean| {
                Zip::from(out).and(from).for_each(|out, &value| set(out, value.into(), mean.0));
            });
        } else {
            let [high, low] = [0, 1].map(|word| means.mapv(|mean| mean.0[word]));
            Zip::from(out.rows_mut()).and(from.rows()).for_each(|out, from| {
                let entries = Zip::from(out).and(from).and(&high).and(&low);
                entries.for_each(|out, &value, &high, &low| set(out, value.into(), [high, low, 0.0]));
            });
        }
    }
}

#[inline(always)]
fn difference(value: f64, [high, low, _]: [f64; 3]) -> [f64; 3] {
    let (rough, first_error) = two_sum(value, -high);
    let (first, second_error) = two_sum(rough, -low);
    let (second, third) = two_sum(first_error, second_error);
    [first, second, third]
}
