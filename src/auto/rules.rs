//! The one place that chooses a direct method.
//!
//! The rules that apply to a problem are tried in order. The first whose factor refinement converges with, and
//! whose answer meets the tolerance, wins.

use crate::backend::Backend;
use crate::direct::{DenseSeries, is_small};
use crate::krylov::IterativeOptions;
use crate::penalty::Form;
use crate::problem::{MAX_PRIMAL_ORDER, RealProblem, Regression};

/// Below this order, the passes of refinement cost more than single precision saves.
const MIN_SINGLE_ORDER: usize = 1_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Algorithm {
    SmallCholesky,
    SingleCholesky,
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
        matches!(self, Self::Auto | Self::Only(Algorithm::Cholesky))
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
    let (a, is_dual, is_auto) = (problem.a(), request.is_dual(problem), request == Request::Auto);
    let regression = if let RealProblem::Regression(problem) = problem { Some(problem) } else { None };
    let is_ridge = |it: &&Regression<'_>| {
        it.weights.is_none() && it.prior.is_none() && matches!(it.penalty, Form::Identity)
    };
    let ridge = regression.filter(is_ridge).filter(|_| is_auto && is_used_once && a.plain().is_some());
    let is_large =
        |it: &Regression<'_>| it.backend == Backend::Faer && a.nrows().min(a.ncols()) >= MIN_SINGLE_ORDER;
    let is_sparse = a.is_sparse() && request.keeps_sparse();
    let is_dense = !is_sparse || (is_auto && problem.is_cheap_as_dense());
    let [is_squares, is_system] =
        [regression.is_some(), regression.is_none()].map(|is| is && is_auto && is_dense);
    let may_lack_root = regression.is_some_and(|it| matches!(it.penalty.unscaled(), Form::Quadratic(_)));
    let named = if let Request::Only(algorithm) = request { algorithm } else { Cholesky };

    let shortcuts = [
        (
            ridge.is_some() && is_small(a.stored_dim()),
            SmallCholesky,
            "scaling would cost more than the arithmetic",
        ),
        (ridge.is_some_and(is_large), SingleCholesky, "single precision halves the cubic cost"),
        (is_sparse, SparseCholesky, "the factor stays sparse"),
    ];
    let dense = [
        (is_squares || request == Request::Triangle, TrustedCholesky, "one pass forms the Gram matrix"),
        (is_squares, RankRevealingQr, "QR does not square the condition number"),
        (is_squares && may_lack_root, Cholesky, "an indefinite penalty has no root for QR"),
        (request == Request::Triangle, Qr, "QR does not square the condition number"),
        (is_system, Cholesky, "a positive definite matrix takes half the work of LU"),
        (is_system, Lu, "the matrix is indefinite or unsymmetric"),
        (is_system, Qr, "the entries grew in LU"),
        (is_dense && matches!(request, Request::Only(_)), named, "the caller named it"),
    ];
    // Only the primal form can scale a column, and one huge column makes the rows of A nearly parallel.
    let may_retry = is_dual && lambda > 0.0 && a.ncols() <= MAX_PRIMAL_ORDER;
    let first = shortcuts.into_iter().chain(dense).map(move |rule| (rule, is_dual));
    let rules = first.chain(dense.into_iter().filter(move |_| may_retry).map(|rule| (rule, false)));
    rules.filter(|rule| rule.0.0).map(|((_, algorithm, reason), is_dual)| Choice {
        algorithm,
        is_dual,
        reason,
    })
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
