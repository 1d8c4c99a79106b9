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

/// The dense factorisations of one library. Every matrix passed to them is column-major and not empty. For
/// the iterative ones, which return `None` if they fail, it is also finite and scaled near 1.
pub(crate) trait Factorizations {
    /// Returns R with RᵀR = A, or the first pivot that is not positive. Only the upper triangle of R is set.
    fn cholesky(&self, a: Array2<f64>) -> Result<Array2<f64>, usize>;
    /// Returns the R of A = QR. Only its upper triangle is set.
    fn triangle(&self, a: Array2<f64>, threaded: bool) -> Array2<f64>;
    /// Returns L and U in one matrix, and the order of the rows of A. It may return `None` if a pivot is
    /// zero.
    fn lu(&self, a: Array2<f64>) -> Option<(Array2<f64>, Vec<usize>)>;
    fn svd(&self, square: &Array2<f64>) -> Option<SingularTriplets>;
    fn eigh(&self, symmetric: &Array2<f64>) -> Option<EigenPairs>;
    fn eigenvalues(&self, square: Array2<f64>) -> Option<Vec<Complex64>>;
}
