//! A multigrid V-cycle for H = W + λM on a grid, as the preconditioner of conjugate gradients (Trottenberg, Oosterlee and
//! Schüller 2001).
//!
//! Each coarser level has cells of twice the size, and the same penalty at that spacing. A point of large weight w
//! fixes only its own neighbourhood, so on the coarser level it has the weight 1/(1/w + 1/‖λM‖), as of two springs in
//! series. The coarsest level is factored.

use std::cell::Cell;

use super::coarsening::{CELLS_PER_PIN, Pin, add_transfer, coarser_shape, interpolation};
use super::truncated::TruncatedStep;
use crate::backend::{Inverse, SparseOrdering, factor_upper};
use crate::matrix::{Csr, grid_points};
use crate::penalty::Grid;
use crate::prelude::*;
use crate::system::{GridMatrix, System, combine, inner_product, length};

/// The most entries in the factor of the coarsest level, which can be large if a thin grid ends the coarsening early.
const MAX_COARSE_FILL: usize = 1 << 27;
/// If ‖λM‖ exceeds the mean weight on the coarsest level by more than this factor, rounding in its factor hides the
/// unpenalised polynomials.
const MAX_STIFFNESS: f64 = 1e13;
/// If a run needs more steps than this, a sparse factor is the better method.
const MAX_STEPS: usize = 300;
/// The number of points that one thread takes at a time.
const BLOCK: usize = 1 << 13;

struct GridLevel {
    matrix: GridMatrix,
    /// D⁻¹, such that the eigenvalues of D⁻¹H are at most 1.
    inverse_sums: Vec<f64>,
    /// Along each axis: the interpolation from the next level, and its transpose.
    prolongation: [Csr; 3],
    restriction: [Csr; 3],
    scratch: Vec<f64>,
    coarse_side: Vec<f64>,
    coarse_solution: Vec<f64>,
}

pub(crate) struct Multigrid {
    levels: Vec<GridLevel>,
    coarsest: GridMatrix,
    factor: Box<dyn Inverse>,
    /// The factors τ of the smoothing steps x += τ·D⁻¹(b − Hx).
    relaxations: Vec<f64>,
    /// A safety factor on the error estimate. Cells that are wider than the cloud of points overstate by up to this
    /// factor how well the points determine a slope.
    safety_factor: f64,
}

/// Returns the reciprocals of the roots of the smoothing polynomial. The root 1 removes the error at points of large
/// weight. The others are Chebyshev points on the frequencies that the next level cannot represent.
fn relaxations(order: usize, axes: usize) -> Vec<f64> {
    let least = (2.0 * axes as f64).powi(-(order as i32));
    let degree = 2 * order;
    let node = |k: usize| (std::f64::consts::PI * (k as f64 + 0.5) / degree as f64).cos();
    (0..degree).map(|k| (1.0 + node(0)) / (least * (node(0) - node(k)) + 1.0 + node(k))).collect()
}

impl Multigrid {
    /// `thickness` is the least extent of the points of positive weight in any direction, in grid steps. Returns `None`
    /// if the coarsest level cannot be factored.
    pub fn new(mut matrix: GridMatrix, thickness: f64) -> Option<Self> {
        let finest = matrix.grid.shape;
        let order = matrix.order;
        let mut levels = Vec::new();
        let mut pins = Pin::of(&matrix);
        while let Some(shape) = coarser_shape(&matrix) {
            let fine = matrix.grid;
            let along = |extrapolates: bool| {
                [0, 1, 2].map(|axis| interpolation(fine.shape[axis], shape[axis], extrapolates))
            };
            let is_halved = [0, 1, 2].map(|axis| shape[axis] < fine.shape[axis]);
            let couplings =
                [0, 1, 2].map(|axis| fine.couplings[axis] / if is_halved[axis] { 4.0 } else { 1.0 });
            let cell_volume = f64::from(1 << is_halved.iter().filter(|&&is_halved| is_halved).count());
            let spring = matrix.penalty_norm();
            let in_series = |weight: f64| weight * (spring / (weight + spring));
            let mut coarse = GridMatrix::new(
                Grid { shape, couplings, ..fine },
                order,
                vec![0.0; grid_points(shape)],
                matrix.lambda * cell_volume,
            );
            for pin in &mut pins {
                pin.weight = in_series(pin.weight);
                (0..3)
                    .filter(|&axis| is_halved[axis])
                    .for_each(|axis| pin.place[axis] = pin.place[axis] / 2.0 - 0.25);
            }
            let scratch: Vec<f64> = matrix.weights.iter().copied().map(in_series).collect();
            if pins.is_empty() {
                add_transfer(&along(false).each_ref().map(Csr::transposed), &scratch, &mut coarse.weights);
            } else if pins.len() * CELLS_PER_PIN > grid_points(shape) {
                for pin in std::mem::take(&mut pins) {
                    pin.shares(shape, false)
                        .for_each(|(cell, share)| coarse.weights[cell] += pin.weight * share);
                }
            } else {
                coarse.set_couplings(pins.iter().flat_map(|pin| pin.entries(shape)).collect());
            }
            let prolongation = along(order == 2);
            levels.push(GridLevel {
                inverse_sums: matrix.inverse_row_sums(),
                matrix: std::mem::replace(&mut matrix, coarse),
                restriction: prolongation.each_ref().map(Csr::transposed),
                prolongation,
                scratch,
                coarse_side: vec![0.0; grid_points(shape)],
                coarse_solution: vec![0.0; grid_points(shape)],
            });
        }
        (matrix.penalty_norm() <= MAX_STIFFNESS * matrix.mean_weight()).then_some(())?;
        let factor = factor_upper(
            &matrix.upper_triangle(MAX_COARSE_FILL)?,
            &SparseOrdering::default(),
            MAX_COARSE_FILL,
        )
        .ok()??;
        let axes = finest.iter().filter(|&&length| length > 1).count();
        let cell = (0..3).map(|axis| finest[axis] / matrix.grid.shape[axis]).fold(1, usize::max) as f64;
        let safety_factor = (cell / (2.0 * thickness)).max(1.0).powi(2);
        Some(Self { safety_factor, levels, coarsest: matrix, factor, relaxations: relaxations(order, axes) })
    }

