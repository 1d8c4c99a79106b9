//! What a path says at each λ, against exact arithmetic.

use ndarray::{Array1, Array2, Axis, array, stack};
use ndarray_tikhonov::{Criterion, ErrorKind, LambdaPath, LeastSquares, Penalty, tikhonov_auto};

use crate::extremes::{awkward, magnitude, seeds};
use crate::penalties::{Owned, for_each_problem, minimiser};
use crate::support::*;

pub fn weights_of<T: Element>(problem: &LeastSquares<T>) -> Array1<f64> {
    problem.get_weights().map_or(Array1::ones(problem.matrix().shape().0), |w| w.mapv(|w| w.widen().re))
}

/// y − Ax, without weights.
pub fn residual<T: Element>(
    problem: &LeastSquares<T>,
    y: &Array1<T>,
    x: &Exact,
) -> Array1<num_complex::Complex64> {
    Exact::column(y).plus(-1.0, &Exact::new(&problem.matrix().as_dense().unwrap()).dot(x)).rounded()
}

/// I − H, where H maps y to the fitted values.
pub fn annihilator<T: Element>(
    problem: &LeastSquares<T>,
    penalty: &Owned<T>,
    lambda: f64,
) -> Array2<num_complex::Complex64> {
    let (a, (m, n), w) =
        (Exact::new(&problem.matrix().as_dense().unwrap()), problem.matrix().shape(), weights_of(problem));
    let weighted = a.scaled(|i| w[i]).adjoint();
    let gain = weighted.dot(&a).plus(1.0, &exact::shift(penalty.exact(n), lambda)).solve(&weighted);
    Exact::identity(m).plus(-1.0, &a.dot(&gain)).to_matrix()
}

#[test]
fn solutions_norms_and_degrees_of_freedom() {
    fn check<T: Element>() {
        let random = &mut Random::new(1);
        for (m, n) in [(11, 5), (5, 5), (5, 7)] {
            let (a, y) = (random.conditioned::<T>(m, n, 100.0), random.vector::<T>(m));
            for_each_problem(random, &a, |problem, penalty, case| {
                let (path, lambda, case) = (LambdaPath::new(problem, &y).unwrap(), 0.03, (m, n, case));
                let x = minimiser(problem, penalty, &y, lambda);
                let solution = assert_accurate(path.solve(lambda), &x, case);
                let r = residual(problem, &y, &x).mapv(|r| r.norm_sqr()).dot(&weights_of(problem)).sqrt();
                assert_close(path.residual_norm(lambda).unwrap(), r, 1e-9, case);
                assert_close(solution.residual_norm(), r, 1e-9, case);
                let moved =
                    problem.get_prior().map_or(x.clone(), |prior| x.plus(-1.0, &Exact::column(&prior)));
                let size = moved.adjoint().dot(&penalty.exact(n)).dot(&moved).rounded()[0].re.sqrt();
                assert_close(path.penalty_norm(lambda).unwrap(), size, 1e-9, case);
                let trace = m as f64 - annihilator(problem, penalty, lambda).diag().sum().re;
                assert_close(path.degrees_of_freedom(lambda).unwrap(), trace, 1e-9, case);
            });
        }
    }
    for_each_element!(check);
}

#[test]
fn twelve_digits_at_every_condition_number() {
    let random = &mut Random::new(2);
    for (m, n) in [(40, 12), (12, 12), (12, 30)] {
        for condition in [1.0, 1e3, 1e7, 1e13] {
            let a = random.conditioned::<f64>(m, n, condition);
            let spanning = random.matrix::<f64>(m, n) * random::falling(n, condition);
            for a in [a, spanning] {
                let y = random.vector(m);
                let path = LambdaPath::new(&least_squares(&a), &y).unwrap();
                for lambda in [0.0, condition.powi(-2), 1.0 / condition, 1e9] {
                    assert_accurate(
                        path.solve(lambda),
                        &exact::ridge(&a, &y, lambda),
                        (m, n, condition, lambda),
                    );
                }
            }
        }
    }
}

