//! The accuracy promise for ridge regression, against the exact solution.

use ndarray::{Array1, Array2, ShapeBuilder, array, s};
use ndarray_tikhonov::{Auto, Method, Solver, tikhonov_solve};
use num_complex::Complex64;

use crate::support::*;

/// y = Ax + `noise`·e.
fn target<T: Element>(random: &mut Random, a: &Array2<T>, noise: f64) -> Array1<T> {
    a.dot(&random.vector::<T>(a.ncols())) + random.vector::<T>(a.nrows()).mapv(|e| e * T::of(noise))
}

#[test]
fn twelve_digits_up_to_condition_1e13() {
    let random = &mut Random::new(1);
    for (m, n) in [(200, 30), (30, 200), (16, 16)] {
        for condition in [1.0, 1e2, 1e4, 1e5, 1e6, 1e7, 1e8, 1e10, 1e12, 1e13] {
            let a = random.conditioned::<f64>(m, n, condition);
            for (noise, lambda) in
                [(0.0, condition.powi(-2)), (1e-6, 0.0), (1.0, condition.powi(-2)), (1e6, 0.0)]
            {
                let y = target(random, &a, noise);
                let (expected, case) = (exact::ridge(&a, &y, lambda), (m, n, condition, noise));
                assert_accurate(least_squares(&a).solve(&y, lambda), &expected, case);
                assert!(expected.error_of(&tikhonov_solve(&a, &y, lambda).unwrap()) <= 1e-12, "{case:?}");
            }
        }
    }
}

#[test]
fn badly_scaled_columns_cost_nothing() {
    let random = &mut Random::new(2);
    for (condition, span) in [(1.0, 1e12), (1e3, 1e40), (1e7, 1e12), (1e12, 1e6), (1e12, 1e30)] {
        for (noise, lambda) in [(0.0, 0.0), (1.0, 0.0), (1.0, 1e-30), (1e-3, 1e-6)] {
            let mut a = random.conditioned::<f64>(60, 10, condition);
            let y = target(random, &a, noise);
            a *= &random::falling(10, span);
            let case = (condition, span, noise, lambda);
            assert_accurate(least_squares(&a).solve(&y, lambda), &exact::ridge(&a, &y, lambda), case);
        }
    }
}

#[test]
fn every_solver_is_accurate_in_its_range_for_every_element_type() {
    fn check<T: Element>() {
        let random = &mut Random::new(3);
        for (m, n) in [(40, 9), (9, 40), (9, 9)] {
            for condition in [1.0_f64, 1e3, 1e6, 1e9, 1e13] {
                let (a, lambda) = (random.conditioned::<T>(m, n, condition), condition.powi(-2));
                let y = target(random, &a, 0.1);
                let expected = exact::ridge(&a, &y, lambda);
                for (name, solver) in solvers() {
                    let case = (name, std::any::type_name::<T>(), m, n, condition);
                    let result = solver.solve(&least_squares(&a), &y, lambda);
                    assert!(
                        result.iter().all(|s| name == "Auto" || s.method().to_string() == name),
                        "{case:?}"
                    );
                    let in_range = condition <= 1e6 || ["Auto", "Qr", "Svd"].contains(&name);
                    assert!(assert_accurate_or_refused(result, &expected, case) || !in_range, "{case:?}");
                }
            }
        }
    }
    for_each_element!(check);
}

#[test]
fn beyond_the_range_there_are_twelve_digits_or_a_lambda_that_works() {
    let (random, mut refusals) = (&mut Random::new(4), 0);
    for (m, n) in [(50, 8), (8, 50), (8, 8)] {
        for condition in [1e14, 1e15, 1e16, 1e17, 1e20] {
            for (noise, lambda) in [(0.0, 1e-28), (1.0, 1e-31), (1.0, 1e-34), (0.0, 1e-60)] {
                let a = random.conditioned::<f64>(m, n, condition);
                let y = target(random, &a, noise);
                let (result, case) = (least_squares(&a).solve(&y, lambda), (m, n, condition, lambda));
                if let Err(error) = &result {
                    let other = suggested_lambda(error);
                    assert_accurate(least_squares(&a).solve(&y, other), &exact::ridge(&a, &y, other), case);
                    refusals += 1;
                }
                assert_accurate_or_refused(result, &exact::ridge(&a, &y, lambda), case);
            }
        }
    }
    assert!(refusals > 0);
}

#[test]
fn the_ladder_pays_only_for_what_is_needed() {
    let random = &mut Random::new(5);
    for (condition, method, is_refined) in
        [(2.0, Method::Cholesky, false), (1e5, Method::Cholesky, true), (1e11, Method::Qr, true)]
    {
        let a = random.conditioned::<f64>(200, 30, condition);
        let solution = least_squares(&a).solve(&target(random, &a, 0.01), condition.powi(-2)).unwrap();
        assert_eq!((solution.method(), solution.iterations() > 0), (method, is_refined), "{condition:e}");
    }
}

