//! Error bars beside exact arithmetic, their coverage, and noise that is not white.

use ndarray::{Array1, Array2, Axis, array};
use ndarray_tikhonov::*;

use crate::support::exact::Exact;
use crate::support::statistics::differences;
use crate::support::*;

const SIX_DIGITS: f64 = 1e-6;

fn assert_entries(found: &Array1<f64>, expected: &Array1<f64>, tolerance: f64, case: impl std::fmt::Debug) {
    found
        .iter()
        .zip(expected)
        .for_each(|(&found, &expected)| assert_close(found, expected, tolerance, &case));
}

fn assert_covariance(found: &Array2<f64>, expected: &Array2<f64>, tolerance: f64) {
    let sizes = expected.diag().sqrt();
    let gaps = (found - expected) / &sizes / sizes.view().insert_axis(Axis(1));
    assert!(gaps.iter().all(|gap| gap.abs() <= tolerance), "{:e}", norm(&gaps));
}

#[test]
fn least_squares_agrees_with_exact_arithmetic() {
    let random = &mut Random::new(1);
    for (m, n, condition) in [(30, 12, 10.0), (12, 12, 1e7), (8, 12, 1e3), (30, 12, 1e12)] {
        let units = Array1::from_shape_fn(n, |j| 8_f64.powi(j as i32 % 3));
        let (a, y, c) = (
            random.conditioned::<f64>(m, n, condition) * &units,
            random.vector::<f64>(m),
            random.vector::<f64>(n),
        );
        let weights = Array1::from_shape_fn(m, |i| [1.0, 0.0, 4e3, 0.25, 1.0][i % 5]);
        let (eye, l) = (Array2::eye(n), differences(2, n));
        let square = l.t().dot(&l);
        let penalties = [
            (Penalty::identity(), &eye),
            (Penalty::difference(2), &square),
            (Penalty::quadratic(&square), &square),
        ];
        for (lambda, (kind, (penalty, matrix))) in [1e-9, 1e-4, 1.0, 1e9]
            .into_iter()
            .flat_map(|lambda| penalties.iter().enumerate().map(move |each| (lambda, each)))
        {
            let case = (m, condition, lambda, kind);
            let weighted = Exact::new(&a).scaled(|i| weights[i]).adjoint();
            let gram = weighted.dot(&Exact::new(&a));
            let inverse =
                weighted.dot(&Exact::new(&a)).plus(lambda, &Exact::new(*matrix)).solve(&Exact::identity(n));
            let hat = Exact::new(&a).dot(&inverse).dot(&weighted);
            let removed = Exact::identity(m).plus(-1.0, &hat);
            let residual = real(&removed.dot(&Exact::column(&y))).remove_axis(Axis(1));
            let left = real(&removed).diag().dot(&weights.mapv(|w| f64::from(w > 0.0)));
            let noise = (residual.pow2().dot(&weights) / left).sqrt();

            let found =
                least_squares(&a).weights(&weights).penalty(penalty.clone()).posterior(&y, lambda).unwrap();
            // The root of a singular M is lost, as the manual says.
            if kind == 2 && lambda != 1.0 && found.noise().is_err() {
                continue;
            }
            assert_close(found.noise().unwrap(), noise, SIX_DIGITS, case);
            assert_covariance(
                &found.covariance().unwrap(),
                &(real(&inverse) * noise * noise),
                3.0 * SIX_DIGITS,
            );
            let found = found.with_noise(3.0).unwrap();
            assert_entries(
                &found.standard_deviations().unwrap(),
                &(real(&inverse).diag().sqrt() * 3.0),
                SIX_DIGITS,
                case,
            );
            let variance = real(&Exact::column(&c).adjoint().dot(&inverse).dot(&Exact::column(&c)))[(0, 0)];
            assert_close(found.variance_of(&c).unwrap(), 9.0 * variance, SIX_DIGITS, case);
            let gaps = found.resolution().unwrap() - real(&inverse.dot(&gram)).diag();
            assert!(norm(&gaps) <= SIX_DIGITS, "{case:?}: {gaps}");
        }
    }
}

