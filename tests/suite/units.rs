//! Convergence does not depend on the units of a variable.

use ndarray::{Array1, Array2, Axis, array, s};
use ndarray_tikhonov::{
    ConjugateGradient, Family, Glm, GlmFit, Lsmr, Objective, Penalty, Ridge, Solution, Solver, tikhonov_solve,
};

use crate::newton::{Smooth, newton};
use crate::support::likelihood::Likelihood;
use crate::support::statistics::{Ridged, Statistics, differences};
use crate::support::*;

#[track_caller]
fn assert_solved(solution: Solution<f64>, problem: &Ridged, tolerance: f64) {
    let error = distance(solution.x(), &Statistics::new(problem).x());
    let (method, estimate) = (solution.method(), solution.error_estimate());
    assert!(error <= tolerance.min(10.0 * estimate), "{method}: error {error:e}, estimate {estimate:e}");
}

#[test]
fn one_large_column_does_not_end_an_iteration() {
    for unit in [1e6, 1e12, 1e30] {
        let exact = Ridged::new(array![[unit, 1.0], [unit, -1.0], [unit, 0.0]], array![3.0, -1.0, 1.0], 1.0);
        let free = operator(&exact.a);
        for problem in [least_squares(&exact.a), least_squares(ndarray_tikhonov::Operand::operator(&free))] {
            assert_solved(Lsmr::new().solve(&problem, &exact.y, 1.0).unwrap(), &exact, 1e-9);
            assert_solved(ConjugateGradient::new().solve(&problem, &exact.y, 1.0).unwrap(), &exact, 1e-9);
        }
    }
}

#[test]
fn a_free_column_that_another_repeats() {
    let t = Array1::range(0.0, 1000.0, 1.0_f64);
    let (a, free) = (ndarray::stack![Axis(1), t.sin(), 3.0 * t.sin(), t.cos()], array![0.0, 1.0, 1.0]);
    let exact =
        Ridged { root: Array2::from_diag(&free), ..Ridged::new(a, t.sin() + t.pow2().cos() + 1.0, 1e-6) };
    let problem = least_squares(&exact.a).penalty(Penalty::diagonal(&free));
    assert_solved(Lsmr::new().tolerance(1e-6).solve(&problem, &exact.y, 1e-6).unwrap(), &exact, 1e-5);
}

#[test]
fn a_warm_start_does_no_harm() {
    let t = Array1::range(0.0, 4.0, 1.0_f64);
    let exact = Ridged::new(with_ones(&t.view().insert_axis(Axis(1))), t.sin() + 2.0, 1e-8);
    for start in [array![0.0, 0.3], array![2.4, 0.05], array![1e6, -1e6]] {
        let solver = Lsmr::new().warm_start(&start);
        assert_solved(solver.solve(&least_squares(&exact.a), &exact.y, 1e-8).unwrap(), &exact, 1e-9);
    }
}

#[test]
fn a_prior_at_extreme_scales() {
    for decades in (-150..=150).step_by(10) {
        let (s, y, prior) = (10.0_f64.powi(decades), array![1.0, 2.0, 3.0], array![1.0, 1.0]);
        for a in [
            array![[s, 0.0], [2.0 * s, 0.0], [3.0 * s, 0.0]],
            array![[s, 1.0 / s], [2.0 * s, 0.0], [3.0 * s, 0.0]],
        ] {
            let exact = Ridged { prior: prior.clone(), ..Ridged::new(a.clone(), y.clone(), 1.0 / s) };
            let found = least_squares(&a)
                .prior(&prior)
                .solve(&y, 1.0 / s)
                .unwrap_or_else(|error| panic!("{a}: {error}"));
            assert!(distance(found.x(), &Statistics::with_bits(&exact, 4096).x()) <= 1e-12, "{a}");
        }
    }
}

/// A cost of one variable with its two derivatives, starts, and the minimiser.
type Curve = (fn(f64) -> [f64; 3], [f64; 2], f64);

const CURVES: [Curve; 7] = [
    (|x| [x - x.ln(), 1.0 - 1.0 / x, 1.0 / (x * x)], [1e-9, 1e12], 1.0),
    (|x| [(x - 1.0).powi(2), 2.0 * (x - 1.0), 2.0], [1.0, 0.0], 1.0),
    (|x| [x.exp() - x, x.exp_m1(), x.exp()], [3.0, 0.0], 0.0),
    (|x| [x + 1.0 / x.abs(), 1.0 - 1.0 / (x * x), 2.0 / x.powi(3)], [1e-12, 0.5], 1.0),
    (|x| [(x - 2.0).powi(4), 4.0 * (x - 2.0).powi(3), 12.0 * (x - 2.0).powi(2)], [3.0, -1e6], 2.0),
    (|x| [x.powi(4) + 1.0, 4.0 * x.powi(3), 12.0 * x * x], [1.0, 0.0], 0.0),
    (|x| [x.powi(4) + x.powi(3), 4.0 * x.powi(3) + 3.0 * x * x, 12.0 * x * x + 6.0 * x], [1.0, -2.0], -0.75),
];

