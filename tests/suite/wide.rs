//! Dense data with far more columns than rows, and dependent columns at λ = 0.

use ndarray::{Array1, Array2, Axis, concatenate, s};
use ndarray_tikhonov::*;
use num_complex::Complex64;

use crate::support::likelihood::Likelihood;
use crate::support::planted::{INTERCEPT, Planted, difference_pull};
use crate::support::statistics::differences;
use crate::support::*;

#[track_caller]
fn assert_planted(planted: &Planted, penalty: Penalty<f64>, name: &str) {
    for lambda in [1.0 / 1024.0, 1.0, 65536.0] {
        let model = Ridge::new(lambda).backend(BACKEND).penalty(penalty.clone()).weights(&planted.weights);
        let fit = model
            .fit(&planted.a, &planted.y(lambda))
            .unwrap_or_else(|error| panic!("{name}, {lambda}: {error}"));
        assert!(distance(fit.coefficients(), &planted.x) < 1e-12, "{name}, {lambda}");
        assert!((fit.intercept() - INTERCEPT).abs() < 1e-12 * norm(&planted.x), "{name}, {lambda}");
        let problem = least_squares(&planted.a).penalty(penalty.clone());
        let solution = problem
            .solve(&planted.plain_y(lambda), lambda)
            .unwrap_or_else(|error| panic!("{name}, {lambda}: {error}"));
        let error = distance(solution.x(), &planted.x);
        assert!(error < 1e-12 && error <= 10.0 * solution.error_estimate(), "{name}, {lambda}: {error:e}");
    }
}

/// A matrix of order 24,000 is past the limit, so none can have been formed.
#[test]
fn every_penalty_with_a_band_keeps_its_digits() {
    let random = &mut Random::new(1);
    for (m, n) in [(30, 720), (16, 24_000)] {
        let x = random.integers(n, 1, 5).remove_axis(Axis(1));
        let mut plant = |pull| {
            let a = random.integers(m, n, 4) + 2.0;
            Planted::new(random, a, x.clone(), pull)
        };
        let diagonal = Array1::from_shape_fn(n, |j| if j % (n / 3) == 1 { 0.0 } else { [1.0, 4.0][j % 2] });
        assert_planted(&plant(&diagonal * &x), Penalty::diagonal(&diagonal), "free columns");
        for order in 1..=if n < 1_000 { 3 } else { 2 } {
            assert_planted(
                &plant(difference_pull(&x, order, 1, n)),
                Penalty::difference(order),
                &format!("order {order} of {n}"),
            );
        }
        for order in [1, 2] {
            let pull = difference_pull(&x, order, 1, 24) + difference_pull(&x, order, 24, n);
            assert_planted(
                &plant(pull),
                Penalty::grid_difference(order, (n / 24, 24)),
                &format!("grid {order} of {n}"),
            );
        }
        #[cfg(feature = "sparse")]
        // A chain is banded. Links between far unknowns are not, and go to an iteration.
        for links in [vec![1], vec![1, n / 3 + 1, n / 7 + 3]] {
            let mut l = sprs::TriMat::new((links.len() * n, n));
            for (k, link) in links.iter().enumerate() {
                for j in (0..n).filter(|j| links.len() > 1 || j + link < n) {
                    l.add_triplet(k * n + j, j, 1.0);
                    l.add_triplet(k * n + j, (j + link) % n, -1.0);
                }
            }
            let l: sprs::CsMat<f64> = l.to_csr();
            let square = &l.transpose_view().to_csr() * &l;
            let pull =
                square.outer_iterator().map(|row| row.iter().map(|(j, entry)| entry * x[j]).sum()).collect();
            let planted = plant(pull);
            if links.len() == 1 || n < 1_000 {
                assert_planted(&planted, Penalty::norm_of(&l), "sparse L");
                assert_planted(&planted, Penalty::quadratic(&square), "sparse M");
            } else {
                let solution = least_squares(&planted.a)
                    .penalty(Penalty::norm_of(&l))
                    .solve(&planted.plain_y(65536.0), 65536.0)
                    .unwrap();
                assert!(
                    distance(solution.x(), &planted.x) < 1e-12
                        && solution.method() == Method::ConjugateGradient
                );
            }
        }
    }
}

