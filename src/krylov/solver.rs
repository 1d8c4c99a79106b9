//! The code that the iterative solvers share: the checks, and one run for each right-hand side.

use std::sync::Arc;

use ndarray::Ix2;

use super::driver::{IterativeMethod, Restartable};
use super::inverse_norm::InverseNorm;
use super::options::Settings;
use super::run::Run;
use crate::prelude::*;
use crate::problem::{IterativeOptions, RealProblem};
use crate::solution::{Answer, Method, Report, Solution};
use crate::solver::{Factor, Factorization};
use crate::system::OperatorSystem;

/// [`IterativeMethod::begin`] as a trait object, so that the solver is compiled once for all methods.
type Begin<'a> = dyn Fn(&mut OperatorSystem<'_>) -> Result<Box<dyn Restartable>> + Send + Sync + 'a;

/// A checked problem and an iterative method, at one λ.
#[derive(Clone)]
pub(crate) struct IterativeSolver<'a> {
    begin: Arc<Begin<'a>>,
    problem: RealProblem<'a>,
    settings: Settings<'a>,
    lambda: f64,
}

impl<'a> IterativeSolver<'a> {
    pub fn factor<T: Scalar>(
        iteration: impl IterativeMethod + 'a,
        problem: RealProblem<'a>,
        options: &IterativeOptions<'a>,
        lambda: f64,
    ) -> Result<Factor<'a, T>> {
        problem.check_all(lambda)?;
        options.check(&problem)?;
        Ok(Factor::new(Self::new(iteration, problem, options, lambda)))
    }

    pub fn new<S: IterativeMethod + 'a>(
        iteration: S,
        problem: RealProblem<'a>,
        options: &IterativeOptions<'a>,
        lambda: f64,
    ) -> Self {
        let settings = Settings {
            options: options.clone(),
            method: S::METHOD,
            divergence: iteration.divergence(),
            steps: iteration.steps(),
        };
        Self { begin: Arc::new(move |system| iteration.begin(system)), problem, settings, lambda }
    }

    pub fn answer(&self, y: Matrix<'_>) -> Result<Answer> {
        // Scaling the unknowns would change the terms of a Neumann series.
        let (answer, is_equilibrated) = self.attempt(y, self.settings.method != Method::Neumann)?;
        match answer {
            // Retry without scaling. With dependent columns, scaling changes which solution has the least norm, and
            // takes the iterates out of the row space of A.
            Err(error) if is_equilibrated && self.may_retry(&error) => {
                self.attempt(y, false)?.0.map_err(|_| error)
            }
            answer => answer,
        }
    }

    fn run(
        &self,
        system: &mut OperatorSystem<'_>,
        method: &mut dyn Restartable,
        y: Matrix<'_>,
    ) -> Result<Answer> {
        let settings = &self.settings;
        let tolerance = settings.options.tolerance(y.epsilon())?;
        let mut inverse_norm = InverseNorm::new(system, settings.method);
        let start =
            settings.options.start.filter(|_| inverse_norm.admits_start() && settings.steps.is_none());
        let mut x = Array2::zeros((system.shape().1, y.ncols()).f());
        let mut report = Report { residual_norm: 0.0, ..Report::new(self.lambda, settings.method, 0.0) };
        for (k, mut x) in x.columns_mut().into_iter().enumerate() {
            system.pose(y.columns(k..k + 1), self.problem.prior());
            let mut run = Run::new(system, method, settings)?;
            if let Some(start) = start {
                run.warm(start.to_array().into_iter())?;
            }
            let outcome = match settings.steps {
                Some(steps) => run.take(steps, &mut inverse_norm)?,
                None => run.converge(tolerance, &mut inverse_norm)?,
            };
            x.assign(&aview1(&outcome.x));
            let size = norm(&x);
            let smallest =
                if y.epsilon() > f64::EPSILON { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE };
            let underflow = if outcome.error > 0.0 || size > 0.0 {
                (smallest * y.epsilon() * x.len() as f64 / size).min(1.0)
            } else {
                0.0
            };
            report.error_estimate = report.error_estimate.max(outcome.error + y.epsilon() + underflow);
            report.residual_norm = report.residual_norm.hypot(outcome.residual_norm);
            report.iterations = report.iterations.max(outcome.iterations);
            report.is_stopped |= outcome.is_stopped;
        }
        Ok(Answer::new(x, report))
    }

    /// Whether a second attempt may help. It must not exceed a limit on the steps that the caller has set.
    fn may_retry(&self, error: &Error) -> bool {
        match error.kind() {
            ErrorKind::NoConvergence { .. } => self.settings.options.max_iterations.is_none(),
            kind => matches!(kind, ErrorKind::IllConditioned { .. }),
        }
    }

    /// Returns the outcome of the runs, and whether they scaled the unknowns.
    fn attempt(&self, y: Matrix<'_>, may_equilibrate: bool) -> Result<(Result<Answer>, bool)> {
        let problem = &self.problem;
        let lambda = self.lambda;
        let y = problem.targets(y)?.values;
        let mut system = OperatorSystem::new(problem, lambda, self.settings.options.preconditioner)?;
        let mut method = (self.begin)(&mut system)?;
        // A caller's operator stays on the caller's thread.
        let is_callers = |matrix: Matrix<'_>| matrix.is_operator() && !matrix.is_convolution();
        let is_threaded = system.is_threaded()
            && !problem.second().1.is_some_and(is_callers)
            && !self.settings.options.preconditioner.is_some_and(is_callers);
        let mut solve = || {
            system.measure_columns(may_equilibrate).and_then(|()| self.run(&mut system, method.as_mut(), y))
        };
        let answer = if is_threaded { threads::in_pool(solve) } else { solve() };
        Ok((answer, system.is_equilibrated))
    }
}

impl<T: Scalar> Factorization<T> for IterativeSolver<'_> {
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
