//! One direct method in each file. Each makes a factor, for refinement to use.

mod active_set;
mod attempt;
mod bounded;
pub(crate) mod cholesky;
mod dual_newton;
pub(crate) mod eigen_shift;
mod low_rank;
pub(crate) mod lu;
mod minimum_norm;
mod modal;
mod neumann;
pub(crate) mod pseudoinverse;
pub(crate) mod qr;
mod single;
mod small;
#[cfg(feature = "sparse")]
pub(crate) mod sparse;
pub(crate) mod svd;
pub(crate) mod wide;

pub(crate) use self::attempt::{Attempt, Factored, PencilCache};
pub use self::cholesky::Cholesky;
pub(crate) use self::dual_newton::NEGLIGIBLE_MODE;
pub use self::eigen_shift::EigenShift;
pub(crate) use self::low_rank::{solve_modes_in_bounds, solve_wide_in_bounds};
pub use self::lu::Lu;
pub(crate) use self::neumann::DenseSeries;
pub use self::qr::Qr;
pub(crate) use self::single::{in_single_precision, with_single_gram};
pub(crate) use self::small::{SmallProblem, is_small, solve_small};
pub use self::svd::Svd;
