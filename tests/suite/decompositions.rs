//! Matrices on which an unchecked SVD or eigensolver goes wrong.

use ndarray::{Array1, Array2, array, s};
use ndarray_tikhonov::{Accumulator, Criterion, LambdaPath, Penalty, Spectrum, tikhonov_auto};

use crate::relations::assert_statistics;
use crate::support::statistics::{Ridged, differences};
use crate::support::*;

fn wave(count: usize) -> Array1<f64> {
    Array1::from_shape_fn(count, |i| ((i * i) as f64).sin())
}

/// Lᵢⱼ = 1 where i ≡ j mod k. Each class of c indices gives the singular value c, and the others are 0.
#[test]
fn penalties_with_repeated_singular_values() {
    for (n, k) in [(152, 2), (146, 4), (127, 3), (128, 2), (131, 5), (200, 7)] {
        let (a, l) = (Array2::eye(n), Array2::from_shape_fn((n, n), |(i, j)| f64::from(i % k == j % k)));
        let sizes = || (0..k).map(|class| (n - class).div_ceil(k) as f64);
        let path = LambdaPath::new(&least_squares(&a).penalty(Penalty::norm_of(&l)), &wave(n)).unwrap();
        let expected = (n - k) as f64 + sizes().map(|size| 1.0 / (1.0 + size * size)).sum::<f64>();
        assert_close(path.degrees_of_freedom(1.0).unwrap(), expected, 1e-12, (n, k));
        let spectrum = Spectrum::with_backend(&l, BACKEND).unwrap();
        let mut values: Vec<f64> = sizes().chain(vec![0.0; n - k]).collect();
        values.sort_by(f64::total_cmp);
        assert!(distance(&spectrum.eigenvalues(), &Array1::from(values)) <= 1e-13, "{n} {k}");
    }
}

#[test]
fn a_series_with_a_long_gap() {
    let mut a = Array2::eye(142);
    a.slice_mut(s![.., 20..92]).fill(0.0);
    assert_statistics("gap", Ridged { root: differences(1, 142), ..Ridged::new(a, wave(142), 1e-10) });
}

/// All ones, with another diagonal: one singular value, and another n − 1 times.
#[test]
fn small_matrices_with_two_singular_values() {
    for n in 2..40 {
        for diagonal in [26.3, 2.0, 1.1] {
            let a = Array2::from_shape_fn((n, n), |(i, j)| if i == j { diagonal } else { 1.0 });
            let (y, case) = (wave(n) + 1.0, (n, diagonal));
            let solution = tikhonov_auto(&a, &y).unwrap();
            assert!(exact::ridge(&a, &y, solution.lambda()).error_of(solution.x()) <= 1e-12, "{case:?}");
            let path = LambdaPath::new(&least_squares(&a), &y).unwrap();
            let expected = Array1::from_shape_fn(n, |k| diagonal - 1.0 + if k == 0 { n as f64 } else { 0.0 });
            assert!(distance(&path.singular_values(), &expected) <= 1e-13, "{case:?}");
            path.select(Criterion::gcv()).unwrap();
        }
    }
}

/// Row i < 64 sums x₀ to x₂ᵢ, so the least norm shares each difference of y between two entries.
#[test]
fn an_accumulator_of_low_rank() {
    let (a, y) =
        (Array2::from_shape_fn((138, 128), |(i, j)| f64::from(i < 64 && j <= 2 * i)), wave(138) + 1.0);
    let expected = Array1::from_shape_fn(128, |j| match j.div_ceil(2) {
        0 => y[0],
        64 => 0.0,
        i => (y[i] - y[i - 1]) / 2.0,
    });
    let mut rows = Accumulator::new(128);
    rows.push(&a, &y).unwrap();
    assert!(distance(rows.solve(0.0).unwrap().x(), &expected) <= 1e-11);
}

#[test]
fn eigenvalues_of_an_unbalanced_matrix() {
    for size in [1e3, 1e6, 1e12, 1e100] {
        let triangle = array![[1.0, 0.0, 0.0], [size, 2.0, 0.0], [size, size, 3.0]];
        // D⁻¹TD for the T = tridiag(1, 2, 1), whose eigenvalues are 2 and 2 ± √2.
        let similar = array![[2.0, size, 0.0], [1.0 / size, 2.0, size], [0.0, 1.0 / size, 2.0]];
        for (a, radius) in [(triangle, 3.0), (similar, 2.0 + 2.0_f64.sqrt())] {
            for a in [a.view(), a.t()] {
                assert_close(system(a).invertible_above().unwrap(), radius, 1e-12, size);
            }
        }
    }
}
