//! What Newton's method returns.

use ndarray::{Array1, Array2};

use super::descent::End;
use super::region::Region;
use crate::error::Result;
use crate::kernel::scaling::norm;
use crate::scalar::Scalar;
use crate::solution::{from_real, typed_vector};
use crate::spectrum::Definiteness;

/// Where [`Newton`](crate::Newton) ended, and the evidence that it is a minimum. Every figure is of the
/// penalised cost. [`Newton`](crate::Newton) has an example.
#[derive(Clone, Debug)]
pub struct Minimum<T> {
    x: Array1<T>,
    value: f64,
    gradient_norm: f64,
    hessian: Array2<T>,
    curvature: Definiteness,
    iterations: usize,
    is_stopped: bool,
}

impl<T: Scalar> Minimum<T> {
    pub(super) fn new(region: &Region<'_>, iterations: usize, end: End) -> Result<Self> {
        Ok(Self {
            x: typed_vector(&region.point.x, "the minimiser")?,
            value: region.point.value,
            gradient_norm: norm(&region.local.gradient),
            hessian: from_real(region.local.hessian.view(), "the Hessian")?,
            curvature: match (region.local.model.curvature, end) {
                // No step along that curvature went down, so it is rounding.
                (Definiteness::Saddle, End::Stalled) => Definiteness::Degenerate,
                (curvature, _) => curvature,
            },
            iterations,
            is_stopped: end == End::Stopped,
        })
    }

    /// The minimiser.
    pub fn x(&self) -> &Array1<T> {
        &self.x
    }

    /// The minimiser, without the evidence.
    pub fn into_x(self) -> Array1<T> {
        self.x
    }

    /// f(x) + (λ/2)·P(x).
    pub fn value(&self) -> f64 {
        self.value
    }

    /// ‖∇f + λMx‖.
    pub fn gradient_norm(&self) -> f64 {
        self.gradient_norm
    }

    /// H + λM. [`Spectrum`](crate::Spectrum) gives its eigenvalues.
    pub fn hessian(&self) -> &Array2<T> {
        &self.hessian
    }

    /// The shape of the cost at x, judged with the rows of the Hessian scaled alike. Only a run that
    /// was stopped can end on a saddle.
    pub fn curvature(&self) -> Definiteness {
        self.curvature
    }

    /// The steps that were larger than the tolerance.
    pub fn iterations(&self) -> usize {
        self.iterations
    }

    /// Whether the callback ended the run, in which case x need not be a minimum.
    pub fn is_stopped(&self) -> bool {
        self.is_stopped
    }
}
