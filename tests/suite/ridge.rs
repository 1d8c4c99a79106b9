//! Ridge regression against exact arithmetic, with the intercept as a column of ones.

use ndarray::{Array1, Array2, Axis, array, concatenate, s};
use ndarray_tikhonov::{Criterion, Optimum, Penalty, Ridge, RidgeFit};

use crate::support::*;

fn ridge<'a>(lambda: f64) -> Ridge<'a, f64> {
    Ridge::new(lambda).backend(BACKEND)
}

fn tuned<'a>(criterion: Criterion) -> Ridge<'a, f64> {
    Ridge::tuned(criterion).backend(BACKEND)
}

/// The normal equations in (b, x).
struct Reference {
    design: Exact,
    weighted: Exact,
    system: Exact,
}

impl Reference {
    fn new(a: &Array2<f64>, weights: &Array1<f64>, penalty: &Array2<f64>, lambda: f64) -> Self {
        let (design, n) = (Exact::new(&with_ones(a)), a.ncols());
        let mut padded = Array2::zeros((n + 1, n + 1));
        padded.slice_mut(s![1.., 1..]).assign(penalty);
        let weighted = design.scaled(|i| weights[i]).adjoint();
        let system = weighted.dot(&design).plus(1.0, &exact::shift(Exact::new(&padded), lambda));
        Self { design, weighted, system }
    }

    fn plain(a: &Array2<f64>, lambda: f64) -> Self {
        Self::new(a, &Array1::ones(a.nrows()), &Array2::eye(a.ncols()), lambda)
    }

    fn solve(&self, y: &Array1<f64>) -> Exact {
        self.system.clone().solve(&self.weighted.dot(&Exact::column(y)))
    }

    #[track_caller]
    fn assert_matches(&self, fit: &RidgeFit<f64>, y: &Array1<f64>) {
        let expected = self.solve(y);
        let whole = expected.error_of(&concatenate![Axis(0), array![fit.intercept()], *fit.coefficients()]);
        let slopes = distance(fit.coefficients(), &real(&expected).slice(s![1.., 0]));
        assert!(whole <= 1e-12 && slopes <= 1e-12, "errors {whole:e} and {slopes:e}");
    }
}

fn data(seed: u64, m: usize, n: usize) -> (Array2<f64>, Array1<f64>, Array1<f64>) {
    let random = &mut Random::new(seed);
    let a = random.matrix::<f64>(m, n) + random.vector::<f64>(n) * 3.0;
    let y = a.dot(&random.vector(n)) + random.vector::<f64>(m) + 5.0;
    (a, y, random.vector::<f64>(m).exp())
}

#[test]
fn every_shape_penalty_and_weighting() {
    for (m, n) in [(40, 6), (7, 6), (6, 6), (5, 12)] {
        let (a, y, weights) = data(1, m, n);
        let l = Random::new(2).matrix::<f64>(n, n).mapv(|v| (4.0 * v).round());
        let (square, diagonal) = (l.t().dot(&l), Array1::range(0.0, n as f64, 1.0));
        let first = &Array2::<f64>::eye(n).slice(s![1.., ..]) - &Array2::<f64>::eye(n).slice(s![..-1, ..]);
        for (penalty, matrix) in [
            (Penalty::identity(), Array2::eye(n)),
            (Penalty::diagonal(&diagonal), Array2::from_diag(&diagonal)),
            (Penalty::norm_of(&l), square.clone()),
            (Penalty::quadratic(&square), square.clone()),
            (Penalty::difference(1), first.t().dot(&first)),
        ] {
            for model in [ridge(1e-8), ridge(0.7), tuned(Criterion::gcv()), tuned(Criterion::leave_one_out())]
            {
                let model = model.penalty(penalty.clone());
                let fit = model.fit(&a, &y).unwrap();
                Reference::new(&a, &Array1::ones(m), &matrix, fit.lambda()).assert_matches(&fit, &y);
                let fit = model.weights(&weights).fit(&a, &y).unwrap();
                Reference::new(&a, &weights, &matrix, fit.lambda()).assert_matches(&fit, &y);
            }
        }
    }
}

