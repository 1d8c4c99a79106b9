//! Cross-validation by a fit to the rows outside each fold. It serves the problems that have no decomposition: large
//! sparse data, bounds, and likelihoods.

mod lanczos;
mod partition;
mod squares;
#[cfg(all(test, feature = "sparse"))]
mod tests;
mod validation;

pub(crate) use self::partition::Partition;
pub(crate) use self::squares::select_by_refits;
pub(crate) use self::validation::{FoldFit, Validation};
