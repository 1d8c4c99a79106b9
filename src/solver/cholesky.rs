//! The Cholesky factorisation.

use std::sync::Arc;

use super::direct::{Attempt, PencilCache, Ready, Recipe, dense_solver};
use crate::backend::Triangular;
use crate::error::{Error, ErrorKind, Result};
use crate::kernel::scaling::one_norm;
use crate::problem::ShiftedSystem;
use crate::refine::{Balance, Design, Normal, NormalSolver, ScaledShift, Trust};
use crate::solution::Method;

/// Factors AᴴWA + λM, or a Hermitian positive definite A + λL, as RᴴR. The fastest method.
///
/// For wide A and a diagonal penalty it factors the smaller AAᴴ + λI. Forming either squares the
/// condition number, so for least squares the method gives an error from about κ = 10⁷, where
/// [`Qr`](crate::Qr) goes on. Below that, refinement restores all 12 digits. A new λ reuses the
/// Gram matrix.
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
    /// The solver.
    ///
    /// See [the example](Self#example-find-out-that-a-shift-is-too-small).
    pub fn new() -> Self {
        Self {}
    }
}

dense_solver!(Cholesky);

/// Fails with the first pivot that is not positive.
pub(super) fn of_normal(normal: Normal<'_>) -> Result<NormalSolver<'_>, usize> {
    let matrix = normal.matrix();
    let trust = Trust::Gram(one_norm(&matrix));
    let triangle = normal.backend().cholesky(matrix)?;
    Ok(normal.with_inverse(Box::new(Triangular(triangle)), trust))
}

/// An error if an indefinite penalty leaves the objective without a minimum.
pub(super) fn check_convex(normal: &Normal<'_>, lambda: f64) -> Result<()> {
    if normal.term().has_exact_root() || normal.term().root(normal.backend())?.is_some() {
        return Ok(());
    }
    let Err(pivot) = normal.backend().cholesky(normal.matrix()) else { return Ok(()) };
    let pivot = pivot / normal.parts();
    Err(Error::new(
        ErrorKind::NotPositiveDefinite { pivot: Some(pivot) },
        format_args!(
            "the `penalty` matrix M is indefinite, and at `lambda` = {lambda:?} so is AᴴWA + λM (pivot {pivot}), which leaves no minimum; use a smaller λ or a semidefinite M"
        ),
    ))
}

impl Recipe for Cholesky {
    fn keeps_sparse(&self) -> bool {
        true
    }

    fn regression<'a>(&self, design: &Arc<Design<'a>>, lambda: f64, _: &PencilCache) -> Attempt<'a> {
        let normal = Normal::new(design, lambda)?;
        match of_normal(normal.clone()) {
            Ok(solver) => Ok(solver.verified().map(|solver| Ready::new(solver, Method::Cholesky))),
            Err(_) => check_convex(&normal, lambda).map(|()| None),
        }
    }

    fn shifted<'a>(&self, system: ShiftedSystem<'a>, lambda: f64, _: &PencilCache) -> Attempt<'a> {
        let (scaled, mut matrix) = ScaledShift::new(system, lambda, Balance::Diagonal)?;
        system.symmetrize_sum(&mut matrix)?;
        let triangle = system.backend.cholesky(matrix).map_err(|pivot| {
            let pivot = pivot / system.a.parts();
            Error::new(
                ErrorKind::NotPositiveDefinite { pivot: Some(pivot) },
                format_args!(
                    "A + λL is not positive definite at `lambda` = {lambda:?}: pivot {pivot} is not positive; use the `Lu` or `Auto` solver, or a larger λ"
                ),
            )
        })?;
        Ok(scaled.refining(Box::new(Triangular(triangle))).map(|solver| Ready::new(solver, Method::Cholesky)))
    }
}
