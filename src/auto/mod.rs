//! The choice of a method, and the driver that tries the choices in turn.

mod advice;
mod bounded;
mod bounded_methods;
mod bounded_rules;
mod calls;
mod columns;
mod constrained;
mod costs;
mod driver;
mod entries;
mod extrapolation;
mod factors;
mod fitted;
mod iterative;
mod named;
mod neumann;
mod rules;
#[cfg(test)]
mod tests;
mod wide_limit;

pub(crate) use self::bounded::solve_bounded;
pub use self::calls::{shifted_solve, tikhonov_solve};
pub(crate) use self::columns::{free_unknowns, with_columns};
pub(crate) use self::constrained::solve_constrained;
pub(crate) use self::costs::steps_before_factoring;
pub(crate) use self::driver::{Driver, Output, REMAINDER_TOLERANCE, tolerance};
pub(crate) use self::entries::{AFFORDABLE_ORDER, WithEntries};
pub(crate) use self::iterative::AutoIteration;
pub use self::named::Auto;
pub(crate) use self::named::automatic_answer;
pub use self::neumann::Neumann;
pub(crate) use self::rules::{Request, is_decomposed, selects_on_decomposition, tries_dual_modes};
