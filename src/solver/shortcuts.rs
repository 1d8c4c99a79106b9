//! Quicker roads for [`Auto`](super::Auto) at one λ, for very small and very large ridge problems. Each
//! gives way where it is in doubt.

use ndarray::{Array, Array1, ArrayRef, ArrayRef2, Axis, Dimension};

use super::direct::tolerance;
use crate::penalty::Form;
use crate::problem::{Regression, Targets, as_columns};
use crate::refine::{Normal, Prepared, solve_small};
use crate::scalar::Scalar;
use crate::solution::{Answer, Method, Report};

/// The same x as [`answer`], without the cost of building a problem.
pub(super) fn small<T: Scalar, D: Dimension>(
    a: &ArrayRef2<T>,
    y: &ArrayRef<T, D>,
    lambda: f64,
) -> Option<Array<T, D>> {
    let tolerance = tolerance(None, T::EPSILON).ok()? - T::EPSILON / 2.0;
    let (x, ..) = solve_small(T::erase(a.view()), T::erase(as_columns(y).ok()?), lambda, tolerance)?;
    let mut shape = y.raw_dim();
    shape[0] = x.len();
    Array::from_shape_vec(shape, x.into_iter().map(|x| T::from_parts(&[x, 0.0])).collect()).ok()
}

/// `tolerance` is on x before it is rounded.
pub(super) fn answer(
    problem: Regression<'_>,
    y: &Targets<'_>,
    lambda: f64,
    tolerance: f64,
) -> Option<Answer> {
    let is_plain =
        problem.weights.is_none() && problem.prior.is_none() && matches!(problem.penalty, Form::Identity);
    let (a, report) = (problem.a, |error| Report::new(lambda, Method::Cholesky, error));
    if let Some((x, error, iterations)) =
        solve_small(a.plain().filter(|_| is_plain)?, y.values.plain()?, lambda, tolerance)
    {
        let rank = (lambda == 0.0).then(|| a.nrows().min(a.ncols()));
        return Some(Answer::new(
            Array1::from(x).insert_axis(Axis(1)),
            Report { rank, iterations, ..report(error + a.epsilon() / 2.0) },
        ));
    }
    // Each further right-hand side would add its own passes of refinement.
    let solved = (y.values.ncols() == 1)
        .then(|| Normal::in_single_precision(problem, lambda))??
        .solve(y, None, tolerance);
    let report =
        Report { rank: solved.rank, iterations: solved.steps, ..report(solved.error + solved.rounding) };
    (solved.error <= tolerance).then(|| Answer::new(solved.x, report))
}
