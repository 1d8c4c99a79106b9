//! Bounds, tolerances, folds and predictors, which `Ridge` and `Glm` share.

use ndarray::{Array1, Array2, Axis, array, concatenate, s};
use ndarray_tikhonov::*;

use crate::support::likelihood::{FAMILIES, Likelihood};
use crate::support::*;

/// The conditions of Karush, Kuhn and Tucker for the penalty λ‖x‖², with some coefficient on a bound and some off.
#[track_caller]
pub fn assert_stationary(
    data: &Likelihood,
    (intercept, x): (f64, &Array1<f64>),
    lambda: f64,
    [lower, upper]: &[Array1<f64>; 2],
) {
    let gradient = data.gradient(concatenate![Axis(0), [intercept], x.view()].view()).unwrap();
    let slopes = &gradient.slice(s![1..]) + x * lambda;
    let projected = Array1::from_shape_fn(x.len(), |j| {
        assert!(lower[j] <= x[j] && x[j] <= upper[j]);
        if (x[j] == lower[j] && slopes[j] > 0.0) || (x[j] == upper[j] && slopes[j] < 0.0) {
            0.0
        } else {
            slopes[j]
        }
    });
    let held = (0..x.len()).filter(|&j| x[j] == lower[j] || x[j] == upper[j]).count();
    assert!(0 < held && held < x.len(), "{:?}: {held}", data.family);
    assert!(
        norm(&projected).hypot(gradient[0]) < 1e-9 * norm(&gradient),
        "{:?}: {:e}",
        data.family,
        norm(&projected)
    );
}

#[test]
fn bounded_fits_are_stationary() {
    let random = &mut Random::new(1);
    for (family, (m, n, lambda)) in FAMILIES.into_iter().flat_map(|family| {
        [(60, 8, 0.0), (60, 8, 2.0), (15, 40, 1.0), (20, 600, 30.0)].map(|size| (family, size))
    }) {
        let mut data = Likelihood::random(random, family, m, n);
        data.weights = Array1::from_shape_fn(m, |i| [1.0, 2.0, 0.0, 0.5][i % 4]);
        let unbounded = f64::INFINITY;
        let sides = |j: usize| {
            [[0.0, unbounded], [-unbounded, 0.0], [0.05, 0.1], [-0.25, -0.25], [-unbounded, unbounded]][j % 5]
        };
        let bounds =
            [0, 1].map(|side| Array1::from_shape_fn(n, |j| sides(j)[side] / (n as f64 / 8.0).floor()));
        let model = Glm::new(family, lambda).backend(BACKEND).weights(&data.weights);
        let fit = model.clone().bounds(&bounds[0], &bounds[1]).fit(&data.a, &data.y).unwrap();
        assert_stationary(&data, (fit.intercept(), fit.coefficients()), lambda, &bounds);
        let signs = [0.0, unbounded].map(|bound| Array1::from_elem(n, bound));
        let positive = model.nonnegative().warm_start(&fit).fit(&data.a, &data.y).unwrap();
        assert_stationary(&data, (positive.intercept(), positive.coefficients()), lambda, &signs);
        if family == Family::Gaussian {
            let model =
                Ridge::new(lambda).backend(BACKEND).weights(&data.weights).bounds(&bounds[0], &bounds[1]);
            let ridge = model.fit(&data.a, &data.y).unwrap();
            assert!(distance(ridge.coefficients(), fit.coefficients()) < 1e-11);
            assert_close(
                ridge.maximum_likelihood_variance().unwrap()
                    * data.weights.iter().filter(|&&w| w > 0.0).count() as f64,
                fit.deviance(),
                1e-9,
                m,
            );
        }
    }
}

#[test]
fn a_bound_stops_a_separation_only_on_its_own_side() {
    let (a, y) = (array![[-2.0], [-1.0], [1.0], [2.0]], array![0.0, 0.0, 1.0, 1.0]);
    let (model, lower, upper) = (Glm::new(Family::Binomial, 0.0), array![-1.0], array![7.0]);
    assert_eq!(model.clone().bounds(&lower, &upper).fit(&a, &y).unwrap().coefficients()[0], 7.0);
    assert!(model.clone().nonnegative().fit(&a, &y).unwrap_err().to_string().contains("separate"));
    assert_eq!(model.nonnegative().fit(&-a, &y).unwrap().coefficients()[0], 0.0);
}

