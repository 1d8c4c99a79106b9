//! Generalised linear models against an independent fit, and the cases that break other libraries.

use ndarray::{Array1, Array2, Axis, array, concatenate, s};
use ndarray_tikhonov::{Criterion, ErrorKind, Family, Glm, GlmFit, Objective, Penalty, Result, Ridge};

use crate::extremes::{awkward, magnitude, seeds};
use crate::penalties::Owned;
use crate::support::likelihood::{FAMILIES, Likelihood, bordered};
use crate::support::*;

pub fn glm<'a>(family: Family, lambda: f64) -> Glm<'a, f64> {
    Glm::new(family, lambda).backend(BACKEND)
}

pub fn beta(fit: &GlmFit<f64>) -> Array1<f64> {
    concatenate![Axis(0), [fit.intercept()], fit.coefficients().view()]
}

#[track_caller]
fn assert_optimal(data: &Likelihood, lambda: f64) -> GlmFit<f64> {
    let fit = glm(data.family, lambda).weights(&data.weights).fit(&data.a, &data.y).unwrap();
    let expected = data.optimum(&(Array2::eye(data.a.ncols()) * lambda), true);
    assert!(distance(&beta(&fit), &expected) <= 1e-8, "{lambda}: {} for {expected}", beta(&fit));
    assert!(distance(fit.coefficients(), &expected.slice(s![1..])) <= 1e-8, "{lambda}");
    fit
}

#[track_caller]
fn assert_no_optimum(result: Result<GlmFit<f64>>) {
    let error = result.unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::NoConvergence { .. }), "{error}");
    assert!(error.to_string().contains("no finite optimum exists"), "{error}");
}

#[test]
fn every_family_and_option_reaches_the_optimum() {
    let random = &mut Random::new(1);
    for (family, (m, n)) in FAMILIES.into_iter().flat_map(|family| [(family, (40, 4)), (family, (7, 9))]) {
        for (k, penalty) in Owned::<f64>::all(random, n).iter().enumerate() {
            let mut data = Likelihood::random(random, family, m, n);
            data.weights = Array1::from_shape_fn(m, |i| if i == 1 { 0.0 } else { random.uniform(0.2, 3.0) });
            data.offset = random.vector::<f64>(m) / 2.0;
            let (has_intercept, standardize) = (k % 3 != 0, k % 2 == 1 && k % 3 != 0);
            let mean = |a: &Array2<f64>| data.weights.dot(a) / data.weights.sum();
            let spreads = mean(&(&data.a - mean(&data.a)).pow2()).sqrt();
            let scales = Array2::from_diag(&if standardize { spreads } else { Array1::ones(n) });
            let shift = scales.dot(&real(&penalty.exact(n))).dot(&scales) * 0.7;

            let model = glm(family, 0.7).penalty(penalty.borrow()).weights(&data.weights);
            let model = model.offset(&data.offset).intercept(has_intercept).standardize(standardize);
            let fit = model.fit(&data.a, &data.y).unwrap_or_else(|e| panic!("{family:?} {m} {k}: {e}"));
            let expected = data.optimum(&shift, has_intercept);
            assert!(distance(&beta(&fit), &expected) <= 1e-8, "{family:?} {m} {k}");
            let deviance = 2.0 * data.value(expected.view()).unwrap();
            assert_close(fit.deviance(), deviance, 1e-7, (family, m, k));
        }
    }
}

#[test]
fn unscaled_breast_cancer_data_converges() {
    let mut reader = csv::Reader::from_path("examples/data/breast_cancer.csv").unwrap();
    let table = Array2::from(reader.deserialize().map(|row| row.unwrap()).collect::<Vec<[f64; 31]>>());
    let (a, y) = (table.slice(s![.., ..30]).to_owned(), table.column(30).to_owned());
    let data = Likelihood::new(Family::Binomial, a, y);
    for lambda in [1e3, 1.0, 1e-3] {
        assert!(assert_optimal(&data, lambda).iterations() < 25);
    }
    assert_no_optimum(glm(Family::Binomial, 0.0).fit(&data.a, &data.y));
}

