//! Decompositions that serve every λ, and properties that follow from eigenvalues.

mod dual;
mod graded;
mod gsvd;
mod hadamard;
mod hermitian;
mod modal;
mod null_space;
mod pencil;
mod reduction;
mod root;
mod semidefinite;
mod singular;

pub(crate) use self::dual::DualModes;
pub(crate) use self::graded::GradedSvd;
pub(crate) use self::gsvd::{BACKWARD_ERROR, Gsvd, STATISTIC_TOLERANCE, active_span, filter, inaccurate};
pub use self::hadamard::WellPosedness;
pub use self::hermitian::{Definiteness, Spectrum};
pub(crate) use self::modal::{ModalInverse, ModalProblem};
pub(crate) use self::null_space::NullSpace;
pub(crate) use self::pencil::Pencil;
#[cfg(feature = "serde")]
pub(crate) use self::root::Basis;
pub(crate) use self::root::{Compressed, Root, RootKind, ZERO_TARGET_EXPONENT, norm_exponents};
pub(crate) use self::singular::spectral_radius;
