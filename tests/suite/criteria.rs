//! Each rule's score against its definition, and the search for the best one.

use ndarray::{Array1, Array2, Axis, array, s};
use ndarray_tikhonov::{Criterion, ErrorKind, LambdaPath, LeastSquares, Optimum, Penalty};

use crate::path::{annihilator, residual, weights_of};
use crate::penalties::{Owned, for_each_problem, minimiser};
use crate::support::*;

pub fn all(noise_norm: f64) -> Vec<Criterion> {
    vec![
        Criterion::expected_error(),
        Criterion::gcv(),
        Criterion::robust_gcv(0.1),
        Criterion::leave_one_out(),
        Criterion::k_fold(3),
        Criterion::k_fold(3).one_standard_error(),
        Criterion::reml(),
        Criterion::l_curve(),
        Criterion::discrepancy(noise_norm),
        Criterion::degrees_of_freedom(2.5),
    ]
}

fn score<T: Element>(path: &LambdaPath<T>, criterion: Criterion, lambda: f64) -> f64 {
    path.scores(criterion, &array![lambda]).unwrap()[0]
}

/// The weighted squared error of each row that has weight, when its fold is left out of the fit.
fn refits<T: Element>(
    problem: &LeastSquares<T>,
    penalty: &Owned<T>,
    y: &Array1<T>,
    lambda: f64,
    fold: impl Fn(usize) -> usize,
) -> Array1<f64> {
    let (weights, mut errors) = (weights_of(problem), Array1::zeros(y.len()));
    for out in (0..y.len()).map(&fold).collect::<std::collections::BTreeSet<_>>() {
        let kept = Array1::from_shape_fn(y.len(), |i| T::Real::of(weights[i] * f64::from(fold(i) != out)));
        let r = residual(problem, y, &minimiser(&problem.clone().weights(&kept), penalty, y, lambda));
        (0..y.len()).filter(|&i| fold(i) == out).for_each(|i| errors[i] = weights[i] * r[i].norm_sqr());
    }
    errors.iter().zip(&weights).filter(|&(_, &w)| w > 0.0).map(|(&error, _)| error).collect()
}

fn gcv<T: Element>(
    problem: &LeastSquares<T>,
    penalty: &Owned<T>,
    y: &Array1<T>,
    lambda: f64,
    gamma: f64,
) -> f64 {
    let (w, slack) = (weights_of(problem), annihilator(problem, penalty, lambda));
    let live: Vec<_> = (0..y.len()).filter(|&i| w[i] > 0.0).collect();
    let (m, slack) = (live.len() as f64, slack.select(Axis(0), &live).select(Axis(1), &live));
    let hat = Array2::<num_complex::Complex64>::eye(live.len()) - &slack;
    let r = residual(problem, y, &minimiser(problem, penalty, y, lambda)) / slack.diag().sum().re;
    m * r.mapv(|r| r.norm_sqr()).dot(&w) * (gamma + (1.0 - gamma) * hat.dot(&hat).diag().sum().re / m)
}

#[test]
fn scores_equal_their_definitions() {
    fn check<T: Element>() {
        let random = &mut Random::new(5);
        for (m, n) in [(12, 4), (6, 6), (6, 7)] {
            let (a, y) = (random.conditioned::<T>(m, n, 30.0), random.vector::<T>(m));
            for_each_problem(random, &a, |problem, penalty, case| {
                if case.1 != case.2 {
                    return;
                }
                let (path, lambda, case) = (LambdaPath::new(problem, &y).unwrap(), 0.02, (m, n, case));
                let held_out =
                    |fold: fn(usize) -> usize| refits(problem, penalty, &y, lambda, fold).mean().unwrap();
                for (criterion, expected) in [
                    (Criterion::gcv(), gcv(problem, penalty, &y, lambda, 1.0)),
                    (Criterion::robust_gcv(0.3), gcv(problem, penalty, &y, lambda, 0.3)),
                    (Criterion::leave_one_out(), held_out(|i| i)),
                    (Criterion::grouped((0..m).map(|i| i % 3)), held_out(|i| i % 3)),
                ] {
                    assert_close(score(&path, criterion.clone(), lambda), expected, 1e-8, (case, criterion));
                }
            });
        }
    }
    check::<f64>();
    check::<num_complex::Complex64>();
}

