//! The stopping rule of the iterative solvers: restarts from the true residual, the estimate of the error, and the callback.

use std::fmt::Display;

use super::driver::{KrylovRun, Restartable};
use super::estimator::{ErrorEstimator, distances, lengths, relative};
use super::inverse_norm::InverseNorm;
use super::options::Settings;
use crate::prelude::*;
use crate::progress::Progress;
use crate::system::{OperatorSystem, length};

/// A run gives a reliable estimate of ‖H⁻¹‖ only after its residual has decreased by this factor.
const FALL: f64 = 1e-2;
/// A starting vector this much larger than the solution would hide the solution in its rounding errors.
const FARTHEST_START: f64 = 1e20;
/// A residual that has grown by this factor counts as divergence, because no digit of x could be recovered.
const DIVERGED: f64 = 1e25;

/// If rounding prevents x from meeting the tolerance, x is returned only if its error is below this.
const USABLE: f64 = 1e-3;

/// The iteration for one right-hand side. x and the residuals are scaled.
pub(crate) struct Run<'r, 's> {
    system: &'r mut OperatorSystem<'s>,
    method: &'r mut dyn Restartable,
    x: Vec<f64>,
    monitor: Monitor<'r>,
}

/// The progress of a run and the estimate of its error.
struct Monitor<'r> {
    settings: &'r Settings<'r>,
    estimator: ErrorEstimator,

    residual: f64,
    outcome: Outcome,
}

#[derive(Default)]
pub(crate) struct Outcome {
    /// x in the caller's units.
    pub x: Vec<f64>,
    pub error: f64,
    pub residual_norm: f64,
    pub iterations: usize,
    pub is_stopped: bool,
}

impl<'r, 's> Run<'r, 's> {
    /// Starts at the prior.
    pub fn new(
        system: &'r mut OperatorSystem<'s>,
        method: &'r mut dyn Restartable,
        settings: &'r Settings<'r>,
    ) -> Result<Self> {
        let x = system.within_bounds(system.prior.clone());
        let residual = finite(method.restart(system, &x)?)?;
        let estimator = ErrorEstimator::new(&x, residual);
        let error = f64::from(residual != 0.0);
        let monitor = Monitor {
            settings,
            estimator,
            residual,
            outcome: Outcome { x: x.clone(), error, ..Outcome::default() },
        };
        Ok(Self { system, method, x, monitor })
    }

    /// Moves to `start`, if its residual is smaller than that of the prior.
    pub fn warm(&mut self, start: impl Iterator<Item = f64>) -> Result<()> {
        let start =
            self.system.within_bounds(start.map(|value| scalbn(value, self.system.x_exponent)).collect());
        if self.monitor.outcome.error == 0.0 || length(&start) > FARTHEST_START {
            return Ok(());
        }
        let residual = self.method.restart(self.system, &start)?;
        if residual >= self.monitor.residual || residual.is_nan() {
            return self.method.restart(self.system, &self.x).map(drop);
        }
        (self.x, self.monitor.residual) = (start, residual);
        self.measure();
        Ok(())
    }

    /// Replaces the updated residual by the true one.
    fn restart(&mut self) -> Result<()> {
        self.monitor.residual = finite(self.method.restart(self.system, &self.x)?)?;
        self.monitor.estimator.correct(self.monitor.residual);
        Ok(())
    }

    fn measure(&mut self) {
        self.monitor.outcome.error =
            self.monitor.estimator.error(&self.x, self.monitor.residual, &self.system.scales);
    }

