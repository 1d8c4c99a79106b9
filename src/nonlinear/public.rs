//! The method and its options.

use std::marker::PhantomData;
use std::ops::ControlFlow;

use ndarray::{AsArray, Ix1};

use super::cost::{SquaresCost, penalty_root};
use super::fit::NonlinearFit;
use super::region::SquaresRegion;
use super::residuals::{ResidualFunction, Residuals, TypedResiduals, check_finite_residuals};
use crate::matrix::Csr;
use crate::optimize::{End, check_length, checked_point, column};
use crate::penalty::Penalty;
use crate::prelude::*;
use crate::problem::checked_bounds;
use crate::progress::{Callback, Progress};
use crate::scalar::Borrowed;
use crate::select::{Criterion, LambdaChoice};

/// Nonlinear least squares: finds a local minimum of Σ wᵢ·rᵢ(x)² + λ·P(x − x₀), as
/// [`LeastSquares`](crate::LeastSquares) does for a linear r.
///
/// Each step solves the linearised problem within a trust region, which is the method of Levenberg and Marquardt.
/// That damping is separate from λ, and does not change the answer. [The manual](crate::guide::nonlinear) has the
/// method and the limits.
///
/// # Example: fit a curve
///
/// ```
/// use ndarray::{Array1, ArrayView1, array};
/// use ndarray_tikhonov::{GaussNewton, Residuals, Result};
///
/// struct Decay { times: Array1<f64>, counts: Array1<f64> }
/// impl Residuals<f64> for Decay {
///     fn residuals(&self, x: ArrayView1<f64>) -> Result<Array1<f64>> {
///         Ok(x[0] * (-x[1] * &self.times).exp() - &self.counts)
///     }
/// }
/// let decay = Decay { times: array![0.0, 1.0, 2.0, 3.0, 4.0], counts: array![101.0, 49.0, 26.0, 12.0, 6.0] };
/// let fit = GaussNewton::new(0.0).minimize(&decay, &array![1.0, 1.0])?;
/// assert!((fit.x()[1] - 2_f64.ln()).abs() < 2.0 * fit.standard_deviations()?[1]);
/// assert!(fit.iterations() < 30);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
///
/// # Example: an inversion
///
/// ```
/// use ndarray::{Array1, Array2, ArrayView1};
/// use ndarray_tikhonov::{Criterion, GaussNewton, Penalty, Residuals, Result};
///
/// // A blurred view of eˣ.
/// struct Emission(Array2<f64>, Array1<f64>);
/// impl Residuals<f64> for Emission {
///     fn residuals(&self, x: ArrayView1<f64>) -> Result<Array1<f64>> {
///         Ok(self.0.dot(&x.exp()) - &self.1)
///     }
/// }
/// let blur = Array2::from_shape_fn((50, 50), |(i, j)| (-(i.abs_diff(j).pow(2) as f64) / 18.0).exp());
/// let (truth, noise) = (Array1::linspace(0.0_f64, 6.0, 50).sin(), Array1::from_shape_fn(50, |i| 0.1 * ((i * i) as f64).sin()));
/// let model = Emission(blur.clone(), blur.dot(&truth.exp()) + &noise);
/// let occam = GaussNewton::tuned(Criterion::discrepancy(0.5)).penalty(Penalty::difference(2));
/// let fit = occam.minimize(&model, &Array1::zeros(50))?;
/// assert!((fit.residual_norm() - 0.5).abs() < 1e-3 && (fit.x() - truth).abs().mean().unwrap() < 0.05);
/// assert_eq!(fit.selection().unwrap().lambda(), fit.lambda());
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
///
/// # Example: the options
///
/// ```
/// use ndarray::{Array1, ArrayView1, array};
/// use ndarray_tikhonov::{GaussNewton, Residuals, Result};
///
/// struct Line; // r(x) = x − 4
/// impl Residuals<f64> for Line {
///     fn residuals(&self, x: ArrayView1<f64>) -> Result<Array1<f64>> { Ok(&x - 4.0) }
/// }
/// let (start, weights, prior, upper) = (array![0.0], array![3.0], array![8.0], array![4.5]);
/// let method = GaussNewton::new(1.0).weights(&weights).prior(&prior).tolerance(1e-10).max_iterations(20);
/// assert!((method.minimize(&Line, &start)?.into_x()[0] - 5.0).abs() < 1e-9);
/// assert_eq!(method.clone().bounds(&start, &upper).minimize(&Line, &start)?.x()[0], 4.5);
/// assert!(method.nonnegative().callback(|_| std::ops::ControlFlow::Break(())).minimize(&Line, &start)?.is_stopped());
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[doc(alias = "LevenbergMarquardt", alias = "curve_fit", alias = "Occam")]
#[derive(Clone, Debug)]
pub struct GaussNewton<'a, T> {
    choice: LambdaChoice,
    penalty: Penalty<'a, T>,
    weights: Option<Borrowed<'a, T, Ix1>>,
    prior: Option<Borrowed<'a, T, Ix1>>,
    /// The inner `None` stands for x ≥ 0.
    bounds: Option<Option<[Borrowed<'a, T, Ix1>; 2]>>,
    tolerance: Option<f64>,
    max_iterations: usize,
    callback: Option<Callback<'a>>,
}

