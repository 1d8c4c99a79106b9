//! The QR factorisation of a matrix whose rows each span a few neighbouring columns, by Givens rotations (Björck
//! 1996, §6.2).
//!
//! If no row spans more than w columns, neither does a row of R. Taken in the order of their first columns, the rows
//! each meet at most w rows of R, so the work is O(w²) a row.

use super::factors::MatrixFactor;
use crate::matrix::Csr;
use crate::prelude::*;

/// P = RᵀR, for an upper triangular R.
pub(crate) struct BandedTriangle {
    width: usize,
    /// Each row from its diagonal on, but with the reciprocal of the diagonal.
    rows: Vec<f64>,
}

impl BandedTriangle {
    /// `None` if a row of `matrix` spans more than `max_width` columns, or R is singular.
    pub fn new(matrix: &Csr, max_width: usize) -> Option<Self> {
        let (mut order, mut width) = (Vec::with_capacity(matrix.rows()), 1);
        for i in 0..matrix.rows() {
            let columns = matrix.row(i).filter(|entry| entry.1 != 0.0).map(|(j, _)| (j, j));
            if let Some((first, last)) = columns.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))) {
                width = Some(width.max(last - first + 1)).filter(|&width| width <= max_width)?;
                order.push((first, i));
            }
        }
        // A stable sort merges runs, so it takes linear time on a few blocks that are each in order.
        order.sort_by_key(|&(first, _)| first);
        let (mut rows, mut incoming) = (vec![0.0; matrix.columns * width], vec![0.0; width]);
        for (first, i) in order {
            incoming.fill(0.0);
            matrix.row(i).filter(|entry| entry.1 != 0.0).for_each(|(j, value)| incoming[j - first] += value);
            for (k, row) in rows[first * width..].chunks_exact_mut(width).take(width).enumerate() {
                rotate(row, &mut incoming[k..]);
            }
        }
        rows.iter_mut().step_by(width).for_each(|diagonal| *diagonal = diagonal.recip());
        rows.iter().all(|entry| entry.is_finite()).then_some(Self { width, rows })
    }
}

/// Zeroes the first entry of `incoming` against that of `row`.
#[inline(always)]
fn rotate(row: &mut [f64], incoming: &mut [f64]) {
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

impl MatrixFactor for BandedTriangle {
    fn apply(&self, vectors: &mut Array2<f64>) {
        let (n, width) = (vectors.nrows(), self.width);
        // The zeros past the end spare the last rows a case of their own.
        let mut x = vec![0.0; n + width];
        for mut vector in vectors.columns_mut() {
            x.iter_mut().zip(&vector).for_each(|(x, &entry)| *x = entry);
            for (j, row) in self.rows.chunks_exact(width).enumerate() {
                let (solved, later) = (x[j] * row[0], &mut x[j..j + width]);
                later[0] = solved;
                later.iter_mut().zip(row).skip(1).for_each(|(x, entry)| *x -= entry * solved);
            }
            x[n..].fill(0.0);
            for (j, row) in self.rows.chunks_exact(width).enumerate().rev() {
                // The newest unknown comes last, so that the other terms need not wait for it.
                let terms = x[j + 1..j + width].iter().zip(&row[1..]).rev();
                x[j] = terms.fold(x[j], |rest, (x, entry)| rest - entry * x) * row[0];
            }
            vector.assign(&aview1(&x[..n]));
        }
    }

    fn log_determinant(&self) -> Option<f64> {
        Some(-2.0 * self.rows.iter().step_by(self.width).map(|reciprocal| reciprocal.ln()).sum::<f64>())
    }
}

/// First differences with both ends held give tridiag(−1, 2, −1), whose determinant is n + 1.
#[test]
fn the_factor_of_first_differences() {
    let n = 50;
    let matrix = Csr::collect((n + 1, n), |visit| {
        for j in 0..n {
            visit(n - j, j, 1.0);
            visit(n - j - 1, j, -1.0);
        }
    });
    assert!(BandedTriangle::new(&matrix, 1).is_none());
    let (factor, mut x) = (BandedTriangle::new(&matrix, 2).unwrap(), Array2::from_elem((n, 1), 2.0));
    assert!((factor.log_determinant().unwrap() - 51_f64.ln()).abs() < 1e-13);
    factor.apply(&mut x);
    assert!((0..n).all(|j| (x[(j, 0)] / ((j + 1) * (n - j)) as f64 - 1.0).abs() < 1e-13));
}
