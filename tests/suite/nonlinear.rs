//! Nonlinear least squares.

#[path = "support/regressions.rs"]
mod regressions;
#[path = "../../examples/support/sounding.rs"]
#[expect(dead_code, reason = "the example uses the rest")]
mod sounding;

use std::cell::Cell;

use ndarray::{Array1, Array2, ArrayView1, ArrayViewMut1, Axis, array, stack};
use ndarray_tikhonov::*;

use self::regressions::Certified;
use crate::support::*;

/// Residuals without a Jacobian.
pub struct Plain<F>(pub F);

impl<T: Scalar<Real = T>, F: Fn(ArrayView1<T>) -> Array1<T>> Residuals<T> for Plain<F> {
    fn residuals(&self, x: ArrayView1<T>) -> Result<Array1<T>> {
        Ok(self.0(x))
    }
}

fn plain(residuals: impl Fn(ArrayView1<f64>) -> Array1<f64>) -> impl Residuals<f64> {
    Plain(residuals)
}

struct Given<F, J>(F, J);

impl<F: Fn(ArrayView1<f64>) -> Array1<f64>, J: Fn(ArrayView1<f64>) -> Jacobian<'static, f64>> Residuals<f64>
    for Given<F, J>
{
    fn residuals(&self, x: ArrayView1<f64>) -> Result<Array1<f64>> {
        Ok(self.0(x))
    }

    fn jacobian(&self, x: ArrayView1<f64>) -> Result<Jacobian<'_, f64>> {
        Ok(self.1(x))
    }
}

fn given(
    residuals: impl Fn(ArrayView1<f64>) -> Array1<f64>,
    jacobian: impl Fn(ArrayView1<f64>) -> Jacobian<'static, f64>,
) -> impl Residuals<f64> {
    Given(residuals, jacobian)
}

fn worst_error(found: &Array1<f64>, expected: ArrayView1<f64>) -> f64 {
    gap(&(found / &expected), &Array1::ones(found.len()))
}

#[test]
#[ignore = "needs TIKHONOV_REFERENCE_DATA"]
fn nist_s_regressions_have_their_certified_values() {
    let (counts, mut misses) = ([Cell::new(0), Cell::new(0)], Vec::new());
    for (problem, start) in Certified::all().iter().flat_map(|problem| [(problem, 0), (problem, 1)]) {
        let residuals = |x: ArrayView1<f64>| problem.residuals(&x.to_vec());
        let count = |k: usize| counts[k].set(counts[k].get() + 1);
        let exact =
            given(|x| (count(0), residuals(x)).1, |x| (count(1), problem.jacobian(&x.to_vec()).into()).1);
        let (method, from) = (GaussNewton::new(0.0), problem.table.column(start));
        for (outcome, tolerance) in
            [(method.minimize(&exact, &from), 1e-6), (method.minimize(&plain(residuals), &from), 1e-4)]
        {
            // The residuals of Lanczos1 are about 1e-13, so the rounding of its data leaves their norm three digits.
            let allowed = if problem.name == "Lanczos1" { 1e-2 } else { 1e-4 };
            // Eckerle4's model is the same if its first two parameters change sign.
            let signed = |x: &Array1<f64>| if problem.name == "Eckerle4" { x.abs() } else { x.clone() };
            let errors = outcome.and_then(|fit| {
                Ok([
                    worst_error(&signed(fit.x()), problem.table.column(2)),
                    worst_error(&fit.standard_deviations()?, problem.table.column(3)),
                ])
            });
            if !errors.as_ref().is_ok_and(|errors| errors[0] <= tolerance && errors[1] <= allowed) {
                misses.push(format!("{} from start {start} to {tolerance:e}: {errors:?}", problem.name));
            }
        }
    }
    // MINPACK's `lmder` takes these many calls of the residuals and of the Jacobian, for six digits in all runs but one.
    assert!(counts[0].get() <= 3_529 && counts[1].get() <= 3_102, "{counts:?}");
    assert!(misses.is_empty(), "{misses:#?}");
}

