//! The singular value decomposition as a factor: H⁻¹ = X·diag(1/(cₖ + λsₖ))·Xᵀ, for the generalised singular
//! vectors X (Hansen 1998, §2.1).

use super::attempt::{Attempt, Factored, PencilCache};
use super::eigen_shift::from_pencil;
use crate::backend::Diagonalized;
use crate::problem::ShiftedSystem;
use crate::refine::ErrorModel;
use crate::solution::Method;
use crate::spectral::Pencil;
use crate::system::{Balance, NormalMatrix, ShiftedMatrix};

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
    /// Creates the solver, which has no options.
    ///
    /// See [the example](Self#example-the-minimum-norm-solution).
    pub fn new() -> Self {
        Self {}
    }
}

pub(crate) fn of_normal<'a>(normal: NormalMatrix<'a>, cache: &PencilCache) -> Attempt<'a> {
    if normal.shift.significand > 0.0
        && let Some(solver) = from_pencil(&normal, cache, Pencil::from_roots)?
    {
        return Ok(Some(Factored::of_normal(solver, Method::Svd)));
    }
    // Columns of very different sizes need a decomposition that is scaled for this λ.
    let triangle = normal.triangle()?;
    if let Some(solver) = normal.minimum_norm(&triangle)? {
        return Ok(Some(Factored::new(solver, Method::Svd)));
    }
    let (_, values, right) = normal.backend().svd(triangle)?;
    let factor = Diagonalized::symmetric(right.into(), values.pow2());
    Ok(normal.with_inverse(Box::new(factor), ErrorModel::Unknown).factored(Method::Svd))
}

pub(crate) fn of_shifted(system: ShiftedSystem<'_>, lambda: f64) -> Attempt<'_> {
    let (scaled, matrix) = ShiftedMatrix::new(system, lambda, Balance::Largest)?;
    let (left, values, right) = system.backend.svd(matrix)?;
    Ok(scaled.factored(Box::new(Diagonalized::new(left.into(), values, right.into())), Method::Svd))
}
