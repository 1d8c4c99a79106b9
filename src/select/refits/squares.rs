//! Cross-validation of least squares by refits.

use super::lanczos::FoldRuns;
use super::partition::Partition;
use super::search::{Effort, Validation, cross_validate};
use crate::constrained::solve_bounded;
use crate::krylov::Guess;
use crate::plan::{AutoIteration, Driver, Output, PROJECTION_STEPS};
use crate::prelude::*;
use crate::problem::IterativeOptions;
use crate::problem::{RealProblem, Regression, Targets};
use crate::select::criterion::Criterion;
use crate::solution::Selection;
use crate::spectral::inaccurate;
use crate::system::{Product, residual_norms};

/// One λ for all the columns of `y`, by a `criterion` that has folds.
pub(crate) fn select_by_refits(
    problem: Regression<'_>,
    y: Matrix<'_>,
    criterion: &Criterion,
    bounds: Option<&[Array1<f64>; 2]>,
) -> Result<Selection> {
    let partition = Partition::new(&problem, criterion)?;
    let has_operator = RealProblem::Regression(problem).has_operator();
    let mut runs =
        (bounds.is_none() && !has_operator).then(|| FoldRuns::new(&problem, y, &partition)).flatten();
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
    let mut starts = vec![None; partition.folds.len()];
    let mut refit = |fold: usize, lambda: f64| match has_operator {
        true => by_iteration(problem, y, &partition, fold, lambda, effort.tolerance, &mut starts),
        false => refit(fold, lambda),
    };
    let mean_squares = |fold: usize, lambda: f64| {
        let shared = runs.as_mut().and_then(|runs| runs.squared_errors(fold, lambda));
        Ok(shared.map_or_else(|| refit(fold, lambda), Ok)? / y.ncols().max(1) as f64)
    };
    let validation = Validation { criterion, partition: &partition, effort, can_separate: false };
    let select = || Ok(cross_validate(&problem, &validation, mean_squares, |_| Ok(()))?.0);
    if problem.a.is_sparse() && !has_operator { threads::in_pool(select) } else { select() }
}

/// The squared errors on one `fold` of an operator's rows, which the fit gives weights of zero. It begins at the last x of its fold.
fn by_iteration(
    problem: Regression<'_>,
    y: Matrix<'_>,
    partition: &Partition,
    fold: usize,
    lambda: f64,
    tolerance: f64,
    starts: &mut [Option<Array2<f64>>],
) -> Result<f64> {
    let others = partition.without(fold).insert_axis(Axis(1));
    let fitted = Regression { weights: Some(Matrix::vectors(others.view())), ..problem };
    // Folds beyond the room for their x share those of the others.
    let slot = fold % (Partition::MAX_STORED / problem.a.ncols().max(1)).max(1);
    let options = IterativeOptions {
        tolerance: Some(tolerance.max(problem.a.epsilon().sqrt())),
        max_iterations: Some(PROJECTION_STEPS),
        start: starts[slot].as_ref().map(|x| Matrix::vectors(x.view())),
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
    // An iteration takes one start for all its targets.
    starts[slot] = (x.ncols() == 1).then_some(x);
    Ok(squares)
}
