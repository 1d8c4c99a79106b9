//! The diagonal of H⁻¹, for H = AᵀWA + λM, without a dense factor of order n.
//!
//! A sparse H has it by selected inversion. For a wide A and a diagonal M, entry j is (1 − hⱼ)/λMⱼⱼ, where hⱼ is the leverage
//! of column j in the dual form.

use crate::direct::SparseNormal;
use crate::plan::{Driver, Request, needed_factors};
use crate::prelude::*;
use crate::problem::{Purpose, RealProblem, Regression};
use crate::refine::NormalSolver;
use crate::spectral::STATISTIC_TOLERANCE;

/// Up to this many unknowns, the dense factor takes about a millisecond.
const QUICK_ORDER: usize = 256;

pub(super) struct Marginals {
    /// The square roots of the diagonal of H⁻¹.
    pub deviations: Array1<f64>,
    /// The rows less the trace of the hat matrix, unless that difference has lost its digits.
    pub residual_dof: Option<f64>,
}

impl Marginals {
    /// Returns `None` if neither method applies, or if it would miss the accuracy of a statistic.
    pub fn new(problem: Regression<'_>, lambda: f64) -> Option<Self> {
        if problem.a.ncols() <= QUICK_ORDER
            || lambda == 0.0
            || RealProblem::Regression(problem).has_operator()
        {
            return None;
        }
        let problem = Regression { a: problem.a.with_epsilon(f64::EPSILON), ..problem };
        if problem.a.is_sparse() { Self::of_sparse(problem, lambda) } else { Self::of_wide(problem, lambda) }
    }

    fn of_sparse(problem: Regression<'_>, lambda: f64) -> Option<Self> {
        let normal = SparseNormal::new(&problem, &[problem.penalty], needed_factors(&problem)?)?;
        let weights = problem.weights.map(|weights| weights.to_array().remove_axis(Axis(1)));
        let gram = normal.gram(&weights.unwrap_or_else(|| Array1::ones(problem.a.nrows())));
        let factor = normal.factor(&gram, &[lambda]).filter(|factor| factor.error <= STATISTIC_TOLERANCE)?;
        let variances = normal.diagonal(&factor.entries);
        let residual_dof = problem.observations() as f64 - factor.trace(&gram);
        variances.iter().all(|&variance| is_ordinary(variance)).then(|| Self {
            deviations: variances.sqrt(),
            residual_dof: (factor.error <= STATISTIC_TOLERANCE * residual_dof).then_some(residual_dof),
        })
    }

    fn of_wide(problem: Regression<'_>, lambda: f64) -> Option<Self> {
        problem.is_dual().then_some(())?;
        let driver =
            Driver::new(RealProblem::Regression(problem), Request::Dual, None, Purpose::Other).ok()?;
        let log_roots = Array1::from(problem.penalty.log_diagonal(problem.a.ncols()));
        let of_factor = |solver: &NormalSolver<'_>| {
            let leverages = Array1::from(solver.leverages(STATISTIC_TOLERANCE)?);
            (solver.inverse.contraction <= STATISTIC_TOLERANCE * (1.0 - max_abs(&leverages))).then_some(())?;
            // The leverages of the dual form's own penalty add up to m − tr H without a subtraction. A row without weight has no scale.
            let has_weight = aview1(&solver.normal.scale).mapv(|scale| f64::from(scale > 0.0));
            let roots = Array1::from(solver.normal.term.diagonal()?).sqrt() * has_weight;
            Some(Self {
                deviations: (1.0 - leverages).sqrt() * (-&log_roots - lambda.log2() / 2.0).exp2(),
                residual_dof: Some(solver.inverse.factor.leverages(Array2::from_diag(&roots))?.sum()),
            })
        };
        driver.first_success(lambda, |factored, _| of_factor(factored.normal()?)).ok()?
    }
}
