//! Least squares with bounds on x.

use ndarray::{AsArray, Ix1};

use super::least_squares::LeastSquares;
use super::options::{IterativeOptions, constraint_options};
use crate::matrix::coefficients;
use crate::prelude::*;
use crate::progress::BorrowedCallback;
use crate::scalar::Borrowed;

/// A [`LeastSquares`] problem with bounds on each entry of x, for real data.
///
/// Clipping the unbounded solution to the bounds does not solve this problem, because the remaining entries
/// must then change too. [`solve_tuned`](Self::solve_tuned) chooses λ.
///
/// Reference: Stark and Parker, *Bounded-variable least-squares* (1995).
///
/// # Example: amounts that cannot be negative
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{Bounded, LeastSquares};
///
/// let (a, y) = (array![[1.0_f64, 1.0], [0.0, 1.0]], array![3.0, -3.0]);
/// let x = Bounded::nonnegative(LeastSquares::new(&a)).solve(&y, 0.5)?.into_x();
/// assert!((x[0] - 2.0).abs() < 1e-12 && x[1] == 0.0);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
///
/// # Example: the options
///
/// ```
/// use std::ops::ControlFlow;
/// use ndarray::array;
/// use ndarray_tikhonov::{Bounded, LeastSquares};
///
/// let (a, y) = (array![[1.0_f64, 1.0], [0.0, 1.0]], array![3.0, -3.0]);
/// let problem = Bounded::nonnegative(LeastSquares::new(&a)).tolerance(1e-4).max_iterations(500);
/// let before = problem.solve(&y, 1.0)?.into_x();
/// let x = problem.clone().warm_start(&before).solve(&y, 0.5)?.into_x();
/// assert!((x[0] - 2.0).abs() < 2e-4);
/// assert!(problem.callback(&|_| ControlFlow::Break(())).solve(&y, 0.5)?.is_stopped());
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Bounded<'a, T: Scalar<Real = T>> {
    pub(crate) problem: LeastSquares<'a, T>,
    bounds: Option<[Borrowed<'a, T, Ix1>; 2]>,
    pub(crate) options: IterativeOptions<'a, BorrowedCallback<'a>>,
}

impl<'a, T: Scalar<Real = T>> Bounded<'a, T> {
    /// The problem with the bounds x ≥ 0.
    ///
    /// See [the example](Self#example-amounts-that-cannot-be-negative).
    pub fn nonnegative(problem: LeastSquares<'a, T>) -> Self {
        Self { problem, bounds: None, options: IterativeOptions::default() }
    }

    /// The problem with the bounds `lower` ≤ x ≤ `upper`. A bound may be infinite, and equal bounds fix an
    /// entry.
    ///
    /// See [the example](Self#example-amounts-that-cannot-be-negative).
    pub fn new(problem: LeastSquares<'a, T>, lower: impl AsArray<'a, T>, upper: impl AsArray<'a, T>) -> Self {
        Self { problem, bounds: Some([lower.into(), upper.into()]), options: IterativeOptions::default() }
    }

    constraint_options!();

    /// The checked bounds.
    pub(crate) fn bounds(&self) -> Result<[Array1<f64>; 2]> {
        checked_bounds::<T>(self.bounds, self.problem.matrix().shape().1)
    }
}

/// The lower and upper bounds on `n` unknowns. `None` stands for x ≥ 0.
pub(crate) fn checked_bounds<T: Scalar<Real = T>>(
    bounds: Option<[Borrowed<'_, T, Ix1>; 2]>,
    n: usize,
) -> Result<[Array1<f64>; 2]> {
    let Some(bounds) = bounds else {
        return Ok([0.0, f64::INFINITY].map(|bound| Array1::from_elem(n, bound)));
    };
    let [lower, upper] = bounds.map(coefficients::<T>);
    check::length("lower", &lower, n, "column")?;
    check::length("upper", &upper, n, "column")?;
    let [lower, upper] = [lower, upper].map(|bound| Array1::from_iter(bound.to_array()));
    for (j, (&low, &high)) in lower.iter().zip(&upper).enumerate() {
        if !(low <= high && low < f64::INFINITY && high > f64::NEG_INFINITY) {
            return Err(invalid!(
                if high.is_nan() || high == f64::NEG_INFINITY { "upper" } else { "lower" },
                "leaves no finite value at index {j}, where the bounds are {low:?} and {high:?}"
            ));
        }
    }
    Ok([lower, upper])
}
