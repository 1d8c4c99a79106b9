//! The traits that every solver implements, and the factor that it returns.

use std::fmt;

use ndarray::Ix2;

use crate::matrix::as_columns;
use crate::prelude::*;
use crate::problem::Problem;
use crate::solution::Solution;

/// A method for problems of type `P`. The trait is open, and can be used as `dyn Solver<P>`.
///
/// # Example: choose the method at run time
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{Cholesky, LeastSquares, Method, Qr, Solver};
///
/// let (a, y) = (array![[1.0, 0.0], [1.0, 1.0], [1.0, 2.0]], array![1.0, 2.0, 2.0]);
/// let careful = true;
/// let solver: Box<dyn Solver<LeastSquares<f64>>> =
///     if careful { Box::new(Qr::new()) } else { Box::new(Cholesky::new()) };
/// assert_eq!(solver.solve(&LeastSquares::new(&a), &y, 0.5)?.method(), Method::Qr);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
///
/// # Example: factor once
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{Cholesky, LeastSquares, Solver};
///
/// let (a, y) = (array![[1.0_f64, 0.0], [0.0, 2.0]], array![2.0, 5.0]);
/// let factor = Cholesky::new().factor(&LeastSquares::new(&a), 1.0)?;
/// assert!((factor.solve(&y)?.x()[1] - 2.0).abs() < 1e-9);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
pub trait Solver<P: Problem> {
    /// Does the work that does not depend on the right-hand side.
    ///
    /// See [the example](Self#example-factor-once).
    ///
    /// # Errors
    ///
    /// If an argument is invalid, or this method cannot solve the problem at this λ.
    fn factor<'f>(&self, problem: &P, lambda: f64) -> Result<Factor<'f, P::Scalar>>
    where
        P: 'f,
        Self: 'f;

    /// Solves for a vector `y`, or for each column of a matrix `y`.
    ///
    /// See [the example](Self#example-choose-the-method-at-run-time).
    ///
    /// # Errors
    ///
    /// As [`factor`](Self::factor) and [`Factor::solve`].
    fn solve<D: Dimension>(
        &self,
        problem: &P,
        y: &ArrayRef<P::Scalar, D>,
        lambda: f64,
    ) -> Result<Solution<P::Scalar, D>>
    where
        Self: Sized,
    {
        self.factor(problem, lambda)?.solve(y)
    }
}

impl<P: Problem, S: Solver<P> + ?Sized> Solver<P> for Box<S> {
    fn factor<'f>(&self, problem: &P, lambda: f64) -> Result<Factor<'f, P::Scalar>>
    where
        P: 'f,
        Self: 'f,
    {
        S::factor(self, problem, lambda)
    }
}

/// What a [`Solver`] outside this crate implements, to make a [`Factor`].
///
/// # Example: the work of a solver for diagonal systems
///
/// ```
/// use ndarray::{Array1, ArrayView2, Axis, Ix2, array};
/// use ndarray_tikhonov::{Factor, Factorization, Method, Result, Solution};
///
/// struct Diagonal(Array1<f64>, f64);
/// impl Factorization<f64> for Diagonal {
///     fn solve(&self, y: ArrayView2<f64>) -> Result<Solution<f64, Ix2>> {
///         let x = &y / &(&self.0 + self.1).insert_axis(Axis(1));
///         Ok(Solution::new(x, self.1, Method::Other("division"), f64::EPSILON, 0.0))
///     }
///     fn with_lambda<'f>(&self, lambda: f64) -> Result<Factor<'f, f64>> {
///         Ok(Factor::new(Diagonal(self.0.clone(), lambda)))
///     }
/// }
/// let factor = Factor::new(Diagonal(array![1.0, 3.0], 1.0));
/// assert_eq!(factor.solve(&array![2.0, 2.0])?.x(), array![1.0, 0.5]);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
pub trait Factorization<T: Scalar>: Send + Sync {
    /// Solves for each column of `y`.
    ///
    /// # Errors
    ///
    /// If `y` is invalid, or the answer would not be accurate.
    fn solve(&self, y: ArrayView2<'_, T>) -> Result<Solution<T, Ix2>>;

    /// The same problem at another λ.
    ///
    /// # Errors
    ///
    /// As [`Solver::factor`].
    fn with_lambda<'f>(&self, lambda: f64) -> Result<Factor<'f, T>>
    where
        Self: 'f;
}

/// A problem factored at one λ. It borrows the problem's arrays, to refine its answers.
///
/// # Example: factor once, solve many times
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{Auto, LeastSquares, Solver};
///
/// let a = array![[1.0_f64, 0.0], [0.0, 2.0], [0.0, 0.0]];
/// let factor = Auto::new().factor(&LeastSquares::new(&a), 1.0)?;
/// let first = factor.solve(&array![2.0, 5.0, 9.0])?;
/// let second = factor.with_lambda(3.0)?.solve(&array![2.0, 7.0, 9.0])?;
/// assert!((first.x()[0] - 1.0).abs() < 1e-12 && (second.x()[0] - 0.5).abs() < 1e-12);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
pub struct Factor<'f, T>(Box<dyn Factorization<T> + 'f>);

impl<'f, T: Scalar> Factor<'f, T> {
    /// Wraps the factorisation of a solver outside this crate.
    ///
    /// See [the example](Self#example-factor-once-solve-many-times).
    pub fn new(factorization: impl Factorization<T> + 'f) -> Self {
        Self(Box::new(factorization))
    }

    /// Solves for a vector `y`, or for each column of a matrix `y`.
    ///
    /// See [the example](Self#example-factor-once-solve-many-times).
    ///
    /// # Errors
    ///
    /// If `y` has the wrong shape or is not finite, or the answer would not be accurate.
    pub fn solve<D: Dimension>(&self, y: &ArrayRef<T, D>) -> Result<Solution<T, D>> {
        self.0.solve(as_columns(y)?)?.shaped(y.ndim())
    }

    /// The same problem and solver at another λ. Whatever does not depend on λ is reused: the Gram
    /// matrix, the QR factorisation of A, or the eigenvectors.
    ///
    /// See [the example](Self#example-factor-once-solve-many-times).
    ///
    /// # Errors
    ///
    /// As [`Solver::factor`].
    pub fn with_lambda(&self, lambda: f64) -> Result<Self> {
        self.0.with_lambda(lambda)
    }
}

impl<T> fmt::Debug for Factor<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Factor").finish_non_exhaustive()
    }
}
