//! Finds the sign of the least eigenvalue of a symmetric H, by conjugate gradients on He = 0 from a random start.
//!
//! The iterate e is its own error, and starts with a component of about 1 along every eigenvector. Conjugate gradients
//! cannot remove a component without placing a Ritz value near its eigenvalue. So once e is small the run has explored
//! the whole spectrum, even the part that a gradient would not excite. If instead eᵀHe reaches the level of rounding
//! while e does not, e is a null vector.

use super::truncated::TruncatedStep;
use crate::prelude::*;
use crate::system::System;

/// The run ends at this norm of e. One eigenvector in ten thousand has a smaller component in the start, and can be
/// missed.
pub(super) const SURVEY_GOAL: f64 = 1e-4;
/// A curvature below this multiple of ε times the typical curvature counts as zero.
pub(crate) const FLAT_ROUNDINGS: f64 = 16.0;

pub(crate) struct Survey {
    pub weakest: Weakest,
    /// ‖He‖/‖e‖ at the start.
    pub typical_curvature: f64,
    /// An upper bound on the reciprocal of the least positive Ritz value of PH.
    pub inverse_trace: f64,
}

pub(crate) enum Weakest {
    Positive,
    /// A direction whose curvature is zero to within rounding.
    Flat(Vec<f64>),
    /// A direction of negative curvature, and that curvature.
    Negative(Vec<f64>, f64),
    /// The run reached its limit.
    Unknown,
}

impl Survey {
    /// Runs from a random `start` whose entries have a size of about 1, for at most `limit` products. `epsilon` is the
    /// precision of the products.
    pub fn new(matrix: &mut dyn System, start: &[f64], epsilon: f64, limit: usize) -> Result<Self> {
        let mut image = vec![0.0; start.len()];
        matrix.times(start, &mut image)?;
        let typical_curvature = norm(&aview1(&image)) / norm(&aview1(start));
        let flat = FLAT_ROUNDINGS * epsilon * typical_curvature;
        let error_after = |run: &TruncatedStep| &aview1(start) + &aview1(&run.step);
        let mut is_flat = false;
        let run = TruncatedStep::new(matrix, &image, [f64::INFINITY, 1.0], |run, residual| {
            let error = error_after(run);
            let size = norm(&error);
            is_flat = -error.dot(&aview1(residual)) <= flat * size * size;
            is_flat || size <= SURVEY_GOAL || run.products >= limit
        })?;
        let error = error_after(&run);
        let is_removed = norm(&error) <= SURVEY_GOAL;
        let is_left = !is_removed && (is_flat || !run.residual.is_normal());
        let weakest = match run.descent.or_else(|| is_left.then(|| error.to_vec())) {
            Some(direction) => {
                matrix.times(&direction, &mut image)?;
                let curvature = dot(&direction, &image) / dot(&direction, &direction);
                if curvature < -flat {
                    Weakest::Negative(direction, curvature)
                } else {
                    Weakest::Flat(direction)
                }
            }
            None if is_removed => Weakest::Positive,
            None => Weakest::Unknown,
        };
        Ok(Self { weakest, typical_curvature, inverse_trace: run.inverse_trace })
    }
}
