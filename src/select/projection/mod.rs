//! The evaluator for a problem that is too large to decompose. The problem is projected on the span of its solutions at
//! a few λ, which are called poles.
//!
//! The projection for y gives the norms that a criterion needs. Traces come from the projections for vectors of random
//! signs, which are called probes (Hutchinson 1990; Ubaru, Chen and Saad 2017).

mod nodes;
mod poles;
mod search;

pub(crate) use self::search::RationalKrylov;
