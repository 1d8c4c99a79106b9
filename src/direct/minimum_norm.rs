//! Least squares at λ = 0, where the columns of B depend on each other.
//!
//! A set of independent columns gives one minimiser, and a basis N of the null space gives all the
//! others. The penalty chooses among them. N is refined like any other solution, since an error in
//! it is multiplied by the spread of the columns' sizes.

use crate::backend::{Inverse, RANK_THRESHOLD, Triangular, matmul, pivot_order, singular_values};
use crate::kernel::{BLOCK, Precision, ScaledMatrix};
use crate::penalty::ScaledPenalty;
use crate::prelude::*;
use crate::problem::Targets;
use crate::refine::{DirectSolution, DirectSolver, ErrorModel, NormalSolver, Preconditioner, refine};
use crate::system::{Equations, Evaluation, NormalEquations, NormalMatrix, NormalRhs, TARGET_EXPONENT};

/// The parts of the answer cancel, so each is refined to twice the digits of an `f64`.
const AIM: f64 = 1e-16 * ROUNDOFF;
/// Refinement stalls long before this; it only keeps the aim positive.
const LEAST_AIM: f64 = 1e-60;
/// The product of a row and a null vector, relative to their norms, must be at most this times the least
/// singular value that counts.
const CLEAR_GAP: f64 = 1e-6;
/// That product must also be at most this, which is a thousand times the threshold of the rank.
const NULL_ROW: f64 = 1e-11;

pub(crate) struct MinimumNorm<'a> {
    basic: NormalSolver<'a>,
    projector: Projector<'a>,
    /// The error of N, relative to the answer.
    basis_error: f64,
    /// How much more accurate than the answer its ingredients must be.
    sensitivity: f64,
}

impl<'a> NormalMatrix<'a> {
    /// Decides the rank from the `triangle` of H. `None` unless λ is 0, a clear gap separates some singular
    /// values from the remaining, and the penalty determines one of the minimisers.
    pub fn minimum_norm(&self, triangle: &Array2<f64>) -> Result<Option<MinimumNorm<'a>>> {
        if self.shift.significand != 0.0 {
            return Ok(None);
        }
        let n = self.order();
        let backend = self.backend();
        let values = singular_values(triangle.clone())?;
        let largest = max_abs(&values);
        // A complex singular value appears twice, and must count twice or not at all.
        let parts = self.design.tall.parts();
        let rank = values.iter().filter(|&&value| value > RANK_THRESHOLD * largest).count() / parts * parts;
        if rank == n {
            return Ok(None);
        }
        let gap = if rank == 0 { 1.0 } else { values[rank - 1] / largest };

        // Large columns are kept where there is a choice, so that the first minimiser is small.
        let least = self.exponents.iter().min().unwrap_or(&0);
        let leeway = exponent(gap / RANK_THRESHOLD).unwrap_or(0) / 2;
        let bias: Array1<f64> =
            self.exponents.iter().map(|e| power_of_two((least - e).max(-leeway))).collect();
        let order = pivot_order(triangle * &bias);
        let (kept, dependent) = order.split_at(rank);
        let inverse = Triangular(backend.triangle(triangle.select(Axis(1), kept), rank, true));
        let inverse = Box::new(Restricted { inverse, kept: kept.to_vec(), fixed: dependent.to_vec() });
        let Some(basic) = self.clone().with_inverse(inverse, ErrorModel::Triangle).verified() else {
            return Ok(None);
        };

