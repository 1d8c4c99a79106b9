//! Conjugate gradients within bounds on x, at one product a step.
//!
//! A step tries x = Π(z + t·d), where Π projects on the box and d is conjugate to the last step s = x − z among the
//! unknowns that are off their bounds. The product Hs then gives the residual of x, and the point z ← z + α·s at which
//! the slope along those unknowns vanishes. z may lie outside the box, as the extrapolated point of an accelerated
//! gradient method does, and the next step takes that back. While no bound is met, the z are the iterates of conjugate
//! gradients, whatever t is.
//!
//! The objective need not fall at every step. Where it has not over several, the run goes back and takes a projected
//! gradient step, which makes it converge (Grippo, Lampariello and Lucidi 1986).
//!
//! The residual is the projected gradient g. As without bounds, ‖x − x*‖ ≤ ‖H⁻¹‖·‖g‖, since the objective is
//! strongly convex. The only preconditioner is the diagonal that evens the columns.

use std::ops::Range;

use crate::kernel::{BoxStep, BoxSums, part_of, shortened};
use crate::krylov::{IterativeMethod, Recurrence, Restartable};
use crate::prelude::*;
use crate::problem::Regression;
use crate::solution::Method;
use crate::system::{OperatorSystem, System};

/// The steps over which the objective must fall.
const PERIOD: usize = 20;
/// t follows the best length αt by this power of α. The best lengths scatter, and their mean serves better.
const ADAPTATION: f64 = 0.25;
/// The least α that t follows, and the factor that shortens a gradient step that failed.
const SHORTENING: f64 = 0.1;
/// What a pass costs for each unknown, in multiply-adds of a matrix product.
const PASS_COST: f64 = 64.0;

/// The method, with the lower and the upper bounds.
#[derive(Clone)]
pub(crate) struct ProjectedGradients<'b>(pub &'b [Array1<f64>; 2]);

impl ProjectedGradients<'_> {
    /// The norms of the projected gradient and of the weighted misfit at `x`, for one right-hand side.
    pub fn measure(
        &self,
        problem: Regression<'_>,
        lambda: f64,
        y: Matrix<'_>,
        x: &[f64],
    ) -> Result<(f64, f64)> {
        let mut system = OperatorSystem::new(&problem.real(), lambda, None)?;
        let mut method = self.begin(&mut system)?;
        system.pose(y, problem.prior);
        let x: Vec<f64> = x.iter().map(|&x| scalbn(x, system.x_exponent)).collect();
        let gradient = scalbn(method.restart(&mut system, &x)?, system.matrix_exponent() - system.x_exponent);
        Ok((gradient, scalbn(system.misfit, system.exponent - system.x_exponent)))
    }
}

impl IterativeMethod for ProjectedGradients<'_> {
    const METHOD: Method = Method::ConjugateGradient;

    fn begin(&self, system: &mut OperatorSystem<'_>) -> Result<Box<dyn Restartable>> {
        system.bounds = Some(self.0.clone());
        let n = system.shape().1;
        let zeros = || vec![0.0; n];
        Ok(Box::new(ProjectedRecurrence {
            bounds: Default::default(),
            runs: threads::split(n, 8, threads::count(PASS_COST * n as f64)),
            diagonal: Vec::new(),
            residual: zeros(),
            step: zeros(),
            image: zeros(),
            saved: [zeros(), zeros()],
            state: StepState::default(),
        }))
    }
}

struct ProjectedRecurrence {
    /// In the units of x. These and the preconditioner may be shortened.
    bounds: [Vec<f64>; 2],
    /// The unknowns of each thread.
    runs: Vec<Range<usize>>,
    /// The preconditioner.
    diagonal: Vec<f64>,
    /// b − Hx, s and Hs.
    residual: Vec<f64>,
    step: Vec<f64>,
    image: Vec<f64>,
    /// The last x that was known to be the best, and its residual.
    saved: [Vec<f64>; 2],
    state: StepState,
}

/// The numbers that pass from step to step.
#[derive(Default)]
struct StepState {
    /// The step length t, once it is known.
    length: Option<f64>,
    /// α − 1.
    overshoot: f64,
    /// The share of s in the next direction.
    conjugation: f64,
    /// The number of steps since the run began or returned to the saved x.
    steps: usize,
    /// How far the objective at z is below that at the saved x.
    gain: f64,
}

impl ProjectedRecurrence {
    fn sums(&mut self, x: &[f64]) -> BoxSums {
        let height = self.runs.first().map_or(1, Range::len);
        let parts = self.runs.iter().cloned().zip(self.residual.chunks_mut(height)).collect();
        let sums = threads::map(parts, |(run, residual): (Range<usize>, &mut [f64])| {
            let given = part_of(
                [&self.bounds[0], &self.bounds[1], &self.diagonal, &self.image],
                run.clone(),
                self.image.len(),
            );
            BoxSums::after_step(given, (&x[run.clone()], &self.step[run]), residual)
        });
        sums.into_iter().reduce(|a, b| a + b).unwrap_or_default()
    }

