//! Nonlinear least squares under a penalty, by the method of Levenberg and Marquardt.

mod bracket;
mod cost;
mod differences;
mod fit;
mod linearized;
mod public;
mod region;
mod residuals;
mod tuning;

pub use self::fit::NonlinearFit;
pub use self::public::GaussNewton;
pub use self::residuals::{Jacobian, Residuals};
