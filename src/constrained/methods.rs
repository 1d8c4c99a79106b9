//! Runs each method for a bounded problem: at its λ, or by proximal steps towards λ = 0.

use std::ops::ControlFlow;

use super::low_rank::LowRankSolve;
use super::projected::ProjectedGradients;
use super::refinement::ActiveFactor;
use crate::krylov::IterativeSolver;
use crate::penalty::Form;
use crate::plan::bounded::{guessing_steps, has_few_rows, low_rank_modes};
use crate::plan::{Driver, Request, Subject};
use crate::prelude::*;
use crate::problem::{IterativeOptions, Purpose, RealProblem, Regression, Targets};
use crate::progress::{Callback, Progress};
use crate::refine::DirectSolution;
use crate::solution::{Answer, Method, Report};
use crate::spectral::ModalProblem;
use crate::system::residual_norm;

/// A guess needs only the bounds that hold, which it mostly has at this error.
const GUESS_ERROR: f64 = 1e-3;

/// The first shift of the proximal steps, relative to the squared norm of each column. It is about the least that QR
/// can factor, and converges fastest.
const FAST_SHIFT: f64 = 1e-23;
/// The second shift. The steps then do not move along a singular value that is only rounding, and leave no error
/// undetected along one above 10⁻¹⁴.
const SAFE_SHIFT: f64 = 1e-15;

/// Below this ratio of the penalty to the data, the gradient of the penalty can be lost in the rounding of the data's.
const FAINT_PENALTY: f64 = 1e-10;
/// At this ratio it is far above that rounding.
const CLEAR_PENALTY: f64 = 1e-7;

/// The arguments that all the methods share.
#[derive(Clone, Copy)]
pub(super) struct BoundedSolve<'j> {
    pub bounds: &'j [Array1<f64>; 2],
    pub options: &'j IterativeOptions<'j>,
    pub y: &'j Targets<'j>,
    pub lambda: f64,
    pub tolerance: f64,
}

