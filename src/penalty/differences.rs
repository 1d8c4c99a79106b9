//! Differences along a line of unknowns, or along both axes of a grid. Row i of the k-th differences holds
//! (−1)ˢ·C(k, s) at the s-th neighbour of unknown i (Eilers 2003).

use crate::prelude::*;

/// Binomial coefficients stay exact well beyond this, and no higher order is of use.
const MAX_ORDER: usize = 32;

#[derive(Clone, Copy, Debug)]
pub struct Differences {
    pub(crate) order: usize,
    /// Real numbers in each unknown.
    pub(crate) parts: usize,
    /// Rows and columns, if the unknowns are a grid that is stored row by row.
    pub(crate) grid: Option<(usize, usize)>,
}

impl Differences {
    pub(crate) fn check(&self, n: usize) -> Result<()> {
        let (order, (rows, columns)) = (self.order, self.grid.unwrap_or((1, n)));
        let longest = rows.max(columns);
        let fault = if rows.checked_mul(columns) != Some(n) {
            format!("is on a {rows}×{columns} grid, but there are {n} unknowns; it needs one point for each")
        } else if order > MAX_ORDER || order >= longest.max(1) {
            format!(
                "takes differences of order {order} of {longest} unknowns; the order must be less than that count, and at most {MAX_ORDER}"
            )
        } else {
            return Ok(());
        };
        Err(Error::invalid_argument("penalty", fault))
    }

    /// One for each axis of `n` real unknowns.
    pub(crate) fn stencils(&self, n: usize) -> impl Iterator<Item = Stencil> {
        let along_rows = (self.parts, self.grid.map_or(n / self.parts, |grid| grid.1));
        let along_columns = self.grid.map(|(rows, columns)| (columns * self.parts, rows));
        let axes = [along_rows].into_iter().chain(along_columns).filter(move |_| n > 0);
        axes.map(move |(stride, length)| Stencil { order: self.order, stride, length, unknowns: n })
    }

    /// What is left free is a polynomial of lower degree along each axis.
    pub(crate) fn rank(&self, n: usize) -> usize {
        n.saturating_sub(
            self.stencils(n).map(|axis| axis.length.min(self.order)).product::<usize>() * self.parts,
        )
    }
}

/// The differences along one axis.
#[derive(Clone, Copy)]
pub(crate) struct Stencil {
    order: usize,
    /// The distance between neighbours, and the length of a line.
    stride: usize,
    length: usize,
    unknowns: usize,
}

impl Stencil {
    pub fn rows(&self) -> usize {
        self.unknowns / self.length * self.length.saturating_sub(self.order)
    }

    /// Visits the entries (row, column, value) that are not zero, by rows.
    pub fn for_each_entry(&self, mut visit: impl FnMut(usize, usize, f64)) {
        let Self { order, stride, length, unknowns } = *self;
        let next = |value: f64, step: usize| -value * (order - step) as f64 / (step + 1) as f64;
        let values: Vec<f64> =
            (0..=order).scan(1.0, |value, step| Some(std::mem::replace(value, next(*value, step)))).collect();
        let slabs = (0..unknowns).step_by(stride * length);
        for (row, first) in
            slabs.flat_map(|slab| slab..slab + stride * length.saturating_sub(order)).enumerate()
        {
            values.iter().enumerate().for_each(|(step, &value)| visit(row, first + step * stride, value));
        }
    }
}
