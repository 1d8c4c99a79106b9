//! The caller's vectors as columns.

use ndarray::{ArrayRef, ArrayView2, Axis, Dimension, Ix1, Ix2};

use super::view::Matrix;
use crate::error::Result;
use crate::scalar::Scalar;

/// Returns `y` as a matrix with one right-hand side in each column.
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

/// Views `values` as one real coefficient for each entry of a vector of `T`, repeated for both parts of a
/// complex entry.
pub(crate) fn coefficients<T: Scalar>(values: ndarray::ArrayView1<'_, T::Real>) -> Matrix<'_> {
    Matrix::vectors(values.insert_axis(Axis(1))).repeated(T::PARTS)
}
