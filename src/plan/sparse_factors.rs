//! Makes the factor for each step of the plan for a sparse problem.

use super::costs::{MAX_FILL, fill_worth_a_solve, thin_fill};
use super::driver::Driver;
use super::steps::{Algorithm, Request, Usage};
use crate::backend::{SparseOrdering, factor_by_fronts, factor_with_free_pivots, fills_at_most};
use crate::direct::{Attempt, Factored, banded, sparse};
use crate::krylov::{BicgstabInverse, ShiftedIteration};
use crate::prelude::*;
use crate::problem::{RealProblem, ShiftedSystem};
use crate::refine::Preconditioner;
use crate::solution::Method;
use crate::system::{Balance, NormalMatrix, ShiftedMatrix};

/// What it costs to scale an entry, in multiply-adds of a matrix product.
const SCALING_COST: f64 = 200.0;
/// LU with free pivots takes about this many times as long as the multifrontal method does for the same fill.
const FREE_PIVOTS_COST: usize = 2;
/// It follows a multifrontal factor that has failed only if it has at most this many times the fill.
const SECOND_FACTOR_FILL: usize = 8;

impl<'a> Driver<'a> {
    pub(super) fn ordering(&self, lambda: f64) -> &SparseOrdering {
        &self.orderings[usize::from(lambda == 0.0)]
    }

    fn thin_fill(&self) -> usize {
        let n = self.problem.a().ncols();
        let entries = match self.problem {
            RealProblem::Regression(problem) => problem.penalty.entries(n),
            RealProblem::Shifted(system) => system.l.map_or(n, |l| l.entries()),
        };
        let by_cost =
            if self.request == Request::ThinFactor { fill_worth_a_solve(&self.problem, entries) } else { 0 };
        thin_fill(&self.problem, entries).max(by_cost)
    }

    pub(super) fn has_thin_factor(&self, lambda: f64) -> bool {
        self.fill(lambda).is_some_and(|fill| fill <= self.thin_fill())
    }

    pub(super) fn sparse_factor(
        &self,
        algorithm: Algorithm,
        is_dual: bool,
        lambda: f64,
        usage: Usage,
    ) -> Attempt<'a> {
        let ordering = self.ordering(lambda);
        let is_thin = matches!(algorithm, Algorithm::ThinCholesky | Algorithm::ThinLu);
        let limit = if is_thin { self.thin_fill() } else { MAX_FILL };
        let attempt = match (self.problem, algorithm) {
            (RealProblem::Regression(problem), _) => {
                let design = self.form(problem, is_dual, None)?;
                match algorithm {
                    Algorithm::BandedQr
                        if design.tall.is_sparse()
                            && !design.tall.may_be_banded(banded::MAX_BANDWIDTH, banded::MAX_LONG_ROWS) =>
                    {
                        Ok(None)
                    }
                    Algorithm::BandedQr => Ok(banded::of_normal(NormalMatrix::new(design, lambda)?)),
                    _ => sparse::cholesky(NormalMatrix::new(design, lambda)?, ordering, limit),
                }
            }
            (RealProblem::Shifted(system), Algorithm::BriefIteration | Algorithm::Iteration) => {
                let Some(steps) = self.step_limit(algorithm, lambda, usage) else { return Ok(None) };
                if self.job(lambda, usage).may_be_symmetric {
                    let iteration = ShiftedIteration::new(system, lambda, steps)?;
                    Ok(iteration.map(|iteration| Factored::new(iteration, Method::ConjugateGradient)))
                } else if algorithm == Algorithm::Iteration || system.is_diagonally_dominant(lambda) {
                    by_bicgstab(system, lambda, steps)
                } else {
                    Ok(None)
                }
            }
            (RealProblem::Shifted(system), Algorithm::ThinLu | Algorithm::FrontalLu) => {
                self.by_fronts(system, lambda, limit)
            }
            (RealProblem::Shifted(system), Algorithm::SparseLu) => self.with_free_pivots(system, lambda),
            (RealProblem::Shifted(system), _) => sparse::shifted_cholesky(system, lambda, ordering, limit),
        };
        attempt.map_err(|error| {
            if error.is(Cause::TooMuchFill) { self.problem.advised(error, self.purpose) } else { error }
        })
    }

    fn by_fronts(&self, system: ShiftedSystem<'a>, lambda: f64, limit: usize) -> Attempt<'a> {
        let ordering = self.ordering(lambda);
        let (scaled, fill) = threads::join(
            SCALING_COST * system.a.entries() as f64,
            || ShiftedMatrix::sparse(system, lambda, Balance::Largest),
            || ordering.analyse_supernodes(|| system.upper_pattern(lambda), limit),
        );
        let (scaled, entries) = scaled?;
        let fill = fill?;
        // Rows that are out of order spoil the pattern of A + Aᵀ, and not that of AᵀA.
        if fill > self.thin_fill()
            && entries.diagonal_entries().contains(&0.0)
            && fills_at_most(&entries, fill / FREE_PIVOTS_COST)
        {
            return Ok(None);
        }
        Ok(factor_by_fronts(&entries, ordering, limit)?
            .and_then(|inverse| sparse::shifted_lu(scaled, inverse)))
    }

    fn with_free_pivots(&self, system: ShiftedSystem<'a>, lambda: f64) -> Attempt<'a> {
        let ordering = self.ordering(lambda);
        let frontal_fill = ordering.fill().filter(|&fill| fill <= MAX_FILL);
        let limit = frontal_fill
            .map_or(MAX_FILL, |fill| (SECOND_FACTOR_FILL * fill).clamp(self.thin_fill(), MAX_FILL));
        let (scaled, entries) = ShiftedMatrix::sparse(system, lambda, Balance::Largest)?;
        match factor_with_free_pivots(&entries, ordering, limit) {
            // The multifrontal factor was small enough and failed, so the cause is the condition of the matrix and not its size.
            Err(error) if frontal_fill.is_some() && error.is(Cause::TooMuchFill) => Ok(None),
            outcome => Ok(outcome?.and_then(|inverse| sparse::shifted_lu(scaled, inverse))),
        }
    }
}

fn by_bicgstab(system: ShiftedSystem<'_>, lambda: f64, products: usize) -> Attempt<'_> {
    let (scaled, entries) = ShiftedMatrix::sparse(system, lambda, Balance::Largest)?;
    let Some(inverse) = BicgstabInverse::new(entries, products) else { return Ok(None) };
    let backward_error = inverse.backward_error();
    let inverse = Preconditioner::backward_stable(Box::new(inverse), system.a.nrows(), backward_error);
    // The solves of BiCGSTAB are not linear in the right-hand side, so a trial would prove nothing.
    let solver = inverse.is_trusted().then(|| scaled.verified(inverse)).flatten();
    Ok(solver.map(|solver| Factored::new(solver, Method::Bicgstab)))
}
