//! Makes the factor for each step of a plan.

use std::sync::Arc;

use super::costs::{STEPS_AFTER_FAILURE, brief_steps, long_steps};
use super::driver::Driver;
use super::steps::{Algorithm, Request, Step, Usage};
use crate::direct::{
    Attempt, Factored, SmallProblem, cholesky, cholesky_qr, eigen_shift, in_single_precision, lu,
    pseudoinverse, qr, svd, wide, with_single_gram,
};
use crate::krylov::RefinedIteration;
use crate::prelude::*;
use crate::problem::{RealProblem, Regression, Targets};
use crate::solution::Method;
use crate::spectral::{DualModes, Gsvd};
use crate::system::NormalMatrix;

/// Fewer steps than this reach no tolerance.
const FEWEST_STEPS: usize = 8;

impl<'a> Driver<'a> {
    /// The steps that are planned for dense least squares under ‖x‖². A program that only calls `tikhonov_solve` links no
    /// others.
    pub(super) fn dense_ridge_factor(
        &self,
        Step { algorithm, is_dual }: Step,
        lambda: f64,
        usage: Usage,
        y: Option<&Targets<'_>>,
    ) -> Attempt<'a> {
        if algorithm == Algorithm::SmallCholesky {
            return Ok(Some(Factored::new(SmallProblem { problem: self.problem, lambda }, Method::Cholesky)));
        }
        let RealProblem::Regression(problem) = self.problem else { return Ok(None) };
        let normal = || NormalMatrix::new(self.form(problem, is_dual, None)?, lambda);
        match algorithm {
            Algorithm::SingleCholesky => Ok(in_single_precision(problem, lambda)),
            Algorithm::SingleGram => Ok(y.and_then(|y| with_single_gram(problem, y, lambda))),
            Algorithm::Pseudoinverse => {
                let uniform = NormalMatrix::uniform(self.form(problem, is_dual, None)?, lambda);
                Ok(uniform.ok().and_then(pseudoinverse::of_normal))
            }
            Algorithm::TrustedCholesky => cholesky::where_trusted(normal()?),
            Algorithm::CholeskyQr => cholesky_qr::of_normal(normal()?, usage.targets()),
            Algorithm::RankRevealingQr => qr::of_normal(normal()?, true),
            _ => Ok(None),
        }
    }

    pub(super) fn any_factor(
        &self,
        step: Step,
        lambda: f64,
        usage: Usage,
        y: Option<&Targets<'_>>,
    ) -> Attempt<'a> {
        let Step { algorithm, is_dual } = step;
        let pencil = &self.pencils[usize::from(is_dual)];
        let problem = match self.problem {
            RealProblem::Regression(problem) => problem,
            RealProblem::Shifted(system) => {
                return match algorithm {
                    Algorithm::SmallCholesky => self.dense_ridge_factor(step, lambda, usage, y),
                    Algorithm::Series(series) => series.of_shifted(system, lambda),
                    Algorithm::EigenShift => eigen_shift::of_shifted(system, lambda, pencil),
                    Algorithm::Svd => svd::of_shifted(system, lambda),
                    Algorithm::Qr => qr::of_shifted(system, lambda),
                    Algorithm::Lu | Algorithm::FilledLu => lu::of_shifted(system, lambda),
                    Algorithm::Cholesky => cholesky::of_shifted(system, lambda),
                    _ => self.sparse_factor(algorithm, is_dual, lambda, usage),
                };
            }
        };
        let normal = || NormalMatrix::new(self.form(problem, is_dual, None)?, lambda);
        match algorithm {
            Algorithm::BandedQr | Algorithm::ThinCholesky | Algorithm::SparseCholesky => {
                self.sparse_factor(algorithm, is_dual, lambda, usage)
            }
            Algorithm::BriefIteration | Algorithm::Iteration => {
                let Some(limit) = self.step_limit(algorithm, lambda, usage) else { return Ok(None) };
                let iteration = RefinedIteration::new(normal()?, limit, self.guess);
                Ok(iteration.map(|iteration| Factored::new(iteration, Method::ConjugateGradient)))
            }
            Algorithm::DualModes => Ok(self.dual_modes().filter(|_| lambda > 0.0).map(|modes| {
                Factored::new(wide::DualSolver { modes: Arc::clone(modes), lambda }, Method::EigenShift)
            })),
            Algorithm::WideModes => {
                let Some((modes, exponent)) = self.wide_modes(problem)? else { return Ok(None) };
                Ok(wide::by_modes(normal()?, modes, *exponent))
            }
            Algorithm::Cholesky => cholesky::of_normal(normal()?),
            Algorithm::Qr => qr::of_normal(normal()?, false),
            Algorithm::Lu => lu::of_normal(normal()?),
            Algorithm::Svd => svd::of_normal(normal()?, pencil),
            Algorithm::EigenShift => eigen_shift::of_normal(normal()?, pencil),
            Algorithm::Series(series) => series.of_design(self.form(problem, is_dual, None)?, lambda),
            _ => self.dense_ridge_factor(step, lambda, usage, y),
        }
    }

    pub fn dual_modes(&self) -> Option<&Arc<DualModes<'a>>> {
        let problem = *self.problem.regression()?;
        threads::cached(&self.dual_modes, || DualModes::new(problem).map(Arc::new)).as_ref()
    }

    fn wide_modes(&self, problem: Regression<'_>) -> Result<Option<&(Arc<Gsvd>, i32)>> {
        let make = || {
            let root = self.root()?;
            Ok(Gsvd::of_wide(&root, problem.penalty, problem.backend)?
                .map(|modes| (Arc::new(modes), root.exponent)))
        };
        threads::try_cached(&self.wide_modes, make).map(Option::as_ref)
    }

    /// The most steps of an iteration before the next method is tried. `None` if an iteration is not worth
    /// trying.
    pub(super) fn step_limit(&self, algorithm: Algorithm, lambda: f64, usage: Usage) -> Option<usize> {
        let targets = usage.targets();
        let brief = if self.problem.a().is_sparse() { brief_steps(&self.problem, targets) } else { 0 };
        let limit = match algorithm {
            _ if self.request == Request::Only(Algorithm::Iteration) => STEPS_AFTER_FAILURE,
            Algorithm::BriefIteration => brief,
            // What is too ill conditioned for a factor is so for an iteration.
            _ if self.has_thin_factor(lambda) || matches!(self.wide_modes.get(), Some(Some(_))) => 0,
            _ => Some(long_steps(&self.problem, self.fill(lambda), targets))
                .filter(|&long| long > brief || self.request.is_dual(&self.problem))?
                .max(brief),
        };
        (limit >= FEWEST_STEPS).then_some(limit)
    }
}
