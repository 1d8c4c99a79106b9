//! A fitted additive model.

use std::marker::PhantomData;

use super::estimate::AdditiveEstimate;
use crate::kernel::typed_vector;
use crate::matrix::{Operand, as_columns};
use crate::model::family::Family;
use crate::model::summary::Summary;
use crate::optimize::column;
use crate::prelude::*;
use crate::solution::Selection;

/// A fitted [`Additive`](crate::Additive) model. It borrows nothing, and with the feature `serde` it can be saved and
/// loaded.
///
/// Bands come from the posterior at the chosen λ, so they allow for the bias of smoothing. They cover the true
/// curve at the stated rate on average along it, and not at each point.
///
/// # Example: the figures of a fit
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{Additive, Family};
///
/// let (groups, y) = (array![[0.0], [0.0], [1.0], [1.0], [2.0], [2.0]], array![0.0_f64, 2.0, 3.0, 5.0, 6.0, 8.0]);
/// let fit = Additive::new(Family::Gaussian).random(0).fit(&groups, &y)?;
/// // The mean squares are 2 within the groups and 18 between them.
/// assert!((fit.dispersion()? - 2.0).abs() < 1e-3);
/// assert!((fit.random_variances()?[0] - (18.0 - 2.0) / 2.0).abs() < 1e-2);
/// assert!((fit.term_lambdas()[0] - 2.0 / 8.0).abs() < 1e-3);
/// assert!((fit.intercept() - 4.0).abs() < 1e-9);
/// assert!((fit.degrees_of_freedom()? - 1.0 - fit.term_degrees_of_freedom()?[0]).abs() < 1e-9);
/// assert!(fit.deviance() > 6.0 && fit.selection().is_some() && fit.family() == Family::Gaussian);
/// assert!(fit.effect_bands(0, &array![2.0], 0.95)?.1[0] > 3.0);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct AdditiveFit<T> {
    pub(crate) estimate: AdditiveEstimate,
    element: PhantomData<T>,
}

fn middle<T: Scalar>([_, values, _]: [Array1<f64>; 3]) -> Result<Array1<T>> {
    typed_vector(&values, "the predictions")
}

fn ends<T: Scalar>([lower, _, upper]: [Array1<f64>; 3]) -> Result<(Array1<T>, Array1<T>)> {
    Ok((typed_vector(&lower, "the bands")?, typed_vector(&upper, "the bands")?))
}

impl<T: Scalar<Real = T>> AdditiveFit<T> {
    pub(super) fn new(estimate: AdditiveEstimate) -> Self {
        Self { estimate, element: PhantomData }
    }

