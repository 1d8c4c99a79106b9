//! Factors, `by` and random effects of many levels, against lme4's `lmer` and mgcv's `gam` by REML.

use ndarray::{Array1, Array2, array, s};
use ndarray_tikhonov::*;

use crate::support::*;

fn h(i: usize) -> f64 {
    ((i * i) as f64).sin()
}

/// The columns are 300 subjects, 23 sites, 3 treatments, a covariate and 150 pairs of subjects. With a linear predictor.
fn crossed_design() -> (Array2<f64>, Array1<f64>) {
    let levels = |i: usize| [i / 6, (i * i + i / 7) % 23, i % 3, 0, i / 12];
    let a = Array2::from_shape_fn((1800, 5), |(i, j)| if j == 3 { h(i + 7000) } else { levels(i)[j] as f64 });
    let eta = Array1::from_shape_fn(1800, |i| {
        let ([subject, site, treatment, ..], x) = (levels(i), a[(i, 3)]);
        0.3 * treatment as f64
            + 0.8 * h(subject + 3000)
            + 0.4 * h(site + 4000)
            + (0.5 + 0.6 * h(subject + 5000)) * x
    });
    (a, eta)
}

fn assert_all_close(found: &Array1<f64>, expected: &[f64], tolerance: f64) {
    assert_eq!(found.len(), expected.len());
    found
        .iter()
        .zip(expected)
        .for_each(|(&found, &expected)| assert_close(found, expected, tolerance, expected));
}

#[test]
fn crossed_intercepts_and_slopes_agree_with_lme4() {
    let (a, eta) = crossed_design();
    let y = eta + Array1::from_shape_fn(1800, h);
    let fit = Additive::new(Family::Gaussian)
        .factor(2)
        .linear(3)
        .random(0)
        .random(0)
        .by(3)
        .random(1)
        .fit(&a, &y)
        .unwrap();
    assert_all_close(&fit.random_variances().unwrap(), &[0.347_584_75, 0.060_863_70, 0.081_088_37], 1e-4);
    assert_close(fit.dispersion().unwrap(), 0.550_443_96, 1e-5, "the residual variance");
    let treatments = fit.term_coefficients(0).unwrap();
    assert!(gap(&treatments, &array![0.0, 0.284_452_62, 0.580_037_83]) < 1e-5);
    assert!(
        gap(
            &fit.term_coefficients(4).unwrap().slice(s![..3]),
            &array![0.175_446_80, 0.011_231_75, 0.252_244_55]
        ) < 1e-4
    );
    let summary = fit.summary().unwrap().to_string();
    // The standard errors of the intercept, a treatment and the slope.
    for words in ["0.07540", "0.04384", "0.03067", "x2 = 1", "random(x0) by x3", "(variance 0.347"] {
        assert!(summary.contains(words), "{words}: {summary}");
    }
    assert_invalid(fit.predict(&array![[0.0, 0.0, 7.0, 0.0, 0.0]]), "a", "level of column 2");
    #[cfg(feature = "serde")]
    {
        let loaded: AdditiveFit<f64> = crate::saved::reloaded(&fit);
        assert_eq!(loaded.summary().unwrap().to_string(), summary);
        assert_eq!(loaded.bands(&a, 0.9).unwrap(), fit.bands(&a, 0.9).unwrap());
    }
    #[cfg(feature = "plot")]
    assert!(fit.plot_terms(0.95, &[]).unwrap().contains("random(x0) by x3"));
}

#[test]
fn counts_on_many_levels_agree_with_mgcv() {
    let (a, eta) = crossed_design();
    let rows = Array2::from_shape_fn((3, 5), |(i, j)| [0.0, i as f64, 0.0, 0.5, 3.0][j]);
    // The family and the noise; the variances and the degrees of freedom; η and its standard error at those rows.
    for (family, noise, variances, freedom, centres, errors) in [
        (
            Family::Poisson,
            0.5,
            [0.260_146_35, 0.082_158_00],
            161.357_15,
            [0.768_414_26, 0.740_219_24, 1.030_414_43],
            [0.228_181_29, 0.232_850_27, 0.228_668_77],
        ),
        (
            Family::NegativeBinomial,
            1.0,
            [0.239_491_46, 0.093_126_22],
            131.385_94,
            [1.303_961_15, 1.277_992_64, 1.428_360_81],
            [0.286_269_01, 0.300_576_60, 0.290_914_86],
        ),
    ] {
        let y = Array1::from_shape_fn(1800, |i| (1.0 + eta[i] + noise * h(i)).exp().floor());
        let fit = Additive::new(family).linear(3).random(4).random(1).fit(&a, &y).unwrap();
        assert_all_close(&fit.random_variances().unwrap(), &variances, 1e-4);
        fit.theta().into_iter().for_each(|theta| assert_close(theta, 1.311_049_95, 1e-4, "θ"));
        let (lower, upper) = fit.bands(&rows, 0.95).unwrap();
        assert_all_close(&((upper.ln() + lower.ln()) / 2.0), &centres, 1e-4);
        assert_close(fit.degrees_of_freedom().unwrap(), freedom, 1e-4, family);
        assert_all_close(&((upper.ln() - lower.ln()) / 2.0 / 1.959_964), &errors, 1e-4);
    }
}

