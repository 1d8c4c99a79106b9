//! The scores that need only the size of y in each mode.

use ndarray::{Array1, ArrayView1};

use crate::kernel::scaling::times_power_of_two;
use crate::spectrum::filter;

/// One right-hand side, or the sum of the squares of several. λ and the norms are scaled, and every
/// count is of real numbers.
pub(crate) struct Curve<'p> {
    pub(super) values: ArrayView1<'p, f64>,
    /// The squared coefficients of y.
    pub(super) energies: Array1<f64>,
    /// How many dimensions each mode stands for, if not one.
    pub(super) counts: Option<ArrayView1<'p, f64>>,
    /// The squared norm of the part of y that no mode reaches.
    pub(super) rest: f64,
    /// The dimension of that part.
    pub(super) spare: f64,
    /// The modes that were taken out beforehand.
    pub(super) intercepts: f64,
    /// The true norms are 2 to this power larger.
    pub(super) exponent: i32,
}

impl Curve<'_> {
    /// The sum over the modes of `term(kept, removed, energy)`.
    fn sum(&self, lambda: f64, term: impl Fn(f64, f64, f64) -> f64) -> f64 {
        let terms = self.values.iter().zip(&self.energies).map(|(&value, &energy)| {
            let (kept, removed) = filter(value, lambda);
            term(kept, removed, energy)
        });
        terms.sum()
    }

    /// The sum over all dimensions of `term(value)`.
    fn trace(&self, term: impl Fn(f64) -> f64) -> f64 {
        match self.counts {
            None => self.values.iter().map(|&value| term(value)).sum(),
            Some(counts) => self.values.iter().zip(counts).map(|(&value, count)| count * term(value)).sum(),
        }
    }

    pub(super) fn observations(&self) -> f64 {
        self.spare + self.intercepts + self.counts.map_or(self.values.len() as f64, |counts| counts.sum())
    }

    /// The dimension of what the free modes leave.
    pub(super) fn contrasts(&self) -> f64 {
        self.spare + self.trace(|value| f64::from(value.is_finite()))
    }

    pub(super) fn squared_residual(&self, lambda: f64) -> f64 {
        self.rest + self.sum(lambda, |_, removed, energy| removed * removed * energy)
    }

    /// In the caller's units.
    pub(super) fn residual_norm(&self, lambda: f64) -> f64 {
        times_power_of_two(self.squared_residual(lambda).sqrt(), self.exponent)
    }

    /// √P. The filter factors are taken relative to the largest, whose square can underflow.
    pub(super) fn penalty_norm(&self, lambda: f64) -> f64 {
        let active = || self.values.iter().zip(&self.energies).filter(|(value, _)| value.is_normal());
        let top = active().map(|(&value, _)| filter(value, lambda).0).fold(f64::MIN_POSITIVE, f64::max);
        let squares =
            active().map(|(&value, energy)| (filter(value, lambda).0 / top).powi(2) * energy / value);
        top * squares.sum::<f64>().abs().sqrt()
    }

    pub(super) fn degrees_of_freedom(&self, lambda: f64) -> f64 {
        self.intercepts + self.trace(|value| filter(value, lambda).0)
    }

    /// For a λ that is positive and finite.
    pub(super) fn gcv(&self, lambda: f64, gamma: f64) -> f64 {
        let removed = self.values.mapv(|value| lambda / (value + lambda));
        let (m, left_over) = (
            self.observations(),
            self.spare + self.counts.map_or_else(|| removed.sum(), |counts| counts.dot(&removed)),
        );
        let squares = self.rest + removed.mapv_into(|share| share * share).dot(&self.energies);
        let variance = if gamma < 1.0 {
            self.intercepts + self.trace(|value| filter(value, lambda).0.powi(2))
        } else {
            0.0
        };
        m * squares / left_over.powi(2) * (gamma + (1.0 - gamma) * variance / m)
    }

    /// `limited` is λ, or where every filter factor has reached its limit if λ is beyond that.
    pub(super) fn reml(&self, lambda: f64, limited: f64) -> f64 {
        // A residual that no λ removes does not fall as the determinant rises, so then the score has no limit.
        let beyond =
            if self.squared_residual(0.0) > 0.0 { (limited.ln() - lambda.ln()).max(0.0) } else { 0.0 };
        let lambda = limited;
        let log_determinant =
            self.trace(|value| if value.is_normal() { (value / lambda).ln_1p() + beyond } else { 0.0 });
        let squares = self.rest + self.sum(lambda, |_, removed, energy| removed * energy);
        squares / self.contrasts() * (log_determinant / self.contrasts()).exp()
    }

    /// The curvature of (ln ‖r‖, ln √P), from its derivatives in ln λ.
    pub(super) fn curvature(&self, lambda: f64) -> f64 {
        let residual = self.squared_residual(lambda);
        let weighted_penalty = self.sum(lambda, |kept, removed, energy| kept * removed * energy);
        let half_slope = self.sum(lambda, |kept, removed, energy| kept * removed * removed * energy);
        if half_slope == 0.0 {
            return 0.0;
        }
        let steepness = residual / weighted_penalty;
        steepness * (residual / half_slope - 2.0 * steepness - 2.0) / steepness.hypot(1.0).powi(3)
    }
}
