//! Least squares with equalities on x.

use ndarray::{AsArray, Ix1};

use super::bounded::checked_bounds;
use super::least_squares::LeastSquares;
use super::options::{IterativeOptions, constraint_options};
use crate::matrix::{Operand, coefficients};
use crate::prelude::*;
use crate::progress::BorrowedCallback;
use crate::scalar::Borrowed;

/// A [`LeastSquares`] problem with the equalities Cx = d, alone or with bounds, for real data.
///
/// Redundant constraints are allowed. Constraints that contradict each other or the bounds are an error. [The
/// manual](crate::guide::images#equalities) describes the method and its limits.
///
/// # Example: a mixture that sums to one
///
/// ```
/// use ndarray::{Array2, array};
/// use ndarray_tikhonov::{Constrained, LeastSquares};
///
/// let (a, y) = (Array2::eye(3), array![1.0_f64, 0.6, -0.5]);
/// let (sum, one) = (Array2::ones((1, 3)), array![1.0]);
/// let mixture = Constrained::new(LeastSquares::new(&a), &sum, &one);
/// let x = mixture.clone().nonnegative().solve(&y, 1.0)?.into_x();
/// assert!((x[0] - 0.6).abs() < 1e-12 && (x[1] - 0.4).abs() < 1e-12 && x[2] == 0.0);
/// let (lower, upper) = (array![0.0, 0.0, 0.0], array![0.3, 0.3, 0.3]);
/// assert!(mixture.bounds(&lower, &upper).solve(&y, 1.0).is_err());
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Constrained<'a, T: Scalar<Real = T>> {
    pub(crate) problem: LeastSquares<'a, T>,
    c: Operand<'a, T>,
    d: Borrowed<'a, T, Ix1>,
    /// The inner `None` stands for x ≥ 0.
    bounds: Option<Option<[Borrowed<'a, T, Ix1>; 2]>>,
    pub(crate) options: IterativeOptions<'a, BorrowedCallback<'a>>,
}

/// The equalities Cx = d and any bounds, after they have been checked.
pub(crate) struct Constraints<'a> {
    pub c: Matrix<'a>,
    pub d: Array1<f64>,
    pub bounds: Option<[Array1<f64>; 2]>,
}

impl<'a, T: Scalar<Real = T>> Constrained<'a, T> {
    /// The problem with the equalities `c`·x = `d`. `c` is dense or sparse, with a row for each equality. All
    /// right-hand sides share `d`.
    ///
    /// See [the example](Self#example-a-mixture-that-sums-to-one).
    pub fn new(problem: LeastSquares<'a, T>, c: impl Into<Operand<'a, T>>, d: impl AsArray<'a, T>) -> Self {
        Self { problem, c: c.into(), d: d.into(), bounds: None, options: IterativeOptions::default() }
    }

    /// Adds x ≥ 0.
    ///
    /// See [the example](Self#example-a-mixture-that-sums-to-one).
    #[must_use]
    pub fn nonnegative(self) -> Self {
        Self { bounds: Some(None), ..self }
    }

    /// Adds `lower` ≤ x ≤ `upper`, as in [`Bounded::new`](crate::Bounded::new).
    ///
    /// See [the example](Self#example-a-mixture-that-sums-to-one).
    #[must_use]
    pub fn bounds(self, lower: impl AsArray<'a, T>, upper: impl AsArray<'a, T>) -> Self {
        Self { bounds: Some(Some([lower.into(), upper.into()])), ..self }
    }

    constraint_options!();

    /// Checks the constraints. The shapes of the least-squares problem must have been checked.
    pub(crate) fn constraints(&self) -> Result<Constraints<'a>> {
        let n = self.problem.matrix().shape().1;
        let bounds = self.bounds.map(|bounds| checked_bounds::<T>(bounds, n)).transpose()?;
        let c = self.c.stored("c")?;
        let d = coefficients::<T>(self.d);
        let (rows, columns) = c.stored_dim();
        if columns != n {
            return Err(invalid!(
                "c",
                "has {columns} columns, but there are {n} unknowns; it needs one for each"
            ));
        }
        if d.nrows() != rows {
            return Err(invalid!(
                "d",
                "has length {}, but `c` has {rows} rows; it needs one entry for each",
                d.nrows()
            ));
        }
        check::sides("c", &c)?;
        check::finite("c", &c)?;
        check::finite("d", &d)?;
        Ok(Constraints { c, d: d.to_array().remove_axis(Axis(1)), bounds })
    }
}
