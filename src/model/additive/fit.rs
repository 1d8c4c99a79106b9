//! A fitted additive model.

use std::marker::PhantomData;

use super::terms::{ModelTerm, TermBasis, model_matrix, places, read};
use crate::kernel::typed_vector;
use crate::matrix::{Operand, as_columns, coefficients};
use crate::model::family::Family;
use crate::model::glm::GlmFit;
use crate::model::predictor::offset_for;
use crate::model::retained::Withheld;
use crate::model::student::interval_factor;
use crate::model::summary::{Label, Summary, TermRow};
use crate::prelude::*;
use crate::solution::Selection;

/// The entries of the model matrix that a prediction holds at a time.
const BLOCK_ENTRIES: usize = 1 << 21;

/// A fit with its element type erased.
#[derive(Clone, Debug)]
pub(crate) struct AdditiveEstimate {
    pub terms: Vec<ModelTerm>,
    /// On the model matrix.
    pub glm: GlmFit<f64>,
    /// The columns of the data.
    pub width: usize,
}

impl AdditiveEstimate {
    /// What multiplies a deviation for unit dispersion in a band.
    fn band_factor(&self, level: f64) -> Result<f64> {
        let (glm, rows) = (&self.glm, self.glm.estimate.retained.training.rows as f64);
        let (dispersion, left) = (glm.dispersion()?, rows - glm.degrees_of_freedom()?);
        Ok(interval_factor(level, if glm.estimate.has_dispersion() { left } else { f64::INFINITY })?
            * dispersion.sqrt())
    }

    fn deviations(&self, rows: &Array2<f64>) -> Result<Array1<f64>> {
        let fit = &self.glm.estimate;
        fit.retained.uncertainty()?.predictive_deviations(&fit.linear, Matrix::dense(rows.view()), fit.lambda)
    }

    /// For `m` rows: the lower end, the value and the upper end. `block` gives the values for some rows, and rows of
    /// the model matrix that have their variance. Without a `level` the ends are the value.
    fn banded(
        &self,
        m: usize,
        level: Option<f64>,
        block: impl Fn(std::ops::Range<usize>) -> Result<(Array1<f64>, Array2<f64>)>,
    ) -> Result<[Array1<f64>; 3]> {
        let factor = level.map(|level| self.band_factor(level)).transpose()?;
        let (mut values, mut reach) = (Array1::zeros(m), Array1::zeros(m));
        for rows in threads::blocks(0..m, BLOCK_ENTRIES / self.glm.coefficients().len()) {
            let (own, matrix) = block(rows.clone())?;
            values.slice_mut(s![rows.clone()]).assign(&own);
            if let Some(factor) = factor {
                reach.slice_mut(s![rows]).scaled_add(factor, &self.deviations(&matrix)?);
            }
        }
        Ok([&values - &reach, values.clone(), values + reach])
    }

    fn means(
        &self,
        a: Matrix<'_>,
        offset: Option<Matrix<'_>>,
        level: Option<f64>,
    ) -> Result<[Array1<f64>; 3]> {
        if a.ncols() != self.width {
            return Err(invalid!(
                "a",
                "has {} columns, but the model was fitted to {}",
                a.ncols(),
                self.width
            ));
        }
        check::sides("a", &a)?;
        let offset = offset_for(self.glm.estimate.has_offset, offset, a.nrows())?;
        let values: Vec<_> = self.terms.iter().map(|term| read(a, &term.columns)).collect::<Result<_>>()?;
        let all = self.banded(a.nrows(), level, |rows| {
            let matrix = in_range(&self.terms, model_matrix(&self.terms, &values, rows))?;
            Ok((self.glm.linear_predictor(&matrix)?, matrix))
        })?;
        Ok(all.map(|eta| {
            offset
                .iter()
                .fold(eta, |eta, offset| eta + offset.column(0))
                .mapv_into(|eta| self.glm.family().mean(eta))
        }))
    }

    pub fn effect(&self, term: usize, at: Matrix<'_>, level: Option<f64>) -> Result<[Array1<f64>; 3]> {
        let Some(own) = self.terms.get(term).map(std::slice::from_ref) else {
            return Err(invalid!(
                "term",
                "is {term}, but the model has {} terms; they count from 0",
                self.terms.len()
            ));
        };
        if at.ncols() != own[0].columns.len() {
            return Err(invalid!(
                "at",
                "has {} columns, but term {term} is a function of {}",
                at.ncols(),
                own[0].columns.len()
            ));
        }
        check::sides("at", &at)?;
        check::finite("at", &at)?;
        let (values, place) = ([at.to_array()], places(&self.terms).swap_remove(term));
        let centre: Array1<f64> =
            self.glm.estimate.linear.means.iter().flatten().map(|mean| mean.rounded()).collect();
        self.banded(at.nrows(), level, |rows| {
            let functions = in_range(own, model_matrix(own, &values, rows))?;
            // About the means the level is independent of the rest, and adds its own variance.
            let mut matrix = Array2::zeros((functions.nrows(), centre.len())) + &centre;
            matrix.slice_mut(s![.., place.clone()]).scaled_add(1.0, &functions);
            Ok((functions.dot(&self.glm.coefficients().slice(s![place.clone()])), matrix))
        })
    }
}

