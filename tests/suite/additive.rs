//! Additive models.

use std::f64::consts::PI;

use ndarray::{Array1, Array2, Axis, array, s};
use ndarray_tikhonov::*;

use crate::support::likelihood::FAMILIES;
use crate::support::*;

/// Every kind of term, on the columns of mgcv's table `a`.
pub fn every_term<'a, T: Scalar<Real = T>>(family: Family) -> Additive<'a, T> {
    Additive::new(family)
        .smooth(0)
        .knots(8)
        .periodic(1, 24.0)
        .knots(6)
        .tensor(2, 3)
        .knots(4)
        .linear(4)
        .random(5)
}

pub fn gaussian_data() -> (Array2<f64>, Array1<f64>) {
    (mgcv::table("a"), mgcv::table("responses").column(3).to_owned())
}

#[test]
fn every_term_and_family_agrees_with_mgcv() {
    let (a, beyond, weights, offset) =
        (mgcv::table("a"), mgcv::table("beyond"), mgcv::vector("weights"), mgcv::vector("offset"));
    for (k, family) in FAMILIES.into_iter().enumerate() {
        let fit = every_term(family)
            .weights(&weights)
            .offset(&offset)
            .fit(&a, &mgcv::table("responses").column(k))
            .unwrap();
        let table = |name: &str| mgcv::table(&format!("{name}_{k}"));
        let fitted = gap(&fit.predict_with_offset(&a, &offset).unwrap(), &table("fitted").column(0));
        let freedom = gap(
            &fit.term_degrees_of_freedom().unwrap().select(Axis(0), &[0, 1, 2, 4]),
            &table("freedom").column(0),
        );
        println!("{family:?}: fitted values {fitted:.1e}, degrees of freedom {freedom:.1e}");
        assert!(fitted < 1e-4 && freedom < 1e-2, "{family:?}");
        assert_close(fit.intercept(), table("figures")[(0, 0)], 1e-4, family);
        assert_close(fit.dispersion().unwrap(), table("figures")[(4, 0)], 1e-4, family);
        for (term, columns) in [0..1, 1..2, 2..4, 4..5, 5..6].into_iter().enumerate() {
            let effect = fit.effect(term, &beyond.slice(s![.., columns])).unwrap();
            assert!(gap(&effect, &table("effects").column(term)) < 1e-4, "{family:?} {term}");
        }
        // The bands are symmetric in η, and in proportion to mgcv's errors by a quantile near the normal one.
        let link = |mean: f64| [(mean / (1.0 - mean)).ln(), mean.ln(), mean.ln(), mean][k];
        let (lower, upper) = fit.bands_with_offset(&beyond, &Array1::zeros(8), 0.95).unwrap();
        let (lower, upper) = (lower.mapv(link), upper.mapv(link));
        assert!(gap(&((&lower + &upper) / 2.0), &table("beyond").column(0)) < 1e-4, "{family:?}");
        let quantiles = (upper - lower) / 2.0 / table("beyond").column(1);
        assert!(
            gap(&quantiles, &Array1::from_elem(8, [1.96, 1.985][k / 2])) < 2e-3,
            "{family:?} {quantiles}"
        );
        let summary = fit.summary().unwrap().to_string();
        let slope: Vec<f64> = summary
            .lines()
            .find_map(|line| line.trim().strip_prefix("x4"))
            .unwrap()
            .split_whitespace()
            .map(|word| word.parse().unwrap())
            .collect();
        assert!(gap(&Array1::from(slope), &table("figures").slice(s![1..4;2, 0])) < 1e-4, "{summary}");
    }
}

