//! The iterative methods, which need only products with vectors.

mod conjugate_gradient;
mod correction;
mod estimator;
mod golub_kahan;
mod inverse_norm;
mod lsmr;
mod minimizer;
mod minres;
mod normal_product;
mod options;
mod product;
mod projectable;
mod projected;
mod recurrence;
mod refined;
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
pub(crate) use self::refined::{Guess, RefinedIteration};
pub(crate) use self::richardson::Richardson;
pub(crate) use self::solver::IterativeSolver;
pub(crate) use self::subspace::Subspace;
pub(crate) use self::system::System;
