//! The penalty P(x) = xᵀMx, a sum of weighted terms.

mod differences;
mod form;
mod kinds;
mod owned;
mod public;
mod scaled;
mod standard;
mod sum;
mod term;

pub(crate) use self::differences::{Differences, Grid, difference_coefficients};
pub use self::kinds::Penalty;
pub(crate) use self::kinds::{Form, OwnedPenalty, OwnedTerm};
pub(crate) use self::scaled::ScaledPenalty;
pub(crate) use self::standard::StandardForm;
