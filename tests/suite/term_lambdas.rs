//! A tuned λ for each term.

use ndarray::{Array1, Array2, Axis, array, concatenate, s};
use ndarray_tikhonov::*;

use crate::sums::placed;
use crate::support::likelihood::{FAMILIES, Likelihood, bordered};
use crate::support::statistics::{Ridged, differences};
use crate::support::*;

fn criteria() -> [Criterion; 3] {
    [Criterion::reml(), Criterion::gcv(), Criterion::leave_one_out()]
}

fn stacked(roots: &[Array2<f64>], lambdas: &Array1<f64>) -> Array2<f64> {
    roots
        .iter()
        .zip(lambdas)
        .map(|(root, lambda)| root * lambda.sqrt())
        .reduce(|top, next| concatenate![Axis(0), top, next])
        .unwrap()
}

/// No λ gains by a step in either direction, unless it is at that end.
#[track_caller]
fn assert_least(
    selection: &Selection,
    score: impl Fn(&Array1<f64>) -> f64,
    slack: f64,
    case: impl std::fmt::Debug,
) {
    let (lambdas, best) = (selection.term_lambdas(), score(&selection.term_lambdas()));
    for (k, factor) in (0..lambdas.len()).flat_map(|k| [0.98, 1.02].map(|factor| (k, factor))) {
        let mut moved = lambdas.clone();
        moved[k] *= factor;
        assert!(
            score(&moved) >= best - slack * best.abs(),
            "{case:?}: term {k} times {factor}, {selection:?}"
        );
    }
}

#[test]
fn each_criterion_is_least_by_exact_arithmetic() {
    let random = &mut Random::new(1);
    for (m, has_intercept) in [(30, true), (25, false), (9, true)] {
        let a = random.matrix::<f64>(m, 11) + 1.0;
        let y = a.dot(&Array1::from_shape_fn(11, |j| (j as f64 * 0.8).sin())) + 0.5 * random.vector::<f64>(m);
        let weights = Array1::from_shape_fn(m, |i| [1.0, 0.5, 3.0, 2.0, 1.0, 0.0][i % 6]);
        let terms = [Penalty::identity().on(0..5), Penalty::difference(2).on(3..11)];
        let roots = [placed(&Array2::eye(5), 0, 11), placed(&differences(2, 8), 3, 11)];
        let exact = |lambdas: &Array1<f64>| {
            let problem = Ridged {
                weights: weights.clone(),
                root: stacked(&roots, lambdas),
                has_intercept,
                ..Ridged::new(a.clone(), y.clone(), 1.0)
            };
            statistics::Statistics::new(&problem)
        };
        for (rule, criterion) in criteria().into_iter().enumerate() {
            let score = |lambdas: &Array1<f64>| match (rule, exact(lambdas)) {
                (0, exact) => exact.reml(),
                (1, exact) => exact.gcv(),
                (_, exact) => exact.cross_validation(|i| i),
            };
            let fit = Ridge::tuned(criterion.clone())
                .penalties(&terms)
                .weights(&weights)
                .intercept(has_intercept)
                .fit(&a, &y)
                .unwrap();
            let (selection, case) = (fit.selection().unwrap(), (m, rule));
            assert_least(selection, score, 1e-8, case);
            assert_close(selection.score(), score(&fit.term_lambdas()), 1e-6, case);
            assert!(distance(fit.coefficients(), &exact(&fit.term_lambdas()).x()) < 1e-11, "{case:?}");
            if !has_intercept {
                let solution =
                    least_squares(&a).penalties(&terms).weights(&weights).solve_tuned(&y, criterion).unwrap();
                assert!(distance(solution.x(), fit.coefficients()) < 1e-6, "{case:?}");
            }
        }
    }
}

