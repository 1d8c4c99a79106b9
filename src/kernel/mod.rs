//! The passes over the caller's data: SIMD, threads and extended precision.

mod banded;
mod blocks;
mod copy;
mod distances;
mod dot;
mod exp;
mod gram;
mod gram_pass;
mod in_place;
mod information;
mod lane;
mod long_rows;
mod matvec;
mod means;
mod normal_residual;
mod pack;
mod precision;
mod prefetch;
mod product;
mod projected;
mod reflect;
mod rows;
mod simd;
mod small;
mod small_factor;
mod smoothing;
mod sparse;
mod stacked;
#[cfg(test)]
mod tests;
mod tile;
mod tiling;
mod transform;
mod typed;

pub(crate) use pulp::Arch;

pub(crate) use self::banded::substitute_banded;
pub(crate) use self::distances::distances_to;
pub(crate) use self::exp::exp_of_nonpositive;
pub(crate) use self::gram::Gram;
pub(crate) use self::long_rows::LongRowPanel;
pub(crate) use self::matvec::Matvec;
pub(crate) use self::means::means_of;
pub(crate) use self::precision::{BLOCK, Precision};
pub(crate) use self::product::{Multiplier, ScaledMatrix};
pub(crate) use self::projected::{BoxStep, BoxSums, part_of, shortened};
pub(crate) use self::reflect::{NARROW, reflect_into};
pub(crate) use self::rows::add_row_products;
pub(crate) use self::small::{SmallRows, with_zeros};
pub(crate) use self::small_factor::SmallFactor;
pub(crate) use self::smoothing::Sequence;
pub(crate) use self::sparse::extended_dot;
pub(crate) use self::stacked::{StackedRows, summation_depth};
pub(crate) use self::typed::{from_real, typed_array, typed_number, typed_vector, with_axes};
