//! The rule that replaces the default criterion, which depends on the purpose of the fit.

use std::collections::BTreeMap;

use super::criterion::{Criterion, Rule};
use super::data::row_weights;
use super::refits::Partition;
use crate::direct::SparseNormal;
use crate::kernel::means_of;

use crate::plan::{is_quick_to_refactor, quick_factors, selects_on_decomposition};
use crate::prelude::*;
use crate::problem::{RealProblem, Regression};
use crate::solution::{Optimum, Selection};
use crate::system::{Product, WeightedRows};

const DEFAULT_FOLDS: usize = 5;
/// Copies of a row are kept in one fold, so that they cannot predict each other. If the rows have more copies than this
/// on average, or if there are fewer than [`MIN_DISTINCT_ROWS`] distinct rows, the data is a table of counts instead.
/// Every fold then needs every distinct row.
const MAX_COPIES: usize = 3;
const MIN_DISTINCT_ROWS: usize = 2 * DEFAULT_FOLDS;
/// In leave-one-out a row is still predicted by its copy. That does little harm if the share of copies is below this,
/// or if there are more than [`MANY_ROWS`] rows for each column.
const HARMLESS_COPIES: f64 = 0.2;
const MANY_ROWS: usize = 100;

impl Default for Criterion {
    /// Selects the rule by the purpose of the call. [`Selection::criterion`](crate::Selection::criterion) reports which
    /// rule was used.
    ///
    /// | call | goal | rule |
    /// |---|---|---|
    /// | `solve_tuned`, `LambdaPath`, `Accumulator` | x itself | [`expected_error`](Self::expected_error) |
    /// | `Ridge`, `Glm` | prediction | [`leave_one_out`](Self::leave_one_out); five folds with bounds, or on data too large to decompose or factor |
    /// | `Multinomial` | prediction | five folds |
    /// | `Smoother`, `Spline`; a λ for each term | a curve that does not follow the noise | [`reml`](Self::reml); [`gcv`](Self::gcv) for a `Smoother` of order 1 |
    ///
    /// These folds do not depend on the order of the rows, share each class evenly, and keep the copies of a row
    /// together. They therefore also replace leave-one-out where many rows are repeated. If there are too few rows for
    /// either rule, `Ridge` uses the expected error.
    fn default() -> Self {
        Self { is_default: true, ..Self::expected_error() }
    }
}

/// The purpose of a fit, if it is not to recover x. For that purpose the default stays the expected error.
pub(crate) enum Goal<'g> {
    /// A smooth curve, or the variance of each of several terms. This uses REML, because GCV interpolates the noise in
    /// about one short series in five.
    Smoothness,
    /// A curve under first differences. This uses GCV, because REML models the curve as a random walk and so finds no
    /// noise in any smoother signal.
    SmallSteps,
    Prediction(&'g TrainingRows<'g>),
}

/// The training data of a model.
pub(crate) struct TrainingRows<'r> {
    /// The least-squares problem, whose columns need not be centred.
    pub problem: Regression<'r>,
    pub has_intercept: bool,
    pub y: Matrix<'r>,
    pub response: Response,
    /// Whether one fit gives the score of leaving out each row.
    pub has_leverages: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Response {
    /// A response that is fitted by least squares, to which the expected error also applies.
    Squares,
    /// A numerical response that is fitted by a likelihood.
    Numbers,
    Classes,
}

impl Criterion {
    /// Returns the criterion to use for a `goal`. `expected_error()` is treated as the default where there is no
    /// spectrum.
    pub(crate) fn resolved(&self, goal: Goal<'_>) -> Result<Self> {
        self.check()?;
        Ok(match (&self.rule, goal) {
            (Rule::ExpectedError, Goal::Smoothness) => self.with_rule(Rule::Reml),
            (Rule::ExpectedError, Goal::SmallSteps) => self.with_rule(Rule::Gcv(1.0)),
            (Rule::ExpectedError, Goal::Prediction(rows))
                if self.is_default || rows.response != Response::Squares =>
            {
                let leaves_one_out = rows.has_leverages && rows.has_quick_leverages();
                if leaves_one_out && rows.problem.observations() > MANY_ROWS * rows.problem.a.ncols() {
                    return Ok(self.with_rule(Rule::LeaveOneOut));
                }
                let balanced = rows.balanced_folds()?;
                let leaves_one_out = leaves_one_out && balanced.copied_share < HARMLESS_COPIES;
                Self {
                    is_default: true,
                    ..self.with_rule(if leaves_one_out { Rule::LeaveOneOut } else { balanced.rule })
                }
            }
            (Rule::Blocks(_), Goal::Prediction(rows)) if rows.response == Response::Classes => {
                rows.stratified(self)?
            }
            _ => self.clone(),
        })
    }

    /// Calls `tune` with the resolved criterion, for least squares. The default falls back on folds if copies of rows
    /// have misled leave-one-out, and on the expected error if there is no accurate score.
    pub(crate) fn tune_squares<R>(
        &self,
        rows: &TrainingRows<'_>,
        tune: impl Fn(&Self) -> Result<(Vec<Selection>, R)>,
    ) -> Result<(Vec<Selection>, R)> {
        let has_no_score = |error: &Error| {
            matches!(
                error.kind(),
                ErrorKind::InvalidArgument { argument: "criterion" } | ErrorKind::IllConditioned { .. }
            )
        };
        let outcome = tune(&self.resolved(Goal::Prediction(rows))?);
        match &outcome {
            _ if !self.is_default => outcome,
            Ok((selections, _))
                if selections.iter().any(|selection| selection.optimum == Optimum::Misled) =>
            {
                let balanced = rows.balanced_folds()?;
                tune(&self.with_rule(if balanced.copied_share > 0.0 {
                    balanced.rule
                } else {
                    Rule::ExpectedError
                }))
            }
            Err(error) if has_no_score(error) => match tune(self) {
                Err(error) if !error.is(Cause::Stopped) => outcome,
                second => second,
            },
            _ => outcome,
        }
    }
}

