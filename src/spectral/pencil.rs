//! A basis X that diagonalises two symmetric matrices, and hence their sum at every λ: Xᵀ(A + λL)X = D + λE (Golub and
//! Van Loan 2013, §8.7).

use std::sync::Arc;

use super::gsvd::Gsvd;
use super::null_space::NullSpace;
use super::root::{Root, RootKind};
use crate::backend::{Backend, Diagonalized, matmul, solve_upper, solve_upper_transposed};
use crate::penalty::Form;
use crate::prelude::*;
use crate::problem::ShiftedSystem;
use crate::system::NormalMatrix;

/// Scaling by a penalty entry that is this small relative to the data loses four digits, which refinement restores.
const LEAST_WHITENED: f64 = 1e-4;

/// XᵀGX = diag(`data`) and XᵀMX = diag(`penalty`).
pub(crate) struct Pencil {
    pub vectors: Arc<Array2<f64>>,
    pub data: Array1<f64>,
    pub penalty: Array1<f64>,
    /// G was divided by 2 to this power.
    pub data_exponent: i32,
    /// M was divided by 2 to this power.
    pub penalty_exponent: i32,
}

impl Pencil {
    fn new(vectors: Array2<f64>, data: Array1<f64>, penalty: Array1<f64>) -> Option<Self> {
        max_abs(&vectors).is_finite().then(|| Self {
            vectors: vectors.into(),
            data,
            penalty,
            data_exponent: 0,
            penalty_exponent: 0,
        })
    }

    /// Diagonalises by way of the Gram matrix. Returns `None` unless H is positive definite.
    pub fn from_gram(normal: &NormalMatrix<'_>) -> Result<Option<Self>> {
        let backend = normal.backend();
        if let Some(scale) = whitening(normal) {
            let column = scale.view().insert_axis(Axis(1));
            let pairs = backend.eigh(normal.gram() * &scale * column)?;
            return Ok(Self::new(
                pairs.vectors * column,
                pairs.values.mapv(|value| value.max(0.0)),
                Array1::ones(scale.len()),
            ));
        }
        let Ok(triangle) = backend.cholesky(normal.matrix()) else { return Ok(None) };
        let (vectors, data) = congruent_eigh(normal.gram(), &triangle, backend)?;
        // Computing this as 1 − data would lose the small values, which matter at large λ.
        let penalty = (matmul(normal.penalty_matrix().view(), vectors.view()) * &vectors).sum_axis(Axis(0));
        Ok(Self::new(vectors, data.mapv(|value| value.max(0.0)), penalty))
    }

    /// Diagonalises by the [generalised SVD](Gsvd) of the triangular factors of the data and the penalty. Returns
    /// `None` if they share a null vector, or if the penalty is indefinite.
    pub fn from_roots(normal: &NormalMatrix<'_>) -> Result<Option<Self>> {
        let backend = normal.backend();
        let root = Root::new(normal.data_triangle(), 0, RootKind::Qr);
        // With a penalty that can be scaled to the identity, this is the ordinary SVD.
        if let Some(scale) = whitening(normal) {
            let (_, values, right) = backend.svd(root.matrix * &scale)?;
            return Ok(Self::new(right.scale_rows(&scale), values.pow2(), Array1::ones(values.len())));
        }
        let Some(l) = normal.term().root(backend)? else { return Ok(None) };
        let form = Form::NormOf(Matrix::dense(l.view()));
        let Ok(modes) = Gsvd::new(&root, form, backend) else { return Ok(None) };
        // A resolved mode has the entries 1 and 1/γ². A vector of the null space of the data has the entries 0 and 1.
        let resolved: Vec<usize> = (0..modes.values.len()).filter(|&k| modes.values[k] > 0.0).collect();
        let null_vectors = NullSpace::new(&modes)
            .map_or_else(|| Array2::zeros((l.nrows(), 0)), |space| space.spanning_vectors());
        let vectors = ndarray::concatenate![Axis(1), modes.right.select(Axis(1), &resolved), null_vectors];
        let data = (0..vectors.ncols()).map(|k| f64::from(k < resolved.len())).collect();
        let penalty = (0..vectors.ncols())
            .map(|k| scalbn(resolved.get(k).map_or(1.0, |&k| modes.values[k].recip()), -modes.exponent));
        let penalty = penalty.collect();
        Ok(Self::new(vectors, data, penalty))
    }

