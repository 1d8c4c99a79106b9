//! Each remedy that an error names is followed, and then works.

use std::fmt::Debug;

use ndarray::{Array1, Array2, ArrayView1, Axis, array};
use ndarray_tikhonov::*;

use crate::newton::{Smooth, newton};
use crate::support::*;

/// The error of a call.
struct Refusal(Error);

#[track_caller]
fn refusal<T: Debug>(result: Result<T>) -> Refusal {
    Refusal(result.unwrap_err())
}

impl Refusal {
    /// The message has these `words`, and doing what they say gives an answer.
    #[track_caller]
    fn advises<T>(&self, words: &str, followed: Result<T>) -> &Self {
        assert!(self.0.to_string().contains(words), "no {words:?} in: {}", self.0);
        followed.unwrap_or_else(|error| panic!("{}\nwas followed, and then: {error}", self.0));
        self
    }

    #[track_caller]
    fn is_silent_on(&self, words: &str) -> &Self {
        assert!(!self.0.to_string().contains(words), "{}", self.0);
        self
    }

    #[track_caller]
    fn lambda(&self) -> f64 {
        suggested_lambda(&self.0)
    }
}

fn wave(count: usize) -> Array1<f64> {
    Array1::from_shape_fn(count, |i| ((i * i) as f64 + 1.0).sin())
}

/// A well-conditioned matrix and a y that it explains in part.
fn regression() -> (Array2<f64>, Array1<f64>) {
    let a: Array2<f64> = Random::new(1).matrix(30, 4);
    let y = a.dot(&wave(4)) + wave(30);
    (a, y)
}

fn saddle() -> (Array2<f64>, Array1<f64>) {
    (array![[1.0, 3.0], [3.0, 1.0]], array![1.0, 2.0])
}

#[test]
fn a_lambda_that_works() {
    let (a, y) = (array![[0.1, 0.1], [0.7, 0.7], [0.3, 0.3]], array![1.0, 2.0, 3.0]);
    let (problem, square) = (least_squares(&a), array![[1.0, 2.0], [2.0, 4.0]]);
    // Columns that are exactly equal can have exact eigenvectors, and then an answer. These differ by their rounding.
    let tripled = &a * &array![1.0, 3.0];
    let rounded = least_squares(&tripled);
    for (name, solver) in solvers() {
        assert_accurate_or_refused(solver.solve(&problem, &y, 1e-60), &exact::ridge(&a, &y, 1e-60), name);
        let error = refusal(solver.solve(&rounded, &y, 1e-60));
        error.advises("works", solver.solve(&rounded, &y, error.lambda())).is_silent_on("`Auto`");
    }
    for (_, solver) in &solvers()[..4] {
        let error = refusal(solver.solve(&system(&square), &wave(2), 0.0));
        error.advises("works", solver.solve(&system(&square), &wave(2), error.lambda()));
    }
    let error = refusal(Cholesky::new().solve(&problem, &y, 1e-20));
    error.advises("try the `Auto` solver", problem.solve(&y, 1e-20));
    let error = refusal(Ridge::new(1e-60).fit(&a, &y));
    error.advises("works", Ridge::new(error.lambda()).fit(&a, &y));
}

#[test]
fn a_null_vector_that_the_penalty_shares() {
    let (a, y) = (array![[1.0, -1.0], [3.0, -3.0], [2.0, -2.0]], wave(3));
    let [free, penalised] =
        [Penalty::difference(1), Penalty::identity()].map(|p| least_squares(&a).penalty(p));
    let words = "penalise that direction";
    refusal(free.solve(&y, 1.0)).advises(words, penalised.solve(&y, 1.0));
    refusal(LambdaPath::new(&free, &y)).advises(words, LambdaPath::new(&penalised, &y));
    let (square, singular, invertible) = (a.t().dot(&a), Array2::zeros((2, 2)), Array2::eye(2));
    refusal(system(&square).by(&singular).solve(&wave(2), 1.0))
        .advises("check that `l` is invertible", system(&square).by(&invertible).solve(&wave(2), 1.0));
}

