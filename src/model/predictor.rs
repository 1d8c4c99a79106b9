//! The part of a fit that predicts.

use std::marker::PhantomData;

use ndarray::Ix1;

use super::family::Family;
use super::linear::Linear;
use crate::kernel::typed_array;
use crate::matrix::Operand;
use crate::optimize::column;
use crate::prelude::*;

/// The coefficients of a [`RidgeFit`](crate::RidgeFit) or a [`GlmFit`](crate::GlmFit), without anything that its
/// statistics need. It holds no rows of the data, and its size is a few numbers for each coefficient.
///
/// Its predictions equal the fit's. It borrows nothing, and with the feature `serde` it can be saved and loaded.
///
/// # Example
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{Family, Glm, Ridge};
///
/// let (a, y) = (array![[1.0_f64], [2.0], [3.0], [4.0]], array![1.0, 3.0, 2.0, 4.0]);
/// let line = Ridge::new(3.0).fit(&a, &y)?.predictor();
/// assert!((line.predict(&array![[4.5]])?[0] - 3.5).abs() < 1e-12);
///
/// let log_years = array![0.0, 1.0, 0.0, 1.0];
/// let fit = Glm::new(Family::Poisson, 1.0).offset(&log_years).fit(&a, &y)?;
/// let counts = fit.predictor().predict_with_offset(&a, &log_years)?;
/// assert!((counts.sum() - 10.0).abs() < 1e-9);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Predictor<T, D: Dimension = Ix1> {
    pub(crate) linear: Linear,
    pub(crate) family: Family,
    pub(crate) has_offset: bool,
    pub(crate) axes: usize,
    output: PhantomData<fn() -> Array<T, D>>,
}

impl<T: Scalar<Real = T>, D: Dimension> Predictor<T, D> {
    pub(crate) fn new(linear: Linear, family: Family, has_offset: bool, axes: usize) -> Self {
        Self { linear, family, has_offset, axes, output: PhantomData }
    }

    /// Returns the mean of y at each row of `a`. For logistic regression that is the probability of 1.
    ///
    /// See [the example](Self#example).
    ///
    /// # Errors
    ///
    /// Fails if `a` has the wrong number of columns or is not finite, a prediction overflows, or the model was
    /// fitted with an offset.
    pub fn predict<'d>(&self, a: impl Into<Operand<'d, T>>) -> Result<Array<T, D>> {
        predicted_means(&self.linear, self.family, self.has_offset, a.into(), None, self.axes)
    }

    /// Returns the mean of y at each row of `a`, with `offset` added to the linear predictor.
    ///
    /// See [the example](Self#example).
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`predict`](Self::predict), and unless each row has one finite offset.
    pub fn predict_with_offset<'d>(
        &self,
        a: impl Into<Operand<'d, T>>,
        offset: &ArrayRef1<T>,
    ) -> Result<Array<T, D>> {
        predicted_means(&self.linear, self.family, self.has_offset, a.into(), Some(offset), self.axes)
    }
}

/// Returns the mean of each target at each row of `a`, as an array with this many `axes`.
pub(crate) fn predicted_means<T: Scalar, D: Dimension>(
    linear: &Linear,
    family: Family,
    has_offset: bool,
    a: Operand<'_, T>,
    offset: Option<&ArrayRef1<T>>,
    axes: usize,
) -> Result<Array<T, D>> {
    let a = a.stored("a")?;
    let offset = offset_for(has_offset, offset.map(column), a.nrows())?;
    let eta = offset.iter().fold(linear.predict(a)?, |eta, offset| eta + offset);
    typed_array(eta.mapv_into(|eta| family.mean(eta)).view(), axes, "the predictions")
}

/// Checks the `offset` of a prediction on this many `rows`, and returns it as one column.
pub(super) fn offset_for(
    has_offset: bool,
    offset: Option<Matrix<'_>>,
    rows: usize,
) -> Result<Option<Array2<f64>>> {
    let Some(offset) = offset else {
        return match has_offset {
            true => Err(invalid!(
                "offset",
                "was part of the fit, so predictions need one too; call `predict_with_offset`"
            )),
            false => Ok(None),
        };
    };
    check::length("offset", &offset, rows, "row")?;
    check::sides("offset", &offset)?;
    check::finite("offset", &offset)?;
    Ok(Some(offset.to_array()))
}
