//! Tries the chosen methods in turn, keeps what does not depend on λ, and holds answers to the tolerance.

use std::sync::{Arc, OnceLock};

use super::advice;
use super::costs::is_slow_to_factor;
use super::steps::{Algorithm, Job, Request, Step, Usage, plan};
use crate::backend::SparseOrdering;
use crate::direct::{Attempt, Factored, PencilCache};
use crate::krylov::Guess;
use crate::prelude::*;
use crate::problem::{Purpose, RealProblem, Regression, Targets};
use crate::refine::DirectSolution;
use crate::solution::{Answer, Report};
use crate::spectral::{DualModes, Gsvd, Root};
use crate::system::{Design, FirstPass, NormalRhs, Product, residual_norm};

/// The relative error that the default solver promises in double precision.
const DOUBLE_TOLERANCE: f64 = 1e-12;
/// The relative error that it promises in single precision.
const SINGLE_TOLERANCE: f64 = 1e-6;

/// The relative error that [`Output::Remainder`] aims at, which has twice the digits of an answer.
pub(crate) const REMAINDER_TOLERANCE: f64 = 1e-24;
/// An iteration is tried at no λ that is more than 2 to this power below the balanced one, where it would be slow.
const QUICK_BELOW_BALANCE: f64 = 6.0;
/// The multiply-adds, a few milliseconds, below which another pass over the data is not worth saving.
const CHEAP_PASS: f64 = 1e7;
/// A Gram matrix serves the statistics if the relative error of its inverse is below this.
const GRAM_TOLERANCE: f64 = 1e-9;
/// The stricter tolerance that applies where QR is cheap.
const STRICT_GRAM_TOLERANCE: f64 = 1e-13;

/// Makes the factor of a step, at a λ and for a usage. The targets are those of a call that has no others.
type FactorMaker<'a> = fn(&Driver<'a>, Step, f64, Usage, Option<&Targets<'_>>) -> Attempt<'a>;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Output {
    X,
    /// x, and the remainder that was lost in rounding it.
    Remainder,
    /// x and the norm of its residual, which costs a pass.
    Report,
}

pub(crate) fn tolerance(asked: Option<f64>, epsilon: f64) -> Result<f64> {
    check::tolerance(asked, epsilon, [DOUBLE_TOLERANCE, SINGLE_TOLERANCE])
}

