//! Bounds on the rounding of held-out errors, from the perturbation theory of least squares (Wedin 1973).

use crate::prelude::*;
use crate::select::path::Path;
use crate::spectral::{STATISTIC_TOLERANCE, filter};

/// Below this, 1 − h has lost three digits to the subtraction, and is found in another way.
pub(crate) const SMALL_SLACK: f64 = 1e-3;

/// The errors at one λ and target: an entry for each single row, and then the norm over each fold.
pub(crate) struct HeldOutErrors {
    pub values: Array1<f64>,
    pub bounds: Array1<f64>,
}

impl HeldOutErrors {
    /// Those whose bound is too large beside both themselves and the median, once each is divided by its
    /// `scale`. A chance near miss of zero is thus not in doubt, and one huge error excuses no other.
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

/// First-order bounds at one λ and target. A change Δ of A moves R = I − H by −RΔ(AᵀA + λM)⁻¹Aᵀ and its
/// transpose. So along a unit vector z of the rows, Re = r errs by ‖Rz‖·(α + 2β‖e‖) + β‖r‖.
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
    /// The largest g.
    share: f64,
}

/// How an entry of S was found.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Slack {
    Subtracted,
    /// From the other rows, with an error relative to its root.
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

    /// The error of r − Re along a direction with this `diagonal` entry of R, and this part of U.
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
