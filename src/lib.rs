//! [accuracy]: crate::guide::accuracy
//! [solvers]: crate::guide::solvers
//! [choosing-lambda]: crate::guide::choosing_lambda
//! [regression]: crate::guide::regression
//! [large-problems]: crate::guide::large_problems
//! [other-libraries]: crate::guide::other_libraries
//! [theory]: crate::guide::theory
//!
#![doc = include_str!("../README.md")]
#![cfg_attr(docsrs, feature(doc_cfg))]
#![warn(missing_docs, clippy::undocumented_unsafe_blocks)]

mod backend;
mod error;
mod glm;
pub mod guide;
mod kernel;
mod model;
mod newton;
mod operand;
mod path;
mod penalty;
#[cfg(feature = "plot")]
mod plot;
mod problem;
mod progress;
mod refine;
mod ridge;
#[cfg(feature = "serde")]
mod saved;
mod scalar;
mod solution;
mod solver;
mod spectrum;
mod stream;

pub use backend::Backend;
pub use error::{Error, ErrorKind, Result};
pub use glm::{Family, Glm, GlmFit};
pub use model::Summary;
pub use newton::{Minimum, Newton, Objective};
pub use operand::{FnOperator, LinearOperator, Operand};
pub use path::{Criterion, LambdaPath, Optimum, Selection, tikhonov_auto};
pub use penalty::Penalty;
pub use problem::{Bounded, LeastSquares, Problem, Shifted};
pub use progress::Progress;
pub use ridge::{Ridge, RidgeFit};
pub use scalar::Scalar;
pub use solution::{Method, Solution};
pub use solver::{
    Auto, Cholesky, ConjugateGradient, EigenShift, Factor, Factorization, Lsmr, Lu, Minres, Neumann, Qr,
    Solver, Svd, shifted_solve, tikhonov_solve,
};
pub use spectrum::{Definiteness, Spectrum, WellPosedness};
#[cfg(feature = "sparse")]
pub use sprs;
pub use stream::Accumulator;
pub use {ndarray, num_complex};
