//! A sparse matrix times a few dense columns at once, so that each entry is read once for all.

use std::ops::Range;

use pulp::Arch;

use super::simd::Level;
use crate::matrix::Csr;

/// Adds the given `rows` of `matrix`·`vectors` to `out`. Both `vectors` and `out` are row-major.
pub(crate) fn add_row_products(matrix: &Csr, rows: Range<usize>, vectors: &[f64], out: &mut [f64]) {
    let width = out.len() / rows.len().max(1);
    Arch::new().vectorize(
        #[inline(always)]
        move || {
            for (i, out) in rows.zip(out.chunks_exact_mut(width.max(1))) {
                let mut first = 0;
                while first < width {
                    first += match width - first {
                        16.. => add_columns::<16>(matrix, i, vectors, first, out),
                        8.. => add_columns::<8>(matrix, i, vectors, first, out),
                        4.. => add_columns::<4>(matrix, i, vectors, first, out),
                        2.. => add_columns::<2>(matrix, i, vectors, first, out),
                        _ => add_columns::<1>(matrix, i, vectors, first, out),
                    };
                }
            }
        },
    );
}

/// Adds `N` columns of row `i` of the product, from `first` on, with the sums in registers. Returns `N`.
#[inline(always)]
fn add_columns<const N: usize>(
    matrix: &Csr,
    i: usize,
    vectors: &[f64],
    first: usize,
    out: &mut [f64],
) -> usize {
    let width = out.len();
    let mut sums = [0.0; N];
    for (j, value) in matrix.row(i) {
        sums.iter_mut()
            .zip(&vectors[j * width + first..][..N])
            .for_each(|(sum, entry)| *sum += value * entry);
    }
    out[first..first + N].iter_mut().zip(sums).for_each(|(out, sum)| *out += sum);
    N
}