#[test]
fn linear_residuals_give_the_answer_of_least_squares() {
    for (m, n) in [(30, 8), (6, 12), (260, 210)] {
        let random = &mut Random::new(1);
        let (a, y, prior) = (
            random.matrix::<f64>(m, n),
            random.matrix::<f64>(m, 1).remove_axis(Axis(1)),
            Array1::linspace(-1.0, 1.0, n),
        );
        let (weights, square) = (Array1::from_shape_fn(m, |i| (i % 4) as f64), Array2::eye(n) + 0.5);
        let as_operator = |_: ArrayView1<f64>| {
            let product = |a: Array2<f64>| {
                move |v: ArrayView1<f64>, mut out: ArrayViewMut1<f64>| {
                    out.assign(&a.dot(&v));
                    Ok(())
                }
            };
            Jacobian::operator(FnOperator::new((m, n), product(a.clone()), product(a.t().to_owned())))
        };
        let residuals = |x: ArrayView1<f64>| a.dot(&x) - &y;
        let models: Vec<Box<dyn Residuals<f64>>> = vec![
            Box::new(plain(residuals)),
            Box::new(given(residuals, |_| a.clone().into())),
            Box::new(given(residuals, as_operator)),
            #[cfg(feature = "sparse")]
            Box::new(given(residuals, |_| sprs::CsMat::csr_from_dense(a.view(), 0.0).into())),
        ];
        for penalty in [Penalty::difference(1), Penalty::quadratic(&square)] {
            let problem = LeastSquares::new(&a).weights(&weights).prior(&prior).penalty(penalty.clone());
            let (method, start) =
                (GaussNewton::new(0.7).weights(&weights).prior(&prior).penalty(penalty), Array1::zeros(n));
            let (posterior, bounded) =
                (problem.posterior(&y, 0.7).unwrap(), Bounded::nonnegative(problem).solve(&y, 0.7).unwrap());
            for (k, model) in models.iter().enumerate() {
                let fit = method.minimize(model.as_ref(), &start).unwrap();
                assert!(distance(fit.x(), &posterior.mean().unwrap()) < 1e-8, "{n} {k}");
                assert!(
                    distance(&fit.standard_deviations().unwrap(), &posterior.standard_deviations().unwrap())
                        < 1e-6,
                    "{n} {k}"
                );
                assert!(
                    distance(
                        method.clone().nonnegative().minimize(model.as_ref(), &start).unwrap().x(),
                        bounded.x()
                    ) < 1e-8,
                    "{n} {k}"
                );
            }
        }
    }
}

#[test]
fn the_units_and_the_origin_of_a_parameter_do_not_matter() {
    let times = Array1::<f64>::linspace(-30.0, 30.0, 61);
    let peak = |height: f64, centre: f64, width: f64| height * (-((&times - centre) / width).pow2()).exp();
    for (unit, origin) in [(1.0, 0.0), (1e-12, 0.0), (1e12, 0.0), (1.0, 1.7e9)] {
        let model = plain(|x| peak(x[0] / unit, x[1] - origin, x[2] * unit) - peak(2.0, 3.0, 5.0));
        let x = GaussNewton::new(0.0).minimize(&model, &array![0.0, origin, 8.0 / unit]).unwrap().into_x();
        assert!(
            gap(&array![x[0] / unit, x[1] - origin, x[2] * unit], &array![2.0, 3.0, 5.0]) < 1e-6,
            "{unit} {origin}: {x}"
        );
    }
    let single = Plain(|x: ArrayView1<f32>| array![10.0 * (x[1] - x[0] * x[0]), 1.0 - x[0]]);
    assert!((GaussNewton::new(0.0).minimize(&single, &array![-1.2, 1.0]).unwrap().x()[1] - 1.0).abs() < 1e-4);
}

