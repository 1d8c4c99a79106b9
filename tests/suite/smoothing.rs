//! The smoother and the spline, beside exact arithmetic and the path of the same problem as a dense one.

use ndarray::{Array1, Array2, Axis, array, s};
use ndarray_tikhonov::*;

use crate::support::exact::Exact;
use crate::support::statistics::differences;
use crate::support::*;

/// x, tr H, and the standard deviations of x, for W + λM.
fn exact_fit(
    penalty: &Exact,
    weights: &Array1<f64>,
    y: &Array1<f64>,
    lambda: f64,
) -> (Exact, f64, Array1<f64>) {
    let (n, w) = (y.len(), || Exact::new(&Array2::from_diag(weights)));
    let inverse = w().plus(lambda, penalty).solve(&Exact::identity(n));
    let removed = Exact::identity(n).plus(-1.0, &inverse.dot(&w()));
    let (slacks, residual) = (real(&removed).diag().to_owned(), real(&removed.dot(&Exact::column(y))));
    let variance = residual.column(0).pow2().dot(weights) / slacks.dot(&weights.mapv(|w| f64::from(w > 0.0)));
    let variances = real(&inverse).diag().to_owned();
    (inverse.dot(&w()).dot(&Exact::column(y)), variances.dot(weights), (variances * variance).sqrt())
}

/// The quantile of Student's t is tested with `Ridge`, and is within 10% of 1.96 here.
fn assert_band(
    (lower, upper): (Array1<f64>, Array1<f64>),
    deviations: &Array1<f64>,
    case: impl std::fmt::Debug,
) {
    let quantiles = (upper - lower) / 2.0 / deviations;
    assert!((1.95..2.15).contains(&quantiles[0]), "{case:?}: {quantiles}");
    quantiles.iter().for_each(|&quantile| assert_close(quantile, quantiles[0], 1e-6, &case));
}

#[test]
fn the_smoother_agrees_with_exact_arithmetic() {
    let (random, n) = (&mut Random::new(1), 70);
    let y = Array1::linspace(0.0_f64, 5.0, n).sin() + 0.3 * random.vector::<f64>(n);
    let gaps = Array1::from_shape_fn(n, |i| {
        f64::from(i > 3 && i < 66 && !(20..32).contains(&i)) * [3e4, 1e3, 7.0][i % 3]
    });
    for (order, weights) in
        [1, 2, 3, 4, 6].into_iter().flat_map(|order| [(order, Array1::ones(n)), (order, gaps.clone())])
    {
        let penalty = Exact::new(&differences(order, n).t().dot(&differences(order, n)));
        for lambda in [1e-12, 0.3, 1e5, 1e12, 1e30] {
            let (fit, case) = (Smoother::new(lambda).order(order).weights(&weights).fit(&y), (order, lambda));
            let Ok(fit) = fit else {
                assert!(
                    order > 4 && fit.unwrap_err().to_string().contains("use a lower `order`"),
                    "{case:?}"
                );
                continue;
            };
            let (x, freedom, deviations) = exact_fit(&penalty, &weights, &y, lambda);
            assert!(x.error_of(fit.values()) <= 1e-12, "{case:?}: {:e}", x.error_of(fit.values()));
            assert_close(fit.degrees_of_freedom(), freedom, 1e-6, case);
            if lambda >= 1e5 {
                assert_band(fit.bands(0.95).unwrap(), &deviations, case);
            }
        }
    }
}

/// M = QR⁻¹Qᵀ of Green and Silverman (1994, §2.1), for steps that are powers of two.
fn spline_penalty(steps: &[f64]) -> Exact {
    let (inner, h) = (steps.len() - 1, Array1::from(steps.to_vec()));
    let slopes = Exact::new(&differences(1, inner + 2)).scaled(|i| h[i].recip());
    let q = Exact::new(&differences(1, inner + 1)).dot(&slopes);
    let part = |offset: usize, beside: usize| {
        Exact::new(&Array2::from_shape_fn((inner, inner), |(i, j)| {
            h[i + offset] * (2.0 * f64::from(i == j) + f64::from(j + 1 == i + beside))
        }))
    };
    q.adjoint().dot(&part(0, 0).plus(1.0, &part(1, 2)).solve(&q)).scaled(|_| 6.0)
}

