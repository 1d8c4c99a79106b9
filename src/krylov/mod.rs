//! The iterative methods, which need only products with vectors.

mod conjugate_gradient;
mod estimator;
mod golub_kahan;
mod inverse_norm;
mod lsmr;
mod minres;
mod options;
mod product;
mod recurrence;
mod richardson;
mod run;
mod scales;
mod solver;
mod system;
mod vectors;

pub use self::conjugate_gradient::ConjugateGradient;
pub(crate) use self::golub_kahan::GolubKahan;
pub use self::lsmr::Lsmr;
pub use self::minres::Minres;
pub(crate) use self::options::{IterativeOptions, iterative_options};
pub(crate) use self::richardson::Richardson;
pub(crate) use self::solver::IterativeSolver;
pub(crate) use self::system::System;
