//! What the methods cost, in multiply-adds of a matrix product, and so how long an iteration is worth.

use crate::krylov::DEFAULT_LIMIT;
use crate::numeric::threads::ENTRY_COST;
use crate::prelude::*;
use crate::problem::RealProblem;

/// The number of passes that a step makes over its own vectors.
const VECTOR_PASSES: f64 = 6.0;
/// A sparse factor of order n with f entries takes at least f²/n. Its columns are uneven, and its blocks small.
const FILL: f64 = 8.0;
/// A thin factor and its solves cost about as much as this many steps of an iteration.
const STEPS_OF_A_FACTOR: f64 = 100.0;
/// Forming the Gram matrix costs this many more steps for each entry in a typical row.
const STEPS_OF_GRAM: f64 = 4.0;
/// A step on a shifted system takes one product and not two, and its factor fills in with the entries of a row. For each of
/// those, ordering and a thin factor cost this many steps.
const STEPS_OF_SHIFTED_FACTOR: f64 = 60.0;
/// In longer rows the steps grow as costly as the ordering does.
const LONG_ROW: f64 = 8.0;
/// Up to this order a sparse problem is factored in milliseconds, provided that its Gram matrix has few terms.
const QUICK_ORDER: f64 = 512.0;
/// The most terms of such a Gram matrix.
const QUICK_GRAM_TERMS: f64 = 1e7;
/// A factor is slow beyond this many multiply-adds, which take about a second.
const SLOW_FACTOR: f64 = 3e10;
/// The steps that may follow the failure of a slow factor, so that a refusal comes within seconds.
pub(super) const STEPS_AFTER_FAILURE: usize = 600;
/// The most steps for one solve of a projection. Ten digits take about ten times as many, and a solver's own limit is 20,000.
pub(crate) const PROJECTION_STEPS: usize = 2_000;
/// The most entries in the matrix that is factored, and in its factor.
pub(crate) const MAX_FILL: usize = 1 << 27;
/// A thin factor has at most this many entries for each one that it was made from, which admits differences on
/// a grid.
const THIN_FILL_RATIO: usize = 16;
/// A factor with at most this many entries is always thin.
const SMALL_FILL: usize = 1 << 22;

fn order(problem: &RealProblem<'_>) -> f64 {
    (problem.order() * problem.a().parts()) as f64
}

/// The rows whose outer products make up the Gram matrix.
fn length(problem: &RealProblem<'_>) -> f64 {
    let a = problem.a();
    (if order(problem) == a.ncols() as f64 { a.nrows() } else { a.ncols() }).max(1) as f64
}

pub(super) fn dense_work(problem: &RealProblem<'_>) -> f64 {
    problem.a().nrows().max(problem.a().ncols()) as f64 * order(problem).powi(2)
}

pub(super) fn is_quick_to_factor(problem: &RealProblem<'_>) -> bool {
    order(problem) <= QUICK_ORDER
        && (problem.a().entries() as f64).powi(2) / length(problem) <= QUICK_GRAM_TERMS
}

/// The most entries of a thin factor, for a problem whose penalty, or L, has this many `entries`.
pub(super) fn thin_fill(problem: &RealProblem<'_>, entries: usize) -> usize {
    (THIN_FILL_RATIO * (problem.a().entries() + entries)).clamp(SMALL_FILL, MAX_FILL)
}

/// The fill of a factor that costs as much as a projection allows one solve, for a penalty with this many `entries`.
pub(super) fn fill_worth_a_solve(problem: &RealProblem<'_>, entries: usize) -> usize {
    let work = PROJECTION_STEPS as f64 * step_work(problem, entries);
    ((work * order(problem) / FILL).sqrt() as usize).min(MAX_FILL)
}

pub(super) fn step_work(problem: &RealProblem<'_>, penalty_entries: usize) -> f64 {
    let entries = problem.a().entries() as f64 + penalty_entries as f64;
    ENTRY_COST * (2.0 * entries + VECTOR_PASSES * (order(problem) + length(problem)))
}

/// `fill` counts the entries of a sparse factor, if it has been analysed.
fn factor_work(problem: &RealProblem<'_>, fill: Option<usize>) -> f64 {
    let dense =
        order(problem).powi(3) / 3.0 + if problem.a().is_dense() { dense_work(problem) / 2.0 } else { 0.0 };
    fill.map_or(dense, |fill| dense.min(FILL * (fill as f64).powi(2) / order(problem)))
}

pub(super) fn is_slow_to_factor(problem: &RealProblem<'_>, fill: Option<usize>) -> bool {
    factor_work(problem, fill) > SLOW_FACTOR
}

/// The steps for each of so many `targets` that together cost as much as a thin factor, if the rows are even.
pub(super) fn brief_steps(problem: &RealProblem<'_>, targets: usize) -> usize {
    let row = problem.a().entries() as f64 / length(problem);
    let steps = match problem {
        RealProblem::Regression(_) => STEPS_OF_A_FACTOR + STEPS_OF_GRAM * row,
        RealProblem::Shifted(_) => STEPS_OF_SHIFTED_FACTOR * row.min(LONG_ROW),
    };
    steps as usize / targets.max(1)
}

/// The steps for each of so many `targets` that together cost as much as a factor with this `fill`. If the
/// factor is too large to store, it is the default limit of an iterative solver.
pub(super) fn long_steps(problem: &RealProblem<'_>, fill: Option<usize>, targets: usize) -> usize {
    if fill.map_or(order(problem).powi(2) / 2.0, |fill| fill as f64) > MAX_FILL as f64 {
        return DEFAULT_LIMIT;
    }
    ((factor_work(problem, fill) / step_work(problem, 0)) as usize / targets.max(1)).min(DEFAULT_LIMIT)
}

/// The length of the row of a typical entry. The Gram matrix takes the square of each row's length, so the long rows count for more.
pub(super) fn typical_row(matrix: Matrix<'_>) -> f64 {
    let mut lengths = Array1::<f64>::zeros(matrix.nrows());
    matrix.for_each_entry(|i, _, _| lengths[i] += 1.0);
    lengths.dot(&lengths) / lengths.sum().max(1.0)
}

/// After how many steps of a projection's solve a thin factor is worth a try, if there can be one.
pub(crate) fn steps_before_factoring(problem: &RealProblem<'_>) -> Option<usize> {
    (problem.a().is_sparse() && !problem.has_operator()).then(|| {
        let row = match problem {
            RealProblem::Regression(problem) if problem.is_dual() => typical_row(problem.a.t()),
            RealProblem::Regression(problem) => typical_row(problem.a),
            RealProblem::Shifted(_) => 0.0,
        };
        (STEPS_OF_A_FACTOR + STEPS_OF_GRAM * row) as usize
    })
}
