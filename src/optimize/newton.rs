//! Newton's method on any penalised cost.

use std::marker::PhantomData;
use std::ops::ControlFlow;

use super::cost::Cost;
use super::descent::{End, descend};
use super::minimum::Minimum;
use super::objective::{Objective, Typed, WithHessian};
use super::region::Region;
use super::vectors::checked_point;
use crate::backend::Backend;
use crate::kernel::from_real;
use crate::penalty::{Penalty, ScaledPenalty};
use crate::prelude::*;
use crate::progress::{Callback, Progress};
use crate::spectral::Definiteness;

/// Finds a local minimum of f(x) + (λ/2)·P(x), whose Hessian is H + λM.
///
/// Where that matrix is not positive definite, or its step does not lower the cost enough, a trust region shifts it
/// further for that step only, so the answer minimises the stated cost. The method leaves saddles and maxima along
/// a direction of negative curvature, even if it starts exactly on one. A step costs O(n³), and n is at most
/// 20,000. [`NewtonCg`](crate::NewtonCg) takes more unknowns.
///
/// Reference: Nocedal and Wright, *Numerical Optimization* (2006), chapter 4.
///
/// # Example: start on a maximum
///
/// ```
/// use ndarray::{Array1, Array2, ArrayView1, array};
/// use ndarray_tikhonov::{Definiteness, Newton, Objective, Result};
///
/// struct Cosine;
/// impl Objective<f64> for Cosine {
///     fn value(&self, x: ArrayView1<f64>) -> Result<f64> {
///         Ok(x.cos().sum())
///     }
///     fn gradient(&self, x: ArrayView1<f64>) -> Result<Array1<f64>> {
///         Ok(-x.sin())
///     }
///     fn hessian(&self, x: ArrayView1<f64>) -> Result<Array2<f64>> {
///         Ok(Array2::from_diag(&-x.cos()))
///     }
/// }
/// let minimum = Newton::new(0.5).minimize(&Cosine, &array![0.0])?;
/// let x = minimum.x()[0];
/// assert!(x.abs() > 1.0 && (x.sin() - 0.5 * x).abs() < 1e-12);
/// assert_eq!(minimum.definiteness(), Definiteness::Bowl);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
///
/// # Example: the options
///
/// ```
/// use ndarray::{Array1, Array2, ArrayView1, array};
/// use ndarray_tikhonov::{Backend, Newton, Objective, Penalty, Progress, Result};
///
/// struct Slope; // f(x) = −2x
/// impl Objective<f64> for Slope {
///     fn value(&self, x: ArrayView1<f64>) -> Result<f64> { Ok(-2.0 * x[0]) }
///     fn gradient(&self, _: ArrayView1<f64>) -> Result<Array1<f64>> { Ok(array![-2.0]) }
///     fn hessian(&self, _: ArrayView1<f64>) -> Result<Array2<f64>> { Ok(array![[0.0]]) }
/// }
/// let strength = array![4.0];
/// let minimum = Newton::new(1.0).penalty(Penalty::diagonal(&strength)).minimize(&Slope, &array![0.0])?;
/// assert!((minimum.x()[0] - 0.5).abs() < 1e-9);
/// let minimum = Newton::new(1.0).tolerance(1e-12).minimize(&Slope, &array![0.0])?;
/// assert!((minimum.x()[0] - 2.0).abs() < 1e-9);
/// assert!(Newton::new(0.0).max_iterations(5).minimize(&Slope, &array![0.0]).is_err());
/// let stop = |_: &Progress| std::ops::ControlFlow::Break(());
/// let minimum = Newton::new(1.0).callback(stop).minimize(&Slope, &array![0.0])?;
/// assert!(minimum.is_stopped());
/// let minimum = Newton::new(1.0).backend(Backend::Faer).minimize(&Slope, &array![0.0])?;
/// assert!((minimum.x()[0] - 2.0).abs() < 1e-9);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Newton<'a, T> {
    pub(super) lambda: f64,
    penalty: Penalty<'a, T>,
    tolerance: Option<f64>,
    pub(super) max_iterations: usize,
    pub(super) callback: Option<Callback<'a>>,
    backend: Backend,
}

