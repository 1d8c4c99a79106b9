//! The triangular factor of a tall matrix, from those of its blocks of rows: R([A; B]) = R([R(A); R(B)]) (Demmel,
//! Grigori, Hoemmen and Langou 2012).

use std::ops::Range;

use super::dense::Backend;
use super::ops::stacked;
use crate::kernel::{NARROW, StackedRows, reflect_into};
use crate::prelude::*;

/// The least number of rows in a block, so that merging triangles is a small part of the work.
const LEAF_ROWS: usize = 1000;

impl Backend {
    /// Returns the square R with RᵀR = BᵀWB, or with targets the [`compressed`](Self::compressed) form of
    /// √W·[B Y]. The matrix is never copied whole.
    pub(crate) fn tall_triangle(self, stack: &StackedRows<'_>) -> Array2<f64> {
        let (m, n) = (stack.matrix.nrows(), stack.matrix.ncols());
        // Not a power of two, which would send all columns of a block to the same few cache lines.
        let leaf = (4 * n).max(LEAF_ROWS);
        let runs = threads::split(m, leaf, threads::count(m as f64 * (n * n) as f64));
        let threaded = runs.len() == 1;
        let parts = threads::map(runs, |rows| self.merged(stack, rows, leaf, threaded));
        let merged = parts.into_iter().reduce(|a, b| self.compressed(stacked(a.view(), b.view()), n, true));
        merged.unwrap_or_else(|| self.compressed(Array2::zeros((0, n + stack.target_count())), n, false))
    }

    /// Returns [R Qᵀy] for `rows` = [B y], where B has `n` columns. If there are targets y, one more row
    /// holds the norms of their residuals, so that the size is linear in the number of targets.
    pub(crate) fn compressed(self, rows: Array2<f64>, n: usize, threaded: bool) -> Array2<f64> {
        let (m, columns) = rows.dim();
        if self == Self::Faer && n <= NARROW {
            let mut triangle = Array2::zeros((n + usize::from(columns > n), columns).f());
            let residual_norms = reflect_into(triangle.slice_mut(s![..n, ..]), rows.view());
            triangle.slice_mut(s![n.., n..]).assign(&Array1::from(residual_norms));
            return triangle;
        }
        if columns == n {
            return self.triangle(rows, n, threaded);
        }
        let mut triangle = self.triangle(rows, m.min(columns).max(n + 1), threaded);
        let residual_norms = column_norms(&triangle.slice(s![n.., ..]));
        triangle.row_mut(n).assign(&residual_norms);
        triangle.slice(s![..=n, ..]).to_owned()
    }

    /// Returns the triangular factor of [`top`; `bottom`].
    pub(crate) fn merge(self, top: &Array2<f64>, bottom: &Array2<f64>, threaded: bool) -> Array2<f64> {
        self.triangle(stacked(top.view(), bottom.view()), top.ncols(), threaded)
    }

    /// Merging in pairs keeps the rounding error logarithmic in the number of rows, so that a fixed
    /// threshold can decide the rank.
    fn merged(self, stack: &StackedRows<'_>, rows: Range<usize>, leaf: usize, threaded: bool) -> Array2<f64> {
        if rows.len() > leaf {
            let middle = rows.start + rows.len().div_ceil(leaf) / 2 * leaf;
            let top = self.merged(stack, rows.start..middle, leaf, threaded);
            let bottom = self.merged(stack, middle..rows.end, leaf, threaded);
            return self.compressed(stacked(top.view(), bottom.view()), stack.matrix.ncols(), threaded);
        }
        self.compressed(stack.block(rows), stack.matrix.ncols(), threaded)
    }
}
