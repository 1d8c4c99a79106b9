//! A matrix so small that a copy of it, column by column, is the quickest way to its products.

use ndarray::{ArrayView1, ArrayView2};
use pulp::{Arch, Simd};

use super::Wide;
use super::product::{add_exactly, add_term};
use super::simd::{Kernel, Level};
use super::wide::two_sum;

/// A multiple of the lanes of every instruction set.
const LANES: usize = 8;

/// The columns of B, then b, then one of zeros.
pub(crate) struct Small {
    values: Vec<f64>,
    /// With zeros at the end.
    height: usize,
    columns: usize,
}

impl Small {
    /// b is zero if it is not given.
    pub(crate) fn new<R: Copy + Into<f64>>(matrix: ArrayView2<'_, R>, b: Option<ArrayView1<'_, R>>) -> Self {
        let (height, columns) = (matrix.nrows().next_multiple_of(LANES), matrix.ncols());
        let mut values = vec![0.0; height * (columns + 2)];
        for (out, column) in values
            .chunks_exact_mut(height)
            .zip((0..columns).map(|j| matrix.column(j)).chain(b.as_ref().map(|b| b.view())))
        {
            out[..column.len()].iter_mut().enumerate().for_each(|(i, out)| *out = column[i].into());
        }
        Self { values, height, columns }
    }

    #[inline(always)]
    pub(crate) fn column(&self, j: usize) -> &[f64] {
        &self.values[j * self.height..][..self.height]
    }

    /// Sets the lower triangle of [B b]ᵀ[B b], row by row. Returns the most terms that were added in a row.
    pub(crate) fn gram(&self, out: &mut [f64]) -> usize {
        self.gram_at(Arch::new(), out)
    }

    pub(super) fn gram_at(&self, level: impl Level, out: &mut [f64]) -> usize {
        level.run(Gram { small: self, out })
    }

    /// Replaces b by t = b − Bu, and returns Bᵀt. Both are computed in two words.
    pub(crate) fn residual(&mut self, u: &[f64]) -> Vec<Wide> {
        self.residual_at(Arch::new(), u)
    }

    pub(super) fn residual_at(&mut self, level: impl Level, u: &[f64]) -> Vec<Wide> {
        level.run(Residual { small: self, u })
    }
}

struct Gram<'a> {
    small: &'a Small,
    out: &'a mut [f64],
}

impl Kernel for Gram<'_> {
    type Output = usize;

    #[inline(always)]
    fn run<S: Simd, const HEIGHT: usize, const WIDTH: usize>(self, simd: S) -> usize {
        let Self { small, out } = self;
        let order = small.columns + 1;
        for i in (0..order).step_by(2) {
            for j in (0..=i).step_by(2) {
                let [a, b, c, d] = [i, i + 1, j, j + 1].map(|k| S::as_simd_f64s(small.column(k)).0);
                let mut sums = [simd.splat_f64s(0.0); 4];
                for (((&a, &b), &c), &d) in a.iter().zip(b).zip(c).zip(d) {
                    for (sum, (left, right)) in sums.iter_mut().zip([(a, c), (a, d), (b, c), (b, d)]) {
                        *sum = simd.mul_add_e_f64s(left, right, *sum);
                    }
                }
                for (k, &sum) in sums.iter().enumerate() {
                    if (i + k / 2).max(j + k % 2) < order {
                        out[(i + k / 2) * order + j + k % 2] = simd.reduce_sum_f64s(sum);
                    }
                }
            }
        }
        small.height / S::F64_LANES + S::F64_LANES
    }
}

struct Residual<'a> {
    small: &'a mut Small,
    u: &'a [f64],
}

impl Kernel for Residual<'_> {
    type Output = Vec<Wide>;

    #[inline(always)]
    fn run<S: Simd, const HEIGHT: usize, const WIDTH: usize>(self, simd: S) -> Vec<Wide> {
        let (Small { values, height, columns }, zero) = (self.small, simd.splat_f64s(0.0));
        let (matrix, t) = values.split_at_mut(*columns * *height);
        let (high, low) = t.split_at_mut(*height);
        let (high, low) = (S::as_mut_simd_f64s(high).0, S::as_mut_simd_f64s(low).0);
        for (column, u) in matrix.chunks_exact(*height).zip(self.u) {
            for ((high, low), &entry) in high.iter_mut().zip(&mut *low).zip(S::as_simd_f64s(column).0) {
                let mut sum = [*high, *low, zero];
                add_term::<S, 2>(simd, &mut sum, entry, [simd.splat_f64s(-u), zero, zero]);
                (*high, *low) = (sum[0], sum[1]);
            }
        }
        for (high, low) in high.iter_mut().zip(&mut *low) {
            *low = add_exactly(simd, high, *low);
        }
        let mut products = Vec::with_capacity(*columns);
        for column in matrix.chunks_exact(*height) {
            let mut sum = [zero; 3];
            for ((&high, &low), &entry) in high.iter().zip(&*low).zip(S::as_simd_f64s(column).0) {
                add_term::<S, 2>(simd, &mut sum, entry, [high, low, zero]);
            }
            let mut lanes = [0.0; LANES];
            S::as_mut_simd_f64s(&mut lanes).0[0] = sum[0];
            let (mut total, mut lost) = (0.0, simd.reduce_sum_f64s(sum[1]));
            for &lane in &lanes[..S::F64_LANES] {
                let (next, error) = two_sum(total, lane);
                (total, lost) = (next, lost + error);
            }
            products.push(Wide([total, lost, 0.0]));
        }
        products
    }
}