        let span = power_of_two(self.exponents.iter().max().unwrap_or(&0) - least);
        let sensitivity = span * if self.design.dual { gap.recip() } else { 1.0 };
        let mut basis = Array2::default((n, n - rank).f());
        dependent
            .iter()
            .enumerate()
            .for_each(|(k, &j)| basis[(j, k)] = TripleDouble::from(power_of_two(TARGET_EXPONENT)));
        let aim = (AIM / sensitivity).max(LEAST_AIM);
        let homogeneous = NormalEquations::homogeneous(self, n - rank);
        let basis_error = refine(&homogeneous, &basic.inverse.for_unknowns(), &mut basis, aim).error;
        basis.mapv_inplace(|entry| entry.scalbn(-TARGET_EXPONENT));
        if !self.annihilates(&basis, (CLEAR_GAP * gap).min(NULL_ROW)) {
            return Ok(None);
        }
        let basis_error = basis_error * sensitivity;
        Ok(Projector::new(self, basis)?.map(|projector| MinimumNorm {
            basic,
            projector,
            basis_error,
            sensitivity,
        }))
    }

    /// Whether each row of B̂N is negligible beside that row of B̂. Singular values alone cannot tell dependent
    /// columns from columns that differ only in rows that are very small.
    fn annihilates(&self, basis: &Extended, threshold: f64) -> bool {
        let design = &self.design;
        let basis_norms = column_norms(&rounded(basis.view()));
        threads::blocks(0..design.tall.nrows(), 8 * BLOCK).all(|rows| {
            let roots = design.weights.as_ref().map(|weights| weights.roots(rows.clone()));
            let block = ScaledMatrix {
                matrix: design.tall.rows(rows),
                row_scale: None,
                column_scale: Some(&self.scale),
            };
            let row_norms = column_norms(&block.to_array().t());
            block.times(basis.view(), Precision::DoubleDouble).indexed_iter().all(|((i, k), product)| {
                roots.as_ref().is_some_and(|roots| roots[i] == 0.0)
                    || product.rounded().abs() <= threshold * row_norms[i] * basis_norms[k]
            })
        })
    }
}

/// Solves for the kept unknowns, and leaves the others alone.
pub(super) struct Restricted {
    pub inverse: Triangular,
    pub kept: Vec<usize>,
    pub fixed: Vec<usize>,
}

impl Inverse for Restricted {
    fn apply(&self, vectors: &mut Array2<f64>) {
        let mut part = vectors.select(Axis(0), &self.kept);
        self.inverse.apply(&mut part);
        vectors.fill(0.0);
        self.kept.iter().zip(part.rows()).for_each(|(&j, row)| vectors.row_mut(j).assign(&row));
    }

    fn clear_fixed(&self, vectors: &mut Array2<f64>) {
        self.fixed.iter().for_each(|&j| vectors.row_mut(j).fill(0.0));
    }
}

/// Solves NᵀMN·a = Nᵀv, where the columns of N have M-norms near 1.
struct Projector<'a> {
    basis: Extended,
    metric: ScaledPenalty<'a>,
    inverse: Preconditioner,
}

impl<'a> Projector<'a> {
    fn new(normal: &NormalMatrix<'a>, mut basis: Extended) -> Result<Option<Self>> {
        let logs =
            normal.design.penalty_logs.iter().zip(&normal.exponents).map(|(log, &e)| log + f64::from(e));
        let largest = logs.filter(|log| log.is_finite()).reduce(f64::max).unwrap_or(0.0) as i32;
        let exponents: Vec<i32> = normal.exponents.iter().map(|e| e - largest).collect();
        let metric = ScaledPenalty::new(normal.design.form, 1.0, &exponents);
        let Some(root) = metric.root(normal.backend())? else { return Ok(None) };
        let mut image = matmul(root.view(), rounded(basis.view()).view());
        let terms = column_norms(&matmul(root.abs().view(), rounded(basis.view()).abs().view()));
        for (k, (mut image, mut basis)) in
            image.columns_mut().into_iter().zip(basis.columns_mut()).enumerate()
        {
            // The scale comes from the terms and not their sum, so that a null vector of M stays small and is
            // detected.
            let e = -exponent(terms[k]).unwrap_or(0);
            image *= power_of_two(e);
            basis.mapv_inplace(|entry| entry * power_of_two(e));
        }
        let count = basis.ncols();
        let triangle = Triangular(normal.backend().triangle(image, count, true));
        let inverse = Preconditioner::definite(Box::new(triangle), Array1::ones(count).view());
        if inverse.inverse_norm.sqrt() * RANK_THRESHOLD > 1.0 {
            return Ok(None);
        }
        let homogeneous =
            Projection { basis: &basis, metric: &metric, v: Array2::default((basis.nrows(), 1)) };
        Ok(inverse.verified(&homogeneous).map(|inverse| Self { basis, metric, inverse }))
    }

    /// N·a, and its error relative to the terms of Nᵀv.
    fn solve(&self, v: Extended, aim: f64) -> (Extended, f64) {
        let mut a = Array2::default((self.basis.ncols(), v.ncols()).f());
        let error =
            refine(&Projection { basis: &self.basis, metric: &self.metric, v }, &self.inverse, &mut a, aim)
                .error;
        (extended_product(self.basis.view(), a.view()), error)
    }
}