#[test]
fn modes_of_a_known_matrix() {
    let a = array![[0.0, 0.5, 0.0], [3.0, 0.0, 0.0], [0.0, 0.0, 2.0], [0.0, 0.0, 0.0]];
    let y = array![-1.0, 4.0, 7.0, 9.0];
    let path = LambdaPath::new(&least_squares(&a), &y).unwrap();
    assert!(distance(&path.singular_values(), &array![3.0, 2.0, 0.5]) < 1e-15);
    assert!(distance(&path.picard_coefficients(), &array![4.0, 7.0, 1.0]) < 1e-15);
    assert!(distance(&path.filter_factors(1.0).unwrap(), &array![0.9, 0.8, 0.2]) < 1e-15);
    let d = array![9.0, 0.0, 1.0];
    let path = LambdaPath::new(&least_squares(&a).penalty(Penalty::diagonal(&d)), &y).unwrap();
    assert_eq!(path.singular_values()[0], f64::INFINITY);
    assert!(distance(&path.filter_factors(1.0).unwrap(), &array![1.0, 0.8, 0.5]) < 1e-15);
}

#[test]
fn many_right_hand_sides_share_their_scores() {
    let random = &mut Random::new(3);
    for (m, n) in [(20, 5), (6, 9)] {
        let (a, first, second) =
            (random.matrix::<f64>(m, n), random.vector(m), random.vector::<f64>(m) * 30.0);
        let (problem, both, grid) = (least_squares(&a), stack![Axis(1), first, second], array![0.1, 10.0]);
        let path = LambdaPath::new(&problem, &both).unwrap();
        let x = path.solve(0.1).unwrap().into_x();
        assert!(exact::ridge(&a, &second, 0.1).error_of(&x.column(1)) < 1e-12);
        for criterion in
            [Criterion::gcv(), Criterion::reml(), Criterion::leave_one_out(), Criterion::k_fold(3)]
        {
            let alone = |y| LambdaPath::new(&problem, y).unwrap().scores(criterion.clone(), &grid).unwrap();
            let mean = (alone(&first) + alone(&second)) / 2.0;
            assert!(distance(&path.scores(criterion, &grid).unwrap(), &mean) < 1e-12);
        }
    }
}

#[test]
fn kernel_ridge_with_eigenvalues_below_zero() {
    let (random, n) = (&mut Random::new(4), 24);
    let t = Array1::<f64>::linspace(0.0, 1.0, n);
    let kernel = Array2::from_shape_fn((n, n), |(i, j)| (-(t[i] - t[j]).powi(2)).exp());
    assert!(ndarray_tikhonov::Spectrum::new(&kernel).unwrap().eigenvalues()[0] < 0.0);
    let y = (&t * 5.0).sin() + random.vector::<f64>(n) * 0.05;
    let path = LambdaPath::new(&system(&kernel), &y).unwrap();
    let lambda = path.select(Criterion::leave_one_out()).unwrap().lambda();
    assert_accurate(path.solve(lambda), &exact::shifted(&kernel, &Array2::eye(n), &y, lambda), lambda);
    let refit = |out: usize| {
        let kept: Vec<_> = (0..n).filter(|&i| i != out).collect();
        let columns = kernel.select(Axis(1), &kept);
        let x = exact::shifted(
            &columns.select(Axis(0), &kept),
            &Array2::eye(n - 1),
            &y.select(Axis(0), &kept),
            lambda,
        );
        (y[out] - Exact::new(&columns).dot(&x).rounded()[out].re).powi(2)
    };
    let score = path.scores(Criterion::leave_one_out(), &array![lambda]).unwrap()[0];
    assert_close(score, (0..n).map(refit).sum::<f64>() / n as f64, 1e-7, lambda);

    let l = random.hermitian::<f64>(&random::falling(n, 10.0)) * 8.0;
    let path = LambdaPath::new(&system(&kernel).by(&l), &y).unwrap();
    let x = exact::shifted(&kernel, &l, &y, 0.01);
    assert_accurate(path.solve(0.01), &x, "with L");
    let form = |matrix| x.adjoint().dot(&Exact::new(matrix)).dot(&x).rounded()[0].re.sqrt();
    assert_close(path.penalty_norm(0.01).unwrap(), form(&kernel), 1e-9, "penalty");
    assert_close(path.residual_norm(0.01).unwrap(), 0.01 * form(&l), 1e-9, "residual");
}