#[test]
fn complex_and_single_data_a_prior_and_extreme_scales() {
    let (random, n) = (&mut Random::new(2), 600);
    let (a, x) = (random.integers(12, n, 4), random.integers(n, 1, 5).remove_axis(Axis(1)));
    let planted = Planted::new(random, a, x.clone(), difference_pull(&x, 2, 1, n));
    let (y, turn) = (planted.plain_y(4.0), Complex64::new(0.0, 1.0));
    let a = planted.a.mapv(|entry| turn * entry);
    let found =
        least_squares(&a).penalty(Penalty::difference(2)).solve(&y.mapv(Complex64::from), 4.0).unwrap();
    assert!(distance(found.x(), &x.mapv(|x| x / turn)) < 1e-12);
    let a = planted.a.mapv(|entry| entry as f32);
    let found = least_squares(&a).penalty(Penalty::difference(2)).solve(&y.mapv(|y| y as f32), 4.0).unwrap();
    assert!(distance(found.x(), &x.mapv(|x| x as f32)) < 1e-6);
    let prior = random.integers(n, 1, 9).remove_axis(Axis(1));
    let problem = least_squares(&planted.a).penalty(Penalty::difference(2)).prior(&prior);
    assert!(distance(problem.solve(&(&y + planted.a.dot(&prior)), 4.0).unwrap().x(), &(&x + &prior)) < 1e-12);
    for scale in [2_f64.powi(-400), 2_f64.powi(400)] {
        let a = &planted.a * scale;
        let found = least_squares(&a).penalty(Penalty::difference(2)).solve(&y, 4.0 * scale * scale).unwrap();
        assert!(distance(&(found.x() * scale), &x) < 1e-12 && found.method() == Method::Qr, "{scale:e}");
    }
}

fn spectra(random: &mut Random, m: usize, n: usize) -> (Array2<f64>, Array1<f64>) {
    let t = Array1::linspace(0.0_f64, 1.0, n);
    let peaks =
        Array2::from_shape_fn((6, n), |(k, j)| (-((t[j] - 0.1 - 0.16 * k as f64) / 0.06).powi(2)).exp());
    let a = random.matrix::<f64>(m, 6).dot(&peaks) + 0.02 * random.matrix::<f64>(m, n);
    let y = a.dot(&(&t * 9.0).sin()) / 30.0 + 0.5 * random.vector::<f64>(m);
    (a, y)
}

fn criteria() -> [Criterion; 5] {
    [
        Criterion::gcv(),
        Criterion::reml(),
        Criterion::leave_one_out(),
        Criterion::k_fold(4),
        Criterion::default(),
    ]
}

/// The same L as a dense array takes the road that `relations` holds to exact arithmetic.
#[test]
fn a_banded_penalty_has_the_statistics_of_its_dense_copy() {
    let (random, n) = (&mut Random::new(3), 520);
    let ((a, y), l) = (spectra(random, 24, n), differences(2, n));
    let new = spectra(random, 3, n).0;
    for (criterion, standardize) in [(Criterion::leave_one_out(), false), (Criterion::reml(), true)] {
        let model = Ridge::tuned(criterion).backend(BACKEND).standardize(standardize);
        let dense = model.clone().penalty(Penalty::norm_of(&l)).fit(&a, &y).unwrap();
        let tuned = model.penalty(Penalty::difference(2)).fit(&a, &y).unwrap();
        assert_close(tuned.selection().unwrap().score(), dense.selection().unwrap().score(), 1e-6, "score");
        let model = Ridge::new(1e3).backend(BACKEND).standardize(standardize);
        let [fit, dense] = [Penalty::difference(2), Penalty::norm_of(&l)]
            .map(|penalty| model.clone().penalty(penalty).fit(&a, &y).unwrap());
        assert!(distance(fit.coefficients(), dense.coefficients()) < 2e-12);
        assert_close(fit.degrees_of_freedom().unwrap(), dense.degrees_of_freedom().unwrap(), 1e-6, "tr H");
        let figures = |fit: &RidgeFit<f64>| {
            let ends = fit.prediction_intervals(&new, 0.9).unwrap();
            let held_out = fit.leave_one_out_residuals(&a, &y).unwrap();
            [
                fit.standard_errors().unwrap(),
                fit.leverages(&a).unwrap(),
                held_out,
                &ends.column(1) - &ends.column(0),
            ]
        };
        figures(&fit)
            .iter()
            .zip(figures(&dense))
            .for_each(|(found, expected)| assert!(distance(found, &expected) < 1e-6));
    }
}

