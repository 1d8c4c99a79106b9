//! Structures whose entries are not `f64` numbers. Each answer is that of the structure, and not of its rounded entries.

use std::fmt::Debug;

use ndarray::{Array1, Array2, array};
use ndarray_tikhonov::num_complex::Complex64;
use ndarray_tikhonov::*;

use crate::support::*;

/// The minimiser of ‖√W·(Ax − y)‖² + λ‖Lx‖².
fn minimiser<T: Element>(a: &Exact, l: &Exact, weights: &Array1<f64>, y: &Array1<T>, lambda: f64) -> Exact {
    let weighted = a.scaled(|i| weights[i]).adjoint();
    weighted.dot(a).plus(lambda, &l.adjoint().dot(l)).solve(&weighted.dot(&Exact::column(y)))
}

/// An iteration is held to its estimate, and a direct method to the promise. Returns whether there was an answer.
#[track_caller]
fn assert_honest<T: Element>(result: Result<Solution<T>>, expected: &Exact, case: impl Debug) -> bool {
    match result {
        Ok(solution) if solution.error_estimate() > T::TOLERANCE || solution.method() == Method::Lsmr => {
            let (error, estimate) = (expected.error_of(solution.x()), solution.error_estimate());
            assert!(
                error <= 10.0 * estimate && estimate <= 1e-3,
                "{case:?}: {error:e}, estimate {estimate:e}"
            );
            true
        }
        result => assert_accurate_or_refused(result, expected, case),
    }
}

/// Returns the share of the calls that gave an answer.
fn assert_every_call(
    a: Operand<'_, f64>,
    exact: &Exact,
    y: &Array1<f64>,
    lambda: f64,
    case: impl Debug,
) -> f64 {
    let (m, n) = a.shape();
    let (identity, ones) = (Exact::identity(n), Array1::ones(m));
    let weights = Array1::from_shape_fn(m, |i| (1 + i % 3) as f64);
    let plain = minimiser(exact, &identity, &ones, y, lambda);
    let (low, high) = (Array1::from_elem(n, -1e100), Array1::from_elem(n, 1e100));
    let problem = || least_squares(a.clone());
    let differences = Exact::new(&statistics::differences(1, n));
    let (total, sum) = (Array2::ones((1, n)), array![1.0]);
    // A huge weight on the constraint stands for it.
    let on_total = Exact::new(&total).adjoint().scaled(|_| 1e200);
    let normal =
        exact.adjoint().dot(exact).plus(lambda, &identity).plus(1.0, &on_total.dot(&Exact::new(&total)));
    let constrained = normal.solve(&exact.adjoint().dot(&Exact::column(y)).plus(1.0, &on_total));
    let mut calls = vec![
        ("plain", problem().solve(y, lambda), plain.clone()),
        ("weights of 1", problem().weights(&ones).solve(y, lambda), plain.clone()),
        (
            "weights",
            problem().weights(&weights).solve(y, lambda),
            minimiser(exact, &identity, &weights, y, lambda),
        ),
        ("bounds", Bounded::new(problem(), &low, &high).solve(y, lambda), plain),
        (
            "differences",
            problem().penalty(Penalty::difference(1)).solve(y, lambda),
            minimiser(exact, &differences, &ones, y, lambda),
        ),
        ("equality", Constrained::new(problem(), &total, &sum).solve(y, lambda), constrained),
    ];
    if let Ok(tuned) = problem().weights(&weights).solve_tuned(y, Criterion::gcv()) {
        let expected = minimiser(exact, &identity, &weights, y, tuned.lambda());
        calls.push(("tuned", Ok(tuned), expected));
    }
    let (eye, target) = (Array2::eye(n), Array1::linspace(1.0, 2.0, n));
    calls.push((
        "as the penalty",
        least_squares(&eye).penalty(Penalty::norm_of(a.clone())).solve(&target, lambda.recip()),
        minimiser(&identity, exact, &Array1::ones(n), &target, lambda.recip()),
    ));
    if m == n {
        let expected = exact.clone().plus(lambda, &identity).solve(&Exact::column(y));
        calls.push(("shifted", system(a.clone()).solve(y, lambda), expected));
    }
    let count = calls.len() as f64;
    calls
        .into_iter()
        .map(|(name, result, expected)| f64::from(assert_honest(result, &expected, (&case, name))))
        .sum::<f64>()
        / count
}

#[test]
fn a_kronecker_product_of_rank_one() {
    let (a, b) = (array![[1e5, 7e5]], array![[0.3], [1.1]]);
    let (product, y, ones) = (Kronecker::new(&a, &b), array![1.0, -1.0], array![1.0, 1.0]);
    // x = −0.8·A/(λ + ‖A‖²‖B‖²).
    let expected = &a.row(0) * (-0.8 / (1e-6 + 5e11 * 1.3));
    let (low, high) = (array![-1.0, -1.0], array![1.0, 1.0]);
    for solution in [
        least_squares(&product).weights(&ones).solve(&y, 1e-6),
        Bounded::new(least_squares(&product), &low, &high).solve(&y, 1e-6),
    ] {
        assert!(distance(solution.unwrap().x(), &expected) < 1e-12);
    }
    let mean = least_squares(&product).posterior(&y, 1e-6).unwrap().mean().unwrap();
    assert!(distance(&mean, &expected) < 1e-12);
}

