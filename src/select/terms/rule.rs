//! The criteria that can choose a λ for each term.

use std::f64::consts::LN_2;

use crate::prelude::*;
use crate::select::criterion::{Criterion, Rule};
use crate::select::goal::Goal;
use crate::select::search::lambda_out_of_range;
use crate::solution::{CriterionKind, Optimum, Selection};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TermRule {
    Reml,
    Gcv,
    LeaveOneOut,
}

impl TermRule {
    /// A search ends when a step would lower −2 ln likelihood by less than this.
    pub const TOLERANCE: f64 = 1e-7;
    /// The tolerance for each of many targets of wide data.
    pub const ROUGH_TOLERANCE: f64 = 1e-3;
    /// Below this, 1 − h and m − tr H have lost half their digits to the subtraction.
    pub const LEAST_SLACK: f64 = 1e-8;

    pub fn of(criterion: &Criterion) -> Result<Self> {
        match criterion.resolved(Goal::Smoothness)?.rule {
            Rule::Reml => Ok(Self::Reml),
            Rule::Gcv(1.0) => Ok(Self::Gcv),
            Rule::LeaveOneOut => Ok(Self::LeaveOneOut),
            _ => Err(invalid!(
                "criterion",
                "cannot choose a λ for each term; use `reml`, `gcv` or `leave_one_out`"
            )),
        }
    }

    /// Makes the selection from the logarithms of λ in units of 2^`exponent`.
    pub fn selection(
        self,
        logs: Vec<(f64, Optimum)>,
        exponent: i32,
        score: ScaledNumber,
    ) -> Result<Selection> {
        let terms: Vec<_> = logs
            .into_iter()
            .map(|(log, optimum)| ((log + f64::from(exponent) * LN_2).exp(), optimum))
            .collect();
        let kind = match self {
            Self::Reml => CriterionKind::Reml,
            Self::Gcv => CriterionKind::Gcv,
            Self::LeaveOneOut => CriterionKind::LeaveOneOut,
        };
        match terms.iter().all(|term| term.0.is_normal()) {
            true => Ok(Selection::of_terms(kind, terms, score)),
            false => Err(lambda_out_of_range()),
        }
    }
}
