//! The passes over the caller's data: SIMD, threads and extended precision.

mod centring;
mod digest;
mod dot;
mod gram;
mod matrix;
mod pack;
mod product;
pub(crate) mod scaling;
mod simd;
pub(crate) mod threads;
mod tile;
mod wide;

pub(crate) use digest::fingerprint;
pub(crate) use gram::{Stack, summation_depth};
pub(crate) use matrix::RealMatrix;
pub(crate) use product::{BLOCK, Multiplier, Precision, Scaled};
pub(crate) use wide::Wide;

#[cfg(test)]
mod tests;
