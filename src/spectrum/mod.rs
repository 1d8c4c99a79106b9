//! Decompositions, and facts about a matrix.

mod hadamard;
mod hermitian;
mod modes;
mod pencil;
mod singular;

pub use self::hadamard::WellPosedness;
pub use self::hermitian::{Definiteness, Spectrum};
pub(crate) use self::modes::{Modes, filter};
pub(crate) use self::pencil::Pencil;
pub(crate) use self::singular::spectral_radius;
