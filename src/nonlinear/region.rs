//! A trust region ‖Dp‖ ≤ Δ on the linearised residuals (Moré 1978). D holds the greatest norm that each column has
//! had, so the units of a parameter do not matter.

use super::bracket::RootBracket;
use super::cost::{ResidualPoint, SquaresCost};
use super::linearized::{DampedSteps, Linearization};
use crate::optimize::{
    DescentProblem, End, ROUNDINGS, StepSize, argmax, descend, growth, plateau_error, relative,
};
use crate::prelude::*;
use crate::progress::{Callback, Progress};

/// A step counts as on the boundary of the region if |ln(‖Dp‖/Δ)| is at most this.
const EDGE_TOLERANCE: f64 = 0.1;
const MAX_DAMPINGS: usize = 40;
/// An entry of D is at most its column's norm over this, so that the scaled column is not lost in rounding error.
const FADED: f64 = 1e-8;
/// A parameter that tends to 0 is measured against the change in it that would change the residuals by this
/// fraction.
const NEGLIGIBLE_SHARE: f64 = 1e-3;
/// A step that achieves less than this fraction of its predicted decrease gets geodesic acceleration.
const GOOD_RATIO: f64 = 0.75;
/// The most corrections of one step.
const MAX_BENDS: usize = 2;
/// A correction is tried only if it is predicted to raise that fraction by this much.
const LEAST_GAIN: f64 = 0.2;
/// The greatest length of a correction, relative to that of the step.
const LONGEST_BEND: f64 = 0.75;
/// A column whose norm is below this fraction of its entry of D can be lost in the rounding error of the others, so
/// a run that ends with one restarts with a new D.
const STALE: f64 = 1e-3;
const MAX_RESTARTS: usize = 10;
/// A parameter is on a plateau only if its magnitude has grown by this factor.
const RUNAWAY_GROWTH: f64 = 1e3;
/// The norm of its column must also be below this fraction of its greatest value so far.
const RUNAWAY_FALL: f64 = 1e-4;
/// The reciprocal condition number of the scaled Jacobian must also be below this.
const NEARLY_SINGULAR: f64 = 1e-6;

/// A step p, and what the linearised residuals predict for it.
#[derive(Default)]
struct LinearStep {
    step: Array1<f64>,
    /// μ, which is 0 for the Gauss–Newton step.
    damping: f64,
    /// Jp.
    image: Array1<f64>,
    /// The predicted decrease of the cost.
    promise: f64,
}

pub(super) struct SquaresRegion<'r> {
    pub cost: &'r SquaresCost<'r>,
    callback: Option<&'r Callback<'r>>,
    /// The most steps at one λ.
    max_iterations: usize,
    pub lambda: f64,
    pub point: ResidualPoint,
    pub linear: Linearization<'r>,
    /// The number of steps of all runs so far.
    pub iterations: usize,
    /// The squared norms of the columns of L.
    pub penalty_squares: Array1<f64>,
    start: Array1<f64>,
    /// The greatest norm that each column of the stack has had in this run.
    peaks: Array1<f64>,
    /// D, with 0 for a column that has always been 0.
    scales: Array1<f64>,
    steps: Option<DampedSteps>,
    gauss_newton: LinearStep,
    /// Whether that step predicts a decrease within rounding error, and is no shorter than the last. It is then due
    /// to the noise in J or in r.
    is_stuck: bool,
    radius: Option<f64>,
    damping: f64,
    tolerance: f64,
    /// The last point that was tried.
    trial: Option<ResidualPoint>,
    /// ‖Dp‖ for the step to it, and whether that step was damped.
    trial_length: f64,
    is_trial_damped: bool,
}

impl<'r> SquaresRegion<'r> {
    pub fn new(
        cost: &'r SquaresCost<'r>,
        point: ResidualPoint,
        max_iterations: usize,
        callback: Option<&'r Callback<'r>>,
    ) -> Result<Self> {
        let n = point.x.len();
        let mut penalty_squares = Array1::zeros(n);
        cost.root.for_each_entry(|_, j, value| penalty_squares[j] += value * value);
        Ok(Self {
            cost,
            callback,
            max_iterations,
            lambda: 0.0,
            linear: Linearization::new(cost, &point)?,
            start: point.x.clone(),
            point,
            iterations: 0,
            penalty_squares,
            peaks: Array1::zeros(n),
            scales: Array1::zeros(n),
            is_stuck: false,
            steps: None,
            gauss_newton: LinearStep::default(),
            radius: None,
            damping: 0.0,
            tolerance: 0.0,
            trial: None,
            trial_length: 0.0,
            is_trial_damped: false,
        })
    }

