//! The least-squares problem.

use ndarray::{AsArray, Ix1};

use super::real::{Problem, RealProblem, Regression, Sealed};
use crate::backend::Backend;
use crate::matrix::{Operand, coefficients};
use crate::penalty::Penalty;
use crate::prelude::*;
use crate::scalar::Borrowed;

/// Minimise Σ wᵢ|Ax − y|ᵢ² + λ·P(x − x₀), for A of any shape and λ ≥ 0.
///
/// By default every weight is 1, P(x) = ‖x‖² and x₀ = 0, which is ridge regression without an
/// intercept: (AᴴA + λI)x = Aᴴy. λ is never squared or scaled by the number of rows.
///
/// Where λ = 0 leaves many minimisers, the answer is the limit as λ → 0: the one with the least
/// P(x − x₀), which by default is the minimum-norm solution.
///
/// # Example: smooth a noisy signal that has a gap
///
/// ```
/// use ndarray::{Array2, array};
/// use ndarray_tikhonov::{LeastSquares, Penalty};
///
/// let y = array![1.0_f64, 2.0, -99.0, 4.0, 5.0];
/// let observed = array![1.0, 1.0, 0.0, 1.0, 1.0];
/// let a = Array2::eye(5);
/// let problem = LeastSquares::new(&a).penalty(Penalty::difference(2)).weights(&observed);
/// let solution = problem.solve(&y, 10.0)?;
/// assert!((solution.x()[2] - 3.0).abs() < 1e-12);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
///
/// # Example: set and read the parts
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{Backend, LeastSquares};
///
/// let (a, y) = (array![[1.0_f64, 0.0], [0.0, 2.0]], array![2.0, 5.0]);
/// let x = LeastSquares::new(&a).prior(&array![4.0, 0.0]).solve(&y, 1.0)?.into_x();
/// assert!((x[0] - 3.0).abs() < 1e-9);
/// let x = LeastSquares::new(&a).backend(Backend::Faer).solve(&y, 1.0)?.into_x();
/// assert!((x[0] - 1.0).abs() < 1e-9);
/// assert_eq!(LeastSquares::new(&a).matrix().as_dense(), Some(a.view()));
/// assert_eq!(LeastSquares::new(&a).get_penalty().to_matrix(2)?, array![[1.0, 0.0], [0.0, 1.0]]);
/// assert_eq!(LeastSquares::new(&a).weights(&y).get_weights(), Some(y.view()));
/// assert_eq!(LeastSquares::new(&a).get_prior(), None);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct LeastSquares<'a, T: Scalar> {
    a: Operand<'a, T>,
    penalty: Penalty<'a, T>,
    weights: Option<Borrowed<'a, T::Real, Ix1>>,
    prior: Option<Borrowed<'a, T, Ix1>>,
    backend: Backend,
}

impl<'a, T: Scalar> LeastSquares<'a, T> {
    /// The ridge problem for the matrix `a`.
    ///
    /// See [the example](Self#example-smooth-a-noisy-signal-that-has-a-gap).
    pub fn new(a: impl Into<Operand<'a, T>>) -> Self {
        Self {
            a: a.into(),
            penalty: Penalty::identity(),
            weights: None,
            prior: None,
            backend: Backend::default(),
        }
    }

    /// Sets P.
    ///
    /// See [the example](Self#example-smooth-a-noisy-signal-that-has-a-gap).
    #[must_use]
    pub fn penalty(self, penalty: Penalty<'a, T>) -> Self {
        Self { penalty, ..self }
    }

    /// Sets P to the sum of `terms`, for which [`solve_tuned`](Self::solve_tuned) chooses a λ each. Any other call
    /// gives them all its one λ. [The manual](crate::guide::several_penalties) has the rules and the limits.
    ///
    /// # Example: shrink only the columns that are noise
    ///
    /// ```
    /// use ndarray::{Array1, Array2};
    /// use ndarray_tikhonov::{Criterion, LeastSquares, Penalty};
    ///
    /// let a = Array2::from_shape_fn((40, 6), |(i, j)| ((i * i * (j + 1)) as f64).sin());
    /// let y = &a.column(0) + &a.column(1) + Array1::from_shape_fn(40, |i| ((i * i * 9) as f64).sin() / 10.0);
    /// let terms = [Penalty::identity().on(0..2), Penalty::identity().on(2..6)];
    /// let solution = LeastSquares::new(&a).penalties(&terms).solve_tuned(&y, Criterion::reml())?;
    /// let lambdas = solution.selection().unwrap().term_lambdas();
    /// assert!(lambdas[1] > 100.0 * lambdas[0]);
    /// # Ok::<(), ndarray_tikhonov::Error>(())
    /// ```
    #[must_use]
    pub fn penalties(self, terms: &'a [Penalty<'a, T>]) -> Self {
        self.penalty(Penalty::each(terms))
    }

    /// Sets a weight wᵢ ≥ 0 for each row. Weights are not normalised: 2 equals the row twice.
    ///
    /// See [the example](Self#example-smooth-a-noisy-signal-that-has-a-gap).
    #[must_use]
    pub fn weights(self, weights: impl AsArray<'a, T::Real>) -> Self {
        Self { weights: Some(weights.into()), ..self }
    }

    /// Sets the prior x₀, so that the penalty is P(x − x₀). All right-hand sides share it.
    ///
    /// See [the example](Self#example-set-and-read-the-parts).
    #[must_use]
    pub fn prior(self, prior: impl AsArray<'a, T>) -> Self {
        Self { prior: Some(prior.into()), ..self }
    }

    /// Sets the library that factors matrices.
    ///
    /// See [the example](Self#example-set-and-read-the-parts).
    #[must_use]
    pub fn backend(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }

    /// The matrix A.
    ///
    /// See [the example](Self#example-set-and-read-the-parts).
    pub fn matrix(&self) -> &Operand<'a, T> {
        &self.a
    }

    /// The penalty P.
    ///
    /// See [the example](Self#example-set-and-read-the-parts).
    pub fn get_penalty(&self) -> &Penalty<'a, T> {
        &self.penalty
    }

    /// The weights, if any were set.
    ///
    /// See [the example](Self#example-set-and-read-the-parts).
    pub fn get_weights(&self) -> Option<ArrayView1<'a, T::Real>> {
        self.weights
    }

    /// The prior x₀, if one was set.
    ///
    /// See [the example](Self#example-set-and-read-the-parts).
    pub fn get_prior(&self) -> Option<ArrayView1<'a, T>> {
        self.prior
    }

    pub(crate) fn regression(&self) -> Regression<'a> {
        Regression {
            a: self.a.real(),
            penalty: self.penalty.form,
            weights: self.weights.map(coefficients::<T>),
            prior: self.prior.map(|prior| Matrix::vectors(prior.insert_axis(Axis(1)))),
            backend: self.backend,
        }
    }
}

impl<T: Scalar> Problem for LeastSquares<'_, T> {
    type Scalar = T;
}

impl<T: Scalar> Sealed for LeastSquares<'_, T> {
    fn real<'f>(&self) -> RealProblem<'f>
    where
        Self: 'f,
    {
        RealProblem::Regression(self.regression())
    }
}
