//! A fitted ridge model, for any number of targets.

use ndarray::{Ix1, Ix2};

use super::coefficients::Means;
use super::estimate::RidgeEstimate;
use crate::kernel::{typed_array, typed_vector};
use crate::matrix::{Operand, as_columns};
use crate::model::family::Family;
use crate::model::options::Training;
use crate::model::predictor::Predictor;
use crate::plan::{Driver, Request};
use crate::prelude::*;
use crate::problem::{Purpose, RealProblem, Targets};
use crate::select::{Criterion, DensePath};
use crate::spectral::STATISTIC_TOLERANCE;

/// A fitted [`Ridge`](crate::Ridge) model. It borrows nothing, and with the feature `serde` it can be
/// saved and loaded.
///
/// The statistics of one target are methods of a fit to a vector, which [`target`](Self::target) takes from a fit
/// to a matrix. Those that need a decomposition make it on first use. For that the fit keeps the weights and an n×n
/// factor of the data, or a copy of wide or sparse data. Its [`predictor`](Self::predictor) keeps neither.
///
/// Below, m counts the rows of positive weight, H maps y to the fitted values, and row i has
/// independent Gaussian noise of variance σ²/wᵢ. A tuned λ is treated as if it had been fixed.
///
/// # Example: error bars for one of two targets
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::Ridge;
///
/// let a = array![[1.0_f64], [2.0], [3.0], [4.0]];
/// let y = array![[1.0, 9.0], [3.0, 7.0], [2.0, 8.0], [4.0, 2.0]];
/// let first = Ridge::new(0.0).fit(&a, &y)?.target(0)?;
/// assert!((first.coefficients()[0] - 0.8).abs() < 1e-12);
/// assert!((first.standard_errors()?[0] - 0.18_f64.sqrt()).abs() < 1e-12);
/// let bounds = first.prediction_intervals(&array![[5.0]], 0.95)?;
/// assert!(bounds[(0, 0)] < 4.5 && 4.5 < bounds[(0, 1)]);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
///
/// # Example: the figures of a fit
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::Ridge;
///
/// let (a, y) = (array![[1.0_f64], [2.0], [3.0], [4.0]], array![1.0, 3.0, 2.0, 4.0]);
/// let fit = Ridge::new(0.0).fit(&a, &y)?;
/// assert!((fit.intercept() - 0.5).abs() < 1e-9);
/// assert_eq!(fit.lambda(), 0.0);
/// assert!(fit.selection().is_none()); // λ was given
/// assert!((fit.r_squared() - 0.64).abs() < 1e-9);
/// assert!((fit.log_likelihood() + 4.079).abs() < 1e-3);
/// assert!((fit.degrees_of_freedom()? - 2.0).abs() < 1e-9);
/// assert!((fit.maximum_likelihood_variance()? - 1.8 / 4.0).abs() < 1e-9);
/// assert!((fit.unbiased_variance()? - 1.8 / 2.0).abs() < 1e-9);
/// assert!((fit.covariance()?[(0, 0)] - 0.18).abs() < 1e-9);
/// assert!((fit.intercept_standard_error()? - 1.35_f64.sqrt()).abs() < 1e-9);
/// assert!(fit.summary()?.to_string().contains("R²"));
/// assert!((fit.intercepts()[0] - 0.5).abs() < 1e-9);
/// assert_eq!(fit.lambdas(), array![0.0]);
/// assert!((fit.predict(&array![[5.0]])?[0] - 4.5).abs() < 1e-9);
/// assert!((fit.leverages(&a)?[0] - 0.7).abs() < 1e-9);
/// assert!((fit.leave_one_out_residuals(&a, &y)?[0] + 1.0).abs() < 1e-9);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct RidgeFit<T, D: Dimension = Ix1> {
    pub(crate) estimate: RidgeEstimate,
    coefficients: Array<T, D>,
    intercepts: Array1<T>,
}

impl<T: Scalar<Real = T>, D: Dimension> RidgeFit<T, D> {
    pub(crate) fn new(estimate: RidgeEstimate, axes: usize) -> Result<Self> {
        let coefficients = typed_array(estimate.linear.x.view(), axes, "the coefficients")?;
        Ok(Self {
            intercepts: typed_vector(&estimate.linear.intercepts, "the intercepts")?,
            coefficients,
            estimate,
        })
    }

    /// Returns x in the units of the data, with a row for each column of A and a column for each column of y.
    ///
    /// See [the example](Self#example-error-bars-for-one-of-two-targets).
    pub fn coefficients(&self) -> &Array<T, D> {
        &self.coefficients
    }

