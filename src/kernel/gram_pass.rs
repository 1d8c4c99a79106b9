//! One thread's share of a Gram matrix: blocks of rows are packed into panels, and multiplied tile by tile.
//!
//! For complex columns X + iY it forms M = YᵀX and S = (X + Y)ᵀ(X + Y). The Gram matrix is then S − M − Mᵀ + i(Mᵀ − M), in
//! three quarters of the usual work, and with errors of the same size relative to the columns (Higham 1992).

use std::ops::Range;

use ndarray::Slice;
use pulp::Simd;

use super::pack::{EntryTransform, Panels, Prefetcher, has_contiguous_rows};
use super::simd::{Kernel, VECTORS};
use super::stacked::{Products, StackedRows, summation_depth};
use super::tile::Sums;
use crate::prelude::*;
use crate::scalar::View;

/// From this many columns, a pass that zeroes tiny entries costs nothing beside the products.
const MIN_CLEANED: usize = 256;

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

/// For `n` complex columns and the targets up to `end`. X, Y and X + Y begin at multiples of `plane`.
fn complex_tiles(first: usize, n: usize, end: usize, plane: usize, shape: (usize, usize)) -> Vec<Tile> {
    let mut all = tiles(plane..plane + end, 0, 0..end, shape);
    all.retain(|tile| {
        let (row, last) = (tile.row - plane, (tile.row - plane + shape.0).max(tile.column + tile.columns));
        row.min(tile.column) < n && last > first
    });
    all.extend(tiles(2 * plane..2 * plane + end, 2 * plane + first, 2 * plane..2 * plane + n, shape));
    all
}

/// The `rows` are complex ones if `COMPLEX`.
pub(super) struct GramPass<'a, const COMPLEX: bool> {
    pub stack: &'a StackedRows<'a>,
    pub rows: Range<usize>,
    pub part: Products,
}

pub(super) struct PartialGram {
    pub tiles: Vec<Tile>,
    pub values: Vec<f64>,
    pub height: usize,
    pub width: usize,
}

#[inline(always)]
fn rows_of<'r, R>(mut array: ArrayView2<'r, R>, rows: &Range<usize>) -> ArrayView2<'r, R> {
    array.slice_axis_inplace(Axis(0), Slice::from(rows.clone()));
    array
}

