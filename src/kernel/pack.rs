//! Copies of a block in the order that the SIMD loops read it.

use num_complex::Complex;
use pulp::Simd;
use pulp::bytemuck::cast_slice;

use crate::prelude::*;

/// Products of smaller entries come near the subnormal numbers, which are slow.
const TINY: f64 = 1e-140;

/// A block laid out as panels: `WIDTH` columns each, stored row after row.
pub(crate) struct Panels<'a, const WIDTH: usize> {
    rows: &'a mut [[f64; WIDTH]],
    depth: usize,
}

impl<'a, const WIDTH: usize> Panels<'a, WIDTH> {
    /// Room for `depth` rows of `columns` numbers. The padding holds stale values, which reach only
    /// lanes that nobody reads.
    #[inline(always)]
    pub fn new(buffer: &'a mut Vec<f64>, depth: usize, columns: usize) -> Self {
        let room = super::simd::aligned(buffer, depth * columns.next_multiple_of(WIDTH));
        Self { rows: room.as_chunks_mut().0, depth }
    }

    #[inline(always)]
    pub fn panel(&self, index: usize) -> &[[f64; WIDTH]] {
        &self.rows[index * self.depth..][..self.depth]
    }

    /// Zeroes the entries whose products would be subnormal, and so very slow.
    #[inline(always)]
    pub fn drop_tiny(&mut self) {
        for value in self.rows.as_flattened_mut() {
            *value = if value.abs() < TINY { 0.0 } else { *value };
        }
    }

    /// Writes `block`, after `transform`, from column `first` on.
    #[inline(always)]
    pub fn fill<S: Simd>(
        &mut self,
        simd: S,
        first: usize,
        block: ArrayView2<'_, f64>,
        transform: EntryTransform<'_>,
    ) {
        if first.is_multiple_of(WIDTH) && has_contiguous_rows(&block) {
            self.fill_by_rows(first / WIDTH, block, transform);
        } else {
            self.fill_columns(simd, first, block, transform);
        }
    }

    /// The same for a block that [`has_contiguous_rows`], in either precision.
    #[inline(always)]
    pub fn fill_by_rows<R: Copy + Into<f64>>(
        &mut self,
        first_panel: usize,
        block: ArrayView2<'_, R>,
        transform: EntryTransform<'_>,
    ) {
        match transform {
            // A copy of the loop in which the compiler knows that there is nothing to do.
            EntryTransform { offsets: None, column_scale: None, row_scale: None } => {
                self.fill_rows(first_panel, block, EntryTransform::NONE)
            }
            _ => self.fill_rows(first_panel, block, transform),
        }
    }

    /// Writes the real parts of `block` from panel 0 on, and `sign` times the imaginary ones from panel `second` on.
    #[inline(always)]
    pub fn fill_parts<R: Copy + Into<f64>>(
        &mut self,
        second: usize,
        block: ArrayView2<'_, Complex<R>>,
        sign: f64,
        transform: EntryTransform<'_>,
    ) {
        let (real, imaginary) = self.rows.split_at_mut(second * self.depth);
        let mut put = |i: usize, j: usize, z: &Complex<R>| {
            let mut parts = [[z.re.into()], [sign * z.im.into()]];
            parts.iter_mut().for_each(|part| transform.apply_along_row(i, j, part));
            let (row, lane) = (j / WIDTH * self.depth + i, j % WIDTH);
            (real[row][lane], imaginary[row][lane]) = (parts[0][0], parts[1][0]);
        };
        let grouped =
            if WIDTH.is_multiple_of(4) && has_contiguous_rows(&block) { block.ncols() / 4 * 4 } else { 0 };
        for j in grouped..block.ncols() {
            block.column(j).iter().enumerate().for_each(|(i, z)| put(i, j, z));
        }
        for i in (0..self.depth).filter(|_| grouped > 0) {
            let row = block.row(i).to_slice().expect("rows have unit stride");
            for (k, run) in row.as_chunks::<4>().0.iter().enumerate() {
                let (mut re, mut im) = ([0.0; 4], [0.0; 4]);
                for lane in 0..4 {
                    (re[lane], im[lane]) = (run[lane].re.into(), sign * run[lane].im.into());
                }
                transform.apply_along_row(i, 4 * k, &mut re);
                transform.apply_along_row(i, 4 * k, &mut im);
                let (row, lane) = (4 * k / WIDTH * self.depth + i, 4 * k % WIDTH);
                real[row][lane..][..4].copy_from_slice(&re);
                imaginary[row][lane..][..4].copy_from_slice(&im);
            }
        }
    }

