//! The automatic choice where a factor is out of reach: an iteration, and if that fails on a small operator, a
//! direct method on its entries.

use ndarray::Ix2;

use super::driver::{Driver, Output};
use super::entries::{AFFORDABLE_ORDER, WithEntries};
use super::rules::{Request, iterative_method};
use crate::krylov::{ConjugateGradient, IterativeOptions, IterativeSolver, Lsmr, Minres};
use crate::prelude::*;
use crate::problem::{Purpose, RealProblem};
use crate::solution::{Answer, Method, Solution};
use crate::solver::{Factor, Factorization};

/// A checked problem at one λ.
#[derive(Clone)]
pub(crate) struct AutoIteration<'a> {
    pub problem: RealProblem<'a>,
    pub options: IterativeOptions<'a>,
    pub lambda: f64,
}

impl<'a> AutoIteration<'a> {
    pub fn new(problem: RealProblem<'a>, tolerance: Option<f64>, lambda: f64) -> Result<Self> {
        let options = IterativeOptions { tolerance, ..IterativeOptions::default() };
        problem.check_all(lambda)?;
        options.check(&problem)?;
        Ok(Self { problem, options, lambda })
    }

    pub fn answer(&self, y: Matrix<'_>) -> Result<Answer> {
        let Self { problem, options, lambda } = self.clone();
        let y = problem.targets(y)?;
        let iterated = match iterative_method(&problem) {
            Method::Lsmr => IterativeSolver::new(Lsmr::new(), problem, &options, lambda).answer(y.values),
            Method::Minres => IterativeSolver::new(Minres::new(), problem, &options, lambda).answer(y.values),
            _ => IterativeSolver::new(ConjugateGradient::new(), problem, &options, lambda).answer(y.values),
        };
        iterated.or_else(|error| {
            // The error of an operator itself comes back unchanged.
            if error.kind() == ErrorKind::Other || !problem.has_operator() {
                return Err(error);
            }
            let stored = WithEntries::new(problem, AFFORDABLE_ORDER)?;
            if stored.problem().has_operator() {
                return Err(error);
            }
            stored.problem().check(lambda, Purpose::Other)?;
            let driver = Driver::new(stored.problem(), Request::Auto, options.tolerance, Purpose::Other)?;
            driver.solve_for(&y, None, lambda, Output::Report, true)
        })
    }
}

impl<T: Scalar> Factorization<T> for AutoIteration<'_> {
    fn solve(&self, y: ArrayView2<'_, T>) -> Result<Solution<T, Ix2>> {
        self.answer(Matrix::vectors(y))?.typed()
    }

    fn with_lambda<'f>(&self, lambda: f64) -> Result<Factor<'f, T>>
    where
        Self: 'f,
    {
        self.problem.check_lambda(lambda)?;
        Ok(Factor::new(Self { lambda, ..self.clone() }))
    }
}
