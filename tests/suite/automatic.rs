//! How near the automatic λ comes to the best one, which only the true x can tell.

use ndarray::{Array1, Array2, Axis, array};
use ndarray_tikhonov::{Criterion, LambdaPath, Optimum, tikhonov_auto};
use rayon::prelude::*;

use crate::support::inverse::{self, Inverse};
use crate::support::*;

/// For the automatic choice: the shares of runs whose error is within 2× of the best λ's, and beyond 10×.
/// Errors under 10⁻⁹ of ‖x‖ count as equal. Those of the other rules are printed.
fn rates(name: &str, problems: &[Inverse], noise_levels: &[f64], runs: usize) -> (f64, f64) {
    let rivals = [Criterion::gcv(), Criterion::robust_gcv(0.1), Criterion::reml(), Criterion::l_curve()];
    let run = |(index, Inverse { a, x, .. }): (usize, &Inverse)| {
        let (random, clean, floor) = (&mut Random::new(index as u64), a.dot(x), 1e-9 * norm(x));
        let (images, right) = if a.nrows() >= a.ncols() { jacobi(a) } else { jacobi(&a.t()) };
        let (values, mut ratios) = (images.pow2().sum_axis(Axis(0)), Vec::new());
        let (left, right) = if a.nrows() >= a.ncols() { (images, right) } else { (right, images) };
        let grid = Array1::logspace(10.0, -24.0, 4.0, 400) * values.fold(0.0, |top, &value| value.max(top));
        let filters = (&values + &grid.insert_axis(Axis(1))).recip();
        for level in noise_levels.iter().cycle().take(runs * noise_levels.len()) {
            let noise = random.vector::<f64>(clean.len());
            let y = &clean + &noise * (level * norm(&clean) / norm(&noise));
            let projected = y.dot(&left);
            let error = |lambda: f64| distance(&right.dot(&(&projected / (&values + lambda))), x) * norm(x);
            let squares = ((&filters * &projected).dot(&right.t()) - x).pow2().sum_axis(Axis(1));
            let best = squares.fold(f64::INFINITY, |least, &square| square.min(least)).sqrt().max(floor);
            let mut row = vec![distance(tikhonov_auto(a, &y).unwrap().x(), x) * norm(x) / best];
            let path = LambdaPath::new(&least_squares(a), &y).unwrap();
            let choices = rivals.iter().map(|rule| path.select(rule.clone()));
            row.extend(
                choices.map(|choice| choice.map_or(f64::INFINITY, |choice| error(choice.lambda()) / best)),
            );
            ratios.push(row);
        }
        ratios
    };
    let ratios: Vec<Vec<f64>> = problems.par_iter().enumerate().flat_map(run).collect();
    let share = |rule: usize, holds: fn(f64) -> bool| {
        100.0 * ratios.iter().filter(|row| holds(row[rule])).count() as f64 / ratios.len() as f64
    };
    let rates = |rule| (share(rule, |ratio| ratio <= 2.0), share(rule, |ratio| ratio > 10.0));
    for (rule, label) in ["automatic", "GCV", "robust GCV", "REML", "L-curve"].iter().enumerate() {
        println!("{name}, {} runs, {label}: {:.1?}", ratios.len(), rates(rule));
    }
    rates(0)
}

#[test]
fn mild_and_severe_problems_at_any_noise() {
    let problems = [32, 128].map(inverse::crossed).into_iter().flatten().collect::<Vec<_>>();
    let (near, far) = rates("crossed", &problems, &[1e-1, 1e-2, 1e-3, 1e-5, 1e-8, 1e-12], 2);
    assert!(near >= 95.0 && far <= 1.0);
}

#[test]
fn exact_data_on_a_well_conditioned_matrix_is_fitted() {
    let x = tikhonov_auto(&array![[2.0, 1.0], [1.0, 3.0]], &array![1.0, -2.0]).unwrap().into_x();
    assert!(distance(&x, &array![1.0, -1.0]) < 1e-9);
    let a = Array2::from_shape_fn((1000, 1000), |(i, j)| [4.0, 1.0, 0.0][i.abs_diff(j).min(2)]);
    let x = Array1::from_shape_fn(1000, |i| (2.0 * i as f64).sin());
    assert!(distance(tikhonov_auto(&a, &a.dot(&x)).unwrap().x(), &x) < 1e-9);
}

