//! The softmax model: Newton's method on all classes at once, with each step by conjugate gradients.

mod columns;
mod fit;
mod hessian;
mod newton;
mod public;
#[cfg(feature = "serde")]
mod saved;
mod tuning;

pub use self::fit::MultinomialFit;
pub use self::public::Multinomial;
