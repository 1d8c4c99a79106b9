//! λ and x in one call: each road beside the path of the whole matrix.

use ndarray::{Array1, Array2, Axis, array, s};
use ndarray_tikhonov::*;

use crate::support::inverse::{self, Inverse};
use crate::support::statistics::differences;
use crate::support::*;

fn noisy<T: Element>(random: &mut Random, clean: Array1<T>, level: f64) -> Array1<T> {
    let noise = random.vector::<T>(clean.len());
    let size = T::of(level * norm(&clean) / norm(&noise));
    clean + noise.mapv(|entry| entry * size)
}

/// `copies` of a matrix along the diagonal. It has the matrix's spectrum, and is too large to decompose.
fn repeated(a: &Array2<f64>, copies: usize) -> impl LinearOperator<f64> + use<> {
    let times = |a: Array2<f64>| {
        move |x: ndarray::ArrayView1<f64>, mut out: ndarray::ArrayViewMut1<f64>| {
            out.assign(&x.to_shape((copies, a.ncols())).unwrap().dot(&a.t()).flatten());
            Ok(())
        }
    };
    FnOperator::new((copies * a.nrows(), copies * a.ncols()), times(a.clone()), times(a.t().to_owned()))
}

/// The columns of `y`, one below the other.
fn stacked(y: &Array2<f64>) -> Array1<f64> {
    y.t().iter().copied().collect()
}

fn assert_within(found: f64, expected: f64, factor: f64, case: impl std::fmt::Debug) {
    assert!((found / expected).ln().abs() <= factor.ln(), "{case:?}: {found:e}, not {expected:e}");
}

#[test]
fn a_small_problem_gets_the_choice_of_its_path() {
    fn check<T: Element>() {
        let random = &mut Random::new(1);
        for (m, n) in [(40, 25), (25, 40)] {
            let (a, l) = (random.conditioned::<T>(m, n, 1e3), random.conditioned::<T>(n, n, 3.0));
            let x = random.vector(n);
            let (y, free, free_l) = (noisy(random, a.dot(&x), 0.05), operator(&a), operator(&l));
            let path = LambdaPath::new(&least_squares(&a).penalty(Penalty::norm_of(&l)), &y).unwrap();
            for criterion in
                [Criterion::default(), Criterion::reml(), Criterion::leave_one_out(), Criterion::k_fold(4)]
            {
                let best = path.select(criterion.clone()).unwrap();
                for (a, l) in
                    [((&a).into(), (&l).into()), (Operand::operator(&free), Operand::operator(&free_l))]
                {
                    let found = least_squares(a)
                        .penalty(Penalty::norm_of(l))
                        .solve_tuned(&y, criterion.clone())
                        .unwrap();
                    assert_eq!(found.selection().unwrap().optimum(), best.optimum());
                    assert_close(found.selection().unwrap().score(), best.score(), 1e-6, &criterion);
                    assert!(distance(found.x(), path.solve(found.lambda()).unwrap().x()) <= 1e-6);
                }
            }
        }
    }
    check::<f64>();
    check::<num_complex::Complex32>();
    assert!(least_squares(&Array2::<f64>::eye(1)).solve(&array![1.0], 1.0).unwrap().selection().is_none());
}

