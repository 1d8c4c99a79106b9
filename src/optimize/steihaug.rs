//! A trust region on a cost that gives only products with its Hessian (Nocedal and Wright 2006, §7.1).
//!
//! Steps are taken in the scaled unknowns z = Dx. A small gradient can hide a large error along a direction of weak
//! curvature, so a step is accepted as the last only after a [`Survey`] of the Hessian has found its least
//! eigenvalue θ. With the preconditioner P, a step that leaves the residual r then errs by at most √(‖P‖·rᵀPr)/θ in
//! z.

use super::accuracy::relative;
use super::cost::{Point, ROUNDINGS, growth};
use super::descent::{DescentProblem, StepSize};
use super::scaled_hessian::{ProductCost, ScaledHessian};
use crate::krylov::{FLAT_ROUNDINGS, Survey, TruncatedStep, Weakest};
use crate::prelude::*;
use crate::progress::Callback;
use crate::system::spread;

/// The largest forcing term: the relative residual at which conjugate gradients end. It decreases with the
/// gradient.
const LOOSEST_FORCING: f64 = 0.5;
/// A run of conjugate gradients takes at most this many products for each unknown. Without rounding, one would do.
const PRODUCTS_PER_UNKNOWN: usize = 10;
/// A survey may take this many products, however few the unknowns are.
const MIN_SURVEY_LIMIT: usize = 2_000;
/// A run that includes flat directions takes this many times the products after which they appeared. It needs a
/// limit, because it never converges along a true null vector.
const FLAT_RUN_FACTOR: usize = 4;
/// The scales are estimated again after this many products. The estimate takes about a tenth as many.
const RESCALING_PERIOD: usize = 80;
/// Newton's steps shrink by more than this, unless rounding or a vanishing curvature holds them back.
const SLOW_CONTRACTION: f64 = 0.1;
/// The most lengths at which a direction that does not curve up is tried. Each is a tenth of the last.
const MAX_LENGTHS: i32 = 200;
/// An unknown without curvature is moved by up to 10 to ± this power, which is within the range of single
/// precision.
const MAX_DECADES_OF_UNITS: i32 = 30;

pub(super) struct SteihaugTrustRegion<'c> {
    cost: ProductCost<'c>,
    /// λ, if the objective has a preconditioner.
    preconditioned_at: Option<f64>,
    callback: Option<&'c Callback<'c>>,
    tolerance: f64,
    pub point: Point,
    pub gradient: Array1<f64>,
    /// The diagonal of D.
    scales: Array1<f64>,
    /// The number of products since D was estimated.
    products: usize,
    /// The greatest size that each entry of x, and of the gradient, has had.
    extent: Array1<f64>,
    steepest: Array1<f64>,
    /// The radius of the trust region, in z.
    radius: f64,
    /// The length of the last step in x, and whether it was over a tenth of the one before.
    last_move: f64,
    is_slow: bool,
    /// Whether the step is so short that the model is as good as exact.
    is_near: bool,
    /// The result of the last survey, which remains valid for as long as the steps are that short.
    curvature: Option<CurvatureBounds>,
    /// Whether the cost has fallen along a direction that seemed flat. No curvature is then taken for rounding
    /// error.
    has_weak_curvature: bool,
    step: Option<TruncatedStep>,
    trial: Option<(f64, Point)>,
}

/// What a survey of the Hessian has shown at the current point.
struct CurvatureBounds {
    /// An upper bound on 1/θ, and an estimate of √‖P‖.
    inverse_trace: f64,
    preconditioner_root: f64,
    /// Whether some eigenvalue is zero to working precision.
    is_singular: bool,
    /// A point of lower cost, which proves that the current one is not a minimum.
    lower: Option<Point>,
}

/// Returns whether a `run` has met a curvature that may be only rounding error.
fn is_flat(run: &TruncatedStep, epsilon: f64) -> bool {
    FLAT_ROUNDINGS * epsilon * run.inverse_trace * run.pivots[1] > 1.0
}