    pub fn matrix(&self) -> &GridMatrix {
        self.levels.first().map_or(&self.coarsest, |level| &level.matrix)
    }

    /// Sets `x` to an approximation of H⁻¹·`side`. The map is symmetric and positive definite.
    pub fn cycle(&mut self, side: &[f64], x: &mut [f64]) {
        cycle(&mut self.levels, self.factor.as_ref(), &self.relaxations, side, x);
    }

    /// Moves `x` towards H⁻¹·`side` until its error is at most `allowed(d)`, where d is the distance that it has moved.
    /// Returns the error and the number of steps, or `None` if too many steps are needed.
    pub fn solve(
        &mut self,
        side: &[f64],
        x: &mut [f64],
        allowed: &(dyn Fn(f64) -> f64 + Sync),
    ) -> Option<(f64, usize)> {
        let mut gradient = vec![0.0; x.len()];
        self.matrix().times_then(x, &mut gradient, |first, line| {
            line.iter_mut().zip(&side[first..]).for_each(|(entry, side)| *entry -= side)
        });
        let mut run = || {
            let correction = &Cell::new(0.0);
            let safety_factor = self.safety_factor;
            // The error is (PH)⁻¹ times the last correction. The trace of the inverse Lanczos matrix estimates ‖(PH)⁻¹‖
            // from above.
            let error = |found: &TruncatedStep| safety_factor * correction.get() * found.inverse_trace;
            let is_enough = |found: &TruncatedStep, _: &[f64]| {
                error(found) <= allowed(found.length) || found.products >= MAX_STEPS
            };
            let found = TruncatedStep::new(
                &mut Preconditioned { multigrid: self, correction },
                &gradient,
                [f64::INFINITY, 1.0],
                is_enough,
            )
            .ok()?;
            combine(1.0, x, 1.0, &found.step);
            (!found.is_cut && found.products < MAX_STEPS).then(|| (error(&found), found.products))
        };
        if side.len() > BLOCK { threads::in_pool(run) } else { run() }
    }
}

fn cycle(levels: &mut [GridLevel], factor: &dyn Inverse, relaxations: &[f64], side: &[f64], x: &mut [f64]) {
    let Some((level, coarser)) = levels.split_first_mut() else {
        let mut solved = aview1(side).insert_axis(Axis(1)).to_owned();
        factor.apply(&mut solved);
        return ndarray::aview_mut1(x).assign(&solved.column(0));
    };
    let GridLevel { matrix, inverse_sums, scratch, coarse_side, coarse_solution, .. } = level;
    let relax = |buffers: &mut [&mut [f64]; 2], relaxation: f64| {
        let [from, to] = buffers;
        matrix.times_then(from, to, |first, line| {
            for (((entry, x), side), inverse) in
                line.iter_mut().zip(&from[first..]).zip(&side[first..]).zip(&inverse_sums[first..])
            {
                *entry = x + relaxation * inverse * (side - *entry);
            }
        });
        buffers.swap(0, 1);
    };
    // The first step is followed by an odd number of steps, each of which swaps the buffers. So the last one writes to
    // x.
    let mut buffers = [scratch.as_mut_slice(), x];
    threads::for_each_chunk(buffers[0], BLOCK, |block, start| {
        let rows = side[block * BLOCK..].iter().zip(&inverse_sums[block * BLOCK..]);
        start.iter_mut().zip(rows).for_each(|(x, (side, inverse))| *x = relaxations[0] * inverse * side);
    });
    relaxations[1..].iter().for_each(|&relaxation| relax(&mut buffers, relaxation));
    let [smoothed, residual] = &mut buffers;
    matrix.times_then(smoothed, residual, |first, line| {
        line.iter_mut().zip(&side[first..]).for_each(|(entry, side)| *entry = side - *entry)
    });
    coarse_side.fill(0.0);
    add_transfer(&level.restriction, residual, coarse_side);
    cycle(coarser, factor, relaxations, coarse_side, coarse_solution);
    add_transfer(&level.prolongation, coarse_solution, smoothed);
    relaxations.iter().rev().for_each(|&relaxation| relax(&mut buffers, relaxation));
}

struct Preconditioned<'p> {
    multigrid: &'p mut Multigrid,
    /// The norm of the last cycle's result.
    correction: &'p Cell<f64>,
}

impl System for Preconditioned<'_> {
    fn times(&mut self, v: &[f64], out: &mut [f64]) -> Result<()> {
        self.multigrid.matrix().times_then(v, out, |_, _| ());
        Ok(())
    }

    fn precondition_definite(&mut self, r: &[f64], out: &mut [f64]) -> Result<f64> {
        self.multigrid.cycle(r, out);
        self.correction.set(length(out));
        Ok(inner_product(out, r).max(0.0).sqrt())
    }
}
