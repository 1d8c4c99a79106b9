//! From a scaled answer to the caller's numbers.

use ndarray::Array2;

use super::Solved;
use super::iteration::Refined;
use crate::kernel::RealMatrix;
use crate::kernel::scaling::{exponent, max_abs, norm, times_power_of_two};

/// Right-hand sides are scaled to about 2 to this power, which leaves room above for any
/// amplification, and below for all three words of a tiny answer.
pub(super) const TARGET_EXPONENT: i32 = 400;

/// The power of two that brings numbers of size 2^`log` to the target.
pub(super) fn gain(log: f64) -> i32 {
    if log.is_finite() { TARGET_EXPONENT - log as i32 } else { 0 }
}

/// log₂ of the largest of `values[i]`·2^`exponents(i)`, roughly.
pub(super) fn largest_log<'v>(
    values: impl IntoIterator<Item = &'v f64>,
    exponents: impl Fn(usize) -> i32,
) -> f64 {
    let logs = values.into_iter().enumerate().filter_map(|(i, &value)| Some(exponent(value)? + exponents(i)));
    logs.max().map_or(f64::NEG_INFINITY, f64::from)
}

/// Multiplies entry (i, k) by 2^(`exponents[i]` − `gains[k]`), and rounds to the precision of `like`.
pub(super) fn unscale(
    (mut x, mut remainder): (Array2<f64>, Option<Array2<f64>>),
    exponents: Option<&[i32]>,
    gains: &[i32],
    like: &RealMatrix<'_>,
    refined: &Refined,
) -> Solved {
    let single = like.epsilon() > f64::EPSILON;
    let spacing_at_zero = like.epsilon() * if single { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE };
    let mut underflow = 0.0_f64;
    for (k, mut column) in x.columns_mut().into_iter().enumerate() {
        if refined.vanishing.contains(&k) || max_abs(&column) == 0.0 {
            column.fill(0.0);
            remainder.iter_mut().for_each(|remainder| remainder.column_mut(k).fill(0.0));
            continue;
        }
        for (i, value) in column.iter_mut().enumerate() {
            let e = exponents.map_or(0, |e| e[i]) - gains[k];
            let exact = times_power_of_two(*value, e);
            *value = if single { (exact as f32).into() } else { exact };
            if let Some(remainder) = &mut remainder {
                remainder[(i, k)] = times_power_of_two(remainder[(i, k)], e) + (exact - *value);
            }
        }
        underflow = underflow.max(spacing_at_zero / norm(&column) * (column.len() as f64).sqrt());
    }
    Solved {
        x,
        remainder,
        error: refined.error,
        rounding: like.epsilon() / 2.0 + underflow.min(1.0),
        steps: refined.steps,
        rank: None,
    }
}
