//! (A + λL)x = y.

use ndarray::{Array1, Array2, array, s};
use ndarray_tikhonov::{Cholesky, EigenShift, ErrorKind, Lu, Method, Neumann, Solver, shifted_solve};

use crate::support::*;

#[test]
fn twelve_digits_up_to_condition_1e13() {
    let random = &mut Random::new(1);
    for condition in [1.0, 1e3, 1e6, 1e9, 1e12, 1e13] {
        let values = random::falling(24, condition);
        let signs = Array1::from_shape_fn(24, |j| if j % 2 == 0 { 1.0 } else { -1.0 });
        let sums: [(Array2<f64>, _); 3] = [
            (random.hermitian(&values), Method::Cholesky),
            (random.hermitian(&(&values * signs)), Method::Lu),
            (random.conditioned(24, 24, condition), Method::Lu),
        ];
        for (sum, method) in sums {
            let (identity, y) = (Array2::eye(24), random.vector::<f64>(24));
            for lambda in [0.0, 0.3, -0.7] {
                // A and λL cancel, so a rounded sum would be wrong in its small eigenvalues.
                let a = &sum - &identity * lambda;
                let (expected, case) =
                    (exact::shifted(&a, &identity, &y, lambda), (condition, method, lambda));
                assert_eq!(assert_accurate(system(&a).solve(&y, lambda), &expected, case).method(), method);
                assert!(expected.error_of(&shifted_solve(&a, &y, lambda).unwrap()) <= 1e-12);
                let l = random.matrix::<f64>(24, 24);
                let a = &sum - &l * lambda;
                assert_accurate(
                    system(&a).by(&l).solve(&y, lambda),
                    &exact::shifted(&a, &l, &y, lambda),
                    case,
                );
            }
        }
    }
}

#[test]
fn every_solver_and_element_type_on_a_singular_a() {
    fn check<T: Element>() {
        let random = &mut Random::new(2);
        let a = random.hermitian::<T>(&array![3.0, 1.0, 0.5, 0.0, 0.0, 0.0]);
        let (l, y) = (random.hermitian::<T>(&random::falling(6, 20.0)), random.vector::<T>(6));
        let (a, l) = (a.slice(s![..;-1, ..;-1]), l.t());
        for (name, solver) in solvers() {
            let (plain, general) =
                (solver.factor(&system(a), 1.0).unwrap(), solver.factor(&system(a).by(l), 1.0).unwrap());
            for lambda in [1e-4, 1.0, 1e9] {
                for (factor, l) in [(&plain, Array2::eye(6).view()), (&general, l.view())] {
                    let result = factor.with_lambda(lambda).and_then(|factor| factor.solve(&y));
                    let solution =
                        assert_accurate(result, &exact::shifted(&a, &l, &y, lambda), (name, lambda));
                    let product =
                        Exact::new(&a).plus(lambda, &Exact::new(&l)).dot(&Exact::column(solution.x()));
                    let residual = norm(&product.plus(-1.0, &Exact::column(&y)).rounded());
                    approx::assert_relative_eq!(solution.residual_norm(), residual, max_relative = 1e-6);
                }
            }
        }
    }
    for_each_element!(check);
}

#[test]
fn scaled_rows_columns_and_data() {
    let random = &mut Random::new(3);
    let (a, l, y) =
        (random.conditioned::<f64>(8, 8, 1e6), random.matrix::<f64>(8, 8), random.vector::<f64>(8));
    let (definite, spread) = (random.hermitian::<f64>(&random::falling(8, 1e6)), random::falling(8, 1e60));
    let both_sides = Array2::from_shape_fn((8, 8), |(i, j)| definite[(i, j)] * (spread[i] * spread[j]));
    for a in [&a * &spread, (&a * &spread).reversed_axes(), both_sides] {
        assert_accurate(
            system(&a).solve(&y, 1e-130),
            &exact::shifted(&a, &Array2::eye(8), &y, 1e-130),
            "spread",
        );
    }
    for scale in [1e-300, 1e-200, 1e200, 1e300] {
        for a in [&a * scale, &definite * scale] {
            let y = &y * scale;
            assert_accurate(
                system(&a).solve(&y, scale),
                &exact::shifted(&a, &Array2::eye(8), &y, scale),
                scale,
            );
            assert_accurate(system(&a).by(&l).solve(&y, scale), &exact::shifted(&a, &l, &y, scale), scale);
        }
    }
}

