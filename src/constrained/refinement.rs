//! Least squares within bounds. Each step solves the bounded problem for an exact gradient and the
//! factored H, so it refines the answer and its active set together.
//!
//! At λ = 0, H may be singular. The steps then keep the H of a small λ = μ and drop the penalty from the
//! gradient, which is the proximal point method (Rockafellar 1976). It starts from the answer at μ, and
//! a direction of singular value σ contracts by μ/(σ² + μ) a step.

use super::active_set::ActiveSet;
use super::banded::BandedBox;
use super::minimizer::{BoxMinimizer, BoxProblem};
use crate::direct::Factored;
use crate::kernel::Precision;
use crate::prelude::*;
use crate::problem::Targets;
use crate::refine::{Correction, DirectSolution, Preconditioner, Refinement, iterate};
use crate::system::{Equations, Evaluation, NormalEquations};

/// A factor of the primal form, which is a dense triangle or banded, and the active set that it last ended on.
pub(super) struct ActiveFactor<'a> {
    factored: Factored<'a>,
    /// Whether its answers are the limit as λ falls to 0.
    pub to_zero: bool,
    set: Option<Box<dyn BoxMinimizer>>,
}

impl<'a> ActiveFactor<'a> {
    pub fn new(factored: Factored<'a>, to_zero: bool) -> Self {
        Self { factored, to_zero, set: None }
    }

    pub fn is_dense(&self) -> bool {
        self.factored.normal().is_some_and(|solver| solver.inverse.factor.triangle().is_some())
    }

    /// The next solve then orders the factor for its own start, which is quicker than many exchanges.
    pub fn forget_set(&mut self) {
        self.set = None;
    }

    /// Solves for one target, from a `start` within the `bounds`. `None` if it misses the `tolerance`.
    pub fn solve(
        &mut self,
        y: &Targets<'_>,
        bounds: &[Array1<f64>; 2],
        start: &Array1<f64>,
        tolerance: f64,
    ) -> Option<DirectSolution> {
        let solver = self.factored.normal()?;
        let inverse = &solver.inverse;
        let normal = &solver.normal;
        let aim = tolerance / 16.0;
        let unpenalised = normal.without_penalty();
        let mut equations = NormalEquations::reaching(normal, y, start);
        let (scaled, mut u) =
            ScaledBounds::new(bounds, start, |j| equations.rhs_exponents[0] - normal.exponents[j]);
        let is_free = |j: usize| bounds[0][j] < start[j] && start[j] < bounds[1][j];
        let set: Box<dyn BoxMinimizer> = match (self.set.take(), inverse.factor.triangle()) {
            (Some(set), _) => set,
            (None, Some(triangle)) => Box::new(ActiveSet::new(triangle, is_free, normal.backend())),
            (None, None) => Box::new(BandedBox::new(normal, inverse.inverse_norm)?),
        };
        let mut steps =
            BoundedSteps { inverse, set, bounds: scaled, weights: normal.answer_weights(), aim, count: 0 };
        let mut refined = steps.run(&equations, &mut u, inverse.precision_for(aim / NOISE_MARGIN));
        if self.to_zero && refined.error <= 2.0 * aim {
            equations.normal = &unpenalised;
            // No step takes back what rounding adds along a null vector.
            refined = steps.run(&equations, &mut u, Precision::TripleDouble);
            steps.snap(&mut u);
            refined.error += 2.0 * aim;
        } else if self.to_zero {
            return None;
        }
        refined.steps = steps.count;
        self.set = Some(steps.set);
        Some(solver.finish_refined(&equations, &u, &refined, normal.order(), tolerance))
            .filter(|solved| solved.error <= tolerance)
    }
}

/// The lower and the upper bounds on scaled unknowns.
pub(super) struct ScaledBounds([Vec<f64>; 2]);

impl ScaledBounds {
    /// Returns the scaled bounds and the scaled `start`. Unknown j is the caller's times 2^`exponent(j)`.
    pub fn new(
        bounds: &[Array1<f64>; 2],
        start: &Array1<f64>,
        exponent: impl Fn(usize) -> i32,
    ) -> (Self, Extended) {
        let scaled = |x: &Array1<f64>| -> Vec<f64> {
            x.indexed_iter().map(|(j, &x)| scalbn(x, exponent(j))).collect()
        };
        (
            Self(bounds.each_ref().map(scaled)),
            Array1::from(scaled(start)).mapv(TripleDouble::from).insert_axis(Axis(1)),
        )
    }

