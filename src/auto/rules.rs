//! The one place that chooses a method.
//!
//! The rules that apply to a problem are tried in order. The first whose factor refinement converges with, and
//! whose answer meets the tolerance, wins.

use super::costs::{dense_work, is_quick_to_factor};
use crate::backend::Backend;
use crate::direct::{DenseSeries, is_small};
use crate::krylov::IterativeOptions;
use crate::penalty::{Differences, Form, StandardForm};
use crate::prelude::*;
use crate::problem::{MAX_PRIMAL_ORDER, Purpose, RealProblem, Regression};
use crate::solution::Method;
use crate::spectral::ModalProblem;

/// Below this order, the passes of refinement cost more than single precision saves.
const MIN_SINGLE_ORDER: usize = 1_000;

/// The columns from which half the Gram matrix costs more than the residuals that then follow: one for data in single
/// precision, and two in double. A complex matrix has three times the products for twice the bytes.
const MIN_SINGLE_GRAM: [[usize; 2]; 2] = [[48, 32], [256, 96]];
/// Fewer rows for each column, or fewer multiply-adds, would not repay the look at a sample.
const MIN_SINGLE_ROWS: (usize, f64) = (16, 5e7);

/// The multiply-adds, about a millisecond, below which QR decides the rank as quickly.
const MIN_PSEUDOINVERSE_WORK: f64 = 1e6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Algorithm {
    SmallCholesky,
    SingleCholesky,
    /// Only the Gram matrix is in single precision.
    SingleGram,
    BandedQr,
    /// Conjugate gradients, for as long as it would take to form a sparse Gram matrix.
    BriefIteration,
    /// Only if the factor is not much larger than A.
    ThinCholesky,
    /// Conjugate gradients, for as long as a factor would take.
    Iteration,
    SparseCholesky,
    /// The eigenvalues of the Gram matrix of the rows, beside a few free columns.
    DualModes,
    /// The generalised SVD of a wide matrix and a diagonal or banded penalty.
    WideModes,
    /// Cholesky's method with pivoting, for a Gram matrix that is clearly singular.
    Pseudoinverse,
    /// Only where rounding analysis vouches for the factor, since QR then costs less than slow refinement.
    TrustedCholesky,
    Cholesky,
    /// At λ = 0 it decides the rank too.
    RankRevealingQr,
    Qr,
    Lu,
    Svd,
    EigenShift,
    Series(DenseSeries),
}

/// What the caller asked for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Request {
    Auto,
    /// A triangular factor of the primal form, for an active-set method.
    Triangle,
    /// A sparse factor that is not much larger than A, in place of a slow iteration.
    ThinFactor,
    /// Conjugate gradients alone, where a sparse factor has turned out to be slow.
    Iteration,
    /// Cholesky's method in the dual form, whose Gram matrix is at hand.
    Dual,
    Only(Algorithm),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Choice {
    pub algorithm: Algorithm,
    /// Whether it works with AAᵀ.
    pub is_dual: bool,
    #[cfg_attr(not(test), expect(dead_code, reason = "for tests and readers"))]
    pub reason: &'static str,
}

impl Request {
    /// Whether a sparse matrix is factored as such.
    pub fn keeps_sparse(self) -> bool {
        matches!(self, Self::Auto | Self::ThinFactor | Self::Iteration | Self::Only(Algorithm::Cholesky))
    }

    pub fn check(self, problem: &RealProblem<'_>, lambda: f64) -> Result<()> {
        if self == Self::Auto {
            problem.check_automatic(lambda, Purpose::Solve)
        } else {
            problem.check(lambda, Purpose::Solve)
        }
    }

    /// Whether the first attempt is in the dual form.
    pub fn is_dual(self, problem: &RealProblem<'_>) -> bool {
        self == Self::Dual
            || (self != Self::Triangle
                && matches!(problem, RealProblem::Regression(problem) if problem.is_dual()))
    }
}

