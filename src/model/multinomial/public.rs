//! The model and its options.

use super::columns::Columns;
use super::fit::{MultinomialEstimate, MultinomialFit};
use super::loss::{Labelled, classes_of};
use super::newton::SoftmaxModel;
use super::tuning;
use crate::matrix::Operand;
use crate::model::likelihood::Maximum;
use crate::model::options::{ModelOptions, Training, column_options};
use crate::optimize::check_length;
use crate::prelude::*;
use crate::select::{Criterion, LambdaChoice};

/// The default error of the coefficients.
const TOLERANCE: f64 = 1e-9;
/// The limit on the number of scores and of coefficients. A fit holds about eight arrays of each.
const MAX_ENTRIES: usize = 1 << 26;
/// The most entries in the factors of all classes.
const MAX_FACTORS: usize = 1 << 28;

/// Logistic regression for any number of classes. Class k has the score bₖ + a·xₖ, and a probability in proportion to
/// its exponential. The fit minimises the deviance + λ·Σ P(xₖ), with the intercepts free.
///
/// λ is scikit-learn's 1/`C`. With two classes the model is a binomial [`Glm`](crate::Glm) at λ/2. The coefficients
/// of a column add up to 0 over the classes, and so do the intercepts. A label whose rows all have weight 0 is not
/// a class. The data may be dense or sparse, and is copied during the fit.
///
/// # Example: three classes
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::Multinomial;
///
/// let (a, labels) = (array![[0.0_f64], [1.0], [4.0], [5.0], [8.0], [9.0]], array![7, 7, 20, 20, 3, 3]);
/// let fit = Multinomial::new(1.0).fit(&a, &labels)?;
/// assert_eq!(fit.labels(), [3, 7, 20]);
/// assert_eq!(fit.predict(&a)?, labels);
/// assert!((fit.probabilities(&array![[4.5]])?[(0, 2)] - 0.757676).abs() < 1e-6);
/// assert!(fit.coefficients()[(0, 0)] > 0.0 && fit.intercepts().sum().abs() < 1e-9);
/// assert!(fit.deviance() < 3.0 && fit.iterations() < 10);
///
/// // The classes are separable, so without a penalty the slopes would be infinite.
/// assert!(Multinomial::new(0.0).fit(&a, &labels).is_err());
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
///
/// # Example: the options
///
/// ```
/// use ndarray::{Array1, Array2};
/// use ndarray_tikhonov::{Criterion, Multinomial, Penalty};
///
/// let (labels, weights) = (Array1::from_shape_fn(60, |i| i % 3), Array1::ones(60));
/// let a = Array2::from_shape_fn((60, 4), |(i, j)| (i % 3 * j) as f64 + 3.0 * ((i * i * (j + 1)) as f64).sin());
/// let model = Multinomial::tuned(Criterion::default()).penalty(Penalty::difference(1)).weights(&weights);
/// let fit = model.intercept(true).standardize(true).tolerance(1e-6).max_iterations(50).fit(&a, &labels)?;
/// assert_eq!(fit.selection().unwrap().lambda(), fit.lambda());
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Multinomial<'a, T> {
    choice: LambdaChoice,
    max_iterations: usize,
    options: ModelOptions<'a, T>,
}

impl<'a, T: Scalar<Real = T>> Multinomial<'a, T> {
    /// Creates a model with a fixed λ ≥ 0.
    ///
    /// See [the example](crate::Multinomial#example-three-classes).
    pub fn new(lambda: f64) -> Self {
        Self { choice: LambdaChoice::Fixed(lambda), max_iterations: 200, options: ModelOptions::new() }
    }

    /// Creates a model whose λ has the least deviance on the folds of [`k_fold`](Criterion::k_fold) or
    /// [`grouped`](Criterion::grouped). [The default](Criterion::default) uses five folds, stratified by class. A
    /// row is not scored if the other folds lack its class.
    ///
    /// See [the example](crate::Multinomial#example-the-options).
    pub fn tuned(criterion: Criterion) -> Self {
        Self { choice: LambdaChoice::Tuned(criterion), ..Self::new(0.0) }
    }