/// f(x₀/u₀) + g(x₁/u₁).
fn sum_in_units(curves: [Curve; 2], units: [f64; 2]) -> impl Objective<f64> {
    Smooth(move |x: &Array1<f64>| {
        let derivatives = |order: usize| {
            Array1::from_shape_fn(2, |j| curves[j].0(x[j] / units[j])[order] / units[j].powi(order as i32))
        };
        (derivatives(0).sum(), derivatives(1), Array2::from_diag(&derivatives(2)))
    })
}

#[test]
fn newtons_method_on_pairs_of_costs_in_any_units() {
    let mut faults = Vec::new();
    for (first, second) in (0..CURVES.len()).flat_map(|first| (0..=first).map(move |second| (first, second)))
    {
        let curves = [CURVES[first], CURVES[second]];
        for units in [[1.0, 1.0], [1e-12, 1.0], [1.0, 1e-12], [1e12, 1e-12], [1e-12, 1e-12], [1e12, 1e12]] {
            for starts in [[0, 0], [0, 1], [1, 0], [1, 1]] {
                let start = Array1::from_shape_fn(2, |j| curves[j].1[starts[j]] * units[j]);
                let found = newton(0.0)
                    .minimize(&sum_in_units(curves, units), &start)
                    .map(|minimum| minimum.into_x());
                if !found
                    .as_ref()
                    .is_ok_and(|x| (0..2).all(|j| (x[j] / units[j] - curves[j].2).abs() <= 1e-7))
                {
                    faults.push(format!("{first} {second} {units:?} {starts:?}: {found:?}"));
                }
            }
        }
    }
    assert!(faults.is_empty(), "{}:\n{}", faults.len(), faults.join("\n"));
}

/// The answer is a fixed point of Newton's method, if the exact solution of its weighted problem is itself.
#[track_caller]
fn assert_fixed_point(data: &Likelihood, fit: &GlmFit<f64>, root: Array2<f64>, has_intercept: bool) {
    let beta = ndarray::concatenate![Axis(0), array![fit.intercept()], fit.coefficients().view()];
    let ([_, slopes, weights], eta) = (data.rows(beta.view()), with_ones(&data.a).dot(&beta));
    let y = &eta - slopes / weights.mapv(|weight| weight.max(f64::MIN_POSITIVE));
    let exact = Statistics::new(&Ridged {
        weights,
        root,
        has_intercept,
        ..Ridged::new(data.a.clone(), y, fit.lambda())
    });
    assert!(
        distance(fit.coefficients(), &exact.x()) <= 1e-9,
        "{:e}",
        distance(fit.coefficients(), &exact.x())
    );
    let moved = data.a.dot(&(exact.x() - fit.coefficients())) / eta.abs().mapv(|eta| eta.max(1.0));
    assert!(norm(&moved) <= 1e-7, "{:e}", norm(&moved));
    let errors = exact.standard_errors() / exact.noise();
    for (found, expected) in fit.standard_errors().unwrap().iter().zip(&errors) {
        assert_close(*found, *expected, 1e-6, "a standard error");
    }
}

#[test]
fn a_large_column_that_nearly_separates() {
    let t = Array1::range(0.0, 50.0, 1.0_f64);
    let (is_late, signal) = (t.mapv(|t| f64::from(t >= 47.0)), t.sin() + t.pow2().cos());
    let classes = (&signal + 9.0 * &is_late).mapv(|signal| f64::from(signal > 0.0));
    let counts = signal.exp().round() * (1.0 - &is_late);
    for (family, y) in [(Family::Binomial, classes), (Family::Poisson, counts)] {
        for unit in [1e9, 1e12, 1e20] {
            let data = Likelihood::new(family, ndarray::stack![Axis(1), t.sin(), unit * &is_late], y.clone());
            let model = Glm::new(family, 1e-3).backend(BACKEND);
            let fit = model.fit(&data.a, &y).unwrap();
            assert_fixed_point(&data, &fit, Array2::eye(2), true);
            if (family, unit) == (Family::Binomial, 1e9) {
                assert_close(fit.coefficients()[0], 2.11569, 1e-5, "the first");
                assert_close(fit.coefficients()[1], 4.634e-8, 1e-3, "the second");
            }
            let (other_free, own_free) = (array![[0.0, 1.0]], array![[1.0, 0.0]]);
            let fit = model.clone().penalty(Penalty::norm_of(&other_free)).fit(&data.a, &y).unwrap();
            assert_fixed_point(&data, &fit, other_free, true);
            let error = model.penalty(Penalty::norm_of(&own_free)).fit(&data.a, &y).unwrap_err();
            assert!(error.to_string().contains("separate"), "{error}");
        }
    }
}

