//! The softmax model: Newton's method on all classes at once.

mod columns;
mod fit;
mod hessian;
mod iteration;
mod loss;
mod newton;
mod pairs;
mod penalty;
mod public;
#[cfg(feature = "serde")]
mod saved;
mod step;
mod tuning;

pub use self::fit::MultinomialFit;
pub use self::public::Multinomial;