#[test]
fn repeated_rows_do_not_pass_for_exact_data() {
    let Inverse { a, x, .. } = inverse::classical(40).swap_remove(3);
    let y = a.dot(&x) + Random::new(5).vector::<f64>(40) * 1e-3 * norm(&a.dot(&x));
    let plain = distance(tikhonov_auto(&a, &y).unwrap().x(), &x);
    for (rows, copies) in [(40, 1), (40, 40), (30, 2)] {
        let rows: Vec<usize> = (0..rows).chain(0..copies).collect();
        let (a, y) = (a.select(Axis(0), &rows), y.select(Axis(0), &rows));
        let path = LambdaPath::new(&least_squares(&a), &y).unwrap();
        assert_eq!(path.select(Criterion::gcv()).unwrap().optimum(), Optimum::Misled);
        assert!(copies < 40 || path.select(Criterion::reml()).unwrap().optimum() == Optimum::Misled);
        assert_eq!(path.select(Criterion::default()).unwrap().optimum(), Optimum::Interior);
        assert!(rows.len() < 40 || distance(tikhonov_auto(&a, &y).unwrap().x(), &x) < 1.5 * plain);
    }
    let tall = Random::new(6).matrix::<f64>(50, 40);
    let path = LambdaPath::new(&least_squares(&tall), &tall.dot(&x)).unwrap();
    assert_eq!(path.select(Criterion::gcv()).unwrap().optimum(), Optimum::LowerEnd);
}

#[test]
fn the_classical_problems_match_their_check_values() {
    let sizes = [
        (3.692867649, 5.646736023),
        (10.04960361, 2.99360059),
        (3.289906807, 1.252810873),
        (0.1052845103, 0.5772797876),
        (0.8163969049, 3.265587619),
        (8.212539817, 4.472135955),
        (0.4444868089, 1.377460007),
        (0.4482243086, 0.5590169944),
    ];
    for (problem, (of_a, of_x)) in inverse::classical(32).iter().zip(sizes) {
        assert_close(norm(&problem.a), of_a, 2e-9, problem.name);
        assert_close(norm(&problem.x), of_x, 2e-9, problem.name);
    }
}

#[test]
fn classical_inverse_problems() {
    let (near, far) = rates("classical", &inverse::classical(128), &[0.1, 0.01, 0.001], 25);
    assert!(near >= 95.0 && far <= 0.5);
}

#[test]
fn other_inverse_problems() {
    assert!(rates("other", &inverse::others(96), &[0.1, 0.01, 0.001], 5).0 >= 95.0);
}

#[test]
fn regression() {
    let (random, mut problems) = (&mut Random::new(0), Vec::new());
    for (m, n) in [(30, 5), (200, 20), (100, 50), (60, 55), (40, 100)] {
        for correlation in [0.0_f64, 0.7, 0.98] {
            let mixing = Array2::from_shape_fn((n, n), |(i, j)| {
                correlation.powi(j.abs_diff(i) as i32) * f64::from(i <= j)
            });
            let sparse = Array1::from_shape_fn(n, |j| f64::from(j % 10 == 0));
            for x in [random.vector(n), sparse, Array1::ones(n)] {
                problems.push(Inverse { name: "regression", a: random.matrix::<f64>(m, n).dot(&mixing), x });
            }
        }
    }
    assert!(rates("regression", &problems, &[1.0, 0.3, 0.03], 4).0 >= 90.0);
}

/// `tikhonov_auto` takes a shorter road to the singular values than `LambdaPath`.
#[test]
fn the_automatic_choice_is_the_default_criterion() {
    let random = &mut Random::new(3);
    let mut matrices: Vec<_> = inverse::classical(70).into_iter().map(|problem| problem.a).collect();
    matrices.extend([(200, 80), (80, 80), (80, 200)].map(|(m, n)| random.matrix::<f64>(m, n)));
    matrices.push(random.matrix::<f64>(90, 7).dot(&random.matrix::<f64>(7, 90)) * 1e100);
    matrices.push(Array2::from_shape_fn((64, 64), |(i, j)| f64::from(j == i + 1) * (1 + i % 3) as f64));
    matrices.push(Array2::from_shape_fn((64, 64), |(i, j)| f64::from(j == i + 1 || (i == j && i % 5 != 2))));
    for a in matrices {
        let clean = a.dot(&random.matrix::<f64>(a.ncols(), 2));
        let y = &clean + random.matrix::<f64>(a.nrows(), 2) * (0.02 * norm(&clean));
        let path = LambdaPath::new(&least_squares(&a), &y).unwrap();
        let (found, best) = (tikhonov_auto(&a, &y).unwrap(), path.select(Criterion::default()).unwrap());
        assert_close(found.lambda(), best.lambda(), 1e-3, ("λ", a.dim(), a[(0, 0)]));
        // The product here is rounded, which shows where the fit interpolates.
        let (residual, rounding) =
            (norm(&(a.dot(found.x()) - &y)), f64::EPSILON * norm(&a) * norm(found.x()));
        assert!((found.residual_norm() - residual).abs() <= 1e-9 * residual + rounding);
    }
}
