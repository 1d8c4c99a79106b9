//! The negative binomial and Tweedie's family.

use ndarray::{Array1, Array2, Axis, array, concatenate, s};
use ndarray_tikhonov::*;
use rand_distr::{Gamma, Poisson, StandardNormal};

use crate::support::*;

fn data(response: usize) -> (Array2<f64>, Array1<f64>, Array1<f64>, Array1<f64>) {
    (
        mgcv::table("a"),
        mgcv::table("more_responses").column(response).to_owned(),
        mgcv::vector("weights"),
        mgcv::vector("offset"),
    )
}

/// `expected` has two figures, then the intercept and the slopes, and then their errors at dispersion 1.
#[track_caller]
fn assert_fit(fit: &GlmFit<f64>, first: f64, expected: &Array1<f64>) {
    assert_close(first, expected[0], 1e-6, "first");
    assert_close(fit.log_likelihood(), expected[1], 1e-8, "likelihood");
    assert!(
        distance(
            &concatenate![Axis(0), [fit.intercept()], fit.coefficients().view()],
            &expected.slice(s![2..9])
        ) < 1e-7
    );
    assert!(
        distance(
            &(fit.standard_errors().unwrap() / fit.dispersion().unwrap().sqrt()),
            &expected.slice(s![10..])
        ) < 1e-6
    );
}

#[test]
fn the_negative_binomial_agrees_with_mass() {
    let (a, y, weights, offset) = data(0);
    let fit = Glm::new(Family::NegativeBinomial, 0.0).weights(&weights).offset(&offset).fit(&a, &y).unwrap();
    assert_fit(&fit, fit.theta().unwrap(), &mgcv::vector("negative_binomial"));
}

#[test]
fn tweedie_agrees_with_mgcv() {
    let (a, y, weights, offset) = data(1);
    for power in [1.05, 1.3, 1.9] {
        let fit = Glm::new(Family::Tweedie, 0.0)
            .variance_power(power)
            .weights(&weights)
            .offset(&offset)
            .fit(&a, &y)
            .unwrap();
        assert_fit(&fit, fit.dispersion().unwrap(), &mgcv::vector(&format!("tweedie_{power}")));
        assert_eq!(fit.theta(), None);
    }
}

#[test]
fn additive_models_agree_with_mgcv() {
    for (k, model) in [
        Additive::new(Family::NegativeBinomial).theta(2.0),
        Additive::new(Family::Tweedie).variance_power(1.3),
    ]
    .into_iter()
    .enumerate()
    {
        let (a, y, _, offset) = data(k);
        let fit = model.smooth(0).knots(8).random(5).offset(&offset).fit(&a, &y).unwrap();
        let error =
            gap(&fit.predict_with_offset(&a, &offset).unwrap(), &mgcv::vector(&format!("more_fitted_{k}")));
        assert!(error < 1e-4, "{k}: {error}");
    }
    // The counts were drawn with θ = 2.
    let (a, y, _, offset) = data(0);
    let theta = crate::additive::every_term(Family::NegativeBinomial)
        .offset(&offset)
        .fit(&a, &y)
        .unwrap()
        .theta()
        .unwrap();
    assert!((1.0..6.0).contains(&theta), "{theta}");
}

#[test]
fn the_ends_are_the_simpler_families() {
    let (a, y, ..) = data(0);
    let (y, model) = (y + 1.0, |family| Glm::new(family, 0.7));
    for (near, family, tolerance) in [
        (model(Family::NegativeBinomial).theta(f64::INFINITY), Family::Poisson, 0.0),
        (model(Family::NegativeBinomial).theta(1e14), Family::Poisson, 1e-9),
        (model(Family::Tweedie).variance_power(1.0), Family::Poisson, 0.0),
        (model(Family::Tweedie).variance_power(2.0), Family::Gamma, 0.0),
        (model(Family::Tweedie).variance_power(2.0 - 1e-9), Family::Gamma, 1e-7),
    ] {
        let [near, end] = [near, model(family)].map(|model| model.fit(&a, &y).unwrap());
        assert!(distance(near.coefficients(), end.coefficients()) <= tolerance, "{family:?}");
        assert_close(near.log_likelihood(), end.log_likelihood(), tolerance, family);
    }
}

#[test]
fn counts_that_are_not_over_dispersed_say_so() {
    let a = mgcv::table("a");
    let y = (a.column(0).exp() * 9.0).round();
    for model in [Glm::new(Family::NegativeBinomial, 0.1), Glm::tuned(Family::NegativeBinomial)] {
        let fit = model.fit(&a, &y).unwrap();
        assert_eq!(fit.theta(), Some(f64::INFINITY));
        assert!(fit.summary().unwrap().to_string().contains("not over-dispersed"));
        assert!(
            distance(
                fit.coefficients(),
                Glm::new(Family::Poisson, fit.lambda()).fit(&a, &y).unwrap().coefficients()
            ) < 1e-8
        );
    }
}

