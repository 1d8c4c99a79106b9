//! Operators whose structure gives fast products, and often a singular value decomposition.

#[cfg(feature = "fft")]
mod circulant;
mod columns;
#[cfg(feature = "fft")]
mod convolution;
#[cfg(feature = "fft")]
mod cosine;
mod entries;
mod factor_modes;
mod kronecker;
#[cfg(feature = "fft")]
mod margins;
#[cfg(feature = "fft")]
mod padding;
#[cfg(feature = "fft")]
mod slices;
mod stack;
mod typed;

pub(crate) use self::columns::SomeColumns;
#[cfg(feature = "fft")]
pub use self::convolution::Convolution;
pub(crate) use self::entries::operator_entries;
pub use self::kronecker::Kronecker;
#[cfg(feature = "fft")]
pub use self::padding::Edges;
pub(crate) use self::stack::TwoBlocks;
#[cfg(feature = "fft")]
pub(crate) use self::{convolution::RealConvolution, padding::quick_length};
