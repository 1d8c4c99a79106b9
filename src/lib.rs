#![cfg_attr(all(doc, not(doctest)), doc = include_str!("../docs/rustdoc/links.md"))]
#![cfg_attr(all(doc, not(doctest)), doc = include_str!("../docs/rustdoc/images.md"))]
#![doc = include_str!("../README.md")]
#![cfg_attr(docsrs, feature(doc_cfg))]
#![warn(missing_docs, clippy::undocumented_unsafe_blocks)]

#[macro_use]
mod error;

mod backend;
mod constrained;
mod direct;
pub mod guide;
mod kernel;
mod krylov;
mod matrix;
mod model;
mod nonlinear;
mod numeric;
mod optimize;
mod penalty;
#[cfg(feature = "serde")]
mod persist;
mod plan;
#[cfg(feature = "plot")]
mod plot;
mod posterior;
mod prelude;
mod problem;
mod progress;
mod refine;
mod scalar;
mod select;
mod solution;
mod solver;
mod spectral;
mod stream;
mod structured;
mod system;
#[cfg(test)]
mod tests;
mod whitening;

pub use backend::Backend;
pub use direct::{Cholesky, EigenShift, Lu, Qr, Svd};
pub use error::{Error, ErrorKind, Result};
pub use krylov::{ConjugateGradient, Lsmr, Minres};
pub use matrix::{FnOperator, LinearOperator, Operand};
#[cfg(feature = "fft")]
pub use model::Deconvolution;
pub use model::{
    Additive, AdditiveFit, Family, Glm, GlmFit, GridFit, GridSmoother, Multinomial, MultinomialFit,
    Predictor, Ridge, RidgeFit, Smoother, SmootherFit, Spline, SplineFit, Summary,
};
pub use nonlinear::{GaussNewton, Jacobian, NonlinearFit, Residuals};
pub use optimize::{MatrixFreeObjective, Minimum, Newton, NewtonCg, Objective};
pub use penalty::Penalty;
pub use plan::{Auto, Neumann, shifted_solve, tikhonov_solve};
pub use posterior::Posterior;
pub use problem::{Bounded, Constrained, LeastSquares, Problem, Shifted};
pub use progress::Progress;
pub use scalar::Scalar;
pub use select::{Criterion, LambdaPath, tikhonov_auto};
pub use solution::{CriterionKind, Method, Optimum, Selection, Solution};
pub use solver::{Factor, Factorization, Solver};
pub use spectral::{Definiteness, Spectrum, WellPosedness};
#[cfg(feature = "sparse")]
pub use sprs;
pub use stream::Accumulator;
pub use structured::Kronecker;
#[cfg(feature = "fft")]
pub use structured::{Convolution, Edges};
pub use whitening::Whitening;
pub use {ndarray, num_complex};
