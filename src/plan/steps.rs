//! The methods for a stored problem, and the plan of which to try.
//!
//! `applies` holds the hard limits of each method, and `is_worthwhile` says whether it is worth its cost. The
//! driver uses the first step whose factor makes refinement converge, and whose answer meets the tolerance.

use super::costs::{dense_work, is_quick_to_factor};
use crate::backend::Backend;
use crate::direct::DenseSeries;
use crate::direct::banded::MAX_DENSE_ROWS;
use crate::penalty::Form;
use crate::prelude::*;
use crate::problem::{MAX_PRIMAL_ORDER, Purpose, RealProblem, Regression};
use crate::system::SmallShape;

/// Below this order, the passes of refinement cost more than single precision saves.
const MIN_SINGLE_ORDER: usize = 1_000;
/// The test of its conditioning looks at an eighth of the columns, and needs 16 of them.
const SAMPLED_SINGLE_ORDER: usize = 128;

/// Fewer rows for each column would not repay the test on a sample.
const MIN_SINGLE_TALLNESS: usize = 16;
/// Neither would fewer multiply-adds.
const MIN_SINGLE_WORK: f64 = 5e7;

/// The multiply-adds, about a millisecond, below which QR decides the rank as quickly.
const MIN_PSEUDOINVERSE_WORK: f64 = 1e6;

/// Below this order, reflections cost no more than the second pass and its check.
const MIN_CORRECTED_ORDER: usize = 48;

/// A banded factor with dense rows solves for one target at a time. The generalised SVD takes more by matrix products.
const MAX_BANDED_TARGETS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Algorithm {
    /// Cholesky's method without scaling, which would cost more than the solve.
    SmallCholesky,
    /// The Gram matrix in single precision, which halves the pass over a tall A.
    SingleGram,
    /// The Gram matrix and its factor in single precision, which halves the cubic cost.
    SingleCholesky,
    /// QR of a banded matrix, which takes linear time and does not square the condition number.
    BandedQr,
    /// The eigenvalues of the Gram matrix of the rows, beside a few free columns.
    DualModes,
    /// The generalised SVD of a wide matrix and a diagonal or banded penalty, which needs no matrix of order n.
    WideModes,
    /// A Krylov method, for as long as it would take to form and order a sparse matrix.
    BriefIteration,
    /// Sparse factors, if they are not much larger than A.
    ThinCholesky,
    ThinLu,
    /// A Krylov method, for as long as a factor would take.
    Iteration,
    SparseCholesky,
    /// Multifrontal LU, on the pattern of A + Aᵀ.
    FrontalLu,
    /// Sparse LU with pivots from any row.
    SparseLu,
    /// Dense LU of a sparse matrix. It is tried only if the sparse factors would be too large.
    FilledLu,
    /// Cholesky's method, only where rounding analysis shows that refinement converges. Elsewhere QR costs less
    /// than slow refinement.
    TrustedCholesky,
    /// Cholesky's method with pivoting, for a Gram matrix that is clearly singular.
    Pseudoinverse,
    /// As `TrustedCholesky`, and otherwise a second pass over the data corrects that factor.
    CholeskyQr,
    /// QR, which does not square the condition number. At λ = 0 it also decides the rank.
    RankRevealingQr,
    Cholesky,
    Lu,
    Qr,
    Svd,
    EigenShift,
    Series(DenseSeries),
}

use Algorithm::*;

/// The methods that are cheap where they apply, by rising cost.
pub(super) const SPECIAL: [Algorithm; 10] = [
    SmallCholesky,
    SingleGram,
    SingleCholesky,
    BandedQr,
    DualModes,
    WideModes,
    BriefIteration,
    ThinCholesky,
    ThinLu,
    Iteration,
];
/// The sparse factors that may fill in, which come next.
pub(super) const FILLING: [Algorithm; 4] = [SparseCholesky, FrontalLu, SparseLu, FilledLu];
/// The dense factors, which come last.
pub(super) const DENSE: [Algorithm; 7] =
    [TrustedCholesky, Pseudoinverse, CholeskyQr, RankRevealingQr, Cholesky, Lu, Qr];

/// What the caller asked for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Request {
    Auto,
    /// A dense triangular factor of the primal form.
    Triangle,
    /// A banded factor of the primal form.
    Band,
    /// A sparse factor that is not much larger than A, or costs no more than the slow iteration that it replaces.
    ThinFactor,
    /// Cholesky's method in the dual form, whose Gram matrix is at hand.
    Dual,
    /// A dense triangular factor of the dual form.
    DualTriangle,
    /// This method, or its sparse kind for a sparse problem.
    Only(Algorithm),
}

/// What a factor will be used for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Usage {
    /// One right-hand side, and no other λ.
    Once,
    /// Solves for this many right-hand sides.
    Solve(usize),
    /// Any number of solves, or something else.
    Kept,
}