    column_options!();

    /// Sets the error that is allowed, relative to the norm of all coefficients, each multiplied by the norm of its
    /// column. The default is 10⁻⁹.
    ///
    /// See [the example](crate::Multinomial#example-the-options).
    #[must_use]
    pub fn tolerance(mut self, tolerance: f64) -> Self {
        self.options.tolerance = Some(tolerance);
        self
    }

    /// Sets the maximum number of Newton steps. The default is 200.
    ///
    /// See [the example](crate::Multinomial#example-the-options).
    #[must_use]
    pub fn max_iterations(mut self, max_iterations: usize) -> Self {
        self.max_iterations = max_iterations;
        self
    }

    /// Fits the rows of `a` to their `labels`, which may be any numbers.
    ///
    /// See [the example](crate::Multinomial#example-three-classes).
    ///
    /// # Errors
    ///
    /// Fails if an argument is invalid, if there are fewer than two classes, if unpenalised columns are dependent
    /// or separate one class from another, or if the fit does not converge.
    pub fn fit<'d>(
        &self,
        a: impl Into<Operand<'d, T>>,
        labels: &ArrayRef1<usize>,
    ) -> Result<MultinomialFit<T>> {
        let a = a.into().stored("a")?;
        check_length("labels", labels.len(), a.nrows(), "rows in `a`")?;
        if a.nrows() > MAX_ENTRIES / 2 {
            return Err(invalid!(
                "a",
                "is too large: it has {} rows, and the limit is {MAX_ENTRIES} for the rows times the classes; use fewer rows",
                a.nrows()
            ));
        }
        MultinomialFit::new(self.options.fit(a, &|training, a| {
            estimate(training, a, &labels.to_vec(), &self.choice, self.max_iterations)
        })?)
    }
}

fn estimate(
    training: &Training,
    a: Matrix<'_>,
    labels: &[usize],
    choice: &LambdaChoice,
    limit: usize,
) -> Result<MultinomialEstimate> {
    let given = if let &LambdaChoice::Fixed(lambda) = choice { Some(lambda) } else { None };
    given.map_or(Ok(()), |lambda| check::nonnegative_number("lambda", lambda))?;
    let a = a.with_epsilon(f64::EPSILON);
    let weights = training
        .weights
        .as_ref()
        .map_or_else(|| Array1::ones(labels.len()), |weights| weights.column(0).to_owned());
    let classes = classes_of(labels, &weights);
    let m = a.nrows();
    let n = a.ncols();
    let count = classes.len();
    if count == 1 {
        return Err(invalid!("labels", "are all {}, but a model needs two classes with weight", classes[0]));
    }
    let too_many = || {
        invalid!(
            "labels",
            "has {count} classes, which is too many for {m} rows and {n} columns; merge rare ones"
        )
    };
    let width = n + usize::from(training.has_intercept);
    if count.saturating_mul(m.max(width)) > MAX_ENTRIES {
        return Err(too_many());
    }
    let columns = Columns::new(a, training, given)?;
    if columns.is_factored && count.saturating_mul(width * width) > MAX_FACTORS {
        return Err(too_many());
    }
    let data = Labelled::new(&columns, labels, weights);
    let tolerance = training.controls.tolerance.unwrap_or(TOLERANCE);
    let model = SoftmaxModel { a, training, tolerance, limit, is_trial: false };
    let (lambda, selection, Maximum { point, iterations, .. }) = match choice {
        &LambdaChoice::Fixed(lambda) => (lambda, None, model.fit(&data, lambda, None)?),
        LambdaChoice::Tuned(criterion) => {
            let (best, fitted) = tuning::select(model, &data, criterion).map_err(Error::of_tuned_call)?;
            (best.lambda, Some(best), fitted)
        }
    };
    Ok(MultinomialEstimate {
        linear: columns.linear(&point.unknowns),
        labels: data.labels,
        lambda,
        selection,
        iterations,
        deviance: 2.0 * point.loss,
    })
}
