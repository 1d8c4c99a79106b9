//! The softmax model.

use ndarray::{Array1, Array2, Axis, array, s};
use ndarray_tikhonov::*;

use crate::support::*;

pub fn classes(seed: u64, m: usize, n: usize, count: usize) -> (Array2<f64>, Array1<usize>) {
    let random = &mut Random::new(seed);
    let a = random.matrix::<f64>(m, n).mapv(|v| if v.abs() < 0.7 { 0.0 } else { v + 0.5 });
    let scores = a.dot(&random.matrix::<f64>(n, count)) / (n as f64).sqrt() + random.matrix::<f64>(m, count);
    (a, scores.map_axis(Axis(1), |row| (0..count).max_by(|&j, &k| row[j].total_cmp(&row[k])).unwrap()))
}

fn softmax(scores: Array2<f64>) -> Array2<f64> {
    scores.exp() / scores.exp().sum_axis(Axis(1)).insert_axis(Axis(1))
}

/// The intercepts and then the slopes, by the textbook's Newton steps on the whole Hessian, solved exactly.
fn optimum(
    a: &Array2<f64>,
    labels: &Array1<usize>,
    weights: &Array1<f64>,
    shift: &Array2<f64>,
    count: usize,
) -> Array2<f64> {
    let (a, shift) = (with_ones(a), likelihood::bordered(shift));
    let (width, mut beta) = (a.ncols(), Array2::<f64>::zeros((a.ncols(), count)));
    for _ in 0..12 {
        let p = softmax(a.dot(&beta));
        let gradient = a.t().dot(&Array2::from_shape_fn(p.dim(), |(i, k)| {
            weights[i] * (p[(i, k)] - f64::from(labels[i] == k))
        })) + shift.dot(&beta);
        // The last term holds the sum over the classes at 0.
        let hessian = Array2::from_shape_fn((width * count, width * count), |(r, c)| {
            let ((j, k), (l, q)) = ((r / count, r % count), (c / count, c % count));
            let rows = (0..a.nrows())
                .map(|i| weights[i] * a[(i, j)] * a[(i, l)] * p[(i, k)] * (f64::from(k == q) - p[(i, q)]));
            rows.sum::<f64>() + shift[(j, l)] * f64::from(k == q) + f64::from(j == l)
        });
        beta -= &real(&Exact::new(&hessian).solve(&Exact::column(&gradient.flatten())))
            .to_shape((width, count))
            .unwrap();
    }
    beta
}

#[test]
fn the_fit_is_the_textbook_optimum() {
    for (m, n, count, lambda) in
        [(80, 5, 3, 0.0), (80, 4, 4, 0.3), (12, 14, 3, 2.0), (700, 2, 5, 1e-3), (60, 4, 2, 1e6)]
    {
        let (a, labels) = classes(1, m, n, count);
        let (weights, d) = (
            Array1::from_shape_fn(m, |i| [1.0, 0.5, 3.0, 2.0, 1.0, 1.0, 0.0][i % 7]),
            statistics::differences(1, n),
        );
        for (penalty, matrix) in
            [(Penalty::identity(), Array2::eye(n)), (Penalty::difference(1), d.t().dot(&d))]
        {
            let expected = optimum(&a, &labels, &weights, &(matrix * lambda), count);
            let fit = Multinomial::new(lambda).penalty(penalty).weights(&weights).fit(&a, &labels).unwrap();
            assert!(distance(fit.coefficients(), &expected.slice(s![1.., ..])) < 1e-7, "{m} {lambda}");
            let p = softmax(with_ones(&a).dot(&expected));
            assert!(
                gap(fit.intercepts(), &expected.row(0)) < 1e-7
                    && gap(&fit.probabilities(&a).unwrap(), &p) < 1e-7,
                "{m} {lambda}"
            );
            assert_close(
                fit.deviance(),
                (0..m).map(|i| -2.0 * weights[i] * p[(i, labels[i])].ln()).sum(),
                1e-7,
                m,
            );
        }
    }
}

#[test]
fn two_classes_are_a_binomial_at_half_of_lambda() {
    for (m, n) in [(200, 6), (60, 700)] {
        let (mut a, labels) = classes(2, m, n, 2);
        a.column_mut(0).mapv_inplace(|v| 1.7e9 + 1e6 * v);
        for (standardize, has_intercept) in [(false, true), (true, true), (true, false)] {
            let fit = Multinomial::new(0.4)
                .standardize(standardize)
                .intercept(has_intercept)
                .fit(&a, &labels.mapv(|k| k * usize::MAX))
                .unwrap();
            let binomial = Glm::new(Family::Binomial, 0.2)
                .standardize(standardize)
                .intercept(has_intercept)
                .fit(&a, &labels.mapv(|k| k as f64))
                .unwrap();
            assert_eq!(fit.labels(), [0, usize::MAX]);
            assert!(
                gap(&fit.probabilities(&a).unwrap().column(1), &binomial.predict(&a).unwrap()) < 1e-7,
                "{n} {standardize} {has_intercept}"
            );
        }
    }
}

