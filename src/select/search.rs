//! Global minimisation of scores over ln λ: a grid, then parabolic interpolation and golden sections (Brent 1973,
//! chapter 5). Several curves are searched together, so that each round evaluates one batch of scores.

use super::evaluator::LambdaRange;
use crate::prelude::*;
use crate::solution::Optimum;

/// Values of ln λ that are closer than this are too close to determine a parabola.
const LEAST_SPACING: f64 = 1e-3;
/// (3 − √5)/2.
const GOLDEN_SECTION: f64 = 0.382;
/// Scores that differ by less than this share are equal.
const TIE: f64 = 1e-12;
/// The accuracy in ln λ to which a minimum of a cheap score is located.
pub(crate) const TOLERANCE: f64 = 2e-5;

/// The most steps that [`rising_root`] takes to bracket a root.
const MAX_BRACKETING_STEPS: usize = 12;
/// The most local minima of each curve that are refined.
const CANDIDATES: usize = 4;

/// Returns values of ln λ that are evenly spaced over the spectrum. If `beyond`, it adds a few widely spaced values
/// outside the spectrum, where a score has at most one minimum.
pub(crate) fn grid(range: &LambdaRange, per_decade: f64, beyond: bool) -> Vec<f64> {
    let (least, greatest) = range.ends();
    let decade = std::f64::consts::LN_10;
    let (low, high) = (least.ln(), greatest.ln());
    let steps = ((high - low) / decade * per_decade).ceil().max(1.0) as usize;
    let mut grid: Vec<f64> = (0..=steps).map(|k| low + (high - low) * k as f64 / steps as f64).collect();
    if beyond {
        grid.extend([0.5, 1.0, 1.75, 3.0, 5.0, 9.0, 16.0].map(|decades| low - decades * decade));
        grid.extend([0.5, 1.0, 1.75, 3.0, 5.0, 10.0].map(|decades| high + decades * decade));
    }
    grid.iter_mut().for_each(|log| *log = log.max(range.floor.max(f64::MIN_POSITIVE).ln()));
    grid.sort_by(f64::total_cmp);
    grid.dedup_by(|next, kept| *next - *kept < LEAST_SPACING);
    grid
}

#[derive(Clone, Copy)]
pub(crate) struct ScoredLambda {
    pub log: f64,
    pub score: f64,
}

/// The point that a search has chosen, and where it lies in the range of λ.
#[derive(Clone, Copy)]
pub(crate) struct BestLambda {
    pub log: f64,
    pub score: f64,
    pub optimum: Optimum,
}

/// Scores pairs of ln λ and the index of a curve. A score may be ∞, but never NaN.
type Scores<'s> = &'s dyn Fn(&[(f64, usize)]) -> Vec<f64>;

/// The error for a criterion that is undefined at every λ.
pub(super) fn no_finite_score() -> Error {
    invalid!(
        "criterion",
        "has no finite score at any λ: too few rows are left once the free coefficients are fitted; add rows, or give λ"
    )
}

/// The error for a choice that overflows or underflows.
pub(super) fn lambda_out_of_range() -> Error {
    Error::new(ErrorKind::OutOfRange, "the chosen λ does not fit an f64; rescale `a`")
}

/// Returns the minimum of each curve, or `None` for a curve that has no finite score.
pub(crate) fn minimize(
    grid: &[f64],
    curves: usize,
    tolerance: f64,
    scores: Scores<'_>,
) -> Vec<Option<BestLambda>> {
    let all: Vec<_> = grid.iter().flat_map(|&log| (0..curves).map(move |curve| (log, curve))).collect();
    let table = scores(&all);
    let samples = |curve| {
        grid.iter()
            .enumerate()
            .map(|(k, &log)| ScoredLambda { log, score: table[k * curves + curve] })
            .collect::<Vec<_>>()
    };
    let mut brackets: Vec<Bracket> =
        (0..curves).flat_map(|curve| Bracket::around_minima(&samples(curve), curve)).collect();
    for _ in 0..100 {
        let mut open: Vec<_> =
            brackets.iter_mut().filter_map(|bracket| Some((bracket.next(tolerance)?, bracket))).collect();
        if open.is_empty() {
            break;
        }
        let found = scores(&open.iter().map(|(log, bracket)| (*log, bracket.curve)).collect::<Vec<_>>());
        open.iter_mut()
            .zip(found)
            .for_each(|((log, bracket), score)| bracket.add(ScoredLambda { log: *log, score }));
    }
    let mut polished = vec![Vec::new(); curves];
    brackets.iter().for_each(|bracket| polished[bracket.curve].push(bracket.best[0]));
    polished.iter().enumerate().map(|(curve, polished)| best_point(&samples(curve), polished)).collect()
}

