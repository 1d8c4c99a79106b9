//! Factors of a sparse A, without a dense matrix: Cholesky's, and QR if the problem is banded.

use ndarray::array;

use super::attempt::{Attempt, Factored};
use crate::backend::{BandedTriangle, MatrixFactor, SparseOrdering, factor_sparse, matmul};
use crate::equations::{NormalMatrix, ShiftedMatrix};
use crate::kernel::ScaledMatrix;
use crate::matrix::Csr;
use crate::prelude::*;
use crate::problem::ShiftedSystem;
use crate::refine::ErrorModel;
use crate::solution::Method;

/// The bound on the rounding of QR allows for this many rotations in a column, whose errors add up at random.
const TRUSTED_ROTATIONS: usize = 4096;

pub(crate) fn cholesky<'a>(normal: NormalMatrix<'a>, ordering: &SparseOrdering) -> Attempt<'a> {
    let n = normal.order();
    let plus = Csr::collect((n, n), |visit| normal.term.for_each_quadratic_entry(visit));
    let inverse = factor_sparse(stacked_root(&normal), plus, ordering)?;
    Ok(inverse.and_then(|inverse| centred(normal, inverse, ErrorModel::Nothing, Method::Cholesky)))
}

/// `None` if a row of the data or of the penalty's root spans more than `max_width` columns.
pub(crate) fn banded_qr(normal: NormalMatrix<'_>, max_width: usize) -> Option<Factored<'_>> {
    let root = stacked_root(&normal);
    let (triangle, mut counts) = (BandedTriangle::new(&root, max_width)?, vec![0_usize; root.columns]);
    root.indices.iter().for_each(|&j| counts[j] += 1);
    drop(root);
    let is_trusted = counts.into_iter().all(|count| count * max_width <= TRUSTED_ROTATIONS);
    centred(
        normal,
        Box::new(triangle),
        if is_trusted { ErrorModel::Triangle } else { ErrorModel::Nothing },
        Method::Qr,
    )
}

fn weight_roots(normal: &NormalMatrix<'_>) -> Vec<f64> {
    let m = normal.design.tall.nrows();
    normal.design.weights.as_ref().map_or_else(|| vec![1.0; m], |weights| weights.roots(0..m))
}

/// [√W·A; √λ·L], scaled and not centred.
fn stacked_root(normal: &NormalMatrix<'_>) -> Csr {
    let (tall, roots) = (normal.design.tall, weight_roots(normal));
    let data = ScaledMatrix { matrix: tall, row_scale: Some(&roots), column_scale: Some(&normal.scale) };
    Csr::collect((roots.len() + normal.term.root_rows(), normal.order()), |visit| {
        data.for_each_entry(&mut *visit);
        normal.term.for_each_root_entry(&mut |i, j, value| visit(roots.len() + i, j, value));
    })
}

/// Allows for any centring in `inverse`, which was made without it.
fn centred<'a>(
    normal: NormalMatrix<'a>,
    inverse: Box<dyn MatrixFactor>,
    error_model: ErrorModel,
    method: Method,
) -> Option<Factored<'a>> {
    let (tall, n) = (normal.design.tall, normal.order());
    let Some((p, q)) = tall.centring_factors() else {
        return normal.with_inverse(inverse, error_model).factored(method);
    };
    let roots = weight_roots(&normal);
    let data = ScaledMatrix { matrix: tall, row_scale: Some(&roots), column_scale: Some(&normal.scale) };
    let p: Array1<f64> = p.iter().zip(&roots).map(|(p, root)| p.rounded() * root).collect();
    let mut border = Array2::zeros((n, 2).f());
    data.for_each_entry(|i, j, value| border[(j, 0)] += value * p[i]);
    (0..n).for_each(|j| border[(j, 1)] = q[j].rounded() * normal.scale[j]);
    normal
        .with_inverse(Box::new(Centred::new(inverse, border, p.dot(&p))), ErrorModel::Nothing)
        .factored(method)
}

pub(crate) fn of_shifted<'a>(
    system: ShiftedSystem<'a>,
    lambda: f64,
    ordering: &SparseOrdering,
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