#[test]
fn the_spline_agrees_with_exact_arithmetic() {
    let (random, n) = (&mut Random::new(2), 50);
    let steps: Vec<f64> = (1..n).map(|_| [8.0, 1.0, 0.25, 1.0, 2_f64.powi(-18)][random.index(5)]).collect();
    let t = Array1::from_shape_fn(n, |i| 1.7e9 + steps[..i].iter().sum::<f64>());
    let y = (&t / 10.0).sin() + 0.3 * random.vector::<f64>(n);
    // The points without weight show the curve and its band between the knots and beyond them.
    let weights = Array1::from_shape_fn(n, |i| f64::from(i > 1 && i < n - 2) * [2.0, 0.0, 0.5, 30.0][i % 4]);
    let shuffled: Vec<usize> = (0..n).map(|i| i * 7 % n).collect();
    let [mixed_t, mixed_y, mixed_weights] =
        [&t, &y, &weights].map(|values| values.select(Axis(0), &shuffled));
    for lambda in [1e-9, 0.1, 1e3, 1e9, 1e30] {
        let (x, freedom, deviations) = exact_fit(&spline_penalty(&steps), &weights, &y, lambda);
        let fit = Spline::new(lambda).weights(&mixed_weights).fit(&mixed_t, &mixed_y).unwrap();
        assert!(
            x.error_of(&fit.predict(&t).unwrap()) <= 1e-12,
            "{lambda}: {:e}",
            x.error_of(&fit.predict(&t).unwrap())
        );
        assert_close(fit.degrees_of_freedom(), freedom, 1e-6, lambda);
        if lambda >= 1e3 {
            assert_band(fit.bands(&t, 0.95).unwrap(), &deviations, lambda);
        }
    }
}

/// Through (0, 0), (2, 1) and (4, 0), the natural spline is 3t/4 − t³/16 up to t = 2.
#[test]
fn derivatives_of_a_spline_with_ties_and_a_gap() {
    let (t, y) = (array![4.0, 2.0, 0.0, 2.0, 3.0], array![0.0, -1.0, 0.0, 3.0, f64::NAN]);
    let (fit, at) = (Spline::new(0.0).fit(&t, &y).unwrap(), array![1.0, -2.0, 2.0, 5.0]);
    let expected = [
        [0.6875, -1.5, 1.0, -0.75],
        [0.5625, 0.75, 0.0, -0.75],
        [-0.375, 0.0, -0.75, 0.0],
        [-0.375, 0.0, 0.375, 0.0],
        [0.0; 4],
    ];
    for (order, expected) in expected.iter().enumerate() {
        assert!(norm(&(fit.derivative(&at, order).unwrap() - ndarray::aview1(expected))) <= 1e-12, "{order}");
    }
}

fn criteria(noise: f64) -> [Criterion; 5] {
    [
        Criterion::gcv(),
        Criterion::reml(),
        Criterion::leave_one_out(),
        Criterion::discrepancy(noise),
        Criterion::degrees_of_freedom(7.5),
    ]
}

fn assert_same_choice(found: Option<&Selection>, expected: &Selection, criterion: &Criterion) {
    assert_eq!(found.unwrap().optimum(), expected.optimum(), "{criterion:?}");
    assert_close(found.unwrap().lambda(), expected.lambda(), 1e-3, criterion);
    assert!(
        (found.unwrap().score() - expected.score()).abs() <= 1e-6 * expected.score() + 1e-9,
        "{criterion:?}: {found:?}, {expected:?}"
    );
}

#[test]
fn each_criterion_agrees_with_the_dense_path() {
    let (random, n) = (&mut Random::new(3), 120);
    let y = 1e3
        * (Array1::linspace(0.0_f64, 9.0, n).sin().insert_axis(Axis(1)) + 0.3 * random.matrix::<f64>(n, 2));
    let (weights, eye) = (Array1::from_shape_fn(n, |i| [40.0, 10.0, 0.0, 25.0][i % 4]), Array2::eye(n));
    for order in 1..=4 {
        let path =
            LambdaPath::new(&least_squares(&eye).weights(&weights).penalty(Penalty::difference(order)), &y)
                .unwrap();
        for criterion in criteria(path.residual_norm(1e3).unwrap()) {
            let fit = Smoother::tuned(criterion.clone()).order(order).weights(&weights).fit(&y).unwrap();
            assert_same_choice(fit.selection(), &path.select(criterion.clone()).unwrap(), &criterion);
            assert!(distance(fit.values(), path.solve(fit.lambda()).unwrap().x()) <= 2e-12);
        }
    }
    // Each abscissa occurs twice.
    let (t, y) = (Array1::from_shape_fn(n, |i| (i % 60) as f64 * 4.0), y.column(0));
    let y = &y * 0.3 + (&t / 20.0).sin() * 1e3;
    let (a, m) =
        (Array2::from_shape_fn((n, 60), |(i, j)| f64::from(i % 60 == j)), real(&spline_penalty(&[4.0; 59])));
    let path =
        LambdaPath::new(&least_squares(&a).weights(&weights).penalty(Penalty::quadratic(&m)), &y).unwrap();
    for criterion in criteria(path.residual_norm(1e5).unwrap()) {
        let fit = Spline::tuned(criterion.clone()).weights(&weights).fit(&t, &y).unwrap();
        assert_same_choice(fit.selection(), &path.select(criterion.clone()).unwrap(), &criterion);
    }
}

