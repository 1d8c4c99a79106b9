//! Copies of a block in the order that the SIMD loops read it.

use std::ops::Range;

use num_complex::Complex;
use pulp::Simd;
use pulp::bytemuck::cast_slice;

use super::lane::{Lane, add_exactly};
use super::tile::TileRows;
use super::transform::{EntryTransform, run_of};
use crate::prelude::*;

/// The number of rows that are written to one panel before the next. The same row of all panels maps to one
/// set of the cache, so the whole height of a wide block would not stay in it.
const STRIP: usize = 32;

/// A block as the tiles read it. Entry (i, j) is at i·`row_stride` + ⌊j/`WIDTH`⌋·`panel_stride` + j mod `WIDTH`.
pub(super) struct TiledBlock<'a, L, const WIDTH: usize> {
    values: &'a [L],
    row_stride: usize,
    panel_stride: usize,
}

impl<'a, L, const WIDTH: usize> TiledBlock<'a, L, WIDTH> {
    #[inline(always)]
    pub fn columns_from(&self, j: usize) -> TileRows<'a, L> {
        TileRows {
            values: &self.values[j / WIDTH * self.panel_stride + j % WIDTH..],
            stride: self.row_stride,
        }
    }
}

/// Returns at most `depth` `rows` of a row-major matrix with `n` columns, in place if possible. They are
/// copied if the precision changes, and at the end of the matrix, since a tile reads past the end of a row
/// into unused lanes.
#[inline(always)]
pub(super) fn unpacked<'a, R: Lane, L: Lane, const WIDTH: usize>(
    all: &'a [R],
    depth: usize,
    n: usize,
    rows: &Range<usize>,
    buffer: &'a mut Vec<L>,
) -> TiledBlock<'a, L, WIDTH> {
    let rest = &all[rows.start * n..];
    let len = rows.len() * n;
    let values = if size_of::<R>() == size_of::<L>() && len + WIDTH <= rest.len() {
        cast_slice(rest)
    } else {
        let copy = super::simd::aligned(buffer, depth * n + WIDTH);
        for (out, &value) in copy.iter_mut().zip(&rest[..len]) {
            *out = L::rounded(value.into());
        }
        &*copy
    };
    TiledBlock { values, row_stride: n, panel_stride: WIDTH }
}

/// A block laid out as panels: `WIDTH` columns each, stored row after row.
pub(crate) struct Panels<'a, L, const WIDTH: usize> {
    rows: &'a mut [[L; WIDTH]],
    depth: usize,
}

impl<'a, L: Lane, const WIDTH: usize> Panels<'a, L, WIDTH> {
    /// Makes panels for `depth` rows of `columns` numbers. The padding holds stale values, which reach only
    /// unused lanes.
    #[inline(always)]
    pub fn new(buffer: &'a mut Vec<L>, depth: usize, columns: usize) -> Self {
        let room = super::simd::aligned(buffer, depth * columns.next_multiple_of(WIDTH));
        Self { rows: room.as_chunks_mut().0, depth }
    }

    #[inline(always)]
    pub fn panel(&self, index: usize) -> &[[L; WIDTH]] {
        &self.rows[index * self.depth..][..self.depth]
    }

