//! Models that take an array of one to three dimensions, and return one of its shape.

#[cfg(feature = "fft")]
mod blur;
mod data;
#[cfg(feature = "fft")]
mod deconvolution;
mod fit;
#[cfg(feature = "fft")]
mod scene;
mod smoother;

#[cfg(feature = "fft")]
pub use self::deconvolution::Deconvolution;
pub use self::fit::GridFit;
pub use self::smoother::GridSmoother;
