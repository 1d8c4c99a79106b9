//! The active-set method for [`Bounded`].

use std::sync::Arc;

use ndarray::{Array1, Array2, ArrayRef, Axis, Dimension};

use super::direct::tolerance;
use super::{advice, qr};
use crate::backend::Triangular;
use crate::error::Result;
use crate::kernel::RealMatrix;
use crate::kernel::scaling::one_norm;
use crate::penalty::Form;
use crate::problem::{Bounded, Purpose, Regression, Targets, Task, as_columns, check};
use crate::refine::{Design, Normal, Trust, residual_norm};
use crate::scalar::Scalar;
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
        let problem = self.problem.regression()?;
        Task::Regression(problem).check(lambda, Purpose::Other)?;
        check::order("a", problem.a.ncols(), 1)?;
        check::dense_size("a", &problem.a)?;
        solve(problem, &self.bounds()?, RealMatrix::vectors(as_columns(y)?), lambda)?
            .typed()?
            .shaped(y.ndim())
    }
}

fn solve(
    problem: Regression<'_>,
    bounds: &[Array1<f64>; 2],
    y: RealMatrix<'_>,
    lambda: f64,
) -> Result<Answer> {
    let (task, tolerance) = (Task::Regression(problem), tolerance(None, y.epsilon())?);
    let y = task.targets(y)?;
    let design = Arc::new(Design::in_form(problem, false, None)?.0);
    let request = Request { bounds, y: &y, tolerance: tolerance - y.values.epsilon() / 2.0 };
    let found = match request.attempt(&design, lambda, false)? {
        None if lambda == 0.0 => request.limit(&design).or_else(|| request.scaled_limit(&design)),
        found => found,
    };
    let works = |other| matches!(request.attempt(&design, other, false), Ok(Some(_)));
    let mut answer = found.ok_or_else(|| advice::of_regression(&design, lambda, tolerance, works))?;
    answer.report.residual_norm = residual_norm(&task, answer.x.view(), &y, lambda);
    Ok(answer)
}

/// The shifts of the proximal steps, relative to the squared norm of each column. The first is about the
/// least that QR can factor, and converges fastest. The second stands still along a singular value that is
/// only rounding, and leaves no error unseen along one above 10⁻¹⁴.
const PROXIMAL_SHIFTS: [f64; 2] = [1e-23, 1e-15];

struct Request<'r> {
    bounds: &'r [Array1<f64>; 2],
    y: &'r Targets<'r>,
    tolerance: f64,
}

impl Request<'_> {
    fn limit(&self, design: &Arc<Design<'_>>) -> Option<Answer> {
        let lambdas = PROXIMAL_SHIFTS.map(|shift| (design.least_log_lambda() + shift.log2()).round().exp2());
        lambdas
            .into_iter()
            .filter(|lambda| lambda.is_normal())
            .find_map(|lambda| self.attempt(design, lambda, true).ok()?)
    }

    /// The limit for the penalty that weighs every column alike.
    fn scaled_limit(&self, design: &Design<'_>) -> Option<Answer> {
        let squares = design.relative_column_norms().mapv(|norm| if norm > 0.0 { norm * norm } else { 1.0 });
        let penalty = Form::Diagonal(RealMatrix::vectors(squares.view().insert_axis(Axis(1))));
        self.limit(&Arc::new(Design::in_form(Regression { penalty, ..design.problem }, false, None).ok()?.0))
    }

    fn attempt(&self, design: &Arc<Design<'_>>, lambda: f64, to_zero: bool) -> Result<Option<Answer>> {
        let Self { bounds, y, tolerance } = *self;
        let normal = Normal::new(design, lambda)?;
        let matrix = normal.matrix();
        let trust = Trust::Gram(one_norm(&matrix));
        let from_gram = normal.backend().cholesky(matrix).ok().map(|triangle| {
            (normal.clone().with_inverse(Box::new(Triangular(triangle.clone())), trust), triangle)
        });
        let (solver, triangle) = match from_gram.filter(|(solver, _)| solver.is_trusted()) {
            Some(pair) => pair,
            None => {
                let triangle = normal.triangle()?;
                (qr::of_normal(normal.clone(), triangle.clone()), triangle)
            }
        };
        let Some(solver) = solver.verified() else { return Ok(None) };
        let mut x = Array2::zeros((normal.order(), y.values.ncols()));
        let mut report = Report::new(if to_zero { 0.0 } else { lambda }, Method::ActiveSet, 0.0);
        for (k, mut x) in x.columns_mut().into_iter().enumerate() {
            let solved = solver.solve_bounded(&triangle, &y.column(k), bounds.each_ref(), to_zero, tolerance);
            if solved.error > tolerance {
                return Ok(None);
            }
            x.assign(&solved.x.column(0));
            report.error_estimate = report.error_estimate.max(solved.error + solved.rounding);
            report.iterations = report.iterations.max(solved.steps);
        }
        Ok(Some(Answer::new(x, report)))
    }
}
