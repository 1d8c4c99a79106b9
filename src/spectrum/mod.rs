//! Decompositions, and facts about a matrix.

mod graded;
mod hadamard;
mod hermitian;
mod kernel_modes;
mod modes;
mod pencil;
mod reduction;
mod singular;
mod unseen;

pub use self::hadamard::WellPosedness;
pub use self::hermitian::{Definiteness, Spectrum};
pub(crate) use self::modes::{BACKWARD_ERROR, Modes, STATISTIC_TOLERANCE, filter, inaccurate};
pub(crate) use self::pencil::Pencil;
pub(crate) use self::singular::spectral_radius;
pub(crate) use self::unseen::Unseen;
