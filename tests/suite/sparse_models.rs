//! Sparse data that is too large for a quick factor.

use ndarray::{Array1, Array2, Axis, concatenate, s};
use ndarray_tikhonov::*;
use num_complex::Complex64;
use sprs::{CsMat, TriMat};

use crate::sparse::compressed;
use crate::support::likelihood::{FAMILIES, Likelihood};
use crate::support::planted::{INTERCEPT, Planted, difference_pull};
use crate::support::*;

fn times(a: &CsMat<f64>, x: &Array1<f64>) -> Array1<f64> {
    a.outer_iterator().map(|row| row.iter().map(|(j, entry)| entry * x[j]).sum()).collect()
}

#[test]
fn an_iteration_keeps_the_digits_that_were_asked_for() {
    let random = &mut Random::new(1);
    for (m, n) in [(900, 4_500), (3_000, 700)] {
        let a = random.counts(m, n, 40);
        let planted = Planted::ridge(random, a);
        let forms = compressed(&planted.a);
        for (k, lambda) in [1.0 / 1024.0, 1.0, 64.0, 2_f64.powi(30)].into_iter().enumerate() {
            for tolerance in [1e-3, 1e-7, 1e-12] {
                let model = Ridge::new(lambda).weights(&planted.weights);
                let model = if tolerance > 1e-12 { model.tolerance(tolerance) } else { model };
                let fit = model.fit(&forms[k % 2], &planted.y(lambda)).unwrap();
                assert!(distance(fit.coefficients(), &planted.x) < tolerance, "{m}, {lambda}, {tolerance}");
                assert!((fit.intercept() - INTERCEPT).abs() < tolerance * norm(&planted.x));
                let solver = Auto::new().tolerance(tolerance);
                let solution =
                    solver.solve(&least_squares(&forms[k % 2]), &planted.plain_y(lambda), lambda).unwrap();
                let error = distance(solution.x(), &planted.x);
                assert!(error <= solution.error_estimate() && solution.error_estimate() <= tolerance);
                assert!(lambda < 64.0 || solution.method() == Method::ConjugateGradient, "{m}, {lambda}");
            }
        }
    }
}

#[test]
fn wide_text_is_interpolated_with_the_least_norm() {
    let random = &mut Random::new(12);
    let a = random.counts(2_500, 12_000, 40);
    let planted = Planted::ridge(random, a);
    let [a, _] = compressed(&planted.a);
    let fit = Ridge::new(0.0).weights(&planted.weights).fit(&a, &planted.y(0.0)).unwrap();
    assert!(distance(fit.coefficients(), &planted.x) < 1e-12 && (fit.r_squared() - 1.0).abs() < 1e-12);
}

#[test]
fn an_iteration_takes_every_kind_of_problem() {
    let (random, n) = (&mut Random::new(2), 600);
    let (a, x) = (random.counts(2_500, n, 30), random.integers(n, 1, 5).remove_axis(Axis(1)));
    let (prior, lambda) = (random.integers(n, 1, 9).remove_axis(Axis(1)), 4096.0);
    let free = Array1::from_shape_fn(n, |j| f64::from(j % 100 > 0));
    let pulls = [&free * &x, difference_pull(&x, 1, 1, n)];
    for (penalty, pull) in [Penalty::diagonal(&free), Penalty::difference(1)].into_iter().zip(pulls) {
        let planted = Planted::new(random, a.clone(), x.clone(), pull);
        let [sparse, _] = compressed(&planted.a);
        let y =
            ndarray::stack![Axis(1), planted.plain_y(lambda) + planted.a.dot(&prior), planted.a.dot(&prior)];
        let found = least_squares(&sparse).penalty(penalty).prior(&prior).solve(&y, lambda).unwrap();
        assert!(distance(found.x(), &ndarray::stack![Axis(1), &x + &prior, prior]) < 1e-12);
    }
    let planted = Planted::ridge(random, a);
    let (y, turn) = (planted.plain_y(lambda), Complex64::new(0.0, 1.0));
    let [a, _] = compressed(&planted.a.mapv(|entry| turn * entry));
    let found = least_squares(&a).solve(&y.mapv(Complex64::from), lambda).unwrap();
    assert!(
        distance(found.x(), &planted.x.mapv(|x| x / turn)) < 1e-12
            && found.method() == Method::ConjugateGradient
    );
    let [_, a] = compressed(&planted.a.mapv(|entry| entry as f32));
    let found = least_squares(&a).solve(&y.mapv(|y| y as f32), lambda).unwrap();
    assert!(
        distance(found.x(), &planted.x.mapv(|x| x as f32)) < 1e-6
            && found.method() == Method::ConjugateGradient
    );
    for scale in [2_f64.powi(-450), 2_f64.powi(-250), 2_f64.powi(250), 2_f64.powi(450)] {
        let [a, _] = compressed(&(&planted.a * scale));
        assert!(
            distance(&(least_squares(&a).solve(&y, lambda * scale * scale).unwrap().x() * scale), &planted.x)
                < 1e-12
        );
    }
    let [a, _] = compressed(&planted.a);
    assert_eq!(norm(Ridge::new(1.0).fit(&a, &Array1::from_elem(2_500, 0.1)).unwrap().coefficients()), 0.0);
}

