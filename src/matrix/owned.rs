//! A real matrix that outlives the caller's arrays. A sparse one stays sparse.

use ndarray::Array2;

use super::csr::{Csr, Visit};
use super::view::Matrix;

#[derive(Clone, Debug)]
pub enum OwnedMatrix {
    Dense(Array2<f64>),
    /// The indices rise within each row.
    Sparse(Csr),
}

impl OwnedMatrix {
    /// As for [`Csr::collect`], where the columns rise within each row.
    pub(crate) fn of_entries(shape: (usize, usize), entries: impl Fn(Visit<'_>)) -> Self {
        Self::Sparse(Csr::collect(shape, entries))
    }

    /// Returns a copy without the empty rows of a sparse matrix, which leaves ‖Lx‖ unchanged.
    #[cfg(feature = "serde")]
    pub(crate) fn without_empty_rows(&self) -> Self {
        let mut copy = self.clone();
        if let Self::Sparse(rows) = &mut copy {
            rows.starts.dedup();
        }
        copy
    }

    pub(crate) fn matrix(&self) -> Matrix<'_> {
        match self {
            Self::Dense(array) => Matrix::dense(array.view()),
            Self::Sparse(rows) => rows.matrix(),
        }
    }
}

impl Csr {
    /// The indices must rise within each row.
    pub(crate) fn matrix(&self) -> Matrix<'_> {
        Matrix::sparse((self.rows(), self.columns), true, (&self.starts, &self.indices, &self.values))
    }
}
