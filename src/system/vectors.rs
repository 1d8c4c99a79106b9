//! Steps on whole vectors, in place.

use crate::prelude::*;

pub(crate) fn length(vector: &[f64]) -> f64 {
    norm(&aview1(vector))
}

pub(crate) fn scale(vector: &mut [f64], factor: f64) {
    vector.iter_mut().for_each(|value| *value *= factor);
}

/// Divides by `size`, unless that is zero or as good as zero.
pub(crate) fn normalize(vector: &mut [f64], size: f64) {
    scale(vector, if size.is_normal() { size.recip() } else { 0.0 });
}

/// `vector` ← `keep`·`vector` + `factor`·`other`.
pub(crate) fn combine(keep: f64, vector: &mut [f64], factor: f64, other: &[f64]) {
    vector.iter_mut().zip(other).for_each(|(value, other)| *value = keep * *value + factor * other);
}

/// `out` ← P·`r` for P = diag(`diagonal`). Returns √(rᵀPr).
pub(super) fn precondition_by_diagonal(diagonal: &[f64], r: &[f64], out: &mut [f64]) -> f64 {
    out.iter_mut().zip(r).zip(diagonal).for_each(|((out, r), factor)| *out = r * factor);
    dot(r, out).sqrt()
}
