//! A penalty with its element type erased, and its checks.

use super::differences::Differences;
use crate::matrix::OwnedMatrix;
use crate::prelude::*;

#[derive(Clone, Copy, Debug)]
pub enum Form<'a> {
    Identity,
    Diagonal(Matrix<'a>),
    /// diag(1/w), which is how weights appear in a wide problem's equations.
    Reciprocal(Matrix<'a>),
    NormOf(Matrix<'a>),
    Quadratic(Matrix<'a>),
    Difference(Differences),
    /// A penalty that is not diagonal, on positive scales times x. Rounding the product into its entries
    /// would move its null space.
    Scaled(&'a OwnedPenalty, &'a [f64]),
}

/// A real penalty that outlives the caller's arrays.
#[derive(Clone, Debug)]
pub enum OwnedPenalty {
    Identity,
    /// One column.
    Diagonal(Array2<f64>),
    NormOf(OwnedMatrix),
    Quadratic(OwnedMatrix),
    Difference(Differences),
    Scaled(Box<Self>, Vec<f64>),
}

impl OwnedPenalty {
    pub(crate) fn form(&self) -> Form<'_> {
        match self {
            Self::Identity => Form::Identity,
            Self::Diagonal(d) => Form::Diagonal(Matrix::vectors(d.view())),
            Self::NormOf(l) => Form::NormOf(l.matrix()),
            Self::Quadratic(m) => Form::Quadratic(m.matrix()),
            &Self::Difference(differences) => Form::Difference(differences),
            Self::Scaled(penalty, scales) => Form::Scaled(penalty, scales),
        }
    }
}

impl<'a> Form<'a> {
    /// L or M, if the caller gave one.
    pub(crate) fn matrix(self) -> Option<Matrix<'a>> {
        if let Self::NormOf(matrix) | Self::Quadratic(matrix) = self { Some(matrix) } else { None }
    }
    /// The form without any scales.
    pub(crate) fn unscaled(self) -> Self {
        if let Self::Scaled(penalty, _) = self { penalty.form() } else { self }
    }

    /// About the entries of its root, or of M, for `n` real unknowns.
    #[cfg(feature = "sparse")]
    pub(crate) fn entries(&self, n: usize) -> usize {
        match self.unscaled() {
            Self::NormOf(matrix) | Self::Quadratic(matrix) => matrix.entries(),
            Self::Difference(differences) => {
                differences.stencils(n).map(|stencil| stencil.rows() * (differences.order + 1)).sum()
            }
            _ => n,
        }
    }

    pub(crate) fn is_diagonal(&self) -> bool {
        matches!(self, Self::Identity | Self::Diagonal(_))
    }

    pub(crate) fn is_positive_diagonal(&self) -> bool {
        matches!(self, Self::Identity) || matches!(self, Self::Diagonal(d) if d.range().0 > 0.0)
    }

    pub(crate) fn check_shape(&self, n: usize) -> Result<()> {
        match self.unscaled() {
            Self::Diagonal(d) if d.stored_dim().0 != n => Err(invalid!(
                "penalty",
                "has length {}, but there are {n} unknowns; it needs one entry for each",
                d.stored_dim().0
            )),
            Self::NormOf(l) if l.stored_dim().1 != n => Err(invalid!(
                "penalty",
                "has {} columns, but there are {n} unknowns; L needs one for each",
                l.stored_dim().1
            )),
            Self::NormOf(l) => check::size("penalty", &l),
            Self::Quadratic(m) => check::square("penalty", &m, n),
            Self::Difference(differences) => differences.check(n),
            _ => Ok(()),
        }
    }

    pub(crate) fn check_entries(&self) -> Result<()> {
        match &self.unscaled() {
            Self::Diagonal(d) => check::nonnegative("penalty", d),
            Self::NormOf(l) => check::finite("penalty", l),
            Self::Quadratic(m) if !m.is_operator() => {
                check::finite("penalty", m)?;
                check::symmetric("penalty", m, "for ‖Lx‖² use `Penalty::norm_of`")
            }
            _ => Ok(()),
        }
    }

    /// log₂ √|Mⱼⱼ| for `n` real unknowns.
    pub(crate) fn log_diagonal(&self, n: usize) -> Vec<f64> {
        let half_log = |value: &f64| value.abs().log2() / 2.0;
        match *self {
            Self::Identity => vec![0.0; n],
            Self::Scaled(penalty, scales) => penalty
                .form()
                .log_diagonal(n)
                .iter()
                .zip(scales)
                .map(|(log, scale)| log + scale.log2())
                .collect(),
            Self::Diagonal(d) => d.to_array().iter().map(half_log).collect(),
            Self::Reciprocal(w) => w.to_array().iter().map(|w| -half_log(w)).collect(),
            Self::NormOf(l) => l.column_log_norms(),
            Self::Quadratic(m) => m.diagonal().iter().map(half_log).collect(),
            Self::Difference(differences) => {
                let mut diagonal = vec![0.0; n];
                differences
                    .stencils(n)
                    .for_each(|stencil| stencil.for_each_entry(|_, j, value| diagonal[j] += value * value));
                diagonal.iter().map(half_log).collect()
            }
        }
    }
}

pub(crate) const SHARED_NULL_VECTOR: &str = "no λ helps, because `a` and the `penalty` share a null vector, or nearly so: penalise that direction too";

pub(crate) fn is_shared_null_vector(error: &Error) -> bool {
    error.to_string().contains(SHARED_NULL_VECTOR)
}
