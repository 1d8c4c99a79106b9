//! The four element types.

use std::fmt::Debug;

use ndarray::{Array1, ArrayBase, ArrayView2, Ix2, LinalgScalar, ViewRepr};
use num_complex::{Complex32, Complex64};
use num_traits::Float;

/// An element type: `f32`, `f64`, [`Complex32`] or [`Complex64`]. The trait is sealed.
///
/// Single-precision data is factored in double precision, and only the answer is rounded.
///
/// # Example
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{Scalar, tikhonov_solve};
///
/// let (a, y) = (array![[1.0_f64, 0.0], [0.0, 2.0]], array![2.0, 5.0]);
/// fn ridge<T: Scalar>(a: ndarray::Array2<T>, y: ndarray::Array1<T>) -> T {
///     tikhonov_solve(&a, &y, 1.0).unwrap()[0]
/// }
/// assert!((ridge(a.mapv(|v| v as f32), y.mapv(|v| v as f32)) - 1.0).abs() < 1e-6);
/// assert!((ridge(a, y) - 1.0).abs() < 1e-9);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
pub trait Scalar: LinalgScalar + Debug + PartialEq + Send + Sync + Sealed {
    /// The type of the real part, which is also that of weights.
    type Real: Scalar<Real = Self::Real> + Float;
}

/// `ArrayView` with its element type spelled out, which lets a field of this type shorten its lifetime.
pub(crate) type Borrowed<'a, T, D = Ix2> = ArrayBase<ViewRepr<&'a T>, D, T>;

/// A view whose element type is known only at run time, so that the solvers need not be generic.
#[derive(Clone, Copy, Debug)]
pub enum View<'a> {
    F32(Borrowed<'a, f32>),
    F64(Borrowed<'a, f64>),
    C32(Borrowed<'a, Complex32>),
    C64(Borrowed<'a, Complex64>),
}

#[doc(hidden)]
pub trait Sealed: Sized {
    /// Real numbers in one value.
    const PARTS: usize;
    const EPSILON: f64;

    fn erase(view: ArrayView2<'_, Self>) -> View<'_>;

    /// Rounds `PARTS` numbers to one value.
    fn from_parts(parts: &[f64]) -> Self;
}

macro_rules! scalar {
    ($type:ty, $real:ty, $variant:ident, $count:literal, |$parts:ident| $value:expr) => {
        impl Scalar for $type {
            type Real = $real;
        }

        impl Sealed for $type {
            const PARTS: usize = $count;
            const EPSILON: f64 = <$real>::EPSILON as f64;

            fn erase(view: ArrayView2<'_, Self>) -> View<'_> {
                View::$variant(view)
            }

            #[inline]
            fn from_parts($parts: &[f64]) -> Self {
                $value
            }
        }
    };
}

scalar!(f32, f32, F32, 1, |parts| parts[0] as f32);
scalar!(f64, f64, F64, 1, |parts| parts[0]);
scalar!(Complex32, f32, C32, 2, |parts| Self::new(parts[0] as f32, parts[1] as f32));
scalar!(Complex64, f64, C64, 2, |parts| Self::new(parts[0], parts[1]));

pub(crate) fn from_reals<'r, T: Scalar>(reals: impl ndarray::AsArray<'r, f64>) -> Array1<T> {
    let reals = reals.into();
    let entry = |i: usize| T::from_parts(&[reals[T::PARTS * i], reals[T::PARTS * (i + 1) - 1]]);
    Array1::from_shape_fn(reals.len() / T::PARTS, entry)
}
