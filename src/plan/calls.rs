//! The calls that use the default solver.

use super::driver::Output;
use super::named::{Auto, automatic_answer, dense_ridge_answer, solve_directly};
use super::steps::Request;
use crate::prelude::*;
use crate::problem::{LeastSquares, Sealed, Shifted};
use crate::solution::Solution;
use crate::solver::Solver;

/// Ridge regression: the x that minimises ‖Ax − y‖² + λ‖x‖², for A of any shape and λ ≥ 0.
///
/// `y` is a vector, or a matrix with one right-hand side in each column. The answer is within
/// 10⁻¹² (10⁻⁶ in single precision) of the exact one, relative to its norm. At λ = 0 it is the
/// least-squares solution of minimum norm. [`LeastSquares`] has weights, other penalties and a
/// report on the answer.
///
/// # Errors
///
/// If an argument is not finite, has the wrong shape or is too large, if λ is negative, or if the
/// problem is too nearly singular for that accuracy. The error then names a λ that works.
///
/// # Example: fit a line
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::tikhonov_solve;
///
/// let a = array![[1.0_f64, -1.0], [1.0, 0.0], [1.0, 1.0]];
/// let x = tikhonov_solve(&a, &array![1.0, 2.0, 5.0], 1.0)?;
/// assert!((x[0] - 2.0).abs() < 1e-12 && (x[1] - 4.0 / 3.0).abs() < 1e-12);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
pub fn tikhonov_solve<T: Scalar, D: Dimension>(
    a: &ArrayRef2<T>,
    y: &ArrayRef<T, D>,
    lambda: f64,
) -> Result<Array<T, D>> {
    solve_directly(dense_ridge_answer, LeastSquares::new(a).real(), Request::Auto, None, y, lambda, Output::X)
        .map(Solution::into_x)
}

/// The x with (A + λI)x = y, for any square A and any real λ.
///
/// `y` and the accuracy are as in [`tikhonov_solve`]. [`Shifted`] takes another matrix than I.
///
/// # Errors
///
/// If an argument is not finite, has the wrong shape or is too large, or if A + λI is singular or
/// too nearly so. The error then names a λ that works.
///
/// # Example: shift a singular matrix
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::shifted_solve;
///
/// let (a, y) = (array![[1.0, 1.0], [1.0, 1.0]], array![3.0, 3.0]);
/// assert!(shifted_solve(&a, &y, 0.0).is_err());
/// assert_eq!(shifted_solve(&a, &y, 1.0)?, array![1.0, 1.0]);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
pub fn shifted_solve<T: Scalar, D: Dimension>(
    a: &ArrayRef2<T>,
    y: &ArrayRef<T, D>,
    lambda: f64,
) -> Result<Array<T, D>> {
    solve_directly(automatic_answer, Shifted::new(a).real(), Request::Auto, None, y, lambda, Output::X)
        .map(Solution::into_x)
}

impl<T: Scalar> LeastSquares<'_, T> {
    /// Solves with [`Auto`], for a vector `y` or for each column of a matrix `y`.
    ///
    /// See [the example](Self#example-smooth-a-noisy-signal-that-has-a-gap).
    ///
    /// # Errors
    ///
    /// As [`tikhonov_solve`], and if A and the penalty share a null vector.
    pub fn solve<D: Dimension>(&self, y: &ArrayRef<T, D>, lambda: f64) -> Result<Solution<T, D>> {
        Auto::new().solve(self, y, lambda)
    }
}

impl<T: Scalar> Shifted<'_, T> {
    /// Solves with [`Auto`], for a vector `y` or for each column of a matrix `y`.
    ///
    /// See [the example](Self#example-shift-a-singular-matrix).
    ///
    /// # Errors
    ///
    /// As [`shifted_solve`].
    pub fn solve<D: Dimension>(&self, y: &ArrayRef<T, D>, lambda: f64) -> Result<Solution<T, D>> {
        Auto::new().solve(self, y, lambda)
    }
}
