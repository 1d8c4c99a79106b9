//! The search over λ where each score takes fits. It walks down from a large λ, so that each fit starts from its
//! neighbour, and ends once the score has turned.

use std::cell::RefCell;
use std::f64::consts::LN_10;

use super::partition::Partition;
use crate::prelude::*;
use crate::problem::{RealProblem, Regression};
use crate::select::criterion::Criterion;
use crate::select::search::{self, ScoredLambda};
use crate::solution::{Optimum, Selection};
use crate::system::{OperatorSystem, WeightedRows};

/// The walk goes at most this many decades beyond the λ that balance the columns. Differences of order k need
/// 2k·log₁₀ n above them.
const FARTHEST: [f64; 2] = [16.0, 30.0];
/// A quick walk starts at most the first number of decades above the λ that balances a typical column. Until it is
/// within the second, a rise only shows that a few long columns are noise.
const ABOVE_TYPICAL: [f64; 2] = [4.0, 2.0];
/// A full walk goes on for this many decades below the shortest column.
const BELOW_LEAST: f64 = 2.0;
/// If the first or the last fit fails, λ is raised this many times at most, by this step in ln λ.
const RETRIES: u32 = 4;
const RETRY_STEP: f64 = 1.5 * LN_10;
/// The multiply-adds of one fit, a few milliseconds, up to which a full walk takes about a second.
const CHEAP_FIT: f64 = 1e7;
/// A sparse fit takes about this many for each entry.
const SPARSE_PASSES: f64 = 100.0;

/// How closely the curve is followed.
#[derive(Clone, Copy)]
pub(crate) struct Effort {
    /// Whether the walk ends at the first rise.
    is_quick: bool,
    /// The step of the walk, and the one at which polishing ends, in ln λ.
    step: f64,
    resolution: f64,
    /// Scores within this share of each other have reached their limit.
    flat: f64,
    /// What each fit is solved to.
    pub tolerance: f64,
}

impl Effort {
    const FULL: Self = Self {
        is_quick: false,
        step: LN_10 / 2.0,
        resolution: search::TOLERANCE,
        flat: 1e-9,
        tolerance: 1e-10,
    };
    /// A score changes by about the square of a step near its minimum, so three digits place λ within about a quarter.
    const QUICK: Self = Self { is_quick: true, step: LN_10, resolution: 0.15, flat: 1e-3, tolerance: 1e-3 };
    /// Where one run serves every λ above the least.
    pub(super) const SHARED: Self =
        Self { is_quick: true, step: LN_10 / 2.0, resolution: 1e-3, flat: 1e-5, tolerance: 1e-7 };

    /// Whether a dense factor of `a` at each λ of a full search would take over about a second.
    pub fn is_costly_as_dense(a: Matrix<'_>) -> bool {
        a.nrows() as f64 * a.ncols() as f64 * a.nrows().min(a.ncols()) as f64 > CHEAP_FIT
    }

    pub fn of(a: Matrix<'_>) -> Self {
        let passes = if a.is_sparse() { SPARSE_PASSES } else { a.nrows().min(a.ncols()) as f64 };
        if a.entries() as f64 * passes + (a.nrows() + a.ncols()) as f64 * SPARSE_PASSES <= CHEAP_FIT {
            Self::FULL
        } else {
            Self::QUICK
        }
    }
}

/// The least, the median and the greatest ln λ at which a column's penalty equals its squared norm.
fn balances(problem: &Regression<'_>) -> Result<Option<[f64; 3]>> {
    let real = RealProblem::Regression(*problem);
    if real.has_operator() {
        return Ok(Some([OperatorSystem::balanced(&real)?.lambda.ln(); 3]));
    }
    let (data, penalty) =
        (WeightedRows::of(problem)?.log_norms(&problem.a), problem.penalty.log_diagonal(problem.a.ncols()));
    if !data.iter().all(|log| *log < f64::INFINITY) {
        check::finite("a", &problem.a)?;
    }
    let mut logs: Vec<f64> =
        data.iter().zip(penalty).map(|(data, penalty)| (data - penalty) * 4_f64.ln()).collect();
    logs.retain(|log| log.is_finite());
    logs.sort_unstable_by(f64::total_cmp);
    Ok(logs.last().map(|&greatest| [logs[0], logs[logs.len() / 2], greatest]))
}

/// The scores so far.
struct ScoreCurve<F> {
    held_out_loss: F,
    /// The folds that are scored, and the observations of every fold.
    folds: Vec<usize>,
    counts: Array1<f64>,
    points: Vec<(ScoredLambda, Vec<f64>)>,
    failure: Option<Error>,
    failed_fold: Option<usize>,
}

impl<F: FnMut(usize, f64) -> Result<f64>> ScoreCurve<F> {
    fn scored_counts(&self) -> Array1<f64> {
        self.counts.select(Axis(0), &self.folds)
    }

    /// ∞ where a fit fails.
    fn at(&mut self, log: f64) -> &(ScoredLambda, Vec<f64>) {
        let known = self.points.iter().position(|point| point.0.log == log);
        let index = known.unwrap_or_else(|| {
            let loss = |&fold: &usize| {
                (self.held_out_loss)(fold, log.exp()).inspect_err(|_| self.failed_fold = Some(fold))
            };
            let sums = if log.exp().is_normal() {
                self.folds.iter().map(loss).collect()
            } else {
                Err(Error::out_of_range("λ does not fit an f64"))
            };
            let sums = sums.unwrap_or_else(|error| {
                self.failure.get_or_insert(error);
                vec![f64::INFINITY]
            });
            let score =
                Some(sums.iter().sum::<f64>() / self.scored_counts().sum()).filter(|score| !score.is_nan());
            self.points.push((ScoredLambda { log, score: score.unwrap_or(f64::INFINITY) }, sums));
            self.points.len() - 1
        });
        &self.points[index]
    }

