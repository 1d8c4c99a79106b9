//! From real columns back to the caller's element type.

use ndarray::ArrayRef;
use ndarray::{Array, Array1, Array2, ArrayView2, Axis, Dimension, Ix1, Ix2};

use super::view::Matrix;
use crate::error::{Error, Result};
use crate::scalar::Scalar;

pub(crate) fn with_axes<T, D: Dimension>(columns: Array2<T>, axes: usize) -> Result<Array<T, D>> {
    let shaped = match (axes, columns.ncols()) {
        (1, 1) => columns.remove_axis(Axis(1)).into_dimensionality(),
        _ => columns.into_dimensionality(),
    };
    shaped.map_err(|_| Error::other("the solver did not return one column for each right-hand side"))
}

/// Rounds real columns to `T`, or says that `what` overflows.
pub(crate) fn from_real<T: Scalar>(real: ArrayView2<'_, f64>, what: &str) -> Result<Array2<T>> {
    let typed = Array2::from_shape_fn((real.nrows() / T::PARTS, real.ncols()), |(i, j)| {
        T::from_parts(&[real[(T::PARTS * i, j)], real[(T::PARTS * (i + 1) - 1, j)]])
    });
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

/// `y` with one right-hand side in each column.
pub(crate) fn as_columns<T, D: Dimension>(y: &ArrayRef<T, D>) -> Result<ArrayView2<'_, T>> {
    let vector = y.view().into_dimensionality::<Ix1>().map(|vector| vector.insert_axis(Axis(1)));
    vector.or_else(|_| y.view().into_dimensionality::<Ix2>()).map_err(|_| {
        invalid!(
            "y",
            "has {} axes; pass a vector, or a matrix with one right-hand side in each column",
            y.ndim()
        )
    })
}

/// One real number for each entry of a vector of `T`.
pub(crate) fn coefficients<T: Scalar>(values: ndarray::ArrayView1<'_, T::Real>) -> Matrix<'_> {
    Matrix::vectors(values.insert_axis(Axis(1))).repeated(T::PARTS)
}
