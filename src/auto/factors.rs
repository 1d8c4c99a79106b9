//! From a choice to its factor.

use std::sync::Arc;

#[cfg(feature = "sparse")]
use super::costs::{MAX_FILL, thin_fill};
use super::costs::{STEPS_AFTER_FAILURE, brief_steps, long_steps};
use super::driver::Driver;
use super::rules::{Algorithm, Choice, Request, Use};
#[cfg(feature = "sparse")]
use crate::direct::sparse;
use crate::direct::{
    Attempt, Factored, SmallProblem, cholesky, eigen_shift, in_single_precision, lu, pseudoinverse, qr, svd,
    wide, with_single_gram,
};
use crate::equations::NormalMatrix;
use crate::krylov::RefinedIteration;
use crate::prelude::*;
use crate::problem::{RealProblem, Regression, Targets};
use crate::solution::Method;
use crate::spectral::{DualModes, Gsvd};

/// The most columns that a row of a banded problem spans, which admits differences of any order. Rotations take
/// several times the work of Cholesky's method, and at a greater width that outweighs its ordering.
#[cfg(feature = "sparse")]
const MAX_BANDWIDTH: usize = 33;
/// Fewer steps than this reach no tolerance.
const FEWEST_STEPS: usize = 8;

impl<'a> Driver<'a> {
    pub(super) fn factor(
        &self,
        Choice { algorithm, is_dual, .. }: Choice,
        lambda: f64,
        (usage, y): (Use, Option<&Targets<'_>>),
    ) -> Attempt<'a> {
        let pencil = &self.pencils[usize::from(is_dual)];
        #[cfg(feature = "sparse")]
        if matches!(algorithm, Algorithm::ThinCholesky | Algorithm::SparseCholesky) {
            return self.sparse_factor(algorithm == Algorithm::ThinCholesky, is_dual, lambda, usage);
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
            Algorithm::SingleGram => Ok(y.and_then(|y| with_single_gram(problem, y, lambda))),
            #[cfg(feature = "sparse")]
            Algorithm::BandedQr if self.form(problem, is_dual, None)?.tall.may_be_banded(MAX_BANDWIDTH) => {
                Ok(sparse::banded_qr(normal()?, MAX_BANDWIDTH))
            }
            Algorithm::BandedQr => Ok(None),
            Algorithm::BriefIteration | Algorithm::Iteration => {
                let Some(limit) = self.step_limit(algorithm, lambda, usage) else { return Ok(None) };
                let iteration = RefinedIteration::new(normal()?, limit, self.guess);
                Ok(iteration.map(|iteration| Factored::new(iteration, Method::ConjugateGradient)))
            }
            Algorithm::DualModes => Ok(self
                .dual_modes()
                .filter(|_| lambda > 0.0)
                .map(|modes| wide::by_dual_modes(Arc::clone(modes), lambda))),
            Algorithm::WideModes => {
                let Some(modes) = self.wide_modes(problem)? else { return Ok(None) };
                Ok(wide::by_modes(normal()?, modes))
            }
            Algorithm::Pseudoinverse => {
                let uniform = NormalMatrix::uniform(self.form(problem, is_dual, None)?, lambda);
                Ok(uniform.ok().and_then(pseudoinverse::of_normal))
            }
            Algorithm::TrustedCholesky => cholesky::where_trusted(normal()?),
            Algorithm::Cholesky | Algorithm::ThinCholesky | Algorithm::SparseCholesky => {
                cholesky::of_normal(normal()?)
            }
            Algorithm::Qr | Algorithm::RankRevealingQr => {
                qr::of_normal(normal()?, algorithm != Algorithm::Qr)
            }
            Algorithm::Lu => lu::of_normal(normal()?),
            Algorithm::Svd => svd::of_normal(normal()?, pencil),
            Algorithm::EigenShift => eigen_shift::of_normal(normal()?, pencil),
            Algorithm::Series(series) => series.of_design(self.form(problem, is_dual, None)?, lambda),
        }
    }

    pub fn dual_modes(&self) -> Option<&Arc<DualModes<'a>>> {
        let RealProblem::Regression(problem) = self.problem else { return None };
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

    /// `None` if an iteration is not worth a try.
    fn step_limit(&self, algorithm: Algorithm, lambda: f64, usage: Use) -> Option<usize> {
        let targets = if let Use::Solve(targets) = usage { targets } else { 1 };
        let brief = if self.problem.a().is_sparse() { brief_steps(&self.problem, targets) } else { 0 };
        let limit = match algorithm {
            _ if self.request == Request::Iteration => STEPS_AFTER_FAILURE,
            Algorithm::BriefIteration => brief,
            // What is too ill conditioned for a factor is so for an iteration.
            _ if self.has_thin_factor(lambda) || matches!(self.wide_modes.get(), Some(Some(_))) => 0,
            _ => Some(long_steps(&self.problem, self.fill(lambda), targets))
                .filter(|&long| long > brief || self.request.is_dual(&self.problem))?
                .max(brief),
        };
        (limit >= FEWEST_STEPS).then_some(limit)
    }

    #[cfg(not(feature = "sparse"))]
    fn has_thin_factor(&self, _: f64) -> bool {
        false
    }
}

#[cfg(feature = "sparse")]
impl<'a> Driver<'a> {
    fn thin_fill(&self) -> usize {
        let n = self.problem.a().ncols();
        let entries = match self.problem {
            RealProblem::Regression(problem) => problem.penalty.entries(n),
            RealProblem::Shifted(system) => system.l.map_or(n, |l| l.entries()),
        };
        thin_fill(&self.problem, entries)
    }

    fn has_thin_factor(&self, lambda: f64) -> bool {
        self.fill(lambda).is_some_and(|fill| fill <= self.thin_fill())
    }

    fn sparse_factor(&self, is_thin: bool, is_dual: bool, lambda: f64, usage: Use) -> Attempt<'a> {
        let tries_thin = |choice: Choice| choice.algorithm == Algorithm::ThinCholesky;
        if !is_thin
            && self.has_thin_factor(lambda)
            && super::rules::choose(&self.problem, self.request, lambda, usage).any(tries_thin)
        {
            return Ok(None);
        }
        let ordering =
            (&self.orderings[usize::from(lambda == 0.0)], if is_thin { self.thin_fill() } else { MAX_FILL });
        let attempt = match self.problem {
            RealProblem::Regression(problem) => {
                sparse::cholesky(NormalMatrix::new(self.form(problem, is_dual, None)?, lambda)?, ordering)
            }
            RealProblem::Shifted(system) => sparse::of_shifted(system, lambda, ordering),
        };
        attempt.map_err(|error| {
            if error.is(Cause::TooMuchFill) { self.problem.advised(error, self.purpose) } else { error }
        })
    }
}
