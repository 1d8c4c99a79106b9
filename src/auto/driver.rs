//! Tries the chosen methods in turn, keeps what does not depend on λ, and holds answers to the tolerance.

use std::sync::{Arc, OnceLock};

use super::advice;
use super::rules::{Algorithm, Choice, Request, choose};
#[cfg(feature = "sparse")]
use crate::backend::{SparseOrdering, is_too_much_fill};
#[cfg(feature = "sparse")]
use crate::direct::sparse;
use crate::direct::{
    Attempt, Factored, PencilCache, SmallProblem, cholesky, eigen_shift, in_single_precision, lu, qr, svd,
};
use crate::equations::{Design, NormalMatrix, NormalRhs, residual_norm};
use crate::prelude::*;
use crate::problem::{Purpose, RealProblem, Regression, Targets};
use crate::refine::DirectSolution;
use crate::solution::{Answer, Method, Report};
use crate::spectral::Root;

/// The promise of `docs/accuracy.md`, in double and in single precision.
const TOLERANCES: [f64; 2] = [1e-12, 1e-6];

/// What [`Output::Remainder`] aims at: twice the digits of an answer.
pub(crate) const REMAINDER_TOLERANCE: f64 = 1e-24;
/// The multiply-adds, a few milliseconds, below which another pass over the data is not worth saving.
const CHEAP_PASS: f64 = 1e7;
/// The errors of its inverse at which a Gram matrix still serves the statistics: where QR is cheap, and elsewhere.
const GRAM_TOLERANCES: [f64; 2] = [1e-13, 1e-9];

/// The most columns that a row of a banded problem spans, which admits differences of any order. Rotations take
/// several times the work of Cholesky's method, and at a greater width that outweighs its ordering.
#[cfg(feature = "sparse")]
const MAX_BANDWIDTH: usize = 33;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Output {
    X,
    /// x, and what its rounding lost.
    Remainder,
    /// x and the norm of its residual, which costs a pass.
    Report,
}

pub(crate) fn tolerance(asked: Option<f64>, epsilon: f64) -> Result<f64> {
    check::tolerance(asked, epsilon, TOLERANCES)
}

