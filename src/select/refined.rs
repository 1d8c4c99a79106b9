//! Recomputes a path, with the products that suffer cancellation in extended precision.
//!
//! The errors of the modes grow with the condition number, and those of the residuals with ‖y‖/‖r‖. A change of
//! [basis](crate::spectral::Root::basis) makes the data well conditioned, which removes the first loss. Iterative
//! refinement of Uᵀy removes the second.

use std::ops::Range;

use super::data::prior_residual;
use super::holdout::{FullData, Rows};
use super::path::Path;
use crate::backend::{Backend, matmul, solve_upper_transposed};
use crate::kernel::{Precision, ScaledMatrix};
use crate::prelude::*;
use crate::problem::{RealProblem, Regression, ShiftedSystem};
use crate::spectral::Gsvd;
use crate::system::WeightedRows;

/// A mode with ‖Fx − u‖ at most this is subtracted from y in extended precision. For other modes that would only move
/// the error from the part f·uᵀy to the part (1 − f)·uᵀy.
pub(crate) const FITTED: f64 = 2e-8;

pub(crate) struct RefinedPath {
    pub path: Path,
    pub rows: Vec<Rows>,
}

fn times(matrix: &Array2<f64>, vectors: &Extended) -> Extended {
    ScaledMatrix::from(Matrix::dense(matrix.view())).times(vectors.view(), Precision::TripleDouble)
}

/// Orthonormalises by Cholesky QR. The columns must be nearly orthonormal or zero.
fn orthonormalized(mut u: Array2<f64>, backend: Backend) -> Array2<f64> {
    let mut gram = matmul(u.t(), u.view());
    gram.diag_mut().mapv_inplace(|square| if square == 0.0 { 1.0 } else { square });
    if let Ok(triangle) = backend.cholesky(gram) {
        solve_upper_transposed(triangle.view(), u.view_mut().reversed_axes());
    }
    u
}

impl RefinedPath {
    /// If a `rank` is given, the modes beyond it count as zero.
    pub fn new(plain: &Path, data: &FullData<'_>, rank: Option<usize>) -> Result<Self> {
        let refined = match data.problem {
            RealProblem::Regression(problem) => Self::of_regression(plain, &problem, data.y, rank),
            RealProblem::Shifted(system) => Self::of_system(plain, &system, data.y, rank),
        }?;
        match (norm(&refined.path.coefficients) + norm(&refined.path.residual_norms)).is_finite() {
            true => Ok(refined),
            false => Err(Error::out_of_range("a product in extended precision overflowed")),
        }
    }

    fn of_regression(
        plain: &Path,
        problem: &Regression<'_>,
        y: Matrix<'_>,
        rank: Option<usize>,
    ) -> Result<Self> {
        let weighted = WeightedRows::of(problem)?;
        let y = prior_residual(problem, y);
        let (root, modes, images) = match plain.root.in_basis(problem, rank)? {
            Some((root, rows)) => {
                let mut modes = Gsvd::new(&root, problem.penalty, problem.backend)?;
                modes.floor = scalbn(plain.modes.floor, plain.modes.exponent - modes.exponent);
                let images = matmul(rows.view(), modes.right.view());
                (root, modes, images)
            }
            None => {
                let rows = weighted.read(problem.a, 0..problem.a.nrows(), |_| plain.root.exponent);
                (plain.root.clone(), plain.modes.clone(), matmul(rows.view(), plain.modes.right.view()))
            }
        };
        let u = if plain.is_complete { modes.left.clone() } else { orthonormalized(images, problem.backend) };
        // This is √W·(Ax − y) for the x that has these coefficients in the modes.
        let misfit = |coefficients: &Array2<f64>| {
            let z = times(&modes.right, &coefficients.mapv(TripleDouble::from));
            let x = root.basis.iter().fold(z, |z, basis| times(&basis.vectors, &z));
            weighted.misfit((problem.a, root.exponent), x.view(), Some((&y, &plain.exponents)))
        };
        let is_exact = |k: usize| modes.values[k] != 0.0 && modes.errors.data[k] <= FITTED;
        let fitted = Array2::from_shape_fn((modes.values.len(), 1), |(k, _)| f64::from(is_exact(k)));
        // Each step multiplies the error by at most `FITTED`, so after two only the rounding of `rough` remains.
        let step = |rough: Array2<f64>| &rough - matmul(u.t(), misfit(&rough).view()) * &fitted;
        let rough = step(step(Array2::zeros((modes.values.len(), y.ncols()))));
        let misfit = misfit(&rough);
        let correction = matmul(u.t(), misfit.view());
        let residual = (matmul(u.view(), correction.view()) - misfit) * f64::from(!plain.is_complete);

        let (places, roots) = weighted.live(0..problem.a.nrows());
        let roots = Array1::from(roots);
        let constant = &roots / norm(&roots) * f64::from(plain.shape.has_intercept);
        let path = plain.refined(modes, root, rough - correction, column_norms(&residual));
        let block = |rows: Range<usize>| Rows {
            modes: u.slice(s![rows.clone(), ..]).to_owned(),
            constant: constant.slice(s![rows.clone()]).to_owned(),
            residual: residual.slice(s![rows.clone(), ..]).to_owned(),
            places: places[rows].to_vec(),
        };
        Ok(Self {
            path,
            rows: threads::blocks(0..places.len(), Rows::height(u.ncols())).map(block).collect(),
        })
    }

    fn of_system(
        plain: &Path,
        system: &ShiftedSystem<'_>,
        y: Matrix<'_>,
        rank: Option<usize>,
    ) -> Result<Self> {
        let (modes, rotation) = plain.modes.refined(system, plain.l_exponent, rank)?;
        let (targets, factor) = plain.system_targets(y);
        let along = times(&plain.modes.left.t().to_owned(), &targets.mapv(TripleDouble::from));
        let coefficients = times(&rotation.reversed_axes(), &along).mapv(TripleDouble::rounded) * factor;
        let path = plain.refined(modes, plain.root.clone(), coefficients, plain.residual_norms.clone());
        Ok(Self { rows: vec![path.system_rows()], path })
    }
}
