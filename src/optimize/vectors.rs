//! Conversions and checks of the caller's vectors, which the optimisers and the layers above them share.

use crate::prelude::*;

/// Views a vector as a matrix of one column.
pub(crate) fn column<T: Scalar>(values: &ArrayRef1<T>) -> Matrix<'_> {
    Matrix::vectors(values.view().insert_axis(Axis(1)))
}

pub(crate) fn to_reals<T: Scalar<Real = T>>(values: &ArrayRef1<T>) -> Array1<f64> {
    values.mapv(|value| value.to_parts()[0])
}

/// Checks that the argument `name` is finite and not too long, and copies it in double precision.
pub(crate) fn checked_point<T: Scalar<Real = T>>(
    name: &'static str,
    x: &ArrayRef1<T>,
) -> Result<Array1<f64>> {
    check::solution_size(name, &column(x).t(), 1)?;
    check::finite(name, &column(x))?;
    Ok(to_reals(x))
}

/// Checks that the argument `name`, of this `length`, has one entry for each of `count` `items`.
pub(crate) fn check_length(name: &'static str, length: usize, count: usize, items: &str) -> Result<()> {
    if length == count {
        return Ok(());
    }
    Err(invalid!(name, "has length {length}, but there are {count} {items}; it needs one entry for each"))
}

/// Rounds `value` to the precision whose machine epsilon is `epsilon`.
pub(crate) fn round_to_precision(value: f64, epsilon: f64) -> f64 {
    if epsilon > f64::EPSILON { f64::from(value as f32) } else { value }
}

/// Returns the index of the first of the greatest entries.
pub(crate) fn argmax(values: &ArrayRef1<f64>) -> usize {
    (0..values.len()).fold(0, |best, k| if values[k] > values[best] { k } else { best })
}