#[test]
fn large_data_meets_the_condition_for_a_minimum() {
    let (mut a, labels) = classes(3, 400, 3_000, 7);
    a.mapv_inplace(|v| if v.abs() > 2.2 { v } else { 0.0 });
    let fit = Multinomial::new(0.5).fit(&a, &labels).unwrap();
    let residuals = Array2::from_shape_fn((400, 7), |(i, k)| f64::from(labels[i] == k))
        - softmax(a.dot(fit.coefficients()) + fit.intercepts());
    assert!(
        distance(&(a.t().dot(&residuals) / 0.5), fit.coefficients()) < 1e-6
            && norm(&residuals.sum_axis(Axis(0))) < 1e-6
    );
    #[cfg(feature = "sparse")]
    for sparse in crate::sparse::compressed(&a) {
        let other = Multinomial::new(0.5).fit(&sparse, &labels).unwrap();
        assert!(distance(other.coefficients(), fit.coefficients()) < 1e-7);
        assert_eq!(other.predict(&sparse).unwrap(), fit.predict(&a).unwrap());
    }
}

#[test]
fn folds_score_as_refits_by_hand_do() {
    let (a, mut labels) = classes(4, 90, 8, 3);
    labels[5] = 9;
    let score = |lambda: f64| {
        let of_fold = |fold: usize| {
            let weights = Array1::from_shape_fn(90, |i| f64::from(i / 30 != fold));
            let p = Multinomial::new(lambda)
                .weights(&weights)
                .fit(&a, &labels)
                .unwrap()
                .probabilities(&a)
                .unwrap();
            // The class of one row is absent without its fold.
            (30 * fold..30 * fold + 30)
                .filter(|&i| i != 5)
                .map(|i| -2.0 * p[(i, labels[i])].ln())
                .sum::<f64>()
        };
        (0..3).map(of_fold).sum::<f64>() / 89.0
    };
    let fit = Multinomial::tuned(Criterion::k_fold(3)).fit(&a, &labels).unwrap();
    assert_close(fit.selection().unwrap().score(), score(fit.lambda()), 1e-6, "score");
    assert!(score(fit.lambda()) < score(1.05 * fit.lambda()).min(score(0.95 * fit.lambda())));
    assert_eq!(Multinomial::tuned(Criterion::default()).fit(&a, &labels).unwrap().labels(), [0, 1, 2, 9]);
}

#[test]
fn columns_that_say_nothing_leave_the_shares_of_the_classes() {
    let labels = array![0, 1, 1, 2, 0, 1, 1, 2];
    for a in [
        Array2::zeros((8, 0)),
        Array2::ones((8, 2)),
        Array2::from_shape_fn((8, 1), |(i, _)| (i / 4) as f64 * 0.3),
    ] {
        for model in [Multinomial::new(0.0), Multinomial::new(1.0), Multinomial::tuned(Criterion::k_fold(2))]
        {
            assert!(
                gap(
                    &model.fit(&a, &labels).unwrap().probabilities(&a).unwrap().row(0),
                    &array![0.25, 0.5, 0.25]
                ) < 1e-9
            );
        }
    }
}

