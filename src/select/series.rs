//! The evaluator of a smoother. One pass along the series gives the statistics at several λ.
//!
//! Let Q be the minimum of the objective and t = ln λ. Then dQ/dt = λ·P, and the derivative of the log-determinant is k
//! − tr H for a penalty of order k. So a forward pass gives every statistic except the leverages. The statistics are
//! analytic within π of the real t-axis, so between the points of the search grid they are interpolated at Chebyshev
//! nodes.

use std::f64::consts::{LN_10, PI};
use std::sync::OnceLock;

use super::criterion::{Criterion, Rule};
use super::evaluator::{Dimensions, Evaluator, LambdaRange, Statistics};
use super::goal::Goal;
use super::scorer::Scored;
use crate::kernel::Sequence;
use crate::numeric::threads::Workspaces;
use crate::prelude::*;
use crate::solution::Selection;

/// The least λ of the search, relative to the least eigenvalue. ‖r‖² = Q − λ·P still has 9 digits there.
const FLOOR: f64 = 1e-6;
/// Above this λ, in the units of a [`Sequence`], the fit no longer changes.
pub(crate) const GREATEST_LAMBDA: f64 = 1e100;
/// The points per decade of the search grid.
const GRID_DENSITY: f64 = 2.0;
/// The scores of a series of more points than this are sums over many modes, and so are smooth enough for a coarser grid.
const LONG_SERIES: usize = 100_000;
const LONG_GRID_DENSITY: f64 = 0.5;
/// The degree of an interpolant that spans two steps of the grid.
const DEGREE: usize = 15;
/// The multiply-adds that a pass spends on each point.
const POINT_COST: f64 = 100.0;

/// ln Q, ln ‖r‖², ln(m − tr H) and the log-determinant.
type Figures = [f64; 4];

/// Pairs of ln λ and its statistics, by increasing λ.
type Samples = Vec<(f64, Figures)>;

struct SeriesEvaluator<'s> {
    all: &'s [Sequence],
    observations: usize,
    copies: usize,
    exponent: i32,
    grid: OnceLock<Samples>,
    /// The nodes of each interpolant so far, with a row of statistics for each node.
    panels: Workspaces<Vec<(Chebyshev, Array2<f64>)>>,
}

/// Chooses one λ for `all` series. Their weighted y is the caller's divided by 2^`exponents.0`, and their λ is the
/// caller's divided by 2^`exponents.1`.
pub(crate) fn select_for_series(
    all: &[Sequence],
    exponents: (i32, i32),
    criterion: &Criterion,
) -> Result<Selection> {
    let goal = if all.iter().any(|series| series.order == 1) { Goal::SmallSteps } else { Goal::Smoothness };
    let criterion = &criterion.resolved(goal)?;
    if !matches!(
        criterion.rule,
        Rule::Gcv(1.0) | Rule::LeaveOneOut | Rule::Reml | Rule::Discrepancy(_) | Rule::DegreesOfFreedom(_)
    ) {
        return Err(invalid!(
            "criterion",
            "is not available for a smoother; use `Criterion::gcv()`, `leave_one_out`, `reml`, `discrepancy` or `degrees_of_freedom`"
        ));
    }
    let weights = || {
        all.iter()
            .flat_map(|series| (0..series.y.len()).map(|i| series.weight(i)))
            .filter(|&weight| weight > 0.0)
    };
    let (observations, total) = weights().fold((0, 0.0), |(count, sum), weight| (count + 1, sum + weight));
    // The greatest eigenvalue of W against M is about the weight per unit of length, times (length/π)²ᵏ.
    let span = all.first().map(|series| {
        let n = series.y.len() as f64;
        let power = 2 * series.order as i32;
        let density = total / all.len() as f64 / n * if series.knots.is_some() { n.powi(-3) } else { 1.0 };
        (
            all.iter().map(least_eigenvalue).fold(density, f64::min),
            (density * (n / PI).max(1.0).powi(power)).min(GREATEST_LAMBDA.powf(0.8)),
        )
    });
    let range = LambdaRange { span, floor: span.map_or(0.0, |span| FLOOR * span.0), exponent: exponents.1 };
    let copies = all.iter().map(misleading_copies).sum();
    let evaluator = SeriesEvaluator {
        all,
        observations,
        copies,
        exponent: exponents.0,
        grid: OnceLock::new(),
        panels: Workspaces::default(),
    };
    let held_out_squares = |(lambda, _): (f64, usize)| {
        let mut sum = 0.0;
        for series in all {
            series.leave_one_out(lambda.min(GREATEST_LAMBDA), &mut |i, mean, _| {
                sum += series.weight(i) * (series.y[i] - mean).powi(2)
            });
        }
        sum
    };
    let folds = |points: &[(f64, usize)]| for_each(all, points.to_vec(), held_out_squares);
    let dimensions = Dimensions { observations, has_intercept: false, parts: 1 };
    let scored = Scored { evaluators: vec![&evaluator], spectra: &[], targets: 1, range, dimensions, copies };
    scored.select(criterion, Some(Box::new(folds)))
}

