//! Products with a matrix so small that a padded column-major copy is the fastest way to form them.

use std::mem::MaybeUninit;

use pulp::{Simd, WithSimd};

use super::lane::{add_exactly, multiply_exactly};
use super::simd::{Level, aligned};
use crate::prelude::*;

/// A multiple of the lanes of every instruction set.
pub(crate) const LANES: usize = 8;
/// A workspace of up to this many numbers, 16 KiB, is placed on the stack.
const STACK_NUMBERS: usize = 2048;

/// Runs `job` on `count` zeros that begin on a cache line.
#[inline(always)]
pub(crate) fn with_zeros<R>(count: usize, job: impl FnOnce(&mut [f64]) -> R) -> R {
    #[repr(align(64))]
    struct AlignedBuffer(MaybeUninit<[f64; STACK_NUMBERS]>);

    let mut room = AlignedBuffer(MaybeUninit::uninit());
    let mut heap = Vec::new();
    job(if count <= STACK_NUMBERS {
        let first = room.0.as_mut_ptr().cast::<f64>();
        // SAFETY: the buffer holds `count` numbers, and zero bytes make each of them 0.
        unsafe {
            first.write_bytes(0, count);
            std::slice::from_raw_parts_mut(first, count)
        }
    } else {
        aligned(&mut heap, count)
    })
}

