//! The criteria, the search over λ, and the evaluators that they read.

mod accuracy;
mod bins;
mod constrained;
mod copies;
mod criterion;
mod data;
mod dense;
mod evaluator;
mod expected_error;
mod factors;
mod formulas;
mod goal;
mod grid;
mod holdout;
mod hybrid;
mod interpolant;
mod jet;
mod lambda_path;
mod modal;
mod path;
mod projection;
mod quadrature;
mod refined;
mod refits;
mod scorer;
pub(crate) mod search;
mod series;
mod shifted;
mod statistics;
mod terms;
#[cfg(test)]
mod tests;
mod tuned;
mod walk;
mod watch;

pub use self::criterion::Criterion;
pub(crate) use self::criterion::{LambdaChoice, Rule};
pub(crate) use self::dense::DensePath;
pub(crate) use self::evaluator::Dimensions;
pub(crate) use self::factors::{FactorEvaluator, LikelihoodFit};
pub(crate) use self::formulas::log_gcv;
pub(crate) use self::goal::{Goal, Response, TrainingRows};
pub(crate) use self::grid::select_on_grid;
pub(crate) use self::jet::Jet;
pub use self::lambda_path::{LambdaPath, tikhonov_auto};
#[cfg(feature = "fft")]
pub(crate) use self::modal::select_on_transform;
pub(crate) use self::path::Path;
pub(crate) use self::refits::{FoldFit, Partition, Validation, select_by_refits};
pub(crate) use self::series::{GREATEST_LAMBDA, select_for_series};
pub(crate) use self::terms::{
    ColumnGroups, Start, TermMinimum, TermRoots, TermRule, TermSearch, check_reach, check_size,
    has_dense_fallback, select_terms, sparse_normal, sparse_start,
};
pub(crate) use self::tuned::{choice, needs_decomposition, select_without_decomposition};
pub(crate) use self::walk::{Effort, Walk};
pub(crate) use self::watch::Watch;
