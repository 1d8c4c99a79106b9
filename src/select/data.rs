//! The weights and the right-hand sides of a least-squares problem, in the form that the criteria read.

use crate::kernel::{Precision, ScaledMatrix};
use crate::prelude::*;
use crate::problem::Regression;

/// Returns the weight of each real row, which is 1 if the problem has no weights.
pub(super) fn row_weights(problem: &Regression<'_>) -> Array1<f64> {
    problem.weights.map_or_else(|| Array1::ones(problem.a.nrows()), |w| w.to_array().remove_axis(Axis(1)))
}

/// Returns y − Ax₀ in extended precision, for the prior x₀. This is the right-hand side for the unknown x − x₀.
pub(super) fn prior_residual(problem: &Regression<'_>, y: Matrix<'_>) -> Extended {
    let Some(prior) = problem.prior else { return y.to_extended() };
    let product = ScaledMatrix::from(problem.a).times(prior.to_extended().view(), Precision::DoubleDouble);
    Zip::from(&y.to_extended()).and_broadcast(&product).map_collect(|&y, &fit| y - fit)
}

/// Returns y − Ax₀ rounded to `f64`, or `None` if there is no prior.
pub(super) fn rounded_prior_residual(problem: &Regression<'_>, y: Matrix<'_>) -> Result<Option<Array2<f64>>> {
    let residual = problem.prior.map(|_| prior_residual(problem, y).mapv(TripleDouble::rounded));
    if residual.as_ref().is_some_and(|residual| !norm(residual).is_finite()) {
        check::finite("a", &problem.a)?;
        return Err(Error::out_of_range("`a` times the `prior` is too large for an f64"));
    }
    Ok(residual)
}