/// B, its row weights ω, a vector b and the misfit t = ω(b − Bu). Each column is padded with zeros to the same height.
pub(crate) struct SmallRows<'r> {
    /// The columns of B, and then the two words of b.
    columns: &'r mut [f64],
    height: usize,
    pub order: usize,
    /// The high and the low words of ω, unless all weights are 1.
    pub weights: Option<[&'r mut [f64]; 2]>,
    /// The high and the low words of t.
    pub misfit: [&'r mut [f64]; 2],
}

impl<'r> SmallRows<'r> {
    /// Returns the length of the workspace for a B of this shape.
    pub fn room(rows: usize, order: usize) -> usize {
        rows.next_multiple_of(LANES) * (order + 6)
    }

    /// Copies `matrix` into `room`, which must be zero.
    #[inline(always)]
    pub fn new(matrix: &Matrix<'_>, has_weights: bool, room: &'r mut [f64]) -> Self {
        let order = matrix.ncols();
        let height = matrix.nrows().next_multiple_of(LANES);
        let (columns, vectors) = room.split_at_mut(height * (order + 2));
        if let Some(array) = matrix.direct() {
            copy_columns(array, height, columns);
        } else if let Some(array) = matrix.direct_single() {
            copy_columns(array, height, columns);
        } else {
            let out = ArrayViewMut2::from_shape((matrix.nrows(), order).strides((1, height)), &mut *columns);
            matrix.copy_to(out.expect("the workspace has this size"));
        }
        let (misfit, weights) = vectors.split_at_mut(2 * height);
        let weights = has_weights.then(|| weights.split_at_mut(height).into());
        Self { columns, height, order, weights, misfit: misfit.split_at_mut(height).into() }
    }

    #[inline(always)]
    pub fn column(&self, j: usize) -> &[f64] {
        &self.columns[j * self.height..][..self.height]
    }

    pub fn column_mut(&mut self, j: usize) -> &mut [f64] {
        &mut self.columns[j * self.height..][..self.height]
    }

    /// Sets the upper triangle of [B b]ᵀω[B b], in rows of this `width`. Returns the length of the longest
    /// chain of additions, for the error bound.
    pub fn gram(&self, level: impl Level, out: &mut [f64], width: usize) -> usize {
        level.dispatch(SmallGram { rows: self, out, width })
    }

    /// ω ← 1/ω and b ← t/ω, each in two words. A weight of zero stays zero.
    pub fn invert_weights(&mut self, level: impl Level) {
        level.vectorize(
            #[inline(always)]
            move || {
                let Self { columns, height, order, weights, misfit: [misfit, _] } = self;
                let (high, low) = columns[*order * *height..].split_at_mut(*height);
                let Some([first, second]) = weights else { return high.copy_from_slice(misfit) };
                let words = high.iter_mut().zip(low).zip(first.iter_mut().zip(second.iter_mut()));
                for (((high, low), (first, second)), t) in words.zip(misfit.iter()) {
                    let weight = *first;
                    *high = t * weight;
                    *low = t.mul_add(weight, -*high);
                    *first = if weight == 0.0 { 0.0 } else { weight.recip() };
                    *second = first.mul_add(-weight, 1.0) * *first;
                }
            },
        );
    }

    /// t −= ωB·`u`, in its first word.
    pub fn subtract(&mut self, level: impl Level, u: &[f64]) {
        level.dispatch(Subtraction { rows: self, u });
    }

    /// t ← ω(b − B·`u`). `terms` bounds ‖√ω·b‖ + Σ‖√ω·Bⱼ‖·|uⱼ|, and t/√ω errs by the order of ε² times that.
    pub fn set_misfit(&mut self, level: impl Level, u: &[f64], terms: f64) {
        level.dispatch(Misfit { rows: self, u, terms });
    }

    /// Visits each entry of Bᵀt. Entry j has terms that add up to at most `sizes[j]`·`terms`, and errs by the order of ε² times that.
    pub fn for_each_product(
        &self,
        level: impl Level,
        sizes: &[f64],
        terms: f64,
        visit: impl FnMut(usize, TripleDouble),
    ) {
        level.dispatch(SmallProducts { rows: self, sizes, terms, visit });
    }
}

#[inline(always)]
fn copy_columns<R: Copy + Into<f64>>(matrix: ArrayView2<'_, R>, height: usize, out: &mut [f64]) {
    let (rows, columns) = matrix.dim();
    if let Some(entries) = matrix.reversed_axes().to_slice() {
        for j in 0..columns {
            let column = &entries[j * rows..][..rows];
            out[j * height..].iter_mut().zip(column).for_each(|(out, &entry)| *out = entry.into());
        }
        return;
    }
    let groups = matrix.as_slice().unwrap_or_default().chunks_exact(LANES * columns);
    let done = LANES * groups.len();
    for (i, group) in groups.enumerate() {
        let rows: [&[R]; LANES] = std::array::from_fn(|k| &group[k * columns..][..columns]);
        for j in 0..columns {
            out.as_chunks_mut().0[j * (height / LANES) + i] = rows.map(|row| row[j].into());
        }
    }
    for j in 0..columns {
        (done..rows).for_each(|i| out[j * height + i] = matrix[(i, j)].into());
    }
}

struct SmallGram<'a, 'r> {
    rows: &'a SmallRows<'r>,
    out: &'a mut [f64],
    width: usize,
}

impl WithSimd for SmallGram<'_, '_> {
    type Output = usize;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> usize {
        let Self { rows, out, width } = self;
        let count = rows.order + 1;
        let depth = rows.height / S::F64_LANES;
        let weights = rows.weights.as_ref().map(|words| &S::as_simd_f64s(words[0]).0[..depth]);
        let column = |k: usize| &S::as_simd_f64s(rows.column(k.min(count - 1))).0[..depth];
        for i in (0..count).step_by(3) {
            let lefts = [column(i), column(i + 1), column(i + 2)];
            for j in (i..count).step_by(3) {
                let rights = [column(j), column(j + 1), column(j + 2)];
                let mut sums = [[simd.splat_f64s(0.0); 3]; 3];
                for v in 0..depth {
                    for (sums, left) in sums.iter_mut().zip(lefts) {
                        let left = if let Some(weights) = weights {
                            simd.mul_f64s(left[v], weights[v])
                        } else {
                            left[v]
                        };
                        for (sum, right) in sums.iter_mut().zip(rights) {
                            *sum = simd.mul_add_e_f64s(left, right[v], *sum);
                        }
                    }
                }
                for down in 0..3 {
                    for across in 0..3 {
                        if i + down <= j + across && j + across < count {
                            out[(i + down) * width + j + across] = simd.reduce_sum_f64s(sums[down][across]);
                        }
                    }
                }
            }
        }
        depth + S::F64_LANES
    }
}

struct Subtraction<'a, 'r> {
    rows: &'a mut SmallRows<'r>,
    u: &'a [f64],
}

impl WithSimd for Subtraction<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let SmallRows { columns, weights, misfit: [misfit, _], .. } = self.rows;
        let columns = S::as_simd_f64s(columns).0;
        let misfit = S::as_mut_simd_f64s(misfit).0;
        let depth = misfit.len();
        for (v, misfit) in misfit.iter_mut().enumerate() {
            let mut sum = simd.splat_f64s(0.0);
            for (j, &u) in self.u.iter().enumerate() {
                sum = simd.mul_add_e_f64s(columns[j * depth + v], simd.splat_f64s(u), sum);
            }
            if let Some([weights, _]) = weights {
                sum = simd.mul_f64s(sum, S::as_simd_f64s(weights).0[v]);
            }
            *misfit = simd.sub_f64s(*misfit, sum);
        }
    }
}

