//! Newton's method for a GLM, as iteratively reweighted least squares (McCullagh and Nelder 1989, §2.5). A step
//! fits η plus the working residuals, with the curvatures as weights.

use super::sample::{Losses, Sample};
use super::working::WorkingStart;
use crate::model::family::Family;
use crate::model::likelihood::{Likelihood, Maximum, NewtonSystem, SHORT_STEP, StepLength, StoppingTest};
use crate::model::linear::Linear;
use crate::model::retained::Retained;
use crate::penalty::ScaledPenalty;
use crate::prelude::*;

/// A continuation begins at the λ at which the penalty of the current point is this many times the cost of the null
/// model, so that its first fit is far smoother than that point.
const CONTINUATION_START: f64 = 1e6;
/// A fit of a continuation ends at this step in η, since it is only a start for the next.
const ROUGH_STEP: f64 = 0.1;
/// Relative differences below this are within the error of the working solves.
const SAME: f64 = 1e-9;
/// A working solve needs a hundredth of the squared step, within these limits (Dembo and others 1982).
const TIGHTEST_SOLVE: f64 = 1e-10;
/// A looser tolerance would save nothing, since one Cholesky solve meets this one.
const LOOSEST_SOLVE: f64 = 1e-6;
/// The tolerance of the last iterative solve. Unlike a factor, an iteration gives no more digits than it is asked
/// for.
const FULL_SOLVE: f64 = 1e-12;
/// A Newton step costs as much as several digits of an iterative solve, so the tolerance of such a solve is this
/// times the cube of the last step.
const LOOSEST_ITERATION: f64 = 1e-3;
/// The step in η at which a run ends. Taking it leaves an error of about its square.
const TOLERANCE: f64 = 1e-7;

/// Most fits take under 10 steps. After this many, finding a better start is cheaper than continuing.
const SLOW_STEPS: usize = 30;
/// The ratio of successive λ in a continuation. At 1,000, fits to histograms are slow again.
const CONTINUATION_RATIO: f64 = 100.0;

/// Coefficients, with the η and the losses that they give on the rows.
pub(crate) struct GlmPoint {
    pub linear: Linear,
    pub eta: Array1<f64>,
    pub losses: Losses,
    cost: f64,
}

pub(crate) struct Converged {
    pub point: GlmPoint,
    /// What the statistics need, from the observed information.
    pub retained: Retained,
    pub iterations: usize,
}

struct Reweighting<'s> {
    sample: &'s Sample<'s>,
    lambda: f64,
    penalty: ScaledPenalty<'s>,
    stopping: StoppingTest,
    /// Whether the run began at the caller's start.
    is_warm: bool,
    /// Whether an inexact solve has produced a step that does not descend.
    needs_accurate_solves: bool,
    /// The minimum of the quadratic model, the steps in x and in η that lead there, and their relative size.
    target: Linear,
    x_step: Array1<f64>,
    step: Array1<f64>,
    size: f64,
    retained: Option<Retained>,
}

pub(crate) fn converge(sample: &Sample<'_>, lambda: f64, start: Option<&Linear>) -> Result<Converged> {
    let (mut system, first) = Reweighting::new(sample, lambda, start)?;
    let pause = (lambda > 0.0 && !system.penalty.is_diagonal()).then_some(SLOW_STEPS);
    let mut found = system.maximize(first, sample.max_iterations, pause)?;
    if found.is_paused {
        let start = continuation(&system, &found.point).unwrap_or(found.point.linear);
        let second;
        (system, second) = Reweighting::new(sample, lambda, Some(&start))?;
        let resumed = system.maximize(second, sample.max_iterations, None)?;
        found = Maximum { iterations: found.iterations + resumed.iterations, ..resumed };
    }
    let retained = system.retained.expect("the last solve made it");
    Ok(Converged { retained, point: found.point, iterations: found.iterations })
}

