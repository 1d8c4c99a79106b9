//! The penalty's part of the scaled equations: Λ = Σ wₖ·T·Mₖ·T, a sum of weighted [terms](Term).
//!
//! T is a diagonal of powers of two, times any scales of the penalty itself. The weights include λ.

use std::borrow::Cow;
use std::sync::Arc;

use super::differences::Stencil;
use super::kinds::Form;
use super::sum::Placed;
use super::term::{Term, TermKind};
use crate::backend::{Backend, stacked};
use crate::kernel::Precision;
use crate::matrix::{Csr, Visit};
use crate::prelude::*;

#[derive(Clone)]
pub(crate) struct ScaledPenalty<'a> {
    terms: Arc<[Term<'a>]>,
    /// T.
    scale: Vec<f64>,
    /// The factors near 1 in T, if it is not only powers of two.
    significands: Option<Vec<f64>>,
}

/// Splits `factor` times a placed term into terms of one kind each, for Tⱼ = 2^`exponents[j]`.
fn parts_of<'a>(
    Placed { form, columns, weight }: &Placed<'a>,
    factor: f64,
    exponents: &[i32],
) -> Vec<Term<'a>> {
    let half = ScaledNumber::new(weight.rounded()).exponent / 2;
    let weight = weight.scalbn(-2 * half) * factor;
    let diagonal = |entry: &dyn Fn(usize, i32) -> TripleDouble| {
        let entries = exponents.iter().enumerate().map(|(j, &e)| entry(j, 2 * (e + half))).collect();
        vec![Term {
            weight: 1.0.into(),
            kind: TermKind::Diagonal(entries),
            columns: columns.clone(),
            exponent: 0,
        }]
    };
    let term = |kind| Term { weight, kind, columns: columns.clone(), exponent: half };
    match *form {
        Form::Reciprocal(w) => {
            let w = w.to_array();
            diagonal(&|j, e| match ScaledNumber::new(w[(j, 0)]) {
                // A row without weight takes no part; this pins its unknown at zero.
                ScaledNumber { significand: 0.0, .. } => 1.0.into(),
                w => (TripleDouble::reciprocal(w.significand) * weight).scalbn(e - w.exponent),
            })
        }
        _ if weight.rounded() == 0.0 => diagonal(&|_, _| TripleDouble::default()),
        Form::Identity => diagonal(&|_, e| weight.scalbn(e)),
        Form::Diagonal(d) => {
            let d = d.to_array();
            diagonal(&|j, e| weight * scalbn(d[(j, 0)], e))
        }
        Form::NormOf(l) => vec![term(TermKind::NormOf(l))],
        Form::Quadratic(m) => vec![term(TermKind::Quadratic(m))],
        Form::Difference(differences) => {
            let weighted = |stencil: Stencil| Term {
                weight: weight * stencil.weight,
                ..term(TermKind::Differences(stencil))
            };
            differences.stencils(exponents.len()).map(weighted).collect()
        }
        Form::Scaled(..) | Form::Sum(_) => unreachable!("a term is neither"),
    }
}

impl<'a> ScaledPenalty<'a> {
    /// `weight` times the penalty, for Tⱼ = 2^`exponents[j]`.
    pub fn new(form: Form<'a>, weight: f64, exponents: &[i32]) -> Self {
        let mut exponents = Cow::from(exponents);
        let mut significands = None::<Vec<f64>>;
        if let Form::Scaled(_, scales) = form {
            let scales = scales.iter().map(|&scale| ScaledNumber::new(scale));
            exponents.to_mut().iter_mut().zip(scales.clone()).for_each(|(e, scale)| *e += scale.exponent);
            significands = Some(scales.map(|scale| scale.significand).collect());
        }
        let entry = |(j, &e): (usize, &i32)| {
            scalbn(significands.as_ref().map_or(1.0, |all| all[j]), e.min(MAX_EXPONENT))
        };
        Self {
            terms: form
                .terms(exponents.len())
                .iter()
                .flat_map(|term| parts_of(term, weight, &exponents[term.columns.clone()]))
                .collect(),
            scale: exponents.iter().enumerate().map(entry).collect(),
            significands,
        }
    }

    /// On `n` unknowns in the caller's units.
    pub fn unscaled(form: Form<'a>, weight: f64, n: usize) -> Self {
        Self::new(form, weight, &vec![0; n])
    }

    pub fn is_diagonal(&self) -> bool {
        self.terms.iter().all(|term| matches!(term.kind, TermKind::Diagonal(_)))
    }

    /// The entries of Λ, if it is diagonal.
    pub fn diagonal(&self) -> Option<Vec<f64>> {
        self.terms.iter().try_fold(vec![0.0; self.scale.len()], |mut sums, term| {
            let TermKind::Diagonal(entries) = &term.kind else { return None };
            sums[term.columns.clone()]
                .iter_mut()
                .zip(entries)
                .for_each(|(sum, entry)| *sum += entry.rounded());
            Some(sums)
        })
    }

