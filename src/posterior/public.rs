//! The public interface of a posterior.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::evidence::{Evidence, ProblemKind};
use super::kernel::KernelPosterior;
use crate::backend::matmul;
use crate::kernel::{from_real, typed_number, typed_vector};
use crate::matrix::Operand;
use crate::optimize::{check_length, column, to_reals};
use crate::prelude::*;
use crate::problem::{LeastSquares, RealProblem, Sealed, Shifted};

/// The distribution of the unknowns given y, when the penalty is read as a Gaussian prior.
///
/// For [`LeastSquares`], the noise of row i has the variance σ²/wᵢ and x − x₀ has the precision λM/σ². Then x is
/// Gaussian, with the regularised solution as its mean and the covariance σ²(AᵀWA + λM)⁻¹. These error bars
/// allow for the bias of regularisation: a direction that the data does not see keeps the spread of its prior.
///
/// For [`Shifted`], A is the kernel matrix of a Gaussian process with the prior covariance σ²A/λ, and the noise
/// has the covariance σ²L. The unknowns are then the values Ax of the function at the training points.
///
/// Each quantity is computed to 6 digits when it is first requested. [The manual](crate::guide::uncertainty) says
/// which error bars answer which question, and what is available for a large problem.
///
/// # Example: error bars for a blurred signal
///
/// ```
/// use ndarray::{Array1, Array2};
/// use ndarray_tikhonov::{Criterion, LeastSquares};
///
/// let blur = Array2::from_shape_fn((40, 40), |(i, j)| (-(i.abs_diff(j).pow(2) as f64) / 8.0).exp());
/// let truth = Array1::linspace(0.0_f64, 3.0, 40).sin();
/// let y = blur.dot(&truth) + Array1::from_shape_fn(40, |i| 0.01 * ((i * i) as f64).sin());
/// let problem = LeastSquares::new(&blur);
/// let posterior = problem.posterior(&y, problem.solve_tuned(&y, Criterion::default())?.lambda())?;
/// let (errors, bars) = (posterior.mean()? - &truth, posterior.standard_deviations()?);
/// assert!(errors.iter().zip(&bars).all(|(error, bar)| error.abs() < 2.0 * bar));
/// // The mean of all entries is known far better than any one.
/// assert!(posterior.variance_of(&Array1::from_elem(40, 1.0 / 40.0))?.sqrt() < bars[20] / 10.0);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
///
/// # Example: each figure
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::LeastSquares;
///
/// let (a, y) = (array![[1.0_f64, 0.0], [0.0, 2.0]], array![2.0, 5.0]);
/// let posterior = LeastSquares::new(&a).posterior(&y, 1.0)?;
/// assert!((posterior.noise()?.powi(2) - 2.0 / 0.7).abs() < 1e-9);
/// assert!((posterior.resolution()?[1] - 0.8).abs() < 1e-9);
/// let posterior = posterior.with_noise(0.1)?;
/// assert!((posterior.covariance()?[(1, 1)] - 0.002).abs() < 1e-12);
/// assert!((posterior.samples(1000, 7)?.row(1).std(0.0) / 0.002_f64.sqrt() - 1.0).abs() < 0.1);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone)]
pub struct Posterior<'a, T> {
    shared: Arc<Evidence<'a>>,
    sigma: Option<f64>,
    element: PhantomData<T>,
}

impl<'a, T: Scalar<Real = T>> LeastSquares<'a, T> {
    /// Returns the posterior of x at `lambda`, for real data. σ is estimated, unless it is
    /// [given](Posterior::with_noise).
    ///
    /// See [the example](Posterior#example-error-bars-for-a-blurred-signal).
    ///
    /// # Errors
    ///
    /// Fails if an argument is invalid.
    pub fn posterior(&self, y: &ArrayRef1<T>, lambda: f64) -> Result<Posterior<'a, T>> {
        Posterior::new(self.real(), y, lambda)
    }
}

impl<'a, T: Scalar<Real = T>> Shifted<'a, T> {
    /// Returns the posterior of a Gaussian process with the kernel matrix A, for real data and λ > 0. If A is the
    /// prior covariance itself, λ is the variance of the noise, so follow this call with `.with_noise(λ.sqrt())`.
    ///
    /// See [the example](Posterior::predictive_variances).
    ///
    /// # Errors
    ///
    /// Fails if an argument is invalid or too large for a dense factor, or A + λL is not positive definite.
    pub fn posterior(&self, y: &ArrayRef1<T>, lambda: f64) -> Result<Posterior<'a, T>> {
        Posterior::new(self.real(), y, lambda)
    }
}

impl<'a, T: Scalar<Real = T>> Posterior<'a, T> {
    fn new(problem: RealProblem<'a>, y: &ArrayRef1<T>, lambda: f64) -> Result<Self> {
        let evidence = Evidence::new(problem, column(y), lambda)?;
        Ok(Self { shared: Arc::new(evidence), sigma: None, element: PhantomData })
    }

