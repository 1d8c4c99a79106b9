//! λ from one fit at each: by GCV, or by approximate leave-one-out, in which one Newton step from the full fit stands
//! for each refit (Rahnama Rad and Maleki, 2020).

use std::cell::RefCell;

use super::folds;
use super::reweighting::{Converged, converge};
use super::sample::{Sample, column};
use super::terms;
use crate::model::family::Family;
use crate::model::linear::Linear;
use crate::model::options::Controls;
use crate::prelude::*;
use crate::problem::{RealProblem, Regression};
use crate::select::{
    Criterion, Effort, Goal, LambdaRange, Response, Rule, TrainingRows, needs_decomposition, search,
};
use crate::solution::{CriterionKind, Selection};
use crate::spectral::STATISTIC_TOLERANCE;

/// The curvatures fall as the fit improves, so the search goes this far below the null model's spectrum.
const BELOW_SPECTRUM: f64 = 1e-6;

/// The error of a leverage h from a factor, and the least 1 − h that then has the digits of a statistic.
const LEVERAGE_TOLERANCE: f64 = 1e-9;
const LEAST_SLACK: f64 = LEVERAGE_TOLERANCE / STATISTIC_TOLERANCE;

/// The mean weighted deviance of the rows, each predicted without itself.
fn held_out_deviance(sample: &Sample<'_>, fit: &Converged, lambda: f64) -> Result<f64> {
    let point = &fit.point;
    let (weights, working_residuals) = (point.losses.curvatures(), point.losses.working_residuals());
    let targets = &point.eta - &sample.offset + working_residuals;
    let residuals = || {
        sample.with_path((&weights, &targets), |dense, y| {
            Ok(dense.hold_out(y, &[lambda])?.remove_axis(Axis(1)))
        })
    };
    let leverages =
        sample.leverages(&weights, lambda, LEVERAGE_TOLERANCE).unwrap_or_else(|| Array1::ones(weights.len()));
    // The subtraction in 1 − h magnifies the error of h. Such rows are held out of the working problem, as are all
    // where no factor gives h.
    let is_tight = |i: usize| 1.0 - leverages[i] < LEAST_SLACK;
    let residuals = sample.live().any(is_tight).then(residuals);
    let held_out = |i: usize| match residuals.as_ref().filter(|_| is_tight(i)) {
        Some(residuals) => residuals
            .as_ref()
            .map_or(f64::NAN, |residuals| point.eta[i] + working_residuals[i] - residuals[i]),
        None => point.eta[i] - working_residuals[i] * leverages[i] / (1.0 - leverages[i]),
    };
    let score = 2.0 * sample.losses(held_out).total() / sample.training.rows as f64;
    Ok(if score.is_nan() { f64::INFINITY } else { score })
}

/// m·deviance/(m − tr H)².
fn gcv(sample: &Sample<'_>, fit: &Converged, lambda: f64) -> Result<f64> {
    let (losses, m) = (&fit.point.losses, sample.training.rows as f64);
    let leverages = sample.leverages(&losses.curvatures(), lambda, LEVERAGE_TOLERANCE);
    let left = match leverages.map(|leverages| m - leverages.sum()).filter(|&left| left >= LEAST_SLACK * m) {
        Some(left) => left,
        None => sample.with_path((&losses.curvatures(), &losses.working_residuals()), |dense, y| {
            Ok(dense.residual_and_rows_left(y, lambda)?.1)
        })?,
    };
    Ok(Some(2.0 * m * losses.total() / left.powi(2)).filter(|score| !score.is_nan()).unwrap_or(f64::INFINITY))
}

/// Where λ matters for the model without slopes.
fn null_range(sample: &Sample<'_>) -> Result<LambdaRange> {
    let eta = sample.null_model()?.1;
    let losses = sample.losses(|i| eta[i]);
    sample.with_path((&losses.curvatures(), &losses.working_residuals()), |dense, _| Ok(dense.path.range()))
}

