//! Cross-validation of least squares by refits.

use super::lanczos::FoldRuns;
use super::partition::Partition;
use super::search::{Effort, Validation, cross_validate};
use crate::constrained::solve_bounded;
use crate::krylov::Guess;
use crate::plan::{Driver, Output};
use crate::prelude::*;
use crate::problem::IterativeOptions;
use crate::problem::{RealProblem, Regression, Targets};
use crate::select::criterion::Criterion;
use crate::solution::Selection;
use crate::spectral::inaccurate;
use crate::system::residual_norms;

/// One λ for all the columns of `y`, by a `criterion` that has folds.
pub(crate) fn select_by_refits(
    problem: Regression<'_>,
    y: Matrix<'_>,
    criterion: &Criterion,
    bounds: Option<&[Array1<f64>; 2]>,
) -> Result<Selection> {
    let partition = Partition::new(&problem, criterion)?;
    let mut runs = bounds.is_none().then(|| FoldRuns::new(&problem, y, &partition)).flatten();
    let effort = if runs.is_some() { Effort::SHARED } else { Effort::of(problem.a) };
    let guesses: Vec<Guess> = partition.folds.iter().map(|_| Guess::default()).collect();
    let refit = |fold: usize, lambda: f64| {
        let others = partition.without(fold).insert_axis(Axis(1));
        let weights = Some(Matrix::vectors(others.view()));
        let [a, y] = [problem.a, y].map(|matrix| matrix.centred(None).with_epsilon(f64::EPSILON));
        let [a_means, y_means] = [a, y].map(|matrix| problem.a.means().map(|_| matrix.column_means(weights)));
        let (fitted, y) = (
            Regression { a: a.centred(a_means.as_deref()), weights, ..problem },
            Targets::unchecked(y.centred(y_means.as_deref())),
        );
        let answer = match bounds {
            Some(bounds) => {
                let options = IterativeOptions { tolerance: Some(effort.tolerance), ..Default::default() };
                solve_bounded(fitted, bounds, &options, y.values, lambda)?
            }
            None => {
                let mut driver =
                    Driver::for_targets(RealProblem::Regression(fitted), &y, Some(effort.tolerance))?;
                driver.guess = Some(&guesses[fold]);
                driver.attempt(&y, lambda, Output::X).ok_or_else(|| inaccurate(lambda))?
            }
        };
        let held = &partition.weights.view().insert_axis(Axis(1)) - &others;
        let held = Regression { weights: Some(Matrix::vectors(held.view())), ..fitted };
        Ok(residual_norms(&held, answer.into_extended().view(), &y).pow2().sum())
    };
    let mean_squares = |fold: usize, lambda: f64| {
        let shared = runs.as_mut().and_then(|runs| runs.squared_errors(fold, lambda));
        Ok(shared.map_or_else(|| refit(fold, lambda), Ok)? / y.ncols().max(1) as f64)
    };
    let validation = Validation { criterion, partition: &partition, effort, can_separate: false };
    let select = || Ok(cross_validate(&problem, &validation, mean_squares, |_| Ok(()))?.0);
    if problem.a.is_sparse() { threads::in_pool(select) } else { select() }
}