/// Two factors. The effects of each sum to zero, so they have the least norm, and rows come in pairs whose residuals
/// cancel.
#[test]
fn indicators_that_depend_on_each_other_give_the_least_norm() {
    let (random, m) = (&mut Random::new(3), 15_000);
    let mut x = random.integers(3_007, 1, 50).remove_axis(Axis(1));
    (x[0], x[3_000]) = (x[0] - x.slice(s![..3_000]).sum(), x[3_000] - x.slice(s![3_000..]).sum());
    let mut a = TriMat::new((m, 3_007));
    for pair in 0..m / 2 {
        let levels = [if pair < 3_000 { pair } else { random.index(3_000) }, 3_000 + random.index(7)];
        levels.into_iter().for_each(|j| [0, 1].into_iter().for_each(|k| a.add_triplet(2 * pair + k, j, 1.0)));
    }
    let a = a.to_csr();
    let y = times(&a, &x) + Array1::from_shape_fn(m, |i| [1.0, -1.0][i % 2] * (i / 2 % 17) as f64);
    let fit = Ridge::new(0.0).fit(&a, &(&y + INTERCEPT)).unwrap();
    assert!(distance(fit.coefficients(), &x) < 1e-12 && (fit.intercept() - INTERCEPT).abs() < 1e-9);
    assert!(distance(least_squares(&a).solve(&y, 0.0).unwrap().x(), &x) < 1e-12);

    // Columns that are only nearly dependent have another answer, which is not to be had here.
    let mut nearly = a.clone();
    nearly.data_mut()[0] += 1e-9;
    let error =
        least_squares(&nearly).solve(&(&y + Array1::linspace(1.0, 2.0, m).ln().sin()), 0.0).unwrap_err();
    least_squares(&nearly).solve(&y, suggested_lambda(&error)).unwrap();
}

#[test]
fn a_column_of_timestamps_fits_as_if_it_were_centred() {
    let random = &mut Random::new(4);
    for (m, n, span) in
        [(40_000, 2_000, 1 << 12), (40_000, 2_000, 1 << 25), (20_000, 400, 64), (1_500, 6_000, 1 << 20)]
    {
        let mut entries = TriMat::new((m, n));
        (0..5 * m)
            .for_each(|k| entries.add_triplet(k % m, 1 + random.index(n - 1), random.uniform(0.0, 1.0)));
        let times = Array1::from_shape_simple_fn(m, || 1.0 + random.index(span) as f64);
        let y = &times / span as f64 + random.vector::<f64>(m);
        let [stamped, centred] = [1.7e9, 0.0].map(|start| {
            let mut entries = TriMat::from_triplets(
                (m, n),
                entries.row_inds().to_vec(),
                entries.col_inds().to_vec(),
                entries.data().to_vec(),
            );
            times.indexed_iter().for_each(|(i, time)| entries.add_triplet(i, 0, start + time));
            Ridge::new(1.0)
                .fit(&entries.to_csr::<usize>(), &y)
                .unwrap_or_else(|error| panic!("{m}×{n}: {error}"))
        });
        assert!(distance(stamped.coefficients(), centred.coefficients()) < 2e-12, "{m}×{n}");
        assert_close(
            stamped.intercept(),
            centred.intercept() - 1.7e9 * centred.coefficients()[0],
            1e-9,
            (m, n),
        );
    }
}

