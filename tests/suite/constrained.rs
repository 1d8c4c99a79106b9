//! Equality constraints, held to the Karush–Kuhn–Tucker conditions in exact arithmetic.

use ndarray::{Array1, Array2, Axis, array, concatenate, s, stack};
use ndarray_tikhonov::*;

use crate::extremes::seeds;
use crate::path::weights_of;
use crate::penalties::for_each_problem;
use crate::support::*;

/// The exact minimiser with Cx = d, for independent rows of C, and then the multipliers.
fn lagrange((hessian, right): (&Exact, &Exact), c: &Array2<f64>, d: &Array1<f64>) -> Array1<f64> {
    let (n, eye) = (c.ncols(), Array2::<f64>::eye(c.ncols() + c.nrows()));
    let [top, bottom] = [s![.., ..n], s![.., n..]].map(|part| Exact::new(&eye.slice(part)));
    let border = bottom.dot(&Exact::new(c)).dot(&top.adjoint());
    let matrix = top.dot(hessian).dot(&top.adjoint()).plus(1.0, &border).plus(1.0, &border.adjoint());
    matrix.solve(&top.dot(right).plus(1.0, &bottom.dot(&Exact::column(d)))).rounded().mapv(|z| z.re)
}

fn ridge_equations(a: &Array2<f64>, y: &Array1<f64>, lambda: f64) -> (Exact, Exact) {
    let (adjoint, shift) = (Exact::new(a).adjoint(), exact::shift(Exact::identity(a.ncols()), lambda));
    (adjoint.dot(&Exact::new(a)).plus(1.0, &shift), adjoint.dot(&Exact::column(y)))
}

/// With `is_nonnegative`, each zero of `x` is one more equality, whose multiplier must push outwards.
#[track_caller]
fn assert_optimal(
    equations: (&Exact, &Exact),
    (c, d): (&Array2<f64>, &Array1<f64>),
    is_nonnegative: bool,
    x: &Array1<f64>,
    tolerance: f64,
) {
    let held: Vec<usize> = (0..x.len()).filter(|&j| is_nonnegative && x[j] == 0.0).collect();
    let rows = concatenate![Axis(0), Array2::eye(x.len()).select(Axis(0), &held), c.view()];
    let best = lagrange(equations, &rows, &concatenate![Axis(0), Array1::zeros(held.len()), d.view()]);
    assert!(
        distance(x, &best.slice(s![..x.len()])) <= tolerance,
        "{:e}",
        distance(x, &best.slice(s![..x.len()]))
    );
    assert!(best.iter().skip(x.len()).take(held.len()).all(|&multiplier| multiplier <= 0.0));
    assert!(!is_nonnegative || x.iter().all(|&x| x >= 0.0));
}

#[test]
fn every_penalty_alone_and_with_bounds() {
    let random = &mut Random::new(1);
    let (c, d) = (stack![Axis(0), Array1::ones(7), Array1::linspace(0.0, 3.0, 7)], array![1.0, 1.4]);
    for m in [15, 5] {
        let (a, y) = (random.conditioned::<f64>(m, 7, 1e3), random.vector::<f64>(m));
        for_each_problem(random, &a, |problem, penalty, _| {
            let (a, w) = (Exact::new(&problem.matrix().as_dense().unwrap()), weights_of(problem));
            let (weighted, shift) = (a.scaled(|i| w[i]).adjoint(), exact::shift(penalty.exact(7), 0.01));
            let prior = Exact::column(&problem.get_prior().map_or(Array1::zeros(7), |x0| x0.to_owned()));
            let equations = (
                &weighted.dot(&a).plus(1.0, &shift),
                &weighted.dot(&Exact::column(&y)).plus(1.0, &shift.dot(&prior)),
            );
            let constrained = Constrained::new(problem.clone(), &c, &d);
            assert_optimal(equations, (&c, &d), false, constrained.solve(&y, 0.01).unwrap().x(), 1e-12);
            assert_optimal(
                equations,
                (&c, &d),
                true,
                constrained.nonnegative().solve(&y, 0.01).unwrap().x(),
                1e-12,
            );
        });
    }
}

