//! Bounds and equalities on x, on top of the methods for problems without them.

mod active_set;
mod banded;
mod bounded;
mod columns;
mod conditioning;
mod dual_newton;
mod equalities;
mod low_rank;
mod methods;
mod minimizer;
mod multipliers;
mod projected;
mod refinement;
mod stacked;
#[cfg(all(test, feature = "sparse"))]
mod tests;
mod wide_limit;

pub(crate) use self::bounded::solve_bounded;
pub(crate) use self::columns::{free_unknowns, with_columns};
pub(crate) use self::multipliers::solve_constrained;
