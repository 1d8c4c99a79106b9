//! The SVD by Golub and Kahan's iteration (Golub and Van Loan 2013, §8.6).
//!
//! It gives the singular values and Uᵀy without forming U or V, since the rotations can act on y alone. With
//! U and V it is slower than divide and conquer, so it is used only where that fails its check.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::householder::{
    apply_block_householder_sequence_transpose_on_the_left_in_place_scratch as reflect_scratch,
    apply_block_householder_sequence_transpose_on_the_left_in_place_with_conj as reflect,
};
use faer::linalg::svd::bidiag::{bidiag_in_place, bidiag_in_place_scratch};
use faer::{Conj, Mat, Par};

use super::library::SingularTriplets;
use super::ops::{column_major, parallelism, view, view_mut};
use crate::prelude::*;

/// Entries this far below 1 are lost in rounding, and their products can be subnormal, which is very slow.
const UNDERFLOWING: f64 = 1e-30;

/// Returns the SVD of `a`, which must be square, column-major, not empty and scaled near 1.
pub(crate) fn svd(a: Array2<f64>) -> Option<SingularTriplets> {
    let identity = Array2::eye(a.nrows());
    let (values, [left, right]) = project(a, [identity.clone(), identity])?;
    Some(SingularTriplets { left: left.reversed_axes(), values, right: right.reversed_axes() })
}

/// Returns the singular values in falling order, and Uᵀ and Vᵀ times the two `sides`. `a` is as for [`svd`].
pub(crate) fn project(
    mut a: Array2<f64>,
    sides: [Array2<f64>; 2],
) -> Option<(Array1<f64>, [Array2<f64>; 2])> {
    a.mapv_inplace(|value| if value.abs() < UNDERFLOWING { 0.0 } else { value });
    let n = a.nrows();
    let par = parallelism((a.len() * a.nrows()) as f64 / 3.0);
    let [mut left, mut right] = sides.map(column_major);
    let scratch = bidiag_in_place_scratch::<f64>(n, n, par, Default::default());
    let mut buffer =
        MemBuffer::new(scratch.or(reflect_scratch::<f64>(n, 1, left.ncols().max(right.ncols()))));
    let stack = MemStack::new(&mut buffer);
    let mut down = Mat::zeros(1, n);
    let mut across = Mat::zeros(1, n - 1);
    bidiag_in_place(view_mut(a.view_mut()), down.as_mut(), across.as_mut(), par, stack, Default::default());
    reflect(view(a.view()), down.as_ref(), Conj::No, view_mut(left.view_mut()), Par::Seq, stack);
    if n > 1 && !right.is_empty() {
        let reflectors = column_major(a.slice(s![..n - 1, 1..]).t().to_owned());
        let lower_rows = view_mut(right.slice_mut(s![1.., ..]));
        reflect(view(reflectors.view()), across.as_ref(), Conj::No, lower_rows, Par::Seq, stack);
    }

    let [left, right] = [left, right].map(|side| side.as_standard_layout().into_owned());
    let above = (1..n).map(|k| a[(k - 1, k)]).collect();
    let mut matrix = Bidiagonal { diagonal: a.diag().to_vec(), above, left, right };
    matrix.diagonalize()?;
    let values = Array1::from(matrix.diagonal);
    let order = rising_order(-values.abs());
    let sides = [matrix.left, matrix.right * values.signum().insert_axis(Axis(1))];
    Some((values.abs().select(Axis(0), &order), sides.map(|side| side.select(Axis(0), &order))))
}

struct Bidiagonal {
    diagonal: Vec<f64>,
    above: Vec<f64>,
    /// The row-major matrices that the rotations from the left and from the right act on.
    left: Array2<f64>,
    right: Array2<f64>,
}

fn rotate_rows(side: &mut Array2<f64>, i: usize, j: usize, cos: f64, sin: f64) {
    let width = side.ncols();
    if width == 0 {
        return;
    }
    let rows = side
        .as_slice_mut()
        .and_then(|entries| entries.get_disjoint_mut([i, j].map(|row| row * width..(row + 1) * width)).ok());
    let [first, second] = rows.expect("the rows are contiguous and distinct");
    for (p, q) in first.iter_mut().zip(second) {
        (*p, *q) = (cos * *p + sin * *q, cos * *q - sin * *p);
    }
}

