//! The choice of the search for λ that suits the criterion and the data.

use super::folds;
use super::leverages;
use super::narrow::narrowed;
use super::sample::{Choice, Sample};
use super::terms;
use crate::direct::SparseNormal;
use crate::model::family::Family;
use crate::optimize::column;
use crate::plan::needed_factors;
use crate::prelude::*;
use crate::problem::RealProblem;
use crate::select::{Criterion, Goal, Response, Rule, TrainingRows, choice, needs_decomposition};

/// Chooses λ by `criterion`.
pub(crate) fn select(sample: &Sample<'_>, criterion: &Criterion) -> Result<Choice> {
    if !sample.training.terms.is_empty() || matches!(criterion.rule, Rule::Reml) {
        return terms::select(sample, criterion, None);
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
    sample.with_null_problem(&mut |problem, y| {
        if criterion.has_folds() {
            let select = &mut |sample: &Sample<'_>| folds::select(sample, problem, criterion);
            return if problem.a.is_sparse() { select(sample) } else { narrowed(sample, problem.a, select) };
        }
        let real = RealProblem::Regression(problem);
        if sample.family == Family::Gaussian {
            return Ok((choice(real, y.values, criterion)?, None));
        }
        let is_affordable = needs_decomposition(&real, &Criterion::leave_one_out());
        if let Some(limits) = needed_factors(&problem)
            && let Some(normal) = SparseNormal::new(&problem, &[problem.penalty], limits)
        {
            match leverages::select(sample, problem, Some(&normal), is_affordable, criterion) {
                Err(error) if is_affordable && !error.is(Cause::Stopped) => {}
                outcome => return outcome,
            }
        }
        if !is_affordable {
            return Err(invalid!(
                "criterion",
                "needs a factor at each λ, and this problem is too large for that; use `Criterion::k_fold(5)`"
            ));
        }
        narrowed(sample, problem.a, &mut |sample| leverages::select(sample, problem, None, false, criterion))
    })
}
