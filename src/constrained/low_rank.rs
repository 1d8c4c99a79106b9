//! Least squares within bounds, where H = Λ + BᵀB for a positive diagonal Λ and a B of low rank. The loop of refinement
//! takes its corrections from Newton's method on the dual, with K = B·Λ^−½.
//!
//! H ⪰ Λ, so ‖Λ^½·(u − u*)‖ ≤ ‖Λ^−½·g‖ for the projected gradient g, however good the corrections are.

use std::sync::Arc;

use super::dual_newton::{DualNewton, LeadingModes, LowRank, StoredRows};
use super::refinement::ScaledBounds;
use crate::kernel::{Precision, ScaledMatrix};
use crate::prelude::*;
use crate::problem::{Regression, Targets};
use crate::refine::{Correction, DirectSolution, Refinement, iterate, unscale};
use crate::spectral::ModalProblem;
use crate::system::{Design, Equations, NormalEquations, NormalMatrix, StructuredEquations};

/// A correction errs by about ε·‖K‖², which must leave it a digit or two.
const MAX_SQUARE_NORM: f64 = 1e15;

/// The bounds, and the point within them from which to start.
pub(crate) type BoxedStart<'b> = (&'b [Array1<f64>; 2], &'b Array1<f64>);

/// For each column of `y`, with a stored A. `None` if the method fails.
pub(crate) fn solve_wide_in_bounds(
    problem: Regression<'_>,
    (bounds, start): BoxedStart<'_>,
    y: &Targets<'_>,
    (lambda, tolerance): (f64, f64),
) -> Result<Option<Vec<DirectSolution>>> {
    let design = Arc::new(Design::without_gram(problem, false)?);
    let Ok(normal) = NormalMatrix::new(&design, lambda) else { return Ok(None) };
    let roots = Array1::from(normal.term.diagonal().expect("the penalty is diagonal")).sqrt();
    let (rows, scale) = (design.weight_roots(), (&aview1(&normal.scale) / &roots).to_vec());
    let matrix =
        ScaledMatrix { matrix: problem.a, row_scale: Some(&rows), column_scale: Some(&scale) }.to_array();
    let solve = |k: usize| {
        let equations = NormalEquations::reaching(&normal, &y.column(k), start);
        let exponent = |j: usize| equations.rhs_exponents[0] - normal.exponents[j];
        let (bounds, mut u) = ScaledBounds::new(bounds.each_ref(), start, exponent);
        let steps = (&mut StoredRows::new(matrix.t()) as &mut dyn LowRank, problem);
        let refined =
            refine(&equations, steps, (&roots, &normal.answer_weights()), (&bounds, &mut u), tolerance)?;
        Some(equations.solution(&u, &refined, tolerance))
    };
    Ok((0..y.values.ncols()).map(solve).collect())
}

/// The same for exact modes under ‖x‖², with the norm of each misfit.
pub(crate) fn solve_modes_in_bounds(
    modal: &ModalProblem<'_>,
    (bounds, start): BoxedStart<'_>,
    y: Matrix<'_>,
    (lambda, tolerance): (f64, f64),
) -> Option<Vec<(DirectSolution, f64)>> {
    let (mut matrix, ones) = (LeadingModes::new(modal.modes, lambda), Array1::ones(start.len()));
    let solve = |k: usize| {
        let equations =
            StructuredEquations::new(modal.problem, modal.size, y.columns(k..k + 1), lambda, max_abs(start));
        let (bounds, mut u) = ScaledBounds::new(bounds.each_ref(), start, |_| equations.exponent);
        let steps = (&mut matrix as &mut dyn LowRank, modal.problem);
        let refined =
            refine(&equations, steps, (&(&ones * lambda.sqrt()), &ones), (&bounds, &mut u), tolerance)?;
        let x = rounded(u.view());
        let misfit = scalbn(equations.misfit_norm(&x), -equations.exponent);
        Some((unscale((x, None), None, &[equations.exponent], &y, &refined), misfit))
    };
    (0..y.ncols()).map(solve).collect()
}

/// `roots` are those of Λ, and `weights` the factors by which the unknowns count in the norm of x.
fn refine(
    equations: &dyn Equations,
    (matrix, problem): (&mut dyn LowRank, Regression<'_>),
    (roots, weights): (&Array1<f64>, &Array1<f64>),
    (bounds, u): (&ScaledBounds, &mut Extended),
    tolerance: f64,
) -> Option<Refinement> {
    (matrix.square_norm() <= MAX_SQUARE_NORM).then_some(())?;
    let (sensitivity, steepest, aim) =
        (max_abs(&(weights / roots)), max_abs(&roots.recip()), tolerance / 4.0);
    let mut newton = DualNewton::new(matrix, problem.backend);
    let (refined, _) = iterate(equations, u, aim, Precision::DoubleDouble, |u, evaluation, precision| {
        let (gaps, g) = (bounds.gaps(u), &evaluation.residual.column(0) / roots);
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
            let delta = newton.solve(&(&g / size), [&lower, &upper], newton.steps > 0)?;
            bounds.advance(u, &(delta * size / roots), &gaps);
        }
        Some(vec![step])
    });
    (refined.error <= 2.0 * aim).then_some(Refinement { steps: newton.steps, ..refined })
}