    fn advance(&mut self, x: &mut [f64], step: BoxStep) {
        let height = self.runs.first().map_or(1, Range::len);
        let changed =
            x.chunks_mut(height).zip(self.residual.chunks_mut(height)).zip(self.step.chunks_mut(height));
        threads::map(self.runs.iter().cloned().zip(changed).collect(), |(run, ((x, residual), last))| {
            let given = part_of(
                [&self.bounds[0], &self.bounds[1], &self.diagonal, &self.image],
                run.clone(),
                self.image.len(),
            );
            step.take(given, [x, residual, last]);
        });
    }

    /// Begins anew from the saved x, and returns ‖g‖.
    fn resume(&mut self, length: Option<f64>) -> f64 {
        self.state = StepState { length, ..StepState::default() };
        self.residual.copy_from_slice(&self.saved[1]);
        self.step.fill(0.0);
        self.image.fill(0.0);
        let x = std::mem::take(&mut self.saved[0]);
        let size = self.sums(&x).gradient.sqrt();
        self.saved[0] = x;
        size
    }

    /// The length that is best along the projected gradient, if no bound stops it.
    fn steepest_length(&mut self, system: &mut OperatorSystem<'_>, x: &[f64]) -> Result<f64> {
        for (j, (direction, &r)) in self.step.iter_mut().zip(&self.residual).enumerate() {
            let at = |all: &[f64]| *all.get(j).unwrap_or(&all[0]);
            let can_move = if r > 0.0 { x[j] < at(&self.bounds[1]) } else { x[j] > at(&self.bounds[0]) };
            *direction = if can_move { r * at(&self.diagonal) } else { 0.0 };
        }
        system.times(&self.step, &mut self.image)?;
        Ok(dot(&self.step, &self.residual) / positive(dot(&self.step, &self.image), system)?)
    }
}

fn positive(curvature: f64, system: &OperatorSystem<'_>) -> Result<f64> {
    if curvature > 0.0 || curvature.is_nan() {
        return Ok(curvature);
    }
    Err(indefinite!(
        None,
        "the problem is not strictly convex at `lambda` = {:?}, which bounds on an iteration need",
        system.lambda
    )
    .needs_larger_lambda())
}

impl Restartable for ProjectedRecurrence {
    fn restart(&mut self, system: &mut OperatorSystem<'_>, x: &[f64]) -> Result<f64> {
        self.bounds = system.scaled_bounds().map(shortened);
        self.step.fill(1.0);
        system.precondition(&self.step, &mut self.image)?;
        self.diagonal = shortened(self.image.clone());
        self.saved[0].copy_from_slice(x);
        system.residual(x, &mut self.saved[1])?;
        Ok(self.resume(None))
    }
}

impl Recurrence<OperatorSystem<'_>> for ProjectedRecurrence {
    fn step(&mut self, system: &mut OperatorSystem<'_>, x: &mut [f64]) -> Result<f64> {
        let length = self.state.length.map_or_else(|| self.steepest_length(system, x), Ok)?;
        let StepState { overshoot, conjugation, steps, gain, .. } = self.state;
        self.advance(x, BoxStep { length, overshoot, conjugation });
        system.times(&self.step, &mut self.image)?;
        let sums = self.sums(x);
        if sums.curvature != 0.0 {
            positive(sums.curvature, system)?;
        }

        let mut gain = gain + sums.slope + sums.curvature / 2.0;
        if steps.is_multiple_of(PERIOD) {
            if gain <= 0.0 {
                x.copy_from_slice(&self.saved[0]);
                return Ok(self.resume((steps == 0).then_some(SHORTENING * length)));
            }
            self.saved[0].copy_from_slice(x);
            self.saved[1].copy_from_slice(&self.residual);
            gain = 0.0;
        }
        let (overshoot, conjugation) = match sums.inner_curvature {
            curvature if curvature > 0.0 => {
                let overshoot = (sums.inner_slope / curvature).max(-1.0);
                (overshoot, ((overshoot * sums.image_square - sums.coupling) / curvature).max(0.0))
            }
            _ => (0.0, 0.0),
        };
        self.state = StepState {
            length: Some(length * (1.0 + overshoot).max(SHORTENING).powf(ADAPTATION)),
            overshoot,
            conjugation,
            steps: steps + 1,
            gain: gain + overshoot * (sums.slope - overshoot * sums.curvature / 2.0),
        };
        Ok(sums.gradient.sqrt())
    }
}
