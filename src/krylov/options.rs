//! The options of an iterative solver.

use crate::problem::IterativeOptions;
use crate::solution::Method;

/// The default limit on the steps. At κ steps for each digit, it is enough for κ of about 1,000.
pub(crate) const DEFAULT_LIMIT: usize = 20_000;

/// The caller's options, and the properties of the method that a run needs.
#[derive(Clone)]
pub(crate) struct Settings<'a> {
    pub options: IterativeOptions<'a>,
    pub method: Method,
    /// The cause of a divergence, and its remedy.
    pub divergence: &'static str,
    /// The number of steps, if the caller gave that in place of a tolerance.
    pub steps: Option<usize>,
}

impl Settings<'_> {
    pub fn limit(&self) -> usize {
        self.options.max_iterations.unwrap_or(DEFAULT_LIMIT)
    }
}

/// The builder methods of a solver that has `options`.
macro_rules! iterative_options {
    () => {
        /// Requires ‖x − x*‖ ≤ `tolerance`·‖x*‖ for the exact solution x*. The same inequality must hold with each
        /// unknown multiplied by the norm of its column, so that units do not matter. The default is 10⁻¹⁰, or 10⁻⁵ in
        /// single precision.
        ///
        /// If rounding errors in the products prevent that accuracy, x is still returned provided that it has three
        /// digits. [`Solution::error_estimate`](crate::Solution::error_estimate) then gives its error.
        ///
        /// See [the example for `Lsmr`](crate::Lsmr#example-the-options).
        #[must_use]
        pub fn tolerance(mut self, tolerance: f64) -> Self {
            self.options.tolerance = Some(tolerance);
            self
        }

        /// Sets the limit on the steps for each right-hand side. The default is 20,000. Reaching it gives an error,
        /// which holds [the last iterate](crate::Error::last_iterate).
        ///
        /// See [the example for `Lsmr`](crate::Lsmr#example-go-on-from-where-a-run-ran-out).
        #[must_use]
        pub fn max_iterations(mut self, max_iterations: usize) -> Self {
            self.options.max_iterations = Some(max_iterations);
            self
        }

        /// Sets the starting vector. Unlike a [`prior`](crate::LeastSquares::prior), it does not change the solution.
        /// It is ignored where it could, as in least squares at λ = 0.
        ///
        /// See [the example for `Lsmr`](crate::Lsmr#example-go-on-from-where-a-run-ran-out).
        #[must_use]
        pub fn warm_start<T: $crate::Scalar>(mut self, x: impl ndarray::AsArray<'a, T>) -> Self {
            self.options.start =
                Some($crate::matrix::Matrix::vectors(x.into().insert_axis(ndarray::Axis(1))));
            self
        }

        /// Sets a Hermitian positive definite matrix or operator that approximates the **inverse** of AᴴWA + λM, or of
        /// A + λL. It reduces the number of steps, and does not change the solution.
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

        /// Calls `callback` at the start and after each step. If it returns `Break`, the iteration for that right-hand
        /// side ends with the current x, and [`Solution::is_stopped`](crate::Solution::is_stopped) is true.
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
