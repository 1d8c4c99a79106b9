//! A fitted GLM and its statistics.

use std::sync::Arc;

use crate::kernel::{from_real, typed_array, typed_number, typed_vector};
use crate::matrix::Operand;
use crate::model::distribution::Distribution;
use crate::model::family::Family;
use crate::model::linear::Linear;
use crate::model::predictor::{Predictor, offset_for, predicted_means};
use crate::model::retained::Retained;
use crate::model::student::interval_factor;
use crate::model::summary::Summary;
use crate::model::uncertainty::{StandardErrors, Uncertainty};
use crate::optimize::column;
use crate::prelude::*;
use crate::solution::Selection;

/// η is rounded to double precision, so the residuals are known only to this fraction of y.
const RESIDUAL_RESOLUTION: f64 = 1e-14;

/// A fit with its element type erased.
#[derive(Clone, Debug)]
pub(crate) struct GlmEstimate {
    pub family: Family,
    /// θ, or the variance power.
    pub parameter: Option<f64>,
    pub linear: Linear,
    pub retained: Arc<Retained>,
    pub lambda: f64,
    pub selection: Option<Selection>,
    pub iterations: usize,
    pub has_offset: bool,
    pub deviance: f64,
    pub pearson: f64,
    pub log_likelihood: f64,
    /// Whether `serde` may write the training rows.
    pub saves_data: bool,
}

impl GlmEstimate {
    pub fn has_dispersion(&self) -> bool {
        Distribution::new(self.family, self.parameter).has_dispersion()
    }

    /// Returns the half width of a band at this `level` where the standard deviation for unit dispersion is 1.
    pub fn band_factor(&self, level: f64, dispersion: f64, degrees_of_freedom: f64) -> Result<f64> {
        let left = self.retained.training.rows as f64 - degrees_of_freedom;
        Ok(interval_factor(level, if self.has_dispersion() { left } else { f64::INFINITY })?
            * dispersion.sqrt())
    }

    pub fn uncertainty(&self) -> Result<&Uncertainty> {
        self.retained.uncertainty()
    }

    /// Returns the posterior standard deviation of η at each row of `a`, for unit dispersion.
    pub fn deviations(&self, a: Matrix<'_>) -> Result<Array1<f64>> {
        self.uncertainty()?.predictive_deviations(&self.linear, a, self.lambda)
    }

    /// Returns the means of y for `eta` plus any `offset`, which has one column.
    pub fn means_at(&self, eta: Array1<f64>, offset: Option<&Array2<f64>>) -> Array1<f64> {
        offset.iter().fold(eta, |eta, offset| eta + offset.column(0)).mapv_into(|eta| self.family.mean(eta))
    }

    /// Adds the figures that the summaries of a GLM and of an additive model share.
    pub fn with_figures(&self, summary: Summary, dispersion: Result<f64>) -> Summary {
        summary
            .statistic("deviance", Some(self.deviance))
            .parameter(self.family, self.parameter)
            .statistic("dispersion", dispersion.ok())
            .statistic("log-likelihood", Some(self.log_likelihood))
    }
}

