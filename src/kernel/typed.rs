//! From real columns back to the caller's element type.

use super::copy::large_zeros;
use crate::prelude::*;

pub(crate) fn with_axes<T, D: Dimension>(columns: Array2<T>, axes: usize) -> Result<Array<T, D>> {
    let shaped = match (axes, columns.ncols()) {
        (1, 1) => columns.remove_axis(Axis(1)).into_dimensionality(),
        _ => columns.into_dimensionality(),
    };
    shaped.map_err(|_| Error::other("the solver did not return one column for each right-hand side"))
}

/// Rounds real columns to `T`, or says that `what` overflows.
pub(crate) fn from_real<T: Scalar>(real: ArrayView2<'_, f64>, what: &str) -> Result<Array2<T>> {
    let mut typed = large_zeros((real.nrows() / T::PARTS, real.ncols()));
    let [first, last] = [0, T::PARTS - 1].map(|part| real.slice(s![part.min(real.nrows())..;T::PARTS, ..]));
    Zip::from(&mut typed)
        .and(first)
        .and(last)
        .for_each(|out, &first, &last| *out = T::from_parts(&[first, last]));
    check_range(&Matrix::vectors(typed.view()), what)?;
    Ok(typed)
}

pub(crate) fn typed_array<T: Scalar, D: Dimension>(
    real: ArrayView2<'_, f64>,
    axes: usize,
    what: &str,
) -> Result<Array<T, D>> {
    with_axes(from_real(real, what)?, axes)
}

pub(crate) fn typed_vector<T: Scalar>(real: &Array1<f64>, what: &str) -> Result<Array1<T>> {
    typed_array(real.view().insert_axis(Axis(1)), 1, what)
}

pub(crate) fn typed_number<T: Scalar<Real = T>>(real: f64, what: &str) -> Result<T> {
    let typed = typed_vector(&ndarray::array![real], what).map(|typed| typed[0]);
    typed.map_err(|_| Error::out_of_range(format_args!("{what} is too large for its type")))
}

fn check_range(values: &Matrix<'_>, what: &str) -> Result<()> {
    match values.find(|value| !value.is_finite()) {
        None => Ok(()),
        Some((row, ..)) => {
            Err(Error::out_of_range(format_args!("row {row} of {what} is too large for its type")))
        }
    }
}
