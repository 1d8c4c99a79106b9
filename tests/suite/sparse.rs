//! Sparse matrices, in both problems, in penalties and in models.

use ndarray::{Array1, Array2, array};
use ndarray_tikhonov::*;
use sprs::{CsMat, TriMat};

use crate::extremes::{awkward, magnitude, seeds};
use crate::iterative::assert_converged;
use crate::penalties::{Owned, for_each_problem, minimiser};
use crate::support::*;

/// In CSR and in CSC form.
pub fn compressed<T: Element>(a: &Array2<T>) -> [CsMat<T>; 2] {
    let mut entries = TriMat::new(a.dim());
    a.indexed_iter()
        .filter(|(_, value)| !value.is_zero())
        .for_each(|((i, j), &value)| entries.add_triplet(i, j, value));
    [entries.to_csr(), entries.to_csc()]
}

fn thinned<T: Element>(random: &mut Random, m: usize, n: usize) -> Array2<T> {
    Array2::from_shape_fn((m, n), |(i, j)| {
        if i % n == j || j % m == i || random.index(3) == 0 { random.number() } else { T::zero() }
    })
}

fn with_matrix<'a, T: Element>(
    problem: &LeastSquares<'a, T>,
    a: &'a CsMat<T>,
    penalty: Penalty<'a, T>,
) -> LeastSquares<'a, T> {
    let sparse = least_squares(a).penalty(penalty);
    let sparse = problem.get_weights().into_iter().fold(sparse, LeastSquares::weights);
    problem.get_prior().into_iter().fold(sparse, LeastSquares::prior)
}

#[test]
fn least_squares_with_every_penalty_and_solver() {
    fn check<T: Element>() {
        let random = &mut Random::new(1);
        for (m, n) in [(14, 6), (6, 8)] {
            let (a, y) = (thinned::<T>(random, m, n), random.vector::<T>(m));
            let forms = compressed(&a);
            for_each_problem(random, &a, |dense, owned, case| {
                let (expected, form) = (minimiser(dense, owned, &y, 0.3), (case.0 + usize::from(case.1)) % 2);
                let (Owned::NormOf(matrix) | Owned::Quadratic(matrix)) = owned else {
                    let problem = with_matrix(dense, &forms[form], owned.borrow());
                    assert_converged(Lsmr::new().solve(&problem, &y, 0.3), &expected, case);
                    return drop(assert_accurate(Cholesky::new().solve(&problem, &y, 0.3), &expected, case));
                };
                let matrix = &compressed(matrix)[usize::from(case.2)];
                let penalty = if let Owned::NormOf(_) = owned {
                    Penalty::norm_of(matrix)
                } else {
                    Penalty::quadratic(matrix)
                };
                for problem in
                    [with_matrix(dense, &forms[form], penalty.clone()), dense.clone().penalty(penalty)]
                {
                    for solver in [&Cholesky::new() as &dyn Solver<_>, &Auto::new(), &Qr::new()] {
                        let solution = assert_accurate(
                            solver.factor(&problem, 0.3).and_then(|factor| factor.solve(&y)),
                            &expected,
                            (m, case),
                        );
                        assert_close(
                            solution.residual_norm(),
                            dense.solve(&y, 0.3).unwrap().residual_norm(),
                            100.0 * T::TOLERANCE,
                            case,
                        );
                    }
                    assert_converged(ConjugateGradient::new().solve(&problem, &y, 0.3), &expected, case);
                }
            });
        }
    }
    for_each_element!(check);
}

