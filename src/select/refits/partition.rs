//! The rows of each fold.

use crate::prelude::*;
use crate::problem::Regression;
use crate::select::criterion::Criterion;
use crate::select::data::row_weights;

pub(crate) struct Partition {
    /// The real rows with weight in each fold.
    pub folds: Vec<Vec<usize>>,
    pub weights: Array1<f64>,
}

impl Partition {
    /// The numbers that the starts of all folds may take, which is 1 GB.
    pub const MAX_STORED: usize = 1 << 27;

    /// The `error` of a fit without this `fold`.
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

    /// The weights of the other rows, and zeros.
    pub fn without(&self, fold: usize) -> Array1<f64> {
        let mut weights = self.weights.clone();
        self.folds[fold].iter().for_each(|&i| weights[i] = 0.0);
        weights
    }
}