#[test]
fn an_intercept_that_free_coefficients_repeat() {
    let (a, y, words) = (Array2::eye(4), array![1.0, 3.0, 2.0, 4.0], "use `.intercept(false)`");

    for ridge in [Ridge::new(1.0), Ridge::tuned(Criterion::gcv())] {
        let ridge = ridge.penalty(Penalty::difference(1));
        refusal(ridge.fit(&a, &y))
            .advises(words, ridge.clone().intercept(false).fit(&a, &y))
            .advises("penalise that direction", ridge.penalty(Penalty::identity()).fit(&a, &y));
    }
    // (I + DᵀD)x = y, in fractions.
    for (order, x) in [(1, array![12.0, 17.0, 18.0, 23.0] / 7.0), (2, array![14.0, 24.0, 31.0, 41.0] / 11.0)]
    {
        let fit = Ridge::new(1.0).penalty(Penalty::difference(order)).intercept(false).fit(&a, &y).unwrap();
        assert!(distance(fit.coefficients(), &x) <= 1e-12);
    }
    let glm = Glm::new(Family::Poisson, 1.0).penalty(Penalty::difference(1));
    refusal(glm.fit(&a, &y)).advises(words, glm.intercept(false).fit(&a, &y));
    let [with, without] = [Accumulator::with_intercept(4), Accumulator::new(4)].map(|mut rows| {
        rows.push(&a, &y).unwrap();
        rows.solve_with(&Penalty::difference(1), 1.0)
    });
    refusal(with).advises("`Accumulator::new`", without);
}

#[test]
fn an_operator_where_entries_are_needed() {
    let ((a, y), words) = (regression(), "pass a dense or sparse matrix");
    let (free, square) = (operator(&a), a.t().dot(&a));
    let (stored, problem) = (least_squares(&a), least_squares(Operand::operator(&free)));
    refusal(Qr::new().solve(&problem, &y, 1.0))
        .advises(words, Qr::new().solve(&stored, &y, 1.0))
        .advises("use the solver `Lsmr`", Lsmr::new().solve(&problem, &y, 1.0));
    let quadratic = problem.clone().penalty(Penalty::quadratic(&square));
    refusal(Qr::new().solve(&quadratic, &y, 1.0))
        .advises("use the solver `ConjugateGradient`", ConjugateGradient::new().solve(&quadratic, &y, 1.0));
    refusal(LambdaPath::new(&problem, &y))
        .advises("`solve_tuned`", problem.solve_tuned(&y, Criterion::gcv()))
        .advises("`Lsmr::select`", Lsmr::new().select(&problem, &y, Criterion::gcv()));
    let free_square = operator(&square);
    let shifted = system(Operand::operator(&free_square));
    refusal(Lu::new().solve(&shifted, &wave(4), 1.0))
        .advises("`ConjugateGradient`", ConjugateGradient::new().solve(&shifted, &wave(4), 1.0))
        .advises("`Minres`", Minres::new().solve(&shifted, &wave(4), 1.0));

    let glm = Glm::new(Family::Gaussian, 1.0);
    refusal(glm.fit(Operand::operator(&free), &y)).advises(words, glm.fit(&a, &y)).is_silent_on("Lsmr");
}

#[test]
fn a_projection_that_needs_more_steps() {
    let a: Array2<f64> = Random::new(2).conditioned(60, 40, 100.0);
    let (problem, y) = (least_squares(&a), a.dot(&wave(40)) + wave(60) * 1e-3);
    let select = |steps| Lsmr::new().max_iterations(steps).select(&problem, &y, Criterion::gcv());
    refusal(select(3))
        .advises("raise `max_iterations`", select(2000))
        .advises("give λ", Lsmr::new().solve(&problem, &y, 1.0));
    refusal(Lsmr::new().select(&problem, &y, Criterion::leave_one_out()))
        .advises("use GCV", select(2000))
        .advises("REML", Lsmr::new().select(&problem, &y, Criterion::reml()));
}

#[test]
fn too_many_unknowns_for_a_dense_method() {
    let n = 20_001;
    let (a, y) = (Array2::from_shape_fn((2, n), |(i, j)| ((i + 1) as f64 * j as f64).sin()), wave(2));
    let (diagonal, few) = (Array1::from_shape_fn(n, |j| f64::from(j > 0)), a.slice(ndarray::s![.., ..50]));
    let problem = least_squares(&a).penalty(Penalty::diagonal(&diagonal));
    refusal(Qr::new().solve(&problem.clone().penalty(Penalty::difference(1)), &y, 1.0))
        .advises("use fewer unknowns", Qr::new().solve(&least_squares(few), &y, 1.0));
    refusal(Qr::new().solve(&problem, &y, 1.0)).advises("`Lsmr`", Lsmr::new().solve(&problem, &y, 1.0));
    // The free column is zero.
    refusal(Bounded::nonnegative(problem).solve(&y, 1.0))
        .advises("penalise that direction", Bounded::nonnegative(least_squares(&a)).solve(&y, 1.0));
}

