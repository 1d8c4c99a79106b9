//! The choice of λ for values on a grid, by GCV or by the unbiased estimate of the risk, ‖r‖² + 2σ²·tr H (Mallows
//! 1973).
//!
//! GCV treats either all or none of what the neighbours of a point cannot predict as noise, so it misjudges the texture
//! of a photograph. Edges and texture cover only part of an image, so the median of the finest-scale differences
//! estimates σ (Donoho and Johnstone 1994).

use std::cell::RefCell;

use super::criterion::{Criterion, Rule};
use super::formulas::log_gcv;
use super::tuned::choice;
use super::walk::{Effort, Walk};
use super::watch::Watch;
use crate::plan::{multigrid, with_cosines};
use crate::prelude::*;
use crate::problem::{RealProblem, Regression};
use crate::solution::{CriterionKind, Selection};
use crate::spectral::{ModalProblem, inaccurate};
use crate::system::GridProblem;

/// The median magnitude of a standard normal number.
const NORMAL_MEDIAN: f64 = 0.674_489_750_196_081_7;
/// The median is taken over at most about this many differences. With [`MIN_DETAILS`] of them it gives σ to about 5%.
const MAX_DETAILS: usize = 1 << 16;
const MIN_DETAILS: usize = 1_000;
/// tr H is estimated from vectors of random signs. They have about this many entries in total, and there are at most
/// [`MAX_PROBES`] of them.
const PROBE_ENTRIES: usize = 1 << 16;
const MAX_PROBES: usize = 16;
/// The tolerance of the solves at the first λ, relative to x. At later λ the tolerance is relative to the change of x.
const FIRST_TOLERANCE: f64 = 1e-2;
const LATER_TOLERANCE: f64 = 0.1;

/// Returns ‖√W·r‖² and m − tr H at a λ.
type GridFigures<'f> = &'f dyn Fn(f64) -> Result<[f64; 2]>;

/// Chooses λ for a checked `problem` whose A is the identity.
pub(crate) fn select_on_grid(problem: Regression<'_>, y: &[f64], criterion: &Criterion) -> Result<Selection> {
    let real = RealProblem::Regression(problem);
    criterion.check()?;
    let is_served = matches!(criterion.rule, Rule::Gcv(1.0)) || criterion.is_default;
    let grid = GridProblem::new(&real).filter(|_| is_served && is_ordinary(max_abs(&aview1(y)).powi(2)));
    let Some((thickness, grid)) = grid.and_then(|grid| Some((grid.thickness()?, grid))) else {
        return choice(real, Matrix::vectors(aview1(y).insert_axis(Axis(1))), criterion);
    };
    let m = problem.observations() as f64;
    let variance = criterion.is_default.then(|| noise_variance(&grid, y)).flatten();
    let search = |figures: GridFigures<'_>| {
        let score = |lambda: f64| {
            let [squares, residual_dof] = figures(lambda)?;
            Ok(variance.map_or_else(
                || log_gcv(squares, residual_dof, m).exp(),
                |variance| (squares + 2.0 * variance * (m - residual_dof)) / m,
            ))
        };
        let watch = Watch::new(criterion);
        let walk = Walk::new(&problem, Effort::of_grid(m), &watch, &score)?;
        walk.selection(
            if variance.is_some() { CriterionKind::UnbiasedRisk } else { CriterionKind::Gcv },
            walk.least()?,
        )
    };
    let on_modes = |problem: RealProblem<'_>| {
        let modal = ModalProblem::exact(&problem)?;
        let coefficients = modal.split(y).0;
        Some(search(&|lambda| {
            Ok(coefficients.iter().enumerate().fold([0.0; 2], |sums, (k, coefficient)| {
                let removed = lambda * modal.penalty(k) / (1.0 + lambda * modal.penalty(k));
                [sums[0] + (removed * coefficient).powi(2), sums[1] + removed]
            }))
        }))
    };
    with_cosines(&grid, on_modes).flatten().unwrap_or_else(|| {
        let solves = RefCell::new(GridSolves::new(&grid, thickness, y));
        search(&|lambda| solves.borrow_mut().figures(lambda))
    })
}

