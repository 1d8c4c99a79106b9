//! Factors of a sparse A, without a dense matrix: Cholesky's, and QR if the problem is banded.

use ndarray::array;

use super::attempt::{Attempt, Factored};
use crate::backend::{BandedTriangle, MatrixFactor, SparseOrdering, factor_sparse, matmul};
use crate::equations::{NormalMatrix, ShiftedMatrix};

use crate::matrix::Csr;
use crate::prelude::*;
use crate::problem::ShiftedSystem;
use crate::refine::ErrorModel;
use crate::solution::Method;

/// The bound on the rounding of QR allows for this many rotations in a column, whose errors add up at random.
const TRUSTED_ROTATIONS: usize = 4096;

/// With the ordering, and the most entries that the factor may have.
pub(crate) fn cholesky<'a>(normal: NormalMatrix<'a>, ordering: (&SparseOrdering, usize)) -> Attempt<'a> {
    let (n, rows) = (normal.order(), SparseRows::new(&normal));
    let plus = Csr::collect((n, n), |visit| normal.term.for_each_quadratic_entry(visit));
    let inverse = factor_sparse(rows.stacked(&normal), plus, ordering)?;
    Ok(inverse.and_then(|inverse| rows.centred(normal, inverse, ErrorModel::Nothing, Method::Cholesky)))
}

/// `None` if a row of the data or of the penalty's root spans more than `max_width` columns.
pub(crate) fn banded_qr(normal: NormalMatrix<'_>, max_width: usize) -> Option<Factored<'_>> {
    let rows = SparseRows::new(&normal);
    let root = rows.stacked(&normal);
    let (triangle, mut counts) = (BandedTriangle::new(&root, max_width)?, vec![0_usize; root.columns]);
    root.indices.iter().for_each(|&j| counts[j] += 1);
    drop(root);
    let is_trusted = counts.into_iter().all(|count| count * max_width <= TRUSTED_ROTATIONS);
    rows.centred(
        normal,
        Box::new(triangle),
        if is_trusted { ErrorModel::Triangle } else { ErrorModel::Nothing },
        Method::Qr,
    )
}

/// The rows of √ω·B·S, in which only the columns that have an entry in every row are centred.
///
/// Only such a column can have a mean far above its spread, which Woodbury's formula would lose.
struct SparseRows {
    roots: Vec<f64>,
    /// The means that are subtracted at once, or zeros.
    means: Vec<TripleDouble>,
}

impl SparseRows {
    fn new(normal: &NormalMatrix<'_>) -> Self {
        let (tall, roots) = (normal.design.tall, normal.design.weight_roots());
        let mut means = vec![TripleDouble::default(); tall.ncols()];
        if let Some(all) = tall.means().filter(|_| !normal.design.dual) {
            let (mut counts, live) = (vec![0; all.len()], roots.iter().filter(|&&root| root > 0.0).count());
            tall.for_each_entry(|i, j, _| counts[j] += usize::from(roots[i] > 0.0));
            (0..all.len()).filter(|&j| counts[j] == live).for_each(|j| means[j] = all[j]);
        }
        Self { roots, means }
    }

    fn for_each_entry(&self, normal: &NormalMatrix<'_>, mut visit: impl FnMut(usize, usize, f64)) {
        normal.design.tall.for_each_entry(|i, j, value| {
            let [high, low, _] = self.means[j].words();
            visit(i, j, ((value - high) - low) * normal.scale[j] * self.roots[i]);
        });
    }

    /// With √λ·L below.
    fn stacked(&self, normal: &NormalMatrix<'_>) -> Csr {
        let m = self.roots.len();
        Csr::collect((m + normal.term.root_rows(), normal.order()), |visit| {
            self.for_each_entry(normal, &mut *visit);
            normal.term.for_each_root_entry(&mut |i, j, value| visit(m + i, j, value));
        })
    }

    /// Allows for the rest of the centring in `inverse`, which was made without it.
    fn centred<'a>(
        &self,
        normal: NormalMatrix<'a>,
        inverse: Box<dyn MatrixFactor>,
        error_model: ErrorModel,
        method: Method,
    ) -> Option<Factored<'a>> {
        let Some((p, q)) = normal.design.tall.rounded_centring() else {
            return normal.with_inverse(inverse, error_model).factored(method);
        };
        let (p, mut border) = (Array1::from(p) * aview1(&self.roots), Array2::zeros((q.len(), 2).f()));
        self.for_each_entry(&normal, |i, j, value| border[(j, 0)] += value * p[i]);
        (0..q.len()).for_each(|j| border[(j, 1)] = (q[j] - self.means[j].rounded()) * normal.scale[j]);
        normal
            .with_inverse(Box::new(Centred::new(inverse, border, p.dot(&p))), ErrorModel::Nothing)
            .factored(method)
    }
}

