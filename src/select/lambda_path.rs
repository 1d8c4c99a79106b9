//! [`LambdaPath`] and [`tikhonov_auto`], the public interface to the solutions at all λ.

use std::fmt;
use std::marker::PhantomData;

use ndarray::Ix1;

use super::criterion::Criterion;
use super::dense::DensePath;
use super::evaluator::Statistic;
use super::path::Path;
use crate::kernel::typed_number;
use crate::matrix::as_columns;
use crate::prelude::*;
use crate::problem::{LeastSquares, Problem, Purpose, Targets};
use crate::solution::{Selection, Solution};

/// Ridge regression with λ chosen from the data, by [`Criterion::expected_error`]. It needs no
/// noise level and no grid. The columns of a matrix `y` share one λ.
///
/// [`Solution::selection`] reports whether the score had an interior minimum. For other criteria, penalties and kinds
/// of matrix, use [`LeastSquares::solve_tuned`].
///
/// # Errors
///
/// As [`tikhonov_solve`](crate::tikhonov_solve), and if the chosen λ does not fit an `f64`.
///
/// # Example: undo a blur
///
/// ```
/// use ndarray::{Array1, Array2};
/// use ndarray_tikhonov::tikhonov_auto;
///
/// let blur = Array2::from_shape_fn((40, 40), |(i, j)| (-(i.abs_diff(j).pow(2) as f64) / 8.0).exp());
/// let truth = Array1::linspace(0.0_f64, 3.0, 40).sin();
/// let noise = Array1::from_shape_fn(40, |i| 0.01 * ((i * i) as f64).sin());
/// let solution = tikhonov_auto(&blur, &(blur.dot(&truth) + noise))?;
/// assert!((solution.x() - &truth).iter().all(|error| error.abs() < 0.1));
/// println!("λ = {}", solution.lambda());
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
pub fn tikhonov_auto<T: Scalar, D: Dimension>(
    a: &ArrayRef2<T>,
    y: &ArrayRef<T, D>,
) -> Result<Solution<T, D>> {
    LeastSquares::new(a).solve_tuned(y, Criterion::default())
}

/// A problem and its right-hand sides, decomposed once so that any λ ≥ 0 is cheap.
///
/// The decomposition is a generalised SVD. Its components are called modes, and their values γ² are the eigenvalues of
/// AᴴWA relative to the penalty. Regularisation multiplies each mode of the solution by the filter factor γ²/(γ² + λ),
/// so norms and most scores cost O(n) for each λ. Several right-hand sides share one λ, and their squared norms are
/// summed.
///
/// A [`Shifted`](crate::Shifted) problem must have a Hermitian semidefinite A, and is treated as kernel ridge
/// regression: the fitted values are Ax, the penalty is xᴴAx, and the γ² are the eigenvalues of L⁻¹A. L must be
/// positive definite, and the residuals are weighted by L⁻¹.
///
/// # Example: compare two rules
///
/// ```
/// use ndarray::{Array1, Array2};
/// use ndarray_tikhonov::{Criterion, LambdaPath, LeastSquares, Penalty};
///
/// let y = Array1::from_shape_fn(50, |i| (i as f64 / 8.0).sin() + 0.2 * ((i * i) as f64).sin());
/// let a = Array2::eye(50);
/// let path = LambdaPath::new(&LeastSquares::new(&a).penalty(Penalty::difference(2)), &y)?;
/// for criterion in [Criterion::gcv(), Criterion::reml()] {
///     let lambda = path.select(criterion)?.lambda();
///     assert!((4.0..12.0).contains(&path.degrees_of_freedom(lambda)?));
///     let smooth = path.solve(lambda)?.into_x();
/// }
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
///
/// # Example: the figures of a path
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{Criterion, LambdaPath, LeastSquares};
///
/// let a = array![[1.0_f64, 0.0], [0.0, 2.0], [0.0, 0.0], [0.0, 0.0]];
/// let path = LambdaPath::new(&LeastSquares::new(&a), &array![2.0, 5.0, 0.6, 0.8])?;
/// let scores = path.scores(Criterion::gcv(), &array![0.1, 100.0])?;
/// assert!(scores[0] < scores[1]);
/// assert!((path.residual_norm(0.0)? - 1.0).abs() < 1e-9);
/// assert!((path.penalty_norm(1.0)? - 5.0_f64.sqrt()).abs() < 1e-9);
/// assert!((path.filter_factors(1.0)?[0] - 0.8).abs() < 1e-9);
/// assert!((path.singular_values()[0] - 2.0).abs() < 1e-9);
/// assert!((path.picard_coefficients()[0] - 5.0).abs() < 1e-9);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
pub struct LambdaPath<'a, T, D = Ix1> {
    dense: DensePath<'a>,
    y: Array2<T>,
    log_norms: Vec<f64>,
    axes: usize,
    dimension: PhantomData<D>,
}