/// Estimates the harmonic mean of the smallest eigenvalues of W against M, whose eigenvectors are concentrated on
/// single points. As λ → 0, m − tr H is about mλ divided by that mean, so it also shows down to which λ the statistics
/// are accurate.
///
/// A point of weight w whose nearer neighbour is at the distance h, and whose two are at H on average, has an eigenvalue
/// of about w·h²·H²ᵏ⁻³/4ᵏ.
fn least_eigenvalue(series: &Sequence) -> f64 {
    let power = 2 * series.order as i32;
    if series.knots.is_none() && series.weights.is_none() {
        return 0.5_f64.powi(power);
    }
    let place = |i: usize| series.knots.as_ref().map_or(i as f64, |(knots, scale)| knots[i] * scale);
    let mut points = (0..series.y.len()).filter(|&i| series.weight(i) > 0.0).peekable();
    let mut before = None;
    let mut count = 0.0;
    let mut sum = 0.0;
    while let Some(i) = points.next() {
        // Tied points count as one, which is the last of them.
        let after = points.peek().map(|&next| place(next) - place(i));
        if after.is_some_and(|gap| gap <= Sequence::TIED) {
            continue;
        }
        if let Some((left, right)) = before.or(after).zip(after.or(before)) {
            sum +=
                (series.weight(i) * left.min(right).powi(2) * left.midpoint(right).powi(power - 3)).recip();
            count += 1.0;
        }
        before = after;
    }
    count / sum * 0.5_f64.powi(power)
}

/// Returns the number of points that repeat their neighbour, y included, or 0 if any tied points differ in y. If none
/// differ, a spline interpolates with fewer parameters than there are points, and the data appears free of noise.
fn misleading_copies(series: &Sequence) -> usize {
    let Some((knots, _)) = &series.knots else { return 0 };
    let mut tied = (1..knots.len()).filter(|&i| knots[i] == knots[i - 1]);
    tied.try_fold(0, |count, i| (series.y[i] == series.y[i - 1]).then_some(count + 1)).unwrap_or(0)
}

/// Calls `job` on each of `parts`, in parallel if the series are long enough.
fn for_each<P: Send, R: Send>(all: &[Sequence], parts: Vec<P>, job: impl Fn(P) -> R + Sync) -> Vec<R> {
    let points: usize = all.iter().map(|series| series.y.len()).sum();
    match threads::count(POINT_COST * (points * parts.len()) as f64) {
        1 => parts.into_iter().map(job).collect(),
        _ => threads::map(parts, job),
    }
}

