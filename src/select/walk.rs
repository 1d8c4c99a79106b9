//! The grid of the search where each score takes fits or factors, and so the range of λ is not known beforehand.
//!
//! It walks down from a large λ, so that each fit starts from its neighbour, and then up. It passes the λ of every column,
//! and goes on in each direction until the score has reached its limit or has risen far above the least.

use std::cell::RefCell;
use std::f64::consts::LN_10;

use super::search::{self, BestLambda, ScoredLambda};
use super::watch::Watch;
use crate::prelude::*;
use crate::problem::{RealProblem, Regression};
use crate::solution::{CriterionKind, Optimum, Selection};
use crate::system::{OperatorSystem, WeightedRows};

/// The walk goes at most this far below and above the ln λ of the columns. Differences of order k need 2k·ln n above them.
const FARTHEST_BELOW: f64 = 16.0 * LN_10;
const FARTHEST_ABOVE: f64 = 30.0 * LN_10;
/// A column begins to change the fit at about this distance above its ln λ.
const ONSET: f64 = 2.0 * LN_10;
/// Where the singular values fall steeply, a score has terraces with shallow dips, up to this wide in ln λ.
const WIDEST_TERRACE: f64 = 4.0 * LN_10;
/// If the first or the last fit fails, λ is raised this many times at most, by this step in ln λ.
pub(super) const RETRIES: u32 = 4;
const RETRY_STEP: f64 = 1.5 * LN_10;
/// The multiply-adds of one fit, a few milliseconds, up to which a full walk takes about a second.
const CHEAP_FIT: f64 = 1e7;
/// A sparse fit takes about this many for each entry.
const SPARSE_PASSES: f64 = 100.0;

/// The accuracy in ln λ of [`Walk::short_of_separation`].
const SEPARATION_TOLERANCE: f64 = 0.01;

/// How closely the curve is followed.
#[derive(Clone, Copy)]
pub(crate) struct Effort {
    /// The step of the walk, and the one at which polishing ends, in ln λ.
    step: f64,
    resolution: f64,
    /// Scores within this share of each other have reached their limit.
    flat: f64,
    /// Beyond the columns, a score that has risen above the least by this share ends the walk.
    rise: f64,
    /// The same among the columns, where time and memory grow without bound as λ falls.
    early_rise: Option<f64>,
    /// What each fit is solved to.
    pub tolerance: f64,
}

impl Effort {
    const FULL: Self = Self {
        step: LN_10 / 2.0,
        resolution: search::TOLERANCE,
        flat: 1e-9,
        rise: 1.0,
        early_rise: None,
        tolerance: 1e-10,
    };
    /// Where a score takes one costly fit.
    pub const ONE_FIT: Self =
        Self { step: LN_10, resolution: 2e-3, flat: 1e-5, rise: 0.25, early_rise: None, tolerance: 1e-7 };
    /// Where it takes one sparse factor. The scores of nearly exact data can have a deeper dip behind a higher ridge.
    pub(super) const ONE_FACTOR: Self = Self { rise: 3.0, ..Self::ONE_FIT };
    /// A score changes by about the square of a step near its minimum, so three digits place λ within about a quarter.
    const COSTLY_FOLDS: Self =
        Self { resolution: 0.15, flat: 1e-3, rise: 0.02, tolerance: 1e-3, ..Self::ONE_FIT };
    /// Where one run of each fold serves every λ above the least.
    pub(super) const SHARED_RUNS: Self = Self {
        step: LN_10 / 2.0,
        resolution: 1e-3,
        flat: 1e-5,
        rise: 0.02,
        early_rise: Some(0.1),
        tolerance: 1e-7,
    };

    /// Where a score takes rough solves on a whole grid of so many `observations`. One degree of freedom changes it by the share 2/m.
    pub(super) fn of_grid(observations: f64) -> Self {
        let flat = 2.0 / observations;
        Self { resolution: 0.5, flat: flat.min(1e-3), rise: (10.0 * flat).min(0.1), ..Self::ONE_FIT }
    }