#[test]
fn statistics_are_withheld_only_where_they_do_not_apply() {
    let data = Likelihood::random(&mut Random::new(2), Family::Gamma, 30, 4);
    let (a, y, far) = (&data.a, &data.y, Array1::from_elem(4, 1e3));
    let (free, near) = (Ridge::new(1.0).fit(a, y).unwrap(), -&far);
    let loose = Ridge::new(1.0).bounds(&near, &far).fit(a, y).unwrap();
    assert!(distance(&loose.standard_errors().unwrap(), &free.standard_errors().unwrap()) < 1e-9);
    let held = Ridge::new(1.0).bounds(&far, &far).fit(a, y).unwrap();
    let bare = Ridge::tuned(Criterion::gcv()).statistics(false).fit(a, y).unwrap();
    #[cfg(feature = "serde")]
    let [held, bare] = [held, bare].map(|fit| crate::saved::reloaded(&fit));
    for (fit, cause) in [(&held, "bounds"), (&bare, "statistics")] {
        assert_invalid(fit.degrees_of_freedom(), cause, "");
        assert_invalid(fit.prediction_intervals(a, 0.9), cause, "");
        assert!(fit.summary().unwrap().to_string().contains("undefined"));
    }
    assert_invalid(held.leverages(a), "bounds", "");
    assert_invalid(held.leave_one_out_residuals(a, y), "bounds", "");
    assert!(bare.leverages(a).is_ok());
    assert_invalid(
        Glm::tuned(Family::Gamma).statistics(false).fit(a, y).unwrap().standard_errors(),
        "statistics",
        "",
    );
    assert_invalid(
        Glm::new(Family::Gamma, 1.0).nonnegative().fit(&-a, &a.sum_axis(Axis(1)).exp()).unwrap().dispersion(),
        "bounds",
        "",
    );
}

#[test]
fn bad_options_are_named() {
    let (a, y) = (array![[1.0, 2.0], [2.0, 1.0], [3.0, 5.0]], array![1.0, 0.0, 1.0]);
    let (ridge, glm) = (Ridge::new(1.0), Glm::tuned(Family::Binomial));
    for tolerance in [0.0, 1e-17, 1.0, f64::NAN] {
        assert_invalid(ridge.clone().tolerance(tolerance).fit(&a, &y), "tolerance", "must be");
        assert_invalid(glm.clone().tolerance(tolerance).fit(&a, &y), "tolerance", "must be");
    }
    let (zeros, short, nan) = (array![0.0, 0.0], array![0.0], array![0.0, f64::NAN]);
    assert_invalid(ridge.clone().bounds(&short, &zeros).fit(&a, &y), "lower", "length 1");
    assert_invalid(glm.clone().bounds(&zeros, &nan).fit(&a, &y), "upper", "index 1");
    assert_invalid(glm.clone().criterion(Criterion::l_curve()).fit(&a, &y), "criterion", "k_fold");
    assert_invalid(glm.clone().criterion(Criterion::k_fold(4)).fit(&a, &y), "criterion", "2 folds");
    let error = glm.criterion(Criterion::k_fold(3)).fit(&a, &y).unwrap_err().to_string();
    assert!(error.contains("without fold 1") && error.contains("every `y` is 1"), "{error}");
}

