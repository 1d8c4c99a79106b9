//! Ways to solve with a matrix that has been factored.

use std::sync::Arc;

use ndarray::{Array1, Array2, Axis, ShapeBuilder};

use super::ops::{solve_unit_lower, solve_unit_lower_transposed};
use super::{matmul, solve_upper, solve_upper_transposed};
use crate::kernel::substitute_twice;

/// Something that solves with a square matrix P.
pub(crate) trait Inverse: Send + Sync {
    /// Overwrites the columns of `vectors` with P⁻¹ times them.
    fn apply(&self, vectors: &mut Array2<f64>);

    /// The same with Pᵀ. The default suits a symmetric P.
    fn apply_transposed(&self, vectors: &mut Array2<f64>) {
        self.apply(vectors);
    }

    /// The factor by which entries, and so rounding errors, grew while P was factored.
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
        // At this size faer's recursion costs more than the arithmetic.
        if let (1..=96, ..=4, Some(r)) = (vectors.nrows(), vectors.ncols(), self.0.as_slice()) {
            return substitute_twice(r, vectors.view_mut());
        }
        solve_upper_transposed(self.0.view(), vectors.view_mut());
        solve_upper(self.0.view(), vectors.view_mut());
    }
}

/// L and U in one matrix; row `i` of LU is row `order[i]` of P.
pub(super) struct Eliminated {
    pub(super) factors: Array2<f64>,
    pub(super) order: Vec<usize>,
    pub(super) growth: f64,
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
pub(super) struct Orthogonal(pub(super) Array2<f64>);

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
    pub(crate) fn new(left: Arc<Array2<f64>>, values: Array1<f64>, right: Arc<Array2<f64>>) -> Self {
        Self { factors: Array1::ones(left.nrows()), left, values, right }
    }

    pub(crate) fn symmetric(vectors: Arc<Array2<f64>>, values: Array1<f64>) -> Self {
        Self::new(Arc::clone(&vectors), values, vectors)
    }

    /// Sets F. An unknown with a zero factor is held fixed.
    pub(crate) fn between(self, factors: Array1<f64>) -> Self {
        Self { factors, ..self }
    }

    pub(crate) fn is_definite(&self) -> bool {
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
