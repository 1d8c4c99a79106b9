//! The one loop of the iterative solvers, and the decision when to stop.

use std::fmt::Display;

use super::estimator::{ErrorEstimator, distances, lengths, relative};
use super::inverse_norm::InverseNorm;
use super::options::Settings;
use super::recurrence::Recurrence;
use super::system::System;
use super::vectors::length;
use crate::prelude::*;
use crate::progress::Progress;

/// A run shows ‖H⁻¹‖ only once its residual has fallen by this.
const FALL: f64 = 1e-2;
/// A start this much larger than the answer would swamp it in rounding.
const FARTHEST_START: f64 = 1e20;
/// A residual that has grown this much will not come back with any digit.
const DIVERGED: f64 = 1e25;

/// An x that rounding keeps from the tolerance is an answer only with an error below this.
const USABLE: f64 = 1e-3;

/// One right-hand side on its way. x and the residuals are scaled.
pub(crate) struct Run<'r, 's> {
    system: &'r mut System<'s>,
    method: &'r mut dyn Recurrence,
    settings: &'r Settings<'r>,
    estimator: ErrorEstimator,
    x: Vec<f64>,
    /// x in the caller's units.
    shown: Vec<f64>,
    residual: f64,
    outcome: Outcome,
}

#[derive(Default)]
pub(crate) struct Outcome {
    pub x: Vec<f64>,
    pub error: f64,
    pub residual_norm: f64,
    pub iterations: usize,
    pub is_stopped: bool,
}

impl<'r, 's> Run<'r, 's> {
    /// From the prior.
    pub fn new(
        system: &'r mut System<'s>,
        method: &'r mut dyn Recurrence,
        settings: &'r Settings<'r>,
    ) -> Result<Self> {
        let x = system.within_bounds(system.prior.clone());
        let residual = finite(method.restart(system, &x)?)?;
        let estimator = ErrorEstimator::new(&x, residual);
        let error = f64::from(residual != 0.0);
        Ok(Self {
            system,
            method,
            settings,
            estimator,
            shown: x.clone(),
            x,
            residual,
            outcome: Outcome { error, ..Outcome::default() },
        })
    }

    /// Moves to `start`, if that is better than the prior.
    pub fn warm(&mut self, start: impl Iterator<Item = f64>) -> Result<()> {
        let start =
            self.system.within_bounds(start.map(|value| scalbn(value, self.system.x_exponent)).collect());
        if self.outcome.error == 0.0 || length(&start) > FARTHEST_START {
            return Ok(());
        }
        let residual = self.method.restart(self.system, &start)?;
        if residual >= self.residual || residual.is_nan() {
            return self.method.restart(self.system, &self.x).map(drop);
        }
        (self.x, self.residual) = (start, residual);
        self.measure();
        Ok(())
    }

    /// Replaces the residual by the true one.
    fn restart(&mut self) -> Result<()> {
        self.residual = finite(self.method.restart(self.system, &self.x)?)?;
        self.estimator.correct(self.residual);
        Ok(())
    }

    fn measure(&mut self) {
        self.outcome.error = self.estimator.error(&self.x, self.residual, &self.system.scales);
    }

    /// Iterates until x meets the tolerance, or can come no nearer, also along the weakest direction of H.
    pub fn converge(mut self, tolerance: f64, inverse_norm: &mut InverseNorm) -> Result<Outcome> {
        let is_bounded = inverse_norm.bound(tolerance).map(|bound| self.estimator.raise(bound)).is_some();
        if self.residual != self.estimator.first_residual() {
            self.measure();
        }
        self.report();
        let is_solved = self.residual == 0.0 && self.system.misfit == 0.0;
        self.iterate(tolerance)?;
        if !(is_bounded || is_solved || self.outcome.is_stopped) {
            let magnification = inverse_norm.probed(self.system, self.method, self.settings, tolerance);
            let magnification = magnification.map_err(|error| self.with_iterate(error))?;
            self.restart()?;
            if self.estimator.raise(magnification) {
                self.measure();
                self.iterate(tolerance)?;
            }
        }
        if self.outcome.is_stopped {
            self.doubt(inverse_norm);
        } else if !is_solved && self.outcome.iterations > 0 {
            // A computed residual can be smaller than its own rounding, which H⁻¹ magnifies all the same. The
            // margin of the magnification is not wanted here.
            let noise = self.system.residual_rounding(&self.x)? / 10.0;
            let floor = relative(
                self.estimator.magnification.map(|factor| factor * noise),
                lengths(&self.x, &self.system.scales),
            );
            self.outcome.error = self.outcome.error.max(floor);
            if floor > tolerance.max(USABLE) {
                return Err(self.stalled());
            }
        }
        if inverse_norm.is_ambiguous() {
            self.outcome.error = 1.0;
        }
        Ok(self.finish())
    }

    fn stalled(&self) -> Error {
        self.failure(format_args!(
            "stalls at an error of about {:.0e}: the problem is singular, or too ill conditioned for its precision",
            self.outcome.error
        )).needs_larger_lambda()
    }

    /// For an x that nothing has vouched for. Its error is at most about 1, or what the penalty allows.
    fn doubt(&mut self, inverse_norm: &InverseNorm) {
        let bound = inverse_norm.bound(1.0).map_or(1.0, |bound| bound[0] * self.residual / length(&self.x));
        self.outcome.error = self.outcome.error.max(bound.min(1.0));
    }

