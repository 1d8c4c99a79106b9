//! The residual of an answer as the caller receives it.

use ndarray::{Array1, Array2, ArrayView2, ShapeBuilder, Zip};

use crate::kernel::{BLOCK, Multiplier, Precision, ScaledMatrix};
use crate::matrix::Matrix;
use crate::numeric::{
    TripleDouble, column_norms, log_norm, max_abs, nearest_exponent, norm, times_power_of_two,
};
use crate::problem::{RealProblem, Regression, ShiftedSystem, Targets};
use crate::threads;

/// Infinite if it is too large to compute.
pub(crate) fn residual_norm(
    task: &RealProblem<'_>,
    x: ArrayView2<'_, f64>,
    y: &Targets<'_>,
    lambda: f64,
) -> f64 {
    let residual = match task {
        RealProblem::Regression(problem) => {
            norm(&residual_norms(problem, x.mapv(TripleDouble::from).view(), y))
        }
        RealProblem::Shifted(system) => shifted(system, x, y.values, lambda),
    };
    if residual.is_nan() { f64::INFINITY } else { residual }
}

/// ‖√W·(Ax − y)‖ for each column.
pub(crate) fn residual_norms(
    problem: &Regression<'_>,
    x: ArrayView2<'_, TripleDouble>,
    y: &Targets<'_>,
) -> Array1<f64> {
    // The terms of Ax can be far larger than y.
    let e = y.log_norms.iter().fold(0.0_f64, |e, log| e.max(log - 900.0)) as i32;
    let negated = x.mapv(|x| -x.times_power_of_two(-e));
    let m = problem.a.nrows();
    let runs = threads::split(m, BLOCK, threads::count(8.0 * m as f64 * x.len() as f64));
    let parts = threads::map(runs, |run| {
        let (mut multiplier, mut total) =
            (Multiplier::new(Precision::DoubleDouble), Array1::zeros(x.ncols()));
        for rows in threads::blocks(run, problem.a.block_height(8 * BLOCK)) {
            let roots = problem.weights.map(|w| w.rows(rows.clone()).to_array().mapv_into(f64::sqrt));
            let mut r = y.values.rows(rows.clone()).to_extended().mapv_into(|y| y.times_power_of_two(-e));
            multiplier.add(r.view_mut(), problem.a.rows(rows).into(), negated.view());
            let mut r = r.mapv(TripleDouble::rounded);
            if let Some(roots) = roots {
                r.zip_mut_with(&roots, |r, &root| *r = if root == 0.0 { 0.0 } else { *r * root });
            }
            total = hypot(total, column_norms(&r));
        }
        total
    });
    parts.into_iter().fold(Array1::zeros(x.ncols()), hypot).mapv_into(|norm| times_power_of_two(norm, e))
}

fn hypot(mut left: Array1<f64>, right: Array1<f64>) -> Array1<f64> {
    left.zip_mut_with(&right, |left, &right| *left = left.hypot(right));
    left
}

fn shifted(system: &ShiftedSystem<'_>, x: ArrayView2<'_, f64>, y: Matrix<'_>, lambda: f64) -> f64 {
    if max_abs(&x) == 0.0 {
        return norm(&y.to_array());
    }
    let e = nearest_exponent(log_norm(&x)).unwrap_or(0);
    let x = x.mapv(|x| TripleDouble::from(times_power_of_two(x, -e)));
    // L can be as small as λ is large, or the reverse: the small one goes first.
    let (before, after) = if lambda.abs() < 1.0 { (lambda, 1.0) } else { (1.0, lambda) };
    let shift = x.mapv(|x| x * before);
    let shift = system
        .l
        .map_or(shift.clone(), |l| ScaledMatrix::from(l).times(shift.view(), Precision::DoubleDouble));
    let mut r = Array2::zeros(x.dim().f());
    Zip::from(&mut r)
        .and(&ScaledMatrix::from(system.a).times(x.view(), Precision::DoubleDouble))
        .and(&shift)
        .and(&y.to_array())
        .for_each(|r, &ax, &shift, &y| {
            *r = (ax + shift * after - times_power_of_two(y, -e).into()).rounded()
        });
    times_power_of_two(norm(&r), e)
}