#[cfg(feature = "sparse")]
#[test]
fn sparse_problems_past_a_limit() {
    use sprs::CsMat;

    let n = 100_000;
    let full_row =
        CsMat::new((n, n), (0..=n).map(|i| n * i.min(1)).collect(), (0..n).collect(), vec![1.0; n]);
    let (problem, y) = (least_squares(&full_row), Array1::ones(n));
    refusal(Cholesky::new().solve(&problem, &y, 1.0)).advises("`Lsmr`", Lsmr::new().solve(&problem, &y, 1.0));

    let (mut a, y) = (CsMat::<f64>::eye(n), wave(n));
    a.insert(7, 7, -3.0);
    refusal(Cholesky::new().solve(&system(&a), &y, 1.0))
        .advises("`Minres`", Minres::new().solve(&system(&a), &y, 1.0))
        .advises("a larger λ", Cholesky::new().solve(&system(&a), &y, 4.0));

    let (a, y) = (crate::sparse::banded(&mut Random::new(1), 2600, 1300), wave(2600));
    let errors = |a: Operand<f64>| Ridge::new(1.0).fit(a, &y)?.standard_errors();
    refusal(errors((&a).into())).advises("fit a dense copy", errors((&a.to_dense()).into()));
}

#[test]
fn a_matrix_that_is_not_positive_definite() {
    let (a, y) = saddle();
    let (problem, free) = (system(&a), operator(&a));
    let solve = |solver: &dyn Solver<_>, lambda| solver.factor(&problem, lambda)?.solve(&y);
    refusal(solve(&Cholesky::new(), 0.5))
        .advises("`Lu`", solve(&Lu::new(), 0.5))
        .advises("`Auto`", solve(&Auto::new(), 0.5))
        .advises("a larger λ", solve(&Cholesky::new(), 3.0));
    refusal(solve(&ConjugateGradient::new(), 0.5))
        .advises("`Minres`", solve(&Minres::new(), 0.5))
        .advises("another λ", solve(&ConjugateGradient::new(), 3.0));
    refusal(solve(&Minres::new(), 2.0)).advises("λ", solve(&Minres::new(), 3.0));
    let error = refusal(solve(&Neumann::relaxed(), 0.5));
    error
        .advises("λ > 2.0", solve(&Neumann::relaxed(), 2.001))
        .advises("λ", solve(&Neumann::relaxed(), error.lambda()))
        .advises("`Lu`", solve(&Lu::new(), 0.5));
    let unstored = system(Operand::operator(&free));
    refusal(Neumann::relaxed().solve(&unstored, &y, 0.5))
        .advises("a larger one", Neumann::relaxed().solve(&unstored, &y, 3.0))
        .advises("`Minres`", Minres::new().solve(&unstored, &y, 0.5));
    refusal(LambdaPath::new(&problem, &y)).advises("solve at one λ", problem.solve(&y, 0.5));

    let identity = Array2::eye(2);
    let by_saddle = system(&identity).by(&a);
    refusal(EigenShift::new().solve(&by_saddle, &y, 1.0))
        .advises("`Lu`", Lu::new().solve(&by_saddle, &y, 1.0))
        .advises("`Auto`", by_saddle.solve(&y, 1.0));
}

#[test]
fn an_indefinite_penalty() {
    let ((m, y), a) = (saddle(), Array2::eye(2));
    let problem = least_squares(&a).penalty(Penalty::quadratic(&m));
    refusal(problem.solve(&y, 1.0))
        .advises("a smaller λ", problem.solve(&y, 0.1))
        .advises("a semidefinite M", problem.clone().penalty(Penalty::quadratic(&a)).solve(&y, 1.0));
    refusal(Qr::new().solve(&problem, &y, 0.1))
        .advises("`Cholesky`", Cholesky::new().solve(&problem, &y, 0.1))
        .advises("`Auto`", problem.solve(&y, 0.1));
    refusal(LambdaPath::new(&problem, &y)).advises("solve at one λ", problem.solve(&y, 0.1));
}

