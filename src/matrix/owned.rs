//! A real matrix that outlives the caller's arrays. A sparse one stays sparse.

use ndarray::{Array2, Axis};

use super::csr::{Csr, Visit};
use super::view::Matrix;
use crate::numeric::threads;

#[derive(Clone, Debug)]
pub enum OwnedMatrix {
    Dense(Array2<f64>),
    /// With rising indices in each row.
    Sparse(Csr),
}

impl OwnedMatrix {
    /// Without any means.
    pub(crate) fn new(matrix: Matrix<'_>) -> Self {
        let (shape, matrix) = ((matrix.nrows(), matrix.ncols()), matrix.centred(None));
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

    /// As for [`Csr::collect`], where the columns rise within each row.
    pub(crate) fn of_entries(shape: (usize, usize), entries: impl Fn(Visit<'_>)) -> Self {
        Self::Sparse(Csr::collect(shape, entries))
    }

    pub(crate) fn matrix(&self) -> Matrix<'_> {
        match self {
            Self::Dense(array) => Matrix::dense(array.view()),
            Self::Sparse(rows) => {
                Matrix::sparse((rows.rows(), rows.columns), true, (&rows.starts, &rows.indices, &rows.values))
            }
        }
    }
}

/// Row-major. Most of the time goes on first touching the memory, which threads share.
fn copied(matrix: Matrix<'_>) -> Array2<f64> {
    let mut copy = Array2::zeros((matrix.nrows(), matrix.ncols()));
    let runs = threads::split(matrix.nrows(), 1, threads::count(16.0 * copy.len() as f64));
    let parts =
        copy.axis_chunks_iter_mut(Axis(0), runs.first().map_or(1, |run| run.len())).zip(runs).collect();
    threads::map(parts, |(out, rows)| matrix.rows(rows).copy_to(out));
    copy
}
