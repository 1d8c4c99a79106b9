//! The Newton system of the softmax model. Conjugate gradients solve it where their error can be bounded, and the
//! least-squares solvers do elsewhere.

use super::iteration::ClassIteration;
use super::loss::{Labelled, SoftmaxPoint};
use super::pairs::PairwiseRidge;
use super::penalty::ClassPenalty;
use super::step::{ClassSolver, SoftmaxStep};
use crate::model::likelihood::{Likelihood, Maximum, NewtonSystem, SHORT_STEP, StoppingTest};
use crate::model::options::Training;
use crate::prelude::*;

/// Where the penalty is below this fraction of every column's squared norm, a search for λ ends rather than use the
/// slower solver.
const LEAST_TRIAL_PENALTY: f64 = 1e-3;
/// If a run with a smaller step limit than this does not converge, the limit is the cause, so no other solver is
/// tried.
const AMPLE_STEPS: usize = 100;

struct SoftmaxSystem<'s> {
    data: &'s Labelled<'s>,
    penalty: &'s ClassPenalty<'s>,
    solver: &'s mut dyn ClassSolver,
    stopping: StoppingTest,
    step: SoftmaxStep,
    /// The number of steps that all solvers have computed.
    solves: &'s mut usize,
    abandoned: &'s mut Array2<f64>,
}

/// Everything that defines a fit except the weights of its rows and λ.
#[derive(Clone, Copy)]
pub(super) struct SoftmaxModel<'m> {
    pub a: Matrix<'m>,
    pub training: &'m Training,
    /// The limit on the error of the unknowns, relative to their norm.
    pub tolerance: f64,
    pub limit: usize,
    /// Whether the fit only scores a λ, and the slower solver would be costly.
    pub is_trial: bool,
}

impl SoftmaxModel<'_> {
    pub fn fit(
        self,
        data: &Labelled<'_>,
        lambda: f64,
        start: Option<Array2<f64>>,
    ) -> Result<Maximum<SoftmaxPoint>> {
        let likelihood = Likelihood { loss: data, a: self.a, training: self.training, lambda };
        let penalty = &ClassPenalty::new(self.training.penalty.form(), lambda, data.columns);
        let stopping = StoppingTest::new(self.tolerance, SHORT_STEP);
        let mut start = start.unwrap_or_else(|| data.null());
        let mut solves = 0;
        // A run whose solver fails leaves its last point as the start for the next solver.
        let mut run = |solver: &mut dyn ClassSolver| -> Result<_> {
            let first = data.point(penalty, start.clone(), data.scores(start.view()));
            let mut system = SoftmaxSystem {
                data,
                penalty,
                solver,
                stopping,
                step: SoftmaxStep::default(),
                solves: &mut solves,
                abandoned: &mut start,
            };
            let found = likelihood.maximize(&mut system, first, self.limit, None)?;
            Ok(Maximum { iterations: solves - 1, ..found })
        };
        let is_worth_pairs = !self.is_trial || penalty.greatest_diagonal() >= LEAST_TRIAL_PENALTY;
        let is_final = |error: &Error| {
            error.is(Cause::NoOptimum)
                || self.limit < AMPLE_STEPS && matches!(error.kind(), ErrorKind::NoConvergence { .. })
        };
        match ClassIteration::new(data, penalty, stopping).and_then(|mut iteration| run(&mut iteration)) {
            Err(error) if is_worth_pairs && !is_final(&error) => {
                let pairs = PairwiseRidge::new(likelihood, data, penalty, stopping.solve_error);
                run(&mut pairs.ok_or(error)?)
            }
            outcome => outcome,
        }
    }
}

impl NewtonSystem for SoftmaxSystem<'_> {
    type Point = SoftmaxPoint;

    /// A gradient in working precision still has five digits of the separated rows after this many.
    const SEPARATING_STEPS: usize = 24;

    fn cost(point: &SoftmaxPoint) -> f64 {
        point.loss + point.penalty
    }

    fn solve(&mut self, point: &SoftmaxPoint) -> Result<(f64, bool)> {
        self.step = self.solver.step(point).inspect_err(|_| {
            // Along an unpenalised direction the failing solver may have moved far, so its point is then discarded.
            if self.penalty.least_curvature() > 0.0 {
                self.abandoned.assign(&point.unknowns);
            }
        })?;
        *self.solves += 1;
        Ok((self.step.length.in_eta, self.stopping.accepts(self.step.length)))
    }

    fn moves(&self) -> ArrayView2<'_, f64> {
        self.step.moves.view()
    }

    fn slopes(&self, point: &SoftmaxPoint) -> [Array2<f64>; 2] {
        [&point.unknowns, &self.step.unknowns].map(|unknowns| self.data.columns.slopes(unknowns))
    }

    fn derivatives(&self, _: &SoftmaxPoint) -> [f64; 2] {
        self.step.derivatives
    }

    fn moved(&self, point: &SoftmaxPoint, share: f64) -> SoftmaxPoint {
        let moved = |from: &Array2<f64>, step: &Array2<f64>| {
            Zip::from(from).and(step).map_collect(|from, step| from + share * step)
        };
        self.data.point(
            self.penalty,
            moved(&point.unknowns, &self.step.unknowns),
            moved(&point.scores, &self.step.moves),
        )
    }
}
