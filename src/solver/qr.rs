//! The QR factorisation.

use std::sync::Arc;

use ndarray::Array2;

use super::direct::{Attempt, PencilCache, Ready, Recipe, dense_solver};
use crate::backend::Triangular;
use crate::problem::ShiftedSystem;
use crate::refine::{Balance, Design, Normal, NormalSolver, ScaledShift, Trust};
use crate::solution::Method;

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
    /// The solver.
    ///
    /// See [the example](Self#example-columns-that-the-normal-equations-cannot-tell-apart).
    pub fn new() -> Self {
        Self {}
    }
}

dense_solver!(Qr);

pub(super) fn of_normal(normal: Normal<'_>, triangle: Array2<f64>) -> NormalSolver<'_> {
    normal.with_inverse(Box::new(Triangular(triangle)), Trust::Triangle)
}

impl Recipe for Qr {
    fn regression<'a>(&self, design: &Arc<Design<'a>>, lambda: f64, _: &PencilCache) -> Attempt<'a> {
        let normal = Normal::new(design, lambda)?;
        let triangle = normal.triangle()?;
        Ok(of_normal(normal, triangle).verified().map(|solver| Ready::new(solver, Method::Qr)))
    }

    fn shifted<'a>(&self, system: ShiftedSystem<'a>, lambda: f64, _: &PencilCache) -> Attempt<'a> {
        let (scaled, matrix) = ScaledShift::new(system, lambda, Balance::Largest)?;
        Ok(scaled.refining(system.backend.qr(&matrix)).map(|solver| Ready::new(solver, Method::Qr)))
    }
}
