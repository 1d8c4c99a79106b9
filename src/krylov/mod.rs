//! The iterative methods, which need only products with vectors.

mod bicgstab;
mod coarsening;
mod conjugate_gradient;
mod correction;
mod driver;
mod estimator;
mod golub_kahan;
mod inverse_norm;
mod lsmr;
mod minimizer;
mod minres;
mod multigrid;
mod options;
mod refined;
mod refined_shifted;
mod richardson;
mod run;
mod solver;
mod subspace;
mod survey;
mod truncated;

pub(crate) use self::bicgstab::BicgstabInverse;
pub use self::conjugate_gradient::ConjugateGradient;
pub(crate) use self::driver::{IterativeMethod, KrylovRun, Recurrence, Restartable};
pub use self::lsmr::Lsmr;
pub(crate) use self::minimizer::energy_minimizer;
pub use self::minres::Minres;
pub(crate) use self::multigrid::Multigrid;
pub(crate) use self::options::{DEFAULT_LIMIT, iterative_options};
pub(crate) use self::refined::{Guess, RefinedIteration};
pub(crate) use self::refined_shifted::ShiftedIteration;
pub(crate) use self::richardson::Richardson;
pub(crate) use self::solver::IterativeSolver;
pub(crate) use self::subspace::Subspace;
pub(crate) use self::survey::{FLAT_ROUNDINGS, Survey, Weakest};
pub(crate) use self::truncated::TruncatedStep;
