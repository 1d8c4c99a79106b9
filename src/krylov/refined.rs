//! Conjugate gradients on the normal equations, primal or dual, in place of a factor. Refinement takes its
//! corrections from them, so the answer has the accuracy of a direct method.

use super::conjugate_gradient::DefiniteMatrix;
use super::correction::Corrector;
use super::vectors::{combine, scale};
use crate::equations::{Equations, Evaluation, NormalEquations, NormalMatrix, NormalRhs};
use crate::kernel::Precision;
use crate::numeric::threads::Workspaces;
use crate::prelude::*;
use crate::problem::Targets;
use crate::refine::{DirectSolution, DirectSolver, Refinement, Step, entry_error, iterate};

/// A run aims this far below the tolerance, which leaves room for its rounding.
const AIM: f64 = 0.8;

/// The unknowns of the last solve for one target, primal and dual, from which that of a similar problem starts.
#[derive(Debug, Default)]
pub(crate) struct Guess([Workspaces<Vec<f64>>; 2]);

pub(crate) struct RefinedIteration<'a> {
    normal: NormalMatrix<'a>,
    correctors: Workspaces<Corrector<'a>>,
    limit: usize,
    guess: Option<&'a Guess>,
}

impl<'a> RefinedIteration<'a> {
    /// `None` unless the error of runs of at most `limit` steps can be bounded.
    pub fn new(normal: NormalMatrix<'a>, limit: usize, guess: Option<&'a Guess>) -> Option<Self> {
        let corrector = normal.design.is_in_range().then(|| Corrector::new(&normal, limit))??;
        Some(Self { normal, correctors: Workspaces::of(corrector), limit, guess })
    }

    /// What the rounding of a run's `steps` products does to the answer, for `terms` that are each about a column.
    fn drift(&self, corrector: &Corrector<'_>, terms: f64, steps: usize) -> f64 {
        let rounding =
            entry_error(self.normal.order()) * (1.0 + self.normal.mean_size) * (steps as f64 + 1.0).sqrt();
        corrector.amplification * rounding * terms
    }

    /// The best multiple of the guess, and what it leaves of `side`.
    fn start(
        &self,
        corrector: &mut Corrector<'_>,
        side: &[f64],
        exponent: Option<i32>,
    ) -> (Vec<f64>, Vec<f64>) {
        let (normal, mut residual) = (&self.normal, side.to_vec());
        if let Some((guess, e)) = self.guess.zip(exponent) {
            let last = guess.0[usize::from(normal.design.dual)].with(Vec::new, |last| last.clone());
            let scaled = |((&last, &scale), own): ((&f64, &f64), &i32)| {
                if scale == 0.0 { 0.0 } else { scalbn(last, e - own) }
            };
            let mut u: Vec<f64> = last.iter().zip(&normal.scale).zip(&normal.exponents).map(scaled).collect();
            if u.len() == side.len() && corrector.product.times(&u, &mut residual).is_ok() {
                let multiple = dot(&u, side) / dot(&u, &residual);
                if multiple.is_normal() {
                    scale(&mut u, multiple);
                    combine(-multiple, &mut residual, 1.0, side);
                    return (u, residual);
                }
            }
        }
        (vec![0.0; side.len()], side.to_vec())
    }

    /// Solves in plain arithmetic, without a prior. Returns u, its answer and the relative error of that.
    fn first_run(
        &self,
        corrector: &mut Corrector<'_>,
        equations: &NormalEquations<'_>,
        tolerance: f64,
    ) -> Option<(Array2<f64>, Array2<f64>, f64)> {
        let (normal, count) = (&self.normal, equations.rhs_exponents.len());
        let (design, weights, targets) =
            (&normal.design, normal.answer_weights(), equations.weighted_targets());
        let penalty = corrector.product.penalty_diagonal().unwrap_or_default().to_vec();
        let least_weight = design.weights.as_ref().map_or(1.0, |weights| weights.least);
        let mut all = Array2::zeros((normal.order(), count).f());
        let (mut answers, mut error) = (Array2::zeros((design.problem.a.ncols(), count).f()), 0.0);
        for k in 0..count {
            let side = match &targets {
                Some(targets) => corrector.product.transposed_times(&targets.column(k).to_vec()),
                None => equations.c.as_ref()?.column(k).iter().map(|c| c.rounded()).collect(),
            };
            // In the dual form, ‖ωBSu‖² ≥ min ω·uᵀ(H − Λ)u, and Hu = c − r.
            let size = |u: &[f64], r: &[f64]| match design.dual {
                true => {
                    let of_penalty: f64 = u.iter().zip(&penalty).map(|(u, entry)| entry * u * u).sum();
                    (least_weight * (dot(u, &side) - dot(u, r) - of_penalty)).max(0.0).sqrt()
                }
                false => norm(&(&weights * &aview1(u))),
            };
            let (mut u, residual) =
                self.start(corrector, &side, (count == 1).then(|| equations.rhs_exponents[0]));
            let before = corrector.steps;
            let bound = corrector.correct(residual, &mut u, |u, r| AIM * tolerance * size(u, r))?;
            let terms = aview1(&u).abs().sum() + equations.side_terms[k];
            let bound = bound + self.drift(corrector, terms, corrector.steps - before);
            all.column_mut(k).assign(&aview1(&u));
            let size = if design.dual {
                answers.column_mut(k).assign(&-&aview1(corrector.product.image(&u)));
                norm(&answers.column(k))
            } else {
                answers.column_mut(k).assign(&aview1(&u));
                size(&u, &[])
            };
            error = worst(error, relative_error(bound, size - bound));
        }
        Some((all, answers, error))
    }

