//! The distributions of a response.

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
    /// Over-dispersed counts: y ≥ 0, η = ln μ, and the variance is μ + μ²/θ. θ is estimated, unless
    /// [`theta`](crate::Glm::theta) sets it.
    NegativeBinomial,
    /// Amounts that may be exactly 0, such as claims or rainfall: η = ln μ, and the variance is φμᵖ.
    /// [`variance_power`](crate::Glm::variance_power) sets p.
    Tweedie,
}

impl Family {
    pub(crate) fn link(self, mean: f64) -> f64 {
        match self {
            Self::Binomial => mean.ln() - (-mean).ln_1p(),
            Self::Poisson | Self::Gamma | Self::NegativeBinomial | Self::Tweedie => mean.ln(),
            Self::Gaussian => mean,
        }
    }

    pub(crate) fn mean(self, eta: f64) -> f64 {
        match self {
            Self::Binomial => (1.0 + (-eta).exp()).recip(),
            Self::Poisson | Self::Gamma | Self::NegativeBinomial | Self::Tweedie => eta.exp(),
            Self::Gaussian => eta,
        }
    }

    /// Returns ±1 if the loss of `y` keeps falling as η tends to ±∞, and otherwise 0.
    pub(crate) fn escape(self, y: f64) -> f64 {
        match (self, y) {
            (Self::Binomial | Self::Poisson | Self::NegativeBinomial | Self::Tweedie, 0.0) => -1.0,
            (Self::Binomial, 1.0) => 1.0,
            _ => 0.0,
        }
    }
}
