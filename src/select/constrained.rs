//! The choice of λ for a problem with bounds or equalities.
//!
//! A bounded solution solves the problem restricted to the unknowns that are not at a bound. That problem is better
//! conditioned and needs a smaller λ, so the expected error is minimised again on those unknowns.

use super::criterion::{Criterion, Rule};
use super::search::{ScoredLambda, rising_root};
use super::tuned::{choice, shaped_solution, with_term_lambdas};
use crate::constrained::{free_unknowns, solve_bounded, solve_constrained, with_columns};
use crate::prelude::*;
use crate::problem::{Bounded, Constrained, IterativeOptions, RealProblem, Regression, Sealed};
use crate::solution::{Answer, CriterionKind, Optimum, Selection, Solution};
use crate::system::Product;

/// The step in ln λ, about a factor of 100, by which the root of the discrepancy is bracketed. Constraints can only
/// increase the residual, so the search moves down from the unconstrained choice.
const DISCREPANCY_STEP: f64 = 4.6;

/// The search for the discrepancy ends when |‖r‖ − δ| ≤ this·δ, for the norm δ of the noise.
const DISCREPANCY_TOLERANCE: f64 = 1e-7;

/// The most times that λ is chosen again on the free unknowns.
const MAX_RESELECTIONS: usize = 3;
/// Reselection ends once λ changes by less than this factor, over which the error of x hardly changes.
const MIN_LAMBDA_RATIO: f64 = 3.0;
/// If a smaller share of the unknowns is at a bound, reselection hardly changes λ and is skipped.
const MIN_HELD: f64 = 0.1;
/// The tolerance of a solve that only determines which unknowns are free.
const ROUGH: f64 = 1e-3;

impl<T: Scalar<Real = T>> Bounded<'_, T> {
    /// As [`LeastSquares::solve_tuned`](crate::LeastSquares::solve_tuned).
    ///
    /// The default criterion is minimised again on the unknowns that are not at a bound, which often gives a smaller λ.
    /// [`Criterion::discrepancy`] uses the residual of the bounded solution. The other criteria score the problem
    /// without its bounds. A callback receives the reports of each solve in turn.
    ///
    /// # Errors
    ///
    /// As [`solve`](Self::solve) and [`LeastSquares::solve_tuned`](crate::LeastSquares::solve_tuned).
    ///
    /// # Example: a peak that cannot be negative
    ///
    /// ```
    /// use ndarray::{Array1, Array2};
    /// use ndarray_tikhonov::{Bounded, Criterion, LeastSquares};
    ///
    /// let blur = Array2::from_shape_fn((40, 40), |(i, j)| (-(i.abs_diff(j).pow(2) as f64) / 8.0).exp());
    /// let truth = Array1::linspace(-3.0_f64, 6.0, 40).sin().mapv(|x| x.max(0.0));
    /// let y = blur.dot(&truth) + Array1::from_shape_fn(40, |i| 0.01 * ((i * i) as f64).sin());
    /// let x = Bounded::nonnegative(LeastSquares::new(&blur)).solve_tuned(&y, Criterion::default())?.into_x();
    /// assert!(x.iter().all(|&x| x >= 0.0) && (x - truth).iter().all(|error| error.abs() < 0.1));
    /// # Ok::<(), ndarray_tikhonov::Error>(())
    /// ```
    pub fn solve_tuned<D: Dimension>(
        &self,
        y: &ArrayRef<T, D>,
        criterion: Criterion,
    ) -> Result<Solution<T, D>> {
        shaped_solution(y, &|y| {
            self.problem.real().check_all(0.0)?;
            let bounds = self.bounds()?;
            let solve: Solve<'_> =
                &|problem, options, lambda| solve_bounded(problem, &bounds, options, y, lambda);
            tuned_within(
                self.problem.regression(),
                Some(&bounds),
                &self.options.shared(),
                y,
                &criterion,
                solve,
            )
        })
    }
}

impl<T: Scalar<Real = T>> Constrained<'_, T> {
    /// As [`Bounded::solve_tuned`]. Only [`Criterion::discrepancy`] takes the equalities into account when it chooses
    /// λ.
    ///
    /// # Errors
    ///
    /// As [`solve`](Self::solve) and [`LeastSquares::solve_tuned`](crate::LeastSquares::solve_tuned).
    ///
    /// # Example: a smooth curve with a fixed end
    ///
    /// ```
    /// use ndarray::{Array1, Array2, array};
    /// use ndarray_tikhonov::{Constrained, Criterion, LeastSquares, Penalty};
    ///
    /// let y = Array1::from_shape_fn(50, |i| (i as f64 / 9.0).sin() + 0.2 * ((i * i) as f64).cos());
    /// let (a, start) = (Array2::eye(50), array![0.0]);
    /// let problem = LeastSquares::new(&a).penalty(Penalty::difference(2));
    /// let pinned = Constrained::new(problem, a.slice(ndarray::s![..1, ..]), &start);
    /// assert!(pinned.solve_tuned(&y, Criterion::default())?.x()[0].abs() < 1e-11);
    /// # Ok::<(), ndarray_tikhonov::Error>(())
    /// ```
    pub fn solve_tuned<D: Dimension>(
        &self,
        y: &ArrayRef<T, D>,
        criterion: Criterion,
    ) -> Result<Solution<T, D>> {
        shaped_solution(y, &|y| {
            self.problem.real().check_all(0.0)?;
            let constraints = self.constraints()?;
            let solve: Solve<'_> =
                &|problem, options, lambda| solve_constrained(problem, &constraints, options, y, lambda);
            tuned_within(
                self.problem.regression(),
                constraints.bounds.as_ref(),
                &self.options.shared(),
                y,
                &criterion,
                solve,
            )
        })
    }
}