/// The singular values of decay curves fall below the rounding, so the banded form does not resolve the smallest.
#[test]
fn an_ill_posed_wide_problem_chooses_as_its_dense_copy_does() {
    let random = &mut Random::new(8);
    let n = 520;
    let a = Array2::from_shape_fn((30, n), |(i, j)| (-(i as f64) * (j as f64 / 80.0 - 5.0).exp()).exp());
    let clean = a.dot(&Array1::linspace(0.0_f64, 3.0, n).sin());
    for (order, noise) in [(1, 1e-1), (2, 1e-1), (2, 1e-6)] {
        let y = &clean + noise * random.vector::<f64>(30);
        let l = differences(order, n);
        // Nearly exact data needs a λ below the reach of the banded form. Its folds take seconds, so they run once.
        let folds = (noise < 1e-3).then(|| Criterion::k_fold(4));
        for criterion in [Criterion::gcv(), Criterion::reml(), Criterion::default()].into_iter().chain(folds)
        {
            let [banded, dense] = [Penalty::difference(order), Penalty::norm_of(&l)].map(|penalty| {
                least_squares(&a).penalty(penalty).solve_tuned(&y, criterion.clone()).unwrap()
            });
            assert!(distance(banded.x(), dense.x()) < 1e-3, "{order}, {noise}, {criterion:?}");
        }
    }
}

/// Copies of a row fit each other exactly, which must not be read as data without noise.
#[test]
fn repeated_rows_do_not_lower_the_lambda_of_a_wide_problem() {
    let random = &mut Random::new(6);
    let n = 600;
    let t = Array1::linspace(0.0_f64, 1.0, n);
    let waves =
        Array2::from_shape_fn((60, n), |(k, j)| (3.0 * k as f64 * t[j]).cos() / (1.0 + k as f64).powi(3));
    let a = (random.matrix::<f64>(40, 60) + 3.0).dot(&waves);
    let y = a.dot(&(&t * 9.0).sin()) + 0.1 * random.vector::<f64>(40);
    let rows: Vec<usize> = (0..44).map(|i| i % 40).collect();
    let lambda = |a: &Array2<f64>, y: &Array1<f64>| {
        least_squares(a)
            .penalty(Penalty::difference(2))
            .solve_tuned(y, Criterion::default())
            .unwrap()
            .lambda()
    };
    let ratio = lambda(&a.select(Axis(0), &rows), &y.select(Axis(0), &rows)) / lambda(&a, &y);
    assert!((0.01..100.0).contains(&ratio), "{ratio}");
}

/// A `LambdaPath` takes the SVD.
#[test]
fn the_gram_matrix_of_the_rows_chooses_as_the_svd_does() {
    let (random, m, n) = (&mut Random::new(4), 100, 1_100);
    let weights = Array1::from_shape_fn(m, |i| [1.0, 0.0, 2.5, 0.3, 1.0][i % 5]);
    let diagonal = Array1::from_shape_fn(n, |j| if j % 500 == 7 { 0.0 } else { 1.0 + (j % 3) as f64 });
    let mut repeated = random.matrix::<f64>(m, n);
    let first = repeated.row(0).to_owned();
    repeated.row_mut(2).assign(&first);
    let cases = [random.matrix(m, n), spectra(random, m, n).0, repeated, random.conditioned(m, n, 1e9)];
    for (index, a) in cases.iter().enumerate() {
        let signal = a.dot(&a.t().dot(&random.vector::<f64>(m)));
        let y = &signal / signal.std(0.0) + random.vector::<f64>(m) * if index == 3 { 1e-7 } else { 0.5 };
        for problem in
            [least_squares(a), least_squares(a).weights(&weights).penalty(Penalty::diagonal(&diagonal))]
        {
            let path = LambdaPath::new(&problem, &y).unwrap();
            for criterion in criteria() {
                let found = problem.solve_tuned(&y, criterion.clone()).unwrap();
                let (score, expected) =
                    (found.selection().unwrap().score(), path.select(criterion.clone()).unwrap());
                assert_close(score, expected.score(), 1e-6, (index, &criterion));
                let x = problem.solve(&y, found.lambda());
                assert!(index > 0 || found.method() == Method::EigenShift);
                assert!(distance(found.x(), x.unwrap().x()) < 2e-12, "{index}, {criterion:?}");
                if problem.get_weights().is_some() {
                    break;
                }
            }
        }
    }
}