impl<'a, T: Scalar, D: Dimension> LambdaPath<'a, T, D> {
    /// Decomposes `problem`, for a vector `y` or for the columns of a matrix `y`. It keeps a copy
    /// of `y`, and of A unless A is tall.
    ///
    /// See [the example](Self#example-compare-two-rules).
    ///
    /// # Errors
    ///
    /// If an argument is invalid, if the penalty or a shifted A is indefinite, or if A and the
    /// penalty share a null vector.
    pub fn new<P: Problem<Scalar = T> + 'a>(problem: &P, y: &ArrayRef<T, D>) -> Result<Self> {
        let problem = problem.real();
        let columns = as_columns(y)?;
        problem.check(0.0, Purpose::Select)?;
        check::sides("a", &problem.a())?;
        problem.check_dense(Purpose::Select)?;
        let targets = problem.targets(Matrix::vectors(columns))?;
        let dense = DensePath::new(problem, &targets, None)?;
        Ok(Self {
            dense,
            y: columns.to_owned(),
            log_norms: targets.log_norms,
            axes: y.ndim(),
            dimension: PhantomData,
        })
    }

    fn targets(&self) -> Targets<'_> {
        Targets { values: Matrix::vectors(self.y.view()), log_norms: self.log_norms.clone() }
    }

    /// Returns the λ with the least score. The search covers the whole spectrum and many decades beyond both ends.
    ///
    /// See [the example](Self#example-compare-two-rules).
    ///
    /// # Errors
    ///
    /// If the criterion is invalid or has no finite score, or the λ does not fit an `f64`.
    pub fn select(&self, criterion: Criterion) -> Result<Selection> {
        Ok(self.dense.select(&criterion, true, &self.targets()).map_err(Error::of_tuned_call)?.remove(0))
    }

    /// Returns the score at each of `lambdas`. At λ = 0 this is the limit as λ → 0. An undefined score is ∞.
    ///
    /// See [the example](Self#example-the-figures-of-a-path).
    ///
    /// # Errors
    ///
    /// If the criterion is invalid; if a λ is negative, not finite, or too small for 6 digits; or if a score overflows.
    pub fn scores(&self, criterion: Criterion, lambdas: &ArrayRef1<f64>) -> Result<Array1<f64>> {
        let column = Matrix::vectors(lambdas.view().insert_axis(Axis(1)));
        check::sides("lambdas", &column)?;
        check::nonnegative("lambdas", &column)?;
        let in_range = |score: ScaledNumber| match score.significand {
            f64::INFINITY => Ok(f64::INFINITY),
            _ => typed_number(score.scalbn(0), "a score"),
        };
        self.dense.scores(&criterion, &self.targets(), &lambdas.to_vec())?.into_iter().map(in_range).collect()
    }

    /// Returns the solution at `lambda`, with the same accuracy as [`Auto`](crate::Auto).
    ///
    /// For a well-conditioned tall problem it is computed from the modes in O(n²). Otherwise the stored Gram matrix or
    /// triangular factor is factored at this λ, and the solution is refined.
    ///
    /// See [the example](Self#example-compare-two-rules).
    ///
    /// # Errors
    ///
    /// If λ is negative or not finite, or too small for that accuracy.
    pub fn solve(&self, lambda: f64) -> Result<Solution<T, D>> {
        check::nonnegative_number("lambda", lambda)?;
        self.dense.solve(&self.targets(), lambda)?.typed()?.shaped(self.axes)
    }

    /// Returns ‖√W·(Ax − y)‖ at `lambda`.
    ///
    /// See [the example](Self#example-the-figures-of-a-path).
    ///
    /// # Errors
    ///
    /// If λ is negative or not finite, or too small for 6 digits.
    pub fn residual_norm(&self, lambda: f64) -> Result<f64> {
        typed_number(
            self.at(Statistic::Residual, lambda)?.0.residual_norm(lambda),
            "the norm of the residual",
        )
    }

    /// Returns √P(x − x₀) at `lambda`. For ridge regression that is ‖x‖.
    ///
    /// See [the example](Self#example-the-figures-of-a-path).
    ///
    /// # Errors
    ///
    /// If λ is negative or not finite, or too small for 6 digits.
    pub fn penalty_norm(&self, lambda: f64) -> Result<f64> {
        let (path, lambda) = self.at(Statistic::Penalty, lambda)?;
        let evaluator = path.pooled();
        let e = path.modes.exponent;
        let scaled = evaluator.penalty_norm(lambda) / f64::from(1 + e.rem_euclid(2)).sqrt();
        typed_number(scalbn(scaled, evaluator.exponent - e.div_euclid(2)), "the norm of the penalty")
    }

    /// Returns the effective number of coefficients at `lambda`, which is the sum of the filter factors.
    ///
    /// See [the example](Self#example-compare-two-rules).
    ///
    /// # Errors
    ///
    /// If λ is negative or not finite, or too small for 6 digits.
    pub fn degrees_of_freedom(&self, lambda: f64) -> Result<f64> {
        Ok(self.filter_factors(lambda)?.sum())
    }

    /// Returns γ²/(γ² + λ) for each mode.
    ///
    /// See [the example](Self#example-the-figures-of-a-path).
    ///
    /// # Errors
    ///
    /// If λ is negative or not finite, or too small for 6 digits.
    pub fn filter_factors(&self, lambda: f64) -> Result<Array1<f64>> {
        let (path, lambda) = self.at(Statistic::Trace, lambda)?;
        Ok(path.modes.kept(lambda).slice(s![..;T::PARTS]).to_owned())
    }

    /// Returns the generalised singular values γ in decreasing order. For ridge regression they are the singular values
    /// of √W·A. A mode that is not penalised has the value ∞, and one that is below the rounding error has 0.
    ///
    /// See [the example](Self#example-the-figures-of-a-path).
    pub fn singular_values(&self) -> Array1<f64> {
        let modes = &self.dense.best_spectrum(&self.targets()).modes;
        let odd = f64::from(1 + modes.exponent.rem_euclid(2));
        let half = modes.exponent.div_euclid(2);
        modes.values.slice(s![..;T::PARTS]).mapv(|value| scalbn((value * odd).sqrt(), half))
    }

    /// Returns |uᴴ√W·y| for the left vector u of each mode. Coefficients that level off while γ keeps decreasing are
    /// noise.
    ///
    /// See [the example](Self#example-the-figures-of-a-path).
    pub fn picard_coefficients(&self) -> Array1<f64> {
        let evaluator = self.dense.best_spectrum(&self.targets()).pooled();
        let sizes = evaluator.energies.exact_chunks(T::PARTS).into_iter().map(|parts| parts.sum().sqrt());
        sizes.map(|size| scalbn(size, evaluator.exponent)).collect()
    }

    /// Returns a path on which `statistic` is accurate at `lambda`, and λ in the units of that path.
    fn at(&self, statistic: Statistic, lambda: f64) -> Result<(&Path, f64)> {
        check::nonnegative_number("lambda", lambda)?;
        let path = self.dense.accurate(statistic, &self.targets(), lambda)?;
        Ok((path, path.modes.scaled(lambda)))
    }
}

impl<T, D> fmt::Debug for LambdaPath<'_, T, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LambdaPath")
            .field("modes", &self.dense.path.modes.values.len())
            .finish_non_exhaustive()
    }
}
