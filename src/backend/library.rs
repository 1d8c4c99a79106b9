//! What a library of dense factorisations provides.

use num_complex::Complex64;

use crate::prelude::*;

/// A = U·diag(values)·Vᵀ, with falling values.
pub(crate) struct SingularTriplets {
    pub left: Array2<f64>,
    pub values: Array1<f64>,
    pub right: Array2<f64>,
}

/// A = Q·diag(values)·Qᵀ, with rising values.
pub(crate) struct EigenPairs {
    pub values: Array1<f64>,
    pub vectors: Array2<f64>,
}

/// What a library provides. Every matrix is column-major and not empty. Those given to the
/// iterations, which return `None` if they fail, are also finite and scaled near 1.
pub(crate) trait Factorizations {
    /// RᵀR = A, or the first pivot that is not positive. Only R's upper triangle is set.
    fn cholesky(&self, a: Array2<f64>) -> Result<Array2<f64>, usize>;
    /// The R of A = QR. Only the upper triangle is set.
    fn triangle(&self, a: Array2<f64>, threaded: bool) -> Array2<f64>;
    /// L and U in one matrix, and the rows of A in their order. May be `None` if a pivot is zero.
    fn lu(&self, a: Array2<f64>) -> Option<(Array2<f64>, Vec<usize>)>;
    fn svd(&self, square: &Array2<f64>) -> Option<SingularTriplets>;
    fn eigh(&self, symmetric: &Array2<f64>) -> Option<EigenPairs>;
    fn eigenvalues(&self, square: Array2<f64>) -> Option<Vec<Complex64>>;
}