    /// For fits to `a`.
    pub fn of(a: Matrix<'_>, has_folds: bool) -> Self {
        let passes = if a.is_sparse() { SPARSE_PASSES } else { a.nrows().min(a.ncols()) as f64 };
        match a.entries() as f64 * passes + (a.nrows() + a.ncols()) as f64 * SPARSE_PASSES <= CHEAP_FIT {
            true => Self::FULL,
            false if has_folds => Self::COSTLY_FOLDS,
            false => Self::ONE_FIT,
        }
    }
}

/// In rising order, the ln λ at which the penalty of a column equals its squared norm. Of a wide matrix only the m longest
/// columns count, since those can fit every row.
fn balances(problem: &Regression<'_>) -> Result<Vec<f64>> {
    let real = RealProblem::Regression(*problem);
    if real.has_operator() {
        return Ok(vec![OperatorSystem::balanced(&real, None)?.lambda.ln()]);
    }
    let data = WeightedRows::of(problem)?.log_norms(&problem.a);
    if !data.iter().all(|log| *log < f64::INFINITY) {
        check::finite("a", &problem.a)?;
    }
    let penalty = problem.penalty.log_diagonal(problem.a.ncols());
    let logs = data.iter().zip(penalty).map(|(data, penalty)| (data - penalty) * 4_f64.ln());
    let mut logs: Vec<f64> = logs.filter(|log| log.is_finite()).collect();
    logs.sort_unstable_by(f64::total_cmp);
    Ok(logs.split_off(logs.len().saturating_sub(problem.observations())))
}

/// The scores so far.
pub(crate) struct Walk<'w> {
    score: &'w dyn Fn(f64) -> Result<f64>,
    watch: &'w Watch<'w>,
    effort: Effort,
    /// By rising λ, with ∞ where a fit has failed.
    points: RefCell<Vec<ScoredLambda>>,
    failure: RefCell<Option<Error>>,
}

impl<'w> Walk<'w> {
    /// Takes the `score` of λ over the whole range of `problem`. A λ at which it fails ends that range.
    pub fn new(
        problem: &Regression<'_>,
        effort: Effort,
        watch: &'w Watch<'w>,
        score: &'w dyn Fn(f64) -> Result<f64>,
    ) -> Result<Self> {
        let walk = Self { score, watch, effort, points: RefCell::default(), failure: RefCell::default() };
        let columns = balances(problem)?;
        let start = columns.last().copied().unwrap_or(0.0);
        // One column far above the others can leave no digits at its own λ.
        let has_score = [start].iter().chain(columns.get(columns.len() / 2)).any(|first| {
            walk.points.borrow_mut().clear();
            (0..=RETRIES).any(|k| walk.at(first + RETRY_STEP * f64::from(k)).is_finite())
        });
        if let (true, Some(&least)) = (has_score, columns.first()) {
            walk.extend(-1.0, least, FARTHEST_BELOW, &columns);
            walk.extend(1.0, start, FARTHEST_ABOVE, &columns);
        }
        Ok(walk)
    }

    fn at(&self, log: f64) -> f64 {
        let place = self.points.borrow().partition_point(|point| point.log < log);
        if let Some(known) = self.points.borrow().get(place).filter(|point| point.log == log) {
            return known.score;
        }
        let outcome = self.watch.check().and_then(|()| match log.exp().is_normal() {
            true => (self.score)(log.exp()),
            false => Err(Error::out_of_range("λ does not fit an f64")),
        });
        self.watch.report(Some(log.exp()), outcome.as_ref().ok().copied());
        let score = outcome.unwrap_or_else(|error| {
            self.failure.borrow_mut().get_or_insert(error);
            f64::INFINITY
        });
        let score = if score.is_nan() { f64::INFINITY } else { score };
        self.points.borrow_mut().insert(place, ScoredLambda { log, score });
        score
    }

