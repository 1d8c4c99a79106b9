//! Large sparse shifted systems. Their entries and answers are small integers over powers of two, so y = (A + λL)x is exact.

use ndarray::{Array1, Array2, array, s};
use ndarray_tikhonov::{Auto, ErrorKind, Lu, Method, Shifted, Solver};
use num_complex::Complex64;
use sprs::{CsMat, TriMat};

use crate::support::*;

/// The Laplacian of a grid with these `sides`, plus `drift` times central differences.
fn convection(sides: &[usize], drift: f64) -> TriMat<f64> {
    let n = sides.iter().product();
    let mut entries = TriMat::new((n, n));
    for i in 0..n {
        let mut stride = 1;
        for side in sides {
            entries.add_triplet(i, i, 2.0);
            if i / stride % side > 0 {
                entries.add_triplet(i, i - stride, -1.0 - drift);
                entries.add_triplet(i - stride, i, -1.0 + drift);
            }
            stride *= side;
        }
    }
    entries
}

fn integers(n: usize) -> Array1<f64> {
    Array1::from_shape_fn(n, |i| (i * i % 101) as f64 - 50.0)
}

#[track_caller]
fn assert_solves(a: &CsMat<f64>, lambda: f64, method: Method) {
    let x = integers(a.rows());
    let y = a * &x + lambda * &x;
    let found = Shifted::new(a).solve(&y, lambda).unwrap();
    assert!(distance(found.x(), &x) <= 1e-12 && found.error_estimate() <= 1e-12);
    assert_eq!(found.method(), method);
    if method == Method::Lu {
        assert!(distance(Lu::new().solve(&Shifted::new(a), &y, lambda).unwrap().x(), &x) <= 1e-12);
    }
}

#[test]
fn unsymmetric_and_indefinite_systems_stay_sparse() {
    assert_solves(&convection(&[30_000], 0.25).to_csr(), 1.0, Method::Bicgstab);
    assert_solves(&convection(&[30_000], 0.25).to_csr(), 0.0, Method::Lu);
    assert_solves(&convection(&[30_000], 0.0).to_csr(), -0.125, Method::Lu);
    assert_solves(&convection(&[160, 150], 0.25).to_csc(), 0.0, Method::Lu);
    assert_solves(&convection(&[160, 150], 0.0).to_csr(), -0.5, Method::Lu);
}

#[test]
fn a_complex_system_with_any_invertible_l() {
    let a = convection(&[160, 150], 0.0).to_csr::<usize>().map(|&entry| Complex64::new(entry, entry / 4.0));
    let n = a.rows();
    // A cyclic shift of the unknowns, times i.
    let l =
        CsMat::new((n, n), (0..=n).collect(), (0..n).map(|i| (i + 1) % n).collect(), vec![Complex64::I; n]);
    let x = integers(n).mapv(|entry| Complex64::new(entry, 1.0));
    let times = |matrix: &CsMat<Complex64>| {
        Array1::from_iter(
            matrix.outer_iterator().map(|row| row.iter().map(|(j, entry)| entry * x[j]).sum::<Complex64>()),
        )
    };
    let problem = Shifted::new(&a).by(&l);
    let factor = Auto::new().factor(&problem, 0.0).unwrap();
    for lambda in [0.0, 0.5, -8.0] {
        let y = times(&a) + times(&l).mapv(|entry| entry * lambda);
        assert!(
            distance(factor.with_lambda(lambda).unwrap().solve(&y).unwrap().x(), &x) <= 1e-12,
            "{lambda}"
        );
    }
}

#[test]
fn zeros_on_the_diagonal_take_pivots_from_other_rows() {
    let n = 30_000;
    let shift =
        CsMat::new((n, n), (0..=n).collect(), (0..n).map(|i| (7 * i + 1) % n).collect(), vec![2.0; n]);
    assert_solves(&shift, 0.0, Method::Lu);
    // The saddle point of a Laplacian under equalities on pairs of unknowns.
    let mut saddle = TriMat::new((n, n));
    convection(&[160, 150], 0.0).triplet_iter().for_each(|(&value, (i, j))| saddle.add_triplet(i, j, value));
    for (i, j) in (0..6000).flat_map(|k| [(24_000 + k, 4 * k), (24_000 + k, 4 * k + 1)]) {
        saddle.add_triplet(i, j, 1.0);
        saddle.add_triplet(j, i, 1.0);
    }
    assert_solves(&saddle.to_csr(), 0.0, Method::Lu);
}

#[test]
fn a_dense_row_and_column_fill_nothing() {
    let mut bordered = convection(&[30_000], 0.25);
    for j in 1..30_000 {
        bordered.add_triplet(0, j, 1.0);
        bordered.add_triplet(j, 0, -0.5);
    }
    assert_solves(&bordered.to_csr(), 1.0, Method::Lu);
}

/// The Neumann Laplacian is singular, so one pivot must wait for the row that fixes the mean.
#[test]
fn a_singular_matrix_with_a_dense_border() {
    let laplacian = convection(&[150, 150], 0.0);
    let n = laplacian.rows();
    let mut bordered = TriMat::new((n + 1, n + 1));
    for (&value, (i, j)) in laplacian.triplet_iter().filter(|(_, (i, j))| i != j) {
        bordered.add_triplet(i, j, value);
        bordered.add_triplet(i, i, -value);
    }
    for j in 0..n {
        bordered.add_triplet(n, j, 1.0);
        bordered.add_triplet(j, n, 1.0);
    }
    assert_solves(&bordered.to_csr(), 0.0, Method::Lu);
}