#[test]
fn a_histogram_with_empty_tails() {
    for (n, centre, width, order, lambda) in [
        (256, 30.0, 4.0, 3, 1e-3),
        (256, 128.0, 2.0, 3, 1e-6),
        (200, 170.0, 6.0, 2, 1e-3),
        (150, 40.0, 3.0, 4, 1.0),
        (300, 20.0, 3.0, 3, 100.0),
        (256, 30.0, 4.0, 4, 1e-3),
        (400, 30.0, 1.5, 3, 1e-9),
    ] {
        let y =
            Array1::from_shape_fn(n, |i| (5000.0 * (-((i as f64 - centre) / width).powi(2)).exp()).round());
        let data = Likelihood::new(Family::Poisson, Array2::eye(n), y);
        let model = Glm::new(Family::Poisson, lambda).backend(BACKEND).intercept(false);
        let fit = model.penalty(Penalty::difference(order)).fit(&data.a, &data.y).unwrap();
        assert!(fit.coefficients().slice(s![..]).iter().any(|&eta| eta < -100.0));
        assert_fixed_point(&data, &fit, differences(order, n), false);
    }
}

#[test]
fn wide_data_with_a_column_of_nanoseconds() {
    let mut a = Array2::from_shape_fn((8, 12), |(i, j)| (((i + 1).pow(2) * (j + 1)) as f64).sin());
    a.column_mut(0).mapv_inplace(|entry| 1.7e18 + 1e17 * entry);
    let y = Array1::range(0.0, 8.0, 1.0_f64).cos();
    for (name, solver) in solvers() {
        assert_accurate(solver.solve(&least_squares(&a), &y, 1.0), &exact::ridge(&a, &y, 1.0), name);
    }
    crate::relations::assert_statistics(
        "nanoseconds",
        Ridged { has_intercept: true, ..Ridged::new(a, y, 1.0) },
    );
}

/// An x that is right in norm can be far off in the entry of a huge column, and Ax with it.
#[test]
fn wide_data_with_a_huge_column_has_accurate_fitted_values() {
    let y = Array1::range(0.0, 8.0, 1.0_f64).cos();
    for (size, phase) in
        [1e7, 1e10, 1e13, 1e15, 1e17].into_iter().flat_map(|size| (0..40).map(move |k| (size, k)))
    {
        let entry = |(i, j): (usize, usize)| (((i + 1).pow(2) * (j + 1)) as f64 + 0.37 * phase as f64).sin();
        let mut a = Array2::from_shape_fn((8, 12), entry);
        a.column_mut(0).mapv_inplace(|entry| size * (entry + (phase % 2 * 17) as f64));
        let (single, single_y) = (a.mapv(|a| a as f32), y.mapv(|y| y as f32));
        let [expected, expected_single] = [exact::ridge(&a, &y, 1.0), exact::ridge(&single, &single_y, 1.0)]
            .map(|x| a.dot(&x.rounded().mapv(|x| x.re)));
        let gaussian = Glm::new(Family::Gaussian, 1.0).intercept(false).fit(&a, &y).unwrap();
        let ridge = Ridge::new(1.0).intercept(false).fit(&a, &y).unwrap();
        for x in [&tikhonov_solve(&a, &y, 1.0).unwrap(), ridge.coefficients(), gaussian.coefficients()] {
            assert!(distance(&a.dot(x), &expected) <= 1e-10, "{size:e} {phase}");
        }
        let deviance = (&y - &expected).pow2().sum();
        assert!((gaussian.deviance() - deviance).abs() <= 1e-6 * deviance, "{size:e} {phase}");
        let x = tikhonov_solve(&single, &single_y, 1.0).unwrap().mapv(f64::from);
        assert!(distance(&a.dot(&x), &expected_single) <= 1e-4, "{size:e} {phase}");
    }
}
