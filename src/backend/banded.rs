//! The QR factorisation of a matrix whose rows each span a few neighbouring columns, by Givens rotations (Björck
//! 1996, §6.2).
//!
//! If no row spans more than w columns, neither does a row of R. Taken in the order of their first columns, the rows
//! each meet at most w rows of R, so the work is O(w²) a row.

use super::factors::Inverse;
use crate::kernel::{reflect_long_rows, substitute_banded};
use crate::matrix::Csr;
use crate::prelude::*;

/// For columns of norm 1, a pivot of QR below this may be only rounding error.
const NULL_QR_PIVOT: f64 = 1e-9;
/// The same bound for a pivot of Cholesky's method, which works with the squares.
const NULL_CHOLESKY_PIVOT: f64 = 1e-5;

/// An upper triangular, banded R.
#[derive(Debug)]
pub(crate) struct BandedTriangle {
    width: usize,
    /// Each row of R from its diagonal on. Once R is complete, the diagonal entries hold their reciprocals.
    rows: Vec<f64>,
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

    fn rotated(matrix: &Csr, max_width: usize) -> Option<Self> {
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

    fn completed(mut self) -> Option<Self> {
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

/// Returns a triangle with the same Gram matrix as `rows`, which each have this `length`. Their first column is ignored.
fn compressed(mut rows: Vec<f64>, length: usize) -> Vec<f64> {
    let mut triangle = vec![0.0; (length - 1) * length];
    for incoming in rows.chunks_exact_mut(length) {
        for (k, row) in (1..).zip(triangle.chunks_exact_mut(length)) {
            rotate(&mut row[k..], &mut incoming[k..]);
        }
    }
    triangle
}

/// P = RᵀR, where R is the triangular factor of banded rows stacked on a few dense ones. For k > j, entry (j,
/// k) of R is that of the band plus tⱼ·uₖ.
pub(crate) struct AlmostBandedTriangle {
    band: BandedTriangle,
    /// The uₖ and the tⱼ, as contiguous rows.
    long: Array2<f64>,
    coupling: Array2<f64>,
}

impl AlmostBandedTriangle {
    /// `long` is row-major, and holds each dense row as a column. Returns `None` if a `short` row spans more
    /// than `max_width` columns, or if R is singular.
    pub fn new(short: &Csr, max_width: usize, long: Array2<f64>) -> Option<Self> {
        let mut band = BandedTriangle::rotated(short, max_width)?;
        let coupling = reflect_long_rows(&mut band.rows, band.width, &long);
        Some(Self { band: band.completed()?, long, coupling })
    }
}

impl Inverse for AlmostBandedTriangle {
    fn apply(&self, vectors: &mut Array2<f64>) {
        let BandedTriangle { width, ref rows } = self.band;
        let (n, m) = self.long.dim();
        let [long, coupling] =
            [&self.long, &self.coupling].map(|all| all.as_slice().expect("it is row-major"));
        // The terms tⱼ·uₖ have low rank, so `sum` accumulates the solved unknowns, each times its row of
        // `added`.
        let solve = |side: f64, j: usize, sum: &mut [f64], read: &[f64], added: &[f64]| {
            if m == 0 {
                return side * rows[j * width];
            }
            let solved = (side - dot(sum, &read[j * m..][..m])) * rows[j * width];
            sum.iter_mut().zip(&added[j * m..]).for_each(|(sum, entry)| *sum += solved * entry);
            solved
        };
        // The padding with zeros lets the last rows use the same loop as the others.
        let mut x = vec![0.0; n + width];
        for mut vector in vectors.columns_mut() {
            x.iter_mut().zip(&vector).for_each(|(x, &entry)| *x = entry);
            let mut sum = vec![0.0; m];
            for (j, row) in rows.chunks_exact(width).enumerate() {
                let solved = solve(x[j], j, &mut sum, long, coupling);
                x[j] = solved;
                x[j + 1..j + width].iter_mut().zip(&row[1..]).for_each(|(x, entry)| *x -= entry * solved);
            }
            x[n..].fill(0.0);
            sum.fill(0.0);
            for (j, row) in rows.chunks_exact(width).enumerate().rev() {
                // The newest unknown comes last, so that the other terms need not wait for it.
                let terms = x[j + 1..j + width].iter().zip(&row[1..]).rev();
                x[j] =
                    solve(terms.fold(x[j], |rest, (x, entry)| rest - entry * x), j, &mut sum, coupling, long);
            }
            vector.assign(&aview1(&x[..n]));
        }
    }

    /// Let x have the covariance P⁻¹. Row j of R says that xⱼ is new noise plus a combination of the state, which is the
    /// later unknowns in the band and the sum of uₖxₖ over all k > j. The covariance of the state is carried as TᵀT, so its
    /// error grows with κ(R) and not with κ(P).
    fn selected_entries(&self, upper: &Csr) -> Option<Vec<f64>> {
        let BandedTriangle { width, ref rows } = self.band;
        let m = self.long.ncols();
        let [long, coupling] =
            [&self.long, &self.coupling].map(|all| all.as_slice().expect("it is row-major"));
        // A row of T holds a place for xⱼ, the later unknowns in the band, and the sum.
        let length = width + m;
        let mut entries = vec![0.0; upper.values.len()];
        let mut root = Vec::new();
        for (j, row) in rows.chunks_exact(width).enumerate().rev() {
            for line in root.chunks_exact_mut(length) {
                let of_band: f64 = row.iter().zip(&*line).skip(1).map(|(entry, x)| entry * x).sum();
                let of_long = if m == 0 { 0.0 } else { dot(&coupling[j * m..][..m], &line[width..]) };
                line[0] = -row[0] * (of_band + of_long);
            }
            root.push(row[0]);
            root.resize(root.len() + length - 1, 0.0);
            for (entry, (k, _)) in entries[upper.starts[j]..].iter_mut().zip(upper.row(j)) {
                (k - j < width).then_some(())?;
                *entry = root.chunks_exact(length).map(|line| line[0] * line[k - j]).sum();
            }
            for line in root.chunks_exact_mut(length) {
                let x = line[0];
                line[width..].iter_mut().zip(&long[j * m..]).for_each(|(sum, u)| *sum += x * u);
                (1..width).rev().for_each(|k| line[k] = line[k - 1]);
            }
            if root.len() >= 2 * length * length {
                root = compressed(root, length);
            }
        }
        Some(entries)
    }

    fn log_determinant(&self) -> Option<f64> {
        let reciprocals = self.band.rows.iter().step_by(self.band.width);
        Some(-2.0 * reciprocals.map(|reciprocal| reciprocal.abs().ln()).sum::<f64>())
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
    assert!(AlmostBandedTriangle::new(&matrix, 1, Array2::zeros((n, 0))).is_none());
    let factor = AlmostBandedTriangle::new(&matrix, 2, Array2::zeros((n, 0))).unwrap();
    let mut x = Array2::from_elem((n, 1), 2.0);
    assert!((factor.log_determinant().unwrap() - 51_f64.ln()).abs() < 1e-13);
    factor.apply(&mut x);
    assert!((0..n).all(|j| (x[(j, 0)] / ((j + 1) * (n - j)) as f64 - 1.0).abs() < 1e-13));
}

/// Second differences are singular, and the long rows make them regular.
#[test]
fn long_rows_give_the_inverse_of_the_normal_matrix() {
    let n = 40;
    let short = Csr::collect((n - 2, n), |visit| {
        (0..n - 2)
            .for_each(|i| [1.0, -2.0, 1.0].into_iter().zip(i..).for_each(|(entry, j)| visit(i, j, entry)));
    });
    for m in [2, 8, 11] {
        let long = random_columns(m, n).reversed_axes();
        let x = random_columns(n, 1);
        let of_short = short.transposed_times(short.times(x.column(0)).view()).insert_axis(Axis(1));
        let mut solved = long.dot(&long.t().dot(&x)) + of_short;
        AlmostBandedTriangle::new(&short, 3, long).unwrap().apply(&mut solved);
        assert!(norm(&(solved - &x)) < 1e-10 * norm(&x), "with {m} long rows");
    }
}
