//! Kronecker products, against the matrices that they stand for.

use std::fmt::Debug;

use ndarray::linalg::kron;
use ndarray::{Array1, Array2, Axis, array, stack};
use ndarray_tikhonov::num_complex::Complex64;
use ndarray_tikhonov::*;

use crate::support::*;

pub fn product<T: Element>(operator: &impl LinearOperator<T>, x: &Array1<T>, is_adjoint: bool) -> Array1<T> {
    let mut out = Array1::zeros(if is_adjoint { operator.shape().1 } else { operator.shape().0 });
    match is_adjoint {
        true => operator.apply_adjoint(x.view(), out.view_mut()).unwrap(),
        false => operator.apply(x.view(), out.view_mut()).unwrap(),
    }
    out
}

/// Every criterion gives the `structured` problem the score of the `dense` one, for one target and for two.
pub fn assert_same_choices(
    structured: &LeastSquares<f64>,
    dense: &LeastSquares<f64>,
    y: &Array1<f64>,
    case: impl Debug,
) {
    let criteria = [
        Criterion::gcv(),
        Criterion::reml(),
        Criterion::leave_one_out(),
        Criterion::robust_gcv(0.3),
        Criterion::l_curve(),
        Criterion::discrepancy(0.2 * norm(y)),
        Criterion::degrees_of_freedom(6.0),
        Criterion::k_fold(3),
        Criterion::default(),
    ];
    let both = stack![Axis(1), y.view(), y.mapv(|y| 3.0 * y + y.sin())];
    for (criterion, y) in criteria
        .iter()
        .flat_map(|criterion| [(criterion, y.view().into_dyn()), (criterion, both.view().into_dyn())])
    {
        let [found, expected] =
            [structured, dense].map(|problem| problem.solve_tuned(&y, criterion.clone()).unwrap());
        let [score, wanted] = [&found, &expected].map(|solution| solution.selection().unwrap().score());
        // The default rule groups modes, and equal values have no one basis.
        let tolerance =
            if format!("{criterion:?}") == format!("{:?}", Criterion::default()) { 0.5 } else { 1e-3 };
        assert_close(found.lambda(), expected.lambda(), tolerance, (&case, criterion));
        assert!(
            tolerance > 0.1 || (score - wanted).abs() <= 1e-6 * wanted.abs() + 1e-9,
            "{case:?} {criterion:?}: {score}, not {wanted}"
        );
    }
}

/// With 20 bits, so that the product of two entries is exact.
pub fn short(a: Array2<f64>) -> Array2<f64> {
    (a * 1048576.0).round() / 1048576.0
}

pub fn decays(times: usize, rates: usize) -> Array2<f64> {
    let (times, rates) =
        (Array1::logspace(10.0, -2.0, 1.0, times), Array1::<f64>::logspace(10.0, -1.0, 2.0, rates));
    Array2::from_shape_fn((times.len(), rates.len()), |(i, j)| (-times[i] * rates[j]).exp())
}

#[test]
fn products_and_solves_for_every_kind_of_factor() {
    fn check<T: Element>() {
        let random = &mut Random::new(1);
        for (m, n, p, q) in [(4, 3, 5, 2), (2, 5, 6, 3), (3, 4, 2, 6), (1, 1, 3, 3)] {
            let (a, b) = (random.matrix::<T>(m, n), random.matrix::<T>(q, p).reversed_axes());
            let (whole, x, y, unseen) =
                (kron(&a, &b), random.vector::<T>(n * q), random.vector::<T>(m * p), operator(&b));
            #[cfg(feature = "sparse")]
            let sparse = &crate::sparse::compressed(&a)[1];
            #[cfg(not(feature = "sparse"))]
            let sparse = &a;
            for both in [
                Kronecker::new(&a, &b),
                Kronecker::new(sparse, &b),
                Kronecker::new(&a, Operand::operator(&unseen)),
            ] {
                assert!(distance(&product(&both, &x, false), &whole.dot(&x)) < T::TOLERANCE);
                assert!(distance(&product(&both, &y, true), &adjoint(&whole).dot(&y)) < T::TOLERANCE);
                let solution = least_squares(&both).solve(&y, 0.5).unwrap();
                assert!(exact::ridge(&whole, &y, 0.5).error_of(solution.x()) < 100.0 * T::TOLERANCE);
            }
        }
    }
    check::<f64>();
    check::<f32>();
    check::<Complex64>();
}