/// The draws of `peers/mgcv.R`.
#[test]
fn gu_and_wahbas_function_is_fitted_as_well_as_by_mgcv() {
    let mut state = 1_u64;
    let mut uniform = |count: usize| {
        Array1::from_shape_simple_fn(count, || {
            state = state * 48_271 % 2_147_483_647;
            state as f64 / 2_147_483_647.0
        })
    };
    let term = |j: usize, x: f64| {
        [
            2.0 * (PI * x).sin(),
            (2.0 * x).exp(),
            0.2 * x.powi(11) * (10.0 * (1.0 - x)).powi(6) + 10.0 * (10.0 * x).powi(3) * (1.0 - x).powi(10),
            0.0,
        ][j]
    };
    let covered = |(lower, upper): (Array1<f64>, Array1<f64>), truth: &Array1<f64>| {
        (0..400).filter(|&i| (lower[i]..=upper[i]).contains(&truth[i])).count() as f64 / 400.0
    };
    let (mut error, mut coverage) = (0.0, Array1::<f64>::zeros(5));
    for _ in 0..200 {
        let a = uniform(1_600).into_shape_with_order((4, 400)).unwrap().reversed_axes();
        let terms = Array2::from_shape_fn((400, 4), |(i, j)| term(j, a[(i, j)]));
        let truth = terms.sum_axis(Axis(1));
        let y = &truth + 2.0 * (-2.0 * uniform(400).ln()).sqrt() * (2.0 * PI * uniform(400)).cos();
        let fit =
            Additive::new(Family::Gaussian).smooth(0).smooth(1).smooth(2).smooth(3).fit(&a, &y).unwrap();
        error += norm(&(fit.predict(&a).unwrap() - &truth)) / 20.0 / 200.0;
        coverage[4] += covered(fit.bands(&a, 0.95).unwrap(), &truth) / 200.0;
        for (j, own) in terms.columns().into_iter().enumerate() {
            coverage[j] +=
                covered(fit.effect_bands(j, &a.column(j), 0.95).unwrap(), &(&own - own.mean().unwrap()))
                    / 200.0;
        }
    }
    let ratio = error / mgcv::vector("gu_wahba_error")[0];
    println!("error {error:.4}, {ratio:.3} times gam's; coverage of the terms and of the mean {coverage:.3}");
    assert!(ratio <= 1.05 && (0.92..=0.98).contains(&coverage[4]));
    assert!(coverage.iter().all(|&share| share >= 0.92));
}

#[test]
fn a_balanced_layout_has_the_variance_components_of_anova() {
    let random = &mut Random::new(1);
    for (groups, size, spread) in [(8, 5, 1.5), (30, 2, 2.0), (4, 50, 0.5), (5, 50, 3.0)] {
        let table = random.matrix::<f64>(groups, size) + spread * random.matrix::<f64>(groups, 1) + 7.0;
        let (within, between) = (
            table.var_axis(Axis(1), 1.0).mean().unwrap(),
            size as f64 * table.mean_axis(Axis(1)).unwrap().var(1.0),
        );
        let a = Array2::from_shape_fn((groups * size, 1), |(i, _)| (i / size) as f64);
        let fit = Additive::new(Family::Gaussian).random(0).fit(&a, &table.flatten()).unwrap();
        let found = array![fit.dispersion().unwrap(), fit.dispersion().unwrap() / fit.term_lambdas()[0]];
        // ANOVA's estimate is then negative. REML's is 0, with all rows pooled.
        if between < within {
            assert_eq!(fit.selection().unwrap().optimum(), Optimum::UpperEnd);
            assert!(gap(&found, &array![table.var(1.0), 0.0]) < 1e-7, "{found}");
            continue;
        }
        let error = gap(&(found / array![within, (between - within) / size as f64]), &Array1::ones(2));
        println!("{groups} groups: {error:.1e}");
        assert!(error < 1e-9, "{groups}: {within} within, {between} between");
    }
}

