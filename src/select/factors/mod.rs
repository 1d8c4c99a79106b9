//! The evaluator that factors a sparse problem at each λ, whose figures are exact.

mod determinant;
mod evaluator;
mod search;

pub(super) use self::evaluator::FactorEvaluator;
#[cfg(test)]
pub(super) use self::search::search;
pub(crate) use self::search::select_on_factors;
