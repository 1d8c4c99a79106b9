//! What a solver returns.

use std::fmt;

use ndarray::{Ix1, Ix2};

use super::selection::Selection;
use crate::kernel::{from_real, with_axes};
use crate::prelude::*;

/// The bound on the contraction of refinement with a Cholesky factor at κ = 10⁵, which is about 100·ε·κ².
const GRAM_CONTRACTION: f64 = 1e-4;
/// The same bound for a QR factor, which is about 100·ε·κ.
const QR_CONTRACTION: f64 = 1e-9;

/// The method that produced a [`Solution`].
///
/// # Example
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{LeastSquares, Method};
///
/// let (a, y) = (array![[1.0_f64, 0.0], [0.0, 2.0]], array![2.0, 5.0]);
/// let solution = LeastSquares::new(&a).solve(&y, 1.0)?;
/// assert_eq!(solution.method(), Method::Cholesky);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Method {
    /// A Cholesky factorisation, with pivoting where it decides the rank at λ = 0.
    Cholesky,
    /// A QR factorisation.
    Qr,
    /// A singular value decomposition, which also decides the rank at λ = 0.
    Svd,
    /// An LU factorisation with partial pivoting.
    Lu,
    /// A symmetric eigendecomposition.
    EigenShift,
    /// A Neumann series.
    Neumann,
    /// LSMR.
    Lsmr,
    /// Conjugate gradients, which are projected where x has bounds.
    ConjugateGradient,
    /// MINRES.
    Minres,
    /// An active-set method, for bounds on x.
    ActiveSet,
    /// Newton's method on the dual problem, for bounds on the x of a wide matrix.
    DualNewton,
    /// BiCGSTAB, for a sparse unsymmetric system.
    Bicgstab,
    /// Conjugate gradients with a multigrid cycle, for differences on a grid.
    Multigrid,
    /// A solver outside this crate, by name.
    Other(&'static str),
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Other(name) => f.pad(name),
            known => f.pad(&format!("{known:?}")),
        }
    }
}

/// A solution x, with the method, the error estimate and the residual. x has one column for each right-hand
/// side, or is a vector if y was.
///
/// # Example: see how an answer was reached
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::LeastSquares;
///
/// let a = array![[1.0, 2.0], [2.0, 4.0], [3.0, 6.0]];
/// let solution = LeastSquares::new(&a).solve(&array![5.0, 10.0, 15.0], 0.0)?;
/// assert_eq!(solution.rank(), Some(1));
/// assert_eq!(solution.x(), array![1.0, 2.0]);
/// assert!(solution.error_estimate() <= 1e-12);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
///
/// # Example: read the evidence
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::LeastSquares;
///
/// let (a, y) = (array![[1.0_f64, 0.0], [0.0, 2.0]], array![2.0, 5.0]);
/// let solution = LeastSquares::new(&a).solve(&y, 1.0)?;
/// assert_eq!(solution.lambda(), 1.0);
/// assert_eq!(solution.method().to_string(), "Cholesky");
/// assert!((solution.residual_norm() - 2.0_f64.sqrt()).abs() < 1e-9);
/// assert_eq!(solution.iterations(), 0); // no refinement was needed
/// assert!(!solution.is_stopped());
/// assert!((solution.into_x()[0] - 1.0).abs() < 1e-9);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Solution<T, D: Dimension = Ix1> {
    x: Array<T, D>,
    report: Report,
    selection: Option<Selection>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Report {
    pub lambda: f64,
    pub method: Method,
    pub error_estimate: f64,
    pub residual_norm: f64,
    pub rank: Option<usize>,
    pub iterations: usize,
    pub is_stopped: bool,
}

impl Report {
    /// A report whose residual norm has not been computed yet.
    pub fn new(lambda: f64, method: Method, error_estimate: f64) -> Self {
        Self {
            lambda,
            method,
            error_estimate,
            residual_norm: f64::INFINITY,
            rank: None,
            iterations: 0,
            is_stopped: false,
        }
    }
}

impl<T, D: Dimension> Solution<T, D> {
    pub(crate) fn of(x: Array<T, D>, report: Report) -> Self {
        Self { x, report, selection: None }
    }

    /// A solution from a solver outside this crate.
    ///
    /// See [the example](Self#example-see-how-an-answer-was-reached).
    pub fn new(x: Array<T, D>, lambda: f64, method: Method, error_estimate: f64, residual_norm: f64) -> Self {
        Self::of(x, Report { residual_norm, ..Report::new(lambda, method, error_estimate) })
    }

    /// The solution x.
    ///
    /// See [the example](Self#example-see-how-an-answer-was-reached).
    pub fn x(&self) -> &Array<T, D> {
        &self.x
    }

