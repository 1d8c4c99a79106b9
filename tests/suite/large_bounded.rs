//! Bounds on problems that are too large for exact arithmetic. The answer must be that of the unbounded solver on the
//! unknowns that it leaves free, and the gradient must push the others outwards.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicUsize, Ordering};

use ndarray::linalg::kron;
use ndarray::{Array1, Array2, Axis};
use ndarray_tikhonov::*;

use crate::kronecker::{decays, short};
use crate::support::statistics::differences;
use crate::support::*;

/// For x ≥ 0 and the penalty Σ dⱼxⱼ².
#[track_caller]
fn assert_nonnegative_minimum(
    (a, d): (&Array2<f64>, &Array1<f64>),
    (y, lambda): (&Array1<f64>, f64),
    x: &Array1<f64>,
    tolerance: f64,
) {
    let free: Vec<usize> = (0..x.len()).filter(|&j| x[j] != 0.0).collect();
    let (part, own) = (a.select(Axis(1), &free), d.select(Axis(0), &free));
    let best = least_squares(&part).penalty(Penalty::diagonal(&own)).solve(y, lambda).unwrap().into_x();
    assert!(
        distance(&x.select(Axis(0), &free), &best) <= tolerance,
        "{:e}",
        distance(&x.select(Axis(0), &free), &best)
    );
    let pull = a.t().dot(&(y - part.dot(&best)));
    let slack = 1e-13 * norm(a) * norm(y);
    assert!(x.iter().zip(pull).all(|(&x, pull)| x > 0.0 || (x == 0.0 && pull <= slack)));
    assert!(free.len() < x.len());
}

fn peaks(n: usize) -> Array1<f64> {
    Array1::<f64>::linspace(0.0, 20.0, n).mapv(|t| (t.sin() - 0.5).max(0.0))
}

fn blur(m: usize, n: usize, width: f64) -> Array2<f64> {
    Array2::from_shape_fn((m, n), |(i, j)| {
        (-((i as f64 * n as f64 / m as f64 - j as f64) / width).powi(2)).exp()
    })
}

#[test]
fn wide_and_square_matrices_keep_twelve_digits() {
    let random = &mut Random::new(1);
    let cases = [
        (random.matrix(40, 1_500), 0.1),
        (decays(60, 900), 1e-3),
        (decays(60, 300), 1e-13),
        (blur(400, 350, 4.0), 1e-5),
        (random.matrix(30, 1_000), 0.0),
        (decays(40, 1_000), 0.0),
    ];
    for (a, lambda) in cases {
        let (y, d) = (
            a.dot(&peaks(a.ncols())) + random.vector::<f64>(a.nrows()) * 0.05,
            Array1::linspace(1.0, 9.0, a.ncols()),
        );
        let solution =
            Bounded::nonnegative(least_squares(&a).penalty(Penalty::diagonal(&d))).solve(&y, lambda).unwrap();
        assert_nonnegative_minimum((&a, &d), (&y, lambda), solution.x(), 2e-12);
        assert!(solution.error_estimate() <= 1e-12);
    }
}

/// Most unknowns end on their bound, so the iteration leaves out their columns.
#[cfg(feature = "sparse")]
#[test]
fn a_sparse_iteration_may_leave_out_the_held_unknowns() {
    let random = &mut Random::new(2);
    let a = random.matrix::<f64>(600, 900).mapv(|entry| if entry.abs() > 1.9 { entry.abs() } else { 0.0 });
    let y = a.dot(&peaks(900)) + random.vector::<f64>(600);
    let by_rows = sprs::CsMat::csr_from_dense(a.view(), 0.0);
    for sparse in [by_rows.to_csc(), by_rows] {
        for lambda in [1.0, 1e-3] {
            let solution = Bounded::nonnegative(least_squares(&sparse)).solve(&y, lambda).unwrap();
            assert_eq!(solution.method(), Method::ConjugateGradient);
            assert_nonnegative_minimum((&a, &Array1::ones(900)), (&y, lambda), solution.x(), 2e-12);
        }
        let model = Ridge::new(1.0).penalty(Penalty::difference(1)).nonnegative();
        let [found, dense] = [model.fit(&sparse, &y).unwrap(), model.fit(&a, &y).unwrap()];
        assert!(distance(found.coefficients(), dense.coefficients()) < 2e-12);
    }
}