impl<const COMPLEX: bool> Kernel for GramPass<'_, COMPLEX> {
    type Output = PartialGram;

    #[inline(always)]
    fn run<S: Simd, const HEIGHT: usize, const WIDTH: usize>(self, simd: S) -> PartialGram {
        let (Self { stack, rows, part }, parts) = (self, 1 + usize::from(COMPLEX));
        let n = stack.matrix.ncols() / parts;
        let (first, end) = (if part == Products::Rhs { n } else { 0 }, n + stack.target_count());
        let plane = end.next_multiple_of(WIDTH);
        let (tiles, columns) = match COMPLEX {
            true => (complex_tiles(first, n, end, plane, (HEIGHT, WIDTH)), 3 * plane),
            false => (tiles(0..end, first, 0..n, (HEIGHT, WIDTH)), end),
        };
        let mut sums = vec![Sums::<HEIGHT, WIDTH>::ZERO; tiles.len()];
        let (mut packed, mut scratch) = (Vec::new(), Vec::new());
        let (depth, offsets) = (summation_depth(n * parts), stack.matrix.column_offsets());
        let matrix = if offsets.is_some() { stack.matrix.centred(None) } else { stack.matrix };
        let (direct, single) =
            (matrix.centred(None).direct(), matrix.direct_single().filter(has_contiguous_rows));
        let each = |scale: &[f64]| scale.iter().copied().step_by(parts).collect::<Vec<_>>();
        let column_scale = stack.column_scale.map(each);

        for block in threads::blocks(rows.clone(), depth) {
            let (real, next) =
                (block.start * parts..block.end * parts, block.end..rows.end.min(block.end + depth));
            let row_scale = stack
                .row_scale
                .map(|scale| if COMPLEX { each(&scale(real.clone())) } else { scale(real.clone()) });
            let mut panels = Panels::<WIDTH>::new(&mut packed, block.len(), columns);
            let row_scale = row_scale.as_deref();
            let transform = EntryTransform {
                offsets: offsets.as_ref(),
                column_scale: column_scale.as_deref(),
                row_scale,
            };
            let mut prefetcher = if COMPLEX {
                let sign = if matrix.is_transposed() { -1.0 } else { 1.0 };
                match matrix.values() {
                    View::C64(array) => {
                        panels.fill_parts(plane / WIDTH, rows_of(array, &block), sign, transform);
                        Prefetcher::new(Some(rows_of(array, &next)), tiles.len())
                    }
                    View::C32(array) => {
                        panels.fill_parts(plane / WIDTH, rows_of(array, &block), sign, transform);
                        Prefetcher::new(Some(rows_of(array, &next)), tiles.len())
                    }
                    _ => unreachable!("the matrix is complex"),
                }
            } else if let Some(array) = single {
                panels.fill_by_rows(0, rows_of(array, &block), transform);
                Prefetcher::new(Some(rows_of(array, &next)), tiles.len())
            } else {
                panels.fill(simd, 0, read(&matrix, &block, &mut scratch), transform);
                Prefetcher::new(direct.map(|array| rows_of(array, &next)), tiles.len())
            };
            if part == Products::AllButTiny && n * parts >= MIN_CLEANED {
                panels.drop_tiny();
            }
            if let Some((targets, scale)) = &stack.targets {
                let (values, transform) = (
                    read(targets, &real, &mut scratch),
                    EntryTransform { offsets: None, column_scale: Some(scale), row_scale },
                );
                for k in 0..parts {
                    let values = if COMPLEX { values.slice(s![k..;2, ..]) } else { values };
                    panels.fill(simd, k * plane + n, values, transform);
                }
            }
            if COMPLEX {
                panels.add_thirds();
            }
            for (tile, sums) in tiles.iter().zip(&mut sums) {
                let ahead = prefetcher.step(block.len());
                let (left, right) = (panels.panel(tile.row / WIDTH), panels.panel(tile.column / WIDTH));
                sums.add(
                    simd,
                    left,
                    tile.row % WIDTH,
                    right,
                    (tile.rows, tile.columns.div_ceil(WIDTH / VECTORS)),
                    ahead,
                );
            }
        }
        let mut values = Vec::with_capacity(sums.len() * HEIGHT * WIDTH);
        for tile in &sums {
            let pairs = tile.total.as_flattened().iter().zip(tile.lost.as_flattened());
            values.extend(pairs.map(|(total, lost)| total + lost));
        }
        PartialGram { tiles, values, height: HEIGHT, width: WIDTH }
    }
}

/// As [`Matrix::read`]. At a few columns, slicing a `Matrix` would take a tenth of the time.
fn read<'s>(matrix: &Matrix<'s>, rows: &Range<usize>, scratch: &'s mut Vec<f64>) -> ArrayView2<'s, f64> {
    if let Some(array) = matrix.direct() {
        return rows_of(array, rows);
    }
    scratch.clear();
    match matrix.plain().filter(|_| matrix.ncols() == 1 && !matrix.is_transposed()) {
        Some(View::F32(column)) if matrix.parts() == 1 => {
            scratch.extend(part_of_column(column, rows.clone()).iter().map(|&value| f64::from(value)));
        }
        Some(View::C64(column)) => {
            scratch.extend(
                part_of_column(column, rows.start / 2..rows.end / 2).iter().flat_map(|z| [z.re, z.im]),
            );
        }
        _ => {}
    }
    if !scratch.is_empty() {
        return aview1(scratch).insert_axis(Axis(1));
    }
    matrix.rows(rows.clone()).read(scratch)
}

/// Empty unless the column is contiguous.
fn part_of_column<R>(column: ArrayView2<'_, R>, rows: Range<usize>) -> &[R] {
    column.to_slice().map_or(&[], |all| &all[rows])
}
