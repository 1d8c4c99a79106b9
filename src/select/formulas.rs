//! The formula of each criterion in terms of [`Statistics`]. Evaluated on [`Jet`]s, a formula also gives its
//! derivatives.

use std::ops::Add;

use super::criterion::Rule;
use super::evaluator::{Dimensions, Statistics};
use super::jet::Jet;
use crate::prelude::*;

/// A number, with or without derivatives.
pub(crate) trait Figure: Sized + for<'f> Add<&'f Self, Output = Self> {
    /// ln(`factor`·self).
    fn log_of_multiple(self, factor: f64) -> Self;

    fn multiple(self, factor: f64) -> Self;
}

impl Figure for f64 {
    fn log_of_multiple(self, factor: f64) -> Self {
        (self * factor).ln()
    }

    fn multiple(self, factor: f64) -> Self {
        self * factor
    }
}

impl Figure for Jet {
    fn log_of_multiple(self, factor: f64) -> Self {
        self.scaled(factor).ln()
    }

    fn multiple(self, factor: f64) -> Self {
        self.scaled(factor)
    }
}

/// The logarithm of m‖r‖²/(m − tr H)² (Golub, Heath and Wahba 1979). A likelihood has its deviance in place of ‖r‖².
pub(crate) fn log_gcv<N: Figure>(squares: N, residual_dof: N, m: f64) -> N {
    squares.log_of_multiple(m.recip()) + &residual_dof.log_of_multiple(m.recip()).multiple(-2.0)
}

/// The logarithm of Wahba's (1985) GML: yᵀ(I − H)y/k/det(I − H)^(1/k), for k contrasts. The `objective` is yᵀ(I − H)y.
pub(crate) fn log_reml<N: Figure>(objective: N, log_determinant: N, contrasts: f64) -> N {
    objective.log_of_multiple(contrasts.recip()) + &log_determinant.multiple(contrasts.recip())
}

/// Returns k·ln(q/k) and its two derivatives in q. This is what the `objective` q adds to k·[`log_reml`].
pub(super) fn gaussian_profile(objective: f64, contrasts: f64) -> [f64; 3] {
    [contrasts * (objective / contrasts).ln(), contrasts / objective, -contrasts / objective / objective]
}

/// Returns f(`objective`) + `log_determinant` with exact slopes and approximate curvatures. Both arguments hold a
/// value and its slopes, and `profile` holds f, f′ and f″.
///
/// With V = I + ΣKₖ the covariance of y, the exact curvatures need the traces tr(V⁻¹KₖV⁻¹Kₗ), which are costly. Each is
/// replaced by `crossed[(k, l)]` = yᵀV⁻¹KₖV⁻¹KₗV⁻¹y, which has that mean (Gilmour, Thompson and Cullis 1995).
pub(super) fn average_information(
    objective: &Jet,
    log_determinant: &Jet,
    profile: [f64; 3],
    crossed: &Array2<f64>,
) -> Jet {
    let score = objective.map(|_, _| profile) + log_determinant;
    let slope = |k: usize| score.slopes(k)[0];
    // The exact Hessian has the slope on its diagonal, which vanishes at a minimum. Taking its magnitude keeps the
    // matrix definite, and is exact as λ → 0 or ∞.
    let curvature = |k: usize, l: usize| {
        profile[1] * crossed[(k, l)]
            + profile[2] * objective.slopes(k)[0] * objective.slopes(l)[0]
            + f64::from(k == l) * slope(k).abs()
    };
    Jet::number(score.terms(), score.value(), slope, curvature)
}

impl Statistics {
    /// Returns the score of a `rule`, with a complex row counted once. For a rule with a target, returns a signed
    /// difference from the target that increases with λ. The norms in `self` are the caller's divided by 2^`exponent`.
    pub fn score(&self, rule: &Rule, dimensions: Dimensions, exponent: i32) -> f64 {
        let m = dimensions.observations as f64;
        let parts = dimensions.parts as f64;
        match *rule {
            // Lukas (2006).
            Rule::Gcv(gamma) => {
                let robustness = gamma + (1.0 - gamma) * self.variance_dof / m;
                parts * log_gcv(self.residual_squares, self.residual_dof, m).exp() * robustness
            }
            Rule::Reml => {
                parts
                    * log_reml(self.residual_squares + self.penalty, self.log_determinant, self.contrasts)
                        .exp()
            }
            Rule::LeaveOneOut => parts * self.held_out_squares / m,
            Rule::LCurve => -self.curvature(),
            Rule::Discrepancy(norm) => scalbn(self.residual_squares.sqrt(), exponent) - norm,
            Rule::DegreesOfFreedom(target) => target - self.dof / parts,
            Rule::ExpectedError | Rule::PenaltyNorm(_) | Rule::Blocks(_) | Rule::Groups(_) => {
                unreachable!("these read no such figures")
            }
        }
    }

    /// The curvature of (ln ‖r‖, ln √P) (Hansen 2001). With R = ‖r‖², t = ln λ and s = R/(λP), the identity
    /// dR/dt = −λ·dP/dt leaves only one derivative in it: 2s·(R/Ṙ − s − 1)/(1 + s²)^(3/2).
    fn curvature(&self) -> f64 {
        if self.residual_slope == 0.0 {
            return 0.0;
        }
        let ratio = self.residual_squares / self.penalty;
        2.0 * ratio * (self.residual_squares / self.residual_slope - ratio - 1.0) / ratio.hypot(1.0).powi(3)
    }
}