    #[inline(always)]
    pub(super) fn into_block(self) -> TiledBlock<'a, L, WIDTH> {
        TiledBlock { values: self.rows.as_flattened(), row_stride: WIDTH, panel_stride: self.depth * WIDTH }
    }

    /// Writes `block`, after `transform`, from column `first` on. Its machine code is long, so it is not
    /// inlined.
    #[inline(never)]
    pub fn fill<S: Simd>(
        &mut self,
        simd: S,
        first: usize,
        block: ArrayView2<'_, f64>,
        transform: EntryTransform<'_>,
    ) {
        simd.vectorize(
            #[inline(always)]
            || match first.is_multiple_of(WIDTH)
                && is_copied_by_runs::<S, L, _>(&block, transform.is_identity())
            {
                true => self.fill_by_rows(first / WIDTH, block, transform),
                false => self.fill_columns(simd, first, block, transform),
            },
        );
    }

    /// As [`fill`](Self::fill), for a block in either precision that [`is_copied_by_runs`].
    #[inline(always)]
    pub fn fill_by_rows<R: Lane>(
        &mut self,
        first_panel: usize,
        block: ArrayView2<'_, R>,
        transform: EntryTransform<'_>,
    ) {
        let mut panels = Panels { rows: &mut self.rows[first_panel * self.depth..], depth: self.depth };
        match transform.is_identity() {
            true => panels.for_each_run(block.ncols(), &mut RealRuns::<R, false> { block, transform }),
            false => panels.for_each_run(block.ncols(), &mut RealRuns::<R, true> { block, transform }),
        }
    }

    /// Writes a block that [`has_contiguous_rows`] less `shifts`, and adds its unshifted columns to the
    /// double-double `sums`.
    #[inline(always)]
    pub fn fill_and_sum<S: Simd>(
        &mut self,
        simd: S,
        block: ArrayView2<'_, f64>,
        shifts: &[f64],
        sums: &mut [Vec<f64>; 2],
    ) {
        self.for_each_run(block.ncols(), &mut SummedRuns { simd, block, shifts, sums });
    }

    /// Writes the real parts of `block`, `sign` times the imaginary ones, and the sums of the two, each into a third of
    /// the panels.
    #[inline(always)]
    pub fn fill_parts<S: Simd, R: Lane>(
        &mut self,
        block: ArrayView2<'_, Complex<R>>,
        sign: f64,
        transform: EntryTransform<'_>,
    ) {
        let is_plain = transform.is_identity() && sign == 1.0;
        if is_copied_by_runs::<S, L, _>(&block, is_plain) {
            return match is_plain {
                true => {
                    self.for_each_run(block.ncols(), &mut ComplexRuns::<R, false> { block, sign, transform })
                }
                false => {
                    self.for_each_run(block.ncols(), &mut ComplexRuns::<R, true> { block, sign, transform })
                }
            };
        }
        let third = self.rows.len() / 3;
        for j in 0..block.ncols() {
            let column = transform.of_columns::<1>(j);
            let start = j / WIDTH * self.depth;
            for (i, z) in block.column(j).iter().enumerate() {
                let [re] = column.apply([z.re.into()], transform.of_row(i));
                let [im] = column.apply([z.im.into()], sign * transform.of_row(i));
                for (part, value) in [re, im, re + im].into_iter().enumerate() {
                    self.rows[part * third + start + i][j % WIDTH] = L::rounded(value);
                }
            }
        }
    }

    /// Makes some `columns` of the last third of the panels the sum of those in the other two.
    #[inline(always)]
    pub fn add_thirds(&mut self, columns: Range<usize>) {
        let third = self.rows.len() / 3;
        for j in columns {
            let start = j / WIDTH * self.depth;
            let lane = j % WIDTH;
            for i in start..start + self.depth {
                self.rows[2 * third + i][lane] = self.rows[i][lane] + self.rows[third + i][lane];
            }
        }
    }

    /// Covers `count` columns with runs that each lie in one panel.
    #[inline(always)]
    fn for_each_run(&mut self, count: usize, runs: &mut impl Runs) {
        for strip in threads::blocks(0..self.depth, STRIP) {
            let mut j = 0;
            while j + WIDTH <= count {
                runs.fill::<L, WIDTH, WIDTH>(self, strip.clone(), j);
                j += WIDTH;
            }
            while const { WIDTH > 16 } && j + 8 <= count {
                runs.fill::<L, WIDTH, 8>(self, strip.clone(), j);
                j += 8;
            }
            while const { WIDTH > 4 } && j + 4 <= count {
                runs.fill::<L, WIDTH, 4>(self, strip.clone(), j);
                j += 4;
            }
            for j in j..count {
                runs.fill::<L, WIDTH, 1>(self, strip.clone(), j);
            }
        }
    }

    /// Returns these `rows` of the panel that holds column `j`.
    #[inline(always)]
    fn part(&mut self, rows: &Range<usize>, j: usize) -> &mut [[L; WIDTH]] {
        &mut self.rows[j / WIDTH * self.depth..][rows.clone()]
    }

    /// Writes four contiguous columns from `j` on, and transposes them in registers.
    #[inline(always)]
    fn fill_four_columns<S: Simd>(
        &mut self,
        simd: S,
        first: usize,
        block: ArrayView2<'_, f64>,
        j: usize,
        transform: EntryTransform<'_>,
    ) {
        // Interleaving may permute the rows, so the same shuffle is applied to their indices.
        let numbers = [S::as_simd_f64s(&[0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]).0[0]; 4];
        let numbers = simd.interleave_shfl_f64s(numbers);
        let mut places = [0; 8];
        for (place, numbers) in places.iter_mut().zip(cast_slice::<_, [f64; 4]>(&numbers)) {
            *place = numbers[0] as usize % S::F64_LANES;
        }
        let mut columns = [&[][..]; 4];
        let run = transform.of_columns::<4>(j);
        for (k, column) in columns.iter_mut().enumerate() {
            *column = S::as_simd_f64s(block.column(j + k).to_slice().expect("columns have unit stride")).0;
        }
        let out = self.part(&(0..block.nrows()), first + j);
        let lane = (first + j) % WIDTH;
        let one = simd.splat_f64s(1.0);
        for (i, rows) in out.chunks_exact_mut(S::F64_LANES).enumerate() {
            let mut values = [columns[0][i], columns[1][i], columns[2][i], columns[3][i]];
            if !transform.only_floors() {
                let factor =
                    if let Some(scale) = transform.row_scale { S::as_simd_f64s(scale).0[i] } else { one };
                for (k, value) in values.iter_mut().enumerate() {
                    let rough = simd.sub_f64s(*value, simd.splat_f64s(run.offsets[0][k]));
                    let centred = simd.sub_f64s(rough, simd.splat_f64s(run.offsets[1][k]));
                    *value = simd.mul_f64s(simd.mul_f64s(centred, simd.splat_f64s(run.scale[k])), factor);
                }
            }
            let values = simd.interleave_shfl_f64s(values);
            for (&place, &values) in places.iter().zip(cast_slice::<_, [f64; 4]>(&values)) {
                put(&mut rows[place], lane, values);
            }
        }
        // Inside the loop above, this step would make the compiler split the vectors into scalars.
        if run.floor > 0.0 {
            for row in out {
                for value in &mut row[lane..][..4] {
                    *value = L::rounded(run.floored((*value).into()));
                }
            }
        }
    }

    #[inline(always)]
    fn fill_columns<S: Simd>(
        &mut self,
        simd: S,
        first: usize,
        block: ArrayView2<'_, f64>,
        transform: EntryTransform<'_>,
    ) {
        let is_even =
            WIDTH.is_multiple_of(4) && first.is_multiple_of(4) && self.depth.is_multiple_of(S::F64_LANES);
        let grouped = if is_even && block.stride_of(Axis(0)) == 1 { block.ncols() / 4 * 4 } else { 0 };
        for j in (0..grouped).step_by(4) {
            self.fill_four_columns(simd, first, block, j, transform);
        }
        for j in grouped..block.ncols() {
            let column = block.column(j);
            let run = transform.of_columns::<1>(j);
            let out = self.part(&(0..block.nrows()), first + j);
            let lane = (first + j) % WIDTH;
            match (column.as_slice(), transform) {
                (Some(values), EntryTransform { offsets: None, row_scale: None, floor: 0.0, .. }) => {
                    for (row, value) in out.iter_mut().zip(values) {
                        row[lane] = L::rounded(value * run.scale[0]);
                    }
                }
                _ => {
                    for (i, row) in out.iter_mut().enumerate() {
                        put(row, lane, run.apply([column[i]], transform.of_row(i)));
                    }
                }
            }
        }
    }
}

