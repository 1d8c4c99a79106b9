//! The Gaussian posterior for which the regularised solution is the mean.

mod banded;
mod evidence;
mod kernel;
mod marginals;
mod public;
mod regression;
mod root;

pub use self::public::Posterior;
pub(crate) use self::root::{InverseRoot, infinite_variance};
