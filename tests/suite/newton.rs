//! Newton's method on costs whose minima are known.

use std::f64::consts::{FRAC_PI_2, PI};
use std::ops::ControlFlow;

use ndarray::{Array1, Array2, ArrayView1, array};
use ndarray_tikhonov::{Definiteness, Error, ErrorKind, Family, Newton, Objective, Penalty, Result};

use crate::penalties::Owned;
use crate::support::likelihood::Likelihood;
use crate::support::*;

pub fn newton<'a>(lambda: f64) -> Newton<'a, f64> {
    Newton::new(lambda).backend(BACKEND)
}

/// A function that gives the value, the gradient and the Hessian.
pub struct Smooth<F>(pub F);

impl<F: Fn(&Array1<f64>) -> (f64, Array1<f64>, Array2<f64>)> Objective<f64> for Smooth<F> {
    fn value(&self, x: ArrayView1<f64>) -> Result<f64> {
        Ok(self.0(&x.to_owned()).0)
    }

    fn gradient(&self, x: ArrayView1<f64>) -> Result<Array1<f64>> {
        Ok(self.0(&x.to_owned()).1)
    }

    fn hessian(&self, x: ArrayView1<f64>) -> Result<Array2<f64>> {
        Ok(self.0(&x.to_owned()).2)
    }
}

/// Σ f(xᵢ), from f and its two derivatives.
fn sum_of(f: impl Fn(f64) -> [f64; 3]) -> impl Objective<f64> {
    Smooth(move |x: &Array1<f64>| {
        (x.mapv(|x| f(x)[0]).sum(), x.mapv(|x| f(x)[1]), Array2::from_diag(&x.mapv(|x| f(x)[2])))
    })
}

/// Its minimum is at (1, `unit`).
fn rosenbrock(unit: f64, height: f64) -> impl Objective<f64> {
    Smooth(move |point: &Array1<f64>| {
        let (x, gap) = (point[0], point[1] / unit - point[0] * point[0]);
        let (xx, xy) = (2.0 - 400.0 * gap + 800.0 * x * x, -400.0 * x / unit);
        (
            height * ((1.0 - x).powi(2) + 100.0 * gap * gap),
            height * array![2.0 * (x - 1.0) - 400.0 * x * gap, 200.0 * gap / unit],
            height * array![[xx, xy], [xy, 200.0 / unit / unit]],
        )
    })
}

#[test]
fn a_curved_valley_is_followed_in_any_units() {
    for (unit, height) in [(1.0, 1.0), (1e-9, 1.0), (1e9, 1.0), (1.0, 1e-40), (1.0, 1e40)] {
        for start in [array![-1.2, unit], array![0.0, 5.0 * unit], array![30.0, -40.0 * unit]] {
            let minimum = newton(0.0).minimize(&rosenbrock(unit, height), &start).unwrap();
            assert_close(minimum.x()[0], 1.0, 1e-8, (unit, height, &start));
            assert_close(minimum.x()[1], unit, 1e-8, (unit, height, &start));
            assert_eq!(minimum.definiteness(), Definiteness::Bowl);
        }
    }
}

#[test]
fn every_penalty_gives_the_minimum_of_the_stated_cost() {
    let random = &mut Random::new(1);
    let data = Likelihood::random(random, Family::Poisson, 30, 4);
    for penalty in Owned::<f64>::all(random, 5) {
        let minimum = newton(1.5).penalty(penalty.borrow()).minimize(&data, &random.vector(5)).unwrap();
        // The intercept is one more penalised column here.
        let padded = Likelihood { a: with_ones(&data.a), ..data.clone() };
        let shift = real(&penalty.exact(5)) * 1.5;
        let expected = padded.optimum(&shift, false).slice_move(ndarray::s![1..]);
        assert!(distance(minimum.x(), &expected) <= 1e-10, "{penalty:?}");
        let value = data.value(expected.view()).unwrap() + shift.dot(&expected).dot(&expected) / 2.0;
        assert_close(minimum.value(), value, 1e-12, &penalty);
        assert!(minimum.gradient_norm() <= 1e-9 && minimum.iterations() > 0 && !minimum.is_stopped());
    }
}