/// A fitted [`Glm`](crate::Glm). It borrows nothing, and with the feature `serde` it can be saved and
/// loaded.
///
/// The statistics are those of [`RidgeFit`](crate::RidgeFit), with the expected information G in place of
/// the Gram matrix. m counts the rows of positive weight. A tuned λ is treated as if it had been fixed.
///
/// # Example: rates, with an exposure for each row
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{Family, Glm};
///
/// let (treated, events) = (array![[0.0_f64], [1.0]], array![25.0, 100.0]);
/// let log_years = array![10.0_f64, 80.0].ln();
/// let fit = Glm::new(Family::Poisson, 0.0).offset(&log_years).fit(&treated, &events)?;
/// assert!((fit.coefficients()[0].exp() - 0.5).abs() < 1e-9);
/// assert!((fit.standard_errors()?[0] - 0.05_f64.sqrt()).abs() < 1e-7);
/// assert!((fit.predict_with_offset(&treated, &log_years)?[1] - 100.0).abs() < 1e-7);
/// assert!((fit.bands_with_offset(&treated, &log_years, 0.95)?.0[1] - 82.2).abs() < 0.01);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
///
/// # Example: the figures of a fit
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{Family, Glm};
///
/// let (a, y) = (array![[0.0_f64], [1.0]], array![2.0, 8.0]);
/// let fit = Glm::new(Family::Poisson, 0.0).fit(&a, &y)?;
/// assert!((fit.intercept().exp() - 2.0).abs() < 1e-9);
/// assert_eq!(fit.family(), Family::Poisson);
/// assert_eq!(fit.lambda(), 0.0);
/// assert!(fit.selection().is_none()); // λ was given
/// assert!(fit.iterations() < 10);
/// assert!((fit.predict(&array![[0.5]])?[0] - 4.0).abs() < 1e-9);
/// assert!((fit.linear_predictor(&a)?[1] - 8.0_f64.ln()).abs() < 1e-9);
/// assert!((fit.bands(&a, 0.95)?.1[1] - 8.0 * (1.96 / 8.0_f64.sqrt()).exp()).abs() < 1e-2);
/// assert!(fit.deviance() < 1e-9); // a perfect fit
/// assert!((fit.log_likelihood() + 3.276).abs() < 1e-3);
/// assert!((fit.degrees_of_freedom()? - 2.0).abs() < 1e-9);
/// assert_eq!(fit.dispersion()?, 1.0);
/// assert!((fit.covariance()?[(0, 0)] - (1.0 / 2.0 + 1.0 / 8.0)).abs() < 1e-6);
/// assert!((fit.intercept_standard_error()? - 0.5_f64.sqrt()).abs() < 1e-6);
/// assert!(fit.summary()?.to_string().contains("deviance"));
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct GlmFit<T> {
    pub(crate) estimate: GlmEstimate,
    coefficients: Array1<T>,
    intercept: T,
}

impl<T: Scalar<Real = T>> GlmFit<T> {
    pub(crate) fn new(estimate: GlmEstimate) -> Result<Self> {
        let coefficients = typed_vector(&estimate.linear.x.column(0).to_owned(), "the coefficients")?;
        typed_number::<f64>(estimate.deviance + estimate.pearson, "the deviance")?;
        Ok(Self {
            coefficients,
            intercept: typed_number(estimate.linear.intercepts[0], "the intercept")?,
            estimate,
        })
    }

    /// Returns x, in the units of the data.
    ///
    /// See [the example](Self#example-rates-with-an-exposure-for-each-row).
    pub fn coefficients(&self) -> &Array1<T> {
        &self.coefficients
    }

