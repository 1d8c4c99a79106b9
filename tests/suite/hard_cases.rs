//! Problems that break simpler methods, or the libraries underneath.

use ndarray::{Array1, Array2, Axis, array, concatenate, s};
use ndarray_tikhonov::{Auto, Method, Qr, Solver, Svd, tikhonov_solve};

use crate::support::*;

#[track_caller]
fn assert_ridge<T: Element>(a: &Array2<T>, y: &Array1<T>, lambda: f64) -> ndarray_tikhonov::Solution<T> {
    assert_accurate(least_squares(a).solve(y, lambda), &exact::ridge(a, y, lambda), (a.dim(), lambda))
}

#[test]
fn columns_spanning_1e12_with_a_large_coefficient_on_the_largest() {
    let random = &mut Random::new(1);
    let a = random.matrix::<f64>(200, 30) * random::falling(30, 1e12);
    assert_ridge(&a, &a.dot(&random.vector::<f64>(30)), 1e-24);
}

#[test]
fn y_nearly_or_exactly_orthogonal_to_a() {
    let q = Random::new(2).orthonormal::<f64>(200, 11).mapv(|z| z.re);
    let a = q.slice(s![.., ..10]).to_owned();
    for share in [1e-6, 1e-12, 0.0] {
        assert_ridge(&a, &(&q.column(10) + &q.column(0) * share), 1e-3);
    }
    let (a, y) = (array![[0.1, 0.7], [0.1, 0.7], [0.3, 0.2], [0.3, 0.2]], array![0.3, -0.3, 0.9, -0.9]);
    let (wide, weights) = (concatenate![Axis(1), a, a, a], array![0.7, 0.7, 1e-9, 1e-9]);
    for (a, lambda) in [(&a, 0.0), (&a, 0.5), (&wide, 0.0), (&wide, 0.5)] {
        assert_eq!(norm(&tikhonov_solve(a, &y, lambda).unwrap()), 0.0);
        assert_eq!(norm(least_squares(a).weights(&weights).solve(&y, lambda).unwrap().x()), 0.0);
    }
    // A tiny answer is not zero, however large y is elsewhere.
    assert_ridge(&array![[0.0, 0.0, 0.0], [0.3, 0.7, 0.0]], &array![9.0, 6.0], 1e-190);
}

#[test]
fn a_million_rows_with_a_constant_column() {
    let random = &mut Random::new(3);
    let mut a = random.matrix::<f64>(1_000_000, 2);
    a.column_mut(0).fill(0.1);
    let y = a.dot(&array![3.3, 1.0]) + random.vector::<f64>(1_000_000) * 0.01;
    assert_eq!(assert_ridge(&a, &y, 1e-3).iterations(), 0);
}

#[test]
fn an_intercept_beside_one_hot_columns_with_a_large_residual() {
    let random = &mut Random::new(4);
    let a = Array2::from_shape_fn((300, 6), |(i, j)| f64::from(j == 5 || i % 5 == j));
    let y = random.vector::<f64>(300) * 1e3 + 0.1;
    for lambda in [1e-10, 1e-18, 1e-21, 1e-23] {
        assert_ridge(&a, &y, lambda);
    }
    assert_eq!(assert_ridge(&a, &y, 0.0).rank(), Some(5));
}

