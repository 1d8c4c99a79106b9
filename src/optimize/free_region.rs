//! A trust region on a cost that gives only products with its Hessian (Nocedal and Wright 2006, §7.1).

use super::accuracy::{History, relative};
use super::cost::{Cost, Point, growth};
use super::descent::{DescentProblem, StepSize};
use super::objective::{WithProducts, finite_value};
use crate::krylov::{DefiniteMatrix, TruncatedStep};
use crate::prelude::*;
use crate::progress::Callback;

/// The most of the gradient that a step leaves in its residual. Less is left as the gradient falls.
const LOOSEST: f64 = 0.5;
/// The least curvature that has been seen is above the true one. A bound that uses it gets this margin.
const MARGIN: f64 = 2.0;
/// A step takes at most this many products for each unknown. Without rounding, one would do.
const PRODUCTS_PER_UNKNOWN: usize = 10;
/// The search for negative curvature takes at most this many products, or this share of all so far if that is more.
const PROBE: (usize, f64) = (20, 0.1);
/// With up to this many unknowns it may take as many as a step, and so finds any curvature, however small.
const FEW_UNKNOWNS: usize = 100;
/// The lengths at which such a direction is tried. Each is a tenth of the last.
const PROBE_LENGTHS: i32 = 16;

type FreeCost<'c> = Cost<'c, dyn WithProducts + 'c>;

struct PenalisedHessian<'p> {
    cost: &'p FreeCost<'p>,

    x: &'p Array1<f64>,
}

impl DefiniteMatrix for PenalisedHessian<'_> {
    fn times(&mut self, v: &[f64], out: &mut [f64]) -> Result<()> {
        let (pull, product) = (self.cost.pull(&aview1(v)), self.cost.function.product(self.x, aview1(v))?);
        Zip::from(out).and(&pull).and(&product).for_each(|out, pull, product| *out = pull + product);
        Ok(())
    }

    fn precondition_definite(&mut self, r: &[f64], out: &mut [f64]) -> Result<f64> {
        out.copy_from_slice(r);
        Ok(norm(&aview1(r)))
    }
}

pub(super) struct FreeRegion<'c> {
    cost: FreeCost<'c>,

    callback: Option<&'c Callback<'c>>,
    tolerance: f64,
    pub point: Point,
    pub gradient: Array1<f64>,
    steepest: f64,
    radius: f64,
    /// The least curvature since the steps became short.
    least: f64,
    products: usize,
    history: History,
    /// What the error of the step may be, in the 2-norm.
    allowed: f64,
    is_near: bool,
    step: Option<TruncatedStep>,
    trial: Option<(f64, Point)>,
}

impl<'c> FreeRegion<'c> {
    pub fn new(
        cost: FreeCost<'c>,
        start: &Array1<f64>,
        tolerance: f64,
        callback: Option<&'c Callback<'c>>,
    ) -> Result<Self> {
        let point = cost.at(start)?;
        finite_value("start", point.value)?;
        let (gradient, history) =
            (cost.gradient(&point.x)?, History::new(start.len(), cost.function.epsilon()));
        let (steepest, radius, least) = (0.0, f64::INFINITY, f64::INFINITY);
        Ok(Self {
            cost,
            callback,
            tolerance,
            point,
            gradient,
            steepest,
            radius,
            least,
            products: 0,
            history,
            allowed: 0.0,
            is_near: false,
            step: None,
            trial: None,
        })
    }

    /// A length at which to try a direction that does not curve up.
    fn usual(&self) -> f64 {
        norm(&self.point.x.mapv(|x| x.abs().max(1.0)))
    }

    fn solve(
        &self,
        gradient: &[f64],
        radii: [f64; 2],
        is_enough: impl FnMut(&TruncatedStep) -> bool,
    ) -> Result<TruncatedStep> {
        TruncatedStep::new(
            &mut PenalisedHessian { cost: &self.cost, x: &self.point.x },
            gradient,
            radii,
            is_enough,
        )
    }

    /// ‖H⁻¹r‖ ≤ ‖r‖/μ for the least curvature μ.
    fn is_accurate(&self, step: &TruncatedStep) -> bool {
        MARGIN * step.residual <= self.allowed * self.least.min(step.least) || step.residual == 0.0
    }

    fn move_to(&mut self, point: Point) -> Result<()> {
        (self.gradient, self.point) = (self.cost.gradient(&point.x)?, point);
        Ok(())
    }

    /// A lower point along a direction that does not curve up.
    fn lower_along(&self, direction: &[f64]) -> Result<Option<Point>> {
        let reach = &aview1(direction) * (self.usual() / norm(&aview1(direction)));
        for length in (0..PROBE_LENGTHS).flat_map(|k| [1.0, -1.0].map(|side| side * 0.1_f64.powi(k))) {
            let other = self.cost.at(&(&reach * length + &self.point.x))?;
            if other.value < self.point.value - self.cost.noise(&self.point) {
                return Ok(Some(other));
            }
        }
        Ok(None)
    }
}

