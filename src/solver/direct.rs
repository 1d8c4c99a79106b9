//! What the dense solvers share: checks, reuse across λ, and holding answers to the tolerance.

use std::sync::{Arc, OnceLock};

use ndarray::{ArrayRef, ArrayView2, Dimension, Ix2};

use super::{Factor, Factorization, advice, shortcuts};
use crate::error::Result;
use crate::kernel::{RealMatrix, threads};
use crate::problem::{Purpose, ShiftedSystem, Targets, Task, as_columns, check};
use crate::refine::{Cross, Design, Prepared, Solved, residual_norm};
use crate::scalar::Scalar;
use crate::solution::{Answer, Method, Report, Solution};
use crate::spectrum::Pencil;

/// The order up to which a second attempt in the primal form takes at most seconds.
const MAX_PRIMAL_ORDER: usize = 4096;

/// `None` means that the problem is too ill conditioned for the method.
pub(crate) type Attempt<'a> = Result<Option<Ready<'a>>>;

/// One dense method, for both problems.
pub(crate) trait Recipe: Send + Sync {
    fn regression<'a>(&self, design: &Arc<Design<'a>>, lambda: f64, cache: &PencilCache) -> Attempt<'a>;

    fn shifted<'a>(&self, system: ShiftedSystem<'a>, lambda: f64, cache: &PencilCache) -> Attempt<'a>;

    fn tolerance(&self) -> Option<f64> {
        None
    }

    /// Whether `Auto` could succeed where this fails.
    fn is_single_method(&self) -> bool {
        true
    }

    /// Whether a sparse A is factored as such, and not read as dense blocks.
    fn keeps_sparse(&self) -> bool {
        false
    }
}

pub(crate) struct Ready<'a> {
    prepared: Box<dyn Prepared + 'a>,
    method: Method,
    /// The terms of a series in each step.
    pub(super) terms: Option<usize>,
    /// Whether the caller asked for a partial sum, to which no tolerance applies.
    pub(super) is_truncated: bool,
}

impl<'a> Ready<'a> {
    pub(crate) fn new(prepared: impl Prepared + 'a, method: Method) -> Self {
        Self { prepared: Box::new(prepared), method, terms: None, is_truncated: false }
    }
}

/// A decomposition that serves every λ, made on first use.
#[derive(Default)]
pub(crate) struct PencilCache(OnceLock<Option<Pencil>>);

impl PencilCache {
    pub(super) fn get(&self, make: impl FnOnce() -> Result<Option<Pencil>>) -> Result<Option<&Pencil>> {
        threads::try_cached(&self.0, make).map(Option::as_ref)
    }
}

#[expect(clippy::large_enum_variant, reason = "there is one for each call")]
#[derive(Clone)]
pub(crate) enum Data<'a> {
    Regression(Arc<Design<'a>>),
    Shifted(ShiftedSystem<'a>),
}

/// A problem and a method, at any λ.
pub(crate) struct Plan<'a> {
    pub(super) data: Data<'a>,
    pub(super) recipe: Arc<dyn Recipe>,
    pub(super) tolerance: f64,
    cache: PencilCache,
    #[cfg(feature = "sparse")]
    purpose: Purpose,
}

impl<'a> Plan<'a> {
    pub(super) fn new(
        recipe: Box<dyn Recipe>,
        task: Task<'a>,
        y: Option<&Targets<'_>>,
        purpose: Purpose,
    ) -> Result<(Self, Option<Cross>)> {
        let tolerance = tolerance(recipe.tolerance(), task.a().epsilon())?;
        if !recipe.keeps_sparse() {
            task.check_dense(purpose)?;
        }
        let (data, cross) = match task {
            Task::Regression(problem) => {
                let (design, cross) = Design::new(problem, y)?;
                (Data::Regression(Arc::new(design)), cross)
            }
            Task::Shifted(system) => (Data::Shifted(system), None),
        };
        Ok((
            Self {
                data,
                recipe: recipe.into(),
                tolerance,
                cache: PencilCache::default(),
                #[cfg(feature = "sparse")]
                purpose,
            },
            cross,
        ))
    }