fn best_point(samples: &[ScoredLambda], polished: &[ScoredLambda]) -> Option<BestLambda> {
    let finite: Vec<ScoredLambda> = samples.iter().copied().filter(|point| point.score.is_finite()).collect();
    let best = *polished.iter().chain(&finite).min_by(|a, b| a.score.total_cmp(&b.score))?;
    let ties = |point: &ScoredLambda, share: f64| point.score - best.score <= share * best.score.abs();
    let (first, last) = (finite[0], finite[finite.len() - 1]);
    // A λ without a score ends the range, so a minimum next to it does not count as interior.
    let has_failed = |sample: Option<&ScoredLambda>| sample.is_some_and(|sample| !sample.score.is_finite());
    let (ScoredLambda { log, score }, optimum) = match () {
        () if finite.iter().all(|point| ties(point, 100.0 * TIE)) => {
            (finite[finite.len() / 2], Optimum::Flat)
        }
        () if ties(&last, TIE) => (last, Optimum::UpperEnd),
        () if ties(&first, TIE) => (first, Optimum::LowerEnd),
        () if has_failed(samples.iter().rfind(|sample| sample.log < best.log)) => (best, Optimum::LowerEnd),
        () if has_failed(samples.iter().find(|sample| sample.log > best.log)) => (best, Optimum::UpperEnd),
        () => (best, Optimum::Interior),
    };
    Some(BestLambda { log, score, optimum })
}

struct Bracket {
    curve: usize,
    ends: [f64; 2],
    /// The three points with the least scores so far.
    best: [ScoredLambda; 3],
    /// The lengths of the last two steps.
    steps: [f64; 2],
}

impl Bracket {
    /// Returns a bracket for each local minimum of the samples that is deep enough to contain the global minimum.
    fn around_minima(samples: &[ScoredLambda], curve: usize) -> Vec<Self> {
        let least = samples.iter().map(|point| point.score).fold(f64::INFINITY, f64::min);
        let is_promising = |three: &&[ScoredLambda]| {
            let middle = three[1].score;
            let highest = three[0].score.max(three[2].score);
            highest.is_finite()
                && middle < three[0].score
                && middle <= three[2].score
                && highest - middle > TIE * middle.abs()
                && middle - least <= highest - middle
        };
        let mut minima: Vec<&[ScoredLambda]> = samples.windows(3).filter(is_promising).collect();
        minima.sort_by(|a, b| a[1].score.total_cmp(&b[1].score));
        let bracket = |three: &&[ScoredLambda]| {
            let mut best = [three[1], three[0], three[2]];
            best.sort_by(|a, b| a.score.total_cmp(&b.score));
            Self { curve, ends: [three[0].log, three[2].log], best, steps: [f64::INFINITY; 2] }
        };
        minima.iter().take(CANDIDATES).map(bracket).collect()
    }

    /// Returns the next ln λ to score, or `None` at convergence. That is the vertex of the parabola through the best
    /// three points, or a golden section if the parabolic steps do not shrink.
    fn next(&self, tolerance: f64) -> Option<f64> {
        let [a, b, c] = self.best;
        let [low, high] = self.ends;
        let slope = |point: ScoredLambda| (point.score - a.score) / (point.log - a.log);
        let curvature = (slope(c) - slope(b)) / (c.log - b.log);
        let step = ((b.log - a.log) - slope(b) / curvature) / 2.0;
        let far = if high - a.log > a.log - low { high - a.log } else { low - a.log };
        let width = (b.log - a.log).abs() * (c.log - a.log).abs();
        let is_useful =
            curvature > 0.0 && step.abs() < self.steps[0] / 2.0 && low < a.log + step && a.log + step < high;
        match () {
            () if far.abs() < tolerance || c.score - a.score <= 4.0 * f64::EPSILON * a.score.abs() => None,
            () if !is_useful => Some(a.log + GOLDEN_SECTION * far),
            // The error of the vertex is about the product of the distances to the other two points.
            () if step.abs() < tolerance && width < 10.0 * tolerance => None,
            () if step.abs() < tolerance => {
                Some(a.log + (far.abs() / 2.0).min(LEAST_SPACING.max(2.0 * tolerance)).copysign(far))
            }
            () => Some(a.log + step),
        }
    }

