//! The factorisations of dense matrices, on either library.

use super::factors::{Eliminated, Inverse, Orthogonal, Triangular};
use super::library::Factorizations;
use super::ops::{clear_lower, column_major, stacked};
use crate::prelude::*;

/// The library that factors dense matrices.
///
/// # Example
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{Auto, Backend, LeastSquares, Solver};
///
/// let (a, y) = (array![[1.0_f64, 0.0], [0.0, 2.0]], array![2.0, 5.0]);
/// let x = Auto::new().solve(&LeastSquares::new(&a).backend(Backend::Faer), &y, 1.0)?.into_x();
/// assert!((x[0] - 1.0).abs() < 1e-9);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// [faer](https://docs.rs/faer): pure Rust, with nothing to install or link.
    #[default]
    Faer,
    /// LAPACK through [ndarray-linalg](https://docs.rs/ndarray-linalg). It needs the feature
    /// `lapack`, and the application must link a provider.
    #[cfg(feature = "lapack")]
    Lapack,
}

/// Evaluates `call` with the library of a backend. A trait object would link every factorisation into every program.
macro_rules! with_library {
    ($backend:expr, |$library:ident| $call:expr) => {
        match $backend {
            Backend::Faer => {
                let $library = &super::faer::Faer;
                $call
            }
            #[cfg(feature = "lapack")]
            Backend::Lapack => {
                let $library = &super::lapack::NdarrayLinalg;
                $call
            }
        }
    };
}
pub(super) use with_library;

impl Backend {
    /// Returns the upper triangular R with RᵀR = `symmetric`, or the first pivot that is not positive.
    pub(crate) fn cholesky(self, symmetric: Array2<f64>) -> Result<Array2<f64>, usize> {
        if symmetric.is_empty() {
            return Ok(symmetric);
        }
        let symmetric = if symmetric.is_standard_layout() { symmetric.reversed_axes() } else { symmetric };
        with_library!(self, |library| library.cholesky(column_major(symmetric))).map(clear_lower)
    }

    /// Returns the first `rows` rows of the R of `a` = QR, padded with zeros if `a` has fewer.
    pub(crate) fn triangle(self, a: Array2<f64>, rows: usize, threaded: bool) -> Array2<f64> {
        let mut r = Array2::zeros((rows, a.ncols()).f());
        if !a.is_empty() {
            let factored = with_library!(self, |library| library.triangle(column_major(a), threaded));
            let top = s![..rows.min(factored.nrows()), ..];
            r.slice_mut(top).assign(&factored.slice(top));
        }
        clear_lower(r)
    }

    /// Returns the LU factors with partial pivoting, or `None` if a pivot is exactly zero.
    pub(crate) fn lu(self, a: Array2<f64>) -> Option<Box<dyn Inverse>> {
        if a.is_empty() {
            return Some(Box::new(Triangular(a)));
        }
        let size = max_abs(&a).max(1.0);
        let (factors, order) = with_library!(self, |library| library.lu(column_major(a)))?;
        let growth = max_abs(&factors) / size;
        let is_regular = factors.diag().iter().all(|pivot| pivot.abs() > 0.0);
        is_regular.then(|| Box::new(Eliminated { factors, order, growth }) as Box<dyn Inverse>)
    }

    pub(crate) fn qr(self, square: &Array2<f64>) -> Box<dyn Inverse> {
        let n = square.nrows();
        let beside_identity = stacked(square.t(), Array2::eye(n).view()).reversed_axes();
        Box::new(Orthogonal(self.triangle(beside_identity, n, true)))
    }
}
