//! Solves a bounded problem: at its λ, or by proximal steps towards λ = 0.

use super::advice;
use super::driver::{Driver, tolerance};
use super::entries::{AFFORDABLE_ORDER, WithEntries};
use super::rules::Request;
use crate::equations::residual_norm;
use crate::krylov::{IterativeOptions, IterativeSolver, ProjectedGradients};
use crate::matrix::as_columns;
use crate::penalty::Form;
use crate::prelude::*;
use crate::problem::{Bounded, Purpose, RealProblem, Regression, is_wide};
use crate::solution::{Answer, Method, Report, Solution};

impl<T: Scalar<Real = T>> Bounded<'_, T> {
    /// Solves for a vector `y`, or for each column of a matrix `y`, to the same accuracy as without
    /// bounds. An entry of x that is on a bound equals it exactly.
    ///
    /// At λ = 0 many x may fit equally well. The answer is then the limit as λ falls to 0, which has the least
    /// penalty. Where that is too ill conditioned, it is the one with the least Σ‖aⱼ‖²(x − x₀)ⱼ².
    ///
    /// It works with an n×n triangle, also for wide A. With more than 512 unknowns, a sparse or wide A or an operator is
    /// iterated on first. An operator, or a sparse A with more than 4,096, has the accuracy of the iterative solvers.
    ///
    /// See [the example](Self#example-amounts-that-cannot-be-negative).
    ///
    /// # Errors
    ///
    /// As [`LeastSquares::solve`](crate::LeastSquares::solve), and if the bounds are invalid.
    pub fn solve<D: Dimension>(&self, y: &ArrayRef<T, D>, lambda: f64) -> Result<Solution<T, D>> {
        let problem = self.problem.regression();
        RealProblem::Regression(problem).check_without_large_entries(lambda)?;
        solve_bounded(
            problem,
            (&self.bounds()?, &IterativeOptions::default()),
            Matrix::vectors(as_columns(y)?),
            lambda,
        )?
        .typed()?
        .shaped(y.ndim())
    }
}

/// Up to this many unknowns, a dense triangle is as quick as an iteration.
const SMALL_TRIANGLE: usize = 512;

/// For a `problem` whose shapes have been checked. A sparse or wide one, or an operator, that is not small is iterated on,
/// and factored only if that misses the accuracy and a factor is affordable.
pub(crate) fn solve_bounded(
    problem: Regression<'_>,
    (bounds, options): (&[Array1<f64>; 2], &IterativeOptions<'_>),
    y: Matrix<'_>,
    lambda: f64,
) -> Result<Answer> {
    let (real, n) = (RealProblem::Regression(problem), problem.a.ncols());
    let aim = tolerance(options.tolerance, problem.a.epsilon())?;
    let mut iterated = None;
    if n > SMALL_TRIANGLE
        && (real.has_operator() || ((problem.a.is_sparse() || is_wide(problem.a.nrows(), n)) && lambda > 0.0))
    {
        real.check_all(lambda)?;
        let options =
            IterativeOptions { tolerance: (!real.has_operator()).then_some(aim / 2.0), ..options.clone() };
        let answer = IterativeSolver::new(ProjectedGradients(bounds), real, &options, lambda).answer(y);
        let is_final = match &answer {
            Ok(answer) => real.has_operator() || answer.report.error_estimate <= aim,
            Err(error) => error.kind() == ErrorKind::Other,
        };
        let is_last = n > AFFORDABLE_ORDER && (answer.is_ok() || check::order("a", n, 1).is_err());
        if is_final || (is_last && (real.has_operator() || problem.a.is_sparse())) {
            return answer;
        }
        iterated = Some(answer);
    }
    let stored = WithEntries::new(real, if n <= AFFORDABLE_ORDER { n } else { 0 })?;
    let real = stored.problem();
    if let (true, Some(answer)) = (real.has_operator(), iterated) {
        return answer;
    }
    real.check(lambda, Purpose::Other)?;
    check::order("a", n, 1)?;
    check::dense_size("a", &real.a())?;
    let RealProblem::Regression(problem) = real else { unreachable!("its kind is kept") };
    solve(problem, bounds, y, lambda)
}

/// The shifts of the proximal steps, relative to the squared norm of each column. The first is about the
/// least that QR can factor, and converges fastest. The second stands still along a singular value that is
/// only rounding, and leaves no error unseen along one above 10⁻¹⁴.
const PROXIMAL_SHIFTS: [f64; 2] = [1e-23, 1e-15];

fn driver_of(problem: Regression<'_>) -> Result<Driver<'_>> {
    let driver = Driver::new(RealProblem::Regression(problem), Request::Triangle, None, Purpose::Other)?;
    driver.first_pass(None).map(|()| driver)
}

fn solve(problem: Regression<'_>, bounds: &[Array1<f64>; 2], y: Matrix<'_>, lambda: f64) -> Result<Answer> {
    let (y, driver) = (RealProblem::Regression(problem).targets(y)?, driver_of(problem)?);
    let attempt = |driver: &Driver<'_>, lambda, to_zero| {
        let tolerance = driver.tolerance - y.values.epsilon() / 2.0;
        driver.first_success(lambda, |factored, _| {
            let mut x = Array2::zeros((problem.a.ncols(), y.values.ncols()));
            let mut report = Report::new(if to_zero { 0.0 } else { lambda }, Method::ActiveSet, 0.0);
            for (k, mut x) in x.columns_mut().into_iter().enumerate() {
                let solved =
                    factored.normal()?.solve_bounded(&y.column(k), bounds.each_ref(), to_zero, tolerance);
                let solved = solved.filter(|solved| solved.error <= tolerance)?;
                x.assign(&solved.x.column(0));
                report.error_estimate = report.error_estimate.max(solved.error + solved.rounding);
                report.iterations = report.iterations.max(solved.steps);
            }
            Some(Answer::new(x, report))
        })
    };
    let limit = |driver: &Driver<'_>| {
        let lambdas =
            PROXIMAL_SHIFTS.map(|shift| (driver.design().least_log_lambda() + shift.log2()).round().exp2());
        lambdas
            .into_iter()
            .filter(|lambda| lambda.is_normal())
            .find_map(|lambda| attempt(driver, lambda, true).ok()?)
    };
    // The limit for the penalty that weighs every column alike.
    let scaled_limit = || {
        let squares =
            driver.design().relative_column_norms().mapv(|norm| if norm > 0.0 { norm * norm } else { 1.0 });
        let penalty = Form::Diagonal(Matrix::vectors(squares.view().insert_axis(Axis(1))));
        limit(&driver_of(Regression { penalty, ..problem }).ok()?)
    };
    let found = match attempt(&driver, lambda, false)? {
        None if lambda == 0.0 => limit(&driver).or_else(scaled_limit),
        found => found,
    };
    let works = |other| matches!(attempt(&driver, other, false), Ok(Some(_)));
    let refusal = || {
        advice::Subject::of_design(driver.design(), lambda).refusal(lambda, driver.tolerance, false, works)
    };
    let mut answer = found.ok_or_else(refusal)?;
    answer.report.residual_norm = residual_norm(&driver.problem, answer.x.view(), &y, lambda);
    Ok(answer)
}