#[test]
fn saddles_and_maxima_are_left() {
    let sines = sum_of(|x| [x.sin(), x.cos(), -x.sin()]);
    for start in [array![FRAC_PI_2, FRAC_PI_2], array![FRAC_PI_2, -FRAC_PI_2], array![0.0, PI]] {
        assert_close(newton(0.0).minimize(&sines, &start).unwrap().value(), -2.0, 1e-14, &start);
        let minimum = newton(0.3).minimize(&sines, &start).unwrap();
        // The extra shift of the first steps leaves no trace.
        assert!(minimum.x().iter().all(|x| (x.cos() + 0.3 * x).abs() < 1e-13 && 0.3 > x.sin()), "{start}");
    }
    // The gradient is exactly zero at the start, and for x³ so is the Hessian.
    let well = sum_of(|x| [x.powi(4) - 2.0 * x * x, 4.0 * x.powi(3) - 4.0 * x, 12.0 * x * x - 4.0]);
    let minimum = newton(1.0).minimize(&well, &Array1::zeros(6)).unwrap();
    assert!(distance(&minimum.x().pow2(), &Array1::from_elem(6, 0.75)) <= 1e-12);
    let terrace = sum_of(|x| [x.powi(4) + x.powi(3), 4.0 * x.powi(3) + 3.0 * x * x, 12.0 * x * x + 6.0 * x]);
    for start in [0.0, 1.0] {
        assert_close(newton(0.0).minimize(&terrace, &array![start]).unwrap().x()[0], -0.75, 1e-12, start);
    }
}

#[test]
fn steps_that_overshoot_or_leave_the_domain_are_shortened() {
    let cone = sum_of(|x| [x.hypot(1.0), x / x.hypot(1.0), x.hypot(1.0).powi(-3)]);
    assert!(norm(newton(0.0).minimize(&cone, &array![3.0, -1e4]).unwrap().x()) <= 1e-12);
    let barrier = sum_of(|x| [x - 0.01 * x.ln(), 1.0 - 0.01 / x, 0.01 / (x * x)]);
    assert_close(newton(0.0).minimize(&barrier, &array![50.0]).unwrap().x()[0], 0.01, 1e-12, "barrier");
    assert_invalid(newton(0.0).minimize(&barrier, &array![-1.0]), "start", "NaN");
}

#[test]
fn a_flat_direction_is_reported() {
    let trough = Smooth(|x: &Array1<f64>| {
        let gap = x.sum() - 1.0;
        (gap * gap, Array1::from_elem(2, 2.0 * gap), Array2::from_elem((2, 2), 2.0))
    });
    let minimum = newton(0.0).minimize(&trough, &array![3.0, 1.0]).unwrap();
    assert_close(minimum.x().sum(), 1.0, 1e-14, "the floor");
    assert_eq!(minimum.definiteness(), Definiteness::Degenerate);
    let lifted = newton(1.0).minimize(&trough, &array![3.0, 1.0]).unwrap();
    assert!(distance(lifted.x(), &array![0.4, 0.4]) <= 1e-14 && lifted.definiteness() == Definiteness::Bowl);
}

#[test]
fn a_cost_without_a_minimum_is_an_error() {
    let slopes: [fn(f64) -> [f64; 3]; 4] = [
        |x| [x, 1.0, 0.0],
        |x| [-x * x, -2.0 * x, -2.0],
        |x| [x.powi(3), 3.0 * x * x, 6.0 * x],
        // Its gradient vanishes, but its step does not.
        |x| [(-x).exp(), -(-x).exp(), (-x).exp()],
    ];
    for slope in slopes {
        let error = newton(0.0).minimize(&sum_of(slope), &array![1.0]).unwrap_err();
        assert!(matches!(error.kind(), ErrorKind::NoConvergence { .. } | ErrorKind::OutOfRange), "{error}");
    }
    for tilt in [1.0, 1e-6] {
        let gutter = Smooth(|x: &Array1<f64>| {
            let across = x[0] + 0.3 * x[1];
            (
                across * across + tilt * x[1],
                array![2.0 * across, 0.6 * across + tilt],
                array![[2.0, 0.6], [0.6, 0.18]],
            )
        });
        assert!(newton(0.0).minimize(&gutter, &array![1.0, 2.0]).is_err(), "{tilt}");
    }
    let error =
        newton(0.0).max_iterations(3).minimize(&rosenbrock(1.0, 1.0), &array![-1.2, 1.0]).unwrap_err();
    assert!(error.to_string().contains("`max_iterations` = 3"), "{error}");
    assert!(rosenbrock(1.0, 1.0).value(error.last_iterate().unwrap().view()).unwrap() < 24.2);
}

