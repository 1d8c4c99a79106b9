//! The criteria, the search over λ, and the evaluators that they read.

mod accuracy;
mod bins;
mod constrained;
mod copies;
mod criterion;
mod dense;
mod evaluator;
mod expected_error;
mod goal;
mod holdout;
mod hybrid;
mod interpolant;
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

pub use self::criterion::Criterion;
pub(crate) use self::criterion::Rule;
pub(crate) use self::dense::DensePath;
pub(crate) use self::evaluator::{Dimensions, LambdaRange};
pub(crate) use self::goal::{Goal, Response, TrainingRows};
pub use self::lambda_path::{LambdaPath, tikhonov_auto};
pub(crate) use self::path::Path;
pub(crate) use self::refits::{Effort, Partition, Validation, cross_validate, select_by_refits};
pub(crate) use self::series::{GREATEST_LAMBDA, select_for_series};
pub(crate) use self::terms::{
    GroupKernels, Jet, TermRoots, TermRule, check_size, minimize_terms, select_terms,
};
pub(crate) use self::tuned::{needs_decomposition, select_by_solves};
