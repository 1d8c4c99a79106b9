//! λ by the deviance on folds of rows. Each fold's fit starts from its last.

use super::columns::Columns;
use super::newton::{Labelled, softmax};
use crate::model::options::Training;
use crate::prelude::*;
use crate::problem::Regression;
use crate::select::{Criterion, Effort, Partition, Rule, cross_validate};
use crate::solution::Selection;

const DEFAULT_FOLDS: usize = 5;

/// Folds that deal out the rows of each class in turn.
fn stratified(labels: &[usize], weights: &Array1<f64>) -> Criterion {
    let (mut order, mut folds) =
        (Vec::from_iter((0..labels.len()).filter(|&i| weights[i] > 0.0)), vec![0; labels.len()]);
    order.sort_by_key(|&i| labels[i]);
    order.into_iter().enumerate().for_each(|(place, i)| folds[i] = place % DEFAULT_FOLDS);
    Criterion::grouped(folds)
}

pub(super) fn select(
    (a, columns): (Matrix<'_>, &Columns),
    (labels, weights): (&[usize], &Array1<f64>),
    training: &Training,
    criterion: &Criterion,
    limit: usize,
) -> Result<Selection> {
    criterion.check()?;
    let criterion = match criterion.rule {
        Rule::Blocks(_) | Rule::Groups(_) => criterion.clone(),
        Rule::ExpectedError => {
            Criterion { one_standard_error: criterion.one_standard_error, ..stratified(labels, weights) }
        }
        _ => {
            return Err(invalid!(
                "criterion",
                "does not apply to a `Multinomial`, which takes `k_fold`, `grouped` or the default"
            ));
        }
    };
    let problem = Regression { a: a.centred(columns.means.as_deref()), ..training.problem(a) };
    let (mut partition, effort) = (Partition::new(&problem, &criterion)?, Effort::of(a));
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
            "leaves no fold whose classes the other folds can tell apart; shuffle the rows, or use `Criterion::default()`"
        ));
    }
    let deviance = |lambda: f64, ((fold, start), rows): (&mut (usize, Option<Array2<f64>>), &Vec<usize>)| {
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
        Ok(2.0 * rows.iter().map(loss).sum::<f64>())
    };
    cross_validate(&problem, (&criterion, &partition), effort, |lambda| {
        folds.iter_mut().zip(&partition.folds).map(|fold| deviance(lambda, fold)).collect()
    })
}