#[test]
fn random_problems_in_uneven_units() {
    let mut answers = 0;
    for seed in seeds() {
        let random = &mut Random::new(seed);
        let (m, n, lambda) =
            (2 + random.index(10), 4 + random.index(5), 10_f64.powf(random.uniform(-12.0, 3.0)));
        let (p, decades) = (1 + random.index(3), [0.0, 2.0, 6.0][random.index(3)]);
        let units = Array1::from_shape_fn(n, |_| 10_f64.powf(decades * random.uniform(-1.0, 1.0)));
        let (a, y) = (random.conditioned::<f64>(m, n, 1e5) * &units, random.vector::<f64>(m));
        let c = random.matrix::<f64>(p, n) * 10_f64.powf(random.uniform(-30.0, 30.0));
        let (d, (hessian, right)) = (c.dot(&random.vector::<f64>(n).abs()), ridge_equations(&a, &y, lambda));
        let problem = Constrained::new(least_squares(&a), &c, &d);
        for (is_nonnegative, problem) in [(false, problem.clone()), (true, problem.nonnegative())] {
            match problem.solve(&y, lambda) {
                Ok(solution) => {
                    assert_optimal((&hessian, &right), (&c, &d), is_nonnegative, solution.x(), 1e-12)
                }
                Err(error) => {
                    assert!(matches!(error.kind(), ErrorKind::IllConditioned { .. }), "{seed}: {error}");
                    continue;
                }
            }
            answers += 1;
        }
    }
    assert!(answers > seeds().end * 19 / 10, "{answers} of {}", 2 * seeds().end);
}

#[test]
fn redundant_constraints_change_nothing() {
    let (a, y) = (Random::new(2).matrix::<f64>(9, 4), Random::new(3).vector::<f64>(9));
    let (c, d) = (array![[0.1, 0.2, 0.3, 0.4], [1.0, 0.0, 0.0, 0.0]], array![0.7, 0.3]);
    // The sums are rounded, and one row is zero.
    let mix = array![[1.0, 0.0], [0.0, 1.0], [0.3, 0.7], [1e9, 0.0], [0.0, 0.0], [1.0, -1.0]];
    let (more, others, (hessian, right)) = (mix.dot(&c), mix.dot(&d), ridge_equations(&a, &y, 0.1));
    let problem = Constrained::new(least_squares(&a), &more, &others);
    assert_optimal((&hessian, &right), (&c, &d), false, problem.solve(&y, 0.1).unwrap().x(), 1e-12);
    assert_optimal(
        (&hessian, &right),
        (&c, &d),
        true,
        problem.nonnegative().solve(&y, 0.1).unwrap().x(),
        1e-12,
    );

    let [a, more] = [a, more].map(|matrix| matrix.mapv(|value| value as f32));
    let [y, others] = [y, others].map(|vector| vector.mapv(|value| value as f32));
    let x = Constrained::new(least_squares(&a), &more, &others).solve(&y, 0.1).unwrap().x().mapv(f64::from);
    assert_optimal((&hessian, &right), (&c, &d), false, &x, 1e-6);
}

