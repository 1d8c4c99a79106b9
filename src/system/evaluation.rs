//! The interfaces to scaled equations H·u = b: products for an iteration, and residuals for refinement.

use crate::kernel::Precision;
use crate::prelude::*;

/// A symmetric H and a positive definite approximation P of its inverse, as products in working precision.
pub(crate) trait System {
    /// `out` ← H·`v`.
    fn times(&mut self, v: &[f64], out: &mut [f64]) -> Result<()>;

    /// `out` ← P·`r`. Returns √(rᵀPr).
    fn precondition_definite(&mut self, r: &[f64], out: &mut [f64]) -> Result<f64>;

    /// The error for a direction along which H is not positive.
    fn not_definite(&self) -> Error {
        indefinite!(None, "the matrix is not positive definite").needs_larger_lambda()
    }
}

/// A system with stored entries, whose P is the inverse of its diagonal.
pub(crate) trait StoredSystem: System + Send {
    /// The diagonal of P.
    fn jacobi(&self) -> &[f64];

    /// The entries of a diagonal G with H ⪰ G, if they are known. They need not be positive.
    fn lower_bound(&self) -> Option<&[f64]>;

    fn is_threaded(&self) -> bool;
}

/// Scaled equations with their right-hand sides, one in each column.
pub(crate) trait Equations {
    /// The residual of `u` for the right-hand sides times `multiple`.
    fn evaluate(&self, u: ExtendedView<'_>, multiple: f64, precision: Precision) -> Evaluation;

    /// How far each answer moves when `correction` is added to u.
    fn answer_change(&self, correction: &Array2<f64>) -> Array1<f64> {
        column_norms(correction)
    }

    /// The size of the terms that make up that change, where it is a product in which they cancel.
    fn cancelling_terms(&self, correction: &Array2<f64>) -> Array1<f64> {
        Array1::zeros(correction.ncols())
    }

    /// Whether answer `k`, whose norm is at most `size`, can be zero although its right-hand side is not.
    fn may_vanish(&self, _k: usize, _size: f64) -> bool {
        false
    }
}

pub(crate) struct Evaluation {
    pub residual: Array2<f64>,
    /// The norm of the answer that u stands for.
    pub answer_norms: Array1<f64>,
    /// The size of the terms that cancelled in the residual.
    pub residual_terms: Array1<f64>,
    /// The size of the terms that cancelled in the answer, if that is a product and not u itself.
    pub answer_terms: Option<Array1<f64>>,
}

/// An answer below its rounding error counts as zero if that error is at most this share of the answer's
/// natural size.
pub(crate) const NEGLIGIBLE: f64 = 1e-15;

/// Right-hand sides are scaled to about 2 to this power, which leaves room above for any
/// amplification, and below for all three words of a tiny answer.
pub(crate) const TARGET_EXPONENT: i32 = 400;

/// The power of two that brings numbers of size 2^`log` to the target.
pub(crate) fn rhs_exponent(log: f64) -> i32 {
    if log.is_finite() { TARGET_EXPONENT - log as i32 } else { 0 }
}

/// log₂ of the largest of `values[i]`·2^`exponents(i)`, roughly.
pub(crate) fn largest_log<'v>(
    values: impl IntoIterator<Item = &'v f64>,
    exponents: impl Fn(usize) -> i32,
) -> f64 {
    let logs = values.into_iter().enumerate().filter_map(|(i, &value)| Some(exponent(value)? + exponents(i)));
    logs.max().map_or(f64::NEG_INFINITY, f64::from)
}

/// 2ᵉ for each of the `exponents`, divided by the largest of those powers.
pub(super) fn relative_powers(exponents: &[i32]) -> Array1<f64> {
    let top = exponents.iter().max().unwrap_or(&0);
    exponents.iter().map(|e| power_of_two(e - top)).collect()
}
