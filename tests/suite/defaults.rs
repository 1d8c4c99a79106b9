//! What the default criterion stands for in each call, and the search where trials fail or classes are separate.

use ndarray::{Array1, Array2, Axis, array};
use ndarray_tikhonov::{
    Additive, Criterion, CriterionKind, Family, Glm, LambdaPath, Multinomial, Optimum, Penalty, Ridge,
    Selection, Smoother, Spline, tikhonov_auto,
};

use crate::support::*;

fn h(i: usize) -> f64 {
    ((i * i) as f64).sin()
}

fn kind(selection: Option<&Selection>) -> CriterionKind {
    selection.unwrap().criterion().unwrap()
}

/// Three classes of 20 rows each, in order, which overlap.
fn sorted_classes() -> (Array2<f64>, Array1<usize>) {
    let labels = Array1::from_shape_fn(60, |i| i / 20);
    let centres = Array2::from_shape_fn((60, 4), |(i, j)| 1.5 * f64::from(labels[i] == j));
    (centres + Random::new(0).matrix::<f64>(60, 4), labels)
}

#[test]
fn the_goal_decides_the_rule() {
    let ((a, labels), default) = (sorted_classes(), Criterion::default);
    let y = labels.mapv(|label| label as f64);
    assert_eq!(kind(tikhonov_auto(&a, &y).unwrap().selection()), CriterionKind::ExpectedError);

    let ridge = |criterion| Ridge::tuned(criterion).fit(&a, &y).unwrap();
    assert_eq!(kind(ridge(default()).selection()), CriterionKind::LeaveOneOut);
    assert_eq!(ridge(default()).lambda(), ridge(Criterion::leave_one_out()).lambda());
    assert_eq!(kind(ridge(Criterion::expected_error()).selection()), CriterionKind::ExpectedError);
    let bounded = Ridge::tuned(default()).nonnegative().fit(&a, &y).unwrap();
    assert_eq!(kind(bounded.selection()), CriterionKind::Folds);
    let terms = [Penalty::identity().on(0..2), Penalty::identity().on(2..4)];
    assert_eq!(
        kind(Ridge::tuned(default()).penalties(&terms).fit(&a, &y).unwrap().selection()),
        CriterionKind::Reml
    );

    assert_eq!(
        kind(Glm::tuned(Family::Poisson).fit(&a, &y).unwrap().selection()),
        CriterionKind::LeaveOneOut
    );
    assert_eq!(
        kind(Multinomial::tuned(default()).fit(&a, &labels).unwrap().selection()),
        CriterionKind::Folds
    );

    let series = a.column(0);
    let smoother = |criterion| Smoother::tuned(criterion).fit(&series).unwrap();
    assert_eq!(kind(smoother(default()).selection()), CriterionKind::Reml);
    assert_eq!(smoother(default()).lambda(), smoother(Criterion::reml()).lambda());
}

#[test]
fn a_selection_names_the_rule_that_was_asked_for() {
    let (a, labels) = sorted_classes();
    let path = LambdaPath::new(&least_squares(&a), &labels.mapv(|label| label as f64)).unwrap();
    for (criterion, expected) in [
        (Criterion::gcv(), CriterionKind::Gcv),
        (Criterion::robust_gcv(0.5), CriterionKind::RobustGcv),
        (Criterion::k_fold(3), CriterionKind::Folds),
        (Criterion::l_curve(), CriterionKind::LCurve),
        (Criterion::discrepancy(8.0), CriterionKind::Discrepancy),
        (Criterion::degrees_of_freedom(2.0), CriterionKind::DegreesOfFreedom),
    ] {
        assert_eq!(path.select(criterion).unwrap().criterion(), Some(expected));
    }
}

#[test]
fn ridge_is_not_misled_by_rows_entered_twice_or_by_a_single_row() {
    let random = &mut Random::new(1);
    let (a, y, twice) =
        (random.matrix::<f64>(20, 50), random.vector::<f64>(20), Vec::from_iter((0..20).chain(0..20)));
    let fit = Ridge::tuned(Criterion::default())
        .fit(&a.select(Axis(0), &twice), &y.select(Axis(0), &twice))
        .unwrap();
    assert_eq!(kind(fit.selection()), CriterionKind::Folds);
    assert!(fit.degrees_of_freedom().unwrap() < 15.0);
    let single = Ridge::tuned(Criterion::default()).fit(&array![[1.0]], &array![2.0]).unwrap();
    assert_eq!(single.predict(&array![[5.0]]).unwrap(), array![2.0]);
}

