//! First-order bounds on the rounding errors of the statistics of a path.
//!
//! A change Δ of A changes r by −(I − H)·Δx and by a term of at most ‖Δ(AᵀA + λM)⁻¹Aᵀ‖·‖r‖ (Wedin 1973). The errors of
//! the modes bound both terms, and [`Gsvd::error`](crate::spectral::Gsvd::error) covers the second.

use super::evaluator::Statistic;
use super::path::Path;
use super::quadrature::Quadrature;
use super::refined::FITTED;

use crate::prelude::*;
use crate::spectral::{BACKWARD_ERROR, STATISTIC_TOLERANCE, filter};

/// A refined residual has an error of about 10⁻³⁰·‖y‖. Below this share of ‖y‖, only that absolute bound is required.
const REFINED_FLOOR: f64 = 1e-23;

impl Path {
    /// Whether `statistic` is accurate to [`STATISTIC_TOLERANCE`] at a scaled λ.
    pub fn is_accurate(&self, statistic: Statistic, lambda: f64, evaluator: &Quadrature<'_>) -> bool {
        let is_sound = self.modes.error(lambda) <= STATISTIC_TOLERANCE;
        if !is_sound || statistic == Statistic::Trace {
            return is_sound;
        }
        let errors = self.modes.filtered_errors(lambda, 1.0);
        let limited = self.range().limited(lambda);
        let fit = self.fit_error(&errors, lambda, evaluator);
        let residual = evaluator.squared_residual(limited).sqrt();
        let shares = self.modes.values.mapv(|value| filter(value, limited).1);
        if self.is_refined {
            return fit <= STATISTIC_TOLERANCE * residual.max(REFINED_FLOOR);
        }
        // If the modes span all the rows, ‖I − H‖ is the largest λ/(γ² + λ).
        if fit * if self.is_complete { max_abs(&shares) } else { 1.0 } > STATISTIC_TOLERANCE * residual {
            return false;
        }
        // A mode contributes f·uᵀy/γ to √P. For an unresolved mode, γ² could be as large as its error.
        let of_mode = |(k, &value): (usize, &f64)| match value {
            0.0 if lambda == 0.0 => 0.0,
            0.0 => self.modes.errors.values[k].sqrt() / lambda * residual * STATISTIC_TOLERANCE.sqrt(),
            _ => (filter(value, limited).0 * fit + errors[k] * residual) / value.abs().sqrt(),
        };
        statistic < Statistic::Penalty
            || max_abs(&self.modes.values.iter().enumerate().map(of_mode).collect::<Array1<f64>>())
                <= STATISTIC_TOLERANCE * evaluator.penalty_norm(limited)
    }

    /// Returns a bound on ‖Δx‖ plus the rounding of y, given the `errors` of the modes at a scaled λ.
    pub fn fit_error(&self, errors: &Array1<f64>, lambda: f64, evaluator: &Quadrature<'_>) -> f64 {
        let sizes = evaluator.energies.sqrt();
        let values = &self.modes.values;
        if self.is_refined {
            // The refined coefficients are exact for the computed modes. Two errors remain: the rounding of r₀, and the
            // modes' lack of orthogonality in the penalty, which couples mode j to mode k by √(gⱼ·fₖgₖ).
            let limited = self.range().limited(lambda);
            let shares = values.mapv(|value| filter(value, limited));
            let coupling = shares.fold(0.0, |top, (kept, removed)| (kept * removed).abs().max(top)).sqrt();
            let removed = norm(&(shares.mapv(|share| share.1.abs().sqrt()) * &sizes));
            let unfitted = self.modes.errors.data.mapv(|error| f64::from(error > FITTED)) * errors * sizes;
            return max_abs(errors) * (coupling * removed + evaluator.residual_squares.sqrt())
                + norm(&unfitted);
        }
        // An error in the penalty can rotate any mode, including an unpenalised one.
        let tilts = values
            .iter()
            .zip(&self.modes.errors.penalty)
            .map(|(&value, error)| error * filter(value, lambda).1);
        norm(&(errors * &sizes))
            + tilts.fold(BACKWARD_ERROR, f64::max) * norm(&sizes).hypot(evaluator.residual_squares.sqrt())
    }
}
