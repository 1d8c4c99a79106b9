//! The singular value decomposition.

use std::sync::Arc;

use super::direct::{Attempt, PencilCache, Ready, Recipe, dense_solver};
use super::eigen_shift::from_pencil;
use crate::backend::Diagonalized;
use crate::problem::ShiftedSystem;
use crate::refine::{Balance, Design, Normal, Rank, ScaledShift, Trust};
use crate::solution::Method;
use crate::spectrum::Pencil;

/// x = V·diag(σ/(σ² + λ))·Uᴴy, or the same with the generalised SVD of A and L.
///
/// The decomposition is of the triangle of A, so U is never formed. It has the range of
/// [`Qr`](crate::Qr) and costs more, but a new λ reuses it. At λ = 0 it decides the rank and gives
/// the solution of minimum norm. For a shifted system it decomposes A + λL anew at each λ.
///
/// Reference: Hansen, *Rank-Deficient and Discrete Ill-Posed Problems* (1998), chapter 2.
///
/// # Example: the minimum-norm solution
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{LeastSquares, Solver, Svd};
///
/// let a = array![[1.0, 1.0], [2.0, 2.0]];
/// let solution = Svd::new().solve(&LeastSquares::new(&a), &array![2.0, 4.0], 0.0)?;
/// assert_eq!(solution.rank(), Some(1));
/// assert_eq!(solution.x(), array![1.0, 1.0]);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Svd {}

impl Svd {
    /// The solver.
    ///
    /// See [the example](Self#example-the-minimum-norm-solution).
    pub fn new() -> Self {
        Self {}
    }
}

dense_solver!(Svd);

impl Recipe for Svd {
    fn regression<'a>(&self, design: &Arc<Design<'a>>, lambda: f64, cache: &PencilCache) -> Attempt<'a> {
        let normal = Normal::new(design, lambda)?;
        if lambda > 0.0
            && let Some(solver) = from_pencil(design, &normal, cache, Pencil::from_roots)?
        {
            return Ok(Some(Ready::new(solver, Method::Svd)));
        }
        // Columns of very different sizes need a decomposition that is scaled for this λ.
        let triangle = normal.triangle()?;
        if lambda == 0.0
            && let Rank::Deficient(solver) = normal.rank(&triangle)?
        {
            return Ok(Some(Ready::new(*solver, Method::Svd)));
        }
        let (_, values, right) = normal.backend().svd(triangle)?;
        let inverse = Diagonalized::symmetric(right.into(), values.pow2());
        let solver = normal.with_inverse(Box::new(inverse), Trust::Unknown).verified();
        Ok(solver.map(|solver| Ready::new(solver, Method::Svd)))
    }

    fn shifted<'a>(&self, system: ShiftedSystem<'a>, lambda: f64, _: &PencilCache) -> Attempt<'a> {
        let (scaled, matrix) = ScaledShift::new(system, lambda, Balance::Largest)?;
        let (left, values, right) = system.backend.svd(matrix)?;
        let solver = scaled.refining(Box::new(Diagonalized::new(left.into(), values, right.into())));
        Ok(solver.map(|solver| Ready::new(solver, Method::Svd)))
    }
}
