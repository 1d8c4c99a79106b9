//! λ by approximate leave-one-out: one Newton step from the full fit stands for each refit (Rahnama Rad
//! and Maleki, 2020).

use std::cell::RefCell;

use super::reweighting::{Converged, converge};
use super::sample::Sample;
use crate::model::linear::Linear;
use crate::prelude::*;
use crate::select::search;
use crate::solution::{Optimum, Selection};
use crate::spectral::STATISTIC_TOLERANCE;

/// The curvatures fall as the fit improves, so the search goes this far below the null model's spectrum.
const BELOW_SPECTRUM: f64 = 1e-6;

/// The mean weighted deviance of the rows, each predicted without itself.
fn held_out_deviance(sample: &Sample<'_>, fit: &Converged, lambda: f64) -> Result<f64> {
    let point = &fit.point;
    let (weights, working_residuals) = (point.losses.curvatures(), point.losses.working_residuals());
    let deviations = fit.uncertainty.predictive_deviations(&point.linear, sample.a, lambda)?;
    let leverages = (deviations * weights.sqrt()).pow2();
    // The subtraction in 1 − h magnifies the error of h. Such rows are held out of the working problem.
    let modes = fit.uncertainty.modes()?;
    let least_slack = 10.0 * modes.error(modes.scaled(lambda)).max(f64::EPSILON) / STATISTIC_TOLERANCE;
    let is_tight = |i: usize| leverages[i] > 0.5 && 1.0 - leverages[i] < least_slack;
    let residuals = sample.live().any(is_tight).then(|| {
        sample.held_out_residuals(&weights, &(&point.eta - &sample.offset + working_residuals), lambda)
    });
    let held_out = |i: usize| match residuals.as_ref().filter(|_| is_tight(i)) {
        Some(residuals) => residuals
            .as_ref()
            .map_or(f64::NAN, |residuals| point.eta[i] + working_residuals[i] - residuals[i]),
        None => point.eta[i] - working_residuals[i] * leverages[i] / (1.0 - leverages[i]),
    };
    let score = 2.0 * sample.losses(held_out).total() / sample.training.rows as f64;
    Ok(if score.is_nan() { f64::INFINITY } else { score })
}

/// The choice, and the coefficients there.
pub(crate) fn select(sample: &Sample<'_>, limit: usize) -> Result<(Selection, Option<Linear>)> {
    let eta = sample.null_model()?.1;
    let losses = sample.losses(|i| eta[i]);
    let uncertainty = sample
        .uncertainty(&losses.curvatures(), 0.0)
        .or_else(|error| match error.kind() {
            ErrorKind::IllConditioned { suggested_lambda: Some(lambda) } => {
                sample.uncertainty(&losses.curvatures(), lambda)
            }
            _ => Err(error),
        })?
        .1;
    let modes = uncertainty.modes()?;
    let span = modes.span();

    let grid = span
        .map_or(vec![0.0], |span| search::grid(span, modes.floor.max(BELOW_SPECTRUM * span.0), 2.0, true));
    let lambda_at = |log: f64| if span.is_some() { scalbn(log.exp(), modes.exponent) } else { 1.0 };

    let (fits, failure) = (RefCell::new(Vec::<(f64, Linear)>::new()), RefCell::new(None::<(f64, Error)>));
    let nearest = |log: f64| {
        let fits = fits.borrow();
        fits.iter().min_by(|a, b| (a.0 - log).abs().total_cmp(&(b.0 - log).abs())).map(|fit| fit.1.clone())
    };
    let score = |log: f64| {
        // A fit that fails would fail at every smaller λ, and slowly.
        if !lambda_at(log).is_normal() || failure.borrow().as_ref().is_some_and(|failure| log < failure.0) {
            return f64::INFINITY;
        }
        let scored = converge(sample, lambda_at(log), nearest(log).as_ref(), limit).and_then(|fit| {
            fits.borrow_mut().push((log, fit.point.linear.clone()));
            held_out_deviance(sample, &fit, lambda_at(log))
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
    let Some((best, optimum)) = search::minimize(&grid, 1, scores).pop().flatten() else {
        return Err(failure.take().map_or_else(
            || invalid!("a", "has too few rows, or too extreme a scale, to choose λ by leaving one out"),
            |failure| failure.1,
        ));
    };
    if let (Optimum::LowerEnd, Some((_, error))) = (optimum, failure.take())
        && matches!(error.kind(), ErrorKind::NoConvergence { .. })
    {
        return Err(error);
    }
    Ok((Selection { lambda: lambda_at(best.log), score: best.score, optimum }, nearest(best.log)))
}