/// Finds a better start for a `slow` run that has reached `point`, by rough fits at a decreasing sequence of λ.
///
/// Under a smoothing penalty, a long stretch of zero counts acts as an upper bound on η, as in an obstacle problem.
/// Newton's method then moves a point of contact by only about one row in each step. The fits at larger λ keep η
/// away from that bound.
fn continuation(slow: &Reweighting<'_>, point: &GlmPoint) -> Option<Linear> {
    let null_cost = Reweighting::new(slow.sample, slow.lambda, None).ok()?.1.cost;
    let excess = CONTINUATION_START * null_cost / slow.penalty.value(&point.linear.x.column(0));
    let stages = (excess.log(CONTINUATION_RATIO).ceil() as i32).clamp(1, 20);
    let rough_fit = |lambda: f64, start: Option<&Linear>| {
        let (mut system, first) =
            lambda.is_finite().then(|| Reweighting::new(slow.sample, lambda, start))?.ok()?;
        system.stopping =
            StoppingTest { in_eta: ROUGH_STEP, solve_error: ROUGH_STEP, model_error: ROUGH_STEP };
        Some(system.maximize(first, SLOW_STEPS, None).ok()?.point.linear)
    };
    (1..=stages).rev().fold(None, |start, stage| {
        rough_fit(slow.lambda * CONTINUATION_RATIO.powi(stage), start.as_ref()).or(start)
    })
}

/// Returns the size against which a step in η is measured. A row's weight has the relative error of e^η, and the
/// statistics need six digits of it until it underflows.
fn unit_of(eta: f64) -> f64 {
    if eta.abs() < f64::MAX.ln() { eta.abs().clamp(1.0, 8.0) } else { eta.abs() }
}

impl GlmPoint {
    fn new(sample: &Sample<'_>, penalty: &ScaledPenalty<'_>, linear: Linear, eta: Array1<f64>) -> Self {
        let losses = sample.losses(|i| eta[i]);
        let x = linear.x.column(0);
        Self { cost: losses.total() + penalty.value(&x) / 2.0, linear, eta, losses }
    }
}

/// The statistics depend on η and need half the digits of x, so the test in η takes the square root of the
/// tolerance.
fn stopping_test(sample: &Sample<'_>) -> StoppingTest {
    let controls = &sample.training.controls;
    let is_full = sample.family == Family::Gaussian || (sample.a.is_sparse() && controls.bounds.is_none());
    let solve_error = if is_full { FULL_SOLVE } else { TIGHTEST_SOLVE };
    let default = StoppingTest { in_eta: TOLERANCE, solve_error, model_error: TIGHTEST_SOLVE };
    controls.tolerance.map_or(default, |asked| StoppingTest::new(asked, asked.sqrt()))
}

impl<'s> Reweighting<'s> {
    /// Returns the system and its first point, which is `start`, or the null model if that has a lower cost.
    fn new(sample: &'s Sample<'s>, lambda: f64, start: Option<&Linear>) -> Result<(Self, GlmPoint)> {
        let penalty = ScaledPenalty::unscaled(sample.training.penalty.form(), lambda, sample.a.ncols());
        let (null, eta) = sample.origin()?;
        let null = GlmPoint::new(sample, &penalty, null, eta);
        let mut warm = None;
        if let Some(start) = start.map(|start| sample.feasible(start)) {
            let eta = sample.eta(&start)?;
            warm = Some(GlmPoint::new(sample, &penalty, start, eta))
                .filter(|warm| warm.cost <= null.cost * (1.0 + SAME));
        }
        let is_warm = warm.is_some();
        let point = warm.unwrap_or(null);
        let system = Self {
            sample,
            lambda,
            penalty,
            stopping: stopping_test(sample),
            target: point.linear.clone(),
            is_warm,
            needs_accurate_solves: false,
            x_step: Array1::zeros(0),
            step: Array1::zeros(0),
            size: f64::from(!is_warm || sample.a.is_sparse()),
            retained: None,
        };
        Ok((system, point))
    }

    fn maximize(&mut self, start: GlmPoint, limit: usize, pause: Option<usize>) -> Result<Maximum<GlmPoint>> {
        let Self { sample, lambda, .. } = *self;
        Likelihood { loss: sample, a: sample.a, training: &sample.training, lambda }
            .maximize(self, start, limit, pause)
    }

    /// Returns the tolerance of the next working solve. A step needs no more digits than quadratic convergence can
    /// use.
    fn solve_tolerance(&self) -> f64 {
        let next = if self.sample.family == Family::Gaussian {
            0.0
        } else if self.sample.a.is_sparse() && !self.needs_accurate_solves {
            LOOSEST_ITERATION * self.size.powi(3).min(1.0)
        } else {
            (1e-2 * self.size.powi(2)).min(LOOSEST_SOLVE)
        };
        next.max(stopping_test(self.sample).solve_error)
    }
}

