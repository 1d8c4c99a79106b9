//! λ by the deviance on folds of rows. Each fold's fit starts from its own at the nearest λ.

use std::cell::RefCell;

use super::reweighting::converge;
use super::sample::{Sample, column};
use crate::kernel::means_of;
use crate::model::linear::Linear;
use crate::model::options::Controls;
use crate::prelude::*;
use crate::problem::Regression;
use crate::select::{Criterion, Effort, Partition, Validation, cross_validate};
use crate::solution::Selection;

/// The values of λ at which a fold keeps its fit. Each takes about 8 numbers for each row and column.
const REMEMBERED: usize = 3;

/// The fits without one fold.
struct Refits<'s> {
    sample: Sample<'s>,
    fits: Vec<(f64, Linear)>,
}

impl Refits<'_> {
    fn nearest(&self, lambda: f64) -> Option<&Linear> {
        let distance = |other: f64| (other / lambda).ln().abs();
        self.fits.iter().min_by(|a, b| distance(a.0).total_cmp(&distance(b.0))).map(|fit| &fit.1)
    }
}

/// The choice, and coefficients near it.
pub(super) fn select(
    sample: &Sample<'_>,
    criterion: &Criterion,
    limit: usize,
) -> Result<(Selection, Option<Linear>)> {
    let (eta, effort) = (sample.null_model()?.1, Effort::of(sample.a));
    let problem = Regression { weights: Some(column(&sample.weights)), ..sample.training.problem(sample.a) };
    let partition = Partition::new(&problem, criterion)?;
    let controls =
        Controls { tolerance: Some(effort.tolerance), statistics: false, ..sample.training.controls.clone() };
    // Folds beyond these share the starts of the others.
    let slots = (Partition::MAX_STORED / (8 * REMEMBERED * (sample.a.nrows() + sample.a.ncols())))
        .clamp(1, partition.folds.len());
    let without = |fold| sample.reweighted(partition.without(fold), controls.clone());
    let all = RefCell::new(Vec::from_iter(
        (0..slots).map(|fold| Refits { sample: without(fold), fits: Vec::new() }),
    ));
    let deviance = |fold: usize, lambda: f64| {
        let own = &mut all.borrow_mut()[fold % slots];
        if slots < partition.folds.len() {
            own.sample = without(fold);
        }
        let fit = converge(&own.sample, lambda, own.nearest(lambda), limit)
            .map_err(|error| Partition::failure(fold, error))?;
        let eta = sample.eta(&fit.point.linear)?;
        if own.fits.len() == REMEMBERED {
            own.fits.remove(0);
        }
        own.fits.push((lambda, fit.point.linear));
        let loss = |&i: &usize| sample.weights[i] * sample.distribution.loss(sample.y[i], eta[i]).value;
        Ok(2.0 * partition.folds[fold].iter().map(loss).sum::<f64>())
    };
    // λ is measured against the curvature of the model without slopes.
    let losses = sample.losses(|i| eta[i]);
    let curvatures = losses.curvatures();
    let weights = Some(column(&curvatures));
    let means = sample.training.has_intercept.then(|| means_of("a", sample.a, weights)).transpose()?;
    let working = Regression { a: sample.a.centred(means.as_deref()), weights, ..problem };
    let whole = sample.reweighted(sample.weights.clone(), controls.clone());
    let fit =
        |lambda| Ok(Some(converge(&whole, lambda, all.borrow()[0].nearest(lambda), limit)?.point.linear));
    let validation =
        Validation { criterion, partition: &partition, effort, can_separate: sample.can_separate() };
    cross_validate(&working, &validation, deviance, fit)
}
