//! Cross-validation of least squares by refits, in which the rows of a fold have weights of zero.

use super::lanczos::FoldRuns;
use super::partition::Partition;
use super::validation::{FoldFit, Validation};
use crate::constrained::solve_bounded;
use crate::krylov::Guess;
use crate::plan::{AutoIteration, Driver, Output, PROJECTION_STEPS};
use crate::prelude::*;
use crate::problem::{IterativeOptions, RealProblem, Regression, Targets};
use crate::select::criterion::Criterion;
use crate::select::walk::Effort;
use crate::solution::Selection;
use crate::spectral::inaccurate;
use crate::system::{Product, residual_norms};

struct LeastSquaresFolds<'f> {
    problem: Regression<'f>,
    y: Matrix<'f>,
    bounds: Option<&'f [Array1<f64>; 2]>,
    partition: &'f Partition,
    tolerance: f64,
    runs: Option<FoldRuns<'f>>,
    /// The starting points of the folds: `guesses` for a stored matrix, and `starts` for an operator. If there are more
    /// folds than fit in memory, several folds share one.
    guesses: Vec<Guess>,
    starts: Vec<Option<Array2<f64>>>,
}

/// Chooses one λ for all the columns of `y`, by a `criterion` that has folds.
pub(crate) fn select_by_refits(
    problem: Regression<'_>,
    y: Matrix<'_>,
    criterion: &Criterion,
    bounds: Option<&[Array1<f64>; 2]>,
) -> Result<Selection> {
    let partition = &Partition::new(&problem, criterion)?;
    let is_sparse = problem.a.is_sparse() && !RealProblem::Regression(problem).has_operator();
    let slots = (Partition::MAX_STORED / problem.a.ncols().max(1)).clamp(1, partition.folds.len());
    let select = || {
        let runs = (bounds.is_none() && is_sparse).then(|| FoldRuns::new(&problem, y, partition)).flatten();
        let effort = if runs.is_some() { Effort::SHARED_RUNS } else { Effort::of(problem.a, true) };
        let folds = LeastSquaresFolds {
            problem,
            y,
            bounds,
            partition,
            tolerance: effort.tolerance,
            runs,
            guesses: (0..slots).map(|_| Guess::default()).collect(),
            starts: vec![None; slots],
        };
        Ok(Validation { problem, criterion, partition, effort, can_separate: false }
            .select(folds, |_, _| Ok(()))?
            .0)
    };
    if is_sparse { threads::in_pool(select) } else { select() }
}

impl FoldFit for LeastSquaresFolds<'_> {
    fn held_out_loss(&mut self, fold: usize, lambda: f64) -> Result<f64> {
        let shared = self.runs.as_mut().and_then(|runs| runs.squared_errors(fold, lambda));
        let squares = match shared {
            Some(squares) => squares,
            None if RealProblem::Regression(self.problem).has_operator() => {
                self.by_iteration(fold, lambda)?
            }
            None => self.by_refit(fold, lambda)?,
        };
        Ok(squares / self.y.ncols().max(1) as f64)
    }
}

impl LeastSquaresFolds<'_> {
    fn by_refit(&self, fold: usize, lambda: f64) -> Result<f64> {
        let Self { problem, partition, tolerance, .. } = *self;
        let others = partition.without(fold).insert_axis(Axis(1));
        let weights = Some(Matrix::vectors(others.view()));
        let [a, y] = [problem.a, self.y].map(|matrix| matrix.centred(None).with_epsilon(f64::EPSILON));
        let [a_means, y_means] = [a, y].map(|matrix| problem.a.means().map(|_| matrix.column_means(weights)));
        let fitted = Regression { a: a.centred(a_means.as_deref()), weights, ..problem };
        let y = Targets::unchecked(y.centred(y_means.as_deref()));
        let answer = match self.bounds {
            Some(bounds) => {
                let options = IterativeOptions { tolerance: Some(tolerance), ..Default::default() };
                solve_bounded(fitted, bounds, &options, y.values, lambda)?
            }
            None => {
                let mut driver = Driver::for_targets(RealProblem::Regression(fitted), &y, Some(tolerance))?;
                driver.guess = Some(&self.guesses[fold % self.guesses.len()]);
                driver.attempt(&y, lambda, Output::X).ok_or_else(|| inaccurate(lambda))?
            }
        };
        let held = &partition.weights.view().insert_axis(Axis(1)) - &others;
        let held = Regression { weights: Some(Matrix::vectors(held.view())), ..fitted };
        Ok(residual_norms(&held, answer.into_extended().view(), &y).pow2().sum())
    }

    fn by_iteration(&mut self, fold: usize, lambda: f64) -> Result<f64> {
        let Self { problem, y, partition, tolerance, .. } = *self;
        let others = partition.without(fold).insert_axis(Axis(1));
        let fitted = Regression { weights: Some(Matrix::vectors(others.view())), ..problem };
        let slot = fold % self.starts.len();
        let options = IterativeOptions {
            tolerance: Some(tolerance.max(problem.a.epsilon().sqrt())),
            max_iterations: Some(PROJECTION_STEPS),
            start: self.starts[slot].as_ref().map(|x| Matrix::vectors(x.view())),
            ..Default::default()
        };
        let x = AutoIteration { problem: RealProblem::Regression(fitted), options, lambda }.answer(y)?.x;
        let mut product = Product::new("a", problem.a);
        let mut fit = vec![0.0; y.nrows()];
        let mut squares = 0.0;
        for (x, y) in x.columns().into_iter().zip(y.to_array().columns()) {
            product.apply(&x.to_vec(), &mut fit)?;
            squares += partition.folds[fold]
                .iter()
                .map(|&i| partition.weights[i] * (fit[i] - y[i]).powi(2))
                .sum::<f64>();
        }
        // An iteration accepts only one starting vector, so it is kept only for a single target.
        self.starts[slot] = (x.ncols() == 1).then_some(x);
        Ok(squares)
    }
}
