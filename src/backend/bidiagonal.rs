//! The singular values and Uᵀy, without forming U or V: the rotations act on y alone.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::householder::{
    apply_block_householder_sequence_transpose_on_the_left_in_place_scratch as reflect_scratch,
    apply_block_householder_sequence_transpose_on_the_left_in_place_with_conj as reflect,
};
use faer::linalg::svd::bidiag::{bidiag_in_place, bidiag_in_place_scratch};
use faer::{Conj, Mat, Par};
use ndarray::{Array1, Array2, Axis};

use super::ops::{parallelism, view, view_mut};
use super::{column_major, prescaled, stuck};
use crate::error::Result;
use crate::kernel::scaling::{ROUNDOFF, max_abs, times_power_of_two};

/// The falling singular values of `square`, which is not empty, and Uᵀ·`targets`.
pub(crate) fn project_on_singular_vectors(
    square: Array2<f64>,
    targets: Array2<f64>,
) -> Result<(Array1<f64>, Array2<f64>)> {
    let ((mut a, e), mut targets) = (prescaled(square)?, column_major(targets));
    // Kernels that decay have subnormal products, which are very slow.
    a.mapv_inplace(|value| if value.abs() < 1e-30 { 0.0 } else { value });
    let (n, par) = (a.nrows(), parallelism((a.len() * a.nrows()) as f64 / 3.0));
    let scratch = bidiag_in_place_scratch::<f64>(n, n, par, Default::default());
    let mut buffer = MemBuffer::new(scratch.or(reflect_scratch::<f64>(n, 1, targets.ncols())));
    let (stack, mut left, mut right) = (MemStack::new(&mut buffer), Mat::zeros(1, n), Mat::zeros(1, n - 1));
    bidiag_in_place(view_mut(a.view_mut()), left.as_mut(), right.as_mut(), par, stack, Default::default());
    reflect(view(a.view()), left.as_ref(), Conj::No, view_mut(targets.view_mut()), Par::Seq, stack);

    let above = (1..n).map(|k| a[(k - 1, k)]).collect();
    let mut matrix = Bidiagonal { diagonal: a.diag().to_vec(), above, targets };
    matrix.diagonalize().ok_or_else(|| stuck("SVD"))?;
    let values = Array1::from(matrix.diagonal).abs();
    let mut order: Vec<usize> = (0..n).collect();
    order.sort_by(|&i, &j| values[j].total_cmp(&values[i]));
    let values = order.iter().map(|&k| times_power_of_two(values[k], e)).collect();
    Ok((values, matrix.targets.select(Axis(0), &order)))
}

struct Bidiagonal {
    diagonal: Vec<f64>,
    above: Vec<f64>,
    targets: Array2<f64>,
}

/// The cosine and sine that turn (f, g) into (r, 0), and r.
fn rotation(f: f64, g: f64) -> (f64, f64, f64) {
    let squares = f * f + g * g;
    let r = if squares > 1e-280 { squares.sqrt() } else { f.hypot(g) };
    if r == 0.0 { (1.0, 0.0, 0.0) } else { (f / r, g / r, r) }
}

impl Bidiagonal {
    /// Golub and Kahan's iteration, accurate relative to the largest value.
    fn diagonalize(&mut self) -> Option<()> {
        let largest = |entries: &[f64]| max_abs(&ndarray::aview1(entries));
        // Between equal values, no shift can resolve an entry that is only one rounding wide.
        let negligible = 4.0 * ROUNDOFF * largest(&self.diagonal).max(largest(&self.above));
        for _ in 0..30 * self.diagonal.len() {
            let Some(end) = self.above.iter().rposition(|entry| entry.abs() > negligible) else {
                return Some(());
            };
            let gap = self.above[..end].iter().rposition(|entry| entry.abs() <= negligible);
            let (first, last) = (gap.map_or(0, |k| k + 1), end + 1);
            match (first..last).rfind(|&k| self.diagonal[k].abs() <= negligible) {
                Some(row) => self.clear_row(row, last),
                None => self.sweep(first, last),
            }
        }
        None
    }

    fn rotate_targets(&mut self, (i, j): (usize, usize), cos: f64, sin: f64) {
        for mut y in self.targets.columns_mut() {
            (y[i], y[j]) = (cos * y[i] + sin * y[j], cos * y[j] - sin * y[i]);
        }
    }

    /// A zero on the diagonal would stop the bulge, so its row is rotated into those below.
    fn clear_row(&mut self, row: usize, last: usize) {
        self.diagonal[row] = 0.0;
        let mut entry = std::mem::take(&mut self.above[row]);
        for k in row + 1..=last {
            let (cos, sin, r) = rotation(self.diagonal[k], entry);
            self.diagonal[k] = r;
            self.rotate_targets((k, row), cos, sin);
            if k < last {
                (entry, self.above[k]) = (-sin * self.above[k], cos * self.above[k]);
            }
        }
    }

    /// One implicit QR step on BᵀB, with Wilkinson's shift.
    fn sweep(&mut self, first: usize, last: usize) {
        let (d, e) = (&self.diagonal, &self.above);
        let upper = d[last - 1].powi(2) + if last - 1 > first { e[last - 2].powi(2) } else { 0.0 };
        let (corner, lower) = (d[last - 1] * e[last - 1], d[last].powi(2) + e[last - 1].powi(2));
        let half_gap = (upper - lower) / 2.0;
        let shift = lower - corner * corner / (half_gap + half_gap.hypot(corner).copysign(half_gap));
        let (mut f, mut bulge) = (d[first].powi(2) - shift, d[first] * e[first]);
        for k in first..last {
            let (d, e) = (&mut self.diagonal, &mut self.above);
            let (cos, sin, r) = rotation(f, bulge);
            if k > first {
                e[k - 1] = r;
            }
            let (beside, next) = (cos * e[k] - sin * d[k], cos * d[k + 1]);
            let (cos, sin, r) = rotation(cos * d[k] + sin * e[k], sin * d[k + 1]);
            (d[k], f, d[k + 1]) = (r, cos * beside + sin * next, cos * next - sin * beside);
            if k + 1 < last {
                (bulge, e[k + 1]) = (sin * e[k + 1], cos * e[k + 1]);
            }
            self.rotate_targets((k, k + 1), cos, sin);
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
        let mut matrix = Bidiagonal { diagonal, above, targets: Array2::zeros((3, 0)) };
        assert!(matrix.diagonalize().is_some(), "{k}");
        assert!(matrix.diagonal.iter().all(|found| (found.abs() - value).abs() < ulps(32.0)), "{k}");
    }
}
