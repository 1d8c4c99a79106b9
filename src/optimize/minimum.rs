//! The result of Newton's method.

use super::cost::Point;
use super::descent::End;
use crate::kernel::typed_vector;
use crate::prelude::*;
use crate::spectral::Definiteness;

/// The point at which [`Newton`](crate::Newton) ended, and the evidence that it is a minimum. Every quantity refers
/// to the penalised cost. A result of [`NewtonCg`](crate::NewtonCg) has no Hessian, and `H` is then `()`.
///
/// # Example
///
/// ```
/// use ndarray::{Array1, Array2, ArrayView1, array};
/// use ndarray_tikhonov::{Newton, Objective, Result};
///
/// struct Slope; // f(x) = −2x
/// impl Objective<f64> for Slope {
///     fn value(&self, x: ArrayView1<f64>) -> Result<f64> { Ok(-2.0 * x[0]) }
///     fn gradient(&self, _: ArrayView1<f64>) -> Result<Array1<f64>> { Ok(array![-2.0]) }
///     fn hessian(&self, _: ArrayView1<f64>) -> Result<Array2<f64>> { Ok(array![[0.0]]) }
/// }
/// let minimum = Newton::new(1.0).minimize(&Slope, &array![0.0])?;
/// assert!((minimum.x()[0] - 2.0).abs() < 1e-9);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
///
/// # Example: what a run found
///
/// ```
/// use ndarray::{Array1, Array2, ArrayView1, array};
/// use ndarray_tikhonov::{Definiteness, Newton, Objective, Result};
///
/// struct Slope; // f(x) = −2x
/// impl Objective<f64> for Slope {
///     fn value(&self, x: ArrayView1<f64>) -> Result<f64> { Ok(-2.0 * x[0]) }
///     fn gradient(&self, _: ArrayView1<f64>) -> Result<Array1<f64>> { Ok(array![-2.0]) }
///     fn hessian(&self, _: ArrayView1<f64>) -> Result<Array2<f64>> { Ok(array![[0.0]]) }
/// }
/// let minimum = Newton::new(1.0).minimize(&Slope, &array![0.0])?;
/// assert!((minimum.value() + 2.0).abs() < 1e-9);
/// assert!(minimum.gradient_norm() < 1e-9);
/// assert_eq!(minimum.hessian(), array![[1.0]]);
/// assert_eq!(minimum.definiteness(), Definiteness::Bowl);
/// assert!(minimum.iterations() < 5);
/// assert!(!minimum.is_stopped());
/// assert!((minimum.into_x()[0] - 2.0).abs() < 1e-9);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Minimum<T, H = Array2<T>> {
    x: Array1<T>,
    value: f64,
    gradient_norm: f64,
    hessian: H,
    curvature: Definiteness,
    iterations: usize,
    is_stopped: bool,
}

impl<T: Scalar> Minimum<T> {
    /// Returns H + λM at x. [`Spectrum`](crate::Spectrum) gives its eigenvalues.
    ///
    /// See [the example](Self#example-what-a-run-found).
    pub fn hessian(&self) -> &Array2<T> {
        &self.hessian
    }

    /// Returns the definiteness of the Hessian at x, judged after its rows are equilibrated. Only a run that was
    /// stopped can end on a saddle.
    ///
    /// See [the example](Self#example-what-a-run-found).
    pub fn definiteness(&self) -> Definiteness {
        self.curvature
    }
}

impl<T: Scalar, H> Minimum<T, H> {
    pub(super) fn new(
        point: &Point,
        gradient: &Array1<f64>,
        hessian: H,
        curvature: Definiteness,
        iterations: usize,
        end: End,
    ) -> Result<Self> {
        Ok(Self {
            x: typed_vector(&point.x, "the minimiser")?,
            value: point.value,
            gradient_norm: norm(gradient),
            hessian,
            curvature,
            iterations,
            is_stopped: end == End::Stopped,
        })
    }

    /// Returns the minimiser.
    ///
    /// See [the example](Self#example).
    pub fn x(&self) -> &Array1<T> {
        &self.x
    }

    /// Consumes the result, and returns the minimiser.
    ///
    /// See [the example](Self#example-what-a-run-found).
    pub fn into_x(self) -> Array1<T> {
        self.x
    }

    /// Returns f(x) + (λ/2)·P(x).
    ///
    /// See [the example](Self#example-what-a-run-found).
    pub fn value(&self) -> f64 {
        self.value
    }

    /// Returns ‖∇f + λMx‖.
    ///
    /// See [the example](Self#example-what-a-run-found).
    pub fn gradient_norm(&self) -> f64 {
        self.gradient_norm
    }

    /// Returns the number of steps that were larger than the tolerance.
    ///
    /// See [the example](Self#example-what-a-run-found).
    pub fn iterations(&self) -> usize {
        self.iterations
    }

    /// Returns whether the callback ended the run, in which case x need not be a minimum.
    ///
    /// See [the example](Self#example-what-a-run-found).
    pub fn is_stopped(&self) -> bool {
        self.is_stopped
    }
}
