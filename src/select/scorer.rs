//! Scores values of λ by a criterion and finds the best, for any [`Evaluator`].

use super::criterion::{Criterion, Rule};
use super::evaluator::{CrossValidator, Dimensions, Evaluator, LambdaRange, Statistic, Statistics};
use super::expected_error::ExpectedError;
use super::interpolant::Interpolant;
use super::quadrature::Quadrature;
use super::search::{self, BestLambda};
use super::watch::Watch;
use crate::prelude::*;
use crate::solution::{Optimum, Selection};
use crate::spectral::STATISTIC_TOLERANCE;

/// From this many right-hand sides on, interpolating their leave-one-out scores is cheaper than searching each.
const MANY_TARGETS: usize = 64;
/// The interpolant replaces a target's score if its relative error is at most this.
const INTERPOLATION_TOLERANCE: f64 = 1e-7;
/// The points per decade of the search grid, for a score in closed form.
const FINE_DENSITY: f64 = 10.0;
/// The points per decade for the expected error and for cross-validation, which cost more.
const COARSE_DENSITY: f64 = 2.0;

/// The problem to which a criterion is applied.
pub(crate) struct Scored<'p> {
    /// One evaluator for all the targets together, or one for each.
    pub evaluators: Vec<&'p dyn Evaluator>,
    /// The same evaluators if they are spectra, and otherwise empty.
    pub spectra: &'p [Quadrature<'p>],
    /// The number of targets in each evaluator.
    pub targets: usize,
    pub range: LambdaRange,
    pub dimensions: Dimensions,
    /// The number of real rows that repeat others, if they make the data appear free of noise.
    pub copies: usize,
}

pub(crate) type Folds<'p> = Box<dyn CrossValidator + 'p>;

pub(crate) struct Scorer<'p> {
    on: Scored<'p>,
    criterion: &'p Criterion,
    precomputed: Precomputed<'p>,
}

enum Precomputed<'p> {
    Nothing,
    ExpectedErrors(Vec<ExpectedError>),
    HeldOut(Folds<'p>),
    /// Leave-one-out for many targets, with an interpolant of its excess over GCV, and whether that is accurate for
    /// each target.
    Interpolated {
        folds: Folds<'p>,
        excess: Box<Interpolant>,
        is_accurate: Vec<bool>,
    },
}

