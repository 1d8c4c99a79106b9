//! Factorisations of real `f64` matrices, from faer or LAPACK, and transforms from RustFFT.

mod almost_banded;
mod balance;
mod banded;
mod bidiagonal;
mod checked;
mod dense;
mod factors;
mod faer;
#[cfg(feature = "fft")]
mod fourier;
mod front;
mod householder;
mod interpolative;
#[cfg(feature = "lapack")]
mod lapack;
mod library;
mod multifrontal;
mod ops;
mod selected;
mod single;
mod sparse;
mod sparse_lu;
mod tall;

pub(crate) use self::almost_banded::AlmostBandedTriangle;
pub(crate) use self::balance::{balanced, strong_components};
pub(crate) use self::banded::BandedTriangle;
pub(crate) use self::checked::{project_on_singular_vectors, singular_values};
pub use self::dense::Backend;
pub(crate) use self::factors::{DiagonalFactor, Diagonalized, Inverse, Triangular};
#[cfg(feature = "fft")]
pub(crate) use self::fourier::{GridDct, GridFft};
pub(crate) use self::householder::absorb;
pub(crate) use self::interpolative::{Interpolative, Pivoting, RANK_THRESHOLD};
pub(crate) use self::library::EigenPairs;
pub(crate) use self::multifrontal::factor_by_fronts;
pub(crate) use self::ops::{
    Part, add_partial_product, add_product, inverse_upper, matmul, matmul_serial, pivot_order,
    pivoted_cholesky, solve_upper, solve_upper_transposed, stacked, upper_times_transposed,
};
pub(crate) use self::single::{SINGLE_ROWS, single_cholesky, single_gram};
pub(crate) use self::sparse::{SparseOrdering, dependent_unknowns, factor_sparse, factor_upper};
pub(crate) use self::sparse_lu::{factor_with_free_pivots, fills_at_most};
