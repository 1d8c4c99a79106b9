//! What the iterative solvers share: options, checks, and one run for each right-hand side.

mod golub_kahan;
mod meter;
mod options;
mod probe;
mod run;
mod scales;
mod system;
pub(crate) mod vectors;
mod weakest;

use ndarray::{Array2, ArrayView2, Ix2, ShapeBuilder, aview1};

pub(crate) use self::golub_kahan::GolubKahan;
use self::options::Settings;
pub(crate) use self::options::{Options, iterative_options};
pub(crate) use self::run::Recurrence;
use self::run::Run;
pub(crate) use self::system::System;
use self::weakest::Weakest;
use super::{Factor, Factorization};
use crate::error::{Error, ErrorKind, Result};
use crate::kernel::scaling::norm;
use crate::kernel::{RealMatrix, threads};

use crate::problem::{Statement, Task};
use crate::scalar::Scalar;
use crate::solution::{Answer, Method, Report, Solution};

/// One iterative method.
pub(crate) trait Scheme: Send + Sync {
    const METHOD: Method;

    /// Refuses a problem that the method does not take.
    fn begin(
        &self,
        statement: &Statement<'_>,
        system: &mut System<'_>,
        lambda: f64,
    ) -> Result<Box<dyn Recurrence>>;

    /// The steps that the caller asked for, in place of a tolerance.
    fn steps(&self) -> Option<usize> {
        None
    }

    /// Why the residual would grow without bound, and the remedy.
    fn divergence(&self) -> &'static str {
        "the problem is singular at this λ; use another"
    }
}

/// A checked problem and a method, at one λ.
#[derive(Clone)]
pub(super) struct Iterated<'a, S> {
    scheme: S,
    statement: Statement<'a>,
    options: Options<'a>,
    lambda: f64,
}

impl<'a, S: Scheme + Clone + 'a> Iterated<'a, S> {
    pub(super) fn factor<T: Scalar>(
        scheme: S,
        statement: Statement<'a>,
        options: &Options<'a>,
        lambda: f64,
    ) -> Result<Factor<'a, T>> {
        statement.task.check_all(lambda)?;
        options.check(&statement)?;
        Ok(Factor::new(Self { scheme, statement, options: options.clone(), lambda }))
    }

    fn answer(&self, y: RealMatrix<'_>) -> Result<Answer> {
        // A Neumann series is defined by its units.
        let (answer, is_equilibrated) = self.attempt(y, S::METHOD != Method::Neumann)?;
        match answer {
            // Scaling serves dependent columns badly. It leaves them another least norm, and takes the run out
            // of the row space of A.
            Err(error) if is_equilibrated && self.may_retry(&error) => {
                self.attempt(y, false)?.0.map_err(|_| error)
            }
            answer => answer,
        }
    }

    /// A second run must not go past a limit that the caller set.
    fn may_retry(&self, error: &Error) -> bool {
        match error.kind() {
            ErrorKind::NoConvergence { .. } => self.options.max_iterations.is_none(),
            kind => matches!(kind, ErrorKind::IllConditioned { .. }),
        }
    }

    /// The outcome of the runs, and whether they scaled the unknowns.
    fn attempt(&self, y: RealMatrix<'_>, may_equilibrate: bool) -> Result<(Result<Answer>, bool)> {
        let (statement, lambda) = (&self.statement, self.lambda);
        let y = statement.task.targets(y)?.values;
        let mut system = System::new(statement, lambda, self.options.preconditioner.as_ref())?;
        let mut method = self.scheme.begin(statement, &mut system, lambda)?;
        let settings = Settings::new(&self.options, S::METHOD, self.scheme.divergence(), y.parts());
        let job = Job { statement, options: &self.options, settings, lambda, steps: self.scheme.steps() };
        // An operator stays on the caller's thread.
        let sources = [&statement.second, &self.options.preconditioner];
        let is_threaded =
            system.is_threaded() && !sources.into_iter().flatten().any(|source| source.is_operator());
        let mut solve = || {
            system.measure_columns(may_equilibrate).and_then(|()| job.solve(&mut system, method.as_mut(), y))
        };
        let answer = if is_threaded { threads::in_pool(solve) } else { solve() };
        Ok((answer, system.is_equilibrated))
    }
}

impl<T: Scalar, S: Scheme + Clone> Factorization<T> for Iterated<'_, S> {
    fn solve(&self, y: ArrayView2<'_, T>) -> Result<Solution<T, Ix2>> {
        self.answer(RealMatrix::vectors(y))?.typed()
    }

    fn with_lambda<'f>(&self, lambda: f64) -> Result<Factor<'f, T>>
    where
        Self: 'f,
    {
        self.statement.task.check_lambda(lambda)?;
        Ok(Factor::new(Self { lambda, ..self.clone() }))
    }
}

struct Job<'j> {
    statement: &'j Statement<'j>,
    options: &'j Options<'j>,
    settings: Settings<'j>,
    lambda: f64,
    steps: Option<usize>,
}

impl Job<'_> {
    fn solve(
        &self,
        system: &mut System<'_>,
        method: &mut dyn Recurrence,
        y: RealMatrix<'_>,
    ) -> Result<Answer> {
        let tolerance = self.options.tolerance(y.epsilon())?;
        let prior = if let Task::Regression(problem) = self.statement.task { problem.prior } else { None };
        let mut weakest = Weakest::new(&self.statement.task, self.lambda, system, self.settings.method);
        let start = self.options.start.filter(|_| weakest.admits_start() && self.steps.is_none());
        let mut x = Array2::zeros((system.shape().1, y.ncols()).f());
        let mut report = Report { residual_norm: 0.0, ..Report::new(self.lambda, self.settings.method, 0.0) };
        for (k, mut x) in x.columns_mut().into_iter().enumerate() {
            system.pose(y.columns(k..k + 1), prior);
            let mut run = Run::new(system, method, &self.settings)?;
            if let Some(start) = start {
                run.warm(start.to_array().into_iter())?;
            }
            let outcome = match self.steps {
                Some(steps) => run.take(steps, &mut weakest)?,
                None => run.converge(tolerance, &mut weakest)?,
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
}
