//! Corrections δ with Hδ ≈ r from conjugate gradients, with bounds on the error of the solution.
//!
//! If H ⪰ G for a diagonal G, the error e of δ satisfies eᵀHe = rᵀH⁻¹r ≤ rᵀG⁻¹r, where r is the remaining residual. A
//! positive diagonal penalty is such a G, and so is the margin of diagonal dominance. Otherwise G is estimated from a
//! run on a problem with a known solution.

use super::conjugate_gradient::CgRecurrence;
use super::driver::{KrylovRun, is_too_slow};
use super::survey::SURVEY_GOAL;
use crate::kernel::Precision;
use crate::prelude::*;
use crate::refine::{Correction, Refinement, entry_error, iterate};
use crate::system::{Equations, Evaluation, StoredSystem, scale};

/// A run aims at this share of the tolerance, which leaves room for its rounding errors.
pub(super) const AIM: f64 = 0.8;
/// If G is below this share of the diagonal of H, rounding errors hide the progress of a correction.
const LEAST_EIGENVALUE: f64 = 1e-11;
/// An updated residual that has decreased by this factor is smaller than the true residual.
const DEEPEST_FALL: f64 = 1e-15;
/// The Rayleigh quotient of the error comes within this factor of the least eigenvalue while a run removes that
/// eigenvector.
const PROBE_MARGIN: f64 = 10.0;
/// The rate of convergence is judged only after this many steps, and after the limit divided by [`VERDICT_DIVISOR`].
const EARLIEST_VERDICT: usize = 25;
const VERDICT_DIVISOR: usize = 32;
/// The bound costs two passes over the vectors, so it is computed only at this interval until it is near its goal.
const STEPS_BETWEEN_BOUNDS: usize = 8;

pub(super) struct Corrector<S> {
    pub system: S,
    recurrence: CgRecurrence,
    /// The error of the answer is at most ‖`gains` ∘ r‖.
    gains: Vec<f64>,
    /// The largest of the gains.
    amplification: f64,
    /// The rounding error of a product with v is at most this times ‖v‖₁.
    rounding: f64,
    /// The limit on the steps of one correction. `steps` counts those of all corrections.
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

/// Returns the system's own G, if it is far enough from singular to bound the error.
pub(super) fn clear_lower_bound(system: &impl StoredSystem) -> Option<&[f64]> {
    let is_clear = |(entry, factor): (&f64, &f64)| entry * factor >= LEAST_EIGENVALUE;
    system.lower_bound().filter(|entries| entries.iter().zip(system.jacobi()).all(is_clear))
}

/// Applies [`is_too_slow`] once a run has taken enough steps to show its rate of convergence.
fn is_hopeless(steps: usize, fallen: f64, to_fall: f64, limit: usize) -> bool {
    steps >= EARLIEST_VERDICT.max(limit / VERDICT_DIVISOR) && is_too_slow(steps, fallen, to_fall, limit)
}

impl<S: StoredSystem> Corrector<S> {
    /// Returns `None` if H is singular, or too ill conditioned for runs of `limit` steps.
    ///
    /// The terms in a product are at most `term_size` times the entries of H. Given the diagonal of G^−½, `sensitivity`
    /// returns the largest error of the solution for eᵀHe = 1.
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

    /// Estimates the least eigenvalue of H scaled to a unit diagonal. The run solves He = 0 from a random start, so the
    /// iterate e is its own error.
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
        // Half of the steps are left for the solve itself.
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

    /// Improves `delta`, whose residual is `residual`, until the error of the solution is at most `goal(δ, r)` or the
    /// residual reaches the level of rounding.
    ///
    /// Returns a bound on that error, or `None` if the run is too slow or breaks down. The bound includes the rounding
    /// of the products, and that of the right-hand side, whose terms have the size `side_terms`.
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
        // The bound is computed again once the residual is below this.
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
            // Conjugate gradients converge superlinearly, so this forecast allows twice the limit.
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

    /// Refines `u` with these corrections. Also returns the error of each column.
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
        // `answer` is the norm before the step, so it is within `size` of the norm of the exact solution.
        let [remainder, error] = [left, left + noise].map(|error| relative_error(error, answer - size));
        Some(Correction {
            size,
            remainder,
            error,
            is_noisy: noise > (1.0 - AIM) * tolerance * (answer + size),
        })
    }
}
