//! Bounds ‖H⁻¹‖, by the least entry of a diagonal penalty or by a probe.
//!
//! A run explores only the directions that its right-hand side excites. Along an eigenvector with a much smaller
//! eigenvalue, x can be entirely wrong while the residual is tiny. A probe solves for a known random x, which has a
//! component along every direction and whose error can be measured.

use super::driver::{KrylovRun, Restartable};
use super::estimator::{ErrorEstimator, Norms, distances, lengths};
use super::options::{DEFAULT_LIMIT, Settings};
use crate::backend::RANK_THRESHOLD;
use crate::penalty::Form;
use crate::prelude::*;
use crate::problem::RealProblem;
use crate::solution::Method;
use crate::system::OperatorSystem;

/// Columns whose norms differ by at most this factor cannot be mistaken for a null vector by LSMR. The other methods
/// square the matrix, and have the limit [`SQUARED_SPREAD`].
const LSMR_SPREAD: f64 = 1e8;
const SQUARED_SPREAD: f64 = 1e3;
/// A penalty above this share of H, which is √ε, cannot be mistaken for zero.
const VISIBLE_PENALTY: f64 = 1e-8;
/// The least relative residual that a run reliably reaches.
const LEAST_RESIDUAL: f64 = 100.0 * f64::EPSILON;

/// A penalty below this share of H is too weak to remove the component of a starting vector along a null vector of A.
const WEAK_PENALTY: f64 = 1e-10;

/// A partial sum may spend this many steps on its probe, even if it has fewer terms.
const SHORT_PROBE: usize = 200;

/// What is known about ‖H⁻¹‖. It is shared by all right-hand sides.
pub(crate) struct InverseNorm {
    /// A lower bound on the scaled H, or 0.
    least: f64,
    lambda: f64,
    is_least_squares: bool,
    /// Whether x stays in the row space of A, as for `Lsmr` on ‖x‖² without a preconditioner or a start.
    keeps_row_space: bool,
    is_preconditioned: bool,
    /// The results of the probes for the whole problem and for the data alone.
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

    /// Whether a starting vector can be used without changing the solution.
    pub fn admits_start(&self) -> bool {
        !(self.is_least_squares && (self.lambda == 0.0 || (self.least > 0.0 && self.least < WEAK_PENALTY)))
    }

    /// Returns the bound from the penalty, if the residual can become small enough for it to prove the `tolerance`.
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

    /// Returns the lower bound on H in the norm in which the method measures residuals, or 0 if there is none.
    fn usable_least(&self) -> f64 {
        if self.is_preconditioned { 0.0 } else { self.least }
    }

    /// Estimates ‖H⁻¹‖ for a partial sum of this many `steps`, which need not converge. Returns `None` if the probe
    /// fails.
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

    /// Estimates ‖H⁻¹‖ for a run that appears to have converged, or returns the error that explains why its x cannot be
    /// trusted.
    pub fn probed(
        &mut self,
        system: &mut OperatorSystem<'_>,
        method: &mut dyn Restartable,
        settings: &Settings<'_>,
        tolerance: f64,
    ) -> Result<Norms> {
        // Rounding can give a null vector of A a singular value of ε, and so give x a component of size ε‖r‖/λ along
        // it.
        let misfit = system.relative_misfit();
        let is_harmless =
            self.lambda == 0.0 || misfit <= RANK_THRESHOLD || f64::EPSILON * misfit <= tolerance * self.least;
        let only_data = self.keeps_row_space && !self.admits_start() && is_harmless;
        let least = self.usable_least();
        // A random right-hand side can need more steps than the caller allowed for theirs.
        let probed = self.probe_once(system, method, settings.limit().max(DEFAULT_LIMIT), only_data)?;
        // A null vector is accepted as real only if neither the units of x nor a weak penalty could have imitated it.
        // `Lsmr` allows a wider spread because it does not square the matrix.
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

/// A probe succeeds at this error. The scaled x has a component of about 1 along each direction. One direction in ten
/// thousand has less than this, and can be missed.
const GOAL: f64 = 1e-4;

/// A safety factor. The ratio of error to residual comes within a small factor of ‖H⁻¹‖ while the run removes the error
/// along the least eigenvalue.
const MARGIN: f64 = 3.0;

#[derive(Clone, Copy)]
pub(crate) enum ProbeResult {
    /// The probe found x. This holds the estimate of ‖H⁻¹‖.
    Regular(Norms),
    /// The residual reached the level of rounding while a component of x was still missing. This holds the estimate of
    /// ‖H⁻¹‖ on the other directions.
    Singular(Norms),
    /// The run reached its limit, or broke down.
    Unknown,
}

/// Returns the ratio of error to residual along the direction that the preconditioner magnifies most, which the power
/// method finds. With a good preconditioner a probe can finish before its error lies in that direction, although
/// rounding errors in the residual move x along it.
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

/// Solves for a known random x. `least` is a lower bound on H, or 0. If `only_data`, the penalty is not centred on the
/// known x, so the run stays orthogonal to the null space of A.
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
        // This records the step at which the residual reached the level of rounding, and the estimate of ‖H⁻¹‖ at that
        // step.
        let mut at_rounding: Option<(usize, Norms)> = None;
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
                at_rounding.get_or_insert((run.steps, estimator.magnification));
            }
            if is_regular || run.is_exhausted() || at_rounding.is_some_and(|(since, _)| run.steps > 2 * since)
            {
                return Ok(true);
            }
            magnification = [0, 1].map(|k| magnification[k].max(MARGIN * errors[k] / run.residual));
            if !only_data && magnification[0] * least >= 0.1 {
                (magnification[0], is_regular) = (least.recip(), true);
            }
            Ok(is_regular)
        });
        let estimate_at_rounding = at_rounding.map(|(_, magnification)| magnification);
        let singular = match outcome {
            Ok(_) if is_regular => return Ok(ProbeResult::Regular(magnification)),
            Ok(_) => estimate_at_rounding,
            // A method that breaks down on a small residual has met a null vector.
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::IllConditioned { .. } | ErrorKind::NotPositiveDefinite { .. }
                ) =>
            {
                estimate_at_rounding
                    .or((last_residual <= f64::EPSILON.sqrt() * first).then_some(estimator.magnification))
            }
            Err(error) => return Err(error),
        };
        Ok(singular.map_or(ProbeResult::Unknown, ProbeResult::Singular))
    })
}