/// A checked problem, for any λ and any right-hand sides.
pub(crate) struct Driver<'a> {
    pub problem: RealProblem<'a>,
    pub tolerance: f64,
    request: Request,
    #[cfg_attr(not(feature = "sparse"), expect(dead_code))]
    purpose: Purpose,
    /// For the primal and the dual form, made on first use. With the targets that the pass took along.
    designs: [OnceLock<(Arc<Design<'a>>, Option<NormalRhs>)>; 2],
    pencils: [PencilCache; 2],
    /// For λ ≠ 0, and for λ = 0.
    #[cfg(feature = "sparse")]
    orderings: [SparseOrdering; 2],
}

impl<'a> Driver<'a> {
    pub fn new(
        problem: RealProblem<'a>,
        request: Request,
        asked: Option<f64>,
        purpose: Purpose,
    ) -> Result<Self> {
        let tolerance = tolerance(asked, problem.a().epsilon())?;
        if !request.keeps_sparse() {
            problem.check_dense(purpose)?;
        }
        Ok(Self {
            problem,
            tolerance,
            request,
            purpose,
            designs: Default::default(),
            pencils: Default::default(),
            #[cfg(feature = "sparse")]
            orderings: [(); 2].map(|()| SparseOrdering::new(request == Request::ThinFactor)),
        })
    }

    /// The automatic choice, after the one pass over the data. Every solve must be for this `y`.
    pub fn for_targets(problem: RealProblem<'a>, y: &Targets<'_>, tolerance: Option<f64>) -> Result<Self> {
        let driver = Self::new(problem, Request::Auto, tolerance, Purpose::Other)?;
        driver.first_pass(Some(y))?;
        Ok(driver)
    }

    fn form(
        &self,
        problem: Regression<'a>,
        is_dual: bool,
        y: Option<&Targets<'_>>,
    ) -> Result<&Arc<Design<'a>>> {
        let make = || Design::new(problem, is_dual, y).map(|(design, rhs)| (Arc::new(design), rhs));
        Ok(&threads::try_cached(&self.designs[usize::from(is_dual)], make)?.0)
    }

    /// Makes the pass over A, unless that is done. It finds any NaN or ∞.
    pub fn first_pass(&self, y: Option<&Targets<'_>>) -> Result<()> {
        let RealProblem::Regression(problem) = self.problem else { return Ok(()) };
        self.form(problem, self.request.is_dual(&self.problem), y).map(drop)
    }

    /// For least squares, after the first pass.
    pub fn design(&self) -> &Design<'a> {
        let pass = self.designs[usize::from(self.request.is_dual(&self.problem))].get();
        &pass.expect("the first pass was made").0
    }

    /// That of the targets of the first pass. The dual form has none.
    pub fn rhs(&self) -> Option<&NormalRhs> {
        self.designs[0].get().and_then(|pass| pass.1.as_ref())
    }

    fn factor(&self, Choice { algorithm, is_dual, .. }: Choice, lambda: f64) -> Attempt<'a> {
        let pencil = &self.pencils[usize::from(is_dual)];
        #[cfg(feature = "sparse")]
        if algorithm == Algorithm::SparseCholesky {
            return self.sparse_factor(is_dual, lambda);
        }
        let problem = match self.problem {
            RealProblem::Regression(problem) => problem,
            RealProblem::Shifted(system) => {
                return match algorithm {
                    Algorithm::Series(series) => series.of_shifted(system, lambda),
                    Algorithm::EigenShift => eigen_shift::of_shifted(system, lambda, pencil),
                    Algorithm::Svd => svd::of_shifted(system, lambda),
                    Algorithm::Qr => qr::of_shifted(system, lambda),
                    Algorithm::Lu => lu::of_shifted(system, lambda),
                    _ => cholesky::of_shifted(system, lambda),
                };
            }
        };
        let normal = || NormalMatrix::new(self.form(problem, is_dual, None)?, lambda);
        match algorithm {
            Algorithm::SmallCholesky => {
                Ok(Some(Factored::new(SmallProblem(problem.a, lambda), Method::Cholesky)))
            }
            Algorithm::SingleCholesky => Ok(in_single_precision(problem, lambda)),
            #[cfg(feature = "sparse")]
            Algorithm::BandedQr => Ok(sparse::banded_qr(normal()?, MAX_BANDWIDTH)),
            #[cfg(not(feature = "sparse"))]
            Algorithm::BandedQr => Ok(None),
            Algorithm::TrustedCholesky => cholesky::where_trusted(normal()?),
            Algorithm::Cholesky | Algorithm::SparseCholesky => cholesky::of_normal(normal()?),
            Algorithm::Qr | Algorithm::RankRevealingQr => {
                qr::of_normal(normal()?, algorithm != Algorithm::Qr)
            }
            Algorithm::Lu => lu::of_normal(normal()?),
            Algorithm::Svd => svd::of_normal(normal()?, pencil),
            Algorithm::EigenShift => eigen_shift::of_normal(normal()?, pencil),
            Algorithm::Series(series) => series.of_design(self.form(problem, is_dual, None)?, lambda),
        }
    }

    #[cfg(feature = "sparse")]
    fn sparse_factor(&self, is_dual: bool, lambda: f64) -> Attempt<'a> {
        let ordering = &self.orderings[usize::from(lambda == 0.0)];
        let attempt = match self.problem {
            RealProblem::Regression(problem) => {
                sparse::cholesky(NormalMatrix::new(self.form(problem, is_dual, None)?, lambda)?, ordering)
            }
            RealProblem::Shifted(system) => sparse::of_shifted(system, lambda, ordering),
        };
        attempt.map_err(|error| {
            if is_too_much_fill(&error) { self.problem.advised(error, self.purpose) } else { error }
        })
    }

    /// What `job` makes of the first factor that it accepts. `once` holds the targets of a call that has no
    /// others. If none is accepted, the last method in the first form has the last word.
    pub fn first_success<R>(
        &self,
        lambda: f64,
        once: Option<&Targets<'_>>,
        job: impl Fn(Factored<'a>, Choice) -> Option<R>,
    ) -> Result<Option<R>> {
        let (mut failure, is_dual) = (None, self.request.is_dual(&self.problem));
        for choice in choose(&self.problem, self.request, lambda, once.is_some_and(|y| y.values.ncols() == 1))
        {
            if !matches!(choice.algorithm, Algorithm::SmallCholesky | Algorithm::SingleCholesky) {
                self.first_pass(once)?;
            }
            match self.factor(choice, lambda).map(|factored| job(factored?, choice)) {
                Ok(Some(result)) => return Ok(Some(result)),
                outcome if choice.is_dual == is_dual => failure = outcome.err(),
                _ => {}
            }
        }
        failure.map_or(Ok(None), Err)
    }

    /// `None` if it misses the tolerance. `rhs` is that of `y`, if it is known.
    pub fn answer(
        &self,
        factored: &Factored<'_>,
        lambda: f64,
        y: &Targets<'_>,
        rhs: Option<NormalRhs>,
        output: Output,
    ) -> Option<Answer> {
        let before_rounding = self.tolerance - y.values.epsilon() / 2.0;
        let aim = if output == Output::Remainder { REMAINDER_TOLERANCE } else { before_rounding };
        let DirectSolution { x, remainder, error, rounding, steps, rank } =
            factored.solver().solve(y, rhs, aim);
        (factored.is_truncated || error <= before_rounding).then(|| {
            let iterations = factored.terms.unwrap_or(steps);
            let mut report =
                Report { rank, iterations, ..Report::new(lambda, factored.method, error + rounding) };
            if output == Output::Report {
                report.residual_norm = residual_norm(&self.problem, x.view(), y, lambda);
            }
            let contraction = factored.normal().map_or(f64::INFINITY, |solver| solver.inverse.contraction);
            Answer { x, remainder, contraction, report, selection: None }
        })
    }

    /// For all the targets `y` of the first pass, or one `column` of them.
    pub fn solve(
        &self,
        y: &Targets<'_>,
        column: Option<usize>,
        lambda: f64,
        output: Output,
    ) -> Result<Answer> {
        let part = column.map(|k| y.column(k));
        self.solve_for(part.as_ref().unwrap_or(y), column, lambda, output, false)
    }

    pub fn solve_for(
        &self,
        y: &Targets<'_>,
        column: Option<usize>,
        lambda: f64,
        output: Output,
        is_only_call: bool,
    ) -> Result<Answer> {
        let rhs = || self.rhs().map(|rhs| column.map_or_else(|| rhs.clone(), |k| rhs.column(k)));
        let answer = self.first_success(lambda, is_only_call.then_some(y), |factored, _| {
            self.answer(&factored, lambda, y, rhs(), output)
        });
        self.or_advice(answer, lambda, Some(y))
    }

    fn succeeds(&self, lambda: f64, y: Option<&Targets<'_>>) -> bool {
        let job = |factored, _| {
            y.map_or(Some(()), |y| self.answer(&factored, lambda, y, None, Output::X).map(drop))
        };
        matches!(self.first_success(lambda, None, job), Ok(Some(())))
    }

    /// The result, or an error whose remedies were tried.
    pub fn or_advice<R>(
        &self,
        outcome: Result<Option<R>>,
        lambda: f64,
        y: Option<&Targets<'_>>,
    ) -> Result<R> {
        let works = |other| self.succeeds(other, y);
        outcome.map_err(|error| advice::with_tried_lambda(error, works))?.ok_or_else(|| {
            let automatic = || Self::new(self.problem, Request::Auto, Some(self.tolerance), Purpose::Other);
            let is_of_method =
                self.request != Request::Auto && automatic().is_ok_and(|auto| auto.succeeds(lambda, y));
            let subject = match &self.problem {
                RealProblem::Regression(_) => advice::Subject::of_design(self.design(), lambda),
                RealProblem::Shifted(system) => advice::Subject::of_system(system, lambda),
            };
            subject.refusal(lambda, self.tolerance, is_of_method, works)
        })
    }

    fn is_cheap(&self) -> bool {
        let a = self.problem.a();
        a.nrows() as f64 * (a.ncols() as f64).powi(2) < CHEAP_PASS
    }

    /// Whether the statistics of the fit that gave `answer` may need more digits than its root has.
    pub fn may_need_basis(&self, answer: &Answer) -> bool {
        !answer.is_well_conditioned() || self.design().is_graded(answer.report.lambda)
    }

    /// The root of the data, for statistics.
    pub fn root(&self) -> Result<Root> {
        self.design().root(GRAM_TOLERANCES[usize::from(!self.is_cheap())])
    }

    pub fn residual_norms(&self, x: ArrayView2<'_, f64>, y: &Targets<'_>) -> Array1<f64> {
        self.design().residual_norms(x, y, self.rhs().filter(|_| !self.is_cheap()))
    }
}
