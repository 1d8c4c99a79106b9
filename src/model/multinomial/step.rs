//! A Newton step of the softmax model.

use super::loss::{Labelled, SoftmaxPoint};
use crate::model::likelihood::StepLength;
use crate::prelude::*;

#[derive(Default)]
pub(super) struct SoftmaxStep {
    pub unknowns: Array2<f64>,
    /// The step in the scores.
    pub moves: Array2<f64>,
    pub length: StepLength,
    /// The first two derivatives of the cost along it.
    pub derivatives: [f64; 2],
}

pub(super) trait ClassSolver {
    fn step(&mut self, point: &SoftmaxPoint) -> Result<SoftmaxStep>;
}

impl SoftmaxStep {
    /// Makes a step whose derivatives and solve error are still to be set. Its relative length is measured against
    /// `scale`.
    pub fn new(data: &Labelled<'_>, unknowns: Array2<f64>, scale: f64) -> Self {
        let moves = data.scores(unknowns.view());
        let rows = moves.as_slice().expect("it is row-major").chunks_exact(data.labels.len());
        let live = rows.zip(&data.weights).filter(|row| *row.1 > 0.0).flat_map(|row| row.0);
        // The odds of two classes depend on the difference of their scores.
        let in_eta = 2.0 * live.fold(0.0, |most, step| if step.abs() > most { step.abs() } else { most });
        let length = StepLength { in_eta, in_x: norm(&unknowns) / scale, solve_error: 0.0 };
        Self { unknowns, moves, length, derivatives: [0.0; 2] }
    }
}

pub(super) fn undetermined() -> Error {
    ill_conditioned!(
        "the columns of `a` and any intercept are dependent or nearly so, or they nearly separate the classes, and the penalty is too weak there to determine their coefficients to the `tolerance`"
    )
    .with_remedies("raise that or λ, penalise those too, or drop a column", "penalise those too, or drop a column")
}