    /// Walks up if `way` is 1 and down if it is −1, to the last column's ln λ, the `edge`, and at most `farthest` beyond.
    fn extend(&self, way: f64, edge: f64, farthest: f64, columns: &[f64]) {
        let Effort { step, flat, rise, early_rise, .. } = self.effort;
        loop {
            let mut points = self.points.borrow().clone();
            if way > 0.0 {
                points.reverse();
            }
            let ScoredLambda { log, score } = points[0];
            let change = |k: usize| points.get(k + 1).map_or(f64::NAN, |inner| points[k].score - inner.score);
            // Changes that are small but grow show a limit that lies behind the walk.
            let is_flat = change(0).abs() <= flat * score && change(0).abs() <= change(1).abs();
            let is_rising = change(0) > flat * score;
            let has_risen =
                |rise: f64| is_rising && points.iter().any(|point| score > (1.0 + rise) * point.score);
            let beyond = way * (log - edge);
            if !score.is_finite()
                || beyond > farthest
                || (beyond > -step && (is_flat || has_risen(rise)))
                || early_rise.is_some_and(has_risen)
            {
                return;
            }
            let mut next =
                log + way * step * if is_flat || is_rising && early_rise.is_none() { 2.0 } else { 1.0 };
            if beyond <= -step {
                let onset =
                    columns.iter().rfind(|&&column| column < log).map_or(next, |column| column + ONSET);
                next = if is_flat { next.min(onset) } else { next }.max(edge);
            }
            self.at(next);
        }
    }

    fn grid(&self) -> Vec<f64> {
        self.points.borrow().iter().map(|point| point.log).collect()
    }

    /// Whether a better λ than that of the `selection` may lie where the scores have failed.
    pub fn is_cut_short(&self, selection: &Selection) -> bool {
        let below = selection.lambda.ln() - WIDEST_TERRACE..selection.lambda.ln();
        self.failure.borrow().is_some() && selection.optimum != Optimum::Interior
            || self.points.borrow().iter().any(|point| below.contains(&point.log) && !point.score.is_finite())
    }

    /// The best point, polished.
    pub fn least(&self) -> Result<BestLambda> {
        let scores = |points: &[(f64, usize)]| points.iter().map(|point| self.at(point.0)).collect();
        let found = search::minimize(&self.grid(), 1, self.effort.resolution, &scores).remove(0);
        self.watch.check()?;
        found.ok_or_else(|| {
            let failure = self.failure.borrow().clone();
            failure.unwrap_or_else(|| {
                invalid!("a", "has too few rows, or too extreme a scale, for a finite score; add rows, rescale the data, or give λ")
            })
        })
    }

    /// As [`search::within_one_standard_error`].
    pub fn within_one_standard_error(&self, best: BestLambda, means: &Array1<f64>) -> BestLambda {
        search::within_one_standard_error(best, means, &self.grid(), self.effort.resolution, &|log| {
            self.at(log)
        })
    }

    /// Raises λ where the columns separate the classes or the zero counts.
    ///
    /// The held-out deviance then decreases all the way to λ = 0, where the fit is certain of every new row. But m
    /// correct predictions only show that the error rate is about 1/m (Laplace's rule of succession). So this returns
    /// the largest λ whose mean deviance is within [`search::negligible_deviance`]/m of the least.
    pub fn short_of_separation(&self, best: BestLambda, total_weight: f64, rows: f64) -> BestLambda {
        let margin = search::negligible_deviance(total_weight, rows) / rows;
        if !(best.optimum == Optimum::LowerEnd || (best.optimum == Optimum::Interior && best.score < margin))
        {
            return best;
        }
        let largest =
            search::largest_within(best, margin, &self.grid(), SEPARATION_TOLERANCE, &|log| self.at(log));
        BestLambda { optimum: Optimum::LowerEnd, ..largest }
    }

    /// Ends the range above `log`, where a fit has failed with this `error`.
    pub fn retreat(&self, log: f64, error: Error) {
        self.failure.replace(Some(error));
        let mut points = self.points.borrow_mut();
        points
            .iter_mut()
            .filter(|point| point.log < log + RETRY_STEP)
            .for_each(|point| point.score = f64::INFINITY);
    }

    pub fn selection(&self, kind: CriterionKind, best: BestLambda) -> Result<Selection> {
        self.watch.check().map(|()| Selection::new(kind, best.log.exp(), best.score, best.optimum))
    }
}