    /// Returns x and drops the rest.
    ///
    /// See [the example](Self#example-read-the-evidence).
    pub fn into_x(self) -> Array<T, D> {
        self.x
    }

    /// The λ that was used.
    ///
    /// See [the example](Self#example-read-the-evidence).
    pub fn lambda(&self) -> f64 {
        self.report.lambda
    }

    /// If λ was chosen from the data: the criterion's score, and whether that was a true minimum.
    ///
    /// See [the example](crate::LeastSquares::solve_tuned).
    pub fn selection(&self) -> Option<&Selection> {
        self.selection.as_ref()
    }

    /// The method that was used.
    ///
    /// See [the example](Self#example-read-the-evidence).
    pub fn method(&self) -> Method {
        self.report.method
    }

    /// An estimate of ‖x − x*‖/‖x*‖, where x* solves the stored data exactly. With many right-hand sides, it is
    /// the largest such estimate. It is usually pessimistic, and the tests require it to be at least a tenth of
    /// the true error.
    ///
    /// See [the example](Self#example-see-how-an-answer-was-reached).
    pub fn error_estimate(&self) -> f64 {
        self.report.error_estimate
    }

    /// ‖√W·(Ax − y)‖ for least squares, or ‖(A + λL)x − y‖ for a shifted system, over all
    /// right-hand sides together.
    ///
    /// See [the example](Self#example-read-the-evidence).
    pub fn residual_norm(&self) -> f64 {
        self.report.residual_norm
    }

    /// The rank of √W·A. Only least squares at λ = 0 determines it.
    ///
    /// See [the example](Self#example-see-how-an-answer-was-reached).
    pub fn rank(&self) -> Option<usize> {
        self.report.rank
    }

    /// The number of steps of refinement or of an iterative solver, or the number of terms of a series. With
    /// many right-hand sides, it is the largest such number.
    ///
    /// See [the example](Self#example-read-the-evidence).
    pub fn iterations(&self) -> usize {
        self.report.iterations
    }

    /// Whether a callback ended the run, so that x need not meet the tolerance.
    ///
    /// See [the example](Self#example-read-the-evidence).
    pub fn is_stopped(&self) -> bool {
        self.report.is_stopped
    }
}

impl<T> Solution<T, Ix2> {
    /// Gives x the `axes` axes that y had.
    pub(crate) fn shaped<D: Dimension>(self, axes: usize) -> Result<Solution<T, D>> {
        Ok(Solution { x: with_axes(self.x, axes)?, report: self.report, selection: self.selection })
    }
}

/// A solution before it is given its element type.
pub(crate) struct Answer {
    pub x: Array2<f64>,
    /// The difference between the extended-precision solution and x, if it was requested.
    pub remainder: Option<Array2<f64>>,
    /// The relative error of x with that remainder.
    pub extended_error: f64,
    /// A bound on the relative error of the inverse that was used, before any refinement.
    pub contraction: f64,
    pub report: Report,
    pub selection: Option<Selection>,
}

impl Answer {
    pub fn new(x: Array2<f64>, report: Report) -> Self {
        Self {
            x,
            remainder: None,
            extended_error: report.error_estimate,
            contraction: f64::INFINITY,
            report,
            selection: None,
        }
    }

    /// An answer without error or residual, whose columns `x` are still to be [set](Self::set_column).
    pub fn unfilled(x: Array2<f64>, lambda: f64, method: Method) -> Self {
        Self::new(x, Report { residual_norm: 0.0, ..Report::new(lambda, method, 0.0) })
    }

    /// Sets column `k`, and takes its relative `error`, its `steps` and its `residual_norm` into the report.
    pub fn set_column(&mut self, k: usize, x: &ArrayRef1<f64>, error: f64, steps: usize, residual_norm: f64) {
        self.x.column_mut(k).assign(x);
        let report = &mut self.report;
        report.error_estimate = report.error_estimate.max(error);
        report.iterations = report.iterations.max(steps);
        report.residual_norm = report.residual_norm.hypot(residual_norm);
        self.extended_error = report.error_estimate;
    }

    /// Whether κ is below about 10⁵, where even the errors of order ε·κ² are too small to show in a statistic.
    pub fn is_well_conditioned(&self) -> bool {
        self.contraction
            <= if self.report.method == Method::Cholesky { GRAM_CONTRACTION } else { QR_CONTRACTION }
    }

    /// Returns x plus any remainder.
    pub fn into_extended(self) -> Extended {
        let mut x = self.x.mapv(TripleDouble::from);
        self.remainder.inspect(|remainder| accumulate(&mut x, remainder));
        x
    }

    pub fn typed<T: Scalar>(self) -> Result<Solution<T, Ix2>> {
        Ok(Solution {
            x: from_real(self.x.view(), "the solution")?,
            report: self.report,
            selection: self.selection,
        })
    }
}
