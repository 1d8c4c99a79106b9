//! Additive models: terms turn columns of the data into a basis with a diagonal penalty, and a GLM tunes those.

mod cubic;
mod estimate;
mod fit;
mod matrix;
mod public;
#[cfg(feature = "serde")]
mod saved;
mod sparse;
mod terms;
mod training;

#[cfg(feature = "plot")]
pub(crate) use self::cubic::CubicBasis;
pub use self::fit::AdditiveFit;
pub use self::public::Additive;
#[cfg(feature = "plot")]
pub(crate) use self::terms::{By, TermBasis};
