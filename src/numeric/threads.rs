//! Work split over the caller's rayon pool, in a way that depends only on the thread count.
//!
//! No lock is held across threaded work or a caller's code: a worker that waits there runs other jobs, and one of those
//! may ask for the same lock. Shared state is taken out of its lock, used, and put back.

use std::convert::Infallible;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

#[cfg(feature = "rayon")]
use rayon::prelude::*;

use crate::error::Result;

/// The number of multiply-adds below which a thread costs more to wake than it saves.
const WORK_PER_THREAD: f64 = 1e6;

/// The cost of reading an entry from memory, in multiply-adds of a matrix product.
pub(crate) const ENTRY_COST: f64 = 16.0;

/// A job of many parts is handed out in this many pieces, so that the threads seldom contend for the counter.
#[cfg(feature = "rayon")]
const PIECES: usize = 64;

/// Returns the number of threads that are worth using for `work` multiply-adds.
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

/// Returns consecutive runs of `step` indices, of which the last may be shorter.
pub(crate) fn blocks(range: Range<usize>, step: usize) -> impl Iterator<Item = Range<usize>> {
    let end = range.end;
    range.step_by(step).map(move |start| start..end.min(start + step))
}

/// Runs `job` on each part in parallel, and returns the results in order.
pub(crate) fn map<P: Send, R: Send>(parts: Vec<P>, job: impl Fn(P) -> R + Sync) -> Vec<R> {
    map_erased(parts, &job)
}

// Jobs reach rayon as trait objects, since its generic code would otherwise be compiled for each of over a
// hundred closures.
fn map_erased<P: Send, R: Send>(mut parts: Vec<P>, job: &(dyn Fn(P) -> R + Sync)) -> Vec<R> {
    let mut results = Vec::with_capacity(parts.len());
    if parts.len() <= 1 || !cfg!(feature = "rayon") {
        for part in parts {
            results.push(job(part));
        }
        return results;
    }
    let mut slots = Vec::with_capacity(parts.len());
    while let Some(part) = parts.pop() {
        slots.push(Mutex::new((Some(part), None)));
    }
    for_each_index(slots.len(), &|k| {
        let slot = &slots[slots.len() - 1 - k];
        let part = locked(slot).0.take();
        let result = part.map(job);
        locked(slot).1 = result;
    });
    while let Some(slot) = slots.pop() {
        results.push(slot.into_inner().unwrap_or_else(PoisonError::into_inner).1.expect("each job has run"));
    }
    results
}

/// Each free thread takes the next indices. Rayon's own halving would leave a slow thread with a long share.
#[cfg(feature = "rayon")]
fn for_each_index(count: usize, job: &(dyn Fn(usize) + Sync)) {
    use std::sync::atomic::{AtomicUsize, Ordering};

    let next = AtomicUsize::new(0);
    let step = count.div_ceil(PIECES);
    (0..count.min(rayon::current_num_threads())).into_par_iter().with_max_len(1).for_each(|_| {
        let starts = std::iter::repeat_with(|| next.fetch_add(step, Ordering::Relaxed));
        for start in starts.take_while(|&start| start < count) {
            (start..count.min(start + step)).for_each(job);
        }
    });
}

#[cfg(not(feature = "rayon"))]
fn for_each_index(count: usize, job: &(dyn Fn(usize) + Sync)) {
    (0..count).for_each(job);
}

/// Runs `job` on each chunk of `values` and its index, in parallel. On a thread of the pool it allocates
/// nothing.
pub(crate) fn for_each_chunk(values: &mut [f64], step: usize, job: impl Fn(usize, &mut [f64]) + Sync) {
    for_each_chunk_erased(values, step, &job);
}

fn for_each_chunk_erased(values: &mut [f64], step: usize, job: &(dyn Fn(usize, &mut [f64]) + Sync)) {
    let job = |(k, chunk)| job(k, chunk);
    #[cfg(feature = "rayon")]
    if values.len() > step {
        return values.par_chunks_mut(step).enumerate().for_each(job);
    }
    values.chunks_mut(step).enumerate().for_each(job);
}

type PairJob<'j> = &'j (dyn Fn(usize, &mut [f64], &mut [f64]) + Sync);

/// As [`for_each_chunk`], for two slices that each have their own step.
pub(crate) fn for_each_pair(
    left: &mut [f64],
    left_step: usize,
    right: &mut [f64],
    right_step: usize,
    job: PairJob<'_>,
) {
    let job = |(k, (left, right))| job(k, left, right);
    #[cfg(feature = "rayon")]
    if left.len() > left_step {
        return left
            .par_chunks_mut(left_step)
            .zip(right.par_chunks_mut(right_step))
            .enumerate()
            .for_each(job);
    }
    left.chunks_mut(left_step).zip(right.chunks_mut(right_step)).enumerate().for_each(job);
}

