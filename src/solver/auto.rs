//! The default solver, and the calls that use it.

use std::sync::Arc;

use ndarray::{Array, ArrayRef, ArrayRef2, Dimension};

use super::direct::{self, Attempt, PencilCache, Ready, Recipe, Wanted, dense_solver};
use super::{Cholesky, Lu, Qr, Solver, cholesky, qr, shortcuts};
use crate::error::Result;
use crate::problem::{LeastSquares, Purpose, Sealed, Shifted, ShiftedSystem};
use crate::refine::{Design, Normal, Rank};
use crate::scalar::Scalar;
use crate::solution::{Method, Solution};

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
    if let Some(x) = shortcuts::small(a, y, lambda) {
        return Ok(x);
    }
    direct::solve(Box::new(Auto::new()), LeastSquares::new(a).task(Purpose::Solve)?, y, lambda, Wanted::X)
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
    direct::solve(Box::new(Auto::new()), Shifted::new(a).task(Purpose::Solve)?, y, lambda, Wanted::X)
        .map(Solution::into_x)
}

/// The default solver: the cheapest method that reaches the tolerance.
///
/// For least squares it tries [`Cholesky`], then [`Qr`], and at λ = 0 the SVD to decide the rank.
/// For a shifted system it tries [`Cholesky`], [`Lu`] and [`Qr`]. Each is refined with residuals in
/// extended precision where its own error is too large. [`Solution::method`] says which was used.
///
/// # Example: accept fewer digits
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{Auto, LeastSquares, Solver};
///
/// let (a, y) = (array![[1.0, 1.0], [1.0, 1.01], [1.0, 0.99]], array![2.0, 2.1, 1.8]);
/// let solution = Auto::new().tolerance(1e-6).solve(&LeastSquares::new(&a), &y, 1e-9)?;
/// assert!(solution.error_estimate() <= 1e-6);
/// assert_eq!(solution.iterations(), 0);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Auto {
    tolerance: Option<f64>,
}

impl Auto {
    /// The solver with a tolerance of 10⁻¹², or 10⁻⁶ in single precision.
    ///
    /// See [the example](Self#example-accept-fewer-digits).
    pub fn new() -> Self {
        Self::default()
    }

    /// Asks for ‖x − x*‖ ≤ `tolerance`·‖x*‖, where x* solves the stored data exactly. It must be
    /// below 1, and at least twice the machine epsilon of the data.
    ///
    /// See [the example](Self#example-accept-fewer-digits).
    #[must_use]
    pub fn tolerance(self, tolerance: f64) -> Self {
        Self { tolerance: Some(tolerance) }
    }
}

dense_solver!(Auto);

impl Recipe for Auto {
    fn regression<'a>(&self, design: &Arc<Design<'a>>, lambda: f64, cache: &PencilCache) -> Attempt<'a> {
        let normal = Normal::new(design, lambda)?;
        if let Some(solver) = cholesky::of_normal(normal.clone()).ok().filter(|solver| solver.is_trusted()) {
            return Ok(Some(Ready::new(solver, Method::Cholesky)));
        }
        let Ok(triangle) = normal.triangle() else {
            return Cholesky::new().regression(design, lambda, cache);
        };
        let solver = qr::of_normal(normal.clone(), triangle.clone());
        if lambda == 0.0
            && !solver.is_trusted()
            && let Rank::Deficient(solver) = normal.rank(&triangle)?
        {
            return Ok(Some(Ready::new(*solver, Method::Svd)));
        }
        Ok(solver.verified().map(|solver| Ready::new(solver, Method::Qr)))
    }

    fn shifted<'a>(&self, system: ShiftedSystem<'a>, lambda: f64, cache: &PencilCache) -> Attempt<'a> {
        // Bad input fails in the same way in `Lu`, which reports it.
        if let Ok(Some(ready)) = Cholesky::new().shifted(system, lambda, cache) {
            return Ok(Some(ready));
        }
        match Lu::new().shifted(system, lambda, cache)? {
            None => Qr::new().shifted(system, lambda, cache),
            ready => Ok(ready),
        }
    }

    fn tolerance(&self) -> Option<f64> {
        self.tolerance
    }

    fn is_single_method(&self) -> bool {
        false
    }

    fn keeps_sparse(&self) -> bool {
        true
    }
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
