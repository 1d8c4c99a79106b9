//! The Cholesky factorisation H = RᵀR. Its backward error is a few ε in each entry of a matrix with a unit
//! diagonal, so refinement converges while ε·κ(H) < 1 (Higham 2002, §10.1).

use super::attempt::Attempt;
use crate::backend::Triangular;
use crate::prelude::*;
use crate::problem::ShiftedSystem;
use crate::refine::{ErrorModel, NormalSolver};
use crate::solution::Method;
use crate::system::{Balance, NormalMatrix, ShiftedMatrix};

/// Factors AᴴWA + λM, or a Hermitian positive definite A + λL, as RᴴR. It is the fastest direct method.
///
/// For wide A and a diagonal penalty it factors the smaller AAᴴ + λI. Forming either matrix squares the
/// condition number, so for least squares the method returns an error from about κ = 10⁷, where
/// [`Qr`](crate::Qr) still works. Below that, refinement restores all 12 digits. A new λ reuses the Gram
/// matrix.
///
/// Reference: Björck, *Numerical Methods for Least Squares Problems* (1996), chapter 2.
///
/// # Example: find out that a shift is too small
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{Cholesky, ErrorKind, Shifted, Solver};
///
/// let (a, y) = (array![[1.0, 0.0], [0.0, -2.0]], array![4.0, 1.0]);
/// let error = Cholesky::new().solve(&Shifted::new(&a), &y, 1.0).unwrap_err();
/// assert!(matches!(error.kind(), ErrorKind::NotPositiveDefinite { pivot: Some(1), .. }));
/// assert_eq!(Cholesky::new().solve(&Shifted::new(&a), &y, 3.0)?.x(), array![1.0, 1.0]);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Cholesky {}

impl Cholesky {
    /// Creates the solver, which has no options.
    ///
    /// See [the example](Self#example-find-out-that-a-shift-is-too-small).
    pub fn new() -> Self {
        Self {}
    }
}

/// Fails with the first pivot that is not positive. `error_model` gets the 1-norm of H.
pub(super) fn factor(
    normal: NormalMatrix<'_>,
    error_model: fn(f64) -> ErrorModel,
) -> Result<NormalSolver<'_>, usize> {
    let matrix = normal.matrix();
    let error_model = error_model(one_norm(&matrix));
    let triangle = normal.backend().cholesky(matrix)?;
    Ok(normal.with_inverse(Box::new(Triangular(triangle)), error_model))
}

/// Returns the factor only if rounding analysis alone shows that refinement converges.
pub(crate) fn where_trusted(normal: NormalMatrix<'_>) -> Attempt<'_> {
    Ok(factor(normal, ErrorModel::Gram).ok().and_then(|solver| solver.factored_if_trusted(Method::Cholesky)))
}

pub(crate) fn of_normal(normal: NormalMatrix<'_>) -> Attempt<'_> {
    match factor(normal.clone(), ErrorModel::Gram) {
        Ok(solver) => Ok(solver.factored(Method::Cholesky)),
        Err(_) => check_convex(&normal).map(|()| None),
    }
}

/// Returns an error if an indefinite penalty leaves the objective without a minimum.
pub(crate) fn check_convex(normal: &NormalMatrix<'_>) -> Result<()> {
    if normal.term.has_exact_root() || normal.term.root(normal.backend())?.is_some() {
        return Ok(());
    }
    let Err(pivot) = normal.backend().cholesky(normal.matrix()) else { return Ok(()) };
    let pivot = pivot / normal.parts();
    let lambda = normal.lambda().scalbn(0);
    Err(indefinite!(
        Some(pivot),
        "the `penalty` matrix M is indefinite, and at `lambda` = {lambda:?} so is AᴴWA + λM (pivot {pivot}), which leaves no minimum; use a smaller λ or a semidefinite M"
    ))
}

pub(crate) fn of_shifted(system: ShiftedSystem<'_>, lambda: f64) -> Attempt<'_> {
    let (scaled, triangle) = shifted_triangle(system, lambda)?;
    Ok(scaled.factored(Box::new(Triangular(triangle)), Method::Cholesky))
}

pub(crate) fn shifted_triangle(
    system: ShiftedSystem<'_>,
    lambda: f64,
) -> Result<(ShiftedMatrix<'_>, Array2<f64>)> {
    let (scaled, mut matrix) = ShiftedMatrix::new(system, lambda, Balance::Diagonal)?;
    system.symmetrize_sum(&mut matrix)?;
    let triangle = system.backend.cholesky(matrix).map_err(|pivot| {
            let pivot = pivot / system.a.parts();
            indefinite!(Some(pivot), "A + λL is not positive definite at `lambda` = {lambda:?}: pivot {pivot} is not positive; use a larger λ, or for x alone the `Lu` or `Auto` solver")
        })?;
    Ok((scaled, triangle))
}
