//! Dense factorisations of real `f64` matrices, behind one trait.

mod balance;
mod bidiagonal;
mod checked;
mod faer;
mod householder;
mod interpolative;
mod inverses;
#[cfg(feature = "lapack")]
mod lapack;
mod ops;
mod single;
#[cfg(feature = "sparse")]
mod sparse;
mod tall;

use ndarray::{Array1, Array2, ArrayView2, ShapeBuilder};
use num_complex::Complex64;

pub(crate) use self::balance::{balanced, strong_components};
pub(crate) use self::checked::{project_on_singular_vectors, singular_values};
pub(crate) use self::householder::absorb;
pub(crate) use self::interpolative::{Interpolative, Pivoting, RANK_THRESHOLD};
pub(crate) use self::inverses::{Diagonalized, Inverse, Triangular};
pub(crate) use self::ops::{matmul, matmul_serial, pivot_order, solve_upper, solve_upper_transposed};
pub(crate) use self::single::{SINGLE_ROWS, single_cholesky, single_gram};
#[cfg(feature = "sparse")]
pub(crate) use self::sparse::sparse_cholesky;
use crate::kernel::scaling::max_abs;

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

/// A = U·diag(values)·Vᵀ, with falling values.
struct SingularTriplets {
    left: Array2<f64>,
    values: Array1<f64>,
    right: Array2<f64>,
}

/// A = Q·diag(values)·Qᵀ, with rising values.
pub(crate) struct EigenPairs {
    pub(crate) values: Array1<f64>,
    pub(crate) vectors: Array2<f64>,
}

/// What a library provides. Every matrix is column-major and not empty. Those given to the
/// iterations, which return `None` if they fail, are also finite and scaled near 1.
trait Factorizations {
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

impl Backend {
    fn library(self) -> &'static dyn Factorizations {
        match self {
            Self::Faer => &faer::Faer,
            #[cfg(feature = "lapack")]
            Self::Lapack => &lapack::NdarrayLinalg,
        }
    }

    /// The upper triangular R with RᵀR = `symmetric`, or the first pivot that is not positive.
    pub(crate) fn cholesky(self, symmetric: Array2<f64>) -> Result<Array2<f64>, usize> {
        if symmetric.is_empty() {
            return Ok(symmetric);
        }
        let symmetric = if symmetric.is_standard_layout() { symmetric.reversed_axes() } else { symmetric };
        self.library().cholesky(column_major(symmetric)).map(clear_lower)
    }

    /// The R of `a` = QR, with `rows` rows: zero ones are added if `a` has fewer.
    pub(crate) fn triangle(self, a: Array2<f64>, rows: usize, threaded: bool) -> Array2<f64> {
        let mut r = Array2::zeros((rows, a.ncols()).f());
        if !a.is_empty() {
            let factored = self.library().triangle(column_major(a), threaded);
            let top = ndarray::s![..rows.min(factored.nrows()), ..];
            r.slice_mut(top).assign(&factored.slice(top));
        }
        clear_lower(r)
    }

    /// `None` if a pivot is exactly zero.
    pub(crate) fn lu(self, a: Array2<f64>) -> Option<Box<dyn Inverse>> {
        if a.is_empty() {
            return Some(Box::new(Triangular(a)));
        }
        let size = max_abs(&a).max(1.0);
        let (factors, order) = self.library().lu(column_major(a))?;
        let growth = max_abs(&factors) / size;
        let is_regular = factors.diag().iter().all(|pivot| pivot.abs() > 0.0);
        is_regular.then(|| Box::new(inverses::Eliminated { factors, order, growth }) as Box<dyn Inverse>)
    }

    pub(crate) fn qr(self, square: &Array2<f64>) -> Box<dyn Inverse> {
        let n = square.nrows();
        let beside_identity = stacked(square.t(), Array2::eye(n).view()).reversed_axes();
        Box::new(inverses::Orthogonal(self.triangle(beside_identity, n, true)))
    }
}

/// `top` over `bottom`, column-major.
pub(crate) fn stacked(top: ArrayView2<'_, f64>, bottom: ArrayView2<'_, f64>) -> Array2<f64> {
    let mut out = Array2::zeros((top.nrows() + bottom.nrows(), top.ncols()).f());
    let (mut upper, mut lower) = out.view_mut().split_at(ndarray::Axis(0), top.nrows());
    upper.assign(&top);
    lower.assign(&bottom);
    out
}

fn column_major(a: Array2<f64>) -> Array2<f64> {
    if a.t().is_standard_layout() { a } else { a.t().as_standard_layout().into_owned().reversed_axes() }
}

fn clear_lower(mut r: Array2<f64>) -> Array2<f64> {
    let (rows, columns) = r.dim();
    if r.is_standard_layout() {
        for (i, mut row) in r.rows_mut().into_iter().enumerate() {
            row.slice_mut(ndarray::s![..i.min(columns)]).fill(0.0);
        }
    } else {
        for (j, mut column) in r.columns_mut().into_iter().enumerate() {
            column.slice_mut(ndarray::s![(j + 1).min(rows)..]).fill(0.0);
        }
    }
    r
}