/// Both shapes have rows with disjoint supports, so that H⁻¹ follows from Sherman and Morrison's formula. The larger has no dense factor.
#[test]
fn wide_and_sparse_problems_have_deviations_at_any_size() {
    const ROWS: usize = 6;
    for (n, lambda) in [(300, 1e-9), (300, 0.5), (24_000, 1e-3), (24_000, 1e4)] {
        let random = &mut Random::new(3);
        let entries = random.vector::<f64>(n);
        let diagonal = random.vector::<f64>(n).exp();
        let check = |a: Operand<f64>, random: &mut Random| {
            let m = a.shape().0;
            let y = random.vector::<f64>(m);
            let weights = Array1::from_shape_fn(m, |i| [1.0, 0.0, 30.0][i % 3]);
            let shares =
                Array1::from_shape_fn(n, |j| weights[j % m] * entries[j].powi(2) / (lambda * diagonal[j]));
            let totals = Array1::from_shape_fn(m, |i| 1.0 + shares.iter().skip(i).step_by(m).sum::<f64>());
            let others = |j: usize| totals[j % m] - shares[j];
            let variances = Array1::from_shape_fn(n, |j| others(j) / totals[j % m] / (lambda * diagonal[j]));
            let residual_dof = (weights.mapv(|weight| f64::from(weight > 0.0)) / &totals).sum();
            let noise = ((&y / &totals).pow2().dot(&weights) / residual_dof).sqrt();
            let problem = least_squares(a).weights(&weights).penalty(Penalty::diagonal(&diagonal));
            let found = problem.posterior(&y, lambda).unwrap().standard_deviations().unwrap();
            assert_entries(&found, &(variances.sqrt() * noise), SIX_DIGITS, (m, n, lambda));
        };
        let wide = Array2::from_shape_fn((ROWS, n), |(i, j)| if j % ROWS == i { entries[j] } else { 0.0 });
        check((&wide).into(), random);
        #[cfg(feature = "sparse")]
        if lambda > 0.1 {
            let rows = (0..n).map(|j| j % (n / 3)).collect();
            let sparse = sprs::CsMat::new_csc((n / 3, n), (0..=n).collect(), rows, entries.to_vec());
            check((&sparse).into(), random);
        }
    }
}

/// The same L as a dense array has the dense factor, which is held to exact arithmetic above.
#[test]
fn dense_rows_beside_a_band_have_the_posterior_of_the_dense_factor() {
    let random = &mut Random::new(4);
    let n = 520;
    let decays = Array2::from_shape_fn((20, n), |(i, j)| (-(i as f64) * (j as f64 / 80.0 - 5.0).exp()).exp());
    let weights = Array1::from_shape_fn(20, |i| [1.0, 0.0, 30.0][i % 3]);
    let functional = random.vector::<f64>(n);
    for a in [decays, random.matrix::<f64>(20, n)] {
        let y = a.dot(&Array1::linspace(0.0_f64, 3.0, n).sin()) + random.vector::<f64>(20);
        for (order, lambda) in [(0, 0.1), (1, 1e-3), (1, 1e4), (2, 1.0), (2, 1e7), (3, 1e6)] {
            let l = differences(order, n);
            let penalty = if order == 0 { Penalty::identity() } else { Penalty::difference(order) };
            let [banded, dense] = [penalty, Penalty::norm_of(&l)].map(|penalty| {
                least_squares(&a).weights(&weights).penalty(penalty).posterior(&y, lambda).unwrap()
            });
            let case = (order, lambda);
            let deviations = dense.standard_deviations().unwrap();
            assert_entries(&banded.standard_deviations().unwrap(), &deviations, SIX_DIGITS, case);
            let [found, expected] = [&banded, &dense].map(|each| each.variance_of(&functional).unwrap());
            assert_close(found, expected, SIX_DIGITS, case);
            let change = banded.resolution().unwrap() - dense.resolution().unwrap();
            assert!(change.iter().all(|change| change.abs() < SIX_DIGITS), "{case:?}");
            let spread = banded.samples(400, 1).unwrap().std_axis(Axis(1), 1.0);
            assert_entries(&spread, &deviations, 0.2, case);
        }
    }
}

