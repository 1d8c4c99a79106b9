//! Bounds on the rounding of held-out errors, from the perturbation theory of least squares (Wedin 1973).

use crate::prelude::*;
use crate::select::path::Path;
use crate::spectral::{STATISTIC_TOLERANCE, filter};

/// The slack of a row is 1 − h. Below this value the subtraction has lost three digits, so it is computed from the
/// other rows.
pub(crate) const SMALL_SLACK: f64 = 1e-3;

/// The held-out errors at one λ and target, with bounds on their rounding. There is an entry for each single row,
/// followed by the norm of the errors of each fold.
pub(crate) struct HeldOutErrors {
    pub values: Array1<f64>,
    pub bounds: Array1<f64>,
}

impl HeldOutErrors {
    /// Returns the entries whose bound is too large relative to both their own value and the median, after each is
    /// divided by its `scale`. So an error that is nearly zero by chance is accepted, and one huge error does not
    /// loosen the test for the others.
    pub fn doubtful(&self, scale: impl Fn(usize) -> f64) -> Vec<usize> {
        let size = |k: usize| self.values[k].abs() / scale(k);
        let mut sizes: Vec<f64> = (0..self.values.len()).map(size).filter(|size| size.is_finite()).collect();
        let middle = sizes.len().saturating_sub(1) / 2;
        let median =
            if sizes.is_empty() { 0.0 } else { *sizes.select_nth_unstable_by(middle, f64::total_cmp).1 };
        let is_sure = |k: usize| {
            self.bounds[k] == 0.0
                || (size(k).is_finite()
                    && self.bounds[k] / scale(k) <= STATISTIC_TOLERANCE * size(k).max(median))
        };
        (0..self.values.len()).filter(|&k| !is_sure(k)).collect()
    }
}

/// First-order bounds at one λ and target. A change Δ of A changes R = I − H by −RΔ(AᵀA + λM)⁻¹Aᵀ and its transpose. So
/// along a unit vector z, the equation Re = r has the error ‖Rz‖·(α + 2β‖e‖) + β‖r‖.
pub(crate) struct Perturbation {
    /// α = ‖Δx‖, and β = ‖Δ(AᵀA + λM)⁻¹Aᵀ‖.
    fit: f64,
    hat: f64,
    /// α and β at λ = 0, for an entry of S that was not found by subtraction.
    unfiltered_fit: f64,
    unfiltered_hat: f64,
    /// ‖r‖, and ‖r − r₀‖.
    residual: f64,
    removed: f64,
    /// The largest g = λ/(γ² + λ).
    share: f64,
}

/// How an entry of S was found.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Slack {
    Subtracted,
    /// It was computed from the other rows, and its error is relative to its square root.
    Summed,
    /// It is zero, and so is that part of r₀.
    Zero,
}

impl Perturbation {
    pub fn new(path: &Path, lambda: f64, target: usize) -> Self {
        let modes = &path.modes;
        let limited = path.range().limited(lambda);
        let shares = modes.values.mapv(|value| filter(value, limited).1);
        let removed = norm(&(&shares * &path.coefficients.column(target)));
        let evaluator = path.evaluator(target);
        let errors = modes.filtered_errors(lambda, 1.0);
        let unfiltered = modes.filtered_errors(0.0, 1.0) + &errors;
        let errors = errors * 2.0;
        Self {
            fit: path.fit_error(&errors, lambda, &evaluator),
            hat: max_abs(&errors),
            unfiltered_fit: path.fit_error(&unfiltered, lambda, &evaluator),
            unfiltered_hat: max_abs(&unfiltered),
            residual: removed.hypot(path.residual_norms[target]),
            removed,
            share: max_abs(&shares),
        }
    }

    /// Returns the error of r − Re along a direction. `diagonal` is the entry of R there, `reach` is the norm of that
    /// part of U, and `error` is ‖e‖.
    pub fn along(&self, slack: Slack, diagonal: f64, reach: f64, error: f64) -> f64 {
        let Self { unfiltered_fit: fit, unfiltered_hat: hat, .. } = self;
        match slack {
            Slack::Subtracted => reach * (self.fit + self.hat * (2.0 * error + self.residual)),
            Slack::Summed => diagonal.abs().sqrt() * (fit + 2.0 * hat * error) + hat * self.residual,
            Slack::Zero => {
                (diagonal.abs() * self.share).sqrt() * (self.fit + 2.0 * self.hat * error)
                    + self.hat * self.removed
            }
        }
    }
}
