//! The triangular factor of a tall matrix, a block of rows at a time.

use std::ops::Range;

use ndarray::Array2;

use super::{Backend, stacked};
use crate::kernel::{Scaled, Stack, threads};

impl Backend {
    /// The square R with RᵀR = BᵀWB. The matrix is never copied whole.
    pub(crate) fn tall_triangle(self, stack: &Stack<'_>) -> Array2<f64> {
        let (m, n) = (stack.matrix.nrows(), stack.matrix.ncols());
        let leaf = (4 * n).max(1024);
        let runs = threads::split(m, leaf, threads::count(m as f64 * (n * n) as f64));
        let threaded = runs.len() == 1;
        let parts = threads::map(runs, |rows| self.merged(stack, rows, leaf, threaded));
        parts.into_iter().reduce(|a, b| self.merge(&a, &b, true)).unwrap_or_else(|| Array2::zeros((n, n)))
    }

    /// The triangle of `top` stacked on `bottom`.
    pub(crate) fn merge(self, top: &Array2<f64>, bottom: &Array2<f64>, threaded: bool) -> Array2<f64> {
        self.triangle(stacked(top.view(), bottom.view()), top.ncols(), threaded)
    }

    /// Merging in pairs keeps the rounding error logarithmic in the number of rows, so that a fixed
    /// threshold can decide the rank.
    fn merged(self, stack: &Stack<'_>, rows: Range<usize>, leaf: usize, threaded: bool) -> Array2<f64> {
        if rows.len() > leaf {
            let middle = rows.start + rows.len().div_ceil(leaf) / 2 * leaf;
            let top = self.merged(stack, rows.start..middle, leaf, threaded);
            return self.merge(&top, &self.merged(stack, middle..rows.end, leaf, threaded), threaded);
        }
        let roots = stack.row_scale.map(|scale| scale(rows.clone()));
        let block = Scaled {
            matrix: stack.matrix.rows(rows),
            row_scale: roots.as_deref(),
            column_scale: stack.column_scale,
        };
        self.triangle(block.to_array(), stack.matrix.ncols(), threaded)
    }
}
