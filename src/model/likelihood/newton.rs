//! Newton's method with a line search. A model supplies the solution of each Newton system.

use super::loss::Likelihood;
use super::separation::Separation;
use crate::optimize::{DescentProblem, End, StepSize, descend};
use crate::prelude::*;

/// No curvature grows by more than √e along a step in η this short, so the step lowers the cost even if rounding
/// error hides that.
pub(crate) const SHORT_STEP: f64 = 0.5;
/// From a step in η this small, quadratic convergence ends the run in three more.
const NEAR_STEP: f64 = 0.01;
/// A step whose decrease is this many times the predicted one is lengthened by the factor `EXTENSION` for as long
/// as the cost falls, up to about `LONGEST_SHARE` times its length.
const FADING_RATIO: f64 = 1.05;
const EXTENSION: f64 = 1.5;
const LONGEST_SHARE: f64 = 6.0;

#[derive(Clone, Copy, Default)]
pub(crate) struct StepLength {
    /// The greatest change of η.
    pub in_eta: f64,
    /// ‖Δx‖/‖x‖.
    pub in_x: f64,
    /// The error that the linear solve leaves in x + Δx, relative to ‖x‖.
    pub solve_error: f64,
}

/// The limits within which a step is the last.
#[derive(Clone, Copy)]
pub(crate) struct StoppingTest {
    pub in_eta: f64,
    /// The limits on the two errors that the step leaves in x: that of its solve, and that of the quadratic model.
    pub solve_error: f64,
    pub model_error: f64,
}

impl StoppingTest {
    /// Makes the test for a relative error of x of at most `tolerance`, and a step in η of at most `in_eta`.
    pub fn new(tolerance: f64, in_eta: f64) -> Self {
        let half = (tolerance / 2.0).max(2.0 * f64::EPSILON);
        Self { in_eta, solve_error: half, model_error: half }
    }

    /// A step changes each curvature by a fraction of about |Δη|, so that is also the relative error of the step.
    pub fn accepts(&self, step: StepLength) -> bool {
        step.solve_error <= self.solve_error
            && step.in_eta <= self.in_eta
            && step.in_eta * step.in_x.min(1.0) <= self.model_error
    }
}

/// The Newton system at a point, and the step that solves it.
pub(crate) trait NewtonSystem {
    type Point;

    /// This many consecutive separating steps prove a separation. Further steps would be lost in the rounding error
    /// of this system.
    const SEPARATING_STEPS: usize;

    fn cost(point: &Self::Point) -> f64;

    /// Finds the step from `point`. Returns the greatest change of η, and whether the [`StoppingTest`] accepts the
    /// step.
    fn solve(&mut self, point: &Self::Point) -> Result<(f64, bool)>;

    /// Returns the step in η.
    fn moves(&self) -> ArrayView2<'_, f64>;

    /// Returns x at `point`, and its step, in the units of the data.
    fn slopes(&self, point: &Self::Point) -> [Array2<f64>; 2];

    /// Returns the first two derivatives of the cost along the step.
    fn derivatives(&self, point: &Self::Point) -> [f64; 2];

    /// Returns `point` plus this `share` of the step.
    fn moved(&self, point: &Self::Point, share: f64) -> Self::Point;

    /// Returns the result of the run, given that the step from `point` is the last.
    fn settled(&self, point: &Self::Point, _is_start: bool) -> Self::Point {
        self.moved(point, 1.0)
    }

    /// Returns a bound on the logarithm of the factor by which any row's curvature grows along `share` of the step.
    fn curvature_growth(&self, _point: &Self::Point, _share: f64) -> f64 {
        f64::INFINITY
    }
}

pub(crate) struct Maximum<P> {
    pub point: P,
    /// The number of steps, not counting the last one, which is within the tolerance.
    pub iterations: usize,
    /// Whether the run ended at its `pause`, short of the maximum.
    pub is_paused: bool,
}