#[test]
fn bad_input_is_named() {
    let (a, y) = (array![[1.0, 2.0], [3.0, 4.0], [5.0, 7.0]], array![1.0, 2.0, 4.0]);
    let path = LambdaPath::new(&least_squares(&a), &y).unwrap();
    assert_invalid(path.solve(-1.0), "lambda", "-1");
    assert_invalid(path.residual_norm(f64::NAN), "lambda", "NaN");
    assert_invalid(path.scores(Criterion::gcv(), &array![1.0, -2.0]), "lambdas", "index 1");
    for (criterion, words) in [
        (Criterion::robust_gcv(0.0), "γ"),
        (Criterion::discrepancy(f64::NAN), "NaN"),
        (Criterion::degrees_of_freedom(-1.0), "-1"),
        (Criterion::k_fold(1), "2 folds"),
        (Criterion::k_fold(4), "3 rows"),
        (Criterion::grouped([0, 1]), "2 group labels"),
        (Criterion::grouped([7, 7, 7]), "2 folds"),
        (Criterion::gcv().one_standard_error(), "folds"),
    ] {
        assert_invalid(path.select(criterion), "criterion", words);
    }
    assert_invalid(tikhonov_auto(&a, &array![1.0, f64::NAN, 0.0]), "y", "index 1");
    assert_invalid(tikhonov_auto(&array![[f64::INFINITY]], &array![1.0]), "a", "row 0");
    assert_eq!(
        tikhonov_auto(&Array2::<f64>::zeros((0, 2)), &Array1::zeros(0)).unwrap().x(),
        array![0.0, 0.0]
    );
    let (saddle, y) = (array![[1.0, 0.0], [0.0, -1.0]], array![1.0, 1.0]);
    let error = LambdaPath::new(&system(&saddle), &y).unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::NotPositiveDefinite { .. }), "{error}");
}

#[test]
fn extreme_problems_give_an_exact_answer_or_an_error() {
    let mut answers = 0;
    for seed in seeds() {
        let random = &mut Random::new(seed);
        let (m, n, decades) = (1 + random.index(9), 3 + random.index(3), [6.0, 30.0, 120.0][random.index(3)]);
        let (a, y) = (awkward(random, m, n, decades), awkward(random, m, 1, decades).column(0).to_owned());
        let weights = awkward(random, m, 1, decades / 2.0).column(0).abs();
        let penalty = Owned::<f64>::all(random, n).swap_remove(random.index(20).saturating_sub(9));
        let problem = least_squares(&a).penalty(penalty.borrow());
        let problem = if random.index(3) == 0 { problem.weights(&weights) } else { problem };
        let Ok(path) = LambdaPath::new(&problem, &y) else { continue };
        let rule = crate::criteria::all(norm(&y) / 3.0).swap_remove(random.index(10));
        let any = magnitude(random, 2.0 * decades);
        assert!(
            !path.scores(rule.clone(), &array![0.0, any]).iter().flatten().any(|score| score.is_nan()),
            "{seed}"
        );
        assert!(path.residual_norm(any).unwrap() >= 0.0 && path.penalty_norm(any).unwrap() >= 0.0, "{seed}");
        for lambda in path.select(rule).iter().map(|selection| selection.lambda()).chain([any]) {
            let Ok(solution) = path.solve(lambda) else { continue };
            if norm(solution.x()) > 1e-290 {
                assert_accurate(Ok(solution), &minimiser(&problem, &penalty, &y, lambda), (seed, lambda));
            }
            answers += 1;
        }
    }
    assert!(answers > seeds().end * 5 / 4, "{answers}");
}
