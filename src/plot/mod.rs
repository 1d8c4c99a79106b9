//! Pictures of a path, and of the terms of a model.

mod chart;
mod path;
mod terms;
