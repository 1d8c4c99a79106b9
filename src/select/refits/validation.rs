//! The choice of λ by the loss on folds, for any model that can be fitted without one.

use std::cell::RefCell;

use super::partition::Partition;
use crate::prelude::*;
use crate::problem::Regression;
use crate::select::criterion::Criterion;
use crate::select::walk::{Effort, RETRIES, Walk};
use crate::select::watch::Watch;
use crate::solution::{Optimum, Selection};

/// A model with its training data. It may keep each fit as the starting point of the next.
pub(crate) trait FoldFit {
    /// Fits the rows outside a `fold`, and returns the sum of the weighted losses on that fold.
    fn held_out_loss(&mut self, fold: usize, lambda: f64) -> Result<f64>;
}

/// A search for λ by cross-validation.
pub(crate) struct Validation<'f> {
    /// The least-squares problem whose columns determine the range of λ.
    pub problem: Regression<'f>,
    pub criterion: &'f Criterion,
    pub partition: &'f Partition,
    pub effort: Effort,
    /// Whether the loss is the deviance of classes or counts.
    pub can_separate: bool,
}

impl Validation<'_> {
    /// Returns the λ with the least mean held-out loss, and the `fit` to all rows at that λ. A λ at which a fit fails
    /// becomes the lower end of the range.
    pub fn select<F: FoldFit, R>(
        &self,
        model: F,
        mut fit: impl FnMut(&F, f64) -> Result<R>,
    ) -> Result<(Selection, R)> {
        let model = RefCell::new(model);
        let mut fitted = None;
        let selection = self
            .search(&|fold, lambda| model.borrow_mut().held_out_loss(fold, lambda), &mut |lambda| {
                fit(&model.borrow(), lambda).map(|fit| fitted = Some(fit))
            })?;
        Ok((selection, fitted.expect("the search ends with a fit")))
    }

    fn search(
        &self,
        held_out_loss: &dyn Fn(usize, f64) -> Result<f64>,
        fit: &mut dyn FnMut(f64) -> Result<()>,
    ) -> Result<Selection> {
        let Self { problem, criterion, partition, effort, can_separate } = *self;
        let watch = Watch::new(criterion);
        let folds = RefCell::new(Vec::from_iter(0..partition.folds.len()));
        // Each λ that was scored, with the loss on each of the folds.
        let history = RefCell::new(Vec::new());
        let counts = || -> Array1<f64> {
            folds
                .borrow()
                .iter()
                .map(|&fold| (partition.folds[fold].len() / problem.a.parts()) as f64)
                .collect()
        };
        let has_no_fit = |error: &Error| error.is(Cause::NoOptimum) || error.is(Cause::SharedNullVector);
        let score = |lambda: f64| {
            // If the other rows have no fit at all, as when a fold holds the only event, that fold says nothing about λ.
            // The default criterion drops it at the first λ.
            let may_drop_folds = criterion.is_default && history.borrow().is_empty();
            let mut scored = folds.borrow_mut();
            let mut losses = Vec::new();
            while let Some(&fold) = scored.get(losses.len()) {
                match held_out_loss(fold, lambda) {
                    Err(error) if may_drop_folds && scored.len() > 1 && has_no_fit(&error) => {
                        scored.remove(losses.len());
                    }
                    loss => losses.push(loss?),
                }
                watch.report(Some(lambda), None);
                watch.check()?;
            }
            drop(scored);
            let total = aview1(&losses).sum();
            history.borrow_mut().push((lambda, Array1::from(losses)));
            match total.is_finite() {
                true => Ok(total / counts().sum()),
                false => Err(Error::out_of_range("the loss on the held-out rows is too large for an f64")),
            }
        };
        let walk = Walk::new(&problem, effort, &watch, &score)?;
        let mut failures = 0;
        loop {
            let mut found = walk.least()?;
            if criterion.one_standard_error && found.optimum != Optimum::Flat {
                let at_best = history.borrow().iter().find(|(lambda, _)| *lambda == found.log.exp()).cloned();
                found =
                    walk.within_one_standard_error(found, &(at_best.expect("it was scored").1 / counts()));
            } else if can_separate {
                found = walk.short_of_separation(found, partition.weights.sum(), counts().sum());
            }
            let selection = walk.selection(criterion.kind(), found)?;
            match fit(selection.lambda) {
                Err(error) if failures < RETRIES => walk.retreat(found.log, error),
                outcome => return outcome.map(|()| selection),
            }
            failures += 1;
        }
    }
}
