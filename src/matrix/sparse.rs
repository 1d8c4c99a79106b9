//! A sparse [`Matrix`]. Any pass can read it as dense blocks; those here visit only its entries.

use ndarray::ArrayViewMut2;

use super::csr::Visit;
use super::pattern::{Pattern, real_block, swapped};
use super::view::{Matrix, Storage, erased};
use crate::numeric::TripleDouble;
use crate::scalar::{Scalar, View};

/// The bounds of the lines, the indices and the values.
type Lines<'a, T> = (&'a [usize], &'a [usize], &'a [T]);

impl<'a> Matrix<'a> {
    /// A valid compressed matrix, whose indices rise within each line.
    pub(crate) fn sparse<T: Scalar>(
        shape: (usize, usize),
        by_rows: bool,
        (starts, indices, values): Lines<'a, T>,
    ) -> Self {
        let pattern = Pattern { starts, indices, by_rows, corner: (0, 0), shape };
        Self::new::<T>(Storage::Sparse(
            pattern,
            erased(ndarray::ArrayView1::from(values).insert_axis(ndarray::Axis(1))),
        ))
    }

    /// Returns the lines of a whole sparse matrix, if they need no conversion, and whether they are rows.
    pub(crate) fn direct_lines(&self) -> Option<(Lines<'a, f64>, bool)> {
        let Storage::Sparse(Pattern { starts, indices, by_rows, corner: (0, 0), shape }, View::F64(values)) =
            self.storage
        else {
            return None;
        };
        let lines = swapped(shape, !by_rows).0;
        (starts.len() == lines + 1 && starts[0] == 0)
            .then_some(((starts, indices, values.to_slice()?), by_rows))
    }

    /// Returns the number of real entries that a whole matrix stores.
    pub(crate) fn entries(&self) -> usize {
        match self.storage {
            Storage::Sparse(pattern, _) => pattern.indices.len() * self.parts().pow(2),
            _ => self.nrows().saturating_mul(self.ncols()),
        }
    }

    /// Returns false if a sample of the entries shows more than `exceptions` rows that span more than `width`
    /// columns.
    pub(crate) fn may_be_banded(&self, width: usize, exceptions: usize) -> bool {
        let (m, n) = (self.nrows(), self.ncols());
        let by_rows = matches!(self.storage, Storage::Sparse(Pattern { by_rows: true, .. }, _));
        let part = if by_rows {
            self.rows(0..m.min(8 * exceptions))
        } else {
            self.columns(0..n.min(16 * width.next_multiple_of(2)))
        };
        let mut firsts = vec![usize::MAX; part.nrows()];
        let mut is_long = vec![false; part.nrows()];
        part.for_each_entry(|i, j, value| {
            if value != 0.0 {
                firsts[i] = firsts[i].min(j);
                is_long[i] |= j - firsts[i] >= width;
            }
        });
        is_long.into_iter().filter(|&is_long| is_long).count() <= exceptions
    }

    /// Returns the number of rows to multiply at once. A sparse matrix is one block, since each block costs a
    /// visit to every column.
    pub(crate) fn block_height(&self, if_dense: usize) -> usize {
        if self.is_sparse() { self.nrows().max(1) } else { if_dense }
    }

    /// Visits (row, column, value), without the means, for at least every entry that is not zero.
    pub(crate) fn for_each_entry(&self, mut visit: impl FnMut(usize, usize, f64)) {
        // Only the usual case is compiled again for each of the many callers.
        match self.storage {
            Storage::Sparse(pattern, View::F64(values)) => pattern.walk(values, visit),
            _ => self.for_each_converted_entry(&mut visit),
        }
    }

    fn for_each_converted_entry(&self, visit: Visit<'_>) {
        let Storage::Sparse(pattern, values) = self.storage else {
            return self.centred(None).for_each_block(|rows, block| {
                let entries = block.indexed_iter().filter(|(_, value)| **value != 0.0);
                entries.for_each(|((i, j), &value)| visit(rows.start + i, j, value));
            });
        };
        let sign = if self.is_transposed() { -1.0 } else { 1.0 };
        match values {
            View::F64(values) => pattern.walk(values, visit),
            View::F32(values) => pattern.walk(values, |i, j, value| visit(i, j, value.into())),
            View::C64(values) => pattern.walk(values, |i, j, z| visit_block(visit, i, j, z.re, sign * z.im)),
            View::C32(values) => {
                pattern.walk(values, |i, j, z| visit_block(visit, i, j, z.re.into(), sign * f64::from(z.im)));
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

    pub(crate) fn scatter_to(&self, mut out: ArrayViewMut2<'_, f64>) {
        match self.means {
            Some(_) => out.indexed_iter_mut().for_each(|((i, j), out)| *out = self.centred_entry(i, j, 0.0)),
            None => out.fill(0.0),
        }
        self.for_each_entry(|i, j, value| out[(i, j)] = self.centred_entry(i, j, value));
    }

    /// Returns the stored `value` of entry (i, j) less its mean, rounded.
    pub(super) fn centred_entry(&self, i: usize, j: usize, value: f64) -> f64 {
        let Some(means) = self.means else { return value };
        let [high, low, _] = means[if self.is_transposed() { i } else { j }].words();
        (value - high) - low
    }

    /// Returns p and q, where centring subtracts pqᵀ. One holds the means after `convert`, and the other
    /// holds ones.
    pub(crate) fn centring_factors<T: Clone + From<f64>>(
        &self,
        convert: impl Fn(TripleDouble) -> T,
    ) -> Option<(Vec<T>, Vec<T>)> {
        let means = self.means?.iter().copied().map(convert).collect();
        let count = if self.is_transposed() { self.ncols() } else { self.nrows() };
        Some(swapped((vec![1.0.into(); count], means), self.is_transposed()))
    }

    /// Returns the [centring factors](Self::centring_factors), rounded to `f64`.
    pub(crate) fn rounded_centring(&self) -> Option<(Vec<f64>, Vec<f64>)> {
        self.centring_factors(TripleDouble::rounded)
    }
}

/// Visits the real block of the complex entry (i, j).
fn visit_block(visit: Visit<'_>, i: usize, j: usize, re: f64, im: f64) {
    for (down, across, value) in real_block(re, im) {
        visit(2 * i + down, 2 * j + across, value);
    }
}
