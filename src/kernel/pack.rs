//! Copies of a block in the order that the SIMD loops read it.

use ndarray::{ArrayView2, Axis};

/// A block laid out as panels: `WIDTH` columns each, stored row after row.
pub(super) struct Panels<'a, const WIDTH: usize> {
    rows: &'a mut [[f64; WIDTH]],
    depth: usize,
}

impl<'a, const WIDTH: usize> Panels<'a, WIDTH> {
    /// Room for `depth` rows of `columns` numbers. The padding holds stale values, which reach only
    /// lanes that nobody reads.
    #[inline(always)]
    pub(super) fn new(buffer: &'a mut Vec<f64>, depth: usize, columns: usize) -> Self {
        let room = super::simd::aligned(buffer, depth * columns.next_multiple_of(WIDTH));
        Self { rows: room.as_chunks_mut().0, depth }
    }

    #[inline(always)]
    pub(super) fn panel(&self, index: usize) -> &[[f64; WIDTH]] {
        &self.rows[index * self.depth..][..self.depth]
    }

    /// Writes `block`, after `transform`, from column `first` on.
    #[inline(always)]
    pub(super) fn fill(&mut self, first: usize, block: ArrayView2<'_, f64>, transform: Transform<'_>) {
        let by_rows = first.is_multiple_of(WIDTH) && block.ncols() > 1 && block.stride_of(Axis(1)) == 1;
        if by_rows {
            self.fill_rows(first / WIDTH, block, transform);
        } else {
            self.fill_columns(first, block, transform);
        }
    }

    #[inline(always)]
    fn fill_rows(&mut self, first_panel: usize, block: ArrayView2<'_, f64>, transform: Transform<'_>) {
        let whole = block.ncols() / WIDTH;
        let panels = &mut self.rows[first_panel * self.depth..];
        for i in 0..self.depth {
            let row = block.row(i).to_slice().expect("rows have unit stride");
            let (chunks, tail) = row.as_chunks::<WIDTH>();
            for (p, chunk) in chunks.iter().enumerate() {
                let mut values = *chunk;
                transform.apply_along_row(i, p * WIDTH, &mut values);
                panels[p * self.depth + i] = values;
            }
            // Short runs of a known length become single vector instructions.
            let (runs, rest) = tail.as_chunks::<4>();
            for (k, run) in runs.iter().enumerate() {
                let mut values = *run;
                transform.apply_along_row(i, whole * WIDTH + 4 * k, &mut values);
                panels[whole * self.depth + i][4 * k..][..4].copy_from_slice(&values);
            }
            for (j, &value) in (4 * runs.len()..).zip(rest) {
                let mut values = [value];
                transform.apply_along_row(i, whole * WIDTH + j, &mut values);
                panels[whole * self.depth + i][j] = values[0];
            }
        }
    }

    #[inline(always)]
    fn fill_columns(&mut self, first: usize, block: ArrayView2<'_, f64>, transform: Transform<'_>) {
        for j in 0..block.ncols() {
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

/// What happens to an entry on its way into a panel, in this order.
#[derive(Clone, Copy)]
pub(super) struct Transform<'a> {
    /// Two words to subtract from each column.
    pub(super) offsets: Option<&'a [Vec<f64>; 2]>,
    pub(super) column_scale: Option<&'a [f64]>,
    pub(super) row_scale: Option<&'a [f64]>,
}

impl Transform<'_> {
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
pub(super) struct Prefetcher {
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
    pub(super) fn new(block: Option<ArrayView2<'_, f64>>, steps: usize) -> Self {
        let (start, (runs, length), stride) = match block {
            Some(b) if b.is_standard_layout() => (b.as_ptr(), (1, b.len()), 0),
            Some(b) if b.strides()[1] == 1 => (b.as_ptr(), b.dim(), b.strides()[0]),
            Some(b) if b.strides()[0] == 1 => (b.as_ptr(), b.t().dim(), b.strides()[1]),
            _ => (std::ptr::null(), (0, 0), 0),
        };
        let run_bytes = length * size_of::<f64>();
        Self {
            run: start.cast(),
            run_stride: stride * size_of::<f64>() as isize,
            run_bytes,
            runs_left: runs,
            offset: 0,
            lines_per_step: (runs * run_bytes.div_ceil(LINE_BYTES)).div_ceil(steps.max(1)),
        }
    }

    #[inline(always)]
    pub(super) fn step(&mut self) {
        for _ in 0..self.lines_per_step {
            if self.runs_left == 0 {
                return;
            }
            prefetch(self.run.wrapping_add(self.offset));
            self.offset += LINE_BYTES;
            if self.offset >= self.run_bytes {
                self.offset = 0;
                self.run = self.run.wrapping_offset(self.run_stride);
                self.runs_left -= 1;
            }
        }
    }
}

#[inline(always)]
fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch never faults, whatever the address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