#[test]
fn without_an_intercept_it_is_least_squares() {
    let (a, y, _) = data(2, 20, 4);
    let fit = ridge(0.3).intercept(false).fit(&a, &y).unwrap();
    assert!(exact::ridge(&a, &y, 0.3).error_of(fit.coefficients()) <= 1e-12);
    assert_eq!(fit.intercept(), 0.0);
}

#[test]
fn large_means_cost_no_digits() {
    for (m, n) in [(300, 4), (5, 9)] {
        let (a, y, _) = data(3, m, n);
        let far = &a + 1e9;
        // The second y makes the intercept a small difference of large terms.
        for y in [y.clone(), &y + 1e9, far.sum_axis(Axis(1))] {
            for model in [ridge(0.0), ridge(1e-3), tuned(Criterion::reml())] {
                let fit = model.fit(&far, &y).unwrap();
                let reference = Reference::plain(&far, fit.lambda());
                reference.assert_matches(&fit, &y);
                let predicted = reference.design.dot(&reference.solve(&y));
                assert!(predicted.error_of(&fit.predict(&far).unwrap()) <= 1e-12);
            }
        }
    }
}

#[test]
fn a_constant_column_gets_no_slope() {
    let (mut a, y, weights) = data(4, 30, 4);
    for constant in [0.0, 0.1, 1e9 + 0.1] {
        a.column_mut(3).fill(constant);
        for model in [ridge(0.0), ridge(2.0), tuned(Criterion::leave_one_out())] {
            for standardize in [false, true] {
                let model = model.clone().weights(&weights).standardize(standardize);
                let (with, without) =
                    (model.fit(&a, &y).unwrap(), model.fit(a.slice(s![.., ..3]), &y).unwrap());
                assert_eq!(with.coefficients()[3], 0.0, "{constant} {model:?}");
                assert!(distance(&with.coefficients().slice(s![..3]), without.coefficients()) < 1e-7);
                assert_close(with.intercept(), without.intercept(), 1e-7, constant);
                assert_close(
                    with.degrees_of_freedom().unwrap(),
                    without.degrees_of_freedom().unwrap(),
                    1e-7,
                    "",
                );
            }
        }
    }
}

#[test]
fn a_constant_target_is_the_intercept() {
    let (a, _, weights) = data(5, 30, 4);
    for model in [ridge(0.0), ridge(1.0), tuned(Criterion::gcv()), tuned(Criterion::reml())] {
        let fit = model.weights(&weights).fit(&a, &Array1::from_elem(30, 0.1)).unwrap();
        assert_eq!((fit.coefficients(), fit.intercept(), fit.r_squared()), (&Array1::zeros(4), 0.1, 1.0));
        assert_eq!(fit.standard_errors().unwrap(), Array1::<f64>::zeros(4));
        assert!(fit.selection().is_none_or(|selection| selection.optimum() == Optimum::Flat));
        assert!(!fit.summary().unwrap().to_string().contains("NaN"));
    }
}

#[test]
fn weights_huge_zero_whole_and_negative() {
    let (a, y, mut weights) = data(6, 12, 3);
    for huge in [&weights * 1e11, Array1::from_shape_fn(12, |i| if i < 2 { 1e11 } else { 1.0 })] {
        let fit = ridge(1.0).weights(&huge).fit(&a, &y).unwrap();
        Reference::new(&a, &huge, &Array2::eye(3), 1.0).assert_matches(&fit, &y);
    }
    let counts = Array1::from_shape_fn(12, |i| (i % 4) as f64);
    let repeated: Vec<usize> = (0..12).flat_map(|i| std::iter::repeat_n(i, i % 4)).collect();
    for standardize in [false, true] {
        let model = ridge(2.0).standardize(standardize);
        let long = model.fit(&a.select(Axis(0), &repeated), &y.select(Axis(0), &repeated)).unwrap();
        let short = model.weights(&counts).fit(&a, &y).unwrap();
        assert!(distance(short.coefficients(), long.coefficients()) < 1e-12);
        assert_close(short.intercept(), long.intercept(), 1e-12, standardize);
    }
    let kept: Vec<usize> = (0..12).filter(|i| i % 4 != 0).collect();
    let (model, few) = (tuned(Criterion::gcv()), counts.select(Axis(0), &kept));
    let short =
        model.clone().weights(&few).fit(&a.select(Axis(0), &kept), &y.select(Axis(0), &kept)).unwrap();
    let long = model.weights(&counts).fit(&a, &y).unwrap();
    assert_close(long.lambda(), short.lambda(), 1e-6, "λ");
    assert_close(long.log_likelihood(), short.log_likelihood(), 1e-6, "likelihood");

    assert_invalid(ridge(1.0).weights(&Array1::zeros(12)).fit(&a, &y), "weights", "all zero");
    weights[7] = -1.0;
    assert_invalid(ridge(1.0).weights(&weights).fit(&a, &y), "weights", "7");
}

