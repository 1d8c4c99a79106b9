//! Ridge regression as a statistical model.

mod coefficients;
mod estimate;
mod fit;
mod public;
#[cfg(feature = "serde")]
mod saved;
mod statistics;

pub use self::fit::RidgeFit;
pub use self::public::Ridge;