/// The model `matrix` of these `terms`, if it is finite.
fn in_range(terms: &[ModelTerm], matrix: Array2<f64>) -> Result<Array2<f64>> {
    if max_abs(&matrix).is_finite() {
        return Ok(matrix);
    }
    let lost = terms
        .iter()
        .zip(places(terms))
        .filter(|(_, place)| !max_abs(&matrix.slice(s![.., place.clone()])).is_finite());
    let column = lost.map(|(term, _)| term.columns[0]).next().unwrap_or(0);
    Err(Error::out_of_range(format_args!(
        "a value for the term of column {column} is too far outside the data for an f64"
    )))
}

/// A fitted [`Additive`](crate::Additive) model. It borrows nothing, and with the feature `serde` it can be saved and
/// loaded.
///
/// Bands come from the posterior at the chosen λ, so they allow for the bias of smoothing. They hold the truth at the
/// stated rate on average along a curve, not at each point.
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
/// assert!((fit.dispersion()? / fit.term_lambdas()[0] - (18.0 - 2.0) / 2.0).abs() < 1e-2);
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

    /// The mean of y at each row of `a`.
    ///
    /// See [the example](crate::Additive#example-a-curve-a-slope-and-a-factor).
    ///
    /// # Errors
    ///
    /// If `a` has the wrong number of columns, a term's column is not finite, a prediction overflows, or the model
    /// was fitted with an offset.
    pub fn predict<'d>(&self, a: impl Into<Operand<'d, T>>) -> Result<Array1<T>> {
        middle(self.estimate.means(a.into().stored("a")?, None, None)?)
    }

    /// The same, with `offset` added to η.
    ///
    /// See [the example](crate::Additive#example-counts-by-season-and-place).
    ///
    /// # Errors
    ///
    /// As [`predict`](Self::predict), and unless each row has one finite offset.
    pub fn predict_with_offset<'d>(
        &self,
        a: impl Into<Operand<'d, T>>,
        offset: &ArrayRef1<T>,
    ) -> Result<Array1<T>> {
        middle(self.estimate.means(a.into().stored("a")?, Some(coefficients::<T>(offset.view())), None)?)
    }

    /// The lower and the upper end of an interval that holds the mean of y with the probability `level`. It is
    /// symmetric in η, and uses Student's t where the dispersion is estimated.
    ///
    /// See [the example](crate::Additive#example-a-curve-a-slope-and-a-factor).
    ///
    /// # Errors
    ///
    /// As [`predict`](Self::predict) and [`dispersion`](Self::dispersion), and unless 0 < `level` < 1.
    pub fn bands<'d>(&self, a: impl Into<Operand<'d, T>>, level: f64) -> Result<(Array1<T>, Array1<T>)> {
        ends(self.estimate.means(a.into().stored("a")?, None, Some(level))?)
    }

    /// The same, with `offset` added to η.
    ///
    /// See [the example](crate::Additive#example-counts-by-season-and-place).
    ///
    /// # Errors
    ///
    /// As [`bands`](Self::bands), and unless each row has one finite offset.
    pub fn bands_with_offset<'d>(
        &self,
        a: impl Into<Operand<'d, T>>,
        offset: &ArrayRef1<T>,
        level: f64,
    ) -> Result<(Array1<T>, Array1<T>)> {
        ends(self.estimate.means(
            a.into().stored("a")?,
            Some(coefficients::<T>(offset.view())),
            Some(level),
        )?)
    }

    /// What one `term` adds to η, `at` some values of its column, or for a tensor product at rows of two. A spline's
    /// effect has the mean 0 on the data.
    ///
    /// See [the example](crate::Additive#example-a-curve-a-slope-and-a-factor).
    ///
    /// # Errors
    ///
    /// If there is no such term, or `at` has the wrong shape or is not finite.
    pub fn effect<D: Dimension>(&self, term: usize, at: &ArrayRef<T, D>) -> Result<Array1<T>> {
        middle(self.estimate.effect(term, Matrix::vectors(as_columns(at)?), None)?)
    }

    /// The ends of a band for that. It includes the doubt about the overall level, and so does not close where a
    /// straight effect crosses 0 (Marra and Wood 2012).
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    ///
    /// # Errors
    ///
    /// As [`effect`](Self::effect) and [`bands`](Self::bands).
    pub fn effect_bands<D: Dimension>(
        &self,
        term: usize,
        at: &ArrayRef<T, D>,
        level: f64,
    ) -> Result<(Array1<T>, Array1<T>)> {
        ends(self.estimate.effect(term, Matrix::vectors(as_columns(at)?), Some(level))?)
    }

    /// Makes `serde` write the training rows where the statistics need them, which is with no more rows than
    /// coefficients. Otherwise a file holds no rows, and those statistics are errors after loading.
    ///
    /// See [the manual](crate::guide::saving).
    #[must_use]
    pub fn with_saved_data(mut self) -> Self {
        self.estimate.glm.estimate.saves_data = true;
        self
    }

    /// b, which with the effects adds up to η.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    pub fn intercept(&self) -> f64 {
        self.estimate.glm.intercept()
    }

    /// The family that was fitted.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    pub fn family(&self) -> Family {
        self.estimate.glm.family()
    }

    /// θ of the negative binomial, as given or estimated, and `None` for another family. It is ∞ if the counts are not
    /// over-dispersed, and the fit is then Poisson's. The other statistics take it as known.
    ///
    /// See [the example](crate::Glm#example-counts-and-amounts-that-vary-more).
    pub fn theta(&self) -> Option<f64> {
        self.estimate.glm.theta()
    }

    /// In the order of the terms, where a linear one has no λ and a tensor product has two.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    pub fn term_lambdas(&self) -> Array1<f64> {
        self.selection().map(Selection::term_lambdas).unwrap_or_default()
    }

    /// The score of REML, and which λ ran to 0 or ∞. `None` if every term is linear.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    pub fn selection(&self) -> Option<&Selection> {
        self.estimate.glm.selection()
    }

    /// The effective number of coefficients of each term. A smooth that has become a straight line has 1.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    ///
    /// # Errors
    ///
    /// As [`GlmFit::degrees_of_freedom`].
    pub fn term_degrees_of_freedom(&self) -> Result<Array1<f64>> {
        let fit = &self.estimate.glm.estimate;
        let shares = fit.retained.uncertainty()?.coefficient_freedom(fit.lambda)?;
        Ok(places(&self.estimate.terms).into_iter().map(|place| shares.slice(s![place]).sum()).collect())
    }

    /// Their sum, and 1 for the intercept.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    ///
    /// # Errors
    ///
    /// As [`GlmFit::degrees_of_freedom`].
    pub fn degrees_of_freedom(&self) -> Result<f64> {
        self.estimate.glm.degrees_of_freedom()
    }

    /// φ, as for a [`GlmFit`](GlmFit::dispersion): for the Gaussian family, the variance of the noise.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    ///
    /// # Errors
    ///
    /// If it is estimated, and no row is left for that.
    pub fn dispersion(&self) -> Result<f64> {
        self.estimate.glm.dispersion()
    }

    /// The weighted deviance, without the penalty.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    pub fn deviance(&self) -> f64 {
        self.estimate.glm.deviance()
    }

    /// The fit as a table: the λ and degrees of freedom of each term, and the intercept and slopes with their errors.
    ///
    /// See [the example](crate::Additive#example-a-curve-a-slope-and-a-factor).
    ///
    /// # Errors
    ///
    /// As [`GlmFit::degrees_of_freedom`].
    pub fn summary(&self) -> Result<Summary> {
        let AdditiveEstimate { terms, glm, width } = &self.estimate;
        let has_statistics = glm.estimate.retained.withheld().is_none();
        let freedom = has_statistics.then(|| self.term_degrees_of_freedom()).transpose()?;
        let covariance = glm.posterior_covariance().ok();
        let of_level = self
            .estimate
            .deviations(&Array2::zeros((1, glm.coefficients().len())))
            .ok()
            .zip(self.dispersion().ok());
        let mut estimates = vec![(
            Label::Text("intercept".into()),
            self.intercept(),
            of_level.map(|(deviations, phi)| deviations[0] * phi.sqrt()),
        )];
        let (mut rows, mut lambdas) =
            (Vec::new(), self.selection().into_iter().flat_map(|selection| &selection.terms));
        for (k, (term, place)) in terms.iter().zip(places(terms)).enumerate() {
            if let TermBasis::Linear(_) = term.basis {
                let j = place.start;
                estimates.push((
                    term.label(),
                    glm.coefficients()[j],
                    covariance.as_ref().map(|all| all[(j, j)].sqrt()),
                ));
            } else {
                let own = lambdas
                    .by_ref()
                    .take(term.columns.len())
                    .map(|&(lambda, optimum)| (lambda, Some(optimum)));
                rows.push(TermRow {
                    label: term.label(),
                    freedom: freedom.as_ref().map(|all| all[k]),
                    lambdas: own.collect(),
                });
            }
        }
        let title =
            format!("{:?} additive model on {} rows", self.family(), glm.estimate.retained.training.rows);
        Ok(Summary::of_posterior(title, *width, estimates)
            .terms(rows)
            .withheld(glm.estimate.retained.withheld().map(Withheld::error))
            .statistic("degrees of freedom", has_statistics.then(|| self.degrees_of_freedom()).transpose()?)
            .statistic("deviance", Some(self.deviance()))
            .parameter(self.family(), glm.estimate.parameter)
            .statistic("dispersion", self.dispersion().ok())
            .statistic("log-likelihood", Some(glm.log_likelihood())))
    }
}