#[test]
fn one_row() {
    let (a, y) = (array![[1.0, 2.0]], array![3.0]);
    for model in [ridge(0.0), ridge(1.0).standardize(true)] {
        let fit = model.fit(&a, &y).unwrap();
        assert_eq!((fit.coefficients(), fit.intercept()), (&array![0.0, 0.0], 3.0));
        assert!(fit.standard_errors().unwrap_err().to_string().contains("estimate the noise"));
        assert!(fit.summary().unwrap().to_string().contains("undefined"));
        assert!(fit.leave_one_out_residuals(&a, &y).is_err());
    }
    assert!(tuned(Criterion::leave_one_out()).fit(&a, &y).is_err());
}

#[test]
fn one_free_column_among_heavily_penalised_ones() {
    let ((a, y, _), scales) = (data(7, 25, 4), array![1e12, 0.0, 1e12, 1e12]);
    let fit = ridge(1.0).penalty(Penalty::diagonal(&scales)).fit(&a, &y).unwrap();
    let reference = Reference::new(&a, &Array1::ones(25), &Array2::from_diag(&scales), 1.0);
    reference.assert_matches(&fit, &y);
    let ratios = fit.coefficients() / &real(&reference.solve(&y)).slice(s![1.., 0]);
    assert!(ratios.iter().all(|ratio| (ratio - 1.0).abs() < 1e-10), "{ratios}");
    assert_close(fit.degrees_of_freedom().unwrap(), 2.0, 1e-9, "freedom");
}

#[test]
fn standardising_penalises_the_scaled_coefficients() {
    let (a, y, weights) = data(8, 30, 3);
    let a = a * array![1e-6, 1.0, 1e7];
    let variances = weights.dot(&(&a - weights.dot(&a) / weights.sum()).pow2()) / weights.sum();
    let fit = ridge(4.0).weights(&weights).standardize(true).fit(&a, &y).unwrap();
    Reference::new(&a, &weights, &Array2::from_diag(&variances), 4.0).assert_matches(&fit, &y);
}

#[test]
fn many_targets_share_a_lambda_or_have_their_own() {
    let (a, y, _) = data(9, 40, 5);
    let ys = y.insert_axis(Axis(1)) + Random::new(9).matrix::<f64>(40, 3) * array![0.1, 3.0, 10.0];
    let model = tuned(Criterion::leave_one_out());
    let (shared, own) = (model.fit(&a, &ys).unwrap(), model.clone().per_target(true).fit(&a, &ys).unwrap());
    assert!(shared.lambdas().iter().all(|&lambda| lambda == shared.lambdas()[0]));
    for (k, y) in ys.columns().into_iter().enumerate() {
        assert_close(own.lambdas()[k], model.fit(&a, &y).unwrap().lambda(), 1e-4, k);
        for fit in [&shared, &own, &ridge(2.0).fit(&a, &ys).unwrap()] {
            let single = fit.target(k).unwrap();
            Reference::plain(&a, single.lambda()).assert_matches(&single, &y.to_owned());
            assert!(distance(&fit.predict(&a).unwrap().column(k), &single.predict(&a).unwrap()) < 1e-14);
        }
    }
    assert_invalid(own.target(3), "index", "3 targets");
}

