//! A measure, independent of the units of x, of how near the Newton step p shows x to be to a minimiser.
//!
//! The relative error of entry j is |pⱼ|/|xⱼ|. That does not decrease for an entry whose limit is zero, so such an
//! entry is measured against a floor in two cases:
//!
//! - The curvature Hⱼⱼ is the same at x + p. The model is then exact along the step, and what is left
//!   after it is rounding. The floor is the xⱼ that would matter as much as the whole cost.
//! - pⱼ/xⱼ is a negative constant from step to step, as near the minimum of x⁴. The entry then falls
//!   geometrically to zero. The floor is √ε times the largest size that it has had.

use crate::prelude::*;

/// The sizes and relative steps that each entry of x has had during the run.
pub(crate) struct History {
    epsilon: f64,
    /// The largest |xⱼ| so far.
    pub extent: Array1<f64>,
    /// pⱼ/xⱼ at the last point.
    ratios: Array1<f64>,
}

impl History {
    pub fn new(n: usize, epsilon: f64) -> Self {
        Self { epsilon, extent: Array1::zeros(n), ratios: Array1::zeros(n) }
    }

    /// Records a new point, and returns the size against which each entry of its step is measured.
    pub fn sizes(&mut self, x: &Array1<f64>, step: &Array1<f64>) -> Array1<f64> {
        let root = self.epsilon.sqrt();
        Zip::from(x).and(step).and(&mut self.extent).and(&mut self.ratios).map_collect(
            |x, p, extent, last| {
                let ratio = p / x;
                let is_vanishing = (ratio - std::mem::replace(last, ratio)).abs() < -root * ratio;
                *extent = extent.max(x.abs());
                x.abs().max(if is_vanishing { root * *extent } else { 0.0 })
            },
        )
    }
}

/// Returns maxⱼ |pⱼ|/sizeⱼ.
pub(crate) fn relative(step: &ArrayRef1<f64>, sizes: &Array1<f64>) -> f64 {
    max_abs(&Zip::from(step).and(sizes).map_collect(|&p, size| if p == 0.0 { 0.0 } else { p / size }))
}
