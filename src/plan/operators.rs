//! The choice among the iterations, for a problem that is not factored.

use crate::prelude::*;
use crate::problem::{IterativeOptions, MAX_PRIMAL_ORDER, RealProblem};

use crate::spectral::ModalProblem;

/// Whether a Neumann series is summed as a matrix, and not one term at a time.
pub(crate) fn sums_by_squaring(problem: &RealProblem<'_>, options: &IterativeOptions<'_>) -> bool {
    let IterativeOptions { max_iterations: None, start: None, preconditioner: None, callback: None, .. } =
        options
    else {
        return false;
    };
    problem.a().is_dense() && problem.second().1.is_none_or(|second| second.is_dense())
}

/// A preconditioner triples the cost of a step and needs a probe. Below this κ(H) it saves fewer steps than that.
const WORTH_PRECONDITIONING: f64 = 300.0;
/// Beyond this κ(H), what the modes miss at the edges outweighs the rest of the spectrum.
const BEYOND_PRECONDITIONING: f64 = 1e12;

/// Whether the modes of a structured operator solve the problem or, if they are not exact, precondition it.
pub(crate) fn uses_modes(modal: &ModalProblem<'_>, lambda: f64) -> bool {
    if modal.is_exact {
        // Only the entries decide a rank whatever the units of the columns.
        return lambda > 0.0 || !modal.lacks_unknowns() || modal.problem.a.ncols() > MAX_PRIMAL_ORDER;
    }
    if modal.has_margins() || modal.weights.has_holes {
        return lambda > 0.0;
    }
    let inverse = modal.inverse(lambda);
    let condition = inverse.norm() * max_abs(&aview1(&inverse.reciprocals).recip());
    lambda > 0.0 && (WORTH_PRECONDITIONING..BEYOND_PRECONDITIONING).contains(&condition)
}