#[test]
fn a_large_operator_gets_nearly_the_choice_of_its_blocks() {
    let (random, copies) = (&mut Random::new(2), 40);
    let Inverse { a, x, .. } = inverse::others(40).swap_remove(21);
    let mut y = Array2::zeros((40, copies));
    y.columns_mut().into_iter().for_each(|mut y| y.assign(&noisy(random, a.dot(&x), 0.01)));
    let (l, large, long) = (differences(1, 40), repeated(&a, copies), stacked(&y));
    let (m, noise) = (l.t().dot(&l), 0.01 * norm(&y));
    let (large_l, large_m) = (repeated(&l, copies), repeated(&m, copies));
    for (small, penalty) in [
        (Penalty::identity(), Penalty::identity()),
        (Penalty::norm_of(&l), Penalty::norm_of(Operand::operator(&large_l))),
        (Penalty::norm_of(&l), Penalty::quadratic(Operand::operator(&large_m))),
    ] {
        let path = LambdaPath::new(&least_squares(&a).penalty(small), &y).unwrap();
        let problem = least_squares(Operand::operator(&large)).penalty(penalty);
        for (criterion, factor) in [
            (Criterion::gcv(), 1.5),
            (Criterion::reml(), 1.2),
            (Criterion::discrepancy(noise), 1.01),
            (Criterion::l_curve(), 1.2),
        ] {
            let found = problem.solve_tuned(&long, criterion.clone()).unwrap();
            assert_within(
                found.lambda(),
                path.select(criterion.clone()).unwrap().lambda(),
                factor,
                &criterion,
            );
            assert!(distance(found.x(), &stacked(path.solve(found.lambda()).unwrap().x())) <= 1e-9);
        }
        let error =
            |lambda: f64| norm(&(path.solve(lambda).unwrap().into_x() - x.view().insert_axis(Axis(1))));
        let best = Array1::logspace(10.0, -9.0, 0.0, 46).mapv(error).fold(f64::MAX, |a, &b| b.min(a));
        assert_within(
            error(problem.solve_tuned(&long, Criterion::default()).unwrap().lambda()),
            best,
            1.2,
            "default",
        );
    }

    // Two targets share a λ, and a prior only moves x.
    let (problem, prior) = (least_squares(Operand::operator(&large)), random.vector::<f64>(40 * copies));
    let mut moved = Array1::zeros(40 * copies);
    large.apply(prior.view(), moved.view_mut()).unwrap();
    let both = ndarray::stack![Axis(1), &long + &moved, 3.0 * &long + &moved];
    for criterion in [Criterion::default(), Criterion::gcv()] {
        let (one, two) = (
            problem.solve_tuned(&long, criterion.clone()).unwrap(),
            problem.clone().prior(&prior).solve_tuned(&both, criterion).unwrap(),
        );
        // The solves behind a choice are rough, so it is the error at λ that agrees, and not λ to many digits.
        let error = |lambda: f64| {
            distance(
                problem.solve(&long, lambda).unwrap().x(),
                &Array1::from_shape_fn(40 * copies, |j| x[j % 40]),
            )
        };
        assert_within(error(two.lambda()), error(one.lambda()), 1.02, "two targets");
        assert!(
            distance(&(&two.x().column(0) - &prior), problem.solve(&long, two.lambda()).unwrap().x()) <= 1e-8
        );
    }
}

#[test]
fn a_large_kernel_gets_nearly_the_choice_of_its_blocks() {
    let (random, copies) = (&mut Random::new(3), 40);
    let a = Array2::from_shape_fn((40, 40), |(i, j)| 1e5 * (-(i.abs_diff(j).pow(2) as f64) / 30.0).exp());
    let y = a.dot(&random.matrix::<f64>(40, copies)) + 3e4 * random.matrix::<f64>(40, copies);
    let l = 0.01 * (Array2::<f64>::eye(40) + 0.3 * differences(1, 40).t().dot(&differences(1, 40)));
    let (large, large_l) = (repeated(&a, copies), repeated(&l, copies));
    let free = system(Operand::operator(&large));
    for (small, problem) in
        [(system(&a), free.clone()), (system(&a).by(&l), free.by(Operand::operator(&large_l)))]
    {
        let path = LambdaPath::new(&small, &y).unwrap();
        let noise = path.residual_norm(1e4).unwrap();
        for (criterion, factor) in
            [(Criterion::gcv(), 1.5), (Criterion::reml(), 1.2), (Criterion::discrepancy(noise), 1.02)]
        {
            let found = problem.solve_tuned(&stacked(&y), criterion.clone()).unwrap();
            assert_within(
                found.lambda(),
                path.select(criterion.clone()).unwrap().lambda(),
                factor,
                &criterion,
            );
            assert!(distance(found.x(), &stacked(path.solve(found.lambda()).unwrap().x())) <= 1e-9);
        }
    }
    let saddle = repeated(&(&a - 1e4 * Array2::<f64>::eye(40)), copies);
    let error = system(Operand::operator(&saddle)).solve_tuned(&stacked(&y), Criterion::gcv()).unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::NotPositiveDefinite { .. }), "{error}");
}

#[test]
fn exact_data_and_no_data_on_a_large_operator() {
    let random = &mut Random::new(4);
    for (m, n) in [(30, 30), (50, 30), (1, 1)] {
        let (large, x) = (repeated(&random.conditioned(m, n, 30.0), 1500 / n), random.vector::<f64>(1500));
        let (problem, mut y) = (least_squares(Operand::operator(&large)), Array1::zeros(m * 1500 / n));
        assert_eq!(norm(problem.solve_tuned(&y, Criterion::default()).unwrap().x()), 0.0);
        large.apply(x.view(), y.view_mut()).unwrap();
        assert!(distance(problem.solve_tuned(&y, Criterion::default()).unwrap().x(), &x) < 1e-8, "{m}");
    }
    let (zero, y) = (repeated(&Array2::zeros((30, 30)), 50), random.vector::<f64>(1500));
    assert_eq!(
        norm(least_squares(Operand::operator(&zero)).solve_tuned(&y, Criterion::default()).unwrap().x()),
        0.0
    );
}

