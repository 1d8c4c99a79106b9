//! Which step the plan ends with, and that every other step that applies gives the same answer.

use std::collections::BTreeSet;

use ndarray::{Ix1, array};
use num_complex::Complex64;

use super::driver::{Driver, Output};
use super::steps::Algorithm::{self, *};
use super::steps::{DENSE, FILLING, Request, SPECIAL, Step, Usage, plan};
use crate::Operand;
use crate::direct::DenseSeries;
use crate::penalty::Penalty;
use crate::prelude::*;
use crate::problem::{LeastSquares, Purpose, RealProblem, Sealed, Shifted};
use crate::solution::Solution;
use crate::tests::Element;
use crate::tests::exact::{self, Exact};

fn waves(m: usize) -> Array1<f64> {
    Array1::from_shape_fn(m, |i| (i as f64).cos())
}

fn hilbert(m: usize, n: usize) -> Array2<f64> {
    Array2::from_shape_fn((m, n), |(i, j)| 1.0 / (i + j + 1) as f64)
}

fn tridiagonal(n: usize, [below, on, above]: [f64; 3]) -> Array2<f64> {
    Array2::from_shape_fn((n, n), |(i, j)| match j as isize - i as isize {
        -1 => below,
        0 => on,
        1 => above,
        _ => 0.0,
    })
}

/// Wilkinson's matrix, whose last column doubles at each step of elimination.
fn growing(n: usize) -> Array2<f64> {
    Array2::from_shape_fn((n, n), |(i, j)| f64::from(i == j || j == n - 1) - f64::from(i > j))
}

/// Forces steps, and notes which have answered.
#[derive(Default)]
struct Trials {
    answered: BTreeSet<String>,
}

impl Trials {
    /// A step may decline. One that answers must have the promised accuracy, and `Auto` must answer.
    fn force<T: Element>(&mut self, problem: RealProblem<'_>, y: &Array1<T>, lambda: f64, expected: &Exact) {
        let y = problem.targets(Matrix::vectors(y.view().insert_axis(Axis(1)))).unwrap();
        let new_driver = |request| Driver::new(problem, request, None, Purpose::Solve).unwrap();
        let automatic = new_driver(Request::Auto);
        let check = |answer: crate::solution::Answer, name: &str| {
            let solution: Solution<T, Ix1> = answer.typed().unwrap().shaped(1).unwrap();
            let error = expected.error_of(solution.x());
            let shape = (problem.a().nrows(), problem.a().ncols());
            assert!(error <= automatic.tolerance, "{name} errs by {error:e} on {shape:?} at λ = {lambda:e}");
        };
        check(automatic.solve_for(&y, None, lambda, Output::X, true).unwrap(), "Auto");

        let named = [Svd, EigenShift, Series(DenseSeries { relaxed: true, terms: None })];
        let job = automatic.job(lambda, Usage::Once);
        let algorithms = SPECIAL.into_iter().chain(FILLING).chain(DENSE).chain(named);
        for algorithm in algorithms.filter(|algorithm| algorithm.applies(&job)) {
            let has_dual = Request::Auto.is_dual(&problem);
            for is_dual in BTreeSet::from([has_dual, has_dual && lambda == 0.0]) {
                let driver = new_driver(Request::Only(algorithm));
                driver.first_pass(Some(&y)).unwrap();
                let step = Step { algorithm, is_dual };
                let factored = driver.any_factor(step, lambda, Usage::Once, Some(&y)).ok().flatten();
                if let Some(answer) =
                    factored.and_then(|factored| driver.answer(&factored, lambda, &y, None, Output::X))
                {
                    check(answer, &format!("{step:?}"));
                    self.answered.insert(format!("{algorithm:?}"));
                }
            }
        }
    }