#[test]
fn four_points_give_the_known_line() {
    let fit =
        glm(Family::Binomial, 1.0).fit(&array![[0.0], [0.0], [1.0], [1.0]], &array![0.0, 0.0, 1.0, 1.0]);
    let (slope, intercept) = fit.map(|fit| (fit.coefficients()[0], fit.intercept())).unwrap();
    assert_close(slope, 0.802, 1e-3, "slope");
    assert_close(slope, 2.0 / (1.0 + (slope / 2.0).exp()), 1e-12, "the optimality condition");
    assert_close(intercept, -slope / 2.0, 1e-12, "intercept");
}

#[test]
fn separable_classes_need_a_penalty() {
    let a = Random::new(2).matrix::<f64>(30, 3);
    let data = Likelihood::new(Family::Binomial, a.clone(), a.column(0).mapv(|v| f64::from(v > 0.2)));
    for lambda in [1.0, 1e-4, 1e-12] {
        assert_optimal(&data, lambda);
    }
    assert_no_optimum(glm(Family::Binomial, 0.0).fit(&a, &data.y));
    let first_free = array![0.0, 1.0, 1.0];
    assert_no_optimum(glm(Family::Binomial, 1.0).penalty(Penalty::diagonal(&first_free)).fit(&a, &data.y));

    // Only some rows are separated, so the gradient vanishes while the step does not.
    let (group, y) = (array![[0.0], [0.0], [0.0], [1.0], [1.0]], array![0.0, 1.0, 1.0, 0.0, 0.0]);
    assert_no_optimum(glm(Family::Binomial, 0.0).fit(&group, &y));
    assert_no_optimum(glm(Family::Poisson, 0.0).fit(&group, &y));
}

#[test]
fn classes_that_a_free_direction_separates_have_no_optimum() {
    for seed in 0..60 {
        let a = Random::new(seed).matrix::<f64>(10 + seed as usize, 3);
        let (first_free, lambda) = (array![0.0, 1.0, 1.0], [1e-3, 1.0, 1e3][seed as usize % 3]);
        let free = [
            (Penalty::diagonal(&first_free), array![1.0, 0.0, 0.0]),
            (Penalty::difference(1), Array1::ones(3)),
        ];
        for (penalty, direction) in free {
            let y = a.dot(&direction).mapv(|v| f64::from(v > 0.2));
            assert_no_optimum(glm(Family::Binomial, lambda).penalty(penalty).fit(&a, &y));
        }
    }
}

#[test]
fn one_class_has_no_finite_intercept() {
    let a = Random::new(3).matrix::<f64>(8, 2);
    for (family, value) in [(Family::Binomial, 0.0), (Family::Binomial, 1.0), (Family::Poisson, 0.0)] {
        let data = Likelihood::new(family, a.clone(), Array1::from_elem(8, value));
        assert_no_optimum(glm(family, 1.0).fit(&a, &data.y));
        assert_no_optimum(Glm::tuned(family).fit(&a, &data.y));
        let fit = glm(family, 1.0).intercept(false).fit(&a, &data.y).unwrap();
        assert!(distance(&beta(&fit), &data.optimum(&Array2::eye(2), false)) <= 1e-8);
    }
}

#[test]
fn large_features_and_counts_do_not_overflow() {
    let feature = Array1::<f64>::linspace(0.0, 4_000.0, 50);
    let counts = (5.0 + &feature / 2_500.0 + Random::new(4).vector::<f64>(50) / 20.0).exp().round();
    for family in [Family::Poisson, Family::Gamma] {
        let data = Likelihood::new(family, feature.clone().insert_axis(Axis(1)), counts.clone());
        assert_optimal(&data, 0.0);
        let fit = assert_optimal(&data, 1.0);
        let far = glm(family, 1.0).fit(&(&data.a.round() + 1e12), &counts).unwrap();
        let near = glm(family, 1.0).fit(&data.a.round(), &counts).unwrap();
        assert_close(far.coefficients()[0], near.coefficients()[0], 1e-8, family);
        assert_eq!(fit.predict(&array![[1e9]]).unwrap_err().kind(), ErrorKind::OutOfRange);
    }
}

#[test]
fn a_constant_column_gets_no_slope() {
    for family in FAMILIES {
        let mut data = Likelihood::random(&mut Random::new(5), family, 30, 3);
        data.a.column_mut(1).fill(0.1);
        for (lambda, standardize) in [(1.0, false), (1.0, true), (0.0, false)] {
            let fit = glm(family, lambda).standardize(standardize).fit(&data.a, &data.y).unwrap();
            assert_eq!(fit.coefficients()[1], 0.0, "{family:?} {lambda}");
        }
    }
}

