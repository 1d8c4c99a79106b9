//! The one loop of every Krylov method. It takes a system with its preconditioner, a recurrence and a stopping rule.

use crate::prelude::*;
use crate::solution::Method;
use crate::system::OperatorSystem;

/// A method's state between steps. Its residual is b − Hx, in the norm of the preconditioner.
pub(crate) trait Recurrence<S: ?Sized>: Send {
    /// Improves `x`, and returns the residual by recurrence, which rounding lets fall too far.
    fn step(&mut self, system: &mut S, x: &mut [f64]) -> Result<f64>;

    /// Whether more steps could only fit rounding errors. `first` is the residual at the start.
    fn is_exhausted(&self, residual: f64, first: f64) -> bool {
        residual <= f64::EPSILON * first
    }
}

pub(crate) struct KrylovRun<'r, S: ?Sized, R: ?Sized> {
    pub system: &'r mut S,
    pub recurrence: &'r mut R,
    pub x: &'r mut [f64],
    pub first_residual: f64,
    pub residual: f64,
    pub steps: usize,
}

impl<'r, S: ?Sized, R: Recurrence<S> + ?Sized> KrylovRun<'r, S, R> {
    /// For a `recurrence` that has begun at `x`, and found this `residual`.
    pub fn new(system: &'r mut S, recurrence: &'r mut R, x: &'r mut [f64], residual: f64) -> Self {
        Self { system, recurrence, x, first_residual: residual, residual, steps: 0 }
    }

    pub fn is_exhausted(&self) -> bool {
        self.recurrence.is_exhausted(self.residual, self.first_residual)
    }

    /// Takes steps until the rule `stops`, the recurrence is exhausted, or there have been `limit` of them. The rule is asked at
    /// the start and after each step. Returns whether it stopped the run.
    pub fn drive(&mut self, limit: usize, mut stops: impl FnMut(&mut Self) -> Result<bool>) -> Result<bool> {
        while !stops(self)? {
            if self.steps >= limit || self.is_exhausted() {
                return Ok(false);
            }
            self.residual = self.recurrence.step(self.system, self.x)?;
            self.steps += 1;
        }
        Ok(true)
    }
}

/// Whether a run that has `fallen` by one factor in so many `steps` would, at that pace, need more than `limit` to
/// fall by another.
pub(super) fn is_too_slow(steps: usize, fallen: f64, to_fall: f64, limit: usize) -> bool {
    steps as f64 * to_fall.ln() > limit as f64 * fallen.ln()
}

/// The recurrence of an iterative solver, which begins again from the true residual.
pub(crate) trait Restartable: for<'s> Recurrence<OperatorSystem<'s>> {
    /// Begins at `x`, and returns the true residual.
    fn restart(&mut self, system: &mut OperatorSystem<'_>, x: &[f64]) -> Result<f64>;

    /// Whether the method can tell, beyond its residual, that a weak direction may still hold a part of x.
    fn has_more_to_fit(&self, _tolerance: f64) -> bool {
        false
    }
}

/// One iterative method.
pub(crate) trait IterativeMethod: Send + Sync {
    const METHOD: Method;

    /// Refuses a problem that the method does not take.
    fn begin(&self, system: &mut OperatorSystem<'_>) -> Result<Box<dyn Restartable>>;

    /// The steps that the caller asked for, in place of a tolerance.
    fn steps(&self) -> Option<usize> {
        None
    }

    /// Why the residual would grow without bound, and the remedy.
    fn divergence(&self) -> &'static str {
        "the problem is singular at this λ; use another"
    }
}
