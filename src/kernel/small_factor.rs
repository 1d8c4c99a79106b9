//! The SIMD factorisation H = L·D·Lᵀ of a small positive definite matrix. It also forms L⁻¹, for a bound on
//! H⁻¹.

use pulp::{Simd, WithSimd};

use super::simd::Level;
use super::small::LANES;
use crate::prelude::*;

/// The factors, in one workspace whose rows have `width` numbers.
pub(crate) struct SmallFactor<'r> {
    /// The upper triangle of [H b], which becomes that of [D·Lᵀ L⁻¹b]. One more row is unused.
    pub upper: &'r mut [f64],
    /// L⁻¹.
    inverse: &'r mut [f64],
    /// D⁻¹.
    reciprocals: &'r mut [f64],
    /// The square roots of the diagonal of H.
    pub sizes: &'r mut [f64],
    /// |L⁻¹|ᵀ·D⁻¹·|L⁻¹|·`sizes`, which is at least |H⁻¹|·`sizes`.
    pub row_sums: &'r mut [f64],
    order: usize,
    pub width: usize,
}

impl<'r> SmallFactor<'r> {
    /// Returns the length of the workspace, which must be zero.
    pub fn room(order: usize) -> usize {
        (order + 1).next_multiple_of(LANES) * (2 * order + 4)
    }

    #[inline(always)]
    pub fn new(order: usize, room: &'r mut [f64]) -> Self {
        let width = (order + 1).next_multiple_of(LANES);
        let (upper, room) = room.split_at_mut((order + 1) * width);
        let (inverse, room) = room.split_at_mut(order * width);
        let (reciprocals, room) = room.split_at_mut(width);
        let (sizes, row_sums) = room.split_at_mut(width);
        Self { upper, inverse, reciprocals, sizes, row_sums, order, width }
    }

    /// Factors H, and sets `u` to H⁻¹b. Returns false unless H is positive definite, with a diagonal of
    /// [ordinary](is_ordinary) size.
    pub fn factor_and_solve(&mut self, level: impl Level, u: &mut [f64]) -> bool {
        level.dispatch(SmallElimination { factor: self, u })
    }

    /// `vector` ← H⁻¹·`vector`.
    pub fn solve(&self, level: impl Level, vector: &mut [f64]) {
        level.vectorize(
            #[inline(always)]
            move || {
                for k in 0..self.order {
                    let known = vector[k] * self.reciprocals[k];
                    vector[k + 1..]
                        .iter_mut()
                        .zip(self.row(k))
                        .for_each(|(side, entry)| *side -= entry * known);
                }
                self.substitute_backwards(vector);
            },
        );
    }

    #[inline(always)]
    fn row(&self, i: usize) -> &[f64] {
        &self.upper[i * self.width..][i + 1..self.order]
    }

    /// `vector` ← (D·Lᵀ)⁻¹·`vector`.
    #[inline(always)]
    fn substitute_backwards(&self, vector: &mut [f64]) {
        for i in (0..self.order).rev() {
            let (unknown, known) = vector.split_at_mut(i + 1);
            // The newest unknowns are used last, so that each row waits for only one multiply-add.
            let (recent, earlier) = self.row(i).split_at(known.len().min(LANES));
            let sum = if earlier.is_empty() { 0.0 } else { dot(earlier, &known[LANES..]) };
            let terms = recent.iter().zip(&*known).rev();
            unknown[i] = terms.fold(unknown[i] - sum, |left, (entry, known)| left - entry * known)
                * self.reciprocals[i];
        }
    }
}

/// The pivots that are applied to the later rows in one pass.
const BLOCK_PIVOTS: usize = 4;

struct SmallElimination<'a, 'r> {
    factor: &'a mut SmallFactor<'r>,
    u: &'a mut [f64],
}

impl WithSimd for SmallElimination<'_, '_> {
    type Output = bool;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> bool {
        // A width that the compiler knows removes the loops along a row.
        match self.factor.width {
            LANES => self.factor.eliminate(simd, LANES, self.u),
            width => self.factor.eliminate(simd, width, self.u),
        }
    }
}

