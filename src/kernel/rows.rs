//! A sparse matrix times a few dense columns at once, so that each entry is read once for all.

use std::ops::Range;

use pulp::{Arch, Simd};

use super::simd::{Kernel, Level};
use crate::matrix::Csr;

struct RowProducts<'a> {
    matrix: &'a Csr,
    rows: Range<usize>,
    vectors: &'a [f64],
    out: &'a mut [f64],
}

impl RowProducts<'_> {
    /// Adds `N` columns of one row from `first` on, with the sums in registers.
    #[inline(always)]
    fn add<const N: usize>(matrix: &Csr, i: usize, vectors: &[f64], first: usize, out: &mut [f64]) -> usize {
        let (width, mut sums) = (out.len(), [0.0; N]);
        for (j, value) in matrix.row(i) {
            sums.iter_mut()
                .zip(&vectors[j * width + first..][..N])
                .for_each(|(sum, entry)| *sum += value * entry);
        }
        out[first..first + N].iter_mut().zip(sums).for_each(|(out, sum)| *out += sum);
        N
    }
}

impl Kernel for RowProducts<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd, const HEIGHT: usize, const WIDTH: usize>(self, _: S) {
        let (matrix, vectors, width) = (self.matrix, self.vectors, self.out.len() / self.rows.len().max(1));
        for (i, out) in self.rows.zip(self.out.chunks_exact_mut(width.max(1))) {
            let mut first = 0;
            while first < width {
                first += match width - first {
                    16.. => Self::add::<16>(matrix, i, vectors, first, out),
                    8.. => Self::add::<8>(matrix, i, vectors, first, out),
                    4.. => Self::add::<4>(matrix, i, vectors, first, out),
                    2.. => Self::add::<2>(matrix, i, vectors, first, out),
                    _ => Self::add::<1>(matrix, i, vectors, first, out),
                };
            }
        }
    }
}

/// Adds some `rows` of `matrix`·`vectors` to `out`. Both are row-major.
pub(crate) fn add_row_products(matrix: &Csr, rows: Range<usize>, vectors: &[f64], out: &mut [f64]) {
    Arch::new().run(RowProducts { matrix, rows, vectors, out });
}