    /// Goes on until a true residual shows that x meets the tolerance, or can come no nearer.
    fn iterate(&mut self, tolerance: f64) -> Result<()> {
        let limit = self.settings.limit();
        // Then y is orthogonal to A as far as can be told, and x is the prior.
        if self.residual == self.estimator.first_residual()
            && self.method.is_exhausted(self.residual, self.residual)
        {
            return Ok(());
        }
        while self.outcome.error > tolerance && !self.outcome.is_stopped {
            if self.outcome.iterations >= limit {
                return Err(self.failure(format_args!(
                    "did not converge in {limit} iterations: the error is about {:.0e}, and the tolerance is {tolerance:e}",
                    self.outcome.error
                )).with_remedies("raise `max_iterations`, `tolerance` or λ, or add a `preconditioner`", "raise `max_iterations` or `tolerance`, or give λ"));
            }
            let (before, from) = (self.residual, self.x.clone());
            let (mut passes, steps_before) = (0, self.outcome.iterations);
            let is_first = steps_before == 0;
            while passes < 2 && self.outcome.iterations < limit && self.step(before)? {
                // One more step shows whether a sudden fall has left a weak direction unseen.
                let is_near = self.outcome.error <= tolerance / 2.0 && self.residual <= FALL * before;
                passes = if is_near && !(is_first && self.method.has_more_to_fit(tolerance)) {
                    passes + 1
                } else {
                    0
                };
            }
            let (has_fallen, expected) = (self.residual <= FALL * before, self.outcome.error);
            self.restart()?;
            self.measure();
            let is_stalled = self.residual > 0.5 * before || self.outcome.iterations == steps_before;
            if is_stalled && self.outcome.iterations < limit && !self.outcome.is_stopped {
                // The residual is only rounding now, and the last correction was a sample of its effect.
                let scales = &self.system.scales;
                let sampled =
                    10.0 * relative(distances(&self.x, &from, scales), lengths(&self.x, scales)) + expected;
                self.outcome.error = self.outcome.error.min(if has_fallen { sampled } else { f64::MAX });
                if self.outcome.error <= tolerance.max(USABLE) {
                    break;
                }
                return Err(self.stalled());
            }
        }
        Ok(())
    }

    /// Takes `count` steps, or as many as change anything.
    pub fn take(mut self, count: usize, inverse_norm: &mut InverseNorm) -> Result<Outcome> {
        let (first, limit) =
            (self.residual, self.settings.options.max_iterations.unwrap_or(count.min(1 << 24)));
        self.report();
        while self.outcome.iterations < count && self.step(first)? {
            if self.outcome.iterations >= limit && limit < count {
                return Err(self.failure(format_args!(
                    "reached its limit of {limit} iterations; raise `max_iterations`"
                )));
            }
        }
        let steps = (!self.outcome.is_stopped).then_some(self.outcome.iterations);
        let magnification =
            steps.map(|steps| inverse_norm.within(steps, self.system, self.method)).transpose()?.flatten();
        self.restart()?;
        self.estimator.raise(magnification.unwrap_or_default());
        self.measure();
        if magnification.is_none() {
            self.doubt(inverse_norm);
        }
        Ok(self.finish())
    }

    /// `false` if no step was taken. `first` is the residual at the last restart.
    fn step(&mut self, first: f64) -> Result<bool> {
        if self.outcome.is_stopped || self.method.is_exhausted(self.residual, first) {
            return Ok(false);
        }
        self.residual = self.method.step(self.system, &mut self.x)?;
        self.outcome.iterations += 1;
        self.measure();
        finite(self.residual + if self.estimator.size.is_finite() { 0.0 } else { length(&self.x) })?;
        if self.residual > DIVERGED * self.estimator.first_residual() {
            let advice = self.settings.divergence;
            return Err(self.failure(format_args!("diverges: {advice}")));
        }
        self.report();
        Ok(true)
    }

    fn show(&mut self) {
        let x_exponent = self.system.x_exponent;
        self.shown.iter_mut().zip(&self.x).for_each(|(shown, &x)| *shown = scalbn(x, -x_exponent));
    }

    fn report(&mut self) {
        let Some(callback) = &self.settings.options.callback else { return };
        self.show();
        let e = self.system.matrix_exponent()
            / (1 + i32::from(self.system.is_preconditioned() && !self.system.is_equilibrated));
        self.outcome.is_stopped = callback.stops(&Progress {
            iteration: self.outcome.iterations,
            gradient_norm: scalbn(self.residual, e - self.system.x_exponent),
            error_estimate: self.outcome.error,
            value: None,
            x: &self.shown,
            parts: self.settings.parts,
        });
    }

    fn failure(&self, cause: impl Display) -> Error {
        let kind = ErrorKind::NoConvergence { suggested_lambda: None };
        self.with_iterate(Error::new(kind, format_args!("`{}` {cause}", self.settings.method)))
    }

    fn with_iterate(&self, error: Error) -> Error {
        let x = self.x.iter().map(|&x| scalbn(x, -self.system.x_exponent)).collect();
        error.with_iterate(x, self.settings.parts)
    }

    fn finish(mut self) -> Outcome {
        self.show();
        let residual_norm = scalbn(self.system.misfit, self.system.exponent - self.system.x_exponent);
        Outcome { x: self.shown, residual_norm, ..self.outcome }
    }
}

fn finite(size: f64) -> Result<f64> {
    if size.is_finite() { Ok(size) } else { Err(Error::out_of_range("the iteration overflowed")) }
}
