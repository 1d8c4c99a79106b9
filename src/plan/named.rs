//! The direct solvers, as the [`Solver`] trait shows them.

use std::sync::Arc;

use ndarray::Ix2;

use super::driver::{Driver, Output, tolerance};
use super::grid::{grid_answer, large_grid};
use super::iterative::AutoIteration;
use super::steps::{Algorithm, Request};
use crate::direct::{Cholesky, EigenShift, Factored, Lu, Qr, Svd, solve_small};
use crate::matrix::as_columns;
use crate::prelude::*;
use crate::problem::{Problem, Purpose, RealProblem};
use crate::solution::{Answer, Report, Solution};
use crate::solver::{Factor, Factorization, Solver};

/// The default solver: the cheapest method that reaches the tolerance.
///
/// For least squares it tries [`Cholesky`], then [`Qr`], and at λ = 0 the SVD to decide the rank.
/// For a shifted system it tries [`Cholesky`], [`Lu`] and [`Qr`]. Each is refined with residuals in
/// extended precision where its own error is too large. [`Solution::method`] says which was used.
///
/// A sparse matrix [stays sparse](crate::guide::large_problems#sparse-matrices). A Krylov method runs for as
/// long as a factorisation would take, and a banded or sparse factor follows if it has not converged. Both are
/// refined to the same tolerance.
///
/// A problem that holds an operator is solved by [`Lsmr`](crate::Lsmr),
/// [`ConjugateGradient`](crate::ConjugateGradient) or [`Minres`](crate::Minres), and has their accuracy. If
/// that fails and the order is at most 4,096, the operator's entries are found from its products, and factored.
///
/// # Example: accept fewer digits
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{Auto, LeastSquares, Solver};
///
/// let (a, y) = (array![[1.0, 1.0], [1.0, 1.01], [1.0, 0.99]], array![2.0, 2.1, 1.8]);
/// let solution = Auto::new().tolerance(1e-6).solve(&LeastSquares::new(&a), &y, 1e-9)?;
/// assert!(solution.error_estimate() <= 1e-6);
/// assert_eq!(solution.iterations(), 0);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Auto {
    pub(crate) tolerance: Option<f64>,
}

impl Auto {
    /// The solver with a tolerance of 10⁻¹², or 10⁻⁶ in single precision.
    ///
    /// See [the example](Self#example-accept-fewer-digits).
    pub fn new() -> Self {
        Self::default()
    }

    /// Asks for ‖x − x*‖ ≤ `tolerance`·‖x*‖, where x* solves the stored data exactly. It must be
    /// below 1, and at least twice the machine epsilon of the data.
    ///
    /// See [the example](Self#example-accept-fewer-digits).
    #[must_use]
    pub fn tolerance(self, tolerance: f64) -> Self {
        Self { tolerance: Some(tolerance) }
    }
}

/// Solves any problem as `request` asks. It is not generic, so it is compiled here and not in the caller's
/// crate.
pub(crate) fn automatic_answer(
    problem: RealProblem<'_>,
    request: Request,
    tolerance: Option<f64>,
    y: Matrix<'_>,
    lambda: f64,
    output: Output,
) -> Result<Answer> {
    if request == Request::Auto && problem.has_operator() {
        return AutoIteration::new(problem, tolerance, lambda)?.answer(y);
    }
    request.check(&problem, lambda)?;
    let y = problem.targets(y)?;
    if let Some(grid) = (request == Request::Auto).then(|| large_grid(&problem)).flatten()
        && let Some(answer) = grid_answer(&grid, tolerance, y.values, lambda)?
    {
        return Ok(answer);
    }
    Driver::new(problem, request, tolerance, Purpose::Solve)?.solve_for(&y, None, lambda, output, true)
}

/// As [`automatic_answer`], for dense least squares under ‖x‖². It refers to no other method, so the linker can
/// drop those.
pub(super) fn dense_ridge_answer(
    problem: RealProblem<'_>,
    request: Request,
    tolerance: Option<f64>,
    y: Matrix<'_>,
    lambda: f64,
    output: Output,
) -> Result<Answer> {
    request.check(&problem, lambda)?;
    let y = problem.targets(y)?;
    Driver::with_factors(Driver::dense_ridge_factor, problem, request, tolerance, Purpose::Solve)?
        .solve_for(&y, None, lambda, output, true)
}

type AnswerFinder = fn(RealProblem<'_>, Request, Option<f64>, Matrix<'_>, f64, Output) -> Result<Answer>;

