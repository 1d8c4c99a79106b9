//! The QR factorisation of a matrix whose rows each span a few neighbouring columns, by Givens rotations (Björck
//! 1996, §6.2).
//!
//! If no row spans more than w columns, neither does a row of R. Taken in the order of their first columns, the rows
//! each meet at most w rows of R, so the work is O(w²) a row.

use crate::kernel::substitute_banded;
use crate::matrix::Csr;
use crate::prelude::*;

/// For columns of norm 1, a pivot of QR below this may be only rounding error.
const NULL_QR_PIVOT: f64 = 1e-9;
/// The same bound for a pivot of Cholesky's method, which works with the squares.
const NULL_CHOLESKY_PIVOT: f64 = 1e-5;

/// An upper triangular, banded R.
#[derive(Debug)]
pub(crate) struct BandedTriangle {
    pub(super) width: usize,
    /// Each row of R from its diagonal on. Once R is complete, the diagonal entries hold their reciprocals.
    pub(super) rows: Vec<f64>,
}

impl BandedTriangle {
    /// Returns R with RᵀR = LᵀL + Σ eⱼeⱼᵀ, and the unknowns j in that sum, which are those that depend on
    /// earlier ones (Heath 1982). Returns `None` if there are more than `max_free`, or if a row spans more
    /// than `max_width` columns.
    pub fn of_singular(l: &Csr, max_width: usize, max_free: usize) -> Option<(Self, Vec<usize>)> {
        let Self { width, mut rows } = Self::rotated(l, max_width)?;
        let mut free = Vec::new();
        for j in 0..l.columns {
            let (row, later) = rows[j * width..].split_at_mut(width);
            if row[0].abs() > NULL_QR_PIVOT {
                continue;
            }
            free.push(j);
            if free.len() > max_free {
                return None;
            }
            // The remainder of row j is rotated into the later rows.
            for below in later.chunks_exact_mut(width) {
                row.copy_within(1.., 0);
                row[width - 1] = 0.0;
                if row.iter().all(|&entry| entry == 0.0) {
                    break;
                }
                rotate(below, row);
            }
            row.fill(0.0);
            row[0] = 1.0;
        }
        Some((Self { width, rows }.completed()?, free))
    }

    /// Returns the same for a semidefinite M in place of LᵀL, by Cholesky's method.
    pub fn of_semidefinite(m: &Csr, max_width: usize, max_free: usize) -> Option<(Self, Vec<usize>)> {
        let upper = |i: usize| m.row(i).filter(move |entry| entry.0 >= i && entry.1 != 0.0);
        let width =
            (0..m.columns).flat_map(|i| upper(i).map(move |entry| entry.0 - i + 1)).max().unwrap_or(1);
        let mut rows = (width <= max_width).then(|| vec![0.0; m.columns * width])?;
        let mut free = Vec::new();
        (0..m.columns).for_each(|i| upper(i).for_each(|(j, value)| rows[i * width + j - i] += value));
        for j in 0..m.columns {
            let (row, later) = rows[j * width..].split_at_mut(width);
            if row[0].abs() <= NULL_CHOLESKY_PIVOT.powi(2) {
                free.push(j);
                row[0] += 1.0;
            }
            let pivot = row[0].sqrt();
            row.iter_mut().for_each(|entry| *entry /= pivot);
            for (k, below) in (1..width).zip(later.chunks_exact_mut(width)) {
                below.iter_mut().zip(&row[k..]).for_each(|(entry, above)| *entry -= row[k] * above);
            }
        }
        Some((Self { width, rows }.completed()?, free)).filter(|(_, free)| free.len() <= max_free)
    }

    pub(super) fn rotated(matrix: &Csr, max_width: usize) -> Option<Self> {
        let mut starts = Vec::with_capacity(matrix.rows());
        let mut width = 1;
        for i in 0..matrix.rows() {
            if let Some(columns) = matrix.span(i) {
                width = Some(width.max(columns.len())).filter(|&width| width <= max_width)?;
                starts.push((columns.start, i));
            }
        }
        // A stable sort merges runs, so it takes linear time on a few blocks that are each in order.
        let order = rising_order(starts.iter().map(|&(first, _)| first as f64));
        let mut rows = vec![0.0; matrix.columns * width];
        let mut incoming = vec![0.0; width];
        for (first, i) in order.into_iter().map(|k| starts[k]) {
            incoming.fill(0.0);
            matrix.row(i).filter(|entry| entry.1 != 0.0).for_each(|(j, value)| incoming[j - first] += value);
            for (k, row) in rows[first * width..].chunks_exact_mut(width).take(width).enumerate() {
                rotate(row, &mut incoming[k..]);
            }
        }
        Some(Self { width, rows })
    }

    pub(super) fn completed(mut self) -> Option<Self> {
        self.rows.iter_mut().step_by(self.width).for_each(|diagonal| *diagonal = diagonal.recip());
        self.rows.iter().all(|entry| entry.is_finite()).then_some(self)
    }

    /// Returns R⁻¹·`vectors`, or R⁻ᵀ·`vectors` if `is_transposed`.
    pub fn solved(&self, vectors: Array2<f64>, is_transposed: bool) -> Array2<f64> {
        let mut vectors =
            if vectors.is_standard_layout() { vectors } else { vectors.as_standard_layout().into_owned() };
        let count = vectors.ncols();
        let entries = vectors.as_slice_mut().expect("the layout is standard");
        substitute_banded(&self.rows, self.width, entries, count, is_transposed);
        vectors
    }
}

/// Applies the Givens rotation that zeroes the first entry of `incoming` against that of `row`.
#[inline(always)]
pub(super) fn rotate(row: &mut [f64], incoming: &mut [f64]) {
    let (top, bottom) = (row[0], incoming[0]);
    if bottom == 0.0 {
        return;
    }
    // The columns have a norm near 1, so a square can only underflow.
    let size = Some((top * top + bottom * bottom).sqrt()).filter(|&size| size > MULTIPLIABLE.recip());
    row[0] = size.unwrap_or_else(|| top.hypot(bottom));
    let (cosine, sine) = (top / row[0], bottom / row[0]);
    for (above, below) in row.iter_mut().zip(incoming).skip(1) {
        (*above, *below) = (cosine * *above + sine * *below, cosine * *below - sine * *above);
    }
}