/// Estimates σ² for a point of weight 1, from the tensor product of second differences along all axes. Returns `None`
/// if too few stencils lie entirely on points of positive weight.
fn noise_variance(grid: &GridProblem<'_>, y: &[f64]) -> Option<f64> {
    let shape = grid.grid.shape;
    let masks = shape.map(|length| if length > 2 { &[1.0, -2.0, 1.0][..] } else { &[1.0] });
    let places = [0, 1, 2].map(|axis| shape[axis] + 1 - masks[axis].len());
    let detail = |place: usize| {
        let corner = [place / places[2] / places[1], place / places[2] % places[1], place % places[2]];
        let mut sum = 0.0;
        let mut variance = 0.0;
        for (i, j, k) in ndarray::indices(masks.map(<[f64]>::len)) {
            let point = ((corner[0] + i) * shape[1] + corner[1] + j) * shape[2] + corner[2] + k;
            let factor = masks[0][i] * masks[1][j] * masks[2][k];
            let weight = Some(grid.weights[point]).filter(|&weight| weight > 0.0)?;
            sum += factor * y[point];
            variance += factor * factor / weight;
        }
        // A difference of exactly zero comes from clipped or filled-in values, which say nothing about the noise.
        Some(sum.abs() / variance.sqrt()).filter(|&size| size > 0.0)
    };
    let count = places.iter().product::<usize>();
    let mut details: Vec<f64> = (0..count).step_by((count / MAX_DETAILS) | 1).filter_map(detail).collect();
    let middle = details.len() / 2;
    (details.len() >= MIN_DETAILS)
        .then(|| (*details.select_nth_unstable_by(middle, f64::total_cmp).1 / NORMAL_MEDIAN).powi(2))
}

/// Computes the statistics by multigrid solves for y and for the probes z/√w. For random signs z, the mean of zᵀ(I −
/// H)z is m − tr H.
struct GridSolves<'g> {
    grid: &'g GridProblem<'g>,
    thickness: f64,
    sides: Vec<Vec<f64>>,
    /// The solution for each right-hand side at the last λ.
    solutions: Vec<Vec<f64>>,
    is_first: bool,
}

impl<'g> GridSolves<'g> {
    fn new(grid: &'g GridProblem<'g>, thickness: f64, y: &[f64]) -> Self {
        let probe = |index: usize| {
            grid.weights.iter().zip(random_signs(index)).map(|(weight, sign)| weight.sqrt() * sign).collect()
        };
        let probes = (PROBE_ENTRIES / y.len()).clamp(1, MAX_PROBES);
        let sides = [grid.rhs(y)].into_iter().chain((0..probes).map(probe)).collect();
        Self { grid, thickness, sides, solutions: vec![vec![0.0; y.len()]; 1 + probes], is_first: true }
    }

    fn figures(&mut self, lambda: f64) -> Result<[f64; 2]> {
        let mut cycle = multigrid(self.grid, self.thickness, lambda).ok_or_else(|| inaccurate(lambda))?;
        let tolerance = if std::mem::take(&mut self.is_first) { FIRST_TOLERANCE } else { LATER_TOLERANCE };
        let probes = (self.sides.len() - 1) as f64;
        let mut figures = [0.0; 2];
        for (k, (side, x)) in self.sides.iter().zip(&mut self.solutions).enumerate() {
            cycle.solve(side, x, &|moved| tolerance * moved).ok_or_else(|| inaccurate(lambda))?;
            for ((side, x), weight) in
                side.iter().zip(&*x).zip(&self.grid.weights).filter(|point| *point.1 > 0.0)
            {
                let residual = side / weight - x;
                match k {
                    0 => figures[0] += weight * residual * residual,
                    _ => figures[1] += side * residual / probes,
                }
            }
        }
        Ok(figures)
    }
}
