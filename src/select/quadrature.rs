//! The evaluator of a spectrum. Each statistic is a weighted sum, over the values γ², of a function of the filter
//! factor f = γ²/(γ² + λ) and of g = 1 − f (Hansen 1998, §5.1).
//!
//! The values are those of a generalised SVD, or the nodes of the Gauss quadrature that a Krylov projection
//! gives (Golub and Meurant 2010).

use super::criterion::Rule;
use super::evaluator::{Evaluator, Statistics};
use crate::prelude::*;
use crate::spectral::filter;

pub(crate) struct Quadrature<'p> {
    /// The nodes γ².
    pub values: ArrayView1<'p, f64>,
    /// The weights in norms, which are the squared coefficients of y.
    pub energies: Array1<f64>,
    /// The weights in traces, which are the numbers of modes that the nodes stand for. `None` means 1 each.
    pub counts: Option<ArrayView1<'p, f64>>,
    /// Σ Mⱼⱼxⱼ²/(xᵀMx) for the vector x of each mode. `None` means 1 each.
    pub sizes: Option<ArrayView1<'p, f64>>,
    /// The squared norm of the part of y outside the modes.
    pub residual_squares: f64,
    /// The dimension of that part.
    pub residual_dof: f64,
    /// How many of those dimensions are known to lie outside the range of A, and so hold no signal.
    pub excess: f64,
    /// The number of unpenalised dimensions that were removed before the decomposition.
    pub intercepts: f64,
    /// The coefficients of y are the caller's divided by 2 to this power.
    pub exponent: i32,
}

impl Quadrature<'_> {
    /// Σ `term(f, g)`·energy.
    fn sum(&self, lambda: f64, term: impl Fn(f64, f64) -> f64) -> f64 {
        let shares = self.values.iter().map(|&value| filter(value, lambda));
        shares.zip(&self.energies).map(|((kept, removed), energy)| term(kept, removed) * energy).sum()
    }

    /// Σ `term(γ²)`·count.
    fn count(&self, term: impl Fn(f64) -> f64) -> f64 {
        match self.counts {
            None => self.values.iter().map(|&value| term(value)).sum(),
            Some(counts) => self.values.iter().zip(counts).map(|(&value, count)| count * term(value)).sum(),
        }
    }

    /// Returns ‖r‖ in the caller's units.
    pub fn residual_norm(&self, lambda: f64) -> f64 {
        scalbn(self.squared_residual(lambda).sqrt(), self.exponent)
    }

    /// Returns √P. The filter factors are divided by the largest, because their squares can underflow.
    pub fn penalty_norm(&self, lambda: f64) -> f64 {
        let active = || self.values.iter().zip(&self.energies).filter(|(value, _)| value.is_normal());
        let top = active().map(|(&value, _)| filter(value, lambda).0).fold(f64::MIN_POSITIVE, f64::max);
        let squares =
            active().map(|(&value, energy)| (filter(value, lambda).0 / top).powi(2) * energy / value);
        top * squares.sum::<f64>().abs().sqrt()
    }

    /// Returns ‖r‖². λ may be 0 or ∞.
    pub fn squared_residual(&self, lambda: f64) -> f64 {
        self.residual_squares + self.sum(lambda, |_, removed| removed * removed)
    }

    /// Returns ‖r‖² and m − tr H without cancellation. λ must be positive and finite.
    pub fn residual_and_trace(&self, lambda: f64) -> (f64, f64) {
        let removed = self.values.mapv(|value| lambda / (value + lambda));
        let trace =
            self.residual_dof + self.counts.map_or_else(|| removed.sum(), |counts| counts.dot(&removed));
        (self.residual_squares + removed.mapv_into(|share| share * share).dot(&self.energies), trace)
    }

    /// tr Hᵖ.
    pub fn trace(&self, lambda: f64, power: i32) -> f64 {
        self.intercepts + self.count(|value| filter(value, lambda).0.powi(power))
    }
}

impl Evaluator for Quadrature<'_> {
    fn at(&self, lambdas: &[f64], rule: &Rule) -> Result<Statistics> {
        let lambda = lambdas[0];
        let norms =
            || Statistics { residual_squares: self.squared_residual(lambda), ..Statistics::default() };
        let penalty = || self.sum(lambda, |kept, removed| kept * removed);
        Ok(match *rule {
            Rule::Gcv(gamma) => {
                let (residual_squares, residual_dof) = self.residual_and_trace(lambda);
                let variance_dof = if gamma < 1.0 { self.trace(lambda, 2) } else { 0.0 };
                Statistics { residual_squares, residual_dof, variance_dof, ..Statistics::default() }
            }
            Rule::Reml => {
                let contrasts = self.residual_dof + self.count(|value| f64::from(value.is_finite()));
                let log_determinant = self.count(|value| match value / lambda {
                    _ if !value.is_normal() => 0.0,
                    f64::INFINITY => value.ln() - lambda.ln(),
                    ratio => ratio.ln_1p(),
                });
                Statistics { penalty: penalty(), contrasts, log_determinant, ..norms() }
            }
            Rule::LCurve => {
                let residual_slope = self.sum(lambda, |kept, removed| 2.0 * kept * removed * removed);
                Statistics { penalty: penalty(), residual_slope, ..norms() }
            }
            Rule::PenaltyNorm(_) => Statistics { penalty: penalty(), ..Statistics::default() },
            Rule::DegreesOfFreedom(_) => Statistics { dof: self.trace(lambda, 1), ..Statistics::default() },
            _ => norms(),
        })
    }

    fn exponent(&self) -> i32 {
        self.exponent
    }
}
