//! One correction δ with Hδ ≈ r by conjugate gradients, and what its residual says about the answer.
//!
//! If H ⪰ G for a diagonal G, the error e of δ has eᵀHe = rᵀH⁻¹r ≤ rᵀG⁻¹r, where r is what is left of the residual. A
//! positive diagonal penalty is such a G. Otherwise a run towards a known answer measures one.

use super::conjugate_gradient::{CgRecurrence, DefiniteMatrix};
use super::normal_product::NormalProduct;
use super::survey::SURVEY_GOAL;
use super::vectors::scale;
use crate::equations::NormalMatrix;
use crate::prelude::*;

/// Where G is below this share of the diagonal of H, rounding keeps a correction from showing any gain.
const LEAST_EIGENVALUE: f64 = 1e-11;
/// A residual by recurrence that has fallen by this is below the true one.
const DEEPEST_FALL: f64 = 1e-15;
/// The error's Rayleigh quotient comes within this of the least eigenvalue while a run works on its direction.
const PROBE_MARGIN: f64 = 10.0;
/// The pace of a run says little before this many steps, or before this share of its limit.
const EARLIEST_VERDICT: (usize, usize) = (25, 32);

pub(super) struct Corrector<'a> {
    pub product: NormalProduct<'a>,
    recurrence: CgRecurrence,
    /// The error of the answer is at most ‖`gains` ∘ r‖.
    gains: Vec<f64>,
    /// The largest of them.
    pub amplification: f64,
    /// The most steps for one correction, and those that all have taken.
    limit: usize,
    pub steps: usize,
}

fn weighted_norm(weights: &[f64], values: &[f64]) -> f64 {
    let mut sums = [0.0; 4];
    for (weights, values) in weights.chunks(4).zip(values.chunks(4)) {
        sums.iter_mut()
            .zip(weights)
            .zip(values)
            .for_each(|((sum, weight), value)| *sum += (weight * value).powi(2));
    }
    sums.iter().sum::<f64>().sqrt()
}

/// Whether a run that has `fallen` by one factor in so many `steps` would, at that pace, need more than `limit` to
/// fall by another.
fn is_hopeless(steps: usize, fallen: f64, to_fall: f64, limit: usize) -> bool {
    steps >= EARLIEST_VERDICT.0.max(limit / EARLIEST_VERDICT.1)
        && steps as f64 * to_fall.ln() > limit as f64 * fallen.ln()
}

impl<'a> Corrector<'a> {
    /// `None` if H is singular, or too nearly so for runs of `limit` steps.
    pub fn new(normal: &NormalMatrix<'a>, limit: usize) -> Option<Self> {
        let (product, recurrence) = (NormalProduct::new(normal), CgRecurrence::new(normal.order()));
        let mut corrector =
            Self { product, recurrence, gains: Vec::new(), amplification: f64::INFINITY, limit, steps: 0 };
        let jacobi = corrector.product.jacobi.clone();
        let is_clear = |entries: &&[f64]| {
            entries.iter().zip(&jacobi).all(|(entry, factor)| entry * factor >= LEAST_EIGENVALUE)
        };
        let roots = match corrector.product.penalty_diagonal().filter(is_clear) {
            Some(entries) => entries.iter().map(|entry| entry.sqrt().recip()).collect(),
            None => {
                let least = corrector.in_pool(Self::least_eigenvalue)? / PROBE_MARGIN;
                jacobi.iter().map(|factor| (factor / least).sqrt()).collect()
            }
        };
        corrector.bound_by(normal, roots);
        Some(corrector)
    }

    pub fn in_pool<R: Send>(&mut self, job: impl FnOnce(&mut Self) -> R + Send) -> R {
        if self.product.is_threaded() { threads::in_pool(|| job(self)) } else { job(self) }
    }

    /// From the `roots` of G⁻¹. The answer ωBSe of the dual form has a norm of at most √(max ω·eᵀHe).
    fn bound_by(&mut self, normal: &NormalMatrix<'_>, mut roots: Vec<f64>) {
        let sensitivity = match normal.design.dual {
            true => normal.design.weights.as_ref().map_or(1.0, |weights| weights.greatest.sqrt()),
            false => max_abs(&(normal.answer_weights() * aview1(&roots))),
        };
        scale(&mut roots, sensitivity);
        (self.amplification, self.gains) = (max_abs(&aview1(&roots)), roots);
    }

    /// About that of H with a unit diagonal. The run solves He = 0 from a random start, so e is its error.
    fn least_eigenvalue(&mut self) -> Option<f64> {
        let sizes: Vec<f64> = self.product.jacobi.iter().map(|factor| factor.sqrt().recip()).collect();
        let mut e: Vec<f64> =
            random_vector(sizes.len()).iter().zip(&sizes).map(|(z, size)| z / size).collect();
        self.product.times(&e, &mut self.recurrence.residual).ok()?;
        scale(&mut self.recurrence.residual, -1.0);
        let (start, first) = (weighted_norm(&sizes, &e), self.recurrence.begin(&mut self.product).ok()?);
        let (mut least, mut size) = (1.0_f64, first);
        // The solve needs its steps too.
        let limit = self.limit / 2;
        for step in 0..limit {
            let error = weighted_norm(&sizes, &e);
            if error <= SURVEY_GOAL {
                return Some(least);
            }
            least = least.min(-dot(&e, &self.recurrence.residual) / error.powi(2));
            if !(least > LEAST_EIGENVALUE && size > DEEPEST_FALL * first)
                || is_hopeless(step, start / error, error / SURVEY_GOAL, limit)
            {
                return None;
            }
            size = self.recurrence.advance(&mut self.product, &mut e).ok()??;
        }
        None
    }

    /// The most that the answer errs by, if its equations have this `residual`.
    pub fn bound(&self, residual: &[f64]) -> f64 {
        weighted_norm(&self.gains, residual)
    }

    /// Improves `delta`, which leaves this `residual`, until the bound is within `goal(δ, r)` or rounding ends the
    /// run. Returns the bound, or `None` if the run is too slow or breaks down.
    pub fn correct(
        &mut self,
        residual: Vec<f64>,
        delta: &mut [f64],
        goal: impl Fn(&[f64], &[f64]) -> f64,
    ) -> Option<f64> {
        self.recurrence.residual = residual;
        let first = self.recurrence.begin(&mut self.product).ok()?;
        let mut least = first;
        for step in 0..=self.limit {
            let (bound, goal) =
                (self.bound(&self.recurrence.residual), goal(delta, &self.recurrence.residual));
            if bound <= goal || least <= DEEPEST_FALL * first {
                return Some(bound);
            }
            // Conjugate gradients gather pace as they go, so they get twice the limit in this forecast.
            let to_fall = (bound / goal).min(least / (DEEPEST_FALL * first));
            if !bound.is_finite() || is_hopeless(step, first / least, to_fall, 2 * self.limit) {
                return None;
            }
            least = least.min(self.recurrence.advance(&mut self.product, delta).ok()??);
            self.steps += 1;
        }
        None
    }
}
