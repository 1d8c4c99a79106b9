//! What the iterative solvers share: options, checks, and one run for each right-hand side.

mod golub_kahan;
mod options;
mod run;
mod system;
pub(crate) mod vectors;

use ndarray::{Array2, ArrayView2, Ix2, ShapeBuilder, aview1};

pub(crate) use self::golub_kahan::GolubKahan;
use self::options::Settings;
pub(crate) use self::options::{Options, iterative_options};
pub(crate) use self::run::Recurrence;
use self::run::{Outcome, Run};
pub(crate) use self::system::System;
use self::vectors::{distance, length};
use super::{Factor, Factorization};
use crate::error::{Error, ErrorKind, Result};
use crate::kernel::scaling::norm;
use crate::kernel::{RealMatrix, random_vector, threads};
use crate::penalty::Form;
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
        let (statement, lambda) = (&self.statement, self.lambda);
        let y = statement.task.targets(y)?.values;
        let mut system = System::new(statement, lambda, self.options.preconditioner.as_ref())?;
        let mut method = self.scheme.begin(statement, &mut system, lambda)?;
        let settings = Settings::new(&self.options, S::METHOD, self.scheme.divergence(), y.parts());
        let job = Job { statement, options: &self.options, settings, lambda, steps: self.scheme.steps() };
        // An operator stays on the caller's thread.
        let sources = [&statement.second, &self.options.preconditioner];
        match system.is_threaded() && !sources.into_iter().flatten().any(|source| source.is_operator()) {
            true => threads::in_pool(|| job.solve(&mut system, method.as_mut(), y)),
            false => job.solve(&mut system, method.as_mut(), y),
        }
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
        let (prior, penalty) = match self.statement.task {
            Task::Regression(problem) => (problem.prior, Some(problem.penalty)),
            Task::Shifted(_) => (None, None),
        };
        // Without a penalty, nothing takes back what a start or a preconditioner adds along a null vector.
        let is_unpenalised = self.lambda == 0.0 && penalty.is_some();
        let start = self.options.start.filter(|_| !is_unpenalised && self.steps.is_none());
        let least = match penalty {
            Some(Form::Identity) => self.lambda,
            Some(Form::Diagonal(d)) => self.lambda * d.range().0,
            _ => 0.0,
        };
        let mut x = Array2::zeros((system.shape().1, y.ncols()).f());
        let mut report = Report { residual_norm: 0.0, ..Report::new(self.lambda, self.settings.method, 0.0) };
        for (k, mut x) in x.columns_mut().into_iter().enumerate() {
            system.pose(y.columns(k..k + 1), prior);
            let mut run = Run::new(system, method, &self.settings)?;
            if let Some(start) = start {
                run.warm(start.to_array().into_iter(), least)?;
            }
            let outcome = match self.steps {
                Some(steps) => run.take(steps)?,
                None => run.converge(tolerance)?,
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
        let finds_least_norm = self.settings.method == Method::Lsmr
            && matches!(penalty, Some(Form::Identity))
            && !system.is_preconditioned();
        if is_unpenalised && !finds_least_norm && self.steps.is_none() && !report.is_stopped && !x.is_empty()
        {
            self.check_unique(system, method, tolerance)?;
        }
        Ok(Answer::new(x, report))
    }

    /// Solves for a known random x, which comes back only if A has no null vector.
    fn check_unique(
        &self,
        system: &mut System<'_>,
        method: &mut dyn Recurrence,
        tolerance: f64,
    ) -> Result<()> {
        let known = random_vector(system.shape().1);
        system.pose_with_answer(&known)?;
        system.gain = 0;
        let quiet = Settings { callback: None, max_iterations: None, ..self.settings.clone() };
        let is_known =
            |found: Outcome| distance(&found.x, &known) <= 100.0 * found.error.max(1e-8) * length(&known);
        match Run::new(system, method, &quiet)?.converge(tolerance.min(1e-7)).map(is_known) {
            Ok(true) => Ok(()),
            Err(error) if !matches!(error.kind(), ErrorKind::NoConvergence { .. }) => Err(error),
            _ => Err(Error::new(
                ErrorKind::IllConditioned { suggested_lambda: None },
                "at `lambda` = 0 `a` has a null vector, or nearly so, and this iteration cannot choose among the minimisers; use λ > 0, or `Lsmr` with the identity penalty and no preconditioner",
            )),
        }
    }
}
