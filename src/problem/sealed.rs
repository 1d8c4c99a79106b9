//! What the two public problems have in common.

use super::real::RealProblem;
use crate::error::Result;
use crate::scalar::Scalar;

/// [`LeastSquares`] or [`Shifted`]. The trait is sealed.
///
/// A problem borrows its arrays and is cheap to clone. Building one never fails: its arguments are
/// checked when it is solved.
///
/// # Example
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{LeastSquares, Problem, Shifted};
///
/// let (a, y) = (array![[1.0_f64, 0.0], [0.0, 2.0]], array![2.0, 5.0]);
/// assert!(LeastSquares::new(&a).check(-1.0).is_err());
/// Shifted::new(&a).check(-1.0)?;
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
pub trait Problem: Clone + Send + Sync + Sealed {
    /// The element type of the arrays.
    type Scalar: Scalar;

    /// Checks λ and every array of the problem, as the built-in solvers do.
    ///
    /// See [the example](Self#example).
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`](crate::ErrorKind::InvalidArgument), naming the argument and
    /// the place.
    fn check(&self, lambda: f64) -> Result<()> {
        self.real().check_all(lambda)
    }
}

#[doc(hidden)]
pub trait Sealed {
    fn real<'f>(&self) -> RealProblem<'f>
    where
        Self: 'f;
}
