//! The penalty of the softmax model, which acts on the coefficients of each class alike.

use super::columns::Columns;
use crate::kernel::Precision;
use crate::penalty::{Form, ScaledPenalty};
use crate::prelude::*;

/// Rows of the unknowns that one thread takes at a time.
pub(super) const BLOCK: usize = 2_048;

/// The matrix λM on the scaled unknowns.
pub(super) struct ClassPenalty<'p> {
    pub whole: ScaledPenalty<'p>,
    /// Its diagonal, with 0 for the intercept.
    pub diagonal: Vec<f64>,
    is_diagonal: bool,
    pub columns: usize,
}

impl<'p> ClassPenalty<'p> {
    pub fn new(form: Form<'p>, lambda: f64, columns: &Columns) -> Self {
        let whole = ScaledPenalty::new(form, lambda, &columns.exponents);
        let n = columns.exponents.len();
        let of_logs = || {
            form.log_diagonal(n)
                .iter()
                .zip(&columns.exponents)
                .map(|(log, &e)| (2.0 * (log + f64::from(e)) + lambda.log2()).exp2())
                .collect()
        };
        let mut diagonal = whole.diagonal().unwrap_or_else(of_logs);
        diagonal.resize(columns.dim.1, 0.0);
        Self { is_diagonal: whole.is_diagonal(), whole, diagonal, columns: n }
    }

    /// Returns a lower bound on the eigenvalues, not counting the intercept.
    pub fn least_curvature(&self) -> f64 {
        let least = self.diagonal[..self.columns].iter().copied().fold(1.0, f64::min);
        if self.is_diagonal { least } else { 0.0 }
    }

    pub fn greatest_diagonal(&self) -> f64 {
        max_abs(&aview1(&self.diagonal))
    }

    pub fn is_free(&self, column: usize) -> bool {
        self.diagonal[column] == 0.0
    }

    /// Sets `out` to λM·`v`.
    pub fn times(&self, v: ArrayView2<'_, f64>, mut out: ArrayViewMut2<'_, f64>) {
        let classes = v.ncols();
        let n = self.columns;
        if !self.is_diagonal {
            out.fill(0.0);
            let product = self
                .whole
                .times(v.slice(s![..n, ..]).mapv(TripleDouble::from).view(), Precision::DoubleDouble);
            return out.slice_mut(s![..n, ..]).assign(&product.mapv(TripleDouble::rounded));
        }
        let v = v.to_slice().expect("it is row-major");
        threads::for_each_chunk(out.as_slice_mut().expect("it is row-major"), BLOCK * classes, |k, out| {
            for ((out, v), entry) in out
                .chunks_exact_mut(classes)
                .zip(v[k * BLOCK * classes..].chunks_exact(classes))
                .zip(&self.diagonal[k * BLOCK..])
            {
                out.iter_mut().zip(v).for_each(|(out, v)| *out = entry * v);
            }
        });
    }
}