#[test]
fn smooths_by_a_factor_and_by_a_number_agree_with_mgcv() {
    let a = Array2::from_shape_fn((300, 3), |(i, j)| {
        [(i * 7 % 100) as f64 / 100.0, (i % 3) as f64, h(i + 900)][j]
    });
    let y = Array1::from_shape_fn(300, |i| {
        let (x, level, z) = (a[(i, 0)], a[(i, 1)], a[(i, 2)]);
        level * (5.0 * x).sin() + z * (3.0 * x).cos() + f64::from(level == 1.0) + 0.3 * h(i)
    });
    let fit = Additive::new(Family::Gaussian)
        .factor(1)
        .smooth(0)
        .knots(8)
        .by(1)
        .smooth(0)
        .knots(8)
        .by(2)
        .fit(&a, &y)
        .unwrap();
    let fitted = fit.predict(&a).unwrap();
    assert!(
        gap(&fitted.slice(s![..4]), &array![-0.019_939_37, 2.181_871_85, 1.841_891_34, 0.531_295_85]) < 1e-4
    );
    assert_close(fit.degrees_of_freedom().unwrap(), 21.246_527, 1e-4, "degrees of freedom");
    assert_close(fit.log_likelihood(), 51.712_838, 1e-4, "log-likelihood");
    assert_close(fit.aic().unwrap(), -58.932_622, 1e-4, "AIC");
    let effects = [(0, s![.., 1..2]), (1, s![.., ..2]), (2, s![.., ..;2])]
        .map(|(term, columns)| fit.effect(term, &a.slice(columns)).unwrap());
    assert!(
        gap(
            &effects.iter().fold(Array1::from_elem(300, fit.intercept()), |sum, effect| sum + effect),
            &fitted
        ) < 1e-12
    );
    assert_eq!((fit.term_lambdas().len(), fit.term_degrees_of_freedom().unwrap().len()), (4, 3));
}

#[test]
fn theta_and_the_dispersion_allow_for_the_degrees_of_freedom() {
    let groups = Array2::from_shape_fn((180, 1), |(i, _)| (i / 3) as f64);
    let amounts = Array1::from_shape_fn(180, |i| (h(i / 3) + h(i)).exp());
    let counts = Array1::from_shape_fn(180, |i| (1.0 + h(i / 3) + h(i)).exp().floor());
    let fit = Additive::new(Family::NegativeBinomial).random(0).fit(&groups, &counts).unwrap();
    assert_close(fit.theta().unwrap(), 2.484_550, 1e-4, "θ");
    let fit = Additive::new(Family::Gamma).random(0).fit(&groups, &amounts).unwrap();
    assert_close(fit.random_variances().unwrap()[0], 0.458_256_1, 1e-4, "the variance");
}

/// In a balanced one-way layout, REML gives the variance components of ANOVA, and each level is shrunk by the same factor.
#[test]
fn more_levels_than_a_dense_matrix_could_hold() {
    let (levels, size) = (20_000, 3);
    let a = Array2::from_shape_fn((levels * size, 1), |(i, _)| (i / size) as f64);
    let y = Array1::from_shape_fn(levels * size, |i| h(i / size + 100_000) + h(i));
    let table = y.to_shape((levels, size)).unwrap();
    let (within, means) =
        (table.var_axis(ndarray::Axis(1), 1.0).mean().unwrap(), table.mean_axis(ndarray::Axis(1)).unwrap());
    let between = means.var(1.0) - within / size as f64;
    let fit = Additive::new(Family::Gaussian).random(0).fit(&a, &y).unwrap();
    assert_close(fit.random_variances().unwrap()[0], between, 1e-6, "the variance");
    let kept = between / means.var(1.0);
    assert!(gap(&fit.term_coefficients(0).unwrap(), &((&means - y.mean().unwrap()) * kept)) < 1e-6);
    assert_close(
        fit.degrees_of_freedom().unwrap(),
        1.0 + kept * (levels - 1) as f64,
        1e-6,
        "degrees of freedom",
    );
    let (lower, upper) = fit.bands(&a, 0.95).unwrap();
    let variance = within / size as f64 * (kept + (1.0 - kept) / levels as f64);
    assert_close((upper[7] - lower[7]) / 2.0, 1.96 * variance.sqrt(), 1e-4, "the band");
}

