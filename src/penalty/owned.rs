//! Copies of a penalty, in any units of x.

use super::kinds::{Form, OwnedPenalty, OwnedTerm};
use super::scaled::ScaledPenalty;
use crate::matrix::OwnedMatrix;
use crate::prelude::*;

impl OwnedPenalty {
    /// Copies `form`, which acts on `n` unknowns.
    pub(crate) fn new(form: Form<'_>, n: usize) -> Result<Self> {
        if let Some(matrix) = form.matrix().filter(Matrix::is_dense) {
            check::order("penalty", matrix.ncols(), 1)?;
            check::sides("penalty", &matrix)?;
        }
        Ok(match form {
            Form::Identity => Self::Identity,
            Form::Diagonal(d) => Self::Diagonal(d.to_array()),
            Form::Reciprocal(w) => Self::Diagonal(w.to_array().recip()),
            Form::NormOf(l) => Self::NormOf(OwnedMatrix::new(l)),
            Form::Quadratic(m) => Self::Quadratic(OwnedMatrix::new(m)),
            Form::Difference(differences) => Self::Difference(differences),
            Form::Scaled(penalty, scales) => Self::Scaled(Box::new(penalty.clone()), scales.to_vec()),
            Form::Sum(_) => Self::sum(&[(form, 1.0)], n)?,
        })
    }

    /// The weighted sum of `forms` that have no scales.
    pub(crate) fn sum(forms: &[(Form<'_>, f64)], n: usize) -> Result<Self> {
        let mut terms = Vec::new();
        for &(form, weight) in forms {
            for term in form.terms(n) {
                let penalty = Self::new(term.form, term.columns.len())?;
                terms.push(OwnedTerm {
                    penalty,
                    columns: term.columns,
                    weight: (term.weight * weight).rounded(),
                });
            }
        }
        Ok(Self::Sum(terms))
    }

    /// Replaces a sum of diagonal terms by one diagonal, so that the dual form applies. The sum is kept if an
    /// entry would leave the normal range.
    pub(crate) fn merged(self, n: usize) -> Self {
        if !(matches!(self, Self::Sum(_)) && self.form().is_diagonal()) {
            return self;
        }
        let diagonal = ScaledPenalty::unscaled(self.form(), 1.0, n).diagonal().unwrap_or_default();
        let is_kept = |(entry, log): (&f64, f64)| entry.is_normal() || log == f64::NEG_INFINITY;
        match diagonal.iter().zip(self.form().log_diagonal(n)).all(is_kept) {
            true => Self::Diagonal(Array1::from(diagonal).insert_axis(Axis(1))),
            false => self,
        }
    }

    /// The same penalty on `scales`·x, for positive scales.
    pub(crate) fn on_scaled(self, scales: &Array1<f64>) -> Result<Self> {
        let n = scales.len();
        let column = scales.view().insert_axis(Axis(1));
        let diagonal = match &self {
            Self::Identity => Array2::ones((n, 1)),
            Self::Diagonal(d) => d.clone(),
            _ => return self.fits(scales).map(|()| Self::Scaled(Box::new(self), scales.to_vec())),
        };
        // Rounding an entry of a diagonal changes only the weight of that unknown, and not the null space.
        let product = &diagonal * &column * column;
        if diagonal.iter().zip(&product).all(|(&before, after)| before == 0.0 || after.is_normal()) {
            return Ok(Self::Diagonal(product));
        }
        // The product is out of range, but its square root may not be.
        let roots = diagonal.sqrt();
        Self::NormOf(OwnedMatrix::of_entries((n, n), |visit| (0..n).for_each(|j| visit(j, j, roots[(j, 0)]))))
            .on_scaled(scales)
    }

    /// Checks that each entry of L or M stays in range on `scales`·x.
    fn fits(&self, scales: &Array1<f64>) -> Result<()> {
        let penalty = ScaledPenalty::unscaled(self.form(), 1.0, scales.len());
        let mut fits = true;
        penalty
            .for_each_root_entry(&mut |_, j, value| fits &= value == 0.0 || (value * scales[j]).is_normal());
        penalty.for_each_quadratic_entry(&mut |i, j, value| {
            fits &= value == 0.0 || (value * (scales[i] * scales[j])).is_normal()
        });
        if fits {
            Ok(())
        } else {
            Err(Error::out_of_range("the `penalty` does not fit an f64 once `a` is standardised"))
        }
    }
}
