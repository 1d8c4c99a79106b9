//! What the tests share. Nothing here uses the crate to compute an expected value.

pub mod exact;
pub mod inverse;
pub mod likelihood;
pub mod mgcv;
pub mod planted;
pub mod random;
pub mod statistics;
#[cfg(feature = "sparse")]
#[path = "../../../examples/support/tomography.rs"]
pub mod tomography;

use std::fmt::Debug;

use ndarray::{Array1, Array2, ArrayRef, ArrayRef2, Dimension, azip, s};
use ndarray_tikhonov::{
    Auto, Backend, Cholesky, EigenShift, Error, ErrorKind, FnOperator, LeastSquares, LinearOperator, Lu,
    Neumann, Operand, Problem, Qr, Result, Scalar, Shifted, Solution, Solver, Svd,
};
use num_complex::{Complex32, Complex64};

pub use self::exact::Exact;
pub use self::random::Random;

#[cfg(feature = "lapack")]
pub const BACKEND: Backend = Backend::Lapack;
#[cfg(not(feature = "lapack"))]
pub const BACKEND: Backend = Backend::Faer;

pub trait Element: Scalar<Real = <Self as Element>::Part> {
    type Part: Element;
    /// The accuracy that the crate promises.
    const TOLERANCE: f64;
    fn widen(self) -> Complex64;
    /// Drops the imaginary part if there is no room for it.
    fn narrow(value: Complex64) -> Self;

    fn of(value: f64) -> Self {
        Self::narrow(value.into())
    }
}

macro_rules! element {
    ($type:ty, $tolerance:expr, $widen:expr, $narrow:expr) => {
        impl Element for $type {
            type Part = <$type as Scalar>::Real;
            const TOLERANCE: f64 = $tolerance;
            fn widen(self) -> Complex64 {
                $widen(self)
            }
            fn narrow(value: Complex64) -> Self {
                $narrow(value)
            }
        }
    };
}

element!(f32, 1e-6, |v| f64::from(v).into(), |z: Complex64| z.re as f32);
element!(f64, 1e-12, Complex64::from, |z: Complex64| z.re);
element!(Complex32, 1e-6, |z: Complex32| Complex64::new(z.re.into(), z.im.into()), |z: Complex64| {
    Complex32::new(z.re as f32, z.im as f32)
});
element!(Complex64, 1e-12, |z| z, |z| z);

/// Calls a generic function once for each element type.
macro_rules! for_each_element {
    ($function:ident) => {
        $function::<f64>();
        $function::<f32>();
        $function::<num_complex::Complex64>();
        $function::<num_complex::Complex32>();
    };
}
pub(crate) use for_each_element;

pub fn least_squares<'a, T: Scalar>(a: impl Into<Operand<'a, T>>) -> LeastSquares<'a, T> {
    LeastSquares::new(a).backend(BACKEND)
}

pub fn system<'a, T: Scalar>(a: impl Into<Operand<'a, T>>) -> Shifted<'a, T> {
    Shifted::new(a).backend(BACKEND)
}

pub fn operator<T: Element>(a: &Array2<T>) -> impl LinearOperator<T> + use<T> {
    let (a, adjoint) = (a.clone(), adjoint(a));
    FnOperator::new::<T>(
        a.dim(),
        move |x, mut out| {
            out.assign(&a.dot(&x));
            Ok(())
        },
        move |y, mut out| {
            out.assign(&adjoint.dot(&y));
            Ok(())
        },
    )
}

