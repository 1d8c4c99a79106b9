//! Where the entries of a compressed sparse matrix are.

use std::ops::{Neg, Range};

use ndarray::ArrayView2;

use crate::numeric::threads;

/// The pattern of a rectangular window of a compressed matrix. A line is a row if `by_rows`, and otherwise a
/// column.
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

/// Returns the row, the column and the value of each entry of the real block [a −b; b a] of a + bi.
pub(crate) fn real_block<R: Copy + Neg<Output = R>>(re: R, im: R) -> [(usize, usize, R); 4] {
    [(0, 0, re), (1, 0, im), (0, 1, -im), (1, 1, re)]
}

/// Visits the positions on and below the diagonal of a matrix of order `n`. They come in strips of columns, so that the
/// matrix and its transpose are both read in whole cache lines.
pub(crate) fn for_each_lower(n: usize, mut visit: impl FnMut(usize, usize)) {
    for columns in threads::blocks(0..n, 32) {
        for i in columns.start..n {
            for j in columns.start..columns.end.min(i + 1) {
                visit(i, j);
            }
        }
    }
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

    /// Returns the indices and the values of each line. The window begins at the index
    /// [`first_index`](Self::first_index).
    #[inline(always)]
    pub fn lines<'v, T>(&'v self, values: ArrayView2<'v, T>) -> impl Iterator<Item = (&'v [usize], &'v [T])> {
        let (first_line, first) = swapped(self.corner, !self.by_rows);
        let (lines, length) = swapped(self.shape, !self.by_rows);
        let values = values.to_slice().expect("the values are one slice");
        self.starts[first_line..].windows(2).take(lines).map(move |bounds| {
            let stored = bounds[0] - self.starts[0]..bounds[1] - self.starts[0];
            let indices = &self.indices[stored.clone()];
            let values = &values[stored];
            let start = if first == 0 { 0 } else { indices.partition_point(|&index| index < first) };
            let end = match indices.last() {
                Some(&last) if last >= first + length => {
                    indices.partition_point(|&index| index < first + length)
                }
                _ => indices.len(),
            };
            (&indices[start..end], &values[start..end])
        })
    }

    pub fn first_index(&self) -> usize {
        swapped(self.corner, !self.by_rows).1
    }

    #[inline(always)]
    pub fn walk<T: Copy>(&self, values: ArrayView2<'_, T>, mut visit: impl FnMut(usize, usize, T)) {
        let first = self.first_index();
        for (line, (indices, values)) in self.lines(values.view()).enumerate() {
            for (&index, &value) in indices.iter().zip(values) {
                let (i, j) = swapped((line, index - first), !self.by_rows);
                visit(i, j, value);
            }
        }
    }
}