    /// Minimises the cost at `lambda`, starting from the current point.
    pub fn minimize(&mut self, lambda: f64, tolerance: f64) -> Result<End> {
        self.lambda = lambda;
        self.tolerance = tolerance;
        self.peaks.fill(0.0);
        if !self.value().is_finite() {
            return Err(Error::out_of_range("the sum of squares does not fit an f64"));
        }
        let first_iteration = self.iterations;
        for _ in 0..MAX_RESTARTS {
            self.radius = None;
            self.scales.fill(0.0);
            self.gauss_newton.step = Array1::from_elem(self.scales.len(), f64::INFINITY);
            let left = self.max_iterations - (self.iterations - first_iteration);
            let end = descend(self, tolerance, left)?.1;
            if end == End::Stopped {
                return Ok(end);
            }
            if self
                .norms()
                .iter()
                .zip(&self.scales)
                .all(|(&norm, scale)| norm == 0.0 || norm >= STALE * scale)
            {
                return self.on_plateau().map_or(Ok(end), |j| Err(self.plateau(j)));
            }
        }
        Err(self.failure("did not converge after repeated restarts"))
    }

    /// Takes the last Gauss–Newton step, which is within the tolerance and usually doubles the digits.
    pub fn polish(&mut self) -> Result<()> {
        if let Some(last) = self.cost.after(&self.point.x, &self.gauss_newton.step)?
            && self.cost.value(&last, self.lambda) <= self.value() + self.rounding()
        {
            self.point = last;
        }
        Ok(())
    }

    pub fn move_to(&mut self, point: ResidualPoint) -> Result<()> {
        self.linear = Linearization::new(self.cost, &point)?;
        self.point = point;
        Ok(())
    }

    fn steps(&self) -> &DampedSteps {
        self.steps.as_ref().expect("a Newton step came first")
    }

    fn value(&self) -> f64 {
        self.cost.value(&self.point, self.lambda)
    }

    /// Returns the norms of the columns of the stack [√W·J; √λ·L].
    fn norms(&self) -> Array1<f64> {
        Zip::from(&self.linear.norms)
            .and(&self.penalty_squares)
            .map_collect(|norm, square| norm.hypot((self.lambda * square).sqrt()))
    }

    /// Estimates the rounding error of the cost, assuming that the terms of a residual are about as large as those
    /// of Jx.
    fn rounding(&self) -> f64 {
        let size = self.value().sqrt();
        let epsilon = self.cost.function.epsilon();
        let of_residuals = epsilon * norm(&(self.norms() * &self.point.x));
        ROUNDINGS * epsilon * size * size + of_residuals * (2.0 * size + ROUNDINGS * of_residuals)
    }

    /// Returns half the gradient of the cost.
    fn gradient(&self) -> Result<Array1<f64>> {
        let of_penalty = self.cost.root.transposed_times(self.point.roughness.view());
        Ok(self.linear.times(true, &(&self.cost.weights * &self.point.residuals))? + of_penalty * self.lambda)
    }

    /// Evaluates the linear model at a `step` that was found with this `damping`.
    fn predict(&self, step: Array1<f64>, damping: f64) -> Result<LinearStep> {
        let image = self.linear.times(false, &step)?;
        let of_penalty = self.cost.root.times(step.view());
        let of_data = Zip::from(&self.point.residuals)
            .and(&image)
            .and(&self.cost.weights)
            .fold(0.0, |sum, r, change, w| sum + w * (2.0 * r + change) * change);
        let promise = -of_data - self.lambda * (2.0 * &self.point.roughness + &of_penalty).dot(&of_penalty);
        Ok(LinearStep { step, damping, image, promise })
    }

    /// Lists the parameters that are not fixed, each with the norm of its column over the greatest that it has had.
    fn faded_shares(&self) -> impl Iterator<Item = (usize, f64)> {
        let shares = self
            .norms()
            .into_iter()
            .zip(&self.peaks)
            .map(|(norm, peak)| if norm > 0.0 { norm / peak } else { 0.0 });
        shares.enumerate().filter(|&(j, _)| !self.cost.is_fixed(j))
    }

