//! The manual. Its examples run as tests.

// The pages link to each other as files. The definitions here come first, so rustdoc takes them instead.

/// [accuracy]: crate::guide::accuracy
/// [large-problems]: crate::guide::large_problems
///
#[doc = include_str!("../docs/solvers.md")]
pub mod solvers {}

/// [accuracy]: crate::guide::accuracy
/// [large-problems]: crate::guide::large_problems#choosing-λ
/// [uncertainty]: crate::guide::uncertainty#correlated-noise
///
#[doc = include_str!("../docs/choosing-lambda.md")]
pub mod choosing_lambda {}

/// [accuracy]: crate::guide::accuracy
///
#[doc = include_str!("../docs/smoothing.md")]
pub mod smoothing {}

#[doc = include_str!("../docs/uncertainty.md")]
pub mod uncertainty {}

/// [accuracy]: crate::guide::accuracy
/// [large-problems]: crate::guide::large_problems
/// [saving]: crate::guide::saving
///
#[doc = include_str!("../docs/regression.md")]
pub mod regression {}

#[doc = include_str!("../docs/saving.md")]
pub mod saving {}

#[doc = include_str!("../docs/several-penalties.md")]
pub mod several_penalties {}

/// [accuracy]: crate::guide::accuracy
/// [choosing-lambda]: crate::guide::choosing_lambda
/// [saving]: crate::guide::saving
///
#[doc = include_str!("../docs/large-problems.md")]
pub mod large_problems {}

/// [large-problems]: crate::guide::large_problems#operators
///
/// [sparse]: crate::guide::large_problems#sparse-matrices
///
#[doc = include_str!("../docs/images.md")]
pub mod images {}

#[doc = include_str!("../docs/other-libraries.md")]
pub mod other_libraries {}

/// [large-problems]: crate::guide::large_problems
///
#[doc = include_str!("../docs/accuracy.md")]
pub mod accuracy {}

#[doc = include_str!("../docs/theory.md")]
pub mod theory {}

/// [choosing-lambda]: crate::guide::choosing_lambda
///
#[doc = include_str!("../docs/nonlinear.md")]
pub mod nonlinear {}