#[test]
fn a_long_gap_is_bridged() {
    let mut y = Array1::from_shape_fn(8000, |i| (i as f64 / 1000.0).sin());
    y.slice_mut(s![500..3500]).fill(f64::NAN);
    assert!((Smoother::new(100.0).order(3).fit(&y).unwrap().values()[2000] - 0.896342).abs() < 5e-7);
}

/// The refined banded factor vouches for its own 12 digits.
#[cfg(feature = "sparse")]
#[test]
fn a_long_series_keeps_its_digits() {
    let (random, n) = (&mut Random::new(4), 200_000);
    let (identity, y) =
        (sprs::CsMat::<f64>::eye(n), Array1::linspace(0.0_f64, 40.0, n).sin() + random.vector::<f64>(n));
    let gaps = Array1::from_shape_fn(n, |i| f64::from(!(1000..4000).contains(&(i % 50_000))));
    for (order, weights) in (1..=3).flat_map(|order| [(order, None), (order, Some(&gaps))]) {
        for lambda in [1.0, 1e4, 1e8, 1e14, 1e21] {
            let x = weights
                .into_iter()
                .fold(least_squares(&identity), LeastSquares::weights)
                .penalty(Penalty::difference(order))
                .solve(&y, lambda)
                .unwrap();
            let fit = weights
                .into_iter()
                .fold(Smoother::new(lambda).order(order), Smoother::weights)
                .fit(&y)
                .unwrap();
            // First differences at the largest λ leave only the mean, which is far smaller than y.
            let error = norm(&(fit.values() - x.x())) / if order == 1 { norm(&y) } else { norm(x.x()) };
            assert!(error <= 1e-12, "{order}, {lambda}: {error:e}");
        }
    }
}

/// A long series is searched on a coarser grid. The score here comes from the leverages instead.
#[test]
fn the_choice_on_a_long_series_is_a_minimum() {
    let n = 150_000;
    let y = Array1::linspace(0.0_f64, 300.0, n).sin() + Random::new(5).vector::<f64>(n);
    let score = |lambda: f64| {
        let fit = Smoother::new(lambda).fit(&y).unwrap();
        n as f64 * (norm(&(fit.values() - &y)) / (n as f64 - fit.degrees_of_freedom())).powi(2)
    };
    let best = Smoother::tuned(Criterion::gcv()).fit(&y).unwrap().selection().unwrap().clone();
    assert_close(best.score(), score(best.lambda()), 1e-6, "score");
    assert!([0.9, 1.1].iter().all(|factor| score(factor * best.lambda()) > score(best.lambda())));
}

