//! From a criterion to the search that serves it.

use super::folds;
use super::leverages;
use super::narrow::narrowed;
use super::sample::{Sample, column};
use super::terms;
use crate::direct::SparseNormal;
use crate::model::family::Family;
use crate::model::linear::Linear;
use crate::plan::needed_factors;
use crate::prelude::*;
use crate::problem::RealProblem;
use crate::select::{Criterion, Goal, Response, Rule, TrainingRows, choice, needs_decomposition};
use crate::solution::Selection;

/// The choice, and coefficients near it.
pub(crate) fn select(
    sample: &Sample<'_>,
    criterion: &Criterion,
    limit: usize,
) -> Result<(Selection, Option<Linear>)> {
    if !sample.training.terms.is_empty() || matches!(criterion.rule, Rule::Reml) {
        return terms::select(sample, criterion, None, limit);
    }
    let has_classes =
        sample.family == Family::Binomial && sample.live().all(|i| sample.family.escape(sample.y[i]) != 0.0);
    let criterion = &criterion.resolved(Goal::Prediction(&TrainingRows {
        problem: sample.problem(),
        has_intercept: sample.training.has_intercept,
        y: column(&sample.y),
        response: if has_classes { Response::Classes } else { Response::Numbers },
        has_leverages: sample.training.controls.bounds.is_none(),
    }))?;
    if !(criterion.holds_rows_out() || matches!(criterion.rule, Rule::Gcv(1.0))) {
        return Err(invalid!(
            "criterion",
            "is a rule for least squares; a `Glm` takes `k_fold`, `grouped`, `leave_one_out`, `gcv` or `reml`"
        ));
    }
    // λ is measured against the curvature of the model without slopes.
    let eta = sample.null_model()?.1;
    let losses = sample.losses(|i| eta[i]);
    let targets =
        if sample.family == Family::Gaussian { &sample.y - &sample.offset } else { Array1::zeros(eta.len()) };
    sample.with_working(&losses.curvatures(), &targets, |problem, y| {
        if criterion.has_folds() {
            let select = |sample: &Sample<'_>| {
                folds::select(sample, problem, criterion, limit)
                    .map(|(selection, start)| (selection, Some(start)))
            };
            return if problem.a.is_sparse() { select(sample) } else { narrowed(sample, problem.a, select) };
        }
        let real = RealProblem::Regression(problem);
        if sample.family == Family::Gaussian {
            return Ok((choice(real, y.values, criterion)?, None));
        }
        let sparse = needed_factors(&problem)
            .and_then(|limits| SparseNormal::new(&problem, &[problem.penalty], limits));
        let is_affordable = needs_decomposition(&real, &Criterion::leave_one_out());
        let on_factors = sparse.map(|normal| {
            leverages::select(sample, problem, Some((&normal, is_affordable)), criterion, limit)
        });
        match on_factors {
            Some(Ok(found)) => Ok(found),
            Some(Err(error)) if !is_affordable || error.is(Cause::Stopped) => Err(error),
            _ if is_affordable => narrowed(sample, problem.a, |sample| {
                leverages::select(sample, problem, None, criterion, limit)
            }),
            _ => Err(invalid!(
                "criterion",
                "needs a factor at each λ, and this problem is too large for that; use `Criterion::k_fold(5)`"
            )),
        }
    })
}
