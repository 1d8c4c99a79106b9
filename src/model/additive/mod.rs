//! Additive models: terms turn columns of the data into a basis with a diagonal penalty, and a GLM tunes those.

mod cubic;
mod fit;
mod public;
#[cfg(feature = "serde")]
mod saved;
mod terms;

#[cfg(feature = "plot")]
pub(crate) use self::cubic::CubicBasis;
pub use self::fit::AdditiveFit;
pub use self::public::Additive;
#[cfg(feature = "plot")]
pub(crate) use self::terms::TermBasis;
