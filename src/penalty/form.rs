//! The properties of a penalty, and the checks on it.

use super::kinds::{Form, OwnedPenalty, Sum, Summands};
use crate::prelude::*;

/// A dense block of this order costs a fraction of a second.
const SMALL_BLOCK: usize = 512;

impl OwnedPenalty {
    pub(crate) fn form(&self) -> Form<'_> {
        match self {
            Self::Identity => Form::Identity,
            Self::Diagonal(d) => Form::Diagonal(Matrix::vectors(d.view())),
            Self::NormOf(l) => Form::NormOf(l.matrix()),
            Self::Quadratic(m) => Form::Quadratic(m.matrix()),
            &Self::Difference(differences) => Form::Difference(differences),
            Self::Scaled(penalty, scales) => Form::Scaled(penalty, scales),
            Self::Sum(terms) => Form::Sum(Sum::new(Summands::Owned(terms), 1)),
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

    /// The approximate number of entries of its root, or of M, for `n` real unknowns.
    pub(crate) fn entries(&self, n: usize) -> usize {
        let of_term = |form: Self, n: usize| match form {
            Self::NormOf(matrix) | Self::Quadratic(matrix) => matrix.entries(),
            Self::Difference(differences) => {
                differences.stencils(n).map(|stencil| stencil.rows() * stencil.taps()).sum()
            }
            _ => n,
        };
        self.terms(n).into_iter().map(|term| of_term(term.form, term.columns.len())).sum()
    }

    pub(crate) fn is_diagonal(&self) -> bool {
        !self.has_term(|form| !matches!(form, Self::Identity | Self::Diagonal(_)))
    }

    /// Whether it is one term, and that has a diagonal inverse.
    pub(crate) fn is_positive_diagonal(&self) -> bool {
        matches!(self, Self::Identity) || matches!(self, Self::Diagonal(d) if d.range().0 > 0.0)
    }

    /// Whether a term is given as xᴴMx, and so has no exact root.
    pub(crate) fn has_quadratic(&self) -> bool {
        self.has_term(|form| matches!(form, Self::Quadratic(_)))
    }

    /// The largest machine epsilon of the terms that are given as xᴴMx, if there are any.
    pub(crate) fn quadratic_epsilon(&self) -> Option<f64> {
        let epsilon = |form| if let Self::Quadratic(m) = form { Some(m.epsilon()) } else { None };
        self.terms(0).into_iter().filter_map(|term| epsilon(term.form)).reduce(f64::max)
    }

    /// Whether no term is an operator, or a dense matrix that is not small.
    pub(crate) fn is_sparse(&self) -> bool {
        !self.has_term(|form| {
            form.matrix().is_some_and(|matrix| {
                matrix.is_operator() || (matrix.is_dense() && matrix.ncols() > SMALL_BLOCK)
            })
        })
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
            Self::Sum(sum) => sum.check_shape(n),
            _ => Ok(()),
        }
    }

    pub(crate) fn check_entries(&self) -> Result<()> {
        match &self.unscaled() {
            Self::Diagonal(d) => check::nonnegative("penalty", d),
            Self::NormOf(l) => check::finite("penalty", l),
            Self::Sum(_) => {
                self.terms(0).into_iter().try_for_each(|term| match term.weight.rounded().is_finite() {
                    true => term.form.check_entries(),
                    false => Err(invalid!("penalty", "has weights whose product is too large for an f64")),
                })
            }
            Self::Quadratic(m) if m.is_operator() => check::finite("penalty", m),
            Self::Quadratic(m) => {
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
            Self::Sum(_) => self.terms(n).into_iter().fold(vec![f64::NEG_INFINITY; n], |mut logs, term| {
                let own = term.form.log_diagonal(term.columns.len());
                logs[term.columns]
                    .iter_mut()
                    .zip(own)
                    .for_each(|(log, own)| *log = log_hypot(*log, own + half_log(&term.weight.rounded())));
                logs
            }),
            Self::Quadratic(m) => m.diagonal().iter().map(half_log).collect(),
            Self::Difference(differences) => {
                let mut diagonal = vec![0.0; n];
                differences.stencils(n).for_each(|stencil| {
                    stencil.for_each_entry(&mut |_, j, value| diagonal[j] += stencil.weight * value * value)
                });
                diagonal.iter().map(half_log).collect()
            }
        }
    }
}