#[test]
fn blocks_and_the_one_standard_error_rule() {
    let random = &mut Random::new(6);
    let a = random.conditioned::<f64>(41, 6, 30.0);
    let y = a.dot(&random.vector::<f64>(6)) + random.vector::<f64>(41) * 0.05;
    let problem = least_squares(&a);
    let path = LambdaPath::new(&problem, &y).unwrap();
    let errors = |lambda| refits(&problem, &Owned::Identity, &y, lambda, |i| i.saturating_sub(1) / 10);
    let best = path.select(Criterion::k_fold(4)).unwrap();
    let at_best = errors(best.lambda());
    assert_close(best.score(), at_best.mean().unwrap(), 1e-10, "best");
    let means = Array1::from_iter(
        [0..11, 11..21, 21..31, 31..41].map(|fold| at_best.slice(s![fold]).mean().unwrap()),
    );
    let cautious = path.select(Criterion::k_fold(4).one_standard_error()).unwrap().lambda();
    assert!(cautious > best.lambda());
    assert_close(errors(cautious).mean().unwrap(), best.score() + means.std(1.0) / 2.0, 1e-9, "cautious");
}

#[test]
fn reml_maximises_the_marginal_likelihood() {
    let random = &mut Random::new(7);
    let a = random.matrix::<f64>(15, 6);
    let y = a.dot(&random.vector::<f64>(6)) + random.vector::<f64>(15);
    let path = LambdaPath::new(&least_squares(&a), &y).unwrap();
    for lambda in [0.01, 3.0] {
        let covariance = a.dot(&a.t()) / lambda + Array2::<f64>::eye(15);
        let whitened = Exact::new(&covariance).solve(&Exact::column(&y)).rounded().mapv(|z| z.re);
        let expected = y.dot(&whitened) / 15.0 * singular_values(&covariance).ln().mean().unwrap().exp();
        assert_close(score(&path, Criterion::reml(), lambda), expected, 1e-10, lambda);
    }
}

#[test]
fn the_l_curve_score_is_minus_the_curvature() {
    let shaw = inverse::shaw(12);
    let y = shaw.a.dot(&shaw.x) + Random::new(8).vector::<f64>(12) * 0.01;
    let (problem, h) = (least_squares(&shaw.a), 1e-3);
    let path = LambdaPath::new(&problem, &y).unwrap();
    for lambda in [1e-6, 1e-3, 1.0] {
        let [before, here, after] = [-h, 0.0, h].map(|step: f64| {
            let x = exact::ridge(&shaw.a, &y, lambda * step.exp());
            array![norm(&residual(&problem, &y, &x)).ln(), norm(&x.rounded()).ln()]
        });
        let (slope, bend) = ((&after - &before) / (2.0 * h), (after + before - 2.0 * here) / (h * h));
        let curvature = (slope[0] * bend[1] - slope[1] * bend[0]) / norm(&slope).powi(3);
        assert_close(-score(&path, Criterion::l_curve(), lambda), curvature, 1e-4, lambda);
    }
}

#[test]
fn targets_are_met_or_the_end_is_reported() {
    let random = &mut Random::new(9);
    let (a, y) = (random.conditioned::<f64>(20, 6, 1e3), random.vector::<f64>(20));
    let problem = least_squares(&a);
    let path = LambdaPath::new(&problem, &y).unwrap();
    let wanted = norm(&residual(&problem, &y, &exact::ridge(&a, &y, 0.004)));
    assert_close(path.select(Criterion::discrepancy(wanted)).unwrap().lambda(), 0.004, 1e-9, "discrepancy");
    let wanted = 20.0 - annihilator(&problem, &Owned::Identity, 0.004).diag().sum().re;
    assert_close(path.select(Criterion::degrees_of_freedom(wanted)).unwrap().lambda(), 0.004, 1e-9, "trace");
    for (criterion, end) in [
        (Criterion::discrepancy(0.0), Optimum::LowerEnd),
        (Criterion::discrepancy(100.0), Optimum::UpperEnd),
        (Criterion::degrees_of_freedom(7.0), Optimum::LowerEnd),
        (Criterion::degrees_of_freedom(0.0), Optimum::UpperEnd),
    ] {
        assert_eq!(path.select(criterion).unwrap().optimum(), end);
    }
}