    /// Returns the mean of y at each row of `a`.
    ///
    /// See [the example](crate::Additive#example-a-curve-a-slope-and-a-factor).
    ///
    /// # Errors
    ///
    /// Fails if `a` has the wrong number of columns, a term's column is not finite, a prediction overflows, or the
    /// model was fitted with an offset.
    pub fn predict<'d>(&self, a: impl Into<Operand<'d, T>>) -> Result<Array1<T>> {
        middle(self.estimate.means(a.into().stored("a")?, None, None)?)
    }

    /// Returns what [`predict`](Self::predict) does, with `offset` added to η.
    ///
    /// See [the example](crate::Additive#example-counts-by-season-and-place).
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`predict`](Self::predict), and unless each row has one finite offset.
    pub fn predict_with_offset<'d>(
        &self,
        a: impl Into<Operand<'d, T>>,
        offset: &ArrayRef1<T>,
    ) -> Result<Array1<T>> {
        middle(self.estimate.means(a.into().stored("a")?, Some(column(offset)), None)?)
    }

    /// Returns the lower and upper ends of an interval that contains the mean of y with the probability `level`. It is
    /// symmetric in η, and uses Student's t where the dispersion is estimated.
    ///
    /// See [the example](crate::Additive#example-a-curve-a-slope-and-a-factor).
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`predict`](Self::predict) and [`dispersion`](Self::dispersion), and unless 0 <
    /// `level` < 1.
    pub fn bands<'d>(&self, a: impl Into<Operand<'d, T>>, level: f64) -> Result<(Array1<T>, Array1<T>)> {
        ends(self.estimate.means(a.into().stored("a")?, None, Some(level))?)
    }

    /// Returns what [`bands`](Self::bands) does, with `offset` added to η.
    ///
    /// See [the example](crate::Additive#example-counts-by-season-and-place).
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
        ends(self.estimate.means(a.into().stored("a")?, Some(column(offset)), Some(level))?)
    }

    /// Returns what one `term` adds to η, `at` some values of its column, or for a tensor product at rows of two
    /// values. The column of any [`by`](crate::Additive::by) comes last. A spline's effect has the mean 0 on its
    /// rows of the data, unless a column multiplies it.
    ///
    /// See [the example](crate::Additive#example-a-curve-a-slope-and-a-factor).
    ///
    /// # Errors
    ///
    /// Fails if there is no such term, or `at` has the wrong shape or is not finite.
    pub fn effect<D: Dimension>(&self, term: usize, at: &ArrayRef<T, D>) -> Result<Array1<T>> {
        middle(self.estimate.effect(term, Matrix::vectors(as_columns(at)?), None)?)
    }

    /// Returns the lower and upper ends of a band for that effect. The band includes the uncertainty of the overall
    /// level, so its width does not vanish where a straight effect crosses 0 (Marra and Wood 2012).
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`effect`](Self::effect) and [`bands`](Self::bands).
    pub fn effect_bands<D: Dimension>(
        &self,
        term: usize,
        at: &ArrayRef<T, D>,
        level: f64,
    ) -> Result<(Array1<T>, Array1<T>)> {
        ends(self.estimate.effect(term, Matrix::vectors(as_columns(at)?), Some(level))?)
    }

    /// Makes `serde` write the training rows where the statistics need them, which is with no more rows than
    /// coefficients. Otherwise a file holds no rows, and those statistics return an error after loading.
    ///
    /// See [the manual](crate::guide::saving).
    #[must_use]
    pub fn with_saved_data(mut self) -> Self {
        self.estimate.glm.estimate.saves_data = true;
        self
    }

    /// Returns the intercept b. With the effects it adds up to η.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    pub fn intercept(&self) -> f64 {
        self.estimate.glm.intercept()
    }

    /// Returns the family that was fitted.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    pub fn family(&self) -> Family {
        self.estimate.glm.family()
    }

    /// Returns θ of the negative binomial, as given or estimated, and `None` for another family. It is ∞ if the
    /// counts are not over-dispersed, and the fit is then Poisson's. The other statistics take it as known.
    ///
    /// See [the example](crate::Glm#example-counts-and-amounts-that-vary-more).
    pub fn theta(&self) -> Option<f64> {
        self.estimate.glm.theta()
    }

    /// Returns the λ of each term, in their order. A linear term or a factor has no λ, a tensor product has two,
    /// and each copy for a level has its own.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    pub fn term_lambdas(&self) -> Array1<f64> {
        self.selection().map(Selection::term_lambdas).unwrap_or_default()
    }

    /// Returns the REML score, and which λ tend to 0 or ∞. It is `None` if no term has a penalty.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    pub fn selection(&self) -> Option<&Selection> {
        self.estimate.glm.selection()
    }

    /// Returns the effective number of coefficients of each term. A smooth that has become a straight line has 1.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`GlmFit::degrees_of_freedom`](crate::GlmFit::degrees_of_freedom).
    pub fn term_degrees_of_freedom(&self) -> Result<Array1<f64>> {
        self.estimate.term_degrees_of_freedom()
    }

    /// Returns the sum of the degrees of freedom of the terms, plus 1 for the intercept.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`GlmFit::degrees_of_freedom`](crate::GlmFit::degrees_of_freedom).
    pub fn degrees_of_freedom(&self) -> Result<f64> {
        self.estimate.degrees_of_freedom()
    }

    /// Returns φ, as for a [`GlmFit`](crate::GlmFit::dispersion). For the Gaussian family it is the variance of the
    /// noise.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    ///
    /// # Errors
    ///
    /// Fails if φ must be estimated and the fit has as many degrees of freedom as rows.
    pub fn dispersion(&self) -> Result<f64> {
        self.estimate.dispersion()
    }

    /// Returns the weighted deviance, without the penalty.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    pub fn deviance(&self) -> f64 {
        self.estimate.glm.deviance()
    }

    /// Returns the variance of each [`random`](crate::Additive::random) term, or of each copy of one. It is the
    /// dispersion that REML has estimated, over the term's λ.
    ///
    /// See [the example](crate::Additive#example-a-curve-for-each-treatment-and-a-slope-for-each-subject).
    ///
    /// # Errors
    ///
    /// Fails if a variance overflows.
    pub fn random_variances(&self) -> Result<Array1<f64>> {
        self.estimate.random_variances()
    }

    /// Returns the coefficients of one `term`: its slope, the effect of each level in increasing order, or the
    /// weights of a spline's basis. A coefficient that other terms make redundant is 0. The copies of a term follow
    /// each other. A curve for each level has the mean 0 within its level, so the factor's own effects are the
    /// levels' means. mgcv centres such curves on all rows, and so gives other effects for the same fit.
    ///
    /// See [the example](crate::Additive#example-a-curve-for-each-treatment-and-a-slope-for-each-subject).
    ///
    /// # Errors
    ///
    /// Fails if there is no such term.
    pub fn term_coefficients(&self, term: usize) -> Result<Array1<T>> {
        typed_vector(&self.estimate.term_coefficients(term)?, "the coefficients")
    }

    /// Returns the log-likelihood, as [`GlmFit::log_likelihood`](crate::GlmFit::log_likelihood) does. It is
    /// conditional on the random effects, as mgcv's is, and not the marginal one of lme4. For the Tweedie family it
    /// takes the dispersion that REML has estimated, as mgcv does too.
    ///
    /// See [the example](crate::Additive#example-a-curve-for-each-treatment-and-a-slope-for-each-subject).
    pub fn log_likelihood(&self) -> f64 {
        self.estimate.glm.log_likelihood()
    }

    /// Returns Akaike's criterion: −2 times the log-likelihood, plus 2 for each degree of freedom and for an
    /// estimated dispersion or θ. It treats the λ as known.
    ///
    /// See [the example](crate::Additive#example-a-curve-for-each-treatment-and-a-slope-for-each-subject).
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`degrees_of_freedom`](Self::degrees_of_freedom), and for a perfect fit.
    pub fn aic(&self) -> Result<f64> {
        let has_parameter = self.estimate.glm.estimate.has_dispersion()
            || self.theta().is_some() && !self.estimate.is_theta_given;
        let aic = 2.0 * (self.degrees_of_freedom()? + f64::from(has_parameter) - self.log_likelihood());
        if aic.is_finite() {
            Ok(aic)
        } else {
            Err(invalid!(
                "y",
                "is fitted exactly, so the likelihood has no bound; fit a model with fewer terms"
            ))
        }
    }

    /// Returns the fit as a table: the λ and degrees of freedom of each term, and the intercept and slopes with
    /// their errors.
    ///
    /// See [the example](crate::Additive#example-a-curve-a-slope-and-a-factor).
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`GlmFit::degrees_of_freedom`](crate::GlmFit::degrees_of_freedom).
    pub fn summary(&self) -> Result<Summary> {
        self.estimate.summary()
    }
}