pub(crate) fn of_shifted<'a>(
    system: ShiftedSystem<'a>,
    lambda: f64,
    ordering: (&SparseOrdering, usize),
) -> Attempt<'a> {
    system.check_entries()?;
    system.check_symmetric(check::LARGE_UNSYMMETRIC_REMEDY)?;
    let (n, ScaledNumber { significand: factor, exponent: e }) =
        (system.a.nrows(), ScaledNumber::new(lambda));
    let shifts = system.l.map_or_else(|| vec![1.0; n], |l| l.diagonal());
    let size = |(a, l): (f64, f64)| exponent(a).max(exponent(l * factor).map(|size| size + e));
    let exponents: Vec<i32> =
        system.a.diagonal().into_iter().zip(shifts).map(|pair| -size(pair).unwrap_or(0) / 2).collect();
    let plus = Csr::collect((n, n), |visit| {
        let mut add =
            |i: usize, j: usize, value, e| visit(i, j, scalbn(value, e + exponents[i] + exponents[j]));
        system.a.for_each_entry(|i, j, a| add(i, j, a, 0));
        match system.l {
            Some(l) => l.for_each_entry(|i, j, l| add(i, j, l * factor, e)),
            None => (0..n).for_each(|j| add(j, j, factor, e)),
        }
    });
    let largest_term = max_abs(&aview1(&plus.values)).max(1.0);

    let factor = factor_sparse(Csr::collect((0, n), |_| ()), plus, ordering)?.ok_or_else(|| {
        indefinite!(None, "A + λL is not positive definite at `lambda` = {lambda:?}, so it has no sparse Cholesky factor; use the `Minres` solver, or a larger λ")
    })?;
    let scaled = ShiftedMatrix {
        system,
        lambda,
        row_exponents: exponents.clone(),
        column_exponents: exponents,
        largest_term,
    };
    Ok(scaled.factored(factor, Method::Cholesky))
}

/// Centring B to B − pqᵀ would fill it. But it only turns K = BᵀB + Λ into K − gqᵀ − qgᵀ + (pᵀp)qqᵀ,
/// with g = Bᵀp, and Woodbury's formula inverts that.
struct Centred {
    uncentred: Box<dyn MatrixFactor>,
    /// K⁻¹[g q].
    solved: Array2<f64>,
    middle: Array2<f64>,
}

impl Centred {
    fn new(uncentred: Box<dyn MatrixFactor>, border: Array2<f64>, squares: f64) -> Self {
        let mut solved = border.clone();
        uncentred.apply(&mut solved);
        let inner = matmul(border.t(), solved.view());
        let (first, both, second) = (inner[(0, 0)] - squares, inner[(0, 1)] - 1.0, inner[(1, 1)]);
        let middle = array![[second, -both], [-both, first]] / (first * second - both * both);
        Self { uncentred, solved, middle }
    }
}

impl MatrixFactor for Centred {
    fn apply(&self, vectors: &mut Array2<f64>) {
        let along = self.middle.dot(&matmul(self.solved.t(), vectors.view()));
        self.uncentred.apply(vectors);
        *vectors -= &matmul(self.solved.view(), along.view());
    }
}
