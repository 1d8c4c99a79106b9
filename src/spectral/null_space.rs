//! The null space of the data, in which only the penalty determines x.
//!
//! In standard form it is the orthogonal complement of V, and (AᵀA + λM)⁻¹ is 1/λ on it.

use super::gsvd::{BACKWARD_ERROR, Gsvd};
use super::reduction::Reduction;

use crate::backend::matmul_serial;

use crate::prelude::*;

/// The number of random samples of the rounding of the data. Four give an estimate within about a factor of 3.
const PROBES: usize = 4;

pub(crate) struct NullSpace<'u> {
    modes: &'u Gsvd,
    row_space: &'u Array2<f64>,
    reduction: &'u Reduction,
}

impl<'u> NullSpace<'u> {
    /// Returns `None` if the null space is trivial.
    pub fn new(modes: &'u Gsvd) -> Option<Self> {
        modes.row_space.as_deref().map(|(row_space, reduction)| Self { modes, row_space, reduction })
    }

    /// Projects each row of `z` on the complement of V, at least `least` times. The rounding error from a much larger
    /// column lies along V, and each further projection reduces it by at least 8 digits.
    fn complement(&self, mut z: Array2<f64>, least: usize) -> Array2<f64> {
        let spread = max_abs(&self.reduction.terms) / self.modes.errors.null_terms.max(1e-150);
        for _ in 0..least.max(1 + (spread.log10() / 8.0).ceil() as usize) {
            z -= &matmul_serial(matmul_serial(z.view(), self.row_space.view()).view(), self.row_space.t());
        }
        z
    }

    /// Returns, for each of `rows`, the norm of its component in the null space in standard form, and the size of the
    /// terms that cancelled in that component. Both are in the units of the root. `along` is `rows`·X.
    pub fn parts(&self, rows: ArrayView2<'_, f64>, along: &Array2<f64>) -> [Array1<f64>; 2] {
        let rest = self.complement(self.reduction.rows(rows, along), 2);
        [column_norms(&rest.t()), column_norms(&along.t()) * self.modes.errors.null_terms]
    }

    /// Returns Z such that ZZᵀ/λ is the part of (AᵀA + λM)⁻¹ in the null space.
    pub fn spanning_vectors(&self) -> Array2<f64> {
        self.in_x(Array2::eye(self.reduction.terms.len()), 2)
    }

    /// Returns ZZᵀ·`rows`ᵀ, where `along` is `rows`·X. Z and Zᵀ both project, so one projection for each is enough.
    pub fn times(&self, rows: ArrayView2<'_, f64>, along: &Array2<f64>) -> Array2<f64> {
        self.in_x(self.complement(self.reduction.rows(rows, along), 1), 1)
    }

    /// Projects each row of `z` on the null space, and maps it from standard form to x.
    fn in_x(&self, z: Array2<f64>, projections: usize) -> Array2<f64> {
        self.reduction
            .right(self.complement(z, projections).reversed_axes())
            .slice_move(s![.., self.reduction.free()..])
    }

    /// Returns random samples of the x that results from the null-space component of Δᵀr, where Δ is the rounding error
    /// of the data and ‖r‖ = 1.
    pub fn leakage(&self) -> Array2<f64> {
        let terms = &self.reduction.terms;
        self.in_x(random_columns(PROBES, terms.len()) * terms * BACKWARD_ERROR, 2)
    }
}
