//! The error for a problem that is too nearly singular, with a λ that was tried and works.

use std::f64::consts::LOG10_2;

use crate::error::SHARED_NULL_VECTOR;
use crate::penalty::Form;
use crate::prelude::*;
use crate::problem::ShiftedSystem;
use crate::spectral::ModalProblem;
use crate::system::Design;

/// The advice if no other λ works, and the penalty is ‖x‖² or L = I.
const RESCALE: &str = "no other λ that was tried helps: rescale the data";
/// The advice if no other λ works with the caller's L.
const CHECK_L: &str = "no other λ that was tried helps: check that `l` is invertible";

/// What an error needs to know about a singular problem.
pub(crate) struct Subject {
    /// What the message calls the problem.
    name: &'static str,
    /// The other values of λ to try, in order.
    candidates: Vec<f64>,
    /// The advice if none of them works. `None` if A and the penalty must then share a null vector.
    last_resort: Option<&'static str>,
}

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
        Self {
            name: "the least-squares problem",
            candidates: regression_candidates(balanced, lambda),
            last_resort: matches!(penalty, Form::Identity).then_some(RESCALE),
        }
    }

    pub fn of_system(system: &ShiftedSystem<'_>, lambda: f64) -> Self {
        Self {
            name: "A + λL",
            candidates: shifted_candidates(system, lambda),
            last_resort: Some(if system.l.is_some() { CHECK_L } else { RESCALE }),
        }
    }

    /// Adds to the `refusal` of a factor a λ at which an iteration converges, if it finds one.
    pub fn or_larger_lambda(self, refusal: Error, works: &dyn Fn(f64) -> bool) -> Error {
        match self.candidates.into_iter().find(|&other| other.is_normal() && works(other)) {
            Some(other) => refusal.with_remedies(
                format_args!("a larger λ also lets an iteration converge: λ = {other:?} works"),
                "an iteration may also converge at a λ that you give",
            ),
            None => refusal,
        }
    }

    /// The error for a problem that cannot be solved to `tolerance` at `lambda`. It suggests the first
    /// candidate that `works`. `auto_succeeds` says that the automatic choice succeeds where the caller's
    /// solver did not.
    pub fn refusal(
        self,
        lambda: f64,
        tolerance: f64,
        auto_succeeds: bool,
        works: &dyn Fn(f64) -> bool,
    ) -> Error {
        let Self { name, candidates, last_resort } = self;
        let is_new = |&other: &f64| other.is_finite() && other != 0.0 && other != lambda;
        let suggested_lambda = candidates.into_iter().filter(is_new).find(|&other| works(other));
        let last_resort = if auto_succeeds { Some(RESCALE) } else { last_resort };
        let or_auto = if auto_succeeds { ", or try the `Auto` solver" } else { "" };
        let remedy = suggested_lambda
            .map_or(last_resort.unwrap_or(SHARED_NULL_VECTOR).into(), |other| format!("λ = {other:?} works"));
        let error = Error::new(
            ErrorKind::IllConditioned { suggested_lambda },
            format_args!(
                "at `lambda` = {lambda:?} {name} is singular, or too ill conditioned to solve to {tolerance:e}; {remedy}{or_auto}"
            ),
        );
        if suggested_lambda.is_none() && last_resort.is_none() {
            error.caused_by(Cause::SharedNullVector)
        } else {
            error
        }
    }
}

/// A series converges beyond its radius, but rounding can spoil it there if its terms first grow. So the λ
/// that `error` suggests is tried, and raised until it works.
pub(crate) fn with_tried_lambda(error: Error, works: &dyn Fn(f64) -> bool) -> Error {
    let ErrorKind::NoConvergence { suggested_lambda: Some(least) } = error.kind() else { return error };
    let mut others = [0, 2, 8, 32].into_iter().map(|decades| least * power_of_ten(decades));
    Error::new(
        ErrorKind::NoConvergence {
            suggested_lambda: others.find(|&other| other.is_finite() && works(other)),
        },
        error,
    )
}

/// 10ᵉ as it would be written in a program, so that the message can be copied. It is 5ᵉ·2ᵉ, rounded once. Parsing its
/// text would link 16 kB of tables and code into every program.
fn power_of_ten(e: i32) -> f64 {
    let factor = if e < 0 { TripleDouble::reciprocal(5.0) } else { 5.0.into() };
    let power = (0..e.abs().min(400)).fold(TripleDouble::from(1.0), |power, _| power * factor);
    scalbn(power.rounded(), e)
}

/// Lists values from the given λ towards the one at which the penalty is as large as the data. Larger ones
/// follow, for penalties with very uneven entries.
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

#[test]
fn a_power_of_ten_equals_its_literal() {
    for e in (-307..=320).chain([-400]) {
        assert_eq!(power_of_ten(e), format!("1e{e}").parse::<f64>().unwrap(), "{e}");
    }
}
