//! The statistical models, and what they share: options, the linear predictor, its uncertainty, and summaries.

mod additive;
mod density;
mod distribution;
mod family;
mod glm;
mod grids;
mod likelihood;
mod linear;
mod multinomial;
mod options;
mod predictor;
mod retained;
mod ridge;
#[cfg(feature = "serde")]
mod saved;
mod smoothing;
mod standardizing;
mod student;
mod summary;
mod uncertainty;

pub use self::additive::{Additive, AdditiveFit};
pub use self::family::Family;
pub use self::glm::{Glm, GlmFit};
#[cfg(feature = "fft")]
pub use self::grids::Deconvolution;
pub use self::grids::{GridFit, GridSmoother};
pub use self::multinomial::{Multinomial, MultinomialFit};
pub use self::predictor::Predictor;
pub use self::ridge::{Ridge, RidgeFit};
pub use self::smoothing::{Smoother, SmootherFit, Spline, SplineFit};
pub use self::summary::Summary;
#[cfg(feature = "plot")]
pub(crate) use self::{
    additive::{By, CubicBasis, TermBasis},
    summary::Label,
};
