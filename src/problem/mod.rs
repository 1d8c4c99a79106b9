//! What is asked, and the checks on it.

mod bounded;
mod constrained;
mod least_squares;
mod options;
mod real;
mod shifted;

pub use self::bounded::Bounded;
pub(crate) use self::bounded::checked_bounds;
pub use self::constrained::Constrained;
pub(crate) use self::constrained::Constraints;
pub use self::least_squares::LeastSquares;
pub(crate) use self::options::IterativeOptions;
pub use self::real::Problem;
pub(crate) use self::real::{
    MAX_PRIMAL_ORDER, Purpose, RealProblem, Regression, Sealed, ShiftedSystem, Targets, is_wide,
};
pub use self::shifted::Shifted;