#[test]
fn the_default_folds_do_not_depend_on_the_order_of_the_rows() {
    let (a, labels) = sorted_classes();
    let lambdas = |rows: &[usize]| {
        let (a, labels) = (a.select(Axis(0), rows), labels.select(Axis(0), rows));
        let y = labels.mapv(|label| f64::from(label == 1));
        [
            Multinomial::tuned(Criterion::default()).fit(&a, &labels).unwrap().lambda(),
            Glm::tuned(Family::Binomial).nonnegative().fit(&a, &y).unwrap().lambda(),
            Ridge::tuned(Criterion::default()).nonnegative().fit(&a, &y).unwrap().lambda(),
        ]
    };
    let sorted = lambdas(&Vec::from_iter(0..60));
    // In the second order, every fifth row is of one class for a while.
    for stride in [7, 49] {
        for (found, expected) in
            lambdas(&Vec::from_iter((0..60).map(|i| i * stride % 60))).into_iter().zip(sorted)
        {
            assert_close(found, expected, 1e-3, stride);
        }
    }
}

#[test]
fn sorted_classes_are_cut_into_blocks_one_by_one() {
    let (a, labels) = sorted_classes();
    let quarters = || Criterion::grouped((0..60).map(|i| i % 20 / 5));
    let multinomial = |criterion| Multinomial::tuned(criterion).fit(&a, &labels).unwrap().lambda();
    assert_eq!(multinomial(Criterion::k_fold(4)), multinomial(quarters()));

    let binomial = |y: &Array1<f64>, criterion| {
        Glm::tuned(Family::Binomial).criterion(criterion).fit(&a, y).unwrap().lambda()
    };
    let sorted = labels.mapv(|label| f64::from(label == 0));
    let by_class = Criterion::grouped((0..60).map(|i| if i < 20 { i / 5 } else { (i - 20) / 10 }));
    assert_eq!(binomial(&sorted, Criterion::k_fold(4)), binomial(&sorted, by_class));
    let series = Array1::from_shape_fn(60, |i| f64::from(i >= 15 && a[(i, 3)] + h(i) > 0.0));
    assert_eq!(
        binomial(&series, Criterion::k_fold(4)),
        binomial(&series, Criterion::grouped((0..60).map(|i| i / 15)))
    );
}

#[test]
fn copies_of_a_row_do_not_vouch_for_each_other() {
    let random = &mut Random::new(3);
    let (a, y) = (random.matrix::<f64>(20, 50), random.vector::<f64>(20));
    let lambdas = |rows: &[usize]| {
        let (a, y) = (a.select(Axis(0), rows), y.select(Axis(0), rows));
        let labels = y.mapv(|value| usize::from(value > 0.0));
        [
            Ridge::tuned(Criterion::default()).nonnegative().fit(&a, &y).unwrap().lambda(),
            Multinomial::tuned(Criterion::default()).fit(&a, &labels).unwrap().lambda(),
        ]
    };
    // Twice the loss at twice the λ has the same minimiser. Beyond 10⁴, every fit is the null model.
    let twice = lambdas(&Vec::from_iter((0..20).chain(0..20)));
    for (once, twice) in lambdas(&Vec::from_iter(0..20)).into_iter().zip(twice) {
        assert_close(twice.min(1e4), (2.0 * once).min(1e4), 1e-2, "λ");
    }
}