#[test]
fn a_wide_matrix_beside_differences_keeps_twelve_digits() {
    let random = &mut Random::new(7);
    let n = 600;
    for (a, order, lambda) in [
        (decays(40, n), 1, 1e-2),
        (decays(40, n), 2, 1e3),
        (decays(40, n), 2, 1e-8),
        (random.matrix(30, n), 3, 1.0),
    ] {
        let y = a.dot(&peaks(n)) + random.vector::<f64>(a.nrows()) * 0.05;
        let problem = least_squares(&a).penalty(Penalty::difference(order));
        let x = Bounded::nonnegative(problem).solve(&y, lambda).unwrap().into_x();
        let free: Vec<usize> = (0..n).filter(|&j| x[j] > 0.0).collect();
        let l = differences(order, n);
        let [a_free, l_free] = [&a, &l].map(|matrix| matrix.select(Axis(1), &free));
        let on_free = least_squares(&a_free).penalty(Penalty::norm_of(&l_free));
        let best = Qr::new().solve(&on_free, &y, lambda).unwrap().into_x();
        assert!(free.len() < n && distance(&x.select(Axis(0), &free), &best) <= 2e-12, "{order}, {lambda:e}");
        let pull = a.t().dot(&(&y - a_free.dot(&best))) - lambda * l.t().dot(&l_free.dot(&best));
        let slack = 1e-13 * norm(&a) * norm(&y);
        assert!(
            x.iter().zip(pull).all(|(&x, pull)| x > 0.0 || (x == 0.0 && pull <= slack)),
            "{order}, {lambda:e}"
        );
    }
}

/// The fit is exact, so x changes only by O(λ) as λ falls. The triangle of order 21,000 would be refused.
#[test]
fn an_exact_fit_beside_differences_has_a_limit() {
    let random = &mut Random::new(12);
    let a = random.matrix::<f64>(12, 21_000);
    let y = random.vector::<f64>(12);
    let problem = Bounded::nonnegative(least_squares(&a).penalty(Penalty::difference(1)));
    let [near, limit] = [1e-6, 1e-13].map(|lambda| problem.solve(&y, lambda).unwrap());
    assert!(distance(limit.x(), near.x()) < 1e-8 && limit.x().iter().any(|&x| x == 0.0));
}

#[test]
fn an_exact_fit_at_a_negligible_lambda_needs_no_triangle() {
    let random = &mut Random::new(8);
    let (a, y) = (random.matrix::<f64>(30, 1_000), random.vector::<f64>(30));
    let solution = Bounded::nonnegative(least_squares(&a)).solve(&y, 1e-15).unwrap();
    assert_nonnegative_minimum((&a, &Array1::ones(1_000)), (&y, 1e-15), solution.x(), 2e-12);
    assert_eq!((solution.method(), solution.lambda()), (Method::DualNewton, 1e-15));
}

/// The last row is 10⁻¹³ of the others. It hardly shows in x at any λ that the dual method reaches, but it does at this one.
#[test]
fn a_weak_row_counts_at_a_negligible_lambda() {
    let random = &mut Random::new(9);
    let (mut a, mut y) = (random.matrix::<f64>(10, 300), random.vector::<f64>(10));
    a.row_mut(9).mapv_inplace(|entry| entry * 1e-13);
    y[9] = 1e-13;
    let x = Bounded::nonnegative(least_squares(&a)).solve(&y, 1e-18).unwrap().into_x();
    assert_nonnegative_minimum((&a, &Array1::ones(300)), (&y, 1e-18), &x, 2e-12);
}

