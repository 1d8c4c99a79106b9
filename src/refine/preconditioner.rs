//! A factor P ≈ H, with the numbers that turn its corrections into error bounds.
//!
//! For P = RᵀR and the answer x = Du, a correction δ moves x by at most ‖DR⁻¹‖·‖Rδ‖, and a residual r by at
//! most ‖DR⁻¹‖·‖R⁻¹‖·‖r‖. The norms come from the power method (Higham 2002, §15.2).

use std::sync::Arc;

use super::iteration::{Correction, iterate};
use crate::backend::Inverse;
use crate::kernel::Precision;
use crate::prelude::*;
use crate::system::Equations;

/// Partial pivoting lets entries grow by less than this times n, but for contrived matrices.
const USUAL_GROWTH: f64 = 16.0;

/// A factor whose contraction is bounded below this by rounding analysis needs no trial.
pub(crate) const TRUSTED: f64 = 0.05;
/// The trial must shrink its start by this much more than √n, since each direction holds about 1/√n of it.
const TRIAL_GOAL: f64 = 1e-6;
/// The steps of a trial that may be slower than `SLOWEST_CONTRACTION`, since the plain norm can grow at first.
const SLOW_TRIAL_STEPS: usize = 3;
/// The contraction that is claimed for a factor that reached the goal in one step.
const FASTEST_CONTRACTION: f64 = 1e-3;
/// A random vector of length 1 has a component of about 1/√n in any direction. The probability that two such
/// components are both smaller by this factor is 10⁻³ (Dixon 1983), and it is 10⁻⁹ for a further factor of
/// 1,000. Only then could a trusted factor fail to contract.
const PROBE_MARGIN: f64 = 30.0;
/// The slowest contraction that is accepted.
const SLOWEST_CONTRACTION: f64 = 0.8;

#[derive(Clone)]
pub(crate) struct Preconditioner {
    pub factor: Arc<dyn Inverse>,
    order: usize,
    /// Whether P is positive definite, so that corrections are measured as √(δᵀPδ). In that norm
    /// refinement contracts even where the plain norm first grows.
    definite: bool,
    /// ‖P⁻¹‖.
    pub inverse_norm: f64,
    /// The most that the answer moves for a correction of size 1.
    pub sensitivity: f64,
    /// A bound on the factor by which one step shrinks the error.
    pub contraction: f64,
    /// Whether P is in single precision, so that a first residual in double precision gains all that a step can.
    pub is_single: bool,
}

impl Preconditioner {
    /// For a positive definite P, where the answer is u times `weights`.
    pub fn definite(inverse: Box<dyn Inverse>, weights: ArrayView1<'_, f64>) -> Self {
        let (inverse_norm, weighted_norm) = inverse_norms(inverse.as_ref(), weights, 0.0);
        Self {
            definite: true,
            inverse_norm,
            sensitivity: weighted_norm.sqrt(),
            ..Self::unmeasured(inverse, weights.len())
        }
    }

    /// For any P whose solves are exact for a matrix within `backward_error` of H. If H is well conditioned, that
    /// bounds the contraction without a trial.
    pub fn backward_stable(inverse: Box<dyn Inverse>, order: usize, backward_error: f64) -> Self {
        let trusted_norm = FASTEST_CONTRACTION / backward_error;
        let (inverse_norm, _) = inverse_norms(inverse.as_ref(), Array1::ones(order).view(), trusted_norm);
        let contraction =
            if inverse_norm <= trusted_norm { backward_error * inverse_norm } else { f64::INFINITY };
        Self { inverse_norm, contraction, ..Self::unmeasured(inverse, order) }
    }

    /// For any P, with nothing known of its norm. No entry of the answer may be larger than that of u.
    pub fn unmeasured(inverse: Box<dyn Inverse>, order: usize) -> Self {
        Self {
            factor: inverse.into(),
            order,
            definite: false,
            inverse_norm: f64::INFINITY,
            sensitivity: 1.0,
            contraction: f64::INFINITY,
            is_single: false,
        }
    }

    /// The same positive definite P, for equations whose answer is u itself.
    pub fn for_unknowns(&self) -> Self {
        Self { sensitivity: self.inverse_norm.sqrt(), ..self.clone() }
    }

    pub fn is_trusted(&self) -> bool {
        self.contraction <= TRUSTED
    }

    /// The most that the answer moves for a residual of norm 1.
    pub fn amplification(&self) -> f64 {
        self.sensitivity * if self.definite { self.inverse_norm.sqrt() } else { self.inverse_norm }
    }

    /// The precision of the first residuals. As a rule it is the least whose rounding leaves a relative error of `aim`.
    pub fn precision_for(&self, aim: f64) -> Precision {
        match self.amplification() * Precision::DoubleDouble.roundoff() > aim {
            _ if self.is_single => Precision::Double,
            true => Precision::TripleDouble,
            false => Precision::DoubleDouble,
        }
    }