/// Solves the constrained problem at a given λ.
type Solve<'s> = &'s dyn Fn(Regression<'_>, &IterativeOptions<'_>, f64) -> Result<Answer>;

fn tuned_within(
    problem: Regression<'_>,
    bounds: Option<&[Array1<f64>; 2]>,
    options: &IterativeOptions<'_>,
    y: Matrix<'_>,
    criterion: &Criterion,
    solve: Solve<'_>,
) -> Result<Answer> {
    options.check(&RealProblem::Regression(problem))?;
    if let Some(answer) = with_term_lambdas(problem, y, criterion, |problem| solve(problem, options, 1.0)) {
        return answer;
    }
    let from = |last: &Option<Answer>, tolerance: Option<f64>, lambda: f64| {
        let start =
            last.as_ref().filter(|last| last.x.ncols() == 1).map(|last| Matrix::vectors(last.x.view()));
        solve(
            problem,
            &IterativeOptions { tolerance, start: start.or(options.start), ..options.clone() },
            lambda,
        )
    };
    let mut selection = choice(RealProblem::Regression(problem), y, criterion)?;
    let mut last = None;
    if let (Rule::ExpectedError, Some(bounds)) = (&criterion.rule, bounds) {
        let mut last_ratio = 1.0_f64;
        for _ in 0..MAX_RESELECTIONS {
            let rough = from(
                &last,
                Some(options.tolerance.map_or(ROUGH, |asked| asked.max(ROUGH))),
                selection.lambda,
            )?;
            if rough.report.is_stopped {
                return Ok(Answer { selection: Some(selection), ..rough });
            }
            let Some(again) = on_free_unknowns(problem, bounds, &last.insert(rough).x, y, criterion)? else {
                break;
            };
            let ratio = again.lambda / selection.lambda;
            // If the change of λ reverses direction, the fixed point of the reselection lies between the last two
            // values.
            let turns_back = ratio.ln() * last_ratio.ln() < 0.0;
            let overshoots = turns_back && ratio.ln().abs() > last_ratio.ln().abs();
            selection = Selection {
                lambda: if overshoots { selection.lambda / last_ratio } else { again.lambda },
                ..again
            };
            if turns_back || ratio.max(ratio.recip()) < MIN_LAMBDA_RATIO {
                break;
            }
            last_ratio = ratio;
        }
    }
    let mut answer = from(&last, options.tolerance, selection.lambda)?;
    if let (Rule::Discrepancy(noise), false) = (&criterion.rule, answer.report.is_stopped) {
        let excess = |log: f64| Ok(solve(problem, options, log.exp())?.report.residual_norm - noise);
        let start = ScoredLambda { log: selection.lambda.ln(), score: answer.report.residual_norm - noise };
        let root = rising_root(&excess, start, DISCREPANCY_STEP, DISCREPANCY_TOLERANCE * noise)?;
        answer = solve(problem, options, root.log.exp())?;
        let optimum = if root.log == start.log && root.optimum == Optimum::Interior {
            selection.optimum
        } else {
            root.optimum
        };
        selection = Selection::new(
            criterion.kind(),
            answer.report.lambda,
            (answer.report.residual_norm - noise).abs(),
            optimum,
        );
    }
    Ok(Answer { selection: Some(selection), ..answer })
}

/// Minimises the expected error on the unknowns that are not at a bound in `x`. Each column of y has its own free
/// unknowns and its own λ, and the geometric mean of those λ is returned. Returns `None` if a column has no free
/// unknowns or too many, or if its search fails.
fn on_free_unknowns(
    problem: Regression<'_>,
    bounds: &[Array1<f64>; 2],
    x: &Array2<f64>,
    y: Matrix<'_>,
    criterion: &Criterion,
) -> Result<Option<Selection>> {
    let mut choices = Vec::new();
    for (k, x) in x.columns().into_iter().enumerate() {
        let free = free_unknowns(bounds, &x);
        if free.is_empty() || free.len() as f64 > (1.0 - MIN_HELD) * x.len() as f64 {
            return Ok(None);
        }
        let mut held = x.to_vec();
        let mut fitted = vec![0.0; y.nrows()];
        free.iter().for_each(|&j| held[j] = 0.0);
        Product::new("a", problem.a).apply(&held, &mut fitted)?;
        let rest = y.columns(k..k + 1).to_array() - aview1(&fitted).insert_axis(Axis(1));
        let rest = Matrix::vectors(rest.view()).with_epsilon(y.epsilon());
        match with_columns(problem, &free, |part| choice(RealProblem::Regression(part), rest, criterion)) {
            Ok(selection) => choices.push(selection),
            Err(error) if error.kind() == ErrorKind::Other || error.is(Cause::Stopped) => return Err(error),
            Err(_) => return Ok(None),
        }
    }
    let mean =
        |term: &dyn Fn(&Selection) -> f64| choices.iter().map(term).sum::<f64>() / choices.len() as f64;
    let exponent = choices.iter().map(|each| each.score.exponent).max().unwrap_or(0);
    let score = ScaledNumber { significand: mean(&|each| each.score.scalbn(-exponent)), exponent };
    let optimum = (!choices.is_empty()).then(|| Optimum::of_all(choices.iter().map(|each| each.optimum)));
    Ok(optimum.map(|optimum| {
        Selection::new(CriterionKind::ExpectedError, mean(&|each| each.lambda.ln()).exp(), score, optimum)
    }))
}
