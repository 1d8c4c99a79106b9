//! The error for a problem that is too nearly singular, with a λ that was tried and works.

use std::f64::consts::LOG10_2;

use super::direct::{Data, Plan};
use crate::error::{Error, ErrorKind};
use crate::kernel::RealMatrix;
use crate::penalty::Form;
use crate::problem::{ShiftedSystem, Targets};
use crate::refine::Design;

pub(super) fn ill_conditioned(plan: &Plan<'_>, lambda: f64, y: Option<&Targets<'_>>) -> Error {
    let (subject, candidates) = match &plan.data {
        Data::Regression(design) => ("the least-squares problem", regression_candidates(design, lambda)),
        Data::Shifted(system) => ("A + λL", shifted_candidates(system, lambda)),
    };
    let is_new = |&other: &f64| other.is_finite() && other != 0.0 && other != lambda;
    let suggested_lambda = candidates.into_iter().filter(is_new).find(|&other| plan.succeeds(other, y));
    let remedy = match (suggested_lambda, &plan.data) {
        (Some(other), _) => format!("λ = {other:?} works"),
        (None, Data::Regression(design)) if !matches!(design.problem.penalty, Form::Identity) => {
            "no other λ helps, because `a` and the `penalty` share a null vector, or nearly so: penalise that direction too".into()
        }
        (None, Data::Shifted(ShiftedSystem { l: Some(_), .. })) => "no other λ that was tried helps: check that `l` is invertible".into(),
        (None, _) => "no other λ that was tried helps: rescale the data".into(),
    };
    let other_solver = if plan.recipe.is_single_method() { ", or try the `Auto` solver" } else { "" };
    Error::new(
        ErrorKind::IllConditioned { suggested_lambda },
        format_args!(
            "at `lambda` = {lambda:?} {subject} is singular, or too ill conditioned to solve to {:e}; {remedy}{other_solver}",
            plan.tolerance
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