#[test]
fn shifted_systems() {
    fn check<T: Element>() {
        let random = &mut Random::new(2);
        let (b, y) = (thinned::<T>(random, 9, 9), random.vector::<T>(9));
        let (a, identity) = (&b + &adjoint(&b), Array2::eye(9));
        let l = Array2::from_shape_fn((9, 9), |(i, j)| T::of([3.0, -1.0, 0.0][i.abs_diff(j).min(2)]));
        for (sparse, by) in compressed(&a).iter().zip(&compressed(&l)) {
            for (problem, l) in [
                (system(sparse), &identity),
                (system(sparse).by(by), &l),
                (system(sparse).by(&l), &l),
                (system(&a).by(by), &l),
            ] {
                assert_accurate(
                    Cholesky::new().solve(&problem, &y, 12.0),
                    &exact::shifted(&a, l, &y, 12.0),
                    "definite",
                );
                assert_converged(
                    Neumann::relaxed().solve(&problem, &y, 12.0),
                    &exact::shifted(&a, l, &y, 12.0),
                    "series",
                );
                let saddle = exact::shifted(&a, l, &y, -0.5);
                assert_accurate(problem.solve(&y, -0.5), &saddle, "indefinite");
                assert_converged(Minres::new().solve(&problem, &y, -0.5), &saddle, "indefinite");
            }
            assert!(
                Cholesky::new()
                    .solve(&system(sparse), &y, -0.5)
                    .unwrap_err()
                    .to_string()
                    .contains("`Minres`")
            );
        }
        for unsymmetric in &compressed(&b) {
            assert_accurate(
                system(unsymmetric).solve(&y, 9.0),
                &exact::shifted(&b, &identity, &y, 9.0),
                "unsymmetric",
            );
            assert_invalid(Cholesky::new().solve(&system(unsymmetric), &y, 9.0), "a", "not symmetric");
        }
    }
    for_each_element!(check);
}

#[test]
fn views_of_a_part_and_of_the_transpose() {
    let random = &mut Random::new(3);
    let (a, y) = (thinned::<f64>(random, 500, 7), random.vector::<f64>(500));
    let [rows, columns] = compressed(&a);
    let part = ndarray::s![100..480, ..];
    let expected = exact::ridge(&a.slice(part), &y.slice(ndarray::s![100..480]), 0.1);
    for solver in [&Auto::new() as &dyn Solver<_>, &Qr::new()] {
        let targets = y.slice(ndarray::s![100..480]).to_owned();
        assert_accurate(
            solver.factor(&least_squares(rows.slice_outer(100..480)), 0.1).unwrap().solve(&targets),
            &expected,
            "rows",
        );
        assert_accurate(
            solver.factor(&least_squares(&columns), 0.1).unwrap().solve(&y),
            &exact::ridge(&a, &y, 0.1),
            "columns",
        );
    }
    let wide = least_squares(columns.transpose_view()).solve(&a.row(0), 0.1).unwrap();
    assert!(distance(wide.x(), &tikhonov_solve(&a.t(), &a.row(0), 0.1).unwrap()) < 2e-12);
}

#[test]
fn extreme_problems_give_all_digits_or_an_error() {
    let mut answers = 0;
    for seed in seeds() {
        let random = &mut Random::new(seed);
        let (m, n, decades) = (random.index(8), random.index(7), [6.0, 30.0, 120.0][random.index(3)]);
        let a = awkward(random, m.max(1), n.max(1), decades)
            .slice_move(ndarray::s![..m, ..n])
            .mapv(|v| v * f64::from(random.index(3) > 0));
        let (y, lambda) =
            (random.vector::<f64>(m) * magnitude(random, decades), magnitude(random, 2.0 * decades));
        let (h, form) = (a.dot(&a.t()), random.index(2));
        answers += u64::from(assert_accurate_or_refused(
            least_squares(&compressed(&a)[form]).solve(&y, lambda),
            &exact::ridge(&a, &y, lambda),
            seed,
        ));
        if let Ok(solution) = Cholesky::new().solve(&system(&compressed(&h)[form]), &y, lambda) {
            assert_accurate(Ok(solution), &exact::shifted(&h, &Array2::eye(m), &y, lambda), seed);
        }
    }
    assert!(answers > seeds().end * 3 / 4, "{answers}");
}

