//! The factorisation H = L·D·Lᵀ of a small positive definite matrix, by whole vectors, with L⁻¹ for a bound on H⁻¹.

use pulp::Simd;

use super::simd::{Kernel, Level};
use super::small::LANES;
use crate::prelude::*;

/// Every row has `width` numbers.
pub(crate) struct SmallFactor<'r> {
    /// The upper triangle of [H b], and then of [D·Lᵀ L⁻¹b]. One more row is free.
    pub upper: &'r mut [f64],
    /// L⁻¹.
    inverse: &'r mut [f64],
    /// D⁻¹.
    reciprocals: &'r mut [f64],
    /// The roots of the diagonal of H.
    pub sizes: &'r mut [f64],
    /// |L⁻¹|ᵀ·D⁻¹·|L⁻¹|·`sizes`, which is at least |H⁻¹|·`sizes`.
    pub row_sums: &'r mut [f64],
    order: usize,
    pub width: usize,
}

impl<'r> SmallFactor<'r> {
    /// The zeros that it needs.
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

    /// Factors H, and sets `u` to H⁻¹b. False unless H is positive definite, with a diagonal of [ordinary](is_ordinary) size.
    pub fn factor_and_solve(&mut self, level: impl Level, u: &mut [f64]) -> bool {
        level.run(Elimination { factor: self, u })
    }

    /// `vector` ← H⁻¹·`vector`.
    pub fn solve(&self, level: impl Level, vector: &mut [f64]) {
        level.run(Substitution { factor: self, vector });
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
            // The entries that were found last come last, so that each row waits for one multiply-add alone.
            let (recent, earlier) = self.row(i).split_at(known.len().min(LANES));
            let sum = if earlier.is_empty() { 0.0 } else { dot(earlier, &known[LANES..]) };
            let terms = recent.iter().zip(&*known).rev();
            unknown[i] = terms.fold(unknown[i] - sum, |left, (entry, known)| left - entry * known)
                * self.reciprocals[i];
        }
    }
}

struct Elimination<'a, 'r> {
    factor: &'a mut SmallFactor<'r>,
    u: &'a mut [f64],
}

impl Kernel for Elimination<'_, '_> {
    type Output = bool;

    #[inline(always)]
    fn run<S: Simd, const HEIGHT: usize, const WIDTH: usize>(self, simd: S) -> bool {
        let Self { factor, u } = self;
        let SmallFactor { order, width, .. } = *factor;
        let vectors = width / S::F64_LANES;
        for i in 0..order {
            let square = factor.upper[i * width + i];
            if !is_ordinary(square) {
                return false;
            }
            factor.sizes[i] = square.sqrt();
            factor.inverse[i * width + i] = 1.0;
        }
        for k in 0..order {
            let (done, later) = factor.upper[..order * width].split_at_mut((k + 1) * width);
            let pivot_row = &done[k * width..];
            if pivot_row[k] <= 0.0 {
                return false;
            }
            let reciprocal = pivot_row[k].recip();
            factor.reciprocals[k] = reciprocal;
            u[k] = pivot_row[order];
            let (done_inverse, later_inverse) = factor.inverse.split_at_mut((k + 1) * width);
            let inverse_row = &S::as_simd_f64s(&done_inverse[k * width..]).0[..=k / S::F64_LANES];
            let later = S::as_mut_simd_f64s(later).0;
            let later_inverse = S::as_mut_simd_f64s(later_inverse).0;
            for (below, &entry) in pivot_row[k + 1..order].iter().enumerate() {
                let multiplier = simd.splat_f64s(-entry * reciprocal);
                // The lanes left of the diagonal are changed too, and never read.
                let first = (k + 1 + below) / S::F64_LANES;
                let row = &mut later[below * vectors..][first..vectors];
                add_multiple(simd, row, multiplier, &S::as_simd_f64s(pivot_row).0[first..]);
                add_multiple(simd, &mut later_inverse[below * vectors..], multiplier, inverse_row);
            }
        }
        factor.substitute_backwards(u);
        let sizes = S::as_simd_f64s(factor.sizes).0;
        for i in 0..order {
            let row = &S::as_simd_f64s(&factor.inverse[i * width..]).0[..=i / S::F64_LANES];
            let mut half = simd.splat_f64s(0.0);
            for (&entry, &size) in row.iter().zip(sizes) {
                half = simd.mul_add_e_f64s(simd.abs_f64s(entry), size, half);
            }
            let half = simd.splat_f64s(simd.reduce_sum_f64s(half) * factor.reciprocals[i]);
            for (sum, &entry) in S::as_mut_simd_f64s(factor.row_sums).0.iter_mut().zip(row) {
                *sum = simd.mul_add_e_f64s(simd.abs_f64s(entry), half, *sum);
            }
        }
        true
    }
}

#[inline(always)]
fn add_multiple<S: Simd>(simd: S, row: &mut [S::f64s], multiplier: S::f64s, other: &[S::f64s]) {
    for (entry, &term) in row.iter_mut().zip(other) {
        *entry = simd.mul_add_e_f64s(multiplier, term, *entry);
    }
}

struct Substitution<'a, 'r> {
    factor: &'a SmallFactor<'r>,
    vector: &'a mut [f64],
}

impl Kernel for Substitution<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd, const HEIGHT: usize, const WIDTH: usize>(self, _: S) {
        let Self { factor, vector } = self;
        for k in 0..factor.order {
            let known = vector[k] * factor.reciprocals[k];
            vector[k + 1..].iter_mut().zip(factor.row(k)).for_each(|(side, entry)| *side -= entry * known);
        }
        factor.substitute_backwards(vector);
    }
}
