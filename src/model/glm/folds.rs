//! The choice of λ by the deviance on held-out folds. Each fold's fit starts from its own fit at the nearest λ.

use super::reweighting::{GlmPoint, converge};
use super::sample::{Choice, Sample};
use crate::model::linear::Linear;
use crate::model::options::Controls;
use crate::prelude::*;
use crate::problem::Regression;
use crate::select::{Criterion, Effort, FoldFit, Partition, Validation};

/// The number of fits that a fold keeps as starts. Each takes about 8 numbers for each row and column.
const REMEMBERED: usize = 3;

/// The fits to one set of rows, each of which starts from the nearest of the last few.
pub(super) struct Refits<'s> {
    pub sample: Sample<'s>,
    fits: Vec<(f64, Linear)>,
    capacity: usize,
}

impl<'s> Refits<'s> {
    pub fn new(sample: Sample<'s>, capacity: usize) -> Self {
        Self { sample, fits: Vec::new(), capacity }
    }

    pub fn nearest(&self, lambda: f64) -> Option<&Linear> {
        let distance = |other: f64| (other / lambda).ln().abs();
        self.fits.iter().min_by(|a, b| distance(a.0).total_cmp(&distance(b.0))).map(|fit| &fit.1)
    }

    pub fn fit(&mut self, lambda: f64) -> Result<GlmPoint> {
        let point = converge(&self.sample, lambda, self.nearest(lambda))?.point;
        if self.fits.len() == self.capacity {
            self.fits.remove(0);
        }
        self.fits.push((lambda, point.linear.clone()));
        Ok(point)
    }
}

struct GlmFolds<'s> {
    whole: &'s Sample<'s>,
    partition: &'s Partition,
    /// The fits of each fold. If memory allows fewer slots than folds, several folds share one.
    slots: Vec<Refits<'s>>,
}

impl FoldFit for GlmFolds<'_> {
    fn held_out_loss(&mut self, fold: usize, lambda: f64) -> Result<f64> {
        let Self { whole, partition, .. } = *self;
        let slots = self.slots.len();
        let own = &mut self.slots[fold % slots];
        if slots < partition.folds.len() {
            own.sample = whole.reweighted(partition.without(fold), whole.training.controls.clone());
        }
        let fit = own.fit(lambda).map_err(|error| Partition::failure(fold, error))?;
        let eta = whole.eta(&fit.linear)?;
        let loss = |&i: &usize| whole.weights[i] * whole.distribution.loss(whole.y[i], eta[i]).value;
        Ok(2.0 * partition.folds[fold].iter().map(loss).sum::<f64>())
    }
}

/// Chooses λ. `problem` is the working problem of the null model.
pub(super) fn select(sample: &Sample<'_>, problem: Regression<'_>, criterion: &Criterion) -> Result<Choice> {
    let effort = Effort::of(problem.a, true);
    let partition = &Partition::new(&sample.problem(), criterion)?;
    let controls =
        Controls { tolerance: Some(effort.tolerance), statistics: false, ..sample.training.controls.clone() };
    let whole = &sample.with_controls(controls.clone());
    let slots = (Partition::MAX_STORED / (8 * REMEMBERED * (sample.a.nrows() + sample.a.ncols())))
        .clamp(1, partition.folds.len());
    let without =
        |fold| Refits::new(sample.reweighted(partition.without(fold), controls.clone()), REMEMBERED);
    let folds = GlmFolds { whole, partition, slots: (0..slots).map(without).collect() };
    Validation { problem, criterion, partition, effort, can_separate: sample.can_separate() }
        .select(folds, |folds, lambda| {
            Ok(Some(converge(whole, lambda, folds.slots[0].nearest(lambda))?.point.linear))
        })
}
