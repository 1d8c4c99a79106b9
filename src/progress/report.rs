//! The report that an iteration gives its callback after each step.

use crate::prelude::*;
use crate::scalar::from_reals;

/// The state of an iteration, as a callback sees it.
///
/// Solves that share a solver call its callback one at a time. Within a rayon pool the callback runs on a
/// thread of its own, and so does any parallel work that it starts. If a call for one solve has not returned
/// within ten seconds, the other solves continue, since that call may be waiting for them. The callback then
/// gets their reports late, up to 128 MiB of them, and cannot stop those solves at those steps.
///
/// # Example: stop after two steps
///
/// ```
/// use std::ops::ControlFlow;
/// use ndarray_tikhonov::{Newton, Progress};
///
/// let newton = Newton::<f64>::new(0.1).callback(|progress: &Progress| {
///     println!("step {}: ‖gradient‖ = {:e}", progress.iteration(), progress.gradient_norm());
///     if progress.iteration() < 2 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
/// });
/// ```
///
/// # Example: watch an iteration
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{LeastSquares, Lsmr, Solver};
///
/// let (a, y) = (array![[1.0_f64, 0.0], [0.0, 2.0]], array![2.0, 5.0]);
/// let solver = Lsmr::new().callback(|progress| {
///     println!("about {:.0} digits", -progress.error_estimate().log10());
///     assert_eq!(progress.value(), None); // only `Newton` computes it
///     assert_eq!(progress.x::<f64>().unwrap().len(), 2);
///     std::ops::ControlFlow::Continue(())
/// });
/// solver.solve(&LeastSquares::new(&a), &y, 1.0)?;
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Debug)]
pub struct Progress<'p> {
    pub(crate) iteration: usize,
    pub(crate) gradient_norm: f64,
    pub(crate) error_estimate: f64,
    pub(crate) value: Option<f64>,
    pub(crate) lambda: Option<f64>,
    pub(crate) x: &'p [f64],
    pub(crate) parts: usize,
}

impl Progress<'_> {
    /// The steps taken so far.
    ///
    /// See [the example](Self#example-stop-after-two-steps).
    pub fn iteration(&self) -> usize {
        self.iteration
    }

    /// The norm of the gradient of a cost, or of the residual of the normal or shifted equations. That residual
    /// r is measured as √(rᴴPr), where P is the preconditioner, or the scaling that a solver gives to columns
    /// of unequal size.
    ///
    /// See [the example](Self#example-stop-after-two-steps).
    pub fn gradient_norm(&self) -> f64 {
        self.gradient_norm
    }

    /// The running estimate of the error, which the solver compares with its tolerance. It is verified only at
    /// the end.
    ///
    /// See [the example](Self#example-watch-an-iteration).
    pub fn error_estimate(&self) -> f64 {
        self.error_estimate
    }

    /// In a search for one λ: the λ that is being tried.
    ///
    /// See [the example](crate::Criterion::callback).
    pub fn lambda(&self) -> Option<f64> {
        self.lambda
    }

    /// The penalised objective, if the method computes it. In a search for one λ: its score, once that is known.
    ///
    /// See [the example](Self#example-watch-an-iteration).
    pub fn value(&self) -> Option<f64> {
        self.value
    }

    /// A copy of the iterate. `None` if it is real and `T` is complex, or the reverse, and in a search for λ.
    ///
    /// See [the example](Self#example-watch-an-iteration).
    pub fn x<T: Scalar>(&self) -> Option<Array1<T>> {
        (T::PARTS == self.parts).then(|| from_reals(self.x))
    }
}
