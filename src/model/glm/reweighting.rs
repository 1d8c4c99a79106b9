//! Newton's method for a GLM, as iteratively reweighted least squares (McCullagh and Nelder 1989, §2.5). A step
//! fits η plus the working residuals, with the curvatures as weights.

use super::sample::{Losses, Sample};
use crate::model::family::Family;
use crate::model::linear::Linear;
use crate::model::retained::Retained;
use crate::optimize::{DescentProblem, End, StepSize, descend};
use crate::penalty::ScaledPenalty;
use crate::prelude::*;

/// At the first λ, the penalty of the slow fit is this many times the cost of no fit, so it is far from that
/// fit.
const CONTINUATION_START: f64 = 1e6;
/// A step in η at which a fit is near enough to start the next from.
const ROUGH_STEP: f64 = 0.1;
/// From a step in η this small, quadratic convergence ends the run in three more.
const NEAR_STEP: f64 = 0.01;
/// Relative differences below this are within the error of the working solves.
const SAME: f64 = 1e-9;
/// A separating step may raise the penalty by this share, since its direction is known only roughly.
const LEVEL_PENALTY: f64 = 1e-5;
/// A working solve needs a hundredth of the squared step, within these limits (Dembo and others 1982).
const TIGHTEST_SOLVE: f64 = 1e-10;
/// Looser than this would save nothing, since one Cholesky solve gives it.
const LOOSEST_SOLVE: f64 = 1e-6;
/// The last solve by an iteration, which unlike a factor gives no digit more than it is asked for.
const FULL_SOLVE: f64 = 1e-12;
/// A step of Newton's method costs as much as several digits of an iteration, so that gets the cube of the step.
const LOOSEST_ITERATION: f64 = 1e-3;
/// No curvature grows by more than √e along a step in η this short.
const SHORT_STEP: f64 = 0.5;
/// The step in η at which a run ends. Taking it leaves an error of about its square.
const TOLERANCE: f64 = 1e-7;
/// After this many steps that only separate, the separated rows are fitted to the last digit.
const SEPARATING_STEPS: usize = 36;

/// Most fits take under 10 steps. After this many, a better start is cheaper than going on.
const SLOW_STEPS: usize = 30;
/// Between one λ of a continuation and the next. At 1,000 the fits to histograms meet the obstacle again.
const CONTINUATION_RATIO: f64 = 100.0;

/// Coefficients, and what they give on the rows.
pub(crate) struct GlmPoint {
    pub linear: Linear,
    pub eta: Array1<f64>,
    pub losses: Losses,
    cost: f64,
}

pub(crate) struct Converged {
    pub point: GlmPoint,
    /// From the observed information.
    pub retained: Retained,
    pub iterations: usize,
}

struct Reweighting<'s> {
    sample: &'s Sample<'s>,
    lambda: f64,
    penalty: ScaledPenalty<'s>,
    point: GlmPoint,
    /// Whether `point` is still the caller's warm start.
    is_warm: bool,
    /// Whether a rough solve has gone astray.
    is_wary: bool,
    /// The minimum of the quadratic model, the steps in x and in η that lead there, and their relative size.
    target: Linear,
    x_step: Array1<f64>,
    step: Array1<f64>,
    size: f64,
    retained: Option<Retained>,
    trial: Option<(f64, GlmPoint)>,
    separating_steps: usize,
    /// The step at which to stop, unless the run is about to end anyway.
    pause: Option<usize>,
}

pub(crate) fn converge(
    sample: &Sample<'_>,
    lambda: f64,
    start: Option<&Linear>,
    limit: usize,
) -> Result<Converged> {
    let mut run = Reweighting::new(sample, lambda, start)?;
    run.pause = (lambda > 0.0 && !run.penalty.is_diagonal()).then_some(SLOW_STEPS);
    let (mut iterations, end) = descend(&mut run, TOLERANCE, limit)?;
    if end == End::Stopped {
        let start = continuation(&run).unwrap_or(run.point.linear);
        run = Reweighting::new(sample, lambda, Some(&start))?;
        iterations += descend(&mut run, TOLERANCE, limit)?.0;
    }
    Ok(Converged { retained: run.retained.expect("the last survey made it"), point: run.point, iterations })
}

