//! A trust region for a cost whose Hessian is available as a dense matrix.

use super::accuracy::{History, relative};
use super::cost::{Cost, Point, ROUNDINGS, growth, plateau_error};
use super::descent::{DescentProblem, StepSize};
use super::objective::WithHessian;
use super::quadratic::Quadratic;
use crate::backend::Backend;

use crate::prelude::*;
use crate::progress::Callback;
use crate::spectral::Definiteness;

/// Newton's steps shrink by more than this factor, unless the curvature vanishes at the limit.
const SLOW: f64 = 0.1;
/// At the minimum of xᵖ the curvature falls by at least half in a step. This leaves a margin.
const FADING: f64 = 0.9;
/// The number of lengths at which a flat direction is tried. They span 60 decades.
const PROBES: i32 = 30;

type DenseCost<'c> = Cost<'c, dyn WithHessian + 'c>;

impl DenseCost<'_> {
    fn hessian(&self, x: &Array1<f64>) -> Result<Array2<f64>> {
        let mut hessian = self.function.hessian(x)?;
        self.penalty.add_to(&mut hessian);
        Ok(hessian)
    }

    fn local(&self, point: &Point, real_slope: f64, backend: Backend) -> Result<Derivatives> {
        let gradient = self.gradient(&point.x)?;
        let hessian = self.hessian(&point.x)?;
        if !(max_abs(&hessian) + max_abs(&gradient)).is_finite() {
            return Err(Error::out_of_range("the derivatives of the penalised cost overflow"));
        }
        let model =
            Quadratic::new(hessian.clone(), &gradient, point, real_slope, self.function.epsilon(), backend)?;
        Ok(Derivatives { gradient, hessian, model })
    }
}

/// The derivatives of the penalised cost.
pub(crate) struct Derivatives {
    pub gradient: Array1<f64>,
    pub hessian: Array2<f64>,
    pub model: Quadratic,
}

pub(crate) struct Region<'c> {
    cost: DenseCost<'c>,
    backend: Backend,
    callback: Option<&'c Callback<'c>>,
    pub point: Point,
    pub local: Derivatives,
    trial: Point,
    /// A step whose length is the next radius. It is kept as a vector because the scaling D changes between steps.
    stride: Option<Array1<f64>>,
    radius: f64,
    /// The last step that was tried, before it was rounded in x + p.
    attempted: Array1<f64>,
    /// The last accepted step, and the diagonal of the Hessian before it.
    last_step: Option<Array1<f64>>,
    last_curvatures: Array1<f64>,
    history: History,
    /// The greatest |Hⱼⱼ| so far, and the xⱼ at which it occurred.
    peak_curvatures: Array1<f64>,
    peak_places: Array1<f64>,
    start: Array1<f64>,
    tolerance: f64,
    /// Whether the Newton step is so short that the model is as good as exact.
    is_near: bool,
}

impl<'c> Region<'c> {
    pub fn new(
        cost: DenseCost<'c>,
        backend: Backend,
        start: &Array1<f64>,
        tolerance: f64,
        callback: Option<&'c Callback<'c>>,
    ) -> Result<Self> {
        let point = cost.at_start(start)?;
        let local = cost.local(&point, f64::INFINITY, backend)?;
        Ok(Self {
            history: History::new(start.len(), cost.function.epsilon()),
            peak_curvatures: local.hessian.diag().abs(),
            peak_places: start.clone(),
            start: start.clone(),
            trial: point.clone(),
            cost,
            backend,
            callback,
            point,
            local,
            stride: None,
            radius: 0.0,
            attempted: Array1::zeros(0),
            last_step: None,
            last_curvatures: Array1::zeros(0),
            tolerance,
            is_near: false,
        })
    }

    fn move_to(&mut self, point: Point) -> Result<()> {
        self.last_step = Some(&point.x - &self.point.x);
        self.last_curvatures = self.local.hessian.diag().to_owned();
        if point.x != self.point.x {
            self.local = self.cost.local(&point, self.local.model.real_slope, self.backend)?;
        }
        for (j, curvature) in self.local.hessian.diag().abs().into_iter().enumerate() {
            if curvature > self.peak_curvatures[j] {
                self.peak_curvatures[j] = curvature;
                self.peak_places[j] = point.x[j];
            }
        }
        self.point = point;
        Ok(())
    }

    /// Fails if a variable is on a plateau: its curvature has vanished, the cost is level beyond it, and the cost
    /// is lower where its curvature was greatest. Its derivatives have then underflowed, and the point is not a
    /// minimum.
    pub fn check_plateau(&self) -> Result<()> {
        let lowest = self.point.value - ROUNDINGS * self.cost.noise(&self.point);
        for (j, &place) in self.peak_places.iter().enumerate() {
            if self.local.hessian[(j, j)].abs() <= self.cost.function.epsilon() * self.peak_curvatures[j] {
                let mut back = self.point.x.clone();
                back[j] = place;
                let mut beyond = self.point.x.clone();
                beyond[j] += (beyond[j] - place) / 10.0;
                let is_level =
                    (self.cost.at(&beyond)?.value - self.point.value).abs() <= self.point.value - lowest;
                if is_level && self.cost.at(&back)?.value < lowest {
                    return Err(plateau_error(j, self.start[j], &self.point.x));
                }
            }
        }
        Ok(())
    }

