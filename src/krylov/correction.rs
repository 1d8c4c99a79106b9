//! Corrections δ with Hδ ≈ r by conjugate gradients, and what their residuals say about the answer.
//!
//! If H ⪰ G for a diagonal G, the error e of δ has eᵀHe = rᵀH⁻¹r ≤ rᵀG⁻¹r, where r is what is left of the residual. A
//! positive diagonal penalty is such a G, and so is the margin of a dominant diagonal. Otherwise a run towards a known
//! answer measures one.

use super::conjugate_gradient::CgRecurrence;
use super::driver::{KrylovRun, is_too_slow};
use super::survey::SURVEY_GOAL;
use crate::kernel::Precision;
use crate::prelude::*;
use crate::refine::{Correction, Refinement, entry_error, iterate};
use crate::system::{Equations, Evaluation, StoredSystem, scale};

/// A run aims this far below the tolerance, which leaves room for its rounding.
pub(super) const AIM: f64 = 0.8;
/// Where G is below this share of the diagonal of H, rounding keeps a correction from showing any gain.
const LEAST_EIGENVALUE: f64 = 1e-11;
/// A residual by recurrence that has fallen by this is below the true one.
const DEEPEST_FALL: f64 = 1e-15;
/// The error's Rayleigh quotient comes within this of the least eigenvalue while a run works on its direction.
const PROBE_MARGIN: f64 = 10.0;
/// The pace of a run says little before this many steps, or before its limit over the divisor.
const EARLIEST_VERDICT: usize = 25;
const VERDICT_DIVISOR: usize = 32;
/// The bound costs two passes over the vectors. Until it nears its goal, it is found only after this many steps.
const STEPS_BETWEEN_BOUNDS: usize = 8;

pub(super) struct Corrector<S> {
    pub system: S,
    recurrence: CgRecurrence,
    /// The error of the answer is at most ‖`gains` ∘ r‖.
    gains: Vec<f64>,
    /// The largest of them.
    amplification: f64,
    /// The rounding of a product, for each unit of the terms that are each about a column.
    rounding: f64,
    /// The most steps for one correction, and those that all have taken.
    limit: usize,
    pub steps: usize,
}

pub(super) fn weighted_norm(weights: &[f64], values: &[f64]) -> f64 {
    let mut sums = [0.0; 4];
    for (weights, values) in weights.chunks(4).zip(values.chunks(4)) {
        sums.iter_mut()
            .zip(weights)
            .zip(values)
            .for_each(|((sum, weight), value)| *sum += (weight * value).powi(2));
    }
    sums.iter().sum::<f64>().sqrt()
}

/// The system's own G, if it is far enough from singular to bound the error.
pub(super) fn clear_lower_bound(system: &impl StoredSystem) -> Option<&[f64]> {
    let is_clear = |(entry, factor): (&f64, &f64)| entry * factor >= LEAST_EIGENVALUE;
    system.lower_bound().filter(|entries| entries.iter().zip(system.jacobi()).all(is_clear))
}

/// [`is_too_slow`], once a run has taken enough steps to show its pace.
fn is_hopeless(steps: usize, fallen: f64, to_fall: f64, limit: usize) -> bool {
    steps >= EARLIEST_VERDICT.max(limit / VERDICT_DIVISOR) && is_too_slow(steps, fallen, to_fall, limit)
}

impl<S: StoredSystem> Corrector<S> {
    /// `None` if H is singular, or too nearly so for runs of `limit` steps. The terms of a product are up to `term_size` times
    /// its entries. From the roots of G⁻¹, `sensitivity` gives the most that the answer errs by for eᵀHe = 1.
    pub fn new(system: S, limit: usize, term_size: f64, sensitivity: impl Fn(&[f64]) -> f64) -> Option<Self> {
        let order = system.jacobi().len();
        let known_roots = clear_lower_bound(&system).map(|entries| aview1(entries).sqrt().recip());
        let mut corrector = Self {
            system,
            recurrence: CgRecurrence::new(order),
            gains: Vec::new(),
            amplification: f64::INFINITY,
            rounding: entry_error(order) * term_size,
            limit,
            steps: 0,
        };
        let measured_roots = || {
            let least = corrector.in_pool(Self::least_eigenvalue)? / PROBE_MARGIN;
            Some((&aview1(corrector.system.jacobi()) / least).sqrt())
        };
        let mut gains = known_roots.or_else(measured_roots)?.to_vec();
        let sensitivity = sensitivity(&gains);
        scale(&mut gains, sensitivity);
        Some(Self { amplification: max_abs(&aview1(&gains)), gains, ..corrector })
    }

    pub fn in_pool<R: Send>(&mut self, job: impl FnOnce(&mut Self) -> R + Send) -> R {
        if self.system.is_threaded() { threads::in_pool(|| job(self)) } else { job(self) }
    }