/// A start for a `slow` run, from rough fits at a falling sequence of λ.
///
/// Under a smoothing penalty, a long stretch of zero counts is an obstacle that η must stay below. Newton's
/// method moves a point of contact by about one row a step. The fits at larger λ keep η clear of it.
fn continuation(slow: &Reweighting<'_>) -> Option<Linear> {
    let null_cost = Reweighting::new(slow.sample, slow.lambda, None).ok()?.point.cost;
    let excess = CONTINUATION_START * null_cost / slow.penalty.value(&slow.point.linear.x.column(0));
    let stages = (excess.log(CONTINUATION_RATIO).ceil() as i32).clamp(1, 20);
    (1..=stages).rev().fold(None, |start, stage| {
        let lambda = slow.lambda * CONTINUATION_RATIO.powi(stage);
        let fit =
            lambda.is_finite().then(|| Reweighting::new(slow.sample, lambda, start.as_ref()).ok()).flatten();
        fit.and_then(|mut run| descend(&mut run, ROUGH_STEP, SLOW_STEPS).ok().map(|_| run.point.linear))
            .or(start)
    })
}

/// What a step in η is measured against. A row's weight has the relative error of e^η, and the statistics need
/// six digits of it until it underflows.
fn unit_of(eta: f64) -> f64 {
    if eta.abs() < f64::MAX.ln() { eta.abs().clamp(1.0, 8.0) } else { eta.abs() }
}

impl GlmPoint {
    fn new(sample: &Sample<'_>, penalty: &ScaledPenalty<'_>, linear: Linear, eta: Array1<f64>) -> Self {
        let (losses, x) = (sample.losses(|i| eta[i]), linear.x.column(0));
        Self { cost: losses.total() + penalty.value(&x) / 2.0, linear, eta, losses }
    }
}

impl<'s> Reweighting<'s> {
    /// At `start`, or at the null model if that is better.
    fn new(sample: &'s Sample<'s>, lambda: f64, start: Option<&Linear>) -> Result<Self> {
        let penalty = ScaledPenalty::unscaled(sample.training.penalty.form(), lambda, sample.a.ncols());
        let (null, eta) = sample.origin()?;
        let null = GlmPoint::new(sample, &penalty, null, eta);
        let warm = start
            .map(|start| sample.feasible(start))
            .map(|start| sample.eta(&start).map(|eta| GlmPoint::new(sample, &penalty, start, eta)))
            .transpose()?;
        let warm = warm.filter(|warm: &GlmPoint| warm.cost <= null.cost * (1.0 + SAME));
        let (is_warm, point) = (warm.is_some(), warm.unwrap_or(null));
        if !point.cost.is_finite() {
            return Err(Error::out_of_range("the deviance of `y` does not fit an f64"));
        }
        Ok(Self {
            sample,
            lambda,
            penalty,
            target: point.linear.clone(),
            point,
            is_warm,
            is_wary: false,
            x_step: Array1::zeros(0),
            step: Array1::zeros(0),
            size: f64::from(!is_warm || sample.a.is_sparse()),
            retained: None,
            trial: None,
            separating_steps: 0,
            pause: None,
        })
    }

    fn at(&self, share: f64) -> GlmPoint {
        let from = self.point.linear.about(self.target.means.clone());
        let level = from.levels[0] + share * (self.target.levels[0] - from.levels[0]);
        let linear = Linear::single(from.means, &self.x_step * share + from.x.column(0), level);
        GlmPoint::new(self.sample, &self.penalty, linear, &self.step * share + &self.point.eta)
    }

    /// The decrease that the quadratic model promises for `share` of the step.
    fn promise(&self, share: f64) -> f64 {
        let (x_step, (slope, curvature)) = (&self.x_step, self.point.losses.along(&self.step));
        let curvature = curvature + self.penalty.value(x_step);
        let slope = slope + self.penalty.times_vector(&self.point.linear.x.column(0)).dot(x_step);
        -share * (slope + share * curvature / 2.0)
    }