#[test]
fn ridge_agrees_with_the_dense_fit() {
    let random = &mut Random::new(4);
    for (m, n, mean) in [(40, 7, 0.0), (9, 30, 0.0), (40, 7, 1e3), (40, 7, 1e9), (9, 30, 1e9)] {
        let (mut a, y) = (thinned::<f64>(random, m, n), random.vector::<f64>(m) + 5.0);
        a.column_mut(1).mapv_inplace(|value| value + mean);
        a.column_mut(2).fill(3.0);
        a.column_mut(3).fill(0.0);
        let weights = Array1::from_shape_fn(m, |i| (i % 4) as f64);
        for model in [
            Ridge::new(0.5),
            Ridge::new(0.5).weights(&weights),
            Ridge::new(0.5).weights(&weights).standardize(true),
            Ridge::new(0.5).intercept(false).standardize(true),
            Ridge::new(2.0).penalty(Penalty::difference(1)),
            Ridge::tuned(Criterion::degrees_of_freedom(3.0)).weights(&weights),
        ] {
            let dense = model.fit(&a, &y).unwrap();
            for sparse in &compressed(&a) {
                let (fit, case) = (model.fit(sparse, &y).unwrap(), (m, mean, &model));
                assert!(distance(fit.coefficients(), dense.coefficients()) < 1e-11, "{case:?}");
                assert!(
                    (fit.intercept() - dense.intercept()).abs() < 1e-11 * (1.0 + dense.intercept().abs()),
                    "{case:?}"
                );
                assert!(
                    distance(&fit.predict(sparse).unwrap(), &dense.predict(&a).unwrap()) < 1e-11,
                    "{case:?}"
                );
                assert!(
                    distance(&fit.standard_errors().unwrap(), &dense.standard_errors().unwrap()) < 1e-8,
                    "{case:?}"
                );
                assert_close(fit.r_squared(), dense.r_squared(), 1e-9, case);
            }
        }
    }
}

/// Each row has two entries, near the diagonal.
pub fn banded(random: &mut Random, m: usize, n: usize) -> CsMat<f64> {
    let indices = (0..m).flat_map(|i| [i * (n - 1) / m, i * (n - 1) / m + 1]).collect();
    CsMat::new(
        (m, n),
        (0..=m).map(|i| 2 * i).collect(),
        indices,
        (random.vector::<f64>(2 * m) + 1.0).to_vec(),
    )
}

#[test]
fn ridge_on_data_too_large_to_be_dense() {
    let random = &mut Random::new(5);
    for (m, n) in [(90_000, 50_000), (50_000, 90_000)] {
        let (a, y, w) = (banded(random, m, n), random.vector::<f64>(m) + 3.0, random.vector::<f64>(m).exp());
        let fit = Ridge::new(0.5).weights(&w).fit(&a, &y).unwrap();
        // The gradient vanishes at the minimum.
        let pull = (&y - &(&a * fit.coefficients()) - fit.intercept()) * &w;
        assert!(
            distance(&(&a.transpose_view() * &pull), &(fit.coefficients() * 0.5)) < 1e-11
                && pull.sum().abs() < 1e-11 * norm(&y)
        );
        assert!(distance(&fit.predict(&a).unwrap(), &(&a * fit.coefficients() + fit.intercept())) < 1e-13);
        assert_invalid(fit.standard_errors(), "a", "sparse");
        assert!(fit.summary().unwrap().to_string().contains("undefined"));
        // y is noise, so no model predicts a row much better than the mean does.
        let tuned = Ridge::tuned(Criterion::leave_one_out()).fit(&a, &y).unwrap();
        assert_close(tuned.selection().unwrap().score(), y.var(1.0), 1e-3, "the held-out error");
        assert_invalid(Qr::new().solve(&least_squares(&a), &y, 1.0), "a", "`Lsmr`");
        #[cfg(feature = "serde")]
        assert_eq!(crate::saved::reloaded(&fit).predict(&a).unwrap(), fit.predict(&a).unwrap());
    }
}

#[test]
fn smoothing_holds_its_digits_beyond_the_reach_of_cholesky() {
    let n = 30_000;
    let (identity, x) =
        (CsMat::<f64>::eye(n), Array1::from_shape_fn(n, |i| (1e3 * (i as f64 / 700.0).sin()).round()));
    let smooth = least_squares(&identity).penalty(Penalty::difference(2));
    // x and y are integers, and so exact.
    let targets = |lambda: f64| {
        let mut y = x.clone();
        for i in 0..n - 2 {
            y.slice_mut(ndarray::s![i..i + 3])
                .scaled_add(lambda * (x[i] - 2.0 * x[i + 1] + x[i + 2]), &array![1.0, -2.0, 1.0]);
        }
        y
    };
    for lambda in [1.0, 1e6, 1e14] {
        assert!(distance(smooth.solve(&targets(lambda), lambda).unwrap().x(), &x) <= 1e-12, "{lambda}");
    }
    assert!(suggested_lambda(&Cholesky::new().solve(&smooth, &x, 1e17).unwrap_err()) < 1e16);

    let (short, y, l) = (
        CsMat::<f64>::eye(150),
        x.slice(ndarray::s![..;200]),
        crate::support::statistics::differences(3, 150),
    );
    for lambda in [1e17, 1e23] {
        let found = least_squares(&short).penalty(Penalty::difference(3)).solve(&y, lambda).unwrap();
        assert!(exact::shifted(&Array2::eye(150), &l.t().dot(&l), &y, lambda).error_of(found.x()) <= 1e-12);
    }
}