    pub(super) fn task(&self) -> Task<'a> {
        match &self.data {
            Data::Regression(design) => Task::Regression(design.problem),
            Data::Shifted(system) => Task::Shifted(*system),
        }
    }

    fn attempt(&self, lambda: f64) -> Attempt<'a> {
        #[cfg(feature = "sparse")]
        if self.task().a().is_sparse() && self.recipe.keeps_sparse() {
            let attempt =
                super::sparse::attempt(&self.data, lambda, |error| self.task().advised(error, self.purpose));
            if matches!(attempt, Ok(Some(_)))
                || self.recipe.is_single_method()
                || !self.task().is_cheap_as_dense()
            {
                return attempt;
            }
        }

        match &self.data {
            Data::Regression(design) => self.recipe.regression(design, lambda, &self.cache),
            Data::Shifted(system) => self.recipe.shifted(*system, lambda, &self.cache),
        }
    }

    pub(super) fn prepare(&self, lambda: f64, y: Option<&Targets<'_>>) -> Result<Ready<'a>> {
        let ready = self.attempt(lambda).map_err(|error| advice::with_tried_lambda(error, self, y))?;
        ready
            .or_else(|| self.primal(lambda)?.attempt(lambda).ok()?)
            .ok_or_else(|| advice::ill_conditioned(self, lambda, y))
    }

    /// The primal form of a wide problem, if that is affordable. Only there can a column be scaled, and one
    /// large column makes the rows of A nearly parallel.
    fn primal(&self, lambda: f64) -> Option<Self> {
        let Data::Regression(design) = &self.data else { return None };
        let a = design.problem.a;
        if !design.dual
            || lambda == 0.0
            || a.is_sparse() && !self.task().is_cheap_as_dense()
            || a.ncols() > MAX_PRIMAL_ORDER
        {
            return None;
        }
        let data = Data::Regression(Arc::new(Design::in_form(design.problem, false, None).ok()?.0));
        Some(Self { data, recipe: Arc::clone(&self.recipe), cache: PencilCache::default(), ..*self })
    }

    /// `None` if the answer misses the tolerance.
    fn solve(
        &self,
        ready: &Ready<'_>,
        y: &Targets<'_>,
        cross: Option<Cross>,
        wanted: Wanted,
    ) -> Option<Solved> {
        let before_rounding = self.tolerance - y.values.epsilon() / 2.0;
        let solved = ready.prepared.solve(
            y,
            cross,
            if wanted == Wanted::Remainder { REMAINDER_TOLERANCE } else { before_rounding },
        );
        (ready.is_truncated || solved.error <= before_rounding).then_some(solved)
    }

    pub(super) fn succeeds(&self, lambda: f64, y: Option<&Targets<'_>>) -> bool {
        matches!(self.attempt(lambda), Ok(Some(ready)) if y.is_none_or(|y| self.solve(&ready, y, None, Wanted::X).is_some()))
    }

    /// The same problem, for [`Auto`](super::Auto).
    pub(super) fn automatic(&self) -> Self {
        Self {
            data: self.data.clone(),
            recipe: Arc::new(super::Auto::new()),
            cache: PencilCache::default(),
            ..*self
        }
    }

    pub(super) fn answer(
        &self,
        ready: &Ready<'_>,
        lambda: f64,
        y: &Targets<'_>,
        cross: Option<Cross>,
        wanted: Wanted,
    ) -> Result<Answer> {
        let Some(solved) = self.solve(ready, y, cross, wanted) else {
            let again = |plan: Self| plan.answer(&plan.attempt(lambda).ok()??, lambda, y, None, wanted).ok();
            return self
                .primal(lambda)
                .and_then(again)
                .ok_or_else(|| advice::ill_conditioned(self, lambda, Some(y)));
        };
        let report = Report {
            lambda,
            method: ready.method,
            error_estimate: solved.error + solved.rounding,
            residual_norm: match wanted {
                Wanted::X | Wanted::Remainder => f64::INFINITY,
                Wanted::Report => residual_norm(&self.task(), solved.x.view(), y, lambda),
            },
            rank: solved.rank,
            iterations: ready.terms.unwrap_or(solved.steps),
            is_stopped: false,
        };
        Ok(Answer {
            x: solved.x,
            remainder: solved.remainder,
            contraction: ready.prepared.contraction(),
            report,
        })
    }
}

pub(super) fn tolerance(asked: Option<f64>, epsilon: f64) -> Result<f64> {
    check::tolerance(asked, epsilon, [1e-12, 1e-6])
}

