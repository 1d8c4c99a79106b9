//! The solution of a stream's problem from its triangular factor.

use super::part::PartialFactor;
use crate::backend::{Backend, RANK_THRESHOLD, matmul, stacked};
use crate::direct::SmallProblem;
use crate::penalty::Form;
use crate::plan::{Driver, Output, tolerance};
use crate::prelude::*;
use crate::problem::{RealProblem, Regression, Targets};
use crate::solution::{Answer, Method};

/// Terms of Ax below this fraction of y change ‖Ax − y‖² by less than its rounding error.
const NOTHING_EXPLAINED: f64 = 1e-8;

/// Solves the small problem exactly, so the error of x is that due to the factor. A second solve, with each column
/// of the factor perturbed as rounding would perturb it, estimates that error.
pub(crate) fn solve(whole: &PartialFactor, penalty: Form<'_>, lambda: f64) -> Result<Answer> {
    let factor = &whole.factor;
    let n = whole.factor.nrows() - 1;
    let mut answer = exact(factor, penalty, lambda, Output::Report)?;
    let sizes = column_norms(factor);
    let noise =
        random_columns(n + 1, factor.ncols()) * &sizes * (4.0 * f64::EPSILON / (n as f64 + 1.0).sqrt());
    let change = exact(&(noise + factor), penalty, lambda, Output::X)?.x - &answer.x;
    let margin = 8.0 + 2.0 * (whole.updates as f64).sqrt();
    for (k, (x, change)) in answer.x.columns().into_iter().zip(change.columns()).enumerate() {
        let error = if norm(&change) == 0.0 { 0.0 } else { margin * norm(&change) / norm(&x) };
        // An x that explains nothing of y is zero to working precision, so its relative error does not matter.
        if error >= 1.0 && x.abs().dot(&sizes.slice(s![..n])) > NOTHING_EXPLAINED * sizes[n + k] {
            return Err(ill_conditioned!(
                "at `lambda` = {lambda:?} no digit of x is reliable, and an accumulator has no rows to refine with; use a larger λ"
            ));
        }
        answer.report.error_estimate = answer.report.error_estimate.max(error.min(1.0));
    }
    if answer.report.method == Method::Cholesky {
        answer.report.method = Method::Qr;
    }
    answer.report.iterations = 0;
    Ok(answer)
}

fn exact(factor: &Array2<f64>, penalty: Form<'_>, lambda: f64, wanted: Output) -> Result<Answer> {
    let (problem, y) = least_squares(factor, penalty);
    let aim = tolerance(None, f64::EPSILON)?;
    // This shortcut returns an answer only where the rank is clearly full.
    if let Some(answer) = (SmallProblem { problem, lambda }).answer(&y, aim, wanted == Output::Report) {
        return Ok(answer);
    }
    let cleared = (lambda == 0.0).then(|| without_rounding_rows(factor)).transpose()?.flatten();
    let (problem, y) = least_squares(cleared.as_ref().unwrap_or(factor), penalty);
    let y = Targets::unchecked(y);
    Driver::for_targets(problem, &y, None)?.solve(&y, None, lambda, wanted)
}

/// Returns the problem whose A and y are the columns of `factor`.
fn least_squares<'f>(factor: &'f Array2<f64>, penalty: Form<'f>) -> (RealProblem<'f>, Matrix<'f>) {
    let (a, y) = factor.view().split_at(Axis(1), factor.nrows() - 1);
    let problem =
        Regression { a: Matrix::dense(a), penalty, weights: None, prior: None, backend: Backend::default() };
    (RealProblem::Regression(problem), Matrix::vectors(y))
}

/// If A lacks full rank, returns the same problem rotated so that the rows of R that are only rounding error are
/// zero.
fn without_rounding_rows(factor: &Array2<f64>) -> Result<Option<Array2<f64>>> {
    let n = factor.nrows() - 1;
    let sizes = column_norms(&factor.slice(s![.., ..n])).mapv(|size| size.max(f64::MIN_POSITIVE));
    let unit =
        stacked((&factor.slice(s![.., ..n]) / &sizes).t(), Array2::zeros((1, n + 1)).view()).reversed_axes();
    let (left, values, _) = Backend::default().svd(unit)?;
    let rank = values.iter().filter(|&&value| value > RANK_THRESHOLD * values[0]).count();
    Ok((rank < n).then(|| {
        let mut turned = matmul(left.t(), factor.view());
        turned.slice_mut(s![rank.., ..n]).fill(0.0);
        turned
    }))
}
