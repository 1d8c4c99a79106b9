//! What the statistical models share: options, the linear predictor, its uncertainty, and summaries.

mod constant;
mod linear;
mod options;
#[cfg(feature = "serde")]
mod saved;
mod summary;
mod uncertainty;

pub(crate) use self::linear::Linear;
pub(crate) use self::options::{Options, Training, model_options};
pub use self::summary::Summary;
pub(crate) use self::uncertainty::{Uncertainty, no_rows_left};