    /// The first ln λ from `start` upwards that has a score. A fold without which there is no fit at all, such as one that
    /// holds the only event, says nothing about λ. It is left out if we `may_drop_folds`.
    fn first_scored(&mut self, start: f64, may_drop_folds: bool) -> f64 {
        let has_no_fit = |error: &Error| error.is(Cause::NoOptimum) || error.is(Cause::SharedNullVector);
        while !self.at(start).0.score.is_finite()
            && may_drop_folds
            && self.folds.len() > 1
            && self.failure.as_ref().is_some_and(has_no_fit)
            && let Some(failed) = self.failed_fold.take()
        {
            self.folds.retain(|&fold| fold != failed);
            self.points.clear();
            self.failure = None;
        }
        let mut larger = (0..=RETRIES).map(|k| start + RETRY_STEP * f64::from(k));
        larger.find(|&log| self.at(log).0.score.is_finite()).unwrap_or(start)
    }

    /// The best point so far, polished.
    fn minimize(&mut self, validation: &Validation<'_>) -> Result<(ScoredLambda, Optimum)> {
        let counts = self.scored_counts();
        let mut grid: Vec<f64> = self.points.iter().map(|point| point.0.log).collect();
        grid.sort_by(f64::total_cmp);
        let resolution = validation.effort.resolution;
        let curve = RefCell::new(self);
        let score = |log: f64| curve.borrow_mut().at(log).0.score;
        let found = search::minimize(&grid, 1, resolution, |points| {
            points.iter().map(|point| score(point.0)).collect()
        });
        let Some((best, optimum)) = found[0] else {
            return Err(curve.into_inner().failure.take().unwrap_or_else(|| {
                Error::out_of_range("the loss on the held-out rows is too large for an f64")
            }));
        };
        Ok(if validation.criterion.one_standard_error && optimum != Optimum::Flat {
            let means = &aview1(&curve.borrow_mut().at(best.log).1) / counts;
            search::within_one_standard_error(best, optimum, &means, &grid, resolution, score)
        } else if validation.can_separate {
            let margin =
                search::negligible_deviance(validation.partition.weights.sum(), counts.sum()) / counts.sum();
            search::short_of_separation(best, optimum, margin, &grid, score)
        } else {
            (best, optimum)
        })
    }

    /// Takes steps from `log` until a fit fails, or `ends(ln λ, is_flat, is_rising)`.
    fn walk(&mut self, mut log: f64, (step, flat): (f64, f64), ends: impl Fn(f64, bool, bool) -> bool) {
        let (mut last, mut is_flat) = (self.at(log).0.score, false);
        let is_rising =
            |curve: &Self, score: f64| curve.points.iter().any(|point| point.0.score * (1.0 + flat) < score);
        while last.is_finite() && !ends(log, is_flat, is_rising(self, last)) {
            log += step;
            let score = self.at(log).0.score;
            (is_flat, last) = ((score - last).abs() <= flat * last, score);
        }
    }
}

/// What is cross-validated.
pub(crate) struct Validation<'f> {
    pub criterion: &'f Criterion,
    pub partition: &'f Partition,
    pub effort: Effort,
    /// Whether the loss is the deviance of classes or counts.
    pub can_separate: bool,
}

/// The λ with the least mean loss on the rows that are held out, and the fit to all rows there. A λ at which
/// `held_out_loss(fold, λ)` or `fit(λ)` fails ends the range.
pub(crate) fn cross_validate<R>(
    problem: &Regression<'_>,
    validation: &Validation<'_>,
    held_out_loss: impl FnMut(usize, f64) -> Result<f64>,
    mut fit: impl FnMut(f64) -> Result<R>,
) -> Result<(Selection, R)> {
    let Validation { criterion, partition, effort, .. } = *validation;
    let counts: Array1<f64> =
        partition.folds.iter().map(|fold| (fold.len() / problem.a.parts()) as f64).collect();
    let folds = (0..counts.len()).collect();
    let mut curve =
        ScoreCurve { held_out_loss, folds, counts, points: Vec::new(), failure: None, failed_fold: None };
    match balances(problem)? {
        None => drop(curve.first_scored(0.0, criterion.is_default)),
        Some([least, typical, greatest]) => {
            let (start, turn) = match effort.is_quick {
                true => {
                    (greatest.min(typical + ABOVE_TYPICAL[0] * LN_10), typical + ABOVE_TYPICAL[1] * LN_10)
                }
                false => (greatest, least - BELOW_LEAST * LN_10),
            };
            let start = curve.first_scored(start, criterion.is_default);
            curve.walk(start, (-effort.step, effort.flat), |log, is_flat, is_rising| {
                (is_rising && log <= turn) || (is_flat && log < least) || log < least - FARTHEST[0] * LN_10
            });
            curve.walk(start, (effort.step, effort.flat), |log, is_flat, is_rising| {
                (is_rising && effort.is_quick && !criterion.one_standard_error)
                    || (is_flat && log > greatest)
                    || log > greatest + FARTHEST[1] * LN_10
            });
        }
    }
    let mut failures = 0;
    loop {
        let (best, optimum) = curve.minimize(validation)?;
        match fit(best.log.exp()) {
            Ok(fit) => {
                return Ok((Selection::new(criterion.kind(), best.log.exp(), best.score, optimum), fit));
            }
            Err(error) if failures == RETRIES => return Err(error),
            Err(error) => curve.failure = Some(error),
        }
        failures += 1;
        let failed = curve.points.iter_mut().filter(|point| point.0.log < best.log + RETRY_STEP);
        failed.for_each(|point| point.0.score = f64::INFINITY);
    }
}