#[test]
fn a_criterion_that_is_out_of_reach_names_one_that_works() {
    let (large, y) = (repeated(&Random::new(5).matrix(10, 10), 500), Random::new(6).vector::<f64>(5000));
    let problem = least_squares(Operand::operator(&large));
    assert_invalid(
        problem.solve_tuned(&y, Criterion::leave_one_out()),
        "criterion",
        "use `Criterion::gcv()`",
    );
    problem.solve_tuned(&y, Criterion::gcv()).unwrap();
    assert_invalid(problem.solve_tuned(&y.slice(s![1..]), Criterion::gcv()), "y", "length");
    assert_invalid(problem.solve_tuned(&(y / 0.0), Criterion::gcv()), "y", "finite");
}

#[test]
fn the_plain_solve_takes_an_operator() {
    let random = &mut Random::new(7);
    let (a, y) = (random.conditioned::<f64>(60, 60, 1e10), random.vector::<f64>(60));
    let (free, m) = (operator(&a), a.t().dot(&a) + Array2::<f64>::eye(60));
    let free_m = operator(&m);
    // At the second λ no iteration converges, and A is not symmetric, so its entries are used.
    for lambda in [0.1, 1e-18] {
        let found = least_squares(Operand::operator(&free)).solve(&y, lambda).unwrap();
        assert!(exact::ridge(&a, &y, lambda).error_of(found.x()) <= 1e-10_f64.max(found.error_estimate()));
        let found = Auto::new()
            .factor(&system(Operand::operator(&free)), 1.0)
            .unwrap()
            .with_lambda(lambda)
            .unwrap()
            .solve(&y)
            .unwrap();
        assert!(exact::shifted(&a, &Array2::eye(60), &y, lambda).error_of(found.x()) <= 1e-12);
    }
    let found =
        least_squares(&a).penalty(Penalty::quadratic(Operand::operator(&free_m))).solve(&y, 0.1).unwrap();
    assert!(
        distance(found.x(), least_squares(&a).penalty(Penalty::quadratic(&m)).solve(&y, 0.1).unwrap().x())
            <= 1e-10
    );
    assert_eq!(system(Operand::operator(&free_m)).solve(&y, 0.1).unwrap().method(), Method::Minres);
}

#[test]
fn bounds_on_a_large_operator() {
    let (random, copies) = (&mut Random::new(8), 120);
    let Inverse { a, x, .. } = inverse::others(40).swap_remove(1);
    let y = a.dot(&x).insert_axis(Axis(1)) + 1e-3 * random.matrix::<f64>(40, copies);
    let (lower, l) =
        (Array1::from_shape_fn(40, |j| [-0.2, 0.0, f64::NEG_INFINITY, 0.1][j % 4]), differences(2, 40));
    let upper = Array1::from_shape_fn(40, |j| [0.9, f64::INFINITY, 0.5, 0.1, 2.0][j % 5]);
    let (large, large_l) = (repeated(&a, copies), repeated(&l, copies));
    let [low, high] = [&lower, &upper].map(|bound| Array1::from_shape_fn(40 * copies, |j| bound[j % 40]));
    for (small, penalty) in [
        (Penalty::identity(), Penalty::identity()),
        (Penalty::norm_of(&l), Penalty::norm_of(Operand::operator(&large_l))),
    ] {
        let problem = Bounded::new(least_squares(Operand::operator(&large)).penalty(penalty), &low, &high);
        let found = problem.solve_tuned(&stacked(&y), Criterion::default()).unwrap();
        let expected = stacked(
            Bounded::new(least_squares(&a).penalty(small), &lower, &upper)
                .solve(&y, found.lambda())
                .unwrap()
                .x(),
        );
        assert!(distance(found.x(), &expected) <= 1e-10);
        assert!((0..low.len()).all(|j| (found.x()[j] == low[j]) == (expected[j] == low[j])));
    }
}

#[test]
fn the_discrepancy_is_met_within_the_bounds() {
    let Inverse { a, x, .. } = inverse::classical(40).swap_remove(1);
    let y = noisy(&mut Random::new(9), a.dot(&x), 0.02);
    let (problem, noise) = (Bounded::nonnegative(least_squares(&a)), norm(&(&y - a.dot(&x))));
    let found = problem.solve_tuned(&y, Criterion::discrepancy(noise)).unwrap();
    assert_close(norm(&(a.dot(found.x()) - &y)), noise, 1e-6, "residual");
    assert_eq!(found.selection().unwrap().optimum(), Optimum::Interior);
    let unreachable = problem.solve_tuned(&y, Criterion::discrepancy(noise / 10.0)).unwrap();
    assert_eq!(unreachable.selection().unwrap().optimum(), Optimum::LowerEnd);
}

