//! What refinement within bounds asks of a method.

use crate::prelude::*;

/// A method for the bounded problem with a factored H.
pub(super) trait BoxMinimizer {
    /// The δ that minimises ½δᵀHδ − gᵀδ for `lower` ≤ 0 ≤ `upper`, and √(δᵀHδ). `None` if the method fails.
    ///
    /// An unknown that ends on a bound equals it exactly. `is_near` says that few will leave their bounds.
    fn minimize(
        &mut self,
        g: ArrayView1<'_, f64>,
        lower: &[f64],
        upper: &[f64],
        is_near: bool,
    ) -> Option<(Array1<f64>, f64)>;
}
