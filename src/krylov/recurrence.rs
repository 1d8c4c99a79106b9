//! What the one loop asks of an iterative method.

use super::system::System;
use crate::prelude::*;
use crate::solution::Method;

/// A method's state between steps. Its residual is b − Hx, in the norm of the preconditioner.
pub(crate) trait Recurrence: Send {
    /// Begins at `x`, and returns the true residual.
    fn restart(&mut self, system: &mut System<'_>, x: &[f64]) -> Result<f64>;

    /// Improves `x`, and returns the residual by recurrence, which rounding lets fall too far.
    fn step(&mut self, system: &mut System<'_>, x: &mut [f64]) -> Result<f64>;

    /// Whether more steps could only fit rounding errors. `first` is the residual at the restart.
    fn is_exhausted(&self, residual: f64, first: f64) -> bool {
        residual <= f64::EPSILON * first
    }

    /// Whether the method can tell, beyond its residual, that a weak direction may still hold a part of x.
    fn has_more_to_fit(&self, _tolerance: f64) -> bool {
        false
    }
}

/// One iterative method.
pub(crate) trait IterativeMethod: Send + Sync {
    const METHOD: Method;

    /// Refuses a problem that the method does not take.
    fn begin(&self, system: &mut System<'_>) -> Result<Box<dyn Recurrence>>;

    /// The steps that the caller asked for, in place of a tolerance.
    fn steps(&self) -> Option<usize> {
        None
    }

    /// Why the residual would grow without bound, and the remedy.
    fn divergence(&self) -> &'static str {
        "the problem is singular at this λ; use another"
    }
}
