//! Requests for cache lines ahead of their use.

use crate::prelude::*;

/// Prefetches the cache lines of the next block a few at a time, while the current block is multiplied.
pub(crate) struct Prefetcher {
    run: *const u8,
    run_stride: isize,
    run_bytes: usize,
    runs_left: usize,
    offset: usize,
    lines_per_step: usize,
}

pub(super) const LINE_BYTES: usize = 64;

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
        Self::of_runs(start, runs, length, stride, steps)
    }

    /// As [`new`](Self::new), for contiguous `values`.
    #[inline(always)]
    pub fn along<R>(values: &[R], steps: usize) -> Self {
        Self::of_runs(values.as_ptr(), 1, values.len(), 0, steps)
    }

    /// Prefetches `runs` of `length` contiguous entries, which begin `stride` entries apart.
    #[inline(always)]
    fn of_runs<R>(start: *const R, runs: usize, length: usize, stride: isize, steps: usize) -> Self {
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

    /// Prefetches the share of one tile, whose loop has `turns` iterations, a power of two. A burst of
    /// requests stalls, so for a contiguous block the tile's own loop makes them, through the returned
    /// `Lookahead`.
    #[inline(always)]
    pub fn step(&mut self, turns: usize) -> Lookahead {
        let stride = (self.lines_per_step * LINE_BYTES + turns - 1) >> turns.ilog2();
        if self.run_stride == 0 && self.runs_left == 1 && stride <= LINE_BYTES {
            let next = self.run.wrapping_add(self.offset);
            self.offset += stride * turns;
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

/// The address that a tile prefetches in the next iteration of its loop, and the step for each iteration.
#[derive(Clone, Copy)]
pub(crate) struct Lookahead {
    next: *const u8,
    stride: usize,
}

impl Lookahead {
    /// Prefetches one cache line of `value` in each iteration.
    #[inline(always)]
    pub fn over<T>(value: &T) -> Self {
        Self { next: std::ptr::from_ref(value).cast(), stride: LINE_BYTES }
    }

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
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
