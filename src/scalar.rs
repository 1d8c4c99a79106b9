//! The four element types.

use std::fmt::Debug;

use ndarray::{Array1, ArrayBase, Ix2, LinalgScalar, ViewRepr};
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
pub trait Scalar: LinalgScalar + Debug + PartialEq + Send + Sync + Element {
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

/// An enum with a variant for each element type, which holds an `Of<T>`.
pub trait Erasure: Sized {
    type Of<T: 'static>;
    const F32: fn(Self::Of<f32>) -> Self;
    const F64: fn(Self::Of<f64>) -> Self;
    const C32: fn(Self::Of<Complex32>) -> Self;
    const C64: fn(Self::Of<Complex64>) -> Self;
}

impl<'a> Erasure for View<'a> {
    type Of<T: 'static> = Borrowed<'a, T>;
    const F32: fn(Self::Of<f32>) -> Self = Self::F32;
    const F64: fn(Self::Of<f64>) -> Self = Self::F64;
    const C32: fn(Self::Of<Complex32>) -> Self = Self::C32;
    const C64: fn(Self::Of<Complex64>) -> Self = Self::C64;
}

#[doc(hidden)]
pub trait Element: Sized + 'static {
    /// Real numbers in one value.
    const PARTS: usize;
    const EPSILON: f64;

    fn erase<E: Erasure>(value: E::Of<Self>) -> E;
    /// The real and the imaginary part.
    fn to_parts(self) -> [f64; 2];

    /// Rounds `PARTS` numbers to one value.
    fn from_parts(parts: &[f64]) -> Self;
}

macro_rules! scalar {
    ($type:ty, $real:ty, $variant:ident, $count:literal, |$parts:ident| $value:expr) => {
        impl Scalar for $type {
            type Real = $real;
        }

        impl Element for $type {
            const PARTS: usize = $count;
            const EPSILON: f64 = <$real>::EPSILON as f64;

            fn erase<E: Erasure>(value: E::Of<Self>) -> E {
                E::$variant(value)
            }

            #[inline]
            fn to_parts(self) -> [f64; 2] {
                let value = num_complex::Complex::<$real>::from(self);
                [value.re.into(), value.im.into()]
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
