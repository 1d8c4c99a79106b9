//! Pictures of a path.

mod chart;
mod path;
