//! Newton's method from products with the Hessian.

use std::marker::PhantomData;
use std::ops::ControlFlow;

use super::cost::Cost;
use super::descent::descend;
use super::minimum::Minimum;
use super::newton::Newton;
use super::objective::{MatrixFreeObjective, TypedProducts, WithProducts};
use super::steihaug::SteihaugTrustRegion;
use crate::penalty::Penalty;
use crate::prelude::*;
use crate::progress::Progress;
use crate::spectral::Definiteness;

/// [`Newton`] for many unknowns: it finds a local minimum of f(x) + (λ/2)·P(x) in O(n) memory.
///
/// Each step runs conjugate gradients within a trust region, and follows any negative curvature that they meet. The
/// unknowns are scaled by estimates of the Hessian's diagonal, which come from its products, so their units do not
/// matter. Before the method ends, an iteration from a random vector estimates the least eigenvalue of the Hessian.
/// That detects a saddle or a maximum, and bounds the error of x. It costs about as much as one accurate step.
/// [`MatrixFreeObjective::precondition`] saves products in both iterations.
///
/// Reference: Steihaug, *SIAM Journal on Numerical Analysis* 20 (1983).
///
/// # Example: many unknowns
///
/// ```
/// use ndarray::{Array1, ArrayView1};
/// use ndarray_tikhonov::{MatrixFreeObjective, NewtonCg, Penalty, Result};
///
/// struct Cosines;
/// impl MatrixFreeObjective<f64> for Cosines {
///     fn value(&self, x: ArrayView1<f64>) -> Result<f64> {
///         Ok(x.cos().sum())
///     }
///     fn gradient(&self, x: ArrayView1<f64>) -> Result<Array1<f64>> {
///         Ok(-x.sin())
///     }
///     fn hessian_product(&self, x: ArrayView1<f64>, v: ArrayView1<f64>) -> Result<Array1<f64>> {
///         Ok(-x.cos() * v)
///     }
/// }
/// let (newton, start) = (NewtonCg::new(0.5), Array1::linspace(1.0, 2.0, 30_000));
/// let x = newton.minimize(&Cosines, &start)?.into_x();
/// assert!(x.iter().all(|x| (x.sin() - 0.5 * x).abs() < 1e-9));
///
/// let newton = newton.penalty(Penalty::difference(1)).tolerance(1e-4).max_iterations(50);
/// assert!(newton.callback(|_| std::ops::ControlFlow::Break(())).minimize(&Cosines, &start)?.is_stopped());
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
///
/// # Example: a preconditioner
///
/// ```
/// use ndarray::{Array1, ArrayView1};
/// use ndarray_tikhonov::{MatrixFreeObjective, NewtonCg, Result};
///
/// struct Bowl(Array1<f64>); // ½ Σ dᵢ(xᵢ − 1)²
/// impl MatrixFreeObjective<f64> for Bowl {
///     fn value(&self, x: ArrayView1<f64>) -> Result<f64> {
///         Ok((&x - 1.0).pow2().dot(&self.0) / 2.0)
///     }
///     fn gradient(&self, x: ArrayView1<f64>) -> Result<Array1<f64>> {
///         Ok((&x - 1.0) * &self.0)
///     }
///     fn hessian_product(&self, _: ArrayView1<f64>, v: ArrayView1<f64>) -> Result<Array1<f64>> {
///         Ok(&v * &self.0)
///     }
///     fn precondition(&self, _: ArrayView1<f64>, lambda: f64, r: ArrayView1<f64>) -> Result<Option<Array1<f64>>> {
///         Ok(Some(&r / (&self.0 + lambda)))
///     }
/// }
/// let minimum = NewtonCg::new(1.0).minimize(&Bowl(Array1::linspace(1.0, 1e3, 500)), &Array1::zeros(500))?;
/// assert!(minimum.iterations() == 1 && (minimum.x()[0] - 0.5).abs() < 1e-12);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct NewtonCg<'a, T>(Newton<'a, T>);

impl<'a, T: Scalar<Real = T>> NewtonCg<'a, T> {
    /// Creates the method with λ ≥ 0 and P(x) = ‖x‖².
    ///
    /// See [the example](Self#example-many-unknowns).
    pub fn new(lambda: f64) -> Self {
        Self(Newton::new(lambda))
    }

    /// Sets the penalty P.
    ///
    /// See [the example](Self#example-many-unknowns).
    #[must_use]
    pub fn penalty(self, penalty: Penalty<'a, T>) -> Self {
        Self(self.0.penalty(penalty))
    }

    /// Asks for ‖x − x*‖ ≤ `tolerance`·‖x*‖, and for the same inequality with each unknown multiplied by the square
    /// root of its curvature. An x that tends slowly to zero is measured against √ε times the largest size that it
    /// has had. The default is 10⁻⁸, or 10⁻⁴ in single precision.
    ///
    /// See [the example](Self#example-many-unknowns).
    #[must_use]
    pub fn tolerance(self, tolerance: f64) -> Self {
        Self(self.0.tolerance(tolerance))
    }

    /// Sets the maximum number of steps. The default is 500.
    ///
    /// See [the example](Self#example-many-unknowns).
    #[must_use]
    pub fn max_iterations(self, max_iterations: usize) -> Self {
        Self(self.0.max_iterations(max_iterations))
    }

    /// Sets a callback, as [`Newton::callback`] does.
    ///
    /// See [the example](Self#example-many-unknowns).
    #[must_use]
    pub fn callback(self, callback: impl FnMut(&Progress<'_>) -> ControlFlow<()> + Send + 'a) -> Self {
        Self(self.0.callback(callback))
    }

    /// Finds a local minimum of the penalised `objective`, beginning at `start`.
    ///
    /// See [the example](Self#example-many-unknowns).
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`Newton::minimize`].
    pub fn minimize(
        &self,
        objective: &(impl MatrixFreeObjective<T> + ?Sized),
        start: &ArrayRef1<T>,
    ) -> Result<Minimum<T, ()>> {
        let (start, penalty, tolerance) = self.0.checked(start)?;
        let function: &dyn WithProducts = &TypedProducts(objective, PhantomData);
        let mut region = SteihaugTrustRegion::new(
            Cost { function, diagonal: penalty.diagonal().map(Array1::from), penalty },
            self.0.lambda,
            &start,
            tolerance,
            self.0.callback.as_ref(),
        )?;
        let (iterations, end) = descend(&mut region, tolerance, self.0.max_iterations)?;
        Minimum::new(&region.point, &region.gradient, (), Definiteness::Degenerate, iterations, end)
    }
}