#[test]
fn weights_a_prior_and_two_sided_bounds_on_a_wide_matrix() {
    let random = &mut Random::new(2);
    let (a, y, prior) =
        (random.matrix::<f64>(12, 130), random.vector::<f64>(12) * 30.0, random.vector::<f64>(130) / 9.0);
    let (weights, lower, upper) =
        (Array1::linspace(0.0, 3.0, 12), Array1::linspace(-0.4, 0.1, 130), Array1::linspace(0.1, 0.3, 130));
    let problem = least_squares(&a).weights(&weights).prior(&prior);
    let x = Bounded::new(problem.clone(), &lower, &upper).solve(&y, 0.01).unwrap().into_x();
    let penalty = crate::penalties::Owned::Identity;
    assert!(
        crate::bounded::assert_optimal((&problem, &penalty), (&lower, &upper), (&y, 0.01), &x, "wide") > 20
    );
}

#[test]
fn relaxometry_in_two_dimensions() {
    let (a, b) = (short(decays(12, 24)), short(decays(14, 20)));
    let (both, whole) = (Kronecker::new(&a, &b), kron(&a, &b));
    let y = whole.dot(&peaks(480)) + Random::new(3).vector::<f64>(168) * 0.05;
    for lambda in [0.3, 1e-2, 1e-6, 0.0] {
        let solution = Bounded::nonnegative(least_squares(&both)).solve(&y, lambda).unwrap();
        assert_nonnegative_minimum((&whole, &Array1::ones(480)), (&y, lambda), solution.x(), 2e-12);
        assert_close(solution.residual_norm(), norm(&(whole.dot(solution.x()) - &y)), 1e-9, lambda);
    }
}