    /// Runs `job` on `a` as a dense and as a sparse matrix.
    fn in_each_storage<T: Element>(&mut self, a: &Array2<T>, job: impl Fn(&mut Self, Operand<'_, T>)) {
        job(self, a.into());
        #[cfg(feature = "sparse")]
        {
            let mut entries = sprs::TriMat::new(a.dim());
            for ((i, j), &entry) in a.indexed_iter().filter(|(_, entry)| !entry.is_zero()) {
                entries.add_triplet(i, j, entry);
            }
            job(self, (&entries.to_csr::<usize>()).into());
        }
    }

    fn ridge<T: Element>(&mut self, a: &Array2<T>, y: &Array1<T>, lambda: f64) {
        let expected = exact::ridge(a, y, lambda);
        self.in_each_storage(a, |trials, a| trials.force(LeastSquares::new(a).real(), y, lambda, &expected));
    }

    /// With uneven weights. `root` is the matrix whose norm is the `penalty`.
    fn penalized(&mut self, a: &Array2<f64>, penalty: Penalty<'_, f64>, root: &Array2<f64>, lambda: f64) {
        let y = waves(a.nrows());
        let weights = Array1::from_shape_fn(a.nrows(), |i| 10.0_f64.powi(i as i32 % 5 - 2));
        let weighted = Exact::new(a).scaled(|i| weights[i]).adjoint();
        let root = Exact::new(root);
        let normal = weighted.dot(&Exact::new(a)).plus(lambda, &root.adjoint().dot(&root));
        let expected = normal.solve(&weighted.dot(&Exact::column(&y)));
        self.in_each_storage(a, |trials, a| {
            let problem = LeastSquares::new(a).weights(&weights).penalty(penalty.clone());
            trials.force(problem.real(), &y, lambda, &expected);
        });
    }

    fn shifted<T: Element>(&mut self, a: &Array2<T>, y: &Array1<T>, lambda: f64) {
        let expected = exact::shifted(a, &Array2::eye(a.nrows()), y, lambda);
        self.in_each_storage(a, |trials, a| trials.force(Shifted::new(a).real(), y, lambda, &expected));
    }

    /// So that a step cannot pass by declining everything.
    #[track_caller]
    fn assert_answered(&self, dense: &[Algorithm], sparse: &[Algorithm]) {
        let sparse = if cfg!(feature = "sparse") { sparse } else { &[] };
        for algorithm in dense.iter().chain(sparse) {
            assert!(self.answered.contains(&format!("{algorithm:?}")), "{algorithm:?} never answered");
        }
    }
}

#[test]
fn every_step_gives_the_exact_least_squares_solution() {
    let mut trials = Trials::default();
    let graded =
        |m, n| random_columns(m, n) * Array1::from_shape_fn(n, |j| 10.0_f64.powi(3 * (j as i32 % 6) - 8));
    let mut dependent = random_columns(30, 12);
    let doubled = &dependent.column(0) * 2.0;
    dependent.column_mut(5).assign(&doubled);
    for (a, lambdas) in [
        (random_columns(30, 12), &[0.0, 1e-8, 1.0, 1e12][..]),
        (random_columns(12, 30), &[0.0, 1e-8, 1.0, 1e12]),
        (random_columns(30, 12) + 1e4, &[0.0, 1.0]),
        (hilbert(14, 8), &[0.0, 1e-20, 1e-12, 1e-4]),
        (hilbert(8, 14), &[0.0, 1e-20, 1e-12, 1e-4]),
        (graded(30, 12), &[0.0, 1e-10, 1.0]),
        (graded(12, 30), &[1e-4, 1.0]),
        (dependent.t().to_owned(), &[0.0, 1e-12]),
        (dependent, &[0.0, 1e-12]),
        (tridiagonal(40, [-1.0, 2.0, -1.0]), &[0.0, 1e-12, 1.0]),
    ] {
        let y = waves(a.nrows());
        let complex = |value: f64| Complex64::new(value, value * value.sin());
        for &lambda in lambdas {
            trials.ridge(&a, &y, lambda);
        }
        let lambda = lambdas[lambdas.len() - 1];
        trials.ridge(&a.mapv(|entry| entry as f32), &y.mapv(|entry| entry as f32), lambda);
        trials.ridge(&a.mapv(complex), &y.mapv(complex), lambda);
    }
    trials.ridge(&tridiagonal(128, [0.1, 2.0, -0.1]), &waves(128), 1.0);
    for a in
        [random_columns(30, 12), random_columns(12, 30), hilbert(8, 14), tridiagonal(20, [1.0, 2.0, 1.0])]
    {
        let n = a.ncols();
        let differences = tridiagonal(n, [1.0, -2.0, 1.0]).slice_move(s![1..n - 1, ..]);
        let roots = Array1::from_shape_fn(n, |j| j.min(4) as f64);
        let diagonal = roots.pow2();
        for lambda in [1e-10, 1.0, 1e10] {
            trials.penalized(&a, Penalty::difference(2), &differences, lambda);
            trials.penalized(&a, Penalty::diagonal(&diagonal), &Array2::from_diag(&roots), lambda);
        }
    }
    trials.assert_answered(
        &[SmallCholesky, SingleGram, SingleCholesky, DualModes, WideModes, Iteration, Svd, EigenShift],
        &[BandedQr, BriefIteration, ThinCholesky, SparseCholesky],
    );
    trials.assert_answered(&DENSE, &[]);
}

#[test]
fn every_step_gives_the_exact_solution_of_a_shifted_system() {
    let mut trials = Trials::default();
    let laplacian = tridiagonal(30, [-1.0, 2.0, -1.0]);
    let least_eigenvalue = 2.0 - 2.0 * (std::f64::consts::PI / 31.0).cos();
    let units = Array1::from_shape_fn(30, |j| 10.0_f64.powi(4 * (j as i32 % 5) - 8));
    let mut nearly_singular = random_columns(20, 20);
    let nearly_first = &nearly_singular.row(0) + &nearly_singular.row(1) * 1e-3 + waves(20) * 1e-10;
    nearly_singular.row_mut(7).assign(&nearly_first);
    for (a, lambdas) in [
        (laplacian.clone(), &[1.0, 0.0, -0.1, -2.0, -least_eigenvalue * (1.0 - 1e-8)][..]),
        (&laplacian * &units * units.view().insert_axis(Axis(1)), &[0.0, 1.0]),
        (tridiagonal(30, [-1.3, 2.0, -0.7]), &[1.0, 0.0, -2.0]),
        (hilbert(9, 9), &[1e-3, 0.0, -1e-9]),
        (random_columns(20, 20), &[0.0, 30.0]),
        (growing(70), &[0.0]),
        (nearly_singular, &[1.0, 0.0]),
    ] {
        let y = waves(a.nrows());
        for &lambda in lambdas {
            trials.shifted(&a, &y, lambda);
        }
        let complex = |value: f64| Complex64::new(value, value / 4.0);
        trials.shifted(&a.mapv(|entry| entry as f32), &y.mapv(|entry| entry as f32), lambdas[0]);
        trials.shifted(&a.mapv(complex), &y.mapv(complex), lambdas[0]);
    }
    trials.assert_answered(
        &[SmallCholesky, Cholesky, Lu, Qr, Svd, EigenShift],
        &[BriefIteration, Iteration, ThinCholesky, SparseCholesky, ThinLu, FrontalLu, SparseLu, FilledLu],
    );
}

/// The step that answers a single solve.
fn chosen(problem: &impl Sealed, request: Request, lambda: f64) -> Step {
    let problem = problem.real();
    let y = waves(problem.a().nrows()).insert_axis(Axis(1));
    let y = problem.targets(Matrix::vectors(y.view())).unwrap();
    let driver = Driver::new(problem, request, None, Purpose::Solve).unwrap();
    let accept = |factored, step| driver.answer(&factored, lambda, &y, None, Output::X).map(|_| step);
    driver.first_success_for(lambda, Usage::Once, Some(&y), accept).unwrap().unwrap()
}

#[track_caller]
fn assert_choice(problem: &impl Sealed, lambda: f64, algorithm: Algorithm) {
    assert_eq!(chosen(problem, Request::Auto, lambda).algorithm, algorithm);
}

fn planned(problem: &impl Sealed, request: Request) -> Vec<Algorithm> {
    let driver = Driver::new(problem.real(), request, None, Purpose::Solve).unwrap();
    plan(&driver.job(1.0, Usage::Once), request).iter().map(|step| step.algorithm).collect()
}

#[test]
fn least_squares_goes_by_size_and_condition() {
    let ridge = |a: &Array2<f64>, lambda, algorithm| assert_choice(&LeastSquares::new(a), lambda, algorithm);
    ridge(&random_columns(40, 32), 1.0, SmallCholesky);
    ridge(&random_columns(40, 33), 1.0, TrustedCholesky);
    ridge(&random_columns(2100, 1000), 1.0, SingleCholesky);
    ridge(&random_columns(4096, 256), 1.0, SingleGram);
    ridge(&(random_columns(4096, 256) + 30.0), 1.0, CholeskyQr);
    ridge(&random_columns(4096, 255), 1.0, CholeskyQr);
    ridge(&hilbert(80, 60), 1e-20, CholeskyQr);
    ridge(&hilbert(80, 60), 1e-28, RankRevealingQr);
    ridge(&hilbert(12, 8), 1e-20, RankRevealingQr);
    ridge(&Array2::ones((5, 3)), 0.0, RankRevealingQr);
    let (identity, saddle) = (Array2::eye(2), array![[0.0, 1.0], [1.0, 0.0]]);
    assert_choice(&LeastSquares::new(&identity).penalty(Penalty::quadratic(&saddle)), 1.0 - 2e-14, Cholesky);
}

#[test]
fn wide_data_takes_the_dual_form_unless_a_column_is_huge() {
    let mut a = random_columns(40, 60);
    assert!(chosen(&LeastSquares::new(&a), Request::Auto, 1.0).is_dual);
    assert!(!chosen(&LeastSquares::new(&a), Request::Triangle, 1.0).is_dual);
    a.column_mut(0).mapv_inplace(|entry| entry * 1e20);
    assert!(!chosen(&LeastSquares::new(&a), Request::Auto, 1.0).is_dual);
}

#[test]
fn a_shifted_system_goes_by_its_symmetry_and_its_growth() {
    let saddle = array![[1.0, 2.0], [2.0, 1.0]];
    assert_choice(&Shifted::new(&saddle), 2.0, SmallCholesky);
    assert_choice(&Shifted::new(&tridiagonal(97, [1.0, 2.0, 1.0])), 2.0, Cholesky);
    assert_choice(&Shifted::new(&saddle), 0.5, Lu);
    assert_choice(&Shifted::new(&growing(90)), 0.0, Qr);
}

#[test]
fn a_named_method_is_the_only_one() {
    assert_eq!(planned(&LeastSquares::new(&random_columns(6, 3)), Request::Only(Lu)), [Lu]);
}

#[cfg(feature = "sparse")]
#[test]
fn sparse_data_becomes_dense_only_where_that_is_cheap() {
    let may_be_dense = |order| {
        let steps = planned(&LeastSquares::new(&sprs::CsMat::<f64>::eye(order)), Request::Auto);
        steps.iter().any(|algorithm| DENSE.contains(algorithm))
    };
    assert_eq!([100, 100_000].map(may_be_dense), [true, false]);
    let identity = sprs::CsMat::<f64>::eye(1600);
    let smoothing = |penalty| LeastSquares::new(&identity).penalty(penalty);
    assert_choice(&smoothing(Penalty::difference(3)), 1.0, BandedQr);
    assert_choice(&smoothing(Penalty::grid_difference(1, (40, 40))), 1.0, BriefIteration);
    assert_choice(&smoothing(Penalty::grid_difference(2, (40, 40))), 1e6, ThinCholesky);
}