#[test]
fn contradictions_and_bad_arguments_are_named() {
    let (a, y) = (Random::new(4).matrix::<f64>(6, 3), Random::new(5).vector::<f64>(6));
    let solve = |c: Array2<f64>, d: Array1<f64>, is_nonnegative: bool| {
        let problem = Constrained::new(least_squares(&a), &c, &d);
        if is_nonnegative { problem.nonnegative() } else { problem }.solve(&y, 0.1)
    };
    for miss in [1.0, 1e-7] {
        assert_invalid(
            solve(array![[1.0, 1.0, 1.0], [2.0, 2.0, 2.0]], array![1.0, 2.0 + miss], false),
            "c",
            "contradict each other",
        );
        assert_invalid(solve(array![[1.0, 1.0, 1.0]], array![-miss], true), "c", "contradict the bounds");
        assert_invalid(
            solve(array![[1.0, 1.0, 0.0], [1.0, 1.0, 1.0]], array![1.0, 1.0 - miss], true),
            "c",
            "contradict the bounds",
        );
    }
    assert_invalid(solve(Array2::zeros((1, 3)), array![1.0], false), "c", "row 0 is zero");
    assert_invalid(solve(Array2::ones((1, 2)), array![1.0], false), "c", "2 columns");
    assert_invalid(solve(Array2::ones((1, 3)), array![1.0, 2.0], false), "d", "length 2");
    assert_invalid(solve(array![[1.0, f64::NAN, 0.0]], array![1.0], false), "c", "NaN");
    assert_invalid(solve(Array2::ones((1, 3)), array![f64::INFINITY], false), "d", "inf");
    // The last row is the sum of two that are nearly parallel.
    let nearly =
        array![[1.0, 1.0, 1.0], [1.0, 1.0, 1.0 + 2_f64.powi(-20)], [2.0, 2.0, 2.0 + 2_f64.powi(-20)]];
    assert!(solve(nearly.clone(), array![1.0, 1.0, 2.0], false).is_ok());
    assert_invalid(solve(nearly, array![1.0, 1.0, 2.001], false), "c", "contradict each other");
}

#[test]
fn constraints_that_decide_everything_or_nothing() {
    let (a, y, eye) = (Random::new(6).matrix::<f64>(2, 3), array![1.0, 2.0], Array2::eye(3));
    let solve = |c: &Array2<f64>, d: &Array1<f64>, lambda| {
        Constrained::new(least_squares(&a), c, d).solve(&y, lambda).unwrap().into_x()
    };
    assert!(distance(&solve(&eye, &array![1.0, 2.0, 3.0], 0.1), &array![1.0, 2.0, 3.0]) <= 1e-12);
    assert_eq!(solve(&eye, &Array1::zeros(3), 0.1), Array1::<f64>::zeros(3));
    for lambda in [0.1, 0.0] {
        assert!(
            exact::ridge(&a, &y, f64::max(lambda, 1e-40)).error_of(&solve(
                &Array2::zeros((0, 3)),
                &Array1::zeros(0),
                lambda
            )) <= 1e-12
        );
    }
    let (sum, zero) = (Array2::ones((1, 3)), array![0.0]);
    let x = Constrained::new(least_squares(&a), &sum, &zero).nonnegative().solve(&y, 0.1).unwrap().into_x();
    assert_eq!(x, Array1::<f64>::zeros(3));
}

#[test]
fn a_large_operator_and_its_entries_agree() {
    let (a, b) = (crate::kronecker::decays(20, 26), crate::kronecker::decays(16, 25));
    let (both, whole) = (Kronecker::new(&a, &b), ndarray::linalg::kron(&a, &b));
    let truth = Array1::<f64>::linspace(0.0, 20.0, 650).mapv(|t| (t.sin() - 0.5).max(0.0) / 70.0);
    let y = whole.dot(&truth) + Random::new(7).vector::<f64>(320) * 1e-3;
    let (c, d) =
        (Array2::from_shape_fn((2, 650), |(i, j)| f64::from(i == 0 || j == 649)), array![1.0, 0.002]);
    let problems =
        [Constrained::new(least_squares(&both), &c, &d), Constrained::new(least_squares(&whole), &c, &d)];
    for problems in [problems.clone(), problems.map(Constrained::nonnegative)] {
        let [found, expected] = problems.map(|problem| problem.solve(&y, 1.0).unwrap());
        assert!(
            distance(found.x(), expected.x()) <= found.error_estimate().max(1e-10)
                && found.error_estimate() < 1e-8
        );
        assert!(distance(&c.dot(expected.x()), &d) <= 1e-12);
        assert_close(found.residual_norm(), norm(&(whole.dot(expected.x()) - &y)), 1e-6, "residual");
    }
}

