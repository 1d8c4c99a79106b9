//! The accuracy that x needs in the dual form, so that the fitted values Ax are right too.
//!
//! Refinement in the primal form shrinks ‖A·δx‖ with the error δx. In the dual form it shrinks only ‖δx‖, and a huge
//! column, whose coefficient is tiny, magnifies that. With C the diagonal of the norms of the columns, the terms of Ax
//! have the relative error ‖C·δx‖/‖Cx‖ ≤ ‖C‖·‖δx‖/‖Cx‖.

use super::driver::Driver;
use crate::direct::Factored;
use crate::prelude::*;
use crate::problem::Targets;
use crate::refine::DirectSolution;
use crate::system::Design;

/// The multiple of the tolerance that this bound may reach. Columns that differ less in size cost no second solve.
const SLACK: f64 = 100.0;
/// About what residuals in three words leave at κ = 10¹⁶, beyond which no factor converges.
const LEAST_AIM: f64 = 1e-30;

impl Driver<'_> {
    /// Returns the `solution`, or a more accurate one if the fitted values need it. `None` if the factor cannot
    /// reach that accuracy, so that the next method must be tried.
    pub(super) fn with_accurate_fit(
        &self,
        factored: &Factored<'_>,
        y: &Targets<'_>,
        solution: DirectSolution,
    ) -> Option<DirectSolution> {
        let solver = factored.normal();
        let design = solver.map(|solver| &solver.normal.design).or(self.designs[1].get().map(|pass| &pass.0));
        let dual = design.filter(|design| design.dual);
        let Some(aim) = dual.and_then(|design| aim_for_fit(design, &solution, y, self.tolerance)) else {
            return Some(solution);
        };
        let closer = factored.solver().solve(y, None, aim);
        // The aim allows for the worst direction, so a sound factor that misses it is kept.
        let is_weak = closer.error > SLACK * aim && solver.is_some_and(|solver| !solver.is_trusted());
        (!is_weak).then_some(if closer.error < solution.error { closer } else { solution })
    }
}

/// The relative error to aim at, if that of the `solution` is too large.
fn aim_for_fit(
    design: &Design<'_>,
    solution: &DirectSolution,
    y: &Targets<'_>,
    tolerance: f64,
) -> Option<f64> {
    // All sizes are logarithms to base 2.
    let greatest = |logs: &[f64]| logs.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let allowed = (SLACK * tolerance / solution.error).log2();
    let of_x = Matrix::vectors(solution.x.view()).column_log_norms();
    // A bound on ‖A‖ is at hand, and ‖C‖ costs a pass.
    let of_a = greatest(&design.data_logs) + (design.data_logs.len() as f64).log2() / 2.0;
    let doubtful: Vec<usize> =
        (0..of_x.len()).filter(|&k| of_a + of_x[k] - y.log_norms[k] > allowed).collect();
    if doubtful.is_empty() {
        return None;
    }
    let columns = design.problem.a.column_log_norms();
    let largest = greatest(&columns);
    let shares: Array1<f64> = columns.iter().map(|log| (log - largest).exp2()).collect();
    let aims = doubtful.into_iter().filter_map(|k| {
        let terms = largest + log_norm(&(&solution.x.column(k) * &shares));
        // The error may be most of these terms, so the aim does not count on more than y.
        (largest + of_x[k] - terms > allowed)
            .then(|| tolerance * (terms.min(y.log_norms[k]) - largest - of_x[k]).exp2())
    });
    aims.reduce(f64::min).map(|aim| aim.max(LEAST_AIM))
}