/// Runs both jobs, in parallel if each takes enough `work`.
#[cfg_attr(not(feature = "rayon"), expect(unused_variables))]
pub(crate) fn join<A: Send, B: Send>(
    work: f64,
    first: impl FnOnce() -> A + Send,
    second: impl FnOnce() -> B + Send,
) -> (A, B) {
    #[cfg(feature = "rayon")]
    if count(work) > 1 {
        return rayon::join(first, second);
    }
    (first(), second())
}

/// Runs `job` on a thread of the pool, from where work is shared far more cheaply than from outside.
pub(crate) fn in_pool<R: Send>(job: impl FnOnce() -> R + Send) -> R {
    fn run(job: &mut (dyn FnMut() + Send)) {
        #[cfg(feature = "rayon")]
        rayon::scope(|_| job());
        #[cfg(not(feature = "rayon"))]
        job();
    }
    let mut job = Some(job);
    let mut result = None;
    run(&mut || result = job.take().map(|job| job()));
    result.expect("the job has run")
}

pub(crate) fn is_in_pool() -> bool {
    #[cfg(feature = "rayon")]
    return rayon::current_thread_index().is_some();
    #[cfg(not(feature = "rayon"))]
    false
}

/// As `OnceLock::get_or_init`, but runs `make` outside the lock. A rayon worker that waits inside `make`
/// could steal a job that needs the same cell.
pub(crate) fn cached<T>(cell: &OnceLock<T>, make: impl FnOnce() -> T) -> &T {
    let Ok(value) = try_cached(cell, || Ok::<_, Infallible>(make()));
    value
}

pub(crate) fn try_cached<T, E>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T, E>) -> Result<&T, E> {
    cell.get().map_or_else(|| make().map(|value| cell.get_or_init(|| value)), Ok)
}

/// Runs `job` so that no job of the current rayon pool can be stolen beneath it, or beneath its parallel work. A worker
/// hands it to a pool of one thread, and waits on a channel, since a worker that waits for a pool steals too.
pub(crate) fn apart_from_pool<R: Send>(job: impl Fn() -> R + Sync) -> R {
    #[cfg(feature = "rayon")]
    if is_in_pool() && rayon::current_num_threads() > 1 {
        use std::sync::mpsc::{RecvTimeoutError, sync_channel};
        use std::time::Duration;

        /// A job that takes longer than this may have sent work back to this pool, so the worker then resumes
        /// stealing.
        const IDLE_WAIT: Duration = Duration::from_secs(1);
        thread_local! {
            static HELPER: Option<rayon::ThreadPool> = rayon::ThreadPoolBuilder::new().num_threads(1).build().ok();
        }
        let job = &job;
        let hand_over = |helper: &rayon::ThreadPool| {
            helper.in_place_scope(|scope| {
                let (sender, receiver) = sync_channel(1);
                scope.spawn(move |_| drop(sender.send(job())));
                let mut wait = IDLE_WAIT;
                loop {
                    match receiver.recv_timeout(wait) {
                        Err(RecvTimeoutError::Timeout) => _ = rayon::yield_now(),
                        // If the job has panicked, the scope passes that on.
                        outcome => return outcome.ok(),
                    }
                    wait = Duration::from_millis(1);
                }
            })
        };
        if let Some(result) = HELPER.with(|helper| helper.as_ref().and_then(hand_over)) {
            return result;
        }
    }
    job()
}

/// Locks `mutex` and ignores poisoning. No lock is held across work, so a panic cannot leave the value
/// inconsistent.
pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Workspaces that are not in use. A thread that finds none makes its own.
#[derive(Debug)]
pub(crate) struct Workspaces<T>(Mutex<Vec<T>>);

impl<T> Default for Workspaces<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Workspaces<T> {
    pub fn of(first: T) -> Self {
        Self(Mutex::new(vec![first]))
    }

    pub fn take(&self) -> Option<T> {
        locked(&self.0).pop()
    }

    pub fn put(&self, workspace: T) {
        locked(&self.0).push(workspace);
    }

    /// Runs `job` on a free workspace, or on one from `make`.
    pub fn with<R>(&self, make: impl FnOnce() -> T, job: impl FnOnce(&mut T) -> R) -> R {
        let mut workspace = self.take().unwrap_or_else(make);
        let result = job(&mut workspace);
        self.put(workspace);
        result
    }
}