#[test]
fn extreme_and_bad_input() {
    let (t, y) = (Array1::range(0.0, 9.0, 1.0), array![1.0, 3.0, 2.0, 5.0, 4.0, 4.5, 7.0, 6.0, 9.0]);
    let x = Smoother::new(2.0).fit(&y).unwrap().values().clone();
    let f = Spline::new(2.0).fit(&t, &y).unwrap().predict(&t).unwrap();
    for scale in [1e-300_f64, 1e300] {
        let (weights, far) = (Array1::from_elem(9, scale), &t * scale.cbrt());
        assert!(
            distance(
                &(Smoother::new(2.0 * scale).weights(&weights).fit(&(&y * scale)).unwrap().values() / scale),
                &x
            ) <= 1e-12
        );
        assert!(
            distance(&Spline::new(2.0 * scale).fit(&far, &y).unwrap().predict(&far).unwrap(), &f) <= 1e-12
        );
    }
    for criterion in criteria(0.0) {
        for line in [Array1::zeros(9), &t * 0.1 + 3.0] {
            assert!(
                norm(&(Smoother::tuned(criterion.clone()).fit(&line).unwrap().values() - &line)) <= 1e-12
            );
            assert!(
                norm(
                    &(Spline::tuned(criterion.clone()).fit(&t, &line).unwrap().predict(&t).unwrap() - &line)
                ) <= 1e-12
            );
        }
        assert_eq!(
            Smoother::tuned(criterion).fit(&Array2::<f32>::zeros((9, 0))).map_or(0, |fit| fit.values().len()),
            0
        );
    }
    assert_eq!(
        Smoother::new(0.0).fit(&array![1.0_f32, f32::NAN, 3.0]).unwrap().values(),
        array![1.0, 2.0, 3.0]
    );
    assert_invalid(Smoother::new(1.0).fit(&array![1.0, f64::NAN, f64::NAN]), "y", "too few points");
    assert_invalid(Smoother::new(1.0).fit(&Array1::<f64>::zeros(0)), "y", "too few points");
    assert_invalid(Smoother::new(1.0).fit(&(&y / 0.0)), "y", "inf at index 0");
    assert_invalid(Smoother::new(-1.0).fit(&y), "lambda", "-1");
    assert_invalid(Smoother::new(1.0).order(0).fit(&y), "order", "from 1 to 32");
    assert_invalid(Smoother::new(1.0).weights(&-&y).fit(&y), "weights", "not negative");
    assert_invalid(Smoother::new(1.0).weights(y.slice(s![1..])).fit(&y), "weights", "length");
    assert_eq!(
        Smoother::tuned(Criterion::default()).fit(&y).unwrap().lambda(),
        Smoother::tuned(Criterion::gcv()).fit(&y).unwrap().lambda()
    );
    assert_invalid(Smoother::tuned(Criterion::k_fold(3)).fit(&y), "criterion", "use `Criterion::gcv()`");
    assert_invalid(Smoother::new(1.0).fit(&y).unwrap().bands(1.0), "level", "between 0 and 1");
    assert_invalid(Spline::new(1.0).fit(&Array1::ones(9), &y), "t", "2 distinct");
    assert_invalid(Spline::new(1.0).fit(&(&t / 0.0), &y), "t", "finite");
    assert_invalid(Spline::new(1.0).fit(&t, &y.slice(s![1..])), "y", "length");
}

#[cfg(feature = "serde")]
#[test]
fn a_saved_spline_is_the_same_curve() {
    let random = &mut Random::new(6);
    let (t, weights) = (random.vector::<f64>(40), random.vector::<f64>(40).exp() * 1e5);
    let fit = Spline::tuned(Criterion::gcv())
        .weights(&weights)
        .fit(&t, &(t.sin() + 0.1 * random.vector::<f64>(40) + 1e4))
        .unwrap();
    let (again, at) = (crate::saved::reloaded(&fit), 3.0 * random.vector::<f64>(9));
    assert_eq!(again.bands(&at, 0.9).unwrap(), fit.bands(&at, 0.9).unwrap());
    assert_eq!(again.derivative(&at, 2).unwrap(), fit.derivative(&at, 2).unwrap());
    assert_eq!(again.selection().unwrap().score(), fit.selection().unwrap().score());
}

/// The numbers are those of SciPy 1.17's `make_smoothing_spline`, and of R 4's `smooth.spline` with all knots.
#[test]
fn the_spline_agrees_with_its_peers() {
    let i = Array1::range(0.0_f64, 30.0, 1.0);
    let (t, at) = (&i + 0.4 * i.pow2().sin(), array![0.5, 11.0, 28.0]);
    let y = (&t / 4.0).sin() + 0.3 * (3.0 * i.pow2()).sin();
    let fit = Spline::new(2.0).fit(&t, &y).unwrap();
    assert!(
        distance(
            &fit.predict(&at).unwrap(),
            &array![0.122875977933859, 0.07834123367978976, 0.7080319020154349]
        ) <= 1e-12
    );
    assert!(
        distance(
            &fit.derivative(&at, 1).unwrap(),
            &array![0.23514762628262864, -0.2248613727237444, 0.19345851872648612]
        ) <= 1e-12
    );

    let fit = Spline::tuned(Criterion::gcv()).fit(&t, &y).unwrap();
    assert_close(fit.degrees_of_freedom(), 7.333726, 1e-3, "degrees of freedom");
    assert_close(fit.selection().unwrap().score(), 0.050661168, 1e-3, "GCV");
}
