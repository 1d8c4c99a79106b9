//! What a caller wants of a problem, which decides what can be advised when a direct method cannot take it.

use super::Task;
use crate::error::Error;
use crate::penalty::Form;

#[derive(Clone, Copy)]
pub enum Purpose {
    /// x at a given λ.
    Solve,
    /// A choice of λ.
    Select,
    /// Something that no iterative solver offers: a model, bounds, a spectrum.
    Other,
}

impl Task<'_> {
    /// Adds to `refusal` the iterative call that serves the same purpose, if there is one.
    pub(crate) fn advised(&self, refusal: Error, purpose: Purpose) -> Error {
        let solver = match self {
            Self::Shifted(_) => "`ConjugateGradient` or `Minres`",
            Self::Regression(problem) if matches!(problem.penalty, Form::Quadratic(_)) => {
                "`ConjugateGradient`"
            }
            Self::Regression(_) => "`Lsmr`",
        };
        match (purpose, self) {
            (Purpose::Other, _) => refusal,
            (Purpose::Solve, _) => refusal.or_else(format_args!("use the solver {solver}")),
            (Purpose::Select, Self::Regression(problem)) if problem.penalty.is_positive_diagonal() => {
                refusal.or_else("choose λ with `Lsmr::select`")
            }
            (Purpose::Select, _) => refusal.or_else(format_args!("give λ to the solver {solver}")),
        }
    }
}
