//! Reduces a root F of the data and a penalty to one matrix G, whose SVD gives their generalised SVD.
//!
//! In standard form x = Tz + Nc, where N spans the null space of the penalty. The coefficients c fit the range of F·N
//! exactly, so G is the part of F·T that is orthogonal to that range (Hansen 1998, §2.3).

use ndarray::concatenate;

use super::root::{Basis, Root, RootKind};
use crate::backend::{Backend, Interpolative, Pivoting, RANK_THRESHOLD, inverse_upper, matmul};
use crate::kernel::{Precision, StackedRows};
use crate::penalty::{Form, StandardForm};
use crate::prelude::*;
use crate::problem::{Regression, is_wide};
use crate::system::WeightedRows;

/// Numbers between 2 to plus and minus this power can be squared without overflow or underflow, and so can their
/// rounding errors.
const SQUARABLE_EXPONENT: i32 = 400;

#[derive(Debug)]
pub(crate) struct Reduction {
    pub form: StandardForm,
    /// F·T divided by 2^`exponent`. If there is a split, its first rows belong to the unpenalised modes.
    standard: Array2<f64>,
    pub exponent: i32,
    /// For each column, the size to which its rounding error is relative.
    pub terms: Array1<f64>,
    split: Option<Split>,
}

impl Root {
    pub fn standard_form(&self, penalty: Form<'_>, backend: Backend) -> Result<StandardForm> {
        match &self.basis {
            None => StandardForm::new(penalty, &self.sizes(), backend),
            Some(basis) => StandardForm::in_basis(penalty, &basis.vectors, basis.free, backend),
        }
    }

    /// Returns the root of `problem` in a [`Basis`], and the weighted rows in that basis. If a `rank` is given, the
    /// penalised columns are taken to have that rank.
    ///
    /// Returns `None` if the matrix is so wide that a square basis would cost far more than its decomposition, or if
    /// the product overflows.
    pub fn in_basis(
        &self,
        problem: &Regression<'_>,
        rank: Option<usize>,
    ) -> Result<Option<(Self, Array2<f64>)>> {
        let (p, n) = self.matrix.dim();
        if is_wide(p, n) {
            return Ok(None);
        }
        let reduction =
            Reduction::new(self, self.standard_form(problem.penalty, problem.backend)?, problem.backend)?;
        let (vectors, dependent) = reduction.basis(rank.unwrap_or(n));
        let mut rows = WeightedRows::of(problem)?.misfit(
            (problem.a, self.exponent),
            vectors.mapv(TripleDouble::from).view(),
            None,
        );
        let mut floors = scaled_norms(&self.sizes(), &vectors)
            * (Precision::DoubleDouble.roundoff() / RANK_THRESHOLD * 16.0);
        if rank.is_some() {
            rows.slice_mut(s![.., ..dependent]).fill(0.0);
            floors.slice_mut(s![..dependent]).fill(0.0);
        }
        if !(max_abs(&rows) + max_abs(&floors)).is_finite() {
            return Ok(None);
        }
        let (matrix, source) = match self.source {
            RootKind::Rows(_) => (rows.clone(), self.source.clone()),
            _ => {
                let matrix = Matrix::dense(rows.view());
                let stack = StackedRows { matrix, column_scale: None, targets: None, row_scale: None };
                (problem.backend.tall_triangle(&stack), RootKind::Qr)
            }
        };
        let basis = Some(Basis { vectors, free: reduction.free(), floors });
        Ok(Some((Self { matrix, exponent: self.exponent, source, basis }, rows)))
    }
}

impl Reduction {
    pub fn new(root: &Root, form: StandardForm, backend: Backend) -> Result<Self> {
        let mut standard = form.after(root.matrix.view());
        let mut terms = form.terms_after(&root.sizes());
        // The values are squared later, so the columns are scaled down only as far as the square of the least stays in
        // range. They are never scaled up for this reason, because no λ could be as small as such a square.
        let top = exponent(max_abs(&terms)).unwrap_or(0);
        let bottom = terms.iter().filter_map(|&size| exponent(size)).min().unwrap_or(top);
        let room = (top + root.exponent - form.exponent).clamp(0, SQUARABLE_EXPONENT);
        let e = top - (top - bottom - SQUARABLE_EXPONENT).clamp(0, room);
        standard.mapv_inplace(|value| scalbn(value, -e));
        terms.mapv_inplace(|value| scalbn(value, -e));
        let split = Split::new(root, &form, backend)?;
        if let Some(split) = &split {
            standard = matmul(split.rotation.view(), standard.view());
            // Projecting out the unpenalised modes adds their rounding errors to each column.
            let taken = scaled_norms(&split.terms, &standard.slice(s![..split.terms.len(), ..]));
            terms.zip_mut_with(&taken, |terms, &taken| *terms = terms.max(taken));
        }
        Ok(Self { form, standard, exponent: e, terms, split })
    }