#[test]
fn what_has_no_fit_is_named() {
    let (a, labels) = classes(5, 60, 3, 3);
    let complaint = |model: Multinomial<f64>, a: &Array2<f64>| model.fit(a, &labels).unwrap_err().to_string();
    let mut one = a.clone();
    one.column_mut(0).assign(&labels.mapv(|k| f64::from(k == 0)));
    let (all, free) = (labels.mapv(|k| k as f64).insert_axis(Axis(1)), array![0.0, 1.0, 1.0]);
    for (model, a) in [
        (Multinomial::new(0.0), &one),
        (Multinomial::new(0.0), &all),
        (Multinomial::new(1.0).penalty(Penalty::diagonal(&free)), &one),
    ] {
        assert!(complaint(model.clone(), a).contains("separate"), "{}", complaint(model, a));
    }
    // Equal coefficients set the second row apart, and the penalty on their difference is only the error of each step.
    let rows = ndarray::array![[1.0, 100.0], [-1.0, -200.0], [1.0, 100.0]];
    let outcome = Multinomial::new(1.0).penalty(Penalty::difference(1)).fit(&rows, &ndarray::array![0, 1, 1]);
    assert!(outcome.unwrap_err().to_string().contains("separate"));
    assert_eq!(Multinomial::new(1e-9).fit(&all, &labels).unwrap().predict(&all).unwrap(), labels);
    assert!(complaint(Multinomial::new(0.0), &a.select(Axis(1), &[0, 1, 0])).contains("dependent"));
    assert!(complaint(Multinomial::new(1.0).max_iterations(1), &a).contains("max_iterations"));
    assert_invalid(Multinomial::new(1.0).fit(&a, &Array1::from_elem(60, 4)), "labels", "all 4");
    assert_invalid(Multinomial::new(1.0).fit(&a, &labels.slice(s![1..])), "labels", "59");
    assert_invalid(Multinomial::new(-1.0).fit(&a, &labels), "lambda", "-1");
    assert_invalid(Multinomial::new(1.0).fit(&(&a * f64::NAN), &labels), "a", "NaN");
    assert_invalid(Multinomial::tuned(Criterion::gcv()).fit(&a, &labels), "criterion", "k_fold");
    assert_invalid(
        Multinomial::tuned(Criterion::grouped((0..60).map(|i| i / 20)))
            .fit(&a, &Array1::from_shape_fn(60, |i| i / 20)),
        "criterion",
        "every class needs rows in two folds",
    );
    assert_invalid(
        Multinomial::new(1.0).fit(&Array2::<f64>::ones((10_000, 1)), &(0..10_000).collect::<Array1<_>>()),
        "labels",
        "10000 classes",
    );
}

#[test]
fn dependent_free_columns_are_an_error_at_any_width() {
    for n in [20, 600] {
        let random = &mut Random::new(9);
        let mut a = random.matrix::<f64>(300, n);
        a.column_mut(2).fill(0.0);
        let labels = Array1::from_shape_fn(300, |i| i % 3);
        let diagonal = Array1::from_shape_fn(n, |j| f64::from(j > 2));
        let model = Multinomial::new(10.0).penalty(Penalty::diagonal(&diagonal));
        model.fit(&a, &labels).unwrap();
        let copy = 3.0 * &a.column(0) + 1.0;
        a.column_mut(1).assign(&copy);
        assert!(model.fit(&a, &labels).unwrap_err().to_string().contains("dependent"), "{n}");
    }
}

#[test]
fn two_classes_keep_the_digits_of_a_binomial_on_nearly_dependent_columns() {
    let labels = Array1::from_shape_fn(1_000, |i| i % 2);
    for n in [20, 513] {
        let a = Array2::from_shape_fn((1_000, n), |(i, j)| match j {
            0 | 1 => 1.7e9 + (86_400 * i + j * (1 + 2 * (i % 2) + i % 3)) as f64,
            _ => ((i * i * (j + 1) + j) as f64).sin(),
        });
        let binomial = Glm::new(Family::Binomial, 0.5).fit(&a, &labels.mapv(|k| k as f64)).unwrap();
        let fit = Multinomial::new(1.0).fit(&a, &labels).unwrap();
        let error = distance(&(2.0 * &fit.coefficients().column(1)), binomial.coefficients());
        assert!(error < 1e-8, "{n} {error:e}");
    }
}

#[test]
fn a_class_that_is_all_but_separated_has_its_slope() {
    let a = array![[0.0], [1e9], [2e9], [3e9], [4e9]];
    let fit = Multinomial::new(1.0).fit(&a, &array![0, 2, 0, 2, 1]).unwrap();
    // By Newton's method in 80 digits.
    assert_close(fit.coefficients()[(0, 1)], 50.2554646567022e-9, 1e-9, "slope");
}

#[test]
fn tiny_equal_columns_are_tuned_under_a_difference() {
    let a = Array2::from_shape_fn((12, 3), |(i, j)| if j < 2 { i as f64 } else { ((i * i) as f64).sin() });
    let labels = Array1::from_shape_fn(12, |i| i % 3);
    let model = Multinomial::tuned(Criterion::default()).penalty(Penalty::difference(1));
    let probabilities = |a: &Array2<f64>| model.fit(a, &labels).unwrap().probabilities(a).unwrap();
    assert!(gap(&probabilities(&(&a * 1e-30)), &probabilities(&a)) < 1e-3);
}
