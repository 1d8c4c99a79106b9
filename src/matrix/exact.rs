//! Entries that one `f64` does not hold, such as the products that make up a Kronecker product.
//!
//! Plain reads round them, which is enough for a factorisation. Residuals take them in several words, so that a solve is
//! refined against the structure and not against its rounded entries.

use ndarray::{Array2, ShapeBuilder};
use num_complex::Complex64;

use super::csr::Csr;
use crate::error::{Error, Result};
use crate::numeric::TripleDouble;
use crate::scalar::Scalar;

/// A matrix as the sum of one to three matrices, each of which holds the rounding errors of the one before.
#[derive(Debug)]
pub(crate) enum ExactEntries {
    Real(Vec<Array2<f64>>),
    Complex(Vec<Array2<Complex64>>),
    /// Real, with rising indices in each row.
    Sparse(Vec<Csr>),
}

/// The part of some [`ExactEntries`] that a submatrix covers.
#[derive(Clone, Copy, Debug)]
pub(super) struct ExactWindow<'a> {
    pub entries: &'a ExactEntries,
    /// Its first row and column, before any transposition.
    pub origin: [u32; 2],
}

impl ExactEntries {
    /// Builds the entries column by column. `add_column(j, out)` adds column j to the zeros in `out`, with
    /// `parts` numbers for each entry.
    pub fn from_columns(
        shape: (usize, usize),
        parts: usize,
        add_column: impl FnMut(usize, &mut [TripleDouble]),
    ) -> Result<Self> {
        match parts {
            1 => words_of(shape, add_column).map(Self::Real),
            _ => words_of(shape, add_column).map(Self::Complex),
        }
    }
}

fn words_of<T: Scalar>(
    (m, n): (usize, usize),
    mut add_column: impl FnMut(usize, &mut [TripleDouble]),
) -> Result<Vec<Array2<T>>> {
    let mut words = vec![Array2::zeros((m, n).f())];
    let mut column = vec![TripleDouble::default(); m * T::PARTS];
    for j in 0..n {
        column.fill(TripleDouble::default());
        add_column(j, &mut column);
        if !column.iter().all(|entry| entry.rounded().is_finite()) {
            return Err(Error::out_of_range("an entry of the operator is too large for an f64"));
        }
        for (i, remainder) in column.chunks_exact_mut(T::PARTS).enumerate() {
            for word in 0..3 {
                let leading = [remainder[0].rounded(), remainder[T::PARTS - 1].rounded()];
                if leading == [0.0; 2] {
                    break;
                }
                if word == words.len() {
                    words.push(Array2::zeros((m, n).f()));
                }
                words[word][(i, j)] = T::from_parts(&leading);
                remainder
                    .iter_mut()
                    .zip(leading)
                    .for_each(|(remainder, leading)| *remainder += (-leading).into());
            }
        }
    }
    Ok(words)
}

impl ExactWindow<'_> {
    /// Returns the window that begins this many `rows` and `columns` later.
    pub fn shifted(self, rows: usize, columns: usize) -> Self {
        Self { origin: [self.origin[0] + rows as u32, self.origin[1] + columns as u32], ..self }
    }
}
