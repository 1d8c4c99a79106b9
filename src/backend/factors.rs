//! The trait of approximate inverses, and its implementations for dense factors.

use std::sync::Arc;

use super::ops::{
    matmul, solve_unit_lower, solve_unit_lower_transposed, solve_upper, solve_upper_transposed,
};
use crate::matrix::Csr;
use crate::prelude::*;

/// A factored approximation P of a square matrix H, so that P⁻¹ is an approximate inverse of H.
pub(crate) trait Inverse: Send + Sync {
    /// Overwrites the columns of `vectors` with P⁻¹ times them.
    fn apply(&self, vectors: &mut Array2<f64>);

    /// Overwrites the columns of `vectors` with P⁻ᵀ times them. The default is correct for a symmetric P.
    fn apply_transposed(&self, vectors: &mut Array2<f64>) {
        self.apply(vectors);
    }

    /// Returns ln det P, if the factor gives it.
    fn log_determinant(&self) -> Option<f64> {
        None
    }

    /// Returns bᵀP⁻¹b for each row b of `rows`, if that costs no more than a solve. For the rows of the data,
    /// these are the leverages.
    fn leverages(&self, _rows: Array2<f64>) -> Option<Array1<f64>> {
        None
    }

    /// Returns the entries of P⁻¹ on the pattern of `upper`, the upper triangle that a sparse factor was made
    /// from.
    fn selected_entries(&self, _upper: &Csr) -> Option<Vec<f64>> {
        None
    }

    /// Returns R, if P = RᵀR is dense.
    fn triangle(&self) -> Option<&Array2<f64>> {
        None
    }

    /// Returns the factor by which the entries, and so the rounding errors, grew during the factorisation.
    fn growth(&self) -> f64 {
        1.0
    }

    /// Zeroes the unknowns that this inverse holds fixed.
    fn clear_fixed(&self, _vectors: &mut Array2<f64>) {}
}

/// P = RᵀR, for an upper triangular R.
pub(crate) struct Triangular(pub(crate) Array2<f64>);

impl Inverse for Triangular {
    fn apply(&self, vectors: &mut Array2<f64>) {
        solve_upper_transposed(self.0.view(), vectors.view_mut());
        solve_upper(self.0.view(), vectors.view_mut());
    }

    fn log_determinant(&self) -> Option<f64> {
        Some(2.0 * self.0.diag().abs().ln().sum())
    }

    fn leverages(&self, mut rows: Array2<f64>) -> Option<Array1<f64>> {
        solve_upper_transposed(self.0.view(), rows.view_mut().reversed_axes());
        Some(rows.pow2().sum_axis(Axis(1)))
    }

    fn triangle(&self) -> Option<&Array2<f64>> {
        Some(&self.0)
    }
}

/// L and U in one matrix; row `i` of LU is row `order[i]` of P.
pub(crate) struct Eliminated {
    pub factors: Array2<f64>,
    pub order: Vec<usize>,
    pub growth: f64,
}

impl Inverse for Eliminated {
    fn growth(&self) -> f64 {
        self.growth
    }

    fn apply(&self, vectors: &mut Array2<f64>) {
        *vectors = Array2::from_shape_fn(vectors.dim().f(), |(i, k)| vectors[(self.order[i], k)]);
        solve_unit_lower(self.factors.view(), vectors.view_mut());
        solve_upper(self.factors.view(), vectors.view_mut());
    }

    fn apply_transposed(&self, vectors: &mut Array2<f64>) {
        let mut permuted = vectors.clone();
        solve_upper_transposed(self.factors.view(), permuted.view_mut());
        solve_unit_lower_transposed(self.factors.view(), permuted.view_mut());
        self.order.iter().zip(permuted.rows()).for_each(|(&i, row)| vectors.row_mut(i).assign(&row));
    }
}

/// P = QR, stored as [R Qᵀ].
pub(crate) struct Orthogonal(pub(crate) Array2<f64>);

impl Inverse for Orthogonal {
    fn apply(&self, vectors: &mut Array2<f64>) {
        let (r, transposed_q) = self.0.view().split_at(Axis(1), self.0.nrows());
        *vectors = matmul(transposed_q, vectors.view());
        solve_upper(r, vectors.view_mut());
    }

    fn apply_transposed(&self, vectors: &mut Array2<f64>) {
        let (r, transposed_q) = self.0.view().split_at(Axis(1), self.0.nrows());
        solve_upper_transposed(r, vectors.view_mut());
        *vectors = matmul(transposed_q.t(), vectors.view());
    }
}

/// P⁻¹ = F·V·diag(1/values)·Uᵀ·F, for a diagonal F.
pub(crate) struct Diagonalized {
    left: Arc<Array2<f64>>,
    values: Array1<f64>,
    right: Arc<Array2<f64>>,
    factors: Array1<f64>,
}

impl Diagonalized {
    pub fn new(left: Arc<Array2<f64>>, values: Array1<f64>, right: Arc<Array2<f64>>) -> Self {
        Self { factors: Array1::ones(left.nrows()), left, values, right }
    }

    pub fn symmetric(vectors: Arc<Array2<f64>>, values: Array1<f64>) -> Self {
        Self::new(Arc::clone(&vectors), values, vectors)
    }

    /// Sets F. An unknown with a zero factor is held fixed.
    pub fn between(self, factors: Array1<f64>) -> Self {
        Self { factors, ..self }
    }

    pub fn is_definite(&self) -> bool {
        self.values.iter().all(|&value| value > 0.0)
    }

    fn through(&self, first: &Array2<f64>, second: &Array2<f64>, vectors: &mut Array2<f64>) {
        let factors = self.factors.view().insert_axis(Axis(1));
        *vectors *= &factors;
        let inner = matmul(first.t(), vectors.view()) / self.values.view().insert_axis(Axis(1));
        *vectors = matmul(second.view(), inner.view()) * factors;
    }
}

impl Inverse for Diagonalized {
    fn apply(&self, vectors: &mut Array2<f64>) {
        self.through(&self.left, &self.right, vectors);
    }

    fn apply_transposed(&self, vectors: &mut Array2<f64>) {
        self.through(&self.right, &self.left, vectors);
    }

    fn clear_fixed(&self, vectors: &mut Array2<f64>) {
        *vectors *= &self.factors.mapv(|factor| f64::from(factor != 0.0)).insert_axis(Axis(1));
    }
}

/// A diagonal P, stored as the diagonal of P⁻¹.
pub(crate) struct DiagonalFactor(pub(crate) Array1<f64>);

impl Inverse for DiagonalFactor {
    fn apply(&self, vectors: &mut Array2<f64>) {
        *vectors *= &self.0.view().insert_axis(Axis(1));
    }
}
