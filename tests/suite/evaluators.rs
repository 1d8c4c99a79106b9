//! A large sparse problem gets the λ of the same problem stored as dense.

use ndarray::{Array1, Array2};
use ndarray_tikhonov::sprs::{CsMat, TriMat};
use ndarray_tikhonov::*;
use num_complex::Complex64;

use crate::support::*;

/// Two covariates, of which the first has a large mean, and the indicators of two crossed factors. With their linear predictor.
fn crossed_factors(random: &mut Random, m: usize, levels: [usize; 2]) -> (CsMat<f64>, Array1<f64>) {
    let n = 2 + levels[0] + levels[1];
    let mut entries = TriMat::new((m, n));
    for i in 0..m {
        entries.add_triplet(i, 0, 1e6 + random.number::<f64>());
        entries.add_triplet(i, 1, random.number());
        entries.add_triplet(i, 2 + i % levels[0], 1.0);
        entries.add_triplet(i, 2 + levels[0] + random.index(levels[1]), 1.0);
    }
    let a = entries.to_csr();
    let eta: Array1<f64> = &a * &random.vector::<f64>(n);
    let mean = eta.mean().unwrap();
    (a, eta - mean)
}

fn assert_same_choice(found: &Selection, expected: &Selection) {
    assert_eq!((found.criterion(), found.term_optima()), (expected.criterion(), expected.term_optima()));
    let lambdas = found.term_lambdas().into_iter().zip(expected.term_lambdas()).zip(found.term_optima());
    for ((found, expected), _) in lambdas.filter(|pair| pair.1 == Optimum::Interior) {
        assert_close(found, expected, 0.02, "λ");
    }
    assert_close(found.score(), expected.score(), 1e-5, found);
}

#[test]
fn ridge_on_indicators() {
    let random = &mut Random::new(1);
    let (a, eta) = crossed_factors(random, 6000, [560, 30]);
    let (dense, y) = (a.to_dense(), eta + random.vector::<f64>(6000));
    let weights = Array1::from_shape_fn(6000, |i| (i % 7) as f64);
    for criterion in [Criterion::default(), Criterion::gcv(), Criterion::reml()] {
        let model = Ridge::tuned(criterion).weights(&weights).statistics(false);
        assert_same_choice(
            model.fit(&a, &y).unwrap().selection().unwrap(),
            model.fit(&dense, &y).unwrap().selection().unwrap(),
        );
    }
    let fit = Ridge::tuned(Criterion::degrees_of_freedom(200.0)).fit(&a, &y).unwrap();
    assert_close(fit.degrees_of_freedom().unwrap(), 200.0, 2e-6, "degrees of freedom");
}

#[test]
fn complex_data_with_a_prior() {
    let (random, m, n) = (&mut Random::new(2), 60_000, 100);
    let values = random.vector::<Complex64>(m).to_vec();
    let a = CsMat::new((m, n), (0..=m).collect(), (0..m).map(|i| i % n).collect(), values);
    let x = Array1::linspace(0.0_f64, 9.0, n).mapv(Complex64::cis);
    let (dense, prior) = (a.to_dense(), random.vector::<Complex64>(n) / 50.0);
    let y = dense.dot(&x) + random.vector::<Complex64>(m) * 3.0;
    let path =
        LambdaPath::new(&least_squares(&dense).penalty(Penalty::difference(2)).prior(&prior), &y).unwrap();
    let problem = least_squares(&a).penalty(Penalty::difference(2)).prior(&prior);
    for criterion in [Criterion::gcv(), Criterion::reml(), Criterion::leave_one_out()] {
        let found = problem.solve_tuned(&y, criterion.clone()).unwrap();
        assert_same_choice(found.selection().unwrap(), &path.select(criterion).unwrap());
    }
}

#[test]
fn several_lambdas_on_indicators() {
    let random = &mut Random::new(3);
    let (a, eta) = crossed_factors(random, 900, [150, 20]);
    let (dense, y) = (a.to_dense(), eta + random.vector::<f64>(900));
    let apart = [Penalty::identity().on(2..152), Penalty::identity().on(152..172)];
    let overlapping = [Penalty::identity().on(2..172), Penalty::difference(1).on(2..152)];
    for terms in [&apart, &overlapping] {
        for criterion in [Criterion::reml(), Criterion::gcv(), Criterion::leave_one_out()] {
            let model = Ridge::tuned(criterion).penalties(terms).statistics(false);
            assert_same_choice(
                model.fit(&a, &y).unwrap().selection().unwrap(),
                model.fit(&dense, &y).unwrap().selection().unwrap(),
            );
        }
    }
}

/// In a balanced one-way layout, REML gives the variance components of ANOVA.
#[test]
fn several_lambdas_beyond_the_dense_limit() {
    let (random, levels, size) = (&mut Random::new(4), 6000, 3);
    let m = levels * size;
    let a = CsMat::new((m, levels), (0..=m).collect(), (0..m).map(|i| i / size).collect(), vec![1.0; m]);
    let y: Array1<f64> = &a * &random.vector::<f64>(levels) + random.vector::<f64>(m);
    let table = y.to_shape((levels, size)).unwrap();
    let within = table.var_axis(ndarray::Axis(1), 1.0).mean().unwrap();
    let between = table.mean_axis(ndarray::Axis(1)).unwrap().var(1.0) - within / size as f64;
    let fit = Ridge::tuned(Criterion::default()).penalties(&[Penalty::identity()]).fit(&a, &y).unwrap();
    assert_close(fit.term_lambdas()[0], within / between, 1e-6, "λ");
}