#[test]
fn the_posterior_and_the_degrees_of_freedom_follow_their_definitions() {
    let random = &mut Random::new(2);
    for m in [30, 8] {
        let a = random.matrix::<f64>(m, 10);
        let y = a.dot(&random.vector::<f64>(10)) + 2.0 * random.vector::<f64>(m);
        let terms = [Penalty::identity().on(0..6), Penalty::difference(1).on(5..10)];
        let fit = Ridge::new(2.0).penalties(&terms).intercept(false).fit(&a, &y).unwrap();
        let root =
            stacked(&[placed(&Array2::eye(6), 0, 10), placed(&differences(1, 5), 5, 10)], &array![2.0, 2.0]);
        let inverse = real(&Exact::new(&(a.t().dot(&a) + root.t().dot(&root))).solve(&Exact::identity(10)));
        let shares = inverse.dot(&a.t().dot(&a)).diag().to_owned();
        assert!(
            distance(&fit.posterior_covariance().unwrap(), &(inverse * fit.unbiased_variance().unwrap()))
                < 1e-9
        );
        assert!(
            distance(
                &fit.term_degrees_of_freedom().unwrap(),
                &array![shares.slice(s![..6]).sum(), shares.slice(s![5..]).sum()]
            ) < 1e-9
        );
    }
}

#[test]
fn each_criterion_of_a_glm_is_least_by_the_textbook() {
    for (family, rule) in FAMILIES.into_iter().flat_map(|family| [1, 2].map(|rule| (family, rule))) {
        let data = Likelihood::random(&mut Random::new(3), family, 50, 7);
        let terms = [Penalty::identity().on(0..4), Penalty::difference(1).on(2..7)];
        let roots = [placed(&Array2::eye(4), 0, 7), placed(&differences(1, 5), 2, 7)];
        let score = |lambdas: &Array1<f64>| {
            let (root, design) = (stacked(&roots, lambdas), with_ones(&data.a));
            let beta = data.optimum(&root.t().dot(&root), true);
            let [losses, slopes, curvatures] = data.rows(beta.view());
            let hessian = data.hessian(beta.view()).unwrap() + bordered(&root.t().dot(&root));
            let variances = (&real(&Exact::new(&hessian).solve(&Exact::new(&design.t()))).t() * &design)
                .sum_axis(Axis(1));
            let leverages = &variances * &curvatures;
            match rule {
                1 => 100.0 * losses.sum() / (50.0 - leverages.sum()).powi(2),
                _ => {
                    Likelihood { offset: slopes * variances / (1.0 - leverages), ..data.clone() }
                        .rows(beta.view())[0]
                        .sum()
                        / 25.0
                }
            }
        };
        let fit = Glm::tuned(family)
            .criterion(criteria()[rule].clone())
            .penalties(&terms)
            .fit(&data.a, &data.y)
            .unwrap();
        assert_least(fit.selection().unwrap(), score, 1e-8, (family, rule));
        assert_close(fit.selection().unwrap().score(), score(&fit.term_lambdas()), 1e-6, (family, rule));
    }
}

#[test]
fn reml_agrees_with_mgcv_on_its_own_matrices() {
    let (a, first) = (mgcv::table("model_matrix"), mgcv::vector("first_columns").mapv(|j| j as usize));
    let matrices = [0, 1, 2, 3].map(|k| mgcv::table(&format!("penalty_{k}")));
    let terms: Vec<_> = matrices
        .iter()
        .zip(first)
        .map(|(matrix, j)| Penalty::quadratic(matrix).on(j..j + matrix.nrows()))
        .collect();
    let (weights, offset) = (mgcv::vector("weights"), mgcv::vector("offset"));
    for (k, family) in FAMILIES.into_iter().enumerate() {
        let fit = Glm::tuned(family)
            .penalties(&terms)
            .weights(&weights)
            .offset(&offset)
            .fit(&a, &mgcv::table("responses").column(k))
            .unwrap();
        let fitted =
            gap(&fit.predict_with_offset(&a, &offset).unwrap(), &mgcv::vector(&format!("own_fitted_{k}")));
        let freedom = gap(
            &fit.term_degrees_of_freedom().unwrap().slice(s![..3]),
            &mgcv::vector(&format!("own_freedom_{k}")),
        );
        println!("{family:?}: fitted values {fitted:.1e}, degrees of freedom {freedom:.1e}");
        assert!(fitted < 1e-4 && freedom < 1e-2, "{family:?}");
    }
}

