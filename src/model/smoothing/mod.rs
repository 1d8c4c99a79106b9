//! Smoothing in linear time: the Whittaker–Eilers smoother, and the cubic smoothing spline.

#[cfg(feature = "serde")]
mod saved;
mod scaled;
mod smoother;
mod spline;

pub use self::smoother::{Smoother, SmootherFit};
pub use self::spline::{Spline, SplineFit};