#[test]
fn equations_in_any_order() {
    let grid = convection(&[141, 141], 0.25);
    let n = grid.rows();
    let mut shuffled = TriMat::new((n, n));
    let mut rows: Vec<usize> = (0..n).collect();
    let mut random = Random::new(3);
    (1..n).for_each(|i| rows.swap(i, random.index(i + 1)));
    grid.triplet_iter().for_each(|(&value, (i, j))| shuffled.add_triplet(rows[i], j, value));
    assert_solves(&shuffled.to_csr(), 0.0, Method::Lu);
}

/// Any factor of these would be far too large.
#[test]
fn a_random_graph_and_a_flow_in_a_volume_are_iterated_on() {
    let n = 50_000;
    let mut random = Random::new(5);
    let mut links = TriMat::new((n, n));
    (0..4 * n).for_each(|k| links.add_triplet(random.index(n), k / 4, -7.0 / 32.0));
    assert_solves(&links.to_csr(), 1.0, Method::Bicgstab);
    assert_solves(&convection(&[40, 40, 40], 0.25).to_csr(), 0.0, Method::Bicgstab);
}

#[test]
fn a_volume_is_iterated_on() {
    // From 2¹⁶ unknowns the threads share each vector, here in pieces of unequal length.
    let laplacian: CsMat<f64> = convection(&[41, 41, 39], 0.0).to_csr();
    // The diagonal is strictly dominant only at the first λ.
    for lambda in [1.0, 0.0, -1.0 / 128.0] {
        assert_solves(&laplacian, lambda, Method::ConjugateGradient);
    }
    let x = Array2::from_shape_fn((laplacian.rows(), 3), |(i, k)| (i % 7 * k) as f64);
    let found = Shifted::new(&laplacian).solve(&(&laplacian * &x + &x), 1.0).unwrap();
    assert!(gap(found.x(), &x) <= 1e-10);
}

/// The rows of a ring's Laplacian add up to zero. This y has no part along that null vector, so no iteration would meet it.
#[test]
fn a_singular_system_is_an_error_with_a_lambda_that_works() {
    let n = 30_000;
    for drift in [0.0, 0.25] {
        let mut ring = convection(&[n], drift);
        ring.add_triplet(0, n - 1, -1.0 - drift);
        ring.add_triplet(n - 1, 0, -1.0 + drift);
        let a: CsMat<f64> = ring.to_csr();
        let y = &a * &integers(n);
        let error = Shifted::new(&a).solve(&y, 0.0).unwrap_err();
        let ErrorKind::IllConditioned { suggested_lambda: Some(lambda), .. } = error.kind() else {
            panic!("{error}")
        };
        assert!(Shifted::new(&a).solve(&y, lambda).is_ok());
    }
}

#[test]
fn rows_and_columns_in_any_units() {
    let entries = convection(&[50, 40], 0.25);
    let unit = |i: usize, seed: usize| 2_f64.powi(((i * seed) % 201) as i32 - 100);
    let mut scaled = TriMat::new(entries.shape());
    entries
        .triplet_iter()
        .for_each(|(&value, (i, j))| scaled.add_triplet(i, j, value * unit(i, 37) * unit(j, 91)));
    let a: CsMat<f64> = scaled.to_csr();
    let x = Array1::from_shape_fn(2000, |j| (1 + j % 9) as f64 / unit(j, 91));
    assert!(distance(Shifted::new(&a).solve(&(&a * &x), 0.0).unwrap().x(), &x) <= 1e-12);
}

#[test]
fn entries_that_are_not_finite_are_named() {
    for drift in [0.0, 0.25] {
        let mut a: CsMat<f64> = convection(&[50, 40], drift).to_csr();
        a.insert(7, 8, f64::NAN);
        assert_invalid(Shifted::new(&a).solve(&integers(2000), 1.0), "a", "row 7, column 8");
        assert_invalid(Lu::new().solve(&Shifted::new(&a), &integers(2000), 1.0), "a", "row 7, column 8");
    }
}

/// The work of its factor is zero, which faer's analysis treats apart.
#[test]
fn a_diagonal_matrix_of_both_signs() {
    let diagonal = Array1::from_shape_fn(50, |i| if i % 2 == 0 { 3.0 } else { -5.0 });
    let a = CsMat::csr_from_dense(Array2::from_diag(&diagonal).view(), 0.0);
    assert_solves(&a, 1.0, Method::Lu);
}

/// The cyclic shift needs pivots from other rows, and the block beside it has a condition number of 10¹¹.
#[test]
fn a_nearly_singular_block_beside_zeros_on_the_diagonal() {
    let n = 5000;
    let mut random = Random::new(7);
    for _ in 0..12 {
        let [p, q, r] = [(); 3].map(|()| random.uniform(1.0, 2.0));
        let block = array![[p, q], [r, q * r / p + 1e-11]];
        let mut a = TriMat::new((n + 2, n + 2));
        (0..n).for_each(|i| a.add_triplet(i, (i + 1) % n, 1.0));
        block.indexed_iter().for_each(|((i, j), &entry)| a.add_triplet(n + i, n + j, entry));
        let y = Array1::from_shape_fn(n + 2, |i| f64::from(i == n));
        let x = Shifted::new(&a.to_csr::<usize>()).solve(&y, 0.0).unwrap().into_x();
        let expected = Exact::new(&block).solve(&Exact::column(&array![1.0, 0.0]));
        assert!(expected.error_of(&x.slice(s![n..])) <= 1e-12);
    }
}
