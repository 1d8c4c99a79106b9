//! Factors of a sparse A that may fill in: Cholesky's, and LU for a shifted system. Each takes the `ordering` that serves every
//! λ, and a `limit` on the entries of a triangle.

use ndarray::array;

use super::attempt::{Attempt, Factored};
use super::woodbury;
use crate::backend::{Inverse, SparseOrdering, factor_sparse};
use crate::matrix::Csr;
use crate::prelude::*;
use crate::problem::ShiftedSystem;
use crate::refine::{ErrorModel, Preconditioner};
use crate::solution::Method;
use crate::system::{Balance, NormalMatrix, ShiftedMatrix};

/// The backward error of Gaussian elimination is about n·ε times its growth (Higham 2002, §9.3), and is taken as this many times that.
const ELIMINATION_MARGIN: f64 = 4.0;

pub(crate) fn cholesky<'a>(normal: NormalMatrix<'a>, ordering: &SparseOrdering, limit: usize) -> Attempt<'a> {
    let rows = SparseRows::new(&normal);
    let plus = normal.term.sparse_quadratic(normal.order());
    let inverse = factor_sparse(rows.stacked(&normal), plus, ordering, limit)?;
    Ok(inverse.and_then(|inverse| rows.centred(normal, inverse, ErrorModel::Nothing, Method::Cholesky)))
}

pub(crate) fn shifted_cholesky<'a>(
    system: ShiftedSystem<'a>,
    lambda: f64,
    ordering: &SparseOrdering,
    limit: usize,
) -> Attempt<'a> {
    let (scaled, entries) = ShiftedMatrix::sparse(system, lambda, Balance::Diagonal)?;
    system.check_symmetric(check::UNSYMMETRIC_REMEDY)?;
    let inverse = factor_sparse(Csr::empty(entries.columns), entries.folded(), ordering, limit)?.ok_or_else(|| {
        indefinite!(None, "A + λL is not positive definite at `lambda` = {lambda:?}, so it has no sparse Cholesky factor; use the `Auto`, `Lu` or `Minres` solver, or a larger λ")
    })?;
    Ok(scaled.factored(inverse, Method::Cholesky))
}

/// `None` unless refinement with this LU factor converges.
pub(crate) fn shifted_lu(scaled: ShiftedMatrix<'_>, inverse: Box<dyn Inverse>) -> Option<Factored<'_>> {
    let order = scaled.system.a.nrows();
    let backward_error = ELIMINATION_MARGIN * order as f64 * inverse.growth() * ROUNDOFF;
    let solver = scaled.verified(Preconditioner::backward_stable(inverse, order, backward_error))?;
    Some(Factored::new(solver, Method::Lu))
}

/// The rows of √ω·B·S, in which only the columns that have an entry in every row are centred.
///
/// Only such a column can have a mean far above its spread, which Woodbury's formula would lose.
pub(super) struct SparseRows {
    roots: Vec<f64>,
    /// The means that are subtracted at once, or zeros.
    means: Vec<TripleDouble>,
}

impl SparseRows {
    pub fn new(normal: &NormalMatrix<'_>) -> Self {
        let tall = normal.design.tall;
        let roots = normal.design.weight_roots();
        let mut means = vec![TripleDouble::default(); tall.ncols()];
        if let Some(all) = tall.means().filter(|_| !normal.design.dual) {
            let mut counts = vec![0; all.len()];
            let live = roots.iter().filter(|&&root| root > 0.0).count();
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

    /// The rows with √λ·L·S stacked below them.
    pub fn stacked(&self, normal: &NormalMatrix<'_>) -> Csr {
        let m = self.roots.len();
        Csr::collect((m + normal.term.root_rows(), normal.order()), |visit| {
            self.for_each_entry(normal, &mut *visit);
            normal.term.for_each_root_entry(&mut |i, j, value| visit(m + i, j, value));
        })
    }

    /// Updates `inverse`, which was made without the rest of the centring. Centring B to B − pqᵀ would make it
    /// dense, but it changes K = BᵀB + Λ only by rank 2, to K − gqᵀ − qgᵀ + (pᵀp)qqᵀ with g = Bᵀp.
    pub fn centred<'a>(
        &self,
        normal: NormalMatrix<'a>,
        inverse: Box<dyn Inverse>,
        error_model: ErrorModel,
        method: Method,
    ) -> Option<Factored<'a>> {
        let Some((p, q)) = normal.design.tall.rounded_centring() else {
            return normal.with_inverse(inverse, error_model).factored(method);
        };
        let p = Array1::from(p) * aview1(&self.roots);
        let mut border = Array2::zeros((q.len(), 2).f());
        self.for_each_entry(&normal, |i, j, value| border[(j, 0)] += value * p[i]);
        (0..q.len()).for_each(|j| border[(j, 1)] = (q[j] - self.means[j].rounded()) * normal.scale[j]);
        let centred = woodbury::updated(inverse, &border, array![[-p.dot(&p), -1.0], [-1.0, 0.0]])?;
        normal.with_inverse(centred, ErrorModel::Nothing).factored(method)
    }
}
