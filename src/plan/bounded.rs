//! The plan for a problem with bounds.

use super::entries::AFFORDABLE_ORDER;
use super::steps::has_few_dense_rows;
use crate::numeric::threads::ENTRY_COST;
use crate::prelude::*;
use crate::problem::{IterativeOptions, RealProblem, Regression, is_wide};
use crate::spectral::ModalProblem;

/// Up to this many unknowns, the exchanges on a triangle take no longer than any other method.
const SMALL_TRIANGLE: usize = 128;
/// Up to this many unknowns, an iteration only supplies the start for the exchanges on a triangle.
const GUESSED_TRIANGLE: usize = 512;
/// With fewer columns for each dense row, the triangle costs less than some thirty banded factors.
const MIN_COLUMNS_PER_LONG_ROW: usize = 5;
/// The most multiply-adds in a step of Newton's method on the dual, about a tenth of a second. It takes up to 60.
const MAX_DUAL_STEP: f64 = 1e10;
/// The most entries of a sparse matrix or of some modes that it holds as dense, which take 256 MiB.
const MAX_DUAL_ENTRIES: usize = 1 << 25;
/// The fewest steps that give a useful guess.
const MIN_GUESS_STEPS: f64 = 10.0;
/// The most steps that are spent on a guess.
const MAX_GUESS_STEPS: f64 = 1_000.0;
/// Newton's method on the dual leaves out a mode whose square is under this share of λ. Each step of refinement then gains
/// that factor.
pub(crate) const NEGLIGIBLE_MODE: f64 = 1e-3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum BoundedMethod {
    /// Exchanges of the active set on banded factors.
    Banded,
    /// Newton's method on the dual, or at λ = 0 its limit.
    Dual,
    /// Projected conjugate gradients.
    Iteration,
    /// The dual method on the entries of a small operator.
    DualOnEntries,
    /// Exchanges of the active set on a dense triangle.
    Triangle,
}

/// Lists the methods to try, by rising cost. If one finds that it does not apply, the next is tried.
pub(crate) fn plan(
    problem: &Regression<'_>,
    lambda: f64,
    options: &IterativeOptions<'_>,
) -> Vec<BoundedMethod> {
    let real = problem.real();
    let is_iterated = iterates(&real, lambda);
    // A caller who limits the steps of an iteration gets that iteration.
    let wants_steps = is_iterated && options.max_iterations.is_some();
    let may_be_banded = problem.a.is_sparse() && !real.has_operator() && problem.a.means().is_none();
    let has_long_rows = has_few_dense_rows(problem, lambda)
        && problem.a.ncols() > GUESSED_TRIANGLE.max(MIN_COLUMNS_PER_LONG_ROW * problem.a.nrows());
    let methods = [
        (BoundedMethod::Banded, may_be_banded && problem.a.ncols() > SMALL_TRIANGLE && !wants_steps),
        (BoundedMethod::Dual, true),
        (BoundedMethod::Banded, has_long_rows && !wants_steps),
        (BoundedMethod::Iteration, is_iterated),
        (BoundedMethod::DualOnEntries, real.has_operator()),
        (BoundedMethod::Triangle, true),
    ];
    methods.into_iter().filter_map(|(method, is_tried)| is_tried.then_some(method)).collect()
}

fn has_quick_dual(rank: usize, n: usize) -> bool {
    n > SMALL_TRIANGLE && 2 * rank <= n && (rank as f64).powi(2) * n as f64 <= MAX_DUAL_STEP
}

/// The exact modes for Newton's method on the dual, if so few matter at this λ that it is quick.
pub(crate) fn low_rank_modes<'a>(problem: &RealProblem<'a>, lambda: f64) -> Option<ModalProblem<'a>> {
    let is_ridge = problem.regression()?.penalty.is_positive_diagonal();
    let modal = (is_ridge && lambda > 0.0).then(|| ModalProblem::exact(problem))??;
    let rank = modal.modes.values().iter().filter(|value| value.powi(2) > NEGLIGIBLE_MODE * lambda).count();
    let n = problem.a().ncols();
    (modal.modes.transform().is_none() && has_quick_dual(rank, n) && rank * n <= MAX_DUAL_ENTRIES)
        .then_some(modal)
}

/// Whether Newton's method on the dual is used on the rows of a stored matrix. For a sparse matrix with many
/// rows, an iteration is quicker.
pub(crate) fn has_few_rows(problem: &Regression<'_>, lambda: f64) -> bool {
    let a = problem.a;
    let m = problem.a.nrows();
    let n = problem.a.ncols();
    lambda > 0.0
        && problem.penalty.is_positive_diagonal()
        && has_quick_dual(m, n)
        && (a.is_dense() || (a.is_sparse() && m <= SMALL_TRIANGLE && m * n <= MAX_DUAL_ENTRIES))
}

/// Whether conjugate gradients run to the tolerance. At λ = 0 they cannot choose among the minimisers.
pub(crate) fn iterates(problem: &RealProblem<'_>, lambda: f64) -> bool {
    let a = problem.a();
    let n = problem.a().ncols();
    let is_ridge = problem.regression().is_some_and(|problem| problem.penalty.is_diagonal());
    let is_cheap = a.is_sparse() || problem.is_wide() || (is_ridge && is_wide(a.nrows(), n));
    let may_be_regular = lambda > 0.0 || a.nrows() >= n;
    let has_no_triangle = check::order("a", n, 1).is_err() || (n > AFFORDABLE_ORDER && !a.is_dense());
    has_no_triangle
        || (n > GUESSED_TRIANGLE
            && ((problem.has_operator() && may_be_regular) || (is_cheap && lambda > 0.0)))
}

/// Whether the answer of the iteration is final, even if it misses the tolerance of the direct methods.
pub(crate) fn only_iterates(problem: &RealProblem<'_>) -> bool {
    problem.has_operator() || (problem.a().ncols() > AFFORDABLE_ORDER && !problem.a().is_dense())
}

/// Whether the triangle is tried after an iteration that has failed, or has too few digits.
pub(crate) fn has_triangle(problem: &RealProblem<'_>, has_failed: bool) -> bool {
    let a = problem.a();
    let n = problem.a().ncols();
    let is_allowed = check::order("a", n, 1).and_then(|()| check::dense_size("a", &a)).is_ok();
    !problem.has_operator() && is_allowed && (n <= AFFORDABLE_ORDER || a.is_dense() || has_failed)
}

/// The number of iterations to spend on guessing which unknowns are on their bounds. They cost a fraction of
/// the n³ of the exchanges.
pub(crate) fn guessing_steps(problem: &Regression<'_>) -> Option<usize> {
    let n = problem.a.ncols();
    let steps = ((n as f64).powi(3) * 2.0 / (ENTRY_COST * problem.a.entries() as f64)).min(MAX_GUESS_STEPS);
    (n > SMALL_TRIANGLE && steps >= MIN_GUESS_STEPS).then_some(steps as usize)
}
