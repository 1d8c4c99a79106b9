//! The one loop of the iterative solvers, and the decision when to stop.

use std::fmt::Display;

use super::vectors::{distance, length};
use super::{Settings, System};
use crate::error::{Error, Result};
use crate::kernel::scaling::times_power_of_two;
use crate::progress::Progress;

/// An x that rounding keeps from the tolerance is an answer only with an error below this.
const USABLE: f64 = 1e-3;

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

/// Turns residuals into errors. How far x has moved from an earlier point, over the residual there, is
/// how much H⁻¹ has been seen to magnify a residual.
struct Meter {
    earlier: Vec<f64>,
    earlier_residual: f64,
    magnification: f64,
    /// The residual at the prior.
    first_residual: f64,
}

impl Meter {
    fn error(&mut self, system: &System<'_>, x: &[f64], residual: f64) -> f64 {
        let seen = [(&self.earlier, self.earlier_residual), (&system.prior, self.first_residual)];
        self.magnification = seen
            .iter()
            .fold(self.magnification, |top, (from, residual)| top.max(distance(x, from) / residual));
        if residual <= 0.1 * self.earlier_residual {
            self.earlier.copy_from_slice(x);
            self.earlier_residual = residual;
        }
        match residual {
            0.0 => 0.0,
            _ if self.magnification == 0.0 => 1.0,
            _ => (10.0 * self.magnification * residual / length(x)).min(f64::MAX),
        }
    }
}

/// One right-hand side on its way. x and the residuals are scaled.
pub(super) struct Run<'r, 's> {
    system: &'r mut System<'s>,
    method: &'r mut dyn Recurrence,
    settings: &'r Settings<'r>,
    meter: Meter,
    x: Vec<f64>,
    /// x in the caller's units.
    shown: Vec<f64>,
    residual: f64,
    outcome: Outcome,
}

#[derive(Default)]
pub(super) struct Outcome {
    pub(super) x: Vec<f64>,
    pub(super) error: f64,
    pub(super) residual_norm: f64,
    pub(super) iterations: usize,
    pub(super) is_stopped: bool,
}

impl<'r, 's> Run<'r, 's> {
    /// From the prior.
    pub(super) fn new(
        system: &'r mut System<'s>,
        method: &'r mut dyn Recurrence,
        settings: &'r Settings<'r>,
    ) -> Result<Self> {
        let x = system.prior.clone();
        let residual = finite(method.restart(system, &x)?)?;
        let meter = Meter {
            earlier: x.clone(),
            earlier_residual: residual,
            magnification: 0.0,
            first_residual: residual,
        };
        let error = f64::from(residual != 0.0);
        Ok(Self {
            system,
            method,
            settings,
            meter,
            shown: x.clone(),
            x,
            residual,
            outcome: Outcome { error, ..Outcome::default() },
        })
    }

    /// Moves to `start`, if that is better than the prior. `least` is a lower bound on the caller's H, or 0.
    pub(super) fn warm(&mut self, start: impl Iterator<Item = f64>, least: f64) -> Result<()> {
        let start: Vec<f64> = start.map(|value| times_power_of_two(value, self.system.gain)).collect();
        let least = times_power_of_two(least, -self.system.matrix_exponent());
        // What the start holds along the weakest directions must not be lost in rounding.
        if self.outcome.error == 0.0 || length(&start) > 1e20 || (least > 0.0 && least < 1e-10) {
            return Ok(());
        }
        let residual = self.method.restart(self.system, &start)?;
        if residual >= self.residual || residual.is_nan() {
            return self.method.restart(self.system, &self.x).map(drop);
        }
        if least > 0.0 {
            self.system.residual(&start, &mut self.shown)?;
            self.meter.magnification = (length(&self.shown) / residual / least / 10.0).max(0.0);
        }
        self.meter.earlier.copy_from_slice(&start);
        (self.x, self.residual, self.meter.earlier_residual) = (start, residual, residual);
        self.outcome.error = self.meter.error(self.system, &self.x, residual);
        Ok(())
    }