/// Fully constrained least squares, as in spectral unmixing. Many answers lie on an edge or a corner of the simplex.
#[test]
fn mixtures_without_a_penalty() {
    let random = &mut Random::new(8);
    let (a, (c, d)) = (random.matrix::<f64>(12, 4).abs(), (Array2::ones((1, 4)), array![1.0]));
    let y = a.dot(&random.matrix::<f64>(4, 60)) + random.matrix::<f64>(12, 60) * 0.1;
    let x = Constrained::new(least_squares(&a), &c, &d).nonnegative().solve(&y, 0.0).unwrap().into_x();
    for (x, y) in x.columns().into_iter().zip(y.columns()) {
        let (hessian, right) = ridge_equations(&a, &y.to_owned(), 0.0);
        assert_optimal((&hessian, &right), (&c, &d), true, &x.to_owned(), 1e-12);
    }
    let pure = Constrained::new(least_squares(&a), &c, &d).nonnegative().solve(&a, 0.0).unwrap().into_x();
    assert!(gap(&pure, &Array2::eye(4)) <= 1e-12);
}

/// The sum is nearly the strongest direction of A, so the rounding of d moves x far along the weak ones.
#[test]
fn an_equality_that_rounding_would_magnify_is_met_or_is_an_error() {
    let random = &mut Random::new(12);
    let (total, sum) = (Array2::ones((1, 6)), array![1.0]);
    for level in [1e1, 1e3, 1e5, 1e7, 1e8, 1e9] {
        let (mut a, y) = (random.matrix::<f64>(6, 6) * 1e-3 + level, random.vector::<f64>(6));
        a.diag_mut().mapv_inplace(|entry| entry + 1e-3);
        let exact = Exact::new(&a);
        // A huge weight on the constraint stands for it.
        let on_total = Exact::new(&total).adjoint().scaled(|_| 1e200);
        let normal = exact
            .adjoint()
            .dot(&exact)
            .plus(1e-3, &Exact::identity(6))
            .plus(1.0, &on_total.dot(&Exact::new(&total)));
        let expected = normal.solve(&exact.adjoint().dot(&Exact::column(&y)).plus(1.0, &on_total));
        let found = Constrained::new(least_squares(&a), &total, &sum).solve(&y, 1e-3);
        assert!(assert_accurate_or_refused(found, &expected, level) || level > 1e5);
    }
}

#[test]
fn nearly_dependent_rows_give_the_answer_for_the_stored_numbers() {
    let random = &mut Random::new(13);
    for condition in [1e3, 1e6, 1e8, 1e10] {
        for m in [14, 5] {
            let (a, y) = (random.conditioned::<f64>(m, 9, 1e3), random.vector::<f64>(m));
            let c = random.conditioned::<f64>(4, 9, condition);
            let d = c.dot(&random.vector::<f64>(9).abs());
            let (hessian, right) = ridge_equations(&a, &y, 1e-3);
            let check = |problem: Constrained<f64>| {
                assert_optimal(
                    (&hessian, &right),
                    (&c, &d),
                    false,
                    problem.solve(&y, 1e-3).unwrap().x(),
                    1e-12,
                );
                assert_optimal(
                    (&hessian, &right),
                    (&c, &d),
                    true,
                    problem.nonnegative().solve(&y, 1e-3).unwrap().x(),
                    1e-12,
                );
            };
            check(Constrained::new(least_squares(&a), &c, &d));
            #[cfg(feature = "sparse")]
            check(Constrained::new(
                least_squares(&crate::sparse::compressed(&a)[0]),
                &crate::sparse::compressed(&c)[1],
                &d,
            ));
        }
    }
}

