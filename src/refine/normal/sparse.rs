//! The normal equations of a sparse matrix, factored without a dense one.

use ndarray::{Array1, Array2, ShapeBuilder, array};

use super::{Normal, NormalSolver, Trust};
use crate::backend::{Inverse, matmul, sparse_cholesky};
use crate::error::Result;
use crate::kernel::{Csr, Scaled};

impl<'a> Normal<'a> {
    /// `None` unless H is positive definite, and refinement converges.
    pub(crate) fn sparse_solver(self) -> Result<Option<NormalSolver<'a>>> {
        let (tall, n) = (self.design.tall, self.order());
        let m = tall.nrows();
        let roots = self.design.weights.as_ref().map_or_else(|| vec![1.0; m], |weights| weights.roots(0..m));
        let data = Scaled { matrix: tall, row_scale: Some(&roots), column_scale: Some(&self.scale) };
        let root = Csr::collect((m + self.term.root_rows(), n), |visit| {
            data.for_each_entry(&mut *visit);
            self.term.for_each_root_entry(&mut |i, j, value| visit(m + i, j, value));
        });
        let plus = Csr::collect((n, n), |visit| self.term.for_each_quadratic_entry(visit));
        let Some(mut inverse) = sparse_cholesky(root, plus)? else { return Ok(None) };
        if let Some((p, q)) = tall.centring_factors() {
            let p: Array1<f64> = p.iter().zip(&roots).map(|(p, root)| p.rounded() * root).collect();
            let mut border = Array2::zeros((n, 2).f());
            data.for_each_entry(|i, j, value| border[(j, 0)] += value * p[i]);
            (0..n).for_each(|j| border[(j, 1)] = q[j].rounded() * self.scale[j]);
            inverse = Box::new(Centred::new(inverse, border, p.dot(&p)));
        }
        Ok(self.with_inverse(inverse, Trust::Nothing).verified())
    }
}

/// Centring B to B − pqᵀ would fill it. But it only turns K = BᵀB + Λ into K − gqᵀ − qgᵀ + (pᵀp)qqᵀ,
/// with g = Bᵀp, and Woodbury's formula inverts that.
struct Centred {
    uncentred: Box<dyn Inverse>,
    /// K⁻¹[g q].
    solved: Array2<f64>,
    middle: Array2<f64>,
}

impl Centred {
    fn new(uncentred: Box<dyn Inverse>, border: Array2<f64>, squares: f64) -> Self {
        let mut solved = border.clone();
        uncentred.apply(&mut solved);
        let inner = matmul(border.t(), solved.view());
        let (first, both, second) = (inner[(0, 0)] - squares, inner[(0, 1)] - 1.0, inner[(1, 1)]);
        let middle = array![[second, -both], [-both, first]] / (first * second - both * both);
        Self { uncentred, solved, middle }
    }
}

impl Inverse for Centred {
    fn apply(&self, vectors: &mut Array2<f64>) {
        let along = self.middle.dot(&matmul(self.solved.t(), vectors.view()));
        self.uncentred.apply(vectors);
        *vectors -= &matmul(self.solved.view(), along.view());
    }
}