    /// The steps from `u` to each bound.
    pub fn gaps(&self, u: &Extended) -> [Vec<f64>; 2] {
        let gap = |(&bound, &u): (&f64, &TripleDouble)| {
            if bound.is_finite() { (TripleDouble::from(bound) - u).rounded() } else { bound }
        };
        self.0.each_ref().map(|bounds| bounds.iter().zip(u).map(gap).collect())
    }

    /// An unknown whose `step` reaches a bound lands on it exactly.
    pub fn advance(&self, u: &mut Extended, step: &Array1<f64>, [below, above]: &[Vec<f64>; 2]) {
        for (j, u) in u.iter_mut().enumerate() {
            *u = match step[j] {
                step if step <= below[j] => self.0[0][j].into(),
                step if step >= above[j] => self.0[1][j].into(),
                step => *u + step.into(),
            };
        }
    }
}

/// The rounding of a gradient must be this far below the aim, since it also decides the active set.
const NOISE_MARGIN: f64 = 1e3;

struct BoundedSteps<'b> {
    inverse: &'b Preconditioner,
    set: Box<dyn BoxMinimizer>,
    bounds: ScaledBounds,
    /// The factor by which each unknown counts in the norm of x.
    weights: Array1<f64>,
    aim: f64,
    count: usize,
}

impl BoundedSteps<'_> {
    fn run(&mut self, equations: &dyn Equations, u: &mut Extended, precision: Precision) -> Refinement {
        iterate(equations, u, self.aim, precision, |u, evaluation, precision| {
            Some(vec![self.step(u, evaluation, precision)?])
        })
        .0
    }

    fn step(
        &mut self,
        u: &mut Extended,
        evaluation: &Evaluation,
        precision: Precision,
    ) -> Option<Correction> {
        let inverse = self.inverse;
        let pulls = evaluation.residual.column(0);
        let gaps = self.bounds.gaps(u);
        let [below, above] = &gaps;
        self.count += 1;
        let problem = BoxProblem { g: pulls.view(), lower: below, upper: above };
        let (step, size) =
            max_abs(&pulls).is_finite().then(|| self.set.minimize(&problem, self.count > 1))??;
        self.bounds.advance(u, &step, &gaps);
        // The whole step counts as error, since it may have changed the active set.
        let distance = size / (1.0 - inverse.contraction);
        let root = inverse.inverse_norm.sqrt();
        let noise = precision.roundoff() * root * evaluation.residual_terms[0];
        // An error e moves an entry of the gradient by at most 2‖Re‖. What is pressed harder against its bound
        // is exactly there, however much it would count in the norm of x.
        let room = |j: usize| if pulls[j] < 0.0 { below[j] } else { above[j] };
        let may_move =
            |&j: &usize| pulls[j].abs() <= 4.0 * (distance + noise) || step[j] != 0.0 || room(j) != 0.0;
        let heaviest = (0..u.len()).filter(may_move).map(|j| self.weights[j]).fold(0.0, f64::max);
        let answer = norm(&(&rounded(u.view()).column(0) * &self.weights));
        let relative = |error: f64| match self.count {
            // The first step can miss a small pull.
            1 => f64::INFINITY,
            _ if answer == 0.0 && size == 0.0 => 0.0,
            _ => relative_error(inverse.sensitivity.min(heaviest * root) * error, answer),
        };
        let is_noisy = self.count > 1 && relative(noise) > self.aim / NOISE_MARGIN;
        Some(Correction { size, remainder: relative(distance), error: relative(distance + noise), is_noisy })
    }

    /// Where the gradient vanishes on a bound, proximal steps move an entry off it by O(μ). This moves back
    /// those that together change x by at most twice the aim.
    fn snap(&self, u: &mut Extended) {
        let plain = rounded(u.view()).remove_axis(Axis(1));
        let share = 2.0 * self.aim / (u.len() as f64).sqrt();
        let scaled_size = norm(&plain);
        let size = norm(&(&plain * &self.weights));
        for (j, u) in u.iter_mut().enumerate() {
            let is_near =
                |bound: &f64| (plain[j] - bound).abs() <= share * scaled_size.min(size / self.weights[j]);
            *u = self.bounds.0.iter().map(|bounds| bounds[j]).find(is_near).map_or(*u, TripleDouble::from);
        }
    }
}
