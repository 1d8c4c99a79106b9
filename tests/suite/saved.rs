//! Saving and loading.

use ndarray::{Array1, Array2, Ix2, array};
use ndarray_tikhonov::*;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::support::*;

pub fn reloaded<V: Serialize + DeserializeOwned>(value: &V) -> V {
    serde_json::from_str(&serde_json::to_string(value).unwrap()).unwrap()
}

fn complaint<V: DeserializeOwned>(text: &str) -> String {
    serde_json::from_str::<V>(text).err().unwrap_or_else(|| panic!("loaded {text}")).to_string()
}

/// Changes each digit, cuts the text at each place, and drops each table.
fn assert_damage_is_refused<V: DeserializeOwned>(text: &str) {
    let text = text.trim_end();
    for (at, symbol) in text.char_indices() {
        complaint::<V>(&text[..at]);
        if let Some(digit) = symbol.to_digit(10) {
            complaint::<V>(&format!("{}{}{}", &text[..at], (digit + 1) % 10, &text[at + 1..]));
        }
    }
    let whole: Value = serde_json::from_str(text).unwrap();
    for name in whole["tables"].as_object().unwrap().keys() {
        let mut part = whole.clone();
        part["tables"].as_object_mut().unwrap().remove(name);
        assert!(complaint::<V>(&part.to_string()).contains("damaged"));
    }
    assert!(complaint::<V>(r#"{"version":4,"layout":"new"}"#).contains("format version is 4"));
}

#[test]
fn a_ridge_fit_comes_back_whole() {
    let random = &mut Random::new(1);
    for (m, n) in [(20, 4), (5, 8), (5, 5), (6, 5)] {
        let (a, ys): (Array2<f64>, _) = (random.matrix(m, n), random.matrix(m, 2));
        let (l, diagonal) = (random.matrix::<f64>(n, n), random.vector::<f64>(n).exp());
        let terms = [Penalty::identity().on(0..3), Penalty::norm_of(&l)];
        let (square, weights) = (l.t().dot(&l), Array1::from_shape_fn(m, |i| (i % 5) as f64));
        for model in [
            Ridge::new(0.5),
            Ridge::new(0.5).intercept(false).penalty(Penalty::difference(1)).weights(&weights),
            Ridge::new(0.5)
                .penalty(Penalty::grid_difference(1, if n % 2 == 0 { (2, n / 2) } else { (n, 1) })),
            Ridge::new(0.5).standardize(true).penalty(Penalty::quadratic(&square)),
            Ridge::tuned(Criterion::reml()).per_target(true).penalty(Penalty::diagonal(&diagonal)),
            Ridge::tuned(Criterion::gcv()).penalty(Penalty::norm_of(&l)).weights(&weights),
            Ridge::new(0.5).penalty(Penalty::sum(&terms, &[2.0, 0.3])),
            Ridge::tuned(Criterion::reml()).per_target(true).standardize(true).penalties(&terms),
        ] {
            let fit = model.fit(&a, &ys).unwrap().with_saved_data();
            let back = reloaded(&fit);
            assert_eq!((back.coefficients(), back.intercepts()), (fit.coefficients(), fit.intercepts()));
            assert_eq!(back.predict(&a).unwrap(), fit.predict(&a).unwrap());
            assert_eq!(back.leverages(&a).unwrap(), fit.leverages(&a).unwrap());
            let [fit, back] = [fit.target(1).unwrap(), reloaded(&back.target(1).unwrap())];
            assert_eq!(back.summary().unwrap().to_string(), fit.summary().unwrap().to_string());
            assert_eq!(back.selection().map(Selection::criterion), fit.selection().map(Selection::criterion));
            match [fit, back].map(|fit| fit.prediction_intervals(&a, 0.9)) {
                [Ok(bounds), Ok(again)] => assert!(distance(&again, &bounds) < 1e-9),
                // Tuning chose to interpolate.
                errors => assert!(m < 20 && errors.iter().all(|error| error.is_err())),
            }
        }
    }
}

const RIDGE: &str = include_str!("saved/ridge-1.json");

#[test]
fn a_ridge_fit_of_version_1_opens() {
    // The line through (1, 1), (2, 3), (3, 2) and (4, 4) at λ = 3, by hand.
    let fit: RidgeFit<f64> = serde_json::from_str(RIDGE).unwrap();
    assert_close(fit.coefficients()[0], 0.5, 1e-15, "slope");
    assert_close(fit.predict(&array![[4.5]]).unwrap()[0], 3.5, 1e-15, "prediction");
    assert_close(fit.degrees_of_freedom().unwrap(), 1.625, 1e-14, "freedom");
    assert_close(fit.r_squared(), 0.55, 1e-14, "R²");
}

#[test]
fn a_damaged_ridge_fit_is_refused() {
    assert_damage_is_refused::<RidgeFit<f64>>(RIDGE);
    assert!(complaint::<RidgeFit<f64, Ix2>>(RIDGE).contains("Ix1"));
}

#[test]
fn a_glm_fit_comes_back_whole() {
    for (family, (m, n)) in likelihood::FAMILIES.into_iter().zip([(20, 4), (6, 9), (30, 2), (20, 4)]) {
        let data = likelihood::Likelihood::random(&mut Random::new(2), family, m, n);
        for model in [Glm::new(family, 0.5).offset(&data.offset), Glm::tuned(family).standardize(true)] {
            let fit = model.fit(&data.a, &data.y).unwrap().with_saved_data();
            let back = reloaded(&fit);
            assert_eq!((back.coefficients(), back.intercept()), (fit.coefficients(), fit.intercept()));
            assert_eq!(back.predict(&data.a).ok(), fit.predict(&data.a).ok());
            assert_eq!(back.summary().unwrap().to_string(), fit.summary().unwrap().to_string());
        }
    }
}

const GLM: &str = include_str!("saved/glm-1.json");

#[test]
fn a_glm_fit_of_version_1_opens() {
    // Counts of 2 at x = 0 and 6 at x = 1, at λ = 0.
    let fit: GlmFit<f64> = serde_json::from_str(GLM).unwrap();
    assert_eq!(fit.family(), Family::Poisson);
    assert_close(fit.predict(&array![[2.0]]).unwrap()[0], 18.0, 1e-12, "prediction");
    assert_close(fit.standard_errors().unwrap()[0], (2.0_f64 / 3.0).sqrt(), 1e-7, "standard error");
}

#[test]
fn a_damaged_glm_fit_is_refused() {
    assert_damage_is_refused::<GlmFit<f64>>(GLM);
    assert!(complaint::<GlmFit<f64>>(RIDGE).contains("ridge"));
}

#[test]
fn an_additive_fit_comes_back_whole() {
    let (a, beyond) = (mgcv::table("a"), mgcv::table("beyond"));
    for (k, family) in likelihood::FAMILIES.into_iter().enumerate() {
        let fit = crate::additive::every_term(family).fit(&a, &mgcv::table("responses").column(k)).unwrap();
        let back = reloaded(&fit);
        assert_eq!(back.predict(&beyond).unwrap(), fit.predict(&beyond).unwrap());
        assert!(distance(&back.bands(&beyond, 0.9).unwrap().1, &fit.bands(&beyond, 0.9).unwrap().1) < 1e-9);
        assert_eq!(back.summary().unwrap().to_string(), fit.summary().unwrap().to_string());
    }
}

#[test]
fn labels_and_parameters_come_back() {
    let (a, y) = (array![[0.0], [1.0], [2.0], [3.0]], array![0.0, 9.0, 1.0, 30.0]);
    let fit =
        ndarray_tikhonov::Multinomial::new(1.0).fit(&a, &array![usize::MAX, 0, usize::MAX - 1, 0]).unwrap();
    assert_eq!(
        (reloaded(&fit).labels(), reloaded(&fit).probabilities(&a).unwrap()),
        (fit.labels(), fit.probabilities(&a).unwrap())
    );
    assert_damage_is_refused::<ndarray_tikhonov::MultinomialFit<f64>>(&serde_json::to_string(&fit).unwrap());
    let counts = Glm::new(Family::NegativeBinomial, 1.0);
    for model in
        [counts.clone(), counts.theta(f64::INFINITY), Glm::new(Family::Tweedie, 1.0).variance_power(1.0)]
    {
        let fit = model.fit(&a, &y).unwrap();
        assert_eq!(reloaded(&fit).summary().unwrap().to_string(), fit.summary().unwrap().to_string());
        assert_eq!(reloaded(&fit.predictor()).predict(&a).unwrap(), fit.predict(&a).unwrap());
    }
}

const ADDITIVE: &str = include_str!("saved/additive-2.json");

#[test]
fn an_additive_fit_of_version_2_opens() {
    // The line 2t, and groups at −3, 0 and 3 with mean squares of 36 between and 1 within, by hand.
    let fit: AdditiveFit<f64> = serde_json::from_str(ADDITIVE).unwrap();
    assert_close(fit.dispersion().unwrap(), 1.0, 1e-6, "dispersion");
    assert_close(fit.predict(&array![[10.0, 2.0]]).unwrap()[0], 20.0 + 3.0 * 35.0 / 36.0, 1e-6, "prediction");
    assert_eq!(fit.selection().unwrap().criterion(), None);
    assert_damage_is_refused::<AdditiveFit<f64>>(ADDITIVE);
}

#[test]
fn an_accumulator_goes_on_as_if_it_had_never_been_saved() {
    let random = &mut Random::new(3);
    for empty in [Accumulator::<f64, Ix2>::new(3), Accumulator::with_intercept(3)] {
        let (mut kept, mut saved) = (empty.clone(), empty);
        for _ in 0..200 {
            let (a, y) = (random.matrix::<f64>(2, 3), random.matrix(2, 2));
            saved = reloaded(&saved);
            kept.push(&a, &y).and(saved.push(&a, &y)).unwrap();
            kept.discount(0.999).and(saved.discount(0.999)).unwrap();
        }
        let [of_kept, of_saved] =
            [&kept, &saved].map(|rows| rows.select(ndarray_tikhonov::Criterion::gcv()).unwrap().score());
        assert_eq!(of_kept, of_saved);
        let x = kept.solve(0.1).unwrap().into_x();
        assert_eq!(
            (saved.solve(0.1).unwrap().x(), saved.intercepts(&x).unwrap()),
            (&x, kept.intercepts(&x).unwrap())
        );
    }
}

const ACCUMULATOR: &str = include_str!("saved/accumulator-1.json");

#[test]
fn an_accumulator_of_version_1_opens() {
    // It holds the first three points of the ridge fit above.
    let mut stream: Accumulator<f64> = serde_json::from_str(ACCUMULATOR).unwrap();
    stream.push(&array![[4.0]], &array![4.0]).unwrap();
    let x = stream.solve(3.0).unwrap().into_x();
    assert_close(x[0], 0.5, 1e-14, "slope");
    assert_close(stream.intercepts(&x).unwrap()[0], 1.25, 1e-14, "intercept");
}

#[test]
fn a_damaged_accumulator_is_refused() {
    assert_damage_is_refused::<Accumulator<f64>>(ACCUMULATOR);
    assert!(complaint::<Accumulator<f64, Ix2>>(ACCUMULATOR).contains("Ix1"));
    assert!(complaint::<Accumulator<num_complex::Complex64>>(ACCUMULATOR).contains("f64"));
}

/// Release 0.1.0 wrote these, of the same data as the files in JSON.
#[test]
fn files_in_ron_of_version_1_open() {
    let ridge: RidgeFit<f64> = ron::from_str(include_str!("saved/ridge-1.ron")).unwrap();
    assert_close(ridge.predict(&array![[4.5]]).unwrap()[0], 3.5, 1e-15, "prediction");
    assert_close(ridge.degrees_of_freedom().unwrap(), 1.625, 1e-14, "freedom");
    let glm: GlmFit<f64> = ron::from_str(include_str!("saved/glm-1.ron")).unwrap();
    assert_close(glm.predict(&array![[2.0]]).unwrap()[0], 18.0, 1e-12, "prediction");
    let mut stream: Accumulator<f64> = ron::from_str(include_str!("saved/accumulator-1.ron")).unwrap();
    stream.push(&array![[4.0]], &array![4.0]).unwrap();
    assert_close(stream.solve(3.0).unwrap().x()[0], 0.5, 1e-14, "slope");
}

/// Each of these fits needs one of the optional tables.
#[test]
fn fits_with_scales_constant_columns_or_a_basis_come_back_whole() {
    let y = Array1::from_shape_fn(50, |i| (i as f64 / 8.0).sin() + 0.1 * ((i * i) as f64).sin());
    let powers = Array2::from_shape_fn((50, 14), |(i, j)| (2.0 * i as f64).powi(j as i32 + 1));
    let mut plain: Array2<f64> = Random::new(4).matrix(50, 5);
    plain.column_mut(2).indexed_iter_mut().for_each(|(i, entry)| *entry = [0.3, 0.1 + 0.2][i % 2]);
    let root = crate::support::statistics::differences(2, 5);
    let square = root.t().dot(&root);
    for (table, a, model) in [
        ("basis", &powers, Ridge::new(1.0)),
        ("is_constant", &plain, Ridge::new(1.0).standardize(true)),
        ("scales", &plain, Ridge::new(1e10).standardize(true).penalty(Penalty::quadratic(&square))),
    ] {
        let fit = model.fit(a, &y).unwrap();
        assert!(serde_json::to_value(&fit).unwrap()["tables"].get(table).is_some(), "{table}");
        let back = reloaded(&fit);
        assert_eq!(back.predict(a).unwrap(), fit.predict(a).unwrap());
        for (found, expected) in
            back.standard_errors().unwrap().into_iter().zip(fit.standard_errors().unwrap())
        {
            assert_close(found, expected, 1e-12, table);
        }
        assert_eq!(back.leave_one_out_residuals(a, &y).unwrap(), fit.leave_one_out_residuals(a, &y).unwrap());
    }
}

/// Whether some row of a table in the file, or a stretch of one, is a multiple of `row`.
fn holds(value: &impl Serialize, row: &Array1<f64>) -> bool {
    let file = serde_json::to_value(value).unwrap();
    assert_eq!(file["version"], 3);
    file["tables"].as_object().unwrap().values().any(|table| {
        let number = |bits: &Value| f64::from_bits(bits.as_i64().unwrap() as u64);
        let numbers: Array1<f64> = table["bits"].as_array().unwrap().iter().map(number).collect();
        // Means have three words each.
        [1, 3].into_iter().any(|step| {
            let numbers = numbers.slice(ndarray::s![..;step]);
            let is_multiple = |part: ndarray::ArrayView1<f64>| {
                part.dot(row).abs() > (1.0 - 1e-12) * norm(&part) * norm(row)
            };
            numbers.windows(row.len()).into_iter().any(is_multiple)
        })
    })
}

/// As it is, or centred on `means`.
fn holds_a_row(value: &impl Serialize, a: &Array2<f64>, means: &Array1<f64>) -> bool {
    a.outer_iter().any(|row| holds(value, &row.to_owned()) || holds(value, &(&row - means)))
}

#[test]
fn a_file_holds_rows_only_if_it_was_asked_to() {
    let random = &mut Random::new(5);
    for (m, n) in [(1, 6), (3, 6), (6, 6), (7, 6), (8, 6), (4, 600)] {
        let (a, y) = (random.matrix::<f64>(m, n), random.vector::<f64>(m));
        let means = a.mean_axis(ndarray::Axis(0)).unwrap();
        for has_intercept in [true, false].into_iter().take(m) {
            let ridge = Ridge::new(1.0).intercept(has_intercept).fit(&a, &y).unwrap();
            let glm = Glm::new(Family::Gaussian, 1.0).intercept(has_intercept).fit(&a, &y).unwrap();
            assert!(!holds_a_row(&ridge, &a, &means) && !holds_a_row(&glm, &a, &means), "{m}×{n}");
            assert!(!holds_a_row(&ridge.predictor(), &a, &means));
            let (back, glm_back) = (reloaded(&ridge), reloaded(&glm));
            assert_eq!(back.predict(&a).unwrap(), ridge.predict(&a).unwrap());
            assert_eq!(glm_back.predict(&a).unwrap(), glm.predict(&a).unwrap());
            assert_eq!(back.leverages(&a).unwrap(), ridge.leverages(&a).unwrap());
            if m > n {
                assert!(distance(&back.standard_errors().unwrap(), &ridge.standard_errors().unwrap()) < 1e-9);
                assert!(distance(&glm_back.covariance().unwrap(), &glm.covariance().unwrap()) < 1e-9);
                continue;
            }
            assert_invalid(back.standard_errors(), "with_saved_data", "fit.with_saved_data()");
            assert_invalid(
                reloaded(&glm_back).degrees_of_freedom(),
                "with_saved_data",
                "fit.with_saved_data()",
            );
            assert!(back.summary().unwrap().to_string().contains("with_saved_data"));
            let whole = ridge.clone().with_saved_data();
            assert!(holds_a_row(&whole, &a, &means) && holds_a_row(&glm.with_saved_data(), &a, &means));
            let twice = reloaded(&reloaded(&whole));
            assert_close(twice.degrees_of_freedom().unwrap(), ridge.degrees_of_freedom().unwrap(), 1e-9, m);
        }
    }
}

#[test]
fn rows_without_weight_do_not_hide_that_a_fit_is_wide() {
    let random = &mut Random::new(6);
    let (a, y) = (random.matrix::<f64>(30, 6), random.vector::<f64>(30));
    let weights = Array1::from_shape_fn(30, |i| f64::from(i < 4));
    let fit = Ridge::new(1.0).weights(&weights).intercept(false).fit(&a, &y).unwrap();
    assert!(!holds(&fit, &a.row(0).to_owned()) && holds(&fit.with_saved_data(), &a.row(0).to_owned()));
}

#[test]
fn an_additive_fit_of_more_coefficients_than_rows_holds_no_model_matrix() {
    let random = &mut Random::new(7);
    let (a, y) = (random.matrix::<f64>(20, 2), random.vector::<f64>(20));
    let fit = Additive::new(Family::Gaussian).smooth(0).smooth(1).fit(&a, &y).unwrap();
    assert!(serde_json::to_value(&fit).unwrap()["tables"].get("root").is_none());
    let back = reloaded(&fit);
    assert_eq!(back.predict(&a).unwrap(), fit.predict(&a).unwrap());
    assert_invalid(back.bands(&a, 0.9), "with_saved_data", "fit.with_saved_data()");
    assert!(back.summary().unwrap().to_string().contains("with_saved_data"));
    let whole = reloaded(&fit.clone().with_saved_data());
    assert!(distance(&whole.bands(&a, 0.9).unwrap().1, &fit.bands(&a, 0.9).unwrap().1) < 1e-9);
}

#[test]
fn a_spline_keeps_every_figure_without_y() {
    let random = &mut Random::new(8);
    let t = Array1::from_shape_fn(40, |i| (i / 2 * (i / 2)) as f64);
    let (y, weights) = ((&t / 50.0).sin() + random.vector::<f64>(40), random.vector::<f64>(40).exp());
    let centred = &y - y.dot(&weights) / weights.sum();
    let fit = Spline::tuned(Criterion::reml()).weights(&weights).fit(&t, &y).unwrap();
    let whole = fit.clone().with_saved_data();
    assert!(!holds(&fit, &centred) && !holds(&fit, &y) && holds(&whole, &centred));
    let at = Array1::linspace(-20.0, 400.0, 30);
    for back in [reloaded(&fit), reloaded(&whole), reloaded(&reloaded(&fit).with_saved_data())] {
        (0..4).for_each(|order| {
            assert_eq!(back.derivative(&at, order).unwrap(), fit.derivative(&at, order).unwrap())
        });
        assert_eq!(back.bands(&at, 0.9).unwrap(), fit.bands(&at, 0.9).unwrap());
        assert_eq!((back.lambda(), back.degrees_of_freedom()), (fit.lambda(), fit.degrees_of_freedom()));
        assert_eq!(back.selection().unwrap().score(), fit.selection().unwrap().score());
    }
}

#[test]
fn a_long_stream_never_holds_its_last_row_alone() {
    let random = &mut Random::new(9);
    for mut stream in [Accumulator::<f64>::new(4), Accumulator::with_intercept(4)] {
        for count in 0..260 {
            let a = random.matrix::<f64>(1, 4);
            stream.push(&a, &random.vector(1)).unwrap();
            assert!(count < 4 || !holds(&stream, &a.row(0).to_owned()), "{count}");
        }
    }
}

/// Release 0.2.0 wrote these. The expected values are by hand.
#[test]
fn files_that_hold_their_data_open_whole_and_are_saved_again_without_it() {
    // A = [I I], y = (3, 6) and λ = 1. Then H = ⅔·I, and σ² = 5/(⅔).
    let wide: RidgeFit<f64> = serde_json::from_str(include_str!("saved/wide-ridge-2.json")).unwrap();
    assert_close(wide.degrees_of_freedom().unwrap(), 4.0 / 3.0, 1e-14, "freedom");
    assert_close(wide.standard_errors().unwrap()[0], 7.5_f64.sqrt() / 3.0, 1e-12, "standard error");
    assert!(
        reloaded(&wide).standard_errors().is_err()
            && reloaded(&wide.with_saved_data()).standard_errors().is_ok()
    );

    // The points (0, 0), (1, 3) and (2, 0) at λ = 1/9, which halves their one curved mode.
    let spline: SplineFit<f64> = serde_json::from_str(include_str!("saved/spline-1.json")).unwrap();
    assert!(gap(&spline.predict(&array![0.0, 1.0]).unwrap(), &array![0.5, 2.0]) < 1e-14);
    assert_close(spline.degrees_of_freedom(), 2.5, 1e-14, "freedom");
    assert!(!holds(&spline, &array![-1.0, 2.0, -1.0]));

    // The ridge fit of version 1, with its penalty as one entry in 1,000 sparse rows.
    let sparse: RidgeFit<f64> = serde_json::from_str(include_str!("saved/sparse-penalty-2.json")).unwrap();
    assert_close(reloaded(&sparse).degrees_of_freedom().unwrap(), 1.625, 1e-14, "freedom");
}
