//! Where a pass puts the columns of [B Y], and the tiles that cover their products.

use std::ops::Range;

use super::stacked::{MAX_NARROW, Products, StackedRows, summation_depth};
use crate::prelude::*;

/// A block that is used in only one product gains nothing from depth. With this few rows its panels stay in
/// the second-level cache.
const SHALLOW_DEPTH: usize = 16;

/// The arrangement of [B Y] in panels. A complex row or column counts as one.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub part: Products,
    pub columns: usize,
    /// The number of targets that follow the columns in the panels.
    pub packed_targets: usize,
    /// A single real target is read from a vector of its own, which saves scattering it over a panel.
    pub has_target_apart: bool,
    /// The rows of a full block.
    pub depth: usize,
    pub is_complex: bool,
}

/// A tile of the product: its first `row` and `column`, the number of `rows` from there to the end, and its
/// number of `columns`.
pub(super) struct Tile {
    pub row: usize,
    pub column: usize,
    pub rows: usize,
    pub columns: usize,
}

impl Layout {
    pub fn new(stack: &StackedRows<'_>, part: Products, is_complex: bool) -> Self {
        let n = stack.matrix.ncols();
        let has_target_apart = !is_complex && stack.target_count() == 1;
        let is_read_once = part == Products::Rhs && stack.target_count() == 1;
        let is_shallow = is_read_once && n > MAX_NARROW && !stack.matrix.is_column_major();
        Self {
            part,
            columns: if is_complex { n / 2 } else { n },
            packed_targets: if has_target_apart { 0 } else { stack.target_count() },
            has_target_apart,
            depth: if is_shallow { SHALLOW_DEPTH } else { summation_depth(n) },
            is_complex,
        }
    }

    /// Returns the number of real rows in each row of the panels.
    pub fn parts(&self) -> usize {
        1 + usize::from(self.is_complex)
    }

    pub fn end(&self) -> usize {
        self.columns + self.packed_targets
    }

    /// Returns the number of columns in all panels. For complex X + iY there are three such planes: X, Y and
    /// X + Y.
    pub fn plane(&self, width: usize) -> usize {
        self.end().next_multiple_of(width)
    }

    pub fn tiles(&self, height: usize, width: usize) -> Vec<Tile> {
        let n = self.columns;
        let end = self.end();
        let plane = self.plane(width);
        let first = if self.part == Products::Rhs { n } else { 0 };
        if self.is_complex {
            let mut all = lower_tiles(plane..plane + end, 0, 0..end, height, width);
            all.retain(|tile| {
                let row = tile.row - plane;
                let last = (tile.row - plane + height).max(tile.column + tile.columns);
                row.min(tile.column) < n && last > first
            });
            all.extend(lower_tiles(
                2 * plane..2 * plane + end,
                2 * plane + first,
                2 * plane..2 * plane + n,
                height,
                width,
            ));
            return all;
        }
        if !self.has_target_apart {
            return lower_tiles(0..end, first, 0..n, height, width);
        }
        let mut all = Vec::new();
        for panel in threads::blocks(0..n, width) {
            if first < n {
                all.extend(lower_tiles(panel.clone(), 0, 0..n, height, width));
            }
            // The panel is now in the first-level cache.
            all.push(Tile { row: n, column: panel.start, rows: 1, columns: panel.len() });
        }
        all
    }
}

/// Returns the tiles on `rows` and `columns` that lie on or below the diagonal and hold a row from `wanted`
/// on. Tiles that read the same two panels are consecutive, so the panels stay in the first-level cache.
fn lower_tiles(
    rows: Range<usize>,
    wanted: usize,
    columns: Range<usize>,
    height: usize,
    width: usize,
) -> Vec<Tile> {
    let mut tiles = Vec::new();
    for band in threads::blocks(rows.clone(), width) {
        for column in (columns.start..columns.end.min(band.end)).step_by(width) {
            for row in band.clone().step_by(height).rev().filter(|row| row + height > wanted) {
                tiles.push(Tile {
                    row,
                    column,
                    rows: rows.end - row,
                    columns: (columns.end.min(row + height) - column).min(width),
                });
            }
        }
    }
    tiles
}
