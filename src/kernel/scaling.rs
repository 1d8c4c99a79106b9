//! Exact scaling by powers of two, and norms that neither overflow nor underflow.

use ndarray::{Array1, ArrayRef, ArrayRef1, ArrayRef2, Dimension};

/// The largest relative error of one `f64` operation.
pub(crate) const ROUNDOFF: f64 = f64::EPSILON / 2.0;

/// The exponents for which 2ᵉ and 2⁻ᵉ are both normal numbers.
pub(crate) const MAX_EXPONENT: i32 = 1022;

/// 2ᵉ, with `e` clamped to the normal range.
pub(crate) fn power_of_two(e: i32) -> f64 {
    f64::from_bits(((e.clamp(-MAX_EXPONENT, MAX_EXPONENT) + 1023) as u64) << 52)
}

/// `value`·2ᵉ, also where 2ᵉ itself is out of range.
pub(crate) fn times_power_of_two(value: f64, e: i32) -> f64 {
    if e.abs() <= MAX_EXPONENT {
        return value * power_of_two(e);
    }
    let third = e / 3;
    value * power_of_two(third) * power_of_two(third) * power_of_two(e - 2 * third)
}

/// The `e` for which |`value`|·2⁻ᵉ is about 1, or `None` for zero.
pub(crate) fn exponent(value: f64) -> Option<i32> {
    (value != 0.0).then(|| value.abs().log2().clamp(-1100.0, 1100.0).floor() as i32)
}

/// Splits `value` into a factor near 1 and an even exponent.
pub(crate) fn split(value: f64) -> (f64, i32) {
    let e = exponent(value).unwrap_or(0) & !1;
    (times_power_of_two(value, -e), e)
}

/// The larger of two numbers. Unlike `f64::max` it keeps a NaN.
pub(crate) fn worst(a: f64, b: f64) -> f64 {
    if a > b || a.is_nan() { a } else { b }
}

/// The largest magnitude, or NaN if there is one.
pub(crate) fn max_abs<D: Dimension>(values: &ArrayRef<f64, D>) -> f64 {
    // As integers, magnitudes keep their order and NaN is above ∞.
    f64::from_bits(values.fold(0, |top, v| top.max(v.abs().to_bits())))
}

/// Not ndarray's, which an application can send to a BLAS with threads of its own.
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

/// The 2-norm of all entries, as a factor and a power of two.
fn split_norm<D: Dimension>(values: &ArrayRef<f64, D>) -> (f64, i32) {
    let squares = match values.as_slice_memory_order() {
        Some(contiguous) => dot(contiguous, contiguous),
        None => values.fold(0.0, |sum, v| sum + v * v),
    };
    if (1e-280..1e280).contains(&squares) {
        return (squares.sqrt(), 0);
    }
    let e = exponent(max_abs(values)).unwrap_or(0).clamp(-MAX_EXPONENT, MAX_EXPONENT);
    (values.fold(0.0, |sum, v| sum + (v * power_of_two(-e)).powi(2)).sqrt(), e)
}

/// The 2-norm of all entries.
pub(crate) fn norm<D: Dimension>(values: &ArrayRef<f64, D>) -> f64 {
    let (factor, e) = split_norm(values);
    factor * power_of_two(e)
}

/// log₂ of the 2-norm: −∞ for zeros, and NaN or +∞ only if an entry is not finite.
pub(crate) fn log_norm<D: Dimension>(values: &ArrayRef<f64, D>) -> f64 {
    let (factor, e) = split_norm(values);
    factor.log2() + f64::from(e)
}

/// The power of two nearest to a number whose log₂ is given, or `None` for zero.
pub(crate) fn nearest_exponent(log: f64) -> Option<i32> {
    log.is_finite().then(|| log.round() as i32)
}

/// The 2-norm of each column.
pub(crate) fn column_norms(matrix: &ArrayRef2<f64>) -> Array1<f64> {
    matrix.columns().into_iter().map(|column| norm(&column)).collect()
}

/// The 2-norm of each column of diag(`scales`)·`matrix`.
pub(crate) fn scaled_norms(scales: &ArrayRef1<f64>, matrix: &ArrayRef2<f64>) -> Array1<f64> {
    matrix.columns().into_iter().map(|column| norm(&(&*column * scales))).collect()
}

/// The largest sum of magnitudes in a column.
pub(crate) fn one_norm(matrix: &ArrayRef2<f64>) -> f64 {
    let sums = matrix.columns().into_iter().map(|c| c.fold(0.0, |sum, v| sum + v.abs()));
    sums.fold(0.0, worst)
}

/// log₂ √(a² + b²), from log₂ a and log₂ b.
pub(crate) fn log_hypot(log_a: f64, log_b: f64) -> f64 {
    let (high, low) = (worst(log_a, log_b), log_a.min(log_b));
    if low == f64::NEG_INFINITY {
        return high;
    }
    high + 0.5 * (1.0 + (2.0 * (low - high)).exp2()).log2()
}