struct LikelihoodRun<'r, S: NewtonSystem> {
    system: &'r mut S,
    separation: Separation<'r>,
    is_bounded: bool,
    pause: Option<usize>,
    point: S::Point,
    is_start: bool,
    reach: f64,
    trial: Option<(f64, S::Point)>,
}

impl Likelihood<'_> {
    /// Maximises in at most `limit` steps. A run that is not near convergence stops after `pause` steps.
    pub fn maximize<S: NewtonSystem>(
        self,
        system: &mut S,
        start: S::Point,
        limit: usize,
        pause: Option<usize>,
    ) -> Result<Maximum<S::Point>> {
        if !S::cost(&start).is_finite() {
            return Err(Error::out_of_range("the weighted deviance does not fit an f64"));
        }
        let mut run = LikelihoodRun {
            system,
            separation: Separation::new(self),
            is_bounded: self.training.controls.bounds.is_some(),
            pause,
            point: start,
            is_start: true,
            reach: 0.0,
            trial: None,
        };
        let (iterations, end) = descend(&mut run, 0.0, limit)?;
        Ok(Maximum { point: run.point, iterations, is_paused: end == End::Stopped })
    }
}

impl<S: NewtonSystem> DescentProblem for LikelihoodRun<'_, S> {
    fn newton_step(&mut self) -> Result<StepSize> {
        let is_last;
        (self.reach, is_last) =
            self.system.solve(&self.point).map_err(|error| self.separation.explain(error))?;
        let slopes = || self.system.slopes(&self.point);
        self.separation.observe(self.system.moves(), self.reach, &slopes, S::SEPARATING_STEPS)?;
        Ok(StepSize { step: f64::from(!is_last), lax_step: f64::INFINITY })
    }

    fn is_stopped(&self, iteration: usize, newton_step: StepSize) -> bool {
        self.pause.is_some_and(|pause| iteration >= pause)
            && newton_step.step * self.reach > NEAR_STEP
            && !self.separation.is_suspected()
    }

    fn settle(&mut self) -> Result<bool> {
        self.point = self.system.settled(&self.point, self.is_start);
        Ok(true)
    }

    fn attempt(&mut self, share: f64) -> Result<Option<f64>> {
        let trial = self.system.moved(&self.point, share);
        let ratio = if share * self.reach <= SHORT_STEP {
            1.0
        } else {
            let [slope, curvature] = self.system.derivatives(&self.point);
            let promised = share * (slope + share * curvature / 2.0).abs();
            let measured = (S::cost(&self.point) - S::cost(&trial)) / promised;
            let surely_gains =
                self.system.curvature_growth(&self.point, share) <= SHORT_STEP && S::cost(&trial).is_finite();
            if surely_gains { measured.max(1.0) } else { measured }
        };
        self.trial = Some((share, trial));
        Ok(Some(ratio))
    }

    fn accept(&mut self, ratio: f64) -> Result<()> {
        let (mut share, mut best) = self.trial.take().expect("an attempt came first");
        // Longer steps along a separating direction would reach rounding error before enough of them had been
        // counted.
        let may_extend = ratio > FADING_RATIO && !self.separation.is_suspected() && !self.is_bounded;
        while may_extend && (1.0..LONGEST_SHARE).contains(&share) {
            share *= EXTENSION;
            match self.system.moved(&self.point, share) {
                further if S::cost(&further) < S::cost(&best) => best = further,
                _ => break,
            }
        }
        self.point = best;
        self.is_start = false;
        Ok(())
    }

    fn failure(&self, cause: &str) -> Error {
        let [x, _] = self.system.slopes(&self.point);
        let message = format_args!("the fit {cause}: η still moves by {:.1e}", self.reach);
        Error::unconverged(message, x.iter().copied().collect(), 1)
            .with_remedies("raise λ or `max_iterations`", "raise `max_iterations`")
    }
}