    /// Iterates until a true residual shows that x meets the tolerance, or can come no nearer.
    pub(super) fn converge(mut self, tolerance: f64) -> Result<Outcome> {
        let limit = self.settings.limit();
        self.report();
        // Then y is orthogonal to A as far as can be told, and x is the prior.
        if self.residual == self.meter.first_residual
            && self.method.is_exhausted(self.residual, self.residual)
        {
            return Ok(self.finish());
        }
        while self.outcome.error > tolerance && !self.outcome.is_stopped {
            if self.outcome.iterations >= limit {
                return Err(self.failure(format_args!(
                    "did not converge in {limit} iterations: the error is about {:.0e}, and the tolerance is {tolerance:e}; raise `max_iterations`, `tolerance` or λ, or add a `preconditioner`",
                    self.outcome.error
                )));
            }
            let (before, from) = (self.residual, self.x.clone());
            let (mut passes, steps_before) = (0, self.outcome.iterations);
            let is_first = steps_before == 0;
            while passes < 2 && self.outcome.iterations < limit && self.step(before)? {
                // One more step shows whether a sudden fall has left a weak direction unseen.
                let is_near = self.outcome.error <= tolerance / 2.0 && self.residual <= 1e-2 * before;
                passes = if is_near && !(is_first && self.method.has_more_to_fit(tolerance)) {
                    passes + 1
                } else {
                    0
                };
            }
            let (has_fallen, expected) = (self.residual <= 1e-2 * before, self.outcome.error);
            self.residual = finite(self.method.restart(self.system, &self.x)?)?;
            self.outcome.error = self.meter.error(self.system, &self.x, self.residual);
            let is_stalled = self.residual > 0.5 * before || self.outcome.iterations == steps_before;
            if is_stalled && self.outcome.iterations < limit && !self.outcome.is_stopped {
                // The residual is only rounding now, and the last correction was a sample of its effect.
                let sampled = 10.0 * distance(&self.x, &from) / length(&self.x) + expected;
                self.outcome.error = self.outcome.error.min(if has_fallen { sampled } else { f64::MAX });
                if self.outcome.error <= tolerance.max(USABLE) {
                    break;
                }
                return Err(self.failure(format_args!(
                    "stalls at an error of about {:.0e}: the problem is singular, or too ill conditioned for its precision; use a larger λ",
                    self.outcome.error
                )));
            }
        }
        Ok(self.finish())
    }

    /// Takes `count` steps, or as many as change anything.
    pub(super) fn take(mut self, count: usize) -> Result<Outcome> {
        let (first, limit) = (self.residual, self.settings.max_iterations.unwrap_or(count.min(1 << 24)));
        self.report();
        while self.outcome.iterations < count && self.step(first)? {
            if self.outcome.iterations >= limit && limit < count {
                return Err(self.failure(format_args!(
                    "reached its limit of {limit} iterations; raise `max_iterations`"
                )));
            }
        }
        self.method.restart(self.system, &self.x)?;
        Ok(self.finish())
    }

    /// `false` if no step was taken. `first` is the residual at the last restart.
    fn step(&mut self, first: f64) -> Result<bool> {
        if self.outcome.is_stopped || self.method.is_exhausted(self.residual, first) {
            return Ok(false);
        }
        self.residual = self.method.step(self.system, &mut self.x)?;
        self.outcome.iterations += 1;
        finite(self.residual + length(&self.x))?;
        if self.residual > 1e25 * self.meter.first_residual {
            let advice = self.settings.divergence;
            return Err(self.failure(format_args!("diverges: {advice}")));
        }
        self.outcome.error = self.meter.error(self.system, &self.x, self.residual);
        self.report();
        Ok(true)
    }

    fn show(&mut self) {
        let gain = self.system.gain;
        self.shown.iter_mut().zip(&self.x).for_each(|(shown, &x)| *shown = times_power_of_two(x, -gain));
    }

    fn report(&mut self) {
        let Some(callback) = &self.settings.callback else { return };
        self.show();
        let e = self.system.matrix_exponent() / (1 + i32::from(self.system.is_preconditioned()));
        self.outcome.is_stopped = callback.stops(&Progress {
            iteration: self.outcome.iterations,
            gradient_norm: times_power_of_two(self.residual, e - self.system.gain),
            error_estimate: self.outcome.error,
            value: None,
            x: &self.shown,
            parts: self.settings.parts,
        });
    }

    fn failure(&self, cause: impl Display) -> Error {
        let x = self.x.iter().map(|&x| times_power_of_two(x, -self.system.gain)).collect();
        Error::unconverged(format_args!("`{}` {cause}", self.settings.method), x, self.settings.parts)
    }

    fn finish(mut self) -> Outcome {
        self.show();
        let residual_norm = times_power_of_two(self.system.misfit, self.system.exponent - self.system.gain);
        Outcome { x: self.shown, residual_norm, ..self.outcome }
    }
}

fn finite(size: f64) -> Result<f64> {
    if size.is_finite() { Ok(size) } else { Err(Error::out_of_range("the iteration overflowed")) }
}
