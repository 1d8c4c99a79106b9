//! λ from products alone, beside the path of the whole matrix.

use std::ops::ControlFlow;

use ndarray::{Array1, Array2};
use ndarray_tikhonov::{Criterion, ErrorKind, LambdaPath, Lsmr, Operand, Penalty, Solver};

use crate::support::inverse::{self, Inverse};
use crate::support::*;

#[test]
fn the_error_is_near_that_of_the_best_lambda() {
    let mut ratios = Vec::new();
    for (index, Inverse { a, x, .. }) in inverse::classical(64).iter().chain(&inverse::others(64)).enumerate()
    {
        let (random, clean, free) = (&mut Random::new(index as u64), a.dot(x), operator(a));
        for level in [1e-1, 1e-2, 1e-3] {
            let noise = random.vector::<f64>(clean.len());
            let y = &clean + &noise * (level * norm(&clean) / norm(&noise));
            let path = LambdaPath::new(&least_squares(a), &y).unwrap();
            let error = |lambda: f64| distance(path.solve(lambda).unwrap().x(), x);
            let best = (Array1::logspace(10.0, -12.0, 0.0, 49) * norm(a).powi(2))
                .mapv(error)
                .fold(1.0, |a, &b| b.min(a));
            let selection =
                Lsmr::new().select(&least_squares(Operand::operator(&free)), &y, Criterion::default());
            ratios.push(error(selection.unwrap().lambda()) / best);
        }
    }
    let share = |limit| ratios.iter().filter(|&&ratio| ratio <= limit).count() as f64 / ratios.len() as f64;
    println!("{} runs, within 2×: {}, within 10×: {}", ratios.len(), share(2.0), share(10.0));
    assert!(share(2.0) >= 0.9 && share(10.0) == 1.0, "{ratios:.2?}");
}

#[test]
fn each_rule_agrees_with_the_whole_path() {
    fn check<T: Element>() {
        let random = &mut Random::new(1);
        for (m, n) in [(200, 120), (120, 200)] {
            let a = random.conditioned::<T>(m, n, 1e3).mapv(|v| v * T::of(1e6));
            let y = a.dot(&random.vector::<T>(n)) + random.vector::<T>(m).mapv(|v| v * T::of(3e4));
            let weights = Array1::from_shape_fn(m, |i| T::Real::of((i % 7) as f64));
            let (diagonal, prior) =
                (Array1::from_shape_fn(n, |j| T::Real::of(20.0 + j as f64)), random.vector::<T>(n));
            for problem in [
                least_squares(&a),
                least_squares(&a).weights(&weights).prior(&prior).penalty(Penalty::diagonal(&diagonal)),
            ] {
                let path = LambdaPath::new(&problem, &y).unwrap();
                let norm = path.residual_norm(1e9).unwrap();
                // Only the last needs no trace. The others' are estimated to a few percent.
                for (criterion, factor) in [
                    (Criterion::default(), 1.5),
                    (Criterion::gcv(), 2.0),
                    (Criterion::reml(), 1.5),
                    (Criterion::degrees_of_freedom(30.0), 1.3),
                    (Criterion::discrepancy(norm), 1.01),
                ] {
                    let found = Lsmr::new().select(&problem, &y, criterion.clone()).unwrap().lambda();
                    let ratio = found / path.select(criterion.clone()).unwrap().lambda();
                    assert!(ratio.max(ratio.recip()) <= factor, "{m} {criterion:?}: {ratio}");
                }
            }
        }
    }
    check::<f64>();
    check::<num_complex::Complex32>();
}

#[test]
fn data_without_noise_or_without_signal() {
    let random = &mut Random::new(2);
    let (a, x) = (random.matrix::<f64>(60, 20), random.vector::<f64>(20));
    let solve = |a: &Array2<f64>, y: &Array1<f64>| {
        let lambda = Lsmr::new().select(&least_squares(a), y, Criterion::default()).unwrap().lambda();
        Lsmr::new().solve(&least_squares(a), y, lambda).unwrap().into_x()
    };
    assert!(distance(&solve(&a, &a.dot(&x)), &x) < 1e-6);
    assert_eq!(norm(&solve(&a, &Array1::zeros(60))), 0.0);
    assert_eq!(norm(&solve(&Array2::zeros((20, 3)), &x)), 0.0);
    assert!(norm(&solve(&Array2::eye(20), &x)) <= norm(&x));
}

#[test]
fn refusals_name_the_cause() {
    let random = &mut Random::new(3);
    let (a, y) = (random.conditioned::<f64>(60, 60, 1e3), random.vector::<f64>(60));
    let (problem, y) = (least_squares(&a), a.dot(&y) + 1e-3 * random.vector::<f64>(60));
    assert_invalid(
        Lsmr::new().select(&problem, &y, Criterion::leave_one_out()),
        "criterion",
        "holds rows out",
    );
    let stop = Lsmr::new().callback(|progress| {
        if progress.iteration() < 9 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    for solver in [Lsmr::new().max_iterations(5), stop] {
        let error = solver.select(&problem, &y, Criterion::gcv()).unwrap_err();
        assert!(
            matches!(error.kind(), ErrorKind::NoConvergence { suggested_lambda: Some(_), .. }),
            "{error}"
        );
    }
}

#[test]
fn a_preconditioner_saves_steps_and_keeps_the_choice() {
    let random = &mut Random::new(4);
    let a = random.conditioned::<f64>(150, 100, 1e3);
    let y = a.dot(&random.vector::<f64>(100)) + 3e-3 * random.vector::<f64>(150);
    let problem = least_squares(&a);
    let expected = LambdaPath::new(&problem, &y).unwrap().select(Criterion::reml()).unwrap().lambda();
    let inverse = ndarray_tikhonov::shifted_solve(&a.t().dot(&a), &Array2::eye(100), expected).unwrap();
    let steps = [None, Some(&inverse)].map(|inverse| {
        let mut steps = 0;
        let solver = Lsmr::new().callback(|progress| {
            steps += usize::from(progress.lambda().unwrap() < 10.0 * expected);
            ControlFlow::Continue(())
        });
        let found =
            inverse.into_iter().fold(solver, Lsmr::preconditioner).select(&problem, &y, Criterion::reml());
        assert_close(found.unwrap().lambda(), expected, 0.3, inverse.is_some());
        steps
    });
    assert!(2 * steps[1] < steps[0], "{steps:?}");
}