impl<'c> SteihaugTrustRegion<'c> {
    pub fn new(
        cost: ProductCost<'c>,
        lambda: f64,
        start: &Array1<f64>,
        tolerance: f64,
        callback: Option<&'c Callback<'c>>,
    ) -> Result<Self> {
        let point = cost.at_start(start)?;
        let gradient = cost.gradient(&point.x)?;
        let ones = Array1::ones(start.len());
        Ok(Self {
            preconditioned_at: cost.function.precondition(&point.x, lambda, &ones)?.map(|_| lambda),
            cost,
            callback,
            tolerance,
            extent: point.x.abs(),
            steepest: gradient.abs(),
            point,
            gradient,
            scales: ones,
            products: 0,
            radius: f64::INFINITY,
            last_move: f64::INFINITY,
            is_slow: false,
            is_near: false,
            curvature: None,
            has_weak_curvature: false,
            step: None,
            trial: None,
        })
    }

    fn hessian(&self) -> ScaledHessian<'_> {
        let Self { cost, point, scales, preconditioned_at, .. } = self;
        ScaledHessian { cost, x: &point.x, scales, preconditioned_at: *preconditioned_at }
    }

    /// Evaluates the cost after this `share` of a step in z.
    fn after(&self, step: &TruncatedStep, share: f64) -> Result<Point> {
        self.cost.at(&(&aview1(&step.step) / &self.scales * share + &self.point.x))
    }

    /// Returns the length in z of a step in x.
    fn length(&self, step: &Array1<f64>) -> f64 {
        norm(&(step * &self.scales))
    }

    /// Returns a length at which to try a direction whose curvature is not positive.
    fn usual_length(&self) -> f64 {
        self.length(&self.point.x.mapv(|x| x.abs().max(1.0)))
    }

    /// Estimates D again, and rescales the radius by the change in the length of the last step.
    fn rescale(&mut self) -> Result<()> {
        let scales = self.hessian().estimate_scales()?;
        if let Some(last) = self.step.as_ref().map(|last| aview1(&last.step)).filter(|last| norm(last) > 0.0)
        {
            self.radius *= norm(&(&last * &scales / &self.scales)) / norm(&last);
        }
        self.scales = scales;
        self.products = 0;
        self.curvature = None;
        Ok(())
    }

    fn move_to(&mut self, point: Point) -> Result<()> {
        let distance = norm(&(&point.x - &self.point.x));
        self.is_slow = distance > SLOW_CONTRACTION * self.last_move;
        self.last_move = distance;
        self.gradient = self.cost.gradient(&point.x)?;
        self.extent.zip_mut_with(&point.x, |extent, x| *extent = extent.max(x.abs()));
        self.steepest.zip_mut_with(&self.gradient, |steepest, slope| *steepest = steepest.max(slope.abs()));
        self.point = point;
        Ok(())
    }

    /// Returns the norms of x and of z, against which errors are measured. A relative error is meaningless at a
    /// limit of zero, so each is at least ε² times its greatest value so far, or √ε times it once convergence has
    /// become slow.
    fn norms(&self) -> (f64, f64) {
        let share = self.cost.function.epsilon().powf(if self.is_slow { 0.5 } else { 2.0 });
        let x = &self.point.x;
        (norm(x).max(share * norm(&self.extent)), self.length(x).max(share * self.length(&self.extent)))
    }

    /// Solves for the step, as accurately as its size requires, and returns its relative size. The result is above
    /// the tolerance if the error of the step may be that large, and is 0 if there is no step to take.
    fn solve(&mut self) -> Result<f64> {
        let n = self.gradient.len();
        let epsilon = self.cost.function.epsilon();
        let gradient = (&self.gradient / &self.scales).to_vec();
        let fallen = norm(&aview1(&gradient)) / norm(&(&self.steepest / &self.scales));
        let forcing = fallen.sqrt().min(LOOSEST_FORCING);

        // A small entry is measured against the root mean square of x or of z, whichever is stricter.
        let (x_norm, z_norm) = self.norms();
        let sizes = Zip::from(&self.point.x)
            .and(&self.scales)
            .map_collect(|x, scale| (x.abs() * scale).max((x_norm * scale).min(z_norm) / (n as f64).sqrt()));
        let size_of = |found: &TruncatedStep| relative(&aview1(&found.step), &sizes);
        let allowed =
            self.tolerance * z_norm.min(x_norm / spread(self.scales.as_slice().expect("it is contiguous")));
        let is_accurate = |found: &TruncatedStep| {
            let error = |curvature: &CurvatureBounds| {
                found.residual
                    * curvature.preconditioner_root
                    * curvature.inverse_trace.max(found.inverse_trace)
            };
            !found.residual.is_normal()
                || self.curvature.as_ref().is_some_and(|curvature| error(curvature) <= allowed)
        };
        let radii = [self.radius, if self.radius.is_finite() { self.radius } else { self.usual_length() }];
        let is_enough = |found: &TruncatedStep| {
            let is_done = match self.curvature {
                Some(_) => found.share <= forcing && size_of(found) > self.tolerance,
                // A step that is far below the tolerance needs no accuracy, since it only triggers a survey.
                None => {
                    found.share <= forcing
                        || (found.share <= LOOSEST_FORCING && size_of(found) <= self.tolerance * found.share)
                }
            };
            is_done || is_accurate(found)
        };
        let seems_flat = |found: &TruncatedStep| !self.has_weak_curvature && is_flat(found, epsilon);
        let mut found = TruncatedStep::new(&mut self.hessian(), &gradient, radii, |found, _| {
            is_enough(found) || seems_flat(found) || found.products >= PRODUCTS_PER_UNKNOWN * n
        })?;
        // A curvature that is only rounding error would send x far along a null vector, so the run is repeated up
        // to the iteration before it.
        let has_met_flat = seems_flat(&found) && found.products > 1;
        if has_met_flat {
            self.products += found.products;
            found = TruncatedStep::new(&mut self.hessian(), &gradient, radii, |run, _| {
                run.products + 1 >= found.products
            })?;
        }

        let size = size_of(&found);
        let is_singular = self.curvature.as_ref().map(|curvature| curvature.is_singular);
        let is_known = !found.is_cut && (is_singular.is_none() || is_accurate(&found));
        // Where the gradient is only rounding error, a singular model may show spurious negative curvature or a
        // long step.
        let is_level = is_singular.unwrap_or(found.is_cut || has_met_flat)
            && (!is_known || size > self.tolerance)
            && (found.promise(1.0) <= self.cost.noise(&self.point) || size <= self.tolerance)
            && fallen <= epsilon.sqrt();
        self.is_near = !found.is_cut && size <= epsilon.powf(0.25);
        self.products += found.products;
        self.step = Some(found).filter(|_| !is_level);
        Ok(if is_level {
            0.0
        } else if is_known {
            size
        } else {
            size.max(2.0 * self.tolerance)
        })
    }

    /// Looks for curvature that the gradient does not show, as at a saddle that x is exactly on.
    fn survey(&mut self) -> Result<CurvatureBounds> {
        let n = self.gradient.len();
        let epsilon = self.cost.function.epsilon();
        let limit = (PRODUCTS_PER_UNKNOWN * n).max(MIN_SURVEY_LIMIT);
        let Survey { weakest, typical_curvature, mut inverse_trace } =
            Survey::new(&mut self.hessian(), &random_vector(n), epsilon, limit)?;
        let noise = self.cost.noise(&self.point);
        let lower = match &weakest {
            Weakest::Positive => None,
            Weakest::Flat(direction) => {
                // The slack allows for the rounding error of the direction, and for cancellation between the terms
                // of the cost.
                let terms = typical_curvature * self.length(&self.point.x).powi(2);
                let slack = ROUNDINGS * (noise + epsilon * terms);
                let measured_slack = slack.min(ROUNDINGS * (noise + self.measured_rounding()?));
                let mut lower = self.lower_through_flat(measured_slack)?;
                self.has_weak_curvature |= lower.is_some();
                if lower.is_none() {
                    lower = self.lower_without_curvature(measured_slack)?;
                }
                if lower.is_none() {
                    lower = self.lower_along(direction, typical_curvature, slack)?;
                }
                lower
            }
            Weakest::Negative(direction, curvature) => {
                let lower = self.lower_along(direction, -curvature, noise)?;
                // Beside a curved valley of minima, a slightly negative curvature gives no measurable decrease.
                if lower.is_none() && -curvature > epsilon.powf(0.25) * typical_curvature {
                    return Err(self.failure("ended on a saddle, from which no step lowers the cost"));
                }
                lower
            }
            Weakest::Unknown => {
                return Err(self.point.failure(
                    &self.gradient,
                    &format!("could not find the least curvature in {limit} products"),
                    "a larger λ, a preconditioner (`MatrixFreeObjective::precondition`)",
                ));
            }
        };
        let is_positive = matches!(weakest, Weakest::Positive);
        if self.has_weak_curvature && !is_positive {
            inverse_trace = inverse_trace.max(1.0 / (epsilon * typical_curvature));
        }
        Ok(CurvatureBounds {
            inverse_trace,
            preconditioner_root: self.hessian().preconditioner_norm()?.sqrt(),
            is_singular: !self.has_weak_curvature && !is_positive,
            lower,
        })
    }

    /// Returns the end of the Newton step that includes the flat directions, if the cost there is lower by more
    /// than `slack` than without them. Only the cost can distinguish a weak curvature from rounding error.
    fn lower_through_flat(&self, slack: f64) -> Result<Option<Point>> {
        let gradient = (&self.gradient / &self.scales).to_vec();
        let epsilon = self.cost.function.epsilon();
        let run = |limit: usize, ends_at_flat: bool| {
            TruncatedStep::new(&mut self.hessian(), &gradient, [f64::INFINITY, 0.0], |run, _| {
                run.products >= limit || run.share <= epsilon || (ends_at_flat && is_flat(run, epsilon))
            })
        };
        let products = run(PRODUCTS_PER_UNKNOWN * gradient.len(), true)?.products;
        let without =
            if products > 1 { self.after(&run(products - 1, false)?, 1.0)?.value } else { f64::INFINITY };
        let with = self.after(&run(FLAT_RUN_FACTOR * (products + 1), false)?, 1.0)?;
        Ok((with.value < without.min(self.point.value) - slack).then_some(with))
    }

    /// Measures the rounding error of the cost, as its greatest change under a few perturbations of x by a few ε.
    fn measured_rounding(&self) -> Result<f64> {
        let jitter =
            Array1::from(random_vector(self.point.x.len())) * &self.point.x * self.cost.function.epsilon();
        [-16.0, -4.0, 4.0, 16.0].into_iter().try_fold(0.0_f64, |greatest, roundings| {
            let other = self.cost.at(&(&jitter * roundings + &self.point.x))?;
            Ok(greatest.max((other.value - self.point.value).abs()))
        })
    }

    /// Looks for a point that is lower by more than `slack`, and differs only in unknowns whose rows of the Hessian
    /// are zero. Their units are unknown, so the lengths grow until the cost rises. Those with a slope are tried
    /// first, downhill.
    fn lower_without_curvature(&self, slack: f64) -> Result<Option<Point>> {
        let image = self.hessian().unscaled_product(&Array1::from(random_vector(self.gradient.len())))?;
        let moving = |sign_of: fn(f64) -> f64| {
            let step = |&image: &f64, &slope: &f64, x: &f64| {
                if image == 0.0 { sign_of(slope) * x.abs().max(1.0) } else { 0.0 }
            };
            Zip::from(&image).and(&self.gradient).and(&self.point.x).map_collect(step)
        };
        let downhill = moving(|slope| if slope == 0.0 { 0.0 } else { -slope.signum() });
        let level = moving(|slope| f64::from(slope == 0.0));
        for direction in [downhill, -&level, level].iter().filter(|direction| max_abs(direction) > 0.0) {
            let mut lowest: Option<Point> = None;
            for length in (-MAX_DECADES_OF_UNITS..MAX_DECADES_OF_UNITS).map(|k| 10_f64.powi(k)) {
                let other = self.cost.at(&(direction * length + &self.point.x))?;
                let least = lowest.as_ref().unwrap_or(&self.point).value;
                if other.value < least - slack {
                    lowest = Some(other);
                } else if other.value > least + slack || !other.value.is_finite() {
                    break;
                }
            }
            if lowest.is_some() {
                return Ok(lowest);
            }
        }
        Ok(None)
    }

    /// Looks along a `direction` in z for a point that is lower by more than `slack`. The units of x are unknown,
    /// so the lengths begin where this `curvature` would change the whole cost, and decrease until the cost shows
    /// no change.
    fn lower_along(&self, direction: &[f64], curvature: f64, slack: f64) -> Result<Option<Point>> {
        let natural = Some((self.point.magnitude / curvature).sqrt()).filter(|length| length.is_finite());
        let longest = self.usual_length().max(natural.unwrap_or(0.0));
        let reach = &aview1(direction) / norm(&aview1(direction)) * longest / &self.scales;
        self.cost.lower_along(&self.point, &reach, (0..MAX_LENGTHS).map(|k| 0.1_f64.powi(k)), 1.0, slack)
    }
}

