//! The two passes over the unknowns in a step of conjugate gradients within bounds, which
//! `constrained/projected.rs` derives. The argument `given` holds the lower bounds, the upper bounds, the
//! diagonal preconditioner D, and Hs.
//!
//! The passes are limited by memory bandwidth, so an array whose entries are all equal may be [`shortened`]
//! to one block.

use pulp::Arch;

use super::simd::Level;
use crate::prelude::*;

/// The unknowns whose terms are summed while they are in the first-level cache.
const BLOCK: usize = 256;

pub(crate) fn shortened(mut values: Vec<f64>) -> Vec<f64> {
    if values.iter().all(|&value| value == values[0]) {
        values.truncate(BLOCK);
        values.shrink_to_fit();
    }
    values
}

/// Returns the `given` arrays for the unknowns in `part`, out of `n`. A shortened array is returned whole.
#[inline(always)]
pub(crate) fn part_of(given: [&[f64]; 4], part: std::ops::Range<usize>, n: usize) -> [&[f64]; 4] {
    given.map(|all| if all.len() < n { all } else { &all[part.clone()] })
}

/// The step length t, the overshoot α − 1, and the coefficient of the last step in the new direction.
#[derive(Clone, Copy)]
pub(crate) struct BoxStep {
    pub length: f64,
    pub overshoot: f64,
    pub conjugation: f64,
}

impl BoxStep {
    /// Updates `x`, replaces `residual` by the residual of z, and replaces `step` by the new s.
    pub fn take(self, given: [&[f64]; 4], [x, residual, step]: [&mut [f64]; 3]) {
        Arch::new().vectorize(
            #[inline(always)]
            move || {
                let n = x.len();
                for block in threads::blocks(0..n, BLOCK) {
                    let given = part_of(given, block.clone(), n);
                    self.on_slices(
                        given,
                        &mut x[block.clone()],
                        &mut residual[block.clone()],
                        &mut step[block],
                    );
                }
            },
        );
    }

    #[inline(always)]
    fn on_slices(self, given: [&[f64]; 4], x: &mut [f64], residual: &mut [f64], step: &mut [f64]) {
        let n = x.len();
        let (low, high, diagonal, image) = (&given[0][..n], &given[1][..n], &given[2][..n], &given[3][..n]);
        let (residual, step) = (&mut residual[..n], &mut step[..n]);
        for j in 0..n {
            residual[j] -= self.overshoot * image[j];
            let below = low[j] - x[j];
            let above = high[j] - x[j];
            let scaled_residual = residual[j] * diagonal[j];
            let beyond = self.overshoot * step[j];
            let is_inner = (below < 0.0) & (above > 0.0);
            let can_move = is_inner
                | ((scaled_residual > 0.0) & (above > 0.0))
                | ((scaled_residual < 0.0) & (below < 0.0));
            let direction = scaled_residual + if is_inner { self.conjugation * step[j] } else { 0.0 };
            let wanted = if can_move { beyond + self.length * direction } else { 0.0 };
            // s is not taken from the rounded x, which would keep the residual from falling below that rounding.
            step[j] = clamped(wanted, below, above) - beyond;
            x[j] = clamped(x[j] + wanted, low[j], high[j]);
        }
    }
}

/// Unlike `f64::clamp`, it has no branch.
#[inline(always)]
fn clamped(value: f64, low: f64, high: f64) -> f64 {
    let raised = if value < low { low } else { value };
    if raised > high { high } else { raised }
}

/// The inner products that the next step needs, where r is the residual of x.
#[derive(Clone, Copy, Default)]
pub(crate) struct BoxSums {
    /// sᵀr and sᵀHs.
    pub slope: f64,
    pub curvature: f64,
    /// The same over the unknowns that are off their bounds.
    pub inner_slope: f64,
    pub inner_curvature: f64,
    /// Over the unknowns that can move: rᵀDr, rᵀD(Hs) and (Hs)ᵀD(Hs).
    pub gradient: f64,
    pub coupling: f64,
    pub image_square: f64,
}

impl BoxSums {
    /// Replaces the `residual` of z by that of x, and returns the inner products.
    pub fn after_step(given: [&[f64]; 4], (x, step): (&[f64], &[f64]), residual: &mut [f64]) -> Self {
        Arch::new().vectorize(
            #[inline(always)]
            move || {
                let mut sums = Self::default();
                let mut terms = [[0.0; BLOCK]; 3];
                for (k, residual) in residual.chunks_mut(BLOCK).enumerate() {
                    let from = k * BLOCK;
                    let given = part_of(given, from..from + residual.len(), x.len());
                    sums = sums + Self::of_block(given, &x[from..], &step[from..], residual, &mut terms);
                }
                sums
            },
        )
    }

    #[inline(always)]
    fn of_block(
        given: [&[f64]; 4],
        x: &[f64],
        step: &[f64],
        residual: &mut [f64],
        terms: &mut [[f64; BLOCK]; 3],
    ) -> Self {
        let n = residual.len();
        let (low, high, diagonal, image) = (&given[0][..n], &given[1][..n], &given[2][..n], &given[3][..n]);
        let x = &x[..n];
        let step = &step[..n];
        let [inner, gradient, scaled] = terms;
        let (inner, gradient, scaled) = (&mut inner[..n], &mut gradient[..n], &mut scaled[..n]);
        for j in 0..n {
            let r = residual[j] - image[j];
            let can_fall = x[j] > low[j];
            let can_rise = x[j] < high[j];
            let weight = diagonal[j];
            let entry = step[j];
            let weight =
                if (can_fall & (can_rise | (r < 0.0))) | (can_rise & (r > 0.0)) { weight } else { 0.0 };
            (residual[j], gradient[j], scaled[j]) = (r, weight * r, weight * image[j]);
            inner[j] = if can_fall & can_rise { entry } else { 0.0 };
        }
        Self {
            slope: dot(step, residual),
            curvature: dot(step, image),
            inner_slope: dot(inner, residual),
            inner_curvature: dot(inner, image),
            gradient: dot(gradient, residual),
            coupling: dot(gradient, image),
            image_square: dot(scaled, image),
        }
    }
}

impl std::ops::Add for BoxSums {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            slope: self.slope + other.slope,
            curvature: self.curvature + other.curvature,
            inner_slope: self.inner_slope + other.inner_slope,
            inner_curvature: self.inner_curvature + other.inner_curvature,
            gradient: self.gradient + other.gradient,
            coupling: self.coupling + other.coupling,
            image_square: self.image_square + other.image_square,
        }
    }
}
