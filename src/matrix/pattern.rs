//! Where the entries of a compressed sparse matrix are.

use ndarray::ArrayView2;
use std::ops::Range;

/// Where the entries are, in a window of a compressed matrix. A line is a row or a column.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pattern<'a> {
    /// The bounds of each line in `indices`, plus any constant.
    pub starts: &'a [usize],
    pub indices: &'a [usize],
    pub by_rows: bool,
    /// The first row and column of the window.
    pub corner: (usize, usize),
    pub shape: (usize, usize),
}

pub(crate) fn swapped<T>((a, b): (T, T), swap: bool) -> (T, T) {
    if swap { (b, a) } else { (a, b) }
}

impl Pattern<'_> {
    pub fn transposed(self) -> Self {
        let (corner, shape) = (swapped(self.corner, true), swapped(self.shape, true));
        Self { by_rows: !self.by_rows, corner, shape, ..self }
    }

    pub fn window(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        let corner = (self.corner.0 + rows.start, self.corner.1 + columns.start);
        Self { corner, shape: (rows.len(), columns.len()), ..self }
    }

    #[inline(always)]
    pub fn walk<T: Copy>(&self, values: ArrayView2<'_, T>, mut visit: impl FnMut(usize, usize, T)) {
        let (first_line, first) = swapped(self.corner, !self.by_rows);
        let (lines, length) = swapped(self.shape, !self.by_rows);
        let values = values.to_slice().expect("the values are one slice");
        for (line, bounds) in self.starts.windows(2).skip(first_line).take(lines).enumerate() {
            let stored = bounds[0] - self.starts[0]..bounds[1] - self.starts[0];
            let (indices, values) = (&self.indices[stored.clone()], &values[stored]);
            let skipped = if first == 0 { 0 } else { indices.partition_point(|&index| index < first) };
            for (&index, &value) in indices[skipped..].iter().zip(&values[skipped..]) {
                if index >= first + length {
                    break;
                }
                let (i, j) = swapped((line, index - first), !self.by_rows);
                visit(i, j, value);
            }
        }
    }
}
