//! The step from one multigrid level to the next: the coarser shape, the transfer operators, and the points of positive
//! weight.

use crate::matrix::{Csr, GridShape, grid_points};
use crate::penalty::Grid;
use crate::prelude::*;
use crate::system::GridMatrix;

/// A level of at most this many points is factored.
const COARSEST_POINTS: usize = 300;
/// An axis is coarsened only if its coupling is at least this share of the strongest, because the smoother damps errors
/// only along strongly coupled axes.
const STRONG_COUPLING: f64 = 0.4;
/// The coupling along an axis that is too short to halve may be this many times that of the others. Beyond that the
/// smoother fails.
const THIN_COUPLING: f64 = 16.0;
/// With fewer cells than this for each point, neighbouring points fix the slope between them, so a diagonal matrix of
/// weights is adequate.
pub(super) const CELLS_PER_PIN: usize = 2;
/// The number of points that one thread takes at a time.
const BLOCK: usize = 1 << 13;

/// Returns the shape of the next level, or `None` if this level is the coarsest.
pub(super) fn coarser_shape(matrix: &GridMatrix) -> Option<GridShape> {
    let Grid { shape, couplings, .. } = matrix.grid;
    // A slope across an axis needs two cells.
    let can_halve = |axis: usize| shape[axis] > matrix.order;
    let strongest = (0..3).filter(|&axis| can_halve(axis)).map(|axis| couplings[axis]).reduce(f64::max)?;
    let is_smoothed = (0..3).all(|axis| shape[axis] == 1 || couplings[axis] <= THIN_COUPLING * strongest);
    let is_halved = |axis: usize| can_halve(axis) && couplings[axis] >= STRONG_COUPLING * strongest;
    (is_smoothed && grid_points(shape) > COARSEST_POINTS)
        .then(|| [0, 1, 2].map(|axis| if is_halved(axis) { shape[axis].div_ceil(2) } else { shape[axis] }))
}

/// Returns the weights of linear interpolation at a `place` on an axis of `cells` cells. Beyond the outermost cells it
/// extrapolates linearly if `extrapolates`, and otherwise by a constant.
fn linear_shares(place: f64, cells: usize, extrapolates: bool) -> impl Iterator<Item = (usize, f64)> {
    let place = if extrapolates && cells > 1 { place } else { place.clamp(0.0, (cells - 1) as f64) };
    let left = (place as usize).min(cells.saturating_sub(2));
    [(left, 1.0 - (place - left as f64)), (left + 1, place - left as f64)]
        .into_iter()
        .filter(|share| share.1 != 0.0)
}

/// Returns the interpolation along one axis, from the centres of cells of twice the size.
pub(super) fn interpolation(fine: usize, coarse: usize, extrapolates: bool) -> Csr {
    let place = |i: usize| if fine == coarse { i as f64 } else { i as f64 / 2.0 - 0.25 };
    Csr::collect((fine, coarse), |visit| {
        (0..fine).for_each(|i| {
            linear_shares(place(i), coarse, extrapolates).for_each(|(j, share)| visit(i, j, share))
        })
    })
}

/// `out` += (A₀ ⊗ A₁ ⊗ A₂)·`x`.
pub(super) fn add_transfer([deep, down, across]: &[Csr; 3], x: &[f64], out: &mut [f64]) {
    let height = BLOCK.div_ceil(across.rows());
    threads::for_each_chunk(out, height * across.rows(), |block, out| {
        let mut sums = vec![0.0; across.columns];
        for (line, out) in (block * height..).zip(out.chunks_mut(across.rows())) {
            sums.fill(0.0);
            for (layer, outer) in deep.row(line / down.rows()) {
                for (row, inner) in down.row(line % down.rows()) {
                    let source = &x[(layer * down.columns + row) * across.columns..];
                    sums.iter_mut().zip(source).for_each(|(sum, x)| *sum += outer * inner * x);
                }
            }
            for (k, out) in out.iter_mut().enumerate() {
                *out += across.row(k).map(|(l, share)| share * sums[l]).sum::<f64>();
            }
        }
    });
}

/// An isolated point under a thin-plate penalty, about which the surface is free to tilt.
///
/// Spreading its weight over the diagonal of a coarse level would also fix the slope, and would triple the number of
/// steps. So it adds w·ppᵀ to the coarse matrix instead, where p interpolates at its position.
pub(super) struct Pin {
    /// Its position, in cells of the current level.
    pub place: [f64; 3],
    pub weight: f64,
}

impl Pin {
    /// Returns the isolated points. There are none under first differences, or if the points are dense.
    pub fn of(matrix: &GridMatrix) -> Vec<Self> {
        let live = || matrix.weights.iter().enumerate().filter(|point| *point.1 > 0.0);
        let [_, rows, columns] = matrix.grid.shape;
        let pin = |(k, &weight): (usize, &f64)| Self {
            place: [k / columns / rows, k / columns % rows, k % columns].map(|k| k as f64),
            weight,
        };
        let first_cells = coarser_shape(matrix).map_or(0, grid_points);
        if matrix.order == 2 && live().count() * CELLS_PER_PIN <= first_cells {
            live().map(pin).collect()
        } else {
            Vec::new()
        }
    }

    /// Returns the entries of p.
    pub fn shares(&self, shape: GridShape, extrapolates: bool) -> impl Iterator<Item = (usize, f64)> {
        let along = move |axis: usize, (cell, share): (usize, f64)| {
            linear_shares(self.place[axis], shape[axis], extrapolates)
                .map(move |own| (cell * shape[axis] + own.0, share * own.1))
        };
        along(0, (0, 1.0)).flat_map(move |layer| along(1, layer)).flat_map(move |row| along(2, row))
    }

    /// Returns the entries of w·ppᵀ.
    pub fn entries(&self, shape: GridShape) -> impl Iterator<Item = (usize, usize, f64)> {
        let row = move |(i, outer): (usize, f64)| {
            self.shares(shape, true).map(move |(j, inner)| (i, j, self.weight * (outer * inner)))
        };
        self.shares(shape, true).flat_map(row)
    }
}
