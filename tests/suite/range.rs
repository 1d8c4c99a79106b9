//! Figures whose formulas would overflow, underflow or cancel.

use ndarray::{Array1, Array2, array};
use ndarray_tikhonov::*;

use crate::support::statistics::{Ridged, Statistics};
use crate::support::*;

fn noise(i: usize) -> f64 {
    ((i * i) as f64).sin()
}

#[test]
fn statistics_beside_a_huge_column_are_right_or_an_error() {
    let y = Array1::from_shape_fn(8, |i| i as f64 + noise(i + 9));
    for (small, lambda) in [(1.0, 30.0), (1.0, 0.0), (1e-100, 3e-199), (1e-170, 0.0)] {
        for huge in [1e10, 1e100, 1e155, 1e200, 1e240, 1e280, 1e307] {
            let a = Array2::from_shape_fn((8, 2), |(i, j)| [small * i as f64, huge * noise(i)][j]);
            let problem = Ridged { has_intercept: true, ..Ridged::new(a.clone(), y.clone(), lambda) };
            let exact = Statistics::with_bits(&problem, 4096);
            let fit = || Ridge::new(lambda).fit(&a, &y);
            let glm = Glm::new(Family::Gaussian, lambda).fit(&a, &y);
            let freedom = exact.leverages().sum();
            for (found, expected) in [
                (fit().and_then(|fit| fit.degrees_of_freedom()), freedom),
                (glm.and_then(|fit| fit.degrees_of_freedom()), freedom),
                (fit().and_then(|fit| Ok(fit.leverages(&a)?[7])), exact.leverages()[7]),
                (fit().and_then(|fit| Ok(fit.leave_one_out_residuals(&a, &y)?[7])), exact.held_out(|i| i)[7]),
            ] {
                match found {
                    Ok(found) => assert_close(found, expected, 1e-6, (small, huge)),
                    Err(error) => {
                        assert!(huge / small > 1e240 || small < 1e-154, "{small:e} {huge:e}: {error}")
                    }
                }
            }
            if small == 1.0 && huge <= 1e240 {
                assert_close(
                    fit().unwrap().standard_errors().unwrap()[0],
                    exact.standard_errors()[0],
                    1e-6,
                    huge,
                );
            }
        }
    }
}

#[test]
fn the_means_of_a_gaussian_process_survive_large_weights() {
    let kernel = |s: f64, t: f64| (1.0 + s * t).powi(2);
    let a = Array2::from_shape_fn((10, 10), |(i, j)| kernel(i as f64, j as f64));
    let cross = Array2::from_shape_fn((1, 10), |(_, j)| kernel(4.5, j as f64));
    let y = Array1::from_shape_fn(10, noise);
    // The third difference of a quadratic is zero, so nearly all of this functional's variance cancels.
    let functional =
        Array1::from_shape_fn(10, |i| [1.0, -3.0, 3.0, -1.0 + 1e-6].get(i).copied().unwrap_or(0.0));
    for lambda in [1e-11, 1e-10, 1e-6, 1.0, 1e20] {
        let weights = exact::shifted(&a, &Array2::eye(10), &y, lambda);
        let posterior = system(&a).posterior(&y, lambda).unwrap().with_noise(1.0).unwrap();
        assert!(
            Exact::new(&cross).dot(&weights).error_of(&posterior.predictive_means(&cross).unwrap()) < 1e-6
        );
        assert!(Exact::new(&a).dot(&weights).error_of(&posterior.mean().unwrap()) < 1e-6, "{lambda:e}");
        let image = Exact::new(&a).dot(&exact::shifted(&a, &Array2::eye(10), &functional, lambda));
        let variance = Exact::column(&functional).adjoint().dot(&image);
        assert!(variance.error_of(&array![posterior.variance_of(&functional).unwrap()]) < 1e-6, "{lambda:e}");
    }
}

#[test]
fn a_score_beyond_the_range_keeps_its_digits() {
    let random = &mut Random::new(1);
    let (a, y) = (random.conditioned::<f64>(20, 5, 100.0), random.vector::<f64>(20));
    let path = |power: i32| LambdaPath::new(&least_squares(&a), &(&y * 2_f64.powi(power))).unwrap();
    for criterion in [Criterion::gcv(), Criterion::reml(), Criterion::leave_one_out()] {
        let plain = path(0).select(criterion.clone()).unwrap().score();
        for power in [-600, 532] {
            let selection = path(power).select(criterion.clone()).unwrap();
            let (significand, exponent) = selection.score_parts();
            assert_close(significand * 2_f64.powi(exponent - 2 * power), plain, 1e-9, power);
            assert_eq!(selection.score(), if power < 0 { 0.0 } else { f64::MAX });
        }
        assert_eq!(path(532).scores(criterion, &array![1.0]).unwrap_err().kind(), ErrorKind::OutOfRange);
    }
}

#[test]
fn quantiles_keep_their_digits_at_levels_near_one() {
    // Student's t, from the incomplete beta function in 40 digits.
    for (freedom, expected) in [
        (1, 637129015469184.2),
        (3, 130198.5064176715),
        (30, 15.319947332312712),
        (999, 8.160237849968894),
        (100_000, 8.028270250669859),
    ] {
        let (a, y) = (Array2::<f64>::ones((freedom + 1, 1)), Array1::from_shape_fn(freedom + 1, noise));
        let fit = Ridge::new(0.0).intercept(false).fit(&a, &y).unwrap();
        let upper = fit.prediction_intervals(&array![[0.0]], 1.0 - 1e-15).unwrap()[(0, 1)];
        assert_close(upper / fit.unbiased_variance().unwrap().sqrt(), expected, 1e-8, freedom);
    }
    // A family without a dispersion has the normal quantile.
    let (a, counts) = (array![[0.0], [1.0]], array![100.0_f64, 400.0]);
    let fit = Additive::new(Family::Poisson).linear(0).fit(&a, &counts).unwrap();
    let upper = fit.bands(&a, 1.0 - 1e-15).unwrap().1[0];
    assert_close((upper / 100.0).ln() * 10.0, 8.026957018033892, 1e-7, "normal");
}

#[test]
fn the_third_derivative_of_a_spline_keeps_its_digits_between_close_knots() {
    for gap in [1e-3, 1e-9, 1e-15] {
        let (t, y) = (array![0.0, 1.0, 2.0, 2.0 + gap, 3.0, 4.5], Array1::from_shape_fn(6, noise));
        let curve = Spline::new(0.5).fit(&t, &y).unwrap();
        // At each knot, λ·f‴ jumps by the residual.
        let jumps = (&y - curve.predict(&t).unwrap()) / 0.5;
        let expected = jumps.slice(ndarray::s![..3]).sum();
        assert_close(curve.derivative(&array![2.0], 3).unwrap()[0], expected, 1e-11, gap);
    }
}

#[cfg(feature = "plot")]
#[test]
fn a_picture_of_the_largest_numbers_shows_only_numbers() {
    let y = Array1::from_shape_fn(40, |i| noise(i) + (i % 4) as f64);
    for least in [-f64::MAX, -1.0, 1.7e308] {
        let a = Array2::from_shape_fn((40, 1), |(i, _)| [least, 1.75e308, f64::MAX, least][i % 4]);
        let svg =
            Additive::new(Family::Gaussian).random(0).fit(&a, &y).unwrap().plot_terms(0.9, &[]).unwrap();
        assert!(!svg.contains("NaN") && !svg.contains("inf"), "{least:e}");
    }
}
