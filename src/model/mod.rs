//! What the statistical models share: options, the linear predictor, its uncertainty, and summaries.

mod constant;
mod glm;
mod linear;
mod options;
mod ridge;
#[cfg(feature = "serde")]
mod saved;
mod smoothing;
mod student;
mod summary;
mod uncertainty;

pub use self::glm::{Family, Glm, GlmFit};
pub use self::ridge::{Ridge, RidgeFit};
pub use self::smoothing::{Smoother, SmootherFit, Spline, SplineFit};
pub use self::summary::Summary;
