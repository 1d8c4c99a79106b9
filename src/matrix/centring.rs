//! Centring of the columns, without a copy and without loss of accuracy.
//!
//! A free intercept drops out of least squares once A and y are centred. Plain reads round the
//! differences, which is enough for a factorisation. Residuals take them in several words.

use ndarray::{Array2, ArrayView1, ArrayView2, ArrayViewMut2, Axis, ShapeBuilder, Zip};

use super::view::Matrix;
use crate::numeric::{TripleDouble, accumulate, two_sum};

impl<'a> Matrix<'a> {
    /// Returns the real matrix less `means`, which come from [`column_means`](Self::column_means).
    pub(crate) fn centred(self, means: Option<&'a [TripleDouble]>) -> Self {
        let mut centred = self;
        centred.means = means;
        centred
    }

    pub(crate) fn means(&self) -> Option<&'a [TripleDouble]> {
        self.means
    }

    /// Returns the high and the low words of the column means, or `None` if the matrix is not centred or is
    /// transposed.
    pub(crate) fn column_offsets(&self) -> Option<[Vec<f64>; 2]> {
        let means = self.means.filter(|_| !self.is_transposed())?;
        Some([0, 1].map(|word| means.iter().map(|mean| mean.0[word]).collect()))
    }

    /// Returns a column-major copy that is exact, even if the matrix is centred or has lower words.
    pub(crate) fn to_extended(self) -> Array2<TripleDouble> {
        let stored = self.centred(None).to_array();
        if self.means.is_none() {
            let mut exact = stored.mapv(TripleDouble::from);
            for lower in [1, 2].into_iter().filter_map(|word| self.lower_word(word)) {
                accumulate(&mut exact, &lower.to_array());
            }
            return exact;
        }
        let mut out = Array2::default(stored.dim().f());
        self.zip_centred(stored.view(), out.view_mut(), |out, value, mean| {
            *out = TripleDouble(difference(value, mean))
        });
        out
    }

    /// Returns word `WORD` of each exact entry of a centred matrix.
    pub(crate) fn read_word<'s, const WORD: usize>(&self, scratch: &'s mut Vec<f64>) -> ArrayView2<'s, f64> {
        self.filled(scratch, |out| {
            self.zip_centred(self.centred(None).read(&mut Vec::new()), out, |out, value, mean| {
                *out = difference(value, mean)[WORD];
            })
        })
    }

    /// Calls `set` with each stored value and its mean, along the memory order of `out`.
    pub(crate) fn zip_centred<R: Copy + Into<f64>, O>(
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
