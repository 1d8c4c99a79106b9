//! The statistics of one target.

use ndarray::Ix1;

use super::fit::RidgeFit;
use crate::kernel::{from_real, typed_number, typed_vector};
use crate::matrix::Operand;
use crate::model::student::interval_factor;
use crate::model::summary::Summary;
use crate::model::uncertainty::{StandardErrors, Uncertainty, no_rows_left};
use crate::plan::REMAINDER_TOLERANCE;
use crate::prelude::*;
use crate::solution::Selection;

impl<T: Scalar<Real = T>> RidgeFit<T, Ix1> {
    /// Returns the intercept b, or 0 if none was fitted.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    pub fn intercept(&self) -> T {
        self.intercepts()[0]
    }

    /// Returns the λ that was given or chosen. It is 1 where each term has [its own](Self::term_lambdas).
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    pub fn lambda(&self) -> f64 {
        self.estimate.lambdas[0]
    }

    /// For a tuned model, returns the criterion's score, and whether that was a true minimum.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    pub fn selection(&self) -> Option<&Selection> {
        self.estimate.selections.first()
    }

    /// Returns R² = 1 − Σ wᵢrᵢ²/Σ wᵢ(yᵢ − ȳ)², where ȳ is the weighted mean, or 0 without an intercept. It is 1 if
    /// the denominator is 0.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    pub fn r_squared(&self) -> f64 {
        match self.estimate.target_norms[0] {
            0.0 => 1.0,
            total => 1.0 - (self.estimate.residual_norms[0] / total).powi(2),
        }
    }

    /// Returns the Gaussian log-likelihood at the maximum-likelihood σ², without the penalty. It is ∞ for a perfect
    /// fit.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    pub fn log_likelihood(&self) -> f64 {
        let training = &self.estimate.retained.training;
        let log_weights: f64 = training.weights.iter().flatten().filter(|&&w| w > 0.0).map(|w| w.ln()).sum();
        let m = training.observations() as f64;
        let residual = self.estimate.residual_norms[0];
        (log_weights - m * ((std::f64::consts::TAU / m).ln() + 2.0 * residual.ln() + 1.0)) / 2.0
    }

    /// Returns the effective number of coefficients, tr H. The intercept counts 1.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    ///
    /// # Errors
    ///
    /// Fails if the penalty is indefinite, or λ is too small for 6 digits.
    pub fn degrees_of_freedom(&self) -> Result<f64> {
        self.uncertainty()?.degrees_of_freedom(self.lambda())
    }

    /// Returns the maximum-likelihood σ², which is Σ wᵢrᵢ²/m.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    ///
    /// # Errors
    ///
    /// Fails if it overflows.
    pub fn maximum_likelihood_variance(&self) -> Result<f64> {
        let m = self.estimate.retained.training.observations() as f64;
        typed_number((self.estimate.residual_norms[0] / m.sqrt()).powi(2), "σ²")
    }

    /// Returns the unbiased σ², which is Σ wᵢrᵢ²/(m − tr H). For λ > 0 it is unbiased on average over coefficients
    /// drawn from the prior that corresponds to the penalty.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    ///
    /// # Errors
    ///
    /// Fails if m − tr H is 0, if the result overflows, or as [`degrees_of_freedom`](Self::degrees_of_freedom)
    /// does.
    pub fn unbiased_variance(&self) -> Result<f64> {
        typed_number(self.noise()?.powi(2), "σ²")
    }

    fn uncertainty(&self) -> Result<&Uncertainty> {
        self.estimate.retained.uncertainty()
    }

    /// Returns m − tr H.
    fn residual_dof(&self) -> Result<f64> {
        self.uncertainty()?.residual_dof(self.lambda(), REMAINDER_TOLERANCE)
    }

    /// Returns the estimate of σ.
    fn noise(&self) -> Result<f64> {
        Ok(self.estimate.residual_norms[0] / self.residual_dof()?.sqrt())
    }

    /// Returns the sampling (sandwich) covariance of the coefficients, σ²(G + λM)⁻¹G(G + λM)⁻¹, with the unbiased
    /// σ², the Gram matrix G of the centred columns, and the penalty's matrix M.
    ///
    /// It tells how x varies with the noise, and leaves out the bias of shrinking.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`unbiased_variance`](Self::unbiased_variance), and for more than 20,000 columns.
    pub fn covariance(&self) -> Result<Array2<T>> {
        from_real(self.uncertainty()?.covariance(self.lambda(), self.noise()?)?.view(), "the covariance")
    }

    /// Returns the λ of each term that `penalties` set, or else the one λ. [`Selection::term_optima`] tells which
    /// stand for 0 or ∞.
    ///
    /// See [the example](crate::Ridge#example-a-λ-for-each-group).
    pub fn term_lambdas(&self) -> Array1<f64> {
        self.estimate.retained.training.term_lambdas(self.lambda(), self.selection())
    }

    /// Returns, for each of those terms, the degrees of freedom of the coefficients that it acts on. Where terms
    /// overlap, a coefficient counts in each.
    ///
    /// See [the example](crate::Ridge#example-a-λ-for-each-group).
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`degrees_of_freedom`](Self::degrees_of_freedom).
    pub fn term_degrees_of_freedom(&self) -> Result<Array1<f64>> {
        self.uncertainty()?.term_freedom(self.lambda())
    }

    /// Returns σ²(G + λM)⁻¹, the covariance of the coefficients when the penalty is their prior. Unlike the
    /// [`covariance`](Self::covariance) it allows for the bias of shrinking.
    ///
    /// See [the example](crate::Ridge#example-a-λ-for-each-group).
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`covariance`](Self::covariance), and if at λ = 0 the data does not determine x.
    pub fn posterior_covariance(&self) -> Result<Array2<T>> {
        from_real(
            self.uncertainty()?.posterior_covariance(self.lambda(), self.noise()?)?.view(),
            "the covariance",
        )
    }

    /// Returns the square roots of the diagonal of the [`covariance`](Self::covariance), without forming it.
    ///
    /// See [the example](Self#example-error-bars-for-one-of-two-targets).
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`unbiased_variance`](Self::unbiased_variance).
    pub fn standard_errors(&self) -> Result<Array1<T>> {
        typed_vector(&self.errors()?.coefficients, "the standard errors")
    }

    /// Returns the standard error of the intercept, or 0 if none was fitted.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`unbiased_variance`](Self::unbiased_variance).
    pub fn intercept_standard_error(&self) -> Result<T> {
        typed_number(self.errors()?.intercept, "the standard error")
    }

    fn errors(&self) -> Result<StandardErrors> {
        self.uncertainty()?.standard_errors(&self.estimate.linear, self.lambda(), self.noise()?)
    }

    /// Returns, for each row of `a`, the lower and upper ends of an interval that contains a new y of weight 1 with
    /// the probability `level`.
    ///
    /// It uses the posterior covariance σ²(G + λM)⁻¹, which allows for the bias of shrinking, and
    /// Student's t with m − tr H degrees of freedom. At λ = 0 that is the classical interval.
    ///
    /// See [the example](Self#example-error-bars-for-one-of-two-targets).
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`predict`](Self::predict) and [`unbiased_variance`](Self::unbiased_variance), unless
    /// 0 < `level` < 1, and if at λ = 0 the training data does not determine a prediction.
    pub fn prediction_intervals<'d>(&self, a: impl Into<Operand<'d, T>>, level: f64) -> Result<Array2<T>> {
        let a = a.into().stored("a")?;
        let linear = &self.estimate.linear;
        let freedom = self.residual_dof()?;
        let centres = linear.predict(a)?;
        let reach = self.noise()? * interval_factor(level, freedom)?;
        if !reach.is_finite() && freedom < 1.0 {
            return Err(no_rows_left());
        }
        let deviations = self.uncertainty()?.predictive_deviations(linear, a, self.lambda())?;
        let end =
            |(i, side): (usize, usize)| centres[(i, 0)] + [-reach, reach][side] * deviations[i].hypot(1.0);
        from_real(Array2::from_shape_fn((deviations.len(), 2), end).view(), "the intervals")
    }

    /// Returns the fit as a table. Standard errors are shown as undefined if m − tr H is 0, or if the fit has no
    /// statistics. The table then says why.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    ///
    /// # Errors
    ///
    /// Fails if the penalty is indefinite.
    pub fn summary(&self) -> Result<Summary> {
        let linear = &self.estimate.linear;
        let retained = &self.estimate.retained;
        let title = format!("Ridge regression on {} rows", retained.training.observations());
        Ok(Summary::of_linear(title, linear, retained, self.lambda(), self.selection(), self.errors().ok())?
            .statistic("R²", Some(self.r_squared()))
            .statistic("noise σ", self.noise().ok())
            .statistic("log-likelihood", Some(self.log_likelihood())))
    }
}