impl<'p> Scored<'p> {
    pub fn of_spectra(
        spectra: &'p [Quadrature<'p>],
        targets: usize,
        range: LambdaRange,
        dimensions: Dimensions,
    ) -> Self {
        let evaluators = spectra.iter().map(|spectrum| spectrum as _).collect();
        Self { evaluators, spectra, targets, range, dimensions, copies: 0 }
    }

    /// Returns the choice of λ for a single evaluator.
    pub fn select(self, criterion: &'p Criterion, folds: Option<Folds<'p>>) -> Result<Selection> {
        Ok(Scorer::new(self, criterion, folds)?.select(&|_| true)?.remove(0))
    }

    /// Evaluates the formula of a `rule` for evaluator `k` at a scaled λ. Returns NaN if the evaluator fails.
    fn formula(&self, rule: &Rule, lambda: f64, k: usize) -> f64 {
        let evaluator = self.evaluators[k];
        let lambda = if let Rule::PenaltyNorm(_) = rule { self.range.limited(lambda) } else { lambda };
        let score = |statistics: Statistics| match *rule {
            // The statistic is λ·P, so this rule also needs λ and its unit.
            Rule::PenaltyNorm(radius) => {
                let exponent = 2 * evaluator.exponent() - self.range.exponent;
                radius
                    - scalbn(
                        (scalbn(statistics.penalty, exponent.rem_euclid(2)) / lambda).sqrt(),
                        exponent.div_euclid(2),
                    )
            }
            _ => statistics.score(rule, self.dimensions, evaluator.exponent()),
        };
        evaluator.at(&[lambda], rule).map_or(f64::NAN, score)
    }

    fn squared_residual(&self, lambda: f64, k: usize) -> f64 {
        self.evaluators[k]
            .at(&[lambda], &Rule::Discrepancy(0.0))
            .map_or(f64::NAN, |found| found.residual_squares)
    }

    /// Returns the mean squared held-out error at each point, with a complex row counted once.
    fn held_out(&self, folds: &Folds<'_>, points: &[(f64, usize)], is_checked: bool) -> Vec<f64> {
        let rows = (self.dimensions.observations / self.dimensions.parts) as f64;
        let mean = |sum: f64| if rows > 0.0 { sum / rows } else { sum + f64::INFINITY };
        folds.squared_errors(points, is_checked).into_iter().map(mean).collect()
    }

    /// Interpolates the leave-one-out scores of many targets, if the interpolant needs few enough nodes.
    fn interpolated(&self, folds: Folds<'p>) -> Precomputed<'p> {
        let count = self.evaluators.len();
        let (least, greatest) = self.range.ends();
        let mut lowest = vec![f64::INFINITY; count];
        let sample = |lambdas: &[f64]| {
            let points: Vec<_> = lambdas
                .iter()
                .flat_map(|&lambda| (0..count).map(move |k| (self.range.limited(lambda), k)))
                .collect();
            let scores = self.held_out(&folds, &points, false);
            Array2::from_shape_fn((lambdas.len(), count), |(j, k)| {
                lowest[k] = lowest[k].min(scores[j * count + k]);
                scores[j * count + k] - self.formula(&Rule::Gcv(1.0), points[j * count + k].0, k)
            })
        };
        // Leaving a row out lowers an eigenvalue by no more than the row's leverage.
        let Some(excess) = Interpolant::new(least * folds.least_slack(), greatest, sample) else {
            return Precomputed::HeldOut(folds);
        };
        let is_accurate = excess
            .errors
            .iter()
            .zip(lowest)
            .map(|(&error, lowest)| error <= INTERPOLATION_TOLERANCE * lowest)
            .collect();
        Precomputed::Interpolated { folds, excess: Box::new(excess), is_accurate }
    }
}

impl<'p> Scorer<'p> {
    /// `folds` must be given if the criterion holds rows out, and is otherwise ignored.
    pub fn new(on: Scored<'p>, criterion: &'p Criterion, folds: Option<Folds<'p>>) -> Result<Self> {
        criterion.check()?;
        let precomputed = match (&criterion.rule, folds) {
            (Rule::ExpectedError, _) => {
                Precomputed::ExpectedErrors(threads::map(on.spectra.iter().collect(), |spectrum| {
                    ExpectedError::new(spectrum, on.copies as f64)
                }))
            }
            (Rule::LeaveOneOut, Some(folds)) if on.evaluators.len() >= MANY_TARGETS => on.interpolated(folds),
            (_, Some(folds)) if criterion.holds_rows_out() => Precomputed::HeldOut(folds),
            _ => Precomputed::Nothing,
        };
        Ok(Self { on, criterion, precomputed })
    }

    /// Returns the scaled score for each pair of a scaled λ and an evaluator. A score may be ∞, but not NaN.
    fn scores(&self, given: &[(f64, usize)]) -> Vec<f64> {
        let points: Vec<_> = given.iter().map(|&(lambda, k)| (self.on.range.limited(lambda), k)).collect();
        let scores: Vec<f64> = match &self.precomputed {
            Precomputed::Nothing => given.iter().map(|&(lambda, k)| self.closed_form(lambda, k)).collect(),
            Precomputed::ExpectedErrors(errors) => {
                points.iter().map(|&(lambda, k)| errors[k].at(lambda)).collect()
            }
            Precomputed::HeldOut(folds) => self.on.held_out(folds, &points, false),
            Precomputed::Interpolated { folds, excess, is_accurate } => {
                let others: Vec<_> = points.iter().copied().filter(|&(_, k)| !is_accurate[k]).collect();
                let mut others = self.on.held_out(folds, &others, false).into_iter();
                let interpolated = threads::map(points, |(lambda, k)| {
                    is_accurate[k].then(|| self.on.formula(&Rule::Gcv(1.0), lambda, k) + excess.at(lambda, k))
                });
                interpolated.into_iter().filter_map(|score| score.or_else(|| others.next())).collect()
            }
        };
        scores.into_iter().map(|score| if score.is_nan() { f64::INFINITY } else { score }).collect()
    }