impl Usage {
    pub(super) fn targets(self) -> usize {
        if let Self::Solve(targets) = self { targets } else { 1 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Step {
    pub algorithm: Algorithm,
    /// Whether it works with AAᵀ.
    pub is_dual: bool,
}

/// All that a plan depends on.
pub(super) struct Job<'j> {
    pub problem: RealProblem<'j>,
    /// False if a sparse shifted system was found to be unsymmetric.
    pub may_be_symmetric: bool,
    pub lambda: f64,
    pub usage: Usage,
}

impl Request {
    /// Whether a sparse matrix is factored as such.
    pub fn keeps_sparse(self, problem: &RealProblem<'_>) -> bool {
        match self {
            Self::Auto | Self::Band | Self::ThinFactor | Self::Only(Cholesky) => true,
            Self::Only(Lu) => matches!(problem, RealProblem::Shifted(_)),
            Self::Only(algorithm) => SPECIAL.contains(&algorithm) || FILLING.contains(&algorithm),
            Self::Triangle | Self::Dual | Self::DualTriangle => false,
        }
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
        match self {
            Self::Dual | Self::DualTriangle => true,
            Self::Triangle | Self::Band => false,
            _ => problem.is_dual(),
        }
    }
}

/// The number of columns from which halving the cost of the Gram matrix repays the residuals that then follow: one
/// for data in single precision, and two in double. A complex matrix has three times the products for twice the bytes.
fn min_single_gram_columns(a: Matrix<'_>) -> usize {
    let is_real = a.parts() == 1;
    match a.epsilon() == f64::EPSILON {
        true if is_real => 256,
        true => 96,
        false if is_real => 48,
        false => 32,
    }
}

/// Whether the rows of a dense A can be the long rows of a banded factor.
pub(super) fn has_few_dense_rows(problem: &Regression<'_>, lambda: f64) -> bool {
    let a = problem.a;
    a.is_dense()
        && a.nrows() < a.ncols()
        && a.nrows() <= MAX_DENSE_ROWS
        && lambda > 0.0
        && problem.penalty.is_sparse()
}

impl Algorithm {
    /// Whether the method can solve such a problem, however slowly.
    pub(super) fn applies(self, job: &Job<'_>) -> bool {
        if self == SmallCholesky {
            return job.usage == Usage::Once && SmallShape::of(&job.problem).is_some();
        }
        let a = job.problem.a();
        let may_iterate = job.usage != Usage::Kept;
        let problem = match job.problem {
            RealProblem::Regression(problem) => problem,
            RealProblem::Shifted(_) => {
                let is_sparse = a.is_sparse() && a.nrows() > 0;
                return match self {
                    BriefIteration | Iteration => is_sparse && may_iterate,
                    ThinCholesky | SparseCholesky => a.is_sparse() && job.may_be_symmetric,
                    ThinLu => is_sparse && !job.may_be_symmetric,
                    FrontalLu | SparseLu => is_sparse,
                    FilledLu => is_sparse && job.problem.check_dense(Purpose::Other).is_ok(),
                    _ => matches!(self, Cholesky | Lu | Qr | Svd | EigenShift | Series(_)),
                };
            }
        };
        let Regression { penalty, weights, prior, backend, .. } = problem;
        let has_least_norm = matches!(penalty, Form::Identity) && prior.is_none();
        let is_one_ridge_solve =
            has_least_norm && weights.is_none() && job.usage == Usage::Once && a.plain().is_some();
        let is_wide = a.is_dense() && a.nrows() < a.ncols() && !problem.is_dual() && penalty.is_sparse();
        match self {
            SingleGram => is_one_ridge_solve && a.nrows() >= a.ncols() && a.has_normal_residual(),
            SingleCholesky => {
                is_one_ridge_solve && backend == Backend::Faer && job.problem.order() >= SAMPLED_SINGLE_ORDER
            }
            BandedQr => {
                !penalty.has_quadratic() && (a.is_sparse() || has_few_dense_rows(&problem, job.lambda))
            }
            DualModes => is_wide && penalty.is_diagonal() && may_iterate,
            WideModes => is_wide && job.lambda > 0.0,
            BriefIteration | Iteration => may_iterate,
            ThinCholesky | SparseCholesky => a.is_sparse(),
            SmallCholesky | ThinLu | FrontalLu | SparseLu | FilledLu => false,
            Pseudoinverse => job.lambda == 0.0 && has_least_norm && !(problem.is_dual() && weights.is_some()),
            // A factor that is kept may serve statistics, which refine nothing.
            CholeskyQr => a.is_dense() && !penalty.has_quadratic() && job.usage != Usage::Kept,
            TrustedCholesky | RankRevealingQr | Cholesky | Lu | Qr | Svd | EigenShift | Series(_) => true,
        }
    }

    fn is_planned(self, job: &Job<'_>) -> bool {
        self.applies(job) && self.is_worthwhile(job)
    }

    /// For a method that applies: whether it is expected to save time over those after it, or to reach further than those before.
    fn is_worthwhile(self, job: &Job<'_>) -> bool {
        let problem = &job.problem;
        let a = problem.a();
        let penalty = problem.regression().map(|problem| problem.penalty);
        let is_wide_and_coupled =
            || problem.is_wide() && penalty.is_some_and(|penalty| !penalty.is_diagonal());
        let is_slow_sparse = || a.is_sparse() && !is_quick_to_factor(problem);
        let is_affordable = match a.is_sparse() {
            true => problem.is_cheap_as_dense(),
            false => !problem.is_wide() || problem.check_dense(Purpose::Other).is_ok(),
        };
        match self {
            BandedQr => a.is_sparse() || (is_wide_and_coupled() && job.usage.targets() <= MAX_BANDED_TARGETS),
            SmallCholesky | SparseCholesky | FrontalLu | SparseLu | FilledLu => true,
            SingleGram => {
                let (m, n) = a.stored_dim();
                let least = min_single_gram_columns(a);
                (least..MIN_SINGLE_ORDER).contains(&n)
                    && m / n >= MIN_SINGLE_TALLNESS
                    && dense_work(problem) >= MIN_SINGLE_WORK
            }
            SingleCholesky => problem.order() >= MIN_SINGLE_ORDER,
            DualModes | WideModes => problem.is_wide(),
            BriefIteration => is_slow_sparse(),
            ThinCholesky | ThinLu => is_slow_sparse() && job.usage != Usage::Kept,
            Iteration => is_slow_sparse() || (job.lambda > 0.0 && is_wide_and_coupled()),
            TrustedCholesky => {
                is_affordable && (Pseudoinverse.is_planned(job) || !CholeskyQr.is_planned(job))
            }
            CholeskyQr => is_affordable && problem.order() >= MIN_CORRECTED_ORDER,
            RankRevealingQr => is_affordable,
            Pseudoinverse => is_affordable && dense_work(problem) >= MIN_PSEUDOINVERSE_WORK,
            // An indefinite penalty has no root for QR.
            Cholesky => is_affordable && penalty.map_or(a.is_dense(), |penalty| penalty.has_quadratic()),
            // In LU the entries can grow, and in QR they cannot.
            Lu | Qr => is_affordable && penalty.is_none(),
            Svd | EigenShift | Series(_) => false,
        }
    }
}

/// The steps to try, in order.
pub(super) fn plan(job: &Job<'_>, request: Request) -> Vec<Step> {
    let problem = &job.problem;
    let is_sparse = problem.a().is_sparse() && request.keeps_sparse(problem);
    let [special, filling, dense]: [&[Algorithm]; 3] = match &request {
        Request::Auto => [&SPECIAL, &FILLING, &DENSE],
        Request::Triangle => [&[], &[], &[TrustedCholesky, Qr]],
        Request::DualTriangle => [&[TrustedCholesky, Qr], &[], &[]],
        Request::Band => [&[BandedQr], &[], &[]],
        Request::ThinFactor => [&[BandedQr, ThinCholesky], &[], &[]],
        Request::Dual => [&[Cholesky], &[], &[]],
        Request::Only(Cholesky) if is_sparse => [&[], &[SparseCholesky], &[]],
        Request::Only(Lu) if is_sparse && problem.a().nrows() > 0 => {
            [&[], &[FrontalLu, SparseLu, FilledLu], &[]]
        }
        Request::Only(algorithm) if is_sparse => [std::slice::from_ref(algorithm), &[], &[]],
        Request::Only(algorithm) => [&[], &[], std::slice::from_ref(algorithm)],
    };
    // Only the primal form can scale a column, and one huge column makes the rows of A nearly parallel.
    let is_dual = request.is_dual(problem);
    let has_primal = is_dual && job.lambda > 0.0;
    let primal_iteration: &[Algorithm] =
        if has_primal && request == Request::Auto { &[Iteration] } else { &[] };
    let primal_dense = if has_primal && problem.a().ncols() <= MAX_PRIMAL_ORDER { dense } else { &[] };
    [
        (special, is_dual),
        (primal_iteration, false),
        (filling, is_dual),
        (dense, is_dual),
        (primal_dense, false),
    ]
    .into_iter()
    .flat_map(|(algorithms, is_dual)| algorithms.iter().map(move |&algorithm| Step { algorithm, is_dual }))
    .filter(|step| {
        if request == Request::Auto { step.algorithm.is_planned(job) } else { step.algorithm.applies(job) }
    })
    .collect()
}