#[test]
fn flat_curves_are_reported() {
    let (identity, y) = (Array2::eye(5), array![1.0, -2.0, 0.5, 3.0, 1.0]);
    for criterion in [Criterion::gcv(), Criterion::reml(), Criterion::leave_one_out()] {
        for (a, y) in [(&identity, &y), (&identity, &Array1::zeros(5)), (&Array2::zeros((5, 2)), &y)] {
            let path = LambdaPath::new(&least_squares(a), y).unwrap();
            let selection = path.select(criterion.clone()).unwrap();
            assert_eq!(selection.optimum(), Optimum::Flat, "{criterion:?}");
            path.solve(selection.lambda()).unwrap();
        }
    }
}

#[test]
fn scores_at_and_near_zero() {
    let random = &mut Random::new(10);
    for (m, n) in [(12, 4), (6, 6), (5, 9)] {
        let (a, y) = (random.matrix::<f64>(m, n), random.vector::<f64>(m));
        let (problem, penalty) = (least_squares(&a), Owned::Identity);
        let path = LambdaPath::new(&problem, &y).unwrap();
        for lambda in [0.0, 1e-100, 1e-15] {
            let held_out =
                |fold: fn(usize) -> usize| refits(&problem, &penalty, &y, lambda, fold).mean().unwrap();
            for (criterion, expected) in [
                (Criterion::gcv(), gcv(&problem, &penalty, &y, lambda, 1.0)),
                (Criterion::leave_one_out(), held_out(|i| i)),
                (Criterion::grouped((0..m).map(|i| i % 2)), held_out(|i| i % 2)),
            ] {
                assert_close(
                    score(&path, criterion.clone(), lambda),
                    expected,
                    1e-9,
                    (m, n, lambda, criterion),
                );
            }
        }
    }
}

#[test]
fn noise_free_data_wants_no_regularisation() {
    let random = &mut Random::new(11);
    let (a, x) = ((random.matrix::<f64>(30, 5) * 4.0).round(), array![1.0, -2.0, 3.0, 4.0, 5.0]);
    let y = a.dot(&x);
    let path = LambdaPath::new(&least_squares(&a), &y).unwrap();
    for criterion in [
        Criterion::gcv(),
        Criterion::leave_one_out(),
        Criterion::k_fold(5),
        Criterion::reml(),
        Criterion::default(),
    ] {
        assert!((0.0..1e-9).contains(&score(&path, criterion.clone(), 1e-15)), "{criterion:?}");
        let lambda = path.select(criterion.clone()).unwrap().lambda();
        assert!(distance(path.solve(lambda).unwrap().x(), &x) < 1e-12, "{criterion:?}");
    }
    assert!(score(&path, Criterion::leave_one_out(), 1e-15) < 1e-24);
}

#[test]
fn the_global_minimum_is_found() {
    let (shaw, grid, mut with_two) = (inverse::shaw(32), Array1::logspace(10.0, -22.0, 2.0, 1500), 0);
    for seed in 0..25 {
        let y = shaw.a.dot(&shaw.x) + Random::new(seed).vector::<f64>(32) * 0.02;
        let path = LambdaPath::new(&least_squares(&shaw.a), &y).unwrap();
        for criterion in
            [Criterion::gcv(), Criterion::reml(), Criterion::leave_one_out(), Criterion::default()]
        {
            let scores = path.scores(criterion.clone(), &grid).unwrap();
            let best = path.select(criterion.clone()).unwrap().score();
            assert!(scores.iter().all(|&score| best <= score * (1.0 + 1e-9)), "{seed} {criterion:?}");
        }
        let scores = path.scores(Criterion::gcv(), &grid).unwrap().to_vec();
        with_two += usize::from(scores.windows(3).filter(|s| s[1] < s[0].min(s[2])).count() >= 2);
    }
    assert!(with_two >= 10, "{with_two} GCV curves have two minima");
}

