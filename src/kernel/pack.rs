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

    /// Writes `block`, scaled on either side, from column `first` on.
    #[inline(always)]
    pub(super) fn fill(
        &mut self,
        first: usize,
        block: ArrayView2<'_, f64>,
        row_scale: Option<&[f64]>,
        column_scale: Option<&[f64]>,
    ) {
        let by_rows = first.is_multiple_of(WIDTH) && block.ncols() > 1 && block.stride_of(Axis(1)) == 1;
        if by_rows {
            self.fill_rows(first / WIDTH, block, row_scale, column_scale);
        } else {
            self.fill_columns(first, block, row_scale, column_scale);
        }
    }

    #[inline(always)]
    fn fill_rows(
        &mut self,
        first_panel: usize,
        block: ArrayView2<'_, f64>,
        row_scale: Option<&[f64]>,
        column_scale: Option<&[f64]>,
    ) {
        let whole = block.ncols() / WIDTH;
        let panels = &mut self.rows[first_panel * self.depth..];
        for i in 0..self.depth {
            let row = block.row(i).to_slice().expect("rows have unit stride");
            let (chunks, tail) = row.as_chunks::<WIDTH>();
            let factor = row_scale.map_or(1.0, |scale| scale[i]);
            for (p, chunk) in chunks.iter().enumerate() {
                let mut values = *chunk;
                if let Some(scale) = column_scale {
                    let scale = &scale.as_chunks::<WIDTH>().0[p];
                    for j in 0..WIDTH {
                        values[j] *= scale[j];
                    }
                }
                if row_scale.is_some() {
                    for value in &mut values {
                        *value *= factor;
                    }
                }
                panels[p * self.depth + i] = values;
            }
            if !tail.is_empty() {
                let out = &mut panels[whole * self.depth + i];
                for (j, value) in tail.iter().enumerate() {
                    out[j] = value * column_scale.map_or(1.0, |s| s[whole * WIDTH + j]) * factor;
                }
            }
        }
    }

    #[inline(always)]
    fn fill_columns(
        &mut self,
        first: usize,
        block: ArrayView2<'_, f64>,
        row_scale: Option<&[f64]>,
        column_scale: Option<&[f64]>,
    ) {
        for j in 0..block.ncols() {
            let column = block.column(j);
            let (panel, lane) = ((first + j) / WIDTH, (first + j) % WIDTH);
            let out = &mut self.rows[panel * self.depth..][..self.depth];
            let factor = column_scale.map_or(1.0, |scale| scale[j]);
            match (column.as_slice(), row_scale) {
                (Some(values), None) => {
                    for (row, value) in out.iter_mut().zip(values) {
                        row[lane] = value * factor;
                    }
                }
                (Some(values), Some(scale)) => {
                    for ((row, value), scale) in out.iter_mut().zip(values).zip(scale) {
                        row[lane] = value * factor * scale;
                    }
                }
                (None, _) => {
                    for (i, row) in out.iter_mut().enumerate() {
                        row[lane] = column[i] * factor * row_scale.map_or(1.0, |scale| scale[i]);
                    }
                }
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
