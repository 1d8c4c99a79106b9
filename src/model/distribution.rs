//! A family with its parameter, and the loss of one row under it.

use super::family::Family;
use crate::prelude::*;

/// This power is halfway between Poisson and Gamma, and is the usual choice for insurance claims.
const DEFAULT_POWER: f64 = 1.5;

/// The family and its parameters, as the caller has set them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FamilyOptions {
    pub family: Family,
    pub theta: Option<f64>,
    pub power: Option<f64>,
}

/// A family with its parameter. At an end of the parameter's range it is the simpler limiting distribution.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Distribution {
    Binomial,
    Poisson,
    Gamma,
    Gaussian,
    NegativeBinomial(f64),
    Tweedie(f64),
}

impl FamilyOptions {
    pub fn new(family: Family) -> Self {
        Self { family, theta: None, power: None }
    }

    /// Checks the options, and returns θ or p. A θ that is still to be estimated is returned as ∞.
    pub fn parameter(self) -> Result<Option<f64>> {
        let family = self.family;
        match (self.theta, self.power) {
            (Some(_), _) if family != Family::NegativeBinomial => {
                Err(invalid!("theta", "is for the family NegativeBinomial, not {family:?}; leave it out"))
            }
            (_, Some(_)) if family != Family::Tweedie => {
                Err(invalid!("variance_power", "is for the family Tweedie, not {family:?}; leave it out"))
            }
            (Some(theta), _) if !(theta.is_normal() || theta.is_infinite()) || theta < 0.0 => {
                Err(invalid!("theta", "is {theta:?}, but must be above 0"))
            }
            (_, Some(power)) if !(1.0..=2.0).contains(&power) => {
                Err(invalid!("variance_power", "is {power:?}, but must be from 1 to 2"))
            }
            (theta, _) if family == Family::NegativeBinomial => Ok(theta.or(Some(f64::INFINITY))),
            (_, power) => Ok((family == Family::Tweedie).then(|| power.unwrap_or(DEFAULT_POWER))),
        }
    }

    pub fn distribution(self) -> Result<Distribution> {
        Ok(Distribution::new(self.family, self.parameter()?))
    }
}

/// Half the deviance of one row, and its first two derivatives in η.
#[derive(Clone, Copy, Default)]
pub(crate) struct RowLoss {
    pub value: f64,
    pub slope: f64,
    pub curvature: f64,
}

fn x_ln_x(x: f64) -> f64 {
    if x == 0.0 || x == 1.0 { 0.0 } else { x * x.ln() }
}

impl Distribution {
    pub(crate) fn new(family: Family, parameter: Option<f64>) -> Self {
        match (family, parameter) {
            (Family::Binomial, _) => Self::Binomial,
            (Family::Gaussian, _) => Self::Gaussian,
            (Family::Gamma, _) | (Family::Tweedie, Some(2.0)) => Self::Gamma,
            (Family::NegativeBinomial, Some(theta)) if theta.is_finite() => Self::NegativeBinomial(theta),
            (Family::Tweedie, Some(power)) if power > 1.0 => Self::Tweedie(power),
            _ => Self::Poisson,
        }
    }

