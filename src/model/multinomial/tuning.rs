//! The choice of λ by the deviance on held-out folds. Each fold's fit starts from its last.

use super::loss::{Labelled, SoftmaxPoint, softmax};
use super::newton::SoftmaxModel;
use crate::model::likelihood::Maximum;
use crate::prelude::*;
use crate::problem::Regression;
use crate::select::{Criterion, Effort, FoldFit, Goal, Partition, Response, TrainingRows, Validation};
use crate::solution::Selection;

/// A score needs six digits. More would take the slower solver wherever columns are redundant.
const TRIAL_TOLERANCE: f64 = 1e-7;
/// With at most this many entries, that solver takes under a millisecond a step, so the search may use it freely.
const FEW_PAIRED_ENTRIES: usize = 1 << 13;

struct MultinomialFolds<'f> {
    data: &'f Labelled<'f>,
    model: SoftmaxModel<'f>,
    /// `whole` has all folds and rows, and `scored` has only those that are scored.
    whole: &'f Partition,
    scored: &'f Partition,
    /// For each scored fold, its index in `whole` and its last fit.
    folds: Vec<(usize, Option<Array2<f64>>)>,
}

impl FoldFit for MultinomialFolds<'_> {
    fn held_out_loss(&mut self, scored: usize, lambda: f64) -> Result<f64> {
        let (fold, start) = &mut self.folds[scored];
        let data = Labelled::new(self.data.columns, &self.data.classes, self.whole.without(*fold));
        let mut fit = self
            .model
            .fit(&data, lambda, start.take())
            .map_err(|error| Partition::failure(*fold, error))?
            .point;
        // Folds beyond the memory limit start from the null model each time.
        *start = ((*fold + 1) * fit.unknowns.len() <= Partition::MAX_STORED).then_some(fit.unknowns);
        let loss = |&i: &usize| {
            let scores = fit.scores.row_mut(i).into_slice().expect("it is row-major");
            softmax(scores, data.labels.len(), |_| (data.classes[i], self.data.weights[i]))
        };
        Ok(2.0 * self.scored.folds[scored].iter().map(loss).sum::<f64>())
    }
}

/// Chooses λ, and returns the fit at it too.
pub(super) fn select(
    model: SoftmaxModel<'_>,
    data: &Labelled<'_>,
    criterion: &Criterion,
) -> Result<(Selection, Maximum<SoftmaxPoint>)> {
    let SoftmaxModel { a, training, .. } = model;
    let Labelled { columns, classes: labels, .. } = data;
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
    let mut partition = Partition::new(&problem, criterion)?;
    let effort = Effort::of(a, true);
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
    let is_trial = data.labels.len().pow(2).saturating_mul(a.entries()) > FEW_PAIRED_ENTRIES;
    let tolerance = if is_trial { effort.tolerance.max(TRIAL_TOLERANCE) } else { effort.tolerance };
    let folds = MultinomialFolds {
        data,
        model: SoftmaxModel { tolerance, is_trial, ..model },
        whole: &whole,
        scored: &partition,
        folds,
    };
    Validation { problem, criterion, partition: &partition, effort, can_separate: true }
        .select(folds, |_, lambda| model.fit(data, lambda, None))
}
