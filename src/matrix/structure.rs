//! What this crate's own operators, convolutions and Kronecker products, offer beyond their products.

use std::fmt::Debug;

use ndarray::Array2;

use super::exact::ExactEntries;
use super::grid::GridShape;
use super::product::Multiply;
use crate::error::Result;
use crate::numeric::TripleDouble;

/// Takes the factors [a, b] and x, and writes (a·AᵀA + b·I)·x.
pub(crate) type MultiplyTwice<'m> = dyn FnMut([f64; 2], &[f64], &mut [f64]) + Send + 'm;

/// Maps a vector on a whole grid to one that is zero outside the margins.
pub(crate) type MarginInverse = dyn Fn(&[f64]) -> Vec<f64> + Send + Sync;

/// An operator on real vectors, which works in double precision whatever the type of its entries.
pub(crate) trait Structure: Sync + Debug {
    /// Checks the entries that it is made of, as the argument `name`.
    fn check(&self, _name: &'static str) -> Result<()> {
        Ok(())
    }

    fn products(&self) -> Box<Multiply<'_>>;

    /// Returns whether it is a convolution. Its columns then have similar norms, and its products run none of
    /// the caller's code.
    fn is_convolution(&self) -> bool {
        false
    }

    /// Returns its entries in extended precision, or `None` if its products with unit vectors already give
    /// them exactly.
    fn exact_entries(&self) -> Option<Result<ExactEntries>> {
        None
    }

    /// Returns a fused product with AᵀA, if the operator has one.
    fn normal_product(&self) -> Option<Box<MultiplyTwice<'_>>> {
        None
    }

    fn modes(&self) -> Option<&dyn Modes> {
        None
    }

    /// Returns A·x, or Aᵀ·x if `is_adjoint`, with the error that [`Modes::roundoff`] gives for that many
    /// `words`. It is called only for a structure with exact modes.
    fn extended_product(&self, _is_adjoint: bool, _x: &[TripleDouble], _words: usize) -> Vec<TripleDouble> {
        unreachable!("a structure that has exact modes has this product")
    }
}

/// The left singular vectors U, or the right ones V.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SingularSide {
    Left,
    Right,
}

/// Identifies the V of a Fourier or cosine transform. Two operators have the same V if these values are
/// equal.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct GridBasis {
    pub is_cosine: bool,
    pub image: GridShape,
    /// The grid of the transform, which is larger than the image if that is padded.
    pub grid: GridShape,
}

/// A = U·diag(σ)·Vᵀ, where U and V have orthonormal columns and are never formed.
pub(crate) trait Modes: Send + Sync {
    /// Returns the values σ. They are not sorted, and may be negative.
    fn values(&self) -> &[f64];

    /// Returns whether the decomposition is exact. If it is not, V·diag(σ²)·Vᵀ only approximates AᵀA, and
    /// there is no U.
    fn is_exact(&self) -> bool;

    /// Returns the error of the decomposition relative to ‖A‖, or for 2 or 3 `words` that of an extended
    /// product.
    fn roundoff(&self, words: usize) -> f64;

    /// Returns Uᵀ·`vector` or Vᵀ·`vector`.
    fn analyse(&self, side: SingularSide, vector: &[f64]) -> Vec<f64>;

    /// Returns U·`coefficients` or V·`coefficients`.
    fn synthesise(&self, side: SingularSide, coefficients: &[f64]) -> Vec<f64>;

    /// Returns the diagonal of U·diag(`shares`)·Uᵀ.
    fn leverages(&self, shares: &[f64]) -> Vec<f64>;

    fn transform(&self) -> Option<GridBasis> {
        None
    }

    /// If V is a transform, evaluates `symbol` at each mode. Its argument is 4·sin²(ω/2) for the mode's
    /// frequency ω along each axis, which is the eigenvalue of the first-difference penalty apart from the
    /// boundary.
    fn differences(&self, _symbol: &dyn Fn([f64; 3]) -> f64) -> Option<Vec<f64>> {
        None
    }

    /// For a periodic convolution, returns an approximate inverse of U·diag(`shares`)·Uᵀ on the last `widths`
    /// slices along each axis.
    fn margin_inverse(&self, _shares: &[f64], _widths: GridShape) -> Option<Box<MarginInverse>> {
        None
    }

    /// Returns the entries of V in the rows `unknowns` and the columns `modes`, or `None` if V is a
    /// transform.
    fn right_entries(&self, _unknowns: &[usize], _modes: &[usize]) -> Option<Array2<f64>> {
        None
    }
}