/// The resolution is not symmetric, so rounding the inverse costs it up to twice the digits that it costs a variance.
#[test]
fn the_resolution_of_uneven_columns_agrees_with_exact_arithmetic() {
    let random = &mut Random::new(5);
    let (m, n) = (8, 30);
    let sizes = Array1::from_shape_fn(n, |j| if j % 7 == 3 { 1e7 } else { 1e-2 });
    let a = (random.matrix::<f64>(m, n) + 3.0) * sizes;
    let y = random.vector::<f64>(m);
    let gram = || Exact::new(&a).adjoint().dot(&Exact::new(&a));
    for (order, lambda) in [(2, 1e-3), (3, 1e-2), (4, 1.0), (4, 1e3)] {
        let l = Exact::new(&differences(order, n));
        let expected = real(&gram().plus(lambda, &l.adjoint().dot(&l)).solve(&gram()));
        let posterior = least_squares(&a).penalty(Penalty::difference(order)).posterior(&y, lambda).unwrap();
        let change = posterior.resolution().unwrap() - expected.diag();
        assert!(change.iter().all(|change| change.abs() < SIX_DIGITS), "{order}, {lambda}: {change}");
    }
}

/// With the first differences dⱼ and x₀ as unknowns, a single row that reads x₀ leaves each dⱼ its prior. So xⱼ is a random
/// walk. The problem is too large for a dense factor.
#[test]
fn a_wide_problem_with_differences_has_its_posterior_at_any_size() {
    let n = 30_000;
    let a = Array2::from_shape_fn((1, n), |(_, j)| if j == 0 { 2.0 } else { 0.0 });
    let problem = least_squares(&a).penalty(Penalty::difference(1));
    let posterior = problem.posterior(&array![1.0], 5.0).unwrap().with_noise(1.0).unwrap();
    let variances = Array1::from_shape_fn(n, |j| 0.25 + j as f64 / 5.0);
    assert_entries(&posterior.standard_deviations().unwrap(), &variances.sqrt(), SIX_DIGITS, n);
    assert!(distance(&posterior.resolution().unwrap(), &(&a.row(0) / 2.0)) < SIX_DIGITS);
    let last_less_first = Array1::from_shape_fn(n, |j| f64::from(j == n - 1) - f64::from(j == 0));
    assert_close(posterior.variance_of(&last_less_first).unwrap(), (n - 1) as f64 / 5.0, SIX_DIGITS, n);
}

/// The smoother's two filters give the variances in other unknowns, and are held to exact arithmetic by their own tests.
#[cfg(feature = "sparse")]
#[test]
fn a_banded_problem_has_the_bands_of_the_smoother() {
    let n = 30_000;
    let y = Array1::linspace(0.0_f64, 40.0, n).sin() + Random::new(9).vector::<f64>(n);
    let weights = Array1::from_shape_fn(n, |i| [5.0, 0.0, 0.25][i % 3]);
    let identity = sprs::CsMat::<f64>::eye(n);
    for (order, lambda) in [(1, 1e9), (2, 1e-2), (2, 1e8), (2, 1e12), (3, 1e11)] {
        let problem = least_squares(&identity).weights(&weights).penalty(Penalty::difference(order));
        let deviations = problem.posterior(&y, lambda).unwrap().standard_deviations().unwrap();
        let fit = Smoother::new(lambda).order(order).weights(&weights).fit(&y).unwrap();
        let residual_dof = (2 * n / 3) as f64 - fit.degrees_of_freedom();
        // Student's t is the normal quantile z, plus z(z² + 1)/4ν + z(5z⁴ + 16z² + 3)/96ν². Here z = 1.
        let quantile = 1.0 + 0.5 / residual_dof + 0.25 / residual_dof.powi(2);
        let (low, high) = fit.bands(0.682_689_492_137_085_9).unwrap();
        assert_entries(&deviations, &((high - low) / (2.0 * quantile)), SIX_DIGITS, (order, lambda));
    }
}

fn squared_exponential(s: &Array1<f64>, t: &Array1<f64>) -> Array2<f64> {
    Array2::from_shape_fn((s.len(), t.len()), |(i, j)| 5.0 * (-(s[i] - t[j]).powi(2) / 2.0).exp())
}

