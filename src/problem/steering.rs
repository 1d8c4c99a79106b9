//! How a problem with constraints is solved. No `Solver` takes one, so it holds these options itself.

use std::fmt;
use std::ops::ControlFlow;

use crate::prelude::*;
use crate::progress::Progress;

type Watcher<'a> = &'a (dyn Fn(&Progress<'_>) -> ControlFlow<()> + Sync);

/// It only borrows. A closure of its own would give `Bounded` a destructor, and its borrows would last longer.
#[derive(Clone, Copy, Default)]
pub(crate) struct Steering<'a> {
    pub tolerance: Option<f64>,
    pub max_iterations: Option<usize>,
    pub start: Option<Matrix<'a>>,
    pub callback: Option<Watcher<'a>>,
}

impl fmt::Debug for Steering<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Steering");
        fields
            .field("tolerance", &self.tolerance)
            .field("max_iterations", &self.max_iterations)
            .finish_non_exhaustive()
    }
}

/// The builder methods of a problem that has `steering`.
macro_rules! steering_options {
    () => {
        /// Asks for ‖x − x*‖ ≤ `tolerance`·‖x*‖. The default is 10⁻¹², or 10⁻⁶ in single precision; an iteration on an
        /// operator aims at 10⁻¹⁰, or 10⁻⁵. For an image, 10⁻² is enough, and takes a fifth of the steps.
        ///
        /// See [the example](crate::Bounded#example-the-options).
        #[must_use]
        pub fn tolerance(mut self, tolerance: f64) -> Self {
            self.steering.tolerance = Some(tolerance);
            self
        }

        /// Sets the most steps of an iteration, for each right-hand side. Reaching it is an error, which holds
        /// [the last iterate](crate::Error::last_iterate). By default it is 20,000, and a factor then takes over if
        /// one is affordable.
        ///
        /// See [the example](crate::Bounded#example-the-options).
        #[must_use]
        pub fn max_iterations(mut self, max_iterations: usize) -> Self {
            self.steering.max_iterations = Some(max_iterations);
            self
        }

        /// Sets a guess at x, such as the answer at a nearby λ. It may lie outside the bounds, and does not move the
        /// answer.
        ///
        /// See [the example](crate::Bounded#example-the-options).
        #[must_use]
        pub fn warm_start(mut self, x: impl ndarray::AsArray<'a, T>) -> Self {
            self.steering.start = Some(Matrix::vectors(x.into().insert_axis(Axis(1))));
            self
        }

        /// Calls `callback` at the start and after each step of an iteration; a method that factors calls it before and
        /// after. If it breaks, the solve ends with the current x, which is within the bounds, and
        /// [`Solution::is_stopped`](crate::Solution::is_stopped) says so.
        ///
        /// The problem borrows it, as it does its arrays. Keep what it changes in an atomic or a `Mutex`.
        ///
        /// See [the example](crate::Bounded#example-the-options).
        #[must_use]
        pub fn callback(
            mut self,
            callback: &'a (dyn Fn(&$crate::Progress<'_>) -> std::ops::ControlFlow<()> + Sync),
        ) -> Self {
            self.steering.callback = Some(callback);
            self
        }
    };
}
pub(super) use steering_options;
