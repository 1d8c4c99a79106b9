//! Estimates errors from residuals, by ‖x − x*‖ ≤ ‖H⁻¹‖·‖b − Hx‖.
//!
//! The distance of x from an earlier iterate, divided by the residual at that iterate, estimates ‖H⁻¹‖ from below. Each
//! quantity is kept in two norms: the 2-norm of x, and that of D·x for the column norms D. The second does not depend
//! on the units of the unknowns.

use crate::kernel::distances_to;

/// A quantity in the 2-norm and in the scaled norm.
pub(crate) type Norms = [f64; 2];

/// A run gives only a lower bound on ‖H⁻¹‖, so that is multiplied by this safety factor.
const MARGIN: f64 = 10.0;

/// The distance between two vectors.
pub(crate) fn distances(left: &[f64], right: &[f64], scales: &[f64]) -> Norms {
    distances_to(left, [right; 2], scales)[0]
}

pub(crate) fn lengths(x: &[f64], scales: &[f64]) -> Norms {
    distances_to(x, [x; 2], scales)[2]
}

/// Returns the larger of the relative errors in the two norms.
pub(crate) fn relative(errors: Norms, sizes: Norms) -> f64 {
    (errors[0] / sizes[0]).max(errors[1] / sizes[1]).min(f64::MAX)
}

pub(crate) struct ErrorEstimator {
    /// The starting point.
    first: Vec<f64>,
    pub first_residual: f64,
    /// A later point, which is replaced whenever the residual has fallen tenfold.
    recent: Vec<f64>,
    recent_residual: f64,
    /// The estimate of ‖H⁻¹‖.
    pub magnification: Norms,
    /// The norm of the last point, or ∞ if its square overflows.
    pub size: f64,
}

impl ErrorEstimator {
    pub fn new(x: &[f64], residual: f64) -> Self {
        Self {
            first: x.to_vec(),
            first_residual: residual,
            recent: x.to_vec(),
            recent_residual: residual,
            magnification: [0.0; 2],
            size: 0.0,
        }
    }

    /// Raises the estimate of ‖H⁻¹‖ to at least `magnification`, and returns whether it has changed.
    pub fn raise(&mut self, magnification: Norms) -> bool {
        let before = self.magnification;
        self.magnification = [0, 1].map(|k| before[k].max(magnification[k]));
        self.magnification != before
    }

    /// Records a true residual. An updated residual can be far smaller, and would overstate ‖H⁻¹‖.
    pub fn correct(&mut self, residual: f64) {
        self.recent_residual = self.recent_residual.max(residual);
    }

    /// Records the iterate `x`, and returns an estimate of its relative error.
    pub fn error(&mut self, x: &[f64], residual: f64, scales: &[f64]) -> f64 {
        let [first, recent, sizes] = distances_to(x, [&self.first, &self.recent], scales);
        for (distances, before) in [(first, self.first_residual), (recent, self.recent_residual)] {
            self.raise(distances.map(|distance| MARGIN * distance / before));
        }
        self.size = sizes[0];
        if residual <= 0.1 * self.recent_residual {
            self.recent.copy_from_slice(x);
            self.recent_residual = residual;
        }
        match residual {
            0.0 => 0.0,
            _ if self.magnification[1] == 0.0 => 1.0,
            _ => relative(self.magnification.map(|factor| factor * residual), sizes),
        }
    }
}