#[test]
fn a_matrix_of_the_wrong_kind() {
    let (a, y, identity) = (array![[2.0, 1.0], [0.0, 3.0]], wave(2), Array2::eye(2));
    refusal(Cholesky::new().solve(&system(&a), &y, 1.0))
        .advises("`Lu`", Lu::new().solve(&system(&a), &y, 1.0))
        .advises("`Auto`", system(&a).solve(&y, 1.0));
    let sum = &a + &identity;
    refusal(Minres::new().solve(&system(&a), &y, 1.0))
        .advises("`Lu`", Lu::new().solve(&system(&a), &y, 1.0))
        .advises("`Lsmr` on A + λL", Lsmr::new().solve(&least_squares(&sum), &y, 0.0));
    let [square, root, definite] =
        [Penalty::quadratic(&a), Penalty::norm_of(&a), Penalty::quadratic(&identity)]
            .map(|penalty| least_squares(&identity).penalty(penalty));
    refusal(square.solve(&y, 1.0)).advises("`Penalty::norm_of`", root.solve(&y, 1.0));
    refusal(Lsmr::new().solve(&definite, &y, 1.0))
        .advises("`Penalty::norm_of`", Lsmr::new().solve(&root, &y, 1.0))
        .advises("`ConjugateGradient`", ConjugateGradient::new().solve(&definite, &y, 1.0));
    let (tall, y) = regression();
    refusal(shifted_solve(&tall, &y, 1.0)).advises("`tikhonov_solve`", tikhonov_solve(&tall, &y, 1.0));
    refusal(tikhonov_solve(&tall, &y.view().insert_axis(Axis(1)).insert_axis(Axis(2)), 1.0))
        .advises("pass a vector", tikhonov_solve(&tall, &y, 1.0));
}

#[test]
fn a_series_that_diverges() {
    let (a, y) = (array![[2.0, 1.0], [1.0, 2.0]], wave(2));
    let (free, series, relaxed) = (operator(&a), Neumann::perturbation(), Neumann::relaxed());
    let (stored, unstored) = (system(&a), system(Operand::operator(&free)));
    let error = refusal(series.solve(&stored, &y, 1.0));
    error
        .advises("|λ| > 3.0", series.solve(&stored, &y, 3.01))
        .advises("such a λ", series.solve(&stored, &y, error.lambda()))
        .advises("`Neumann::relaxed`", relaxed.solve(&stored, &y, 1.0))
        .advises("`Auto`", stored.solve(&y, 1.0));
    refusal(series.solve(&unstored, &y, 1.0))
        .advises("such a λ", series.solve(&unstored, &y, 4.0))
        .advises("`Neumann::relaxed`", relaxed.solve(&unstored, &y, 1.0));
    refusal(series.solve(&unstored, &y, 0.0))
        .advises("`Neumann::relaxed`", relaxed.solve(&unstored, &y, 0.0));
    for a in [(&a).into(), Operand::operator(&free)] {
        let smooth = least_squares(a).penalty(Penalty::difference(1));
        refusal(series.solve(&smooth, &y, 1.0))
            .advises("`Neumann::relaxed`", relaxed.solve(&smooth, &y, 1.0));
    }
    let (by_operator, inverse) =
        (stored.by(Operand::operator(&free)), array![[2.0, -1.0], [-1.0, 2.0]] / 30.0);
    refusal(series.solve(&by_operator, &y, 10.0))
        .advises("`Neumann::relaxed`", relaxed.solve(&by_operator, &y, 10.0))
        .advises("`preconditioner`", series.preconditioner(&inverse).solve(&by_operator, &y, 10.0));
}

#[test]
fn an_iteration_that_does_not_converge() {
    let a: Array2<f64> = Random::new(3).conditioned(60, 40, 10.0);
    let (problem, y, few) = (least_squares(&a), wave(60), Lsmr::new().max_iterations(25));
    let inverse = shifted_solve(&a.t().dot(&a), &Array2::eye(40), 1e-3).unwrap();
    let inverse = (&inverse + &inverse.t()) / 2.0;
    refusal(few.solve(&problem, &y, 1e-3))
        .advises("raise `max_iterations`", few.clone().max_iterations(500).solve(&problem, &y, 1e-3))
        .advises("`tolerance`", few.clone().tolerance(0.5).solve(&problem, &y, 1e-3))
        .advises("or λ", few.solve(&problem, &y, 10.0))
        .advises("add a `preconditioner`", few.clone().preconditioner(&inverse).solve(&problem, &y, 1e-3));

    let a: Array2<f64> = Random::new(3).conditioned(60, 6, 1e12);
    let solve = |lambda| ConjugateGradient::new().solve(&least_squares(&a), &y, lambda);
    refusal(solve(1e-30)).advises("λ", solve(1e-3));
    let (a, y) = (array![[1.0, 1.0, 0.0], [0.0, 1.0, 1.0]], wave(2));
    let solve = |lambda| Lsmr::new().solve(&least_squares(&a).penalty(Penalty::difference(1)), &y, lambda);
    refusal(solve(0.0)).advises("use λ > 0", solve(1e-3));
}