#[test]
fn a_warm_start_does_not_move_the_answer() {
    for family in FAMILIES {
        let data = Likelihood::random(&mut Random::new(6), family, 50, 4);
        let fit = glm(family, 0.3).fit(&data.a, &data.y).unwrap();
        let again = glm(family, 0.3).warm_start(&fit).fit(&data.a, &data.y).unwrap();
        assert_eq!((again.coefficients(), again.iterations()), (fit.coefficients(), 0), "{family:?}");
        assert_eq!(again.intercept(), fit.intercept(), "{family:?}");
        for other in [glm(family, 0.4).fit(&data.a, &data.y), glm(family, 0.0).fit(&(&data.a / 1e5), &data.y)]
        {
            let warm = glm(family, 0.3).warm_start(&other.unwrap()).fit(&data.a, &data.y).unwrap();
            assert!(distance(&beta(&warm), &beta(&fit)) <= 1e-9 && warm.iterations() <= fit.iterations());
        }
        let narrow = glm(family, 0.3).warm_start(&fit).fit(data.a.slice(s![.., ..2]), &data.y);
        assert_invalid(narrow, "warm_start", "4 coefficients");
    }
}

#[test]
fn bad_input_is_named() {
    let (a, y) = (array![[1.0], [2.0], [4.0]], array![0.5, 0.2, 0.9]);
    let ranges =
        [(Family::Binomial, 1.5), (Family::Binomial, -1.0), (Family::Poisson, -1.0), (Family::Gamma, 0.0)];
    for (family, value) in ranges.into_iter().chain(FAMILIES.map(|family| (family, f64::NAN))) {
        assert_invalid(glm(family, 1.0).fit(&a, &array![0.5, 0.2, value]), "y", "2");
    }
    assert_invalid(glm(Family::Gamma, 1.0).fit(&a, &array![1.0, -3.0, 1.0]), "y", "-3.0 at row 1");
    let model = || glm(Family::Binomial, 1.0);
    assert_invalid(glm(Family::Poisson, -1.0).fit(&a, &y), "lambda", "-1");
    assert_invalid(model().fit(&array![[1.0], [f64::INFINITY], [0.0]], &y), "a", "inf");
    assert_invalid(model().fit(&a, &array![0.0, 1.0]), "y", "3");
    assert_invalid(model().offset(&array![1.0]).fit(&a, &y), "offset", "3");
    assert_invalid(model().weights(&array![1.0, -1.0, 1.0]).fit(&a, &y), "weights", "-1");
    assert_invalid(model().fit(&a, &y).unwrap().predict(&Array2::zeros((1, 2))), "a", "2 columns");
    assert_invalid(model().offset(&y).fit(&a, &y).unwrap().predict(&a), "offset", "predict_with_offset");
}

#[test]
fn not_converging_is_an_error() {
    let data = Likelihood::random(&mut Random::new(7), Family::Poisson, 50, 4);
    let error = glm(Family::Poisson, 0.1).max_iterations(1).fit(&data.a, &data.y).unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::NoConvergence { .. }));
    assert!(error.to_string().contains("`max_iterations` = 1"), "{error}");
    assert_eq!(error.last_iterate::<f64>().unwrap().len(), 4);
}

