//! A λ for each term of a penalty, by Newton's method on their logarithms ρ (Wood 2011).

mod expansion;
mod jet;
mod kernels;
mod newton;
mod roots;
mod squares;

pub(crate) use self::jet::Jet;
pub(crate) use self::kernels::GroupKernels;
pub(crate) use self::newton::minimize_terms;
pub(crate) use self::roots::{TermRoots, check_size};
pub(crate) use self::squares::{TermRule, select_terms};