/// A checked problem, for any λ and any right-hand sides.
pub(crate) struct Driver<'a> {
    pub problem: RealProblem<'a>,
    pub tolerance: f64,
    /// Where an iteration starts, for one target and one solve at a time.
    pub guess: Option<&'a Guess>,
    pub request: Request,
    pub purpose: Purpose,
    make_factor: FactorMaker<'a>,
    /// The designs of the primal and the dual form, made on first use, each with any right-hand sides that its
    /// pass formed.
    pub(super) designs: [OnceLock<(Arc<Design<'a>>, Option<NormalRhs>)>; 2],
    pub pencils: [PencilCache; 2],
    pub dual_modes: OnceLock<Option<Arc<DualModes<'a>>>>,
    /// The generalised SVD of a wide problem, and the exponent by which its data was scaled.
    pub wide_modes: OnceLock<Option<(Arc<Gsvd>, i32)>>,
    /// False if a sparse shifted system has failed a quick test of symmetry.
    may_be_symmetric: bool,
    /// The sparse orderings for λ ≠ 0 and for λ = 0, whose patterns differ.
    pub orderings: [SparseOrdering; 2],
}

impl<'a> Driver<'a> {
    pub fn new(
        problem: RealProblem<'a>,
        request: Request,
        asked: Option<f64>,
        purpose: Purpose,
    ) -> Result<Self> {
        let mut driver = Self::with_factors(Self::any_factor, problem, request, asked, purpose)?;
        // The test is made here so that the products it needs are not linked into `tikhonov_solve`.
        if let RealProblem::Shifted(system) = problem
            && system.a.is_sparse()
        {
            let is_symmetric = |matrix| Product::new("a", matrix).check_pairing(Some("")).is_ok();
            driver.may_be_symmetric = is_symmetric(system.a) && system.l.is_none_or(is_symmetric);
        }
        Ok(driver)
    }

    pub(super) fn with_factors(
        make_factor: FactorMaker<'a>,
        problem: RealProblem<'a>,
        request: Request,
        asked: Option<f64>,
        purpose: Purpose,
    ) -> Result<Self> {
        let tolerance = tolerance(asked, problem.a().epsilon())?;
        if !request.keeps_sparse(&problem) {
            problem.check_dense(purpose)?;
        }
        Ok(Self {
            problem,
            tolerance,
            request,
            purpose,
            make_factor,
            designs: Default::default(),
            pencils: Default::default(),
            orderings: Default::default(),
            guess: None,
            may_be_symmetric: true,
            dual_modes: OnceLock::new(),
            wide_modes: OnceLock::new(),
        })
    }

    /// A driver for the automatic choice that has made its pass over the data. Every solve must be for this
    /// `y`.
    pub fn for_targets(problem: RealProblem<'a>, y: &Targets<'_>, tolerance: Option<f64>) -> Result<Self> {
        let driver = Self::new(problem, Request::Auto, tolerance, Purpose::Other)?;
        driver.first_pass(Some(y))?;
        Ok(driver)
    }

    /// Cholesky's method in the dual form, as for [`Design::of_kernel`].
    pub fn of_kernel(problem: Regression<'a>, kernel: Array2<f64>, tolerance: Option<f64>) -> Option<Self> {
        let driver = Self::new(problem.real(), Request::Dual, tolerance, Purpose::Other).ok()?;
        let design = Arc::new(Design::of_kernel(problem, kernel)?);
        threads::cached(&driver.designs[1], || (design, None));
        Some(driver)
    }

    pub fn form(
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

    /// Takes over a `pass` that was made for `y`, in place of the first.
    pub fn adopt(&self, y: &Targets<'_>, pass: &FirstPass) -> Result<()> {
        let RealProblem::Regression(problem) = self.problem else { return Ok(()) };
        let make = || Design::after(problem, y, pass.clone()).map(|(design, rhs)| (Arc::new(design), rhs));
        threads::try_cached(&self.designs[0], make).map(drop)
    }

    /// The design of a least-squares problem. The first pass must have been made.
    pub fn design(&self) -> &Design<'a> {
        let pass = self.designs[usize::from(self.request.is_dual(&self.problem))].get();
        &pass.expect("the first pass was made").0
    }

    /// The right-hand sides for the targets of the first pass. The dual form has none.
    pub fn rhs(&self) -> Option<&NormalRhs> {
        self.designs[0].get().and_then(|pass| pass.1.as_ref())
    }

    pub(super) fn job(&self, lambda: f64, usage: Usage) -> Job<'a> {
        // Cholesky's method runs even on an unsymmetric matrix, so that its error can name the entry.
        let may_be_symmetric = self.may_be_symmetric || self.request == Request::Only(Algorithm::Cholesky);
        Job { problem: self.problem, may_be_symmetric, lambda, usage }
    }

    /// Returns the first result that `accept` gives for a factor. Otherwise returns the last error of the
    /// preferred formulation, if that ended with one.
    pub fn first_success<R>(
        &self,
        lambda: f64,
        accept: impl Fn(Factored<'a>, Step) -> Option<R>,
    ) -> Result<Option<R>> {
        self.first_success_for(lambda, Usage::Kept, None, accept)
    }

    /// As [`first_success`](Self::first_success), for any `usage`. `y` holds the targets if the driver will see
    /// no others.
    pub(super) fn first_success_for<R>(
        &self,
        lambda: f64,
        usage: Usage,
        y: Option<&Targets<'_>>,
        mut accept: impl FnMut(Factored<'a>, Step) -> Option<R>,
    ) -> Result<Option<R>> {
        let mut result = None;
        self.try_steps(lambda, usage, y, &mut |factored, step| {
            result = accept(factored, step);
            result.is_some()
        })?;
        Ok(result)
    }

    /// Offers the factor of each planned step to `accept`, until that returns true. It is not generic, so it is
    /// compiled once.
    fn try_steps(
        &self,
        lambda: f64,
        usage: Usage,
        y: Option<&Targets<'_>>,
        accept: &mut dyn FnMut(Factored<'a>, Step) -> bool,
    ) -> Result<()> {
        let steps = plan(&self.job(lambda, usage), self.request);
        let mut failure = None;
        for &step in &steps {
            use Algorithm::*;
            if !matches!(step.algorithm, SmallCholesky | SingleCholesky | SingleGram | DualModes) {
                self.first_pass(y)?;
            }
            let was_thin =
                |thin| steps.iter().any(|step| step.algorithm == thin) && self.has_thin_factor(lambda);
            let is_needless = match step.algorithm {
                BandedQr => matches!(self.wide_modes.get(), Some(Some((modes, _))) if !modes.is_provisional),
                SparseCholesky => was_thin(ThinCholesky),
                FrontalLu => was_thin(ThinLu),
                FilledLu => !failure.as_ref().is_some_and(|error: &Error| error.is(Cause::TooMuchFill)),
                _ => false,
            };
            if is_needless {
                continue;
            }
            match (self.make_factor)(self, step, lambda, usage, y)
                .map(|factored| factored.is_some_and(|factored| accept(factored, step)))
            {
                Ok(true) => return Ok(()),
                outcome if step.is_dual == self.request.is_dual(&self.problem) => failure = outcome.err(),
                _ => {}
            }
        }
        failure.map_or(Ok(()), Err)
    }

    /// Solves for any `y` with the factor that was `kept` from the last solve at this λ. If there is none, or
    /// it misses the tolerance, the first factor that succeeds replaces it. `rhs` is the right-hand side for
    /// `y`, if it is known.
    pub fn solve_again(
        &self,
        kept: &mut Option<Factored<'a>>,
        y: &Targets<'_>,
        rhs: Option<&NormalRhs>,
        lambda: f64,
        output: Output,
    ) -> Result<Answer> {
        let answer = |factored: &Factored<'a>| self.answer(factored, lambda, y, rhs.cloned(), output);
        if let Some(answer) = kept.as_ref().and_then(answer) {
            return Ok(answer);
        }
        let outcome = self.first_success_for(lambda, Usage::Solve(y.values.ncols()), None, |factored, _| {
            answer(&factored).inspect(|_| *kept = Some(factored))
        });
        self.or_limit(outcome, y, lambda, output)
    }

    /// Solves with one factor. `None` if that misses the tolerance. `rhs` is the right-hand side for `y`, if it
    /// is known.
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
        let mut solution = factored.solver().solve(y, rhs.or_else(|| factored.rhs.clone()), aim);
        if solution.error <= before_rounding && !factored.is_truncated {
            solution = self.with_accurate_fit(factored, y, solution)?;
        }
        let DirectSolution { x, remainder, error, rounding, steps, rank } = solution;
        (factored.is_truncated || error <= before_rounding).then(|| {
            let iterations = factored.terms.unwrap_or(steps);
            let mut report =
                Report { rank, iterations, ..Report::new(lambda, factored.method, error + rounding) };
            if output == Output::Report {
                report.residual_norm = residual_norm(&self.problem, x.view(), y, lambda);
            }
            let analysed = factored.normal().filter(|solver| !solver.is_measured);
            let contraction = analysed.map_or(f64::INFINITY, |solver| solver.inverse.contraction);
            Answer { x, remainder, extended_error: error, contraction, report, selection: None }
        })
    }

    /// Solves for all the targets `y` of the first pass, or for one `column` of them.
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
        let count = y.values.ncols();
        let usage = if is_only_call && count == 1 { Usage::Once } else { Usage::Solve(count) };
        let rhs = || self.rhs().map(|rhs| column.map_or_else(|| rhs.clone(), |k| rhs.column(k)));
        let answer = self.first_success_for(lambda, usage, is_only_call.then_some(y), |factored, _| {
            self.answer(&factored, lambda, y, rhs(), output)
        });
        self.or_limit(answer, y, lambda, output)
    }

    /// Returns the `answer` if there is one. Otherwise, at λ = 0, it tries the limit of the answers at small λ,
    /// and failing that returns an error with advice.
    fn or_limit(
        &self,
        answer: Result<Option<Answer>>,
        y: &Targets<'_>,
        lambda: f64,
        output: Output,
    ) -> Result<Answer> {
        match answer {
            Ok(Some(answer)) => Ok(answer),
            failure => {
                let limit = (lambda == 0.0).then(|| self.extrapolated(y, output)).flatten();
                limit.ok_or_else(|| self.refusal(failure.err(), lambda, Some(y)))
            }
        }
    }

    /// Solves for any `y`. A failure gives `None`, and no search for a remedy is made.
    pub fn attempt(&self, y: &Targets<'_>, lambda: f64, output: Output) -> Option<Answer> {
        let job = |factored, _| self.answer(&factored, lambda, y, None, output);
        self.first_success_for(lambda, Usage::Solve(y.values.ncols()), None, job).ok()?
    }

    /// Whether some step solves for `y` at `lambda`, or without `y` gives a factor.
    pub fn succeeds(&self, lambda: f64, y: Option<&Targets<'_>>) -> bool {
        match y {
            Some(y) => self.attempt(y, lambda, Output::X).is_some(),
            None => matches!(self.first_success(lambda, |_, _| Some(())), Ok(Some(()))),
        }
    }

    /// The entries of the sparse factor at `lambda`, if it has been analysed.
    pub fn fill(&self, lambda: f64) -> Option<usize> {
        self.ordering(lambda).fill()
    }

    /// Returns a driver that only iterates, if factors like the one that failed at `lambda` are too slow to try
    /// at other λ.
    pub fn quicker(&self, lambda: f64) -> Option<Self> {
        let is_sparse = self.problem.a().is_sparse();
        let is_slow =
            self.request == Request::Auto && is_sparse && is_slow_to_factor(&self.problem, self.fill(lambda));
        is_slow.then(|| self.with_request(Request::Only(Algorithm::Iteration)))?
    }

    fn with_request(&self, request: Request) -> Option<Self> {
        let driver =
            Self::with_factors(self.make_factor, self.problem, request, Some(self.tolerance), Purpose::Other);
        Some(Self { may_be_symmetric: self.may_be_symmetric, ..driver.ok()? })
    }

    /// The error to report after every step has failed, the last with `failure`. Any λ that it suggests was tried.
    pub(super) fn refusal(&self, failure: Option<Error>, lambda: f64, y: Option<&Targets<'_>>) -> Error {
        let quicker = y.and_then(|_| self.quicker(lambda));
        let works = |other: f64| match (&quicker, &self.problem) {
            (Some(quicker), RealProblem::Regression(_)) => {
                other.log2() >= self.design().balanced_log_lambda() - QUICK_BELOW_BALANCE
                    && quicker.succeeds(other, y)
            }
            _ => quicker.as_ref().unwrap_or(self).succeeds(other, y),
        };
        let subject = || match &self.problem {
            RealProblem::Regression(_) => advice::Subject::of_design(self.design(), lambda),
            RealProblem::Shifted(system) => advice::Subject::of_system(system, lambda),
        };
        match failure {
            Some(error) if quicker.is_some() && error.is(Cause::TooMuchFill) => {
                subject().or_larger_lambda(error, &works)
            }
            Some(error) => advice::with_tried_lambda(error, &works),
            None => {
                let auto_succeeds = self.request != Request::Auto
                    && self.with_request(Request::Auto).is_some_and(|auto| auto.succeeds(lambda, y));
                subject().refusal(lambda, self.tolerance, auto_succeeds, &works)
            }
        }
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
        self.first_pass(None)?;
        self.design().root(if self.is_cheap() { STRICT_GRAM_TOLERANCE } else { GRAM_TOLERANCE })
    }

    /// The diagonal of the hat matrix, with the intercept's part, if a factor of the primal form gives it to `tolerance`.
    /// That saves the SVD.
    pub fn leverages(&self, lambda: f64, tolerance: f64) -> Option<Array1<f64>> {
        let accept = |factored: Factored<'_>, _| {
            factored.normal().filter(|solver| !solver.normal.design.dual)?.leverages(tolerance)
        };
        let of_columns = Array1::from(self.first_success(lambda, accept).ok()??);
        let roots = Array1::from(self.design().weight_roots());
        let of_intercept = (&roots / norm(&roots)).pow2() * f64::from(self.problem.a().means().is_some());
        Some((of_columns + of_intercept).mapv_into(|leverage| leverage.min(1.0)))
    }

    pub fn residual_norms(&self, x: ArrayView2<'_, f64>, y: &Targets<'_>) -> Array1<f64> {
        self.design().residual_norms(x, y, self.rhs().filter(|_| !self.is_cheap()))
    }
}
