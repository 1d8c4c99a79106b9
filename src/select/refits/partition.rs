//! The rows of each fold.

use crate::prelude::*;
use crate::problem::Regression;
use crate::select::criterion::Criterion;
use crate::select::data::row_weights;

pub(crate) struct Partition {
    /// The real rows of positive weight in each fold.
    pub folds: Vec<Vec<usize>>,
    pub weights: Array1<f64>,
}

impl Partition {
    /// The most numbers, 1 GB, that the starting points of all folds may take.
    pub const MAX_STORED: usize = 1 << 27;

    /// Adds the index of the `fold` to the `error` of the fit without it.
    pub fn failure(fold: usize, error: Error) -> Error {
        error.of_tuned_call().within(format_args!("without fold {fold} of the `criterion`"))
    }

    pub fn new(problem: &Regression<'_>, criterion: &Criterion) -> Result<Self> {
        let m = problem.a.nrows();
        let weights = row_weights(problem);
        let live: Vec<usize> = (0..m).filter(|&i| weights[i] > 0.0).collect();
        let folds = criterion.rule.folds(&live, m, problem.a.parts())?;
        Ok(Self {
            folds: folds.into_iter().map(|fold| fold.into_iter().map(|k| live[k]).collect()).collect(),
            weights,
        })
    }

    /// Returns the weights, with zeros on the rows of the `fold`.
    pub fn without(&self, fold: usize) -> Array1<f64> {
        let mut weights = self.weights.clone();
        self.folds[fold].iter().for_each(|&i| weights[i] = 0.0);
        weights
    }
}