#[test]
fn data_near_the_ends_of_the_range() {
    let random = &mut Random::new(5);
    for (m, n, condition) in [(30, 5, 2.0), (5, 30, 2.0), (30, 5, 1e11), (5, 30, 1e11)] {
        let (a, y) = (random.conditioned::<f64>(m, n, condition), random.vector::<f64>(m));
        let unscaled = |a: &Array2<f64>, y: &Array1<f64>, scale: f64| {
            // Exact arithmetic at the scale of 1, where its stand-in for λ = 0 is negligible.
            let power = (-scale.log2().round()).exp2();
            exact::ridge(&(a * power), &(y * power), 0.0)
        };
        for scale in [1e-290, 1e-200, 1e-160, 1e160, 1e200, 1e300] {
            let (a, y) = (&a * scale, &y * scale);
            assert_accurate(least_squares(&a).solve(&y, 0.0), &unscaled(&a, &y, scale), (m, scale));
            assert_ridge(&a, &y, scale.min(1e300));
        }
        assert_ridge(&(&a * 1e-200), &y, 1.0);
        assert_ridge(&(&a * 1e200), &y, 1.0);
        assert_ridge(&a, &(&y * 1e200), 1e-3);
        assert_ridge(&a, &(&y * 1e-200), 1e-3);
        assert_ridge(&a, &y, 1e250);
        assert_ridge(&a, &y, 5e-324);
    }
    let a = random.matrix::<f64>(20, 3) * array![1e-200, 1.0, 1e200];
    assert_ridge(&a, &random.vector(20), 1e-300);
    let a = random.matrix::<f32>(20, 3);
    assert_ridge(&(&a * 1e30), &(random.vector::<f32>(20) * 1e30), 1.0);
    assert_ridge(&(&a * 1e-30), &(random.vector::<f32>(20) * 1e-30), 1e-60);
}

#[test]
fn dependent_columns_at_zero_lambda_give_the_minimum_norm() {
    fn check<T: Element>() {
        let random = &mut Random::new(6);
        for (m, multiple) in [(30, 1.0), (30, 1024.0), (5000, 1024.0), (30, 2.0_f64.powi(-30))] {
            let base = random.matrix::<T>(m, 3);
            let copies = base.slice(s![.., ..2]).mapv(|value| value * T::of(multiple));
            let tall = concatenate![Axis(1), base, copies, Array2::zeros((m, 1))];
            for a in [tall.view(), tall.t()] {
                let y = random.vector::<T>(a.nrows());
                let (expected, case) = (exact::ridge(&a, &y, 0.0), (a.dim(), multiple, T::TOLERANCE));
                for result in [least_squares(a).solve(&y, 0.0), Svd::new().solve(&least_squares(a), &y, 0.0)]
                {
                    let solution = assert_accurate(result, &expected, case);
                    assert_eq!((solution.rank(), solution.method()), (Some(3), Method::Svd), "{case:?}");
                }
                assert!(Qr::new().solve(&least_squares(a), &y, 0.0).is_err(), "{case:?}");
            }
        }
    }
    for_each_element!(check);
}

#[test]
fn a_product_of_thin_matrices_has_their_rank_despite_rounding() {
    let random = &mut Random::new(7);
    for (m, n) in [(60, 20), (20, 60), (20, 20)] {
        let (left, right, y) =
            (random.matrix::<f64>(m, 4), random.matrix::<f64>(4, n), random.vector::<f64>(m));
        let inner = exact::ridge(&left, &y, 0.0).rounded().mapv(|z| z.re);
        let solution = least_squares(&left.dot(&right)).solve(&y, 0.0).unwrap();
        assert_eq!(solution.rank(), Some(4));
        assert!(exact::ridge(&right, &inner, 0.0).error_of(solution.x()) <= 1e-12);
    }
}

#[test]
fn tall_matrices_whose_columns_faers_qr_would_drop() {
    let random = &mut Random::new(8);
    for (m, gap) in [(500, 1e-12), (100_000, 1e-10)] {
        let mut a = random.matrix::<f64>(m, 3);
        let near = &a.column(0) + random.vector::<f64>(m) * gap;
        a.column_mut(1).assign(&near);
        let y = random.vector::<f64>(m);
        let expected = exact::ridge(&a, &y, 0.0);
        for (name, solver) in &solvers()[..3] {
            let solution = assert_accurate(solver.solve(&least_squares(&a), &y, 0.0), &expected, (name, m));
            assert_eq!(solution.rank(), Some(3));
        }
    }
    let (a, y) = (random.matrix::<f32>(600_000, 2), random.vector::<f32>(600_000));
    let expected = exact::ridge(&a, &y, 0.0);
    assert_accurate(Qr::new().solve(&least_squares(&a), &y, 0.0), &expected, "Qr");
    assert_accurate(Svd::new().solve(&least_squares(&a), &y, 0.0), &expected, "Svd");
}