#[test]
fn a_long_gap_is_bridged() {
    let (identity, y) = (CsMat::<f64>::eye(8000), Array1::from_shape_fn(8000, |i| (i as f64 / 1000.0).sin()));
    let weights = Array1::from_shape_fn(8000, |i| f64::from(!(500..3500).contains(&i)));
    let found =
        least_squares(&identity).weights(&weights).penalty(Penalty::difference(3)).solve(&y, 100.0).unwrap();
    assert!((found.x()[2000] - 0.896342).abs() < 5e-7);
}

#[test]
fn other_calls_read_sparse_data_too() {
    let random = &mut Random::new(6);
    let (a, y) = (thinned::<f64>(random, 30, 5), random.vector::<f64>(30).exp());
    let sparse = &compressed(&a)[1];
    let results = [Operand::from(sparse), Operand::from(&a)].map(|a| {
        let (problem, mut stream) = (least_squares(a.clone()), Accumulator::with_intercept(5));
        stream.push(a.clone(), &y).unwrap();
        [
            LambdaPath::new(&problem, &y)
                .unwrap()
                .scores(Criterion::leave_one_out(), &array![0.1, 9.0])
                .unwrap(),
            Bounded::nonnegative(problem).solve(&y, 0.1).unwrap().into_x(),
            Glm::new(Family::Gamma, 0.1).fit(a, &y).unwrap().coefficients().clone(),
            stream.solve(0.1).unwrap().into_x(),
        ]
    });
    assert!(results[0].iter().zip(&results[1]).all(|(found, dense)| distance(found, dense) < 1e-10));
}

#[test]
fn bad_entries_and_too_much_fill_are_named() {
    for sparse in &compressed(&array![[1.0, 0.0], [0.0, 2.0], [f64::NAN, 0.0]]) {
        let y = Array1::ones(3);
        assert_invalid(least_squares(sparse).solve(&y, 1.0), "a", "row 2, column 0");
        assert_invalid(Lsmr::new().solve(&least_squares(sparse), &y, 1.0), "a", "row 2, column 0");
        assert_invalid(Ridge::new(1.0).fit(sparse, &y), "a", "row 2, column 0");
    }
    let n = 100_000;
    let full_row =
        CsMat::new((n, n), (0..=n).map(|i| n * i.min(1)).collect(), (0..n).collect(), vec![1.0; n]);
    assert_invalid(Cholesky::new().solve(&least_squares(&full_row), &Array1::ones(n), 1.0), "a", "`Lsmr`");
    let solution = least_squares(&full_row).solve(&Array1::ones(n), 1.0).unwrap();
    assert!(distance(solution.x(), &Array1::from_elem(n, 1.0 / (n + 1) as f64)) < 1e-12);
}

#[test]
fn lsmr_on_several_threads_agrees_with_the_direct_solver() {
    let random = &mut Random::new(9);
    let (a, y) = (banded(random, 100_001, 500), random.vector::<f64>(100_001));
    let weights = Array1::from_shape_fn(y.len(), |i| (i % 3) as f64);
    let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
    for a in [a.to_csr(), a.to_csc()] {
        let problem = least_squares(&a).weights(&weights).penalty(Penalty::difference(1));
        let found = pool.install(|| Lsmr::new().tolerance(1e-10).solve(&problem, &y, 2.0)).unwrap();
        assert!(distance(found.x(), problem.solve(&y, 2.0).unwrap().x()) < 1e-10);
    }
}