#[test]
fn many_trials_in_a_row_are_not_taken_for_separation() {
    let dose = Array2::from_shape_fn((20, 1), |(i, _)| i as f64 / 2.0 - 5.0);
    for trials in [50.0, 1000.0] {
        let shares = dose.column(0).mapv(|x| (trials / (1.0 + (-1.6 * x).exp())).round() / trials);
        let weights = Array1::from_elem(20, trials);
        for criterion in [Criterion::default(), Criterion::gcv(), Criterion::k_fold(5), Criterion::reml()] {
            let model = Glm::tuned(Family::Binomial).weights(&weights).criterion(criterion.clone());
            assert_close(model.fit(&dose, &shares).unwrap().coefficients()[0], 1.6, 0.1, (trials, criterion));
        }
    }
}

#[test]
fn first_differences_do_not_follow_the_noise() {
    let truth = Array1::from_shape_fn(300, |i| (i as f64 / 4.0).sin());
    let noise = 0.15 * Random::new(4).vector::<f64>(300);
    let fit = Smoother::tuned(Criterion::default()).order(1).fit(&(&truth + &noise)).unwrap();
    assert!(norm(&(fit.values() - &truth)) < 0.8 * norm(&noise));
}

#[test]
fn a_choice_is_interior_only_if_all_of_it_is() {
    let a = sorted_classes().0;
    let terms = [Penalty::identity().on(0..2), Penalty::identity().on(2..4)];
    let exact = a.dot(&array![1.0, 2.0, 0.0, 0.0]);
    let fit = Ridge::tuned(Criterion::k_fold(5).one_standard_error()).fit(&a, &exact).unwrap();
    assert_eq!(fit.selection().unwrap().optimum(), Optimum::LowerEnd);
    // This noise has no part along the columns, so the second term is not wanted at all.
    let noise = Random::new(5).vector::<f64>(60);
    let noise = &noise - Ridge::new(0.0).fit(&a, &noise).unwrap().predict(&a).unwrap();
    let fit = Ridge::tuned(Criterion::default()).penalties(&terms).fit(&a, &(exact + noise)).unwrap();
    assert_eq!(fit.selection().unwrap().term_optima(), [Optimum::Interior, Optimum::UpperEnd]);
    assert_eq!(fit.selection().unwrap().optimum(), Optimum::UpperEnd);
}

#[test]
fn a_class_of_one_row_is_no_obstacle() {
    let (a, y) = (sorted_classes().0, Array1::from_shape_fn(60, |i| f64::from(i == 7)));
    let fit = Glm::tuned(Family::Binomial).nonnegative().fit(&a, &y).unwrap();
    assert_close(fit.predict(&a).unwrap().sum(), 1.0, 1e-9, "the expected count");
}

/// After m successes, the rule of succession gives a failure the probability 1/(m + 2).
fn assert_confident_but_not_certain(wrong: f64, m: usize, case: impl std::fmt::Debug) {
    assert!((0.1..10.0).contains(&(wrong * (m + 2) as f64)), "{case:?}: {wrong}");
}

#[test]
fn separate_classes_get_a_fit_that_is_not_certain() {
    let (a, labels) = (
        Array2::from_shape_fn((30, 3), |(i, j)| f64::from(i % 3 == j)),
        Array1::from_shape_fn(30, |i| i % 3),
    );
    for criterion in [Criterion::default(), Criterion::k_fold(5)] {
        let fit = Multinomial::tuned(criterion.clone()).fit(&a, &labels).unwrap();
        assert_eq!(fit.selection().unwrap().optimum(), Optimum::LowerEnd);
        assert_confident_but_not_certain(1.0 - fit.probabilities(&a).unwrap()[(0, 0)], 30, criterion);
    }
    let y = labels.mapv(|label| f64::from(label > 0));
    for criterion in [Criterion::default(), Criterion::k_fold(5), Criterion::gcv(), Criterion::reml()] {
        let fit = Glm::tuned(Family::Binomial).criterion(criterion.clone()).fit(&a, &y).unwrap();
        assert_eq!(fit.selection().unwrap().optimum(), Optimum::LowerEnd, "{criterion:?}");
        assert_confident_but_not_certain(fit.predict(&a).unwrap()[0], 30, criterion);
    }
    let fit = Additive::new(Family::Binomial).random(0).fit(&a, &y).unwrap();
    assert_confident_but_not_certain(fit.predict(&a).unwrap()[0], 30, "a random effect");
}