#[test]
fn units_order_and_rows_without_weight_do_not_matter() {
    let (a, y) = gaussian_data();
    let plain = every_term(Family::Gaussian).fit(&a, &y).unwrap().predict(&a).unwrap();
    let moved = &a * &array![-1e-150, 1.0, 3e200, 7.0, 1e-9, -0.1] + array![0.0, -48.0, 0.0, 1e6, 1e-3, 4.0];
    assert!(
        gap(
            &(every_term(Family::Gaussian).fit(&moved, &(&y * 1e50)).unwrap().predict(&moved).unwrap()
                / 1e50),
            &plain
        ) < 1e-5
    );

    let rows: Vec<usize> = (0..120).rev().chain([0, 1]).collect();
    let (mut more, weights) = (a.select(Axis(0), &rows), Array1::from_shape_fn(122, |i| f64::from(i < 120)));
    more.slice_mut(s![120.., ..]).fill(1e9);
    assert!(
        gap(
            &every_term(Family::Gaussian)
                .weights(&weights)
                .fit(&more, &y.select(Axis(0), &rows))
                .unwrap()
                .predict(&a)
                .unwrap(),
            &plain
        ) < 1e-6
    );

    let (a, y) = (a.mapv(|v| v as f32), y.mapv(|v| v as f32));
    assert!(
        gap(&every_term(Family::Gaussian).fit(&a, &y).unwrap().predict(&a).unwrap().mapv(f64::from), &plain)
            < 1e-4
    );
}

#[test]
fn terms_may_share_a_column() {
    let ((a, y), model) = (gaussian_data(), Additive::new(Family::Gaussian));
    let fitted = |model: Additive<f64>| model.fit(&a, &y).unwrap().predict(&a).unwrap();
    // A smooth holds the straight lines already.
    assert!(gap(&fitted(model.clone().smooth(0).linear(0)), &fitted(model.clone().smooth(0))) < 1e-5);
    let [first, second] =
        [model.clone().smooth(2).smooth(3).tensor(2, 3), model.tensor(3, 2).smooth(3).smooth(2)].map(fitted);
    assert!(gap(&first, &second) < 1e-3);
}

#[test]
fn few_values_and_unseen_ones() {
    let a = Array2::from_shape_fn((30, 3), |(i, j)| [(i % 3) as f64, (i % 5) as f64, f64::NAN][j]);
    let y = a.column(0).pow2() * 10.0 + a.column(1) + Random::new(2).vector::<f64>(30) / 100.0;
    let fit = Additive::new(Family::Gaussian).smooth(0).random(1).fit(&a, &y).unwrap();
    assert!(gap(&fit.term_degrees_of_freedom().unwrap(), &array![2.0, 4.0]) < 1e-3);
    assert_eq!(fit.effect(1, &array![7.0, 0.5]).unwrap(), array![0.0, 0.0]);
    assert_eq!(fit.effect(1, &array![-0.0]).unwrap(), fit.effect(1, &array![0.0]).unwrap());
    // The natural spline through 0, 10 and 40 leaves with the slope 35.
    let predicted = fit.predict(&array![[2.0, 9.0, 0.0], [4.0, 9.0, 0.0]]).unwrap();
    assert!(gap(&predicted, &array![42.0, 112.0]) < 0.05, "{predicted}");
}

#[test]
fn straight_and_exact_data_are_ordinary() {
    let a = Array2::from_shape_fn((50, 1), |(i, _)| i as f64);
    let (line, model) = (2.0 * &a.column(0) + 1.0, Additive::new(Family::Gaussian));
    let zigzag = &line + Array1::from_shape_fn(50, |i| (i % 2) as f64);
    let fit = model.clone().smooth(0).fit(&a, &zigzag).unwrap();
    assert_eq!(fit.selection().unwrap().optimum(), Optimum::UpperEnd);
    let straight = model.clone().linear(0).fit(&a, &zigzag).unwrap();
    assert!(
        straight.term_lambdas().is_empty()
            && gap(&fit.predict(&a).unwrap(), &straight.predict(&a).unwrap()) < 1e-6
    );
    for y in [line, Array1::from_elem(50, 3.0)] {
        assert!(gap(&model.clone().smooth(0).fit(&a, &y).unwrap().predict(&a).unwrap(), &y) < 1e-9);
    }
}

