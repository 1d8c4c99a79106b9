//! A centred matrix, or its transpose, times one vector, read in place.

use ndarray::ArrayViewMut1;
use pulp::{Arch, Simd, WithSimd};

use super::simd::Level;
use super::stacked::summation_depth;
use crate::prelude::*;

impl Matrix<'_> {
    /// Sets `out` to A·`x`, in double precision on one thread. The matrix A must not be transposed.
    pub(crate) fn times_into(&self, x: &[f64], out: ArrayViewMut1<'_, f64>) {
        self.times_into_at(Arch::new(), x, out);
    }

    pub(crate) fn times_into_at(&self, level: impl Level, x: &[f64], mut out: ArrayViewMut1<'_, f64>) {
        let [high, low] = self.offsets_or_zeros();
        out.fill(-low.iter().zip(x).map(|(low, x)| low * x).sum::<f64>());
        self.centred(None).for_each_block(|rows, block| {
            level.dispatch(Dots { block, offsets: &high, x, out: out.slice_mut(s![rows]) });
        });
    }

    fn offsets_or_zeros(&self) -> [Vec<f64>; 2] {
        self.column_offsets().unwrap_or_else(|| [(); 2].map(|()| vec![0.0; self.ncols()]))
    }

    /// Returns Aᵀ·`x`, on one thread. The matrix A must not be transposed. Each block of rows is summed in
    /// double precision, and the blocks are added with compensation.
    pub(crate) fn transposed_times(&self, x: &[f64]) -> Array1<f64> {
        self.transposed_times_at(Arch::new(), x)
    }

    pub(crate) fn transposed_times_at(&self, level: impl Level, x: &[f64]) -> Array1<f64> {
        let [high, low] = self.offsets_or_zeros();
        let mut words = [(); 3].map(|()| vec![0.0; high.len()]);
        self.centred(None).for_each_block(|rows, block| {
            add_transposed_product(level, block, &high, &x[rows], &mut words);
        });
        let total: f64 = x.iter().sum();
        (0..high.len()).map(|j| words[0][j] + (words[1][j] - low[j] * total)).collect()
    }
}

/// Adds (`block` − `offsets`)ᵀ·`x` to the double-double sums in the first two `words`. The third is a workspace of zeros.
fn add_transposed_product(
    level: impl Level,
    block: ArrayView2<'_, f64>,
    offsets: &[f64],
    x: &[f64],
    words: &mut [Vec<f64>; 3],
) {
    let [high, low, sums] = words;
    level.vectorize(
        #[inline(always)]
        move || {
            for rows in threads::blocks(0..block.nrows(), summation_depth(0)) {
                let part = block.slice(s![rows.clone(), ..]);
                let x = &x[rows];
                if block.stride_of(Axis(1)) == 1 {
                    for (i, x) in x.iter().enumerate() {
                        let row = part.row(i).to_slice().expect("rows have unit stride");
                        for ((sum, value), offset) in sums.iter_mut().zip(row).zip(offsets) {
                            *sum += (value - offset) * x;
                        }
                    }
                } else {
                    for (j, offset) in offsets.iter().enumerate() {
                        sums[j] = Zip::from(part.column(j))
                            .and(x)
                            .fold(0.0, |sum, value, x| sum + (value - offset) * x);
                    }
                }
                for ((high, low), sum) in high.iter_mut().zip(low.iter_mut()).zip(sums.iter_mut()) {
                    let (total, error) = two_sum(*high, std::mem::take(sum));
                    (*high, *low) = (total, *low + error);
                }
            }
        },
    );
}

struct Dots<'a> {
    block: ArrayView2<'a, f64>,
    offsets: &'a [f64],
    x: &'a [f64],
    out: ArrayViewMut1<'a, f64>,
}

impl WithSimd for Dots<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        if self.block.stride_of(Axis(1)) != 1 {
            for (j, (offset, x)) in self.offsets.iter().zip(self.x).enumerate() {
                self.out.zip_mut_with(&self.block.column(j), |out, value| *out += (value - offset) * x);
            }
            return;
        }
        let (offsets, x) = (S::as_simd_f64s(self.offsets), S::as_simd_f64s(self.x));
        for i in 0..self.block.nrows() {
            let row = S::as_simd_f64s(self.block.row(i).to_slice().expect("rows have unit stride"));
            let mut sum = simd.splat_f64s(0.0);
            for ((&value, &offset), &x) in row.0.iter().zip(offsets.0).zip(x.0) {
                sum = simd.mul_add_e_f64s(simd.sub_f64s(value, offset), x, sum);
            }
            let mut sum = simd.reduce_sum_f64s(sum);
            for ((value, offset), x) in row.1.iter().zip(offsets.1).zip(x.1) {
                sum += (value - offset) * x;
            }
            self.out[i] += sum;
        }
    }
}
