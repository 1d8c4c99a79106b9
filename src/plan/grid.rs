//! The methods for data on the points of a grid: the cosine transform where it is exact, and otherwise multigrid. A small or a
//! one-dimensional grid is left to the sparse factors, and so is one on which these fall short.

use super::driver::tolerance;
use crate::kernel::Precision;
use crate::krylov::Multigrid;
use crate::matrix::grid_points;
use crate::prelude::*;
use crate::problem::RealProblem;
use crate::refine::{Correction, Refinement, iterate, unscale};
use crate::solution::{Answer, Method};
use crate::system::{GridEquations, GridProblem, length};

/// Up to this many points a sparse factor takes a few milliseconds.
const FACTORED_POINTS: usize = 2_048;
/// Up to this many, so does a dense decomposition.
const DECOMPOSED_POINTS: usize = 128;
/// The smallest tolerance for one run in working precision. Refinement gives any further digits.
const RUN_TOLERANCE: f64 = 1e-6;
/// A run's residual errs by ε·‖λM‖·‖x‖. Beyond this ratio of ‖λM‖ to the mean weight, that could show in x.
const MAX_UNREFINED_STIFFNESS: f64 = 1e10;
/// Where ‖λM‖ is below this share of every weight, x is the limit at λ = 0 to working precision.
const NEGLIGIBLE_PENALTY: f64 = 1e-16;

/// The `problem`, whose shapes have been checked, if these methods are worth their set-up.
pub(crate) fn large_grid<'a>(problem: &RealProblem<'a>) -> Option<GridProblem<'a>> {
    grid_of_over(FACTORED_POINTS, problem)
}

/// The same for a search for λ on the cosine modes.
pub(crate) fn searched_grid<'a>(problem: &RealProblem<'a>) -> Option<GridProblem<'a>> {
    grid_of_over(DECOMPOSED_POINTS, problem)
}

fn grid_of_over<'a>(points: usize, problem: &RealProblem<'a>) -> Option<GridProblem<'a>> {
    let applies = |found: &GridProblem<'_>| {
        let shape = found.grid.shape;
        !shape.contains(&grid_points(shape)) && found.problem.prior.is_none()
    };
    (problem.a().ncols() > points).then(|| GridProblem::new(problem))?.filter(applies)
}

/// Runs `job` on the same problem with A as a convolution, if the cosine transform diagonalises it.
#[cfg(feature = "fft")]
pub(crate) fn with_cosines<R>(grid: &GridProblem<'_>, job: impl FnOnce(RealProblem<'_>) -> R) -> Option<R> {
    use crate::structured::{Edges, RealConvolution};
    (grid.order == 1 && grid.is_complete()).then(|| {
        let identity = RealConvolution::new(vec![1.0], [1; 3], grid.grid.shape, Edges::Reflect);
        job(RealProblem::Regression(crate::problem::Regression { a: identity.matrix(), ..grid.problem }))
    })
}

#[cfg(not(feature = "fft"))]
pub(crate) fn with_cosines<R>(_: &GridProblem<'_>, _: impl FnOnce(RealProblem<'_>) -> R) -> Option<R> {
    None
}

/// `None` if the points do not determine x, or λ is beyond the reach of the cycle.
pub(crate) fn multigrid(grid: &GridProblem<'_>, thickness: f64, lambda: f64) -> Option<Multigrid> {
    let lightest = grid.weights.iter().copied().filter(|&weight| weight > 0.0).fold(f64::INFINITY, f64::min);
    let least = NEGLIGIBLE_PENALTY * lightest / grid.grid.symbol(grid.order, [4.0; 3]);
    let matrix = Some(grid.matrix(lambda.max(least))).filter(|matrix| is_ordinary(matrix.penalty_norm()))?;
    Multigrid::new(matrix, thickness)
}

/// Solves a checked problem for checked targets. `None` if these methods miss the tolerance.
pub(super) fn grid_answer(
    grid: &GridProblem<'_>,
    asked: Option<f64>,
    y: Matrix<'_>,
    lambda: f64,
) -> Result<Option<Answer>> {
    let tolerance = tolerance(asked, y.epsilon())?;
    let by_transform =
        |problem: RealProblem<'_>| super::iterative::AutoIteration::new(problem, asked, lambda)?.answer(y);
    if let Some(Ok(answer)) = with_cosines(grid, by_transform) {
        return Ok(Some(answer));
    }
    let Some(mut cycle) = grid.thickness().and_then(|thickness| multigrid(grid, thickness, lambda)) else {
        return Ok(None);
    };
    let mut answer =
        Answer::unfilled(Array2::zeros((grid.weights.len(), y.ncols()).f()), lambda, Method::Multigrid);
    for k in 0..y.ncols() {
        let mut targets = y.columns(k..k + 1).to_array().into_raw_vec_and_offset().0;
        let unit =
            exponent(max_abs(&aview1(&grid.rhs(&targets))) / max_abs(&aview1(&grid.weights))).unwrap_or(0);
        targets.iter_mut().for_each(|target| *target = scalbn(*target, -unit));
        let aim = tolerance - y.epsilon() / 2.0;
        let Some((scaled, refined)) = by_multigrid(grid, &mut cycle, &targets, aim) else { return Ok(None) };
        let misfit = grid.misfit_norm(&targets, scaled.as_slice_memory_order().expect("it is one column"));
        unscale(scaled, None, None, &[-unit], &y, &refined).store(&mut answer, k, scalbn(misfit, unit));
    }
    Ok(Some(answer))
}

fn by_multigrid(
    grid: &GridProblem<'_>,
    cycle: &mut Multigrid,
    y: &[f64],
    aim: f64,
) -> Option<(Array2<f64>, Refinement)> {
    let side = grid.rhs(y);
    let mut x = vec![0.0; grid.weights.len()];
    let (error, mut steps) = cycle.solve(&side, &mut x, &|moved| aim.max(RUN_TOLERANCE) * moved)?;
    let error = relative_error(error, length(&x));
    let x = Array1::from(x).insert_axis(Axis(1));
    let is_stiff = cycle.matrix().penalty_norm() > MAX_UNREFINED_STIFFNESS * cycle.matrix().mean_weight();
    if aim >= RUN_TOLERANCE && !is_stiff {
        return (error <= aim).then(|| (x, Refinement { steps, ..Refinement::unrefined(error) }));
    }
    let equations = GridEquations { problem: grid, y, lambda: cycle.matrix().lambda };
    let mut u = x.mapv(TripleDouble::from);
    let (refined, _) = iterate(&equations, &mut u, aim / 2.0, Precision::DoubleDouble, |u, evaluation, _| {
        let mut step = vec![0.0; u.len()];
        let size = evaluation.answer_norms[0];
        let allowed = |moved: f64| (RUN_TOLERANCE * moved).max((aim * size).min(moved) / 4.0);
        let (left, more) = cycle.solve(evaluation.residual.as_slice_memory_order()?, &mut step, &allowed)?;
        steps += more;
        u.iter_mut().zip(&step).for_each(|(u, &step)| *u += step.into());
        // Rounding may limit a run on a stiff problem to a few digits, so the whole step then counts as error.
        let error =
            relative_error(left.max(length(&step) * if is_stiff { 1.0 } else { RUN_TOLERANCE / 4.0 }), size);
        Some(vec![Correction::noiseless(length(&step), error)])
    });
    (refined.error <= aim).then(|| (rounded(u.view()), Refinement { steps, ..refined }))
}