impl BoundedSolve<'_> {
    /// The error that x may have before it is rounded to the caller's precision.
    fn before_rounding(&self) -> f64 {
        self.tolerance - self.y.values.epsilon() / 2.0
    }

    /// The point within the bounds that is nearest to `guess`, or to 0.
    pub fn start(&self, guess: Option<ArrayView1<'_, f64>>) -> Array1<f64> {
        let [low, high] = self.bounds;
        let guess = guess.filter(|guess| max_abs(guess).is_finite());
        Array1::from_shape_fn(low.len(), |j| guess.map_or(0.0, |guess| guess[j]).clamp(low[j], high[j]))
    }

    pub fn by_iteration(&self, problem: Regression<'_>, options: &IterativeOptions<'_>) -> Result<Answer> {
        let y = self.y.values;
        // The answer without bounds costs a few transforms, and saves a quarter to a half of the steps.
        let is_useful = problem.a.is_convolution() && options.start.is_none() && y.ncols() == 1;
        let modal = is_useful.then(|| ModalProblem::exact(&problem.real())).flatten();
        let free = modal.map(|modal| modal.solve(y, self.lambda, GUESS_ERROR)).transpose()?.flatten();
        let start = free.as_ref().map(|free| Matrix::vectors(free.x.view())).or(options.start);
        let options = &IterativeOptions { start, ..options.clone() };
        IterativeSolver::new(ProjectedGradients(self.bounds), problem.real(), options, self.lambda).answer(y)
    }

    /// Runs a `method` that factors, between two calls of the callback. If the first call stops the solve, the
    /// starting point is reported under this `name`.
    pub fn watched(
        &self,
        problem: Regression<'_>,
        name: Method,
        method: &mut dyn FnMut() -> Result<Option<Answer>>,
    ) -> Result<Option<Answer>> {
        let Some(callback) = &self.options.callback else { return method() };
        let start =
            self.start(self.options.start.map(Matrix::to_array).as_ref().map(|start| start.column(0)));
        let shape = (start.len(), self.y.values.ncols());
        let start = Array2::from_shape_fn(shape, |(j, _)| start[j]);
        let shown = |answer: &mut Answer| -> Result<bool> {
            let mut stops = false;
            let mut misfit = 0.0_f64;
            for (k, x) in answer.x.columns().into_iter().enumerate() {
                let x = x.to_vec();
                let Report { iterations, error_estimate, .. } = answer.report;
                let y = self.y.values.columns(k..k + 1);
                let (gradient_norm, own) =
                    ProjectedGradients(self.bounds).measure(problem, self.lambda, y, &x)?;
                stops |= callback.stops(&Progress {
                    iteration: iterations,
                    gradient_norm,
                    error_estimate,
                    value: None,
                    lambda: None,
                    x: &x,
                    parts: 1,
                });
                misfit = misfit.hypot(own);
            }
            if answer.report.residual_norm.is_infinite() {
                answer.report.residual_norm = misfit;
            }
            Ok(stops)
        };
        let mut first =
            Answer::new(start, Report { is_stopped: true, ..Report::new(self.lambda, name, 1.0) });
        if shown(&mut first)? {
            return Ok(Some(first));
        }
        let mut answer = method()?;
        answer.iter_mut().try_for_each(|answer| shown(answer).map(drop))?;
        Ok(answer)
    }

    /// Joins the solutions for the columns of y. The caller must set the norm of the residual.
    fn collected(&self, columns: &[DirectSolution], lambda: f64, method: Method) -> Answer {
        let [low, high] = self.bounds;
        let mut answer = Answer::unfilled(Array2::zeros((low.len(), columns.len())), lambda, method);
        for (k, solved) in columns.iter().enumerate() {
            solved.store(&mut answer, k, f64::INFINITY);
        }
        // Scaling can round a bound that is tiny beside the answer.
        Zip::indexed(&mut answer.x).for_each(|(j, _), x| *x = x.clamp(low[j], high[j]));
        answer
    }

    /// Newton's method on the dual. `None` if it does not apply, or fails. It follows a path in λ, and needs no start.
    pub fn by_dual(&self, problem: Regression<'_>) -> Result<Option<Answer>> {
        let real = problem.real();
        let lambda = self.lambda;
        let modal = low_rank_modes(&real, lambda);
        if modal.is_none() && !has_few_rows(&problem, lambda) {
            return Ok(None);
        }
        let tolerance = self.before_rounding();
        let solve = LowRankSolve { bounds: self.bounds, start: self.start(None), lambda, tolerance };
        self.watched(problem, Method::DualNewton, &mut || {
            let collected = |columns: &[DirectSolution]| self.collected(columns, lambda, Method::DualNewton);
            let Some(modal) = &modal else {
                let columns = solve.by_rows(problem, self.y)?;
                return Ok(columns.map(|columns| self.with_residual(&real, collected(&columns))));
            };
            Ok(solve.by_modes(modal, self.y.values).map(|(columns, misfits)| {
                let mut answer = collected(&columns);
                answer.report.residual_norm = norm(&aview1(&misfits));
                answer
            }))
        })
    }

    pub fn with_residual(&self, problem: &RealProblem<'_>, mut answer: Answer) -> Answer {
        answer.report.residual_norm = residual_norm(problem, answer.x.view(), self.y, self.lambda);
        answer
    }

    /// Guesses the solution for each column of y by a few steps of the iteration.
    fn guess(&self, problem: Regression<'_>) -> Option<Array2<f64>> {
        let steps = guessing_steps(&problem)?;
        let callback = Callback::new(move |progress| {
            match progress.iteration >= steps || progress.error_estimate <= GUESS_ERROR {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        });
        let options =
            IterativeOptions { callback: Some(callback), start: self.options.start, ..Default::default() };
        Some(self.by_iteration(problem, &options).ok()?.x)
    }

    /// The active-set method. `guess` has a column for each of y, or one for all. Its factor is left in `kept`.
    pub fn by_triangle<'p>(
        &self,
        problem: Regression<'p>,
        guess: Option<Array2<f64>>,
        kept: &mut Option<ActiveFactor<'p>>,
    ) -> Result<Answer> {
        let driver = self.driver(problem, Request::Triangle)?;
        let guess = guess.or_else(|| self.guess(problem));
        let mut found = self.by_active_set(&driver, guess.as_ref(), kept);
        // A start can be so much larger than the answer that its rounding hides the answer.
        if guess.is_some() && !matches!(found, Ok(Some(_))) {
            found = self.by_active_set(&driver, None, kept);
        }
        let works = |other| matches!(self.attempt(&driver, other, false, None), Ok(Some(_)));
        found?.ok_or_else(|| {
            Subject::of_design(driver.design(), self.lambda).refusal(
                self.lambda,
                driver.tolerance,
                false,
                &works,
            )
        })
    }

    /// The active-set method on banded factors. `None` unless the problem is banded, and they reach the
    /// tolerance.
    pub fn by_band<'p>(
        &self,
        problem: Regression<'p>,
        kept: &mut Option<ActiveFactor<'p>>,
    ) -> Result<Option<Answer>> {
        let driver = self.driver(problem, Request::Band)?;
        // A callback sees only the method that runs.
        if self.options.callback.is_some() && !driver.succeeds(self.lambda, None) {
            return Ok(None);
        }
        // If a wide matrix fits the data exactly, the multipliers of the bounds are of the order of λ, and rounding can hide
        // them. Nearly the same bounds hold at a larger λ, so the answer there replaces any other start. On random data
        // of 100×3,000 at λ = 10⁻¹⁴, that takes under a second, and the next methods over 20.
        let [faint, clear] = [FAINT_PENALTY, CLEAR_PENALTY]
            .map(|ratio| (driver.design().balanced_log_lambda() + ratio.log2()).exp2());
        let is_faint = problem.a.is_dense() && self.lambda < faint && clear.is_normal();
        self.watched(problem, Method::ActiveSet, &mut || {
            let clearer = is_faint.then(|| self.attempt(&driver, clear, false, None).ok()?).flatten();
            let guess =
                clearer.map(|(answer, _)| answer.x).or_else(|| self.options.start.map(Matrix::to_array));
            Ok(self.by_active_set(&driver, guess.as_ref(), kept).ok().flatten())
        })
    }

    /// Solves with the `factor` from an earlier solve for other targets. `None` if it misses the tolerance.
    pub fn by_kept(&self, problem: Regression<'_>, factor: &mut ActiveFactor<'_>) -> Result<Option<Answer>> {
        let guess = self.options.start.map(Matrix::to_array);
        let guess = guess.or_else(|| factor.is_dense().then(|| self.guess(problem))?);
        self.watched(problem, Method::ActiveSet, &mut || {
            let answer = self.by_factor(factor, self.lambda, guess.as_ref());
            Ok(answer.map(|answer| self.with_residual(&problem.real(), answer)))
        })
    }

    fn driver<'p>(&self, problem: Regression<'p>, request: Request) -> Result<Driver<'p>> {
        let driver = Driver::new(problem.real(), request, self.options.tolerance, Purpose::Other)?;
        driver.first_pass(None).map(|()| driver)
    }

    fn by_factor(
        &self,
        factor: &mut ActiveFactor<'_>,
        lambda: f64,
        guess: Option<&Array2<f64>>,
    ) -> Option<Answer> {
        let tolerance = self.before_rounding();
        let column = |k: usize| {
            if k > 0 {
                factor.forget_set();
            }
            let start = self.start(guess.map(|guess| guess.column(k % guess.ncols())));
            factor.solve(&self.y.column(k), self.bounds, &start, tolerance)
        };
        let columns: Vec<_> = (0..self.y.values.ncols()).map(column).collect::<Option<_>>()?;
        Some(self.collected(&columns, if factor.to_zero { 0.0 } else { lambda }, Method::ActiveSet))
    }

    /// Factors at `lambda`, and returns the answer there, or with `to_zero` its limit as λ → 0.
    fn attempt<'p>(
        &self,
        driver: &Driver<'p>,
        lambda: f64,
        to_zero: bool,
        guess: Option<&Array2<f64>>,
    ) -> Result<Option<(Answer, ActiveFactor<'p>)>> {
        driver.first_success(lambda, |factored, _| {
            let mut factor = ActiveFactor::new(factored, to_zero);
            Some((self.by_factor(&mut factor, lambda, guess)?, factor))
        })
    }

    fn by_proximal_steps<'p>(
        &self,
        driver: &Driver<'p>,
        guess: Option<&Array2<f64>>,
    ) -> Option<(Answer, ActiveFactor<'p>)> {
        let lambdas = [FAST_SHIFT, SAFE_SHIFT]
            .map(|shift| (driver.design().least_log_lambda() + shift.log2()).round().exp2());
        let mut lambdas = lambdas.into_iter().filter(|lambda| lambda.is_normal());
        lambdas.find_map(|lambda| self.attempt(driver, lambda, true, guess).ok()?)
    }

    fn by_active_set<'p>(
        &self,
        driver: &Driver<'p>,
        guess: Option<&Array2<f64>>,
        kept: &mut Option<ActiveFactor<'p>>,
    ) -> Result<Option<Answer>> {
        // The limit for the penalty that weighs every column alike.
        let scaled_limit = || {
            let squares = driver
                .design()
                .relative_column_norms()
                .mapv(|norm| if norm > 0.0 { norm * norm } else { 1.0 });
            let penalty = Form::Diagonal(Matrix::vectors(squares.view().insert_axis(Axis(1))));
            let driver =
                self.driver(Regression { penalty, ..driver.design().problem }, Request::Triangle).ok()?;
            self.by_proximal_steps(&driver, guess).map(|(answer, _)| answer)
        };
        let has_limit = self.lambda == 0.0;
        let found = self.attempt(driver, self.lambda, false, guess)?;
        let (answer, factor) =
            found.or_else(|| has_limit.then(|| self.by_proximal_steps(driver, guess))?).unzip();
        *kept = factor;
        let answer =
            answer.or_else(|| (has_limit && driver.request == Request::Triangle).then(scaled_limit)?);
        Ok(answer.map(|answer| self.with_residual(&driver.problem, answer)))
    }
}