#[test]
fn a_chosen_tolerance_is_met() {
    let random = &mut Random::new(6);
    for condition in [1.0, 1e3, 1e6, 1e12] {
        let a = random.conditioned::<f64>(80, 12, condition);
        let y = target(random, &a, 0.1);
        let expected = exact::ridge(&a, &y, 0.0);
        for tolerance in [0.1, 1e-4, 1e-8, 1e-15] {
            let solution = Auto::new().tolerance(tolerance).solve(&least_squares(&a), &y, 0.0).unwrap();
            let error = expected.error_of(solution.x());
            assert!(
                error <= tolerance && error <= 10.0 * solution.error_estimate(),
                "{condition:e} {tolerance:e}"
            );
        }
    }
}

#[test]
fn complex_data_is_conjugated() {
    let i = Complex64::i();
    // AᴴA = 2 and Aᴴy = 1 − 3i.
    let x = tikhonov_solve(&array![[1.0.into()], [i]], &array![1.0, 3.0].mapv(Complex64::from), 2.0).unwrap();
    approx::assert_abs_diff_eq!((x[0] - (0.25 - 0.75 * i)).norm(), 0.0, epsilon = 1e-15);
}

#[test]
fn every_layout_gives_the_exact_answer() {
    fn check<T: Element>() {
        let random = &mut Random::new(7);
        for (m, n, condition) in [(150, 7, 2.0), (7, 150, 2.0), (150, 7, 1e10), (7, 150, 1e10)] {
            let (a, y) = (random.conditioned::<T>(m, n, condition), random.vector::<T>(m));
            let expected = exact::ridge(&a, &y, 1e-20);
            for (down, across) in [(1_isize, 1_isize), (-1, 1), (1, -1), (2, 3), (-2, -1)] {
                for column_major in [false, true] {
                    let shape = (m * down.unsigned_abs(), n * across.unsigned_abs());
                    let mut stored = Array2::from_elem(shape.set_f(column_major), T::of(f64::NAN));
                    let mut stored_y = Array1::from_elem(shape.0, T::of(f64::NAN));
                    stored.slice_mut(s![..;down, ..;across]).assign(&a);
                    stored_y.slice_mut(s![..;down]).assign(&y);
                    let problem = least_squares(stored.slice(s![..;down, ..;across]));
                    assert_accurate(
                        problem.solve(&stored_y.slice(s![..;down]), 1e-20),
                        &expected,
                        (m, down, across),
                    );
                }
            }
        }
        let (row, y) = (random.vector::<T>(4), random.vector::<T>(9));
        let repeated = row.broadcast((9, 4)).unwrap();
        assert_accurate(
            least_squares(repeated).solve(&y, 0.5),
            &exact::ridge(&repeated, &y, 0.5),
            "broadcast",
        );
    }
    for_each_element!(check);
}

#[test]
fn each_right_hand_side_is_accurate_whatever_the_size_of_the_others() {
    let random = &mut Random::new(8);
    for (m, n, condition) in [(60, 8, 2.0), (8, 60, 2.0), (60, 8, 1e5), (60, 8, 1e12), (8, 60, 1e12)] {
        let a = random.conditioned::<f64>(m, n, condition);
        let ys = random.matrix::<f64>(m, 5) * array![1.0, 1e-150, 0.0, 1e150, 3.0];
        let factor = Auto::new().factor(&least_squares(&a), 1e-24).unwrap();
        for xs in [tikhonov_solve(&a, &ys, 1e-24).unwrap(), factor.solve(&ys).unwrap().into_x()] {
            for (x, y) in xs.columns().into_iter().zip(ys.columns()) {
                assert!(exact::ridge(&a, &y, 1e-24).error_of(&x) <= 1e-12, "{m}×{n} {condition:e}");
            }
        }
    }
}

#[test]
fn a_factor_serves_other_lambdas() {
    let random = &mut Random::new(9);
    for (m, n) in [(40, 8), (8, 40)] {
        let (a, y) = (random.conditioned::<f64>(m, n, 1e4), random.vector::<f64>(m));
        for (name, solver) in solvers() {
            let factor = solver.factor(&least_squares(&a), 1.0).unwrap();
            for lambda in [1e-8, 0.0, 1e12, 0.3] {
                let result = factor.with_lambda(lambda).and_then(|factor| factor.solve(&y));
                let solution = assert_accurate(result, &exact::ridge(&a, &y, lambda), (name, m, lambda));
                assert_eq!(solution.lambda(), lambda);
                let residual =
                    Exact::new(&a).dot(&Exact::column(solution.x())).plus(-1.0, &Exact::column(&y));
                approx::assert_relative_eq!(
                    solution.residual_norm(),
                    norm(&residual.rounded()),
                    max_relative = 1e-12
                );
            }
        }
    }
}

#[cfg(feature = "rayon")]
#[test]
fn every_thread_count_is_accurate_and_repeats_its_bits() {
    let random = &mut Random::new(10);
    for (m, n, condition) in [(60_000, 12, 2.0), (12, 60_000, 2.0), (60_000, 12, 1e11)] {
        let (a, y) = (random.conditioned::<f64>(m, n, condition), random.vector::<f64>(m));
        let expected = exact::ridge(&a, &y, 1e-22);
        for threads in [1, 2, 5] {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            let solve = || pool.install(|| least_squares(&a).solve(&y, 1e-22));
            assert!(assert_accurate(solve(), &expected, (m, threads)).x() == solve().unwrap().x());
        }
    }
}