    /// Iterates until x meets the tolerance or stops improving, including along the eigenvector of the least eigenvalue
    /// of H.
    pub fn converge(mut self, tolerance: f64, inverse_norm: &mut InverseNorm) -> Result<Outcome> {
        let is_bounded =
            inverse_norm.bound(tolerance).map(|bound| self.monitor.estimator.raise(bound)).is_some();
        if self.monitor.residual != self.monitor.estimator.first_residual {
            self.measure();
        }
        self.monitor.report(self.system, &self.x);
        let is_solved = self.monitor.residual == 0.0 && self.system.misfit == 0.0;
        self.iterate(tolerance)?;
        if !(is_bounded || is_solved || self.monitor.outcome.is_stopped) {
            let magnification =
                inverse_norm.probed(self.system, self.method, self.monitor.settings, tolerance);
            let magnification =
                magnification.map_err(|error| self.monitor.with_iterate(self.system, &self.x, error))?;
            self.restart()?;
            if self.monitor.estimator.raise(magnification) {
                self.measure();
                self.iterate(tolerance)?;
            }
        }
        if self.monitor.outcome.is_stopped {
            self.mark_unverified(inverse_norm);
        } else if !is_solved && self.monitor.outcome.iterations > 0 {
            // A computed residual can be smaller than its own rounding error, which H⁻¹ magnifies too. The division by
            // 10 removes the safety factor in the estimate of ‖H⁻¹‖.
            let noise = self.system.residual_rounding(&self.x)? / 10.0;
            let floor = relative(
                self.monitor.estimator.magnification.map(|factor| factor * noise),
                lengths(&self.x, &self.system.scales),
            );
            self.monitor.outcome.error = self.monitor.outcome.error.max(floor);
            if floor > tolerance.max(USABLE) {
                return Err(self.stalled());
            }
        }
        if inverse_norm.is_ambiguous() {
            self.monitor.outcome.error = 1.0;
        }
        Ok(self.finish())
    }

    fn stalled(&self) -> Error {
        self.failure(format_args!(
            "stalls at an error of about {:.0e}: the problem is singular, or too ill conditioned for its precision",
            self.monitor.outcome.error
        )).needs_larger_lambda()
    }

    /// Raises the error estimate of an x that has not been verified to 1, or to the bound from the penalty if that is
    /// smaller.
    fn mark_unverified(&mut self, inverse_norm: &InverseNorm) {
        let bound =
            inverse_norm.bound(1.0).map_or(1.0, |bound| bound[0] * self.monitor.residual / length(&self.x));
        self.monitor.outcome.error = self.monitor.outcome.error.max(bound.min(1.0));
    }

    /// Iterates until a true residual shows that x meets the tolerance or has stopped improving.
    fn iterate(&mut self, tolerance: f64) -> Result<()> {
        let limit = self.monitor.settings.limit();
        // In this case y is orthogonal to the range of A to working precision, so x is the prior.
        if self.monitor.residual == self.monitor.estimator.first_residual
            && self.method.is_exhausted(self.monitor.residual, self.monitor.residual)
        {
            return Ok(());
        }
        while self.monitor.outcome.error > tolerance && !self.monitor.outcome.is_stopped {
            if self.monitor.outcome.iterations >= limit {
                return Err(self.failure(format_args!(
                    "did not converge in {limit} iterations: the error is about {:.0e}, and the tolerance is {tolerance:e}",
                    self.monitor.outcome.error
                )).with_remedies("raise `max_iterations`, `tolerance` or λ, or add a `preconditioner`", "raise `max_iterations` or `tolerance`, or give λ"));
            }
            let before = self.monitor.residual;
            let from = self.x.clone();
            let steps_before = self.monitor.outcome.iterations;
            let mut passes = 0;
            self.advance(limit, &mut |monitor, method| {
                // One more step shows whether a sudden drop of the residual has concealed an error along a small
                // eigenvalue.
                let is_near = monitor.outcome.error <= tolerance / 2.0 && monitor.residual <= FALL * before;
                passes = if is_near && !(steps_before == 0 && method.has_more_to_fit(tolerance)) {
                    passes + 1
                } else {
                    0
                };
                passes == 2
            })?;
            let has_fallen = self.monitor.residual <= FALL * before;
            let expected = self.monitor.outcome.error;
            self.restart()?;
            self.measure();
            let is_stalled =
                self.monitor.residual > 0.5 * before || self.monitor.outcome.iterations == steps_before;
            if is_stalled && self.monitor.outcome.iterations < limit && !self.monitor.outcome.is_stopped {
                // The residual is now only rounding error, so the last correction is a sample of the error that
                // rounding causes.
                let scales = &self.system.scales;
                let sampled =
                    10.0 * relative(distances(&self.x, &from, scales), lengths(&self.x, scales)) + expected;
                self.monitor.outcome.error =
                    self.monitor.outcome.error.min(if has_fallen { sampled } else { f64::MAX });
                if self.monitor.outcome.error <= tolerance.max(USABLE) {
                    break;
                }
                return Err(self.stalled());
            }
        }
        Ok(())
    }

