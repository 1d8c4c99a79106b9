//! What the default criterion stands for, which depends on what the caller wants from the fit.

use std::collections::BTreeMap;

use super::criterion::{Criterion, Rule};
use super::refits::Partition;
use crate::auto::selects_on_decomposition;
use crate::equations::WeightedRows;
use crate::kernel::means_of;
use crate::krylov::Product;
use crate::numeric::random_vector;
use crate::prelude::*;
use crate::problem::{RealProblem, Regression};

const DEFAULT_FOLDS: usize = 5;

impl Default for Criterion {
    /// The rule that suits the call. [`Selection::criterion`](crate::Selection::criterion) says which ran.
    ///
    /// | call | goal | rule |
    /// |---|---|---|
    /// | `solve_tuned`, `LambdaPath`, `Accumulator` | x itself | [`expected_error`](Self::expected_error) |
    /// | `Ridge`, `Glm` | prediction | [`leave_one_out`](Self::leave_one_out); five folds with bounds, or on data too large to decompose |
    /// | `Multinomial` | prediction | five folds |
    /// | `Smoother`, `Spline`; a λ for each term | a curve that does not follow the noise | [`reml`](Self::reml) |
    ///
    /// These folds do not depend on the order of the rows, and share each class evenly. Where repeated rows
    /// [mislead](crate::Optimum::Misled) leave-one-out, or too few rows are left for it, `Ridge` uses the expected error.
    fn default() -> Self {
        Self { is_default: true, ..Self::expected_error() }
    }
}

/// Any goal but x itself, for which the default needs no change.
pub(crate) enum Goal<'g> {
    /// A curve, or the variance of each of several terms. GCV would interpolate the noise of one short series in five.
    Smoothness,
    Prediction(&'g TrainingRows<'g>),
}

/// The training data of a model.
pub(crate) struct TrainingRows<'r> {
    /// It need not be centred.
    pub problem: Regression<'r>,
    pub has_intercept: bool,
    pub y: Matrix<'r>,
    pub response: Response,
    /// Whether one fit gives the score of leaving out each row.
    pub has_leverages: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Response {
    /// Fitted by least squares, so the expected error applies too.
    Squares,
    /// Fitted by a likelihood.
    Numbers,
    Classes,
}

impl Criterion {
    /// The criterion that runs. `expected_error()` stands for the default wherever there is no spectrum for it to read.
    pub(crate) fn resolved(&self, goal: Goal<'_>) -> Result<Self> {
        self.check()?;
        Ok(match (&self.rule, goal) {
            (Rule::ExpectedError, Goal::Smoothness) => Self::reml(),
            (Rule::ExpectedError, Goal::Prediction(rows))
                if self.is_default || rows.response != Response::Squares =>
            {
                let problem = RealProblem::Regression(rows.problem);
                let is_decomposed =
                    |leaves_one_out| selects_on_decomposition(&problem, false, leaves_one_out);
                let is_quick = is_decomposed(true) && (problem.a().is_dense() || is_decomposed(false));
                if rows.has_leverages && is_quick {
                    Self::leave_one_out()
                } else {
                    Self { is_default: true, ..Self::grouped(rows.dealt_folds()?) }
                }
            }
            (Rule::Blocks(_), Goal::Prediction(rows)) if rows.response == Response::Classes => {
                rows.stratified(self)?
            }
            _ => self.clone(),
        })
    }

    /// For least squares: what runs if the resolved criterion is misled, or has no score.
    pub(crate) fn fallback(&self) -> Option<Self> {
        self.is_default.then(Self::expected_error)
    }
}

impl TrainingRows<'_> {
    /// The fold of each row. The rows are sorted by their content and dealt out in turn, so their order has no effect.
    fn dealt_folds(&self) -> Result<Vec<usize>> {
        let (places, y) = (self.places()?, self.y.to_array());
        let weights = self.problem.weights.map_or_else(|| Array2::ones((places.len(), 1)), Matrix::to_array);
        // With y first, each fold gets its share of every class and of rare counts. Least squares may have many y, and
        // the folds of one should not depend on the others.
        let key = |i: usize| {
            let stratum = (self.response != Response::Squares).then(|| y[(i, 0)]);
            (stratum, places[i], weights[(i, 0)])
        };
        let mut order: Vec<usize> = (0..places.len()).filter(|&i| weights[(i, 0)] > 0.0).collect();
        order.sort_by(|&i, &j| {
            let by_key = key(i).partial_cmp(&key(j)).filter(|ordering| ordering.is_ne());
            by_key.or_else(|| y.row(i).iter().partial_cmp(y.row(j))).unwrap_or(std::cmp::Ordering::Equal)
        });
        let mut folds = vec![0; places.len()];
        order.into_iter().enumerate().for_each(|(rank, i)| folds[i] = rank % DEFAULT_FOLDS);
        Ok(folds)
    }

    /// For each row of the standardised columns: its length, which the order of the columns does not change; and to part rows of
    /// equal length, its place along a fixed direction. Both are rounded, so that rounding errors seldom decide the order.
    fn places(&self) -> Result<Vec<[f32; 2]>> {
        let Regression { a, weights, .. } = self.problem;
        let a = a.centred(None);
        let means = self.has_intercept.then(|| means_of("a", a, weights)).transpose()?;
        let a = a.centred(means.as_deref());
        let logs = WeightedRows::of(&self.problem)?.log_norms(&a);
        let scales: Vec<f64> = logs
            .iter()
            .map(|log| (-log).exp2())
            .map(|scale| if scale.is_finite() { scale } else { 0.0 })
            .collect();
        let log_lengths = a.t().weighted_log_norms(Some(&|columns| scales[columns].to_vec()));
        let direction = aview1(&random_vector(a.ncols())).to_owned() * aview1(&scales);
        let mut along = vec![0.0; a.nrows()];
        Product::new("a", a).apply(&direction.to_vec(), &mut along)?;
        let rounded = |value: f64| if value.is_nan() { 0.0 } else { value as f32 };
        Ok(log_lengths.into_iter().zip(along).map(|(log, along)| [log.exp2(), along].map(rounded)).collect())
    }

    /// The `blocks` themselves if they share out every class, as in a series. Otherwise each class is cut into blocks.
    fn stratified(&self, blocks: &Criterion) -> Result<Criterion> {
        let (folds, y) = (Partition::new(&self.problem, blocks)?.folds, self.y.to_array());
        let mut classes = BTreeMap::<u64, Vec<usize>>::new();
        let mut labels = vec![0; y.nrows()];
        for (fold, rows) in folds.iter().enumerate() {
            for &i in rows {
                // Adding zero makes −0 into 0.
                classes.entry((y[(i, 0)] + 0.0).to_bits()).or_default().push(i);
                labels[i] = fold;
            }
        }
        let blocks_of = |rows: &[usize]| rows.chunk_by(|&i, &j| labels[i] == labels[j]).count();
        if classes.values().all(|rows| blocks_of(rows) == rows.len().min(folds.len())) {
            return Ok(blocks.clone());
        }
        // The sizes are those of dealing the rows out class by class, which keeps the folds even.
        let mut turns = (0..folds.len()).cycle();
        for rows in classes.values() {
            let mut own: Vec<usize> = turns.by_ref().take(rows.len()).collect();
            own.sort_unstable();
            rows.iter().zip(own).for_each(|(&i, fold)| labels[i] = fold);
        }
        Ok(Criterion { rule: Rule::Groups(labels.into()), ..*blocks })
    }
}
