//! The options of an iterative solver.

use crate::prelude::*;
use crate::problem::{RealProblem, Steering};
use crate::progress::Callback;
use crate::solution::Method;

/// Enough for κ of about a thousand, at κ steps for each digit.
pub(crate) const DEFAULT_LIMIT: usize = 20_000;

#[derive(Clone, Debug, Default)]
pub(crate) struct IterativeOptions<'a> {
    pub tolerance: Option<f64>,
    pub max_iterations: Option<usize>,
    pub start: Option<Matrix<'a>>,
    pub preconditioner: Option<Matrix<'a>>,
    pub callback: Option<Callback<'a>>,
}

impl<'a> From<Steering<'a>> for IterativeOptions<'a> {
    fn from(Steering { tolerance, max_iterations, start, callback }: Steering<'a>) -> Self {
        Self { tolerance, max_iterations, start, preconditioner: None, callback: callback.map(Callback::new) }
    }
}

impl IterativeOptions<'_> {
    pub fn tolerance(&self, epsilon: f64) -> Result<f64> {
        check::tolerance(self.tolerance, epsilon, [1e-10, 1e-5])
    }

    pub fn check(&self, problem: &RealProblem<'_>) -> Result<()> {
        let a = problem.a();
        self.tolerance(a.epsilon())?;
        let check_entries = |name, matrix: &Matrix<'_>| match matrix.parts() == a.parts() {
            true => check::finite(name, matrix),
            false => Err(invalid!(name, "must be complex if the problem is, and real if not")),
        };
        if let Some(start) = &self.start {
            check::length("warm_start", start, a.stored_dim().1, "column")?;
            check_entries("warm_start", start)?;
        }
        if let Some(matrix) = &self.preconditioner {
            check::square("preconditioner", matrix, a.stored_dim().1)?;
            check_entries("preconditioner", matrix)?;
        }
        Ok(())
    }
}

/// What a run needs to know of the caller and of the method.
pub(crate) struct Settings<'a> {
    pub options: &'a IterativeOptions<'a>,
    pub method: Method,
    pub divergence: &'static str,
    pub parts: usize,
}

impl Settings<'_> {
    pub fn limit(&self) -> usize {
        self.options.max_iterations.unwrap_or(DEFAULT_LIMIT)
    }

    /// A random right-hand side can take more steps than the caller allowed for theirs.
    pub fn probe_limit(&self) -> usize {
        self.limit().max(DEFAULT_LIMIT)
    }
}

/// The builder methods of a solver that has `options`.
macro_rules! iterative_options {
    () => {
        /// Asks for ‖x − x*‖ ≤ `tolerance`·‖x*‖, and the same with each unknown times the norm of its
        /// column, so that units do not matter. The default is 10⁻¹⁰, or 10⁻⁵ in single precision.
        ///
        /// If rounding in the products stops the run short of that, x is returned as long as it has three
        /// digits, and [`Solution::error_estimate`](crate::Solution::error_estimate) tells how many.
        ///
        /// See [the example for `Lsmr`](crate::Lsmr#example-the-options).
        #[must_use]
        pub fn tolerance(mut self, tolerance: f64) -> Self {
            self.options.tolerance = Some(tolerance);
            self
        }

        /// Sets the most steps for each right-hand side. The default is 20,000. Reaching it is an error,
        /// which holds [the last iterate](crate::Error::last_iterate).
        ///
        /// See [the example for `Lsmr`](crate::Lsmr#example-go-on-from-where-a-run-ran-out).
        #[must_use]
        pub fn max_iterations(mut self, max_iterations: usize) -> Self {
            self.options.max_iterations = Some(max_iterations);
            self
        }

        /// Sets a guess at x. Unlike a [`prior`](crate::LeastSquares::prior) it does not move the answer,
        /// and where it could, as in least squares at λ = 0, it is not used.
        ///
        /// See [the example for `Lsmr`](crate::Lsmr#example-go-on-from-where-a-run-ran-out).
        #[must_use]
        pub fn warm_start<T: $crate::Scalar>(mut self, x: impl ndarray::AsArray<'a, T>) -> Self {
            self.options.start =
                Some($crate::matrix::Matrix::vectors(x.into().insert_axis(ndarray::Axis(1))));
            self
        }

        /// Sets a Hermitian positive definite matrix or operator that is near the **inverse** of
        /// AᴴWA + λM, or of A + λL. It saves steps, and does not move the answer.
        ///
        /// See [the example for `Lsmr`](crate::Lsmr#example-the-options).
        #[must_use]
        pub fn preconditioner<T: $crate::Scalar>(
            mut self,
            inverse: impl Into<$crate::Operand<'a, T>>,
        ) -> Self {
            self.options.preconditioner = Some(inverse.into().real());
            self
        }

        /// Calls `callback` at the start and after each step. If it breaks, that right-hand side ends
        /// with the current x, and [`Solution::is_stopped`](crate::Solution::is_stopped) says so.
        ///
        /// See [the example for `Lsmr`](crate::Lsmr#example-the-options).
        #[must_use]
        pub fn callback(
            mut self,
            callback: impl FnMut(&$crate::Progress<'_>) -> std::ops::ControlFlow<()> + Send + 'a,
        ) -> Self {
            self.options.callback = Some($crate::progress::Callback::in_turns(callback));
            self
        }
    };
}
pub(crate) use iterative_options;