    /// Drops G, and keeps what is needed to transform further rows and further z.
    pub fn without_matrix(self) -> Self {
        Self { standard: self.standard.slice(s![..self.free(), ..]).to_owned(), ..self }
    }

    /// Returns the number of unpenalised modes.
    pub fn free(&self) -> usize {
        self.form.null_space.ncols()
    }

    /// Returns G.
    pub fn matrix(&self) -> ArrayView2<'_, f64> {
        self.standard.slice(s![self.free().., ..])
    }

    /// Transforms further rows of F to rows of G. `along` is `rows`·X, of which only the unpenalised modes are read.
    pub fn rows(&self, rows: ArrayView2<'_, f64>, along: &Array2<f64>) -> Array2<f64> {
        let standard = self.form.after(rows).mapv_into(|value| scalbn(value, -self.exponent));
        standard - matmul(along.slice(s![.., ..self.free()]), self.standard.slice(s![..self.free(), ..]))
    }

    /// Returns U: the unpenalised modes, followed by the left vectors `left` of G rotated back.
    pub fn left(&self, left: Array2<f64>) -> Array2<f64> {
        let Some(split) = &self.split else { return left };
        let (free, others) = split.rotation.t().split_at(Axis(1), self.free());
        concatenate![Axis(1), free, matmul(others, left.view())]
    }

    /// Returns X: the unpenalised modes, followed by the x that corresponds to each column of `z`.
    pub fn right(&self, z: Array2<f64>) -> Array2<f64> {
        let coupling = matmul(self.standard.slice(s![..self.free(), ..]), z.view());
        let x = self.form.times(z).mapv_into(|value| scalbn(value, -self.exponent));
        let Some(split) = self.split.as_ref().filter(|_| self.free() > 0) else { return x };
        concatenate![Axis(1), split.right, x - matmul(split.right.view(), coupling.view())]
    }

    /// Returns the vectors of a [`Basis`], and how many of the first ones the data does not resolve. They are the
    /// columns of R⁻¹, where GΠ = QDR and pivoting keeps the unit triangle R well conditioned.
    fn basis(&self, max_rank: usize) -> (Array2<f64>, usize) {
        let rule = Pivoting { terms: &self.terms, units: None, threshold: RANK_THRESHOLD, max_rank };
        let columns = Interpolative::new(self.matrix(), &rule);
        let z = concatenate![Axis(1), columns.inverse() * columns.triangle.diag(), columns.null_space()];
        let mut vectors = self.right(z.mapv_into(|entry| scalbn(entry, self.exponent)));
        vectors.invert_axis(Axis(1));
        (vectors, columns.dependent.len())
    }
}

/// An orthonormal basis of the space of y that starts with the unpenalised modes, and omits the direction of the
/// intercept.
#[derive(Debug)]
struct Split {
    /// The basis, with one vector in each row.
    rotation: Array2<f64>,
    /// The unpenalised modes of X, and the size of the terms in the product of F with each.
    right: Array2<f64>,
    terms: Array1<f64>,
}

impl Split {
    fn new(root: &Root, form: &StandardForm, backend: Backend) -> Result<Option<Self>> {
        let p = root.matrix.nrows();
        let free = form.null_space.ncols();
        let constant = match &root.source {
            RootKind::Rows(Some(constant)) => (constant / max_abs(constant)).insert_axis(Axis(1)),
            _ if free == 0 => return Ok(None),
            _ => Array2::zeros((p, 0)),
        };
        let first = constant.ncols();
        let last = constant.ncols() + free;
        let sizes = root.sizes();
        let unit = &form.null_space
            / &scaled_norms(&sizes, &form.null_space).mapv(|terms| terms.max(f64::MIN_POSITIVE));
        let images = matmul(root.matrix.view(), unit.view());
        let factored = backend.triangle(concatenate![Axis(1), constant, images, Array2::eye(p)], p, true);
        if last > p || !(first..last).all(|k| factored[(k, k)].abs() > 10.0 * RANK_THRESHOLD) {
            return Err(Error::shared_null_vector());
        }
        let inverse = inverse_upper(factored.slice(s![first..last, first..last]));
        let right = matmul(unit.view(), inverse.view());
        Ok(Some(Self {
            rotation: factored.slice(s![first.., last..]).to_owned(),
            terms: scaled_norms(&sizes, &right),
            right,
        }))
    }
}