    /// An error once the steps show a direction in which every row gains and the penalty does not grow.
    fn check_separation(&mut self) -> Result<()> {
        if !self.sample.separates(&self.step) || self.nears_a_bound() {
            self.separating_steps = 0;
            return Ok(());
        }
        // The penalised coefficients settle if some rows are separated, and fade if all are.
        let [before, after] =
            [&self.point.linear, &self.target].map(|linear| self.penalty.value(&linear.x.column(0)));
        self.separating_steps += usize::from(after <= before * (1.0 + LEVEL_PENALTY));
        let is_proof = self.lambda == 0.0 && self.sample.opposition(&self.step) < -SAME;
        if is_proof || self.separating_steps >= SEPARATING_STEPS {
            self.separation()?;
            self.separating_steps = 0;
        }
        Ok(())
    }

    /// Whether a coefficient that has not settled is on its way to a finite bound.
    fn nears_a_bound(&self) -> bool {
        let Some(bounds) = &self.sample.training.controls.bounds else { return false };
        let moves = self
            .x_step
            .iter()
            .zip(&self.target.x)
            .enumerate()
            .filter(|(_, (step, x))| step.abs() > LEVEL_PENALTY * x.abs());
        moves.into_iter().any(|(j, (&step, _))| bounds[usize::from(step > 0.0)][j].is_finite())
    }

    /// What the next working solve needs, and what the last one does. A step needs no more digits than the next
    /// one will keep.
    fn tolerances(&self) -> (f64, f64) {
        let (asked, is_sparse) = (self.sample.training.controls.tolerance, self.sample.a.is_sparse());
        let is_quadratic = self.sample.family == Family::Gaussian;
        let default = if is_quadratic || (is_sparse && self.sample.training.controls.bounds.is_none()) {
            FULL_SOLVE
        } else {
            TIGHTEST_SOLVE
        };
        let last = asked.map_or(default, |asked| (asked / 2.0).max(2.0 * f64::EPSILON));
        let next = match () {
            () if is_quadratic => last,
            () if is_sparse && !self.is_wary => {
                (LOOSEST_ITERATION * self.size.powi(3)).min(LOOSEST_ITERATION)
            }
            () => (1e-2 * self.size.powi(2)).min(LOOSEST_SOLVE),
        };
        (next.max(last), last)
    }

    /// An error, unless the penalty will stop the last separating step.
    fn separation(&self) -> Result<()> {
        match self.sample.separates_freely(&self.penalty, &self.x_step, &self.step) {
            true => Err(self.sample.separated(self.lambda)),
            false => Ok(()),
        }
    }

    /// The log of the most by which the curvature of a row grows along `share` of the step.
    fn curvature_growth(&self, share: f64) -> f64 {
        let growth =
            |i: usize| self.sample.distribution.curvature_growth(self.point.eta[i], share * self.step[i]);
        self.sample.live().map(growth).fold(0.0, f64::max)
    }
}

