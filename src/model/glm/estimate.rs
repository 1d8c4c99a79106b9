//! From the data to a fit: λ and θ where they are to be found, and then the figures.

use super::fit::GlmEstimate;
use super::reweighting::{Converged, converge};
use super::sample::Sample;
use super::terms;
use super::theta::{best_theta, converge_with_theta, is_same};
use super::tuning;
use crate::model::distribution::FamilyOptions;
use crate::model::family::Family;
use crate::model::linear::Linear;
use crate::prelude::*;
use crate::select::{Criterion, Rule, TermRule};
use crate::solution::Selection;

/// Except by REML, a tuned λ and an estimated θ are found in turn, until ln θ moves by less than this.
const LOG_THETA_TOLERANCE: f64 = 1e-3;
/// That takes up to a dozen rounds on small samples, but some of those jump for ever between two pairs.
const MAX_THETA_ROUNDS: usize = 30;

/// The fit at the given or the chosen λ, with θ if that is estimated.
fn tuned_fit(
    sample: &Sample<'_>,
    theta: Option<f64>,
    (lambda, criterion): (Option<f64>, &Criterion),
    start: Option<&Linear>,
    limit: usize,
) -> Result<(Converged, Option<Selection>, Option<f64>)> {
    let with_theta = theta.map(|theta| sample.with_theta(theta));
    let sample = with_theta.as_ref().unwrap_or(sample);
    let (lambda, selection, start) = match lambda {
        Some(lambda) => {
            (lambda, None, start.map(|start| start.with_intercept(sample.training.has_intercept)))
        }
        None => {
            tuning::select(sample, criterion, limit).map(|(best, start)| (best.lambda, Some(best), start))?
        }
    };
    let weighted = with_term_lambdas(sample, selection.as_ref())?;
    let sample = weighted.as_ref().unwrap_or(sample);
    match theta {
        Some(theta) => converge_with_theta(sample, lambda, (theta, start), limit)
            .map(|(fit, theta)| (fit, selection, Some(theta))),
        None => Ok((converge(sample, lambda, start.as_ref(), limit)?, selection, None)),
    }
}

/// The fit where REML chooses λ and θ together, from this `theta` on.
fn restricted_fit(
    sample: &Sample<'_>,
    theta: &mut f64,
    criterion: &Criterion,
    limit: usize,
) -> Result<(Converged, Option<Selection>)> {
    let (selection, start) = terms::select(&sample.with_theta(*theta), criterion, Some(theta), limit)?;
    let sample = sample.with_theta(*theta);
    let weighted = with_term_lambdas(&sample, Some(&selection))?;
    Ok((
        converge(weighted.as_ref().unwrap_or(&sample), selection.lambda, start.as_ref(), limit)?,
        Some(selection),
    ))
}

fn with_term_lambdas<'s>(sample: &Sample<'s>, selection: Option<&Selection>) -> Result<Option<Sample<'s>>> {
    let weighted = |selection: &Selection| {
        sample
            .training
            .with_lambdas(&selection.term_lambdas(), sample.a.ncols())
            .map(|training| sample.with_training(training))
    };
    selection.filter(|selection| !selection.terms.is_empty()).map(weighted).transpose()
}

pub(super) fn estimate(
    sample: &Sample<'_>,
    family: FamilyOptions,
    (lambda, criterion): (Option<f64>, &Criterion),
    start: Option<&Linear>,
    limit: usize,
) -> Result<GlmEstimate> {
    let n = sample.a.ncols();
    if let Some(found) = start.map(|start| start.x.nrows()).filter(|&found| found != n) {
        let message = format_args!("has {found} coefficients, but `a` has {n} columns");
        return Err(Error::invalid_argument("warm_start", message));
    }
    let is_estimated = family.family == Family::NegativeBinomial && family.theta.is_none();
    let (mut theta, mut rounds) =
        (is_estimated.then(|| sample.null_model().map(|null| best_theta(sample, &null.1))).transpose()?, 0);
    let is_restricted = lambda.is_none()
        && (matches!(criterion.rule, Rule::Reml)
            || !sample.training.terms.is_empty() && TermRule::of(criterion)? == TermRule::Reml);
    let (Converged { point, retained, iterations }, selection) = loop {
        if let (Some(theta), true) = (&mut theta, is_restricted) {
            break restricted_fit(sample, theta, criterion, limit).map_err(Error::of_tuned_call)?;
        }
        let (fit, selection, next) = tuned_fit(sample, theta, (lambda, criterion), start, limit)
            .map_err(|error| if lambda.is_none() { error.of_tuned_call() } else { error })?;
        let has_moved = theta.zip(next).is_some_and(|both| !is_same(both.into(), LOG_THETA_TOLERANCE));
        (theta, rounds) = (next, rounds + 1);
        if lambda.is_some() || !has_moved {
            break (fit, selection);
        }
        if rounds == MAX_THETA_ROUNDS {
            let message = format_args!(
                "λ and θ, found in turn, have not settled after {rounds} rounds; set `theta`, or fix λ"
            );
            return Err(Error::unconverged(message, fit.point.linear.x.column(0).to_vec(), 1));
        }
    };
    let (lambda, with_theta) = (
        lambda.or(selection.as_ref().map(Selection::lambda)).expect("λ is given or chosen"),
        theta.map(|theta| sample.with_theta(theta)),
    );
    let sample = with_theta.as_ref().unwrap_or(sample);
    // The statistics take the expected information, where that differs from the observed.
    let expected = |(&weight, &eta): (&f64, &f64)| {
        Some(if weight > 0.0 { weight * sample.distribution.expected_curvature(eta)? } else { 0.0 })
    };
    let (linear, retained) =
        match sample.weights.iter().zip(&point.eta).map(expected).collect::<Option<Array1<f64>>>() {
            Some(weights) if retained.withheld().is_none() => {
                let weighted = with_term_lambdas(sample, selection.as_ref())?;
                weighted
                    .as_ref()
                    .unwrap_or(sample)
                    .retained(&weights, lambda)
                    .map(|(about, retained)| (point.linear.about(about.means), retained))?
            }
            _ => (point.linear, retained),
        };
    let deviance = 2.0 * point.losses.total();
    if !deviance.is_finite() {
        return Err(Error::out_of_range("the deviance is too large for an f64"));
    }
    Ok(GlmEstimate {
        family: sample.family,
        parameter: theta.or(family.parameter()?),
        linear,
        retained: retained.into(),
        lambda,
        selection,
        iterations,
        has_offset: false,
        deviance,
        pearson: if sample.distribution.has_dispersion() { sample.pearson(&point.eta) } else { 0.0 },
        log_likelihood: sample.log_likelihood(deviance),
        saves_data: false,
    })
}