#[test]
fn a_gaussian_process_agrees_with_exact_arithmetic() {
    let random = &mut Random::new(2);
    let (t, new) = (random.vector::<f64>(25), array![0.0, 0.3, 2.5, 40.0]);
    let (a, cross, y) = (
        squared_exponential(&t, &t),
        squared_exponential(&new, &t),
        t.sin() + 0.1 * random.vector::<f64>(25),
    );
    let (eye, coupled) = (Array2::eye(25), random.hermitian::<f64>(&Array1::linspace(1.0, 4.0, 25)));
    for (lambda, l) in [1e-9, 1e-2, 1e7].into_iter().flat_map(|lambda| [(lambda, &eye), (lambda, &coupled)]) {
        let problem = if l == eye { system(&a) } else { system(&a).by(l) };
        let (found, inverse) = (
            problem.posterior(&y, lambda).unwrap(),
            Exact::new(&a).plus(lambda, &Exact::new(l)).solve(&Exact::identity(25)),
        );
        let (hat, x) = (Exact::new(&a).dot(&inverse), inverse.dot(&Exact::column(&y)));
        let squares = real(&x.adjoint().dot(&Exact::new(l)).dot(&x))[(0, 0)];
        assert_close(
            found.noise().unwrap().powi(2),
            lambda * squares / real(&inverse.dot(&Exact::new(l))).diag().sum(),
            SIX_DIGITS,
            lambda,
        );
        assert!(distance(&found.mean().unwrap(), &real(&hat.dot(&Exact::column(&y))).column(0)) <= 1e-9);
        assert!(norm(&(found.resolution().unwrap() - real(&hat).diag())) <= SIX_DIGITS);

        let found = found.with_noise(lambda.sqrt()).unwrap();
        assert_covariance(
            &found.covariance().unwrap(),
            &(real(&hat.dot(&Exact::new(l))) * lambda),
            SIX_DIGITS,
        );
        let means = real(&Exact::new(&cross).dot(&x)).remove_axis(Axis(1));
        assert!(distance(&found.predictive_means(&cross).unwrap(), &means) <= SIX_DIGITS, "{lambda}");
        let explained = Exact::new(&cross).dot(&inverse).dot(&Exact::new(&cross).adjoint());
        let expected = real(&Exact::identity(4).scaled(|_| 5.0).plus(-1.0, &explained)).diag().to_owned();
        let variances = found.predictive_variances(&cross, &Array1::from_elem(4, 5.0)).unwrap();
        assert!(
            (0..4).all(|k| (variances[k] - expected[k]).abs() <= SIX_DIGITS * expected[k] + 5e-12),
            "{lambda}"
        );
    }
    let [a32, cross32] = [&a, &cross].map(|matrix| matrix.mapv(|entry| entry as f32));
    let single = system(&a32)
        .posterior(&y.mapv(|y| y as f32), 1e-4)
        .unwrap()
        .predictive_variances(&cross32, &Array1::from_elem(4, 5.0));
    let [a, cross] = [&a32, &cross32].map(|matrix| matrix.mapv(f64::from));
    let double = system(&a)
        .posterior(&y.mapv(|y| f64::from(y as f32)), 1e-4)
        .unwrap()
        .predictive_variances(&cross, &Array1::from_elem(4, 5.0));
    assert_entries(&single.unwrap().mapv(f64::from), &double.unwrap(), SIX_DIGITS, "single precision");
}

