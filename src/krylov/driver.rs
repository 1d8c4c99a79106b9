//! The loop that every Krylov method shares. It takes a system with its preconditioner, a recurrence and a stopping
//! rule.

use crate::prelude::*;
use crate::solution::Method;
use crate::system::OperatorSystem;

/// A method's state between steps. Its residual is b − Hx, in the norm of the preconditioner.
pub(crate) trait Recurrence<S: ?Sized>: Send {
    /// Improves `x`, and returns the norm of the updated residual. Because of rounding, that can be far below the true
    /// residual.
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
    /// `recurrence` must have been started at `x`, where the norm of its residual is `residual`.
    pub fn new(system: &'r mut S, recurrence: &'r mut R, x: &'r mut [f64], residual: f64) -> Self {
        Self { system, recurrence, x, first_residual: residual, residual, steps: 0 }
    }

    pub fn is_exhausted(&self) -> bool {
        self.recurrence.is_exhausted(self.residual, self.first_residual)
    }

    /// Takes steps until `stops` returns true, the recurrence is exhausted, or `limit` steps have been taken. `stops`
    /// is called at the start and after each step. Returns whether it ended the run.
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

/// Whether a run whose residual has decreased by the factor `fallen` in `steps` steps would, at the same rate, need
/// more than `limit` steps to decrease by the factor `to_fall`.
pub(super) fn is_too_slow(steps: usize, fallen: f64, to_fall: f64, limit: usize) -> bool {
    steps as f64 * to_fall.ln() > limit as f64 * fallen.ln()
}

/// The recurrence of an iterative solver, which can restart from the true residual.
pub(crate) trait Restartable: for<'s> Recurrence<OperatorSystem<'s>> {
    /// Restarts at `x`, and returns the norm of the true residual.
    fn restart(&mut self, system: &mut OperatorSystem<'_>, x: &[f64]) -> Result<f64>;

    /// Whether the method has evidence, apart from its residual, that x still lacks a component along a small singular
    /// value.
    fn has_more_to_fit(&self, _tolerance: f64) -> bool {
        false
    }
}

/// One iterative method.
pub(crate) trait IterativeMethod: Send + Sync {
    const METHOD: Method;

    /// Returns a new recurrence, or an error if the method does not apply to the problem.
    fn begin(&self, system: &mut OperatorSystem<'_>) -> Result<Box<dyn Restartable>>;

    /// Returns the number of steps, if the caller gave that in place of a tolerance.
    fn steps(&self) -> Option<usize> {
        None
    }

    /// Returns the cause of a residual that grows without bound, and the remedy.
    fn divergence(&self) -> &'static str {
        "the problem is singular at this λ; use another"
    }
}