impl DescentProblem for SteihaugTrustRegion<'_> {
    fn newton_step(&mut self) -> Result<StepSize> {
        if self.products >= RESCALING_PERIOD && self.curvature.is_none() {
            self.rescale()?;
        }
        let mut size = self.solve()?;
        if self.curvature.is_none() && size <= self.tolerance {
            self.rescale()?;
            self.radius = f64::INFINITY;
            let curvature = self.survey()?;
            // `settle` moves to a lower point, if there is one.
            if self.curvature.insert(curvature).lower.is_none() {
                size = self.solve()?;
            }
        }
        if !self.is_near && size > self.tolerance {
            self.curvature = None;
        }
        Ok(StepSize { step: size, lax_step: size })
    }

    fn is_stopped(&self, iteration: usize, newton_step: StepSize) -> bool {
        self.point.is_stopped_by(self.callback, &self.gradient, iteration, newton_step)
    }

    fn settle(&mut self) -> Result<bool> {
        if let Some(lower) = self.curvature.take().and_then(|curvature| curvature.lower) {
            return self.move_to(lower).map(|()| false);
        }
        let Some(step) = &self.step else { return Ok(true) };
        let last = self.after(step, 1.0)?;
        if last.value.is_finite() {
            self.move_to(last)?;
        }
        Ok(true)
    }

    /// A step that fails is shortened along itself, which takes no more products.
    fn attempt(&mut self, share: f64) -> Result<Option<f64>> {
        let step = self.step.as_ref().expect("a step came first");
        let trial = self.after(step, share)?;
        if trial.x == self.point.x {
            return Ok(None);
        }
        let is_bounded = step.descent.is_none();
        let ratio = self.cost.ratio(
            &self.point,
            &self.gradient,
            &trial,
            step.promise(share),
            is_bounded,
            self.is_near,
        )?;
        self.trial = Some((share, trial));
        Ok(Some(ratio))
    }

    fn accept(&mut self, ratio: f64) -> Result<()> {
        let (share, trial) = self.trial.take().expect("an attempt came first");
        // A step that conjugate gradients ended inside the region is no reason to shrink the radius.
        let grown = (self.length(&(&trial.x - &self.point.x)) * growth(ratio)).min(1e300);
        self.radius = if share == 1.0 && growth(ratio) >= 1.0 { self.radius.max(grown) } else { grown };
        self.move_to(trial)
    }

    fn failure(&self, cause: &str) -> Error {
        self.point.failure(&self.gradient, cause, "a check of its derivatives")
    }
}
