//! The saturated log-likelihood, in which each mean equals its y. Less deviance/2φ, it is the log-likelihood of a
//! fit.

use std::f64::consts::TAU;

use statrs::function::gamma::{digamma, ln_gamma};

use super::distribution::Distribution;
use crate::prelude::*;

/// From here on, the series for ψ(x) − ln x is exact to rounding.
const LARGE_ARGUMENT: f64 = 30.0;
/// The terms of Tweedie's series whose constant part is tabulated.
const TABULATED: usize = 512;
/// A term whose logarithm is this far below the greatest is negligible.
const NEGLIGIBLE: f64 = 36.0;
/// From this precision on, the first correction to the saddlepoint density is below 10⁻¹⁰.
const NORMAL: f64 = 1e10;
/// Rows that one thread takes at a time.
pub(super) const BLOCK: usize = 4_096;

/// Returns ψ(x) − ln x, without cancellation at large x.
pub(super) fn digamma_less_log(x: f64) -> f64 {
    let square = x.powi(-2);
    match x < LARGE_ARGUMENT {
        true => digamma(x) - x.ln(),
        false => {
            -0.5 / x
                - square * (1.0 / 12.0 - square * (1.0 / 120.0 - square * (1.0 / 252.0 - square / 240.0)))
        }
    }
}

/// Returns ln(kᵏ/k!) − k, by Stirling's series where its terms would cancel.
fn peak(k: f64) -> f64 {
    match k {
        0.0 => 0.0,
        ..1e3 => k * k.ln() - k - ln_gamma(k + 1.0),
        _ => -(TAU.ln() + k.ln()) / 2.0 - 1.0 / (12.0 * k) + 1.0 / (360.0 * k.powi(3)),
    }
}

/// A Tweedie y is the sum of a Poisson number j of Gamma variables of shape α = (2 − p)/(p − 1) (Dunn and Smyth 2005).
/// At μ = y that number has the mean κ = y²⁻ᵖ/(φ(2 − p)), and y times the density is the sum over j ≥ 1 of
/// jα·exp(peak(j) + peak(jα) − (1 + α)(j·ln(j/κ) + κ − j)).
struct TweedieSeries {
    alpha: f64,
    /// For j = 1, 2, …: ln j, and the part of the logarithm of term j that does not depend on κ.
    table: Vec<[f64; 2]>,
}

impl TweedieSeries {
    fn new(power: f64) -> Self {
        let empty = Self { alpha: (2.0 - power) / (power - 1.0), table: Vec::new() };
        Self {
            table: (1..=TABULATED).map(|j| [(j as f64).ln(), empty.constant(j as f64)]).collect(),
            ..empty
        }
    }

    fn constant(&self, j: f64) -> f64 {
        peak(j) + peak(j * self.alpha) + (j * self.alpha).ln()
    }

    /// Returns the logarithm of the sum, and −2 times its derivative in ln φ, where `log` is ln κ.
    fn sum(&self, log: f64) -> [f64; 2] {
        let kappa = log.exp();
        let stiffness = 1.0 + self.alpha;
        if kappa * self.alpha.min(1.0) > NORMAL {
            return [(log + (self.alpha / stiffness / TAU).ln()) / 2.0, 1.0];
        }
        let term = |j: f64| match self.table.get(j as usize - 1) {
            Some([own, constant]) => constant - stiffness * (j * (own - log) + kappa - j),
            None => self.constant(j) - stiffness * (j * ((j - kappa) / kappa).ln_1p() + (kappa - j)),
        };
        // The terms form a Gaussian of this width, which the trapezoid rule sums to rounding error from points half
        // a width apart.
        let width = (kappa / stiffness).sqrt();
        let stride = if width >= 8.0 { (width / 2.0).floor() } else { 1.0 };
        let below = kappa.floor().max(1.0);
        let first = if term(below + 1.0) > term(below) { below + 1.0 } else { below };
        let top = term(first);
        let mut sum = 1.0;
        let mut moment = first - kappa;
        for step in [stride, -stride] {
            let places = (1..).map(|k| first + f64::from(k) * step).take_while(|&j| j >= 1.0);
            for (j, log) in places.map(|j| (j, term(j) - top)).take_while(|term| term.1 > -NEGLIGIBLE) {
                sum += log.exp();
                moment += log.exp() * (j - kappa);
            }
        }
        [top + (sum * stride).ln(), 2.0 * stiffness * moment / sum]
    }
}

