//! The one place that chooses a method.
//!
//! The rules that apply to a problem are tried in order. The first whose factor refinement converges with, and
//! whose answer meets the tolerance, wins.

use crate::backend::Backend;
use crate::direct::{DenseSeries, is_small};
use crate::krylov::IterativeOptions;
use crate::penalty::Form;
use crate::problem::{MAX_PRIMAL_ORDER, Purpose, RealProblem, Regression};
use crate::solution::Method;

/// Below this order, the passes of refinement cost more than single precision saves.
const MIN_SINGLE_ORDER: usize = 1_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Algorithm {
    SmallCholesky,
    SingleCholesky,
    BandedQr,
    SparseCholesky,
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
        matches!(self, Self::Auto | Self::ThinFactor | Self::Only(Algorithm::Cholesky))
    }

    /// Whether the first attempt is in the dual form.
    pub fn is_dual(self, problem: &RealProblem<'_>) -> bool {
        self != Self::Triangle && matches!(problem, RealProblem::Regression(problem) if problem.is_dual())
    }
}

/// The methods to try, in order. `is_used_once` says that the factor will serve one right-hand side and no other λ.
pub(crate) fn choose(
    problem: &RealProblem<'_>,
    request: Request,
    lambda: f64,
    is_used_once: bool,
) -> impl Iterator<Item = Choice> + use<> {
    use Algorithm::*;
    let (a, is_auto, is_bounded) = (problem.a(), request == Request::Auto, request == Request::Triangle);
    let (is_squares, is_ridge, is_faer, may_lack_root) = match problem {
        RealProblem::Regression(Regression { penalty, weights, prior, backend, .. }) => (
            true,
            matches!((penalty, weights, prior), (Form::Identity, None, None)),
            *backend == Backend::Faer,
            matches!(penalty.unscaled(), Form::Quadratic(_)),
        ),
        RealProblem::Shifted(_) => Default::default(),
    };
    let one_ridge_solve = is_auto && is_ridge && is_used_once && a.plain().is_some();
    let is_large = a.nrows().min(a.ncols()) >= MIN_SINGLE_ORDER;
    let sparse = a.is_sparse() && request.keeps_sparse();
    let dense = !sparse || (is_auto && problem.is_cheap_as_dense());
    let (least_squares, shifted) = (is_auto && dense && is_squares, is_auto && dense && !is_squares);
    let named = if let Request::Only(algorithm) = request { Some(algorithm) } else { None };

    // At λ = 0 the rank may need deciding, and dependent columns leave a QR factor a pivot that is only rounding.
    let may_be_banded = sparse && is_squares && !may_lack_root && named.is_none() && lambda > 0.0;

    // Where a rule applies, its algorithm, and why.
    let special = [
        (one_ridge_solve && is_small(a.stored_dim()), SmallCholesky, "scaling would cost more than solving"),
        (one_ridge_solve && is_large && is_faer, SingleCholesky, "single precision halves the cubic cost"),
        (
            may_be_banded,
            BandedQr,
            "a banded QR factor takes linear time, and does not square the condition number",
        ),
        (sparse, SparseCholesky, "the factor stays sparse"),
    ];
    let general = [
        (least_squares || is_bounded, TrustedCholesky, "one pass forms the Gram matrix"),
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
    let retries = (is_dual && lambda > 0.0 && a.ncols() <= MAX_PRIMAL_ORDER).then_some(general);
    let first = special.into_iter().chain(general).filter_map(in_form(is_dual));
    first.chain(retries.into_iter().flatten().filter_map(in_form(false)))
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
        RealProblem::Regression(Regression { penalty: Form::Quadratic(_), .. }) => Method::ConjugateGradient,
        RealProblem::Regression(_) => Method::Lsmr,
    }
}

/// The multiply-adds, about a second, up to which a sparse problem is decomposed as if it were dense.
const QUICK_DECOMPOSITION: f64 = 2e9;

/// Whether λ is chosen on a decomposition, and not on a projection. Only that serves a criterion that `needs_rows`.
pub(crate) fn is_decomposed(problem: &RealProblem<'_>, needs_rows: bool) -> bool {
    let a = problem.a();
    !problem.has_operator()
        && problem.check_dense(Purpose::Other).is_ok()
        && match (a.is_dense(), needs_rows) {
            (true, _) => needs_rows || problem.order() <= MAX_PRIMAL_ORDER,
            (false, true) => problem.is_cheap_as_dense(),
            (false, false) => {
                a.nrows().max(a.ncols()) as f64 * ((problem.order() * a.parts()) as f64).powi(2)
                    <= QUICK_DECOMPOSITION
            }
        }
}

/// A thin factor and its solves cost about as much as the first number of steps of an iteration. Forming the Gram
/// matrix costs the second for each entry in a typical row.
const STEPS_OF_A_FACTOR: (f64, f64) = (100.0, 4.0);

/// After how many steps of an iteration a [thin factor](Request::ThinFactor) is worth a try, if there can be one.
pub(crate) fn steps_before_factoring(problem: &RealProblem<'_>) -> Option<usize> {
    (problem.a().is_sparse() && !problem.has_operator()).then(|| {
        let mut lengths = Vec::new();
        if let RealProblem::Regression(problem) = problem {
            let tall = if problem.is_dual() { problem.a.t() } else { problem.a };
            lengths.resize(tall.nrows(), 0.0_f64);
            tall.for_each_entry(|i, _, _| lengths[i] += 1.0);
        }
        let typical =
            lengths.iter().map(|length| length * length).sum::<f64>() / lengths.iter().sum::<f64>().max(1.0);
        (STEPS_OF_A_FACTOR.0 + STEPS_OF_A_FACTOR.1 * typical) as usize
    })
}