    /// Returns the intercept of each target, or 0 if none was fitted.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    pub fn intercepts(&self) -> &Array1<T> {
        &self.intercepts
    }

    /// Returns the λ of each target.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    pub fn lambdas(&self) -> &Array1<f64> {
        &self.estimate.lambdas
    }

    /// Returns b + aᵢ·x for each row of `a`.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    ///
    /// # Errors
    ///
    /// Fails if `a` has the wrong number of columns or is not finite, or a prediction overflows.
    pub fn predict<'d>(&self, a: impl Into<Operand<'d, T>>) -> Result<Array<T, D>> {
        let predicted = self.estimate.linear.predict(a.into().stored("a")?)?;
        typed_array(predicted.view(), self.coefficients.ndim(), "the predictions")
    }

    /// Returns only what [`predict`](Self::predict) needs, which is a few numbers for each coefficient.
    ///
    /// See [the example](crate::Predictor#example).
    pub fn predictor(&self) -> Predictor<T, D> {
        Predictor::new(self.estimate.linear.clone(), Family::Gaussian, false, self.coefficients.ndim())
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

    /// Returns the diagonal of H for each target, which is the influence of each yᵢ on its own fitted value. `a` is
    /// the matrix that was fitted, and is decomposed again.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    ///
    /// # Errors
    ///
    /// Fails if `a` is another matrix, the penalty is indefinite, or λ is too small for 6 digits.
    pub fn leverages<'d>(&self, a: impl Into<Operand<'d, T>>) -> Result<Array<T, D>> {
        let a = a.into().stored("a")?;
        self.estimate.check_same_matrix(a)?;
        let none = Array2::<T>::zeros((a.nrows(), 0));
        let leverages = self.estimate.by_penalty(|fit, _| {
            let lambdas = fit.lambdas.to_vec();
            with_task(&fit.retained.training, a, Matrix::vectors(none.view()), |problem, y| {
                from_factor(problem, y, &lambdas)
                    .map_or_else(|| DensePath::new(problem, y, None)?.leverages(y, &lambdas), Ok)
            })
        })?;
        typed_array(leverages.view(), self.coefficients.ndim(), "the leverages")
    }

    /// Returns yᵢ less its prediction by the model fitted to all other rows at the same λ. It is in the units of y,
    /// also with weights. `a` and `y` are the data that was fitted, and are decomposed again.
    ///
    /// See [the example](Self#example-the-figures-of-a-fit).
    ///
    /// # Errors
    ///
    /// Fails if the data is not that of the fit, one row alone determines a free coefficient, or λ is too small
    /// for 6 digits.
    pub fn leave_one_out_residuals<'d>(
        &self,
        a: impl Into<Operand<'d, T>>,
        y: &ArrayRef<T, D>,
    ) -> Result<Array<T, D>> {
        let a = a.into().stored("a")?;
        let columns = Matrix::vectors(as_columns(y)?);
        self.estimate.check_same_matrix(a)?;
        let residuals = self.estimate.by_penalty(|fit, own| {
            // A y with the wrong number of columns is passed whole, so that the check below refuses it.
            let columns =
                if columns.ncols() == self.estimate.lambdas.len() { columns.columns(own) } else { columns };
            with_task(&fit.retained.training, a, columns, |problem, targets| {
                fit.check_same_targets(&problem, targets)?;
                DensePath::with(problem, targets, (&Criterion::leave_one_out(), None), |dense| {
                    dense.hold_out(targets, &fit.lambdas.to_vec())
                })
            })
        })?;
        typed_array(residuals.view(), y.ndim(), "the residuals")
    }
}

impl<T: Scalar<Real = T>> RidgeFit<T, Ix2> {
    /// Returns the fit to column `index` of y. It shares its decomposition with the others.
    ///
    /// See [the example](Self#example-error-bars-for-one-of-two-targets).
    ///
    /// # Errors
    ///
    /// Fails if y had no such column.
    pub fn target(&self, index: usize) -> Result<RidgeFit<T>> {
        let all = &self.estimate;
        let count = self.estimate.lambdas.len();
        if index >= count {
            return Err(invalid!("index", "is {index}, but the fit has {count} targets; they count from 0"));
        }
        RidgeFit::new(all.target(index)?, 1)
    }
}

/// Calls `job` with the centred problem of the fit.
fn with_task(
    training: &Training,
    a: Matrix<'_>,
    y: Matrix<'_>,
    job: impl FnOnce(RealProblem<'_>, &Targets<'_>) -> Result<Array2<f64>>,
) -> Result<Array2<f64>> {
    check::sides("a", &a)?;
    training.with_matrix(a, |a| {
        let (means, _) = Means::new(training, a, y, false)?;
        let (problem, y) = means.centre(training, a, y)?;
        if !problem.is_wide() {
            problem.check_dense(Purpose::Other)?;
        }
        job(problem, &y)
    })
}

/// Returns the leverages at one shared λ, if the factor of a solve gives them without an SVD.
fn from_factor(problem: RealProblem<'_>, y: &Targets<'_>, lambdas: &[f64]) -> Option<Array2<f64>> {
    let lambda = *lambdas.first().filter(|first| lambdas.iter().all(|lambda| lambda == *first))?;
    if Request::Auto.is_dual(&problem) || problem.is_wide() {
        return None;
    }
    let leverages = Driver::for_targets(problem, y, None).ok()?.leverages(lambda, STATISTIC_TOLERANCE)?;
    Some(Array2::from_shape_fn((leverages.len(), lambdas.len()), |(i, _)| leverages[i]))
}
