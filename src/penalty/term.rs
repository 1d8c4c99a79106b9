//! One term of a penalty: w·T·M·T, for a weight w and the diagonal `scale` T of the unknowns.

use std::borrow::Cow;
use std::ops::Range;

use super::differences::Stencil;
use crate::backend::Backend;
use crate::kernel::{Precision, ScaledMatrix, StackedRows};
use crate::prelude::*;

#[derive(Clone)]
pub(crate) struct Term<'a> {
    pub weight: TripleDouble,
    pub kind: TermKind<'a>,
    /// The unknowns that it acts on. Every method below sees those alone.
    pub columns: Range<usize>,
    /// A power of two in the root of the weight, which is taken into T.
    pub exponent: i32,
}

#[derive(Clone)]
pub(crate) enum TermKind<'a> {
    /// The entries of w·T·M·T, since T alone could overflow. The `weight` of such a term is 1.
    Diagonal(Vec<TripleDouble>),
    /// L, with M = LᵀL.
    NormOf(Matrix<'a>),
    Differences(Stencil),
    Quadratic(Matrix<'a>),
}

fn right_scaled<'s>(matrix: Matrix<'s>, scale: &'s [f64]) -> ScaledMatrix<'s> {
    ScaledMatrix { matrix, row_scale: None, column_scale: Some(scale) }
}

fn both_scaled<'s>(matrix: Matrix<'s>, scale: &'s [f64]) -> ScaledMatrix<'s> {
    ScaledMatrix { row_scale: Some(scale), ..right_scaled(matrix, scale) }
}

fn stack<'s>(matrix: Matrix<'s>, scale: &'s [f64]) -> StackedRows<'s> {
    StackedRows { matrix, column_scale: Some(scale), targets: None, row_scale: None }
}

impl Term<'_> {
    /// The part of T for the unknowns of this term, times 2^`exponent`.
    pub fn scale<'s>(&self, whole: &'s [f64]) -> Cow<'s, [f64]> {
        let own = &whole[self.columns.clone()];
        if self.exponent == 0 {
            own.into()
        } else {
            own.iter().map(|&scale| scalbn(scale, self.exponent)).collect()
        }
    }

    /// The term times `vectors`, from the caller's own arrays. `scale` must hold powers of two.
    pub fn times(&self, scale: &[f64], vectors: ExtendedView<'_>, precision: Precision) -> Extended {
        let mut out = Array2::default(vectors.dim().f());
        match self.kind {
            TermKind::Diagonal(ref entries) => {
                Zip::indexed(&mut out).and(vectors).for_each(|(i, _), out, &v| *out = v * entries[i])
            }
            TermKind::NormOf(l) => {
                let l = right_scaled(l, scale);
                out = l.t().times(l.times(vectors, precision).view(), precision);
            }
            // The form sees only the Hermitian part of M.
            TermKind::Quadratic(m) => {
                let m = both_scaled(m, scale);
                out = m.times(vectors, precision);
                out.zip_mut_with(&m.t().times(vectors, precision), |a, &b| *a = (*a + b) * 0.5);
            }
            TermKind::Differences(stencil) => {
                for (vector, mut out) in vectors.columns().into_iter().zip(out.columns_mut()) {
                    let mut image = vec![TripleDouble::default(); stencil.rows()];
                    stencil.for_each_entry(&mut |i, j, value| image[i] += vector[j] * (value * scale[j]));
                    stencil.for_each_entry(&mut |i, j, value| out[j] += image[i] * (value * scale[j]));
                }
            }
        }
        if self.weight == 1.0.into() { out } else { out.mapv_into(|value| value * self.weight) }
    }

    pub fn add_to(&self, scale: &[f64], mut matrix: ArrayViewMut2<'_, f64>) {
        match self.kind {
            TermKind::Diagonal(ref entries) => {
                matrix.diag_mut().iter_mut().zip(entries).for_each(|(sum, entry)| *sum += entry.rounded());
            }
            TermKind::NormOf(l) => matrix.scaled_add(self.weight.rounded(), &stack(l, scale).gram().matrix),
            TermKind::Quadratic(m) => {
                let m = both_scaled(m, scale).to_array();
                Zip::from(matrix)
                    .and(&m)
                    .and(m.t())
                    .for_each(|sum, a, b| *sum += self.weight.rounded() * (a + b) / 2.0);
            }
            TermKind::Differences(stencil) => {
                let mut row = Vec::new();
                let mut current = 0;
                stencil.for_each_entry(&mut |i, j, value| {
                    if std::mem::replace(&mut current, i) != i {
                        row.clear();
                    }
                    row.push((j, value * scale[j]));
                    for &(k, other) in &row {
                        matrix[(j, k)] += self.weight.rounded() * (value * scale[j]) * other;
                        matrix[(k, j)] = matrix[(j, k)];
                    }
                });
            }
        }
    }

    /// The rows of the root that the term was given by. xᵀMx has none.
    pub fn root_rows(&self) -> usize {
        match &self.kind {
            TermKind::Diagonal(entries) => entries.len(),
            TermKind::NormOf(l) => l.nrows(),
            TermKind::Differences(stencil) => stencil.rows(),
            TermKind::Quadratic(_) => 0,
        }
    }

    pub fn for_each_root_entry(&self, scale: &[f64], mut visit: impl FnMut(usize, usize, f64)) {
        let root = self.weight.rounded().sqrt();
        match self.kind {
            TermKind::Diagonal(ref entries) => {
                entries.iter().enumerate().for_each(|(j, entry)| visit(j, j, entry.rounded().sqrt()))
            }
            TermKind::NormOf(l) => {
                right_scaled(l, scale).for_each_entry(|i, j, value| visit(i, j, value * root))
            }
            TermKind::Differences(stencil) => {
                stencil.for_each_entry(&mut |i, j, value| visit(i, j, value * scale[j] * root))
            }
            TermKind::Quadratic(_) => {}
        }
    }

    /// Visits the entries of a term that is given as xᵀMx. Other terms have none.
    pub fn for_each_quadratic_entry(&self, scale: &[f64], mut visit: impl FnMut(usize, usize, f64)) {
        if let TermKind::Quadratic(m) = self.kind {
            both_scaled(m, scale).for_each_entry(|i, j, value| visit(i, j, value * self.weight.rounded()));
        }
    }

    /// A square root, or `None` if the term is indefinite.
    pub fn root(&self, scale: &[f64], backend: Backend) -> Result<Option<Array2<f64>>> {
        let mut root = Array2::zeros((scale.len(), scale.len()).f());
        match self.kind {
            TermKind::NormOf(l) => {
                root = backend.tall_triangle(&stack(l, scale)) * self.weight.rounded().sqrt()
            }
            TermKind::Quadratic(m) => {
                self.add_to(scale, root.view_mut());
                return semidefinite_root(root, m.epsilon(), backend);
            }
            _ => self.for_each_root_entry(scale, |i, j, value| root[(i, j)] = value),
        }
        Ok(Some(root))
    }
}

/// Eigenvalues that rounding by `epsilon` could have made negative count as zero.
fn semidefinite_root(matrix: Array2<f64>, epsilon: f64, backend: Backend) -> Result<Option<Array2<f64>>> {
    if let Ok(triangle) = backend.cholesky(matrix.clone()) {
        return Ok(Some(triangle));
    }
    let pairs = backend.eigh(matrix)?;
    let rounding = eigenvalue_rounding(pairs.values.len(), epsilon) * max_abs(&pairs.values);
    let roots = pairs.values.mapv(|value| value.max(0.0).sqrt());
    Ok((pairs.values[0] >= -rounding).then(|| (pairs.vectors * roots).reversed_axes()))
}