#[test]
fn a_level_without_events_is_named() {
    let a = Array2::from_shape_fn((100, 2), |(i, j)| [i as f64 / 10.0, f64::from(i < 3)][j]);
    let y = Array1::from_shape_fn(100, |i| if i < 3 { 0.0 } else { (i % 4) as f64 });
    let model = Additive::new(Family::Poisson).smooth(0);
    for fixed in [model.clone().linear(1), model.clone().factor(1)] {
        let message = fixed.fit(&a, &y).unwrap_err().to_string();
        assert!(message.contains("column 1 is 1.0") && message.contains("`random(1)`"), "{message}");
    }
    assert!(model.random(1).fit(&a, &y).unwrap().predict(&a).unwrap()[0] < 1.5);
}

#[test]
fn rows_far_from_any_event_leave_the_others_their_bands() {
    let a = Array2::from_shape_fn((200, 1), |(i, _)| i as f64);
    let y = Array1::from_shape_fn(200, |i| if i.abs_diff(100) < 20 { (5 + i % 7) as f64 } else { 0.0 });
    let (lower, upper) =
        Additive::new(Family::Poisson).smooth(0).fit(&a, &y).unwrap().bands(&a, 0.95).unwrap();
    assert!(
        gap(&array![lower[112], upper[112]], &array![7.939, 11.998]) < 1e-3,
        "{} {}",
        lower[112],
        upper[112]
    );
}

/// Without a penalty, the mean of a count of 8 has the standard error 1/√8 in its logarithm.
#[test]
fn the_bands_of_a_glm() {
    let a = array![[0.0], [1.0]];
    let (lower, upper) =
        Glm::new(Family::Poisson, 0.0).fit(&a, &array![2.0, 8.0]).unwrap().bands(&a, 0.95).unwrap();
    let reach = (1.959_964 / array![2.0_f64, 8.0].sqrt()).exp();
    assert!(
        gap(&lower, &(array![2.0, 8.0] / &reach)) < 1e-6 && gap(&upper, &(array![2.0, 8.0] * reach)) < 1e-6
    );
}

#[test]
fn a_variance_far_above_the_noise_is_found_at_any_number_of_levels() {
    for levels in [100, 200] {
        let a = Array2::from_shape_fn((5 * levels, 1), |(i, _)| (i / 5) as f64);
        let y = Array1::from_shape_fn(5 * levels, |i| h(i / 5 + 3000) + 1e-4 * h(i));
        let fit = Additive::new(Family::Gaussian).random(0).fit(&a, &y).unwrap();
        let expected = Array1::from_shape_fn(levels, |level| h(level + 3000)).var(1.0);
        assert_close(fit.random_variances().unwrap()[0], expected, 1e-3, levels);
    }
}

#[test]
fn slopes_by_level_take_timestamps_and_refuse_a_new_level() {
    let a = Array2::from_shape_fn((60, 2), |(i, j)| if j == 0 { (i % 2) as f64 } else { 1.7e9 + i as f64 });
    let y = Array1::from_shape_fn(60, |i| [3.0, -2.0][i % 2] * i as f64);
    let fit = Additive::new(Family::Gaussian).factor(0).linear(1).by(0).fit(&a, &y).unwrap();
    assert_all_close(&fit.term_coefficients(1).unwrap(), &[3.0, -2.0], 1e-9);
    assert_invalid(fit.effect(1, &array![[1.7e9, 7.0]]), "at", "has not seen");
}

#[test]
fn a_column_that_separates_the_classes_is_named() {
    let a = Array2::from_shape_fn((60, 2), |(i, j)| h(i + 100 * j));
    let y = a.column(1).mapv(|x| f64::from(x > 0.2));
    let error = Additive::new(Family::Binomial).linear(0).linear(1).fit(&a, &y).unwrap_err();
    assert!(error.to_string().contains("threshold in column 1"), "{error}");
}
