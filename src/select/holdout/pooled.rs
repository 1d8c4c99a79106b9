//! Cross-validation of a path, for each target or for the sum over all of them.

use super::errors::Holdout;
use crate::prelude::*;
use crate::select::evaluator::CrossValidator;

pub(crate) struct Pooled<'p> {
    pub holdout: Holdout<'p>,
    /// The factor of each target's squares in the sum. `None` keeps the targets apart.
    pub shares: Option<Array1<f64>>,
    pub parts: usize,
}

impl Pooled<'_> {
    /// Replaces each pooled point by one point for each target.
    fn spread(&self, points: &[(f64, usize)]) -> Vec<(f64, usize)> {
        let targets = |k| self.shares.as_ref().map_or(k..k + 1, |shares| 0..shares.len());
        points.iter().flat_map(|&(lambda, k)| targets(k).map(move |target| (lambda, target))).collect()
    }

    /// Returns the sum for point `k`, given the `squares` at the points that `spread` returned.
    fn sum(&self, k: usize, squares: impl Fn(usize) -> f64) -> f64 {
        let Some(shares) = &self.shares else { return squares(k) };
        shares.indexed_iter().map(|(target, share)| share * squares(k * shares.len() + target)).sum()
    }
}

impl CrossValidator for Pooled<'_> {
    fn squared_errors(&self, points: &[(f64, usize)], is_checked: bool) -> Vec<f64> {
        let squares = self.holdout.squared_errors(&self.spread(points), is_checked);
        (0..points.len()).map(|k| self.sum(k, |index| squares[index])).collect()
    }

    fn fold_means(&self, point: (f64, usize)) -> Array1<f64> {
        let squares = self.holdout.map_errors(&self.spread(&[point]), |_| 1.0, |errors| errors.values.pow2());
        let mean = |(fold, rows): (usize, &&[usize])| {
            self.sum(0, |target| squares[target][fold]) / (rows.len() / self.parts) as f64
        };
        self.holdout.members().iter().enumerate().map(mean).collect()
    }

    fn least_slack(&self) -> f64 {
        self.holdout.least_slack()
    }
}