struct BalancedFolds {
    rule: Rule,
    /// The share of the rows that copy another and were kept with it.
    copied_share: f64,
}

impl TrainingRows<'_> {
    /// Whether a decomposition or factors give the leverages in about the time of folds.
    fn has_quick_leverages(&self) -> bool {
        let problem = &self.problem;
        let is_decomposed = |leaves_one_out| {
            selects_on_decomposition(&RealProblem::Regression(*problem), false, leaves_one_out)
        };
        let is_dense_quick = is_decomposed(true)
            && match self.response {
                Response::Squares => problem.a.is_dense() || is_decomposed(false),
                _ => is_quick_to_refactor(problem),
            };
        is_dense_quick
            || quick_factors(problem)
                .and_then(|limits| SparseNormal::new(problem, &[problem.penalty], limits))
                .is_some()
    }

    /// Sorts the rows by their content and assigns them to the folds in turn, so that their order has no effect.
    fn balanced_folds(&self) -> Result<BalancedFolds> {
        let places = self.places()?;
        let y = self.y.to_array();
        let weights = row_weights(&self.problem);
        // Sorting by y first gives each fold its share of every class and of rare counts. Least squares is not sorted
        // so, because the folds for one target should not depend on the other targets.
        let key = |i: usize| {
            let stratum = (self.response != Response::Squares).then(|| y[(i, 0)]);
            (stratum, places[i], weights[i])
        };
        let mut order: Vec<usize> = (0..places.len()).filter(|&i| weights[i] > 0.0).collect();
        order.sort_by(|&i, &j| {
            let by_key = key(i).partial_cmp(&key(j)).filter(|ordering| ordering.is_ne());
            by_key.or_else(|| y.row(i).iter().partial_cmp(y.row(j))).unwrap_or(std::cmp::Ordering::Equal)
        });
        let mut folds = vec![0; places.len()];
        let distinct: Vec<&[usize]> =
            order.chunk_by(|&i, &j| places[i] == places[j] && y.row(i) == y.row(j)).collect();
        let keeps_copies = distinct.len() >= MIN_DISTINCT_ROWS && order.len() <= MAX_COPIES * distinct.len();
        let units = if keeps_copies { distinct } else { order.chunks(1).collect() };
        let copied_share = 1.0 - units.len() as f64 / order.len().max(1) as f64;
        for (rank, rows) in units.into_iter().enumerate() {
            rows.iter().for_each(|&i| folds[i] = rank % DEFAULT_FOLDS);
        }
        Ok(BalancedFolds { rule: Rule::Groups(folds.into()), copied_share })
    }

    /// Returns a sort key for each row of the standardised matrix. The first part is its norm, which does not depend on
    /// the order of the columns. The second, its component along a fixed random vector, breaks ties. Both are rounded
    /// to single precision, so that rounding errors seldom decide the order.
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
        let direction = Array1::from(random_vector(a.ncols())) * aview1(&scales);
        let mut along = vec![0.0; a.nrows()];
        Product::new("a", a).apply(&direction.to_vec(), &mut along)?;
        let rounded = |value: f64| if value.is_nan() { 0.0 } else { value as f32 };
        Ok(log_lengths.into_iter().zip(along).map(|(log, along)| [log.exp2(), along].map(rounded)).collect())
    }

    /// Divides each class into blocks separately if the rows are sorted by class, or if one of the `blocks` holds a
    /// whole class. Otherwise the blocks are kept, because the rows may be a time series.
    fn stratified(&self, blocks: &Criterion) -> Result<Criterion> {
        let folds = Partition::new(&self.problem, blocks)?.folds;
        let y = self.y.to_array();
        let mut classes = BTreeMap::<u64, Vec<usize>>::new();
        let mut labels = vec![0; y.nrows()];
        for (fold, rows) in folds.iter().enumerate() {
            for &i in rows {
                // Adding zero makes −0 into 0.
                classes.entry((y[(i, 0)] + 0.0).to_bits()).or_default().push(i);
                labels[i] = fold;
            }
        }
        let is_sorted = folds.concat().chunk_by(|&i, &j| y[(i, 0)] == y[(j, 0)]).count() == classes.len();
        let is_in_one_block =
            |rows: &Vec<usize>| rows.len() > 1 && labels[rows[0]] == labels[rows[rows.len() - 1]];
        if !is_sorted && !classes.values().any(is_in_one_block) {
            return Ok(blocks.clone());
        }
        // The block sizes are those of assigning the rows to the folds in turn, which keeps the folds equally large.
        let mut turns = (0..folds.len()).cycle();
        for rows in classes.values() {
            let mut own: Vec<usize> = turns.by_ref().take(rows.len()).collect();
            own.sort_unstable();
            rows.iter().zip(own).for_each(|(&i, fold)| labels[i] = fold);
        }
        Ok(blocks.with_rule(Rule::Groups(labels.into())))
    }
}
