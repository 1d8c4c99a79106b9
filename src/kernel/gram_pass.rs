//! One thread's share of a Gram matrix: blocks of rows are multiplied tile by tile, most after packing into panels.
//!
//! For complex columns X + iY it forms M = YᵀX and S = (X + Y)ᵀ(X + Y). The Gram matrix is then S − M − Mᵀ + i(Mᵀ − M), in
//! three quarters of the usual work, and with errors of the same size relative to the columns (Higham 1992).

use std::ops::Range;

use ndarray::Slice;
use pulp::Simd;

use super::lane::Lane;
use super::pack::{Panels, has_contiguous_rows, unpacked};
use super::prefetch::Prefetcher;
use super::simd::{Kernel, VECTORS};
use super::stacked::{MAX_NARROW, Products, StackedRows, summation_depth};
use super::tile::{Sums, TileFactors, TileRows};
use super::tiling::{Tile, complex_tiles, real_tiles};
use super::transform::EntryTransform;
use crate::prelude::*;
use crate::scalar::View;

/// Products of smaller entries come near the subnormal numbers, which are slow.
const TINY: f64 = 1e-140;
/// From this many columns, zeroing tiny entries costs nothing beside the products.
const MIN_CLEANED: usize = 256;
/// The blocks whose weights and single target are read at once. Their columns are summed in two words, which errs by
/// less than 10⁻²⁸ of the magnitudes.
const GROUPED_BLOCKS: usize = 8;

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
        let (n, count) = (stack.matrix.ncols() / parts, stack.target_count());
        let (first, end) = (if part == Products::Rhs { n } else { 0 }, n + count);
        // A single real target is read from a vector of its own, which saves scattering it over a panel.
        let (plane, is_apart) = (end.next_multiple_of(WIDTH), !COMPLEX && count == 1);
        let (tiles, columns) = match COMPLEX {
            true => (complex_tiles(first, n, end, plane, (HEIGHT, WIDTH)), 3 * plane),
            false => (real_tiles(first, n, end, (HEIGHT, WIDTH)), end),
        };
        let mut sums = vec![Sums::<L, HEIGHT, WIDTH>::ZERO; tiles.len()];
        let (mut scratch, mut target_scratch, mut target) = (Vec::new(), Vec::new(), Vec::<L>::new());
        let summed = if part == Products::AllAndSums { n } else { 0 };
        let (mut column_sums, mut recent) =
            (vec![TripleDouble::default(); summed], [(); 2].map(|()| vec![0.0; summed]));

        let floor = if part == Products::AllButTiny && n * parts >= MIN_CLEANED { TINY } else { 0.0 };
        let (depth, offsets) = (summation_depth(n * parts), stack.matrix.column_offsets());
        let matrix = if offsets.is_some() { stack.matrix.centred(None) } else { stack.matrix };
        let (direct, single) = (matrix.direct(), matrix.direct_single().filter(has_contiguous_rows));
        let each = |scale: &[f64]| scale.iter().copied().step_by(parts).collect::<Vec<_>>();
        let column_scale = stack.column_scale.map(each);
        let transform = EntryTransform {
            offsets: offsets.as_ref(),
            column_scale: column_scale.as_deref(),
            row_scale: None,
            floor,
        };
        let needs_panels =
            COMPLEX || n > MAX_NARROW || count > 1 || stack.row_scale.is_some() || !transform.is_identity();
        let whole = if needs_panels {
            (None, None)
        } else {
            (direct.and_then(|a| a.to_slice()), single.and_then(|a| a.to_slice()))
        };
        assert!(summed == 0 || (direct.is_some() && offsets.is_some()), "only centred doubles are summed");

        for group in threads::blocks(rows.clone(), if count > 1 { depth } else { GROUPED_BLOCKS * depth }) {
            let real = group.start * parts..group.end * parts;
            let roots = stack
                .row_scale
                .map(|scale| if COMPLEX { each(&scale(real.clone())) } else { scale(real.clone()) });
            let targets = stack.targets.map(|(y, scale)| (y.rows(real).read(&mut target_scratch), scale));
            if let (true, Some((y, scale))) = (is_apart, targets) {
                scale_target(y.column(0), scale[0], roots.as_deref(), &mut target);
            }
            for block in threads::blocks(group.clone(), depth) {
                let (inner, next) = (
                    block.start - group.start..block.end - group.start,
                    block.end..rows.end.min(block.end + depth),
                );
                let (source, mut prefetcher) = match whole {
                    (Some(all), _) if !COMPLEX => (
                        unpacked::<_, L, WIDTH>(all, n, &block, &mut packed),
                        Prefetcher::along(&all[next.start * n..next.end * n], tiles.len()),
                    ),
                    (_, Some(all)) if !COMPLEX => (
                        unpacked::<_, L, WIDTH>(all, n, &block, &mut packed),
                        Prefetcher::along(&all[next.start * n..next.end * n], tiles.len()),
                    ),
                    _ => {
                        let mut panels = Panels::<L, WIDTH>::new(&mut packed, block.len(), columns);
                        let row_scale = roots.as_ref().map(|roots| &roots[inner.clone()]);
                        let transform = EntryTransform { row_scale, ..transform };
                        let prefetcher = if COMPLEX {
                            pack_complex(&mut panels, matrix, (&block, &next), transform, tiles.len())
                        } else if let (false, 1.., Some(array), Some([shifts, _])) =
                            (Self::IS_SINGLE, summed, direct, &offsets)
                        {
                            panels.fill_and_sum(simd, rows_of(array, &block), shifts, &mut recent);
                            Prefetcher::new(Some(rows_of(array, &next)), tiles.len())
                        } else if let Some(array) = single {
                            panels.fill_by_rows(0, rows_of(array, &block), transform);
                            Prefetcher::new(Some(rows_of(array, &next)), tiles.len())
                        } else {
                            let values = match direct {
                                Some(array) => rows_of(array, &block),
                                None => matrix.rows(block.clone()).read(&mut scratch),
                            };
                            panels.fill(simd, 0, values, transform);
                            Prefetcher::new(direct.map(|array| rows_of(array, &next)), tiles.len())
                        };
                        if let (false, Some((y, scale))) = (is_apart, targets) {
                            let transform = EntryTransform {
                                column_scale: Some(scale),
                                row_scale,
                                ..EntryTransform::NONE
                            };
                            for k in 0..parts {
                                let rows = Slice::from(inner.start * parts + k..inner.end * parts)
                                    .step_by(parts as isize);
                                panels.fill(simd, k * plane + n, y.slice_axis(Axis(0), rows), transform);
                            }
                        }
                        if COMPLEX {
                            panels.add_thirds(n..end);
                        }
                        (panels.into_block(), prefetcher)
                    }
                };
                for (tile, sums) in tiles.iter().zip(&mut sums) {
                    let left = match is_apart && tile.row == n {
                        true => TileRows { values: &target[inner.start..], stride: 1 },
                        false => source.columns_from(tile.row),
                    };
                    let (right, ahead) = (source.columns_from(tile.column), prefetcher.step(depth / 2));
                    let factors = TileFactors { left, right, depth: block.len(), ahead };
                    sums.add(simd, &factors, (tile.rows, tile.columns.div_ceil(WIDTH / VECTORS)));
                }
            }
            let [high, low] = &mut recent;
            for ((sum, high), low) in column_sums.iter_mut().zip(high).zip(low) {
                *sum += TripleDouble([std::mem::take(high), std::mem::take(low), 0.0]);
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

/// Returns the requests for the `next` block, spread over so many `steps`.
#[inline(always)]
fn pack_complex<L: Lane, const WIDTH: usize>(
    panels: &mut Panels<'_, L, WIDTH>,
    matrix: Matrix<'_>,
    (block, next): (&Range<usize>, &Range<usize>),
    transform: EntryTransform<'_>,
    steps: usize,
) -> Prefetcher {
    let sign = if matrix.is_transposed() { -1.0 } else { 1.0 };
    match matrix.values() {
        View::C64(array) => {
            panels.fill_parts(rows_of(array, block), sign, transform);
            Prefetcher::new(Some(rows_of(array, next)), steps)
        }
        View::C32(array) => {
            panels.fill_parts(rows_of(array, block), sign, transform);
            Prefetcher::new(Some(rows_of(array, next)), steps)
        }
        _ => unreachable!("the matrix is complex"),
    }
}

fn scale_target<L: Lane>(y: ArrayView1<'_, f64>, factor: f64, roots: Option<&[f64]>, out: &mut Vec<L>) {
    out.resize(y.len(), L::ZERO);
    let pairs = Zip::from(&mut out[..]).and(y);
    match roots {
        Some(roots) => pairs.and(roots).for_each(|out, y, root| *out = L::rounded(y * factor * root)),
        None => pairs.for_each(|out, y| *out = L::rounded(y * factor)),
    }
}
