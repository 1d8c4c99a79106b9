//! What is asked, and the checks on it.

mod bounded;
mod least_squares;
mod real;
mod sealed;
mod shifted;

pub use self::bounded::Bounded;
pub use self::least_squares::LeastSquares;
pub(crate) use self::real::{Purpose, RealProblem, Regression, ShiftedSystem, Targets};
pub use self::sealed::Problem;
pub(crate) use self::sealed::Sealed;
pub use self::shifted::Shifted;
