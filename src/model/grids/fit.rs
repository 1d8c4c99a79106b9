//! The result of a model on a grid.

use crate::kernel::typed_vector;
use crate::prelude::*;
use crate::solution::Selection;

/// A fit with its element type and its shape erased.
pub(super) struct GridEstimate {
    pub x: Array1<f64>,
    pub lambda: f64,
    pub selection: Option<Selection>,
}

/// The result of a [`GridSmoother`](crate::GridSmoother) or a `Deconvolution`.
///
/// See [the example](crate::GridSmoother#example-denoise-an-image-and-fill-a-hole).
#[derive(Clone, Debug)]
pub struct GridFit<T, D: Dimension> {
    values: Array<T, D>,
    lambda: f64,
    selection: Option<Selection>,
}

impl<T: Scalar<Real = T>, D: Dimension> GridFit<T, D> {
    pub(super) fn new(GridEstimate { x, lambda, selection }: GridEstimate, shape: D) -> Result<Self> {
        let values = typed_vector::<T>(&x, "the fitted values")?
            .into_shape_with_order(shape)
            .expect("there is one for each point");
        Ok(Self { values, lambda, selection })
    }

    /// Returns x, in the shape of y.
    ///
    /// See [the example](crate::GridSmoother#example-denoise-an-image-and-fill-a-hole).
    pub fn values(&self) -> &Array<T, D> {
        &self.values
    }

    /// Consumes the result, and returns x.
    ///
    /// See [the example](crate::GridSmoother#example-the-options).
    pub fn into_values(self) -> Array<T, D> {
        self.values
    }

    /// Returns the λ that was given or chosen.
    ///
    /// See [the example](crate::GridSmoother#example-denoise-an-image-and-fill-a-hole).
    pub fn lambda(&self) -> f64 {
        self.lambda
    }

    /// For a tuned model, returns the criterion, its score, and whether that was a true minimum.
    ///
    /// See [the example](crate::GridSmoother#example-denoise-an-image-and-fill-a-hole).
    pub fn selection(&self) -> Option<&Selection> {
        self.selection.as_ref()
    }
}