/// Returns the cosine and the sine of the rotation that takes (f, g) to (r, 0), and r.
fn rotation(f: f64, g: f64) -> (f64, f64, f64) {
    let squares = f * f + g * g;
    let r = if squares > 1e-280 { squares.sqrt() } else { f.hypot(g) };
    if r == 0.0 { (1.0, 0.0, 0.0) } else { (f / r, g / r, r) }
}

impl Bidiagonal {
    /// Golub and Kahan's iteration, accurate relative to the largest value.
    fn diagonalize(&mut self) -> Option<()> {
        let largest = |entries: &[f64]| max_abs(&aview1(entries));
        // Between equal values, no shift can resolve an entry that is only one rounding wide.
        let negligible = 4.0 * ROUNDOFF * largest(&self.diagonal).max(largest(&self.above));
        for _ in 0..30 * self.diagonal.len() {
            let Some(end) = self.above.iter().rposition(|entry| entry.abs() > negligible) else {
                return Some(());
            };
            let gap = self.above[..end].iter().rposition(|entry| entry.abs() <= negligible);
            let first = gap.map_or(0, |k| k + 1);
            let last = end + 1;
            match (first..last).rfind(|&k| self.diagonal[k].abs() <= negligible) {
                Some(row) => self.clear_row(row, last),
                None => self.sweep(first, last),
            }
        }
        None
    }

    /// A zero on the diagonal would stop the chase of the bulge, so its row is rotated into those below.
    fn clear_row(&mut self, row: usize, last: usize) {
        self.diagonal[row] = 0.0;
        let mut entry = std::mem::take(&mut self.above[row]);
        for k in row + 1..=last {
            let (cos, sin, r) = rotation(self.diagonal[k], entry);
            self.diagonal[k] = r;
            rotate_rows(&mut self.left, k, row, cos, sin);
            if k < last {
                (entry, self.above[k]) = (-sin * self.above[k], cos * self.above[k]);
            }
        }
    }

    /// One implicit QR step on BᵀB, with Wilkinson's shift.
    fn sweep(&mut self, first: usize, last: usize) {
        let (d, e) = (&self.diagonal, &self.above);
        let upper = d[last - 1].powi(2) + if last - 1 > first { e[last - 2].powi(2) } else { 0.0 };
        let corner = d[last - 1] * e[last - 1];
        let lower = d[last].powi(2) + e[last - 1].powi(2);
        let half_gap = (upper - lower) / 2.0;
        let shift = lower - corner * corner / (half_gap + half_gap.hypot(corner).copysign(half_gap));
        let mut f = d[first].powi(2) - shift;
        let mut bulge = d[first] * e[first];
        for k in first..last {
            let (d, e) = (&mut self.diagonal, &mut self.above);
            let (cos, sin, r) = rotation(f, bulge);
            if k > first {
                e[k - 1] = r;
            }
            rotate_rows(&mut self.right, k, k + 1, cos, sin);
            let beside = cos * e[k] - sin * d[k];
            let next = cos * d[k + 1];
            let (cos, sin, r) = rotation(cos * d[k] + sin * e[k], sin * d[k + 1]);
            (d[k], f, d[k + 1]) = (r, cos * beside + sin * next, cos * next - sin * beside);
            if k + 1 < last {
                (bulge, e[k + 1]) = (sin * e[k + 1], cos * e[k + 1]);
            }
            rotate_rows(&mut self.left, k, k + 1, cos, sin);
        }
        self.above[last - 1] = f;
    }
}

#[test]
fn values_that_are_equal_to_rounding_converge() {
    for k in 0..20_000_usize {
        let value = 1.0 + (k as f64).sin().abs();
        let ulps = |count: f64| count * f64::EPSILON;
        let diagonal = vec![value, value + ulps((k % 3) as f64), value - ulps((k % 5) as f64)];
        let above = vec![ulps(0.5 + (k % 101) as f64 / 16.0), ulps((k % 7) as f64)];
        let mut matrix =
            Bidiagonal { diagonal, above, left: Array2::zeros((3, 0)), right: Array2::zeros((3, 0)) };
        assert!(matrix.diagonalize().is_some(), "{k}");
        assert!(matrix.diagonal.iter().all(|found| (found.abs() - value).abs() < ulps(32.0)), "{k}");
    }
}