pub(super) fn solve_directly<T: Scalar, D: Dimension>(
    find_answer: AnswerFinder,
    problem: RealProblem<'_>,
    request: Request,
    tolerance: Option<f64>,
    y: &ArrayRef<T, D>,
    lambda: f64,
    output: Output,
) -> Result<Solution<T, D>> {
    let columns = Matrix::vectors(as_columns(y)?);
    let mut entries = Vec::new();
    let mut keep = |x: &[f64]| entries = x.chunks_exact(T::PARTS).map(T::from_parts).collect();
    if request == Request::Auto
        && let Some(report) = small_answer(&problem, tolerance, &columns, lambda, output, &mut keep)
    {
        let mut shape = y.raw_dim();
        shape[0] = entries.len();
        return Ok(Solution::of(Array::from_shape_vec(shape, entries).expect("y has one column"), report));
    }
    find_answer(problem, request, tolerance, columns, lambda, output)?.typed()?.shaped(y.ndim())
}

/// Takes the first step of the plan without a driver, whose set-up takes many times as long as the smallest solves.
fn small_answer(
    problem: &RealProblem<'_>,
    asked: Option<f64>,
    y: &Matrix<'_>,
    lambda: f64,
    output: Output,
    keep: &mut dyn FnMut(&[f64]),
) -> Option<Report> {
    let before_rounding = tolerance(asked, y.epsilon()).ok()? - y.epsilon() / 2.0;
    solve_small(problem, y, lambda, before_rounding, output == Output::Report, keep)
}

pub(crate) fn factor_directly<T: Scalar>(
    problem: RealProblem<'_>,
    request: Request,
    tolerance: Option<f64>,
    lambda: f64,
) -> Result<Factor<'_, T>> {
    if request == Request::Auto && problem.has_operator() {
        return AutoIteration::new(problem, tolerance, lambda).map(Factor::new);
    }
    request.check(&problem, lambda)?;
    DirectFactorization::new(Arc::new(Driver::new(problem, request, tolerance, Purpose::Solve)?), lambda)
        .map(Factor::new)
}

struct DirectFactorization<'a> {
    driver: Arc<Driver<'a>>,
    lambda: f64,
    factored: Factored<'a>,
}

impl<'a> DirectFactorization<'a> {
    fn new(driver: Arc<Driver<'a>>, lambda: f64) -> Result<Self> {
        driver.problem.check_lambda(lambda)?;
        match driver.first_success(lambda, |factored, _| Some(factored)) {
            Ok(Some(factored)) => Ok(Self { driver, lambda, factored }),
            failure => Err(driver.refusal(failure.err(), lambda, None)),
        }
    }

    fn answer(&self, y: Matrix<'_>) -> Result<Answer> {
        let Self { driver, lambda, factored } = self;
        let y = driver.problem.targets(y)?;
        let answer = driver.answer(factored, *lambda, &y, None, Output::Report);
        answer.map_or_else(|| driver.solve(&y, None, *lambda, Output::Report), Ok)
    }
}

impl<T: Scalar> Factorization<T> for DirectFactorization<'_> {
    fn solve(&self, y: ArrayView2<'_, T>) -> Result<Solution<T, Ix2>> {
        self.answer(Matrix::vectors(y))?.typed()
    }

    fn with_lambda<'f>(&self, lambda: f64) -> Result<Factor<'f, T>>
    where
        Self: 'f,
    {
        Self::new(Arc::clone(&self.driver), lambda).map(Factor::new)
    }
}

/// Implements [`Solver`] from a function that gives the solver's request and tolerance.
macro_rules! direct_solver {
    ($name:ty, $settings:expr) => {
        impl<P: Problem> Solver<P> for $name {
            fn factor<'f>(&self, problem: &P, lambda: f64) -> Result<Factor<'f, P::Scalar>>
            where
                P: 'f,
                Self: 'f,
            {
                let (request, tolerance) = $settings(self);
                factor_directly(problem.real(), request, tolerance, lambda)
            }

            fn solve<D: Dimension>(
                &self,
                problem: &P,
                y: &ArrayRef<P::Scalar, D>,
                lambda: f64,
            ) -> Result<Solution<P::Scalar, D>> {
                let (request, tolerance) = $settings(self);
                solve_directly(
                    automatic_answer,
                    problem.real(),
                    request,
                    tolerance,
                    y,
                    lambda,
                    Output::Report,
                )
            }
        }
    };
}

direct_solver!(Auto, |auto: &Auto| (Request::Auto, auto.tolerance));
direct_solver!(Cholesky, |_| (Request::Only(Algorithm::Cholesky), None));
direct_solver!(Qr, |_| (Request::Only(Algorithm::Qr), None));
direct_solver!(Svd, |_| (Request::Only(Algorithm::Svd), None));
direct_solver!(Lu, |_| (Request::Only(Algorithm::Lu), None));
direct_solver!(EigenShift, |_| (Request::Only(Algorithm::EigenShift), None));
