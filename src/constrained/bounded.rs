//! Tries the methods for a bounded problem in turn.

use std::sync::OnceLock;

use super::methods::BoundedSolve;
use super::refinement::ActiveFactor;
use super::wide_limit::wide_limit;
use crate::matrix::as_columns;
use crate::plan::bounded::{BoundedMethod, has_triangle, only_iterates, plan};
use crate::plan::{AFFORDABLE_ORDER, WithEntries, tolerance};
use crate::prelude::*;
use crate::problem::{Bounded, IterativeOptions, Purpose, RealProblem, Regression};
use crate::solution::{Answer, Method, Solution};

impl<T: Scalar<Real = T>> Bounded<'_, T> {
    /// Solves for a vector `y`, or for each column of a matrix `y`, to the same accuracy as without
    /// bounds. An entry of x that is on a bound equals it exactly.
    ///
    /// At λ = 0 many x may fit equally well. The answer is then the limit as λ falls to 0, which has the least
    /// penalty. Where that is too ill conditioned, it is the one with the least Σ‖aⱼ‖²(x − x₀)ⱼ².
    ///
    /// Any matrix of any size is accepted. A large operator or sparse matrix is solved by iteration, with the
    /// accuracy of the iterative solvers. [The manual](crate::guide::images#bounds) lists the methods and their
    /// size limits.
    ///
    /// See [the example](Self#example-amounts-that-cannot-be-negative).
    ///
    /// # Errors
    ///
    /// As [`LeastSquares::solve`](crate::LeastSquares::solve), and if the bounds are invalid.
    pub fn solve<D: Dimension>(&self, y: &ArrayRef<T, D>, lambda: f64) -> Result<Solution<T, D>> {
        let problem = self.problem.regression();
        problem.real().check_without_large_entries(lambda)?;
        let bounds = self.bounds()?;
        let columns = Matrix::vectors(as_columns(y)?);
        solve_bounded(problem, &bounds, &self.options.shared(), columns, lambda)?.typed()?.shaped(y.ndim())
    }
}

/// Solves a `problem` whose shapes have been checked, within the `bounds`.
pub(crate) fn solve_bounded(
    problem: Regression<'_>,
    bounds: &[Array1<f64>; 2],
    options: &IterativeOptions<'_>,
    y: Matrix<'_>,
    lambda: f64,
) -> Result<Answer> {
    solve_bounded_again(problem, &mut None, bounds, options, y, lambda)
}

/// As [`solve_bounded`], with the factor that was `kept` from the last solve at this λ. If there is none, or it
/// misses the tolerance, the methods are tried in turn, and an active-set method stores its factor in `kept`.
pub(super) fn solve_bounded_again<'p>(
    problem: Regression<'p>,
    kept: &mut Option<ActiveFactor<'p>>,
    bounds: &[Array1<f64>; 2],
    options: &IterativeOptions<'_>,
    y: Matrix<'_>,
    lambda: f64,
) -> Result<Answer> {
    let real = problem.real();
    let n = problem.a.ncols();
    let y = real.targets(y)?;
    options.check(&real)?;
    real.check_without_large_entries(lambda)?;
    let methods = plan(&problem, lambda, options);
    // A method that factors finds NaN and ∞ in its first pass. Products do not, and a callback is given a gradient.
    if methods.contains(&BoundedMethod::Iteration) || real.has_operator() || options.callback.is_some() {
        check::finite("a", &problem.a)?;
    }
    let job = BoundedSolve {
        bounds,
        options,
        y: &y,
        lambda,
        tolerance: tolerance(options.tolerance, problem.a.epsilon())?,
    };
    if let Some(answer) = kept.as_mut().map(|factor| job.by_kept(problem, factor)).transpose()?.flatten() {
        return Ok(answer);
    }
    *kept = None;
    let by_dual = |problem: Regression<'_>| {
        job.by_dual(problem)?.map_or_else(|| wide_limit(&job, problem), |answer| Ok(Some(answer)))
    };
    let stored = OnceLock::new();
    let with_entries = || {
        let make = || WithEntries::new(real, if n <= AFFORDABLE_ORDER { n } else { 0 });
        let RealProblem::Regression(entries) = threads::try_cached(&stored, make)?.problem() else {
            unreachable!("its kind is kept")
        };
        Ok::<_, Error>(entries)
    };
    // The outcome of the iteration, if it missed the tolerance.
    let mut iterated = None;
    for method in methods {
        let outcome = match method {
            BoundedMethod::Banded => job.by_band(problem, kept).transpose(),
            BoundedMethod::Dual => by_dual(problem).transpose(),
            BoundedMethod::Iteration => {
                iterated = Some(by_iteration(&job, problem));
                iterated.take_if(|outcome| is_final(&job, &real, outcome))
            }
            BoundedMethod::DualOnEntries => by_dual(with_entries()?).transpose(),
            BoundedMethod::Triangle if real.has_operator() => {
                by_triangle(&job, with_entries()?, iterated.take(), &mut None).transpose()
            }
            BoundedMethod::Triangle => by_triangle(&job, problem, iterated.take(), kept).transpose(),
        };
        if let Some(outcome) = outcome {
            return outcome;
        }
    }
    unreachable!("the triangle answers or fails")
}

fn by_iteration(job: &BoundedSolve<'_>, problem: Regression<'_>) -> Result<Answer> {
    let has_operator = problem.real().has_operator();
    let tolerance = if has_operator {
        job.options.tolerance
    } else {
        Some((job.tolerance / 2.0).max(2.0 * problem.a.epsilon()))
    };
    let answer = job.by_iteration(problem, &IterativeOptions { tolerance, ..job.options.clone() })?;
    let is_one_of_many =
        answer.report.error_estimate >= 1.0 && !answer.report.is_stopped && max_abs(&answer.x) > 0.0;
    if is_one_of_many && !has_operator { Err(Error::shared_null_vector()) } else { Ok(answer) }
}

/// Whether no other method follows this `outcome` of the iteration.
fn is_final(job: &BoundedSolve<'_>, problem: &RealProblem<'_>, outcome: &Result<Answer>) -> bool {
    match outcome {
        Ok(Answer { report, .. }) => {
            only_iterates(problem) || report.is_stopped || report.error_estimate <= job.tolerance
        }
        Err(error) => match error.kind() {
            ErrorKind::NoConvergence { .. } => job.options.max_iterations.is_some(),
            kind => kind == ErrorKind::Other,
        },
    }
}

/// Runs the active-set method from the outcome of the iteration. If the triangle is too large, it returns that
/// outcome.
fn by_triangle<'p>(
    job: &BoundedSolve<'_>,
    problem: Regression<'p>,
    iterated: Option<Result<Answer>>,
    kept: &mut Option<ActiveFactor<'p>>,
) -> Result<Option<Answer>> {
    let real = problem.real();
    let mut guess = match iterated {
        Some(outcome) if !has_triangle(&real, outcome.is_err()) => return outcome.map(Some),
        Some(Ok(answer)) => Some(answer.x),
        Some(Err(error)) => error.last_iterate::<f64>().map(|x| x.insert_axis(Axis(1))),
        None => None,
    };
    real.check_stored(Purpose::Other)?;
    check::dense_size("a", &problem.a)?;
    job.watched(problem, Method::ActiveSet, &mut || job.by_triangle(problem, guess.take(), kept).map(Some))
}
