//! Solves a bounded problem: at its λ, or by proximal steps towards λ = 0.

use super::advice;
use super::driver::Driver;
use super::rules::Request;
use crate::equations::residual_norm;
use crate::matrix::as_columns;
use crate::penalty::Form;
use crate::prelude::*;
use crate::problem::{Bounded, Purpose, RealProblem, Regression};
use crate::solution::{Answer, Method, Report, Solution};

impl<T: Scalar<Real = T>> Bounded<'_, T> {
    /// Solves for a vector `y`, or for each column of a matrix `y`, to the same accuracy as without
    /// bounds. An entry of x that is on a bound equals it exactly.
    ///
    /// At λ = 0 many x may fit equally well. The answer is then the limit as λ falls to 0, which has the least
    /// penalty. Where that is too ill conditioned, it is the one with the least Σ‖aⱼ‖²(x − x₀)ⱼ².
    ///
    /// It works with an n×n triangle, also for wide A.
    ///
    /// See [the example](Self#example-amounts-that-cannot-be-negative).
    ///
    /// # Errors
    ///
    /// As [`LeastSquares::solve`](crate::LeastSquares::solve), and if the bounds are invalid.
    pub fn solve<D: Dimension>(&self, y: &ArrayRef<T, D>, lambda: f64) -> Result<Solution<T, D>> {
        let problem = self.problem.regression();
        RealProblem::Regression(problem).check(lambda, Purpose::Other)?;
        check::order("a", problem.a.ncols(), 1)?;
        check::dense_size("a", &problem.a)?;
        solve(problem, &self.bounds()?, Matrix::vectors(as_columns(y)?), lambda)?.typed()?.shaped(y.ndim())
    }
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
        driver.first_success(lambda, None, |factored, _| {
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
