//! The model and its options.

use ndarray::{AsArray, Ix1};

use super::estimate::estimate;
use super::fit::GlmFit;
use super::sample::Sample;
use crate::matrix::Operand;
use crate::model::distribution::{FamilyOptions, family_options};
use crate::model::family::Family;
use crate::model::linear::Linear;
use crate::model::options::{ModelOptions, model_options};
use crate::optimize::column;
use crate::prelude::*;
use crate::scalar::Borrowed;
use crate::select::Criterion;

/// A generalised linear model: minimise the deviance + λ·P(x), where the mean of row i follows
/// ηᵢ = b + aᵢ·x + offsetᵢ and the intercept b is free.
///
/// Each Newton step is a weighted [`Ridge`](crate::Ridge) fit, so the scale of the data does not matter, and it
/// may be sparse or wide. By default the last step leaves x about 12 digits, and at least 9, relative to its norm.
/// λ is scikit-learn's 1/`C` for logistic regression, and its `alpha`·Σw for Poisson, Gamma and Tweedie.
///
/// # Example: logistic regression
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{Family, Glm};
///
/// let (a, y) = (array![[0.0_f64], [0.0], [1.0], [1.0]], array![0.0, 0.0, 1.0, 1.0]);
/// let fit = Glm::new(Family::Binomial, 1.0).fit(&a, &y)?;
/// assert!((fit.coefficients()[0] - 0.802).abs() < 1e-3);
/// assert!((fit.predict(&array![[0.5]])?[0] - 0.5).abs() < 1e-12);
///
/// // The classes are separable, so without a penalty the slope would be infinite.
/// assert!(Glm::new(Family::Binomial, 0.0).fit(&a, &y).is_err());
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
///
/// # Example: counts and amounts that vary more
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{Family, Glm};
///
/// let (a, y) = (array![[0.0_f64], [0.0], [0.0], [1.0], [1.0], [1.0]], array![0.0, 1.0, 8.0, 2.0, 5.0, 29.0]);
/// let model = Glm::new(Family::NegativeBinomial, 0.0);
/// assert!(model.fit(&a, &y)?.theta() < Some(1.0));
/// assert_eq!(model.fit(&a, &array![2.0, 3.0, 4.0, 8.0, 9.0, 9.0])?.theta(), Some(f64::INFINITY));
/// assert!((model.theta(2.0).fit(&a, &y)?.coefficients()[0].exp() - 4.0).abs() < 1e-9);
/// let fit = Glm::new(Family::Tweedie, 0.0).variance_power(1.3).fit(&a, &y)?;
/// assert!((fit.intercept().exp() - 3.0).abs() < 1e-9);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
///
/// # Example: the options
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{Criterion, Family, Glm};
///
/// let (a, y) = (array![[1.0_f64], [2.0], [3.0], [4.0]], array![1.0, 3.0, 2.0, 4.0]);
/// let fit = Glm::tuned(Family::Poisson).fit(&a, &y)?;
/// assert!(fit.lambda() > 0.0);
/// let fit = Glm::tuned(Family::Poisson).criterion(Criterion::k_fold(2)).fit(&a, &y)?;
/// assert!(fit.lambda() > 0.0);
/// let fit = Glm::new(Family::Gaussian, 3.0).offset(&y).fit(&a, &y)?;
/// assert!((fit.coefficients()[0] - 0.0).abs() < 1e-9);
/// let first = Glm::new(Family::Poisson, 1.0).fit(&a, &y)?;
/// let next = Glm::new(Family::Poisson, 1.1).warm_start(&first).fit(&a, &y)?;
/// assert!(next.iterations() <= first.iterations());
/// assert!(Glm::new(Family::Poisson, 0.0).max_iterations(1).fit(&a, &y).is_err());
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Glm<'a, T> {
    pub(crate) family: FamilyOptions,
    /// `None` if it is tuned.
    lambda: Option<f64>,
    criterion: Criterion,
    offset: Option<Borrowed<'a, T, Ix1>>,
    start: Option<Linear>,
    max_iterations: usize,
    options: ModelOptions<'a, T>,
}