    fn closed_form(&self, lambda: f64, k: usize) -> f64 {
        let rule = &self.criterion.rule;
        let limited = self.on.range.limited(lambda);
        match rule {
            _ if rule.has_target() => self.on.formula(rule, lambda, k).abs(),
            // If the residual does not vanish as λ → 0, the score grows without bound with the determinant, so λ must
            // not be clamped.
            Rule::Reml if lambda < limited && self.on.squared_residual(0.0, k) > 0.0 => {
                self.on.formula(rule, lambda, k)
            }
            _ => self.on.formula(rule, limited, k),
        }
    }

    /// Converts a score to the caller's units. A sum of squares is averaged over the targets.
    fn unscaled(&self, score: f64, k: usize) -> ScaledNumber {
        let exponent = match self.criterion.rule {
            ref rule if rule.has_target() || matches!(rule, Rule::LCurve) => return score.into(),
            Rule::ExpectedError => 2 * self.on.evaluators[k].exponent() - self.on.range.exponent,
            _ => 2 * self.on.evaluators[k].exponent(),
        };
        ScaledNumber { significand: score / self.on.targets.max(1) as f64, exponent }
    }

    /// Returns the score in the caller's units for each pair of λ and an evaluator. A score is `None` if the
    /// cross-validator, or else `is_accurate`, finds that it may be inaccurate. `is_accurate` is given a scaled λ.
    pub fn accurate_scores(
        &self,
        points: &[(f64, usize)],
        is_accurate: &dyn Fn(Statistic, f64, &Quadrature<'_>) -> bool,
    ) -> Vec<Option<ScaledNumber>> {
        let points: Vec<_> =
            points.iter().map(|&(lambda, k)| (scalbn(lambda, -self.on.range.exponent), k)).collect();
        let statistic = match self.criterion.rule {
            Rule::DegreesOfFreedom(_) => Statistic::Trace,
            Rule::LCurve | Rule::PenaltyNorm(_) => Statistic::Penalty,
            _ => Statistic::Residual,
        };
        let checked = |(&(lambda, k), score): (&(f64, usize), f64)| {
            if is_accurate(statistic, lambda, &self.on.spectra[k]) { score } else { f64::NAN }
        };
        let scores = match &self.precomputed {
            Precomputed::HeldOut(folds) | Precomputed::Interpolated { folds, .. } => {
                self.on.held_out(folds, &points, true)
            }
            _ => points.iter().zip(self.scores(&points)).map(checked).collect(),
        };
        scores
            .into_iter()
            .zip(points)
            .map(|(score, (_, k))| (!score.is_nan()).then(|| self.unscaled(score, k)))
            .collect()
    }

    /// Returns the choice for each evaluator, among the scaled λ for which `admits` holds.
    pub fn select(&self, admits: &dyn Fn(f64) -> bool) -> Result<Vec<Selection>> {
        let range = self.on.range;
        let is_closed_form = matches!(self.precomputed, Precomputed::Nothing);
        let density = self.on.evaluators.first().and_then(|evaluator| evaluator.grid_density());
        let density = density.unwrap_or(if is_closed_form { FINE_DENSITY } else { COARSE_DENSITY });
        let mut grid = search::grid(&range, density, !matches!(self.criterion.rule, Rule::LCurve));
        grid.retain(|log| admits(log.exp()));
        if is_closed_form {
            self.on.evaluators.iter().for_each(|evaluator| evaluator.prepare(&grid));
        }
        let watch = Watch::new(self.criterion);
        let report = |log: f64, k: usize, score: f64| {
            watch.report(Some(scalbn(log.exp(), range.exponent)), Some(self.unscaled(score, k).scalbn(0)));
        };
        let scores = |points: &[(f64, usize)]| {
            if watch.check().is_err() {
                return vec![f64::INFINITY; points.len()];
            }
            let scores = self.scores(&points.iter().map(|&(log, k)| (log.exp(), k)).collect::<Vec<_>>());
            if let Some((&score, &(log, k))) = scores.iter().zip(points).min_by(|a, b| a.0.total_cmp(b.0)) {
                report(log, k, score);
            }
            scores
        };
        let count = self.on.evaluators.len();
        let found = match self.criterion.rule {
            ref rule if rule.has_target() => {
                let roots: Vec<_> = (0..count).map(|k| self.root(k, &grid)).collect();
                roots.iter().flatten().take(1).for_each(|root| report(root.log, 0, root.score));
                roots
            }
            _ => search::minimize(&grid, count, search::TOLERANCE, &scores),
        };
        watch.check()?;
        let selection = |(k, found): (usize, Option<BestLambda>)| {
            let mut point = found.ok_or_else(search::no_finite_score)?;
            if let Precomputed::HeldOut(folds) = &self.precomputed
                && self.criterion.one_standard_error
                && point.optimum != Optimum::Flat
            {
                let means = folds.fold_means((point.log.exp(), k));
                let score = |log: f64| self.scores(&[(log.exp(), k)])[0];
                point = search::within_one_standard_error(point, &means, &grid, ROOT_TOLERANCE, &score);
            }
            let optimum = if self.is_misled(point.log) { Optimum::Misled } else { point.optimum };
            let lambda = if range.span.is_some() { scalbn(point.log.exp(), range.exponent) } else { 1.0 };
            if lambda.is_normal() || (lambda < 1.0 && matches!(optimum, Optimum::LowerEnd | Optimum::Misled))
            {
                return Ok(Selection::new(
                    self.criterion.kind(),
                    lambda,
                    self.unscaled(point.score, k),
                    optimum,
                ));
            }
            Err(search::lambda_out_of_range())
        };
        found.into_iter().enumerate().map(selection).collect()
    }

    /// Whether the choice, at `log` = ln λ, lies below the spectrum because of copies of rows.
    fn is_misled(&self, log: f64) -> bool {
        let counts_rows =
            matches!(self.criterion.rule, Rule::Gcv(_) | Rule::Reml | Rule::LeaveOneOut | Rule::Blocks(_));
        counts_rows && self.on.copies > 0 && log < self.on.range.ends().0.ln()
    }

    fn root(&self, k: usize, grid: &[f64]) -> Option<BestLambda> {
        let excess = |log: f64| self.on.formula(&self.criterion.rule, log.exp(), k);
        let (low, high) = (*grid.first()?, *grid.last()?);
        let (log, optimum) = match (excess(low), excess(high)) {
            (first, last)
                if first == last
                    && self.on.squared_residual(low.exp(), k) == self.on.squared_residual(high.exp(), k) =>
            {
                (grid[grid.len() / 2], Optimum::Flat)
            }
            (first, _) if first >= 0.0 || grid.len() == 1 => (low, Optimum::LowerEnd),
            (_, last) if last <= 0.0 => match self.criterion.rule {
                // Above the spectrum, √P is proportional to 1/λ.
                Rule::PenaltyNorm(radius) if last < 0.0 && radius > 0.0 => {
                    let log = high + (1.0 - last / radius).ln();
                    if excess(log).abs() <= STATISTIC_TOLERANCE * radius {
                        (log, Optimum::Interior)
                    } else {
                        (high, Optimum::UpperEnd)
                    }
                }
                _ => (high, Optimum::UpperEnd),
            },
            _ => {
                let above = grid.partition_point(|&log| excess(log) <= 0.0).clamp(1, grid.len() - 1);
                (bisect(grid[above - 1], grid[above], |log| excess(log) <= 0.0), Optimum::Interior)
            }
        };
        Some(BestLambda { log, score: excess(log).abs(), optimum })
    }
}