/// The choice, and coefficients near it.
pub(crate) fn select(
    sample: &Sample<'_>,
    criterion: &Criterion,
    limit: usize,
) -> Result<(Selection, Option<Linear>)> {
    if !sample.training.terms.is_empty() || matches!(criterion.rule, Rule::Reml) {
        return terms::select(sample, criterion, limit);
    }
    let has_classes =
        sample.family == Family::Binomial && sample.live().all(|i| sample.family.escape(sample.y[i]) != 0.0);
    let problem = Regression { weights: Some(column(&sample.weights)), ..sample.training.problem(sample.a) };
    let criterion = &criterion.resolved(Goal::Prediction(&TrainingRows {
        problem,
        has_intercept: sample.training.has_intercept,
        y: column(&sample.y),
        response: if has_classes { Response::Classes } else { Response::Numbers },
        has_leverages: sample.training.controls.bounds.is_none(),
    }))?;
    let is_decomposed = needs_decomposition(&RealProblem::Regression(problem), &Criterion::leave_one_out());
    let score = match criterion.rule {
        Rule::Blocks(_) | Rule::Groups(_) => return folds::select(sample, criterion, limit),
        Rule::LeaveOneOut | Rule::Gcv(1.0) if !is_decomposed => {
            return Err(invalid!(
                "criterion",
                "needs a decomposition, and this problem is too large for one; use `Criterion::k_fold(5)`"
            ));
        }
        Rule::LeaveOneOut => held_out_deviance,
        Rule::Gcv(1.0) => gcv,
        _ => {
            return Err(invalid!(
                "criterion",
                "is a rule for least squares; a `Glm` takes `k_fold`, `grouped`, `leave_one_out`, `gcv` or `reml`"
            ));
        }
    };
    let controls = Controls { statistics: false, ..Controls::default() };
    minimize(&sample.reweighted(sample.weights.clone(), controls), criterion.kind(), score, limit)
}

fn minimize(
    sample: &Sample<'_>,
    kind: CriterionKind,
    score_of: fn(&Sample<'_>, &Converged, f64) -> Result<f64>,
    limit: usize,
) -> Result<(Selection, Option<Linear>)> {
    let LambdaRange { span, floor, exponent } = null_range(sample)?;
    let per_decade = if Effort::is_costly_as_dense(sample.a) { 1.0 } else { 2.0 };
    let grid = span
        .map_or(vec![0.0], |span| search::grid(span, floor.max(BELOW_SPECTRUM * span.0), per_decade, true));
    let lambda_at = |log: f64| if span.is_some() { scalbn(log.exp(), exponent) } else { 1.0 };
    let (fits, failure) = (RefCell::new(Vec::<(f64, Linear)>::new()), RefCell::new(None::<(f64, Error)>));
    let nearest = |log: f64| {
        let fits = fits.borrow();
        fits.iter().min_by(|a, b| (a.0 - log).abs().total_cmp(&(b.0 - log).abs())).map(|fit| fit.1.clone())
    };
    let score = |log: f64| {
        // Below a λ that could be fitted, a fit that fails would fail at every smaller λ, and slowly.
        let is_beyond = |failed: f64| log < failed && fits.borrow().iter().any(|fit| fit.0 > failed);
        if !lambda_at(log).is_normal()
            || failure.borrow().as_ref().is_some_and(|failure| is_beyond(failure.0))
        {
            return f64::INFINITY;
        }
        let scored = converge(sample, lambda_at(log), nearest(log).as_ref(), limit).and_then(|fit| {
            fits.borrow_mut().push((log, fit.point.linear.clone()));
            score_of(sample, &fit, lambda_at(log))
        });
        scored.unwrap_or_else(|error| {
            failure.replace(Some((log, error)));
            f64::INFINITY
        })
    };
    // From the greatest λ down, so that each fit starts from its neighbour.
    let scores = |points: &[(f64, usize)]| {
        let falling: Vec<f64> = points.iter().rev().map(|point| score(point.0)).collect();
        falling.into_iter().rev().collect()
    };
    let Some(found) = search::minimize(&grid, 1, search::TOLERANCE, scores).pop().flatten() else {
        return Err(failure.take().map_or_else(
            || invalid!("a", "has too few rows, or too extreme a scale, to choose λ by leaving one out"),
            |failure| failure.1,
        ));
    };
    let rows = sample.training.rows as f64;
    let margin = search::negligible_deviance(sample.weights.sum(), rows) / rows;
    let (best, optimum) = match sample.can_separate() {
        true => search::short_of_separation(found.0, found.1, margin, &grid, score),
        false => found,
    };
    Ok((Selection::new(kind, lambda_at(best.log), best.score, optimum), nearest(best.log)))
}
