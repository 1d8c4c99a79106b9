//! A problem with its y and λ: the mean, the estimate of σ, and the factors that every figure shares.

use std::sync::OnceLock;

use super::banded::BandedInverse;
use super::kernel::{KernelFactor, KernelPosterior};
use super::marginals::Marginals;
use super::regression::RegressionPosterior;
use super::root::InverseRoot;
use crate::kernel::typed_number;
use crate::plan::{AFFORDABLE_ORDER, Output, Request, WithEntries, automatic_answer, is_decomposed};
use crate::prelude::*;
use crate::problem::{Purpose, RealProblem, Targets};
use crate::select::DensePath;
use crate::solution::Answer;

/// x has 12 digits, so the residual has 6 only if its norm is above this fraction of ‖y‖.
const CLEAR_RESIDUAL: f64 = 1e-5;

/// The part of a posterior that does not depend on a given σ. Each quantity is computed on first use.
pub(super) struct Evidence<'a> {
    pub given: RealProblem<'a>,
    stored: WithEntries<'a>,
    y: Array2<f64>,
    pub lambda: f64,
    answer: OnceLock<Answer>,
    weights: OnceLock<Array2<f64>>,
    sigma: OnceLock<f64>,
    root: OnceLock<InverseRoot>,
    banded: OnceLock<Option<BandedInverse>>,
    marginals: OnceLock<Option<Marginals>>,
    kernel: OnceLock<KernelFactor>,
}

#[expect(clippy::large_enum_variant, reason = "views only, and there is one for each call")]
pub(super) enum ProblemKind<'p> {
    Regression(RegressionPosterior<'p>),
    Kernel(KernelPosterior<'p>),
}

impl<'a> Evidence<'a> {
    pub fn new(given: RealProblem<'a>, y: Matrix<'_>, lambda: f64) -> Result<Self> {
        given.check_all(lambda)?;
        given.targets(y)?;
        let mut stored = WithEntries::new(
            given,
            if given.a().ncols() <= AFFORDABLE_ORDER { AFFORDABLE_ORDER } else { 0 },
        )?;
        if let RealProblem::Shifted(_) = given {
            if lambda <= 0.0 {
                return Err(invalid!(
                    "lambda",
                    "is {lambda:?}, but a Gaussian process needs λ > 0, which is the relative variance of its noise"
                ));
            }
            stored.problem().check_stored(Purpose::Other)?;
            stored.problem().check_dense(Purpose::Other)?;
            if given.a().epsilon() > f64::EPSILON {
                stored = stored.in_double()?;
            }
        }
        let (answer, weights, sigma, root, banded, marginals, kernel) = Default::default();
        let evidence = Self {
            given,
            stored,
            y: y.to_array(),
            lambda,
            answer,
            weights,
            sigma,
            root,
            banded,
            marginals,
            kernel,
        };
        evidence.kind()?;
        Ok(evidence)
    }

    fn problem(&self) -> RealProblem<'_> {
        self.stored.problem()
    }

    pub fn kind(&self) -> Result<ProblemKind<'_>> {
        let problem = self.problem();
        let lambda = self.lambda;
        let system = match problem {
            RealProblem::Regression(problem) => {
                return Ok(ProblemKind::Regression(RegressionPosterior {
                    problem,
                    lambda,
                    root: &self.root,
                    banded: &self.banded,
                    marginals: &self.marginals,
                }));
            }
            RealProblem::Shifted(system) => system,
        };
        let factor = threads::try_cached(&self.kernel, || KernelFactor::new(system, lambda))?;
        Ok(ProblemKind::Kernel(KernelPosterior { system, lambda, factor, epsilon: self.given.a().epsilon() }))
    }

    /// Returns S⁻¹y for a Gaussian process.
    fn weights(&self, kernel: &KernelPosterior<'_>) -> Result<&Array2<f64>> {
        threads::try_cached(&self.weights, || kernel.solve(self.y.clone()))
    }

    /// Returns the least-squares solution, in double precision even for data in single precision.
    fn answer(&self) -> Result<&Answer> {
        threads::try_cached(&self.answer, || {
            let problem = self.problem();
            let y = Matrix::vectors(self.y.view());
            let problem = if problem.has_operator() { problem } else { problem.with_epsilon(f64::EPSILON) };
            automatic_answer(problem, Request::Auto, None, y, self.lambda, Output::Report)
        })
    }

    pub fn mean(&self) -> Result<Array2<f64>> {
        match self.kind()? {
            ProblemKind::Regression(_) => Ok(self.answer()?.x.clone()),
            ProblemKind::Kernel(kernel) => self.means_at(&kernel, kernel.system.a),
        }
    }

    /// Returns the means of a Gaussian process at the points whose covariances with the data are the rows of
    /// `cross`.
    pub fn means_at(&self, kernel: &KernelPosterior<'_>, cross: Matrix<'_>) -> Result<Array2<f64>> {
        kernel.means(cross, &self.y, self.weights(kernel)?)
    }

    pub fn noise(&self) -> Result<f64> {
        threads::try_cached(&self.sigma, || self.estimated_noise()).copied()
    }

    /// Returns ‖r‖/√(m − tr H). Where the factor at this λ does not give both to 6 digits, a decomposition does.
    fn estimated_noise(&self) -> Result<f64> {
        let (residual, left) = match self.kind()? {
            ProblemKind::Regression(regression) => {
                let weights = regression.problem.weights;
                let weighted = weights.map_or_else(|| self.y.clone(), |w| w.to_array().sqrt() * &self.y);
                let left = regression.residual_dof()?;
                let residual = self.answer()?.report.residual_norm;
                let is_clear = residual > CLEAR_RESIDUAL * norm(&weighted);
                (residual, left.filter(|_| is_clear || !is_decomposed(&self.problem(), true)))
            }
            ProblemKind::Kernel(kernel) => {
                // The residual y − Ax is λLx, and its weighted square is its product with λx.
                let x = self.weights(&kernel)? * self.lambda;
                let residual = kernel.times_l(&x);
                let size = max_abs(&x).max(f64::MIN_POSITIVE);
                (((residual / size) * (x / size)).sum().sqrt() * size, kernel.residual_dof()?)
            }
        };
        let (residual, left) = match left {
            Some(left) => (residual, left),
            None => {
                let y = Targets::unchecked(Matrix::vectors(self.y.view()));
                DensePath::new(self.problem(), &y, None)?.residual_and_rows_left(&y, self.lambda)?
            }
        };
        if left > 0.0 {
            return typed_number(residual / left.sqrt(), "σ");
        }
        Err(ill_conditioned!(
            "the fit has as many degrees of freedom as rows, so none is left to estimate the noise; give it by `with_noise`, or give a λ that leaves fewer degrees of freedom"
        ))
    }
}
