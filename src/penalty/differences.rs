//! Differences along a line of unknowns, or along both axes of a grid.

use crate::error::{Error, Result};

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
    pub(super) fn check(&self, n: usize) -> Result<()> {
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

    /// For `n` real unknowns and each axis: the distance between neighbours, and the length of a line.
    fn axes(&self, n: usize) -> impl Iterator<Item = (usize, usize)> {
        let along_rows = (self.parts, self.grid.map_or(n / self.parts, |grid| grid.1));
        let along_columns = self.grid.map(|(rows, columns)| (columns * self.parts, rows));
        [along_rows].into_iter().chain(along_columns).filter(move |_| n > 0)
    }

    pub(super) fn rows(&self, n: usize) -> usize {
        self.axes(n).map(|(_, length)| n / length * length.saturating_sub(self.order)).sum()
    }

    /// What is left free is a polynomial of lower degree along each axis.
    pub(super) fn rank(&self, n: usize) -> usize {
        n.saturating_sub(
            self.axes(n).map(|(_, length)| length.min(self.order)).product::<usize>() * self.parts,
        )
    }

    /// Visits the entries (row, column, value) that are not zero, by rows.
    pub(super) fn for_each_entry(&self, n: usize, mut visit: impl FnMut(usize, usize, f64)) {
        let next = |value: f64, step: usize| -value * (self.order - step) as f64 / (step + 1) as f64;
        let stencil: Vec<f64> = (0..=self.order)
            .scan(1.0, |value, step| Some(std::mem::replace(value, next(*value, step))))
            .collect();
        let mut row = 0;
        for (stride, length) in self.axes(n) {
            for slab in (0..n).step_by(stride * length) {
                for first in slab..slab + stride * length.saturating_sub(self.order) {
                    stencil
                        .iter()
                        .enumerate()
                        .for_each(|(step, &value)| visit(row, first + step * stride, value));
                    row += 1;
                }
            }
        }
    }
}
