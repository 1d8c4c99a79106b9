//! The options of an iteration. An iterative solver holds them. So does a problem with constraints, since no
//! `Solver` takes such a problem.

use super::real::RealProblem;
use crate::prelude::*;
use crate::progress::{BorrowedCallback, Callback};

#[derive(Clone, Copy, Debug)]
pub(crate) struct IterativeOptions<'a, C = Callback<'a>> {
    pub tolerance: Option<f64>,
    pub max_iterations: Option<usize>,
    pub start: Option<Matrix<'a>>,
    pub preconditioner: Option<Matrix<'a>>,
    pub callback: Option<C>,
}

impl<C> Default for IterativeOptions<'_, C> {
    fn default() -> Self {
        Self { tolerance: None, max_iterations: None, start: None, preconditioner: None, callback: None }
    }
}

impl<'a> IterativeOptions<'a, BorrowedCallback<'a>> {
    pub fn shared(self) -> IterativeOptions<'a> {
        let Self { tolerance, max_iterations, start, preconditioner, callback } = self;
        let callback = callback.map(|callback| Callback::new(callback.0));
        IterativeOptions { tolerance, max_iterations, start, preconditioner, callback }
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

/// The builder methods of a problem that has `options`.
macro_rules! constraint_options {
    () => {
        /// Asks for ‖x − x*‖ ≤ `tolerance`·‖x*‖. The default is 10⁻¹², or 10⁻⁶ in single precision; an iteration on an
        /// operator aims at 10⁻¹⁰, or 10⁻⁵. For an image, 10⁻² is enough, and takes a fifth of the steps.
        ///
        /// See [the example](crate::Bounded#example-the-options).
        #[must_use]
        pub fn tolerance(mut self, tolerance: f64) -> Self {
            self.options.tolerance = Some(tolerance);
            self
        }

        /// Sets the maximum number of iterations for each right-hand side. Reaching it is an error, which holds
        /// [the last iterate](crate::Error::last_iterate). By default the limit is 20,000, after which a direct
        /// method is used if one is affordable.
        ///
        /// See [the example](crate::Bounded#example-the-options).
        #[must_use]
        pub fn max_iterations(mut self, max_iterations: usize) -> Self {
            self.options.max_iterations = Some(max_iterations);
            self
        }

        /// Sets the starting point, such as the solution at a nearby λ. It may lie outside the bounds, and does
        /// not change the solution.
        ///
        /// See [the example](crate::Bounded#example-the-options).
        #[must_use]
        pub fn warm_start(mut self, x: impl ndarray::AsArray<'a, T>) -> Self {
            self.options.start = Some(Matrix::vectors(x.into().insert_axis(Axis(1))));
            self
        }

        /// Calls `callback` at the start and after each step of an iteration; a method that factors calls it before and
        /// after. If it breaks, the solve for that target ends with the current x, which is within the bounds, and
        /// [`Solution::is_stopped`](crate::Solution::is_stopped) says so.
        ///
        /// The problem borrows the callback, as it does its arrays. Keep any state that the callback changes in
        /// an atomic or a `Mutex`.
        ///
        /// See [the example](crate::Bounded#example-the-options).
        #[must_use]
        pub fn callback(
            mut self,
            callback: &'a (dyn Fn(&$crate::Progress<'_>) -> std::ops::ControlFlow<()> + Sync),
        ) -> Self {
            self.options.callback = Some($crate::progress::BorrowedCallback(callback));
            self
        }
    };
}
pub(super) use constraint_options;
