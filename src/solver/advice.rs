//! The error for a problem that is too nearly singular, with a λ that was tried and works.

use std::f64::consts::LOG10_2;

use super::direct::{Data, Plan};
use crate::error::{Error, ErrorKind};
use crate::kernel::RealMatrix;
use crate::penalty::{Form, SHARED_NULL_VECTOR};
use crate::problem::{ShiftedSystem, Targets};
use crate::refine::Design;

pub(super) fn ill_conditioned(plan: &Plan<'_>, lambda: f64, y: Option<&Targets<'_>>) -> Error {
    let works = |other| plan.succeeds(other, y);
    let is_of_method = plan.recipe.is_single_method() && plan.automatic().succeeds(lambda, y);
    let (subject, candidates, otherwise) = match &plan.data {
        Data::Regression(design) => {
            (LEAST_SQUARES, regression_candidates(design, lambda), last_resort(design))
        }
        Data::Shifted(system) => {
            ("A + λL", shifted_candidates(system, lambda), if system.l.is_some() { CHECK_L } else { RESCALE })
        }
    };
    let otherwise = if is_of_method { RESCALE } else { otherwise };
    let error = advise(subject, lambda, plan.tolerance, candidates, works, otherwise);
    if is_of_method { error.or_else("try the `Auto` solver") } else { error }
}

/// A series converges beyond its radius, but rounding can spoil it there if its terms first grow. So the λ
/// that `error` suggests is tried, and raised until it works.
pub(super) fn with_tried_lambda(error: Error, plan: &Plan<'_>, y: Option<&Targets<'_>>) -> Error {
    let ErrorKind::NoConvergence { suggested_lambda: Some(least) } = error.kind() else { return error };
    let suggested_lambda = [1.0, 1e2, 1e8, 1e32]
        .map(|factor| least * factor)
        .into_iter()
        .find(|&lambda| lambda.is_finite() && plan.succeeds(lambda, y));
    Error::new(ErrorKind::NoConvergence { suggested_lambda }, error)
}

pub(super) fn of_regression(
    design: &Design<'_>,
    lambda: f64,
    tolerance: f64,
    works: impl Fn(f64) -> bool,
) -> Error {
    advise(
        LEAST_SQUARES,
        lambda,
        tolerance,
        regression_candidates(design, lambda),
        works,
        last_resort(design),
    )
}

fn last_resort(design: &Design<'_>) -> &'static str {
    if matches!(design.problem.penalty, Form::Identity) { RESCALE } else { SHARED_NULL_VECTOR }
}

const LEAST_SQUARES: &str = "the least-squares problem";
const RESCALE: &str = "no other λ that was tried helps: rescale the data";
const CHECK_L: &str = "no other λ that was tried helps: check that `l` is invertible";

fn advise(
    subject: &str,
    lambda: f64,
    tolerance: f64,
    candidates: Vec<f64>,
    works: impl Fn(f64) -> bool,
    otherwise: &str,
) -> Error {
    let is_new = |&other: &f64| other.is_finite() && other != 0.0 && other != lambda;
    let suggested_lambda = candidates.into_iter().filter(is_new).find(|&other| works(other));
    let remedy = suggested_lambda.map_or(otherwise.into(), |other| format!("λ = {other:?} works"));
    Error::new(
        ErrorKind::IllConditioned { suggested_lambda },
        format_args!(
            "at `lambda` = {lambda:?} {subject} is singular, or too ill conditioned to solve to {tolerance:e}; {remedy}"
        ),
    )
}

/// 10ᵉ as it would be written in a program, so that the message can be copied.
fn power_of_ten(e: i32) -> f64 {
    format!("1e{e}").parse().unwrap_or(f64::NAN)
}

/// From the given λ towards the one at which the penalty is as large as the data, and then beyond,
/// for penalties with very uneven entries.
fn regression_candidates(design: &Design<'_>, lambda: f64) -> Vec<f64> {
    let balanced = (design.balanced_log_lambda() * LOG10_2).round() as i32;
    let side = if lambda.log10() > f64::from(balanced) { 1 } else { -1 };
    let towards = [24, 20, 16, 12, 8, 4, 0].map(|distance| power_of_ten(balanced + side * distance));
    let beyond = [16, 64, 256].map(|distance| power_of_ten(balanced + distance));
    let is_nearer = |other: &f64| (lambda - other) * f64::from(side) > 0.0;
    towards.into_iter().filter(is_nearer).chain(beyond).collect()
}

fn shifted_candidates(system: &ShiftedSystem<'_>, lambda: f64) -> Vec<f64> {
    let log_size = |matrix: RealMatrix<'_>| {
        let (least, greatest) = matrix.range();
        Some(greatest.max(-least).log10()).filter(|log| log.is_finite()).unwrap_or(0.0)
    };
    let balanced = (log_size(system.a) - system.l.map_or(0.0, log_size)).round() as i32;
    [-10, -6, -2, 0, 2, 6, 16]
        .map(|distance| lambda + power_of_ten(balanced + distance).copysign(lambda))
        .into()
}
