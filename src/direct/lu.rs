//! The LU factorisation. Its backward error is about n·ε times the growth of the entries (Higham 2002, §9.3).

use super::attempt::Attempt;
use super::cholesky::check_convex;
use crate::problem::ShiftedSystem;
use crate::refine::ErrorModel;
use crate::solution::Method;
use crate::system::{Balance, NormalMatrix, ShiftedMatrix};

/// Gaussian elimination with partial pivoting on A + λL, which may be indefinite or unsymmetric.
///
/// A sparse A + λL keeps sparse factors, and a new λ reuses their ordering.
///
/// For rare matrices the entries grow so much that refinement fails. This solver then returns an error, whereas
/// [`Auto`](crate::Auto) continues with QR if a dense factor is affordable. For least squares it factors the
/// normal equations, with the limits of [`Cholesky`](crate::Cholesky) and twice its cost.
///
/// Reference: Higham, *Accuracy and Stability of Numerical Algorithms* (2002), chapters 9 and 12.
///
/// # Example: an unsymmetric system and a negative shift
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{Lu, Shifted, Solver};
///
/// let a = array![[1.0, 2.0], [-1.0, 1.0]];
/// assert_eq!(Lu::new().solve(&Shifted::new(&a), &array![4.0, -3.0], -1.0)?.x(), array![3.0, 2.0]);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Lu {}

impl Lu {
    /// Creates the solver, which has no options.
    ///
    /// See [the example](Self#example-an-unsymmetric-system-and-a-negative-shift).
    pub fn new() -> Self {
        Self {}
    }
}

pub(crate) fn of_normal(normal: NormalMatrix<'_>) -> Attempt<'_> {
    check_convex(&normal)?;
    let factor = normal.backend().lu(normal.matrix());
    Ok(factor.and_then(|factor| normal.with_inverse(factor, ErrorModel::Unknown).factored(Method::Lu)))
}

pub(crate) fn of_shifted(system: ShiftedSystem<'_>, lambda: f64) -> Attempt<'_> {
    let (scaled, matrix) = ShiftedMatrix::new(system, lambda, Balance::Largest)?;
    Ok(system.backend.lu(matrix).and_then(|factor| scaled.factored(factor, Method::Lu)))
}