impl NewtonSystem for Reweighting<'_> {
    type Point = GlmPoint;

    /// After this many, the separated rows are fitted to the last digit.
    const SEPARATING_STEPS: usize = 36;

    fn cost(point: &GlmPoint) -> f64 {
        point.cost
    }

    fn solve(&mut self, point: &GlmPoint) -> Result<(f64, bool)> {
        let sample = self.sample;
        let GlmPoint { eta, losses, linear, .. } = point;
        let tolerance = self.solve_tolerance();
        // A short step changes each weight by a factor of at most e^|Δη|.
        let is_near = !self.step.is_empty() && max_abs(&self.step) <= 1.0;
        let start = WorkingStart { x: &linear.x, means: self.target.means.as_deref().filter(|_| is_near) };
        let mut step = Array1::zeros(0);
        let mut length = StepLength::default();
        let measure = &mut |target: &Linear, solve_error: f64| {
            step = sample.eta(target)? - eta;
            step.zip_mut_with(&sample.weights, |step, &w| *step = if w > 0.0 { *step } else { 0.0 });
            let relative = Zip::from(&step).and(eta).map_collect(|step, eta| step / unit_of(*eta));
            // The model of a quadratic cost is exact.
            let in_eta = if sample.family == Family::Gaussian { 0.0 } else { max_abs(&relative) };
            length =
                StepLength { in_eta, in_x: norm(&(&target.x - &linear.x)) / norm(&target.x), solve_error };
            Ok(self.stopping.accepts(length))
        };
        let response = sample.working_response(eta, losses);
        let working = sample.solve_working(
            &losses.curvatures(),
            &response,
            Some(start),
            self.lambda,
            tolerance,
            measure,
        )?;
        // A step that is smaller than the error of its solve does not measure the distance to the minimum.
        self.size = worst(length.in_eta, length.solve_error);
        if !self.size.is_finite() {
            return Err(Error::out_of_range("a step of the linear predictor does not fit an f64"));
        }
        self.x_step = &working.linear.x.column(0) - &linear.x.column(0);
        self.target = working.linear;
        self.step = step;
        self.retained = working.retained;
        let reach = max_abs(&self.step);
        let is_last = self.retained.is_some();
        // The error of a rough solve can turn a step uphill.
        if tolerance > LOOSEST_SOLVE && !is_last && !self.needs_accurate_solves && reach > SHORT_STEP {
            let [slope, curvature] = self.derivatives(point);
            if slope + curvature / 2.0 >= 0.0 {
                self.needs_accurate_solves = true;
                return self.solve(point);
            }
        }
        Ok((reach, is_last))
    }

    fn moves(&self) -> ArrayView2<'_, f64> {
        self.step.view().insert_axis(Axis(1))
    }

    fn slopes(&self, point: &GlmPoint) -> [Array2<f64>; 2] {
        [point.linear.x.clone(), self.x_step.clone().insert_axis(Axis(1))]
    }

    fn derivatives(&self, point: &GlmPoint) -> [f64; 2] {
        let (slope, curvature) = point.losses.along(&self.step);
        let pull = self.penalty.times_vector(&point.linear.x.column(0));
        [slope + pull.dot(&self.x_step), curvature + self.penalty.value(&self.x_step)]
    }

    fn moved(&self, point: &GlmPoint, share: f64) -> GlmPoint {
        let from = point.linear.about(self.target.means.clone());
        let level = from.levels[0] + share * (self.target.levels[0] - from.levels[0]);
        let linear = Linear::single(from.means, &self.x_step * share + from.x.column(0), level);
        GlmPoint::new(self.sample, &self.penalty, linear, &self.step * share + &point.eta)
    }

    /// A warm start that is already the answer is returned bit for bit.
    fn settled(&self, point: &GlmPoint, is_start: bool) -> GlmPoint {
        let controls = &self.sample.training.controls;
        let size = norm(&self.target.x);
        let same = controls.tolerance.map_or(SAME, |asked| SAME.min(asked / 2.0));
        let intercept_step = (self.target.intercepts[0] - point.linear.intercepts[0]).abs();
        let is_answer = is_start
            && self.is_warm
            && controls.bounds.is_none()
            && norm(&self.x_step) <= same * size
            && intercept_step <= same * size.hypot(self.target.intercepts[0]);
        let (linear, eta) = match is_answer {
            true => (point.linear.about(self.target.means.clone()), point.eta.clone()),
            false => (self.target.clone(), &point.eta + &self.step),
        };
        GlmPoint::new(self.sample, &self.penalty, linear, eta)
    }

    fn curvature_growth(&self, point: &GlmPoint, share: f64) -> f64 {
        let growth = |i: usize| self.sample.distribution.curvature_growth(point.eta[i], share * self.step[i]);
        self.sample.live().map(growth).fold(0.0, f64::max)
    }
}