impl<'a, T: Scalar<Real = T>> GaussNewton<'a, T> {
    /// Creates the method with a fixed λ ≥ 0. At 0 it is a plain curve fit.
    ///
    /// See [the example](Self#example-fit-a-curve).
    pub fn new(lambda: f64) -> Self {
        Self {
            choice: LambdaChoice::Fixed(lambda),
            penalty: Penalty::identity(),
            weights: None,
            prior: None,
            bounds: None,
            tolerance: None,
            max_iterations: 1_000,
            callback: None,
        }
    }

    /// Creates the method with the λ that `criterion` chooses, to 0.1%, on the problem linearised at the answer.
    /// With [`discrepancy`](Criterion::discrepancy) that is Occam's inversion. The criterion ignores any bounds.
    ///
    /// See [the example](Self#example-an-inversion).
    pub fn tuned(criterion: Criterion) -> Self {
        Self { choice: LambdaChoice::Tuned(criterion), ..Self::new(0.0) }
    }

    /// Sets the penalty P. The default is ‖x‖².
    ///
    /// See [the example](Self#example-an-inversion).
    #[must_use]
    pub fn penalty(self, penalty: Penalty<'a, T>) -> Self {
        Self { penalty, ..self }
    }

    /// Sets a weight wᵢ ≥ 0 for each residual, such as 1/σᵢ². A residual of weight 0 is ignored, and may be NaN.
    ///
    /// See [the example](Self#example-the-options).
    #[must_use]
    pub fn weights(self, weights: impl AsArray<'a, T>) -> Self {
        Self { weights: Some(weights.into()), ..self }
    }

    /// Sets x₀, which the penalty pulls towards. The default is 0.
    ///
    /// See [the example](Self#example-the-options).
    #[must_use]
    pub fn prior(self, prior: impl AsArray<'a, T>) -> Self {
        Self { prior: Some(prior.into()), ..self }
    }

    /// Keeps `lower` ≤ x ≤ `upper`. A bound may be infinite, and equal bounds fix a parameter. The residuals are
    /// evaluated only within them.
    ///
    /// See [the example](Self#example-the-options).
    #[must_use]
    pub fn bounds(self, lower: impl AsArray<'a, T>, upper: impl AsArray<'a, T>) -> Self {
        Self { bounds: Some(Some([lower.into(), upper.into()])), ..self }
    }

    /// Keeps every parameter at 0 or above.
    ///
    /// See [the example](Self#example-the-options).
    #[must_use]
    pub fn nonnegative(self) -> Self {
        Self { bounds: Some(None), ..self }
    }

    /// Sets the tolerance. The run ends with an undamped step p that has |pⱼ| ≤ `tolerance`·|xⱼ| for every j, and
    /// that lowers the cost by at most that fraction. An entry near 0 is measured against the change in it that
    /// would change the residuals by 0.1%. The default is 10⁻⁸, or 10⁻⁴ in single precision.
    ///
    /// The run also ends where no step lowers the cost, if the undamped step meets the square root of the tolerance
    /// or its predicted decrease is within rounding error.
    ///
    /// See [the example](Self#example-the-options).
    #[must_use]
    pub fn tolerance(self, tolerance: f64) -> Self {
        Self { tolerance: Some(tolerance), ..self }
    }

