//! What vouches for ‖H⁻¹‖: the least entry of a diagonal penalty, or a [probe](super::probe).

use super::estimator::Norms;
use super::options::Settings;
use super::probe::{ProbeResult, probe};
use super::recurrence::Recurrence;
use super::system::System;
use crate::backend::RANK_THRESHOLD;
use crate::error::{Error, ErrorKind, Result};
use crate::numeric::times_power_of_two;
use crate::penalty::Form;
use crate::problem::RealProblem;
use crate::solution::Method;

/// A penalty below this share of H is too faint to take back what a start holds along a null vector of A.
const FAINT: f64 = 1e-10;

/// A partial sum may spend this many steps on its probe, however few its own.
const SHORT_PROBE: usize = 200;

/// It serves all right-hand sides.
pub(crate) struct InverseNorm {
    /// A lower bound on the scaled H, or 0.
    least: f64,
    lambda: f64,
    is_least_squares: bool,
    /// Whether x stays in the row space of A, as for `Lsmr` on ‖x‖² without a preconditioner or a start.
    keeps_row_space: bool,
    is_preconditioned: bool,
    /// For the whole problem, and for the data alone.
    probed: [Option<ProbeResult>; 2],
}

impl InverseNorm {
    pub(crate) fn new(task: &RealProblem<'_>, lambda: f64, system: &System<'_>, method: Method) -> Self {
        let penalty = if let RealProblem::Regression(problem) = task { Some(problem.penalty) } else { None };
        let least = match penalty {
            Some(Form::Identity) => lambda,
            Some(Form::Diagonal(d)) => lambda * d.range().0,
            _ => 0.0,
        };
        let is_preconditioned = system.is_preconditioned();
        Self {
            least: times_power_of_two(least, -system.matrix_exponent()),
            lambda,
            is_least_squares: penalty.is_some(),
            keeps_row_space: method == Method::Lsmr
                && matches!(penalty, Some(Form::Identity))
                && !is_preconditioned,
            is_preconditioned,
            probed: [None; 2],
        }
    }

    /// Whether a start can be used without moving the answer.
    pub(crate) fn admits_start(&self) -> bool {
        !(self.is_least_squares && (self.lambda == 0.0 || (self.least > 0.0 && self.least < FAINT)))
    }

    /// The penalty's bound, if rounding lets the residual fall far enough for it to prove the `tolerance`.
    pub(crate) fn bound(&self, tolerance: f64) -> Option<Norms> {
        (!self.is_preconditioned && self.least * tolerance >= 100.0 * f64::EPSILON)
            .then(|| [self.least.recip(), 0.0])
    }

    /// Whether A and the penalty were found to share a null vector, so that x is one of many minimisers.
    pub(crate) fn is_ambiguous(&self) -> bool {
        self.is_least_squares
            && self.usable_least() == 0.0
            && matches!(self.probed[0], Some(ProbeResult::Singular(_)))
    }

    /// The lower bound in the norm that the method measures residuals in.
    fn usable_least(&self) -> f64 {
        if self.is_preconditioned { 0.0 } else { self.least }
    }

    /// For a partial sum of this many `steps`, which need not converge.
    pub(crate) fn within(
        &mut self,
        steps: usize,
        system: &mut System<'_>,
        method: &mut dyn Recurrence,
    ) -> Result<Option<Norms>> {
        let probed = self.probed[0]
            .map_or_else(|| probe(system, method, steps.max(SHORT_PROBE), self.usable_least(), false), Ok)?;
        Ok(if let ProbeResult::Regular(magnification) = self.probed[0].insert(probed) {
            Some(*magnification)
        } else {
            None
        })
    }

    /// For a run that has converged as far as it can see.
    pub(crate) fn probed(
        &mut self,
        system: &mut System<'_>,
        method: &mut dyn Recurrence,
        settings: &Settings<'_>,
        tolerance: f64,
    ) -> Result<Norms> {
        // Rounding can give a null vector of A a singular value of ε, and so give x a part of ε‖r‖/λ.
        let misfit = system.relative_misfit();
        let is_harmless =
            self.lambda == 0.0 || misfit <= RANK_THRESHOLD || f64::EPSILON * misfit <= tolerance * self.least;
        let only_data = self.keeps_row_space && !self.admits_start() && is_harmless;
        let (slot, least) = (usize::from(only_data), self.usable_least());
        let probed = self.probed[slot]
            .map_or_else(|| probe(system, method, settings.probe_limit(), least, only_data), Ok)?;
        // A null vector is believed only if neither the units of x nor a faint penalty can be mistaken for one.
        // `Lsmr` does not square them.
        let spread = if settings.method == Method::Lsmr { 1e8 } else { 1e3 };
        let is_null = system.remaining_spread() <= spread
            && if self.lambda == 0.0 {
                !self.is_least_squares
            } else {
                least == 0.0 && system.penalty_share >= 1e-8
            };
        let name = settings.method;
        match *self.probed[slot].insert(probed) {
            ProbeResult::Regular(magnification) => Ok(magnification),
            ProbeResult::Singular(magnification)
                if is_null || (only_data && system.remaining_spread() <= spread) =>
            {
                Ok(magnification)
            }
            _ if least > 0.0 => Ok([least.recip(); 2]),
            ProbeResult::Singular(_) if self.lambda == 0.0 && self.is_least_squares => Err(Error::new(
                ErrorKind::IllConditioned { suggested_lambda: None },
                "at `lambda` = 0 `a` has a null vector, or nearly so, and this iteration cannot choose among the minimisers; use λ > 0",
            )),
            ProbeResult::Singular(_) => Err(Error::new(
                ErrorKind::IllConditioned { suggested_lambda: None },
                format_args!(
                    "at `lambda` = {:?} the problem is singular, or too ill conditioned for `{name}` to find all of x; use a larger λ",
                    self.lambda
                ),
            )),
            ProbeResult::Unknown => Err(Error::new(
                ErrorKind::NoConvergence { suggested_lambda: None },
                format_args!(
                    "`{name}` fits y, but does not converge on a random right-hand side, so a part of x may be unseen; use a larger λ, or add a `preconditioner`"
                ),
            )),
        }
    }
}
