//! The matrices that a problem borrows: dense, sparse or matrix-free.

use ndarray::{ArrayBase, ArrayRef2, ArrayView2, Data, Ix2};

use super::operator::{AnyOperator, LinearOperator};
use super::structure::Structure;
use super::view::{Matrix, Storage};
use crate::error::Result;
use crate::scalar::{Borrowed, Scalar};

/// A borrowed matrix: a dense array in any layout, a sparse matrix, or an operator.
///
/// Calls that keep a matrix take `impl Into<Operand>`, so pass them `&a`, `a.view()`, `a.t()` or a
/// slice. With the feature `sparse`, a `&CsMat` or `CsMatView` of sprs works too, in CSR or CSC form.
/// So does a reference to a [`Kronecker`](crate::Kronecker) product, or with the feature `fft` to a `Convolution`.
///
/// # Example: a transpose without a copy
///
/// ```
/// use ndarray::Array2;
/// use ndarray_tikhonov::{LeastSquares, Operand};
///
/// let a = Array2::<f64>::zeros((2, 5));
/// let problem = LeastSquares::new(a.t());
/// let operand: &Operand<f64> = problem.matrix();
/// assert_eq!(operand.shape(), (5, 2));
/// ```
///
/// # Example: look inside
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{FnOperator, Minres, Operand, Shifted, Solver};
///
/// let (a, y) = (array![[1.0_f64, 0.0], [0.0, 2.0]], array![2.0, 5.0]);
/// let copy = FnOperator::new::<f64>((2, 2), |x, mut to| Ok(to.assign(&x)), |y, mut to| Ok(to.assign(&y)));
/// let x = Minres::new().solve(&Shifted::new(Operand::operator(&copy)), &y, 1.0)?.into_x();
/// assert!((x[0] - 1.0).abs() < 1e-9);
/// assert_eq!(Operand::from(&a).as_dense(), Some(a.view()));
/// assert!(Operand::from(&a).as_operator().is_none());
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Operand<'a, T>(Borrow<'a, T>);

#[derive(Clone, Debug)]
enum Borrow<'a, T> {
    Dense(Borrowed<'a, T>),
    #[cfg(feature = "sparse")]
    Sparse(sprs::CsMatView<'a, T>),
    /// The operator, its shape, which is queried only once, and its structure if it is one of this crate's.
    Operator(&'a dyn LinearOperator<T>, (usize, usize), Option<&'a dyn Structure>),
}

impl<'a, T: Scalar> Operand<'a, T> {
    /// A matrix known only by its products. The problems take it in `solve`, `solve_tuned` and
    /// the iterative solvers.
    ///
    /// See [the example](Self#example-look-inside).
    pub fn operator(operator: &'a dyn LinearOperator<T>) -> Self {
        Self(Borrow::Operator(operator, operator.shape(), None))
    }

    pub(crate) fn structured(operator: &'a dyn LinearOperator<T>, structure: &'a dyn Structure) -> Self {
        Self(Borrow::Operator(operator, operator.shape(), Some(structure)))
    }

    /// The numbers of rows and columns.
    ///
    /// See [the example](Self#example-a-transpose-without-a-copy).
    pub fn shape(&self) -> (usize, usize) {
        self.real().stored_dim()
    }

    /// The entries, if they are stored as a dense array.
    ///
    /// See [the example](Self#example-look-inside).
    pub fn as_dense(&self) -> Option<ArrayView2<'a, T>> {
        if let Borrow::Dense(dense) = self.0 { Some(dense) } else { None }
    }

    /// The entries, if they are stored as a sparse matrix.
    ///
    /// # Example
    ///
    /// ```
    /// use ndarray::array;
    /// use ndarray_tikhonov::{Operand, sprs};
    ///
    /// let (a, y) = (array![[1.0_f64, 0.0], [0.0, 2.0]], array![2.0, 5.0]);
    /// let sparse = sprs::CsMat::csr_from_dense(a.view(), 0.0);
    /// assert_eq!(Operand::from(&sparse).as_sparse().unwrap().nnz(), 2);
    /// # Ok::<(), ndarray_tikhonov::Error>(())
    /// ```
    #[cfg(feature = "sparse")]
    pub fn as_sparse(&self) -> Option<sprs::CsMatView<'a, T>> {
        if let Borrow::Sparse(sparse) = self.0 { Some(sparse) } else { None }
    }

    /// The operator, if this is one.
    ///
    /// See [the example](Self#example-look-inside).
    pub fn as_operator(&self) -> Option<&'a dyn LinearOperator<T>> {
        if let Borrow::Operator(operator, ..) = self.0 { Some(operator) } else { None }
    }

    pub(crate) fn real(&self) -> Matrix<'a> {
        match self.0 {
            Borrow::Dense(dense) => Matrix::dense(dense),
            #[cfg(feature = "sparse")]
            Borrow::Sparse(sparse) => {
                Matrix::sparse(sparse.shape(), sparse.is_csr(), sparse.into_raw_storage())
            }
            Borrow::Operator(operator, shape, structure) => Matrix::new::<T>(Storage::Operator(
                structure.map_or_else(|| T::erase(operator), AnyOperator::Structured),
                shape,
            )),
        }
    }

    /// Returns the matrix of the argument `name`, or an error if it is an operator.
    pub(crate) fn stored(&self, name: &'static str) -> Result<Matrix<'a>> {
        self.real().check_stored(name).map(|()| self.real())
    }
}

impl<'a, T: Scalar> From<ArrayView2<'a, T>> for Operand<'a, T> {
    fn from(dense: ArrayView2<'a, T>) -> Self {
        Self(Borrow::Dense(dense))
    }
}

impl<'a, T: Scalar> From<&'a ArrayRef2<T>> for Operand<'a, T> {
    fn from(array: &'a ArrayRef2<T>) -> Self {
        array.view().into()
    }
}

impl<'a, T: Scalar, S: Data<Elem = T>> From<&'a ArrayBase<S, Ix2>> for Operand<'a, T> {
    fn from(array: &'a ArrayBase<S, Ix2>) -> Self {
        array.view().into()
    }
}

#[cfg(feature = "sparse")]
impl<'a, T: Scalar> From<sprs::CsMatView<'a, T>> for Operand<'a, T> {
    fn from(sparse: sprs::CsMatView<'a, T>) -> Self {
        Self(Borrow::Sparse(sparse))
    }
}

#[cfg(feature = "sparse")]
impl<'a, T: Scalar, Starts, Indices, Values> From<&'a sprs::CsMatBase<T, usize, Starts, Indices, Values>>
    for Operand<'a, T>
where
    Starts: std::ops::Deref<Target = [usize]>,
    Indices: std::ops::Deref<Target = [usize]>,
    Values: std::ops::Deref<Target = [T]>,
{
    fn from(sparse: &'a sprs::CsMatBase<T, usize, Starts, Indices, Values>) -> Self {
        sparse.view().into()
    }
}