/// What a factor will be used for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Use {
    /// One right-hand side, and no other λ.
    Once,
    /// One solve, for this many right-hand sides.
    Solve(usize),
    /// Any number of solves, or something else.
    Kept,
}

/// The methods to try, in order.
pub(crate) fn choose(
    problem: &RealProblem<'_>,
    request: Request,
    lambda: f64,
    usage: Use,
) -> impl Iterator<Item = Choice> + use<> {
    use Algorithm::*;
    let (a, is_auto, is_bounded) = (problem.a(), request == Request::Auto, request == Request::Triangle);
    let (is_squares, is_ridge, is_faer, may_lack_root) = match problem {
        RealProblem::Regression(Regression { penalty, weights, prior, backend, .. }) => (
            true,
            matches!((penalty, weights, prior), (Form::Identity, None, None)),
            *backend == Backend::Faer,
            penalty.has_quadratic(),
        ),
        RealProblem::Shifted(_) => Default::default(),
    };
    let one_ridge_solve = is_auto && is_ridge && usage == Use::Once && a.plain().is_some();
    let is_large = a.nrows().min(a.ncols()) / a.parts() >= MIN_SINGLE_ORDER;
    let sparse = a.is_sparse() && request.keeps_sparse();
    let wide = is_auto && problem.is_wide();
    let dense = if sparse {
        is_auto && problem.is_cheap_as_dense()
    } else {
        !wide || problem.check_dense(Purpose::Other).is_ok()
    };
    let only_iterates = request == Request::Iteration;
    let iterates =
        is_auto && is_squares && usage != Use::Kept && ((sparse && !is_quick_to_factor(problem)) || wide);
    let (is_diagonal, has_least_norm) = match problem {
        RealProblem::Regression(problem) => (
            problem.penalty.is_diagonal(),
            matches!((problem.penalty, problem.prior), (Form::Identity, None))
                && !(problem.is_dual() && problem.weights.is_some()),
        ),
        RealProblem::Shifted(_) => (false, false),
    };
    let may_be_singular = lambda == 0.0 && has_least_norm && dense_work(problem) >= MIN_PSEUDOINVERSE_WORK;
    let (least_squares, shifted) = (is_auto && dense && is_squares, is_auto && dense && !is_squares);
    let named = if let Request::Only(algorithm) = request {
        Some(algorithm)
    } else {
        (request == Request::Dual).then_some(Cholesky)
    };

    // At λ = 0 the rank may need deciding, and dependent columns leave a QR factor a pivot that is only rounding.
    let may_be_banded =
        sparse && is_squares && !may_lack_root && named.is_none() && lambda > 0.0 && !only_iterates;

    // Where a rule applies, its algorithm, and why.
    let special = [
        (one_ridge_solve && is_small(a.stored_dim()), SmallCholesky, "scaling would cost more than solving"),
        (
            one_ridge_solve && !is_large && repays_single_gram(problem),
            SingleGram,
            "single precision halves the pass",
        ),
        (one_ridge_solve && is_large && is_faer, SingleCholesky, "single precision halves the cubic cost"),
        (
            may_be_banded,
            BandedQr,
            "a banded QR factor takes linear time, and does not square the condition number",
        ),
        (
            wide && is_diagonal && usage != Use::Kept,
            DualModes,
            "the free columns only border the Gram matrix of the rows",
        ),
        (wide && lambda > 0.0, WideModes, "the standard form needs no matrix of order n"),
        (iterates && sparse, BriefIteration, "a few products cost less than the Gram matrix"),
        ((iterates && sparse) || request == Request::ThinFactor, ThinCholesky, "the factor stays sparse"),
        (
            (iterates && (sparse || (lambda > 0.0 && !is_diagonal))) || only_iterates,
            Iteration,
            "the factor would fill in",
        ),
    ];
    let filled =
        [(sparse && (is_auto || named.is_some()), SparseCholesky, "a sparse factor is all that is left")];
    let general = [
        (least_squares || is_bounded, TrustedCholesky, "one pass forms the Gram matrix"),
        (least_squares && may_be_singular, Pseudoinverse, "a wide gap decides the rank without QR"),
        (least_squares, RankRevealingQr, "QR does not square the condition number"),
        (least_squares && may_lack_root, Cholesky, "an indefinite penalty has no root for QR"),
        (is_bounded, Qr, "QR does not square the condition number"),
        (shifted, Cholesky, "a positive definite matrix takes half the work of LU"),
        (shifted, Lu, "the matrix is indefinite or unsymmetric"),
        (shifted, Qr, "the entries grew in LU"),
        (dense && named.is_some(), named.unwrap_or(Cholesky), "the caller named it"),
    ];
    let in_form = |is_dual| {
        move |(applies, algorithm, reason)| bool::then_some(applies, Choice { algorithm, is_dual, reason })
    };
    // Only the primal form can scale a column, and one huge column makes the rows of A nearly parallel.
    let is_dual = request.is_dual(problem);
    let retries = (is_dual && request != Request::Dual && lambda > 0.0 && a.ncols() <= MAX_PRIMAL_ORDER)
        .then_some(general);
    let primal_iteration = [(is_dual && lambda > 0.0 && iterates, Iteration, "a column may be huge")];
    (special.into_iter().filter_map(in_form(is_dual)))
        .chain(primal_iteration.into_iter().filter_map(in_form(false)))
        .chain(filled.into_iter().chain(general).filter_map(in_form(is_dual)))
        .chain(retries.into_iter().flatten().filter_map(in_form(false)))
}