    fn add(&mut self, point: ScoredLambda) {
        let centre = self.best[0];
        self.steps = [self.steps[1], (point.log - centre.log).abs()];
        let (winner, loser) = if point.score < centre.score { (point, centre) } else { (centre, point) };
        self.ends[usize::from(loser.log > winner.log)] = loser.log;
        if point.score < self.best[2].score {
            self.best[2] = point;
            self.best.sort_by(|a, b| a.score.total_cmp(&b.score));
        }
    }
}

/// Returns the largest ln λ whose `score` is within one standard error of `best`. `means` holds the score of each fold
/// at `best`.
pub(super) fn within_one_standard_error(
    best: BestLambda,
    means: &Array1<f64>,
    grid: &[f64],
    tolerance: f64,
    score: &dyn Fn(f64) -> f64,
) -> BestLambda {
    largest_within(best, means.std(1.0) / (means.len() as f64).sqrt(), grid, tolerance, score)
}

/// Returns the deviance of m trials that are each predicted with probability 1 − 1/m, which is about 2. Weights above 1
/// count as repeated trials, and smaller weights scale the deviance.
pub(crate) fn negligible_deviance(total_weight: f64, rows: f64) -> f64 {
    2.0 * (total_weight / rows).min(1.0)
}

/// Returns the largest ln λ whose `score` exceeds that of `best` by at most `margin`.
pub(super) fn largest_within(
    best: BestLambda,
    margin: f64,
    grid: &[f64],
    tolerance: f64,
    score: &dyn Fn(f64) -> f64,
) -> BestLambda {
    let limit = best.score + margin;
    let low = grid.iter().copied().rev().take_while(|&log| log > best.log).find(|&log| score(log) <= limit);
    let low = low.unwrap_or(best.log);
    let (log, optimum) = match grid.iter().find(|&&log| log > low) {
        Some(&high) => (bisect_to(low, high, tolerance, |log| score(log) <= limit), best.optimum),
        None => (low, Optimum::UpperEnd),
    };
    BestLambda { log, score: score(log), optimum }
}

/// Finds a root of an increasing function `excess` of ln λ, to |excess| ≤ `tolerance`. The score is that magnitude.
///
/// From `start` it takes steps of length `step` until the sign changes, and then applies false position with the
/// Illinois rule. If `excess` fails or stops changing before that, it returns the last point as an end of the range.
pub(super) fn rising_root(
    excess: &dyn Fn(f64) -> Result<f64>,
    start: ScoredLambda,
    step: f64,
    tolerance: f64,
) -> Result<BestLambda> {
    let (mut kept, mut last) = (start, start);
    let mut steps = 0;
    while kept.score * last.score > 0.0 && last.score.abs() > tolerance {
        let log = last.log - step.copysign(last.score);
        match excess(log) {
            Ok(score) if steps < MAX_BRACKETING_STEPS && (score - last.score).abs() > tolerance => {
                (kept, last) = (last, ScoredLambda { log, score })
            }
            _ => {
                let optimum = if last.score > 0.0 { Optimum::LowerEnd } else { Optimum::UpperEnd };
                return Ok(BestLambda { log: last.log, score: last.score.abs(), optimum });
            }
        }
        steps += 1;
    }
    while last.score.abs() > tolerance && (last.log - kept.log).abs() > ROOT_TOLERANCE {
        let log = (kept.log * last.score - last.log * kept.score) / (last.score - kept.score);
        let score = excess(log)?;
        if score * last.score < 0.0 {
            kept = last;
        } else {
            kept.score /= 2.0;
        }
        last = ScoredLambda { log, score };
    }
    Ok(BestLambda { log: last.log, score: last.score.abs(), optimum: Optimum::Interior })
}