/// Three groups of 50 columns, of which each target follows its own.
fn groups(m: usize) -> (Array2<f64>, Array2<f64>) {
    let random = &mut Random::new(4);
    let (a, x) = (
        random.matrix::<f64>(m, 6).dot(&random.matrix::<f64>(6, 150)) / 3.0 + random.matrix::<f64>(m, 150),
        random.matrix::<f64>(150, 3),
    );
    let a = a * Array1::from_shape_fn(150, |j| 1.0 / (1 + j % 50) as f64);
    let y = a.dot(&Array2::from_shape_fn((150, 3), |(j, k)| x[(j, k)] * if j / 50 == k { 1.0 } else { 0.2 }))
        + 0.4 * random.matrix::<f64>(m, 3);
    (a, y)
}

#[test]
fn kernels_choose_as_the_columns_do() {
    let ((a, y), eye) = (groups(60), Array2::eye(50));
    let (y, weights) = (y.column(0), Array1::from_shape_fn(60, |i| [1.0, 0.5, 3.0, 2.0, 1.0, 0.0][i % 6]));
    for first in [0, 2] {
        let diagonal = [
            Penalty::identity().on(first..50),
            Penalty::identity().on(50..100),
            Penalty::identity().on(100..150),
        ];
        let general = [diagonal[0].clone(), diagonal[1].clone(), Penalty::norm_of(&eye).on(100..150)];
        let model = |criterion, terms| {
            Ridge::tuned(criterion).penalties(terms).weights(&weights).fit(&a, &y).unwrap()
        };
        let [dual, primal] = [&diagonal, &general].map(|terms| model(Criterion::reml(), terms));
        assert_close(dual.selection().unwrap().score(), primal.selection().unwrap().score(), 1e-9, first);
        assert!(distance(dual.coefficients(), primal.coefficients()) < 1e-6, "{first}");
        // These have several minima here, so each choice is checked by the statistics of fits near it.
        for rule in [1, 2] {
            let score = |lambdas: &Array1<f64>| {
                let sum = Penalty::sum(&diagonal, lambdas.as_slice().unwrap());
                let fit = Ridge::new(1.0).penalty(sum).weights(&weights).fit(&a, &y).unwrap();
                match rule {
                    1 => 50.0 * fit.unbiased_variance().unwrap() / (50.0 - fit.degrees_of_freedom().unwrap()),
                    _ => fit.leave_one_out_residuals(&a, &y).unwrap().pow2().dot(&weights) / 50.0,
                }
            };
            let selection = model(criteria()[rule].clone(), &diagonal).selection().unwrap().clone();
            assert_least(&selection, score, 1e-8, (first, rule));
            assert_close(selection.score(), score(&selection.term_lambdas()), 1e-6, (first, rule));
        }
        let counts = (y.mapv(f64::tanh).exp() * 4.0).floor();
        let [dual, primal] = [&diagonal, &general].map(|terms| {
            Glm::tuned(Family::Poisson).penalties(terms).weights(&weights).fit(&a, &counts).unwrap()
        });
        assert!(distance(dual.coefficients(), primal.coefficients()) < 1e-3, "{first}");
    }
}

#[test]
fn each_target_may_have_its_own() {
    let terms = [0, 50, 100].map(|first| Penalty::identity().on(first..first + 50));
    for (m, criterion) in
        [(80, Criterion::reml()), (80, Criterion::leave_one_out()), (200, Criterion::reml())]
    {
        let ((a, y), model) = (groups(m), Ridge::tuned(criterion).penalties(&terms));
        let all = model.clone().per_target(true).fit(&a, &y).unwrap();
        for k in 0..3 {
            let (own, alone) = (all.target(k).unwrap(), model.fit(&a, &y.column(k)).unwrap());
            assert_close(own.selection().unwrap().score(), alone.selection().unwrap().score(), 1e-3, (m, k));
            assert!(own.term_lambdas().iter().all(|&lambda| lambda >= own.term_lambdas()[k]), "{m} {k}");
            let lambdas = own.term_lambdas().to_vec();
            let fixed =
                Ridge::new(1.0).penalty(Penalty::sum(&terms, &lambdas)).fit(&a, &y.column(k)).unwrap();
            assert!(distance(own.coefficients(), fixed.coefficients()) < 1e-11, "{m} {k}");
            assert_close(own.intercept(), fixed.intercept(), 1e-9, (m, k));
            assert_close(
                own.degrees_of_freedom().unwrap(),
                fixed.degrees_of_freedom().unwrap(),
                1e-6,
                (m, k),
            );
            assert!(distance(&all.leverages(&a).unwrap().column(k), &fixed.leverages(&a).unwrap()) < 1e-6);
        }
    }
}

