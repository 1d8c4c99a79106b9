//! What is asked, and the checks on it.

mod bounded;
pub(crate) mod check;
mod least_squares;
mod purpose;
mod shifted;
mod task;

use ndarray::{ArrayRef, ArrayView2, Axis, Dimension, Ix1, Ix2};

pub use self::bounded::Bounded;
pub use self::least_squares::LeastSquares;
pub(crate) use self::purpose::Purpose;
pub use self::shifted::Shifted;
pub(crate) use self::task::{Regression, ShiftedSystem, Statement, Targets, Task};
use crate::error::{Error, Result};
use crate::kernel::RealMatrix;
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
        self.statement().task.check_all(lambda)
    }
}

#[doc(hidden)]
pub trait Sealed {
    fn statement<'f>(&self) -> Statement<'f>
    where
        Self: 'f;

    fn task<'f>(&self, purpose: Purpose) -> Result<Task<'f>>
    where
        Self: 'f,
    {
        self.statement().stored(purpose)
    }
}

/// `y` with one right-hand side in each column.
pub(crate) fn as_columns<T, D: Dimension>(y: &ArrayRef<T, D>) -> Result<ArrayView2<'_, T>> {
    let vector = y.view().into_dimensionality::<Ix1>().map(|vector| vector.insert_axis(Axis(1)));
    vector.or_else(|_| y.view().into_dimensionality::<Ix2>()).map_err(|_| {
        Error::invalid_argument(
            "y",
            format_args!(
                "has {} axes; pass a vector, or a matrix with one right-hand side in each column",
                y.ndim()
            ),
        )
    })
}

/// One real number for each entry of a vector of `T`.
pub(crate) fn coefficients<T: Scalar>(values: ndarray::ArrayView1<'_, T::Real>) -> RealMatrix<'_> {
    RealMatrix::vectors(values.insert_axis(Axis(1))).repeated(T::PARTS)
}
