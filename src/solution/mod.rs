//! What comes back from a solve, and from a choice of λ.

mod answer;
mod selection;

pub(crate) use self::answer::{Answer, Report};
pub use self::answer::{Method, Solution};
pub use self::selection::{CriterionKind, Optimum, Selection};