#[test]
fn the_svds_of_the_factors_give_twelve_digits_and_every_criterion() {
    let random = &mut Random::new(2);
    for (m, n, p, q) in [(12, 7, 9, 6), (6, 9, 7, 5), (5, 7, 6, 8)] {
        let (a, b) = (short(decays(m, n)), short(decays(p, q)));
        let (both, whole) = (Kronecker::new(&a, &b), kron(&a, &b));
        let y = whole.dot(&Array1::linspace(0.0, 3.0, n * q).sin()) + random.vector::<f64>(m * p) * 0.05;
        for lambda in [1e6, 0.1, 1e-6, 1e-11] {
            let solution = least_squares(&both).solve(&y, lambda).unwrap();
            assert_eq!(solution.method(), Method::Svd);
            assert_close(solution.residual_norm(), norm(&(whole.dot(solution.x()) - &y)), 1e-6, lambda);
            assert_accurate(Ok(solution), &exact::ridge(&whole, &y, lambda), (m, lambda));
        }
        assert_same_choices(&least_squares(&both), &least_squares(&whole), &y, m);
    }
}

#[test]
fn factors_without_full_rank() {
    let (a, b) = (array![[1.0, 2.0], [2.0, 4.0], [3.0, 6.0]], array![[1.0, 0.0, 2.0], [0.0, 1.0, 1.0]]);
    let (y, zero) = (Random::new(3).vector::<f64>(6), Array2::zeros((3, 2)));
    for lambda in [0.0, 1e-8] {
        let x = least_squares(&Kronecker::new(&a, &b)).solve(&y, lambda).unwrap().into_x();
        assert!(exact::ridge(&kron(&a, &b), &y, lambda.max(1e-40)).error_of(&x) < 1e-10, "{lambda}");
    }
    assert_eq!(norm(least_squares(&Kronecker::new(&zero, &b)).solve(&y, 1.0).unwrap().x()), 0.0);
    let empty = Array2::zeros((0, 2));
    assert_eq!(
        least_squares(&Kronecker::new(&empty, &b)).solve(&Array1::zeros(0), 1.0).unwrap().x(),
        Array1::<f64>::zeros(6)
    );
}

#[test]
fn a_product_with_ten_billion_entries_is_never_formed() {
    let (a, random) = (decays(400, 250), &mut Random::new(4));
    let (both, truth) = (Kronecker::new(&a, &a), Array1::from_shape_fn(62_500, |k| (k as f64 / 2e4).sin()));
    let y = product(&both, &truth, false) + random.vector::<f64>(160_000);
    let solution = least_squares(&both).solve_tuned(&y, Criterion::gcv()).unwrap();
    let pull = product(&both, &(&y - product(&both, solution.x(), false)), true);
    assert!(distance(&(pull / solution.lambda()), solution.x()) < 1e-5 && solution.error_estimate() <= 1e-12);
}

#[test]
fn a_bad_factor_is_named() {
    let (a, b, y) = (Array2::eye(2), array![[1.0, f64::INFINITY]], array![1.0, 2.0]);
    let both = Kronecker::new(&a, &b);
    let words = "factor `b` holds inf at row 0, column 1";
    assert_invalid(least_squares(&both).solve(&y, 1.0), "a", words);
    assert_invalid(least_squares(&both).solve_tuned(&y, Criterion::k_fold(2)), "a", words);
    assert_invalid(Bounded::nonnegative(least_squares(&both)).solve(&y, 1.0), "a", words);
}
