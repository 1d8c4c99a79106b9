//! Cross-validation by its definition, with a fit to the rows outside each fold. It serves what no decomposition
//! does: large sparse data, bounds, and likelihoods.

mod lanczos;
mod partition;
mod squares;
#[cfg(all(test, feature = "sparse"))]
mod tests;
mod validation;

pub(crate) use self::partition::Partition;
pub(crate) use self::squares::select_by_refits;
pub(crate) use self::validation::{FoldFit, Validation};
