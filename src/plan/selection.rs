//! Whether a search for λ decomposes its problem.

use super::costs::dense_work;
use crate::penalty::{Differences, Form, StandardForm};
use crate::prelude::*;
use crate::problem::{MAX_PRIMAL_ORDER, Purpose, RealProblem, Regression};

/// The multiply-adds, about a second, up to which a sparse problem is decomposed as if it were dense.
const QUICK_DECOMPOSITION: f64 = 2e9;

/// Whether a decomposition is affordable, where other methods could serve. It is more so if one `needs_rows`.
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
