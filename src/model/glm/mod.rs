//! Generalised linear models.

mod estimate;
mod fit;
mod folds;
mod leverages;
mod narrow;
mod public;
mod reweighting;
mod sample;
#[cfg(feature = "serde")]
mod saved;
mod terms;
mod theta;
mod tuning;
mod working;

pub use self::fit::GlmFit;
pub use self::public::Glm;
pub(super) use self::sample::{column_of, responses};