#[test]
fn moments_over_the_years() {
    let c = Array2::from_shape_fn((3, 20), |(power, j)| (2000.0 + j as f64).powi(power as i32));
    let d = array![1.0, 2010.0, 2010.0 * 2010.0 + 20.0];
    let (a, y) = (Array2::eye(20), Random::new(14).vector::<f64>(20) * 0.05 + 0.05);
    let (hessian, right) = ridge_equations(&a, &y, 0.0);
    let problem = Constrained::new(least_squares(&a), &c, &d);
    assert_optimal((&hessian, &right), (&c, &d), false, problem.solve(&y, 0.0).unwrap().x(), 1e-12);
    assert_optimal(
        (&hessian, &right),
        (&c, &d),
        true,
        problem.nonnegative().solve(&y, 0.0).unwrap().x(),
        1e-12,
    );
}

#[cfg(feature = "sparse")]
mod sparse {
    use sprs::{CsMat, TriMat};

    use super::*;

    fn matrix(shape: (usize, usize), entries: impl IntoIterator<Item = (usize, usize, f64)>) -> CsMat<f64> {
        let mut triplets = TriMat::new(shape);
        entries.into_iter().for_each(|(i, j, value)| triplets.add_triplet(i, j, value));
        triplets.to_csr()
    }

    /// The answer is the least-squares line. y is a line plus the transpose of C times integers, which no line sees.
    #[test]
    fn zero_second_differences_give_a_line() {
        for n in [200, 20_000] {
            let c =
                matrix((n - 2, n), (0..n - 2).flat_map(|i| [(i, i, 1.0), (i, i + 1, -2.0), (i, i + 2, 1.0)]));
            let line = Array1::from_shape_fn(n, |j| 3.0 + j as f64 / 64.0);
            let y = &line + &(&c.transpose_view() * &Array1::from_shape_fn(n - 2, |i| (i * i % 17) as f64));
            let (a, d) = (CsMat::eye(n), Array1::zeros(n - 2));
            let x = Constrained::new(least_squares(&a), &c, &d).solve(&y, 1.0).unwrap().into_x();
            assert!(distance(&x, &(line / 2.0)) <= 1e-12, "{n}");
        }
    }

    #[test]
    fn a_weak_row_among_thousands_is_met_or_is_an_error() {
        let (n, p) = (6003, 3000);
        let a = CsMat::eye(n);
        for (weak, pull) in [
            (1e-3, 1.0),
            (1e-6, 1.0),
            (1e-10, 1.0),
            (1e-10, 1e-7),
            (1e-12, 1.0),
            (1e-12, 1e-7),
            (1e-13, 1e-7),
        ] {
            let y = Array1::from_shape_fn(n, |j| if j == 1 { pull } else { 1.0 });
            let pairs = (2..p).flat_map(|i| [(i, 2 * i, 1.0), (i, 2 * i + 1, 1.0)]);
            let c = matrix((p, n), [(0, 0, 1.0), (1, 0, 1.0), (1, 1, weak)].into_iter().chain(pairs));
            let d = Array1::from_shape_fn(p, |i| if i < 2 { 1.0 } else { 2.0 });
            match Constrained::new(least_squares(&a), &c, &d).solve(&y, 0.0) {
                Ok(found) => {
                    assert!(distance(found.x(), &Array1::from_shape_fn(n, |j| f64::from(j != 1))) <= 1e-12)
                }
                Err(error) => {
                    assert!(weak < 1e-10 && error.to_string().contains("nearly dependent"), "{weak}: {error}")
                }
            }
        }
    }

