//! A matrix so small that a copy of it, column by column, is the quickest way to its products.

use pulp::{Arch, Simd};

use super::lane::add_exactly;
use super::simd::{Kernel, Level};
use crate::prelude::*;

/// A multiple of the lanes of every instruction set.
const LANES: usize = 8;

/// The columns of B, then b, then one of zeros.
pub(crate) struct Small {
    values: Vec<f64>,
    /// Where they begin in `values`, on a cache line.
    start: usize,
    /// With zeros at the end.
    height: usize,
    columns: usize,
}

impl Small {
    /// b is zero if it is not given.
    pub fn new<R: Copy + Into<f64>>(matrix: ArrayView2<'_, R>, b: Option<ArrayView1<'_, R>>) -> Self {
        let (height, columns) = (matrix.nrows().next_multiple_of(LANES), matrix.ncols());
        let mut values = vec![0.0; height * (columns + 2) + LANES];
        let start = values.as_ptr().align_offset(size_of::<[f64; LANES]>()).min(LANES);
        let (out, last) = values[start..].split_at_mut(height * columns);
        let groups = matrix.as_slice().unwrap_or_default().chunks_exact(LANES * columns.max(1));
        let done = LANES * groups.len();
        for (i, group) in groups.enumerate() {
            let rows: [&[R]; LANES] = std::array::from_fn(|k| &group[k * columns..][..columns]);
            for j in 0..columns {
                out.as_chunks_mut().0[j * (height / LANES) + i] = rows.map(|row| row[j].into());
            }
        }
        for j in 0..columns {
            (done..matrix.nrows()).for_each(|i| out[j * height + i] = matrix[(i, j)].into());
        }
        if let Some(b) = b {
            last[..b.len()].iter_mut().enumerate().for_each(|(i, out)| *out = b[i].into());
        }
        Self { values, start, height, columns }
    }

    #[inline(always)]
    pub fn column(&self, j: usize) -> &[f64] {
        &self.values[self.start + j * self.height..][..self.height]
    }

    /// Sets the lower triangle of [B b]ᵀ[B b], row by row. Returns the most terms that were added in a row.
    pub fn gram(&self, out: &mut [f64]) -> usize {
        self.gram_at(Arch::new(), out)
    }

    pub fn gram_at(&self, level: impl Level, out: &mut [f64]) -> usize {
        level.run(SmallGram { small: self, out })
    }

    /// Replaces b by t = b − Bu, and returns Bᵀt. `sizes` bound the norms of the columns, and `terms` bounds
    /// ‖b‖ + Σ sizes·|u|. Both results are in two words, with errors of order ε² times those bounds.
    pub fn residual(&mut self, u: &[f64], sizes: &[f64], terms: f64) -> Vec<TripleDouble> {
        self.residual_at(Arch::new(), u, sizes, terms)
    }

    pub fn residual_at(
        &mut self,
        level: impl Level,
        u: &[f64],
        sizes: &[f64],
        terms: f64,
    ) -> Vec<TripleDouble> {
        level.run(Residual { small: self, u, sizes, terms })
    }
}

struct SmallGram<'a> {
    small: &'a Small,
    out: &'a mut [f64],
}

impl Kernel for SmallGram<'_> {
    type Output = usize;

    #[inline(always)]
    fn run<S: Simd, const HEIGHT: usize, const WIDTH: usize>(self, simd: S) -> usize {
        let Self { small, out } = self;
        let order = small.columns + 1;
        for i in (0..order).step_by(3) {
            for j in (0..=i).step_by(3) {
                let column = |k: usize| S::as_simd_f64s(small.column(k.min(order))).0;
                let lefts = column(i).iter().zip(column(i + 1)).zip(column(i + 2));
                let rights = column(j).iter().zip(column(j + 1)).zip(column(j + 2));
                let mut sums = [[simd.splat_f64s(0.0); 3]; 3];
                for (((&a, &b), &c), ((&d, &e), &f)) in lefts.zip(rights) {
                    for (sums, left) in sums.iter_mut().zip([a, b, c]) {
                        for (sum, right) in sums.iter_mut().zip([d, e, f]) {
                            *sum = simd.mul_add_e_f64s(left, right, *sum);
                        }
                    }
                }
                for (i, sums) in (i..order).zip(sums) {
                    for (j, sum) in (j..=i).zip(sums) {
                        out[i * order + j] = simd.reduce_sum_f64s(sum);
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
    sizes: &'a [f64],
    terms: f64,
}

/// `high` + `low` += `a`·`b`. A sum that starts at four times its bound stays within a factor of two, so each
/// change in `high` is exact, and `low` takes what rounding left out.
#[inline(always)]
fn add_biased<S: Simd>(simd: S, high: &mut S::f64s, low: &mut S::f64s, a: S::f64s, b: S::f64s) {
    let next = simd.mul_add_f64s(a, b, *high);
    *low = simd.add_f64s(*low, simd.mul_add_f64s(a, b, simd.sub_f64s(*high, next)));
    *high = next;
}

impl Kernel for Residual<'_> {
    type Output = Vec<TripleDouble>;

    #[inline(always)]
    fn run<S: Simd, const HEIGHT: usize, const WIDTH: usize>(self, simd: S) -> Vec<TripleDouble> {
        let (Small { values, start, height, columns }, zero) = (self.small, simd.splat_f64s(0.0));
        let (matrix, t) = values[*start..].split_at_mut(*columns * *height);
        let (high, low) = t.split_at_mut(*height);
        let (high, low) = (S::as_mut_simd_f64s(high).0, S::as_mut_simd_f64s(low).0);
        let (matrix, bias) = (S::as_simd_f64s(matrix).0, simd.splat_f64s(4.0 * self.terms));
        let height = high.len();
        for (i, (high, low)) in high.iter_mut().zip(&mut *low).enumerate() {
            let (mut sum, mut lost) = (bias, zero);
            add_biased(simd, &mut sum, &mut lost, *high, simd.splat_f64s(-1.0));
            for (j, &u) in self.u.iter().enumerate() {
                add_biased(simd, &mut sum, &mut lost, matrix[j * height + i], simd.splat_f64s(u));
            }
            *high = simd.sub_f64s(bias, sum);
            *low = add_exactly(simd, high, simd.neg_f64s(lost));
        }
        let mut products = Vec::with_capacity(*columns);
        for (column, size) in matrix.chunks_exact(height).zip(self.sizes) {
            let bias = simd.splat_f64s(4.0 * size * self.terms);
            let (mut sum, mut lost, mut lower) = (bias, zero, zero);
            for ((&high, &low), &entry) in high.iter().zip(&*low).zip(column) {
                add_biased(simd, &mut sum, &mut lost, entry, high);
                lower = simd.mul_add_e_f64s(entry, low, lower);
            }
            // All lanes are small multiples of one unit, so their sum is exact.
            let total = simd.reduce_sum_f64s(simd.sub_f64s(sum, bias));
            let (total, rest) = two_sum(total, simd.reduce_sum_f64s(simd.add_f64s(lost, lower)));
            products.push(TripleDouble([total, rest, 0.0]));
        }
        products
    }
}