#[test]
fn a_skewed_column_and_more_coefficients_than_rows() {
    let random = &mut Random::new(3);
    for (m, spread, knots) in [(2_000, 2.5, 12), (2_000, 1.0, 300), (40, 0.5, 40)] {
        let a = (random.matrix::<f64>(m, 5) * spread).exp();
        let truth = a.column(0).ln().mapv(f64::tanh) * 3.0;
        let model = (1..5).fold(Additive::new(Family::Gaussian).smooth(0).knots(knots), |model, j| {
            model.smooth(j).knots(knots.min(40))
        });
        let fit = model.fit(&a, &(&truth + 0.1 * random.vector::<f64>(m))).unwrap();
        let (lower, upper) = fit.bands(&a, 0.95).unwrap();
        assert!(distance(&((lower + upper) / 2.0), &truth) < 0.1, "{m} {knots}");
        fit.summary().unwrap();
    }
}

#[test]
fn bad_input_names_its_column() {
    let mut a = Array2::from_shape_fn((5_000, 6), |(i, j)| {
        [i as f64, 1.0, (i % 2) as f64, 2.0 * i as f64 + 1.0, i as f64, (i % 9) as f64][j]
    });
    (a[(3, 4)], a[(0, 5)]) = (f64::NAN, 1e15);
    let (y, model) = (a.column(0).sin(), || Additive::new(Family::Gaussian));
    for (model, name, words) in [
        (model(), "terms", "missing"),
        (model().smooth(0).smooth(0), "terms", "column 0 twice"),
        (model().tensor(3, 3), "terms", "column 3 twice"),
        (model().smooth(6), "a", "column 6"),
        (model().smooth(1), "a", "constant in column 1"),
        (model().linear(1), "a", "constant in column 1"),
        (model().random(1), "a", "constant in column 1"),
        (model().tensor(0, 2), "a", "2 distinct values in column 2"),
        (model().linear(0).linear(3), "a", "column 3"),
        (model().smooth(4), "a", "row 3, column 4"),
        (model().smooth(5), "a", "column 5"),
        (model().smooth(3).factor(0), "a", "5000 of them for column 0"),
        (model().by(0).smooth(0), "by", "after a term"),
        (model().smooth(0).by(2).by(3), "by", "only once"),
        (model().smooth(0).by(6), "a", "column 6"),
        (model().random(0).linear(2).by(0), "by", "5000 levels"),
        (model().factor(2).knots(5), "knots", "after"),
        (model().periodic(0, 0.0), "period", "positive"),
        (model().periodic(0, 1.0), "period", "column 0"),
        (model().smooth(0).knots(2), "knots", "column 0"),
        (model().smooth(0).knots(usize::MAX), "knots", "512"),
        (model().linear(0).knots(5), "knots", "after"),
        (model().smooth(0).weights(&y), "weights", "negative"),
        (model().smooth(0).offset(y.slice(s![..9])), "offset", "9"),
        (Additive::new(Family::Poisson).smooth(0), "y", "row 4"),
    ] {
        assert_invalid(model.fit(&a, &y), name, words);
    }
    assert_invalid(model().smooth(0).fit(a.slice(s![..0, ..]), &y.slice(s![..0])), "a", "no rows");
    let fit = model().smooth(0).offset(&y).fit(&a, &y.cos()).unwrap();
    assert_invalid(fit.predict(&a), "offset", "predict_with_offset");
    assert_invalid(fit.predict(a.slice(s![.., ..2])), "a", "2 columns");
    assert_invalid(fit.bands_with_offset(&a, &y, 95.0), "level", "95");
    assert_invalid(fit.effect(1, &y), "term", "1 terms");
    assert_invalid(fit.effect(0, &a), "at", "6 columns");
    assert_invalid(fit.effect(0, &array![f64::NAN]), "at", "NaN");
}