#[test]
fn a_tuned_fit_is_the_fit_at_its_own_choices() {
    for (k, family) in [Family::NegativeBinomial, Family::Tweedie].into_iter().enumerate() {
        let (a, y, weights, offset) = data(k);
        for criterion in [Criterion::default(), Criterion::k_fold(4), Criterion::gcv(), Criterion::reml()] {
            let tuned = Glm::tuned(family)
                .criterion(criterion)
                .weights(&weights)
                .offset(&offset)
                .fit(&a, &y)
                .unwrap();
            // Only REML's θ is not that of the greatest likelihood at the fit.
            let theta =
                tuned.theta().filter(|_| tuned.selection().unwrap().criterion() == Some(CriterionKind::Reml));
            let fixed = theta.into_iter().fold(Glm::new(family, tuned.lambda()), Glm::theta);
            let fixed = fixed.weights(&weights).offset(&offset).fit(&a, &y).unwrap();
            assert!(distance(tuned.coefficients(), fixed.coefficients()) < 1e-7, "{family:?}");
            assert_close(tuned.theta().unwrap_or(1.0), fixed.theta().unwrap_or(1.0), 1e-7, family);
        }
    }
}

/// Counts with a θ and a strength of signal that the seed picks.
fn few_counts(seed: u64, (m, n): (usize, usize)) -> (Array2<f64>, Array1<f64>) {
    let rng = &mut Random::new(seed);
    let (theta, signal) = ([0.5, 3.0, 30.0, 1e6][rng.index(4)], [0.0, 0.3, 1.0][rng.index(3)]);
    let a = Array2::from_shape_simple_fn((m, n), || rng.sample(StandardNormal));
    let x = Array1::from_shape_simple_fn(n, || signal * rng.sample(StandardNormal) / (n as f64).sqrt());
    let y = a.dot(&x).mapv(|eta| {
        let factor = rng.sample(Gamma::new(theta, 1.0 / theta).unwrap());
        rng.sample(Poisson::new((eta + 1.5).exp() * factor + 1e-9).unwrap())
    });
    (a, y)
}

#[test]
fn a_tuned_lambda_is_the_choice_at_the_estimated_theta_or_an_error() {
    let (a, y) = few_counts(233, (30, 60));
    let model = Glm::tuned(Family::NegativeBinomial).criterion(Criterion::reml());
    let fit = model.fit(&a, &y).unwrap();
    let given = model.theta(fit.theta().unwrap()).fit(&a, &y).unwrap();
    assert_close(
        fit.degrees_of_freedom().unwrap(),
        given.degrees_of_freedom().unwrap(),
        1e-3,
        "degrees of freedom",
    );

    // Counts that vary less than Poisson's end at that model.
    let even = a.column(0).mapv(|entry| (2.0 + entry / 4.0).exp().round());
    let [fit, limit] = [Family::NegativeBinomial, Family::Poisson].map(|family| {
        Glm::tuned(family).criterion(Criterion::reml()).fit(a.slice(s![.., ..3]), &even).unwrap()
    });
    assert_eq!(fit.theta(), Some(f64::INFINITY));
    assert_close(fit.lambda(), limit.lambda(), 1e-3, "λ");

    // The λ for θ = ∞ gives θ = 4.3, and the λ for that gives ∞ again.
    let (a, y) = few_counts(221, (30, 60));
    let model = Glm::tuned(Family::NegativeBinomial).criterion(Criterion::default());
    assert!(model.fit(&a, &y).unwrap_err().to_string().contains("set `theta`"));
    assert!(model.theta(4.3).fit(&a, &y).is_ok());
}

#[test]
fn bad_parameters_are_named() {
    let (a, y, model) = (array![[0.0], [1.0], [1.0]], array![0.0, 2.0, 5.0], |family| Glm::new(family, 1.0));
    for (model, name, words) in [
        (model(Family::Poisson).theta(2.0), "theta", "Poisson"),
        (model(Family::Gamma).variance_power(1.5), "variance_power", "Gamma"),
        (model(Family::NegativeBinomial).theta(0.0), "theta", "above 0"),
        (model(Family::NegativeBinomial).theta(f64::NAN), "theta", "NaN"),
        (model(Family::Tweedie).variance_power(0.5), "variance_power", "1 to 2"),
        (model(Family::Tweedie).variance_power(2.0), "y", "above 0"),
    ] {
        assert_invalid(model.fit(&a, &y), name, words);
    }
    for family in [Family::NegativeBinomial, Family::Tweedie] {
        assert_invalid(model(family).fit(&a, &-&y), "y", "0 or more");
        let error = Glm::new(family, 0.0).fit(&a, &y).unwrap_err();
        assert!(error.to_string().contains("zero counts"), "{error}");
    }
}
