//! The shape of an array of one to three dimensions, whose points are stored row by row.

/// Layers, rows and columns. Fewer dimensions have leading ones.
pub(crate) type GridShape = [usize; 3];

/// `None` beyond three `axes`.
pub(crate) fn grid_shape(axes: &[usize]) -> Option<GridShape> {
    let mut shape = [1; 3];
    shape[3_usize.checked_sub(axes.len())?..].copy_from_slice(axes);
    Some(shape)
}

/// It saturates.
pub(crate) fn grid_points(shape: GridShape) -> usize {
    shape.into_iter().fold(1, usize::saturating_mul)
}

/// As in "3×4".
pub(crate) fn describe_axes(axes: &[usize]) -> String {
    axes.iter().map(usize::to_string).collect::<Vec<_>>().join("×")
}
