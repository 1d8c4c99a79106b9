//! The reports of one search to the callback of its criterion.

use std::cell::Cell;

use super::criterion::Criterion;
use crate::prelude::*;
use crate::progress::{Callback, Progress};

pub(crate) struct Watch<'c> {
    callback: Option<&'c Callback<'static>>,
    reports: Cell<usize>,
    /// The least score so far, and its λ.
    best: Cell<Option<(f64, f64)>>,
    is_stopped: Cell<bool>,
}

/// The error of a search that was stopped at this best `lambda`.
pub(super) fn stopped(lambda: Option<f64>) -> Error {
    unconverged!(lambda, "the choice of λ was stopped by the callback").caused_by(Cause::Stopped)
}

impl<'c> Watch<'c> {
    pub fn new(criterion: &'c Criterion) -> Self {
        let callback = criterion.callback.as_ref();
        Self { callback, reports: Cell::new(0), best: Cell::new(None), is_stopped: Cell::new(false) }
    }

    /// An error once the callback has stopped the search. A search may take that for a fit that failed, so it checks again
    /// at its end.
    pub fn check(&self) -> Result<()> {
        if self.is_stopped.get() { Err(stopped(self.best.get().map(|best| best.1))) } else { Ok(()) }
    }

    pub fn report(&self, lambda: Option<f64>, score: Option<f64>) {
        let Some(callback) = self.callback.filter(|_| !self.is_stopped.get()) else { return };
        let score = score.filter(|score| score.is_finite());
        let is_best = |point: &(f64, f64)| self.best.get().is_none_or(|best| point.0 < best.0);
        self.best.set(score.zip(lambda).filter(is_best).or(self.best.get()));
        self.reports.set(self.reports.get() + 1);
        self.is_stopped.set(callback.stops(&Progress {
            iteration: self.reports.get(),
            gradient_norm: 0.0,
            error_estimate: 1.0,
            value: score,
            lambda,
            x: &[],
            parts: 0,
        }));
    }
}
