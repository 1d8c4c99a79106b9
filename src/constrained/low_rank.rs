//! Least squares within bounds, where H = Λ + BᵀB for a positive diagonal Λ and a B of low rank. The loop of refinement
//! takes its corrections from Newton's method on the dual, with K = B·Λ^−½.
//!
//! H ⪰ Λ, so ‖Λ^½·(u − u*)‖ ≤ ‖Λ^−½·g‖ for the projected gradient g, however good the corrections are.

use std::sync::Arc;

use super::dual_newton::{DualNewton, LeadingModes, LowRank, StoredRows};
use super::minimizer::BoxProblem;
use super::refinement::ScaledBounds;
use crate::backend::Backend;
use crate::kernel::{Precision, ScaledMatrix};
use crate::prelude::*;
use crate::problem::{Regression, Targets};
use crate::refine::{Correction, DirectSolution, Refinement, iterate, unscale};
use crate::spectral::ModalProblem;
use crate::system::{Design, Equations, NormalEquations, NormalMatrix, StructuredEquations};

/// A correction errs by about ε·‖K‖², which must leave it a digit or two.
const MAX_SQUARE_NORM: f64 = 1e15;

/// The bounds, the point within them from which to start, and the accuracy to reach at this λ.
pub(super) struct LowRankSolve<'b> {
    pub bounds: &'b [Array1<f64>; 2],
    pub start: Array1<f64>,
    pub lambda: f64,
    pub tolerance: f64,
}

/// The diagonals that scale the unknowns.
struct Scales {
    /// Λ^½.
    roots: Array1<f64>,
    /// The factors by which the unknowns count in the norm of x.
    weights: Array1<f64>,
}

impl LowRankSolve<'_> {
    /// Solves for each column of `y`, with a stored A. `None` if the method fails.
    pub fn by_rows(&self, problem: Regression<'_>, y: &Targets<'_>) -> Result<Option<Vec<DirectSolution>>> {
        let design = Arc::new(Design::without_gram(problem, false)?);
        let Ok(normal) = NormalMatrix::new(&design, self.lambda) else { return Ok(None) };
        let scales = Scales {
            roots: Array1::from(normal.term.diagonal().expect("the penalty is diagonal")).sqrt(),
            weights: normal.answer_weights(),
        };
        let row_scale = design.weight_roots();
        let column_scale = (&aview1(&normal.scale) / &scales.roots).to_vec();
        let matrix = ScaledMatrix {
            matrix: problem.a,
            row_scale: Some(&row_scale),
            column_scale: Some(&column_scale),
        }
        .to_array();
        let solve = |k: usize| {
            let equations = NormalEquations::reaching(&normal, &y.column(k), &self.start);
            let exponent = |j: usize| equations.rhs_exponents[0] - normal.exponents[j];
            let (bounds, mut u) = ScaledBounds::new(self.bounds, &self.start, exponent);
            let mut rows = StoredRows::new(matrix.t());
            let refined =
                refine(&equations, &mut rows, problem.backend, &scales, &bounds, &mut u, self.tolerance)?;
            Some(equations.solution(&u, &refined, self.tolerance))
        };
        Ok((0..y.values.ncols()).map(solve).collect())
    }

    /// Solves for each column of `y` with exact modes, under ‖x‖². Also returns the norm of each residual.
    pub fn by_modes(
        &self,
        modal: &ModalProblem<'_>,
        y: Matrix<'_>,
    ) -> Option<(Vec<DirectSolution>, Vec<f64>)> {
        let Self { start, lambda, .. } = self;
        let mut modes = LeadingModes::new(modal.modes, *lambda);
        let scales = Scales {
            roots: Array1::from_elem(start.len(), lambda.sqrt()),
            weights: Array1::ones(start.len()),
        };
        let solve = |k: usize| {
            let equations = StructuredEquations::new(
                modal.problem,
                modal.size,
                y.columns(k..k + 1),
                *lambda,
                max_abs(start),
            );
            let (bounds, mut u) = ScaledBounds::new(self.bounds, start, |_| equations.exponent);
            let refined = refine(
                &equations,
                &mut modes,
                modal.problem.backend,
                &scales,
                &bounds,
                &mut u,
                self.tolerance,
            )?;
            let x = rounded(u.view());
            let misfit = scalbn(equations.misfit_norm(&x), -equations.exponent);
            Some((unscale(x, None, None, &[equations.exponent], &y, &refined), misfit))
        };
        (0..y.ncols()).map(solve).collect()
    }
}

fn refine(
    equations: &dyn Equations,
    matrix: &mut dyn LowRank,
    backend: Backend,
    Scales { roots, weights }: &Scales,
    bounds: &ScaledBounds,
    u: &mut Extended,
    tolerance: f64,
) -> Option<Refinement> {
    (matrix.square_norm() <= MAX_SQUARE_NORM).then_some(())?;
    let sensitivity = max_abs(&(weights / roots));
    let steepest = max_abs(&roots.recip());
    let aim = tolerance / 4.0;
    let mut newton = DualNewton::new(matrix, backend);
    let (refined, _) = iterate(equations, u, aim, Precision::DoubleDouble, |u, evaluation, precision| {
        let gaps = bounds.gaps(u);
        let g = &evaluation.residual.column(0) / roots;
        let can_move = |j: usize| gaps[usize::from(g[j] > 0.0)][j] != 0.0;
        let size = norm(&Array1::from_shape_fn(g.len(), |j| if can_move(j) { g[j] } else { 0.0 }));
        let noise = precision.roundoff() * evaluation.residual_terms[0] * steepest;
        let answer = norm(&(&rounded(u.view()).column(0) * weights));
        let relative = |error: f64| {
            if size == 0.0 && answer == 0.0 { 0.0 } else { relative_error(sensitivity * error, answer) }
        };
        let step =
            Correction { size, remainder: relative(size), error: relative(size + noise), is_noisy: false };
        if step.remainder > aim {
            // In units of the projected gradient, so that no square overflows.
            let [lower, upper] = gaps.each_ref().map(|gaps| (&aview1(gaps) * roots / size).to_vec());
            let delta = newton.solve(
                &BoxProblem { g: (&g / size).view(), lower: &lower, upper: &upper },
                newton.steps > 0,
            )?;
            bounds.advance(u, &(delta * size / roots), &gaps);
        }
        Some(vec![step])
    });
    (refined.error <= 2.0 * aim).then_some(Refinement { steps: newton.steps, ..refined })
}
