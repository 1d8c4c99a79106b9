//! One direct method in each file. Each makes a factor, for refinement to use.

mod attempt;
pub(crate) mod banded;
pub(crate) mod cholesky;
pub(crate) mod cholesky_qr;
pub(crate) mod eigen_shift;
pub(crate) mod lu;
mod minimum_norm;
mod modal;
mod neumann;
pub(crate) mod pseudoinverse;
pub(crate) mod qr;
mod selected;
mod single;
mod small;
pub(crate) mod sparse;
pub(crate) mod svd;
pub(crate) mod wide;
mod woodbury;

pub(crate) use self::attempt::{Attempt, Factored, PencilCache};
pub use self::cholesky::Cholesky;
pub use self::eigen_shift::EigenShift;
pub use self::lu::Lu;
pub(crate) use self::neumann::DenseSeries;
pub use self::qr::Qr;
pub(crate) use self::selected::{FactorLimits, SelectedFactor, SparseNormal};
pub(crate) use self::single::{in_single_precision, with_single_gram};
pub(crate) use self::small::{SmallProblem, solve_small};
pub use self::svd::Svd;
