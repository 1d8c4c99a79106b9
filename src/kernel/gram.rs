//! BᵀWB and BᵀWY in one pass over the rows, with no copy of B.

use std::ops::Range;

use pulp::{Arch, Simd};

use super::pack::{EntryTransform, Panels, Prefetcher};
use super::product::ScaledMatrix;
use super::simd::{Kernel, Level, VECTORS};
use super::tile::Sums;
use crate::prelude::*;

/// All threads' sums together stay below this many numbers, unless one thread needs more.
const MAX_SUMS: usize = 1 << 28;

/// The matrix [B Y], scaled on both sides as it is read.
#[derive(Clone, Copy)]
pub(crate) struct StackedRows<'a> {
    pub matrix: Matrix<'a>,
    pub column_scale: Option<&'a [f64]>,
    /// Y, and a factor for each of its columns.
    pub targets: Option<(Matrix<'a>, &'a [f64])>,
    /// The square roots of the weights of a run of rows.
    pub row_scale: Option<&'a (dyn Fn(Range<usize>) -> Vec<f64> + Sync)>,
}

pub(crate) struct Gram {
    /// BᵀWB, both triangles.
    pub matrix: Array2<f64>,
    /// BᵀWY.
    pub rhs: Array2<f64>,
}

/// What a pass computes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Products {
    All,
    AllButTiny,
    Rhs,
}

/// Rows that are summed in plain arithmetic before compensation. Deeper blocks are faster for many
/// columns; shallow ones keep the error bound small where it is tight, for few.
pub(crate) fn summation_depth(columns: usize) -> usize {
    match columns {
        0..=71 => 64,
        72..=768 => 128,
        _ => 256,
    }
}

impl StackedRows<'_> {
    pub fn gram(&self) -> Gram {
        self.multiply(Arch::new(), Products::All)
    }

    /// For a caller that scales each column whose diagonal entry comes out below 10⁻²⁰⁰. Entries below 10⁻¹⁴⁰
    /// may count as zero.
    pub fn gram_without_tiny(&self) -> Gram {
        self.multiply(Arch::new(), Products::AllButTiny)
    }

    /// BᵀWY alone.
    pub fn rhs(&self) -> Array2<f64> {
        self.multiply(Arch::new(), Products::Rhs).rhs
    }

    /// A column-major copy of some rows.
    pub fn block(&self, rows: Range<usize>) -> Array2<f64> {
        let (roots, n) = (self.row_scale.map(|scale| scale(rows.clone())), self.matrix.ncols());
        let mut block = Array2::zeros((rows.len(), n + self.target_count()).f());
        let scaled =
            |matrix, column_scale| ScaledMatrix { matrix, row_scale: roots.as_deref(), column_scale };
        scaled(self.matrix.rows(rows.clone()), self.column_scale).copy_to(block.slice_mut(s![.., ..n]));
        if let Some((y, scale)) = self.targets {
            scaled(y.rows(rows), Some(scale)).copy_to(block.slice_mut(s![.., n..]));
        }
        block
    }

    pub fn target_count(&self) -> usize {
        self.targets.map_or(0, |(y, _)| y.ncols())
    }

    pub fn multiply(&self, level: impl Level, part: Products) -> Gram {
        let with_matrix = part != Products::Rhs;
        let (m, n, k) = (self.matrix.nrows(), self.matrix.ncols(), self.target_count());
        let order = if with_matrix { n } else { 0 };
        let entries = n * (order / 2 + k + 4);
        let threads = threads::count(m as f64 * entries as f64).min(MAX_SUMS / (2 * entries).max(1));
        let runs = threads::split(if n == 0 { 0 } else { m }, summation_depth(n), threads.max(1));
        let shares = threads::map(runs, |rows| level.run(GramPass { stack: self, rows, part }));

        let mut gram = Gram { matrix: Array2::zeros((order, order).f()), rhs: Array2::zeros((n, k).f()) };
        if let Some(first) = shares.first() {
            for (index, tile) in first.tiles.iter().enumerate() {
                for (i, row) in (tile.row..n + k).take(first.height).enumerate() {
                    let columns = tile.column..n.min(row + 1).min(tile.column + first.width);
                    let start = (index * first.height + i) * first.width;
                    for (at, column) in (start..).zip(columns) {
                        let value = match shares.len() {
                            1 => first.values[at],
                            _ => compensated_sum(shares.iter().map(|share| share.values[at])),
                        };
                        if row >= n {
                            gram.rhs[(column, row - n)] = value;
                        } else if with_matrix {
                            gram.matrix[(row, column)] = value;
                            gram.matrix[(column, row)] = value;
                        }
                    }
                }
            }
        }
        gram
    }
}

