//! How near the automatic λ comes to the best one, which only the true x can tell.

use ndarray::{Array1, Array2};
use ndarray_tikhonov::{Criterion, LambdaPath, tikhonov_auto};
use rayon::prelude::*;

use crate::support::inverse::{self, Inverse};
use crate::support::*;

/// For each rule: the shares of runs whose error is within 2× of the best λ's, and beyond 10×.
fn rates(name: &str, problems: &[Inverse], noise_levels: &[f64], runs: usize) -> (f64, f64) {
    let rivals = [Criterion::gcv(), Criterion::robust_gcv(0.1), Criterion::reml(), Criterion::l_curve()];
    let run = |(index, Inverse { a, x, .. }): (usize, &Inverse)| {
        let (random, clean) = (&mut Random::new(index as u64), a.dot(x));
        let (images, right) = if a.nrows() >= a.ncols() { jacobi(a) } else { jacobi(&a.t()) };
        let (values, mut ratios) = (images.pow2().sum_axis(ndarray::Axis(0)), Vec::new());
        let (left, right) = if a.nrows() >= a.ncols() { (images, right) } else { (right, images) };
        let grid = Array1::logspace(10.0, -20.0, 3.0, 460) * values.sum();
        for level in noise_levels.iter().cycle().take(runs * noise_levels.len()) {
            let noise = random.vector::<f64>(clean.len());
            let y = &clean + &noise * (level * norm(&clean) / norm(&noise));
            let projected = y.dot(&left);
            let error = |lambda: f64| distance(&right.dot(&(&projected / (&values + lambda))), x);
            let best = grid.iter().map(|&lambda| error(lambda)).fold(f64::INFINITY, f64::min);
            let path = LambdaPath::new(&least_squares(a), &y).unwrap();
            let mut row = vec![distance(tikhonov_auto(a, &y).unwrap().x(), x) / best];
            row.extend(rivals.iter().map(|rule| error(path.select(rule.clone()).unwrap().lambda()) / best));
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
    assert!(near >= 93.0 && far <= 0.5);
}

#[test]
fn other_inverse_problems() {
    assert!(rates("other", &inverse::others(96), &[0.1, 0.01, 0.001], 5).0 >= 90.0);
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
        assert_close(found.lambda(), best.lambda(), 1e-3, "λ");
        assert_close(found.residual_norm(), norm(&(a.dot(found.x()) - &y)), 1e-9, "residual");
    }
}
