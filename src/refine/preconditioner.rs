//! An approximate inverse, with the numbers that turn its corrections into error bounds.

use std::sync::Arc;

use ndarray::{Array1, Array2, ArrayView1, ShapeBuilder, Zip, s};

use super::{Equations, rounded};
use crate::backend::Inverse;
use crate::kernel::scaling::{ROUNDOFF, column_norms, max_abs, norm, worst};
use crate::kernel::{Precision, Wide, random_columns};

/// Rounding analysis alone vouches for a contraction below this.
const TRUSTED: f64 = 0.05;
/// The slowest contraction that is accepted.
const SLOWEST: f64 = 0.8;

#[derive(Clone)]
pub(crate) struct Preconditioner {
    inverse: Arc<dyn Inverse>,
    order: usize,
    /// Whether P is positive definite, so that corrections are measured as √(δᵀPδ). In that norm
    /// refinement contracts even where the plain norm first grows.
    definite: bool,
    /// ‖P⁻¹‖.
    pub(super) inverse_norm: f64,
    /// The most that the answer moves for a correction of size 1.
    pub(super) reach: f64,
    /// A bound on the factor by which one step shrinks the error.
    pub(super) contraction: f64,
}

impl Preconditioner {
    /// For a positive definite P, where the answer is u times `weights`.
    pub(super) fn definite(inverse: Box<dyn Inverse>, weights: ArrayView1<'_, f64>) -> Self {
        let (inverse_norm, weighted_norm) = inverse_norms(inverse.as_ref(), weights);
        let (order, reach) = (weights.len(), weighted_norm.sqrt());
        Self {
            inverse: inverse.into(),
            order,
            definite: true,
            inverse_norm,
            reach,
            contraction: f64::INFINITY,
        }
    }

    /// For any P, where no entry of the answer is larger than that of u.
    pub(super) fn general(inverse: Box<dyn Inverse>, order: usize) -> Self {
        let inverse_norm = inverse_norms(inverse.as_ref(), Array1::ones(order).view()).0;
        Self { inverse_norm, ..Self::unmeasured(inverse, order) }
    }

    /// For an inverse that is applied once, without refinement.
    pub(super) fn unmeasured(inverse: Box<dyn Inverse>, order: usize) -> Self {
        Self {
            inverse: inverse.into(),
            order,
            definite: false,
            inverse_norm: f64::INFINITY,
            reach: 1.0,
            contraction: f64::INFINITY,
        }
    }

    /// The same positive definite P, where the answer is u itself.
    pub(super) fn for_unknowns(&self) -> Self {
        Self { reach: self.inverse_norm.sqrt(), ..self.clone() }
    }

    pub(crate) fn is_trusted(&self) -> bool {
        self.contraction <= TRUSTED
    }

    /// The most that the answer moves for a residual of norm 1.
    pub(super) fn amplification(&self) -> f64 {
        self.reach * if self.definite { self.inverse_norm.sqrt() } else { self.inverse_norm }
    }

    pub(super) fn apply(&self, vectors: &Array2<f64>) -> Array2<f64> {
        let mut out = Array2::zeros(vectors.dim().f());
        out.assign(vectors);
        self.inverse.apply(&mut out);
        out
    }

    /// P⁻¹·`residual`, and the size of each column of it.
    pub(super) fn correction(&self, residual: &Array2<f64>) -> (Array2<f64>, Array1<f64>) {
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
    pub(super) fn verified(mut self, homogeneous: &dyn Equations) -> Option<Self> {
        // After much growth, rounding swamps the corrections for some right-hand sides and not for
        // others, so no trial can vouch for them.
        let (growth, order) = (self.inverse.growth(), self.order as f64);
        let is_stable =
            growth <= 16.0 * order.max(1.0) || growth * order * ROUNDOFF * self.inverse_norm <= TRUSTED;
        if !(is_stable && self.inverse_norm.is_finite()) {
            return None;
        }
        if self.is_trusted() {
            return Some(self);
        }
        let mut start = random_columns(self.order, 1);
        self.inverse.clear_fixed(&mut start);
        let mut size = norm(&start);
        let goal = 1e-6 * size / (self.order.max(1) as f64).sqrt();
        let mut u = start.mapv(Wide::from);
        let mut slow_steps = 0;
        for step in 0..200 {
            let residual = homogeneous.evaluate(u.view(), 0.0, Precision::Two).residual;
            u.zip_mut_with(&self.apply(&residual), |u, &step| *u += step.into());
            let next = norm(&rounded(u.view()));
            if next <= goal {
                self.contraction = if step == 0 { 1e-3 } else { SLOWEST };
                return Some(self);
            }
            slow_steps += usize::from(next > SLOWEST * size);
            if slow_steps > 3 || !next.is_finite() {
                break;
            }
            size = next;
        }
        None
    }
}

/// Estimates of ‖P⁻¹‖ and ‖D·P⁻¹·D‖ for D = diag(`weights`), by the power method.
fn inverse_norms(inverse: &dyn Inverse, weights: ArrayView1<'_, f64>) -> (f64, f64) {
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
    }
    let norms = column_norms(&vectors);
    (max_abs(&norms.slice(s![..2])), max_abs(&norms.slice(s![-2..])))
}
