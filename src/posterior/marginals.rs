//! The diagonal of H⁻¹, for H = AᵀWA + λM, without a dense factor of order n.
//!
//! A sparse H has it by selected inversion. For a wide A and a diagonal M, entry j is (1 − hⱼ)/λMⱼⱼ, where hⱼ is the leverage
//! of column j in the dual form.

use crate::direct::SparseNormal;
use crate::plan::{Driver, Request, has_dual_marginals, quick_factors};
use crate::prelude::*;
use crate::problem::{Purpose, Regression};
use crate::refine::NormalSolver;
use crate::spectral::STATISTIC_TOLERANCE;

/// Up to this many unknowns, the dense factor takes about a millisecond.
const QUICK_ORDER: usize = 256;

pub(super) struct Marginals {
    /// The square roots of the diagonal of H⁻¹.
    pub deviations: Array1<f64>,
    /// The rows less the trace of the hat matrix, unless that difference has lost its digits.
    pub residual_dof: Option<f64>,
    /// The diagonal of H⁻¹AᵀWA, if the method gives it.
    pub resolution: Option<Array1<f64>>,
}

/// Returns what `method` makes of the factor for this `request`, unless the dense factor is as quick.
pub(super) fn by_factor<R>(
    problem: Regression<'_>,
    lambda: f64,
    request: Request,
    method: &dyn Fn(&NormalSolver<'_>) -> Option<R>,
) -> Option<R> {
    let driver = Driver::new(in_double(problem, lambda)?.real(), request, None, Purpose::Other).ok()?;
    driver.first_success(lambda, |factored, _| method(factored.normal()?)).ok()?
}

/// Returns the problem with its entries taken as exact, or `None` if it is left to the dense factor or an iteration.
fn in_double(problem: Regression<'_>, lambda: f64) -> Option<Regression<'_>> {
    (problem.a.ncols() > QUICK_ORDER && lambda > 0.0 && !problem.real().has_operator())
        .then(|| Regression { a: problem.a.with_epsilon(f64::EPSILON), ..problem })
}

impl Marginals {
    /// For a problem that is not banded. Returns `None` if no method applies, or if each would miss the accuracy of a
    /// statistic.
    pub fn new(problem: Regression<'_>, lambda: f64) -> Option<Self> {
        let of_dual = |solver: &NormalSolver<'_>| Self::of_dual(solver, lambda);
        match problem.a.is_sparse() {
            true => Self::of_sparse(in_double(problem, lambda)?, lambda),
            false => has_dual_marginals(&problem)
                .then(|| by_factor(problem, lambda, Request::DualTriangle, &of_dual))?,
        }
    }

    /// With the `trace` of the hat matrix, which errs by `trace_error`.
    pub fn with_trace(
        deviations: Array1<f64>,
        problem: &Regression<'_>,
        trace: f64,
        trace_error: f64,
    ) -> Self {
        let residual_dof = problem.observations() as f64 - trace;
        Self {
            deviations,
            residual_dof: (trace_error <= STATISTIC_TOLERANCE * residual_dof).then_some(residual_dof),
            resolution: None,
        }
    }

    fn of_sparse(problem: Regression<'_>, lambda: f64) -> Option<Self> {
        let normal = SparseNormal::new(&problem, &[problem.penalty], quick_factors(&problem)?)?;
        let weights = problem.weights.map(|weights| weights.to_array().remove_axis(Axis(1)));
        let gram = normal.gram(&weights.unwrap_or_else(|| Array1::ones(problem.a.nrows())));
        let factor = normal.factor(&gram, &[lambda]).filter(|factor| factor.error <= STATISTIC_TOLERANCE)?;
        let variances = normal.diagonal(&factor.entries);
        let is_in_range = variances.iter().all(|&variance| is_ordinary(variance));
        is_in_range.then(|| Self::with_trace(variances.sqrt(), &problem, factor.trace(&gram), factor.error))
    }

    fn of_dual(solver: &NormalSolver<'_>, lambda: f64) -> Option<Self> {
        let problem = &solver.normal.design.problem;
        let leverages = Array1::from(solver.leverages(STATISTIC_TOLERANCE)?);
        (solver.inverse.contraction <= STATISTIC_TOLERANCE * (1.0 - max_abs(&leverages))).then_some(())?;
        let log_roots = Array1::from(problem.penalty.log_diagonal(problem.a.ncols()));
        Some(Self {
            deviations: (1.0 - &leverages).sqrt() * (-log_roots - lambda.log2() / 2.0).exp2(),
            residual_dof: Some(solver.dual_residual_dof()?),
            resolution: Some(leverages),
        })
    }
}