/// A block that [`has_contiguous_rows`], which is copied into panels in runs of columns.
trait Runs {
    /// Writes these `rows` of `N` columns from `j` on. The constant length lets the compiler vectorise the
    /// copy.
    fn fill<L: Lane, const WIDTH: usize, const N: usize>(
        &mut self,
        panels: &mut Panels<'_, L, WIDTH>,
        rows: Range<usize>,
        j: usize,
    );
}

struct RealRuns<'b, 't, R, const IS_TRANSFORMED: bool> {
    block: ArrayView2<'b, R>,
    transform: EntryTransform<'t>,
}

impl<R: Lane, const IS_TRANSFORMED: bool> Runs for RealRuns<'_, '_, R, IS_TRANSFORMED> {
    #[inline(always)]
    fn fill<L: Lane, const WIDTH: usize, const N: usize>(
        &mut self,
        panels: &mut Panels<'_, L, WIDTH>,
        rows: Range<usize>,
        j: usize,
    ) {
        let run = if IS_TRANSFORMED { self.transform } else { EntryTransform::NONE }.of_columns::<N>(j);
        let source = strided::<R, N>(self.block, &rows, j);
        for ((out, from), i) in panels.part(&rows, j).iter_mut().zip(source).zip(rows) {
            let mut values = [0.0; N];
            for k in 0..N {
                values[k] = from[k].into();
            }
            put(
                out,
                j % WIDTH,
                if IS_TRANSFORMED { run.apply(values, self.transform.of_row(i)) } else { values },
            );
        }
    }
}

struct SummedRuns<'b, 's, S> {
    simd: S,
    block: ArrayView2<'b, f64>,
    shifts: &'s [f64],
    sums: &'s mut [Vec<f64>; 2],
}

