//! One thread's share of a Gram matrix: blocks of rows are packed into panels, and multiplied tile by tile.
//!
//! For complex columns X + iY it forms M = YᵀX and S = (X + Y)ᵀ(X + Y). The Gram matrix is then S − M − Mᵀ + i(Mᵀ − M), in
//! three quarters of the usual work, and with errors of the same size relative to the columns (Higham 1992).

use std::ops::Range;

use ndarray::Slice;
use pulp::Simd;

use super::lane::Lane;
use super::pack::{Panels, has_contiguous_rows};
use super::prefetch::Prefetcher;
use super::simd::{Kernel, VECTORS};
use super::stacked::{Products, StackedRows, summation_depth};
use super::tile::Sums;
use super::transform::EntryTransform;
use crate::prelude::*;
use crate::scalar::View;

/// Products of smaller entries come near the subnormal numbers, which are slow.
const TINY: f64 = 1e-140;
/// From this many columns, zeroing tiny entries costs nothing beside the products.
const MIN_CLEANED: usize = 256;
/// Blocks whose columns are summed in two words, which errs by less than 10⁻²⁸ of the magnitudes.
const SUMMED_BLOCKS: usize = 8;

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

/// It multiplies in the precision of `L`. The `rows` are complex ones if `COMPLEX`.
pub(super) struct GramPass<'a, L, const COMPLEX: bool> {
    stack: &'a StackedRows<'a>,
    rows: Range<usize>,
    part: Products,
    packed: Vec<L>,
}

impl<'a, L, const COMPLEX: bool> GramPass<'a, L, COMPLEX> {
    pub fn new(stack: &'a StackedRows<'a>, rows: Range<usize>, part: Products) -> Self {
        Self { stack, rows, part, packed: Vec::new() }
    }
}

pub(super) struct PartialGram {
    pub tiles: Vec<Tile>,
    pub values: Vec<f64>,
    pub height: usize,
    pub width: usize,
    /// For [`Products::AllAndSums`].
    pub column_sums: Vec<TripleDouble>,
}

#[inline(always)]
fn rows_of<'r, R>(mut array: ArrayView2<'r, R>, rows: &Range<usize>) -> ArrayView2<'r, R> {
    array.slice_axis_inplace(Axis(0), Slice::from(rows.clone()));
    array
}

impl<L: Lane, const COMPLEX: bool> Kernel for GramPass<'_, L, COMPLEX> {
    type Output = PartialGram;
    const IS_SINGLE: bool = size_of::<L>() == size_of::<f32>();

    #[inline(always)]
    fn run<S: Simd, const HEIGHT: usize, const WIDTH: usize>(self, simd: S) -> PartialGram {
        let (Self { stack, rows, part, mut packed }, parts) = (self, 1 + usize::from(COMPLEX));
        let n = stack.matrix.ncols() / parts;
        let (first, end) = (if part == Products::Rhs { n } else { 0 }, n + stack.target_count());
        let plane = end.next_multiple_of(WIDTH);
        let (tiles, columns) = match COMPLEX {
            true => (complex_tiles(first, n, end, plane, (HEIGHT, WIDTH)), 3 * plane),
            false => (tiles(0..end, first, 0..n, (HEIGHT, WIDTH)), end),
        };
        let mut sums = vec![Sums::<L, HEIGHT, WIDTH>::ZERO; tiles.len()];
        let (mut scratch, summed) = (Vec::new(), if part == Products::AllAndSums { n } else { 0 });
        let (mut column_sums, mut recent) =
            (vec![TripleDouble::default(); summed], [(); 2].map(|()| vec![0.0; summed]));
        let floor = if part == Products::AllButTiny && n * parts >= MIN_CLEANED { TINY } else { 0.0 };
        let (depth, offsets) = (summation_depth(n * parts), stack.matrix.column_offsets());
        let matrix = if offsets.is_some() { stack.matrix.centred(None) } else { stack.matrix };
        let (direct, single) =
            (matrix.centred(None).direct(), matrix.direct_single().filter(has_contiguous_rows));
        let each = |scale: &[f64]| scale.iter().copied().step_by(parts).collect::<Vec<_>>();
        let column_scale = stack.column_scale.map(each);

        for (index, block) in threads::blocks(rows.clone(), depth).enumerate() {
            let (real, next) =
                (block.start * parts..block.end * parts, block.end..rows.end.min(block.end + depth));
            let row_scale = stack
                .row_scale
                .map(|scale| if COMPLEX { each(&scale(real.clone())) } else { scale(real.clone()) });
            let mut panels = Panels::<L, WIDTH>::new(&mut packed, block.len(), columns);
            let row_scale = row_scale.as_deref();
            let transform = EntryTransform {
                offsets: offsets.as_ref(),
                column_scale: column_scale.as_deref(),
                row_scale,
                floor,
            };
            let mut prefetcher = if COMPLEX {
                let sign = if matrix.is_transposed() { -1.0 } else { 1.0 };
                match matrix.values() {
                    View::C64(array) => {
                        panels.fill_parts(rows_of(array, &block), sign, transform);
                        Prefetcher::new(Some(rows_of(array, &next)), tiles.len())
                    }
                    View::C32(array) => {
                        panels.fill_parts(rows_of(array, &block), sign, transform);
                        Prefetcher::new(Some(rows_of(array, &next)), tiles.len())
                    }
                    _ => unreachable!("the matrix is complex"),
                }
            } else if let (false, 1.., Some(array), Some([shifts, _])) =
                (Self::IS_SINGLE, summed, direct, &offsets)
            {
                panels.fill_and_sum(simd, rows_of(array, &block), shifts, &mut recent);
                if (index + 1) % SUMMED_BLOCKS == 0 || next.is_empty() {
                    let [high, low] = &mut recent;
                    for ((sum, high), low) in column_sums.iter_mut().zip(high).zip(low) {
                        *sum += TripleDouble([std::mem::take(high), std::mem::take(low), 0.0]);
                    }
                }
                Prefetcher::new(Some(rows_of(array, &next)), tiles.len())
            } else if let Some(array) = single {
                panels.fill_by_rows(0, rows_of(array, &block), transform);
                Prefetcher::new(Some(rows_of(array, &next)), tiles.len())
            } else {
                panels.fill(simd, 0, read(&matrix, &block, &mut scratch), transform);
                Prefetcher::new(direct.map(|array| rows_of(array, &next)), tiles.len())
            };

            if let Some((targets, scale)) = &stack.targets {
                let (values, transform) = (
                    read(targets, &real, &mut scratch),
                    EntryTransform { column_scale: Some(scale), row_scale, ..EntryTransform::NONE },
                );
                for k in 0..parts {
                    let values = if COMPLEX { values.slice(s![k..;2, ..]) } else { values };
                    panels.fill(simd, k * plane + n, values, transform);
                }
            }
            if COMPLEX {
                panels.add_thirds(n..end);
            }
            for (tile, sums) in tiles.iter().zip(&mut sums) {
                let ahead = prefetcher.step(depth / 2);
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
            values.extend(pairs.map(|(&total, &lost)| total.into() + lost.into()));
        }
        PartialGram { tiles, values, height: HEIGHT, width: WIDTH, column_sums }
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
