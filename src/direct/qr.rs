//! The QR factorisation. For least squares only R is kept, and RᵀR·δ = r gives the corrections. They contract
//! by about ε·κ, and not ε·κ² (Björck 1996, §6.6.5).

use super::attempt::{Attempt, Factored};
use crate::backend::Triangular;
use crate::problem::ShiftedSystem;
use crate::refine::ErrorModel;
use crate::solution::Method;
use crate::system::{Balance, NormalMatrix, ShiftedMatrix};

/// Takes R from a Householder QR factorisation of the stacked matrix [√W·A; √λ·L], or of A + λL.
///
/// For least squares it solves with RᴴR and refines, so Q is never stored and A is never copied
/// whole. It reaches κ = 10¹³ and more, at several times the cost of
/// [`Cholesky`](crate::Cholesky). It needs a semidefinite penalty, and at λ = 0 an A of full rank.
/// A new λ reuses the triangle of A.
///
/// Reference: Björck, *Numerical Methods for Least Squares Problems* (1996), on corrected
/// seminormal equations.
///
/// # Example: columns that the normal equations cannot tell apart
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{LeastSquares, Qr, Solver};
///
/// let a = array![[1.0_f64, 1.0], [1e-10, 0.0], [0.0, 1e-10]];
/// let x = Qr::new().solve(&LeastSquares::new(&a), &array![3.0, 1e-10, 2e-10], 0.0)?.into_x();
/// assert!((x[0] - 1.0).abs() < 1e-12 && (x[1] - 2.0).abs() < 1e-12);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Qr {}

impl Qr {
    /// Creates the solver, which has no options.
    ///
    /// See [the example](Self#example-columns-that-the-normal-equations-cannot-tell-apart).
    pub fn new() -> Self {
        Self {}
    }
}

/// With `finds_rank`, dependent columns at λ = 0 give the solution of least penalty.
pub(crate) fn of_normal(normal: NormalMatrix<'_>, finds_rank: bool) -> Attempt<'_> {
    let triangle = normal.triangle()?;
    let kept = (finds_rank && normal.shift.significand == 0.0).then(|| triangle.clone());
    let solver = normal.with_inverse(Box::new(Triangular(triangle)), ErrorModel::Triangle);
    if let Some(triangle) = kept.filter(|_| !solver.is_trusted())
        && let Some(solver) = solver.normal.minimum_norm(&triangle)?
    {
        return Ok(Some(Factored::new(solver, Method::Svd)));
    }
    Ok(solver.factored(Method::Qr))
}

pub(crate) fn of_shifted(system: ShiftedSystem<'_>, lambda: f64) -> Attempt<'_> {
    let (scaled, matrix) = ShiftedMatrix::new(system, lambda, Balance::Largest)?;
    Ok(scaled.factored(system.backend.qr(&matrix), Method::Qr))
}