    /// Takes `count` steps, or fewer if the recurrence is exhausted first.
    pub fn take(mut self, count: usize, inverse_norm: &mut InverseNorm) -> Result<Outcome> {
        let limit = self.monitor.settings.options.max_iterations.unwrap_or(count.min(1 << 24));
        self.monitor.report(self.system, &self.x);
        self.advance(count.min(limit), &mut |_, _| false)?;
        if self.monitor.outcome.iterations >= limit && limit < count {
            return Err(
                self.failure(format_args!("reached its limit of {limit} iterations; raise `max_iterations`"))
            );
        }
        let steps = (!self.monitor.outcome.is_stopped).then_some(self.monitor.outcome.iterations);
        let magnification =
            steps.map(|steps| inverse_norm.within(steps, self.system, self.method)).transpose()?.flatten();
        self.restart()?;
        self.monitor.estimator.raise(magnification.unwrap_or_default());
        self.measure();
        if magnification.is_none() {
            self.mark_unverified(inverse_norm);
        }
        Ok(self.finish())
    }

    /// Takes steps from the last restart until there have been `limit` in total, or until `has_converged` returns true.
    fn advance(
        &mut self,
        limit: usize,
        has_converged: &mut dyn FnMut(&Monitor<'_>, &dyn Restartable) -> bool,
    ) -> Result<()> {
        let monitor = &mut self.monitor;
        let mut run = KrylovRun::new(&mut *self.system, &mut *self.method, &mut self.x, monitor.residual);
        run.drive(limit - monitor.outcome.iterations, |run| {
            if run.steps == 0 {
                return Ok(monitor.outcome.is_stopped);
            }
            monitor.record_step(run.system, run.x, run.residual)?;
            Ok(monitor.outcome.is_stopped || has_converged(monitor, run.recurrence))
        })?;
        Ok(())
    }

    fn failure(&self, cause: impl Display) -> Error {
        self.monitor.failure(self.system, &self.x, cause)
    }

    fn finish(mut self) -> Outcome {
        self.monitor.show(self.system, &self.x);
        let residual_norm = scalbn(self.system.misfit, self.system.exponent - self.system.x_exponent);
        Outcome { residual_norm, ..self.monitor.outcome }
    }
}

impl Monitor<'_> {
    fn record_step(&mut self, system: &OperatorSystem<'_>, x: &[f64], residual: f64) -> Result<()> {
        self.residual = residual;
        self.outcome.iterations += 1;
        self.outcome.error = self.estimator.error(x, residual, &system.scales);
        finite(residual + if self.estimator.size.is_finite() { 0.0 } else { length(x) })?;
        if residual > DIVERGED * self.estimator.first_residual {
            return Err(self.failure(system, x, format_args!("diverges: {}", self.settings.divergence)));
        }
        self.report(system, x);
        Ok(())
    }

    fn show(&mut self, system: &OperatorSystem<'_>, x: &[f64]) {
        self.outcome.x.iter_mut().zip(x).for_each(|(shown, &x)| *shown = scalbn(x, -system.x_exponent));
    }

    fn report(&mut self, system: &OperatorSystem<'_>, x: &[f64]) {
        let Some(callback) = &self.settings.options.callback else { return };
        self.show(system, x);
        let e =
            system.matrix_exponent() / (1 + i32::from(system.is_preconditioned() && !system.is_equilibrated));
        self.outcome.is_stopped = callback.stops(&Progress {
            iteration: self.outcome.iterations,
            gradient_norm: scalbn(self.residual, e - system.x_exponent),
            error_estimate: self.outcome.error,
            value: None,
            lambda: None,
            x: &self.outcome.x,
            parts: system.problem.a().parts(),
        });
    }

    fn failure(&self, system: &OperatorSystem<'_>, x: &[f64], cause: impl Display) -> Error {
        self.with_iterate(system, x, unconverged!(None, "`{}` {cause}", self.settings.method))
    }

    fn with_iterate(&self, system: &OperatorSystem<'_>, x: &[f64], error: Error) -> Error {
        error.with_iterate(
            x.iter().map(|&x| scalbn(x, -system.x_exponent)).collect(),
            system.problem.a().parts(),
        )
    }
}

fn finite(size: f64) -> Result<f64> {
    if size.is_finite() { Ok(size) } else { Err(Error::out_of_range("the iteration overflowed")) }
}