#[cfg(feature = "sparse")]
#[test]
fn tomography_is_near_its_best_lambda() {
    let (a, x) = (tomography::projector(128, 90), tomography::phantom(128));
    let y = noisy(&mut Random::new(10), &a * &x, 0.01);
    let problem = least_squares(&a).penalty(Penalty::grid_difference(1, (128, 128)));
    let found = problem.solve_tuned(&y, Criterion::default()).unwrap();
    let error = |factor: f64| {
        distance(Lsmr::new().tolerance(1e-3).solve(&problem, &y, factor * found.lambda()).unwrap().x(), &x)
    };
    let errors = [0.3, 1.0, 3.0].map(error);
    println!("tomography: {errors:?}");
    // The error has one valley, and is so flat there that its least is within 2% of this.
    assert!(errors[1] < errors[0].min(errors[2]));
}

#[cfg(feature = "sparse")]
#[test]
fn a_long_series_is_smoothed_by_sparse_factors() {
    let (a, x) = (sprs::CsMat::<f64>::eye(20_000), Array1::linspace(0.0_f64, 30.0, 20_000).sin());
    let y = noisy(&mut Random::new(11), x.clone(), 0.2);
    let problem = least_squares(&a).penalty(Penalty::difference(2));
    let error = |lambda: f64| distance(problem.solve(&y, lambda).unwrap().x(), &x);
    let best = Array1::logspace(10.0, 6.0, 11.0, 11).mapv(error).fold(f64::MAX, |a, &b| b.min(a));
    for criterion in [Criterion::default(), Criterion::gcv()] {
        let found = problem.solve_tuned(&y, criterion.clone()).unwrap();
        assert_eq!(found.method(), Method::Qr);
        assert_within(distance(found.x(), &x), best, 1.2, criterion);
    }
}

/// Weights, a prior and each element type, on both roads of a large sparse problem.
#[cfg(feature = "sparse")]
#[test]
fn a_large_sparse_problem_takes_every_argument() {
    fn check<T: Element>() {
        let (random, n) = (&mut Random::new(12), 3000);
        let a = sprs::CsMat::new((n, n), (0..=n).collect(), (0..n).collect(), vec![T::of(2e3); n]);
        let weights = Array1::from_shape_fn(n, |i| T::Real::of(f64::from(i % 10 != 3) * 4.0));
        let prior = random.vector::<T>(n);
        for (waves, method) in [(1500.0, Method::Lsmr), (10.0, Method::Qr)] {
            let wave = Array1::linspace(0.0_f64, waves, n).sin().mapv(T::of);
            let y = (noisy(random, wave.clone(), 0.3) + &prior).mapv(|y| y * T::of(2e3));
            let problem = least_squares(&a).weights(&weights).prior(&prior).penalty(Penalty::difference(2));
            let error = |x: Array1<T>| distance(&(x - &prior), &wave);
            let best = Array1::logspace(10.0, 6.0, 16.0, 21)
                .mapv(|lambda| error(problem.solve(&y, lambda).unwrap().into_x()));
            let found = problem.solve_tuned(&y, Criterion::default()).unwrap();
            assert_eq!(found.method(), method);
            assert_within(error(found.into_x()), best.fold(f64::MAX, |a, &b| b.min(a)), 1.2, waves);
        }
    }
    check::<f64>();
    check::<num_complex::Complex32>();
}

/// With the same folds in each block, the blocks are the targets of one small problem.
#[test]
fn folds_on_a_large_operator() {
    let (random, copies) = (&mut Random::new(21), 420);
    let a = random.conditioned::<f64>(16, 10, 30.0);
    let y = a.dot(&random.matrix::<f64>(10, copies)) + 0.1 * random.matrix::<f64>(16, copies);
    let folds = |rows: usize| Criterion::grouped((0..rows).map(|i| i % 4));
    let path = LambdaPath::new(&least_squares(&a), &y).unwrap();
    let large = repeated(&a, copies);
    let found =
        least_squares(Operand::operator(&large)).solve_tuned(&stacked(&y), folds(16 * copies)).unwrap();
    let score = path.scores(folds(16), &array![found.lambda()]).unwrap()[0];
    assert_close(found.selection().unwrap().score(), score, 1e-3, "score");
    assert_close(score, path.select(folds(16)).unwrap().score(), 1e-2, "minimum");
}
