//! The active-set method for [`Bounded`].

use std::sync::Arc;

use ndarray::{Array1, Array2, ArrayRef, Dimension};

use super::direct::tolerance;
use super::{advice, qr};
use crate::backend::Triangular;
use crate::error::Result;
use crate::kernel::RealMatrix;
use crate::kernel::scaling::one_norm;
use crate::problem::{Bounded, Regression, Targets, Task, as_columns, check};
use crate::refine::{Design, Normal, Trust, residual_norm};
use crate::scalar::Scalar;
use crate::solution::{Answer, Method, Report, Solution};

impl<T: Scalar<Real = T>> Bounded<'_, T> {
    /// Solves for a vector `y`, or for each column of a matrix `y`, to the same accuracy as without
    /// bounds. An entry of x that is on a bound equals it exactly.
    ///
    /// It works with an n×n triangle, also for wide A.
    ///
    /// # Errors
    ///
    /// As [`LeastSquares::solve`](crate::LeastSquares::solve), if the bounds are invalid, and if the
    /// problem without them has many solutions. The error then names a λ that works.
    #[doc = example!(stretch, [Bounded, LeastSquares],
        "let x = Bounded::nonnegative(LeastSquares::new(&a)).solve(&y, 1.0)?.into_x();",
        "assert!((x[0] - 1.0).abs() < 1e-9);",
    )]
    pub fn solve<D: Dimension>(&self, y: &ArrayRef<T, D>, lambda: f64) -> Result<Solution<T, D>> {
        let problem = self.problem.regression()?;
        Task::Regression(problem).check(lambda)?;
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
    let attempt = |lambda| attempt(&design, bounds, &y, lambda, tolerance - y.values.epsilon() / 2.0);
    let mut answer = attempt(lambda)?.ok_or_else(|| {
        advice::of_regression(&design, lambda, tolerance, |other| matches!(attempt(other), Ok(Some(_))))
    })?;
    answer.report.residual_norm = residual_norm(&task, answer.x.view(), &y, lambda);
    Ok(answer)
}

fn attempt(
    design: &Arc<Design<'_>>,
    bounds: &[Array1<f64>; 2],
    y: &Targets<'_>,
    lambda: f64,
    tolerance: f64,
) -> Result<Option<Answer>> {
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
    let mut report = Report::new(lambda, Method::ActiveSet, 0.0);
    for (k, mut x) in x.columns_mut().into_iter().enumerate() {
        let solved = solver.solve_bounded(&triangle, &y.column(k), bounds.each_ref(), tolerance);
        if solved.error > tolerance {
            return Ok(None);
        }
        x.assign(&solved.x.column(0));
        report.error_estimate = report.error_estimate.max(solved.error + solved.rounding);
        report.iterations = report.iterations.max(solved.steps);
    }
    Ok(Some(Answer::new(x, report)))
}
