//! The evaluator for a problem that is too large to decompose: its projection on its own solutions at a few λ.
//!
//! The projection for y gives the norms that a criterion needs. Traces come from the same for vectors of random
//! signs (Hutchinson 1990; Ubaru, Chen and Saad 2017).

mod nodes;
mod poles;
mod search;

pub(crate) use self::search::RationalKrylov;
