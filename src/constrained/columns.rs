//! A problem on some of its unknowns.

use crate::matrix::OwnedMatrix;
use crate::penalty::Form;
use crate::prelude::*;
use crate::problem::Regression;
use crate::structured::SomeColumns;

/// Runs `job` with only the `free` columns of A. A penalty that mixes the unknowns keeps the others, which then have no data.
pub(crate) fn with_columns<R>(
    problem: Regression<'_>,
    free: &[usize],
    job: impl FnOnce(Regression<'_>) -> R,
) -> R {
    let a = problem.a;
    let is_dropped = matches!(problem.penalty, Form::Identity | Form::Diagonal(_));
    let places: Vec<(usize, usize)> =
        free.iter().enumerate().map(|(k, &j)| (j, if is_dropped { k } else { j })).collect();
    let columns = SomeColumns { a, places: &places, width: if is_dropped { free.len() } else { a.ncols() } };
    let entries = columns.entries();
    let part = entries
        .as_ref()
        .map_or_else(|| Matrix::of_structure(&columns, (a.nrows(), columns.width)), OwnedMatrix::matrix);
    let diagonal = if let Form::Diagonal(d) = problem.penalty { Some(d) } else { None };
    let [diagonal, prior] = [diagonal, problem.prior]
        .map(|vector| Some(vector.filter(|_| is_dropped)?.to_array().select(Axis(0), free)));
    let problem = Regression {
        a: part.with_epsilon(a.epsilon()),
        penalty: diagonal.as_ref().map_or(problem.penalty, |d| Form::Diagonal(Matrix::vectors(d.view()))),
        prior: prior.as_ref().map(|prior| Matrix::vectors(prior.view())).or(problem.prior),
        ..problem
    };
    job(problem)
}

/// The entries of `x` that are off their bounds.
pub(crate) fn free_unknowns([low, high]: &[Array1<f64>; 2], x: &ArrayRef1<f64>) -> Vec<usize> {
    (0..x.len()).filter(|&j| low[j] < x[j] && x[j] < high[j]).collect()
}
