//! The residual of an answer as the caller receives it, and the test for an answer that is exactly zero, which
//! no bound on the relative error can establish.

use crate::kernel::{BLOCK, Multiplier, Precision, ScaledMatrix};
use crate::prelude::*;
use crate::problem::{RealProblem, Regression, ShiftedSystem, Targets};

/// The norm of the residual over all columns. It is infinite if it is too large to compute.
pub(crate) fn residual_norm(
    problem: &RealProblem<'_>,
    x: ArrayView2<'_, f64>,
    y: &Targets<'_>,
    lambda: f64,
) -> f64 {
    let residual = match problem {
        RealProblem::Regression(problem) => {
            norm(&residual_norms(problem, x.mapv(TripleDouble::from).view(), y))
        }
        RealProblem::Shifted(system) => shifted(system, x, y.values, lambda),
    };
    if residual.is_nan() { f64::INFINITY } else { residual }
}

/// ‖√W·(Ax − y)‖ for each column.
pub(crate) fn residual_norms(problem: &Regression<'_>, x: ExtendedView<'_>, y: &Targets<'_>) -> Array1<f64> {
    // The terms of Ax can be far larger than y.
    let e = y.log_norms.iter().fold(0.0_f64, |e, log| e.max(log - f64::from(ROOMY_EXPONENT))) as i32;
    let negated = x.mapv(|x| -x.scalbn(-e));
    let m = problem.a.nrows();
    let runs = threads::split(m, BLOCK, threads::count(8.0 * m as f64 * x.len() as f64));
    let parts = threads::map(runs, |run| {
        let mut multiplier = Multiplier::new(Precision::DoubleDouble);
        let mut total = Array1::zeros(x.ncols());
        for rows in threads::blocks(run, problem.a.block_height(8 * BLOCK)) {
            let roots = problem.weights.map(|w| w.rows(rows.clone()).to_array().mapv_into(f64::sqrt));
            let mut r = y.values.rows(rows.clone()).to_extended().mapv_into(|y| y.scalbn(-e));
            multiplier.add(r.view_mut(), problem.a.rows(rows).into(), negated.view());
            let mut r = r.mapv(TripleDouble::rounded);
            if let Some(roots) = roots {
                r.zip_mut_with(&roots, |r, &root| *r = if root == 0.0 { 0.0 } else { *r * root });
            }
            add_in_quadrature(&mut total, &column_norms(&r));
        }
        total
    });
    let mut norms = Array1::zeros(x.ncols());
    parts.iter().for_each(|part| add_in_quadrature(&mut norms, part));
    norms.mapv_into(|norm| scalbn(norm, e))
}

/// Sets each of the `norms` to the root of the sum of its square and that of its entry of `parts`.
pub(super) fn add_in_quadrature(norms: &mut Array1<f64>, parts: &Array1<f64>) {
    norms.zip_mut_with(parts, |norm, &part| *norm = norm.hypot(part));
}

fn shifted(system: &ShiftedSystem<'_>, x: ArrayView2<'_, f64>, y: Matrix<'_>, lambda: f64) -> f64 {
    if max_abs(&x) == 0.0 {
        return norm(&y.to_array());
    }
    let e = nearest_exponent(log_norm(&x)).unwrap_or(0);
    let x = x.mapv(|x| TripleDouble::from(scalbn(x, -e)));
    // L can be as small as λ is large, or the reverse. Applying the smaller factor first avoids overflow.
    let times_lambda = |terms: &Extended| terms.mapv(|term| term * lambda);
    let shift = match system.l.map(ScaledMatrix::from) {
        None => times_lambda(&x),
        Some(l) if lambda.abs() < 1.0 => l.times(times_lambda(&x).view(), Precision::DoubleDouble),
        Some(l) => times_lambda(&l.times(x.view(), Precision::DoubleDouble)),
    };
    let mut r = y.to_array();
    Zip::from(&mut r)
        .and(&ScaledMatrix::from(system.a).times(x.view(), Precision::DoubleDouble))
        .and(&shift)
        .for_each(|r, &ax, &shift| *r = (ax + shift - scalbn(*r, -e).into()).rounded());
    scalbn(norm(&r), e)
}

/// Whether each entry of AᵀWy cancels to the last of three words, whatever the scales.
pub(crate) fn is_orthogonal(problem: &Regression<'_>, y: Matrix<'_>) -> bool {
    // Each sum is kept beside the exponent of its largest term.
    let mut sums = vec![(TripleDouble::default(), i32::MIN / 2); problem.a.ncols()];
    for rows in threads::blocks(0..problem.a.nrows(), problem.a.block_height(BLOCK)) {
        let a = problem.a.rows(rows.clone());
        let y = y.rows(rows.clone()).to_extended();
        let weights = problem.weights.map(|w| w.rows(rows).to_extended());
        let mut add = |i: usize, j: usize, a: TripleDouble| {
            let factors = [a, y[(i, 0)], weights.as_ref().map_or(1.0.into(), |w| w[(i, 0)])];
            if let [Some(a_size), Some(y_size), Some(w_size)] =
                factors.map(|factor| exponent(factor.rounded()))
            {
                let [a, y, w] = [(0, a_size), (1, y_size), (2, w_size)].map(|(k, e)| factors[k].scalbn(-e));
                let (sum, old) = sums[j];
                let e = a_size + y_size + w_size;
                let top = old.max(e);
                sums[j] = (sum.scalbn(old - top) + (a * y * w).scalbn(e - top), top);
            }
        };
        match a.is_sparse() {
            // Where A is centred so is y, which is then orthogonal to the means.
            true => a.for_each_entry(|i, j, a| add(i, j, a.into())),
            false => a.to_extended().indexed_iter().for_each(|((i, j), &a)| add(i, j, a)),
        }
    }
    let noise = Precision::TripleDouble.roundoff() * problem.a.nrows() as f64;
    sums.iter().all(|(sum, _)| sum.rounded().abs() <= noise)
}
