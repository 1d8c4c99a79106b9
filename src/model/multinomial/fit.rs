//! A fitted multinomial model.

use super::loss::softmax;
use crate::kernel::{from_real, typed_vector};
use crate::matrix::Operand;
use crate::model::linear::Linear;
use crate::optimize::argmax;
use crate::prelude::*;
use crate::solution::Selection;

/// A fit with its element type erased.
#[derive(Clone, Debug)]
pub(super) struct MultinomialEstimate {
    /// It has one target for each class.
    pub linear: Linear,
    pub labels: Vec<usize>,
    pub lambda: f64,
    pub selection: Option<Selection>,
    pub iterations: usize,
    pub deviance: f64,
}

impl MultinomialEstimate {
    /// Returns the score of each class at each row of `a`, in row-major order.
    fn scores(&self, a: Matrix<'_>) -> Result<Array2<f64>> {
        let scores = self.linear.predict(a)?;
        if max_abs(&scores).is_finite() {
            Ok(scores)
        } else {
            Err(Error::out_of_range("a score is too large for an f64"))
        }
    }
}

/// A fitted [`Multinomial`](crate::Multinomial) model. It borrows nothing, keeps nothing of the data but the means
/// of its columns, and with the feature `serde` it can be saved and loaded.
///
/// See [the example](crate::Multinomial#example-three-classes).
#[derive(Clone, Debug)]
pub struct MultinomialFit<T> {
    pub(super) estimate: MultinomialEstimate,
    coefficients: Array2<T>,
    intercepts: Array1<T>,
}

impl<T: Scalar<Real = T>> MultinomialFit<T> {
    pub(super) fn new(estimate: MultinomialEstimate) -> Result<Self> {
        Ok(Self {
            coefficients: from_real(estimate.linear.x.view(), "the coefficients")?,
            intercepts: typed_vector(&estimate.linear.intercepts, "the intercepts")?,
            estimate,
        })
    }

    /// Returns the label of each class, in increasing order.
    ///
    /// See [the example](crate::Multinomial#example-three-classes).
    pub fn labels(&self) -> &[usize] {
        &self.estimate.labels
    }

    /// Returns the coefficients in the units of the data, with a row for each column of the data and a column for
    /// each class.
    ///
    /// See [the example](crate::Multinomial#example-three-classes).
    pub fn coefficients(&self) -> &Array2<T> {
        &self.coefficients
    }

    /// Returns the intercept of each class, or zeros if none were fitted.
    ///
    /// See [the example](crate::Multinomial#example-three-classes).
    pub fn intercepts(&self) -> &Array1<T> {
        &self.intercepts
    }

    /// Returns the λ that was given or chosen.
    ///
    /// See [the example](crate::Multinomial#example-the-options).
    pub fn lambda(&self) -> f64 {
        self.estimate.lambda
    }

    /// For a tuned model, returns the mean weighted deviance of the rows left out, and whether that was a true
    /// minimum.
    ///
    /// See [the example](crate::Multinomial#example-the-options).
    pub fn selection(&self) -> Option<&Selection> {
        self.estimate.selection.as_ref()
    }

    /// Returns the number of Newton steps at the final λ, not counting the last one, which is within the tolerance.
    ///
    /// See [the example](crate::Multinomial#example-three-classes).
    pub fn iterations(&self) -> usize {
        self.estimate.iterations
    }

    /// Returns −2 times the weighted log-likelihood, without the penalty.
    ///
    /// See [the example](crate::Multinomial#example-three-classes).
    pub fn deviance(&self) -> f64 {
        self.estimate.deviance
    }

    /// Returns the probabilities, with a row for each row of `a` and a column for each class, in the order of the
    /// [`labels`](Self::labels).
    ///
    /// See [the example](crate::Multinomial#example-three-classes).
    ///
    /// # Errors
    ///
    /// Fails if `a` has the wrong number of columns or is not finite, or a score overflows.
    pub fn probabilities<'d>(&self, a: impl Into<Operand<'d, T>>) -> Result<Array2<T>> {
        let mut scores = self.estimate.scores(a.into().stored("a")?)?;
        softmax(scores.as_slice_mut().expect("it is row-major"), self.labels().len(), |_| (0, 0.0));
        from_real(scores.view(), "the probabilities")
    }

    /// Returns the likeliest label for each row of `a`. A tie goes to the least label.
    ///
    /// See [the example](crate::Multinomial#example-three-classes).
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`probabilities`](Self::probabilities).
    pub fn predict<'d>(&self, a: impl Into<Operand<'d, T>>) -> Result<Array1<usize>> {
        Ok(self.estimate.scores(a.into().stored("a")?)?.map_axis(Axis(1), |row| self.labels()[argmax(&row)]))
    }
}
