//! The choice of a method, and the driver that tries the choices in turn.

mod advice;
pub(crate) mod bounded;
mod calls;
mod costs;
mod driver;
mod entries;
mod extrapolation;
mod factors;
mod fitted;
mod grid;
mod holes;
mod iterative;
mod named;
mod neumann;
mod operators;
mod selection;
mod sparse_factors;
mod steps;
#[cfg(test)]
mod tests;

pub(crate) use self::advice::Subject;
pub use self::calls::{shifted_solve, tikhonov_solve};
pub(crate) use self::costs::{MAX_FILL, PROJECTION_STEPS, steps_before_factoring};
pub(crate) use self::driver::{Driver, Output, REMAINDER_TOLERANCE, tolerance};
pub(crate) use self::entries::{AFFORDABLE_ORDER, WithEntries};
pub(crate) use self::grid::{large_grid, multigrid, searched_grid, with_cosines};
pub(crate) use self::iterative::AutoIteration;
pub use self::named::Auto;
pub(crate) use self::named::automatic_answer;
pub use self::neumann::Neumann;
pub(crate) use self::operators::uses_modes;
pub(crate) use self::selection::{
    avoids_primal_factor, has_dual_marginals, is_decomposed, is_quick_to_refactor, needed_factors,
    quick_factors, selects_on_decomposition, tries_dual_modes,
};
pub(crate) use self::steps::Request;
