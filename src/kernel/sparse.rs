//! A sparse [`RealMatrix`]. Any pass can read it as dense blocks; those here visit only its entries.

use std::ops::Range;

use ndarray::{ArrayView1, ArrayView2, ArrayViewMut2, Axis};

use super::{RealMatrix, Scaled, Wide};
use crate::scalar::{Scalar, View};

/// Where the entries are, in a window of a compressed matrix. A line is a row or a column.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pattern<'a> {
    /// The bounds of each line in `indices`, plus any constant. Empty if there are no entries.
    starts: &'a [usize],
    indices: &'a [usize],
    by_rows: bool,
    /// The first row and column of the window.
    corner: (usize, usize),
    pub(super) shape: (usize, usize),
}

/// The bounds of the lines, the indices and the values.
type Lines<'a, T> = (&'a [usize], &'a [usize], &'a [T]);

fn swapped<T>((a, b): (T, T), swap: bool) -> (T, T) {
    if swap { (b, a) } else { (a, b) }
}

impl Pattern<'_> {
    pub(super) fn transposed(self) -> Self {
        let (corner, shape) = (swapped(self.corner, true), swapped(self.shape, true));
        Self { by_rows: !self.by_rows, corner, shape, ..self }
    }

    pub(super) fn window(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        let corner = (self.corner.0 + rows.start, self.corner.1 + columns.start);
        Self { corner, shape: (rows.len(), columns.len()), ..self }
    }

    #[inline(always)]
    fn walk<T: Copy>(&self, values: ArrayView2<'_, T>, mut visit: impl FnMut(usize, usize, T)) {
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

impl<'a> RealMatrix<'a> {
    /// A valid compressed matrix, whose indices rise within each line.
    pub(crate) fn sparse<T: Scalar>(
        shape: (usize, usize),
        by_rows: bool,
        (starts, indices, values): Lines<'a, T>,
    ) -> Self {
        let mut matrix = Self::operator(ArrayView1::from(values).insert_axis(Axis(1)));
        matrix.pattern = Some(Pattern { starts, indices, by_rows, corner: (0, 0), shape });
        matrix
    }

    /// A shape without entries.
    pub(crate) fn outline<T: Scalar>(shape: (usize, usize)) -> Self {
        Self::sparse::<T>(shape, true, (&[], &[], &[]))
    }

    /// The lines of a whole matrix, if they need no conversion, and whether they are rows.
    pub(super) fn direct_lines(&self) -> Option<(Lines<'a, f64>, bool)> {
        let (View::F64(values), Some(Pattern { starts, indices, by_rows, corner: (0, 0), shape })) =
            (self.view, self.pattern)
        else {
            return None;
        };
        let lines = swapped(shape, !by_rows).0;
        (starts.len() == lines + 1 && starts[0] == 0)
            .then_some(((starts, indices, values.to_slice()?), by_rows))
    }

    pub(crate) fn is_sparse(&self) -> bool {
        self.pattern.is_some()
    }

    /// The rows to multiply at once. Each block of a sparse matrix costs a visit to every column.
    pub(crate) fn block_height(&self, if_dense: usize) -> usize {
        if self.is_sparse() { self.nrows().max(1) } else { if_dense }
    }

    /// Visits (row, column, value), without the means, for at least every entry that is not zero.
    pub(crate) fn for_each_entry(&self, mut visit: impl FnMut(usize, usize, f64)) {
        let Some(pattern) = &self.pattern else {
            return self.centred(None).for_each_block(|rows, block| {
                let entries = block.indexed_iter().filter(|(_, value)| **value != 0.0);
                entries.for_each(|((i, j), &value)| visit(rows.start + i, j, value));
            });
        };
        let sign = if self.is_transposed() { -1.0 } else { 1.0 };
        let complex = |visit: &mut dyn FnMut(usize, usize, f64), i: usize, j: usize, re: f64, im: f64| {
            for (down, across, value) in [(0, 0, re), (1, 0, sign * im), (0, 1, -sign * im), (1, 1, re)] {
                visit(2 * i + down, 2 * j + across, value);
            }
        };
        match self.view {
            View::F64(values) => pattern.walk(values, visit),
            View::F32(values) => pattern.walk(values, |i, j, value| visit(i, j, value.into())),
            View::C64(values) => pattern.walk(values, |i, j, z| complex(&mut visit, i, j, z.re, z.im)),
            View::C32(values) => {
                pattern.walk(values, |i, j, z| complex(&mut visit, i, j, z.re.into(), z.im.into()));
            }
        }
    }

    pub(crate) fn diagonal(&self) -> Vec<f64> {
        let mut diagonal = vec![0.0; self.nrows()];
        self.for_each_entry(|i, j, value| {
            if i == j {
                diagonal[i] = value;
            }
        });
        diagonal
    }

    pub(super) fn scatter_to(&self, mut out: ArrayViewMut2<'_, f64>) {
        let centred = |i, j, value: f64| {
            let [high, low, _] = self.mean_at(i, j).words();
            (value - high) - low
        };
        match self.means {
            Some(_) => out.indexed_iter_mut().for_each(|((i, j), out)| *out = centred(i, j, 0.0)),
            None => out.fill(0.0),
        }
        self.for_each_entry(|i, j, value| out[(i, j)] = centred(i, j, value));
    }

    fn mean_at(&self, i: usize, j: usize) -> Wide {
        self.means.map_or(Wide::default(), |means| means[if self.is_transposed() { i } else { j }])
    }

    /// p and q, where centring subtracts pqᵀ.
    pub(crate) fn centring_factors(&self) -> Option<(Vec<Wide>, Vec<Wide>)> {
        let count = if self.is_transposed() { self.ncols() } else { self.nrows() };
        self.means.map(|means| swapped((vec![1.0.into(); count], means.to_vec()), self.is_transposed()))
    }

    /// The norm of each column, with row i times `roots[i]`.
    pub(crate) fn sparse_column_norms(&self, roots: Option<&[f64]>) -> Vec<f64> {
        let root = |i: usize| roots.map_or(1.0, |roots| roots[i]);
        let mut norms = vec![0.0_f64; self.ncols()];
        self.for_each_entry(|i, j, value| {
            let [high, low, _] = self.mean_at(i, j).words();
            norms[j] = norms[j].hypot(((value - high) - low) * root(i));
        });
        let Some((p, q)) = self.centring_factors() else { return norms };
        // What is not stored is −pᵢqⱼ.
        let square = |i: usize| Wide::from((p[i].rounded() * root(i)).powi(2));
        let total = (0..p.len()).map(square).fold(Wide::default(), |sum, square| sum + square);
        let mut unstored = vec![(total, p.len()); q.len()];
        self.for_each_entry(|i, j, _| unstored[j] = (unstored[j].0 - square(i), unstored[j].1 - 1));
        for ((norm, (squares, count)), q) in norms.iter_mut().zip(unstored).zip(q) {
            if count > 0 {
                *norm = norm.hypot(squares.rounded().abs().sqrt() * q.rounded());
            }
        }
        norms
    }
}

impl Scaled<'_> {
    pub(crate) fn for_each_entry(&self, mut visit: impl FnMut(usize, usize, f64)) {
        self.matrix.for_each_entry(|i, j, value| {
            visit(i, j, value * factor(self.column_scale, j) * factor(self.row_scale, i));
        });
    }

    /// `out += self · vectors`, in three words.
    pub(super) fn add_sparse(&self, mut out: ArrayViewMut2<'_, Wide>, vectors: ArrayView2<'_, Wide>) {
        let centring = self.matrix.centring_factors();
        for (mut out, vector) in out.columns_mut().into_iter().zip(vectors.columns()) {
            self.for_each_entry(|i, j, value| out[i] += vector[j] * value);
            if let Some((p, q)) = &centring {
                let terms =
                    q.iter().enumerate().map(|(j, &q)| vector[j] * (q * factor(self.column_scale, j)));
                let along = terms.fold(Wide::default(), |sum, term| sum - term);
                out.indexed_iter_mut()
                    .for_each(|(i, out)| *out += along * (p[i] * factor(self.row_scale, i)));
            }
        }
    }
}

fn factor(scale: Option<&[f64]>, index: usize) -> f64 {
    scale.map_or(1.0, |scale| scale[index])
}
