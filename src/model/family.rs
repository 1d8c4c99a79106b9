//! The distributions of a response.

use std::f64::consts::TAU;

use statrs::function::gamma::ln_gamma;

use crate::prelude::*;

/// The distribution of y in a [`Glm`](crate::Glm), and the link from its mean μ to η = b + a·x.
///
/// # Example: counts
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{Family, Glm};
///
/// let fit = Glm::new(Family::Poisson, 0.0).fit(&array![[0.0], [1.0]], &array![2.0, 6.0])?;
/// assert!((fit.coefficients()[0] - 3.0_f64.ln()).abs() < 1e-12);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Family {
    /// Logistic regression: 0 ≤ y ≤ 1 and η = ln(μ/(1 − μ)). For proportions, the weights are the trials.
    Binomial,
    /// Counts or rates: y ≥ 0 and η = ln μ.
    Poisson,
    /// Sizes with a constant relative spread: y > 0 and η = ln μ.
    Gamma,
    /// Any y, and η = μ. This is [`Ridge`](crate::Ridge).
    Gaussian,
}

/// Half the deviance of one row, and its first two derivatives in η.
#[derive(Clone, Copy, Default)]
pub(crate) struct Loss {
    pub value: f64,
    pub slope: f64,
    pub curvature: f64,
}

fn x_ln_x(x: f64) -> f64 {
    if x == 0.0 || x == 1.0 { 0.0 } else { x * x.ln() }
}

impl Family {
    /// What y must be, if it is not.
    pub(crate) fn broken_rule(self, y: f64) -> Option<&'static str> {
        match self {
            Self::Binomial => (!(0.0..=1.0).contains(&y)).then_some("between 0 and 1"),
            Self::Poisson => (y < 0.0).then_some("0 or more"),
            Self::Gamma => (y <= 0.0).then_some("above 0"),
            Self::Gaussian => None,
        }
    }

    pub(crate) fn link(self, mean: f64) -> f64 {
        match self {
            Self::Binomial => mean.ln() - (-mean).ln_1p(),
            Self::Poisson | Self::Gamma => mean.ln(),
            Self::Gaussian => mean,
        }
    }

    pub(crate) fn mean(self, eta: f64) -> f64 {
        match self {
            Self::Binomial => (1.0 + (-eta).exp()).recip(),
            Self::Poisson | Self::Gamma => eta.exp(),
            Self::Gaussian => eta,
        }
    }

    /// The sign of the direction in which η can run off while the loss of `y` falls, or 0.
    pub(crate) fn escape(self, y: f64) -> f64 {
        match (self, y) {
            (Self::Binomial | Self::Poisson, 0.0) => -1.0,
            (Self::Binomial, 1.0) => 1.0,
            _ => 0.0,
        }
    }

    pub(crate) fn loss(self, y: f64, eta: f64) -> Loss {
        let (value, slope, curvature) = match self {
            Self::Binomial => {
                // In terms of the less likely class, whose probability keeps its digits.
                let (odds, (minor, major)) =
                    ((-eta.abs()).exp(), if eta > 0.0 { (1.0 - y, y) } else { (y, 1.0 - y) });
                let rare = odds / (1.0 + odds);
                let value = odds.ln_1p() + minor * eta.abs() + x_ln_x(minor) + x_ln_x(major);
                (value, if eta > 0.0 { minor - rare } else { rare - minor }, rare * (1.0 - rare))
            }
            Self::Poisson if y == 0.0 => (eta.exp(), eta.exp(), eta.exp()),
            Self::Poisson => {
                let (excess, mean) = (eta - y.ln(), eta.exp());
                let slope = if excess.abs() < 1.0 { y * excess.exp_m1() } else { mean - y };
                (slope - y * excess, slope, mean)
            }
            Self::Gamma => {
                let excess = y.ln() - eta;
                (excess.exp_m1() - excess, -excess.exp_m1(), excess.exp())
            }
            Self::Gaussian => ((eta - y).powi(2) / 2.0, eta - y, 1.0),
        };
        Loss { value: if value < 0.0 { 0.0 } else { value }, slope, curvature }
    }

    /// The first two derivatives in η of the `curvature` there.
    pub(crate) fn bends(self, eta: f64, curvature: f64) -> [f64; 2] {
        match self {
            Self::Binomial => [-curvature * (eta / 2.0).tanh(), curvature * (1.0 - 6.0 * curvature)],
            Self::Poisson => [curvature; 2],
            Self::Gamma => [-curvature, curvature],
            Self::Gaussian => [0.0; 2],
        }
    }

    /// A bound on the log of the factor by which the curvature grows between `eta` and `eta` + `step`.
    pub(crate) fn curvature_growth(self, eta: f64, step: f64) -> f64 {
        match self {
            // The curvature peaks at η = 0, and its log has a slope below 1.
            Self::Binomial => (-step * eta.signum()).min(eta.abs()),
            Self::Poisson => step,
            Self::Gamma => -step,
            Self::Gaussian => 0.0,
        }
    }

    pub(crate) fn has_dispersion(self) -> bool {
        matches!(self, Self::Gamma | Self::Gaussian)
    }

    /// The log-likelihood of a row whose mean is y itself. Its variance is that of the family times
    /// `dispersion`/`weight`, except that the weight of a count multiplies its log-likelihood.
    pub(crate) fn saturated(self, y: f64, weight: f64, dispersion: f64) -> f64 {
        // ln(kᵏ/k!) − k, which is small where its terms are large.
        let peak = |k: f64| match k {
            0.0 => 0.0,
            ..1e3 => x_ln_x(k) - k - ln_gamma(k + 1.0),
            _ => -(TAU.ln() + k.ln()) / 2.0 - 1.0 / (12.0 * k) + 1.0 / (360.0 * k.powi(3)),
        };
        let log_shape = || weight.ln() - dispersion.ln();
        match self {
            Self::Binomial if y == 0.0 || y == 1.0 => 0.0,
            Self::Binomial => peak(weight * y) + peak(weight * (1.0 - y)) - peak(weight),
            Self::Poisson => weight * peak(y),
            // Its shape may be beyond an f64, and from 10¹⁰⁰ on it is as good as Gaussian.
            Self::Gamma if weight / dispersion > MULTIPLIABLE => (log_shape() - TAU.ln()) / 2.0 - y.ln(),
            Self::Gamma => peak(weight / dispersion) + log_shape() - y.ln(),
            Self::Gaussian => (log_shape() - TAU.ln()) / 2.0,
        }
    }
}