#[test]
fn intervals_cover_what_is_drawn_from_the_prior() {
    let random = &mut Random::new(3);
    for inverse::Inverse { name, a, .. } in inverse::classical(64) {
        let (sigma, lambda) = (0.01 * norm(&a) / 8.0, 1e-4 * norm(&a).powi(2) / 64.0);
        for order in [0, 1] {
            let (problem, mut covered) = (least_squares(&a).penalty(Penalty::difference(order)), [0; 2]);
            for _ in 0..300 {
                let mut x = random.vector::<f64>(64) * (sigma / lambda.sqrt());
                (0..order).for_each(|_| x.accumulate_axis_inplace(Axis(0), |before, next| *next += before));
                let estimated =
                    problem.posterior(&(a.dot(&x) + sigma * random.vector::<f64>(64)), lambda).unwrap();
                for (count, posterior) in
                    covered.iter_mut().zip([estimated.with_noise(sigma).unwrap(), estimated])
                {
                    let scores = (posterior.mean().unwrap() - &x) / posterior.standard_deviations().unwrap();
                    *count += scores.iter().filter(|score| score.abs() < 1.96).count();
                }
            }
            let shares = covered.map(|count| count as f64 / (300.0 * 64.0));
            println!("{name}, order {order}: covered {shares:.3?}");
            assert!(shares.iter().all(|share| (0.93..=0.97).contains(share)), "{name}, {order}: {shares:?}");
        }
    }
}

#[test]
fn samples_have_the_mean_and_the_covariance() {
    let random = &mut Random::new(4);
    let (a, y) = (random.conditioned::<f64>(6, 6, 100.0), random.vector::<f64>(6));
    let kernel = squared_exponential(&y, &y);
    for posterior in [
        least_squares(&a).penalty(Penalty::difference(1)).posterior(&y, 0.01),
        system(&kernel).posterior(&y, 0.1),
    ] {
        let posterior = posterior.unwrap();
        let samples = posterior.samples(40_000, 1).unwrap();
        let gaps = &samples - &posterior.mean().unwrap().insert_axis(Axis(1));
        // Four standard errors.
        assert_covariance(&(gaps.dot(&gaps.t()) / 40_000.0), &posterior.covariance().unwrap(), 0.03);
        assert_eq!(samples, posterior.samples(40_000, 1).unwrap());
        assert_ne!(samples, posterior.samples(40_000, 2).unwrap());
        assert_eq!(posterior.samples(0, 1).unwrap().dim(), (6, 0));
    }
}

#[test]
fn a_large_operator_has_functionals_and_samples() {
    let (random, n) = (&mut Random::new(5), 6000);
    let values = Array1::logspace(10.0, 5.0, 3.0, n);
    let scale = |x: ndarray::ArrayView1<f64>, mut out: ndarray::ArrayViewMut1<f64>| {
        out.assign(&(&x * &values));
        Ok(())
    };
    let (a, lambda) = (FnOperator::new((n, n), scale, scale), 1e8);
    let (y, c, variances) =
        (random.vector::<f64>(n), random.vector::<f64>(n), (values.pow2() + lambda).recip());
    let posterior = least_squares(Operand::operator(&a)).posterior(&y, lambda).unwrap();
    let removed = lambda * &variances;
    assert_close(posterior.noise().unwrap(), norm(&(&removed * &y)) / removed.sum().sqrt(), 1e-2, "σ");
    let posterior = posterior.with_noise(2.0).unwrap();
    assert_close(
        posterior.variance_of(&c).unwrap(),
        4.0 * c.pow2().dot(&variances),
        SIX_DIGITS,
        "functional",
    );
    assert_invalid(posterior.standard_deviations(), "a", "the spread of `samples`");
    let gaps = posterior.samples(10, 1).unwrap() - posterior.mean().unwrap().insert_axis(Axis(1));
    assert_close(
        (gaps.pow2().mean_axis(Axis(1)).unwrap() / variances).mean().unwrap(),
        4.0,
        0.025,
        "samples",
    );
}

