//! The solver traits, and one method in each file.

mod advice;
mod auto;
mod bounded;
mod cholesky;
mod conjugate_gradient;
mod direct;
mod eigen_shift;
mod factor;
pub(crate) mod iterative;
mod lsmr;
mod lu;
mod minres;
mod neumann;
mod qr;
mod richardson;
mod series;
mod shortcuts;
#[cfg(feature = "sparse")]
mod sparse;
mod svd;
mod sweep;

use ndarray::{ArrayRef, Dimension};

pub use self::auto::{Auto, shifted_solve, tikhonov_solve};
pub use self::cholesky::Cholesky;
pub use self::conjugate_gradient::ConjugateGradient;
pub(crate) use self::direct::{Data, REMAINDER_TOLERANCE, Wanted};
pub use self::eigen_shift::EigenShift;
pub use self::factor::{Factor, Factorization};
pub use self::lsmr::Lsmr;
pub use self::lu::Lu;
pub use self::minres::Minres;
pub use self::neumann::Neumann;
pub use self::qr::Qr;
pub use self::svd::Svd;
pub(crate) use self::sweep::Sweep;
use crate::error::Result;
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