#[test]
fn statistics_that_the_data_does_not_give() {
    let (a, y) = regression();
    let errors = |rows: usize, lambda| {
        Ridge::new(lambda)
            .fit(a.slice(ndarray::s![..rows, ..]), &y.slice(ndarray::s![..rows]))?
            .standard_errors()
    };
    refusal(errors(5, 0.0))
        .advises("add rows", errors(6, 0.0))
        .advises("fewer degrees of freedom", errors(5, 0.1));

    let mut rows = Accumulator::new(4);
    rows.push(&a, &y).unwrap();
    refusal(rows.select(Criterion::leave_one_out()))
        .advises("GCV", rows.select(Criterion::gcv()))
        .advises("REML", rows.select(Criterion::reml()));
    let (kernel, l) = (a.dot(&a.t()), Array2::eye(30) + 0.1);
    let [coupled, plain] =
        [system(&kernel).by(&l), system(&kernel)].map(|p| LambdaPath::new(&p, &y).unwrap());
    refusal(coupled.select(Criterion::leave_one_out()))
        .advises("GCV", coupled.select(Criterion::gcv()))
        .advises("REML", coupled.select(Criterion::reml()))
        .advises("leave L the identity", plain.select(Criterion::leave_one_out()));

    let wide: Array2<f64> = Random::new(4).conditioned(30, 600, 1e14);
    let path = LambdaPath::new(&least_squares(&wide), &y).unwrap();
    refusal(path.degrees_of_freedom(1e-26)).advises("use a larger λ", path.degrees_of_freedom(1e-10));
    let interval = |lambda| {
        Ridge::new(lambda).fit(&(&a * &array![1.0, 1.0, 1.0, 0.0]), &y)?.prediction_intervals(&a, 0.9)
    };
    refusal(interval(0.0)).advises("fit with λ > 0", interval(1.0));
    let mut rows = Accumulator::new(2);
    rows.push(&array![[0.1, 0.1], [0.7, 0.7], [0.3, 0.3]], &wave(3)).unwrap();
    refusal(rows.solve(1e-20)).advises("use a larger λ", rows.solve(1e-6));
}

#[test]
fn a_glm_with_no_optimum() {
    let (a, y) = (array![[-2.0], [-1.0], [1.0], [2.0]], array![0.0, 0.0, 1.0, 1.0]);
    let (model, free) = (Glm::new(Family::Binomial, 1.0), array![0.0]);
    refusal(Glm::new(Family::Binomial, 0.0).fit(&a, &y)).advises("use λ > 0", model.fit(&a, &y));
    refusal(model.clone().penalty(Penalty::diagonal(&free)).fit(&a, &y))
        .advises("penalise those coefficients", model.fit(&a, &y));
    refusal(model.fit(&a, &Array1::ones(4)))
        .advises("add other responses", model.fit(&a, &y))
        .advises("`intercept(false)`", model.clone().intercept(false).fit(&a, &Array1::ones(4)));
    let limited = |lambda, steps| Glm::new(Family::Binomial, lambda).max_iterations(steps).fit(&a, &y);
    refusal(limited(1e-6, 2))
        .advises("raise λ", limited(1e3, 2))
        .advises("`max_iterations`", limited(1e-6, 50));
    let offset = wave(4);
    let fit = model.offset(&offset).fit(&a, &y).unwrap();
    refusal(fit.predict(&a)).advises("call `predict_with_offset`", fit.predict_with_offset(&a, &offset));
}

#[test]
fn a_cost_with_no_minimum() {
    let dome = Smooth(|x: &Array1<f64>| (-x.dot(x), -2.0 * x, -2.0 * Array2::eye(1)));
    let start = array![1.0];
    refusal(newton(1.0).minimize(&dome, &start)).advises("λ", newton(3.0).minimize(&dome, &start));
    let log = Smooth(|x: &Array1<f64>| (x[0] - x[0].ln(), 1.0 - x.recip(), array![[x[0].powi(-2)]]));
    let from =
        |start: f64, steps| newton(0.0).max_iterations(steps).minimize(&log, &ArrayView1::from(&[start]));
    refusal(from(-1.0, 100)).advises("choose one where it is finite", from(2.0, 100));
    refusal(from(1e-3, 2)).advises("`max_iterations`", from(1e-3, 100));
}

#[test]
fn numbers_past_the_range_of_their_type() {
    let (a, y) = regression();
    refusal(tikhonov_solve(&(&a * 1e-200), &(&y * 1e200), 0.0))
        .advises("rescale the data", tikhonov_solve(&a, &(&y * 1e200), 0.0));
    refusal(tikhonov_auto(&(&a * 1e200), &y)).advises("rescale `a`", tikhonov_auto(&a, &y));
}