#[test]
fn many_tuned_targets_keep_their_digits() {
    let (random, weights) = (&mut Random::new(15), data(15, 60, 1).2);
    for (condition, mean) in [(1.0, 1e3), (300.0, 0.0), (300.0, 1e9)] {
        let a = random.conditioned::<f64>(60, 6, condition) + mean;
        let ys = a.dot(&random.matrix(6, 8)) + random.matrix::<f64>(60, 8) * 1e-4;
        let fit = tuned(Criterion::gcv()).per_target(true).weights(&weights).fit(&a, &ys).unwrap();
        for (k, &lambda) in fit.lambdas().iter().enumerate() {
            let reference = Reference::new(&a, &weights, &Array2::eye(6), lambda);
            reference.assert_matches(&fit.target(k).unwrap(), &ys.column(k).to_owned());
        }
    }
}

#[test]
fn leave_one_out_for_many_targets_agrees_with_each_alone() {
    let random = &mut Random::new(16);
    for (m, n, condition) in [(80, 10, 3.0), (80, 10, 100.0), (12, 30, 3.0)] {
        let a = random.conditioned::<f64>(m, n, condition);
        let ys = a.dot(&random.matrix(n, 70))
            + random.matrix::<f64>(m, 70) * Array1::logspace(10.0, -6.0, 1.0, 70);
        let model = tuned(Criterion::leave_one_out()).per_target(true);
        let all = model.fit(&a, &ys).unwrap();
        for (k, y) in ys.columns().into_iter().enumerate() {
            let (alone, fit) = (model.fit(&a, &y).unwrap(), all.target(k).unwrap());
            let reached = fit.leave_one_out_residuals(&a, &y).unwrap().pow2().mean().unwrap();
            assert_close(reached, alone.selection().unwrap().score(), 1e-8, (m, condition, k));
            assert_close(fit.selection().unwrap().score(), reached, 1e-6, (m, condition, k));
        }
    }
}

#[test]
fn single_precision() {
    let (a, y, _) = data(10, 50, 4);
    let (a, y) = (a.mapv(|v| v as f32 + 1e4), y.mapv(|v| v as f32));
    let fit = Ridge::new(0.5).fit(&a, &y).unwrap();
    let expected = real(&Reference::plain(&a.mapv(f64::from), 0.5).solve(&y.mapv(f64::from)));
    assert!(distance(&fit.coefficients().mapv(f64::from), &expected.slice(s![1.., 0])) <= 1e-6);
}

#[test]
fn leave_one_out_equals_refits() {
    for (m, n) in [(15, 4), (6, 9)] {
        let (a, y, mut weights) = data(11, m, n);
        weights[2] = 0.0;
        let fit = tuned(Criterion::leave_one_out()).weights(&weights).fit(&a, &y).unwrap();
        let refit = |i: usize| {
            let mut others = weights.clone();
            others[i] = 0.0;
            let reference = Reference::new(&a, &others, &Array2::eye(n), fit.lambda());
            y[i] - real(&reference.design.dot(&reference.solve(&y)))[(i, 0)]
        };
        let expected = Array1::from_shape_fn(m, refit);
        assert!(distance(&fit.leave_one_out_residuals(&a, &y).unwrap(), &expected) < 1e-11, "{m}×{n}");
        let score = weights.dot(&expected.pow2()) / (m - 1) as f64;
        assert_close(fit.selection().unwrap().score(), score, 1e-10, (m, n));
    }
}

