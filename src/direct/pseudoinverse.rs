//! The minimum-norm solution at λ = 0, from a pivoted Cholesky factor of the Gram matrix H. It applies where a
//! wide gap separates the zero eigenvalues of H from the rest.
//!
//! The computed range of H is tilted by an angle e, the rounding of H over its least eigenvalue. Refinement starts
//! from a product with the exact H, which has no part in the null space. Its corrections are of order e, so the
//! tilt leaves an error of order e².
//!
//! On 2,000×500 of rank 450 it takes 18 ms, and the rank-revealing QR factorisation with its SVD 400 ms.

use std::sync::Arc;

use super::attempt::Factored;
use super::minimum_norm::Restricted;
use crate::backend::{Inverse, RANK_THRESHOLD, Triangular, matmul, pivoted_cholesky, solve_upper};
use crate::kernel::{Precision, ScaledMatrix};
use crate::prelude::*;
use crate::problem::Targets;
use crate::refine::{
    DirectSolution, DirectSolver, ErrorModel, NormalSolver, entry_error, inverse_norm, refine,
    worst_relative_error,
};
use crate::solution::Method;
use crate::system::{Equations, NormalEquations, NormalMatrix, NormalRhs, TARGET_EXPONENT};

/// The largest e, whose square leaves a tenth of the tolerance.
const MAX_TILT: f64 = 3e-7;
/// The rank is that of columns of equal size. Within this spread, a gap in H is also one for those.
const EVEN_COLUMNS: f64 = 1e3;
/// The number of random null vectors on which the null space is tested.
const PROBES: usize = 2;
/// The relative error to which they are refined.
const NULL_AIM: f64 = 1e-17;
/// The largest product of a row and a null vector, relative to their norms. Testing each row keeps large rows
/// from hiding small ones.
const NULL_ROW: f64 = 1e-13;

struct Pseudoinverse<'a> {
    solver: NormalSolver<'a>,
    null_space: Arc<NullBasis>,
}

/// N = [−R₁⁻¹R₂; I] for the rows [R₁ R₂] of the factor, and the triangle of NᵀN. Pivoting keeps that well conditioned.
struct NullBasis {
    vectors: Array2<f64>,
    metric: Triangular,
}

impl NullBasis {
    /// The orthogonal projection of `vectors` on it.
    fn part(&self, vectors: &Array2<f64>) -> Array2<f64> {
        let mut along = matmul(self.vectors.t(), vectors.view());
        self.metric.apply(&mut along);
        matmul(self.vectors.view(), along.view())
    }
}

/// H⁺ = (I − Π)·H⁻·(I − Π), for the projection Π on the null space and any generalised inverse H⁻.
struct ProjectedInverse {
    basic: Restricted,
    null_space: Arc<NullBasis>,
}

impl Inverse for ProjectedInverse {
    fn apply(&self, vectors: &mut Array2<f64>) {
        *vectors -= &self.null_space.part(vectors);
        self.basic.apply(vectors);
        *vectors -= &self.null_space.part(vectors);
    }
}