struct Projection<'p> {
    basis: &'p Extended,
    metric: &'p ScaledPenalty<'p>,
    v: Extended,
}

impl Equations for Projection<'_> {
    fn evaluate(&self, a: ExtendedView<'_>, multiple: f64, precision: Precision) -> Evaluation {
        let mut remaining = self.metric.times(extended_product(self.basis.view(), a).view(), precision);
        remaining.zip_mut_with(&self.v, |remaining, &v| *remaining = v * multiple - *remaining);
        let side_terms = matmul(rounded(self.basis.t()).abs().view(), rounded(self.v.view()).abs().view());
        let terms = column_norms(&side_terms) + column_norms(&rounded(a));
        let residual = rounded(extended_product(self.basis.t(), remaining.view()).view());
        Evaluation { residual, answer_norms: terms.clone(), residual_terms: terms, answer_terms: None }
    }
}

fn extended_product(left: ExtendedView<'_>, right: ExtendedView<'_>) -> Extended {
    Array2::from_shape_fn((left.nrows(), right.ncols()).f(), |(i, k)| {
        let term = |sum, &a: &TripleDouble, &b: &TripleDouble| {
            if a == TripleDouble::default() { sum } else { sum + a * b }
        };
        Zip::from(left.row(i)).and(right.column(k)).fold(TripleDouble::default(), term)
    })
}

impl DirectSolver for MinimumNorm<'_> {
    fn solve(&self, y: &Targets<'_>, _: Option<NormalRhs>, tolerance: f64) -> DirectSolution {
        let normal = &self.basic.normal;
        let projector = &self.projector;
        let mut equations = NormalEquations::new(normal, y, None);
        let prior = equations.start();
        let mut u = Array2::default(prior.dim().f());
        let mut error = self.basis_error;
        // In the dual form it is y that is projected: onto the range of A.
        if let Some(mut c) = equations.c.take() {
            let (null_part, projection_error) = projector.solve(c.clone(), AIM / self.sensitivity);
            let before = column_norms(&rounded(c.view()));
            accumulate(&mut c, &-projector.metric.times(null_part.view(), Precision::TripleDouble));
            error += projection_error * self.sensitivity;
            error = worst_after_cancellation(&equations, error, &before, &mut c, &|c| column_norms(c));
            equations.c = Some(c);
        }
        let mut refined = refine(&equations, &self.basic.inverse, &mut u, AIM);
        if equations.c.is_none() {
            let offset = &prior - &u;
            let before = equations.answer_change(&(rounded(u.view()).abs() + rounded(prior.view()).abs()));
            let (null_part, projection_error) =
                projector.solve(projector.metric.times(offset.view(), Precision::TripleDouble), AIM);
            accumulate(&mut u, &null_part);
            error = error * projector.inverse.inverse_norm.sqrt().max(1.0) + projection_error + refined.error;
            error =
                worst_after_cancellation(&equations, error, &before, &mut u, &|u| equations.answer_change(u));
            (refined.error, refined.vanishing) = (0.0, Vec::new());
        }
        refined.error += error;
        let rank = normal.order() - projector.basis.ncols();
        self.basic.finish_refined(&equations, &u, &refined, rank, tolerance)
    }
}

/// Turns an error relative to the norms `before` into one relative to what is left of `values`.
/// A column that cancelled down to a negligible error is zero.
fn worst_after_cancellation(
    equations: &NormalEquations<'_>,
    error: f64,
    before: &Array1<f64>,
    values: &mut Extended,
    norms: &dyn Fn(&Array2<f64>) -> Array1<f64>,
) -> f64 {
    let after = norms(&rounded(values.view()));
    let mut worst = error;
    for (k, mut column) in values.columns_mut().into_iter().enumerate() {
        // Without a prior, `may_vanish` is proof enough.
        let floor =
            if equations.normal.design.problem.prior.is_some() { error.min(ROUNDOFF) } else { ROUNDOFF };
        if after[k] <= floor * before[k] && equations.may_vanish(k, after[k]) {
            column.fill(TripleDouble::default());
        } else {
            worst = worst.max(relative_error(error * before[k], after[k]));
        }
    }
    worst
}
