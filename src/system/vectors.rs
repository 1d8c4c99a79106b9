//! In-place operations on vectors. Inside the thread pool, long vectors are divided among the threads, which
//! does not change the result.

use crate::prelude::*;

/// The entries from which a vector is shared. A step on fewer takes under 20 µs.
const SHARED_LENGTH: usize = 1 << 16;
/// A shared vector is cut into this many pieces, whatever the number of threads.
const PIECES: usize = 8;

/// Runs `job` on pieces of `vector`, each with its first index, and adds up what it returns.
fn sum_over_pieces(vector: &mut [f64], job: impl Fn(usize, &mut [f64]) -> f64 + Sync) -> f64 {
    if vector.len() < SHARED_LENGTH {
        return job(0, vector);
    }
    let step = vector.len().div_ceil(PIECES);
    if !threads::is_in_pool() {
        return vector.chunks_mut(step).enumerate().map(|(k, piece)| job(k * step, piece)).sum();
    }
    let mut sums = [0.0; PIECES];
    threads::for_each_pair(vector, step, &mut sums, 1, &|k, piece, sum| sum[0] = job(k * step, piece));
    sums.iter().sum()
}

pub(crate) fn length(vector: &[f64]) -> f64 {
    norm(&aview1(vector))
}

pub(crate) fn scale(vector: &mut [f64], factor: f64) {
    vector.iter_mut().for_each(|value| *value *= factor);
}

/// Divides by `size`. If that is zero, subnormal or not finite, it multiplies by zero instead.
pub(crate) fn normalize(vector: &mut [f64], size: f64) {
    scale(vector, if size.is_normal() { size.recip() } else { 0.0 });
}

/// `vector` ← `keep`·`vector` + `factor`·`other`.
pub(crate) fn combine(keep: f64, vector: &mut [f64], factor: f64, other: &[f64]) {
    sum_over_pieces(vector, |first, piece| {
        piece
            .iter_mut()
            .zip(&other[first..])
            .for_each(|(value, other)| *value = keep * *value + factor * other);
        0.0
    });
}

/// `left`ᵀ·`right`. `left` is borrowed mutably only because the pieces are handed out that way.
pub(crate) fn inner_product(left: &mut [f64], right: &[f64]) -> f64 {
    sum_over_pieces(left, |first, piece| dot(piece, &right[first..][..piece.len()]))
}

/// `out` ← P·`r` for P = diag(`diagonal`). Returns √(rᵀPr).
pub(super) fn precondition_by_diagonal(diagonal: &[f64], r: &[f64], out: &mut [f64]) -> f64 {
    let square = sum_over_pieces(out, |first, out| {
        let r = &r[first..][..out.len()];
        out.iter_mut().zip(r).zip(&diagonal[first..]).for_each(|((out, r), factor)| *out = r * factor);
        dot(r, out)
    });
    square.sqrt()
}