    /// About that of H with a unit diagonal. The run solves He = 0 from a random start, so e is its error.
    fn least_eigenvalue(&mut self) -> Option<f64> {
        let sizes: Vec<f64> = self.system.jacobi().iter().map(|factor| factor.sqrt().recip()).collect();
        let mut e: Vec<f64> =
            random_vector(sizes.len()).iter().zip(&sizes).map(|(z, size)| z / size).collect();
        self.system.times(&e, &mut self.recurrence.residual).ok()?;
        scale(&mut self.recurrence.residual, -1.0);
        let start = weighted_norm(&sizes, &e);
        let first = self.recurrence.begin(&mut self.system).ok()?;
        let mut least = 1.0_f64;
        let mut error = start;
        // The solve needs its steps too.
        let limit = self.limit / 2;
        let outcome =
            KrylovRun::new(&mut self.system, &mut self.recurrence, &mut e, first).drive(limit, |run| {
                error = weighted_norm(&sizes, run.x);
                if error <= SURVEY_GOAL {
                    return Ok(true);
                }
                least = least.min(-dot(run.x, &run.recurrence.residual) / error.powi(2));
                Ok(!(least > LEAST_EIGENVALUE && run.residual > DEEPEST_FALL * first)
                    || is_hopeless(run.steps, start / error, error / SURVEY_GOAL, limit))
            });
        (outcome.is_ok() && error <= SURVEY_GOAL).then_some(least)
    }

    /// Improves `delta`, which leaves this `residual`, until the error of the answer is within `goal(δ, r)` or rounding
    /// ends the run. Returns a bound on that error, or `None` if the run is too slow or breaks down. The bound allows for the
    /// rounding of the products, and of the `side_terms` that made up the residual.
    pub fn correct(
        &mut self,
        residual: Vec<f64>,
        side_terms: f64,
        delta: &mut [f64],
        goal: impl Fn(&[f64], &[f64]) -> f64,
    ) -> Option<f64> {
        self.recurrence.residual = residual;
        let first = self.recurrence.begin(&mut self.system).ok()?;
        let mut least = first;
        // The size of the residual at which the bound is next worth finding.
        let mut near = f64::INFINITY;
        let mut reached = None;
        let mut run = KrylovRun::new(&mut self.system, &mut self.recurrence, delta, first);
        let outcome = run.drive(self.limit, |run| {
            least = least.min(run.residual);
            let is_at_rounding = least <= DEEPEST_FALL * first;
            if run.residual > near && !is_at_rounding && !run.steps.is_multiple_of(STEPS_BETWEEN_BOUNDS) {
                return Ok(false);
            }
            let bound = weighted_norm(&self.gains, &run.recurrence.residual);
            let shortfall = bound / goal(run.x, &run.recurrence.residual);
            reached = (shortfall <= 1.0 || is_at_rounding).then_some(bound);
            near = if shortfall.is_finite() { 2.0 * run.residual / shortfall } else { f64::INFINITY };
            // Conjugate gradients gather pace as they go, so they get twice the limit in this forecast.
            let to_fall = shortfall.min(least / (DEEPEST_FALL * first));
            Ok(reached.is_some()
                || !bound.is_finite()
                || is_hopeless(run.steps, first / least, to_fall, 2 * self.limit))
        });
        self.steps += run.steps;
        let terms = run.x.iter().map(|entry| entry.abs()).sum::<f64>() + side_terms;
        let drift = self.amplification * self.rounding * (run.steps as f64 + 1.0).sqrt() * terms;
        Some(outcome.ok().and(reached)? + drift)
    }

    /// Refines `u` with these corrections. Returns the errors of the columns too.
    pub fn refine(
        &mut self,
        equations: &dyn Equations,
        u: &mut Extended,
        tolerance: f64,
    ) -> (Refinement, Vec<f64>) {
        iterate(equations, u, tolerance / 2.0, Precision::DoubleDouble, |u, evaluation, precision| {
            (0..u.ncols()).map(|k| self.refine_column(u, k, evaluation, precision, tolerance)).collect()
        })
    }

    fn refine_column(
        &mut self,
        u: &mut Extended,
        k: usize,
        evaluation: &Evaluation,
        precision: Precision,
        tolerance: f64,
    ) -> Option<Correction> {
        let residual = evaluation.residual.column(k).to_vec();
        let answer = evaluation.answer_norms[k];
        let size = weighted_norm(&self.gains, &residual);
        let mut delta = vec![0.0; u.nrows()];
        let left = self.correct(residual, 0.0, &mut delta, |_, _| AIM * tolerance * answer)?;
        u.column_mut(k).zip_mut_with(&aview1(&delta), |u, &step| *u += step.into());
        let terms = self.amplification * evaluation.residual_terms[k]
            + evaluation.answer_terms.as_ref().map_or(0.0, |terms| terms[k]);
        let noise = precision.roundoff() * terms;
        // The norm is that before the step, and so within `size` of the exact answer's.
        let [remainder, error] = [left, left + noise].map(|error| relative_error(error, answer - size));
        Some(Correction {
            size,
            remainder,
            error,
            is_noisy: noise > (1.0 - AIM) * tolerance * (answer + size),
        })
    }
}