#[test]
fn statistics_follow_their_definitions() {
    for (family, lambda) in FAMILIES.into_iter().flat_map(|family| [(family, 0.0), (family, 2.0)]) {
        let random = &mut Random::new(8);
        let mut data = Likelihood::random(random, family, 30, 3);
        data.weights = random.vector::<f64>(30).exp();
        let fit = assert_optimal(&data, lambda);
        let (best, means) = (beta(&fit), fit.predict(&data.a).unwrap());
        // The expected information is the observed one where y equals its mean.
        let information = Likelihood { y: means.clone(), ..data.clone() }.hessian(best.view()).unwrap();
        let total = &information + bordered(&(Array2::eye(3) * lambda));
        let inverse = real(&Exact::new(&total).solve(&Exact::identity(4)));
        let freedom = inverse.dot(&information).diag().sum();
        let dispersion = match family {
            Family::Gamma => ((&data.y / &means - 1.0).pow2() * &data.weights).sum() / (30.0 - freedom),
            Family::Gaussian => ((&data.y - &means).pow2() * &data.weights).sum() / (30.0 - freedom),
            _ => 1.0,
        };
        let covariance = inverse.dot(&information).dot(&inverse) * dispersion;
        assert_close(fit.degrees_of_freedom().unwrap(), freedom, 1e-7, family);
        assert_close(fit.dispersion().unwrap(), dispersion, 1e-7, family);
        assert_close(fit.intercept_standard_error().unwrap(), covariance[(0, 0)].sqrt(), 1e-7, family);
        assert!(distance(&fit.covariance().unwrap(), &covariance.slice(s![1.., 1..])) <= 1e-7);
        assert!(distance(&fit.standard_errors().unwrap(), &covariance.diag().slice(s![1..]).sqrt()) <= 1e-7);
        assert!(fit.summary().unwrap().to_string().contains(&format!("{family:?} regression on 30 rows")));
    }
}

#[test]
fn log_likelihoods_are_those_of_the_densities() {
    use statrs::distribution::{Binomial, Continuous, Discrete, Gamma, Normal, Poisson};
    let (a, counts) = (array![[0.0], [1.0], [3.0], [4.0]], array![1.0, 0.0, 7.0, 1_500.0]);
    let trials = array![4.0, 3.0, 9.0, 2_000.0];
    for family in FAMILIES {
        let y = if family == Family::Binomial { &counts / &trials } else { &counts + 1.0 };
        let fit = glm(family, 0.5).weights(&trials).fit(&a, &y).unwrap();
        let (means, dispersion) = (fit.predict(&a).unwrap(), fit.deviance() / 4.0);
        let row = |i: usize| match (family, trials[i] / dispersion) {
            (Family::Binomial, _) => {
                Binomial::new(means[i], trials[i] as u64).unwrap().ln_pmf(counts[i] as u64)
            }
            (Family::Poisson, _) => trials[i] * Poisson::new(means[i]).unwrap().ln_pmf(y[i] as u64),
            (Family::Gamma, shape) => Gamma::new(shape, shape / means[i]).unwrap().ln_pdf(y[i]),
            (_, precision) => Normal::new(means[i], precision.recip().sqrt()).unwrap().ln_pdf(y[i]),
        };
        assert_close(fit.log_likelihood(), (0..4).map(row).sum(), 1e-9, family);
    }
}

/// The mean deviance of the rows, each under the coefficients that `refit` finds without it.
fn held_out_deviance(data: &Likelihood, refit: impl Fn(&Likelihood) -> Array1<f64>) -> f64 {
    let loss = |row: usize| {
        let mut rest = data.clone();
        rest.weights[row] = 0.0;
        data.rows(refit(&rest).view())[0][row]
    };
    2.0 * (0..data.y.len()).map(loss).sum::<f64>() / data.y.len() as f64
}

#[test]
fn tuning_agrees_with_real_refits() {
    for family in FAMILIES {
        let random = &mut Random::new(9);
        let mut data = Likelihood::random(random, family, 60, 3);
        data.a = concatenate![Axis(1), data.a, random.matrix(60, 3)];
        let fit = Glm::tuned(family).backend(BACKEND).fit(&data.a, &data.y).unwrap();
        let (score, best, shift) =
            (fit.selection().unwrap().score(), beta(&fit), Array2::eye(6) * fit.lambda());
        let one_step = held_out_deviance(&data, |rest| {
            let gradient = rest.gradient(best.view()).unwrap() + bordered(&shift).dot(&best);
            let hessian = rest.hessian(best.view()).unwrap() + bordered(&shift);
            &best - &real(&Exact::new(&hessian).solve(&Exact::column(&gradient))).column(0)
        });
        assert_close(score, one_step, 1e-7, family);
        let [below, at, above] = [0.2, 1.0, 5.0]
            .map(|factor| held_out_deviance(&data, |rest| rest.optimum(&(&shift * factor), true)));
        // That step is an approximation: it must find the optimism of the fit's own deviance within a quarter.
        assert_close(score - fit.deviance() / 60.0, at - fit.deviance() / 60.0, 0.25, family);
        assert!(at < below && at < above, "{family:?}: {below} {at} {above}");
        assert!(distance(&beta(&assert_optimal(&data, fit.lambda())), &beta(&fit)) <= 1e-8);
    }
    for (m, n) in [(40, 5), (15, 25)] {
        let data = Likelihood::random(&mut Random::new(10), Family::Gaussian, m, n);
        let ridge = Ridge::tuned(Criterion::leave_one_out()).fit(&data.a, &data.y).unwrap();
        let fit = Glm::tuned(Family::Gaussian).fit(&data.a, &data.y).unwrap();
        assert_close(fit.selection().unwrap().score(), ridge.selection().unwrap().score(), 1e-5, m);
    }
}