/// What refinement aims for with [`Wanted::Remainder`]: twice the digits of the promise.
pub(crate) const REMAINDER_TOLERANCE: f64 = 1e-24;

/// The residual norm costs a pass over A, so it is left out where nobody can see it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Wanted {
    X,
    /// x and, as far as refinement gets, its next word.
    Remainder,
    Report,
}

pub(super) fn solve<T: Scalar, D: Dimension>(
    recipe: Box<dyn Recipe>,
    task: Task<'_>,
    y: &ArrayRef<T, D>,
    lambda: f64,
    wanted: Wanted,
) -> Result<Solution<T, D>> {
    solve_real(recipe, task, RealMatrix::vectors(as_columns(y)?), lambda, wanted)?.typed()?.shaped(y.ndim())
}

fn solve_real(
    recipe: Box<dyn Recipe>,
    task: Task<'_>,
    y: RealMatrix<'_>,
    lambda: f64,
    wanted: Wanted,
) -> Result<Answer> {
    task.check(lambda, Purpose::Solve)?;
    let y = task.targets(y)?;
    if let (Task::Regression(problem), false) = (task, recipe.is_single_method()) {
        let tolerance = tolerance(recipe.tolerance(), y.values.epsilon())? - y.values.epsilon() / 2.0;
        if let Some(mut answer) = shortcuts::answer(problem, &y, lambda, tolerance) {
            if wanted == Wanted::Report {
                answer.report.residual_norm = residual_norm(&task, answer.x.view(), &y, lambda);
            }
            return Ok(answer);
        }
    }
    let (plan, cross) = Plan::new(recipe, task, Some(&y), Purpose::Solve)?;
    plan.answer(&plan.prepare(lambda, Some(&y))?, lambda, &y, cross, wanted)
}

pub(super) struct Factored<'a> {
    plan: Arc<Plan<'a>>,
    lambda: f64,
    ready: Ready<'a>,
}

impl<'a> Factored<'a> {
    pub(super) fn new(recipe: Box<dyn Recipe>, task: Task<'a>, lambda: f64) -> Result<Self> {
        task.check(lambda, Purpose::Solve)?;
        Self::at(Arc::new(Plan::new(recipe, task, None, Purpose::Solve)?.0), lambda)
    }

    fn at(plan: Arc<Plan<'a>>, lambda: f64) -> Result<Self> {
        plan.task().check_lambda(lambda)?;
        Ok(Self { ready: plan.prepare(lambda, None)?, plan, lambda })
    }

    fn answer(&self, y: RealMatrix<'_>) -> Result<Answer> {
        self.plan.answer(&self.ready, self.lambda, &self.plan.task().targets(y)?, None, Wanted::Report)
    }
}

impl<T: Scalar> Factorization<T> for Factored<'_> {
    fn solve(&self, y: ArrayView2<'_, T>) -> Result<Solution<T, Ix2>> {
        self.answer(RealMatrix::vectors(y))?.typed()
    }

    fn with_lambda<'f>(&self, lambda: f64) -> Result<Factor<'f, T>>
    where
        Self: 'f,
    {
        Self::at(Arc::clone(&self.plan), lambda).map(Factor::new)
    }
}

/// Implements `Solver`, for both problems, for a type that is a [`Recipe`].
macro_rules! dense_solver {
    ($name:ty) => {
        impl<P: $crate::Problem> $crate::Solver<P> for $name {
            fn factor<'f>(&self, problem: &P, lambda: f64) -> $crate::Result<$crate::Factor<'f, P::Scalar>>
            where
                P: 'f,
                Self: 'f,
            {
                super::direct::Factored::new(
                    Box::new(self.clone()),
                    problem.task($crate::problem::Purpose::Solve)?,
                    lambda,
                )
                .map($crate::Factor::new)
            }

            fn solve<D: ndarray::Dimension>(
                &self,
                problem: &P,
                y: &ndarray::ArrayRef<P::Scalar, D>,
                lambda: f64,
            ) -> $crate::Result<$crate::Solution<P::Scalar, D>> {
                let wanted = super::direct::Wanted::Report;
                super::direct::solve(
                    Box::new(self.clone()),
                    problem.task($crate::problem::Purpose::Solve)?,
                    y,
                    lambda,
                    wanted,
                )
            }
        }
    };
}
pub(super) use dense_solver;