#[test]
fn a_step_out_of_the_domain_is_shortened_and_bounds_are_kept() {
    let logarithm = plain(|x| x.ln() + 9.0);
    assert_close(
        GaussNewton::new(0.0).minimize(&logarithm, &array![1e3]).unwrap().x()[0],
        (-9_f64).exp(),
        1e-8,
        "root",
    );
    let (lower, upper) = (array![0.5, 2.0], array![4.0, 2.0]);
    let within = plain(|x| (x[0] >= 0.5 && x[1] == 2.0).then(|| x.sqrt()).unwrap());
    assert_eq!(
        GaussNewton::new(0.0).bounds(&lower, &upper).minimize(&within, &array![9.0, 0.0]).unwrap().x(),
        lower
    );
}

#[test]
fn a_run_does_not_end_short_of_the_minimum() {
    let (t, method) = (Array1::<f64>::linspace(0.0, 10.0, 11), GaussNewton::new(0.0));
    let growth = plain(|x| x[0] * (x[1] * &t).exp() - 2.0 * (0.3 * &t).exp());
    assert!(gap(method.minimize(&growth, &array![1.0, 2.0]).unwrap().x(), &array![2.0, 0.3]) < 1e-8);
    // From a rate of 10 only the last point counts, and the residuals are flat in every other direction.
    assert!(method.minimize(&growth, &array![1.0, 10.0]).is_err());
    let root = plain(|x| (x[0] * &t).sqrt() - (0.5 * &t).sqrt());
    assert_close(
        method.clone().nonnegative().minimize(&root, &array![10.0]).unwrap().x()[0],
        0.5,
        1e-8,
        "root",
    );
    let rise = |middle: f64| ((middle - 1.7e9 - &t).exp() + 1.0).recip();
    let date = plain(|x| rise(x[0]) - rise(1.7e9 + 5.0));
    assert!((method.minimize(&date, &array![1.7e9 + 9.0]).unwrap().x()[0] - 1.7e9 - 5.0).abs() < 1e-5);
}

#[test]
fn a_tuned_run_keeps_a_good_start_in_any_layout() {
    let t = Array1::<f64>::linspace(0.0, 10.0, 100);
    let peak = |x: ArrayView1<f64>| x[0] * (-((&t - x[1]) / x[2]).pow2()).exp();
    let truth = array![5.0, 5.0, 1.0];
    let y = peak(truth.view()) + Array1::from_shape_fn(100, |i| 0.01 * ((i * i) as f64).sin());
    let reversed = array![1.0, 5.0, 5.0];
    let fit = GaussNewton::tuned(Criterion::gcv())
        .minimize(&plain(|x| peak(x) - &y), &reversed.slice(ndarray::s![..;-1]));
    assert!(gap(fit.unwrap().x(), &truth) < 0.02);
}

#[test]
fn a_fixed_parameter_leaves_the_others_their_deviations() {
    let (t, y) = (array![1.0, 2.0, 3.0, 4.0], array![2.0, 5.0, 5.0, 9.0]);
    let (lower, upper) = (array![1.0, -9.0], array![1.0, 9.0]);
    let fit = GaussNewton::new(0.0)
        .bounds(&lower, &upper)
        .minimize(&plain(|x| x[0] + x[1] * &t - &y), &array![1.0, 1.0])
        .unwrap();
    // The slope is Σt(y − 1)/Σt² = 53/30, and its variance is (Σ(y − 1)² − 53²/30)/3/30.
    assert!(
        gap(
            &fit.standard_deviations().unwrap(),
            &array![0.0, ((97.0 - 53.0 * 53.0 / 30.0) / 90.0_f64).sqrt()]
        ) < 1e-7
    );
}

#[test]
fn a_singular_root_is_reached() {
    let powell = plain(|x| {
        array![x[0] + 10.0 * x[1], x[2] - x[3], (x[1] - 2.0 * x[2]).powi(2), (x[0] - x[3]).powi(2)]
    });
    assert!(
        GaussNewton::new(0.0).minimize(&powell, &array![3.0, -1.0, 0.0, 1.0]).unwrap().residual_norm()
            < 1e-12
    );
}

