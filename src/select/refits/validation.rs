//! The choice of λ by the loss on folds, for any model that can be fitted without one.

use std::cell::RefCell;

use super::partition::Partition;
use crate::prelude::*;
use crate::problem::Regression;
use crate::select::criterion::Criterion;
use crate::select::walk::{Effort, RETRIES, Walk};
use crate::select::watch::Watch;
use crate::solution::{Optimum, Selection};

/// A model with its training data. It may keep its fits as starts for the next.
pub(crate) trait FoldFit {
    /// The sum of the weighted losses on one `fold`, of the fit to the other rows.
    fn held_out_loss(&mut self, fold: usize, lambda: f64) -> Result<f64>;
}

/// What is cross-validated.
pub(crate) struct Validation<'f> {
    /// The least-squares problem whose columns show where λ matters.
    pub problem: Regression<'f>,
    pub criterion: &'f Criterion,
    pub partition: &'f Partition,
    pub effort: Effort,
    /// Whether the loss is the deviance of classes or counts.
    pub can_separate: bool,
}

/// The losses so far.
struct FoldLosses<F> {
    model: F,
    /// The folds that are scored.
    folds: Vec<usize>,
    /// Each λ, with the loss on each of those.
    losses: Vec<(f64, Array1<f64>)>,
}

impl<F: FoldFit> FoldLosses<F> {
    /// Their sum. A fold without which there is no fit at all, such as one that holds the only event, says nothing about λ. The
    /// first λ leaves it out if we `may_drop_folds`.
    fn total(&mut self, lambda: f64, may_drop_folds: bool, watch: &Watch<'_>) -> Result<f64> {
        let has_no_fit = |error: &Error| error.is(Cause::NoOptimum) || error.is(Cause::SharedNullVector);
        let mut losses = Vec::new();
        while let Some(&fold) = self.folds.get(losses.len()) {
            match self.model.held_out_loss(fold, lambda) {
                Err(error)
                    if may_drop_folds
                        && self.losses.is_empty()
                        && self.folds.len() > 1
                        && has_no_fit(&error) =>
                {
                    self.folds.remove(losses.len());
                }
                loss => losses.push(loss?),
            }
            watch.report(Some(lambda), None);
            watch.check()?;
        }
        let total = aview1(&losses).sum();
        self.losses.push((lambda, losses.into()));
        if total.is_finite() {
            Ok(total)
        } else {
            Err(Error::out_of_range("the loss on the held-out rows is too large for an f64"))
        }
    }
}

impl Validation<'_> {
    /// The λ with the least mean loss on the rows that are held out, and the `fit` to all rows there. A λ at which either
    /// fails ends the range.
    pub fn select<F: FoldFit, R>(
        &self,
        model: F,
        mut fit: impl FnMut(&F, f64) -> Result<R>,
    ) -> Result<(Selection, R)> {
        let Self { problem, criterion, partition, effort, can_separate } = *self;
        let scored = RefCell::new(FoldLosses {
            model,
            folds: (0..partition.folds.len()).collect(),
            losses: Vec::new(),
        });
        let counts = || -> Array1<f64> {
            scored
                .borrow()
                .folds
                .iter()
                .map(|&fold| (partition.folds[fold].len() / problem.a.parts()) as f64)
                .collect()
        };
        let watch = Watch::new(criterion);
        let score = |lambda: f64| {
            let total = scored.borrow_mut().total(lambda, criterion.is_default, &watch)?;
            Ok(total / counts().sum())
        };
        let walk = Walk::new(&problem, effort, &watch, &score)?;
        let mut failures = 0;
        loop {
            let mut found = walk.least()?;
            if criterion.one_standard_error && found.1 != Optimum::Flat {
                let at_best =
                    scored.borrow().losses.iter().find(|(lambda, _)| *lambda == found.0.log.exp()).cloned();
                found =
                    walk.within_one_standard_error(found, &(at_best.expect("it was scored").1 / counts()));
            } else if can_separate {
                found = walk.short_of_separation(found, partition.weights.sum(), counts().sum());
            }
            let selection = walk.selection(criterion.kind(), found)?;
            match fit(&scored.borrow().model, selection.lambda) {
                Ok(fit) => return Ok((selection, fit)),
                Err(error) if failures == RETRIES => return Err(error),
                Err(error) => walk.retreat(found.0.log, error),
            }
            failures += 1;
        }
    }
}