    /// Returns the posterior for a known σ, the standard deviation of the noise in a row of weight 1.
    ///
    /// See [the example](Self#example-each-figure).
    ///
    /// # Errors
    ///
    /// Fails unless `sigma` is positive and finite.
    pub fn with_noise(&self, sigma: f64) -> Result<Self> {
        if !(sigma > 0.0 && sigma.is_finite()) {
            return Err(invalid!(
                "sigma",
                "is {sigma:?}, but the standard deviation of the noise must be positive and finite"
            ));
        }
        Ok(Self { sigma: Some(sigma), ..self.clone() })
    }

    /// Returns σ as it was given, or else ‖r‖/√(m − tr H) for the weighted residual r, m observations and the hat
    /// matrix H. The square of that estimate is unbiased under the prior.
    ///
    /// See [the example](Self#example-each-figure).
    ///
    /// # Errors
    ///
    /// Fails if m − tr H is 0, or if λ is too small for 6 digits. Every method that needs σ has these errors too.
    pub fn noise(&self) -> Result<f64> {
        self.sigma.map_or_else(|| self.shared.noise(), Ok)
    }

    /// Returns the mean, which is the solution x, or for a Gaussian process the fitted values Ax.
    ///
    /// See [the example](Self#example-error-bars-for-a-blurred-signal).
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`LeastSquares::solve`].
    pub fn mean(&self) -> Result<Array1<T>> {
        typed_vector(&self.shared.mean()?.remove_axis(Axis(1)), "the mean")
    }

    /// Returns the square roots of the diagonal of the covariance. The mean ± 1.96 times these is a 95% interval
    /// for each unknown.
    ///
    /// See [the example](Self#example-error-bars-for-a-blurred-signal).
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`covariance`](Self::covariance). The limit on the unknowns does not apply to a
    /// well-conditioned problem that has a sparse factor, or that is wide and has a diagonal penalty.
    pub fn standard_deviations(&self) -> Result<Array1<T>> {
        let deviations = match self.shared.kind()? {
            ProblemKind::Regression(regression) => regression.deviations(&|| self.noise())?,
            ProblemKind::Kernel(kernel) => kernel.covariance()?.diag().sqrt() * self.noise()?,
        };
        typed_vector(&deviations, "the standard deviations")
    }

    /// Returns the covariance of the unknowns.
    ///
    /// See [the example](Self#example-each-figure).
    ///
    /// # Errors
    ///
    /// Fails if the data and the penalty leave a direction undetermined, or if λ is too small for 6 digits. It also
    /// fails for more than 20,000 unknowns, or for an operator more than 4,096.
    pub fn covariance(&self) -> Result<Array2<T>> {
        let covariance = match self.shared.kind()? {
            ProblemKind::Regression(regression) => {
                let root = regression.root()?.times(self.noise()?, None);
                let product = matmul(root.view(), root.t());
                &product / 2.0 + &product.t() / 2.0
            }
            ProblemKind::Kernel(kernel) => kernel.covariance()? * self.noise()? * self.noise()?,
        };
        from_real(covariance.view(), "the covariance")
    }

    /// Returns the variance of Σ cⱼxⱼ for the `functional` c, such as the mean over a region. It needs no dense
    /// matrix.
    ///
    /// See [the example](Self#example-error-bars-for-a-blurred-signal).
    ///
    /// # Errors
    ///
    /// Fails if `functional` has the wrong length or is not finite, or λ is too small for 6 digits.
    pub fn variance_of(&self, functional: &ArrayRef1<T>) -> Result<T> {
        let c = column(functional);
        check::length("functional", &c, self.shared.given.a().ncols(), "column")?;
        check::finite("functional", &c)?;
        let c = c.to_array();
        let deviation = match self.shared.kind()? {
            ProblemKind::Regression(regression) => regression.deviation_of(c)?,
            ProblemKind::Kernel(kernel) => kernel.variance_of(&c)?.sqrt(),
        };
        typed_number((deviation * self.noise()?).powi(2), "the variance")
    }

    /// Returns the diagonal of the resolution matrix (AᵀWA + λM)⁻¹AᵀWA, which maps the true unknowns to their
    /// posterior mean. An entry is near 1 where the data determines its unknown, and near 0 where the prior does.
    /// The entries add up to tr H.
    ///
    /// See [the example](Self#example-each-figure).
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`covariance`](Self::covariance), but it needs no σ.
    pub fn resolution(&self) -> Result<Array1<T>> {
        let shares = match self.shared.kind()? {
            ProblemKind::Regression(regression) => regression.resolution()?,
            ProblemKind::Kernel(kernel) => 1.0 - &kernel.removed()?.diag(),
        };
        typed_vector(&shares, "the resolution")
    }

    /// Returns `count` independent draws of the unknowns, one in each column. The same `seed` gives the same draws.
    /// A large problem takes one iterative solve for each.
    ///
    /// See [the example](Self#example-each-figure).
    ///
    /// # Errors
    ///
    /// Fails if they would be more than 2²⁸ numbers, or λ is too small for 6 digits.
    pub fn samples(&self, count: usize, seed: u64) -> Result<Array2<T>> {
        check::solution_size("count", &self.shared.given.a(), count)?;
        let draws = match self.shared.kind()? {
            ProblemKind::Regression(regression) => regression.draws(self.noise()?, count, seed)?,
            ProblemKind::Kernel(kernel) => {
                // The covariance of a smooth function is singular to rounding, so it has no Cholesky factor.
                let pairs = kernel.system.backend.eigh(kernel.covariance()?)?;
                let white =
                    Array2::from_shape_simple_fn((pairs.values.len(), count).f(), normal_numbers(seed));
                matmul(
                    (pairs.vectors * pairs.values.mapv(|value| value.max(0.0).sqrt())).view(),
                    white.view(),
                ) * self.noise()?
            }
        };
        from_real((draws + self.shared.mean()?).view(), "the samples")
    }

    /// For a Gaussian process, returns the mean of the function at new points. `cross` has a row for each, with its
    /// kernel values against the training points.
    ///
    /// See [the example](Self::predictive_variances).
    ///
    /// # Errors
    ///
    /// Fails for the posterior of least squares, or if `cross` has the wrong shape or is not finite.
    pub fn predictive_means<'c>(&self, cross: impl Into<Operand<'c, T>>) -> Result<Array1<T>> {
        let cross = cross.into().real();
        let means = self.shared.means_at(&self.kernel_for(&cross)?, cross)?;
        typed_vector(&means.remove_axis(Axis(1)), "the means")
    }

    fn kernel_for(&self, cross: &Matrix<'_>) -> Result<KernelPosterior<'_>> {
        let ProblemKind::Kernel(kernel) = self.shared.kind()? else {
            return Err(invalid!(
                "cross",
                "is for a Gaussian process, but this is the posterior of least squares; pass a new row to `variance_of`"
            ));
        };
        let columns = cross.ncols();
        let n = kernel.system.a.nrows();
        if columns != n {
            return Err(invalid!(
                "cross",
                "has {columns} columns, but there are {n} training points; it needs one for each"
            ));
        }
        cross.check_stored("cross")?;
        check::sides("cross", cross)?;
        check::dense_size("cross", cross)?;
        check::finite("cross", cross).map(|()| kernel)
    }

    /// For a Gaussian process, returns the variance of the function at new points, without the noise of a new y.
    /// `cross` is as for the [means](Self::predictive_means), and `prior_variances` has the kernel value of each
    /// point against itself.
    ///
    /// # Errors
    ///
    /// Fails for the posterior of least squares, or if an argument has the wrong shape or is not finite. It also
    /// fails if a variance is negative, which shows that the arguments are not from one kernel.
    ///
    /// # Example: near the data and far from it
    ///
    /// ```
    /// use ndarray::{Array1, Array2, array};
    /// use ndarray_tikhonov::Shifted;
    ///
    /// let (t, new) = (array![0.0_f64, 1.0, 2.0], array![1.1, 9.0]);
    /// let kernel = |s: &Array1<f64>| Array2::from_shape_fn((s.len(), 3), |(i, j)| (-(s[i] - t[j]).powi(2) / 2.0).exp());
    /// let a = kernel(&t);
    /// let posterior = Shifted::new(&a).posterior(&t.sin(), 0.01)?.with_noise(0.1)?;
    /// let variances = posterior.predictive_variances(&kernel(&new), &Array1::ones(2))?;
    /// assert!(variances[0] < 0.02 && variances[1] > 0.99);
    /// assert!((posterior.predictive_means(&kernel(&new))?[0] - 1.1_f64.sin()).abs() < 0.05);
    /// # Ok::<(), ndarray_tikhonov::Error>(())
    /// ```
    pub fn predictive_variances<'c>(
        &self,
        cross: impl Into<Operand<'c, T>>,
        prior_variances: &ArrayRef1<T>,
    ) -> Result<Array1<T>> {
        let cross = cross.into().real();
        let kernel = self.kernel_for(&cross)?;
        check_length("prior_variances", prior_variances.len(), cross.nrows(), "rows in `cross`")?;
        check::nonnegative("prior_variances", &column(prior_variances))?;
        let unit = (self.noise()? / kernel.lambda.sqrt()).powi(2);
        typed_vector(&(kernel.unexplained(cross, &to_reals(prior_variances))? * unit), "the variances")
    }
}

impl<T> fmt::Debug for Posterior<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Posterior").field("lambda", &self.shared.lambda).finish_non_exhaustive()
    }
}
