//! The directions that the data does not see, where only the penalty bounds x.
//!
//! In standard form they are the complement of V, and there (AᵀA + λM)⁻¹ is 1/λ.

use super::gsvd::{BACKWARD_ERROR, Gsvd};
use super::reduction::Reduction;

use crate::backend::matmul_serial;

use crate::prelude::*;

/// Random vectors that sample the rounding of the data. Four put an estimate within about a factor of 3.
const PROBES: usize = 4;

pub(crate) struct NullSpace<'u> {
    modes: &'u Gsvd,
    seen: &'u Array2<f64>,
    reduction: &'u Reduction,
}

impl<'u> NullSpace<'u> {
    /// `None` if the data sees every direction.
    pub fn new(modes: &'u Gsvd) -> Option<Self> {
        modes.seen.as_deref().map(|(seen, reduction)| Self { modes, seen, reduction })
    }

    /// What V leaves of each row of `z`. The rounding of a far larger column lies along V, so further
    /// projections remove it, by at least 8 digits each.
    fn complement(&self, mut z: Array2<f64>, least: usize) -> Array2<f64> {
        let spread = max_abs(&self.reduction.terms) / self.modes.errors.null_terms.max(1e-150);
        for _ in 0..least.max(1 + (spread.log10() / 8.0).ceil() as usize) {
            z -= &matmul_serial(matmul_serial(z.view(), self.seen.view()).view(), self.seen.t());
        }
        z
    }

    /// For each of `rows`, in the units of the root: the norm of its unseen part in standard form, and the
    /// size of what cancelled there. `along` is `rows`·X.
    pub fn parts(&self, rows: ArrayView2<'_, f64>, along: &Array2<f64>) -> [Array1<f64>; 2] {
        let rest = self.complement(self.reduction.rows(rows, along), 2);
        [column_norms(&rest.t()), column_norms(&along.t()) * self.modes.errors.null_terms]
    }

    /// Z with ZZᵀ/λ the part of (AᵀA + λM)⁻¹ that the modes leave out.
    pub fn spanning_vectors(&self) -> Array2<f64> {
        self.in_x(Array2::eye(self.reduction.terms.len()), 2)
    }

    /// ZZᵀ·`rows`ᵀ, where `along` is `rows`·X. Z and Zᵀ each project, so once for each will do.
    pub fn times(&self, rows: ArrayView2<'_, f64>, along: &Array2<f64>) -> Array2<f64> {
        self.in_x(self.complement(self.reduction.rows(rows, along), 1), 1)
    }

    /// The x of the unseen part of each row of `z`.
    fn in_x(&self, z: Array2<f64>, projections: usize) -> Array2<f64> {
        self.reduction
            .right(self.complement(z, projections).reversed_axes())
            .slice_move(s![.., self.reduction.free()..])
    }

    /// Samples of x for the unseen part of Δᵀr, where Δ is the rounding of the data and ‖r‖ = 1.
    pub fn leakage(&self) -> Array2<f64> {
        let terms = &self.reduction.terms;
        self.in_x(random_columns(PROBES, terms.len()) * terms * BACKWARD_ERROR, 2)
    }
}
