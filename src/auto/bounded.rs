//! Tries the methods for a bounded problem in turn.

use super::bounded_methods::BoundedSolve;
use super::bounded_rules::{has_triangle, iterates, only_iterates};
use super::driver::tolerance;
use super::entries::{AFFORDABLE_ORDER, WithEntries};
use super::wide_limit::wide_limit;
use crate::krylov::IterativeOptions;
use crate::matrix::as_columns;
use crate::prelude::*;
use crate::problem::{Bounded, Purpose, RealProblem, Regression};
use crate::solution::{Answer, Method, Solution};

impl<T: Scalar<Real = T>> Bounded<'_, T> {
    /// Solves for a vector `y`, or for each column of a matrix `y`, to the same accuracy as without
    /// bounds. An entry of x that is on a bound equals it exactly.
    ///
    /// At λ = 0 many x may fit equally well. The answer is then the limit as λ falls to 0, which has the least
    /// penalty. Where that is too ill conditioned, it is the one with the least Σ‖aⱼ‖²(x − x₀)ⱼ².
    ///
    /// It takes any matrix at any size. A large operator or sparse matrix is iterated on, and has the accuracy of the
    /// iterative solvers. [The manual](crate::guide::images#bounds) has the methods and their sizes.
    ///
    /// See [the example](Self#example-amounts-that-cannot-be-negative).
    ///
    /// # Errors
    ///
    /// As [`LeastSquares::solve`](crate::LeastSquares::solve), and if the bounds are invalid.
    pub fn solve<D: Dimension>(&self, y: &ArrayRef<T, D>, lambda: f64) -> Result<Solution<T, D>> {
        let problem = self.problem.regression();
        RealProblem::Regression(problem).check_without_large_entries(lambda)?;
        let (bounds, columns) = (self.bounds()?, Matrix::vectors(as_columns(y)?));
        solve_bounded(problem, (&bounds, &self.steering.into()), columns, lambda)?.typed()?.shaped(y.ndim())
    }
}

/// For a `problem` whose shapes have been checked.
pub(crate) fn solve_bounded(
    problem: Regression<'_>,
    (bounds, options): (&[Array1<f64>; 2], &IterativeOptions<'_>),
    y: Matrix<'_>,
    lambda: f64,
) -> Result<Answer> {
    let (real, n) = (RealProblem::Regression(problem), problem.a.ncols());
    let y = real.targets(y)?;
    options.check(&real)?;
    real.check_without_large_entries(lambda)?;
    let is_iterated = iterates(&real, lambda);
    // A method that factors finds NaN and ∞ in its first pass. Products do not, and a callback is given a gradient.
    if is_iterated || real.has_operator() || options.callback.is_some() {
        check::finite("a", &problem.a)?;
    }
    let job = BoundedSolve {
        bounds,
        options,
        y: &y,
        lambda,
        tolerance: tolerance(options.tolerance, problem.a.epsilon())?,
    };
    let of_low_rank = |problem: Regression<'_>| {
        job.by_dual(problem)?.map_or_else(|| wide_limit(&job, problem), |answer| Ok(Some(answer)))
    };
    if let Some(answer) = of_low_rank(problem)? {
        return Ok(answer);
    }
    let mut iterated = None;
    if is_iterated {
        let tolerance = match real.has_operator() {
            true => options.tolerance,
            false => Some((job.tolerance / 2.0).max(2.0 * problem.a.epsilon())),
        };
        let answer = job.by_iteration(problem, &IterativeOptions { tolerance, ..options.clone() }).and_then(
            |answer| {
                let is_one_of_many = answer.report.error_estimate >= 1.0
                    && !answer.report.is_stopped
                    && max_abs(&answer.x) > 0.0;
                if is_one_of_many && !real.has_operator() {
                    Err(Error::shared_null_vector())
                } else {
                    Ok(answer)
                }
            },
        );
        let is_final = match &answer {
            Ok(Answer { report, .. }) => {
                only_iterates(&real) || report.is_stopped || report.error_estimate <= job.tolerance
            }
            Err(error) => match error.kind() {
                ErrorKind::NoConvergence { .. } => options.max_iterations.is_some(),
                kind => kind == ErrorKind::Other,
            },
        };
        if is_final {
            return answer;
        }
        iterated = Some(answer);
    }
    let stored = WithEntries::new(real, if n <= AFFORDABLE_ORDER { n } else { 0 })?;
    let RealProblem::Regression(entries) = stored.problem() else { unreachable!("its kind is kept") };
    if let Some(answer) = real.has_operator().then(|| of_low_rank(entries)).transpose()?.flatten() {
        return Ok(answer);
    }
    let guess = match iterated {
        Some(answer) if !has_triangle(&stored.problem(), answer.is_err()) => return answer,
        Some(Ok(answer)) => Some(answer.x),
        Some(Err(error)) => error.last_iterate::<f64>().map(|x| x.insert_axis(Axis(1))),
        None => None,
    };
    stored.problem().check_stored(Purpose::Other)?;
    check::dense_size("a", &entries.a)?;
    let answer = job.watched(entries, Method::ActiveSet, || job.by_triangle(entries, guess).map(Some))?;
    Ok(answer.expect("the triangle answers or fails"))
}
