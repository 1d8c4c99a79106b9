//! The iterative method that a search over λ uses.

use super::conjugate_gradient::ConjugateGradient;
use super::driver::{IterativeMethod, Restartable};
use super::lsmr::Lsmr;
use crate::prelude::*;
use crate::system::OperatorSystem;

/// Returns a method that decreases the objective of `system`, whose matrix is assumed to be positive definite.
pub(crate) fn energy_minimizer(system: &mut OperatorSystem<'_>) -> Result<Box<dyn Restartable>> {
    system.check_hermitian("a choice of λ needs that; solve at one λ instead")?;
    if system.is_stacked() { Lsmr::new().begin(system) } else { ConjugateGradient::new().begin(system) }
}
