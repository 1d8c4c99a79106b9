//! The shift of an eigendecomposition.

use std::sync::Arc;

use super::cholesky::check_convex;
use super::direct::{Attempt, PencilCache, Ready, Recipe, dense_solver};
use crate::backend::Diagonalized;
use crate::error::Result;
use crate::kernel::scaling::max_abs;
use crate::problem::ShiftedSystem;
use crate::refine::{Balance, Design, Normal, NormalSolver, ScaledShift, Trust};
use crate::solution::Method;
use crate::spectrum::Pencil;

/// x = Q(D + λI)⁻¹Qᴴy, from A = QDQᴴ. A new λ reuses the decomposition and costs O(n²).
///
/// A must be Hermitian, and may be indefinite. L must be Hermitian positive definite; Q then has
/// QᴴLQ = I. For least squares the method decomposes AᴴWA against any penalty, with the range of
/// [`Cholesky`](crate::Cholesky).
///
/// Reference: Golub and Van Loan, *Matrix Computations* (2013), chapter 8.
///
/// # Example: many shifts of one matrix
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{EigenShift, Shifted, Solver};
///
/// let (a, y) = (array![[0.0_f64, 1.0], [1.0, 0.0]], array![1.0, 1.0]);
/// let factor = EigenShift::new().factor(&Shifted::new(&a), 0.0)?;
/// for lambda in [0.5, 3.0, -4.0] {
///     let x = factor.with_lambda(lambda)?.solve(&y)?.into_x();
///     assert!((x[0] - 1.0 / (1.0 + lambda)).abs() < 1e-12);
/// }
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct EigenShift {}

impl EigenShift {
    /// The solver.
    ///
    /// See [the example](Self#example-many-shifts-of-one-matrix).
    pub fn new() -> Self {
        Self {}
    }
}

dense_solver!(EigenShift);

/// A solver from the decomposition that serves every λ, if that is accurate enough at this one.
pub(super) fn from_pencil<'a>(
    design: &Arc<Design<'a>>,
    normal: &Normal<'a>,
    cache: &PencilCache,
    decompose: fn(&Normal<'_>) -> Result<Option<Pencil>>,
) -> Result<Option<NormalSolver<'a>>> {
    let Ok(balanced) = Normal::balanced(design) else { return Ok(None) };
    let (factors, ratio) = normal.relative_to(&balanced);
    // Scaling its rows very unevenly would magnify its rounding where no trial can see it.
    let least =
        factors.fold(f64::INFINITY, |least, &factor| if factor > 0.0 { least.min(factor) } else { least });
    if max_abs(&factors) > 1e12 * least || ratio > 1e200 {
        return Ok(None);
    }
    let Some(pencil) = cache.get(|| decompose(&balanced))? else { return Ok(None) };
    Ok(verified(normal, pencil.inverse(1.0, ratio).between(factors)))
}

fn verified<'a>(normal: &Normal<'a>, inverse: Diagonalized) -> Option<NormalSolver<'a>> {
    inverse.is_definite().then(|| normal.clone().with_inverse(Box::new(inverse), Trust::Unknown))?.verified()
}

impl Recipe for EigenShift {
    fn regression<'a>(&self, design: &Arc<Design<'a>>, lambda: f64, cache: &PencilCache) -> Attempt<'a> {
        let normal = Normal::new(design, lambda)?;
        if let Some(solver) = from_pencil(design, &normal, cache, Pencil::from_gram)? {
            return Ok(Some(Ready::new(solver, Method::EigenShift)));
        }
        // Columns of very different sizes need a decomposition that is scaled for this λ.
        check_convex(&normal, lambda)?;
        let pairs = normal.backend().eigh(normal.matrix())?;
        let solver = verified(&normal, Diagonalized::symmetric(pairs.vectors.into(), pairs.values));
        Ok(solver.map(|solver| Ready::new(solver, Method::EigenShift)))
    }

    fn shifted<'a>(&self, system: ShiftedSystem<'a>, lambda: f64, cache: &PencilCache) -> Attempt<'a> {
        let (scaled, _) = ScaledShift::new(system, lambda, Balance::Uniform)?;
        let Some(pencil) = cache.get(|| Pencil::of_system(&system).map(Some))? else { return Ok(None) };
        let inverse = pencil.shifted_inverse(lambda, scaled.uniform_exponent());
        Ok(scaled.refining(Box::new(inverse)).map(|solver| Ready::new(solver, Method::EigenShift)))
    }
}
