//! The maximum-likelihood θ of the negative binomial, found in turn with the coefficients (Lawless 1987). The two
//! are orthogonal parameters, so a few rounds suffice.

use super::reweighting::{Converged, converge};
use super::sample::Sample;
use crate::model::density::{BLOCK, digamma_less_log};
use crate::model::linear::Linear;
use crate::prelude::*;

/// The least θ that is tried.
pub(super) const MIN_THETA: f64 = 1e-12;
/// The greatest θ that is tried, over the greatest mean. Beyond it the variance is Poisson's to seven digits.
pub(super) const MAX_THETA_RATIO: f64 = 1e7;
/// The rounds end once ln θ changes by less than this.
const LOG_TOLERANCE: f64 = 1e-9;
/// For a large θ they end once μ/θ changes by less than this, since rounding allows no more.
const DISPERSION_TOLERANCE: f64 = 1e-11;
const MAX_ROUNDS: usize = 500;

/// Returns the maximum-likelihood θ for the means that `eta` gives.
pub(super) fn best_theta(sample: &Sample<'_>, eta: &Array1<f64>) -> f64 {
    // dℓ/dθ = ψ(y + θ) − ψ(θ) − ln(1 + μ/θ) + (μ − y)/(μ + θ), in terms that do not cancel at large θ.
    let means = eta.exp();
    let is_below = |log: f64| {
        let theta = log.exp();
        let own = digamma_less_log(log.exp());
        let slope = |i: usize| {
            let y = sample.y[i];
            let mean = means[i];
            let gap = (y - mean) / (mean + theta);
            let log_ratio = if gap > -0.5 { gap.ln_1p() } else { ((y + theta) / (mean + theta)).ln() };
            sample.weights[i] * ((digamma_less_log(y + theta) - own) + (log_ratio - gap))
        };
        let block =
            |rows: std::ops::Range<usize>| rows.filter(|&i| sample.weights[i] > 0.0).map(slope).sum::<f64>();
        threads::map(threads::blocks(0..eta.len(), BLOCK).collect(), block).into_iter().sum::<f64>() > 0.0
    };
    let top = (greatest_eta(sample, eta) + MAX_THETA_RATIO.ln()).min(f64::MAX.ln() - 1.0);
    if is_below(top) { f64::INFINITY } else { bisect(MIN_THETA.ln(), top, is_below).exp() }
}

/// Returns the greatest η of a row of positive weight, or 0 if that is greater.
fn greatest_eta(sample: &Sample<'_>, eta: &Array1<f64>) -> f64 {
    sample.live().map(|i| eta[i]).fold(0.0, f64::max)
}

/// Returns whether the logarithms of two values of θ, which may be infinite, differ by at most `tolerance`.
pub(super) fn is_same(first: f64, second: f64, tolerance: f64) -> bool {
    first == second || (first / second).ln().abs() <= tolerance
}

/// Fits the coefficients and θ in turn. `theta` holds the start, and receives the estimate.
pub(super) fn converge_with_theta(
    sample: &Sample<'_>,
    lambda: f64,
    theta: &mut f64,
    mut start: Option<Linear>,
) -> Result<Converged> {
    for _ in 0..MAX_ROUNDS {
        let fit = converge(&sample.with_theta(Some(*theta)), lambda, start.as_ref())?;
        let next = best_theta(sample, &fit.point.eta);
        let greatest_mean = greatest_eta(sample, &fit.point.eta).exp();
        if is_same(*theta, next, LOG_TOLERANCE.max(DISPERSION_TOLERANCE * theta.min(next) / greatest_mean)) {
            return Ok(fit);
        }
        *theta = next;
        start = Some(fit.point.linear);
    }
    Err(unconverged!(
        None,
        "the estimate of θ did not converge, and is near {theta:.3e}; set it with `theta`"
    ))
}