    /// The flow into each node of a ring equals the flow out, so one equality repeats the others and x is the mean of y.
    #[test]
    fn thousands_of_rows_of_which_one_is_redundant() {
        let n = 4000;
        let c = matrix((n, n), (0..n).flat_map(|i| [(i, i, 1.0), (i, (i + 1) % n, -1.0)]));
        let (a, y, d) = (CsMat::eye(n), Array1::from_shape_fn(n, |i| (i % 5) as f64), Array1::zeros(n));
        let x = Constrained::new(least_squares(&a), &c, &d).solve(&y, 0.0).unwrap().into_x();
        assert!(distance(&x, &Array1::from_elem(n, 2.0)) <= 1e-12);
    }

    /// The answer is planted, in integers. A blurs in whole numbers, and the prior makes the gradient a multiple of the row of
    /// ones, plus a push on each bound that holds. At this size, only a method of about linear cost ends.
    #[test]
    fn a_long_blur_with_bounds_and_a_sum() {
        let n = 20_000;
        let taps = [1.0, 8.0, 28.0, 56.0, 70.0, 56.0, 28.0, 8.0, 1.0];
        let band = |i: usize| (i.saturating_sub(4)..n.min(i + 5)).map(move |j| (i, j, taps[j + 4 - i]));
        let a = matrix((n, n), (0..n).flat_map(band));
        let x = Array1::from_shape_fn(n, |j| (20.0 * (j as f64 / 9.0).sin() - 6.0).round().max(0.0));
        let (y, lambda) = (&a * &x, 0.25);
        let pushes = Array1::from_shape_fn(n, |j| f64::from(x[j] == 0.0) * (1 + j % 3) as f64);
        let (c, d) = (Array2::ones((1, n)), array![x.sum()]);
        let solve_with = |prior: Array1<f64>, has_sum: bool, has_bounds: bool| {
            let problem = least_squares(&a).prior(&prior);
            let found = match (has_sum, has_bounds) {
                (false, _) => Bounded::nonnegative(problem).solve(&y, lambda),
                (true, false) => Constrained::new(problem, &c, &d).solve(&y, lambda),
                (true, true) => Constrained::new(problem, &c, &d).nonnegative().solve(&y, lambda),
            };
            assert!(distance(found.unwrap().x(), &x) <= 1e-12, "{has_sum}, {has_bounds}");
        };
        solve_with(&x - &pushes, false, true);
        solve_with(&x + 7.0, true, false);
        solve_with(&x - &pushes + 7.0, true, true);
    }
}

/// A stiff beam on a floor. At this size no dense factor could stand in for the banded ones.
#[cfg(feature = "sparse")]
#[test]
fn a_sum_and_bounds_under_a_stiff_penalty() {
    let n = 21_000;
    let identity = sprs::CsMat::<f64>::eye(n);
    let y = Array1::from_shape_fn(n, |i| (i as f64 / 1e3).sin());
    let c = Array2::ones((1, n));
    let d = array![0.2 * n as f64];
    let watch = |_: &Progress<'_>| std::ops::ControlFlow::Continue(());
    for lambda in [1e6, 1e10, 1e12] {
        let problem = LeastSquares::new(&identity).penalty(Penalty::difference(2));
        let x = Constrained::new(problem, &c, &d)
            .nonnegative()
            .callback(&watch)
            .solve(&y, lambda)
            .unwrap()
            .into_x();
        assert_close(x.sum(), d[0], 1e-12, lambda);
        // The gradient is the same for every free unknown, and no less for those on the floor.
        let gradient = &x - &y + planted::difference_pull(&x, 2, 1, n) * lambda;
        let multiplier = gradient.dot(&x) / x.sum();
        let rounding = 1e-12 + 64.0 * f64::EPSILON * lambda;
        let is_optimal = |(&x, &slope): (&f64, &f64)| {
            if x == 0.0 {
                slope >= multiplier - rounding
            } else {
                x > 0.0 && (slope - multiplier).abs() <= rounding
            }
        };
        assert!(x.iter().any(|&x| x == 0.0) && x.iter().zip(&gradient).all(is_optimal), "{lambda}");
    }
}
