//! Factors for a wide, dense A whose penalty has no diagonal inverse. Neither forms a matrix of order n.

use std::sync::Arc;

use super::attempt::Factored;
use crate::backend::{Inverse, matmul};
use crate::prelude::*;
use crate::problem::Targets;
use crate::refine::{DirectSolution, DirectSolver, ErrorModel, Refinement, unscale};
use crate::solution::Method;
use crate::spectral::{DualModes, Gsvd, NullSpace};
use crate::system::{NormalMatrix, NormalRhs};

/// Makes a factor for λ > 0 from the generalised SVD `modes` of the data divided by 2^`exponent`.
pub(crate) fn by_modes<'a>(
    normal: NormalMatrix<'a>,
    modes: &Arc<Gsvd>,
    exponent: i32,
) -> Option<Factored<'a>> {
    let lambda = normal.lambda().scalbn(-modes.exponent);
    let half = normal.design.weight_exponent() / 2;
    let factors = normal.exponents.iter().map(|e| scalbn(1.0, half - exponent - e)).collect();
    let inverse = ModeFactor { kept: modes.kept(lambda), modes: Arc::clone(modes), lambda, factors };
    normal.with_inverse(Box::new(inverse), ErrorModel::Nothing).factored(Method::Svd)
}

/// (AᵀWA + λM)⁻¹ = X·diag(f)·Xᵀ + ZZᵀ/λ, between the `factors` that lead to the scaled unknowns.
struct ModeFactor {
    modes: Arc<Gsvd>,
    kept: Array1<f64>,
    lambda: f64,
    factors: Array1<f64>,
}

impl Inverse for ModeFactor {
    fn apply(&self, vectors: &mut Array2<f64>) {
        let rows = &vectors.t() * &self.factors;
        let along = matmul(rows.view(), self.modes.right.view());
        vectors.assign(&matmul(self.modes.right.view(), (&along * &self.kept).t()));
        if let Some(unseen) = NullSpace::new(&self.modes) {
            vectors.scaled_add(self.lambda.recip(), &unseen.times(rows.view(), &along));
        }
        *vectors *= &self.factors.view().insert_axis(Axis(1));
    }
}

/// A solver at one λ, from the eigendecomposition of the Gram matrix of the rows.
pub(crate) struct DualSolver<'a> {
    pub modes: Arc<DualModes<'a>>,
    pub lambda: f64,
}

impl DirectSolver for DualSolver<'_> {
    fn solve(&self, y: &Targets<'_>, _: Option<NormalRhs>, tolerance: f64) -> DirectSolution {
        // Its products are in one word.
        if tolerance < ROUNDOFF {
            return DirectSolution::failed();
        }
        let count = y.values.ncols();
        let (x, errors) = self.modes.solve(y.values, &vec![self.lambda; count], tolerance);
        unscale(x, None, None, &vec![0; count], &y.values, &Refinement::unrefined(max_abs(&errors)))
    }
}
