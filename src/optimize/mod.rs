//! Newton's method with a trust region, and the iteration that the likelihoods and Gauss–Newton share with it.

mod accuracy;
mod cost;
mod descent;
mod minimum;
mod newton;
mod newton_cg;
mod objective;
mod quadratic;
mod region;
mod scaled_hessian;
mod steihaug;
mod vectors;

pub(crate) use self::accuracy::relative;
pub(crate) use self::cost::{ROUNDINGS, growth, plateau_error};
pub(crate) use self::descent::{DescentProblem, End, StepSize, descend};
pub use self::minimum::Minimum;
pub use self::newton::Newton;
pub use self::newton_cg::NewtonCg;
pub use self::objective::{MatrixFreeObjective, Objective};
pub(crate) use self::vectors::{argmax, check_length, checked_point, column, round_to_precision, to_reals};
