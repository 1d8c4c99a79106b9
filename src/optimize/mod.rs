//! Newton's method: one step control and one stopping test.

mod accuracy;
mod descent;
mod minimum;
mod newton;
mod objective;
mod quadratic;
mod region;

pub(crate) use self::descent::{DescentProblem, End, StepSize, descend};
pub use self::minimum::Minimum;
pub use self::newton::Newton;
pub use self::objective::Objective;