#[test]
fn two_million_rows_of_single_precision_in_the_thousands() {
    let random = &mut Random::new(9);
    let a = random.matrix::<f32>(2_000_000, 2) * 300.0 + 5000.0;
    let y = a.dot(&array![0.7, -0.2]) + random.vector::<f32>(2_000_000);
    let expected = exact::ridge(&a, &y, 1.0);
    assert_accurate(Auto::new().solve(&least_squares(&a), &y, 1.0), &expected, "Auto");
    assert_accurate(Qr::new().solve(&least_squares(&a), &y, 1.0), &expected, "Qr");
}

#[test]
fn a_huge_column_of_wide_a_does_not_hide_the_residual_of_the_others() {
    let a = array![
        [0.0, 0.0004, 5.4, 0.0, 0.13],
        [0.0, 0.0, -5.4, 3.7e25, 0.066],
        [0.025, -0.0004, 0.0, 3.7e25, 0.0]
    ];
    let random = &mut Random::new(11);
    for _ in 0..40 {
        let (y, prior) = (random.vector::<f64>(3), random.vector::<f64>(5) * 1e15);
        let problem = least_squares(&a).prior(&prior);
        let expected = crate::penalties::minimiser(&problem, &crate::penalties::Owned::Identity, &y, 1e-99);
        assert_accurate_or_refused(problem.solve(&y, 1e-99), &expected, &prior);
    }
}

#[test]
fn degenerate_shapes_and_values() {
    for lambda in [0.0, 0.5] {
        for (m, n, k) in [(0, 0, 1), (0, 3, 2), (3, 0, 2), (3, 2, 0), (2, 3, 0), (4, 3, 1), (3, 4, 1)] {
            let (a, y) = (Array2::<f64>::zeros((m, n)), Array2::<f64>::ones((m, k)));
            for (name, solver) in
                solvers().iter().filter(|(name, _)| lambda > 0.0 || ["Auto", "Svd"].contains(name))
            {
                let solution = solver.solve(&least_squares(&a), &y, lambda).unwrap();
                assert_eq!(solution.x(), Array2::<f64>::zeros((n, k)), "{name} {m}×{n}");
                approx::assert_relative_eq!(solution.residual_norm(), norm(&y), max_relative = 1e-15);
                assert_eq!(solution.rank(), (lambda == 0.0).then_some(0));
            }
        }
        assert_ridge(&array![[3.0, -4.0, 0.1]], &array![2.0], lambda);
        assert_ridge(&array![[3.0]], &array![2.0], lambda);
        assert_ridge(&array![[0.3, 0.3], [0.7, 0.7], [0.1, 0.1]], &array![1.0, 2.0, 4.0], lambda);
        for (m, n, condition) in [(9, 4, 2.0), (4, 9, 2.0), (9, 4, 1e12)] {
            let a = Random::new(10).conditioned::<f64>(m, n, condition);
            assert_eq!(
                tikhonov_solve(&a, &Array1::<f64>::zeros(m), lambda).unwrap(),
                Array1::<f64>::zeros(n)
            );
        }
    }
}

#[test]
fn weights_in_a_reversed_view() {
    let (a, weights) = (array![[1.0], [1.0]], array![1.0, 3.0]);
    let problem = least_squares(&a).weights(weights.slice(ndarray::s![..;-1]));
    assert_close(problem.solve(&array![0.0, 4.0], 0.0).unwrap().x()[0], 1.0, 1e-12, "the weighted mean");
}