    /// Returns the requirement on a response that `y` violates, if there is one.
    pub(crate) fn broken_rule(self, y: f64) -> Option<&'static str> {
        match self {
            Self::Binomial => (!(0.0..=1.0).contains(&y)).then_some("between 0 and 1"),
            Self::Poisson | Self::NegativeBinomial(_) | Self::Tweedie(_) => (y < 0.0).then_some("0 or more"),
            Self::Gamma => (y <= 0.0).then_some("above 0"),
            Self::Gaussian => None,
        }
    }

    pub(crate) fn loss(self, y: f64, eta: f64) -> RowLoss {
        let (value, slope, curvature) = match self {
            Self::Binomial => {
                // The formulas use the less likely class, whose probability keeps its relative accuracy.
                let odds = (-eta.abs()).exp();
                let (minor, major) = if eta > 0.0 { (1.0 - y, y) } else { (y, 1.0 - y) };
                let rare = odds / (1.0 + odds);
                let value = odds.ln_1p() + minor * eta.abs() + x_ln_x(minor) + x_ln_x(major);
                (value, if eta > 0.0 { minor - rare } else { rare - minor }, rare * (1.0 - rare))
            }
            Self::Poisson if y == 0.0 => (eta.exp(), eta.exp(), eta.exp()),
            Self::Poisson => {
                let excess = eta - y.ln();
                let mean = eta.exp();
                let slope = if excess.abs() < 1.0 { y * excess.exp_m1() } else { mean - y };
                (slope - y * excess, slope, mean)
            }
            Self::Gamma => {
                let excess = y.ln() - eta;
                (excess.exp_m1() - excess, -excess.exp_m1(), excess.exp())
            }
            Self::NegativeBinomial(theta) => {
                // With q = μ/(μ + θ), this is the binomial loss of y successes in y + θ trials.
                let mean = eta.exp();
                let log_odds = eta - theta.ln();
                let [q, rest] = [log_odds, -log_odds].map(|log_odds| Family::Binomial.mean(log_odds));
                let excess = if y > 0.0 { eta - y.ln() } else { 0.0 };
                let trials = y + theta;
                let gap = if y > 0.0 && excess.abs() < 1.0 { y * excess.exp_m1() } else { mean - y };
                let log_ratio = match (gap / trials).abs() < 0.5 {
                    true => (gap / trials).ln_1p(),
                    false => (-log_odds.abs()).exp().ln_1p() + eta.max(theta.ln()) - trials.ln(),
                };
                (
                    trials * log_ratio - y * excess,
                    if log_odds < 0.0 { gap * rest } else { theta * q - y * rest },
                    trials * q * rest,
                )
            }
            Self::Tweedie(power) if y == 0.0 => {
                let slope = ((2.0 - power) * eta).exp();
                (slope / (2.0 - power), slope, slope * (2.0 - power))
            }
            Self::Tweedie(power) => {
                // The slope is μ²⁻ᵖ − yμ¹⁻ᵖ. Each part is y²⁻ᵖ times a power of μ/y.
                let rates = [2.0 - power, 1.0 - power];
                let log = y.ln();
                let size = (rates[0] * log).exp();
                let [up, down] = rates.map(|rate| (rate * (eta - log)).exp_m1());
                let whole = |less_one: f64, rate: f64| {
                    rate * if less_one > -0.5 { 1.0 + less_one } else { (rate * (eta - log)).exp() }
                };
                (
                    size * (up / rates[0] - down / rates[1]),
                    size * (up - down),
                    size * (whole(up, rates[0]) - whole(down, rates[1])),
                )
            }
            Self::Gaussian => ((eta - y).powi(2) / 2.0, eta - y, 1.0),
        };
        RowLoss { value: if value < 0.0 { 0.0 } else { value }, slope, curvature }
    }

    /// Returns the first two derivatives in η of the loss's second derivative, whose value is `curvature`.
    pub(crate) fn curvature_derivatives(self, y: f64, eta: f64, curvature: f64) -> [f64; 2] {
        match self {
            Self::Binomial => [-curvature * (eta / 2.0).tanh(), curvature * (1.0 - 6.0 * curvature)],
            Self::Poisson => [curvature; 2],
            Self::Gamma => [-curvature, curvature],
            Self::NegativeBinomial(theta) => [
                -curvature * ((eta - theta.ln()) / 2.0).tanh(),
                curvature * (1.0 - 6.0 * curvature / (y + theta)),
            ],
            Self::Tweedie(power) => {
                let up = ((2.0 - power) * eta).exp();
                let down = (y.ln() + (1.0 - power) * eta).exp();
                [2, 3].map(|order| (2.0 - power).powi(order) * up - (1.0 - power).powi(order) * down)
            }
            Self::Gaussian => [0.0; 2],
        }
    }

    /// Returns a bound on the logarithm of the factor by which the curvature grows between `eta` and `eta` +
    /// `step`.
    pub(crate) fn curvature_growth(self, eta: f64, step: f64) -> f64 {
        match self {
            // The curvature peaks at η = 0, and its log has a slope below 1.
            Self::Binomial => (-step * eta.signum()).min(eta.abs()),
            Self::Poisson => step,
            Self::Gamma => -step,
            Self::NegativeBinomial(theta) => Self::Binomial.curvature_growth(eta - theta.ln(), step),
            Self::Tweedie(power) => ((2.0 - power) * step).max((1.0 - power) * step),
            Self::Gaussian => 0.0,
        }
    }

    /// Returns the expectation of the curvature over y, or `None` if the curvature does not depend on y.
    pub(crate) fn expected_curvature(self, eta: f64) -> Option<f64> {
        match self {
            Self::Gamma => Some(1.0),
            Self::NegativeBinomial(theta) => Some(theta * Family::Binomial.mean(eta - theta.ln())),
            Self::Tweedie(power) => Some(((2.0 - power) * eta).exp()),
            Self::Binomial | Self::Poisson | Self::Gaussian => None,
        }
    }

    pub(crate) fn has_dispersion(self) -> bool {
        matches!(self, Self::Gamma | Self::Gaussian | Self::Tweedie(_))
    }
}

/// The builder methods of a model that has such a `family`.
macro_rules! family_options {
    () => {
        /// Sets θ > 0 of the [negative binomial](crate::Family::NegativeBinomial), where ∞ is Poisson. By default θ
        /// is its maximum-likelihood estimate at the fitted means.
        ///
        /// See [the example](crate::Glm#example-counts-and-amounts-that-vary-more).
        #[must_use]
        pub fn theta(mut self, theta: f64) -> Self {
            self.family.theta = Some(theta);
            self
        }

        /// Sets the power p of [Tweedie's](crate::Family::Tweedie) variance, from 1 to 2. The default is 1.5. At 1 the
        /// model is Poisson's, with the dispersion 1, and at 2 it is the Gamma.
        ///
        /// See [the example](crate::Glm#example-counts-and-amounts-that-vary-more).
        #[must_use]
        pub fn variance_power(mut self, power: f64) -> Self {
            self.family.power = Some(power);
            self
        }
    };
}
pub(super) use family_options;