/// `high` + `low` += `a`·`b`. A sum that starts at four times its bound stays within a factor of two, so each
/// change in `high` is exact, and `low` takes what rounding left out.
#[inline(always)]
fn add_biased<S: Simd>(simd: S, high: &mut S::f64s, low: &mut S::f64s, a: S::f64s, b: S::f64s) {
    let next = simd.mul_add_f64s(a, b, *high);
    *low = simd.add_f64s(*low, simd.mul_add_f64s(a, b, simd.sub_f64s(*high, next)));
    *high = next;
}

struct Misfit<'a, 'r> {
    rows: &'a mut SmallRows<'r>,
    u: &'a [f64],
    terms: f64,
}

impl WithSimd for Misfit<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let SmallRows { columns, order, weights, misfit: [high, low], .. } = self.rows;
        // The high word starts as the bias of each row. The result may be inaccurate for a row of zero
        // weight.
        high.fill(4.0 * self.terms);
        if let Some([weights, _]) = weights {
            for (bias, weight) in high.iter_mut().zip(weights.iter()) {
                *bias /= weight.max(MULTIPLIABLE.recip()).sqrt();
            }
        }
        let columns = S::as_simd_f64s(columns).0;
        let depth = high.len() / S::F64_LANES;
        for (v, (high, low)) in
            S::as_mut_simd_f64s(high).0.iter_mut().zip(S::as_mut_simd_f64s(low).0).enumerate()
        {
            let mut sum = *high;
            let mut lost = simd.neg_f64s(columns[(*order + 1) * depth + v]);
            add_biased(simd, &mut sum, &mut lost, columns[*order * depth + v], simd.splat_f64s(-1.0));
            for (j, &u) in self.u.iter().enumerate() {
                add_biased(simd, &mut sum, &mut lost, columns[j * depth + v], simd.splat_f64s(u));
            }
            *high = simd.sub_f64s(*high, sum);
            *low = add_exactly(simd, high, simd.neg_f64s(lost));
            if let Some([first, second]) = weights {
                let first = S::as_simd_f64s(first).0[v];
                let (product, error) = multiply_exactly(simd, *high, first);
                let error = simd.mul_add_e_f64s(*high, S::as_simd_f64s(second).0[v], error);
                *low = simd.mul_add_e_f64s(*low, first, error);
                *high = product;
            }
        }
    }
}

struct SmallProducts<'a, 'r, V> {
    rows: &'a SmallRows<'r>,
    sizes: &'a [f64],
    terms: f64,
    visit: V,
}

impl<V: FnMut(usize, TripleDouble)> WithSimd for SmallProducts<'_, '_, V> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let high = S::as_simd_f64s(self.rows.misfit[0]).0;
        let low = S::as_simd_f64s(self.rows.misfit[1]).0;
        for (j, size) in self.sizes.iter().enumerate() {
            let bias = simd.splat_f64s(4.0 * size * self.terms);
            let mut sum = bias;
            let [mut lost, mut lower] = [simd.splat_f64s(0.0); 2];
            for ((&high, &low), &entry) in high.iter().zip(low).zip(S::as_simd_f64s(self.rows.column(j)).0) {
                add_biased(simd, &mut sum, &mut lost, entry, high);
                lower = simd.mul_add_e_f64s(entry, low, lower);
            }
            // All lanes are small multiples of one unit, so their sum is exact.
            let total = simd.reduce_sum_f64s(simd.sub_f64s(sum, bias));
            let (total, error) = two_sum(total, simd.reduce_sum_f64s(simd.add_f64s(lost, lower)));
            (self.visit)(j, TripleDouble([total, error, 0.0]));
        }
    }
}