    /// Makes the last third of the panels the sum of the other two.
    #[inline(always)]
    pub fn add_thirds(&mut self) {
        let all = self.rows.as_flattened_mut();
        let (parts, sums) = all.split_at_mut(all.len() / 3 * 2);
        let (first, second) = parts.split_at(sums.len());
        for ((sum, first), second) in sums.iter_mut().zip(first).zip(second) {
            *sum = first + second;
        }
    }

    #[inline(always)]
    fn fill_rows<R: Copy + Into<f64>>(
        &mut self,
        first_panel: usize,
        block: ArrayView2<'_, R>,
        transform: EntryTransform<'_>,
    ) {
        let whole = block.ncols() / WIDTH;
        let panels = &mut self.rows[first_panel * self.depth..];
        for i in 0..self.depth {
            let row = block.row(i).to_slice().expect("rows have unit stride");
            let (chunks, tail) = row.as_chunks::<WIDTH>();
            for (p, chunk) in chunks.iter().enumerate() {
                let mut values = widened(chunk);
                transform.apply_along_row(i, p * WIDTH, &mut values);
                panels[p * self.depth + i] = values;
            }
            // Short runs of a known length become single vector instructions.
            let (runs, rest) = tail.as_chunks::<4>();
            for (k, run) in runs.iter().enumerate() {
                let mut values = widened(run);
                transform.apply_along_row(i, whole * WIDTH + 4 * k, &mut values);
                panels[whole * self.depth + i][4 * k..][..4].copy_from_slice(&values);
            }
            for (j, &value) in (4 * runs.len()..).zip(rest) {
                let mut values = [value.into()];
                transform.apply_along_row(i, whole * WIDTH + j, &mut values);
                panels[whole * self.depth + i][j] = values[0];
            }
        }
    }

    /// Four contiguous columns from `j` on, which are transposed in registers.
    #[inline(always)]
    fn fill_four_columns<S: Simd>(
        &mut self,
        simd: S,
        first: usize,
        block: ArrayView2<'_, f64>,
        j: usize,
        transform: EntryTransform<'_>,
    ) {
        // Interleaving may permute the rows, so their numbers go through it too.
        let numbers = [S::as_simd_f64s(&[0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]).0[0]; 4];
        let numbers = simd.interleave_shfl_f64s(numbers);
        let mut places = [0; 8];
        for (place, numbers) in places.iter_mut().zip(cast_slice::<_, [f64; 4]>(&numbers)) {
            *place = numbers[0] as usize % S::F64_LANES;
        }
        let (mut columns, mut constants) = ([&[][..]; 4], [[simd.splat_f64s(0.0); 3]; 4]);
        for k in 0..4 {
            columns[k] = S::as_simd_f64s(block.column(j + k).to_slice().expect("columns have unit stride")).0;
            let [high, low] = transform.offsets.map_or([0.0; 2], |[high, low]| [high[j + k], low[j + k]]);
            let factor = transform.column_scale.map_or(1.0, |scale| scale[j + k]);
            constants[k] = [simd.splat_f64s(high), simd.splat_f64s(low), simd.splat_f64s(factor)];
        }
        let (panel, lane) = ((first + j) / WIDTH, (first + j) % WIDTH);
        let (out, one) = (&mut self.rows[panel * self.depth..][..self.depth], simd.splat_f64s(1.0));
        for (i, rows) in out.chunks_exact_mut(S::F64_LANES).enumerate() {
            let scale = transform.row_scale.map_or(one, |scale| S::as_simd_f64s(scale).0[i]);
            let mut values = [one; 4];
            for (k, [high, low, factor]) in constants.into_iter().enumerate() {
                let centred = simd.sub_f64s(simd.sub_f64s(columns[k][i], high), low);
                values[k] = simd.mul_f64s(simd.mul_f64s(centred, factor), scale);
            }
            let values = simd.interleave_shfl_f64s(values);
            for (&place, values) in places.iter().zip(cast_slice::<_, [f64; 4]>(&values)) {
                rows[place][lane..][..4].copy_from_slice(values);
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
            let (panel, lane) = ((first + j) / WIDTH, (first + j) % WIDTH);
            let out = &mut self.rows[panel * self.depth..][..self.depth];
            let factor = transform.column_scale.map_or(1.0, |scale| scale[j]);
            let [high, low] = transform.offsets.map_or([0.0; 2], |[high, low]| [high[j], low[j]]);
            match (column.as_slice(), transform.row_scale) {
                (Some(values), None) if transform.offsets.is_none() => {
                    for (row, value) in out.iter_mut().zip(values) {
                        row[lane] = value * factor;
                    }
                }
                (Some(values), Some(scale)) => {
                    for ((row, value), scale) in out.iter_mut().zip(values).zip(scale) {
                        row[lane] = (value - high - low) * factor * scale;
                    }
                }
                (_, scale) => {
                    for (i, row) in out.iter_mut().enumerate() {
                        row[lane] = (column[i] - high - low) * factor * scale.map_or(1.0, |scale| scale[i]);
                    }
                }
            }
        }
    }
}

#[inline(always)]
pub(crate) fn has_contiguous_rows<R>(block: &ArrayView2<'_, R>) -> bool {
    block.ncols() > 1 && block.stride_of(Axis(1)) == 1
}

#[inline(always)]
fn widened<R: Copy + Into<f64>, const N: usize>(values: &[R; N]) -> [f64; N] {
    let mut wide = [0.0; N];
    for j in 0..N {
        wide[j] = values[j].into();
    }
    wide
}

/// What happens to an entry on its way into a panel, in this order.
#[derive(Clone, Copy)]
pub(crate) struct EntryTransform<'a> {
    /// Two words to subtract from each column.
    pub offsets: Option<&'a [Vec<f64>; 2]>,
    pub column_scale: Option<&'a [f64]>,
    pub row_scale: Option<&'a [f64]>,
}

