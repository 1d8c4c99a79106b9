//! Newton steps by conjugate gradients on the Hessian H.
//!
//! A small residual r does not show a small error along a direction that the iteration has not met. So the last
//! step also needs ‖H⁻¹‖: from the penalty, where the error is at most ‖r‖/min λMⱼⱼ, or else from a survey of the
//! spectrum.

use super::hessian::{ClassHessian, Squares};
use super::loss::{Labelled, SoftmaxPoint};
use super::penalty::ClassPenalty;
use super::step::{ClassSolver, SoftmaxStep, undetermined};
use crate::krylov::{DEFAULT_LIMIT, TruncatedStep};
use crate::model::likelihood::{StepLength, StoppingTest};
use crate::prelude::*;

/// The largest forcing term: the relative residual at which conjugate gradients end. It decreases with the steps.
const LOOSEST: f64 = 0.2;
/// The ratio of the extreme pivots underestimates the condition number, so an error estimate that uses it gets this
/// factor.
const MARGIN: f64 = 3.0;
/// A survey costs about as much as reducing the residual by this factor.
const SURVEY_COST: f64 = 1e5;
/// An iteration that takes this many products for each unknown is held up by rounding.
const PRODUCTS_PER_UNKNOWN: usize = 20;

pub(super) struct ClassIteration<'i> {
    data: &'i Labelled<'i>,
    penalty: &'i ClassPenalty<'i>,
    squares: Squares,
    stopping: StoppingTest,
    last: StepLength,
    /// An estimate of the condition number after preconditioning, which turns a residual into an error.
    spread: f64,
    is_surveyed: bool,
}

impl<'i> ClassIteration<'i> {
    pub fn new(
        data: &'i Labelled<'i>,
        penalty: &'i ClassPenalty<'i>,
        stopping: StoppingTest,
    ) -> Result<Self> {
        let squares = Squares::new(data.columns, &data.weights);
        if squares.is_singular(penalty) {
            return Err(undetermined());
        }
        let last = StepLength { in_eta: 1.0, in_x: 1.0, solve_error: 0.0 };
        Ok(Self { data, penalty, squares, stopping, last, spread: 1.0, is_surveyed: false })
    }

    /// Estimates the rounding error of an entry of the gradient. A column has the norm 1, and a row's residual is
    /// at most the smaller of 1 and its loss.
    fn gradient_rounding(&self, point: &SoftmaxPoint) -> f64 {
        let weights = &self.data.weights;
        f64::EPSILON * (point.loss / weights.len() as f64).sqrt().min(point.loss / weights.sum().sqrt())
    }
}

impl ClassSolver for ClassIteration<'_> {
    fn step(&mut self, point: &SoftmaxPoint) -> Result<SoftmaxStep> {
        let Self { data, penalty, stopping, last, .. } = *self;
        let gradient = data.gradient(point);
        let mut hessian = ClassHessian::new(data, &self.squares, penalty, &point.probabilities);
        let limit = DEFAULT_LIMIT.min(PRODUCTS_PER_UNKNOWN * gradient.len());
        // Unknowns that change the scores by less than ε^¼ count as zero, unless it is the penalty that makes them
        // small.
        let negligible = f64::EPSILON.powf(0.25) * data.weights.sum().sqrt();
        let least_curvature = penalty.least_curvature();
        let scale = norm(&point.unknowns).max(if least_curvature > 0.0 { 0.0 } else { negligible });
        let rounding = self.gradient_rounding(point) / scale.max(negligible);
        let spread = |found: &TruncatedStep| self.spread.max(found.pivots[1] / found.pivots[0]);
        let solve_error = |found: &TruncatedStep, spread: f64| {
            MARGIN * found.share * spread * (found.length / scale).min(1.0)
        };
        let forcing = LOOSEST.min(last.in_x).max(f64::EPSILON.sqrt());
        let mut bound = rounding / least_curvature;
        let is_enough = |found: &TruncatedStep, residual: &[f64]| {
            let in_x = found.length / scale;
            let expected = StepLength { in_eta: in_x * last.in_eta / last.in_x, in_x, solve_error: 0.0 };
            let is_accurate =
                found.share <= LOOSEST && solve_error(found, spread(found)) <= stopping.solve_error;
            if !is_accurate || self.is_surveyed {
                bound = f64::INFINITY;
                return is_accurate
                    || found.products >= limit
                    || found.share <= forcing && !stopping.accepts(expected);
            }
            bound = (norm(&aview1(residual)) / scale + rounding) / least_curvature;
            let is_within_reach = bound <= SURVEY_COST * stopping.solve_error
                && 2.0 * rounding <= least_curvature * stopping.solve_error;
            bound <= stopping.solve_error
                || !is_within_reach
                || !stopping.accepts(expected)
                || found.products >= limit
        };
        let radii = [f64::INFINITY, scale.max(negligible)];
        let mut found = TruncatedStep::new(
            &mut hessian,
            gradient.as_slice().expect("it is row-major"),
            radii,
            is_enough,
        )?;
        if found.products >= limit.max(1) {
            return Err(undetermined());
        }
        self.spread = spread(&found);
        let unknowns = Array2::from_shape_vec(gradient.dim(), std::mem::take(&mut found.step))
            .expect("it has that size");
        let mut step = SoftmaxStep {
            derivatives: [found.slope, found.curvature],
            ..SoftmaxStep::new(data, unknowns, scale)
        };
        // A second consecutive step that changes no score is rounding error.
        let is_rounding = found.products == 0 || step.length.in_eta.max(last.in_eta) <= 32.0 * f64::EPSILON;
        let error_for = |spread: f64| {
            if is_rounding {
                0.0
            } else if found.is_cut {
                1.0
            } else {
                solve_error(&found, spread)
            }
        };
        step.length.solve_error = error_for(self.spread);
        let is_bounded = bound <= stopping.solve_error;
        if stopping.accepts(step.length) && !is_bounded && !self.is_surveyed {
            let (preconditioned, plain) = hessian.inverse_norms(limit)?.ok_or_else(undetermined)?;
            if plain * rounding > stopping.solve_error {
                return Err(undetermined());
            }
            self.is_surveyed = true;
            self.spread = self.spread.max(preconditioned * found.pivots[1] / MARGIN);
            step.length.solve_error = error_for(self.spread);
        }
        self.last = step.length;
        Ok(step)
    }
}
