//! The penalised cost f(x) + (λ/2)·P(x), and the rules that the trust regions share.

use super::descent::StepSize;
use super::objective::{Function, finite_value};
use super::vectors::round_to_precision;
use crate::penalty::ScaledPenalty;
use crate::prelude::*;
use crate::progress::{Callback, Progress};

/// A caller's value is assumed to have a relative error of this many times ε.
pub(crate) const ROUNDINGS: f64 = 16.0;
/// A decrease must be this many times the rounding error of the value to be measured to 1%.
const VISIBLE: f64 = 100.0;

pub(crate) struct Cost<'c, F: ?Sized> {
    pub function: &'c F,
    /// λM.
    pub penalty: ScaledPenalty<'c>,
    /// The diagonal of λM, if products with it should bypass the general penalty.
    pub diagonal: Option<Array1<f64>>,
}

#[derive(Clone)]
pub(crate) struct Point {
    pub x: Array1<f64>,
    pub value: f64,
    /// |f| + |λP/2|, which sets the rounding error of `value`.
    pub magnitude: f64,
}

impl<F: Function + ?Sized> Cost<'_, F> {
    /// Returns λM·`x`.
    pub fn penalty_gradient(&self, x: &ArrayRef1<f64>) -> Array1<f64> {
        self.diagonal.as_ref().map_or_else(|| self.penalty.times_vector(x), |diagonal| diagonal * &x.view())
    }

    /// Evaluates the cost at the caller's `start`, where it must be finite.
    pub fn at_start(&self, start: &Array1<f64>) -> Result<Point> {
        let point = self.at(start)?;
        finite_value("start", point.value)?;
        Ok(point)
    }

    /// Evaluates the cost at `x` rounded to the objective's precision.
    pub fn at(&self, x: &Array1<f64>) -> Result<Point> {
        let epsilon = self.function.epsilon();
        let x: Array1<f64> = x.iter().map(|&entry| round_to_precision(entry, epsilon)).collect();
        let value = if max_abs(&x).is_finite() { self.function.value(&x)? } else { f64::NAN };
        let penalty = if self.diagonal.is_some() {
            (self.penalty_gradient(&x) * &x).sum()
        } else {
            self.penalty.value(&x)
        } / 2.0;
        if value == f64::NEG_INFINITY {
            return Err(unconverged!(
                None,
                "the `objective` falls to −∞, so it has no minimum; try a larger λ"
            ));
        }
        Ok(Point { x, value: value + penalty, magnitude: value.abs() + penalty.abs() })
    }

    pub fn gradient(&self, x: &Array1<f64>) -> Result<Array1<f64>> {
        Ok(self.function.gradient(x)? + self.penalty_gradient(x))
    }

    /// Returns the largest change of the value that rounding error can hide.
    pub fn noise(&self, point: &Point) -> f64 {
        ROUNDINGS * self.function.epsilon() * point.magnitude
    }

    /// Looks on both sides of `point`, at each of the `lengths` times `direction`, for a cost that is lower by more
    /// than `slack`. The search ends at the first length below `level_below` at which both sides are within
    /// `slack`.
    pub fn lower_along(
        &self,
        point: &Point,
        direction: &Array1<f64>,
        lengths: impl Iterator<Item = f64>,
        level_below: f64,
        slack: f64,
    ) -> Result<Option<Point>> {
        for length in lengths {
            let mut is_level = length < level_below;
            for side in [length, -length] {
                let other = self.at(&(direction * side + &point.x))?;
                if other.value < point.value - slack {
                    return Ok(Some(other));
                }
                is_level &= other.value <= point.value + slack;
            }
            if is_level {
                break;
            }
        }
        Ok(None)
    }

    /// Returns the actual decrease from `point` to `trial` over the decrease `promise` that the model predicts.
    /// `is_bounded` says that the model has a minimum, and `is_near` that the step is short enough for it to be exact.
    pub fn ratio(
        &self,
        point: &Point,
        gradient: &Array1<f64>,
        trial: &Point,
        promise: f64,
        is_bounded: bool,
        is_near: bool,
    ) -> Result<f64> {
        let mut decrease = point.value - trial.value;
        if (promise <= VISIBLE * self.noise(point) || is_near) && is_bounded && decrease.is_finite() {
            // The trapezoid rule on the two gradients resolves a change that is lost in the rounding of the values.
            decrease = -(self.gradient(&trial.x)? + gradient).dot(&(&trial.x - &point.x)) / 2.0;
        }
        Ok(if promise > 0.0 { decrease / promise } else { 0.0 })
    }
}

/// Returns the next radius as a multiple of the length of a step that had this `ratio`.
pub(crate) fn growth(ratio: f64) -> f64 {
    match ratio {
        ..0.25 => 0.5,
        ..0.75 => 1.0,
        _ => 3.0,
    }
}

/// Returns the error for a run that ended at `x`, where parameter `j`, which began at `start`, no longer affects
/// the cost.
pub(crate) fn plateau_error(j: usize, start: f64, x: &Array1<f64>) -> Error {
    let message = format_args!(
        "parameter {j} went from {start:.3e} to {:.3e} and is on a plateau, where it has almost no effect on the cost; start it nearer its answer, or penalise it",
        x[j]
    );
    Error::unconverged(message, x.to_vec(), 1)
}

impl Point {
    pub fn is_stopped_by(
        &self,
        callback: Option<&Callback<'_>>,
        gradient: &Array1<f64>,
        iteration: usize,
        newton_step: StepSize,
    ) -> bool {
        callback.is_some_and(|callback| {
            callback.stops(&Progress {
                iteration,
                gradient_norm: norm(gradient),
                error_estimate: newton_step.step,
                value: Some(self.value),
                lambda: None,
                x: &self.x.to_vec(),
                parts: 1,
            })
        })
    }

    /// Returns the error for a run that ends here. `doubt` names a remedy that suits the method.
    pub fn failure(&self, gradient: &Array1<f64>, cause: &str, doubt: &str) -> Error {
        let gradient = norm(gradient);
        let size = max_abs(&self.x);
        let message = format_args!(
            "Newton's method {cause}: the gradient's norm is {gradient:.1e} and x reaches {size:.1e}; the cost may have no minimum at this λ, or need {doubt} or a looser `tolerance`"
        );
        Error::unconverged(message, self.x.to_vec(), 1)
    }
}
