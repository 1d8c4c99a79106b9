//! What vouches for ‖H⁻¹‖: the least entry of a diagonal penalty, or a probe.
//!
//! A run sees only the directions that its right-hand side reaches. Along a far weaker one x can be all wrong
//! while the residual is tiny. A probe solves for a known random x, which has a part along every direction, and
//! whose error can be seen.

use super::driver::{KrylovRun, Restartable};
use super::estimator::{ErrorEstimator, Norms, distances, lengths};
use super::options::{DEFAULT_LIMIT, Settings};
use crate::backend::RANK_THRESHOLD;
use crate::penalty::Form;
use crate::prelude::*;
use crate::problem::RealProblem;
use crate::solution::Method;
use crate::system::OperatorSystem;

/// The spreads of the columns that cannot pass for a null vector at the threshold of the rank. The other
/// methods square them.
const LSMR_SPREAD: f64 = 1e8;
const SQUARED_SPREAD: f64 = 1e3;
/// A penalty above this share of H, which is √ε, cannot pass for none.
const VISIBLE_PENALTY: f64 = 1e-8;
/// The relative residual that a run can be counted on to reach.
const LEAST_RESIDUAL: f64 = 100.0 * f64::EPSILON;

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
    pub fn new(system: &OperatorSystem<'_>, method: Method) -> Self {
        let OperatorSystem { problem, lambda, .. } = *system;
        let penalty =
            if let RealProblem::Regression(problem) = problem { Some(problem.penalty) } else { None };
        let least = match penalty {
            Some(Form::Identity) => lambda,
            Some(Form::Diagonal(d)) => lambda * d.range().0,
            _ => 0.0,
        };
        let is_preconditioned = system.is_preconditioned();
        Self {
            least: scalbn(least, -system.matrix_exponent()),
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
    pub fn admits_start(&self) -> bool {
        !(self.is_least_squares && (self.lambda == 0.0 || (self.least > 0.0 && self.least < FAINT)))
    }

    /// The penalty's bound, if rounding lets the residual fall far enough for it to prove the `tolerance`.
    pub fn bound(&self, tolerance: f64) -> Option<Norms> {
        (!self.is_preconditioned && self.least * tolerance >= LEAST_RESIDUAL)
            .then(|| [self.least.recip(), 0.0])
    }

    /// Whether A and the penalty were found to share a null vector, so that x is one of many minimisers.
    pub fn is_ambiguous(&self) -> bool {
        self.is_least_squares
            && self.usable_least() == 0.0
            && matches!(self.probed[0], Some(ProbeResult::Singular(_)))
    }

    /// The lower bound in the norm that the method measures residuals in.
    fn usable_least(&self) -> f64 {
        if self.is_preconditioned { 0.0 } else { self.least }
    }

    /// For a partial sum of this many `steps`, which need not converge.
    pub fn within(
        &mut self,
        steps: usize,
        system: &mut OperatorSystem<'_>,
        method: &mut dyn Restartable,
    ) -> Result<Option<Norms>> {
        Ok(match self.probe_once(system, method, steps.max(SHORT_PROBE), false)? {
            ProbeResult::Regular(magnification) => Some(magnification),
            _ => None,
        })
    }

    /// Runs [`probe`], or returns its result for an earlier right-hand side.
    fn probe_once(
        &mut self,
        system: &mut OperatorSystem<'_>,
        method: &mut dyn Restartable,
        limit: usize,
        only_data: bool,
    ) -> Result<ProbeResult> {
        let least = self.usable_least();
        let cached = &mut self.probed[usize::from(only_data)];
        Ok(*cached.insert(cached.map_or_else(|| probe(system, method, limit, least, only_data), Ok)?))
    }

    /// For a run that has converged as far as it can see.
    pub fn probed(
        &mut self,
        system: &mut OperatorSystem<'_>,
        method: &mut dyn Restartable,
        settings: &Settings<'_>,
        tolerance: f64,
    ) -> Result<Norms> {
        // Rounding can give a null vector of A a singular value of ε, and so give x a part of ε‖r‖/λ.
        let misfit = system.relative_misfit();
        let is_harmless =
            self.lambda == 0.0 || misfit <= RANK_THRESHOLD || f64::EPSILON * misfit <= tolerance * self.least;
        let only_data = self.keeps_row_space && !self.admits_start() && is_harmless;
        let least = self.usable_least();
        // A random right-hand side can need more steps than the caller allowed for theirs.
        let probed = self.probe_once(system, method, settings.limit().max(DEFAULT_LIMIT), only_data)?;
        // A null vector is believed only if neither the units of x nor a faint penalty can be mistaken for one.
        // `Lsmr` does not square them.
        let spread = if settings.method == Method::Lsmr { LSMR_SPREAD } else { SQUARED_SPREAD };
        let is_null = system.remaining_spread() <= spread
            && if self.lambda == 0.0 {
                !self.is_least_squares
            } else {
                least == 0.0 && system.penalty_share >= VISIBLE_PENALTY
            };
        let name = settings.method;
        match probed {
            ProbeResult::Regular(magnification) => Ok(magnification),
            ProbeResult::Singular(magnification)
                if is_null || (only_data && system.remaining_spread() <= spread) =>
            {
                Ok(magnification)
            }
            _ if least > 0.0 => Ok([least.recip(); 2]),
            ProbeResult::Singular(_) if self.lambda == 0.0 && self.is_least_squares => Err(ill_conditioned!(
                "at `lambda` = 0 `a` has a null vector, or nearly so, and this iteration cannot choose among the minimisers; use λ > 0"
            )),
            ProbeResult::Singular(_) => Err(ill_conditioned!(
                "at `lambda` = {:?} the problem is singular, or too ill conditioned for `{name}` to find all of x",
                self.lambda
            ).needs_larger_lambda()),
            ProbeResult::Unknown => Err(unconverged!(
                None,
                "`{name}` fits y, but does not converge on a random right-hand side, so a component of x may be missing"
            ).with_remedies("use a larger λ, or add a `preconditioner`", "try another `criterion`, or give λ")),
        }
    }
}

/// Each direction holds about 1 of the scaled x. One in ten thousand holds less than this, and can stay hidden.
const GOAL: f64 = 1e-4;

/// Error over residual comes within a small factor of ‖H⁻¹‖ while the run works on the weakest direction.
const MARGIN: f64 = 3.0;

#[derive(Clone, Copy)]
pub(crate) enum ProbeResult {
    /// With ‖H⁻¹‖.
    Regular(Norms),
    /// The residual fell to rounding and a part of x stayed unseen. With ‖H⁻¹‖ along the other directions.
    Singular(Norms),
    /// The run reached its limit, or broke down.
    Unknown,
}

/// Error over residual along the direction that a preconditioner magnifies most, which the power method finds. A good
/// one lets a probe finish before its error lies there, and yet rounding in the residual moves x along it.
fn along_preconditioner(
    system: &mut OperatorSystem<'_>,
    method: &mut dyn Restartable,
    known: &[f64],
) -> Result<Norms> {
    if !system.is_preconditioned() || system.is_equilibrated {
        return Ok([0.0; 2]);
    }
    let mut direction = known.to_vec();
    let mut image = known.to_vec();
    for _ in 0..2 {
        system.precondition(&direction, &mut image)?;
        let size = (norm(&aview1(&image)) / norm(&aview1(known))).max(f64::MIN_POSITIVE);
        direction.iter_mut().zip(&image).for_each(|(entry, image)| *entry = image / size);
    }
    let residual = method.restart(system, &(&aview1(known) + &aview1(&direction)).to_vec())?;
    Ok(lengths(&direction, &system.scales)
        .map(|error| if residual > 0.0 { MARGIN * error / residual } else { 0.0 }))
}

/// `least` is a lower bound on H, or 0. With `only_data` the penalty does not pull towards the known x, so
/// a null vector of A stays out of the run.
pub(crate) fn probe(
    system: &mut OperatorSystem<'_>,
    method: &mut dyn Restartable,
    limit: usize,
    least: f64,
    only_data: bool,
) -> Result<ProbeResult> {
    let known: Vec<f64> =
        random_vector(system.shape().1).iter().zip(&system.scales).map(|(z, scale)| z / scale).collect();
    system.with_answer(&known, only_data, |system| {
        let least_magnification = along_preconditioner(system, method, &known)?;
        let mut x = vec![0.0; known.len()];
        let first = method.restart(system, &x)?;
        let mut estimator = ErrorEstimator::new(&x, first);
        estimator.raise(least_magnification);
        let mut magnification = least_magnification;
        let mut last_residual = first;
        let mut is_regular = false;
        // Once the residual is near rounding: the step, and what the run had seen by then.
        let mut spent: Option<(usize, Norms)> = None;
        let outcome = KrylovRun::new(system, method, &mut x, first).drive(limit, |run| {
            let errors = distances(run.x, &known, &run.system.scales);
            if !(run.residual + errors[0]).is_finite() {
                return Err(ill_conditioned!("the iteration overflowed"));
            }
            if run.steps > 0 {
                estimator.error(run.x, run.residual, &run.system.scales);
            }
            last_residual = run.residual;
            is_regular = errors[1] <= GOAL;
            let is_at_rounding =
                run.residual <= RANK_THRESHOLD * first && !run.recurrence.has_more_to_fit(RANK_THRESHOLD);
            if run.is_exhausted() || is_at_rounding {
                spent.get_or_insert((run.steps, estimator.magnification));
            }
            if is_regular || run.is_exhausted() || spent.is_some_and(|(since, _)| run.steps > 2 * since) {
                return Ok(true);
            }
            magnification = [0, 1].map(|k| magnification[k].max(MARGIN * errors[k] / run.residual));
            if !only_data && magnification[0] * least >= 0.1 {
                (magnification[0], is_regular) = (least.recip(), true);
            }
            Ok(is_regular)
        });
        let seen_when_spent = spent.map(|(_, magnification)| magnification);
        let singular = match outcome {
            Ok(_) if is_regular => return Ok(ProbeResult::Regular(magnification)),
            Ok(_) => seen_when_spent,
            // A method that breaks down on a small residual has met a null vector.
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::IllConditioned { .. } | ErrorKind::NotPositiveDefinite { .. }
                ) =>
            {
                seen_when_spent
                    .or((last_residual <= f64::EPSILON.sqrt() * first).then_some(estimator.magnification))
            }
            Err(error) => return Err(error),
        };
        Ok(singular.map_or(ProbeResult::Unknown, ProbeResult::Singular))
    })
}