fn repays_single_gram(problem: &RealProblem<'_>) -> bool {
    let (a, (m, n)) = (problem.a(), problem.a().stored_dim());
    n >= MIN_SINGLE_GRAM[usize::from(a.epsilon() == f64::EPSILON)][a.parts() - 1]
        && m / n >= MIN_SINGLE_ROWS.0
        && dense_work(problem) >= MIN_SINGLE_ROWS.1
        && a.has_normal_residual()
}

/// Whether a Neumann series is summed as a matrix, and not one term at a time.
pub(crate) fn sums_by_squaring(problem: &RealProblem<'_>, options: &IterativeOptions<'_>) -> bool {
    let IterativeOptions { max_iterations: None, start: None, preconditioner: None, callback: None, .. } =
        options
    else {
        return false;
    };
    problem.a().is_dense() && problem.second().1.is_none_or(|second| second.is_dense())
}

/// The iteration for a problem that has no factor.
pub(crate) fn iterative_method(problem: &RealProblem<'_>) -> Method {
    match problem {
        RealProblem::Shifted(_) => Method::Minres,
        RealProblem::Regression(problem) if problem.penalty.has_quadratic() => Method::ConjugateGradient,
        RealProblem::Regression(_) => Method::Lsmr,
    }
}

/// A preconditioner triples the cost of a step and needs a probe. Below this κ(H) it saves fewer steps than that.
const WORTH_PRECONDITIONING: f64 = 300.0;
/// Beyond this κ(H), what the modes miss at the edges outweighs the rest of the spectrum.
const BEYOND_PRECONDITIONING: f64 = 1e12;

/// Whether the modes of a structured operator solve the problem or, if they are not exact, precondition it.
pub(crate) fn uses_modes(modal: &ModalProblem<'_>, lambda: f64) -> bool {
    if modal.is_exact {
        // Only the entries decide a rank whatever the units of the columns.
        return lambda > 0.0 || !modal.lacks_unknowns() || modal.problem.a.ncols() > MAX_PRIMAL_ORDER;
    }
    let inverse = modal.inverse(lambda);
    let condition = inverse.norm() * max_abs(&aview1(&inverse.reciprocals).recip());
    lambda > 0.0 && (WORTH_PRECONDITIONING..BEYOND_PRECONDITIONING).contains(&condition)
}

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
