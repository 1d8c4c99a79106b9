//! The tiles that cover a Gram matrix and its right-hand sides.

use std::ops::Range;

use crate::prelude::*;

/// Its corner among the packed columns, the rows that follow there, and its own columns.
pub(super) struct Tile {
    pub row: usize,
    pub column: usize,
    pub rows: usize,
    pub columns: usize,
}

/// The tiles on `rows` and `columns` that lie on or below the diagonal and hold a row from `wanted` on. Those that read the
/// same two panels are neighbours, so the panels stay in the first-level cache.
fn tiles(
    rows: Range<usize>,
    wanted: usize,
    columns: Range<usize>,
    (height, width): (usize, usize),
) -> Vec<Tile> {
    let mut tiles = Vec::new();
    for band in threads::blocks(rows.clone(), width) {
        for column in (columns.start..columns.end.min(band.end)).step_by(width) {
            for row in band.clone().step_by(height).filter(|row| row + height > wanted) {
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

/// For `n` real columns and the targets up to `end`, without the rows before `first`. A single target has tiles of its own.
pub(super) fn real_tiles(first: usize, n: usize, end: usize, shape: (usize, usize)) -> Vec<Tile> {
    if end != n + 1 {
        return tiles(0..end, first, 0..n, shape);
    }
    let of_target = |run: Range<usize>| Tile { row: n, column: run.start, rows: 1, columns: run.len() };
    let mut all = if first < n { tiles(0..n, 0, 0..n, shape) } else { Vec::new() };
    all.extend(threads::blocks(0..n, shape.1).map(of_target));
    all
}

/// For `n` complex columns and the targets up to `end`. X, Y and X + Y begin at multiples of `plane`.
pub(super) fn complex_tiles(
    first: usize,
    n: usize,
    end: usize,
    plane: usize,
    shape: (usize, usize),
) -> Vec<Tile> {
    let mut all = tiles(plane..plane + end, 0, 0..end, shape);
    all.retain(|tile| {
        let (row, last) = (tile.row - plane, (tile.row - plane + shape.0).max(tile.column + tile.columns));
        row.min(tile.column) < n && last > first
    });
    all.extend(tiles(2 * plane..2 * plane + end, 2 * plane + first, 2 * plane..2 * plane + n, shape));
    all
}