fn compensated_sum(terms: impl Iterator<Item = f64>) -> f64 {
    let (sum, lost) = terms.fold((0.0, 0.0), |(sum, lost), term| {
        let (sum, error) = two_sum(sum, term);
        (sum, lost + error)
    });
    sum + lost
}

/// The corner of a tile in the lower triangle of [B Y]ᵀW[B Y], and how many vectors it needs.
struct Tile {
    row: usize,
    column: usize,
    vectors: usize,
}

/// The tiles that hold rows `wanted` and the first `n` columns. Those that read the same two panels
/// are neighbours, so the panels stay in the first-level cache.
fn tiles(wanted: Range<usize>, n: usize, height: usize, width: usize) -> Vec<Tile> {
    let mut tiles = Vec::new();
    for band in threads::blocks(0..wanted.end, width) {
        for column in (0..n.min(band.end)).step_by(width) {
            for row in band.clone().step_by(height).filter(|row| row + height > wanted.start) {
                let needed = (n.min(row + height) - column).min(width);
                tiles.push(Tile { row, column, vectors: needed.div_ceil(width / VECTORS) });
            }
        }
    }
    tiles
}

/// One thread's share of the rows.
struct GramPass<'a> {
    stack: &'a StackedRows<'a>,
    rows: Range<usize>,
    part: Products,
}

struct PartialGram {
    tiles: Vec<Tile>,
    values: Vec<f64>,
    height: usize,
    width: usize,
}

impl Kernel for GramPass<'_> {
    type Output = PartialGram;

    #[inline(always)]
    fn run<S: Simd, const HEIGHT: usize, const WIDTH: usize>(self, simd: S) -> PartialGram {
        let Self { stack, rows, part } = self;
        let n = stack.matrix.ncols();
        let columns = n + stack.target_count();
        let tiles = tiles(if part == Products::Rhs { n } else { 0 }..columns, n, HEIGHT, WIDTH);
        let mut sums = vec![Sums::<HEIGHT, WIDTH>::ZERO; tiles.len()];
        let (mut packed, mut scratch) = (Vec::new(), Vec::new());
        let (depth, offsets) = (summation_depth(n), stack.matrix.column_offsets());
        let matrix = if offsets.is_some() { stack.matrix.centred(None) } else { stack.matrix };

        for block in threads::blocks(rows.clone(), depth) {
            let row_scale = stack.row_scale.map(|scale| scale(block.clone()));
            let mut panels = Panels::<WIDTH>::new(&mut packed, block.len(), columns);
            let (row_scale, values) = (row_scale.as_deref(), matrix.rows(block.clone()).read(&mut scratch));
            panels.fill(
                simd,
                0,
                values,
                EntryTransform { offsets: offsets.as_ref(), column_scale: stack.column_scale, row_scale },
            );
            if part == Products::AllButTiny && n >= 256 {
                panels.drop_tiny();
            }
            if let Some((targets, scale)) = stack.targets {
                let values = targets.rows(block.clone()).read(&mut scratch);
                panels.fill(
                    simd,
                    n,
                    values,
                    EntryTransform { offsets: None, column_scale: Some(scale), row_scale },
                );
            }

            let next = stack.matrix.rows(block.end..rows.end.min(block.end + depth));
            let mut prefetcher = Prefetcher::new(next.centred(None).direct(), tiles.len());
            for (tile, sums) in tiles.iter().zip(&mut sums) {
                prefetcher.step();
                let (left, right) = (panels.panel(tile.row / WIDTH), panels.panel(tile.column / WIDTH));
                sums.add(simd, left, tile.row % WIDTH, right, (columns - tile.row, tile.vectors));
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
