//! A λ for each term of a penalty, by Newton's method on their logarithms ρ (Wood 2011).

mod expansion;
mod kernels;
mod newton;
mod roots;
mod rule;
mod sparse;
mod squares;

pub(crate) use self::kernels::ColumnGroups;
pub(crate) use self::newton::{Start, TermMinimum, TermSearch};
pub(crate) use self::roots::{TermRoots, check_size};
pub(crate) use self::rule::TermRule;
pub(crate) use self::sparse::{check_reach, has_dense_fallback, sparse_normal, sparse_start};
pub(crate) use self::squares::select_terms;