    /// Diagonalises a Hermitian A and a positive definite L. Their entries must be finite.
    pub fn of_system(system: &ShiftedSystem<'_>) -> Result<Self> {
        let backend = system.backend;
        let (a, data_exponent) = normalized_symmetric("a", &system.a)?;
        let penalty = Array1::ones(a.nrows());
        let pencil = |vectors: Array2<f64>, data, penalty_exponent| Self {
            vectors: vectors.into(),
            data,
            penalty,
            data_exponent,
            penalty_exponent,
        };
        let Some(l) = &system.l else {
            return backend.eigh(a).map(|pairs| pencil(pairs.vectors, pairs.values, 0));
        };
        let (l, l_exponent) = normalized_symmetric("l", l)?;
        let triangle = backend.cholesky(l).map_err(|pivot| {
            let pivot = pivot / system.a.parts();
            indefinite!(Some(pivot), "`l` is not positive definite (pivot {pivot}), which this method needs; use the `Lu` or `Auto` solver")
        })?;
        let (vectors, data) = congruent_eigh(a, &triangle, backend)?;
        Ok(pencil(vectors, data, l_exponent))
    }

    /// Returns the eigenvalues of L⁻¹A in increasing order, for a pencil [of a system](Self::of_system).
    pub fn eigenvalues(&self) -> Array1<f64> {
        self.data.mapv(|value| scalbn(value, self.data_exponent - self.penalty_exponent))
    }

    /// Returns the inverse of `data_factor`·G + `penalty_factor`·M.
    pub fn inverse(&self, data_factor: f64, penalty_factor: f64) -> Diagonalized {
        Diagonalized::symmetric(
            Arc::clone(&self.vectors),
            &self.data * data_factor + &self.penalty * penalty_factor,
        )
    }

    /// Returns the inverse of 2ᵉ(A + λL).
    pub fn shifted_inverse(&self, lambda: f64, e: i32) -> Diagonalized {
        let data_factor = if max_abs(&self.data) == 0.0 { 0.0 } else { scalbn(1.0, e + self.data_exponent) };
        self.inverse(data_factor, scalbn(lambda, e + self.penalty_exponent))
    }
}

/// Returns the diagonal scaling that turns the penalty into I, if the penalty is diagonal and has no entry that is
/// small relative to the data.
fn whitening(normal: &NormalMatrix<'_>) -> Option<Array1<f64>> {
    let diagonal = Array1::from(normal.term().diagonal()?);
    diagonal.iter().all(|&entry| entry > LEAST_WHITENED).then(|| diagonal.sqrt().recip())
}

/// Returns X and d with XᵀAX = diag(d) and XᵀRᵀRX = I.
fn congruent_eigh(
    mut a: Array2<f64>,
    r: &Array2<f64>,
    backend: Backend,
) -> Result<(Array2<f64>, Array1<f64>)> {
    solve_upper_transposed(r.view(), a.view_mut());
    solve_upper_transposed(r.view(), a.view_mut().reversed_axes());
    let mut pairs = backend.eigh((&a + &a.t()) / 2.0)?;
    solve_upper(r.view(), pairs.vectors.view_mut());
    Ok((pairs.vectors, pairs.values))
}

/// Returns `matrix`·2⁻ᵉ, whose largest entry is near 1, and e. Refuses a matrix that is not symmetric.
fn normalized_symmetric(name: &'static str, matrix: &Matrix<'_>) -> Result<(Array2<f64>, i32)> {
    let mut values = matrix.to_array_any_order();
    let e = exponent(max_abs(&values)).unwrap_or(0);
    values.mapv_inplace(|value| scalbn(value, -e));
    check::symmetrize(name, &mut values, matrix, check::UNSYMMETRIC_REMEDY)?;
    Ok((values, e))
}