    /// Sets the maximum number of steps at one λ. The default is 1,000.
    ///
    /// See [the example](Self#example-the-options).
    #[must_use]
    pub fn max_iterations(self, max_iterations: usize) -> Self {
        Self { max_iterations, ..self }
    }

    /// Calls `callback` at the start of each λ and after each step. If it breaks, the run ends with the current
    /// point, and [`NonlinearFit::is_stopped`] says so.
    ///
    /// See [the example](Self#example-the-options).
    #[must_use]
    pub fn callback(self, callback: impl FnMut(&Progress<'_>) -> ControlFlow<()> + Send + 'a) -> Self {
        Self { callback: Some(Callback::in_turns(callback)), ..self }
    }

    /// Finds a local minimum, beginning at `start` or at the nearest point within any bounds.
    ///
    /// See [the example](Self#example-fit-a-curve).
    ///
    /// # Errors
    ///
    /// Fails if an argument is invalid, the residuals fail or are not finite at the start, or the Jacobian is not
    /// finite. It also fails if a parameter diverges along a plateau or the run does not converge, and
    /// [`Error::last_iterate`] then gives the last point.
    pub fn minimize(
        &self,
        residuals: &(impl Residuals<T> + ?Sized),
        start: &ArrayRef1<T>,
    ) -> Result<NonlinearFit<T>> {
        self.run(&TypedResiduals(residuals, PhantomData), checked_point("start", start)?)
    }

    fn run(&self, function: &dyn ResidualFunction, mut start: Array1<f64>) -> Result<NonlinearFit<T>> {
        let n = start.len();
        let choice = &self.choice;
        let penalty = self.penalty.stored()?;
        let bounds = self.bounds.map(|bounds| checked_bounds::<T>(bounds, n)).transpose()?;
        let tolerance = check::tolerance(self.tolerance, T::EPSILON, [1e-8, 1e-4])?;
        match choice {
            &LambdaChoice::Fixed(lambda) => check::nonnegative_number("lambda", lambda)?,
            LambdaChoice::Tuned(criterion) => criterion.check()?,
        }
        if n == 0 {
            return Err(invalid!("start", "is empty; it needs one entry for each parameter"));
        }
        penalty.check_shape(n)?;
        penalty.check_entries()?;
        let root = if matches!(choice, LambdaChoice::Fixed(0.0)) {
            Csr::empty(n)
        } else {
            penalty_root(penalty, n)?
        };
        let prior = entries("prior", self.prior.as_deref().map(column), n, "parameters", 0.0)?;
        if let Some([lower, upper]) = &bounds {
            Zip::from(&mut start).and(lower).and(upper).for_each(|x, &low, &high| *x = x.clamp(low, high));
        }
        let residuals = function.residuals(&start)?;
        let given = self.weights.as_deref().map(column);
        let weights = entries("weights", given, residuals.len(), "residuals", 1.0)?;
        given.iter().try_for_each(|weights| check::nonnegative("weights", weights))?;
        if max_abs(&weights) == 0.0 {
            return Err(invalid!(
                "residuals",
                "are empty or all have zero weight; a fit needs at least one of positive weight"
            ));
        }
        let cost = SquaresCost { function, penalty, root, prior, weights, bounds };
        let point = cost.point(start, residuals);
        check_finite_residuals("start", &point.residuals)?;
        let mut region = SquaresRegion::new(&cost, point, self.max_iterations, self.callback.as_ref())?;
        let (selection, end) = match choice {
            &LambdaChoice::Fixed(lambda) => (None, region.minimize(lambda, tolerance)?),
            LambdaChoice::Tuned(criterion) => {
                region.tune(criterion, tolerance).map(|(selection, end)| (Some(selection), end))?
            }
        };
        if end == End::Converged {
            region.polish()?;
        }
        NonlinearFit::new(&region, selection, end)
    }
}

/// Returns the checked argument `name`, which needs one entry for each of `count` `things`, or else `default` for
/// each.
fn entries(
    name: &'static str,
    given: Option<Matrix<'_>>,
    count: usize,
    things: &str,
    default: f64,
) -> Result<Array1<f64>> {
    let Some(given) = given else { return Ok(Array1::from_elem(count, default)) };
    check_length(name, given.nrows(), count, things)?;
    check::finite(name, &given).map(|()| given.to_array().remove_axis(Axis(1)))
}