    /// Returns a parameter that has no effect on the cost at the end of a run. Where the cost is 0, x is a minimum
    /// in any case.
    fn on_plateau(&self) -> Option<usize> {
        let is_nearly_singular =
            self.steps().reciprocal_condition().is_some_and(|ratio| ratio < NEARLY_SINGULAR);
        let has_run_off =
            |j: usize| is_nearly_singular && self.point.x[j].abs() > RUNAWAY_GROWTH * self.start[j].abs();
        let found =
            self.faded_shares().find(|&(j, share)| share == 0.0 || share < RUNAWAY_FALL && has_run_off(j));
        found.map(|found| found.0).filter(|_| self.value() > 0.0)
    }

    fn plateau(&self, j: usize) -> Error {
        if self.point.x[j] != self.start[j] {
            return plateau_error(j, self.start[j], &self.point.x).caused_by(Cause::NoDescent);
        }
        let message = format_args!(
            "parameter {j} has no effect on the residuals, and stays at its start; try another start, fix it by `bounds`, or run `check_jacobian`"
        );
        Error::unconverged(message, self.point.x.to_vec(), 1).caused_by(Cause::NoDescent)
    }

    /// Finds the damped step whose length is about `radius`, as a root of ln(‖Dp‖/Δ) in ln μ.
    fn step_of_length(&self, radius: f64) -> Result<LinearStep> {
        let steps = self.steps();
        let mut bracket = RootBracket::default();
        let mut log = if self.damping > 0.0 { self.damping.ln() } else { -7.0 };
        let mut stride = 1.0;
        for count in 1.. {
            let step = steps.step(&self.linear, log.exp())?;
            let excess = (steps.length(&step) / radius).ln();
            if excess.abs() <= EDGE_TOLERANCE || !excess.is_finite() || count == MAX_DAMPINGS {
                return self.predict(step, log.exp());
            }
            bracket.insert(log, excess);
            stride *= 2.0;
            let extrapolated =
                (log + stride * excess).clamp(f64::MIN_POSITIVE.ln() / 2.0, f64::MAX.ln() / 2.0);
            log = bracket.secant_root(0.2).unwrap_or(extrapolated);
        }
        unreachable!("the loop returns")
    }

    /// Corrects a step that has left a curved valley for the error of the linear model at `trial`, and returns the
    /// better point. This is geodesic acceleration (Transtrum and Sethna 2012), with the second derivative
    /// estimated from `trial`.
    fn accelerated(
        &self,
        LinearStep { step, image, damping, .. }: &LinearStep,
        mut trial: ResidualPoint,
        ratio_of: &dyn Fn(&ResidualPoint) -> f64,
    ) -> Result<ResidualPoint> {
        let steps = self.steps();
        let mut predicted = &self.point.residuals + image;
        for _ in 0..MAX_BENDS {
            let ratio = ratio_of(&trial);
            if ratio >= GOOD_RATIO {
                break;
            }
            let missed = &trial.residuals - &predicted;
            let Some(bend) =
                steps.step_for_gradient(&self.linear.times(true, &(&self.cost.weights * &missed))?, *damping)
            else {
                break;
            };
            predicted = &self.point.residuals + image + self.linear.times(false, &bend)?;
            let expected = self.cost.point(&self.point.x + step + &bend, &predicted + missed);
            if !(steps.length(&bend) <= LONGEST_BEND * steps.length(step)
                && ratio_of(&expected) > ratio.max(0.0) + LEAST_GAIN)
            {
                break;
            }
            match self.cost.after(&self.point.x, &(step + bend))? {
                Some(other) if ratio_of(&other) > ratio => trial = other,
                _ => break,
            }
        }
        Ok(trial)
    }
}