    /// Returns the relative size of the Newton `step`, as [`accuracy`](super::accuracy) defines it, and the same
    /// with a floor under every entry.
    fn errors(&mut self, step: &Array1<f64>) -> Result<[f64; 2]> {
        let model = &self.local.model;
        let x = &self.point.x;
        let mut sizes = self.history.sizes(x, step);
        let floors = model.entries_of_length(model.length(x).max(self.point.magnitude.sqrt()));
        let floored = Zip::from(&sizes).and(&floors).map_collect(|size, &floor| size.max(floor));
        let least = relative(step, &floored);
        if least <= self.tolerance && relative(step, &sizes) > self.tolerance {
            let next = self.cost.at(&(x + step))?;
            if next.value.is_finite() {
                let after = self.cost.hessian(&next.x)?;
                let allowed = self.cost.function.epsilon().powf(0.25);
                for (j, before) in self.local.hessian.diag().iter().enumerate() {
                    if (after[(j, j)] - before).abs() <= allowed * before.abs() {
                        sizes[j] = floored[j];
                    }
                }
            }
        }
        Ok([relative(step, &sizes), least])
    }

    /// Looks for a lower point along directions where second derivatives are inconclusive: x³ and x⁴ agree at 0 to
    /// second order.
    fn probe(&self, step: &Array1<f64>) -> Result<Option<Point>> {
        let model = &self.local.model;
        let x = &self.point.x;
        let mut directions = model.flat_directions();
        if let Some(last) = &self.last_step {
            directions.extend((model.length(step) > SLOW * model.length(last)).then(|| step.clone()));
            // The step in one variable can dominate that in another whose curvature is vanishing too, so each is
            // tried alone.
            let is_fading = |&j: &usize| self.local.hessian[(j, j)] < FADING * self.last_curvatures[j];
            let axis = |j| Array1::from_shape_fn(x.len(), |i| f64::from(i == j));
            directions.extend((0..x.len()).filter(is_fading).map(axis));
        }
        let sizes = self.history.extent.mapv(|extent| extent.max(max_abs(x)).max(1.0));
        // The slack allows for the rounding error of a flat direction, and for cancellation between the terms of
        // the cost.
        let slack = ROUNDINGS
            * (self.cost.noise(&self.point) + self.cost.function.epsilon() * model.length(x).powi(2));
        for direction in directions {
            let reach = &direction / relative(&direction, &sizes);
            // The units of x are unknown, so the lengths decrease until the cost shows no change.
            let lengths = [1e-3, 0.1].into_iter().chain((2..PROBES).map(|k| 0.1 * 0.01_f64.powi(k)));
            if let Some(lower) = self.cost.lower_along(&self.point, &reach, lengths, 1e-3, slack)? {
                return Ok(Some(lower));
            }
        }
        Ok(None)
    }
}

impl DescentProblem for Region<'_> {
    fn newton_step(&mut self) -> Result<StepSize> {
        let newton = self.local.model.newton_step();
        let [step, floored] = self.errors(&newton)?;
        let model = &self.local.model;
        let x = &self.point.x;
        let reach = model.length(&newton) / model.length(x);
        self.is_near = step.min(floored.max(reach)) <= self.cost.function.epsilon().powf(0.25);
        // Near a saddle the last steps were short, so they are no guide to the length of a step away from it.
        let stride = self.stride.as_ref().filter(|_| model.is_bounded || !self.is_near);
        let radius = stride.map(|stride| model.length(stride));
        self.radius = if model.is_bounded {
            radius.unwrap_or(f64::INFINITY).min(model.length(&newton) * 1.01)
        } else {
            radius.unwrap_or_else(|| model.length(&x.mapv(|x| x.abs().max(1.0))))
        }
        .min(1e300);
        let is_level = model.is_bounded || model.curvature == Definiteness::Saddle;
        Ok(StepSize {
            step: if model.is_bounded && !step.is_nan() { step } else { f64::INFINITY },
            lax_step: if is_level { step } else { f64::INFINITY },
        })
    }

    fn is_stopped(&self, iteration: usize, newton_step: StepSize) -> bool {
        self.point.is_stopped_by(self.callback, &self.local.gradient, iteration, newton_step)
    }

    fn settle(&mut self) -> Result<bool> {
        let step = self.local.model.newton_step();
        if let Some(lower) = self.probe(&step)? {
            self.stride = None;
            return self.move_to(lower).map(|()| false);
        }
        let last = self.cost.at(&(&self.point.x + &step))?;
        if last.value.is_finite() && last.x != self.point.x {
            let local = self.cost.local(&last, f64::INFINITY, self.backend)?;
            // On the floor of a curved valley, rounding decides whether the model is bounded.
            if local.model.is_bounded {
                self.point = last;
                self.local = local;
            }
        }
        Ok(true)
    }

    fn attempt(&mut self, share: f64) -> Result<Option<f64>> {
        self.attempted = self.local.model.step(share * self.radius)?;
        self.trial = self.cost.at(&(&self.point.x + &self.attempted))?;
        let step = &self.trial.x - &self.point.x;
        if max_abs(&step) == 0.0 {
            return Ok(None);
        }
        let Derivatives { gradient, model, .. } = &self.local;
        let promise = model.promise(&step);
        self.cost.ratio(&self.point, gradient, &self.trial, promise, model.is_bounded, self.is_near).map(Some)
    }

    fn accept(&mut self, ratio: f64) -> Result<()> {
        self.stride = Some(&self.attempted * growth(ratio));
        self.move_to(self.trial.clone())
    }

    fn failure(&self, cause: &str) -> Error {
        self.point.failure(&self.local.gradient, cause, "`check_derivatives`")
    }
}