#[test]
fn a_likelihood_on_indicators() {
    let random = &mut Random::new(5);
    let (a, eta) = crossed_factors(random, 1500, [130, 10]);
    let y = eta.mapv(|eta| f64::from(random.uniform(0.0, 1.0) * (1.0 + (-eta).exp()) < 1.0));
    for criterion in [Criterion::default(), Criterion::gcv()] {
        let model = Glm::tuned(Family::Binomial).criterion(criterion);
        assert_same_choice(
            model.fit(&a, &y).unwrap().selection().unwrap(),
            model.fit(&a.to_dense(), &y).unwrap().selection().unwrap(),
        );
    }
}

/// The long columns are noise, so the score rises from its first dip before the short ones begin to fit.
#[test]
fn the_search_goes_beyond_the_first_dip() {
    let (random, m, n) = (&mut Random::new(6), 4000, 60);
    let a = random.matrix::<f64>(m, n) * Array1::from_shape_fn(n, |j| if j < 2 { 1e-6 } else { 1.0 });
    let y =
        a.column(0).mapv(|entry| f64::from(random.uniform(0.0, 1.0) * (1.0 + (-2e6 * entry).exp()) < 1.0));
    for criterion in [Criterion::default(), Criterion::k_fold(5)] {
        let fit = Glm::tuned(Family::Binomial).criterion(criterion).fit(&a, &y).unwrap();
        assert_close(fit.coefficients()[0], 2e6, 0.15, fit.selection());
    }
}

#[test]
fn denoising_through_a_sparse_identity() {
    let side = 128;
    let disc = Array2::from_shape_fn((side, side), |(i, j)| {
        f64::from((i as f64 - 64.0).hypot(j as f64 - 64.0) < 40.0)
    })
    .into_flat();
    let y = &disc + Array1::from_shape_fn(side * side, |k| 0.3 * ((k * k) as f64).sin());
    let identity = CsMat::<f64>::eye(side * side);
    let problem = least_squares(&identity).penalty(Penalty::grid_difference(1, (side, side)));
    let errors = [0.5, 1.0, 2.0, 4.0].map(|lambda| distance(problem.solve(&y, lambda).unwrap().x(), &disc));
    let found = distance(problem.solve_tuned(&y, Criterion::default()).unwrap().x(), &disc);
    assert!(errors.iter().all(|&error| found < 1.05 * error), "{found} against {errors:?}");
}

/// A column with a large mean and one entry missing is not centred, so its sparse factor has too few digits.
#[test]
fn a_dense_search_takes_over_where_the_factors_fall_short() {
    let random = &mut Random::new(7);
    let (a, eta) = crossed_factors(random, 600, [40, 10]);
    let mut dense = a.to_dense();
    dense[(0, 0)] = 0.0;
    let weights = Array1::from_shape_fn(600, |i| if i == 0 { 1e-12 } else { 1.0 });
    let (a, y) = (
        CsMat::csr_from_dense(dense.view(), 0.0),
        eta.mapv(|eta| f64::from(eta + random.number::<f64>() > 0.0)),
    );
    let model = Glm::tuned(Family::Binomial).weights(&weights);
    assert_same_choice(
        model.fit(&a, &y).unwrap().selection().unwrap(),
        model.fit(&dense, &y).unwrap().selection().unwrap(),
    );
}

#[test]
fn one_heavy_row_leaves_the_search_a_range() {
    let (a, x) = (CsMat::<f64>::eye(30_000), Array1::linspace(0.0_f64, 300.0, 30_000).sin());
    let y = &x + Random::new(8).vector::<f64>(30_000) / 10.0;
    let weights = Array1::from_shape_fn(30_000, |i| if i == 9 { 1e14 } else { 1.0 });
    let problem = least_squares(&a).penalty(Penalty::difference(2)).weights(&weights);
    assert!(distance(problem.solve_tuned(&y, Criterion::reml()).unwrap().x(), &x) < 0.05);
}

#[test]
fn copies_count_once_in_any_storage() {
    let random = &mut Random::new(9);
    let (distinct, rows) = (random.matrix::<f64>(40, 60), (0..55).map(|i| i % 40).collect::<Vec<_>>());
    let y = distinct.dot(&random.vector::<f64>(60)) + 8.0 * random.vector::<f64>(40);
    let weights = Array1::from_shape_fn(40, |i| if i < 15 { 2.0 } else { 1.0 });
    let (dense, repeated) = (distinct.select(ndarray::Axis(0), &rows), y.select(ndarray::Axis(0), &rows));
    for criterion in [Criterion::gcv(), Criterion::reml()] {
        let model = Ridge::tuned(criterion);
        let expected = model.clone().weights(&weights).fit(&distinct, &y).unwrap();
        for fit in
            [model.fit(&dense, &repeated), model.fit(&CsMat::csr_from_dense(dense.view(), 0.0), &repeated)]
        {
            assert_same_choice(fit.unwrap().selection().unwrap(), expected.selection().unwrap());
        }
    }
}
