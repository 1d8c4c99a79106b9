//! Cholesky's method on a sparse A.

use super::direct::{Attempt, Data, Ready};
use crate::error::{Error, ErrorKind};
use crate::problem::check;
use crate::refine::{Normal, ScaledShift};
use crate::solution::Method;

/// `advised` completes the refusal of a factor that is too large.
pub(super) fn attempt<'a>(data: &Data<'a>, lambda: f64, advised: impl Fn(Error) -> Error) -> Attempt<'a> {
    let system = match data {
        Data::Regression(design) => {
            let solver = Normal::new(design, lambda)?.sparse_solver().map_err(advised)?;
            return Ok(solver.map(|solver| Ready::new(solver, Method::Cholesky)));
        }
        Data::Shifted(system) => *system,
    };
    let too_large = |error: Error| match error.kind() {
        ErrorKind::InvalidArgument { .. } => advised(error),
        _ => error,
    };
    system.check_entries()?;
    system.check_symmetric(check::LARGE_UNSYMMETRIC_REMEDY)?;
    let (scaled, inverse) = ScaledShift::sparse(system, lambda).map_err(too_large)?.ok_or_else(|| {
        Error::new(
            ErrorKind::NotPositiveDefinite { pivot: None },
            format_args!(
                "A + λL is not positive definite at `lambda` = {lambda:?}, so it has no sparse Cholesky factor; use the `Minres` solver, or a larger λ"
            ),
        )
    })?;
    Ok(scaled.refining(inverse).map(|solver| Ready::new(solver, Method::Cholesky)))
}