impl SeriesEvaluator<'_> {
    /// m − tr H at λ = ∞.
    fn contrasts(&self) -> f64 {
        (self.observations - self.all.iter().map(|series| series.order).sum::<usize>()) as f64
    }

    fn measure(&self, logs: &[f64]) -> Samples {
        let batch = |logs: &[f64]| {
            let lambdas: Vec<f64> = logs.iter().map(|log| log.exp().min(GREATEST_LAMBDA)).collect();
            let mut sums = vec![[0.0, 0.0, self.contrasts(), 0.0]; logs.len()];
            for totals in self.all.iter().map(|series| series.totals(&lambdas)) {
                for (sums, totals) in sums.iter_mut().zip(totals) {
                    let [objective, penalty] = totals.objective;
                    let [log, slope] = totals.log_determinant;
                    *sums = [
                        sums[0] + objective,
                        sums[1] + (objective - penalty),
                        sums[2] + slope,
                        sums[3] + log,
                    ];
                }
            }
            let figures = sums.iter().map(|sums| {
                std::array::from_fn(|k| if k < 3 { sums[k].max(f64::MIN_POSITIVE).ln() } else { sums[k] })
            });
            logs.iter().copied().zip(figures).collect::<Vec<_>>()
        };
        for_each(self.all, logs.chunks(Sequence::lanes()).collect(), batch).concat()
    }

    fn figures(&self, lambda: f64) -> Figures {
        let grid = self.grid.get().expect("the search prepares its grid first");
        let log = lambda.ln().clamp(grid[0].0, grid[grid.len() - 1].0);
        let nearest = (0..grid.len())
            .min_by(|&a, &b| (grid[a].0 - log).abs().total_cmp(&(grid[b].0 - log).abs()))
            .unwrap_or(0);
        if (grid[nearest].0 - log).abs() <= f64::EPSILON * (1.0 + log.abs()) {
            return grid[nearest].1;
        }
        let holds = |(nodes, _): &(Chebyshev, _)| (nodes.points[0]..=nodes.points[DEGREE]).contains(&log);
        self.panels.with(Vec::new, |panels| {
            let index = panels.iter().position(holds).unwrap_or_else(|| {
                let middle = grid[nearest].0;
                let reach = (LN_10 / self.grid_density().unwrap_or(1.0)).max(2.0 * (middle - log).abs());
                let nodes = Chebyshev::new((middle - reach).max(grid[0].0), middle + reach, DEGREE);
                let figures: Vec<Figures> =
                    self.measure(&nodes.points.to_vec()).into_iter().map(|sample| sample.1).collect();
                panels.push((nodes, figures.into()));
                panels.len() - 1
            });
            let (nodes, figures) = &panels[index];
            std::array::from_fn(|k| nodes.at(log, figures.column(k)))
        })
    }
}

impl Evaluator for SeriesEvaluator<'_> {
    fn at(&self, lambdas: &[f64], _: &Rule) -> Result<Statistics> {
        let [log_objective, log_squares, log_residual_dof, log_determinant] = self.figures(lambdas[0]);
        Ok(Statistics {
            residual_squares: log_squares.exp(),
            penalty: log_objective.exp() - log_squares.exp(),
            dof: (self.observations as f64 - log_residual_dof.exp()) / self.all.len().max(1) as f64,
            residual_dof: log_residual_dof.exp(),
            contrasts: (self.contrasts() - self.copies as f64).max(1.0),
            // The limit as λ → ∞, which is taken at the end of the grid, belongs to the unpenalised polynomials.
            log_determinant: log_determinant - self.figures(f64::INFINITY)[3],
            ..Statistics::default()
        })
    }

    fn exponent(&self) -> i32 {
        self.exponent
    }

    fn grid_density(&self) -> Option<f64> {
        let is_long = self.all.first().is_some_and(|series| series.y.len() > LONG_SERIES);
        Some(if is_long { LONG_GRID_DENSITY } else { GRID_DENSITY })
    }

    fn prepare(&self, grid: &[f64]) {
        threads::cached(&self.grid, || self.measure(grid));
    }
}
