//! An eigendecomposition as a factor: XᵀAX = D and XᵀLX = I give (A + λL)⁻¹ = X(D + λI)⁻¹Xᵀ at every λ.

use super::attempt::{Attempt, Factored, PencilCache};
use super::cholesky::check_convex;
use crate::backend::Diagonalized;
use crate::prelude::*;
use crate::problem::ShiftedSystem;
use crate::refine::{ErrorModel, NormalSolver};
use crate::solution::Method;
use crate::spectral::Pencil;
use crate::system::{Balance, NormalMatrix, ShiftedMatrix};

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
    /// Creates the solver, which has no options.
    ///
    /// See [the example](Self#example-many-shifts-of-one-matrix).
    pub fn new() -> Self {
        Self {}
    }
}

/// A spread of scales at which the rounding of the vectors, ε times this, still leaves four digits.
const MAX_RESCALING: f64 = 1e12;
/// Beyond this, λ times an eigenvalue of the penalty could overflow.
const MAX_LAMBDA_RATIO: f64 = 1e200;

/// A solver from the decomposition that serves every λ, if that is accurate enough at this one.
pub(crate) fn from_pencil<'a>(
    normal: &NormalMatrix<'a>,
    cache: &PencilCache,
    decompose: fn(&NormalMatrix<'_>) -> Result<Option<Pencil>>,
) -> Result<Option<NormalSolver<'a>>> {
    let Ok(balanced) = NormalMatrix::balanced(&normal.design) else { return Ok(None) };
    let (factors, ratio) = normal.relative_to(&balanced);
    // Scaling its rows very unevenly would magnify its rounding where no trial can see it.
    let least =
        factors.fold(f64::INFINITY, |least, &factor| if factor > 0.0 { least.min(factor) } else { least });
    if max_abs(&factors) > MAX_RESCALING * least || ratio > MAX_LAMBDA_RATIO {
        return Ok(None);
    }
    let Some(pencil) = cache.get(|| decompose(&balanced))? else { return Ok(None) };
    Ok(verified(normal, pencil.inverse(1.0, ratio).between(factors)))
}

fn verified<'a>(normal: &NormalMatrix<'a>, inverse: Diagonalized) -> Option<NormalSolver<'a>> {
    inverse
        .is_definite()
        .then(|| normal.clone().with_inverse(Box::new(inverse), ErrorModel::Unknown))?
        .verified()
}

pub(crate) fn of_normal<'a>(normal: NormalMatrix<'a>, cache: &PencilCache) -> Attempt<'a> {
    let mut solver = from_pencil(&normal, cache, Pencil::from_gram)?;
    if solver.is_none() {
        // Columns of very different sizes need a decomposition that is scaled for this λ.
        check_convex(&normal)?;
        let pairs = normal.backend().eigh(normal.matrix())?;
        solver = verified(&normal, Diagonalized::symmetric(pairs.vectors.into(), pairs.values));
    }
    Ok(solver.map(|solver| Factored::of_normal(solver, Method::EigenShift)))
}

pub(crate) fn of_shifted<'a>(system: ShiftedSystem<'a>, lambda: f64, cache: &PencilCache) -> Attempt<'a> {
    let (scaled, _) = ShiftedMatrix::new(system, lambda, Balance::Uniform)?;
    let Some(pencil) = cache.get(|| Pencil::of_system(&system).map(Some))? else { return Ok(None) };
    let factor = pencil.shifted_inverse(lambda, scaled.uniform_exponent());
    Ok(scaled.factored(Box::new(factor), Method::EigenShift))
}
