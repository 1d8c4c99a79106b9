//! The equations of each problem in scaled form, and the one loop that refines their solutions.
//!
//! Scaled equations H·u = b have entries of order 1. A preconditioner P ≈ H gives corrections, and
//! the residuals come from the caller's own arrays in extended precision.

mod estimate;
mod iteration;
mod normal;
mod preconditioner;
mod shifted;
mod solver;
#[cfg(test)]
mod tests;

pub(crate) use self::estimate::refine;
pub(crate) use self::iteration::{Correction, Refinement, iterate, worst_relative_error};
pub(crate) use self::normal::{ErrorModel, NormalSolver, entry_error};
pub(crate) use self::preconditioner::{Preconditioner, TRUSTED, inverse_norm};
pub(crate) use self::solver::{DirectSolution, DirectSolver, unscale};