impl DescentProblem for FreeRegion<'_> {
    fn newton_step(&mut self) -> Result<StepSize> {
        let (x, slope, n) = (&self.point.x, norm(&self.gradient), self.gradient.len());
        self.steepest = self.steepest.max(slope);
        // Without the diagonal of H, every entry has one floor: the typical size of x, or √ε of the largest that it had.
        let epsilon = self.cost.function.epsilon();
        let floor = norm(x).max(epsilon.sqrt() * norm(&self.history.extent)) / (n as f64).sqrt();
        self.allowed = self.tolerance * floor * (n as f64).sqrt();
        let (forcing, radii) = (
            (slope / self.steepest).sqrt().min(LOOSEST),
            [self.radius, if self.radius.is_finite() { self.radius } else { self.usual() }],
        );
        let found = self.solve(&self.gradient.to_vec(), radii, |found| {
            // A step that looks like the last must be known to the tolerance.
            let is_short = || found.length <= self.allowed;
            self.is_accurate(found)
                || (found.share <= forcing && !is_short())
                || found.products >= PRODUCTS_PER_UNKNOWN * n
        })?;
        let step = aview1(&found.step).to_owned();
        let size = relative(&step, &self.history.sizes(x, &step).mapv_into(|size| size.max(floor)));
        self.is_near = !found.is_cut && size <= epsilon.powf(0.25);
        (self.products, self.least) = (
            self.products + found.products,
            if self.is_near { self.least.min(found.least) } else { f64::INFINITY },
        );
        let is_known = !found.is_cut && self.is_accurate(&found);
        // Where only rounding is left of the gradient, the model may seem to curve down, or to lead far.
        let lax_step = if found.is_cut
            && found.promise(1.0) <= self.cost.noise(&self.point)
            && slope <= epsilon.sqrt() * self.steepest
        {
            0.0
        } else if found.is_cut {
            f64::INFINITY
        } else {
            size
        };
        self.step = Some(found);
        Ok(StepSize { step: if is_known { size } else { size.max(2.0 * self.tolerance) }, lax_step })
    }

    fn is_stopped(&self, iteration: usize, newton_step: StepSize) -> bool {
        self.point.is_stopped_by(self.callback, &self.gradient, iteration, newton_step)
    }

    /// The gradient shows nothing of a saddle that x is exactly on. A random vector has about 1/√n of its length along
    /// that direction, which conjugate gradients cannot remove without finding it.
    fn settle(&mut self) -> Result<bool> {
        let (n, limit) = (self.gradient.len(), PROBE.0.max((PROBE.1 * self.products as f64) as usize));
        let limit = if n <= FEW_UNKNOWNS { limit.max(PRODUCTS_PER_UNKNOWN * n) } else { limit };
        let probe = self.solve(&random_vector(n), [f64::INFINITY, 1.0], |found| {
            found.share * (n as f64).sqrt() <= 0.01 || found.products >= limit
        })?;
        self.least = self.least.min(probe.least);
        if let Some(lower) =
            probe.descent.map(|direction| self.lower_along(&direction)).transpose()?.flatten()
        {
            (self.radius, self.least) = (f64::INFINITY, f64::INFINITY);
            return self.move_to(lower).map(|()| false);
        }
        let step = self.step.as_ref().expect("a step came first");
        if !self.is_accurate(step) {
            return Ok(false);
        }
        let last = self.cost.at(&(&self.point.x + &aview1(&step.step)))?;
        if last.value.is_finite() {
            self.move_to(last)?;
        }
        Ok(true)
    }

    /// A step that fails is shortened along itself, which takes no more products.
    fn attempt(&mut self, share: f64) -> Result<Option<f64>> {
        let step = self.step.as_ref().expect("a step came first");
        let trial = self.cost.at(&(&aview1(&step.step) * share + &self.point.x))?;
        if trial.x == self.point.x {
            return Ok(None);
        }
        let ratio = self.cost.ratio(
            (&self.point, &self.gradient),
            &trial,
            step.promise(share),
            [step.descent.is_none(), self.is_near],
        )?;
        self.trial = Some((share, trial));
        Ok(Some(ratio))
    }

    fn accept(&mut self, ratio: f64) -> Result<()> {
        let (share, trial) = self.trial.take().expect("an attempt came first");
        // A step that conjugate gradients ended early says nothing against the radius.
        let grown = (norm(&(&trial.x - &self.point.x)) * growth(ratio)).min(1e300);
        self.radius = if share == 1.0 && growth(ratio) >= 1.0 { self.radius.max(grown) } else { grown };
        self.move_to(trial)
    }

    fn failure(&self, cause: &str) -> Error {
        self.point.failure(&self.gradient, cause, "a check of its derivatives")
    }
}
