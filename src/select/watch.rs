//! The reports of one search to the callback of its criterion.

use std::cell::Cell;

use super::criterion::Criterion;
use crate::prelude::*;
use crate::progress::{Callback, Progress};

/// Sends the reports, and remembers whether the callback has stopped the search.
pub(crate) struct Watch<'c> {
    callback: Option<&'c Callback<'c>>,
    reports: Cell<usize>,
    least_score: Cell<f64>,
    /// The λ of the least score so far.
    best_lambda: Cell<Option<f64>>,
    is_stopped: Cell<bool>,
}

/// Returns the error for a search that the callback stopped, with the best `lambda` so far.
pub(super) fn stopped(lambda: Option<f64>) -> Error {
    unconverged!(lambda, "the choice of λ was stopped by the callback").caused_by(Cause::Stopped)
}

impl<'c> Watch<'c> {
    pub fn new(criterion: &'c Criterion) -> Self {
        Self::of_callback(criterion.callback.as_ref())
    }

    pub fn of_callback(callback: Option<&'c Callback<'c>>) -> Self {
        Self {
            callback,
            reports: 0.into(),
            least_score: f64::INFINITY.into(),
            best_lambda: None.into(),
            is_stopped: false.into(),
        }
    }

    pub fn is_stopped(&self) -> bool {
        self.is_stopped.get()
    }

    /// Returns an error once the callback has stopped the search. A search may treat that error as a failed fit and go
    /// on, so it must check again at its end.
    pub fn check(&self) -> Result<()> {
        if self.is_stopped() { Err(stopped(self.best_lambda.get())) } else { Ok(()) }
    }

    /// Reports a score, or only that the search is going on.
    pub fn report(&self, lambda: Option<f64>, score: Option<f64>) {
        self.report_step(lambda, score.filter(|score| score.is_finite()), 0.0, 1.0);
    }

    /// Reports with the figures of an iteration too.
    pub fn report_step(
        &self,
        lambda: Option<f64>,
        score: Option<f64>,
        gradient_norm: f64,
        error_estimate: f64,
    ) {
        let Some(callback) = self.callback.filter(|_| !self.is_stopped()) else { return };
        if let Some(score) = score
            && lambda.is_some()
            && score < self.least_score.get()
        {
            self.least_score.set(score);
            self.best_lambda.set(lambda);
        }
        self.reports.set(self.reports.get() + 1);
        self.is_stopped.set(callback.stops(&Progress {
            iteration: self.reports.get(),
            gradient_norm,
            error_estimate,
            value: score,
            lambda,
            x: &[],
            parts: 0,
        }));
    }
}