/// Counts of words, and a response that depends on some of them.
fn documents(random: &mut Random, family: Family, m: usize, n: usize) -> Likelihood {
    let a = random.counts(m, n, 25) / 4.0;
    let signal = a.dot(&random.vector::<f64>(n)) + 0.5 * random.vector::<f64>(m);
    let y = match family {
        Family::Binomial => signal.mapv(|signal| f64::from(signal > 0.0)),
        Family::Poisson => (signal / 2.0).exp().round(),
        Family::Gamma => (signal / 2.0).exp(),
        _ => signal,
    };
    Likelihood {
        weights: Array1::from_shape_fn(m, |i| [1.0, 0.0, 2.0, 0.5][i % 4]),
        ..Likelihood::new(family, a, y)
    }
}

/// The penalty bounds the error by the gradient: ‖x − x*‖ ≤ ‖g‖/λ, where the intercept is at its best.
#[test]
fn a_glm_on_text_is_stationary() {
    let random = &mut Random::new(5);
    for (family, (m, n)) in
        FAMILIES.into_iter().zip([(1_200, 5_000), (4_000, 800), (1_000, 2_000), (900, 3_000)])
    {
        let data = documents(random, family, m, n);
        let ([a, _], model) = (compressed(&data.a), Glm::new(family, 0.5).weights(&data.weights));
        let fit = model.fit(&a, &data.y).unwrap();
        let beta = concatenate![Axis(0), [fit.intercept()], fit.coefficients().view()];
        let pull = concatenate![Axis(0), [0.0], fit.coefficients() * 0.5];
        assert!(distance(&-data.gradient(beta.view()).unwrap(), &pull) < 1e-10, "{family:?}");
        for tolerance in [1e-2, 1e-4, 1e-6, 1e-9] {
            let rough = model.clone().tolerance(tolerance).fit(&a, &data.y).unwrap();
            assert!(
                distance(rough.coefficients(), fit.coefficients()) < tolerance,
                "{family:?}, {tolerance}"
            );
        }
        let dense = model.statistics(false).fit(&data.a, &data.y).unwrap();
        assert!(distance(dense.coefficients(), fit.coefficients()) < 1e-10, "{family:?}");
    }
}

/// The mean weighted deviance of each of `folds` blocks of the rows with weight, from a fit to the others.
fn by_hand(data: &Likelihood, a: &CsMat<f64>, folds: usize, model: Glm<f64>) -> f64 {
    let live: Vec<usize> = (0..data.y.len()).filter(|&i| data.weights[i] > 0.0).collect();
    let of_fold = |rows: &[usize]| {
        let mut weights = data.weights.clone();
        rows.iter().for_each(|&i| weights[i] = 0.0);
        let fit = model.clone().weights(&weights).fit(a, &data.y).unwrap();
        let beta = concatenate![Axis(0), [fit.intercept()], fit.coefficients().view()];
        2.0 * data.rows(beta.view())[0].select(Axis(0), rows).sum()
    };
    live.chunks(live.len() / folds).map(of_fold).sum::<f64>() / live.len() as f64
}

#[test]
fn folds_of_text_score_as_refits_by_hand_do() {
    let random = &mut Random::new(6);
    for (family, m, n, is_diagonal) in [
        (Family::Gaussian, 1_200, 4_000, true),
        (Family::Gaussian, 6_000, 800, true),
        (Family::Gaussian, 6_000, 800, false),
        (Family::Binomial, 4_000, 5_000, true),
    ] {
        let data = documents(random, family, m, n);
        let ([a, _], free) =
            (compressed(&data.a), Array1::from_shape_fn(n, |j| f64::from(is_diagonal || j > 0)));
        let (penalty, criterion) = (Penalty::diagonal(&free), Criterion::k_fold(3));
        let selection = match family {
            Family::Gaussian => {
                let model = Ridge::tuned(criterion).penalty(penalty.clone()).weights(&data.weights);
                let fit = model.fit(&a, &data.y).unwrap();
                let fixed = Ridge::new(fit.lambda()).penalty(penalty.clone()).weights(&data.weights);
                assert!(distance(fit.coefficients(), fixed.fit(&a, &data.y).unwrap().coefficients()) < 2e-12);
                fit.selection().unwrap().clone()
            }
            _ => Glm::tuned(family)
                .criterion(criterion)
                .weights(&data.weights)
                .fit(&a, &data.y)
                .unwrap()
                .selection()
                .unwrap()
                .clone(),
        };
        let score = |factor: f64| {
            by_hand(&data, &a, 3, Glm::new(family, selection.lambda() * factor).penalty(penalty.clone()))
        };
        let accuracy = if family == Family::Gaussian && is_diagonal { 1e-6 } else { 1e-3 };
        assert_close(selection.score(), score(1.0), accuracy, (family, m));
        assert!(
            selection.optimum() == Optimum::Interior && score(1.0) < score(0.6).min(score(1.6)),
            "{family:?}, {m}, {is_diagonal}: {selection:?} {:?}",
            [0.6, 1.0, 1.6].map(score)
        );
    }
}

