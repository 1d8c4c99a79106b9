//! The diagonal of H⁻¹, for H = AᵀWA + λM, without a dense factor of order n.
//!
//! A sparse H has it by selected inversion. For a wide A and a diagonal M, entry j is (1 − hⱼ)/λMⱼⱼ, where hⱼ is the leverage
//! of column j in the dual form.

use crate::direct::SparseNormal;
use crate::direct::banded::MAX_BANDWIDTH;
use crate::matrix::Csr;
use crate::plan::{Driver, MAX_FILL, Request, quick_factors};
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
}

impl Marginals {
    /// Returns `None` if no method applies, or if each would miss the accuracy of a statistic.
    pub fn new(problem: Regression<'_>, lambda: f64) -> Option<Self> {
        if problem.a.ncols() <= QUICK_ORDER || lambda == 0.0 || problem.real().has_operator() {
            return None;
        }
        let problem = Regression { a: problem.a.with_epsilon(f64::EPSILON), ..problem };
        let by_factor = |request, method: fn(&NormalSolver<'_>, f64) -> Option<Self>| {
            let driver = Driver::new(problem.real(), request, None, Purpose::Other).ok()?;
            driver.first_success(lambda, |factored, _| method(factored.normal()?, lambda)).ok()?
        };
        match problem.a.is_sparse() {
            true => by_factor(Request::Band, Self::of_banded).or_else(|| Self::of_sparse(problem, lambda)),
            false => problem.is_dual().then(|| by_factor(Request::DualTriangle, Self::of_dual))?,
        }
    }

    /// With the `trace` of the hat matrix, which errs by `trace_error`.
    fn with_trace(deviations: Array1<f64>, problem: &Regression<'_>, trace: f64, trace_error: f64) -> Self {
        let residual_dof = problem.observations() as f64 - trace;
        Self {
            deviations,
            residual_dof: (trace_error <= STATISTIC_TOLERANCE * residual_dof).then_some(residual_dof),
        }
    }

    fn of_banded(NormalSolver { normal, inverse, .. }: &NormalSolver<'_>, _: f64) -> Option<Self> {
        (inverse.contraction <= STATISTIC_TOLERANCE).then_some(())?;
        let design = &normal.design;
        let roots = design.weight_roots();
        let scaled = normal.scaled_rows(&roots);
        let rows = Csr::collect((roots.len(), normal.order()), |visit| scaled.for_each_entry(visit));
        let gram = rows.upper_gram(&Csr::diagonal(vec![0.0; normal.order()]), MAX_FILL)?;
        let entries = inverse.factor.selected_entries(&gram)?;
        let diagonal = &gram.starts[..normal.order()];
        let deviation = |(&place, exponent): (&usize, &i32)| {
            scalbn(entries[place].sqrt(), exponent - design.weight_exponent() / 2)
        };
        let of_diagonal: f64 = diagonal.iter().map(|&place| entries[place] * gram.values[place]).sum();
        let trace = 2.0 * dot(&entries, &gram.values) - of_diagonal;
        // The terms of the trace may cancel, which the leverages that it sums do not.
        let trace_error = inverse.contraction * trace + f64::EPSILON * MAX_BANDWIDTH as f64 * of_diagonal;
        Some(Self::with_trace(
            diagonal.iter().zip(&normal.exponents).map(deviation).collect(),
            &design.problem,
            trace,
            trace_error,
        ))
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
            deviations: (1.0 - leverages).sqrt() * (-log_roots - lambda.log2() / 2.0).exp2(),
            residual_dof: Some(solver.dual_residual_dof()?),
        })
    }
}
