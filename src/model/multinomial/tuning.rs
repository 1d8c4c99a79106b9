//! λ by the deviance on folds of rows. Each fold's fit starts from its last.

use super::newton::{Labelled, softmax};
use crate::model::options::Training;
use crate::prelude::*;
use crate::problem::Regression;
use crate::select::{Criterion, Effort, Goal, Partition, Response, TrainingRows, Validation, cross_validate};
use crate::solution::Selection;

/// The choice, and what `fit` gives there.
pub(super) fn select<R>(
    a: Matrix<'_>,
    data: &Labelled<'_>,
    training: &Training,
    criterion: &Criterion,
    limit: usize,
    fit: impl FnMut(f64) -> Result<R>,
) -> Result<(Selection, R)> {
    let Labelled { columns, classes: labels, weights, .. } = data;
    let y = Array2::from_shape_fn((labels.len(), 1), |(i, _)| labels[i] as f64);
    let criterion = &criterion.resolved(Goal::Prediction(&TrainingRows {
        problem: training.problem(a),
        has_intercept: training.has_intercept,
        y: Matrix::vectors(y.view()),
        response: Response::Classes,
        has_leverages: false,
    }))?;
    if !criterion.has_folds() {
        return Err(invalid!(
            "criterion",
            "does not apply to a `Multinomial`, which takes `k_fold`, `grouped` or the default"
        ));
    }
    let problem = Regression { a: a.centred(columns.means.as_deref()), ..training.problem(a) };
    let (mut partition, effort) = (Partition::new(&problem, criterion)?, Effort::of(a));
    let whole = Partition { folds: partition.folds.clone(), weights: partition.weights.clone() };
    let without = |fold: usize| Labelled::new(columns, labels, whole.without(fold));
    // A row whose class the other folds lack has an infinite loss at every λ, and so says nothing about λ.
    let mut folds = Vec::new();
    for (fold, mut rows) in std::mem::take(&mut partition.folds).into_iter().enumerate() {
        let known = without(fold).labels;
        rows.retain(|&i| known.len() > 1 && known.binary_search(&labels[i]).is_ok());
        if !rows.is_empty() {
            folds.push((fold, None));
            partition.folds.push(rows);
        }
    }
    if folds.is_empty() {
        return Err(invalid!(
            "criterion",
            "leaves no fold whose classes the other folds can tell apart; every class needs rows in two folds"
        ));
    }
    let deviance = |scored: usize, lambda: f64| {
        let (fold, start) = &mut folds[scored];
        let data = without(*fold);
        let (mut fit, _) = data
            .converge((problem.penalty, lambda), start.take(), effort.tolerance, limit)
            .map_err(|error| Partition::failure(*fold, error))?;
        // Further folds start afresh.
        *start = ((*fold + 1) * fit.unknowns.len() <= Partition::MAX_STORED).then_some(fit.unknowns);
        let loss = |&i: &usize| {
            softmax(fit.scores.row_mut(i).into_slice().expect("it is row-major"), data.labels.len(), |_| {
                (data.classes[i], weights[i])
            })
        };
        Ok(2.0 * partition.folds[scored].iter().map(loss).sum::<f64>())
    };
    cross_validate(
        &problem,
        &Validation { criterion, partition: &partition, effort, can_separate: true },
        deviance,
        fit,
    )
}
