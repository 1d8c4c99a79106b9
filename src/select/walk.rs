//! Builds the search grid where each score needs fits or factors, and the spectrum is not known.
//!
//! The walk moves down from a large λ, so that each fit can start from the previous one, and then up. It covers the λ
//! at which each column balances its penalty, and continues in each direction until the score has reached its limit or
//! has risen far above the minimum.

use std::cell::RefCell;
use std::f64::consts::LN_10;

use super::search::{self, BestLambda, ScoredLambda};
use super::watch::Watch;
use crate::prelude::*;
use crate::problem::{RealProblem, Regression};
use crate::solution::{CriterionKind, Optimum, Selection};
use crate::system::{OperatorSystem, WeightedRows};

/// How far the walk may go below the ln λ of the columns. It may go further above them, because differences of order k
/// need 2k·ln n there.
const FARTHEST_BELOW: f64 = 16.0 * LN_10;
const FARTHEST_ABOVE: f64 = 30.0 * LN_10;
/// A column begins to change the fit at about this distance above its ln λ.
const ONSET: f64 = 2.0 * LN_10;
/// Where the singular values decay steeply, a score has plateaus with shallow local minima, up to this wide in ln λ.
pub(super) const WIDEST_TERRACE: f64 = 4.0 * LN_10;
/// If the first or the final fit fails, ln λ is raised by [`RETRY_STEP`] up to this many times.
pub(super) const RETRIES: u32 = 4;
const RETRY_STEP: f64 = 1.5 * LN_10;
/// If one fit takes at most this many multiply-adds, a few milliseconds, then a full walk takes about a second.
const CHEAP_FIT: f64 = 1e7;
/// A sparse fit takes about this many multiply-adds for each entry.
const SPARSE_PASSES: f64 = 100.0;

/// The accuracy in ln λ of [`Walk::short_of_separation`].
const SEPARATION_TOLERANCE: f64 = 0.01;

/// The resolution and the stopping rules of a walk.
#[derive(Clone, Copy)]
pub(crate) struct Effort {
    /// The step of the walk in ln λ, and the accuracy in ln λ to which the minimum is located.
    step: f64,
    resolution: f64,
    /// Scores within this share of each other have reached their limit.
    flat: f64,
    /// Beyond the λ of the columns, the walk ends once the score exceeds its minimum by this share.
    rise: f64,
    /// If set, a rise by this share ends the walk at any λ. It is for methods whose cost grows without bound as λ → 0.
    early_rise: Option<f64>,
    /// The tolerance of each fit.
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
    /// For a score that needs one costly fit.
    pub const ONE_FIT: Self =
        Self { step: LN_10, resolution: 2e-3, flat: 1e-5, rise: 0.25, early_rise: None, tolerance: 1e-7 };
    /// For a score that needs one sparse factor. With nearly exact data, the global minimum can lie beyond a high local
    /// maximum.
    pub(super) const ONE_FACTOR: Self = Self { rise: 3.0, ..Self::ONE_FIT };
    /// For costly folds. Near its minimum a score is quadratic in ln λ, so three digits locate λ to about 25%.
    const COSTLY_FOLDS: Self =
        Self { resolution: 0.15, flat: 1e-3, rise: 0.02, tolerance: 1e-3, ..Self::ONE_FIT };
    /// For folds whose Lanczos run at the least λ serves all larger λ too.
    pub(super) const SHARED_RUNS: Self = Self {
        step: LN_10 / 2.0,
        resolution: 1e-3,
        flat: 1e-5,
        rise: 0.02,
        early_rise: Some(0.1),
        tolerance: 1e-7,
    };

    /// For a score that needs approximate solves on a grid of m `observations`. One degree of freedom changes it by the
    /// share 2/m.
    pub(super) fn of_grid(observations: f64) -> Self {
        let flat = 2.0 / observations;
        Self { resolution: 0.5, flat: flat.min(1e-3), rise: (10.0 * flat).min(0.1), ..Self::ONE_FIT }
    }

    /// Returns the effort that suits the cost of a fit to `a`.
    pub fn of(a: Matrix<'_>, has_folds: bool) -> Self {
        let passes = if a.is_sparse() { SPARSE_PASSES } else { a.nrows().min(a.ncols()) as f64 };
        match a.entries() as f64 * passes + (a.nrows() + a.ncols()) as f64 * SPARSE_PASSES <= CHEAP_FIT {
            true => Self::FULL,
            false if has_folds => Self::COSTLY_FOLDS,
            false => Self::ONE_FIT,
        }
    }
}

/// Returns, in increasing order, the ln λ at which the penalty of each column equals its squared norm. For a wide
/// matrix only the m largest are returned, because m columns can already fit every row.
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

/// The points that a walk has scored.
pub(crate) struct Walk<'w> {
    score: &'w dyn Fn(f64) -> Result<f64>,
    watch: &'w Watch<'w>,
    effort: Effort,
    /// The points by increasing λ. The score is ∞ where a fit has failed.
    points: RefCell<Vec<ScoredLambda>>,
    failure: RefCell<Option<Error>>,
}

impl<'w> Walk<'w> {
    /// Evaluates `score` over the whole range of λ for `problem`. A λ at which it fails ends that range.
    pub fn new(
        problem: &Regression<'_>,
        effort: Effort,
        watch: &'w Watch<'w>,
        score: &'w dyn Fn(f64) -> Result<f64>,
    ) -> Result<Self> {
        let walk = Self { score, watch, effort, points: RefCell::default(), failure: RefCell::default() };
        let columns = balances(problem)?;
        let start = columns.last().copied().unwrap_or(0.0);
        // If one column is far larger than the others, the fit can fail at its λ. The median column is tried next.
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

    /// Walks up if `direction` is 1 and down if it is −1. It passes `edge`, the ln λ of the last column in that direction,
    /// and goes at most `farthest` beyond it.
    fn extend(&self, direction: f64, edge: f64, farthest: f64, columns: &[f64]) {
        let Effort { step, flat, rise, early_rise, .. } = self.effort;
        loop {
            let mut points = self.points.borrow().clone();
            if direction > 0.0 {
                points.reverse();
            }
            let ScoredLambda { log, score } = points[0];
            let change = |k: usize| points.get(k + 1).map_or(f64::NAN, |inner| points[k].score - inner.score);
            // Small changes that grow show that the walk is leaving a limit, not approaching one.
            let is_flat = change(0).abs() <= flat * score && change(0).abs() <= change(1).abs();
            let is_rising = change(0) > flat * score;
            let has_risen =
                |rise: f64| is_rising && points.iter().any(|point| score > (1.0 + rise) * point.score);
            let beyond = direction * (log - edge);
            if !score.is_finite()
                || beyond > farthest
                || (beyond > -step && (is_flat || has_risen(rise)))
                || early_rise.is_some_and(has_risen)
            {
                return;
            }
            let mut next =
                log + direction * step * if is_flat || is_rising && early_rise.is_none() { 2.0 } else { 1.0 };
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

    /// Returns the minimum, refined between the points of the walk.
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

    /// Excludes all ln λ below `log` + [`RETRY_STEP`], because the fit at `log` has failed with this `error`.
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
