//! Conjugate gradients on the primal or dual normal equations, in place of a factor. They supply the corrections of
//! iterative refinement, so the solution has the accuracy of a direct method.

use super::correction::{AIM, Corrector, weighted_norm};
use crate::numeric::threads::Workspaces;
use crate::prelude::*;
use crate::problem::Targets;
use crate::refine::{DirectSolution, DirectSolver, Refinement};
use crate::system::{
    Equations, NormalEquations, NormalMatrix, NormalProduct, NormalRhs, StoredSystem, System, combine, scale,
};

type NormalCorrector<'a> = Corrector<NormalProduct<'a>>;

/// Makes the corrector. In the dual form, an error e changes the solution by ωBSe, whose norm is at most √(max ω·eᵀHe).
fn corrector<'a>(normal: &NormalMatrix<'a>, limit: usize) -> Option<NormalCorrector<'a>> {
    let sensitivity = |roots: &[f64]| match normal.design.dual {
        true => normal.design.weights.as_ref().map_or(1.0, |weights| weights.greatest.sqrt()),
        false => max_abs(&(normal.answer_weights() * aview1(roots))),
    };
    Corrector::new(NormalProduct::new(normal), limit, 1.0 + normal.mean_size, sensitivity)
}

/// The primal and the dual unknowns of the last solve for one target, which serve as the start for a similar problem.
#[derive(Debug, Default)]
pub(crate) struct Guess([Workspaces<Vec<f64>>; 2]);

pub(crate) struct RefinedIteration<'a> {
    normal: NormalMatrix<'a>,
    correctors: Workspaces<NormalCorrector<'a>>,
    limit: usize,
    guess: Option<&'a Guess>,
}

impl<'a> RefinedIteration<'a> {
    /// Returns `None` unless runs of at most `limit` steps give a bound on the error.
    pub fn new(normal: NormalMatrix<'a>, limit: usize, guess: Option<&'a Guess>) -> Option<Self> {
        let corrector = normal.design.is_in_range().then(|| corrector(&normal, limit))??;
        Some(Self { normal, correctors: Workspaces::of(corrector), limit, guess })
    }

    /// Returns the multiple of the guess that minimises the error in the energy norm, and its residual for `side`.
    fn start(
        &self,
        corrector: &mut NormalCorrector<'_>,
        side: &[f64],
        exponent: Option<i32>,
    ) -> (Vec<f64>, Vec<f64>) {
        let normal = &self.normal;
        let mut residual = side.to_vec();
        if let Some((guess, e)) = self.guess.zip(exponent) {
            let last = guess.0[usize::from(normal.design.dual)].with(Vec::new, |last| last.clone());
            let scaled = |((&last, &scale), own): ((&f64, &f64), &i32)| {
                if scale == 0.0 { 0.0 } else { scalbn(last, e - own) }
            };
            let mut u: Vec<f64> = last.iter().zip(&normal.scale).zip(&normal.exponents).map(scaled).collect();
            if u.len() == side.len() && corrector.system.times(&u, &mut residual).is_ok() {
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

    /// Solves in working precision, without a prior. Returns the unknowns u, the corresponding solution, and its
    /// relative error.
    fn first_run(
        &self,
        corrector: &mut NormalCorrector<'_>,
        equations: &NormalEquations<'_>,
        tolerance: f64,
    ) -> Option<(Array2<f64>, Array2<f64>, f64)> {
        let normal = &self.normal;
        let count = equations.rhs_exponents.len();
        let design = &normal.design;
        let weights = normal.answer_weights().to_vec();
        let targets = equations.weighted_targets();
        let penalty = corrector.system.lower_bound().unwrap_or_default().to_vec();
        let least_weight = design.weights.as_ref().map_or(1.0, |weights| weights.least);
        let mut all = Array2::zeros((normal.order(), count).f());
        let mut answers = Array2::zeros((design.problem.a.ncols(), count).f());
        let mut error = 0.0;
        for k in 0..count {
            let side = match &targets {
                Some(targets) => corrector.system.transposed_times(&targets.column(k).to_vec()),
                None => equations.c.as_ref()?.column(k).iter().map(|c| c.rounded()).collect(),
            };
            // In the dual form, ‖ωBSu‖² ≥ min ω·uᵀ(H − Λ)u, and Hu = c − r.
            let size = |u: &[f64], r: &[f64]| match design.dual {
                true => {
                    let of_penalty: f64 = u.iter().zip(&penalty).map(|(u, entry)| entry * u * u).sum();
                    (least_weight * (dot(u, &side) - dot(u, r) - of_penalty)).max(0.0).sqrt()
                }
                false => weighted_norm(&weights, u),
            };
            let (mut u, residual) =
                self.start(corrector, &side, (count == 1).then(|| equations.rhs_exponents[0]));
            let goal = |u: &[f64], r: &[f64]| AIM * tolerance * size(u, r);
            let bound = corrector.correct(residual, equations.side_terms[k], &mut u, goal)?;
            all.column_mut(k).assign(&aview1(&u));
            let size = if design.dual {
                answers.column_mut(k).assign(&-&aview1(corrector.system.image(&u)));
                norm(&answers.column(k))
            } else {
                answers.column_mut(k).assign(&aview1(&u));
                size(&u, &[])
            };
            error = worst(error, relative_error(bound, size - bound));
        }
        Some((all, answers, error))
    }

    fn remember(&self, u: ArrayView2<'_, f64>, equations: &NormalEquations<'_>) {
        if let (Some(guess), &[e]) = (self.guess, &equations.rhs_exponents[..]) {
            let unscaled = u.iter().zip(&self.normal.exponents).map(|(&u, own)| scalbn(u, own - e));
            guess.0[usize::from(self.normal.design.dual)].with(Vec::new, |last| *last = unscaled.collect());
        }
    }

    fn solve_with(
        &self,
        corrector: &mut NormalCorrector<'_>,
        equations: &NormalEquations<'_>,
        tolerance: f64,
    ) -> Option<DirectSolution> {
        let mut u = equations.start();
        if self.normal.design.problem.prior.is_none() {
            let (first, x, error) = self.first_run(corrector, equations, tolerance)?;
            self.remember(first.view(), equations);
            if error <= tolerance {
                return Some(equations.unscaled(x, None, &Refinement::unrefined(error)));
            }
            u = first.mapv(TripleDouble::from);
        }
        let (mut refined, errors) = corrector.refine(equations, &mut u, tolerance);
        // A solution that is exactly zero has no relative error bound, so such columns are reported separately.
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
        let Some(mut corrector) = self.correctors.take().or_else(|| corrector(&self.normal, self.limit))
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
