//! The one matrix type, dense, sparse or an operator, and the checks on a caller's arrays.

mod centring;
pub(crate) mod check;
mod csr;
mod norms;
mod operand;
mod operator;
mod owned;
mod pattern;
mod product;
mod sparse;
mod typed;
mod view;

pub(crate) use self::csr::{Csr, Visit};
pub use self::operand::Operand;
pub use self::operator::{FnOperator, LinearOperator};
pub(crate) use self::owned::OwnedMatrix;
pub(crate) use self::pattern::Pattern;
#[cfg(feature = "serde")]
pub(crate) use self::product::MAX_SIDE;
pub(crate) use self::product::{Multiply, check_pairing};
pub(crate) use self::typed::{
    as_columns, coefficients, from_real, typed_array, typed_number, typed_vector, with_axes,
};
pub(crate) use self::view::{CACHED_ENTRIES, Matrix, Storage, erased};