/// With the prior x₀, x − x₀ solves the problem for y − Ax₀ without one.
#[test]
fn a_prior_shifts_a_tuned_wide_problem() {
    let random = &mut Random::new(11);
    let (a, y) = spectra(random, 80, 2_000);
    let prior = 0.01 * random.vector::<f64>(2_000);
    let shifted = &y - a.dot(&prior);
    for criterion in criteria() {
        let found = least_squares(&a).prior(&prior).solve_tuned(&y, criterion.clone()).unwrap();
        let path = LambdaPath::new(&least_squares(&a), &shifted).unwrap();
        assert_close(found.lambda(), path.select(criterion).unwrap().lambda(), 1e-3, "λ");
        let expected = least_squares(&a).solve(&shifted, found.lambda()).unwrap();
        assert!(distance(found.x(), &(expected.x() + &prior)) < 1e-11);
        assert!((found.residual_norm() - expected.residual_norm()).abs() < 1e-12 * norm(&y));
    }
}

#[test]
fn tuned_targets_equal_the_fits_at_their_own_lambda() {
    let (random, m, n) = (&mut Random::new(5), 80, 1_700);
    let free = Array1::from_shape_fn(n, |j| f64::from(j > 1));
    for (offset, spread) in [(0.0, 0.0), (1.0, 30.0), (1e6, 3.0)] {
        let shared = random.matrix::<f64>(m, 3).dot(&random.matrix::<f64>(3, n)) * spread;
        let a = random.matrix::<f64>(m, n) + shared;
        let y = a.dot(&random.matrix::<f64>(n, 3)) / (n as f64).sqrt() + random.matrix::<f64>(m, 3) + 5.0;
        let a = a + offset;
        for penalty in [Penalty::identity(), Penalty::diagonal(&free)] {
            let model = Ridge::tuned(Criterion::leave_one_out())
                .backend(BACKEND)
                .per_target(true)
                .penalty(penalty.clone());
            let fits = model.fit(&a, &y).unwrap();
            for (k, y) in y.columns().into_iter().enumerate() {
                let fit = fits.target(k).unwrap();
                // A prior of zeros leaves the answer, and takes it from refinement in extended precision.
                let (bordered, zeros) = (with_ones(&(&a - offset)), Array1::zeros(n + 1));
                let diagonal = concatenate![Axis(0), [0.0], penalty.to_matrix(n).unwrap().diag()];
                let problem = least_squares(&bordered).penalty(Penalty::diagonal(&diagonal)).prior(&zeros);
                let expected = problem.solve(&y, fit.lambda()).unwrap();
                assert!(distance(fit.coefficients(), &expected.x().slice(s![1..])) < 2e-12, "{offset}, {k}");
                let path = LambdaPath::new(&problem, &y).unwrap();
                let score =
                    path.scores(Criterion::leave_one_out(), &ndarray::array![fit.lambda()]).unwrap()[0];
                assert_close(fit.selection().unwrap().score(), score, 1e-6, (offset, k));
                assert_close(
                    fit.degrees_of_freedom().unwrap(),
                    path.degrees_of_freedom(fit.lambda()).unwrap(),
                    1e-6,
                    k,
                );
            }
        }
    }
}

