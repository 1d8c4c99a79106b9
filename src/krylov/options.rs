//! The options of an iterative solver.

use crate::problem::IterativeOptions;
use crate::solution::Method;

/// Enough for κ of about a thousand, at κ steps for each digit.
pub(crate) const DEFAULT_LIMIT: usize = 20_000;

/// What a run needs to know of the caller and of the method.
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