    /// Returns the intercept b, or 0 if none was fitted.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    pub fn intercept(&self) -> T {
        self.intercept
    }

    /// Returns the family that was fitted.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    pub fn family(&self) -> Family {
        self.estimate.family
    }

    /// Returns θ of the negative binomial, as given or estimated, and `None` for another family. It is ∞ if the
    /// counts are not over-dispersed, and the fit is then Poisson's. The other statistics take it as known.
    ///
    /// See [the example](crate::Glm#example-counts-and-amounts-that-vary-more).
    pub fn theta(&self) -> Option<f64> {
        self.estimate.parameter.filter(|_| self.family() == Family::NegativeBinomial)
    }

    /// Returns the λ that was given or chosen. It is 1 where each term has [its own](Self::term_lambdas).
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    pub fn lambda(&self) -> f64 {
        self.estimate.lambda
    }

    /// For a tuned model, returns the mean weighted deviance of the rows left out, and whether that was a true
    /// minimum.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    pub fn selection(&self) -> Option<&Selection> {
        self.estimate.selection.as_ref()
    }

    /// Returns the number of Newton steps at the final λ, not counting the last one, which is within the tolerance.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    pub fn iterations(&self) -> usize {
        self.estimate.iterations
    }

    /// Returns the mean of y at each row of `a`. For logistic regression that is the probability of 1.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`linear_predictor`](Self::linear_predictor), and if the model was fitted with an
    /// offset.
    pub fn predict<'d>(&self, a: impl Into<Operand<'d, T>>) -> Result<Array1<T>> {
        self.means(a.into(), None)
    }

    /// Returns what [`predict`](Self::predict) does, with `offset` added to η.
    ///
    /// See [the example](Self#example-rates-with-an-exposure-for-each-row).
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`linear_predictor`](Self::linear_predictor), and unless each row has one finite
    /// offset.
    pub fn predict_with_offset<'d>(
        &self,
        a: impl Into<Operand<'d, T>>,
        offset: &ArrayRef1<T>,
    ) -> Result<Array1<T>> {
        self.means(a.into(), Some(offset))
    }

    /// Returns the lower and upper ends of an interval that contains the mean of y at each row of `a` with the
    /// probability `level`.
    ///
    /// It comes from the [posterior](Self::posterior_covariance), so it allows for the bias of shrinking. It is symmetric in η, and
    /// uses Student's t where the dispersion is estimated.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`predict`](Self::predict) and [`dispersion`](Self::dispersion), and unless 0 <
    /// `level` < 1.
    pub fn bands<'d>(&self, a: impl Into<Operand<'d, T>>, level: f64) -> Result<(Array1<T>, Array1<T>)> {
        self.band_ends(a.into().stored("a")?, None, level)
    }

    /// Returns what [`bands`](Self::bands) does, with `offset` added to η.
    ///
    /// See [the example](Self#example-rates-with-an-exposure-for-each-row).
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`bands`](Self::bands), and unless each row has one finite offset.
    pub fn bands_with_offset<'d>(
        &self,
        a: impl Into<Operand<'d, T>>,
        offset: &ArrayRef1<T>,
        level: f64,
    ) -> Result<(Array1<T>, Array1<T>)> {
        self.band_ends(a.into().stored("a")?, Some(column(offset)), level)
    }

    fn band_ends(
        &self,
        a: Matrix<'_>,
        offset: Option<Matrix<'_>>,
        level: f64,
    ) -> Result<(Array1<T>, Array1<T>)> {
        let fit = &self.estimate;
        let eta = fit.linear.predict(a)?.remove_axis(Axis(1));
        let offset = offset_for(fit.has_offset, offset, a.nrows())?;
        let reach =
            fit.band_factor(level, self.dispersion()?, self.degrees_of_freedom()?)? * fit.deviations(a)?;
        let end = |eta: Array1<f64>| typed_vector(&fit.means_at(eta, offset.as_ref()), "the bands");
        Ok((end(&eta - &reach)?, end(eta + reach)?))
    }

    /// Returns only what [`predict`](Self::predict) needs, which is a few numbers for each coefficient.
    ///
    /// See [the example](crate::Predictor#example).
    pub fn predictor(&self) -> Predictor<T> {
        Predictor::new(self.estimate.linear.clone(), self.family(), self.estimate.has_offset, 1)
    }

    /// Makes `serde` write the training rows where the statistics need them, which is with no more rows than
    /// coefficients. Otherwise a file holds no rows, and those statistics return an error after loading.
    ///
    /// See [the manual](crate::guide::saving).
    #[must_use]
    pub fn with_saved_data(mut self) -> Self {
        self.estimate.saves_data = true;
        self
    }

    /// Returns b + aᵢ·x for each row of `a`, without an offset. For logistic regression these are the log odds.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    ///
    /// # Errors
    ///
    /// Fails if `a` has the wrong number of columns or is not finite, or a prediction overflows.
    pub fn linear_predictor<'d>(&self, a: impl Into<Operand<'d, T>>) -> Result<Array1<T>> {
        typed_array(self.estimate.linear.predict(a.into().stored("a")?)?.view(), 1, "the predictions")
    }

    fn means(&self, a: Operand<'_, T>, offset: Option<&ArrayRef1<T>>) -> Result<Array1<T>> {
        let GlmEstimate { linear, family, has_offset, .. } = &self.estimate;
        predicted_means(linear, *family, *has_offset, a, offset, 1)
    }

    /// Returns the weighted deviance, without the penalty.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    pub fn deviance(&self) -> f64 {
        self.estimate.deviance
    }

    /// Returns the log-likelihood, without the penalty. For Gamma, Gaussian and Tweedie it takes the dispersion as
    /// the deviance over m, and is ∞ for a perfect fit.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    pub fn log_likelihood(&self) -> f64 {
        self.estimate.log_likelihood
    }

    /// Returns the effective number of coefficients, tr (G + λM)⁻¹G. The intercept counts 1.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    ///
    /// # Errors
    ///
    /// Fails if the penalty is indefinite, or λ is too small for 6 digits.
    pub fn degrees_of_freedom(&self) -> Result<f64> {
        self.estimate.uncertainty()?.degrees_of_freedom(self.lambda())
    }

    /// Returns φ, which is 1 for the binomial and the counts, and otherwise Pearson's χ² over m less the degrees of
    /// freedom.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    ///
    /// # Errors
    ///
    /// Fails if φ must be estimated, and the fit has as many degrees of freedom as rows or the penalty is
    /// indefinite.
    pub fn dispersion(&self) -> Result<f64> {
        if !self.estimate.has_dispersion() {
            return Ok(1.0);
        }
        let residual_dof = self.estimate.uncertainty()?.residual_dof(self.lambda(), RESIDUAL_RESOLUTION)?;
        typed_number(self.estimate.pearson / residual_dof, "the dispersion")
    }

    /// Returns the sampling (sandwich) covariance of the coefficients, φ(G + λM)⁻¹G(G + λM)⁻¹. It leaves out the
    /// bias of shrinking.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`standard_errors`](Self::standard_errors), and for more than 20,000 columns.
    pub fn covariance(&self) -> Result<Array2<T>> {
        let covariance = self.estimate.uncertainty()?.covariance(self.lambda(), self.dispersion()?.sqrt())?;
        from_real(covariance.view(), "the covariance")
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
        self.estimate.uncertainty()?.term_freedom(self.lambda())
    }

    /// Returns φ(G + λM)⁻¹, the covariance of the coefficients when the penalty is their prior. Unlike the
    /// [`covariance`](Self::covariance) it allows for the bias of shrinking.
    ///
    /// See [the example](crate::Ridge#example-a-λ-for-each-group).
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`covariance`](Self::covariance), and if at λ = 0 the data does not determine x.
    pub fn posterior_covariance(&self) -> Result<Array2<T>> {
        let covariance =
            self.estimate.uncertainty()?.posterior_covariance(self.lambda(), self.dispersion()?.sqrt())?;
        from_real(covariance.view(), "the covariance")
    }

    /// Returns the square roots of the diagonal of the [`covariance`](Self::covariance), without forming it.
    ///
    /// See [the example](Self#example-rates-with-an-exposure-for-each-row).
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`dispersion`](Self::dispersion) and
    /// [`degrees_of_freedom`](Self::degrees_of_freedom).
    pub fn standard_errors(&self) -> Result<Array1<T>> {
        typed_vector(&self.errors()?.coefficients, "the standard errors")
    }

    /// Returns the standard error of the intercept, or 0 if none was fitted.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`standard_errors`](Self::standard_errors).
    pub fn intercept_standard_error(&self) -> Result<T> {
        typed_number(self.errors()?.intercept, "the standard error")
    }

    fn errors(&self) -> Result<StandardErrors> {
        self.estimate.uncertainty()?.standard_errors(
            &self.estimate.linear,
            self.lambda(),
            self.dispersion()?.sqrt(),
        )
    }

    /// Returns the fit as a table.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    ///
    /// # Errors
    ///
    /// Fails if the penalty is indefinite.
    pub fn summary(&self) -> Result<Summary> {
        let fit = &self.estimate;
        let title = format!("{:?} regression on {} rows", fit.family, fit.retained.training.rows);
        let summary = Summary::of_linear(
            title,
            &fit.linear,
            &fit.retained,
            fit.lambda,
            self.selection(),
            self.errors().ok(),
        )?;
        Ok(fit.with_figures(summary, self.dispersion()))
    }
}
