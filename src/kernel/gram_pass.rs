//! One thread's share of a Gram matrix: blocks of rows are multiplied tile by tile.
//!
//! For complex columns X + iY it forms M = YᵀX and S = (X + Y)ᵀ(X + Y). The Gram matrix is then S − M − Mᵀ + i(Mᵀ − M), in
//! three quarters of the usual work, and with errors of the same size relative to the columns (Higham 1992).

use std::marker::PhantomData;
use std::ops::Range;

use pulp::Simd;

use super::blocks::{BlockReader, RowBlock, rows_of};
use super::lane::Lane;
use super::simd::{TiledKernel, VECTORS};
use super::stacked::StackedRows;
use super::tile::{Sums, TileFactors, TileRows, rows_per_request};
use super::tiling::{Layout, Tile};
use super::transform::EntryTransform;
use crate::prelude::*;

/// The number of blocks whose weights and single target are read at once. Their columns are summed in
/// double-double, with an error below 10⁻²⁸ of the magnitudes.
const GROUPED_BLOCKS: usize = 8;

/// The pass over some `rows`, which multiplies in the precision of `L`. A complex row counts as one.
pub(super) struct GramPass<'a, L> {
    stack: &'a StackedRows<'a>,
    layout: Layout,
    rows: Range<usize>,
    lane: PhantomData<L>,
}

impl<'a, L> GramPass<'a, L> {
    pub fn new(stack: &'a StackedRows<'a>, layout: Layout, rows: Range<usize>) -> Self {
        Self { stack, layout, rows, lane: PhantomData }
    }
}

pub(super) struct PartialGram {
    pub layout: Layout,
    pub tiles: Vec<Tile>,
    pub values: Vec<f64>,
    pub height: usize,
    pub width: usize,
    /// The sums of the columns. It is empty except for `Products::AllAndSums`.
    pub column_sums: Vec<TripleDouble>,
}

impl<L: Lane> TiledKernel for GramPass<'_, L> {
    type Output = PartialGram;
    const IS_SINGLE: bool = size_of::<L>() == size_of::<f32>();

    #[inline(always)]
    fn run<S: Simd, const HEIGHT: usize, const WIDTH: usize>(self, simd: S) -> PartialGram {
        let Self { stack, layout, rows, .. } = self;
        let parts = layout.parts();
        let tiles = layout.tiles(HEIGHT, WIDTH);
        let depth = layout.depth;
        let mut reader = BlockReader::<L>::new(stack, layout);
        let mut sums = vec![Sums::<L, HEIGHT, WIDTH>::ZERO; tiles.len()];
        let mut column_sums = vec![TripleDouble::default(); reader.sums[0].len()];
        let mut target = Vec::<L>::new();
        let mut scratch = Vec::new();

        for group in threads::blocks(
            rows.clone(),
            if stack.target_count() > 1 { depth } else { GROUPED_BLOCKS * depth },
        ) {
            let real = group.start * parts..group.end * parts;
            let roots = stack.row_scale.map(|scale| scale(real.clone()));
            let roots = if layout.is_complex {
                roots.map(|both| both.into_iter().step_by(2).collect())
            } else {
                roots
            };
            let mut targets = stack.targets.map(|(y, scale)| (y.rows(real).read(&mut scratch), scale));
            if let Some((y, scale)) = targets.take_if(|_| layout.has_target_apart) {
                EntryTransform::scaling(scale, roots.as_deref()).copy_column(y.column(0), &mut target);
            }
            for inner in threads::blocks(0..group.len(), depth) {
                let end = group.start + inner.end;
                let block = RowBlock {
                    rows: group.start + inner.start..end,
                    next: end..rows.end.min(end + depth),
                    roots: roots.as_ref().map(|roots| &roots[inner.clone()]),
                    targets: targets
                        .map(|(y, scale)| (rows_of(y, &(inner.start * parts..inner.end * parts)), scale)),
                };
                let (block, mut prefetcher) = reader.read::<S, WIDTH>(simd, block, tiles.len());
                for (tile, sums) in tiles.iter().zip(&mut sums) {
                    let left = match layout.has_target_apart && tile.row == layout.columns {
                        true => TileRows { values: &target[inner.start..], stride: 1 },
                        false => block.columns_from(tile.row),
                    };
                    let right = block.columns_from(tile.column);
                    let ahead = prefetcher.step(depth / rows_per_request::<S>());
                    let factors = TileFactors { left, right, depth: inner.len(), ahead };
                    sums.add(simd, &factors, tile.rows, tile.columns.div_ceil(WIDTH / VECTORS));
                }
            }
            let [high, low] = &mut reader.sums;
            for ((sum, high), low) in column_sums.iter_mut().zip(high).zip(low) {
                *sum += TripleDouble([std::mem::take(high), std::mem::take(low), 0.0]);
            }
        }
        let mut values = Vec::with_capacity(sums.len() * HEIGHT * WIDTH);
        for tile in &sums {
            let pairs = tile.total.as_flattened().iter().zip(tile.lost.as_flattened());
            values.extend(pairs.map(|(&total, &lost)| total.into() + lost.into()));
        }
        PartialGram { layout, tiles, values, height: HEIGHT, width: WIDTH, column_sums }
    }
}
