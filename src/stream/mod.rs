//! Least squares over rows that come in batches.

mod accumulator;
mod part;
mod rows;
#[cfg(feature = "serde")]
mod saved;
mod solve;

pub use self::accumulator::Accumulator;
