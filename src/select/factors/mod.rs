//! The evaluator that factors a sparse problem at each λ. Its statistics are exact up to rounding.

mod determinant;
mod evaluator;
mod search;

pub(crate) use self::evaluator::{FactorEvaluator, LikelihoodFit};
#[cfg(test)]
pub(super) use self::search::search;
pub(crate) use self::search::select_on_factors;
