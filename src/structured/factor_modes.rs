//! The SVD of a Kronecker product is the Kronecker product of its factors' SVDs (Van Loan 2000).

use crate::backend::{Backend, RANK_THRESHOLD, matmul, solve_upper_transposed};
use crate::kernel::Precision;
use crate::matrix::{Modes, SingularSide};
use crate::prelude::*;

/// The measured backward error of the SVDs of two factors of order n together is about √n times this.
const DECOMPOSITION_ERROR: f64 = 8.0 * ROUNDOFF;

/// Returns A·X·Bᵀ. Both X and the result are stored row by row.
pub(super) fn two_sided_product(a: ArrayView2<'_, f64>, x: &[f64], b: ArrayView2<'_, f64>) -> Vec<f64> {
    let turned =
        ArrayView2::from_shape((a.ncols(), b.ncols()), x).expect("the length was checked").reversed_axes();
    // `matmul` returns a column-major array, so the transposed product is formed to get row-major order.
    let product = match acts_first(b.dim(), a.dim()) {
        true => matmul(matmul(b, turned).view(), a.t()),
        false => matmul(b, matmul(turned, a.t()).view()),
    };
    product.into_raw_vec_and_offset().0
}

/// Whether a factor of the shape `own` is applied before the `other`, which is the order with the smaller intermediate
/// array.
pub(super) fn acts_first(own: (usize, usize), other: (usize, usize)) -> bool {
    own.0 as f64 * other.1 as f64 <= other.0 as f64 * own.1 as f64
}

/// Returns U, σ and V, without the singular values that are below the rounding error.
fn thin_svd(a: ArrayView2<'_, f64>) -> Result<(Array2<f64>, Array1<f64>, Array2<f64>)> {
    if a.nrows() < a.ncols() {
        return thin_svd(a.t()).map(|(left, values, right)| (right, values, left));
    }
    let backend = Backend::default();
    let n = a.ncols();
    let (_, values, right) = backend.svd(backend.triangle(a.to_owned(), n, true))?;
    let rank = values.iter().take_while(|&&value| value > RANK_THRESHOLD * values[0]).count();
    let values = values.slice_move(s![..rank]);
    let right = right.slice_move(s![.., ..rank]);
    // Column k of AV/σ has an error of u·σ₁/σₖ. Orthogonalising it against the earlier columns changes UΣVᵀ by only
    // u·σ₁.
    let mut left = matmul(a, right.view()) / &values;
    let mut triangle = backend.triangle(left.clone(), rank, true);
    triangle.rows_mut().into_iter().enumerate().for_each(|(k, mut row)| row *= row[k].signum());
    solve_upper_transposed(triangle.view(), left.view_mut().reversed_axes());
    Ok((left, values, right))
}

#[derive(Clone, Debug)]
pub(super) struct FactorModes {
    /// U and V of each factor.
    left: [Array2<f64>; 2],
    right: [Array2<f64>; 2],
    values: Vec<f64>,
}

impl FactorModes {
    pub fn new(a: ArrayView2<'_, f64>, b: ArrayView2<'_, f64>) -> Result<Self> {
        let (a, b) = (thin_svd(a)?, thin_svd(b)?);
        let values = a.1.iter().flat_map(|outer| b.1.iter().map(move |inner| outer * inner)).collect();
        Ok(Self { left: [a.0, b.0], right: [a.2, b.2], values })
    }

    fn vectors(&self, side: SingularSide) -> &[Array2<f64>; 2] {
        if side == SingularSide::Left { &self.left } else { &self.right }
    }
}

impl Modes for FactorModes {
    fn values(&self) -> &[f64] {
        &self.values
    }

    fn is_exact(&self) -> bool {
        true
    }

    fn roundoff(&self, words: usize) -> f64 {
        let [a, b] = [0, 1].map(|k| (self.left[k].nrows().min(self.right[k].nrows()), self.left[k].ncols()));
        let root = (a.0.max(b.0) as f64).sqrt();
        match words {
            1 => DECOMPOSITION_ERROR * root + if a.1 < a.0 || b.1 < b.0 { RANK_THRESHOLD } else { 0.0 },
            _ => Precision::of_words(words).roundoff() * root,
        }
    }

    fn analyse(&self, side: SingularSide, vector: &[f64]) -> Vec<f64> {
        let [a, b] = self.vectors(side);
        two_sided_product(a.t(), vector, b.t())
    }

    fn synthesise(&self, side: SingularSide, coefficients: &[f64]) -> Vec<f64> {
        let [a, b] = self.vectors(side);
        two_sided_product(a.view(), coefficients, b.view())
    }

    fn leverages(&self, shares: &[f64]) -> Vec<f64> {
        two_sided_product(self.left[0].pow2().view(), shares, self.left[1].pow2().view())
    }

    fn right_entries(&self, unknowns: &[usize], modes: &[usize]) -> Option<Array2<f64>> {
        let [a, b] = &self.right;
        let (outer, inner): (Vec<usize>, Vec<usize>) =
            modes.iter().map(|k| (k / b.ncols(), k % b.ncols())).unzip();
        let [a, b] = [(a, outer), (b, inner)].map(|(vectors, modes)| {
            Array2::from_shape_fn((vectors.nrows(), modes.len()), |(i, k)| vectors[(i, modes[k])])
        });
        let mut entries = Array2::zeros((unknowns.len(), modes.len()));
        for (row, j) in entries.rows_mut().into_iter().zip(unknowns) {
            Zip::from(row)
                .and(a.row(j / b.nrows()))
                .and(b.row(j % b.nrows()))
                .for_each(|entry, a, b| *entry = a * b);
        }
        Some(entries)
    }
}
