//! A penalty as a list of terms, each with its weight and its unknowns.

use std::ops::Range;

use super::kinds::{AnyPenalties, Form, OwnedTerm, Sum, Summands};
use crate::prelude::*;

/// A weighted penalty on some of the unknowns. Those that [`Form::terms`] returns are neither sums nor scaled.
#[derive(Clone)]
pub(crate) struct Placed<'a> {
    pub form: Form<'a>,
    /// In real unknowns.
    pub columns: Range<usize>,
    pub weight: TripleDouble,
}

impl<'a> AnyPenalties<'a> {
    fn forms(self) -> Vec<Form<'a>> {
        match self {
            Self::F32(all) => all.iter().map(|term| term.form).collect(),
            Self::F64(all) => all.iter().map(|term| term.form).collect(),
            Self::C32(all) => all.iter().map(|term| term.form).collect(),
            Self::C64(all) => all.iter().map(|term| term.form).collect(),
        }
    }
}

impl<'a> Sum<'a> {
    pub(super) fn new(source: Summands<'a>, parts: usize) -> Self {
        Self { source, window: None, overhangs: false, parts }
    }

    /// Restricts the sum to the unknowns in `range`. An existing window is taken relative to that range.
    pub(super) fn on(self, Range { start, end }: Range<usize>) -> Self {
        match self.window {
            Some((first, last)) if first <= last && last <= end.saturating_sub(start) => {
                Self { window: Some((start + first, start + last)), ..self }
            }
            inner => {
                Self { window: Some((start, end)), overhangs: self.overhangs || inner.is_some(), ..self }
            }
        }
    }

    /// The penalties directly within the sum, which may be sums themselves, on a window of `n` unknowns.
    fn children(&self, n: usize) -> Vec<Placed<'a>> {
        let whole = |form, weight: f64| Placed { form, columns: 0..n, weight: weight.into() };
        let only = match self.source {
            Summands::Identity => Form::Identity,
            Summands::Diagonal(d) => Form::Diagonal(d),
            Summands::NormOf(l) => Form::NormOf(l),
            Summands::Quadratic(m) => Form::Quadratic(m),
            Summands::Difference(differences) => Form::Difference(differences),
            Summands::Terms(terms, weights) => {
                let weights = weights.unwrap_or_default().iter().copied().chain(std::iter::repeat(1.0));
                return terms
                    .forms()
                    .into_iter()
                    .zip(weights)
                    .map(|(form, weight)| whole(form, weight))
                    .collect();
            }
            Summands::Owned(terms) => {
                let placed = |term: &'a OwnedTerm| Placed {
                    columns: term.columns.clone(),
                    ..whole(term.penalty.form(), term.weight)
                };
                return terms.iter().map(placed).collect();
            }
        };
        vec![whole(only, 1.0)]
    }

    /// Checks the windows, the weights and each term, for `n` unknowns as the caller counts them.
    pub(super) fn check_shape(&self, n: usize) -> Result<()> {
        let (start, end) = self.window.unwrap_or((0, n));
        if self.overhangs {
            return Err(invalid!(
                "penalty",
                "is on {start}..{end}, and has a range within that which reaches beyond it"
            ));
        }
        if self.window.is_some() && !(start < end && end <= n) {
            return Err(invalid!(
                "penalty",
                "is on {start}..{end}, but needs a range that is not empty, within the {n} unknowns"
            ));
        }
        let children = self.children(end - start);
        match self.source {
            _ if children.is_empty() => {
                return Err(invalid!("penalty", "has no terms, but needs at least one"));
            }
            Summands::Terms(_, Some(weights)) if weights.len() != children.len() => {
                return Err(invalid!(
                    "penalty",
                    "has {} terms and {} weights; it needs one weight for each",
                    children.len(),
                    weights.len()
                ));
            }
            _ => {}
        }
        children.into_iter().enumerate().try_for_each(|(k, Placed { form, columns, weight })| {
            let weight = weight.words()[0];
            if !(0.0..f64::INFINITY).contains(&weight) {
                return Err(invalid!("penalty", "gives term {k} the weight {weight:?}; each must be finite and not negative"));
            }
            if form.matrix().is_some_and(|matrix| matrix.is_operator()) {
                return Err(invalid!("penalty", "has an operator in a sum or on a range, which needs the entries; pass a dense or sparse matrix"));
            }
            form.check_shape(columns.len())
        })
    }
}

impl<'a> Form<'a> {
    /// The terms of a penalty whose shape has been checked, on `n` real unknowns and without any scales.
    pub(crate) fn terms(self, n: usize) -> Vec<Placed<'a>> {
        let Self::Sum(sum) = self.unscaled() else {
            return vec![Placed { form: self.unscaled(), columns: 0..n, weight: 1.0.into() }];
        };
        let (start, end) = sum.window.map_or((0, n), |window| {
            (window.0.saturating_mul(sum.parts), window.1.saturating_mul(sum.parts))
        });
        let of_child = |Placed { form, columns, weight }: Placed<'a>| {
            let first = start.saturating_add(columns.start);
            form.terms(columns.len()).into_iter().map(move |term| Placed {
                columns: first.saturating_add(term.columns.start)..first.saturating_add(term.columns.end),
                weight: term.weight * weight.words()[0],
                ..term
            })
        };
        sum.children(end.saturating_sub(start)).into_iter().flat_map(of_child).collect()
    }

    /// Whether the predicate `is_such` holds for one of its terms.
    pub(crate) fn has_term(self, is_such: impl Fn(Self) -> bool) -> bool {
        match self.unscaled() {
            Self::Sum(_) => self.terms(0).into_iter().any(|term| is_such(term.form)),
            form => is_such(form),
        }
    }

    /// The terms that each get their own λ, if the caller has named any.
    pub(crate) fn tuned_terms(self) -> Option<Vec<Self>> {
        match self {
            Self::Sum(Sum { source: Summands::Terms(terms, None), window: None, .. }) => Some(terms.forms()),
            _ => None,
        }
    }

    /// The same terms with these `weights`.
    pub(crate) fn with_weights(self, weights: &'a [f64]) -> Self {
        match self {
            Self::Sum(sum @ Sum { source: Summands::Terms(terms, None), .. }) => {
                Self::Sum(Sum { source: Summands::Terms(terms, Some(weights)), ..sum })
            }
            _ => self,
        }
    }
}
