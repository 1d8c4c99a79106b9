//! The automatic choice for an operator: its modes if they are exact, else an iteration, and if that falls short on a small
//! operator, a direct method on its entries.

use ndarray::Ix2;

use super::advice::Subject;
use super::driver::{Driver, Output, tolerance};
use super::entries::{AFFORDABLE_ORDER, WithEntries};
use super::holes::WithHoles;
use super::operators::uses_modes;
use super::steps::Request;
use crate::krylov::{ConjugateGradient, IterativeSolver, Lsmr, Minres};
use crate::matrix::Structure;
use crate::prelude::*;
use crate::problem::{IterativeOptions, Purpose, RealProblem, Targets};
use crate::solution::{Answer, Solution};
use crate::solver::{Factor, Factorization};
use crate::spectral::ModalProblem;

/// The order up to which a direct method takes a fraction of a second, and so is worth a few more digits.
const QUICK_ORDER: usize = 512;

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
        let Self { problem, ref options, lambda } = *self;
        let y = problem.targets(y)?;
        let modal = ModalProblem::new(&problem).filter(|modal| uses_modes(modal, lambda));
        let first = match &modal {
            Some(modal) if modal.is_exact => self.on_modes(modal, y.values),
            Some(modal) => self.preconditioned(modal, y.values),
            None => self.iterated(options, y.values),
        };
        let has_structure =
            [Some(problem.a()), problem.second().1].iter().flatten().any(|m| m.structure().is_some());
        let aim = options.tolerance(y.values.epsilon())?;
        // Exact modes fail only where the rounding of an entry would decide the answer.
        let is_final = !problem.has_operator() || modal.is_some_and(|modal| modal.is_exact && lambda > 0.0);
        match first {
            _ if is_final => first,
            // The error of an operator itself comes back unchanged.
            Err(error) if error.kind() != ErrorKind::Other => {
                self.on_entries(&y, AFFORDABLE_ORDER)?.ok_or(error)
            }
            Ok(stalled) if has_structure && stalled.report.error_estimate > aim => {
                Ok(self.on_entries(&y, QUICK_ORDER).ok().flatten().unwrap_or(stalled))
            }
            _ => first,
        }
    }

    /// `None` if an operator is too large to store, or the problem is above this `order`.
    fn on_entries(&self, y: &Targets<'_>, order: usize) -> Result<Option<Answer>> {
        let stored = WithEntries::new(self.problem, order)?;
        if stored.problem().has_operator() {
            return Ok(None);
        }
        stored.problem().check(self.lambda, Purpose::Other)?;
        let driver = Driver::new(stored.problem(), Request::Auto, self.options.tolerance, Purpose::Other)?;
        driver.solve_for(y, None, self.lambda, Output::Report, true).map(Some)
    }

    fn on_modes(&self, modal: &ModalProblem<'_>, y: Matrix<'_>) -> Result<Answer> {
        let tolerance = tolerance(self.options.tolerance, y.epsilon())?;
        let works = |other| matches!(modal.solve(y, other, tolerance), Ok(Some(_)));
        let refusal = || Subject::of_modes(modal, self.lambda).refusal(self.lambda, tolerance, false, &works);
        modal.solve(y, self.lambda, tolerance)?.ok_or_else(refusal)
    }

    fn preconditioned(&self, modal: &ModalProblem<'_>, y: Matrix<'_>) -> Result<Answer> {
        let n = self.problem.a().ncols();
        let transform = &modal.inverse(self.lambda);
        let with_holes = WithHoles::new(modal, transform, self.lambda);
        let inverse = with_holes.as_ref().map_or(transform as &dyn Structure, |both| both);
        let preconditioner = Some(Matrix::of_structure(inverse, (n, n)));
        self.iterated(&IterativeOptions { preconditioner, ..self.options.clone() }, y)
    }

    fn iterated(&self, options: &IterativeOptions<'_>, y: Matrix<'_>) -> Result<Answer> {
        let Self { problem, lambda, .. } = *self;
        match problem {
            RealProblem::Shifted(_) => {
                IterativeSolver::new(Minres::new(), problem, options, lambda).answer(y)
            }
            // LSMR needs a root of the penalty.
            RealProblem::Regression(regression) if regression.penalty.has_quadratic() => {
                IterativeSolver::new(ConjugateGradient::new(), problem, options, lambda).answer(y)
            }
            RealProblem::Regression(_) => {
                IterativeSolver::new(Lsmr::new(), problem, options, lambda).answer(y)
            }
        }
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
