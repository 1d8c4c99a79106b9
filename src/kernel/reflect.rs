//! Householder reflections of a narrow matrix, on blocks that stay in the first-level cache.

use pulp::{Arch, Simd, WithSimd};

use super::simd::Level;
use crate::prelude::*;

/// The rows of a block, so that some dozens of columns fit the first-level cache.
const DEPTH: usize = 64;
/// Up to this many columns, these reflections are faster than blocked ones.
pub(crate) const NARROW: usize = 100;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct AlignedColumn([f64; DEPTH]);

/// Replaces the upper trapezoid `r` by the triangular factor of [`r`; `rows`]. Returns the norms of the
/// remainders of the columns beyond the square part.
pub(crate) fn reflect_into(r: ArrayViewMut2<'_, f64>, rows: ArrayView2<'_, f64>) -> Vec<f64> {
    reflect_at(Arch::new(), r, rows)
}

pub(crate) fn reflect_at(
    level: impl Level,
    mut r: ArrayViewMut2<'_, f64>,
    rows: ArrayView2<'_, f64>,
) -> Vec<f64> {
    let (n, columns) = r.dim();
    let mut block = vec![AlignedColumn([0.0; DEPTH]); columns];
    let mut remainder_norms = vec![0.0_f64; columns - n];
    for part in rows.axis_chunks_iter(Axis(0), DEPTH) {
        for (AlignedColumn(column), from) in block.iter_mut().zip(part.columns()) {
            let (filled, padding) = column.split_at_mut(from.len());
            ndarray::aview_mut1(filled).assign(&from);
            padding.fill(0.0);
        }
        level.dispatch(Reflections { r: r.view_mut(), block: &mut block });
        remainder_norms
            .iter_mut()
            .zip(&block[n..])
            .for_each(|(total, column)| *total = total.hypot(norm(&aview1(&column.0))));
    }
    remainder_norms
}

struct Reflections<'a> {
    r: ArrayViewMut2<'a, f64>,
    block: &'a mut [AlignedColumn],
}

impl WithSimd for Reflections<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        for j in 0..self.r.nrows() {
            let (AlignedColumn(tail), later) =
                self.block[j..].split_first_mut().expect("r is not taller than wide");
            let head = self.r[(j, j)];
            let squares = dot(tail, tail);
            let (is_zero, length) = match (1e-280..1e280).contains(&squares) && head.abs() < 1e140 {
                true => (false, (head * head + squares).sqrt()),
                false => (norm(&aview1(tail)) < f64::MIN_POSITIVE, head.hypot(norm(&aview1(tail)))),
            };
            if is_zero {
                continue;
            }
            // The reflection is I − τ·[1; v][1; v]ᵀ, and takes [head; tail] to [pivot; 0].
            let pivot = -length.copysign(head);
            let tau = (pivot - head) / pivot;
            let factor = (head - pivot).recip();
            tail.iter_mut().for_each(|value| *value *= factor);
            self.r[(j, j)] = pivot;
            let (groups, others) = later.as_chunks_mut::<4>();
            let mut k = j + 1;
            for group in groups {
                reflect(simd, tail, tau, &mut self.r, j, k, group);
                k += 4;
            }
            for other in others {
                reflect(simd, tail, tau, &mut self.r, j, k, std::array::from_mut(other));
                k += 1;
            }
        }
    }
}

/// Reflects `columns`, whose heads are in this `row` of `r`, from column `first` on.
#[inline(always)]
fn reflect<S: Simd, const COUNT: usize>(
    simd: S,
    v: &[f64; DEPTH],
    tau: f64,
    r: &mut ArrayViewMut2<'_, f64>,
    row: usize,
    first: usize,
    columns: &mut [AlignedColumn; COUNT],
) {
    let v = S::as_simd_f64s(v).0;
    let mut sums = [simd.splat_f64s(0.0); COUNT];
    for (i, &v) in v.iter().enumerate() {
        for c in 0..COUNT {
            sums[c] = simd.mul_add_e_f64s(v, S::as_simd_f64s(&columns[c].0).0[i], sums[c]);
        }
    }
    for (c, sum) in sums.iter_mut().enumerate() {
        let head = &mut r[(row, first + c)];
        let change = -tau * (*head + simd.reduce_sum_f64s(*sum));
        *head += change;
        *sum = simd.splat_f64s(change);
    }
    for (i, &v) in v.iter().enumerate() {
        for c in 0..COUNT {
            let entry = &mut S::as_mut_simd_f64s(&mut columns[c].0).0[i];
            *entry = simd.mul_add_e_f64s(v, sums[c], *entry);
        }
    }
}
