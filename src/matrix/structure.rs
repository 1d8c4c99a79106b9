//! What an operator of our own offers beyond its products: a convolution, or a Kronecker product.

use std::fmt::Debug;

use ndarray::Array2;

use super::exact::ExactEntries;
use super::grid::GridShape;
use super::product::Multiply;
use crate::error::Result;
use crate::numeric::TripleDouble;

/// From the factors a and b, and x: (a·AᵀA + b·I)·x.
pub(crate) type MultiplyTwice<'m> = dyn FnMut([f64; 2], &[f64], &mut [f64]) + Send + 'm;

/// From a vector on a whole grid to one that is zero off its margins.
pub(crate) type MarginInverse = dyn Fn(&[f64]) -> Vec<f64> + Send + Sync;

/// An operator on real vectors, which works in double precision whatever the type of its entries.
pub(crate) trait Structure: Sync + Debug {
    /// Checks the entries that it is made of, as the argument `name`.
    fn check(&self, _name: &'static str) -> Result<()> {
        Ok(())
    }

    fn products(&self) -> Box<Multiply<'_>>;

    /// Whether it is a convolution: its columns are alike, and its products run none of the caller's code.
    fn is_convolution(&self) -> bool {
        false
    }

    /// Its entries, unless they are just its products with unit vectors.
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

    /// The product, or with `is_adjoint` the adjoint's, with an error of [`Modes::roundoff`] for that many `words`.
    /// Only a structure with exact modes is asked.
    fn extended_product(&self, _is_adjoint: bool, _x: &[TripleDouble], _words: usize) -> Vec<TripleDouble> {
        unreachable!("a structure that has exact modes has this product")
    }
}

/// U, which acts on the rows, or V.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SingularSide {
    Left,
    Right,
}

/// The V of a transform. Operators on one grid share it if they are equal in this.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct GridBasis {
    pub is_cosine: bool,
    pub image: GridShape,
    /// Larger than the image, if that is padded.
    pub grid: GridShape,
}

/// A = U·diag(σ)·Vᵀ, where U and V have orthonormal columns and are never formed.
pub(crate) trait Modes: Send + Sync {
    /// σ, in no order. It may be negative.
    fn values(&self) -> &[f64];

    /// If not, V·diag(σ²)·Vᵀ is only near AᵀA, and there is no U.
    fn is_exact(&self) -> bool;

    /// The error of the decomposition, relative to ‖A‖. For 2 or 3 `words`, that of an extended product.
    fn roundoff(&self, words: usize) -> f64;

    /// Uᵀ·`vector` or Vᵀ·`vector`.
    fn analyse(&self, side: SingularSide, vector: &[f64]) -> Vec<f64>;

    /// U·`coefficients` or V·`coefficients`.
    fn synthesise(&self, side: SingularSide, coefficients: &[f64]) -> Vec<f64>;

    /// The diagonal of U·diag(`shares`)·Uᵀ.
    fn leverages(&self, shares: &[f64]) -> Vec<f64>;

    fn transform(&self) -> Option<GridBasis> {
        None
    }

    /// For a transform: a `symbol` at each mode, as a function of 4·sin²(ω/2) for its frequency ω along each axis. That is
    /// what a first difference penalises the mode by, apart from the edges.
    fn differences(&self, _symbol: &dyn Fn([f64; 3]) -> f64) -> Option<Vec<f64>> {
        None
    }

    /// For a periodic convolution: about the inverse of U·diag(`shares`)·Uᵀ on the last `widths` slices along each axis.
    fn margin_inverse(&self, _shares: &[f64], _widths: GridShape) -> Option<Box<MarginInverse>> {
        None
    }

    /// The entries of V for some `unknowns` and some `modes`, unless V is a transform.
    fn right_entries(&self, _unknowns: &[usize], _modes: &[usize]) -> Option<Array2<f64>> {
        None
    }
}