impl<'a, T: Scalar<Real = T>> Newton<'a, T> {
    /// Creates the method with λ ≥ 0 and P(x) = ‖x‖².
    ///
    /// See [the example](Self#example-start-on-a-maximum).
    pub fn new(lambda: f64) -> Self {
        Self {
            lambda,
            penalty: Penalty::identity(),
            tolerance: None,
            max_iterations: 500,
            callback: None,
            backend: Backend::default(),
        }
    }

    /// Sets the penalty P.
    ///
    /// See [the example](Self#example-the-options).
    #[must_use]
    pub fn penalty(self, penalty: Penalty<'a, T>) -> Self {
        Self { penalty, ..self }
    }

    /// Sets the tolerance. The run ends with a Newton step p that has |pⱼ| ≤ `tolerance`·|xⱼ| for every j, so the
    /// units of a variable do not matter, and a small gradient is not enough. An entry that tends to zero is
    /// measured against the xⱼ that would double the cost or, where its curvature vanishes too, against √ε times
    /// the largest size that it has had.
    ///
    /// The default is 10⁻⁸, or 10⁻⁴ in single precision. That last step usually doubles the digits.
    ///
    /// See [the example](Self#example-the-options).
    #[must_use]
    pub fn tolerance(self, tolerance: f64) -> Self {
        Self { tolerance: Some(tolerance), ..self }
    }

    /// Sets the maximum number of steps. The default is 500.
    ///
    /// See [the example](Self#example-the-options).
    #[must_use]
    pub fn max_iterations(self, max_iterations: usize) -> Self {
        Self { max_iterations, ..self }
    }

    /// Calls `callback` at the start and after each step. If it breaks, the run ends with the current
    /// point, and [`Minimum::is_stopped`] says so.
    ///
    /// See [the example](Self#example-the-options).
    #[must_use]
    pub fn callback(self, callback: impl FnMut(&Progress<'_>) -> ControlFlow<()> + Send + 'a) -> Self {
        Self { callback: Some(Callback::in_turns(callback)), ..self }
    }

    /// Sets the library that factors matrices.
    ///
    /// See [the example](Self#example-the-options).
    #[must_use]
    pub fn backend(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }

    /// Finds a local minimum of the penalised `objective`, beginning at `start`.
    ///
    /// See [the example](Self#example-start-on-a-maximum).
    ///
    /// # Errors
    ///
    /// Fails if an argument is invalid, or if the objective fails or gives derivatives that are not finite. It also
    /// fails if the run does not converge or a variable diverges along a plateau, and [`Error::last_iterate`] then
    /// gives the last point.
    pub fn minimize(
        &self,
        objective: &(impl Objective<T> + ?Sized),
        start: &ArrayRef1<T>,
    ) -> Result<Minimum<T>> {
        check::order("start", start.len(), 1)?;
        let (start, penalty, tolerance) = self.checked(start)?;
        let function: &dyn WithHessian = &Typed(objective, PhantomData);
        let mut region = Region::new(
            Cost { function, penalty, diagonal: None },
            self.backend,
            &start,
            tolerance,
            self.callback.as_ref(),
        )?;
        let (iterations, end) = descend(&mut region, tolerance, self.max_iterations)?;
        if end != End::Stopped {
            region.check_plateau()?;
        }
        let curvature = match (region.local.model.curvature, end) {
            // No step along the negative curvature lowered the cost, so that curvature is rounding error.
            (Definiteness::Saddle, End::Stalled) => Definiteness::Degenerate,
            (curvature, _) => curvature,
        };
        let hessian = from_real(region.local.hessian.view(), "the Hessian")?;
        Minimum::new(&region.point, &region.local.gradient, hessian, curvature, iterations, end)
    }

    /// Checks the arguments, and returns the start, λM and the tolerance.
    pub(super) fn checked(&self, start: &ArrayRef1<T>) -> Result<(Array1<f64>, ScaledPenalty<'a>, f64)> {
        check::nonnegative_number("lambda", self.lambda)?;
        let tolerance = check::tolerance(self.tolerance, T::EPSILON, [1e-8, 1e-4])?;
        let start = checked_point("start", start)?;
        let form = self.penalty.stored()?;
        if start.is_empty() {
            return Err(invalid!("start", "is empty; it needs one entry for each unknown"));
        }
        form.check_shape(start.len())?;
        form.check_entries()?;
        let penalty = ScaledPenalty::unscaled(form, self.lambda, start.len());
        Ok((start, penalty, tolerance))
    }
}
