//! Brings each block of rows into the form that the tiles read: in place if it is narrow, and otherwise in panels.

use std::ops::Range;

use ndarray::Slice;
use pulp::Simd;

use super::lane::Lane;
use super::pack::{Panels, TiledBlock, has_contiguous_rows, is_copied_by_runs, unpacked};
use super::prefetch::Prefetcher;
use super::stacked::{MAX_NARROW, Products, StackedRows};
use super::tiling::Layout;
use super::transform::EntryTransform;
use crate::prelude::*;
use crate::scalar::View;

/// Products of smaller entries come near the subnormal numbers, which are slow.
const TINY: f64 = 1e-140;
/// From this many columns, zeroing tiny entries costs nothing beside the products.
const MIN_CLEANED: usize = 256;

pub(super) struct RowBlock<'a> {
    pub rows: Range<usize>,
    /// The rows to prefetch while these are multiplied.
    pub next: Range<usize>,
    /// The square roots of the weights.
    pub roots: Option<&'a [f64]>,
    /// The targets that go into the panels, and their factors.
    pub targets: Option<(ArrayView2<'a, f64>, &'a [f64])>,
}

/// Reads blocks of rows for the tiles. A complex row or column counts as one.
pub(super) struct BlockReader<'a, L> {
    /// The matrix, without its means if `offsets` holds them.
    matrix: Matrix<'a>,
    double: Option<ArrayView2<'a, f64>>,
    single: Option<ArrayView2<'a, f32>>,
    /// All entries, if they are `f64` and the tiles can read them without panels.
    unpacked_double: Option<&'a [f64]>,
    /// The same for `f32`.
    unpacked_single: Option<&'a [f32]>,
    layout: Layout,
    offsets: Option<[Vec<f64>; 2]>,
    column_scale: Option<Vec<f64>>,
    floor: f64,
    packed: Vec<L>,
    scratch: Vec<f64>,
    /// The double-double sums of the columns. They are empty except for [`Products::AllAndSums`].
    pub sums: [Vec<f64>; 2],
}

impl<'a, L: Lane> BlockReader<'a, L> {
    pub fn new(stack: &StackedRows<'a>, layout: Layout) -> Self {
        let n = stack.matrix.ncols();
        let offsets = stack.matrix.column_offsets();
        let matrix = if offsets.is_some() { stack.matrix.centred(None) } else { stack.matrix };
        let double = matrix.direct();
        let single = matrix.direct_single().filter(has_contiguous_rows);
        let is_plain = offsets.is_none() && stack.column_scale.is_none() && stack.row_scale.is_none();
        let is_in_place = is_plain && n <= MAX_NARROW && layout.packed_targets == 0;
        let summed = if layout.part == Products::AllAndSums { n } else { 0 };
        assert!(summed == 0 || (double.is_some() && offsets.is_some()), "only centred doubles are summed");
        Self {
            matrix,
            double,
            single,
            unpacked_double: double.filter(|_| is_in_place).and_then(|a| a.to_slice()),
            unpacked_single: single.filter(|_| is_in_place).and_then(|a| a.to_slice()),
            layout,
            offsets,
            column_scale: stack
                .column_scale
                .map(|scale| scale.iter().copied().step_by(layout.parts()).collect()),
            floor: if layout.part == Products::AllButTiny && n >= MIN_CLEANED { TINY } else { 0.0 },
            packed: Vec::new(),
            scratch: Vec::new(),
            sums: [vec![0.0; summed], vec![0.0; summed]],
        }
    }

    /// Returns the block, and the prefetches of the next rows, spread over this many `steps`.
    #[inline(always)]
    pub fn read<S: Simd, const WIDTH: usize>(
        &mut self,
        simd: S,
        block: RowBlock<'_>,
        steps: usize,
    ) -> (TiledBlock<'_, L, WIDTH>, Prefetcher) {
        let Layout { columns: n, depth, .. } = self.layout;
        let RowBlock { rows, next, .. } = &block;
        let next = next.start * n..next.end * n;
        match (self.unpacked_double, self.unpacked_single) {
            (Some(all), _) => {
                (unpacked(all, depth, n, rows, &mut self.packed), Prefetcher::along(&all[next], steps))
            }
            (_, Some(all)) => {
                (unpacked(all, depth, n, rows, &mut self.packed), Prefetcher::along(&all[next], steps))
            }
            _ => self.pack(simd, block, steps),
        }
    }

    #[inline(always)]
    fn pack<S: Simd, const WIDTH: usize>(
        &mut self,
        simd: S,
        block: RowBlock<'_>,
        steps: usize,
    ) -> (TiledBlock<'_, L, WIDTH>, Prefetcher) {
        let RowBlock { rows, next, roots: row_scale, targets } = block;
        let layout @ Layout { columns: n, is_complex, .. } = self.layout;
        let plane = layout.plane(WIDTH);
        let mut panels =
            Panels::new(&mut self.packed, rows.len(), if is_complex { 3 * plane } else { plane });
        let (offsets, column_scale) = (self.offsets.as_ref(), self.column_scale.as_deref());
        let transform = EntryTransform { offsets, column_scale, row_scale, floor: self.floor };
        let is_summed = size_of::<L>() == size_of::<f64>() && !self.sums[0].is_empty();
        let prefetcher = if is_complex {
            let sign = if self.matrix.is_transposed() { -1.0 } else { 1.0 };
            match self.matrix.values() {
                View::C64(array) => {
                    panels.fill_parts::<S, _>(rows_of(array, &rows), sign, transform);
                    Prefetcher::new(Some(rows_of(array, &next)), steps)
                }
                View::C32(array) => {
                    panels.fill_parts::<S, _>(rows_of(array, &rows), sign, transform);
                    Prefetcher::new(Some(rows_of(array, &next)), steps)
                }
                _ => unreachable!("the matrix is complex"),
            }
        } else if let Some(array) = self.single
            && is_copied_by_runs::<S, L, _>(&array, transform.is_identity())
        {
            panels.fill_by_rows(0, rows_of(array, &rows), transform);
            Prefetcher::new(Some(rows_of(array, &next)), steps)
        } else {
            let values = match self.double {
                Some(array) => rows_of(array, &rows),
                None => self.matrix.rows(rows).read(&mut self.scratch),
            };
            match offsets {
                Some([shifts, _]) if is_summed => panels.fill_and_sum(simd, values, shifts, &mut self.sums),
                _ => panels.fill(simd, 0, values, transform),
            }
            Prefetcher::new(self.double.map(|array| rows_of(array, &next)), steps)
        };
        if let Some((y, scale)) = targets {
            let transform = EntryTransform::scaling(scale, row_scale);
            for k in 0..layout.parts() {
                panels.fill(
                    simd,
                    k * plane + n,
                    if is_complex { y.slice(s![k..;2, ..]) } else { y },
                    transform,
                );
            }
        }
        if is_complex {
            panels.add_thirds(n..layout.end());
        }
        (panels.into_block(), prefetcher)
    }
}

/// At a few columns, slicing with `s!` or through a `Matrix` would take a tenth of the time.
#[inline(always)]
pub(super) fn rows_of<'r, R>(mut array: ArrayView2<'r, R>, rows: &Range<usize>) -> ArrayView2<'r, R> {
    array.slice_axis_inplace(Axis(0), Slice::from(rows.clone()));
    array
}