    pub fn apply(&self, vectors: &Array2<f64>) -> Array2<f64> {
        let mut out = Array2::zeros(vectors.dim().f());
        out.assign(vectors);
        self.factor.apply(&mut out);
        out
    }

    /// P⁻¹·`residual`, and the size of each column of it.
    pub fn correction(&self, residual: &Array2<f64>) -> (Array2<f64>, Array1<f64>) {
        let correction = self.apply(residual);
        let sizes = Zip::from(residual.columns()).and(correction.columns()).map_collect(|residual, step| {
            match norm(&residual) {
                // Dividing first keeps the product in range.
                size if self.definite && size > 0.0 => {
                    residual.iter().zip(step).map(|(r, step)| r / size * step).sum::<f64>().abs().sqrt()
                        * size.sqrt()
                }
                // The entries of H are near 1, so a large residual shows an error that P⁻¹ missed.
                size => worst(norm(&step), size / (4 * self.order.max(1)) as f64),
            }
        });
        (correction, sizes)
    }

    /// Makes sure that refinement converges, for every right-hand side.
    ///
    /// Small corrections alone prove nothing: along a direction where P is far larger than H, the
    /// error stays and the corrections vanish. So this solves H·u = 0 from a random start, where
    /// the error is u itself and can be seen.
    pub fn verified(mut self, homogeneous: &dyn Equations) -> Option<Self> {
        // After much growth of the entries, rounding spoils the corrections for some right-hand sides and not
        // for others, so a trial proves nothing.
        let growth = self.factor.growth();
        let order = self.order as f64;
        let is_stable = growth <= USUAL_GROWTH * order.max(1.0)
            || growth * order * ROUNDOFF * self.inverse_norm <= TRUSTED;
        if !(is_stable && self.inverse_norm.is_finite()) {
            return None;
        }
        if self.is_trusted() {
            return Some(self);
        }
        let mut start = random_columns(self.order, 1);
        self.factor.clear_fixed(&mut start);
        let first = norm(&start);
        let goal = TRIAL_GOAL / (self.order.max(1) as f64).sqrt();
        let mut last = first;
        let mut slow_steps = 0;
        let mut u = start.mapv(TripleDouble::from);
        let (trial, _) =
            iterate(homogeneous, &mut u, goal / 2.0, Precision::DoubleDouble, |u, evaluation, _| {
                accumulate(u, &self.apply(&evaluation.residual));
                let size = norm(&rounded(u.view()));
                slow_steps += usize::from(size > SLOWEST_CONTRACTION * std::mem::replace(&mut last, size));
                let error = relative_error(size, first);

                (error <= goal || (slow_steps <= SLOW_TRIAL_STEPS && size.is_finite()))
                    .then(|| vec![Correction::noiseless(size, error)])
            });
        self.contraction = if trial.steps == 1 { FASTEST_CONTRACTION } else { SLOWEST_CONTRACTION };
        (trial.error <= goal).then_some(self)
    }
}

/// An estimate of ‖P⁻¹‖.
pub(crate) fn inverse_norm(inverse: &dyn Inverse, order: usize) -> f64 {
    inverse_norms(inverse, Array1::ones(order).view(), 0.0).0
}

/// Estimates of ‖P⁻¹‖ and ‖D·P⁻¹·D‖ for D = diag(`weights`), by the power method. If its first step bounds them by
/// `trusted_norm`, it returns that bound.
fn inverse_norms(inverse: &dyn Inverse, weights: ArrayView1<'_, f64>, trusted_norm: f64) -> (f64, f64) {
    let uniform = weights.iter().all(|&weight| weight == 1.0);
    let mut vectors = random_columns(weights.len(), if uniform { 2 } else { 4 });
    let weigh = |vectors: &mut Array2<f64>| {
        for mut column in vectors.columns_mut().into_iter().skip(2) {
            column *= &weights;
        }
    };
    for step in 0..3 {
        for mut column in vectors.columns_mut() {
            column *= norm(&column).max(f64::MIN_POSITIVE).recip();
        }
        weigh(&mut vectors);
        if step == 1 {
            inverse.apply_transposed(&mut vectors)
        } else {
            inverse.apply(&mut vectors)
        }
        weigh(&mut vectors);
        if step == 0 && trusted_norm > 0.0 {
            let bound = PROBE_MARGIN * (weights.len() as f64).sqrt() * norm(&vectors);
            if bound <= trusted_norm {
                return (bound, bound);
            }
        }
    }
    let norms = column_norms(&vectors);
    (max_abs(&norms.slice(s![..2])), max_abs(&norms.slice(s![-2..])))
}