#[test]
fn a_row_of_high_leverage_parts_gcv_from_leave_one_out() {
    let random = &mut Random::new(12);
    let (mut a, y) = (random.matrix::<f64>(15, 3), random.vector::<f64>(15));
    for size in [100.0, 1e4] {
        a[(0, 0)] = size;
        let problem = least_squares(&a);
        let path = LambdaPath::new(&problem, &y).unwrap();
        let expected = refits(&problem, &Owned::Identity, &y, 0.1, |i| i).mean().unwrap();
        assert_close(score(&path, Criterion::leave_one_out(), 0.1), expected, 1e-7, size);
        assert!(expected > 3.0 * score(&path, Criterion::gcv(), 0.1));
    }
}

#[test]
fn the_choice_follows_any_rescaling() {
    let random = &mut Random::new(13);
    for (m, n) in [(40, 12), (14, 18)] {
        let a = random.conditioned::<f64>(m, n, 1e3);
        let y = a.dot(&random.vector::<f64>(n)) + random.vector::<f64>(m) * 0.02;
        let w = random.vector::<f64>(m).abs() + 0.5;
        let choose = |of_a: f64, of_y: f64, of_w: f64, rule: usize| {
            let (a, w) = (&a * of_a, &w * of_w);
            let path = LambdaPath::new(&least_squares(&a).weights(&w), &(&y * of_y))?;
            path.select(all(0.2 * of_y * of_w.sqrt()).swap_remove(rule)).map(|selection| selection.lambda())
        };
        for rule in 0..10 {
            let lambda = choose(1.0, 1.0, 1.0, rule).unwrap();
            for (of_a, of_y, of_w) in
                [(3e140, 1.0, 1.0), (7e-141, 1e200, 1.0), (1.0, 3e-250, 5e-50), (1e200, 1.0, 3e-290)]
            {
                let found = choose(of_a, of_y, of_w, rule).unwrap();
                assert_close(found / of_a / of_w / of_a, lambda, 1e-4, (m, rule, of_a));
            }
            assert_eq!(choose(1e200, 1.0, 1.0, rule).unwrap_err().kind(), ErrorKind::OutOfRange);
        }
    }
}

#[test]
fn a_million_weighted_rows() {
    let (random, m) = (&mut Random::new(14), 1_000_000);
    let (a, w) = (random.matrix::<f64>(m, 5), random.vector::<f64>(m).abs() + 0.5);
    // The weights are the reciprocals of the variances, so every mean squared error is near 1.
    let y = a.dot(&array![1.0, -1.0, 1.0, -1.0, 1.0]) + random.vector::<f64>(m) / w.sqrt();
    let path = LambdaPath::new(&least_squares(&a).weights(&w).penalty(Penalty::identity()), &y).unwrap();
    for criterion in [Criterion::gcv(), Criterion::leave_one_out(), Criterion::k_fold(5)] {
        assert_close(path.select(criterion.clone()).unwrap().score(), 1.0, 0.005, criterion);
    }
}

#[test]
fn the_hilbert_example_of_the_gsl_manual() {
    let a = Array2::from_shape_fn((10, 8), |(i, j)| 1.0 / (i + j + 1) as f64);
    let y = Array1::from_shape_fn(10, |i| [1.0, -1.0][i % 2]);
    let path = LambdaPath::new(&least_squares(&a), &y).unwrap();
    for (root, residual, size) in [(7.11407e-7, 2.60386, 424507.0), (0.0, 2.15376, 2.92217e9)] {
        assert_close(path.residual_norm(root * root).unwrap(), residual, 3e-6, root);
        assert_close(path.penalty_norm(root * root).unwrap(), size, 3e-6, root);
    }
    assert_close(path.select(Criterion::l_curve()).unwrap().lambda().sqrt(), 6.9642e-7, 2e-5, "corner");
    assert_eq!(path.select(Criterion::gcv()).unwrap().optimum(), Optimum::UpperEnd);
}
