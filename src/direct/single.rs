//! Large normal equations, formed in single precision and then refined as usual. That converges while
//! ε₃₂·κ(H) < 1 (Langou and others 2006).
//!
//! A factor in single precision makes a solve 1.6 times as fast at 5,000×2,000. The Gram matrix alone does so at 20,000×500 for `f32`
//! data, and gains 1.35 to 1.45 there for `f64` and complex data.

use std::sync::Arc;

use super::attempt::Factored;
use super::cholesky;
use crate::backend::{Backend, SINGLE_ROWS, single_cholesky, single_gram};
use crate::kernel::StackedRows;
use crate::prelude::*;
use crate::problem::{Regression, Targets};
use crate::refine::{ErrorModel, NormalSolver};
use crate::solution::Method;
use crate::system::{Design, FirstPass, NormalMatrix};

/// The least share of a column that the earlier ones may leave unexplained after an eighth of the columns. If
/// the share falls linearly, a fifth is left at the last column.
const UNEXPLAINED: f64 = 0.9;
/// With less than n times this left of the last column, a factor in single precision is seldom trusted.
const LEAST_UNEXPLAINED: f64 = 1e-4;
const AVERAGED_COLUMNS: usize = 16;

/// The most columns in the leading block of a tall matrix on which the conditioning is tested.
const SAMPLED_COLUMNS: usize = 96;
/// The rows of that block for each column. Four random rows for each column overstate κ(H) about ninefold,
/// which makes up for the columns that are left out.
const SAMPLED_ROWS: usize = 4;

/// Columns and √λ within 2 to ± this power keep the Gram matrix in the range of an `f32`.
const SINGLE_RANGE: f64 = 40.0;

/// Forms and factors the Gram matrix of a plain ridge problem in single precision. `None` unless it is so well
/// conditioned that rounding analysis shows that refinement converges.
pub(crate) fn in_single_precision(problem: Regression<'_>, lambda: f64) -> Option<Factored<'_>> {
    if lambda.log2() > 2.0 * SINGLE_RANGE {
        return None;
    }
    let mut design = Design::unmeasured(problem, problem.is_dual()).ok()?;
    let mut matrix = looks_well_conditioned(design.tall, lambda).then(|| single_gram(design.tall))?;
    design.data_logs = matrix.diag().iter().map(|&square| f64::from(square).log2() / 2.0).collect();
    // This also rejects NaN, and columns that overflow or underflow in single precision.
    if !design.data_logs.iter().all(|log| log.abs() < SINGLE_RANGE) {
        return None;
    }
    let normal = NormalMatrix::new(&Arc::new(design), lambda).ok()?;
    let scale = aview1(&normal.scale).mapv(|scale| scale as f32);
    let shifts = normal.term.diagonal()?;
    let mut sums = Array1::<f32>::zeros(scale.len());
    for (j, shift) in shifts.into_iter().enumerate() {
        let mut column = matrix.slice_mut(s![j.., j]);
        let outer = scale[j];
        Zip::from(&mut column).and(scale.slice(s![j..])).and(sums.slice_mut(s![j..])).for_each(
            |entry, inner, sum| {
                *entry *= outer * inner;
                *sum += entry.abs();
            },
        );
        sums[j] += column.slice(s![1..]).abs().sum() + shift as f32;
        column[0] += shift as f32;
    }
    let error_model = ErrorModel::Single {
        one_norm: sums.fold(0.0, |top, &sum| sum.max(top)).into(),
        blocks: normal.design.tall.nrows().div_ceil(SINGLE_ROWS),
    };
    normal.with_inverse(single_cholesky(matrix)?, error_model).factored_if_trusted(Method::Cholesky)
}

/// Forms only the Gram matrix in single precision, for one target and a tall matrix. Its factor is cheap, and
/// stays in double precision.
pub(crate) fn with_single_gram<'a>(
    problem: Regression<'a>,
    y: &Targets<'_>,
    lambda: f64,
) -> Option<Factored<'a>> {
    let m = problem.a.nrows();
    let columns = problem.a.ncols().min(SAMPLED_COLUMNS);
    let rows = m.min(SAMPLED_ROWS * columns);
    let sample =
        Design::new(Regression { a: problem.a.slice(0..rows, 0..columns), ..problem }, false, None).ok()?.0;
    let sampled = trusted_in_single(sample, lambda * (rows as f64 / m as f64))?;
    // Random columns leave 1 − j/rows of column j unexplained. Where the singular values fall, that share falls geometrically too.
    let triangle = sampled.inverse.factor.triangle()?;
    let [middle, last] =
        [columns / 2, columns].map(|end| unexplained(triangle, end) / (1.0 - end as f64 / rows as f64));
    let n = problem.a.ncols() as f64;
    if last * (last / middle).powf(2.0 * (n / columns as f64 - 1.0)) < LEAST_UNEXPLAINED * n {
        return None;
    }
    let (design, rhs) =
        Design::after(problem, y, FirstPass::in_single_precision(problem.a, y, SINGLE_RANGE)?).ok()?;
    let mut factored = Factored::of_normal(trusted_in_single(design, lambda)?, Method::Cholesky);
    factored.rhs = rhs;
    Some(factored)
}

/// `None` unless a Gram matrix with the errors of single precision would do.
fn trusted_in_single(design: Design<'_>, lambda: f64) -> Option<NormalSolver<'_>> {
    let normal = NormalMatrix::new(&Arc::new(design), lambda).ok()?;
    cholesky::factor(normal, |one_norm| ErrorModel::Single { one_norm, blocks: 0 })
        .ok()
        .filter(NormalSolver::is_trusted)
}

/// Tests the conditioning on an eighth of the columns, for a sixty-fourth of the work. The share of a column
/// that the earlier ones leave unexplained falls about linearly, and must not extrapolate to zero.
fn looks_well_conditioned(tall: Matrix<'_>, lambda: f64) -> bool {
    let count = (tall.ncols() / 8) & !1;
    let mut gram =
        StackedRows { matrix: tall.columns(0..count), column_scale: None, targets: None, row_scale: None }
            .gram()
            .matrix;
    gram.diag_mut().mapv_inplace(|square| square + lambda);
    Backend::Faer.cholesky(gram).is_ok_and(|root| unexplained(&root, count) >= UNEXPLAINED)
}

/// The mean share of its square that the earlier columns leave unexplained, for the columns just before the `end`.
fn unexplained(root: &Array2<f64>, end: usize) -> f64 {
    let last = end.saturating_sub(AVERAGED_COLUMNS)..end;
    last.clone().map(|j| (root[(j, j)] / norm(&root.column(j))).powi(2)).sum::<f64>() / last.len() as f64
}