#[test]
fn far_outliers_leave_the_knots_among_the_other_rows() {
    let truth = Array1::from_shape_fn(300, |i| (i as f64 / 50.0).sin());
    let y = &truth + Array1::from_shape_fn(300, |i| 0.2 * ((i * i) as f64).sin());
    // The errors have reached their limits at outliers of 5,000. The first two are those of mgcv 1.8-41 there, with
    // `s(x, bs = "cr", k = 12)`, and the third is that of the same model in 60 digits.
    for (sign, is_two_sided, expected) in
        [(1.0, false, 0.02357), (-1.0, false, 0.02246), (1.0, true, 0.02495)]
    {
        for outlier in [5e3, 5e5, 1e6, 1e9, 1e12].map(|size| sign * size) {
            let mut a = Array2::from_shape_fn((300, 1), |(i, _)| i as f64 / 300.0);
            a[(0, 0)] = outlier;
            if is_two_sided {
                a[(299, 0)] = -0.7 * outlier;
            }
            let fit = Additive::new(Family::Gaussian).smooth(0).fit(&a, &y).unwrap();
            let (lower, upper) = fit.bands(&a, 0.9).unwrap();
            assert_close(norm(&((lower + upper) / 2.0 - &truth)) / 300_f64.sqrt(), expected, 1e-3, outlier);
        }
    }
}

#[test]
fn values_that_differ_by_rounding_share_a_knot() {
    let clean = Array2::from_shape_fn((60, 1), |(i, _)| (i % 6) as f64 / 10.0);
    let mut rounded = clean.clone();
    (rounded[(0, 0)], rounded[(3, 0)]) = (0.1 + 0.2 - 0.3, 0.1 + 0.2);
    let y = (&clean.column(0) * 9.0).sin() + Array1::from_shape_fn(60, |i| 0.2 * ((i * i) as f64).sin());
    let [expected, found] = [&clean, &rounded]
        .map(|a| Additive::new(Family::Gaussian).smooth(0).fit(a, &y).unwrap().predict(a).unwrap());
    assert!(gap(&found, &expected) < 1e-9);
}

#[test]
fn close_timestamps_keep_their_knots() {
    let y = Array1::from_shape_fn(300, |i| (i as f64 / 20.0).sin() + 0.2 * ((i * i) as f64).sin());
    let fitted = |origin: f64, step: f64| {
        let a = Array2::from_shape_fn((300, 1), |(i, _)| origin + step * i as f64);
        Additive::new(Family::Gaussian).smooth(0).fit(&a, &y).unwrap().predict(&a).unwrap()
    };
    for (origin, step) in [(1.7e15, 1.0), (1.7e15, 4.0), (1.7e18, 2048.0), (-1.7e9, 2_f64.powi(-19))] {
        // The knots are rounded to the precision of the timestamps.
        assert!(distance(&fitted(origin, step), &fitted(0.0, 1.0)) < 1e-3, "{origin:e} {step:e}");
    }
}

/// The root mean squares of the residuals are mgcv's, with `bs = "cr"`, 12 knots and REML.
#[test]
fn several_far_outliers_leave_the_curve_its_shape() {
    let y = Array1::from_shape_fn(300, |i| (i as f64 / 50.0).sin() + 0.2 * ((i * i) as f64).sin());
    for (outliers, expected) in [
        (&[1e3, 1e6][..], 0.1590153),
        (&[999.0, 9999.0, 99999.0], 0.1621527),
        (&[1e4, 2e4, 3e4], 0.1584191),
        (&[1e2, 1e4, 1e6], 0.1634301),
    ] {
        let a = Array2::from_shape_fn((300, 1), |(i, _)| outliers.get(i).map_or(i as f64 / 300.0, |&x| x));
        let fitted = Additive::new(Family::Gaussian).smooth(0).fit(&a, &y).unwrap().predict(&a).unwrap();
        assert_close(norm(&(fitted - &y)) / 300_f64.sqrt(), expected, 1e-3, outliers);
    }
}
