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
//!
//! An unknown on a bound whose multiplier is not small beside ‖g‖ nearly always stays there, so the products leave out its
//! column of a sparse A. That makes non-negative tomography about 1.5 times as fast, and sparser answers up to 4 times.

use std::ops::Range;

use crate::kernel::{BoxStep, BoxSums, part_of, shortened};
use crate::krylov::{IterativeMethod, Recurrence, Restartable};
use crate::prelude::*;
use crate::problem::Regression;
use crate::solution::Method;
use crate::system::{KeptColumns, OperatorSystem};

/// The steps over which the objective must fall.
const PERIOD: usize = 20;
/// t follows the best length αt by this power of α. The best lengths scatter, and their mean serves better.
const ADAPTATION: f64 = 0.25;
/// The least α that t follows, and the factor that shortens a gradient step that failed.
const SHORTENING: f64 = 0.1;
/// The first [`Screening::threshold`].
const FIRST_THRESHOLD: f64 = 0.25;
/// The factor that raises that threshold each time that an unknown was wrongly left out.
const THRESHOLD_GROWTH: f64 = 100.0;
/// The factor by which ‖g‖ falls after a restart before any unknown is left out.
const FALL_BEFORE_SCREENING: f64 = 1e-3;
/// The factor by which it falls between two checks of those unknowns with all of A.
const FALL_BETWEEN_CHECKS: f64 = 0.03;
/// A copy of the remaining columns costs several products, so it is made only when at most this share of them is left.
const SCREENED_SHARE: f64 = 0.75;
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
            screening: Screening { threshold: FIRST_THRESHOLD, first_gradient: 0.0, checked_gradient: 0.0 },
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
    screening: Screening,
}

struct Screening {
    /// An unknown is left out if its multiplier exceeds this multiple of ‖g‖.
    threshold: f64,
    /// ‖g‖ at the last restart.
    first_gradient: f64,
    /// ‖g‖ when the unknowns that are left out were last known to be held.
    checked_gradient: f64,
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

    /// Updates the columns that the products leave out, at an `x` where ‖g‖ is `gradient`. Returns false if one of them
    /// should not have been left out.
    fn screen(&mut self, system: &mut OperatorSystem<'_>, x: &[f64], gradient: f64) -> Result<bool> {
        if gradient > self.screening.first_gradient * FALL_BEFORE_SCREENING {
            return Ok(true);
        }
        if gradient <= self.screening.checked_gradient * FALL_BETWEEN_CHECKS && system.part.is_some() {
            let mut residual = vec![0.0; x.len()];
            system.residual(x, &mut residual)?;
            let is_wrong = |kept: &[bool]| (0..x.len()).any(|j| !kept[j] && self.can_move(x, &residual, j));
            if system.part.as_ref().is_some_and(|part| is_wrong(&part.kept)) {
                return Ok(false);
            }
            self.screening.checked_gradient = gradient;
        }
        let is_kept = |j: usize| {
            let multiplier = self.residual[j] * entry(&self.diagonal, j).sqrt();
            let is_held = multiplier.abs() > self.screening.threshold * gradient;
            (self.can_move(x, &self.residual, j) || !is_held)
                && system.part.as_ref().is_none_or(|part| part.kept[j])
        };
        let kept: Vec<bool> = (0..x.len()).map(is_kept).collect();
        let count = |kept: &[bool]| kept.iter().filter(|&&is_kept| is_kept).count() as f64;
        let (source, before) =
            system.part.as_ref().map_or((&system.a, x.len() as f64), |part| (&part.a, count(&part.kept)));
        if count(&kept) <= SCREENED_SHARE * before {
            self.step.iter_mut().zip(&kept).for_each(|(step, &is_kept)| *step *= f64::from(is_kept));
            system.part = source.with_columns(&kept).map(|a| KeptColumns { a, kept });
            system.times_on_part(&self.step, &mut self.image)?;
            self.screening.checked_gradient = gradient;
        }
        Ok(true)
    }

    fn can_move(&self, x: &[f64], residual: &[f64], j: usize) -> bool {
        match residual[j] > 0.0 {
            true => x[j] < entry(&self.bounds[1], j),
            false => x[j] > entry(&self.bounds[0], j),
        }
    }

    /// The length that is best along the projected gradient, if no bound stops it.
    fn steepest_length(&mut self, system: &mut OperatorSystem<'_>, x: &[f64]) -> Result<f64> {
        for j in 0..x.len() {
            self.step[j] = if self.can_move(x, &self.residual, j) {
                self.residual[j] * entry(&self.diagonal, j)
            } else {
                0.0
            };
        }
        system.times_on_part(&self.step, &mut self.image)?;
        Ok(dot(&self.step, &self.residual) / positive(dot(&self.step, &self.image), system)?)
    }
}

/// Returns entry `j` of an array that may be shortened.
fn entry(all: &[f64], j: usize) -> f64 {
    *all.get(j).unwrap_or(&all[0])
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
        system.part = None;
        self.step.fill(1.0);
        system.precondition(&self.step, &mut self.image)?;
        self.diagonal = shortened(self.image.clone());
        self.saved[0].copy_from_slice(x);
        system.residual(x, &mut self.saved[1])?;
        self.screening.first_gradient = self.resume(None);
        Ok(self.screening.first_gradient)
    }
}

impl Recurrence<OperatorSystem<'_>> for ProjectedRecurrence {
    fn step(&mut self, system: &mut OperatorSystem<'_>, x: &mut [f64]) -> Result<f64> {
        let length = self.state.length.map_or_else(|| self.steepest_length(system, x), Ok)?;
        let StepState { overshoot, conjugation, steps, gain, .. } = self.state;
        self.advance(x, BoxStep { length, overshoot, conjugation });
        system.times_on_part(&self.step, &mut self.image)?;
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
            if system.problem.a().is_sparse() && !self.screen(system, x, sums.gradient.sqrt())? {
                self.screening.threshold *= THRESHOLD_GROWTH;
                return self.restart(system, x);
            }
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
