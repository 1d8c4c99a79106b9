//! What refinement within bounds asks of a method.

use crate::backend::Inverse;
use crate::prelude::*;

/// Minimise ½δᵀHδ − gᵀδ for `lower` ≤ δ ≤ `upper`. The box contains 0.
pub(super) struct BoxProblem<'p> {
    pub g: ArrayView1<'p, f64>,
    pub lower: &'p [f64],
    pub upper: &'p [f64],
}

impl BoxProblem<'_> {
    /// The nearest point to `value` within the bounds of unknown `j`.
    pub fn projected(&self, j: usize, value: f64) -> f64 {
        value.max(self.lower[j]).min(self.upper[j])
    }

    /// Whether unknown `j` can move from `value` in the direction of `pull`, its entry of the negative gradient.
    pub fn can_move(&self, j: usize, value: f64, pull: f64) -> bool {
        (pull > 0.0 && value < self.upper[j]) || (pull < 0.0 && value > self.lower[j])
    }
}

/// A method for the bounded problem with a factored H.
pub(super) trait BoxMinimizer {
    /// Returns the minimiser δ and √(δᵀHδ), or `None` if the method fails.
    ///
    /// An unknown that ends on a bound equals it exactly. `is_near` says that few will leave their bounds.
    fn minimize(&mut self, problem: &BoxProblem<'_>, is_near: bool) -> Option<(Array1<f64>, f64)>;
}

/// `inverse` times one vector.
pub(super) fn solved(inverse: &dyn Inverse, side: Array1<f64>) -> Array1<f64> {
    let mut column = side.insert_axis(Axis(1));
    inverse.apply(&mut column);
    column.remove_axis(Axis(1))
}
