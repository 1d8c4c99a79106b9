//! What an iteration tells its caller on the way, and how the caller is called.

mod callback;
mod report;

pub(crate) use self::callback::{BorrowedCallback, Callback};
pub use self::report::Progress;
