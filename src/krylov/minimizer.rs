//! The iteration that serves a search over λ.

use super::conjugate_gradient::ConjugateGradient;
use super::driver::{IterativeMethod, Restartable};
use super::lsmr::Lsmr;
use crate::prelude::*;
use crate::system::OperatorSystem;

/// The method that lowers the objective of `system`, whose matrix is taken to be positive definite.
pub(crate) fn energy_minimizer(system: &mut OperatorSystem<'_>) -> Result<Box<dyn Restartable>> {
    system.check_hermitian("a choice of λ needs that; solve at one λ instead")?;
    if system.is_stacked() { Lsmr::new().begin(system) } else { ConjugateGradient::new().begin(system) }
}
