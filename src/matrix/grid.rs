//! The shape of an array of one to three dimensions, whose points are stored row by row.

/// The numbers of layers, rows and columns. With fewer than three dimensions, the leading numbers are 1.
pub(crate) type GridShape = [usize; 3];

/// Returns the shape with these `axes`, or `None` if there are more than three.
pub(crate) fn grid_shape(axes: &[usize]) -> Option<GridShape> {
    let mut shape = [1; 3];
    shape[3_usize.checked_sub(axes.len())?..].copy_from_slice(axes);
    Some(shape)
}

/// Returns the number of points, or `usize::MAX` if that overflows.
pub(crate) fn grid_points(shape: GridShape) -> usize {
    shape.into_iter().fold(1, usize::saturating_mul)
}

/// Formats the lengths of the `axes`, as in "3×4".
pub(crate) fn describe_axes(axes: &[usize]) -> String {
    axes.iter().map(usize::to_string).collect::<Vec<_>>().join("×")
}
