//! Large new arrays, where most of the time goes on first touching the memory.

use ndarray::Ix2;
use num_traits::Zero;

use crate::matrix::{Csr, OwnedMatrix};
use crate::prelude::*;

/// The entries, 4 MiB, that a thread copies at a time.
pub(super) const PIECE: usize = 1 << 19;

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
}

/// Row-major.
fn copied(matrix: Matrix<'_>) -> Array2<f64> {
    let mut copy = large_zeros((matrix.nrows(), matrix.ncols()));
    let runs = threads::split(matrix.nrows(), 1, (copy.len() / PIECE).max(1));
    let parts =
        copy.axis_chunks_iter_mut(Axis(0), runs.first().map_or(1, |run| run.len())).zip(runs).collect();
    threads::map(parts, |(out, rows)| matrix.rows(rows).copy_to(out));
    copy
}

/// For an array that is about to be filled.
pub(crate) fn large_zeros<T: Clone + Zero>(shape: impl ShapeBuilder<Dim = Ix2>) -> Array2<T> {
    with_huge_pages(Array2::zeros(shape))
}

/// Asks Linux to back a large new array with huge pages, which take 512 times fewer faults.
pub(super) fn with_huge_pages<T>(array: Array2<T>) -> Array2<T> {
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 2 << 20;
        let start = array.as_ptr().cast::<u8>();
        let skipped = start.align_offset(HUGE_PAGE);
        let bytes = (array.len() * size_of::<T>()).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
        if bytes > 0 {
            // SAFETY: the range lies within the array, and this advice changes no value. A refusal only costs time.
            unsafe { libc::madvise(start.add(skipped).cast_mut().cast(), bytes, libc::MADV_HUGEPAGE) };
        }
    }
    array
}
