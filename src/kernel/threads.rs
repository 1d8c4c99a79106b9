//! Work split over the caller's rayon pool, in a way that depends only on the thread count.

use std::ops::Range;

/// Multiply-adds below which a thread costs more to wake than it saves.
const WORK_PER_THREAD: f64 = 1e6;

/// How many threads are worth using for `work` multiply-adds.
pub(crate) fn count(work: f64) -> usize {
    let wanted = (work / WORK_PER_THREAD) as usize;
    #[cfg(feature = "rayon")]
    if wanted > 1 {
        return wanted.min(rayon::current_num_threads());
    }
    wanted.clamp(1, 1)
}

/// Cuts `0..len` into at most `threads` runs that start on multiples of `unit`.
pub(crate) fn split(len: usize, unit: usize, threads: usize) -> Vec<Range<usize>> {
    let step = len.div_ceil(unit).div_ceil(threads).max(1) * unit;
    blocks(0..len, step).collect()
}

/// Consecutive runs of `step` indices; the last may be shorter.
pub(crate) fn blocks(range: Range<usize>, step: usize) -> impl Iterator<Item = Range<usize>> {
    let end = range.end;
    range.step_by(step).map(move |start| start..end.min(start + step))
}

/// Runs `job` on each part, side by side, and returns the results in order.
pub(crate) fn map<P: Send, R: Send>(parts: Vec<P>, job: impl Fn(P) -> R + Sync) -> Vec<R> {
    #[cfg(feature = "rayon")]
    if parts.len() > 1 {
        use rayon::prelude::*;
        return parts.into_par_iter().map(&job).collect();
    }
    parts.into_iter().map(job).collect()
}
