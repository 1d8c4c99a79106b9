//! The iterative methods, which need only products with vectors.

mod conjugate_gradient;
mod estimator;
mod golub_kahan;
mod inverse_norm;
mod lsmr;
mod minimizer;
mod minres;
mod options;
mod product;
mod projectable;
mod projected;
mod recurrence;
mod richardson;
mod run;
mod scales;
mod solver;
mod subspace;
mod system;
mod vectors;

pub use self::conjugate_gradient::ConjugateGradient;
pub use self::lsmr::Lsmr;
pub(crate) use self::minimizer::energy_minimizer;
pub use self::minres::Minres;
pub(crate) use self::options::{DEFAULT_LIMIT, IterativeOptions, iterative_options};
pub(crate) use self::product::Product;
pub(crate) use self::projected::ProjectedGradients;
pub(crate) use self::recurrence::Recurrence;
pub(crate) use self::richardson::Richardson;
pub(crate) use self::solver::IterativeSolver;
pub(crate) use self::subspace::Subspace;
pub(crate) use self::system::System;