    /// One step of refinement for column `k`.
    fn step(
        &self,
        corrector: &mut Corrector<'_>,
        u: &mut Extended,
        (evaluation, precision): (&Evaluation, Precision),
        k: usize,
        tolerance: f64,
    ) -> Option<Step> {
        let (residual, answer) = (evaluation.residual.column(k).to_vec(), evaluation.answer_norms[k]);
        let (size, before, mut delta) = (corrector.bound(&residual), corrector.steps, vec![0.0; u.nrows()]);
        let left = corrector.correct(residual, &mut delta, |_, _| AIM * tolerance * answer)?;
        u.column_mut(k).zip_mut_with(&aview1(&delta), |u, &step| *u += step.into());
        let left = left + self.drift(corrector, aview1(&delta).abs().sum(), corrector.steps - before);
        let terms = corrector.amplification * evaluation.residual_terms[k]
            + evaluation.answer_terms.as_ref().map_or(0.0, |terms| terms[k]);
        let noise = precision.roundoff() * terms;
        // The norm is that before the step, and so within `size` of the exact answer's.
        let [remainder, error] = [left, left + noise].map(|error| relative_error(error, answer - size));
        Some(Step { size, remainder, error, is_noisy: noise > (1.0 - AIM) * tolerance * (answer + size) })
    }

    fn remember(&self, u: ArrayView2<'_, f64>, equations: &NormalEquations<'_>) {
        if let (Some(guess), &[e]) = (self.guess, &equations.rhs_exponents[..]) {
            let unscaled = u.iter().zip(&self.normal.exponents).map(|(&u, own)| scalbn(u, own - e));
            guess.0[usize::from(self.normal.design.dual)].with(Vec::new, |last| *last = unscaled.collect());
        }
    }

    fn solve_with(
        &self,
        corrector: &mut Corrector<'_>,
        equations: &NormalEquations<'_>,
        tolerance: f64,
    ) -> Option<DirectSolution> {
        let mut u = equations.start();
        if self.normal.design.problem.prior.is_none() {
            let (first, x, error) = self.first_run(corrector, equations, tolerance)?;
            self.remember(first.view(), equations);
            if error <= tolerance {
                return Some(equations.unscaled((x, None), &Refinement::unrefined(error)));
            }
            u = first.mapv(TripleDouble::from);
        }
        let (mut refined, errors) = iterate(
            equations,
            &mut u,
            tolerance / 2.0,
            Precision::DoubleDouble,
            |u, evaluation, precision| {
                (0..u.ncols())
                    .map(|k| self.step(corrector, u, (evaluation, precision), k, tolerance))
                    .collect()
            },
        );
        // No relative bound can vouch for an answer of zero.
        if !errors.is_empty() && self.normal.design.problem.prior.is_none() {
            refined.vanishing =
                (0..errors.len()).filter(|&k| errors[k] >= 1.0 && equations.may_vanish(k, 0.0)).collect();
            refined.error = (0..errors.len())
                .filter(|k| !refined.vanishing.contains(k))
                .map(|k| errors[k])
                .fold(0.0, worst);
        }
        Some(equations.solution(&u, &refined, tolerance))
    }
}

impl DirectSolver for RefinedIteration<'_> {
    fn solve(&self, y: &Targets<'_>, _: Option<NormalRhs>, tolerance: f64) -> DirectSolution {
        let equations = NormalEquations::new(&self.normal, y, None);
        let Some(mut corrector) = self.correctors.take().or_else(|| Corrector::new(&self.normal, self.limit))
        else {
            return DirectSolution::failed();
        };
        let solution = corrector.in_pool(|corrector| {
            corrector.steps = 0;
            let solution =
                self.solve_with(corrector, &equations, tolerance).unwrap_or_else(DirectSolution::failed);
            DirectSolution { steps: corrector.steps, ..solution }
        });
        self.correctors.put(corrector);
        solution
    }
}