/// b₀(1 − exp(−b₁t)), with JᵀJ for its Hessian.
struct Saturation(Array1<f64>, Array1<f64>);

impl Saturation {
    fn parts(&self, b: ArrayView1<f64>) -> (Array1<f64>, Array2<f64>) {
        let left = (-b[1] * &self.0).exp();
        (b[0] * (1.0 - &left) - &self.1, stack![Axis(1), 1.0 - &left, b[0] * &self.0 * left])
    }
}

impl Objective<f64> for Saturation {
    fn value(&self, b: ArrayView1<f64>) -> Result<f64> {
        Ok(self.parts(b).0.pow2().sum() / 2.0)
    }

    fn gradient(&self, b: ArrayView1<f64>) -> Result<Array1<f64>> {
        Ok(self.parts(b).0.dot(&self.parts(b).1))
    }

    fn hessian(&self, b: ArrayView1<f64>) -> Result<Array2<f64>> {
        Ok(self.parts(b).1.t().dot(&self.parts(b).1))
    }
}

#[test]
fn a_parameter_that_runs_off_is_named() {
    let times = array![1.0, 2.0, 3.0, 5.0, 7.0, 10.0];
    let falling = Saturation(times.clone(), array![9.0, 8.0, 7.0, 7.0, 6.0, 6.0]);
    let (residuals, start) = (|b: ArrayView1<f64>| falling.parts(b).0, array![1.0, 1.0]);
    let models: [&dyn Residuals<f64>; 2] =
        [&plain(residuals), &given(residuals, |b| falling.parts(b).1.into())];
    for model in models {
        let error = GaussNewton::new(0.0).minimize(model, &start).unwrap_err().to_string();
        assert!(error.contains("parameter 1") && error.contains("plateau"), "{error}");
    }
    let rising = Saturation(times, array![110.0, 150.0, 150.0, 190.0, 215.0, 225.0]);
    let error = Newton::new(0.0).minimize(&rising, &start).unwrap_err().to_string();
    assert!(error.contains("parameter 1") && error.contains("plateau"), "{error}");
}

#[test]
fn bad_residuals_are_named() {
    let (method, start) = (GaussNewton::new(0.0), array![1.0, 2.0]);
    let squares = |x: ArrayView1<f64>| x.pow2() - 9.0;
    assert_invalid(method.minimize(&plain(|x| (&x - 1.5).ln()), &start), "start", "residual 0 is NaN");
    assert_invalid(
        method.minimize(&plain(|x| Array1::ones(1 + usize::from(x[0] > 1.0))), &start),
        "residuals",
        "must not change",
    );
    assert_invalid(method.minimize(&given(squares, |_| Array2::eye(3).into()), &start), "jacobian", "3×3");
    assert_invalid(
        method.minimize(&given(squares, |_| (Array2::eye(2) * f64::NAN).into()), &start),
        "jacobian",
        "NaN",
    );
    assert_invalid(
        method.clone().weights(&array![1.0]).minimize(&plain(squares), &start),
        "weights",
        "2 residuals",
    );
    let slip = given(squares, |x| Array2::from_diag(&(&x * array![2.0, -2.0])).into());
    assert_invalid(slip.check_jacobian(&start), "jacobian", "row 1, column 1");
    assert!(method.minimize(&slip, &start).unwrap_err().to_string().contains("check_jacobian"));
    given(squares, |x| Array2::from_diag(&(2.0 * &x)).into()).check_jacobian(&start).unwrap();
}

