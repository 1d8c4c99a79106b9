//! The progress reports of an iteration, and the callbacks that receive them.

mod callback;
mod report;

pub(crate) use self::callback::{BorrowedCallback, Callback};
pub use self::report::Progress;