#[test]
fn many_rows_many_columns_and_single_precision() {
    let random = &mut Random::new(11);
    for family in FAMILIES {
        assert_optimal(&Likelihood::random(random, family, 60_000, 3), 1.0);

        let wide = Likelihood::random(random, family, 20, 30_000);
        let fit = glm(family, 50.0).fit(&wide.a, &wide.y).unwrap();
        let gradient = wide.gradient(beta(&fit).view()).unwrap();
        assert!(distance(&(fit.coefficients() * -50.0), &gradient.slice(s![1..])) <= 1e-7, "{family:?}");

        let data = Likelihood::random(random, family, 50, 4);
        let (a, y) = (data.a.mapv(|v| v as f32), data.y.mapv(|v| v as f32));
        let double = assert_optimal(&Likelihood::new(family, a.mapv(f64::from), y.mapv(f64::from)), 1.0);
        let single = Glm::new(family, 1.0).backend(BACKEND).fit(&a, &y).unwrap();
        assert!(distance(&single.coefficients().mapv(f64::from), double.coefficients()) <= 1e-6);
    }
}

#[test]
fn extreme_data_gives_a_stationary_point_or_an_error() {
    let mut answers = 0;
    for seed in seeds() {
        let random = &mut Random::new(seed);
        let (m, n, decades) =
            (1 + random.index(12), 1 + random.index(4), [3.0, 12.0, 200.0][random.index(3)]);
        let mut data = Likelihood::random(random, FAMILIES[seed as usize % 4], m, n);
        (data.a, data.weights) =
            (awkward(random, m, n, decades), awkward(random, m, 1, decades).column(0).abs());
        if data.family != Family::Binomial {
            data.y *= magnitude(random, decades);
        }
        let model = match seed % 11 {
            0 => Glm::tuned(data.family).backend(BACKEND),
            choice => glm(data.family, magnitude(random, decades) * f64::from(choice > 2)),
        };
        let Ok(fit) = model.weights(&data.weights).fit(&data.a, &data.y) else { continue };
        answers += 1;
        assert!(beta(&fit).iter().all(|v| v.is_finite()) && !fit.log_likelihood().is_nan(), "{seed}");
        assert!(fit.standard_errors().iter().flatten().all(|v| v.is_finite()), "{seed}");
        assert!(fit.summary().iter().all(|summary| !summary.to_string().contains("NaN")), "{seed}");
        if decades < 10.0 {
            let (best, [_, slopes, curvatures]) = (beta(&fit), data.rows(beta(&fit).view()));
            let pull = bordered(&Array2::eye(n)).dot(&best) * fit.lambda();
            let sizes = with_ones(&data.a).abs();
            let scale = (slopes.abs() + curvatures * (sizes.dot(&best.abs()) + 1.0)).dot(&sizes);
            assert!(norm(&(data.gradient(best.view()).unwrap() + pull)) <= 1e-9 * norm(&scale), "{seed}");
        }
    }
    assert!(answers > seeds().end * 2 / 3, "{answers}");
}

#[test]
fn a_nearly_constant_response_keeps_the_digits_of_its_slope() {
    let a = Array2::from_shape_fn((5, 1), |(i, _)| i as f64);
    for base in [1.7e9, 1.7e12, 1.7e15] {
        for family in [Family::Poisson, Family::Gamma, Family::Tweedie, Family::NegativeBinomial] {
            let fit = Glm::new(family, 0.0).fit(&a, &(base + 64.0 * &a.column(0))).unwrap();
            // The rows are symmetric about the middle one, so the next term is (64/base)² times smaller.
            assert_close(fit.coefficients()[0], 64.0 / (base + 128.0), 1e-9, (base, family));
        }
    }
}
