//! A caller's callback, in a form that a solver can clone and share between threads.
//!
//! An `FnMut` runs one call at a time, but a lock around it can deadlock. A rayon worker that waits for
//! parallel work runs other jobs meanwhile, so another solve can start on the stack of a call, which then
//! cannot return until that solve does. Calls from a worker therefore run outside its pool. The caller's own
//! code can still make a call wait for such a solve. So a solve waits only for a limited time, and then queues
//! its report for the thread that holds the function.

use std::collections::VecDeque;
use std::fmt;
use std::ops::ControlFlow;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, ThreadId};
use std::time::Duration;

use super::report::Progress;
use crate::numeric::threads::{apart_from_pool, locked};

/// A call that has not returned in this time may be waiting for the solve that waits for it.
const PATIENCE: Duration = Duration::from_secs(10);
/// The most entries of x in the reports that wait for delivery, which take 128 MiB.
const MAX_BACKLOG: usize = 1 << 24;

type Shared<'a> = Arc<dyn Fn(&Progress<'_>) -> ControlFlow<()> + Send + Sync + 'a>;

#[derive(Clone)]
pub(crate) struct Callback<'a>(Shared<'a>);

impl<'a> Callback<'a> {
    /// For a function that may run on several threads at once.
    pub fn new(callback: impl Fn(&Progress<'_>) -> ControlFlow<()> + Send + Sync + 'a) -> Self {
        Self(Arc::new(callback))
    }

    /// For a function that must run one call at a time.
    pub fn in_turns(callback: impl FnMut(&Progress<'_>) -> ControlFlow<()> + Send + 'a) -> Self {
        let state = TurnState {
            idle: Some(Box::new(callback)),
            caller: None,
            calls: 0,
            is_overdue: false,
            backlog: VecDeque::new(),
        };
        let turns = Turns { state: Mutex::new(state), returned: Condvar::new() };
        Self::new(move |progress| apart_from_pool(|| turns.call(progress)))
    }

    pub fn call(&self, progress: &Progress<'_>) -> ControlFlow<()> {
        self.0(progress)
    }

    pub fn stops(&self, progress: &Progress<'_>) -> bool {
        self.0(progress).is_break()
    }
}

// A call that panics hands the function back, so a callback stays usable.
impl UnwindSafe for Callback<'_> {}
impl RefUnwindSafe for Callback<'_> {}

impl fmt::Debug for Callback<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Callback")
    }
}

/// The callback of a problem. A closure of its own would give the problem a destructor, and its borrows would last longer.
#[derive(Clone, Copy)]
pub(crate) struct BorrowedCallback<'a>(pub &'a (dyn Fn(&Progress<'_>) -> ControlFlow<()> + Sync));

impl fmt::Debug for BorrowedCallback<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Callback")
    }
}

type Exclusive<'a> = Box<dyn FnMut(&Progress<'_>) -> ControlFlow<()> + Send + 'a>;

struct Turns<'a> {
    state: Mutex<TurnState<'a>>,
    returned: Condvar,
}

struct TurnState<'a> {
    /// The function, unless `caller` has taken it.
    idle: Option<Exclusive<'a>>,
    caller: Option<ThreadId>,
    /// The calls that have returned.
    calls: u64,
    /// Whether a solve has given up waiting for the present call.
    is_overdue: bool,
    /// The reports of such solves, each with a copy of its x.
    backlog: VecDeque<(Progress<'static>, Vec<f64>)>,
}

impl<'a> Turns<'a> {
    fn call(&self, progress: &Progress<'_>) -> ControlFlow<()> {
        let Some(function) = self.take_or_leave(progress) else { return ControlFlow::Continue(()) };
        let mut turn = Turn { turns: self, function: Some(function) };
        let mut verdict = None;
        let mut late: Option<(Progress<'_>, Vec<f64>)> = None;
        while let Some(function) = &mut turn.function {
            let report = late.as_ref().map(|(report, x)| Progress { x, ..*report });
            // Only the first result counts. A late report is for a step that its solve has already passed.
            verdict.get_or_insert(function(report.as_ref().unwrap_or(progress)));
            let mut state = locked(&self.state);
            state.calls += 1;
            state.is_overdue = false;
            late = state.backlog.pop_front();
            if late.is_none() {
                state.idle = turn.function.take();
            }
        }
        verdict.unwrap_or(ControlFlow::Continue(()))
    }

    /// Takes the function, or else leaves `progress` in the backlog.
    fn take_or_leave(&self, progress: &Progress<'_>) -> Option<Exclusive<'a>> {
        let this_thread = Some(thread::current().id());
        let mut state = locked(&self.state);
        while state.idle.is_none() {
            if state.is_overdue || state.caller == this_thread {
                if (state.backlog.len() + 1) * progress.x.len() <= MAX_BACKLOG {
                    state.backlog.push_back((Progress { x: &[], ..*progress }, progress.x.to_vec()));
                }
                return None;
            }
            let calls = state.calls;
            let (woken, wait) = self
                .returned
                .wait_timeout_while(state, PATIENCE, |state| state.idle.is_none() && state.calls == calls)
                .unwrap_or_else(PoisonError::into_inner);
            state = woken;
            state.is_overdue |= wait.timed_out();
        }
        state.caller = this_thread;
        state.idle.take()
    }
}

/// Holds the function during a call. When dropped it wakes the waiting solves, and returns the function if that
/// has panicked.
struct Turn<'t, 'a> {
    turns: &'t Turns<'a>,
    function: Option<Exclusive<'a>>,
}

impl Drop for Turn<'_, '_> {
    fn drop(&mut self) {
        if self.function.is_some() {
            let mut state = locked(&self.turns.state);
            state.idle = self.function.take();
            state.is_overdue = false;
        }
        self.turns.returned.notify_all();
    }
}
