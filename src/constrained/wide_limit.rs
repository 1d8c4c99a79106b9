//! A wide problem within bounds at or near λ = 0, without a matrix of order n. The answer at a small λ shows which case holds.
//!
//! All minimisers have the same residual, so an unknown whose gradient points out of the box is on its bound in
//! all of them. If y is not fitted exactly, the triangle needs only the other columns, which are about as many
//! as the rows.
//!
//! Where y is fitted exactly, x(λ) is smooth near 0, and Richardson's extrapolation reaches it.
//!
//! On 100×3,000 decay curves it takes 34 ms, and the triangle of all the columns 6.5 s.

use super::columns::{free_unknowns, with_columns};
use super::equalities::weighted_column_norms;
use super::methods::BoundedSolve;
use crate::plan::bounded::has_few_rows;
use crate::plan::{Driver, Request};
use crate::prelude::*;
use crate::problem::Purpose;
use crate::problem::{IterativeOptions, Regression, Targets};
use crate::solution::{Answer, Method};
use crate::system::{Design, Product, residual_norm};

/// The λ at which the answer shows which case holds, relative to a bound on ‖A‖².
const TRIAL_SHIFT: f64 = 1e-10;
/// The least of the λ from which the answer is extrapolated, on the same scale.
const LEAST_SHIFT: f64 = 1e-13;
/// At the trial λ, an exact fit that can be extrapolated leaves less than this share of y.
const EXACT_FIT: f64 = 1e-5;
/// The most that x may change between the λ that are extrapolated. A bound that is released at a smaller λ
/// changes it by no more.
const SMOOTH: f64 = 1e-8;
/// The most that Σ λ/(σ² + λ) may be at the least λ that is extrapolated, for an answer at λ > 0.
const MAX_RESIDUAL_DOF: f64 = 1e-4;
/// The most columns of the triangle, for each row.
const MAX_COLUMNS_PER_ROW: usize = 8;

/// `None` if the method does not apply, or fails.
pub(super) fn wide_limit(job: &BoundedSolve<'_>, problem: Regression<'_>) -> Result<Option<Answer>> {
    if !has_few_rows(&problem, 1.0) || problem.a.means().is_some() || problem.a.has_lower_words() {
        return Ok(None);
    }
    let design = Design::without_gram(problem, false)?;
    let n = problem.a.ncols();
    let [trial, least] =
        [TRIAL_SHIFT, LEAST_SHIFT].map(|shift| shift * n as f64 * design.balanced_log_lambda().exp2());
    if job.lambda > least {
        return Ok(None);
    }
    let options = &IterativeOptions { tolerance: job.options.tolerance, ..Default::default() };
    job.watched(problem, Method::DualNewton, &mut || {
        let mut answer =
            Answer::unfilled(Array2::zeros((n, job.y.values.ncols())), job.lambda, Method::DualNewton);
        for k in 0..answer.x.ncols() {
            let job = BoundedSolve { y: &job.y.column(k), options, ..*job };
            let Some(near) = solution_at(&job, problem, trial)? else { return Ok(None) };
            let misfit =
                |x: ArrayView1<'_, f64>| residual_norm(&problem.real(), x.insert_axis(Axis(1)), job.y, 0.0);
            let found = match misfit(near.view()) > EXACT_FIT * misfit(Array1::zeros(n).view()) {
                true if job.lambda > 0.0 => None,
                true => on_few_columns(
                    &job,
                    problem,
                    sample(&free_unknowns(job.bounds, &near), problem.a.nrows()),
                )?,
                false => extrapolated(&job, problem, least)?,
            };
            let Some((x, error)) = found else { return Ok(None) };
            answer.set_column(k, &x, error, 0, 0.0);
        }
        Ok(Some(job.with_residual(&problem.real(), answer)))
    })
}

/// x at a λ, in double precision, and to a sixteenth of the tolerance.
fn solution_at(job: &BoundedSolve<'_>, problem: Regression<'_>, lambda: f64) -> Result<Option<Array1<f64>>> {
    let problem = Regression { a: problem.a.with_epsilon(f64::EPSILON), ..problem };
    let y = &Targets::unchecked(job.y.values.with_epsilon(f64::EPSILON));
    let job = BoundedSolve {
        y,
        lambda,
        tolerance: (job.tolerance / 16.0).clamp(f64::EPSILON, SMOOTH / 16.0),
        ..*job
    };
    Ok(lambda
        .is_normal()
        .then(|| job.by_dual(problem))
        .transpose()?
        .flatten()
        .map(|answer| answer.x.remove_axis(Axis(1))))
}

