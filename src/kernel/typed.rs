//! Conversion from real columns to the caller's element type.

use std::mem::MaybeUninit;

use super::copy::PIECE;
use crate::prelude::*;

pub(crate) fn with_axes<T, D: Dimension>(columns: Array2<T>, axes: usize) -> Result<Array<T, D>> {
    let shaped = match (axes, columns.ncols()) {
        (1, 1) => columns.remove_axis(Axis(1)).into_dimensionality(),
        _ => columns.into_dimensionality(),
    };
    shaped.map_err(|_| Error::other("the solver did not return one column for each right-hand side"))
}

/// Rounds real columns to `T`. If an entry overflows, the error names the result as `what`.
pub(crate) fn from_real<T: Scalar>(real: ArrayView2<'_, f64>, what: &str) -> Result<Array2<T>> {
    // The array is not zeroed, because this thread alone would then touch all its pages.
    let mut typed = Array2::uninit((real.nrows() / T::PARTS, real.ncols()));
    let fill = |(mut typed, real): (ArrayViewMut2<'_, MaybeUninit<T>>, ArrayView2<'_, f64>)| {
        let [first, last] =
            [0, T::PARTS - 1].map(|part| real.slice(s![part.min(real.nrows())..;T::PARTS, ..]));
        Zip::from(first).and(last).map_assign_into(&mut typed, |&first, &last| T::from_parts(&[first, last]));
        // SAFETY: each entry has just been written.
        let typed = unsafe { typed.assume_init() };
        Matrix::vectors(typed.view()).find(|value| !value.is_finite()).map(|(row, ..)| row)
    };
    let height = PIECE.div_ceil(real.ncols().max(1));
    let row = if typed.nrows() <= height {
        fill((typed.view_mut(), real))
    } else {
        let pieces = real.axis_chunks_iter(Axis(0), T::PARTS * height);
        let rows = threads::map(typed.axis_chunks_iter_mut(Axis(0), height).zip(pieces).collect(), fill);
        rows.iter().enumerate().find_map(|(k, row)| row.map(|row| k * height + row))
    };
    match row {
        // SAFETY: the pieces cover the array, and `fill` has written each.
        None => Ok(unsafe { typed.assume_init() }),
        Some(row) => Err(Error::out_of_range(format_args!("row {row} of {what} is too large for its type"))),
    }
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