    /// Whether [`root`](Self::root) is as accurate as the entries of a matrix, and not only of its square.
    pub fn has_exact_root(&self) -> bool {
        !self.terms.iter().any(|term| matches!(term.kind, TermKind::Quadratic(_)))
    }

    /// Λ·`vectors`, from the caller's own arrays.
    pub fn times(&self, vectors: ExtendedView<'_>, precision: Precision) -> Extended {
        let sum = |powers: &[f64], vectors: ExtendedView<'_>| {
            let product = |term: &Term<'_>| {
                term.times(&term.scale(powers), vectors.slice(s![term.columns.clone(), ..]), precision)
            };
            let whole = self.terms.first().filter(|term| term.columns.len() == powers.len());
            let mut sum = whole.map_or_else(|| Array2::default(vectors.dim().f()), product);
            for term in &self.terms[usize::from(whole.is_some())..] {
                accumulate(&mut sum.slice_mut(s![term.columns.clone(), ..]), &product(term));
            }
            sum
        };
        let Some(significands) = &self.significands else { return sum(&self.scale, vectors) };
        // Only powers of two scale the entries of a matrix exactly, so the rest acts on the vectors.
        let powers: Vec<f64> =
            self.scale.iter().zip(significands).map(|(scale, rest)| scale / rest).collect();
        let scaled =
            |v: ExtendedView<'_>| Array2::from_shape_fn(v.dim().f(), |(j, k)| v[(j, k)] * significands[j]);
        scaled(sum(&powers, scaled(vectors).view()).view())
    }

    /// Λ·`vectors` in double-double, rounded.
    pub fn times_matrix(&self, vectors: &ArrayRef2<f64>) -> Array2<f64> {
        rounded(self.times(vectors.mapv(TripleDouble::from).view(), Precision::DoubleDouble).view())
    }

    pub fn times_vector(&self, vector: &ArrayRef1<f64>) -> Array1<f64> {
        self.times_matrix(&vector.view().insert_axis(Axis(1))).remove_axis(Axis(1))
    }

    /// xᵀΛx.
    pub fn value(&self, x: &ArrayRef1<f64>) -> f64 {
        self.times_vector(x).dot(x)
    }

    /// `matrix` += Λ.
    pub fn add_to(&self, matrix: &mut Array2<f64>) {
        for term in self.terms.iter() {
            term.add_to(
                &term.scale(&self.scale),
                matrix.slice_mut(s![term.columns.clone(), term.columns.clone()]),
            );
        }
    }

    /// The rows of the roots that the terms were given by, stacked.
    pub fn root_rows(&self) -> usize {
        self.terms.iter().map(Term::root_rows).sum()
    }

    pub fn for_each_root_entry(&self, visit: Visit<'_>) {
        self.terms.iter().fold(0, |first, term| {
            term.for_each_root_entry(&term.scale(&self.scale), |i, j, value| {
                visit(first + i, term.columns.start + j, value)
            });
            first + term.root_rows()
        });
    }

    /// The entries of the terms that have no such root.
    pub fn for_each_quadratic_entry(&self, visit: Visit<'_>) {
        for term in self.terms.iter() {
            let first = term.columns.start;
            term.for_each_quadratic_entry(&term.scale(&self.scale), |i, j, value| {
                visit(first + i, first + j, value)
            });
        }
    }

    /// L and M with Λ = LᵀL + M.
    pub fn sparse_parts(&self) -> [Csr; 2] {
        [self.sparse_root(self.scale.len()), self.sparse_quadratic(self.scale.len())]
    }

    /// L, padded with zeros to so many `columns`.
    pub fn sparse_root(&self, columns: usize) -> Csr {
        Csr::collect((self.root_rows(), columns), |visit| self.for_each_root_entry(visit))
    }

    /// M, padded with zeros to this `order`.
    pub fn sparse_quadratic(&self, order: usize) -> Csr {
        Csr::collect((order, order), |visit| self.for_each_quadratic_entry(visit))
    }

    /// A square F with FᵀF = Λ, or `None` if a term is indefinite beyond the rounding of its input.
    pub fn root(&self, backend: Backend) -> Result<Option<Array2<f64>>> {
        let n = self.scale.len();
        // Terms on unknowns of their own are blocks of one root, and need no merging.
        let mut layers = Vec::<Array2<f64>>::new();
        let mut ends = Vec::<usize>::new();
        for term in self.terms.iter() {
            let Some(root) = term.root(&term.scale(&self.scale), backend)? else { return Ok(None) };
            let layer = ends.iter().position(|&end| end <= term.columns.start).unwrap_or_else(|| {
                layers.push(Array2::zeros((n, n).f()));
                ends.push(0);
                ends.len() - 1
            });
            layers[layer].slice_mut(s![term.columns.clone(), term.columns.clone()]).assign(&root);
            ends[layer] = term.columns.end;
        }
        let merged =
            |sum: Array2<f64>, root: Array2<f64>| backend.triangle(stacked(sum.view(), root.view()), n, true);
        Ok(Some(layers.into_iter().reduce(merged).unwrap_or_default()))
    }
}