/// Factors a `normal` matrix that is scaled uniformly. `None` unless it has such a gap.
pub(crate) fn of_normal(normal: NormalMatrix<'_>) -> Option<Factored<'_>> {
    let sizes = normal.column_sizes.clone();
    let gram = normal.gram();
    if sizes.iter().any(|&size| size > 0.0 && size * EVEN_COLUMNS < max_abs(&sizes)) {
        return None;
    }
    let n = sizes.len();
    let one_norm = one_norm(&gram);
    // The mean of the eigenvalues, each weighted by itself, is at most the largest.
    let largest = Some(norm(&gram) / norm(&sizes) / max_abs(&sizes)).filter(|size| size.is_finite())?;
    // Any pivot that leaves a wide gap is above this.
    let (order, rows) = pivoted_cholesky(gram, entry_error(n) * one_norm / MAX_TILT)?;
    let (kept, fixed) = order.split_at(rows.nrows());
    let (triangle, trailing) = rows.view().split_at(Axis(1), rows.nrows());
    let mut combinations = -&trailing;
    let mut vectors = Array2::zeros((n, fixed.len()));
    solve_upper(triangle, combinations.view_mut());
    kept.iter().zip(combinations.rows()).for_each(|(&j, row)| vectors.row_mut(j).assign(&row));
    fixed.iter().enumerate().for_each(|(k, &j)| vectors[(j, k)] = 1.0);
    let metric = matmul(combinations.t(), combinations.view()) + Array2::<f64>::eye(fixed.len());
    let null_space =
        Arc::new(NullBasis { vectors, metric: Triangular(normal.backend().cholesky(metric).ok()?) });
    let basic =
        Restricted { inverse: Triangular(triangle.to_owned()), kept: kept.to_vec(), fixed: fixed.to_vec() };
    // N errs by the rounding of H over the least eigenvalue of the columns that are kept.
    let of_kept = entry_error(n) * one_norm * inverse_norm(&basic, n);
    let mut solver = normal.with_inverse(
        Box::new(ProjectedInverse { basic, null_space: Arc::clone(&null_space) }),
        ErrorModel::Gram(one_norm),
    );
    solver.inverse.contraction = solver.inverse.contraction.max(of_kept);
    if fixed.is_empty() || kept.is_empty() || solver.inverse.contraction > MAX_TILT {
        return None;
    }
    // A probe holds about 1/√k of each of k null vectors. Columns of zeros need none.
    let found = Pseudoinverse { solver, null_space };
    let count = fixed.iter().filter(|&&j| sizes[j] > 0.0).count() as f64;
    (count == 0.0 || found.is_null(RANK_THRESHOLD * largest / count.sqrt()))
        .then(|| Factored::new(found, Method::Cholesky))
}

impl Pseudoinverse<'_> {
    /// Returns the projection of each of `vectors` on the null space, after refinement, and its relative error.
    fn null_part(&self, vectors: &Array2<f64>) -> (Extended, f64) {
        let mut part = self.null_space.part(vectors).mapv(TripleDouble::from);
        let equations = NormalEquations::homogeneous(&self.solver.normal, vectors.ncols());
        let error = refine(&equations, &self.solver.inverse.for_unknowns(), &mut part, NULL_AIM).error;
        (part, error)
    }

    /// Whether the columns cancel to this `threshold` along the null space. H shows only half those digits.
    fn is_null(&self, threshold: f64) -> bool {
        let NormalMatrix { design, scale, column_sizes, .. } = &self.solver.normal;
        let sizes = column_sizes.mapv(|size| f64::from(size > 0.0) * power_of_two(TARGET_EXPONENT));
        let (vectors, _) = self.null_part(&random_columns(scale.len(), PROBES).scale_rows(&sizes));
        let data = ScaledMatrix { matrix: design.tall, row_scale: None, column_scale: Some(scale) };
        let images = rounded(data.times(vectors.view(), Precision::DoubleDouble).view());
        let vectors = rounded(vectors.view());
        let roots = Array1::from(design.weight_roots());
        let rows = design.tall.t().column_log_norms();
        let terms = scaled_norms(column_sizes, &vectors);
        let lengths = column_norms(&vectors) * max_abs(&aview1(scale));
        scaled_norms(&roots, &images).iter().zip(&terms).all(|(&image, terms)| image <= threshold * terms)
            && images.indexed_iter().all(|((i, k), image)| {
                roots[i] == 0.0 || image.abs() <= NULL_ROW * rows[i].exp2() * lengths[k]
            })
    }
}

impl DirectSolver for Pseudoinverse<'_> {
    fn solve(&self, y: &Targets<'_>, rhs: Option<NormalRhs>, tolerance: f64) -> DirectSolution {
        let NormalSolver { normal, inverse, .. } = &self.solver;
        let design = &normal.design;
        let tilt = inverse.contraction;
        // The start is rounded to one word.
        if tolerance < ROUNDOFF {
            return DirectSolution::failed();
        }
        let rhs = rhs.or_else(|| (!design.dual).then(|| design.rhs(y)));
        let mut equations = NormalEquations::new(normal, y, rhs.as_ref());
        let mut floor = 4.0 * ROUNDOFF;
        let start = match (rhs, &mut equations.c) {
            // In the dual form it is y that is projected, and x is a product with Aᵀ anyway.
            (_, Some(c)) => {
                let (part, error) = self.null_part(&rounded(c.view()));
                accumulate(c, &-part);
                let (start, answers) = inverse.correction(&rounded(c.view()));
                let leaks = &equations.side_terms * (inverse.amplification() * (tilt * tilt + error));
                floor += worst_relative_error(&leaks, &answers);
                start
            }
            (Some(rhs), None) => {
                let z = inverse.apply(&inverse.apply(&rhs.values.scale_rows(&normal.rescale())));
                let product = NormalEquations::homogeneous(normal, z.ncols());
                -product.evaluate(z.mapv(TripleDouble::from).view(), 1.0, Precision::DoubleDouble).residual
            }
            (None, None) => return DirectSolution::failed(),
        };
        let mut u = start.mapv(TripleDouble::from);
        let mut refined = refine(&equations, inverse, &mut u, tolerance / 8.0);
        let unknowns = rounded(u.view());
        let moves = column_norms(&(&unknowns - start));
        refined.error += worst(floor, worst_relative_error(&(moves * tilt), &column_norms(&unknowns)));
        self.solver.finish_refined(
            &equations,
            &u,
            &refined,
            normal.order() - self.null_space.vectors.ncols(),
            tolerance,
        )
    }
}