impl EntryTransform<'_> {
    const NONE: Self = Self { offsets: None, column_scale: None, row_scale: None };

    #[inline(always)]
    fn apply_along_row<const N: usize>(&self, row: usize, first: usize, values: &mut [f64; N]) {
        if let Some([high, low]) = self.offsets {
            let (high, low) = (&high[first..][..N], &low[first..][..N]);
            for j in 0..N {
                values[j] = values[j] - high[j] - low[j];
            }
        }
        if let Some(scale) = self.column_scale {
            let scale = &scale[first..][..N];
            for j in 0..N {
                values[j] *= scale[j];
            }
        }
        if let Some(scale) = self.row_scale {
            let factor = scale[row];
            for value in values {
                *value *= factor;
            }
        }
    }
}

/// Asks for the next block's cache lines a few at a time, while this block is being multiplied.
pub(crate) struct Prefetcher {
    run: *const u8,
    run_stride: isize,
    run_bytes: usize,
    runs_left: usize,
    offset: usize,
    lines_per_step: usize,
}

const LINE_BYTES: usize = 64;

impl Prefetcher {
    /// Spreads the lines of `block` over `steps` calls of [`Self::step`].
    #[inline(always)]
    pub fn new<R>(block: Option<ArrayView2<'_, R>>, steps: usize) -> Self {
        let (start, (runs, length), stride) = match block {
            Some(b) if b.is_standard_layout() => (b.as_ptr(), (1, b.len()), 0),
            Some(b) if b.strides()[1] == 1 => (b.as_ptr(), b.dim(), b.strides()[0]),
            Some(b) if b.strides()[0] == 1 => (b.as_ptr(), b.t().dim(), b.strides()[1]),
            _ => (std::ptr::null(), (0, 0), 0),
        };
        let run_bytes = length * size_of::<R>();
        Self {
            run: start.cast(),
            run_stride: stride * size_of::<R>() as isize,
            run_bytes,
            runs_left: runs,
            offset: 0,
            lines_per_step: (runs * run_bytes.div_ceil(LINE_BYTES)).div_ceil(steps.max(1)),
        }
    }

    /// For a tile of `depth` rows. A burst of requests stalls, so a contiguous block is left to the tile's own loop.
    #[inline(always)]
    pub fn step(&mut self, depth: usize) -> Lookahead {
        let stride = (self.lines_per_step * LINE_BYTES).div_ceil(depth);
        if self.run_stride == 0 && self.runs_left == 1 && stride <= LINE_BYTES {
            let next = self.run.wrapping_add(self.offset);
            self.offset += stride * depth;
            return Lookahead { next, stride };
        }
        let mut bytes = self.lines_per_step * LINE_BYTES;
        while bytes > 0 && self.runs_left > 0 {
            let end = self.run_bytes.next_multiple_of(LINE_BYTES).min(self.offset + bytes);
            for offset in (self.offset..end).step_by(LINE_BYTES) {
                prefetch(self.run.wrapping_add(offset));
            }
            (bytes, self.offset) = (bytes - (end - self.offset), end);
            if self.offset >= self.run_bytes {
                self.offset = 0;
                self.run = self.run.wrapping_offset(self.run_stride);
                self.runs_left -= 1;
            }
        }
        Lookahead { next: std::ptr::from_ref(self).cast(), stride: 0 }
    }
}

/// The address that a tile asks for at its next row, and how far it moves with each.
#[derive(Clone, Copy)]
pub(crate) struct Lookahead {
    next: *const u8,
    stride: usize,
}

impl Lookahead {
    #[inline(always)]
    pub fn advance(&mut self) {
        prefetch(self.next);
        self.next = self.next.wrapping_add(self.stride);
    }
}

#[inline(always)]
pub(crate) fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch never faults, whatever the address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
