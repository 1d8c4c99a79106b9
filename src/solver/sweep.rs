//! [`Auto`] for fixed right-hand sides and many λ, after one pass over the data.

use ndarray::{Array1, ArrayView2};

use super::Auto;
use super::direct::{Data, Plan, Wanted};
use crate::error::Result;
use crate::problem::{Purpose, Targets, Task};
use crate::refine::{Cross, Design, Root};
use crate::solution::Answer;

pub(crate) struct Sweep<'a> {
    pub(super) plan: Plan<'a>,
    pub(crate) cross: Option<Cross>,
}

impl<'a> Sweep<'a> {
    /// For a `task` that has been checked. Every later call must pass the same `y`.
    pub(crate) fn new(task: Task<'a>, y: &Targets<'_>, solver: Auto) -> Result<Self> {
        let (plan, cross) = Plan::new(Box::new(solver), task, Some(y), Purpose::Other)?;
        Ok(Self { plan, cross })
    }

    pub(crate) fn task(&self) -> Task<'a> {
        self.plan.task()
    }

    pub(crate) fn tolerance(&self) -> f64 {
        self.plan.tolerance
    }

    pub(crate) fn data(&self) -> &Data<'a> {
        &self.plan.data
    }

    pub(crate) fn design(&self) -> &Design<'a> {
        match &self.plan.data {
            Data::Regression(design) => design,
            Data::Shifted(_) => unreachable!("models pose only least squares"),
        }
    }

    /// Whether another pass over the data, for the last digits of statistics, costs next to nothing.
    fn is_small(&self) -> bool {
        let a = self.task().a();
        a.nrows() as f64 * (a.ncols() as f64).powi(2) < 1e7
    }

    /// A root of the data for statistics.
    pub(crate) fn root(&self) -> Result<Root> {
        self.design().root(if self.is_small() { 1e-13 } else { 1e-9 })
    }

    pub(crate) fn residual_norms(&self, x: ArrayView2<'_, f64>, y: &Targets<'_>) -> Array1<f64> {
        self.design().residual_norms(x, y, self.cross.as_ref().filter(|_| !self.is_small()))
    }

    /// Solves for all of `y`, or for one `column` of it.
    pub(crate) fn solve(
        &self,
        y: &Targets<'_>,
        column: Option<usize>,
        lambda: f64,
        wanted: Wanted,
    ) -> Result<Answer> {
        let part = column.map(|k| y.column(k));
        let y = part.as_ref().unwrap_or(y);
        let cross =
            self.cross.as_ref().map(|cross| column.map_or_else(|| cross.clone(), |k| cross.column(k)));
        self.plan.answer(&self.plan.prepare(lambda, Some(y))?, lambda, y, cross, wanted)
    }
}
