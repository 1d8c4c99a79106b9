//! The names that nearly every file above the matrix uses, so that its imports show only what is particular.

pub(crate) use ndarray::{
    Array, Array1, Array2, ArrayRef, ArrayRef1, ArrayRef2, ArrayView1, ArrayView2, ArrayViewMut2, Axis,
    Dimension, ShapeBuilder, Zip, aview1, s,
};

pub(crate) use crate::error::{Cause, Error, ErrorKind, Result};
pub(crate) use crate::matrix::{Matrix, check};
pub(crate) use crate::numeric::*;
pub(crate) use crate::scalar::Scalar;
