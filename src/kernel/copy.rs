//! Copies of large matrices. Most of the time is spent on page faults, so the threads share the work.

use crate::matrix::{Csr, OwnedMatrix};
use crate::prelude::*;

/// The number of entries, 4 MiB, that a thread copies at a time.
pub(super) const PIECE: usize = 1 << 19;

impl OwnedMatrix {
    /// Copies `matrix`, without subtracting its means.
    pub(crate) fn new(matrix: Matrix<'_>) -> Self {
        let shape = (matrix.nrows(), matrix.ncols());
        let matrix = matrix.centred(None);
        match matrix.direct_lines() {
            Some(((starts, indices, values), true)) => Self::Sparse(Csr {
                starts: starts.to_vec(),
                indices: indices.to_vec(),
                values: values.to_vec(),
                columns: shape.1,
            }),
            _ if matrix.is_sparse() => Self::of_entries(shape, |visit| matrix.for_each_entry(visit)),
            _ if matrix.is_column_major() => Self::Dense(copied(matrix.t()).reversed_axes()),
            _ => Self::Dense(copied(matrix)),
        }
    }
}

/// Returns a row-major copy.
fn copied(matrix: Matrix<'_>) -> Array2<f64> {
    let mut copy = Array2::zeros((matrix.nrows(), matrix.ncols()));
    let runs = threads::split(matrix.nrows(), 1, (copy.len() / PIECE).max(1));
    let parts =
        copy.axis_chunks_iter_mut(Axis(0), runs.first().map_or(1, |run| run.len())).zip(runs).collect();
    threads::map(parts, |(out, rows)| matrix.rows(rows).copy_to(out));
    copy
}