impl Distribution {
    /// Returns the φ of greatest restricted likelihood, where the deviance plus the penalty is D = `penalised` and
    /// M = `free` coefficients are unpenalised. It solves D/φ + M = −2·dℓ/d ln φ. The right side is near m and
    /// changes slowly, so the root is bracketed from D/m.
    pub(crate) fn restricted_dispersion(
        self,
        y: &ArrayRef1<f64>,
        weights: &ArrayRef1<f64>,
        penalised: f64,
        free: f64,
    ) -> f64 {
        let rows = weights.iter().filter(|&&weight| weight > 0.0).count() as f64;
        match self {
            _ if !self.has_dispersion() => return 1.0,
            _ if penalised == 0.0 => return 0.0,
            Self::Gaussian => return penalised / (rows - free).max(1.0),
            _ => {}
        }
        // The contribution of a Gamma row depends only on its weight, so under equal weights one row is evaluated.
        let is_even = self == Self::Gamma && weights.iter().all(|&weight| weight == weights[0]);
        let is_below = |log: f64| {
            let count = if is_even {
                rows * self.saturated(&y.slice(s![..1]), weights, log.exp())[1]
            } else {
                self.saturated(y, weights, log.exp())[1]
            };
            penalised / log.exp() + free > count
        };
        let mut log = (penalised / rows).ln();
        let step = if is_below(log) { 1.0 } else { -1.0 };
        while is_below(log + step) == (step > 0.0) && log.abs() < f64::MAX.ln() {
            log += step;
        }
        bisect(log.min(log + step), log.max(log + step), is_below).exp()
    }

    /// Returns the saturated log-likelihood ℓ of the rows of positive weight, and −2·dℓ/d ln φ, which is near their
    /// number. A row's variance is that of the family times φ/weight, except that the weight of a count multiplies
    /// its log-likelihood.
    pub(crate) fn saturated(self, y: &ArrayRef1<f64>, weights: &ArrayRef1<f64>, dispersion: f64) -> [f64; 2] {
        let series = if let Self::Tweedie(power) = self { Some(TweedieSeries::new(power)) } else { None };
        let row = |y: f64, weight: f64| {
            let shape = weight / dispersion;
            let log_shape = || weight.ln() - dispersion.ln();
            match (self, &series) {
                (Self::Binomial, _) if y == 0.0 || y == 1.0 => [0.0; 2],
                (Self::Binomial, _) => [peak(weight * y) + peak(weight * (1.0 - y)) - peak(weight), 0.0],
                (Self::Poisson, _) => [weight * peak(y), 0.0],
                (Self::NegativeBinomial(theta), _) => {
                    [weight * (peak(y) + peak(theta) - peak(y + theta) - (y / theta).ln_1p()), 0.0]
                }
                // The shape may overflow, and from 10¹⁰⁰ on the density is Gaussian to working precision.
                (Self::Gamma, _) if shape > MULTIPLIABLE => [(log_shape() - TAU.ln()) / 2.0 - y.ln(), 1.0],
                (Self::Gamma, _) => {
                    [peak(shape) + log_shape() - y.ln(), -2.0 * shape * digamma_less_log(shape)]
                }
                (Self::Gaussian, _) => [(log_shape() - TAU.ln()) / 2.0, 1.0],
                (Self::Tweedie(power), Some(series)) if y > 0.0 => {
                    let [log, count] = series.sum((2.0 - power) * y.ln() + log_shape() - (2.0 - power).ln());
                    [log - y.ln(), count]
                }
                (Self::Tweedie(_), _) => [0.0; 2],
            }
        };
        let add = |sums: [f64; 2], part: [f64; 2]| [sums[0] + part[0], sums[1] + part[1]];
        let block = |rows: std::ops::Range<usize>| {
            rows.filter(|&i| weights[i] > 0.0).map(|i| row(y[i], weights[i])).fold([0.0; 2], add)
        };
        threads::map(threads::blocks(0..y.len(), BLOCK).collect(), block).into_iter().fold([0.0; 2], add)
    }
}