#[test]
fn a_projection_allows_for_the_intercept() {
    let data = documents(&mut Random::new(7), Family::Gaussian, 4_000, 720);
    let ([a, _], y) = (compressed(&data.a), &data.y + 100.0);
    let bordered = with_ones(&data.a);
    let diagonal = Array1::from_shape_fn(721, |j| f64::from(j > 0));
    let path = LambdaPath::new(
        &least_squares(&bordered).weights(&data.weights).penalty(Penalty::diagonal(&diagonal)),
        &y,
    )
    .unwrap();
    for criterion in [Criterion::gcv(), Criterion::reml()] {
        let fit = Ridge::tuned(criterion.clone()).weights(&data.weights).fit(&a, &y).unwrap();
        let score = path.scores(criterion.clone(), &ndarray::array![fit.lambda()]).unwrap()[0];
        assert_close(score, path.select(criterion).unwrap().score(), 2e-3, "the true score at the choice");
        assert_close(fit.selection().unwrap().score(), score, 3e-2, "its estimate");
        assert_close(
            fit.degrees_of_freedom().unwrap(),
            path.degrees_of_freedom(fit.lambda()).unwrap(),
            1e-6,
            "tr H",
        );
    }
}

#[test]
fn what_is_too_large_is_refused_with_a_remedy() {
    let (random, m, n) = (&mut Random::new(8), 21_000, 30_000);
    let mut a = TriMat::new((m, n));
    (0..10 * m).for_each(|k| a.add_triplet(k % m, random.index(if k < m { 50 } else { n }), 1.0));
    let a = a.to_csr();
    let y = times(&a, &random.vector(n)).mapv(|signal| f64::from(signal > 0.0));
    assert_invalid(Ridge::tuned(Criterion::leave_one_out()).fit(&a, &y), "criterion", "k_fold(5)");
    let fit = Ridge::tuned(Criterion::k_fold(5)).fit(&a, &y).unwrap();
    assert_invalid(fit.standard_errors(), "a", "too large");
    assert!(fit.summary().unwrap().to_string().contains("undefined") && fit.r_squared() > 0.3);
    let model = Glm::tuned(Family::Binomial);
    assert_invalid(model.clone().criterion(Criterion::leave_one_out()).fit(&a, &y), "criterion", "k_fold(5)");
    assert_invalid(model.clone().criterion(Criterion::reml()).fit(&a, &y), "a", "too large");
    assert_eq!(model.fit(&a, &y).unwrap().selection().unwrap().optimum(), Optimum::Interior);
}

#[test]
fn a_sparse_penalty_stays_sparse_in_a_model() {
    let n = 30_000;
    let mut l = TriMat::new((n - 1, n));
    (0..n - 1).for_each(|j| {
        [(0, 1.0), (1, -1.0)].into_iter().for_each(|(k, entry)| l.add_triplet(j, j + k, entry))
    });
    let (l, a) = (l.to_csc::<usize>(), CsMat::<f64>::eye(n));
    let x = Random::new(9).integers(n, 1, 5).remove_axis(Axis(1));
    let y = difference_pull(&x, 1, 1, n) * 4.0 + &x;
    let square = &l.transpose_view() * &l;
    for penalty in [Penalty::norm_of(&l), Penalty::quadratic(&square), Penalty::difference(1)] {
        let model = |lambda| Ridge::new(lambda).intercept(false).penalty(penalty.clone());
        // Each column's mean square is 1/n.
        for model in [model(4.0), model(4.0 * n as f64).standardize(true)] {
            let fit = model.fit(&a, &y).unwrap();
            assert!(distance(fit.coefficients(), &x) < 1e-12);
            #[cfg(feature = "serde")]
            assert_eq!(crate::saved::reloaded(&fit).predict(&a).unwrap(), fit.predict(&a).unwrap());
        }
    }
}