#[test]
fn a_trial_that_fails_narrows_the_range() {
    let (a, labels) = sorted_classes();
    let y = labels.mapv(|label| f64::from(label == 1));
    for limit in 0..6 {
        let glm = Glm::tuned(Family::Binomial).max_iterations(limit);
        let outcomes = [
            glm.fit(&a, &y).map(|fit| fit.lambda()),
            glm.criterion(Criterion::k_fold(5)).fit(&a, &y).map(|fit| fit.lambda()),
            Multinomial::tuned(Criterion::default())
                .max_iterations(limit)
                .fit(&a, &labels)
                .map(|fit| fit.lambda()),
        ];
        for (model, error) in
            outcomes.into_iter().enumerate().filter_map(|(k, outcome)| Some((k, outcome.err()?)))
        {
            assert!(
                limit < [3, 3, 4][model] && !error.to_string().contains('λ'),
                "{model}, {limit}: {error}"
            );
        }
    }
    // A penalty that leaves two equal columns free fails at every λ.
    let (twins, free) = (a.select(Axis(1), &[0, 0, 1]), array![0.0, 0.0, 1.0]);
    let error = Multinomial::tuned(Criterion::default())
        .penalty(Penalty::diagonal(&free))
        .fit(&twins, &labels)
        .unwrap_err();
    assert!(error.to_string().ends_with("; penalise those too, or drop a column"), "{error}");
}

#[test]
fn clustered_abscissae_get_the_lambda_of_their_clusters() {
    let t = Array1::from_shape_fn(100, |i| (i % 50 + 604_800 * (i / 50)) as f64);
    let truth = Array1::from_shape_fn(100, |i| (i as f64 / 4.0).sin());
    let y = &truth + Array1::from_shape_fn(100, |i| 0.2 * h(i));
    let error = |spline: Spline<f64>| norm(&(spline.fit(&t, &y).unwrap().predict(&t).unwrap() - &truth));
    for criterion in [Criterion::default(), Criterion::gcv(), Criterion::leave_one_out()] {
        assert!(error(Spline::tuned(criterion.clone())) < 1.2 * error(Spline::new(10.0)), "{criterion:?}");
    }
}

#[test]
fn one_heavy_weight_does_not_hide_the_lambda_of_the_others() {
    let truth = Array1::from_shape_fn(100, |i| (i as f64 / 4.0).sin());
    let y = &truth + Array1::from_shape_fn(100, |i| 0.2 * h(i));
    let weights = Array1::from_shape_fn(100, |i| if i == 0 { 1e14 } else { 1.0 });
    let fit = Smoother::tuned(Criterion::default()).weights(&weights).fit(&y).unwrap();
    assert_close(fit.lambda(), Smoother::tuned(Criterion::default()).fit(&y).unwrap().lambda(), 0.2, "λ");
}

#[test]
fn a_short_spline_seldom_follows_the_noise() {
    let freedom = |t: &Array1<f64>, y: &Array1<f64>| {
        Spline::tuned(Criterion::default()).fit(t, y).unwrap().degrees_of_freedom()
    };
    let t = Array1::from_shape_fn(30, |i| (((i + 1) * (i + 1)) as f64 * 2.0_f64.sqrt()).fract());
    let y = (6.0 * &t).sin() + Array1::from_shape_fn(30, |i| 0.3 * h(i + 1));
    assert_close(freedom(&t, &y), 7.8, 0.01, "the degrees of freedom");
    let twice = Vec::from_iter((0..30).chain(0..30));
    assert_close(
        freedom(&t.select(Axis(0), &twice), &y.select(Axis(0), &twice)),
        7.8,
        0.01,
        "each point twice",
    );

    let random = &mut Random::new(2);
    for n in [20, 30, 50] {
        let mut follows = || {
            let t = Array1::from_shape_fn(n, |_| random.uniform(0.0, 1.0));
            freedom(&t, &((6.0 * &t).sin() + 0.3 * random.vector::<f64>(n))) > n as f64 / 2.0
        };
        let count = (0..1000).filter(|_| follows()).count();
        println!("{n} points: {count} of 1000 draws use over half of the degrees of freedom");
        assert!(count <= 20);
    }
}
