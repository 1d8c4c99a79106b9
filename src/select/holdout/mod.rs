//! Cross-validation from one decomposition.

mod bounds;
mod errors;
mod folds;
mod pooled;
mod refit;
mod rows;

pub(crate) use self::errors::Holdout;
pub(crate) use self::pooled::Pooled;
pub(crate) use self::refit::FullData;
pub(crate) use self::rows::Rows;