impl SmallFactor<'_> {
    #[inline(always)]
    fn eliminate<S: Simd>(&mut self, simd: S, width: usize, u: &mut [f64]) -> bool {
        let order = self.order.min(width - 1);
        for i in 0..order {
            let square = self.upper[i * width + i];
            if !is_ordinary(square) {
                return false;
            }
            self.sizes[i] = square.sqrt();
            self.inverse[i * width + i] = 1.0;
        }
        for (k, side) in u[..order].iter_mut().enumerate() {
            if self.upper[k * width + k] <= 0.0 {
                return false;
            }
            self.reciprocals[k] = self.upper[k * width + k].recip();
            *side = self.upper[k * width + order];
            let block_end =
                if width == LANES { order } else { (k + 1).next_multiple_of(BLOCK_PIVOTS).min(order) };
            if k + 1 < block_end {
                self.update::<S, 1>(simd, width, k, block_end);
            } else if block_end < order {
                self.update::<S, BLOCK_PIVOTS>(simd, width, block_end - BLOCK_PIVOTS, order);
            }
        }
        self.substitute_backwards(u);
        let sizes = S::as_simd_f64s(&self.sizes[..width]).0;
        let row_sums = S::as_mut_simd_f64s(&mut self.row_sums[..width]).0;
        for i in 0..order {
            let row = S::as_simd_f64s(&self.inverse[i * width..][..(i / LANES + 1) * LANES]).0;
            let mut half = simd.splat_f64s(0.0);
            for (&entry, &size) in row.iter().zip(sizes) {
                half = simd.mul_add_e_f64s(simd.abs_f64s(entry), size, half);
            }
            let half = simd.splat_f64s(simd.reduce_sum_f64s(half) * self.reciprocals[i]);
            for (sum, &entry) in row_sums.iter_mut().zip(row) {
                *sum = simd.mul_add_e_f64s(simd.abs_f64s(entry), half, *sum);
            }
        }
        true
    }

    /// Eliminates `COUNT` pivots, from the `first` on, from the rows between them and the `end`.
    #[inline(always)]
    fn update<S: Simd, const COUNT: usize>(&mut self, simd: S, width: usize, first: usize, end: usize) {
        let (pivot_rows, later) = self.upper[first * width..end * width].split_at_mut(COUNT * width);
        let (inverse_rows, later_inverse) =
            self.inverse[first * width..end * width].split_at_mut(COUNT * width);
        let reciprocals = &self.reciprocals[first..][..COUNT];
        let inverse_width = ((first / LANES + 1) * LANES).min(width);
        for (below, i) in (first + COUNT..end.min(width)).enumerate() {
            let mut multipliers = [simd.splat_f64s(0.0); COUNT];
            for k in 0..COUNT {
                multipliers[k] = simd.splat_f64s(-pivot_rows[k * width + i] * reciprocals[k]);
            }
            // The lanes left of the diagonal are changed too, and never read.
            let start = i / LANES * LANES;
            add_rows(
                simd,
                &mut later[below * width..][start..width],
                multipliers,
                &pivot_rows[start..],
                width,
            );
            add_rows(
                simd,
                &mut later_inverse[below * width..][..inverse_width],
                multipliers,
                inverse_rows,
                width,
            );
        }
    }
}

/// Adds to `out` the multiples of `COUNT` `rows`, which begin `width` numbers apart.
#[inline(always)]
fn add_rows<S: Simd, const COUNT: usize>(
    simd: S,
    out: &mut [f64],
    multipliers: [S::f64s; COUNT],
    rows: &[f64],
    width: usize,
) {
    let out = S::as_mut_simd_f64s(out).0;
    let mut terms = [&[][..]; COUNT];
    for k in 0..COUNT {
        terms[k] = &S::as_simd_f64s(&rows[k * width..]).0[..out.len()];
    }
    for (v, entry) in out.iter_mut().enumerate() {
        let mut sum = *entry;
        for k in 0..COUNT {
            sum = simd.mul_add_e_f64s(multipliers[k], terms[k][v], sum);
        }
        *entry = sum;
    }
}
