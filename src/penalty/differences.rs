//! Differences along a line of unknowns, or along the axes of a grid. Row i of the k-th differences holds
//! (−1)ˢ·C(k, s) at the s-th neighbour of unknown i (Eilers 2003).

use crate::matrix::{GridShape, describe_axes, grid_points, grid_shape};
use crate::prelude::*;

/// Binomial coefficients stay exact well beyond this, and no higher order is of use.
const MAX_ORDER: usize = 32;

#[derive(Clone, Copy, Debug)]
pub struct Differences {
    pub(crate) order: usize,
    /// Real numbers in each unknown.
    pub(crate) parts: usize,
    pub(crate) grid: Option<Grid>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Grid {
    pub shape: GridShape,
    /// The axes that the caller gave, which may be too many.
    pub axes: usize,
    /// 1/h², for the step h along each axis.
    pub couplings: [f64; 3],
    /// Whether second differences include the mixed ones, twice each. That makes them the thin-plate energy.
    pub is_mixed: bool,
    /// Whether differences go on across the edges.
    pub wraps: bool,
}

impl Grid {
    pub fn new(axes: &[usize]) -> Self {
        let shape = grid_shape(axes).unwrap_or_default();
        Self { shape, axes: axes.len(), couplings: [1.0; 3], is_mixed: false, wraps: false }
    }

    /// The eigenvalue of the penalty for a Fourier mode, given the eigenvalues `symbols` of first differences
    /// along each axis.
    pub fn symbol(&self, order: usize, symbols: [f64; 3]) -> f64 {
        let along = [0, 1, 2].map(|axis| symbols[axis] * self.couplings[axis]).into_iter();
        match order {
            1 => along.sum(),
            _ if self.is_mixed => along.sum::<f64>().powi(2),
            _ => along.map(|symbol| symbol.powi(order as i32)).sum(),
        }
    }
}

impl Differences {
    pub(crate) fn check(&self, n: usize) -> Result<()> {
        let order = self.order;
        let Grid { shape, axes, .. } = self.grid_of(n);
        let longest = shape.into_iter().fold(1, usize::max);
        let fault = if axes > 3 {
            format!("is on a grid of {axes} dimensions; the limit is 3")
        } else if grid_points(shape) != n {
            let grid = describe_axes(&shape[3 - axes..]);
            format!("is on a {grid} grid, but there are {n} unknowns; it needs one point for each")
        } else if order > MAX_ORDER || order >= longest {
            format!(
                "takes differences of order {order} of {} unknowns; the order must be less than that count, and at most {MAX_ORDER}",
                longest.min(n)
            )
        } else {
            return Ok(());
        };
        Err(Error::invalid_argument("penalty", fault))
    }

    /// The grid, or else the line, of so many `points`.
    pub(crate) fn grid_of(&self, points: usize) -> Grid {
        self.grid.unwrap_or_else(|| Grid::new(&[points]))
    }

    /// The stencils for `n` real unknowns: one for each axis, and then any mixed ones.
    pub(crate) fn stencils(&self, n: usize) -> impl Iterator<Item = Stencil> {
        let Self { order, parts, .. } = *self;
        let grid = self.grid_of(n / self.parts);
        let pure = (0..3).rev().take(if n > 0 { grid.axes } else { 0 }).map(move |axis| {
            (
                [0, 1, 2].map(|other| order * usize::from(other == axis)),
                grid.couplings[axis].powi(order as i32),
            )
        });
        let mixed = [(1, 2), (0, 2), (0, 1)].into_iter().filter(move |_| grid.is_mixed && order == 2);
        let mixed = mixed.map(move |(first, second)| {
            let orders = [0, 1, 2].map(|axis| usize::from(axis == first || axis == second));
            (orders, 2.0 * grid.couplings[first] * grid.couplings[second])
        });
        pure.chain(mixed)
            .map(move |(orders, weight)| Stencil {
                orders,
                weight,
                shape: grid.shape,
                parts,
                wraps: grid.wraps,
            })
            .filter(|stencil| stencil.rows() > 0)
    }

    /// The powers of the three coordinates in each monomial that is left free.
    pub(crate) fn free_monomials(&self, n: usize) -> Vec<[usize; 3]> {
        let grid = self.grid_of(n / self.parts);
        let counts = grid
            .shape
            .map(|length| if grid.wraps && length > self.order { 1 } else { length.min(self.order) });
        let all = ndarray::indices(counts).into_iter().map(|(i, j, k)| [i, j, k]);
        all.filter(|powers| !grid.is_mixed || powers.iter().sum::<usize>() < self.order).collect()
    }

    pub(crate) fn rank(&self, n: usize) -> usize {
        n.saturating_sub(self.free_monomials(n).len() * self.parts)
    }
}

/// The product of differences of these `orders` along each axis. Its squares count with this `weight`.
#[derive(Clone, Copy)]
pub(crate) struct Stencil {
    pub orders: [usize; 3],
    pub weight: f64,
    shape: GridShape,
    parts: usize,
    wraps: bool,
}

/// (−1)ˢ·C(`order`, s) for each s.
pub(crate) fn difference_coefficients(order: usize) -> Vec<f64> {
    let next = |value: f64, step: usize| -value * (order - step) as f64 / (step + 1) as f64;
    (0..=order).scan(1.0, |value, step| Some(std::mem::replace(value, next(*value, step)))).collect()
}

impl Stencil {
    /// The number of positions of the stencil along each axis.
    fn places(&self) -> GridShape {
        [0, 1, 2].map(|axis| match self.shape[axis].saturating_sub(self.orders[axis]) {
            1.. if self.wraps => self.shape[axis],
            within => within,
        })
    }

    pub fn rows(&self) -> usize {
        grid_points(self.places()) * self.parts
    }

    /// The number of entries in a row.
    pub fn taps(&self) -> usize {
        self.orders.iter().map(|order| order + 1).product()
    }

    /// Visits the entries (row, column, value) that are not zero, by rows.
    pub fn for_each_entry(&self, visit: &mut dyn FnMut(usize, usize, f64)) {
        let Self { shape, parts, .. } = *self;
        let places = self.places();
        let [deep, down, across] = self.orders.map(difference_coefficients);
        let line = shape[2] * parts;
        let mut row = 0;
        let mut lines = Vec::new();
        for (i, j) in ndarray::indices((places[0], places[1])) {
            lines.clear();
            lines.extend(ndarray::indices((deep.len(), down.len())).into_iter().map(|(s, t)| {
                (((i + s) % shape[0] * shape[1] + (j + t) % shape[1]) * line, deep[s] * down[t])
            }));
            for k in 0..places[2] * parts {
                for &(start, factor) in &lines {
                    for (step, value) in across.iter().enumerate() {
                        let place = k + step * parts;
                        visit(row, start + if place < line { place } else { place - line }, factor * value);
                    }
                }
                row += 1;
            }
        }
    }
}
