//! The penalised likelihood that is maximised.

use crate::model::options::Training;
use crate::prelude::*;

/// A negative log-likelihood, as a function of η. That has a row for each observation, and may have several columns.
pub(crate) trait Loss {
    /// Returns the most by which the `moves` of η take a row of positive weight away from its response. It is
    /// negative if every row's loss falls.
    fn opposition(&self, moves: ArrayView2<'_, f64>) -> f64;

    /// Names, for an error message, the rows that columns can separate from the others.
    fn separable_rows(&self) -> &'static str;
}

/// The cost is the `loss` at η = b + Ax, plus (λ/2)·P(x) for each column of x.
#[derive(Clone, Copy)]
pub(crate) struct Likelihood<'l> {
    pub loss: &'l dyn Loss,
    pub a: Matrix<'l>,
    pub training: &'l Training,
    pub lambda: f64,
}
