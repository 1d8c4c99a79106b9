//! Copies of a penalty, in any units of x.

use super::form::{Form, OwnedPenalty};
use super::scaled::ScaledPenalty;
use crate::prelude::*;

impl OwnedPenalty {
    pub(crate) fn new(form: Form<'_>) -> Result<Self> {
        if let Form::NormOf(matrix) | Form::Quadratic(matrix) = &form {
            check::order("penalty", matrix.ncols(), 1)?;
            check::dense_size("penalty", matrix)?;
        }
        Ok(match form {
            Form::Identity => Self::Identity,
            Form::Diagonal(d) => Self::Diagonal(d.to_array()),
            Form::Reciprocal(w) => Self::Diagonal(w.to_array().recip()),
            Form::NormOf(l) => Self::NormOf(l.to_array()),
            Form::Quadratic(m) => Self::Quadratic(m.to_array()),
            Form::Difference(differences) => Self::Difference(differences),
            Form::Scaled(penalty, scales) => Self::Scaled(Box::new(penalty.clone()), scales.to_vec()),
        })
    }

    /// The same penalty on `scales`·x, for positive scales.
    pub(crate) fn on_scaled(self, scales: &Array1<f64>) -> Result<Self> {
        Ok(match (self.rounded_on_scaled(scales)?, self) {
            // Rounding an entry of a diagonal only moves that entry's own λ.
            (rounded, Self::Identity | Self::Diagonal(_)) => rounded,
            (_, penalty) => Self::Scaled(Box::new(penalty), scales.to_vec()),
        })
    }

    /// The same as one matrix, whose entries are rounded.
    pub(crate) fn rounded_on_scaled(&self, scales: &Array1<f64>) -> Result<Self> {
        let (n, column) = (scales.len(), scales.view().insert_axis(Axis(1)));
        let product = |before: &Array2<f64>, after: Array2<f64>| match before
            .iter()
            .zip(&after)
            .all(|(&before, after)| before == 0.0 || after.is_normal())
        {
            true => Ok(after),
            false => Err(Error::out_of_range("the `penalty` does not fit an f64 once `a` is standardised")),
        };
        Ok(match self {
            Self::Identity => Self::Diagonal(Array2::ones((n, 1))).rounded_on_scaled(scales)?,
            Self::Diagonal(d) => match product(d, d * &column * column) {
                Ok(d) => Self::Diagonal(d),
                // The roots have twice the range.
                Err(_) => {
                    check::order("a", n, 1)?;
                    Self::NormOf(Array2::from_diag(&d.column(0).sqrt())).rounded_on_scaled(scales)?
                }
            },
            Self::NormOf(l) => Self::NormOf(product(l, l * scales)?),
            Self::Quadratic(m) => Self::Quadratic(product(m, m * &(&column * scales))?),
            Self::Difference(differences) => {
                check::order("a", n, 1)?;
                let penalty = ScaledPenalty::unscaled(Form::Difference(*differences), 1.0, n);
                let mut l = Array2::zeros((penalty.root_rows(), n));
                penalty.for_each_root_entry(&mut |i, j, value| l[(i, j)] = value);
                Self::NormOf(l).rounded_on_scaled(scales)?
            }
            Self::Scaled(penalty, own) => penalty.rounded_on_scaled(&(scales * &aview1(own)))?,
        })
    }
}