#[test]
fn a_glm_scores_its_folds_as_exact_refits_do() {
    let random = &mut Random::new(3);
    for family in FAMILIES {
        let mut data = Likelihood::random(random, family, 48, 6);
        (data.weights, data.offset) =
            (Array1::from_shape_fn(48, |i| [1.0, 2.0, 0.5][i % 3]), random.vector::<f64>(48) / 5.0);
        let labels = || (0..48).map(|i| i * i % 7);
        let means = |lambda: f64| {
            [0, 1, 2, 4].map(|fold| {
                let is_held: Array1<f64> = labels().map(|label| f64::from(label == fold)).collect();
                let others = Likelihood { weights: &data.weights * (1.0 - &is_held), ..data.clone() };
                let losses = &data.rows(others.optimum(&(Array2::eye(6) * lambda), true).view())[0];
                (2.0 * losses.dot(&is_held), is_held.sum())
            })
        };
        let score = |lambda| means(lambda).iter().map(|fold| fold.0).sum::<f64>() / 48.0;
        let model = Glm::tuned(family).backend(BACKEND).weights(&data.weights).offset(&data.offset);
        let fit = model.clone().criterion(Criterion::grouped(labels())).fit(&data.a, &data.y).unwrap();
        let (lambda, least) = (fit.lambda(), fit.selection().unwrap().score());
        assert_close(least, score(lambda), 1e-8, family);
        assert!([0.01, 0.9, 1.1, 100.0].iter().all(|factor| least <= score(lambda * factor)), "{family:?}");
        assert!(
            distance(fit.coefficients(), &data.optimum(&(Array2::eye(6) * lambda), true).slice(s![1..]))
                < 1e-9
        );

        let error = Array1::from_iter(means(lambda).map(|(sum, rows)| sum / rows)).std(1.0) / 2.0;
        let fit = model
            .clone()
            .criterion(Criterion::grouped(labels()).one_standard_error())
            .fit(&data.a, &data.y)
            .unwrap();
        if fit.selection().unwrap().optimum() == Optimum::Interior {
            assert_close(score(fit.lambda()), least + error, 1e-4, family);
        }
        assert!(fit.lambda() > lambda);

        let fit = model.criterion(Criterion::gcv()).fit(&data.a, &data.y).unwrap();
        if family != Family::Gamma {
            let gcv = 48.0 * fit.deviance() / (48.0 - fit.degrees_of_freedom().unwrap()).powi(2);
            assert_close(fit.selection().unwrap().score(), gcv, 1e-6, family);
        }
    }
}

#[test]
fn folds_score_the_fits_within_the_bounds() {
    let data = Likelihood::random(&mut Random::new(4), Family::Gaussian, 40, 12);
    let score = |lambda: f64| {
        let of_fold = |fold: usize| {
            let weights = Array1::from_shape_fn(40, |i| f64::from(i / 10 != fold));
            let fit = Ridge::new(lambda).nonnegative().weights(&weights).fit(&data.a, &data.y).unwrap();
            (fit.predict(&data.a).unwrap() - &data.y).pow2().dot(&(1.0 - &weights))
        };
        (0..4).map(of_fold).sum::<f64>() / 40.0
    };
    let ridge = Ridge::tuned(Criterion::k_fold(4)).nonnegative().fit(&data.a, &data.y).unwrap();
    let glm = Glm::tuned(Family::Gaussian)
        .criterion(Criterion::k_fold(4))
        .nonnegative()
        .fit(&data.a, &data.y)
        .unwrap();
    for selection in [ridge.selection().unwrap(), glm.selection().unwrap()] {
        assert_close(selection.score(), score(selection.lambda()), 1e-8, "score");
        assert!(
            [0.01, 0.9, 1.1, 100.0]
                .iter()
                .all(|factor| selection.score() <= score(selection.lambda() * factor))
        );
    }
}

#[test]
fn a_predictor_predicts_as_its_fit_and_holds_no_rows() {
    let random = &mut Random::new(5);
    let data = Likelihood::random(random, Family::Poisson, 50, 600);
    let (a, offset) = (&data.a, random.vector::<f64>(50));
    let ridge = Ridge::new(1.0).fit(a, &random.matrix::<f64>(50, 2)).unwrap();
    let glm = Glm::new(Family::Poisson, 1.0).offset(&offset).fit(a, &data.y).unwrap();
    let (lines, counts) = (ridge.predictor(), glm.predictor());
    #[cfg(feature = "serde")]
    let (lines, counts) = {
        let text = serde_json::to_string(&lines).unwrap();
        let whole = serde_json::to_string(&ridge.clone().with_saved_data()).unwrap();
        assert!(text.len() < 120 * 600 && whole.len() > 15 * a.len());
        assert!(serde_json::from_str::<Predictor<f64>>(&text).unwrap_err().to_string().contains("Ix2"));
        (crate::saved::reloaded(&lines), crate::saved::reloaded(&counts))
    };
    assert_eq!(lines.predict(a).unwrap(), ridge.predict(a).unwrap());
    assert_eq!(counts.predict_with_offset(a, &offset).unwrap(), glm.predict_with_offset(a, &offset).unwrap());
    assert_invalid(counts.predict(a), "offset", "predict_with_offset");
    assert_invalid(lines.predict(a.t()), "a", "columns");
}
