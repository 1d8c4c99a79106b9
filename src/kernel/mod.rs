//! The passes over the caller's data: SIMD, threads and extended precision.

mod centring;
mod csr;
mod digest;
mod dot;
mod gram;
mod matrix;
mod matvec;
mod pack;
mod product;
mod random;
mod reflect;
pub(crate) mod scaling;
mod simd;
mod small;
mod sparse;
mod substitute;
pub(crate) mod threads;
mod tile;
mod wide;

pub(crate) use csr::{Csr, Visit};
pub(crate) use digest::fingerprint;
pub(crate) use gram::{Stack, summation_depth};
pub(crate) use matrix::RealMatrix;
pub(crate) use matvec::Matvec;
pub(crate) use product::{BLOCK, Multiplier, Precision, Scaled};
pub(crate) use random::{random_columns, random_signs, random_vector};
pub(crate) use reflect::{NARROW, reflect_into};
pub(crate) use small::Small;
pub(crate) use substitute::substitute_twice;
pub(crate) use wide::Wide;

#[cfg(test)]
mod tests;