impl DescentProblem for Reweighting<'_> {
    fn newton_step(&mut self) -> Result<StepSize> {
        let (sample, GlmPoint { eta, losses, .. }) = (self.sample, &self.point);
        let is_quadratic = sample.family == Family::Gaussian;
        let targets = if is_quadratic {
            &sample.y - &sample.offset
        } else {
            eta - &sample.offset + losses.working_residuals()
        };
        let (tolerance, last) = self.tolerances();
        // A short step changes each weight by a factor of at most e^|Δη|.
        let is_near = !self.step.is_empty() && max_abs(&self.step) <= 1.0;
        let near = self.target.means.as_deref().filter(|_| is_near);
        let (mut step, mut size, mut is_last) = (Array1::zeros(0), 0.0, false);
        let measure = |target: &Linear, error: f64| {
            step = sample.eta(target)? - eta;
            step.zip_mut_with(&sample.weights, |step, &w| *step = if w > 0.0 { *step } else { 0.0 });
            let relative = Zip::from(&step).and(eta).map_collect(|step, eta| step / unit_of(*eta));
            size = if is_quadratic { 0.0 } else { max_abs(&relative) };
            is_last = error <= last
                && match sample.training.controls.tolerance {
                    // The step changes each curvature by the share |Δη|, and so errs by about that share of itself.
                    Some(asked) => {
                        size <= asked.sqrt()
                            && size * norm(&(&target.x - &self.point.linear.x)) <= last * norm(&target.x)
                            || size <= asked.min(TOLERANCE)
                    }
                    None => size <= TOLERANCE,
                };
            // A step within the error of its solve says nothing about the distance that is left.
            size = if is_quadratic { size } else { worst(size, error) };
            Ok(is_last)
        };
        let start = Some(&self.point.linear);
        let working = sample.solve_working(
            (&losses.curvatures(), &targets),
            (near, start),
            self.lambda,
            tolerance,
            measure,
        );
        if working.is_err() && self.separating_steps > 3 {
            self.separation()?;
        }
        let working = working?;
        self.x_step = &working.linear.x.column(0) - &self.point.linear.x.column(0);
        if !size.is_finite() {
            return Err(Error::out_of_range("a step of the linear predictor does not fit an f64"));
        }
        (self.target, self.step, self.size, self.retained) = (working.linear, step, size, working.retained);
        // The error of a rough solve can turn a step uphill.
        if tolerance > LOOSEST_SOLVE
            && !is_last
            && !self.is_wary
            && max_abs(&self.step) > SHORT_STEP
            && self.promise(1.0) <= 0.0
        {
            self.is_wary = true;
            return self.newton_step();
        }
        self.check_separation()?;
        Ok(StepSize { step: if is_last { 0.0 } else { size.max(2.0 * TOLERANCE) }, lax_step: f64::INFINITY })
    }

    fn is_stopped(&self, iteration: usize, newton_step: StepSize) -> bool {
        self.pause.is_some_and(|pause| iteration >= pause)
            && newton_step.step > NEAR_STEP
            && self.separating_steps == 0
    }

    fn settle(&mut self) -> Result<bool> {
        let change = (norm(&self.x_step), norm(&self.target.x));
        let moved = (self.target.intercepts[0] - self.point.linear.intercepts[0]).abs();
        let same = self.sample.training.controls.tolerance.map_or(SAME, |asked| SAME.min(asked / 2.0));
        if self.is_warm
            && self.sample.training.controls.bounds.is_none()
            && change.0 <= same * change.1
            && moved <= same * change.1.hypot(self.target.intercepts[0])
        {
            self.point.linear = self.point.linear.about(self.target.means.clone());
        } else {
            self.point =
                GlmPoint::new(self.sample, &self.penalty, self.target.clone(), &self.point.eta + &self.step);
        }
        Ok(true)
    }

    fn attempt(&mut self, share: f64) -> Result<Option<f64>> {
        let trial = self.at(share);
        let measured = (self.point.cost - trial.cost) / self.promise(share).abs();
        // While no curvature grows by more than √e the step surely pays, whatever rounding shows.
        let ratio = match share * max_abs(&self.step) <= SHORT_STEP {
            true => 1.0,
            false if self.curvature_growth(share) <= 0.5 && trial.cost.is_finite() => measured.max(1.0),
            false => measured,
        };
        self.trial = Some((share, trial));
        Ok(Some(ratio))
    }

    fn accept(&mut self, ratio: f64) -> Result<()> {
        let (mut share, mut best) = self.trial.take().expect("an attempt came first");
        // Where the curvature fades along the step, a longer one gains more.
        while ratio > 1.05
            && (1.0..6.0).contains(&share)
            && self.separating_steps == 0
            && self.sample.training.controls.bounds.is_none()
        {
            share *= 1.5;
            match self.at(share) {
                further if further.cost < best.cost => best = further,
                _ => break,
            }
        }
        (self.point, self.is_warm) = (best, false);
        Ok(())
    }

    fn failure(&self, cause: &str) -> Error {
        let message = format_args!("the fit {cause}: η still moves by {:.1e}", max_abs(&self.step));
        Error::unconverged(message, self.point.linear.x.column(0).to_vec(), 1)
            .with_remedies("raise λ or `max_iterations`", "raise `max_iterations`")
    }
}