/// With x(λ) = x + aλ + bλ², the line through x(λ) and x(2λ) errs by at most 2bλ² below λ. At 0 that is a third of its distance
/// from the line through x(2λ) and x(4λ).
fn extrapolated(
    job: &BoundedSolve<'_>,
    problem: Regression<'_>,
    lambda: f64,
) -> Result<Option<(Array1<f64>, f64)>> {
    let points = [1.0, 2.0, 4.0]
        .into_iter()
        .map(|multiple| solution_at(job, problem, multiple * lambda))
        .collect::<Result<Option<Vec<_>>>>()?;
    let Some([first, second, third]) = points.as_deref() else { return Ok(None) };
    let x = first + (first - second);
    let free = free_unknowns(job.bounds, first);
    let error = relative_error(norm(&(&x - second - (second - third))) / 3.0, norm(&x)) + job.tolerance / 4.0;
    let is_smooth = norm(&(first - second)) <= SMOOTH * norm(&x)
        && [&x, second, third].iter().all(|x| free_unknowns(job.bounds, x) == free);
    let is_accurate = is_smooth
        && error <= job.tolerance
        && (job.lambda == 0.0 || has_no_weak_mode(problem, &free, lambda));
    Ok(is_accurate.then(|| (x + (second - first) * (job.lambda / lambda), error)))
}

/// Whether every squared singular value of the `free` columns is far above `lambda`. A smaller one hardly shows in x there, but
/// may at a smaller positive λ.
fn has_no_weak_mode(problem: Regression<'_>, free: &[usize], lambda: f64) -> bool {
    let residual_dof = with_columns(problem, free, |part| {
        let driver = Driver::new(part.real(), Request::Dual, None, Purpose::Other).ok()?;
        driver.first_success(lambda, |factored, _| factored.normal()?.dual_residual_dof()).ok()?
    });
    residual_dof.is_some_and(|residual_dof| residual_dof <= MAX_RESIDUAL_DOF)
}

/// Adds to the columns that are `kept` until the residual presses all others against a bound of 0.
fn on_few_columns(
    job: &BoundedSolve<'_>,
    problem: Regression<'_>,
    mut kept: Vec<usize>,
) -> Result<Option<(Array1<f64>, f64)>> {
    let [low, high] = job.bounds;
    let (m, n) = (problem.a.nrows(), problem.a.ncols());
    let y = job.y.values.to_array().remove_axis(Axis(1));
    let mut product = Product::new("a", problem.a);
    let weights =
        problem.weights.map_or_else(|| Array1::ones(m), |weights| weights.to_array().remove_axis(Axis(1)));
    let lengths = weighted_column_norms(problem.a, &weights.sqrt());
    kept.extend((0..n).filter(|&j| low[j] != 0.0 && high[j] != 0.0));
    loop {
        kept.sort_unstable();
        kept.dedup();
        if kept.len() > (MAX_COLUMNS_PER_ROW * m).min(n / 2) {
            return Ok(None);
        }
        let bounds = &job.bounds.each_ref().map(|side| side.select(Axis(0), &kept));
        let Ok(part) = with_columns(problem, &kept, |part| {
            BoundedSolve { bounds, ..*job }.by_triangle(part, None, &mut None)
        }) else {
            return Ok(None);
        };
        let mut x = vec![0.0; n];
        let mut fitted = vec![0.0; m];
        let mut pulls = vec![0.0; n];
        kept.iter().zip(&part.x).for_each(|(&j, &value)| x[j] = value);
        product.apply(&x, &mut fitted)?;
        product.apply_adjoint(&((&y - &aview1(&fitted)) * &weights).to_vec(), &mut pulls)?;
        // What the error of x, and the rounding of these two products, can do to the residual.
        let terms = norm(&lengths.select(Axis(0), &kept)) * norm(&part.x) + norm(&(weights.sqrt() * &y));
        let margin = (part.report.error_estimate + (m + kept.len()) as f64 * ROUNDOFF) * terms;
        let inwards =
            |j: usize| if low[j] == 0.0 { pulls[j] } else { -pulls[j] } / lengths[j].max(f64::MIN_POSITIVE);
        let is_doubtful = |&j: &usize| {
            low[j] < high[j]
                && kept.binary_search(&j).is_err()
                && (inwards(j) >= -margin || inwards(j).is_nan())
        };
        let mut doubtful: Vec<usize> = (0..n).filter(is_doubtful).collect();
        if doubtful.is_empty() {
            return Ok(Some((x.into(), part.report.error_estimate)));
        }
        doubtful.sort_by(|&j, &k| inwards(k).total_cmp(&inwards(j)));
        kept.extend(sample(&doubtful, m.div_ceil(2)));
    }
}

/// The first of some `columns`, and others evenly among the rest. Neighbours are often nearly equal.
fn sample(columns: &[usize], count: usize) -> Vec<usize> {
    columns.iter().copied().step_by(columns.len().div_ceil(count.max(1)).max(1)).collect()
}