#[test]
fn nonnegative_models_of_text_are_stationary() {
    let random = &mut Random::new(10);
    for (family, m, n) in
        [(Family::Gaussian, 1_200, 5_000), (Family::Binomial, 1_200, 5_000), (Family::Gaussian, 3_000, 600)]
    {
        let data = documents(random, family, m, n);
        let [a, _] = compressed(&data.a);
        let (intercept, x) = match family {
            Family::Gaussian => Ridge::new(1.0)
                .nonnegative()
                .weights(&data.weights)
                .fit(&a, &data.y)
                .map(|fit| (fit.intercept(), fit.coefficients().clone())),
            _ => Glm::new(family, 1.0)
                .nonnegative()
                .weights(&data.weights)
                .fit(&a, &data.y)
                .map(|fit| (fit.intercept(), fit.coefficients().clone())),
        }
        .unwrap();
        let bounds = [0.0, f64::INFINITY].map(|bound| Array1::from_elem(n, bound));
        crate::model_options::assert_stationary(&data, (intercept, &x), 1.0, &bounds);
    }
}

#[test]
fn a_blur_without_a_penalty_is_refused_with_a_lambda() {
    let side = 60;
    let mut a = TriMat::new((side * side, side * side));
    for (i, j) in (0..side * side).flat_map(|i| (0..side * side).map(move |j| (i, j))) {
        let [down, across] = [(i / side).abs_diff(j / side), (i % side).abs_diff(j % side)];
        if down.max(across) <= 2 {
            a.add_triplet(i, j, [6.0, 4.0, 1.0][down] * [6.0, 4.0, 1.0][across]);
        }
    }
    let (a, y): (CsMat<f64>, Array2<f64>) = (a.to_csr(), Random::new(11).matrix(side * side, 1));
    let error = least_squares(&a).solve(&y, 0.0).unwrap_err();
    least_squares(&a).solve(&y, suggested_lambda(&error)).unwrap();
}

#[test]
fn copies_of_sparse_rows_count_once() {
    let random = &mut Random::new(31);
    let a = random.counts(2_000, 6_000, 30) / 8.0;
    let y = a.dot(&random.vector::<f64>(6_000)) + 0.6 * random.vector::<f64>(2_000);
    let rows: Vec<usize> = (0..2_000).chain((0..2_000).step_by(10)).collect();
    let mut longer = a.select(Axis(0), &rows);
    longer.slice_mut(s![2_100.., ..]).mapv_inplace(|entry| entry * (1.0 + f64::EPSILON));
    let ([a, _], [longer, _]) = (compressed(&a), compressed(&longer));
    for criterion in [Criterion::default(), Criterion::gcv(), Criterion::reml()] {
        let without = least_squares(&a).solve_tuned(&y, criterion.clone()).unwrap().lambda();
        let with = least_squares(&longer).solve_tuned(&y.select(Axis(0), &rows), criterion).unwrap().lambda();
        assert!((0.5..2.0).contains(&(with / without)), "{with:e}, not {without:e}");
    }
}

#[test]
fn a_surface_through_scattered_points() {
    let (side, points) = (200, 400);
    let x = Array1::from_shape_fn(side * side, |k| {
        (0.03 * (k / side) as f64).sin() * (0.025 * (k % side) as f64).cos()
    });
    let mut sampling = TriMat::new((points, side * side));
    for i in 0..points {
        let [row, column] = [0.7549, 0.5698].map(|step| (side as f64 * (step * i as f64).fract()) as usize);
        sampling.add_triplet(i, row * side + column, 1.0);
    }
    let a: CsMat<f64> = sampling.to_csr();
    let y = times(&a, &x) + Array1::from_shape_fn(points, |i| 0.2 * ((i * i) as f64).sin());
    let problem = least_squares(&a).penalty(Penalty::grid_difference(2, (side, side)));
    let error = |found: Result<Solution<f64>>| distance(found.unwrap().x(), &x);
    let best =
        [30.0, 100.0, 300.0].map(|lambda| error(problem.solve(&y, lambda))).into_iter().fold(1.0, f64::min);
    assert!(error(problem.solve_tuned(&y, Criterion::default())) < 1.3 * best);
}