#[test]
fn statistics_follow_their_definitions() {
    for (m, n, lambda) in [(20, 4, 0.0), (20, 4, 3.0), (6, 9, 2.0)] {
        let ((a, y, weights), new) = (data(12, m, n), data(13, 3, n).0);
        let fit = ridge(lambda).weights(&weights).fit(&a, &y).unwrap();
        let reference = Reference::new(&a, &weights, &Array2::eye(n), lambda);
        let inverse = reference.system.clone().solve(&Exact::identity(n + 1));
        let hat = real(&reference.design.dot(&inverse).dot(&reference.weighted));
        let (squares, freedom) = (weights.dot(&(&y - hat.dot(&y)).pow2()), hat.diag().sum());
        let (likely, unbiased) = (squares / m as f64, squares / (m as f64 - freedom));
        let total = weights.dot(&(&y - weights.dot(&y) / weights.sum()).pow2());
        let densities = -(std::f64::consts::TAU * likely / &weights).ln() / 2.0;
        let sandwich =
            real(&inverse.dot(&reference.weighted).dot(&reference.design).dot(&inverse)) * unbiased;
        for (name, found, expected) in [
            ("freedom", fit.degrees_of_freedom().unwrap(), freedom),
            ("likeliest σ²", fit.maximum_likelihood_variance().unwrap(), likely),
            ("unbiased σ²", fit.unbiased_variance().unwrap(), unbiased),
            ("R²", fit.r_squared(), 1.0 - squares / total),
            ("likelihood", fit.log_likelihood(), densities.sum() - squares / likely / 2.0),
            ("intercept", fit.intercept_standard_error().unwrap(), sandwich[(0, 0)].sqrt()),
        ] {
            assert_close(found, expected, 1e-11, (name, m, lambda));
        }
        assert!(distance(&fit.leverages(&a).unwrap(), &hat.diag()) < 1e-11);
        assert!(distance(&fit.covariance().unwrap(), &sandwich.slice(s![1.., 1..])) < 1e-11);
        assert!(distance(&fit.standard_errors().unwrap(), &sandwich.diag().slice(s![1..]).sqrt()) < 1e-11);

        let rows = Exact::new(&with_ones(&new));
        let deviations = ((&real(&rows.dot(&inverse).dot(&rows.adjoint())).diag() + 1.0) * unbiased).sqrt();
        let (bounds, centres) = (fit.prediction_intervals(&new, 0.95).unwrap(), fit.predict(&new).unwrap());
        assert!(distance(&bounds.mean_axis(Axis(1)).unwrap(), &centres) < 1e-14);
        let quantiles = (&bounds.column(1) - centres) / deviations;
        quantiles.for_each(|&t| assert_close(t, quantiles[0], 1e-10, (m, lambda)));
        if lambda == 0.0 {
            // Student's t with 15 degrees of freedom, from the tables.
            assert_close(quantiles[0], 2.131_450, 1e-6, "t");
        }
    }
}

#[test]
fn bad_input_is_named() {
    let (a, y, _) = data(14, 10, 3);
    let (fit, mut holed) = (ridge(1.0).fit(&a, &y).unwrap(), a.clone());
    holed[(4, 1)] = f64::NAN;
    assert_invalid(fit.predict(a.slice(s![.., ..2])), "a", "has 2 columns, but the model was fitted to 3");
    assert_invalid(fit.predict(&holed), "a", "NaN");
    assert_invalid(fit.prediction_intervals(&a, 95.0), "level", "between 0 and 1");
    assert_invalid(fit.leverages(&(&a + 1.0)), "a", "not the 10×3 matrix");
    assert_invalid(fit.leave_one_out_residuals(&a, &(&y * 2.0)), "y", "not the one");
    assert_invalid(fit.summary().unwrap().names(&["one"]), "names", "3 columns");
    for model in [ridge(1.0), ridge(1.0).standardize(true).intercept(false), tuned(Criterion::gcv())] {
        assert_invalid(model.fit(&holed, &y), "a", "NaN");
        assert_invalid(model.fit(&a, &holed.column(1)), "y", "NaN");
        assert_invalid(model.fit(&a, &y.slice(s![1..])), "y", "9");
        assert_invalid(model.fit(a.slice(s![..0, ..]), &y.slice(s![..0])), "a", "no rows");
    }
    assert_invalid(ridge(-1.0).fit(&a, &y), "lambda", "-1");
}

#[test]
fn the_summary_shows_the_fit() {
    let (a, y) = (array![[1.0], [2.0], [3.0], [4.0]], array![1.0, 3.0, 2.0, 4.0]);
    let text = ridge(0.0).fit(&a, &y).unwrap().summary().unwrap().names(&["dose\n"]).unwrap().to_string();
    let words: Vec<_> = text.split_whitespace().collect();
    // By hand: the slope is 4/5, σ² is 9/10, and its standard error is √(9/50).
    for row in [&["dose\\n", "0.800000", "0.424264"][..], &["intercept", "0.500000"], &["R²", "0.640000"]] {
        assert!(words.windows(row.len()).any(|window| window == row), "{text}");
    }
}
