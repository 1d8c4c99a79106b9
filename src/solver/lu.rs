//! The LU factorisation.

use std::sync::Arc;

use super::cholesky::check_convex;
use super::direct::{Attempt, PencilCache, Ready, Recipe, dense_solver};
use crate::problem::ShiftedSystem;
use crate::refine::{Balance, Design, Normal, ScaledShift, Trust};
use crate::solution::Method;

/// Gaussian elimination with partial pivoting on A + λL, which may be indefinite or unsymmetric.
///
/// Rare matrices make the entries grow so much that refinement fails. That is an error here, where
/// [`Auto`](crate::Auto) goes on to QR. For least squares it factors the normal equations, with
/// the limits of [`Cholesky`](crate::Cholesky) and twice its cost.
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
    /// The solver.
    ///
    /// See [the example](Self#example-an-unsymmetric-system-and-a-negative-shift).
    pub fn new() -> Self {
        Self {}
    }
}

dense_solver!(Lu);

impl Recipe for Lu {
    fn regression<'a>(&self, design: &Arc<Design<'a>>, lambda: f64, _: &PencilCache) -> Attempt<'a> {
        let normal = Normal::new(design, lambda)?;
        check_convex(&normal, lambda)?;
        let inverse = normal.backend().lu(normal.matrix());
        let solver = inverse.and_then(|inverse| normal.with_inverse(inverse, Trust::Unknown).verified());
        Ok(solver.map(|solver| Ready::new(solver, Method::Lu)))
    }

    fn shifted<'a>(&self, system: ShiftedSystem<'a>, lambda: f64, _: &PencilCache) -> Attempt<'a> {
        let (scaled, matrix) = ScaledShift::new(system, lambda, Balance::Largest)?;
        let solver = system.backend.lu(matrix).and_then(|inverse| scaled.refining(inverse));
        Ok(solver.map(|solver| Ready::new(solver, Method::Lu)))
    }
}