#[test]
fn a_callback_sees_each_step_and_can_stop() {
    let mut seen = Vec::new();
    let minimum = newton(0.1)
        .callback(|progress| {
            seen.push((progress.value().unwrap(), progress.x::<f64>().unwrap()));
            if progress.iteration() < 4 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })
        .minimize(&rosenbrock(1.0, 1.0), &array![-1.2, 1.0])
        .unwrap();
    assert!(minimum.is_stopped() && minimum.iterations() == 4 && seen.len() == 5);
    assert!(seen.is_sorted_by(|before, after| before.0 > after.0));
    assert_eq!(seen[4], (minimum.value(), minimum.into_x()));
}

#[test]
fn the_derivative_check_passes_right_ones_and_names_wrong_ones() {
    let random = &mut Random::new(2);
    for family in likelihood::FAMILIES {
        Likelihood::random(random, family, 30, 4).check_derivatives(&random.vector(5)).unwrap();
    }
    for (unit, height) in [(1.0, 1.0), (1e-7, 1e20), (1e7, 1e-20)] {
        for x in [array![-1.2, unit], array![1.0, unit], array![0.0, 0.0]] {
            rosenbrock(unit, height).check_derivatives(&x).unwrap();
        }
    }
    let slip = |first: f64, second: f64| sum_of(move |x| [x.sin(), first * x.cos(), -second * x.sin()]);
    assert_invalid(slip(1.001, 1.001).check_derivatives(&array![0.3, 1.0]), "objective", "gradient");
    assert_invalid(slip(1.0, 1.001).check_derivatives(&array![0.0, 1.0]), "objective", "row 1, column 1");
    assert!(newton(0.0).minimize(&slip(-1.0, -1.0), &array![0.3]).is_err());
}

#[test]
fn bad_input_is_named() {
    let (valley, start) = (rosenbrock(1.0, 1.0), array![0.0, 0.0]);
    assert_invalid(newton(f64::NAN).minimize(&valley, &start), "lambda", "NaN");
    assert_invalid(newton(1.0).minimize(&valley, &array![0.0, f64::NAN]), "start", "NaN");
    assert_invalid(newton(1.0).minimize(&valley, &array![]), "start", "empty");
    assert_invalid(newton(1.0).minimize(&valley, &Array1::zeros(3)), "objective", "must be 3×1");
    assert_invalid(newton(1.0).tolerance(-1.0).minimize(&valley, &start), "tolerance", "-1");
    assert_invalid(
        newton(1.0).penalty(Penalty::diagonal(&array![1.0])).minimize(&valley, &start),
        "penalty",
        "2",
    );
    assert_invalid(newton(1.0).minimize(&sum_of(|x| [x, 1.0, f64::NAN]), &start), "objective", "Hessian");
    let lopsided = Smooth(|x: &Array1<f64>| (x.dot(x), 2.0 * x, array![[2.0, 1.0], [0.0, 2.0]]));
    assert_invalid(newton(1.0).minimize(&lopsided, &start), "objective", "check_derivatives");
}

#[test]
fn single_precision_works_and_errors_pass_through() {
    struct Cosh;
    impl Objective<f32> for Cosh {
        fn value(&self, x: ArrayView1<f32>) -> Result<f32> {
            if x[0] > 50.0 { Err(Error::other("too far")) } else { Ok((x[0] - 2.0).cosh()) }
        }

        fn gradient(&self, x: ArrayView1<f32>) -> Result<Array1<f32>> {
            Ok(array![(x[0] - 2.0).sinh()])
        }

        fn hessian(&self, x: ArrayView1<f32>) -> Result<Array2<f32>> {
            Ok(array![[(x[0] - 2.0).cosh()]])
        }
    }
    Cosh.check_derivatives(&array![0.5]).unwrap();
    let x = Newton::new(1.0).minimize(&Cosh, &array![-9.0]).unwrap().x()[0];
    assert_close(f64::from(2.0 - x).sinh(), x.into(), 1e-6, "the optimality condition");
    assert_eq!(Newton::new(1.0).minimize(&Cosh, &array![60.0]).unwrap_err().to_string(), "too far");
}
