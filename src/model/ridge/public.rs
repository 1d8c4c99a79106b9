//! The model and its options.

use super::estimate;

use super::fit::RidgeFit;
use crate::matrix::{Operand, as_columns};
use crate::model::options::{ModelOptions, model_options};
use crate::prelude::*;
use crate::select::{Criterion, LambdaChoice};

/// Ridge regression: minimise Σ wᵢ(yᵢ − b − aᵢ·x)² + λ·P(x), with a free intercept b.
///
/// The data is real. It is centred as it is read, so large means cost no digits and a sparse matrix stays
/// sparse. x is exact to 12 digits, and so are b and x taken as one vector. λ is scikit-learn's `alpha`.
///
/// # Example: let the data choose λ
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{Criterion, Ridge};
///
/// let a = array![[1.0_f64, 50.0], [2.0, 30.0], [3.0, 40.0], [4.0, 10.0], [5.0, 20.0]];
/// let y = array![12.1, 13.8, 16.3, 17.9, 20.0];
/// let fit = Ridge::tuned(Criterion::leave_one_out()).standardize(true).fit(&a, &y)?;
/// assert!((fit.predict(&array![[6.0, 25.0]])?[0] - 22.0).abs() < 0.5);
/// println!("{}", fit.summary()?);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
///
/// # Example: the options
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{Backend, Criterion, Penalty, Ridge};
///
/// let (a, y) = (array![[1.0_f64], [2.0], [3.0], [4.0]], array![1.0, 3.0, 2.0, 4.0]);
/// let strength = array![3.0];
/// let fit = Ridge::new(1.0).penalty(Penalty::diagonal(&strength)).fit(&a, &y)?;
/// assert!((fit.coefficients()[0] - 0.5).abs() < 1e-9);
/// let ends = array![1.0, 0.0, 0.0, 1.0];
/// let fit = Ridge::new(0.0).weights(&ends).fit(&a, &y)?;
/// assert!((fit.coefficients()[0] - 1.0).abs() < 1e-9);
/// let fit = Ridge::new(28.0).intercept(false).fit(&a, &y)?;
/// assert!((fit.coefficients()[0] - 0.5).abs() < 1e-9);
/// let fit = Ridge::new(3.0).backend(Backend::Faer).fit(&a, &y)?;
/// assert!((fit.coefficients()[0] - 0.5).abs() < 1e-9);
/// let fit = Ridge::new(3.0).fit(&a, &y)?;
/// assert!((fit.coefficients()[0] - 0.5).abs() < 1e-9);
/// let ys = ndarray::stack![ndarray::Axis(1), y, a.column(0)];
/// let fit = Ridge::tuned(Criterion::gcv()).per_target(true).fit(&a, &ys)?;
/// assert!(fit.lambdas()[0] > fit.lambdas()[1]); // the second has no noise
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
///
/// # Example: a λ for each group
///
/// ```
/// use ndarray::{Array1, Array2};
/// use ndarray_tikhonov::{Criterion, Optimum, Penalty, Ridge};
///
/// let a = Array2::from_shape_fn((40, 6), |(i, j)| ((i * i * (j + 1)) as f64).sin());
/// let y = &a.column(0) + &a.column(1) + Array1::from_shape_fn(40, |i| ((i * i * 9) as f64).sin() / 10.0);
/// let terms = [Penalty::identity().on(0..2), Penalty::identity().on(2..6)];
/// let fit = Ridge::tuned(Criterion::reml()).penalties(&terms).fit(&a, &y)?;
/// assert!(fit.term_lambdas()[0] < 0.1 && fit.term_degrees_of_freedom()?[0] > 1.99);
/// assert_eq!(fit.selection().unwrap().term_optima()[0], Optimum::Interior);
/// assert!(fit.posterior_covariance()?[(0, 0)].sqrt() < 0.05);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
///
/// # Example: bounds, and less work
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::Ridge;
///
/// let (a, y) = (array![[1.0_f64, 0.0], [0.0, 1.0], [0.0, 0.0]], array![4.0, -2.0, 0.0]);
/// let model = Ridge::new(1.0).intercept(false);
/// assert_eq!(model.clone().nonnegative().fit(&a, &y)?.coefficients(), array![2.0, 0.0]);
/// let (lower, upper) = (array![f64::NEG_INFINITY, -0.5], array![1.5, 0.5]);
/// assert_eq!(model.clone().bounds(&lower, &upper).fit(&a, &y)?.coefficients(), array![1.5, -0.5]);
///
/// let quick = model.tolerance(1e-6).statistics(false).fit(&a, &y)?;
/// assert!((quick.coefficients()[1] + 1.0).abs() < 1e-5 && quick.standard_errors().is_err());
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Ridge<'a, T> {
    choice: LambdaChoice,
    per_target: bool,
    options: ModelOptions<'a, T>,
}

impl<'a, T: Scalar<Real = T>> Ridge<'a, T> {
    /// Creates a model with a fixed λ ≥ 0.
    ///
    /// See [the example](Self#example-the-options).
    pub fn new(lambda: f64) -> Self {
        Self { choice: LambdaChoice::Fixed(lambda), per_target: false, options: ModelOptions::new() }
    }

    /// Creates a model whose λ `criterion` chooses. [The default](Criterion::default) aims at good predictions.
    ///
    /// See [the example](Self#example-let-the-data-choose-λ).
    pub fn tuned(criterion: Criterion) -> Self {
        Self { choice: LambdaChoice::Tuned(criterion), per_target: false, options: ModelOptions::new() }
    }

    /// Sets whether a tuned model chooses a λ for each column of y. By default they share one.
    ///
    /// With 64 columns or more, leave-one-out scores may be interpolated, to about 7 digits.
    ///
    /// See [the example](Self#example-the-options).
    #[must_use]
    pub fn per_target(mut self, per_target: bool) -> Self {
        self.per_target = per_target;
        self
    }

    model_options!();

    /// Fits the rows of `a` to a vector `y`, or to each column of a matrix `y`.
    ///
    /// See [the example](Self#example-let-the-data-choose-λ).
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`LeastSquares::solve`](crate::LeastSquares::solve) and
    /// [`LambdaPath::select`](crate::LambdaPath::select), and if no row has weight.
    pub fn fit<'d, D: Dimension>(
        &self,
        a: impl Into<Operand<'d, T>>,
        y: &ArrayRef<T, D>,
    ) -> Result<RidgeFit<T, D>> {
        let a = a.into().stored("a")?;
        let columns = Matrix::vectors(as_columns(y)?);
        let estimate = self
            .options
            .fit(a, &|training, a| estimate::estimate(training, a, columns, &self.choice, self.per_target))?;
        RidgeFit::new(estimate, y.ndim())
    }
}
