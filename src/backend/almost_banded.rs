//! The QR factorisation of banded rows stacked on m dense ones, in O(m²) for each column (Olver and Townsend 2013, §5).
//!
//! Let uₖ be column k of the dense rows. After some reflections it has become G·uₖ, plus fill from the band in the next few
//! columns. So only the m×m matrix G and that fill are updated. Row j of R is then its band, plus tⱼ·uₖ in every column
//! k > j.

use pulp::Arch;

use super::banded::{BandedTriangle, rotate};
use super::factors::Inverse;
use super::ops::add_product;
use crate::kernel::LongRowPanel;
use crate::matrix::Csr;
use crate::prelude::*;

/// The number of reflections that are applied to G together, by matrix products. With 100 dense rows, that is
/// over twice as fast as one at a time.
const PANEL: usize = 16;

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

/// Reflects the dense rows into the `band`, and returns the tⱼ as rows. The rows of `long` are the uₖ.
fn reflect_long_rows(band: &mut BandedTriangle, long: &Array2<f64>) -> Array2<f64> {
    let (n, m) = long.dim();
    let mut coupling = Array2::zeros((n, m));
    let mut mixing = Array2::eye(m);
    let mut panel = LongRowPanel::new(PANEL, m, band.width);
    for columns in threads::blocks(0..n, PANEL).filter(|_| m > 0) {
        let used = s![..columns.len(), ..m];
        panel.vectors.fill(0.0);
        add_product(panel.vectors.slice_mut(used), long.slice(s![columns.clone(), ..]), mixing.t());
        panel.eliminate(&mut band.rows, columns.clone());
        let mut own = coupling.slice_mut(s![columns, ..]);
        add_product(own.view_mut(), panel.heads.slice(used), mixing.view());
        add_product(mixing.view_mut(), panel.vectors.slice(used).t(), own.view());
    }
    coupling
}

/// P = RᵀR.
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
        let coupling = reflect_long_rows(&mut band, &long);
        Some(Self { band: band.completed()?, long, coupling })
    }

    /// Overwrites `x` with P⁻¹·`x`. It is padded with the width of the band, so that the last rows need no loop of their own.
    #[inline(always)]
    fn substitute(&self, x: &mut [f64]) {
        let BandedTriangle { width, ref rows } = self.band;
        let (n, m) = self.long.dim();
        let [long, coupling] =
            [&self.long, &self.coupling].map(|all| all.as_slice().expect("it is row-major"));
        let mut sum = vec![0.0; m];
        for (j, row) in rows.chunks_exact(width).enumerate() {
            let solved = next_unknown(x[j], row[0], &mut sum, &long[j * m..], &coupling[j * m..]);
            x[j] = solved;
            x[j + 1..j + width].iter_mut().zip(&row[1..]).for_each(|(x, entry)| *x -= entry * solved);
        }
        x[n..].fill(0.0);
        sum.fill(0.0);
        for (j, row) in rows.chunks_exact(width).enumerate().rev() {
            // The newest unknown comes last, so that the other terms need not wait for it.
            let terms = x[j + 1..j + width].iter().zip(&row[1..]).rev();
            let side = terms.fold(x[j], |rest, (x, entry)| rest - entry * x);
            x[j] = next_unknown(side, row[0], &mut sum, &coupling[j * m..], &long[j * m..]);
        }
    }
}

/// One step of a substitution. The terms tⱼ·uₖ have low rank, so `sum` accumulates the solved unknowns, each times its `added`.
#[inline(always)]
fn next_unknown(side: f64, reciprocal: f64, sum: &mut [f64], read: &[f64], added: &[f64]) -> f64 {
    if sum.is_empty() {
        return side * reciprocal;
    }
    let solved = (side - dot(sum, &read[..sum.len()])) * reciprocal;
    sum.iter_mut().zip(added).for_each(|(sum, entry)| *sum += solved * entry);
    solved
}

impl Inverse for AlmostBandedTriangle {
    fn apply(&self, vectors: &mut Array2<f64>) {
        let n = self.long.nrows();
        let mut x = vec![0.0; n + self.band.width];
        for mut vector in vectors.columns_mut() {
            x.iter_mut().zip(&vector).for_each(|(x, &entry)| *x = entry);
            Arch::new().dispatch(
                #[inline(always)]
                || self.substitute(&mut x),
            );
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
    for m in [2, 8, 11, 21] {
        let long = random_columns(m, n).reversed_axes();
        let x = random_columns(n, 1);
        let of_short = short.transposed_times(short.times(x.column(0)).view()).insert_axis(Axis(1));
        let mut solved = long.dot(&long.t().dot(&x)) + of_short;
        let factor = AlmostBandedTriangle::new(&short, 3, long).unwrap();
        factor.apply(&mut solved);
        assert!(norm(&(solved - &x)) < 1e-10 * norm(&x), "with {m} long rows");

        let mut inverse = Array2::<f64>::eye(n);
        factor.apply(&mut inverse);
        let pattern = short.upper_gram(&Csr::diagonal(vec![0.0; n]), usize::MAX).unwrap();
        let mut entries = factor.selected_entries(&pattern).unwrap().into_iter();
        pattern.for_each_entry(|j, k, _| {
            assert!(
                (entries.next().unwrap() - inverse[(j, k)]).abs() < 1e-10 * inverse[(j, j)],
                "{m}, {j}, {k}"
            );
        });
    }
}
