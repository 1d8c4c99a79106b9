//! The penalty's part of the scaled equations: Λ = Σ wₖ·T·Mₖ·T, a sum of weighted [terms](Term).
//!
//! T is a diagonal of powers of two, times any scales of the penalty itself. The weights include λ.

use std::borrow::Cow;
use std::sync::Arc;

use super::form::Form;
use super::term::{Term, TermKind};
use crate::backend::{Backend, stacked};
use crate::kernel::Precision;
use crate::matrix::Csr;
use crate::matrix::Visit;
use crate::prelude::*;

#[derive(Clone)]
pub(crate) struct ScaledPenalty<'a> {
    terms: Arc<[Term<'a>]>,
    /// T.
    scale: Vec<f64>,
    /// The factors near 1 in T, if it is not only powers of two.
    significands: Option<Vec<f64>>,
}

/// The terms of `weight` times the penalty, for Tⱼ = 2^`exponents[j]`.
fn terms_of<'a>(form: Form<'a>, weight: f64, exponents: &[i32]) -> Arc<[Term<'a>]> {
    let diagonal = |entry: &dyn Fn(usize, i32) -> TripleDouble| {
        let entries = exponents.iter().enumerate().map(|(j, &e)| entry(j, 2 * e)).collect();
        Arc::new([Term { weight: 1.0, kind: TermKind::Diagonal(entries) }])
    };
    let term = |kind| Term { weight, kind };
    match form {
        Form::Scaled(penalty, _) => terms_of(penalty.form(), weight, exponents),
        Form::Reciprocal(w) => {
            let w = w.to_array();
            diagonal(&|j, e| match ScaledNumber::new(w[(j, 0)]) {
                // A row without weight takes no part; this pins its unknown at zero.
                ScaledNumber { significand: 0.0, .. } => 1.0.into(),
                w => (TripleDouble::reciprocal(w.significand) * weight).scalbn(e - w.exponent),
            })
        }
        _ if weight == 0.0 => diagonal(&|_, _| TripleDouble::default()),
        Form::Identity => diagonal(&|_, e| scalbn(weight, e).into()),
        Form::Diagonal(d) => {
            let d = d.to_array();
            diagonal(&|j, e| TripleDouble::from(scalbn(d[(j, 0)], e)) * weight)
        }
        Form::NormOf(l) => Arc::new([term(TermKind::NormOf(l))]),
        Form::Quadratic(m) => Arc::new([term(TermKind::Quadratic(m))]),
        Form::Difference(differences) => {
            differences.stencils(exponents.len()).map(TermKind::Differences).map(term).collect()
        }
    }
}

impl<'a> ScaledPenalty<'a> {
    /// `weight` times the penalty, for Tⱼ = 2^`exponents[j]`.
    pub fn new(form: Form<'a>, weight: f64, exponents: &[i32]) -> Self {
        let (mut exponents, mut significands) = (Cow::from(exponents), None::<Vec<f64>>);
        if let Form::Scaled(_, scales) = form {
            let scales = scales.iter().map(|&scale| ScaledNumber::new(scale));
            exponents.to_mut().iter_mut().zip(scales.clone()).for_each(|(e, scale)| *e += scale.exponent);
            significands = Some(scales.map(|scale| scale.significand).collect());
        }
        let entry = |(j, &e): (usize, &i32)| {
            scalbn(significands.as_ref().map_or(1.0, |all| all[j]), e.min(MAX_EXPONENT))
        };
        Self {
            terms: terms_of(form, weight, &exponents),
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
            sums.iter_mut().zip(entries).for_each(|(sum, entry)| *sum += term.weight * entry.rounded());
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
            let products = self.terms.iter().map(|term| term.times(powers, vectors, precision));
            products.reduce(|sum, product| sum + product).unwrap_or_else(|| Array2::default(vectors.dim()))
        };
        let Some(significands) = &self.significands else { return sum(&self.scale, vectors) };
        // Only powers of two scale the entries of a matrix exactly, so the rest acts on the vectors.
        let powers: Vec<f64> =
            self.scale.iter().zip(significands).map(|(scale, rest)| scale / rest).collect();
        let scaled =
            |v: ExtendedView<'_>| Array2::from_shape_fn(v.dim().f(), |(j, k)| v[(j, k)] * significands[j]);
        scaled(sum(&powers, scaled(vectors).view()).view())
    }

