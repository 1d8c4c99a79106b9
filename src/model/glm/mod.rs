//! Generalised linear models.

mod fit;
mod folds;
mod public;
mod reweighting;
mod sample;
#[cfg(feature = "serde")]
mod saved;
mod separation;
mod terms;
mod tuning;
mod working;

pub use self::fit::GlmFit;
pub use self::public::Glm;
pub(super) use self::sample::{column_of, responses};
