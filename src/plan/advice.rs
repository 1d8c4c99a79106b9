//! The error for a problem that is too nearly singular, with a λ that was tried and works.

use std::f64::consts::LOG10_2;

use crate::error::SHARED_NULL_VECTOR;
use crate::penalty::Form;
use crate::prelude::*;
use crate::problem::ShiftedSystem;
use crate::spectral::ModalProblem;
use crate::system::Design;

/// What to advise if no other λ works.
#[derive(Clone, Copy, PartialEq)]
enum LastResort {
    Rescale,
    CheckL,
    PenaliseMore,
}

impl LastResort {
    fn text(self) -> &'static str {
        match self {
            Self::Rescale => "no other λ that was tried helps: rescale the data",
            Self::CheckL => "no other λ that was tried helps: check that `l` is invertible",
            Self::PenaliseMore => SHARED_NULL_VECTOR,
        }
    }
}

/// What is singular, the other λ to try, and the remedy if none works.
pub(crate) struct Subject(&'static str, Vec<f64>, LastResort);

impl Subject {
    pub fn of_design(design: &Design<'_>, lambda: f64) -> Self {
        Self::of_regression(design.problem.penalty, design.balanced_log_lambda(), lambda)
    }

    pub fn of_modes(modal: &ModalProblem<'_>, lambda: f64) -> Self {
        let balanced = 2.0 * (modal.size / modal.root.map_or(1.0, |root| root.1)).log2();
        Self::of_regression(modal.problem.penalty, balanced, lambda)
    }

    /// `balanced` is log₂ of the λ at which the penalty is as large as the data.
    fn of_regression(penalty: Form<'_>, balanced: f64, lambda: f64) -> Self {
        let otherwise =
            if matches!(penalty, Form::Identity) { LastResort::Rescale } else { LastResort::PenaliseMore };
        Self("the least-squares problem", regression_candidates(balanced, lambda), otherwise)
    }

    pub fn of_system(system: &ShiftedSystem<'_>, lambda: f64) -> Self {
        Self(
            "A + λL",
            shifted_candidates(system, lambda),
            if system.l.is_some() { LastResort::CheckL } else { LastResort::Rescale },
        )
    }

    /// Adds to the refusal of a factor a λ at which an iteration does without one.
    pub fn or_larger_lambda(self, refusal: Error, works: impl Fn(f64) -> bool) -> Error {
        match self.1.into_iter().find(|&other| other.is_normal() && works(other)) {
            Some(other) => refusal.with_remedies(
                format_args!("a larger λ also lets an iteration converge: λ = {other:?} works"),
                "an iteration may also converge at a λ that you give",
            ),
            None => refusal,
        }
    }

    /// `is_of_method` says that the automatic choice succeeds where the caller's did not.
    pub fn refusal(
        self,
        lambda: f64,
        tolerance: f64,
        is_of_method: bool,
        works: impl Fn(f64) -> bool,
    ) -> Error {
        let Self(subject, candidates, otherwise) = self;
        let is_new = |&other: &f64| other.is_finite() && other != 0.0 && other != lambda;
        let suggested_lambda = candidates.into_iter().filter(is_new).find(|&other| works(other));
        let (otherwise, or_auto) =
            if is_of_method { (LastResort::Rescale, ", or try the `Auto` solver") } else { (otherwise, "") };
        let remedy = suggested_lambda.map_or(otherwise.text().into(), |other| format!("λ = {other:?} works"));
        let error = Error::new(
            ErrorKind::IllConditioned { suggested_lambda },
            format_args!(
                "at `lambda` = {lambda:?} {subject} is singular, or too ill conditioned to solve to {tolerance:e}; {remedy}{or_auto}"
            ),
        );
        if suggested_lambda.is_none() && otherwise == LastResort::PenaliseMore {
            error.caused_by(Cause::SharedNullVector)
        } else {
            error
        }
    }
}

/// A series converges beyond its radius, but rounding can spoil it there if its terms first grow. So the λ
/// that `error` suggests is tried, and raised until it works.
pub(crate) fn with_tried_lambda(error: Error, works: impl Fn(f64) -> bool) -> Error {
    let ErrorKind::NoConvergence { suggested_lambda: Some(least) } = error.kind() else { return error };
    let mut others = [0, 2, 8, 32].into_iter().map(|decades| least * power_of_ten(decades));
    Error::new(
        ErrorKind::NoConvergence {
            suggested_lambda: others.find(|&other| other.is_finite() && works(other)),
        },
        error,
    )
}

/// 10ᵉ as it would be written in a program, so that the message can be copied.
fn power_of_ten(e: i32) -> f64 {
    format!("1e{e}").parse().unwrap_or(f64::NAN)
}

/// From the given λ towards the one at which the penalty is as large as the data, and then beyond,
/// for penalties with very uneven entries.
fn regression_candidates(balanced: f64, lambda: f64) -> Vec<f64> {
    let balanced = (balanced * LOG10_2).round() as i32;
    let side = if lambda.log10() > f64::from(balanced) { 1 } else { -1 };
    let towards = [24, 20, 16, 12, 8, 4, 0].map(|distance| power_of_ten(balanced + side * distance));
    let beyond = [16, 64, 256].map(|distance| power_of_ten(balanced + distance));
    let is_nearer = |other: &f64| (lambda - other) * f64::from(side) > 0.0;
    towards.into_iter().filter(is_nearer).chain(beyond).collect()
}

fn shifted_candidates(system: &ShiftedSystem<'_>, lambda: f64) -> Vec<f64> {
    let log_size = |matrix: Matrix<'_>| {
        let (least, greatest) = matrix.range();
        Some(greatest.max(-least).log10()).filter(|log| log.is_finite()).unwrap_or(0.0)
    };
    let balanced = (log_size(system.a) - system.l.map_or(0.0, log_size)).round() as i32;
    [-10, -6, -2, 0, 2, 6, 16]
        .map(|distance| lambda + power_of_ten(balanced + distance).copysign(lambda))
        .into()
}
