//! The matrices that a problem borrows.

use ndarray::{ArrayBase, ArrayRef2, ArrayView2, Data, Ix2};

use crate::kernel::RealMatrix;
use crate::scalar::{Borrowed, Scalar};

/// A borrowed matrix, in any memory layout.
///
/// Calls that keep a matrix take `impl Into<Operand>`, so pass them `&a`, `a.view()`, `a.t()` or a
/// slice.
#[derive(Clone, Debug)]
pub struct Operand<'a, T> {
    dense: Borrowed<'a, T>,
}

impl<'a, T: Scalar> Operand<'a, T> {
    /// The numbers of rows and columns.
    pub fn shape(&self) -> (usize, usize) {
        self.dense.dim()
    }

    /// The entries, if they are stored as a dense array.
    pub fn as_dense(&self) -> Option<ArrayView2<'a, T>> {
        Some(self.dense)
    }

    pub(crate) fn real(&self) -> RealMatrix<'a> {
        RealMatrix::operator(self.dense)
    }
}

impl<'a, T: Scalar> From<ArrayView2<'a, T>> for Operand<'a, T> {
    fn from(dense: ArrayView2<'a, T>) -> Self {
        Self { dense }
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
