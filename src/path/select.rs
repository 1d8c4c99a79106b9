//! From a criterion to its scores and its λ.

use ndarray::{Array1, Array2};

use super::criterion::Rule;
use super::curve::Curve;
use super::holdout::Holdout;
use super::interpolant::Interpolant;
use super::posterior::Posterior;
use super::search::{self, Point};
use super::{Criterion, Figure, Optimum, Path, Selection};
use crate::error::{Error, ErrorKind, Result};
use crate::kernel::scaling::times_power_of_two;
use crate::kernel::threads;

/// A criterion, ready to score one curve for all targets together or one for each.
pub(crate) struct Judge<'p> {
    path: &'p Path,
    criterion: &'p Criterion,
    curves: Vec<Curve<'p>>,
    is_pooled: bool,
    prepared: Prepared<'p>,
}

enum Prepared<'p> {
    Nothing,
    Posteriors(Vec<Posterior>),
    HeldOut(Holdout<'p>),
    /// Leave-one-out for many curves: its excess over GCV, and the curves for which that is accurate.
    Interpolated(Holdout<'p>, Box<Interpolant>, Vec<bool>),
}

impl<'p> Judge<'p> {
    /// `holdout` is called only by the criteria that hold rows out.
    pub(super) fn new(
        path: &'p Path,
        criterion: &'p Criterion,
        is_pooled: bool,
        holdout: impl FnOnce() -> Result<Holdout<'p>>,
    ) -> Result<Self> {
        criterion.check()?;
        let targets = path.exponents.len();
        let curves =
            if is_pooled { vec![path.pooled()] } else { (0..targets).map(|k| path.curve(k)).collect() };
        let mut judge = Self { path, criterion, curves, is_pooled, prepared: Prepared::Nothing };
        judge.prepared = match &criterion.rule {
            Rule::ExpectedError => {
                let (least, greatest) = judge.span();
                let range = ((least * 1e-6).max(path.modes.floor).ln(), (greatest * 1e3).ln());
                Prepared::Posteriors(threads::map(judge.curves.iter().collect(), |curve| {
                    Posterior::new(curve, range)
                }))
            }
            Rule::LeaveOneOut => judge.leave_one_out(holdout()?),
            Rule::Blocks(_) | Rule::Groups(_) => Prepared::HeldOut(holdout()?),
            _ => Prepared::Nothing,
        };
        Ok(judge)
    }

    fn leave_one_out(&self, each: Holdout<'p>) -> Prepared<'p> {
        let (count, (least, greatest)) = (self.curves.len(), self.span());
        let mut lowest = vec![f64::INFINITY; count];
        let sample = |lambdas: &[f64]| {
            let limited = self.path.within_limits();
            let points: Vec<_> = lambdas
                .iter()
                .flat_map(|&lambda| (0..count).map(move |k| (lambda, k)))
                .map(|(lambda, k)| (limited(lambda), k))
                .collect();
            let scores = self.held_out(&each, &points);
            Array2::from_shape_fn((lambdas.len(), count), |(j, k)| {
                lowest[k] = lowest[k].min(scores[j * count + k]);
                scores[j * count + k] - self.curves[k].gcv(points[j * count].0, 1.0)
            })
        };
        // Leaving a row out lowers an eigenvalue by no more than the row's leverage.
        let poles = (least * each.least_slack(), greatest);
        match (count >= 64).then(|| Interpolant::new(poles, sample)).flatten() {
            Some(excess) => {
                let is_accurate =
                    excess.errors.iter().zip(lowest).map(|(&error, lowest)| error <= 1e-7 * lowest).collect();
                Prepared::Interpolated(each, Box::new(excess), is_accurate)
            }
            None => Prepared::HeldOut(each),
        }
    }

    fn held_out(&self, each: &Holdout<'_>, points: &[(f64, usize)]) -> Vec<f64> {
        self.pool(&each.squared_errors(&self.spread(points)), points.len())
            .map(|sum| sum / self.rows())
            .collect()
    }

    fn span(&self) -> (f64, f64) {
        self.path.modes.span().unwrap_or((1.0, 1.0))
    }

    /// Scaled scores, for pairs of a scaled λ and a curve. They may be ∞, but not NaN.
    fn scores(&self, points: &[(f64, usize)]) -> Vec<f64> {
        let limited = self.path.within_limits();
        let (given, points) =
            (points, points.iter().map(|&(lambda, k)| (limited(lambda), k)).collect::<Vec<_>>());
        let scores: Vec<f64> = match &self.prepared {
            Prepared::Nothing => given
                .iter()
                .map(|&(lambda, k)| self.closed_form(&self.curves[k], lambda, limited(lambda)))
                .collect(),
            Prepared::Posteriors(posteriors) => {
                points.iter().map(|&(lambda, k)| posteriors[k].expected_error(lambda)).collect()
            }
            Prepared::HeldOut(each) => self.held_out(each, &points),
            Prepared::Interpolated(each, excess, is_accurate) => {
                let others: Vec<_> = points.iter().copied().filter(|&(_, k)| !is_accurate[k]).collect();
                let mut others = self.held_out(each, &others).into_iter();
                let interpolated = threads::map(points.clone(), |(lambda, k)| {
                    is_accurate[k].then(|| self.curves[k].gcv(lambda, 1.0) + excess.at(lambda, k))
                });
                interpolated.into_iter().filter_map(|score| score.or_else(|| others.next())).collect()
            }
        };
        scores.into_iter().map(|score| if score.is_nan() { f64::INFINITY } else { score }).collect()
    }

    /// Pairs of λ and a target, for pairs of λ and a curve.
    fn spread(&self, points: &[(f64, usize)]) -> Vec<(f64, usize)> {
        let targets = |k| if self.is_pooled { 0..self.path.exponents.len() } else { k..k + 1 };
        points.iter().flat_map(|&(lambda, k)| targets(k).map(move |target| (lambda, target))).collect()
    }

    /// The reverse, for `count` sums of squares.
    fn pool(&self, squares: &[f64], count: usize) -> impl Iterator<Item = f64> {
        let shares = if self.is_pooled { self.path.shares() } else { Array1::ones(1) };
        (0..count).map(move |k| {
            shares.iter().zip(&squares[k * shares.len()..]).map(|(share, square)| share * square).sum()
        })
    }

    fn closed_form(&self, curve: &Curve<'_>, lambda: f64, limited: f64) -> f64 {
        let parts = self.path.shape.parts as f64;
        match self.criterion.rule {
            Rule::Gcv(gamma) => parts * curve.gcv(limited, gamma),
            Rule::Reml => parts * curve.reml(lambda, limited),
            Rule::LCurve => -curve.curvature(limited),
            _ => self.excess(curve, lambda).map_or(f64::NAN, f64::abs),
        }
    }

    /// For a criterion with a target: the distance from it, which rises with λ.
    fn excess(&self, curve: &Curve<'_>, lambda: f64) -> Option<f64> {
        match self.criterion.rule {
            Rule::Discrepancy(norm) => Some(curve.residual_norm(lambda) - norm),
            Rule::DegreesOfFreedom(target) => {
                Some(target - curve.degrees_of_freedom(lambda) / self.path.shape.parts as f64)
            }
            _ => None,
        }
    }

    /// A score in the caller's units. Squares are averaged over the targets.
    fn unscaled(&self, score: f64, curve: usize) -> f64 {
        let targets = if self.is_pooled { self.path.exponents.len().max(1) } else { 1 } as f64;
        let e = 2 * self.curves[curve].exponent;
        match self.criterion.rule {
            Rule::LCurve | Rule::Discrepancy(_) | Rule::DegreesOfFreedom(_) => score,
            Rule::ExpectedError => times_power_of_two(score / targets, e - self.path.modes.exponent),
            _ => times_power_of_two(score / targets, e),
        }
    }

    /// In the caller's units, for pairs of λ and a curve. `None` for a score that may lack its digits.
    pub(super) fn accurate_scores(&self, points: &[(f64, usize)]) -> Vec<Option<f64>> {
        let points: Vec<_> = points.iter().map(|&(lambda, k)| (self.path.modes.scaled(lambda), k)).collect();
        let is_accurate =
            |&(lambda, k): &(f64, usize)| self.path.is_accurate(self.figure(), lambda, &self.curves[k]);
        let scores: Vec<Option<f64>> = match &self.prepared {
            Prepared::HeldOut(holdout) | Prepared::Interpolated(holdout, ..) => {
                let sums = holdout.sure_squared_errors(&self.spread(&points));
                self.pool(&sums, points.len())
                    .map(|sum| {
                        (!sum.is_nan())
                            .then(|| if self.rows() > 0.0 { sum / self.rows() } else { f64::INFINITY })
                    })
                    .collect()
            }
            _ => points
                .iter()
                .zip(self.scores(&points))
                .map(|(point, score)| is_accurate(point).then_some(score))
                .collect(),
        };
        scores.into_iter().zip(points).map(|(score, (_, k))| Some(self.unscaled(score?, k))).collect()
    }

    /// What the score is made of, unless it holds rows out.
    fn figure(&self) -> Figure {
        match self.criterion.rule {
            Rule::DegreesOfFreedom(_) => Figure::Trace,
            Rule::LCurve => Figure::Penalty,
            _ => Figure::Residual,
        }
    }

    /// The rows with weight, as the caller counts them.
    fn rows(&self) -> f64 {
        (self.path.shape.observations / self.path.shape.parts) as f64
    }

    /// The choice for each curve, among all λ or `only_accurate` ones.
    pub(crate) fn select(&self, only_accurate: bool) -> Result<Vec<Selection>> {
        let is_cheap = matches!(self.prepared, Prepared::Nothing);
        let is_l_curve = matches!(self.criterion.rule, Rule::LCurve);
        let mut grid =
            search::grid(self.span(), self.path.modes.floor, if is_cheap { 10.0 } else { 2.0 }, !is_l_curve);
        grid.retain(|log| !only_accurate || self.path.is_accurate(Figure::Trace, log.exp(), &self.curves[0]));
        let scores = |points: &[(f64, usize)]| {
            self.scores(&points.iter().map(|&(log, k)| (log.exp(), k)).collect::<Vec<_>>())
        };
        let found = match self.criterion.rule {
            Rule::Discrepancy(_) | Rule::DegreesOfFreedom(_) => {
                self.curves.iter().map(|curve| self.root(curve, &grid)).collect()
            }
            _ => search::minimize(&grid, self.curves.len(), scores),
        };
        let selection = |(k, found): (usize, Option<(Point, Optimum)>)| {
            let found = found.ok_or_else(|| {
                Error::invalid_argument("criterion", "has no finite score at any λ: too few rows are left once the free coefficients are fitted")
            })?;
            let (point, optimum) = self.within_one_standard_error(found, k, &grid);
            let lambda = if self.path.modes.span().is_some() {
                times_power_of_two(point.log.exp(), self.path.modes.exponent)
            } else {
                1.0
            };
            if lambda.is_normal() || (lambda < 1.0 && optimum == Optimum::LowerEnd) {
                return Ok(Selection { lambda, score: self.unscaled(point.score, k), optimum });
            }
            Err(Error::new(ErrorKind::OutOfRange, "the chosen λ does not fit an f64; rescale `a`"))
        };
        found.into_iter().enumerate().map(selection).collect()
    }

    fn root(&self, curve: &Curve<'_>, grid: &[f64]) -> Option<(Point, Optimum)> {
        let excess = |log: f64| self.excess(curve, log.exp()).unwrap_or(f64::NAN);
        let (low, high) = (*grid.first()?, *grid.last()?);
        let (log, optimum) = match (excess(low), excess(high)) {
            (first, last)
                if first == last
                    && curve.squared_residual(low.exp()) == curve.squared_residual(high.exp()) =>
            {
                (grid[grid.len() / 2], Optimum::Flat)
            }
            (first, _) if first >= 0.0 => (low, Optimum::LowerEnd),
            (_, last) if last <= 0.0 => (high, Optimum::UpperEnd),
            _ => (search::bisect(low, high, |log| excess(log) <= 0.0), Optimum::Interior),
        };
        Some((Point { log, score: excess(log).abs() }, optimum))
    }

    fn within_one_standard_error(
        &self,
        (best, optimum): (Point, Optimum),
        curve: usize,
        grid: &[f64],
    ) -> (Point, Optimum) {
        let (Prepared::HeldOut(folds), true) =
            (&self.prepared, self.criterion.one_standard_error && optimum != Optimum::Flat)
        else {
            return (best, optimum);
        };
        let squares = folds.map_errors(
            &self.spread(&[(best.log.exp(), curve)]),
            |_| 1.0,
            |errors| errors.values.pow2(),
        );
        let mean = |(fold, rows): (usize, &&[usize])| {
            let sum: f64 = self.pool(&squares.iter().map(|target| target[fold]).collect::<Vec<_>>(), 1).sum();
            sum / (rows.len() / self.path.shape.parts) as f64
        };
        let means: Array1<f64> = folds.members().iter().enumerate().map(mean).collect();
        let limit = best.score + means.std(1.0) / (means.len() as f64).sqrt();
        let at = |log: f64| Point { log, score: self.scores(&[(log.exp(), curve)])[0] };
        let low =
            grid.iter().copied().rev().take_while(|&log| log > best.log).find(|&log| at(log).score <= limit);
        let low = low.unwrap_or(best.log);
        match grid.iter().find(|&&log| log > low) {
            Some(&high) => (at(search::bisect(low, high, |log| at(log).score <= limit)), Optimum::Interior),
            None => (at(low), Optimum::UpperEnd),
        }
    }
}