impl<'a, T: Scalar<Real = T>> Glm<'a, T> {
    /// Creates a model with a fixed λ ≥ 0.
    ///
    /// See [the example](Self#example-logistic-regression).
    pub fn new(family: Family, lambda: f64) -> Self {
        Self { lambda: Some(lambda), ..Self::tuned(family) }
    }

    /// Creates a model whose λ has the least deviance on rows left out one at a time.
    ///
    /// One Newton step replaces each refit. That is exact for the Gaussian family and close for the others, unless
    /// single rows determine the fit. The search takes 10 to 30 fits, each starting from the last.
    ///
    /// With bounds, or with large sparse data whose factor would have too many entries, the rows are left out in
    /// [five folds](Criterion::default) instead.
    ///
    /// See [the example](Self#example-the-options).
    pub fn tuned(family: Family) -> Self {
        Self {
            family: FamilyOptions::new(family),
            lambda: None,
            criterion: Criterion::default(),
            offset: None,
            start: None,
            max_iterations: 200,
            options: ModelOptions::new(),
        }
    }

    model_options!();
    family_options!();

    /// Sets how [`tuned`](Self::tuned) scores a λ. It has no effect on a fixed one.
    ///
    /// [`k_fold`](Criterion::k_fold) and [`grouped`](Criterion::grouped) refit without each fold, and score the
    /// mean weighted deviance there. [`leave_one_out`](Criterion::leave_one_out) takes one Newton step for each
    /// refit. [`gcv`](Criterion::gcv) has the deviance in place of ‖r‖². [`reml`](Criterion::reml) takes Laplace's
    /// approximation, and scores −2 ln of the restricted likelihood up to a constant, or for the Gaussian family as
    /// for least squares. The default is as for `tuned`, and any other rule is an error when the model is fitted.
    ///
    /// See [the example](Self#example-the-options).
    #[must_use]
    pub fn criterion(mut self, criterion: Criterion) -> Self {
        self.criterion = criterion;
        self
    }

    /// Sets a known part of η for each row, such as the log of an exposure.
    ///
    /// See [the example](Self#example-the-options).
    #[must_use]
    pub fn offset(mut self, offset: impl AsArray<'a, T>) -> Self {
        self.offset = Some(offset.into());
        self
    }

    /// Starts from the coefficients of `fit`, if their cost is below that of the null model. That saves steps, and
    /// does not change the answer.
    ///
    /// See [the example](Self#example-the-options).
    #[must_use]
    pub fn warm_start(mut self, fit: &GlmFit<T>) -> Self {
        self.start = Some(fit.estimate.linear.clone());
        self
    }

    /// Sets the maximum number of Newton steps from one start. The default is 200. With a penalty that is not
    /// diagonal, a fit that converges slowly restarts once, from rough fits at larger λ.
    ///
    /// See [the example](Self#example-the-options).
    #[must_use]
    pub fn max_iterations(mut self, max_iterations: usize) -> Self {
        self.max_iterations = max_iterations;
        self
    }

    /// Fits the rows of `a` to `y`.
    ///
    /// See [the example](Self#example-logistic-regression).
    ///
    /// # Errors
    ///
    /// Fails as [`Ridge::fit`](crate::Ridge::fit) does, if a response is outside the family's range, if no finite
    /// optimum exists, or if the fit does not converge.
    pub fn fit<'d>(&self, a: impl Into<Operand<'d, T>>, y: &ArrayRef1<T>) -> Result<GlmFit<T>> {
        self.fit_matrix(a.into().stored("a")?, column(y))
    }

    pub(crate) fn fit_matrix(&self, a: Matrix<'_>, y: Matrix<'_>) -> Result<GlmFit<T>> {
        self.lambda.map_or(Ok(()), |lambda| check::nonnegative_number("lambda", lambda))?;
        let offset = self.offset.as_deref().map(column);
        check::sides("a", &a)?;
        let mut estimate = self.options.fit(a, &|training, a| {
            let sample = Sample::new(self.family, a, y, offset, training.clone(), self.max_iterations)?;
            estimate(&sample, self.family, self.lambda, &self.criterion, self.start.as_ref())
                .map_err(|error| if self.lambda.is_none() { error.of_tuned_call() } else { error })
        })?;
        estimate.has_offset = offset.is_some();
        GlmFit::new(estimate)
    }
}