#[test]
fn wilkinsons_matrix_outgrows_lu() {
    let (random, mut fallbacks) = (&mut Random::new(4), 0);
    for n in [50, 70, 100, 150, 200] {
        let mut a = Array2::from_shape_fn((n, n), |(i, j)| if i == j { 1.0 } else { -f64::from(i > j) });
        for last in [Array1::ones(n), random.vector::<f64>(n).exp()] {
            a.column_mut(n - 1).assign(&last);
            for y in [random.vector::<f64>(n), a.dot(&random.vector::<f64>(n))] {
                let expected = exact::shifted(&a, &a, &y, 0.0);
                let solution = assert_accurate(system(&a).solve(&y, 0.0), &expected, n);
                fallbacks += usize::from(solution.method() == Method::Qr);
                assert_accurate_or_refused(Lu::new().solve(&system(&a), &y, 0.0), &expected, n);
            }
        }
    }
    assert!(fallbacks > 0);
}

#[test]
fn a_singular_sum_names_a_lambda_that_works() {
    let (identity, y) = (Array2::eye(3), array![1.0, 2.0, 4.0]);
    let cases = [
        (Array2::zeros((3, 3)), 0.0),
        (Array2::ones((3, 3)), -3.0),
        (array![[1.0, 2.0, 3.0], [4.0, 5.0, 6.0], [7.0, 8.0, 9.0]], 0.0),
        (array![[-2.0, 1.0, 0.0], [0.0, -2.0, 1.0], [0.0, 0.0, -2.0]], 2.0),
    ];
    for (a, lambda) in cases {
        for (name, solver) in &solvers()[..4] {
            let other = suggested_lambda(&solver.solve(&system(&a), &y, lambda).unwrap_err());
            assert_accurate(
                solver.solve(&system(&a), &y, other),
                &exact::shifted(&a, &identity, &y, other),
                name,
            );
        }
    }
    // Also where y is in the range, and so has many solutions.
    assert!(system(&Array2::ones((3, 3))).solve(&Array1::<f64>::zeros(3), 0.0).is_err());
}

#[test]
fn an_indefinite_system_goes_to_lu_or_eigen_shift() {
    let (a, y) = (array![[4.0, 1.0, 0.0], [1.0, 3.0, 0.0], [0.0, 0.0, -2.0]], array![1.0, 2.0, 3.0]);
    let error = Cholesky::new().solve(&system(&a), &y, 0.5).unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::NotPositiveDefinite { pivot: Some(2), .. }));
    assert!(error.to_string().contains("pivot 2") && error.to_string().contains("`Lu`"), "{error}");
    let expected = exact::shifted(&a, &Array2::eye(3), &y, 0.5);
    assert_accurate(Lu::new().solve(&system(&a), &y, 0.5), &expected, "Lu");
    assert_accurate(EigenShift::new().solve(&system(&a), &y, 0.5), &expected, "EigenShift");
    assert!(EigenShift::new().solve(&system(&a).by(&a), &y, 0.5).unwrap_err().to_string().contains("`l`"));

    let mut large = Array2::<f64>::eye(300);
    large[(211, 211)] = -1.0;
    let error = Cholesky::new().factor(&system(&large), 0.5).unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::NotPositiveDefinite { pivot: Some(211), .. }), "{error}");
}

#[test]
fn asymmetry_is_accepted_at_rounding_level_and_refused_above() {
    fn check<T: Element>() {
        let (random, epsilon) = (&mut Random::new(5), T::TOLERANCE.powf(1.25));
        let (symmetric, y) = (random.hermitian::<T>(&random::falling(40, 1e3)), random.vector::<T>(40));
        let identity = Array2::<T>::eye(40);
        for place in [(3, 38), (38, 3)] {
            let [near, far] = [epsilon, 1e4 * epsilon].map(|change| {
                let mut a = symmetric.clone();
                a[place] = a[place] + T::of(0.1 * change);
                a
            });
            let needy: [Box<dyn Solver<_>>; 3] =
                [Box::new(Cholesky::new()), Box::new(EigenShift::new()), Box::new(Neumann::relaxed())];
            for solver in needy {
                assert_accurate(
                    solver.solve(&system(&near), &y, 0.0),
                    &exact::shifted(&near, &identity, &y, 0.0),
                    place,
                );
                assert_invalid(solver.solve(&system(&far), &y, 0.0), "a", "(38, 3)");
                assert_invalid(solver.solve(&system(&symmetric).by(&far), &y, 1.0), "l", "symmetric");
            }
            assert_accurate(system(&far).solve(&y, 0.0), &exact::shifted(&far, &identity, &y, 0.0), place);
        }
    }
    for_each_element!(check);
}

#[test]
fn an_empty_system_has_an_empty_answer() {
    let a = Array2::<f64>::zeros((0, 0));
    for (_, solver) in solvers() {
        assert!(solver.solve(&system(&a), &Array1::zeros(0), 1.0).unwrap().x().is_empty());
    }
    assert_eq!(system(&a).invertible_above().unwrap(), 0.0);
}
