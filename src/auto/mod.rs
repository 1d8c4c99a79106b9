//! The choice of a direct method, and the driver that tries the choices in turn.

mod advice;
mod bounded;
mod calls;
mod driver;
mod named;
mod neumann;
mod rules;
#[cfg(test)]
mod tests;

pub use self::calls::{shifted_solve, tikhonov_solve};
pub(crate) use self::driver::{Driver, Output, REMAINDER_TOLERANCE};
pub use self::named::Auto;
pub use self::neumann::Neumann;
pub(crate) use self::rules::Request;