#[test]
fn the_norm_of_the_penalty_meets_its_target() {
    let random = &mut Random::new(2);
    for (m, n, unit) in [(30, 8, 1.0), (8, 30, 1e-7), (20, 20, 3e9)] {
        let (a, y) = (random.matrix::<f64>(m, n) * unit, random.matrix::<f64>(m, 1).remove_axis(Axis(1)));
        let (radius, problem) = (0.05 / unit, LeastSquares::new(&a));
        assert_close(
            norm(problem.solve_tuned(&y, Criterion::penalty_norm(radius)).unwrap().x()),
            radius,
            1e-9,
            n,
        );
        let x = problem
            .clone()
            .penalty(Penalty::difference(1))
            .solve_tuned(&y, Criterion::penalty_norm(radius))
            .unwrap()
            .into_x();
        assert_close(norm(&x.diff(1, Axis(0))), radius, 1e-9, n);
        let tiny = 1e-14 * radius;
        assert_close(
            norm(problem.solve_tuned(&y, Criterion::penalty_norm(tiny)).unwrap().x()),
            tiny,
            1e-6,
            n,
        );
        let within = problem.solve_tuned(&y, Criterion::penalty_norm(1e9 * radius)).unwrap();
        assert_eq!(within.selection().unwrap().optimum(), Optimum::LowerEnd);
    }
}

/// The gravity over a basin whose floor lies at the depths eˣ.
fn gravity(logs: ArrayView1<f64>) -> Array1<f64> {
    let (places, depths) = (Array1::linspace(-1.0, 1.0, logs.len()), logs.exp());
    let pull =
        |station: f64| ((depths.pow2() / ((&places - station).pow2() + 0.0025) + 1.0).ln()).mean().unwrap();
    Array1::linspace(-1.2, 1.2, 50).mapv(pull)
}

/// `TIKHONOV_DRAWS` sets the number of draws of the noise.
#[test]
fn inversions_end_near_the_best_lambda() {
    let draws: u64 = std::env::var("TIKHONOV_DRAWS").map_or(3, |count| count.parse().unwrap());
    let basin =
        Array1::<f64>::linspace(-1.0, 1.0, 30).mapv(|t| (0.1 + 0.4 * (-8.0 * (t - 0.2).powi(2)).exp()).ln());
    type Forward = fn(ArrayView1<f64>) -> Array1<f64>;
    for (forward, truth, noise, level) in
        [(sounding::response as Forward, sounding::earth(), 0.02, 1.0), (gravity, basin, 0.005, -1.0)]
    {
        let (clean, start) = (forward(truth.view()), Array1::from_elem(truth.len(), level));
        let noise_norm = noise * (clean.len() as f64).sqrt();
        let ratios = |seed: u64| {
            let draw = Random::new(seed).matrix::<f64>(clean.len(), 1).remove_axis(Axis(1));
            let y = &clean + &draw * (noise / Random::new(0).matrix::<f64>(10_000, 1).std(0.0));
            let model = plain(|x| forward(x) - &y);
            let fit = |method: GaussNewton<f64>, start: &Array1<f64>| {
                method.penalty(Penalty::difference(1)).minimize(&model, start)
            };
            let (mut last, mut least) = (start.clone(), f64::INFINITY);
            for lambda in Array1::logspace(10.0, 0.0, -5.0, 16) {
                last =
                    fit(GaussNewton::new(lambda).tolerance(1e-3), &last).map_or(last, NonlinearFit::into_x);
                least = least.min(distance(&last, &truth));
            }
            let [default, occam] = [Criterion::default(), Criterion::discrepancy(noise_norm)]
                .map(|criterion| fit(GaussNewton::tuned(criterion), &start).unwrap());
            if occam.selection().unwrap().optimum() == Optimum::Interior {
                assert_close(occam.residual_norm(), noise_norm, 1e-3, seed);
            }
            [default, occam].map(|fit| distance(fit.x(), &truth) / least)
        };
        let all: Vec<_> = (1..=draws).map(ratios).collect();
        let [default, occam] =
            [0, 1].map(|k| all.iter().filter(|ratios| ratios[k] <= 1.5).count() as f64 / draws as f64);
        println!("within 1.5 times the least error: {default} by default, and {occam} by the discrepancy");
        assert!(default >= 0.9, "{all:.2?}");
    }
}
