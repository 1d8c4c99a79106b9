//! Which evaluator a search for λ reads: a decomposition, a sparse factor at each λ, or else a projection.

use super::costs::{MAX_FILL, dense_work, step_work, typical_row};
use crate::direct::FactorLimits;
use crate::penalty::{Differences, Form, StandardForm};
use crate::prelude::*;
use crate::problem::{MAX_PRIMAL_ORDER, Purpose, RealProblem, Regression, is_wide};

/// The multiply-adds, about a second, up to which a sparse problem is decomposed as if it were dense.
/// Sparse factors would often be quicker, but they score too few λ to be sure of the least of several minima.
const QUICK_DECOMPOSITION: f64 = 2e9;

/// The multiply-adds of one factor up to which a search that factors at each λ takes a fraction of a second.
const QUICK_FACTOR: f64 = 2e8;
/// Beyond that, a factor may cost as much as this many steps of an iteration under a diagonal penalty, where a
/// projection needs few steps.
const STEPS_UNDER_DIAGONAL: f64 = 20.0;
/// The number of steps under any other penalty.
const STEPS_UNDER_SMOOTHING: f64 = 500.0;
/// With longer rows, finding out that the factor fills in would add much to the time of a projection.
const MAX_TYPICAL_ROW: f64 = 32.0;
/// The same holds if H has more entries than this for each one of the problem.
const MAX_GRAM_RATIO: usize = 2;
/// An H with at most this many entries is always tried.
const SMALL_GRAM: usize = 1 << 18;
/// A search takes about 15 factors, each with an inverse of twice the work.
const FACTORS_OF_A_SEARCH: f64 = 45.0;
/// The SVD of a square matrix takes about this many multiply-adds for the cube of its order.
const SVD_WORK: f64 = 25.0;

fn may_factor(problem: &Regression<'_>) -> bool {
    problem.a.is_sparse() && problem.penalty.is_sparse()
}

/// The limits within which a sparse factor at each λ takes about as long as a projection or folds.
pub(crate) fn quick_factors(problem: &Regression<'_>) -> Option<FactorLimits> {
    (may_factor(problem) && typical_row(problem.a) <= MAX_TYPICAL_ROW).then(|| {
        let of_penalty = problem.penalty.entries(problem.a.ncols());
        let steps = if problem.penalty.is_diagonal() { STEPS_UNDER_DIAGONAL } else { STEPS_UNDER_SMOOTHING };
        FactorLimits {
            entries: SMALL_GRAM + MAX_GRAM_RATIO * (problem.a.entries() + of_penalty),
            fill: MAX_FILL,
            work: QUICK_FACTOR.max(steps * step_work(&problem.real(), of_penalty)),
        }
    })
}

/// The limits for a rule that only a decomposition could serve instead, within which the factors are the quicker.
pub(crate) fn needed_factors(problem: &Regression<'_>) -> Option<FactorLimits> {
    let real = problem.real();
    let of_decomposition = match real.check_dense(Purpose::Other) {
        Ok(()) => dense_work(&real) + SVD_WORK * (real.order() as f64).powi(3),
        Err(_) => f64::INFINITY,
    };
    let work =
        (of_decomposition / FACTORS_OF_A_SEARCH).max(quick_factors(problem).map_or(0.0, |quick| quick.work));
    // A factor with f entries takes at least f²/2n multiply-adds.
    let fill = ((2.0 * work * problem.a.ncols() as f64).sqrt() as usize).min(MAX_FILL);
    may_factor(problem).then_some(FactorLimits { entries: fill, fill, work })
}

/// Whether a dense factor at each λ, which the leverages of a likelihood need, is no slower than folds.
pub(crate) fn is_quick_to_refactor(problem: &Regression<'_>) -> bool {
    problem.a.is_dense() || dense_work(&problem.real()) <= QUICK_FACTOR
}

/// Whether a decomposition is affordable, where other methods could serve. The limits are higher for a
/// criterion that `needs_rows`.
pub(crate) fn is_decomposed(problem: &RealProblem<'_>, needs_rows: bool) -> bool {
    !problem.has_operator()
        && problem.check_dense(Purpose::Other).is_ok()
        && match (problem.a().is_dense(), needs_rows) {
            (true, _) => needs_rows || problem.order() <= MAX_PRIMAL_ORDER,
            (false, true) => problem.is_cheap_as_dense(),
            (false, false) => dense_work(problem) <= QUICK_DECOMPOSITION,
        }
}

/// Whether λ is chosen on a decomposition, and not on a projection or by refits. Only least squares has refits for
/// a criterion that `has_folds`, and they serve none that `leaves_one_out`.
pub(crate) fn selects_on_decomposition(
    problem: &RealProblem<'_>,
    has_folds: bool,
    leaves_one_out: bool,
) -> bool {
    let RealProblem::Regression(regression) = problem else {
        return is_decomposed(problem, has_folds || leaves_one_out);
    };
    match regression.is_wide() {
        true if has_wide_form(regression) => {
            check::order("a", regression.a.stored_dim().0, regression.a.parts()).is_ok()
        }
        _ if leaves_one_out => !problem.has_operator() && problem.check_dense(Purpose::Other).is_ok(),
        is_wide => is_decomposed(problem, has_folds && regression.a.is_dense() && !is_wide),
    }
}

fn has_wide_form(problem: &Regression<'_>) -> bool {
    problem.penalty.is_diagonal()
        || matches!(problem.penalty.unscaled(), Form::Difference(Differences { order: ..=2, grid: None, .. }))
        || StandardForm::of_wide(problem.penalty, &Array1::ones(problem.a.ncols()), problem.a.nrows())
            .is_some()
}

/// The multiply-adds, a few milliseconds, from which the Gram matrix of the rows saves time over their SVD.
const MIN_DUAL_WORK: f64 = 1e7;

/// Whether the eigenvalues of the Gram matrix of the rows are tried before the SVD.
pub(crate) fn tries_dual_modes(problem: &Regression<'_>) -> bool {
    let (m, n) = (problem.a.nrows(), problem.a.ncols());
    problem.penalty.is_diagonal() && n > m && (m * m) as f64 * n as f64 >= MIN_DUAL_WORK
}

/// Whether a matrix has so few rows that its statistics cost less than a triangular factor of the primal form.
pub(crate) fn avoids_primal_factor(problem: &Regression<'_>) -> bool {
    is_wide(problem.a.nrows(), problem.a.ncols())
        && (problem.is_wide() || problem.is_dual() || problem.a.is_sparse())
}

/// Whether the dual form gives the standard deviations of a posterior sooner than a banded factor does.
pub(crate) fn has_dual_marginals(problem: &Regression<'_>) -> bool {
    problem.a.is_dense() && problem.is_dual()
}