pub type Named<P> = (&'static str, Box<dyn Solver<P>>);

/// The solvers that take every positive definite problem.
pub fn solvers<P: Problem>() -> Vec<Named<P>> {
    vec![
        ("Auto", Box::new(Auto::new())),
        ("Qr", Box::new(Qr::new())),
        ("Svd", Box::new(Svd::new())),
        ("Lu", Box::new(Lu::new())),
        ("Cholesky", Box::new(Cholesky::new())),
        ("EigenShift", Box::new(EigenShift::new())),
        ("Neumann", Box::new(Neumann::relaxed())),
    ]
}

/// Checks the promise, and that the error estimate is at most 10× too low.
#[track_caller]
pub fn assert_accurate<T: Element>(
    result: Result<Solution<T>>,
    expected: &Exact,
    case: impl Debug,
) -> Solution<T> {
    let solution = match result {
        Ok(solution) => solution,
        Err(error) => panic!("{case:?}: {error}"),
    };
    let (error, estimate) = (expected.error_of(solution.x()), solution.error_estimate());
    assert!(error <= T::TOLERANCE, "{case:?}: error {error:e}, estimate {estimate:e}, {}", solution.method());
    assert!(error <= 10.0 * estimate, "{case:?}: error {error:e}, estimate {estimate:e}");
    assert!(estimate <= T::TOLERANCE, "{case:?}: estimate {estimate:e}");
    solution
}

/// Beyond the promised range: all the digits, or an error. Returns whether there was an answer.
#[track_caller]
pub fn assert_accurate_or_refused<T: Element>(
    result: Result<Solution<T>>,
    expected: &Exact,
    case: impl Debug,
) -> bool {
    if let Err(error) = &result {
        assert!(!matches!(error.kind(), ErrorKind::InvalidArgument { .. }), "{case:?}: {error}");
        return false;
    }
    assert_accurate(result, expected, case);
    true
}

#[track_caller]
pub fn assert_invalid<T: Debug>(result: Result<T>, name: &str, words: &str) {
    let error = result.unwrap_err();
    assert!(
        matches!(error.kind(), ErrorKind::InvalidArgument { argument, .. } if argument == name),
        "{error}"
    );
    assert!(error.to_string().contains(&format!("`{name}`")) && error.to_string().contains(words), "{error}");
}

/// The λ that an error names, in its kind and in its message.
#[track_caller]
pub fn suggested_lambda(error: &Error) -> f64 {
    match error.kind() {
        ErrorKind::IllConditioned { suggested_lambda: Some(lambda), .. } => {
            assert!(error.to_string().contains(&format!("{lambda:?}")), "{error}");
            lambda
        }
        ErrorKind::NoConvergence { suggested_lambda: Some(lambda), .. } => lambda,
        _ => panic!("no λ in: {error}"),
    }
}

pub fn norm<T: Element, D: Dimension>(values: &ArrayRef<T, D>) -> f64 {
    values.iter().fold(0.0, |norm, value| norm.hypot(value.widen().norm()))
}

pub fn distance<T: Element, D: Dimension>(found: &ArrayRef<T, D>, expected: &ArrayRef<T, D>) -> f64 {
    norm(&(found - expected)) / norm(expected)
}

/// The greatest difference of an entry.
pub fn gap<D: Dimension>(found: &ArrayRef<f64, D>, expected: &ArrayRef<f64, D>) -> f64 {
    assert_eq!(found.shape(), expected.shape());
    (found - expected).fold(0.0, |top: f64, e| if e.is_nan() { f64::INFINITY } else { top.max(e.abs()) })
}

#[track_caller]
pub fn assert_close(found: f64, expected: f64, tolerance: f64, case: impl Debug) {
    assert!((found - expected).abs() <= tolerance * expected.abs(), "{case:?}: {found:e}, not {expected:e}");
}

pub fn adjoint<T: Element>(a: &ArrayRef2<T>) -> Array2<T> {
    a.t().mapv(|value| T::narrow(value.widen().conj()))
}

/// AV with orthogonal columns, and the orthogonal V, by one-sided Jacobi rotations. A is tall or square.
pub fn jacobi(a: &ArrayRef2<f64>) -> (Array2<f64>, Array2<f64>) {
    let (m, n) = a.dim();
    let mut rows =
        Array2::from_shape_fn((n, m + n), |(j, i)| if i < m { a[(i, j)] } else { f64::from(i - m == j) });
    for (i, j) in (0..20).flat_map(|_| (0..n).flat_map(|j| (0..j).map(move |i| (i, j)))) {
        let (p, q) = rows.multi_slice_mut((s![i, ..], s![j, ..]));
        let (u, v) = (p.slice(s![..m]), q.slice(s![..m]));
        let (sine, cosine) = ((2.0 * u.dot(&v)).atan2(u.dot(&u) - v.dot(&v)) / 2.0).sin_cos();
        azip!((p in p, q in q) (*p, *q) = (*p * cosine + *q * sine, *q * cosine - *p * sine));
    }
    (rows.slice(s![.., ..m]).t().to_owned(), rows.slice(s![.., m..]).t().to_owned())
}

/// The falling singular values of a tall or square matrix.
pub fn singular_values(a: &ArrayRef2<f64>) -> Array1<f64> {
    let mut values: Vec<f64> = jacobi(a).0.columns().into_iter().map(|column| norm(&column)).collect();
    values.sort_by(|a, b| b.total_cmp(a));
    values.into()
}

pub fn real(exact: &Exact) -> Array2<f64> {
    exact.to_matrix().mapv(|z| z.re)
}

/// A column of ones, then those of `a`.
pub fn with_ones(a: &ArrayRef2<f64>) -> Array2<f64> {
    ndarray::concatenate![ndarray::Axis(1), Array2::ones((a.nrows(), 1)), a.view()]
}