impl DescentProblem for SquaresRegion<'_> {
    fn newton_step(&mut self) -> Result<StepSize> {
        let norms = self.norms();
        self.peaks.zip_mut_with(&norms, |peak, &norm| *peak = peak.max(norm));
        self.scales.zip_mut_with(&norms, |scale, &norm| {
            *scale = if norm > 0.0 { scale.clamp(norm, norm / FADED) } else { *scale }
        });
        // A parameter without influence is not moved, whatever its scale.
        let scales = self.scales.mapv(|scale| if scale > 0.0 { scale } else { 1.0 });
        let steps = DampedSteps::new(self.cost, &self.point, &self.linear, self.lambda, scales)?;
        let gauss_newton = self.predict(steps.step(&self.linear, 0.0)?, 0.0)?;
        let has_shrunk = steps.length(&gauss_newton.step) < steps.length(&self.gauss_newton.step);
        let size = self.value().sqrt();
        let terms = norm(&(&norms * &self.point.x));
        // A first step that is longer than x itself can land on a plateau.
        self.radius.get_or_insert(if terms > 0.0 { terms } else { size });
        // An entry can be known no better than the rounding of the residuals allows.
        let floor = (NEGLIGIBLE_SHARE * size).max(self.cost.function.epsilon().sqrt() * terms);
        let sizes =
            Zip::from(&self.point.x).and(&steps.scales).map_collect(|x, scale| x.abs().max(floor / scale));
        self.steps = Some(steps);
        let step = relative(&gauss_newton.step, &sizes);
        let promise = gauss_newton.promise;
        self.gauss_newton = gauss_newton;
        let is_level = promise <= self.rounding();
        self.is_stuck = is_level && !has_shrunk;
        // A parameter far from 0, such as a date, can have a small relative step that still lowers the cost
        // considerably.
        let gain = if is_level { 0.0 } else { promise / self.value() };
        let lax_step =
            if is_level { 0.0 } else { (step * step).max(self.tolerance * gain / NEGLIGIBLE_SHARE) };
        Ok(StepSize { step: if size == 0.0 { 0.0 } else { step.max(gain) }, lax_step })
    }

    fn is_stopped(&self, _: usize, newton_step: StepSize) -> bool {
        self.callback.is_some_and(|callback| {
            callback.stops(&Progress {
                iteration: self.iterations,
                gradient_norm: self.gradient().map_or(f64::INFINITY, |half| 2.0 * norm(&half)),
                error_estimate: newton_step.step,
                value: Some(self.value()),
                lambda: Some(self.lambda),
                x: &self.point.x.to_vec(),
                parts: 1,
            })
        })
    }

    fn attempt(&mut self, share: f64) -> Result<Option<f64>> {
        if self.is_stuck {
            return Ok(None);
        }
        let full = self.steps().length(&self.gauss_newton.step);
        let radius = share * self.radius.map_or(full, |radius| radius.min(full));
        let step = match (full / radius).ln() {
            ..=EDGE_TOLERANCE => &self.gauss_newton,
            _ => &match self.step_of_length(radius) {
                Err(error) if matches!(error.kind(), ErrorKind::IllConditioned { .. }) => {
                    return Ok(Some(f64::NEG_INFINITY));
                }
                found => found?,
            },
        };
        self.is_trial_damped = step.damping > 0.0;
        if self.is_trial_damped {
            self.damping = step.damping;
        }
        let Some(mut trial) = self.cost.after(&self.point.x, &step.step)? else {
            return Ok(Some(f64::NEG_INFINITY));
        };
        let before = self.value();
        let rounding = self.rounding();
        let ratio_of = |trial: &ResidualPoint| (before - self.cost.value(trial, self.lambda)) / step.promise;
        let is_visible = step.promise > rounding;
        // If the predicted decrease of a shortened step is within rounding error, it cannot be told from an
        // increase.
        if trial.x == self.point.x || (!is_visible && share < 1.0) {
            return Ok(None);
        }
        if is_visible {
            trial = self.accelerated(step, trial, &ratio_of)?;
        }
        let is_level = !is_visible && self.cost.value(&trial, self.lambda) <= before + rounding;
        let ratio = if is_level { GOOD_RATIO } else { ratio_of(&trial) };
        self.trial_length = self.steps().length(&step.step);
        self.trial = Some(trial);
        Ok(Some(ratio))
    }

    fn accept(&mut self, ratio: f64) -> Result<()> {
        let trial = self.trial.take().expect("an attempt came first");
        let kept = self.radius.filter(|_| !self.is_trial_damped && growth(ratio) >= 1.0);
        self.radius = Some(kept.unwrap_or(0.0).max(self.trial_length * growth(ratio)));
        self.iterations += 1;
        self.move_to(trial)
    }

    fn failure(&self, cause: &str) -> Error {
        let most_faded = self.faded_shares().min_by(|a, b| a.1.total_cmp(&b.1));
        if let Some((j, _)) = most_faded.filter(|faded| faded.1 < RUNAWAY_FALL) {
            return self.plateau(j);
        }
        let j = argmax(&(&self.gauss_newton.step * self.norms()).abs());
        let message = format_args!(
            "the Gauss–Newton method {cause}: parameter {j} is {:.3e} and would still move by {:.1e}; the data may not determine it, so penalise it or try another start, or else run `check_jacobian`, or raise `tolerance` or `max_iterations`",
            self.point.x[j], self.gauss_newton.step[j]
        );
        Error::unconverged(message, self.point.x.to_vec(), 1).caused_by(Cause::NoDescent)
    }
}
