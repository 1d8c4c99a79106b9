//! θ of the negative binomial, by maximum likelihood in turn with the coefficients (Lawless 1987). The two are
//! orthogonal, so a few rounds settle both.

use super::reweighting::{Converged, converge};
use super::sample::Sample;
use crate::model::density::{BLOCK, digamma_less_log};
use crate::model::linear::Linear;
use crate::prelude::*;

/// θ is sought from the first number up to the second times the greatest mean. Beyond that the variance is Poisson's
/// to seven digits.
pub(super) const THETA_RANGE: [f64; 2] = [1e-12, 1e7];
/// The change of ln θ at which the rounds end. Near the top of the range, the change of μ/θ that rounding allows.
const SETTLED: [f64; 2] = [1e-9, 1e-11];
const MAX_ROUNDS: usize = 500;

/// The best θ for the means that `eta` gives.
pub(super) fn best_theta(sample: &Sample<'_>, eta: &Array1<f64>) -> f64 {
    // dℓ/dθ = ψ(y + θ) − ψ(θ) − ln(1 + μ/θ) + (μ − y)/(μ + θ), in terms that do not cancel at large θ.
    let means = eta.exp();
    let is_below = |log: f64| {
        let (theta, own) = (log.exp(), digamma_less_log(log.exp()));
        let slope = |i: usize| {
            let (y, mean) = (sample.y[i], means[i]);
            let gap = (y - mean) / (mean + theta);
            let log_ratio = if gap > -0.5 { gap.ln_1p() } else { ((y + theta) / (mean + theta)).ln() };
            sample.weights[i] * ((digamma_less_log(y + theta) - own) + (log_ratio - gap))
        };
        let block =
            |rows: std::ops::Range<usize>| rows.filter(|&i| sample.weights[i] > 0.0).map(slope).sum::<f64>();
        threads::map(threads::blocks(0..eta.len(), BLOCK).collect(), block).into_iter().sum::<f64>() > 0.0
    };
    let top =
        (sample.live().map(|i| eta[i]).fold(0.0, f64::max) + THETA_RANGE[1].ln()).min(f64::MAX.ln() - 1.0);
    if is_below(top) { f64::INFINITY } else { bisect(THETA_RANGE[0].ln(), top, is_below).exp() }
}

/// Whether their logarithms are within `tolerance`.
pub(super) fn is_same(thetas: [f64; 2], tolerance: f64) -> bool {
    thetas[0] == thetas[1] || (thetas[0] / thetas[1]).ln().abs() <= tolerance
}

/// From this `theta` on.
pub(super) fn converge_with_theta(
    sample: &Sample<'_>,
    lambda: f64,
    (mut theta, mut start): (f64, Option<Linear>),
    limit: usize,
) -> Result<(Converged, f64)> {
    for _ in 0..MAX_ROUNDS {
        let fit = converge(&sample.with_theta(theta), lambda, start.as_ref(), limit)?;
        let (next, greatest) = (
            best_theta(sample, &fit.point.eta),
            sample.live().map(|i| fit.point.eta[i]).fold(0.0, f64::max).exp(),
        );
        if is_same([theta, next], SETTLED[0].max(SETTLED[1] * theta.min(next) / greatest)) {
            return Ok((fit, theta));
        }
        (theta, start) = (next, Some(fit.point.linear));
    }
    Err(unconverged!(None, "the estimate of θ did not settle, and is near {theta:.3e}; set it with `theta`"))
}
