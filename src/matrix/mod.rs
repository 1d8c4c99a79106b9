//! The one matrix type, dense, sparse or an operator, and the checks on a caller's arrays.

mod centring;
pub(crate) mod check;
mod csr;
mod exact;
mod grid;
mod norms;
mod operand;
mod operator;
mod owned;
mod pattern;
mod product;
mod sparse;
mod structure;
mod vectors;
mod view;
mod words;

pub(crate) use self::csr::{Csr, Visit};
pub(crate) use self::exact::ExactEntries;
pub(crate) use self::grid::{GridShape, describe_axes, grid_points, grid_shape};
pub use self::operand::Operand;
pub use self::operator::{FnOperator, LinearOperator};
pub(crate) use self::owned::OwnedMatrix;
pub(crate) use self::pattern::{Pattern, for_each_lower, real_block};
#[cfg(feature = "serde")]
pub(crate) use self::product::MAX_SIDE;
pub(crate) use self::product::{Multiply, check_pairing, check_sides};
#[cfg(feature = "fft")]
pub(crate) use self::structure::GridBasis;
pub(crate) use self::structure::{MarginInverse, Modes, MultiplyTwice, SingularSide, Structure};
pub(crate) use self::vectors::{as_columns, coefficients};
pub(crate) use self::view::{CACHED_ENTRIES, Matrix, Storage};