#[test]
fn bad_input_names_its_cause() {
    let (a, y) = (array![[1.0, 1.0], [2.0, 2.0]], array![1.0, 3.0]);
    assert_invalid(least_squares(&a).posterior(&y, -1.0), "lambda", "-1");
    assert_invalid(least_squares(&a).posterior(&array![1.0], 1.0), "y", "length");
    assert_invalid(least_squares(&(&a / 0.0)).posterior(&y, 1.0), "a", "finite");
    let posterior = least_squares(&a).posterior(&y, 1.0).unwrap();
    for sigma in [0.0, -1.0, f64::NAN, f64::INFINITY] {
        assert_invalid(posterior.with_noise(sigma), "sigma", "positive and finite");
    }
    assert_invalid(posterior.variance_of(&array![1.0]), "functional", "length");
    assert_invalid(posterior.samples(usize::MAX, 0), "count", "too large");
    assert_invalid(posterior.predictive_variances(&a, &y), "cross", "Gaussian process");
    let message = |result: Result<Array1<f64>>| result.unwrap_err().to_string();
    assert!(
        message(least_squares(&a).posterior(&y, 0.0).unwrap().resolution()).contains("does not determine x")
    );
    let eye = Array2::eye(2);
    let exact = least_squares(&eye).posterior(&y, 0.0).unwrap();
    assert!(message(exact.standard_deviations()).contains("`with_noise`"));
    assert_eq!(exact.with_noise(2.0).unwrap().standard_deviations().unwrap(), array![2.0, 2.0]);

    assert_invalid(system(&eye).posterior(&y, 0.0), "lambda", "λ > 0");
    assert_invalid(system(&a).posterior(&y, 1.0), "a", "not symmetric");
    let process = system(&eye).posterior(&y, 1.0).unwrap();
    assert!(
        message(process.predictive_variances(&a, &array![1.0, 1.0])).contains("point 1 a negative variance")
    );
    assert_invalid(process.predictive_variances(&a, &array![1.0]), "prior_variances", "length");
    assert_invalid(process.predictive_variances(&array![[1.0]], &array![1.0]), "cross", "columns");

    assert_invalid(Whitening::ar1(1.0), "rho", "between");
    assert_invalid(Whitening::covariance(&a), "covariance", "not symmetric");
    assert!(
        Whitening::covariance(&array![[1.0, 3.0], [3.0, 9.0]]).unwrap_err().to_string().contains("row 1")
    );
    assert_invalid(Whitening::covariance(&eye).unwrap().apply(&array![1.0]), "data", "1 rows");
}

fn autoregressive(rho: f64, m: usize) -> Array2<f64> {
    Array2::from_shape_fn((m, m), |(i, j)| rho.powi(i.abs_diff(j) as i32))
}

#[test]
fn whitening_gives_generalised_least_squares() {
    fn check<T: Element>() {
        let random = &mut Random::new(6);
        let (a, y, covariance) = (random.matrix::<T>(9, 4), random.vector::<T>(9), autoregressive(-0.75, 9));
        let weighted = Exact::new(&covariance).solve(&Exact::new(&a)).adjoint();
        let x = weighted
            .dot(&Exact::new(&a))
            .plus(0.5, &Exact::identity(4))
            .solve(&weighted.dot(&Exact::column(&y)));
        for whitening in [Whitening::ar1(-0.75).unwrap(), Whitening::covariance(&covariance).unwrap()] {
            let (dense, free, y) =
                (whitening.apply(&a).unwrap(), whitening.operator(&a).unwrap(), whitening.apply(&y).unwrap());
            for a in [(&dense).into(), Operand::operator(&free)] {
                assert!(x.error_of(least_squares(a).solve(&y, 0.5).unwrap().x()) <= 1e-10);
            }
        }
    }
    check::<f64>();
    check::<num_complex::Complex64>();
}

#[test]
fn whitening_keeps_a_criterion_from_fitting_correlated_noise() {
    let (random, whitening) = (&mut Random::new(7), Whitening::ar1(0.9).unwrap());
    let (a, x) = (Array2::eye(150), Array1::linspace(0.0_f64, 6.0, 150).sin());
    let (white, mut errors) = (whitening.apply(&a).unwrap(), [0.0; 2]);
    for _ in 0..10 {
        let mut noise = 0.1 * random.vector::<f64>(150);
        noise.accumulate_axis_inplace(Axis(0), |before, next| *next += 0.9 * before);
        let y = &x + noise;
        for (error, (a, y)) in
            errors.iter_mut().zip([(&a, y.clone()), (&white, whitening.apply(&y).unwrap())])
        {
            *error += distance(
                least_squares(a)
                    .penalty(Penalty::difference(2))
                    .solve_tuned(&y, Criterion::gcv())
                    .unwrap()
                    .x(),
                &x,
            );
        }
    }
    assert!(errors[1] < 0.85 * errors[0], "{errors:?}");
}
