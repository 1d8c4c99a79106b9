//! Norms that neither overflow nor underflow: the entries are scaled only if the plain sum of squares leaves
//! the range (Blue 1978).

use ndarray::{Array1, ArrayRef, ArrayRef1, ArrayRef2, Dimension};

use super::powers_of_two::{MAX_EXPONENT, ScaledNumber, exponent, power_of_two};

/// Returns the larger of two numbers. Unlike `f64::max`, it propagates NaN.
pub(crate) fn worst(a: f64, b: f64) -> f64 {
    if a > b || a.is_nan() { a } else { b }
}

/// Returns the largest magnitude, or NaN if any value is NaN.
pub(crate) fn max_abs<D: Dimension>(values: &ArrayRef<f64, D>) -> f64 {
    if let Some((whole, rest)) =
        values.as_slice_memory_order().filter(|all| all.len() >= 64).map(<[f64]>::as_chunks::<8>)
    {
        // Lanes of comparisons become vector instructions. Only a NaN makes a sum of magnitudes NaN.
        let (mut tops, mut sums) = ([0.0_f64; 8], [0.0; 8]);
        for chunk in whole {
            for k in 0..8 {
                tops[k] = if chunk[k].abs() > tops[k] { chunk[k].abs() } else { tops[k] };
                sums[k] += chunk[k].abs();
            }
        }
        let top = tops.iter().chain(rest).fold(0.0, |top, value| worst(top, value.abs()));
        return if sums.iter().any(|sum| sum.is_nan()) { f64::NAN } else { top };
    }
    // As integers, magnitudes keep their order and NaN is above ∞.
    f64::from_bits(values.fold(0, |top, v| top.max(v.abs().to_bits())))
}

/// Returns the dot product. ndarray's is avoided, because an application can route it to a BLAS that has its
/// own threads.
#[inline(always)]
pub(crate) fn dot(left: &[f64], right: &[f64]) -> f64 {
    let ((left, other_left), (right, other_right)) = (left.as_chunks::<8>(), right.as_chunks::<8>());
    let mut sums = [0.0; 8];
    for (left, right) in left.iter().zip(right) {
        (0..8).for_each(|k| sums[k] += left[k] * right[k]);
    }
    let rest: f64 = other_left.iter().zip(other_right).map(|(left, right)| left * right).sum();
    ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7])) + rest
}

/// A sum of squares in this range has lost nothing that matters to underflow, however many terms it has.
const SAFE_SQUARES: std::ops::Range<f64> = 1e-280..1e280;

fn scaled_norm<D: Dimension>(values: &ArrayRef<f64, D>) -> ScaledNumber {
    let squares = match values.as_slice_memory_order() {
        Some(contiguous) => dot(contiguous, contiguous),
        None => values.fold(0.0, |sum, v| sum + v * v),
    };
    if SAFE_SQUARES.contains(&squares) {
        return ScaledNumber { significand: squares.sqrt(), exponent: 0 };
    }
    let e = exponent(max_abs(values)).unwrap_or(0).clamp(-MAX_EXPONENT, MAX_EXPONENT);
    let squares = values.fold(0.0, |sum, v| sum + (v * power_of_two(-e)).powi(2));
    ScaledNumber { significand: squares.sqrt(), exponent: e }
}

/// Returns the 2-norm of all entries.
pub(crate) fn norm<D: Dimension>(values: &ArrayRef<f64, D>) -> f64 {
    scaled_norm(values).scalbn(0)
}

/// Returns log₂ of the 2-norm. It is −∞ for zeros, and NaN or +∞ only if an entry is not finite.
pub(crate) fn log_norm<D: Dimension>(values: &ArrayRef<f64, D>) -> f64 {
    scaled_norm(values).log2()
}

/// Returns the 2-norm of each column.
pub(crate) fn column_norms(matrix: &ArrayRef2<f64>) -> Array1<f64> {
    norms_by_rows(|_| 1.0, matrix)
        .unwrap_or_else(|| matrix.columns().into_iter().map(|column| norm(&column)).collect())
}

/// Returns the 2-norm of each column of diag(`scales`)·`matrix`.
pub(crate) fn scaled_norms(scales: &ArrayRef1<f64>, matrix: &ArrayRef2<f64>) -> Array1<f64> {
    let by_columns = || matrix.columns().into_iter().map(|column| norm(&(&*column * scales))).collect();
    norms_by_rows(|i| scales[i], matrix).unwrap_or_else(by_columns)
}

/// Computes the column norms row by row. Returns `None` unless the rows are contiguous and long enough to
/// fill a SIMD vector.
fn norms_by_rows(scale: impl Fn(usize) -> f64, matrix: &ArrayRef2<f64>) -> Option<Array1<f64>> {
    let entries = matrix.as_slice().filter(|_| matrix.ncols() >= 8)?;
    let mut squares = vec![0.0; matrix.ncols()];
    for (i, row) in entries.chunks_exact(squares.len()).enumerate() {
        let scale = scale(i);
        squares.iter_mut().zip(row).for_each(|(sum, value)| *sum += (value * scale).powi(2));
    }
    let root = |(j, square): (usize, f64)| match SAFE_SQUARES.contains(&square) {
        true => square.sqrt(),
        false => norm(&Array1::from_shape_fn(matrix.nrows(), |i| matrix[(i, j)] * scale(i))),
    };
    Some(squares.into_iter().enumerate().map(root).collect())
}

/// Returns the largest sum of magnitudes in a column.
pub(crate) fn one_norm(matrix: &ArrayRef2<f64>) -> f64 {
    let sums = matrix.columns().into_iter().map(|c| c.fold(0.0, |sum, v| sum + v.abs()));
    sums.fold(0.0, worst)
}

/// Returns log₂ √(a² + b²), given log₂ a and log₂ b.
pub(crate) fn log_hypot(log_a: f64, log_b: f64) -> f64 {
    let high = worst(log_a, log_b);
    let low = log_a.min(log_b);
    if low == f64::NEG_INFINITY {
        return high;
    }
    high + 0.5 * (1.0 + (2.0 * (low - high)).exp2()).log2()
}

/// Returns `error / size`, except that 0/0 is 0 and NaN becomes ∞.
pub(crate) fn relative_error(error: f64, size: f64) -> f64 {
    match error / size.max(0.0) {
        _ if error == 0.0 => 0.0,
        ratio if ratio.is_nan() => f64::INFINITY,
        ratio => ratio,
    }
}