impl<S: Simd> Runs for SummedRuns<'_, '_, S> {
    #[inline(always)]
    fn fill<L: Lane, const WIDTH: usize, const N: usize>(
        &mut self,
        panels: &mut Panels<'_, L, WIDTH>,
        rows: Range<usize>,
        j: usize,
    ) {
        let shifts = run_of::<N>(self.shifts, j);
        let mut high = run_of::<N>(&self.sums[0], j);
        let mut low = run_of::<N>(&self.sums[1], j);
        for (out, from) in panels.part(&rows, j).iter_mut().zip(strided::<f64, N>(self.block, &rows, j)) {
            let mut values = *from;
            let (vectors, rest) = S::as_simd_f64s(from);
            for (v, &value) in vectors.iter().enumerate() {
                let error = add_exactly(self.simd, &mut S::as_mut_simd_f64s(&mut high).0[v], value);
                let low = &mut S::as_mut_simd_f64s(&mut low).0[v];
                *low = self.simd.add_f64s(*low, error);
            }
            for k in N - rest.len()..N {
                let (sum, error) = two_sum(high[k], from[k]);
                (high[k], low[k]) = (sum, low[k] + error);
            }
            for k in 0..N {
                values[k] -= shifts[k];
            }
            put(out, j % WIDTH, values);
        }
        self.sums[0][j..][..N].copy_from_slice(&high);
        self.sums[1][j..][..N].copy_from_slice(&low);
    }
}

struct ComplexRuns<'b, 't, R, const IS_TRANSFORMED: bool> {
    block: ArrayView2<'b, Complex<R>>,
    sign: f64,
    transform: EntryTransform<'t>,
}

impl<R: Lane, const IS_TRANSFORMED: bool> Runs for ComplexRuns<'_, '_, R, IS_TRANSFORMED> {
    #[inline(always)]
    fn fill<L: Lane, const WIDTH: usize, const N: usize>(
        &mut self,
        panels: &mut Panels<'_, L, WIDTH>,
        rows: Range<usize>,
        j: usize,
    ) {
        // Complex data is never centred.
        let run = EntryTransform { offsets: None, ..self.transform }.of_columns::<N>(j);
        let third = panels.rows.len() / 3;
        let start = j / WIDTH * panels.depth + rows.start;
        let lane = j % WIDTH;
        let (real, others) = panels.rows[start..].split_at_mut(third);
        let (imaginary, sums) = others.split_at_mut(third);
        let outs = real.iter_mut().zip(imaginary).zip(sums);
        for ((((real, imaginary), sums), from), i) in
            outs.zip(strided::<_, N>(self.block, &rows, j)).zip(rows)
        {
            let (mut re, mut im) = ([L::ZERO; N], [L::ZERO; N]);
            for k in 0..N {
                (re[k], im[k]) = (L::rounded(from[k].re.into()), L::rounded(from[k].im.into()));
            }
            if IS_TRANSFORMED {
                let mut wide_re = [0.0; N];
                let mut wide_im = [0.0; N];
                let factor = self.transform.of_row(i);
                for k in 0..N {
                    (wide_re[k], wide_im[k]) = (from[k].re.into(), self.sign * from[k].im.into());
                }
                put(&mut re, 0, run.apply(wide_re, factor));
                put(&mut im, 0, run.apply(wide_im, factor));
            }
            put(real, lane, re);
            put(imaginary, lane, im);
            for k in 0..N {
                re[k] = re[k] + im[k];
            }
            put(sums, lane, re);
        }
    }
}

/// Returns `N` entries from column `j` on, for each of `rows`. The bounds are checked once, so a loop that
/// zips this iterator has a single exit.
#[inline(always)]
fn strided<'b, R, const N: usize>(
    block: ArrayView2<'b, R>,
    rows: &Range<usize>,
    j: usize,
) -> impl Iterator<Item = &'b [R; N]> + use<'b, R, N> {
    assert!(block.strides()[1] == 1 && rows.end <= block.nrows() && j + N <= block.ncols());
    let first = block.as_ptr().wrapping_add(j);
    let stride = block.strides()[0];
    // SAFETY: this row is in the block, and has `N` contiguous entries from column j on.
    rows.clone().map(move |i| unsafe { &*first.offset(i as isize * stride).cast() })
}

#[inline(always)]
pub(crate) fn has_contiguous_rows<R>(block: &ArrayView2<'_, R>) -> bool {
    block.ncols() > 1 && block.stride_of(Axis(1)) == 1
}

/// Whether a block is copied in runs of columns. Their machine code is long, so there is none for processors without
/// SIMD, or for single-precision panels unless the block `is_plain`, which means that its entries are not transformed.
#[inline(always)]
pub(super) fn is_copied_by_runs<S: Simd, L, R>(block: &ArrayView2<'_, R>, is_plain: bool) -> bool {
    S::F64_LANES > 1 && has_contiguous_rows(block) && (is_plain || size_of::<L>() == size_of::<f64>())
}

#[inline(always)]
fn put<L: Lane, R: Lane, const WIDTH: usize, const N: usize>(
    row: &mut [L; WIDTH],
    lane: usize,
    values: [R; N],
) {
    let out = if N == WIDTH { &mut row[..N] } else { &mut row[lane..][..N] };
    for k in 0..N {
        out[k] = L::rounded(values[k].into());
    }
}