#[test]
fn a_wide_glm_with_free_columns_is_stationary_and_tunes() {
    let (random, n) = (&mut Random::new(6), 21_000);
    let mut data = Likelihood::random(random, Family::Binomial, 40, n);
    data.a.slice_mut(s![.., 100..200]).scaled_add(3.0, &data.y.view().insert_axis(Axis(1)));
    let diagonal = Array1::from_shape_fn(n, |j| f64::from(j > 1));
    let model = Glm::new(Family::Binomial, 500.0).backend(BACKEND).penalty(Penalty::diagonal(&diagonal));
    let fit = model.fit(&data.a, &data.y).unwrap();
    let beta = concatenate![Axis(0), [fit.intercept()], fit.coefficients().view()];
    let pull = concatenate![Axis(0), [0.0], fit.coefficients() * &diagonal * 500.0];
    assert!(distance(&-data.gradient(beta.view()).unwrap(), &pull) < 1e-10);

    // Columns of zeros change no score, but make the matrix wide.
    let narrow = data.a.slice(s![.., ..300]);
    let padded = concatenate![Axis(1), narrow, Array2::zeros((40, 7_000))];
    for criterion in [Criterion::leave_one_out(), Criterion::gcv()] {
        let model = Glm::tuned(Family::Binomial).criterion(criterion);
        let [found, expected] =
            [padded.view(), narrow].map(|a| model.fit(a, &data.y).unwrap().selection().unwrap().score());
        assert_close(found, expected, 1e-6, "score");
    }
}

#[test]
fn wide_faults_are_named() {
    let random = &mut Random::new(7);
    let (mut a, y) = (random.matrix::<f64>(30, 21_000), random.vector::<f64>(30));
    let mostly_free = Array1::from_shape_fn(21_000, |j| f64::from(j % 2 == 0));
    let one_free = Array1::from_shape_fn(21_000, |j| f64::from(j > 0));
    for model in [Ridge::new(1.0), Ridge::tuned(Criterion::gcv())] {
        let error = model.clone().penalty(Penalty::diagonal(&mostly_free)).fit(&a, &y).unwrap_err();
        assert!(error.to_string().contains("share a null vector"), "{error}");
    }
    a[(4, 9_000)] = f64::NAN;
    for model in [Ridge::new(1.0), Ridge::tuned(Criterion::gcv())] {
        for penalty in [Penalty::identity(), Penalty::diagonal(&one_free), Penalty::difference(2)] {
            assert_invalid(
                model.clone().intercept(false).penalty(penalty).fit(&a, &y),
                "a",
                "row 4, column 9000",
            );
        }
    }
}

/// x = Aᵀα has the least norm, and the rows come in pairs whose residuals cancel.
#[test]
fn dependent_columns_give_the_least_norm() {
    let random = &mut Random::new(8);
    for (m, n, rank) in [(400, 90, 40), (100, 120, 60), (60, 900, 25), (300, 60, 58)] {
        let half = random.integers(m / 2, rank, 3).dot(&random.integers(rank, n, 3));
        let mut a = concatenate![Axis(0), half, half];
        a.column_mut(5).fill(0.0);
        let (x, noise) = (a.t().dot(&random.integers(m, 2, 2)), random.integers(m / 2, 2, 1_000) * 1e3);
        let y = a.dot(&x) + concatenate![Axis(0), noise, -&noise];
        let solution = least_squares(&a).solve(&y, 0.0).unwrap();
        let error = distance(solution.x(), &x);
        assert!(error < 1e-12 && error <= 10.0 * solution.error_estimate(), "{m}×{n}: {error:e}");
        assert_eq!(solution.rank(), Some(rank.min(m / 2)));

        // A singular value that the Gram matrix cannot see, and that still counts.
        a[(0, 0)] += 2_f64.powi(-12);
        let (found, expected) =
            (least_squares(&a).solve(&y, 0.0), Svd::new().solve(&least_squares(&a), &y, 0.0));
        if let (Ok(found), Ok(expected)) = (&found, &expected) {
            assert!(distance(found.x(), expected.x()) < 2e-12, "{m}×{n}");
        }
        assert_eq!(found.unwrap().rank(), Some(rank.min(m / 2) + 1));
    }
}
