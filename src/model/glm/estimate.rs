//! The fitting of a GLM: the choice of λ and θ, the fit at those, and what its statistics need.

use super::fit::GlmEstimate;
use super::reweighting::{Converged, converge};
use super::sample::{Choice, Sample, WorkingResponse};
use super::terms;
use super::theta::{best_theta, converge_with_theta, is_same};
use super::tuning;
use crate::model::distribution::FamilyOptions;
use crate::model::family::Family;
use crate::model::linear::Linear;
use crate::model::options::Controls;
use crate::prelude::*;
use crate::select::{Criterion, Rule, TermRule};

/// Except by REML, a tuned λ and an estimated θ are found in turn, until ln θ moves by less than this.
const LOG_THETA_TOLERANCE: f64 = 1e-3;
/// That takes up to a dozen rounds on small samples, but some of those alternate between two pairs without end.
const MAX_THETA_ROUNDS: usize = 30;

/// Fits at the given `lambda`, or else at the λ that `criterion` chooses.
pub(super) fn estimate(
    sample: &Sample<'_>,
    family: FamilyOptions,
    lambda: Option<f64>,
    criterion: &Criterion,
    warm_start: Option<&Linear>,
) -> Result<GlmEstimate> {
    let n = sample.a.ncols();
    if let Some(found) = warm_start.map(|start| start.x.nrows()).filter(|&found| found != n) {
        return Err(invalid!(
            "warm_start",
            "has {found} coefficients, but `a` has {n} columns; pass a fit to the same columns"
        ));
    }
    let is_estimated = family.family == Family::NegativeBinomial && family.theta.is_none();
    let mut theta = if is_estimated { Some(best_theta(sample, &sample.null_model()?.1)) } else { None };
    // REML chooses θ together with λ. Under any other criterion, θ is estimated from the fit at the chosen λ.
    let is_restricted = lambda.is_none()
        && (matches!(criterion.rule, Rule::Reml)
            || !sample.training.terms.is_empty() && TermRule::of(criterion)? == TermRule::Reml);
    let mut rounds = 0;
    let (Converged { mut point, mut retained, iterations }, lambda, selection, sample) = loop {
        let last_theta = theta;
        let current = &sample.with_theta(theta);
        let chosen = |(selection, start): Choice| (selection.lambda, Some(selection), start);
        let (lambda, selection, start) = match lambda {
            Some(lambda) => {
                (lambda, None, warm_start.map(|start| start.with_intercept(sample.training.has_intercept)))
            }
            None if is_restricted => chosen(terms::select(current, criterion, theta.as_mut())?),
            None => chosen(tuning::select(current, criterion)?),
        };
        let mut weighted = sample.with_theta(theta);
        if let Some(selection) = selection.as_ref().filter(|selection| !selection.terms.is_empty()) {
            weighted.training = sample.training.with_lambdas(&selection.term_lambdas(), n)?.into();
        }
        let fit = match &mut theta {
            Some(theta) if !is_restricted => converge_with_theta(&weighted, lambda, theta, start)?,
            _ => converge(&weighted, lambda, start.as_ref())?,
        };
        let has_settled =
            last_theta.zip(theta).is_none_or(|(last, next)| is_same(last, next, LOG_THETA_TOLERANCE));
        if selection.is_none() || is_restricted || has_settled {
            break (fit, lambda, selection, weighted.with_theta(theta));
        }
        rounds += 1;
        if rounds == MAX_THETA_ROUNDS {
            let message = format_args!(
                "λ and θ, found in turn, have not settled after {rounds} rounds; set `theta`, or fix λ"
            );
            return Err(Error::unconverged(message, fit.point.linear.x.column(0).to_vec(), 1));
        }
    };
    // The statistics use the expected information, where that differs from the observed information.
    let expected = |(&weight, &eta): (&f64, &f64)| {
        Some(if weight > 0.0 { weight * sample.distribution.expected_curvature(eta)? } else { 0.0 })
    };
    if let Some(weights) =
        sample.weights.iter().zip(&point.eta).map(expected).collect::<Option<Array1<f64>>>()
        && retained.withheld().is_none()
    {
        let free = sample.with_controls(Controls { statistics: true, ..Controls::default() });
        let zeros = WorkingResponse { targets: Array1::zeros(weights.len()), origin: 0.0 };
        let working = free.solve_working(&weights, &zeros, None, lambda, 1e-6, &mut |_, _| Ok(true))?;
        point.linear = point.linear.about(working.linear.means);
        retained = working.retained.expect("it was asked for");
    }
    let deviance = 2.0 * point.losses.total();
    if !deviance.is_finite() {
        return Err(Error::out_of_range("the deviance is too large for an f64"));
    }
    Ok(GlmEstimate {
        family: sample.family,
        parameter: theta.or(family.parameter()?),
        linear: point.linear,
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