#[test]
fn an_operator_takes_a_tolerance_a_start_and_a_callback() {
    let a = blur(600, 600, 3.0);
    let (y, unseen, ones) =
        (a.dot(&peaks(600)) + Random::new(4).vector::<f64>(600) * 0.05, operator(&a), Array1::ones(600));
    let problem = Bounded::nonnegative(least_squares(Operand::operator(&unseen)));
    let exact = problem.solve(&y, 0.01).unwrap();
    assert_nonnegative_minimum((&a, &ones), (&y, 0.01), exact.x(), 1e-10);

    let loose = problem.clone().tolerance(1e-3);
    let rough = loose.solve(&y, 0.01).unwrap();
    assert!(distance(rough.x(), exact.x()) <= rough.error_estimate() && rough.error_estimate() <= 1e-3);
    assert!(2 * rough.iterations() < exact.iterations());
    let outside = exact.x().mapv(|x| if x == 0.0 { -5.0 } else { x });
    assert_eq!(loose.warm_start(&outside).solve(&y, 0.01).unwrap().iterations(), 0);

    let calls = AtomicUsize::new(0);
    let watch = |progress: &Progress| {
        assert!(progress.x::<f64>().unwrap().iter().all(|&x| x >= 0.0));
        assert_eq!(calls.fetch_add(1, Ordering::Relaxed), progress.iteration());
        if progress.iteration() < 7 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    let stopped = problem.clone().callback(&watch).solve(&y, 0.01).unwrap();
    assert!(
        stopped.is_stopped()
            && calls.into_inner() == 8
            && distance(stopped.x(), exact.x()) <= stopped.error_estimate()
    );
    let error = problem.clone().max_iterations(5).solve(&y, 0.01).unwrap_err();
    assert_eq!(error.last_iterate::<f64>().unwrap().len(), 600);
    assert_invalid(problem.clone().tolerance(2.0).solve(&y, 0.01), "tolerance", "below 1");
    assert_invalid(problem.warm_start(y.slice(ndarray::s![..9])).solve(&y, 0.01), "warm_start", "length 9");
}

#[test]
fn a_factor_reports_its_start_and_its_answer() {
    let (a, y, seen) = (Array2::eye(2), ndarray::array![3.0, -4.0], std::sync::Mutex::new(Vec::new()));
    let watch = |progress: &Progress| {
        seen.lock().unwrap().push(progress.gradient_norm());
        ControlFlow::Continue(())
    };
    Bounded::nonnegative(least_squares(&a)).callback(&watch).solve(&y, 1.0).unwrap();
    assert_eq!(seen.into_inner().unwrap(), [3.0, 0.0]);
}

/// The array changes while the problem is still in scope, which a destructor would forbid.
#[test]
fn the_borrows_of_a_problem_end_at_its_last_use() {
    let mut a = Array2::<f64>::eye(2);
    let problem = Bounded::nonnegative(least_squares(&a));
    let x = problem.solve(&Array1::ones(2), 1.0).unwrap().into_x();
    a.row_mut(0).assign(&x);
    assert_eq!(a[(0, 1)], 0.5);
}

#[test]
fn the_tuned_error_is_near_that_of_the_best_lambda() {
    let (random, t) = (&mut Random::new(5), Array1::<f64>::linspace(0.0, 1.0, 100));
    let spikes = Array1::from_shape_fn(100, |j| f64::from(j % 23 == 9) * (1.0 + t[j]));
    let boxes = t.mapv(|t| f64::from((0.2..0.4).contains(&t) || (0.7..0.75).contains(&t)));
    let (a, truths) = (blur(100, 100, 2.0), [spikes, boxes, peaks(100)]);
    for (truth, noise) in truths.iter().flat_map(|truth| [3e-2, 1e-4].map(|noise| (truth, noise))) {
        let (unseen, mut ratio) = (operator(&a), 1.0);
        for operand in [Operand::from(&a), Operand::from(&a), Operand::operator(&unseen)] {
            let y = a.dot(truth) + random.vector::<f64>(100) * (noise * norm(&a.dot(truth)) / 10.0);
            let problem = Bounded::nonnegative(least_squares(operand));
            let error = |solution: Result<Solution<f64>>| distance(solution.unwrap().x(), truth);
            let best = (-20..4)
                .map(|e| error(problem.solve(&y, 10_f64.powf(f64::from(e) / 2.0))))
                .fold(1.0, f64::min);
            ratio *= (error(problem.solve_tuned(&y, Criterion::default())) / best).cbrt();
        }
        assert!(ratio <= 1.5, "{noise}: {ratio}");
    }
}

/// The fit is exact, so the gradient says nothing. The limit differs from the answer at λ by about λ/σ².
#[test]
fn the_least_norm_among_exact_fits() {
    let random = &mut Random::new(6);
    let (a, y) = (random.matrix::<f64>(20, 25_000), random.vector::<f64>(20));
    let problem = Bounded::nonnegative(least_squares(&a));
    let (x, near) = (problem.solve(&y, 0.0).unwrap().into_x(), problem.solve(&y, 1e-6).unwrap().into_x());
    assert!(distance(&x, &near) < 1e-9 && distance(&a.dot(&x), &y) < 1e-12);
    assert_nonnegative_minimum((&a, &Array1::ones(25_000)), (&y, 1e-6), &near, 2e-12);
}

#[test]
fn every_method_names_an_entry_that_is_not_finite() {
    for (shape, lambda) in
        [((9, 4), 1.0), ((300, 200), 1.0), ((5, 200), 1.0), ((5, 200), 0.0), ((5, 600), 1.0)]
    {
        let (mut a, y) = (Random::new(7).matrix::<f64>(shape.0, shape.1), Array1::ones(shape.0));
        a[(3, 2)] = f64::NAN;
        for penalty in [Penalty::identity(), Penalty::difference(1)] {
            let problem = Bounded::nonnegative(least_squares(&a).penalty(penalty));
            assert_invalid(problem.solve(&y, lambda), "a", "row 3, column 2");
            assert_invalid(
                problem.callback(&|_| ControlFlow::Continue(())).solve(&y, lambda),
                "a",
                "row 3, column 2",
            );
        }
    }
}