#[test]
fn a_lambda_may_run_to_either_end() {
    // The first two columns explain y but for a part that no column reaches, and the last two explain nothing.
    let a = Array2::<f64>::from_shape_fn((16, 4), |(i, j)| if i >> j & 1 == 1 { 1.0 } else { -1.0 });
    let (signal, rest) = (&a.column(0) + 2.0 * &a.column(1), &a.column(0) * &a.column(3));
    let terms = [Penalty::identity().on(0..2), Penalty::identity().on(2..4)];
    for criterion in criteria() {
        let fit = Ridge::tuned(criterion).penalties(&terms).fit(&a, &(&signal + &rest)).unwrap();
        assert_eq!(fit.selection().unwrap().term_optima(), [Optimum::Interior, Optimum::UpperEnd]);
        assert!(
            fit.term_degrees_of_freedom().unwrap()[1] < 1e-5
                && fit.summary().unwrap().to_string().contains("→ ∞")
        );
    }
    let exact = Ridge::tuned(Criterion::reml()).penalties(&terms).fit(&a, &signal).unwrap();
    assert_eq!(exact.selection().unwrap().term_optima()[0], Optimum::LowerEnd);
    assert!(gap(exact.coefficients(), &array![1.0, 2.0, 0.0, 0.0]) < 1e-9);
    let constant = Ridge::tuned(Criterion::reml()).penalties(&terms).fit(&a, &Array1::ones(16)).unwrap();
    assert_eq!(constant.selection().unwrap().optimum(), Optimum::Flat);
}

#[test]
fn units_do_not_move_the_fit() {
    let ((a, y), terms) = (groups(200), [0, 50, 100].map(|first| Penalty::identity().on(first..first + 50)));
    for m in [200, 70] {
        let (a, y, model) =
            (a.slice(s![..m, ..]), y.slice(s![..m, 1]), Ridge::tuned(Criterion::reml()).penalties(&terms));
        let (units, plain) =
            (Array1::from_shape_fn(150, |j| [1e-20, 1.0, 1e30][j / 50]), model.fit(&a, &y).unwrap());
        let scaled = model.fit(&(&a * &units), &y.mapv(|y| y * 1e40)).unwrap();
        assert!(distance(&(scaled.coefficients() * &units / 1e40), plain.coefficients()) < 1e-4, "{m}");
    }
}

#[test]
fn what_cannot_be_tuned_is_named() {
    let ((a, y), terms) = (groups(20), [Penalty::identity().on(0..75), Penalty::identity().on(75..150)]);
    assert_invalid(Ridge::tuned(Criterion::k_fold(5)).penalties(&terms).fit(&a, &y), "criterion", "`reml`");
    let few = Ridge::tuned(Criterion::reml()).penalties(&terms[..1]).fit(&a, &y).unwrap_err();
    assert!(few.to_string().contains("null vector"), "{few}");
    let (wide, smooth) = (Array2::<f64>::ones((3, 5_000)), [Penalty::difference(1)]);
    assert_invalid(
        least_squares(&wide).penalties(&smooth).solve_tuned(&array![1.0, 2.0, 3.0], Criterion::reml()),
        "a",
        "4096",
    );
}

/// Most λ of such data run to an end, and must not hold the others back.
#[test]
fn every_search_on_noise_ends() {
    let (random, terms) =
        (&mut Random::new(5), [0, 50, 100].map(|first| Penalty::identity().on(first..first + 50)));
    for (m, criterion) in [10, 40, 160].into_iter().flat_map(|m| criteria().map(|criterion| (m, criterion))) {
        for _ in 0..if m < 100 { 40 } else { 2 } {
            let (a, y) = (random.matrix::<f64>(m, 150), random.vector::<f64>(m));
            let fit = Ridge::tuned(criterion.clone()).penalties(&terms).fit(&a, &y);
            assert!(fit.is_ok(), "{m} {criterion:?}: {fit:?}");
        }
    }
}