    pub fn times_vector(&self, vector: &ArrayRef1<f64>) -> Array1<f64> {
        let column = vector.mapv(TripleDouble::from).insert_axis(Axis(1));
        self.times(column.view(), Precision::DoubleDouble).column(0).mapv(TripleDouble::rounded)
    }

    /// xᵀΛx.
    pub fn value(&self, x: &ArrayRef1<f64>) -> f64 {
        self.times_vector(x).dot(x)
    }

    /// `matrix` += Λ.
    pub fn add_to(&self, matrix: &mut Array2<f64>) {
        self.terms.iter().for_each(|term| term.add_to(&self.scale, matrix));
    }

    /// The rows of the roots that the terms were given by, stacked.
    pub fn root_rows(&self) -> usize {
        self.terms.iter().map(Term::root_rows).sum()
    }

    pub fn for_each_root_entry(&self, visit: Visit<'_>) {
        self.terms.iter().fold(0, |first, term| {
            term.for_each_root_entry(&self.scale, |i, j, value| visit(first + i, j, value));
            first + term.root_rows()
        });
    }

    /// The entries of the terms that have no such root.
    pub fn for_each_quadratic_entry(&self, visit: Visit<'_>) {
        self.terms.iter().for_each(|term| term.for_each_quadratic_entry(&self.scale, &mut *visit));
    }

    /// L and M with Λ = LᵀL + M.
    pub fn sparse_parts(&self) -> [Csr; 2] {
        let n = self.scale.len();
        [
            Csr::collect((self.root_rows(), n), |visit| self.for_each_root_entry(visit)),
            Csr::collect((n, n), |visit| self.for_each_quadratic_entry(visit)),
        ]
    }

    /// A square F with FᵀF = Λ, or `None` if a term is indefinite beyond the rounding of its input.
    pub fn root(&self, backend: Backend) -> Result<Option<Array2<f64>>> {
        let roots: Result<Option<Vec<_>>> =
            self.terms.iter().map(|term| term.root(&self.scale, backend)).collect();
        let merged = |sum: Array2<f64>, root: Array2<f64>| {
            backend.triangle(stacked(sum.view(), root.view()), self.scale.len(), true)
        };
        Ok(roots?.map(|roots| roots.into_iter().reduce(merged).unwrap_or_default()))
    }
}

#[test]
fn overlapping_terms_add_up_with_their_weights() {
    let (l, m) = (ndarray::array![[1.0, 2.0]], ndarray::array![[2.0, 1.0], [1.0, 1.0]]);
    let [l, m] = [&l, &m].map(|matrix| Matrix::dense(matrix.view()));
    let terms = [(Form::NormOf(l), 3.0), (Form::Quadratic(m), 0.5), (Form::Identity, 4.0)];
    let terms =
        terms.into_iter().flat_map(|(form, weight)| terms_of(form, weight, &[0, 1]).to_vec()).collect();
    let penalty = ScaledPenalty { terms, scale: vec![1.0, 2.0], significands: None };
    let (expected, mut sum) = (ndarray::array![[8.0, 13.0], [13.0, 66.0]], Array2::zeros((2, 2)));
    penalty.add_to(&mut sum);
    assert_eq!(sum, expected);
    assert_eq!(penalty.value(&ndarray::array![1.0, -1.0]), 48.0);
    let root = penalty.root(Backend::Faer).unwrap().unwrap();
    assert!((root.t().dot(&root) - expected).iter().all(|error| error.abs() < 1e-13));
}