#[test]
fn kronecker_products_with_a_null_space() {
    let random = &mut Random::new(1);
    let mut answered = 0.0;
    for case in 0..60 {
        let [m, n, p, q] = [(1, 2, 2, 1), (2, 3, 3, 2), (3, 2, 2, 3), (2, 4, 3, 1), (3, 3, 2, 2)]
            .map(<[usize; 4]>::from)[case % 5];
        let a = random.conditioned::<f64>(m, n, [1.0, 1e4, 1e8][case % 3])
            * 10_f64.powf(random.uniform(0.0, 7.0));
        let b = random.matrix::<f64>(p, q);
        let exact = Exact::new(&a).kronecker(&Exact::new(&b));
        let (y, lambda) = (random.vector(m * p), 10_f64.powf(random.uniform(-7.0, 0.0)));
        let of_b = operator(&b);
        let product =
            if case % 4 == 0 { Kronecker::new(&a, Operand::operator(&of_b)) } else { Kronecker::new(&a, &b) };
        answered += assert_every_call((&product).into(), &exact, &y, lambda, case) / 60.0;
    }
    assert!(answered > 0.9, "{answered}");
}

#[test]
fn nested_and_complex_kronecker_products() {
    let random = &mut Random::new(2);
    for case in 0..10 {
        let a = random.matrix::<Complex64>(1, 2) * Complex64::from(1e6);
        let (b, c) = (random.matrix::<Complex64>(3, 1), random.matrix::<Complex64>(1, 2));
        let exact = Exact::new(&a).kronecker(&Exact::new(&b)).kronecker(&Exact::new(&c));
        let (inner, y) = (Kronecker::new(&a, &b), random.vector(3));
        let expected = minimiser(&exact, &Exact::identity(4), &Array1::ones(3), &y, 1e-6);
        assert_accurate(least_squares(&Kronecker::new(&inner, &c)).solve(&y, 1e-6), &expected, case);
    }
}

#[cfg(feature = "fft")]
#[test]
fn mirrored_convolutions_whose_taps_add_up_with_rounding() {
    let random = &mut Random::new(3);
    let mut answered = 0.0;
    for case in 0..30 {
        let (taps, shape) = [((1, 3), (1, 4)), ((2, 3), (2, 3)), ((1, 4), (1, 6))][case % 3];
        let kernel = random.matrix::<f64>(taps.0, taps.1) + 10_f64.powf(random.uniform(5.0, 10.0));
        let n = shape.0 * shape.1;
        let of_tap = |tap| {
            let unit = Array2::from_shape_fn(taps, |place| f64::from(place == tap));
            Exact::new(&crate::convolution::written_out(&unit, shape, Edges::Reflect))
        };
        let zeros = Exact::new(&Array2::<f64>::zeros((n, n)));
        let exact = kernel.indexed_iter().fold(zeros, |sum, (tap, &entry)| sum.plus(entry, &of_tap(tap)));
        let blur = Convolution::image(&kernel, shape, Edges::Reflect).unwrap();
        answered += assert_every_call((&blur).into(), &exact, &random.vector(n), 1e-3, case) / 30.0;
    }
    assert!(answered > 0.9, "{answered}");
}

/// The modes precondition this almost exactly. What rounding leaves along the null space must still be in the estimate.
#[test]
fn a_good_preconditioner_does_not_hide_the_error() {
    let random = &mut Random::new(4);
    for case in 0..40 {
        let (a, b) =
            (random.matrix::<f64>(3, 2) * 10_f64.powf(random.uniform(0.0, 3.0)), random.matrix::<f64>(2, 3));
        let (y, lambda) = (random.vector::<f64>(6), 10_f64.powf(random.uniform(-6.0, -2.0)));
        let exact = Exact::new(&a).kronecker(&Exact::new(&b));
        let expected = minimiser(&exact, &Exact::identity(6), &Array1::ones(6), &y, lambda);
        let inverse =
            real(&exact.adjoint().dot(&exact).plus(lambda, &Exact::identity(6)).solve(&Exact::identity(6)));
        let product = Kronecker::new(&a, &b);
        assert!(assert_honest(
            least_squares(&product).weights(&Array1::ones(6)).solve(&y, lambda),
            &expected,
            case
        ));
        assert_honest(
            Lsmr::new().preconditioner(&inverse).solve(&least_squares(&product), &y, lambda),
            &expected,
            case,
        );
    }
}
