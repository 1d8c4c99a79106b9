//! Equalities by the method of multipliers (Hestenes 1969), which for least squares is Van Loan's (1985) method of
//! weighting with its correction.
//!
//! C joins A as rows with a large weight ρ, whose targets are d + e. Each solve is followed by e ← e + d − Cx. That x is
//! the exact answer for the constraints Cx = Cx, with the multipliers ρ·e, so only the violation is left of its error.
//! It falls by about 1/ρ a round. The solves are those of any other problem, so this takes every matrix, penalty and bound.

use super::bounded::solve_bounded;
use super::bounded_rules::iterates;
use super::driver::{Output, tolerance};
use super::iterative::AutoIteration;
use super::named::automatic_answer;
use super::rules::Request;
use crate::equations::{RowScales, residual_norm};
use crate::krylov::{IterativeOptions, Product};
use crate::matrix::{OwnedMatrix, as_columns};
use crate::prelude::*;
use crate::problem::{Constrained, Constraints, RealProblem, Regression, Targets};
use crate::progress::Progress;
use crate::solution::{Answer, Method, Report, Solution};
use crate::structured::TwoBlocks;

/// ρ, for a row of length 1 where H has a unit diagonal: with a factor, and with an iteration, which a large one slows.
const WEIGHTS: [f64; 2] = [1e6, 1e2];
/// A round must leave less than this share of the violation. Otherwise ρ grows by the second number.
const PROGRESS: (f64, f64) = (0.1, 1e2);
/// Beyond this ρ, no solve can see the data beside the constraints.
const MAX_WEIGHT: f64 = 1e26;
/// Enough for ρ to grow to that, and for 16 digits at the slowest progress.
const MAX_ROUNDS: usize = 40;
/// The share of the tolerance that each solve gets.
const SOLVE_SHARE: f64 = 0.125;
/// The targets are moved by this many times their doubt, to see how far x follows beyond the error of a solve.
const NUDGE: f64 = 1e4;

impl<T: Scalar<Real = T>> Constrained<'_, T> {
    /// Solves for a vector `y`, or for each column of a matrix `y`, to the accuracy of
    /// [`Bounded::solve`](crate::Bounded::solve). The equalities hold to that accuracy too, and the bounds exactly.
    ///
    /// See [the example](Self#example-a-mixture-that-sums-to-one).
    ///
    /// # Errors
    ///
    /// As [`Bounded::solve`](crate::Bounded::solve); if `c` or `d` is invalid, or no x meets the constraints; and if
    /// rows of `c` are so nearly dependent that rounding `d` would move x by more than the tolerance.
    pub fn solve<D: Dimension>(&self, y: &ArrayRef<T, D>, lambda: f64) -> Result<Solution<T, D>> {
        let problem = self.problem.regression();
        RealProblem::Regression(problem).check_without_large_entries(lambda)?;
        let (constraints, columns) = (self.constraints()?, Matrix::vectors(as_columns(y)?));
        solve_constrained(problem, (&constraints, &self.steering.into()), columns, lambda)?
            .typed()?
            .shaped(y.ndim())
    }
}

/// For a `problem` whose shapes have been checked.
pub(crate) fn solve_constrained(
    problem: Regression<'_>,
    (constraints, options): (&Constraints<'_>, &IterativeOptions<'_>),
    y: Matrix<'_>,
    lambda: f64,
) -> Result<Answer> {
    let (real, a, c) = (RealProblem::Regression(problem), problem.a, constraints.c);
    check::copy_size("a", &a, "pass it as an operator")?;
    let y = real.targets(y)?;
    options.check(&real)?;
    real.check_all(lambda)?;
    let scales =
        [Array1::ones(a.ncols()), column_sizes(&problem, lambda)?].map(|sizes| RowScales::new(c, sizes));
    if let Some(row) = (0..c.nrows()).find(|&i| scales[0].norms[i] == 0.0 && constraints.d[i] != 0.0) {
        return Err(invalid!(
            "c",
            "and `d` contradict each other: row {row} is zero, but must give {:?}",
            constraints.d[row]
        ));
    }

    let (shape, stack) = ((a.nrows() + c.nrows(), a.ncols()), TwoBlocks([("a", a), ("c", c)]));
    let entries = (!a.is_operator()).then(|| stacked(a, c));
    let stacked = entries
        .as_ref()
        .map_or_else(|| Matrix::of_structure(&stack, shape).with_epsilon(a.epsilon()), OwnedMatrix::matrix);
    let tolerance = match real.has_operator() {
        true => options.tolerance(a.epsilon())?,
        false => tolerance(options.tolerance, a.epsilon())?,
    };
    let least = constraints.least_singular_value(&scales[0])?;
    let method = Multipliers {
        problem: Regression { a: stacked, ..problem },
        constraints,
        options,
        scales,
        least,
        lambda,
        tolerance,
    };

    let mut x = Array2::zeros((a.ncols(), y.values.ncols()));
    let mut report = Report { residual_norm: 0.0, ..Report::new(lambda, Method::ActiveSet, 0.0) };
    for (k, mut x) in x.columns_mut().into_iter().enumerate() {
        let (found, own) = method.solve(y.values.columns(k..k + 1))?;
        x.assign(&found);
        report = Report {
            method: own.method,
            error_estimate: report.error_estimate.max(own.error_estimate + a.epsilon() / 2.0),
            residual_norm: report.residual_norm.hypot(misfit(&problem, &found, &y.column(k))?),
            iterations: report.iterations.max(own.iterations),
            is_stopped: report.is_stopped || own.is_stopped,
            ..report
        };
    }
    Ok(Answer::new(x, report))
}

/// A over C, stored as A is.
fn stacked(a: Matrix<'_>, c: Matrix<'_>) -> OwnedMatrix {
    let (m, shape) = (a.nrows(), (a.nrows() + c.nrows(), a.ncols()));
    if a.is_sparse() || (c.is_sparse() && c.nrows() > m.max(a.ncols())) {
        return OwnedMatrix::of_entries(shape, |visit| {
            a.for_each_entry(&mut *visit);
            c.for_each_entry(|i, j, value| visit(m + i, j, value));
        });
    }
    let mut both = Array2::zeros(shape);
    a.copy_to(both.slice_mut(s![..m, ..]));
    c.copy_to(both.slice_mut(s![m.., ..]));
    OwnedMatrix::Dense(both)
}

/// About √Hⱼⱼ. All columns of an operator count alike, and a column that is zero counts as the least.
fn column_sizes(problem: &Regression<'_>, lambda: f64) -> Result<Array1<f64>> {
    let (a, roots) = (problem.a, problem.weights.map(|weights| weights.to_array().column(0).sqrt()));
    let mut logs = match (a.is_operator(), &roots) {
        (true, _) => {
            let signs = random_signs(0).take(a.ncols()).collect();
            vec![log_norm(&weighted_image(problem, &signs)?) - (a.ncols() as f64).log2() / 2.0; a.ncols()]
        }
        (false, Some(roots)) => a.weighted_log_norms(Some(&|rows| roots.slice(s![rows]).to_vec())),
        (false, None) => a.column_log_norms(),
    };
    if problem.penalty.matrix().is_none_or(|matrix| !matrix.is_operator()) {
        let of_penalty = problem.penalty.log_diagonal(a.ncols());
        logs.iter_mut()
            .zip(of_penalty)
            .for_each(|(log, own)| *log = log_hypot(*log, own + lambda.log2() / 2.0));
    }
    let least = logs.iter().copied().filter(|log| log.is_finite()).reduce(f64::min).unwrap_or(0.0);
    Ok(logs.into_iter().map(|log| log.max(least).exp2()).collect())
}

/// √W·Ax.
fn weighted_image(problem: &Regression<'_>, x: &Array1<f64>) -> Result<Array1<f64>> {
    let mut image = vec![0.0; problem.a.nrows()];
    Product::new("a", problem.a).apply(&x.to_vec(), &mut image)?;
    Ok(weighted(problem, image.into()))
}

fn weighted(problem: &Regression<'_>, rows: Array1<f64>) -> Array1<f64> {
    problem.weights.iter().fold(rows, |rows, weights| rows * weights.to_array().column(0).sqrt())
}

/// ‖√W·(Ax − y)‖.
fn misfit(problem: &Regression<'_>, x: &Array1<f64>, y: &Targets<'_>) -> Result<f64> {
    if problem.a.is_operator() {
        return Ok(norm(
            &(weighted_image(problem, x)? - weighted(problem, y.values.to_array().remove_axis(Axis(1)))),
        ));
    }
    Ok(residual_norm(&RealProblem::Regression(*problem), x.view().insert_axis(Axis(1)), y, 0.0))
}

struct Multipliers<'m> {
    /// With the rows of C in its matrix, but not yet in its weights.
    problem: Regression<'m>,
    constraints: &'m Constraints<'m>,
    options: &'m IterativeOptions<'m>,
    /// In the norm of x, and with the sizes of its columns.
    scales: [RowScales; 2],
    /// The least singular value of C.
    least: f64,
    lambda: f64,
    tolerance: f64,
}

impl Multipliers<'_> {
    /// For one right-hand side.
    fn solve(&self, y: Matrix<'_>) -> Result<(Array1<f64>, Report)> {
        let (Constraints { d, bounds, .. }, [plain, scaled]) = (self.constraints, &self.scales);
        let real = RealProblem::Regression(self.problem);
        let is_iterated = real.has_operator()
            || (iterates(&real, self.lambda) && (bounds.is_some() || real.a().is_sparse()));
        let mut weight = WEIGHTS[usize::from(is_iterated)];
        let (mut excess, mut steps) = (Array1::zeros(d.len()), 0);
        // The last x with the length of its violation, and the norm of the first.
        let (mut last, mut first): (Option<(Array1<f64>, f64)>, _) = (None, None);
        // No relative error vouches for an answer of zero, towards which x only falls.
        let admits_zero = max_abs(d) == 0.0
            && bounds
                .iter()
                .all(|[low, high]| low.iter().all(|&low| low <= 0.0) && high.iter().all(|&high| high >= 0.0));
        // How far x follows a change of the targets, once that has been measured.
        let mut gain = None;
        for _ in 0..MAX_ROUNDS {
            let weights = scaled.norms.mapv(|norm| if norm > 0.0 { weight / norm / norm } else { 0.0 });
            let answer = match self.round(
                y,
                (&weights, &(d + &excess)),
                last.as_ref().map(|last| &last.0),
                Some(steps),
            ) {
                // A large weight can take an ill-conditioned problem out of reach.
                Err(error)
                    if matches!(error.kind(), ErrorKind::IllConditioned { .. })
                        && last.is_none()
                        && weight > 1.0 =>
                {
                    weight = 1.0;
                    continue;
                }
                answer => answer?,
            };
            let (x, own) = (answer.x.remove_axis(Axis(1)), answer.report);
            steps += own.iterations.max(1);
            let (violation, size) = (self.constraints.violation(&x), norm(&x));
            let change = last.as_ref().map_or(1.0, |last| relative_error(norm(&(&x - &last.0)), size));
            // Rounding the targets leaves a violation that no round can see.
            let doubt = (d + &excess).abs() * ROUNDOFF + violation.abs();
            let unseen = plain.relative(&doubt, &x) / self.least;
            let mut error = change.max(unseen).max(scaled.relative(&violation, &x));
            // An iteration that stalls says so in its estimate, and the rounds can do no better.
            let aim = (self.tolerance / 2.0).max(4.0 * own.error_estimate);
            // x follows the targets along H⁻¹Cᵀ, which an ill-conditioned H makes far longer than the shortest way.
            let doubt = doubt + self.constraints.rounding(&x);
            if error <= aim && !own.is_stopped && max_abs(&doubt) > 0.0 {
                if gain.is_none() {
                    let nudge = &doubt * Array1::from_iter(random_signs(0).take(d.len())) * NUDGE;
                    let moved = self.round(y, (&weights, &(d + &excess + &nudge)), Some(&x), None)?.x;
                    gain = Some(norm(&(&moved.column(0) - &x)) / plain.length(&nudge));
                }
                error = error.max(gain.unwrap_or(0.0) * plain.relative(&doubt, &x));
            }
            let report = |error| Report { error_estimate: error, iterations: steps, ..own };
            if own.is_stopped || error <= aim {
                return Ok((x, report(error.min(1.0) + own.error_estimate)));
            }
            if admits_zero && size <= f64::EPSILON * *first.get_or_insert(size) / self.tolerance.sqrt() {
                return Ok((Array1::zeros(x.len()), report(own.error_estimate)));
            }
            let length = scaled.length(&violation);
            excess += &violation;
            if last.is_some_and(|last| length > PROGRESS.0 * last.1) {
                let is_met = scaled.relative(&violation, &x) <= self.tolerance / 2.0;
                if let Some(error) = self
                    .constraints
                    .contradiction(&(&weights * &violation), &x, &violation)
                    .filter(|_| !is_met)
                {
                    return Err(error);
                }
                if change <= self.tolerance && is_met || weight >= MAX_WEIGHT {
                    break;
                }
                weight *= PROGRESS.1;
                excess /= PROGRESS.1;
            }
            last = Some((x, length));
        }
        Err(ill_conditioned!(
            "the constraints cannot be met to {:e}: rows of `c` are nearly dependent, or nearly contradict each other or the bounds, or rounding `d` would move x too far at this λ; drop one, make the rows orthogonal, or raise `tolerance`",
            self.tolerance
        ))
    }

    /// Solves with these `weights` and `targets` on the rows of C. The callback counts on from `steps`, and is not called without them.
    fn round(
        &self,
        y: Matrix<'_>,
        (weights, targets): (&Array1<f64>, &Array1<f64>),
        start: Option<&Array1<f64>>,
        steps: Option<usize>,
    ) -> Result<Answer> {
        if !max_abs(weights).is_finite() {
            return Err(Error::out_of_range("`a` and `c` differ in size by more than an f64 can hold"));
        }
        let joined = |top: Array2<f64>, bottom: &Array1<f64>| {
            Array1::from_iter(top.into_iter().chain(bottom.iter().copied())).insert_axis(Axis(1))
        };
        let weights = joined(
            self.problem.weights.map_or_else(|| Array2::ones((y.nrows(), 1)), Matrix::to_array),
            weights,
        );
        let (y, epsilon) = (joined(y.to_array(), targets), self.problem.a.epsilon());
        let y = Matrix::vectors(y.view()).with_epsilon(epsilon);
        let problem = Regression { weights: Some(Matrix::vectors(weights.view())), ..self.problem };
        let callback = self.options.callback.clone().zip(steps).map(|(callback, steps)| {
            crate::progress::Callback::new(move |progress| {
                let stops = callback.stops(&Progress { iteration: steps + progress.iteration, ..*progress });
                if stops { std::ops::ControlFlow::Break(()) } else { std::ops::ControlFlow::Continue(()) }
            })
        });
        let options = IterativeOptions {
            tolerance: Some((SOLVE_SHARE * self.tolerance * self.least).max(4.0 * epsilon)),
            start: start
                .map(|start| Matrix::vectors(start.view().insert_axis(Axis(1))))
                .or(self.options.start),
            callback,
            ..self.options.clone()
        };
        let (real, lambda) = (RealProblem::Regression(problem), self.lambda);
        match &self.constraints.bounds {
            Some(bounds) => solve_bounded(problem, (bounds, &options), y, lambda),
            None if real.has_operator() => AutoIteration { problem: real, options, lambda }.answer(y),
            None => {
                let mut answer =
                    automatic_answer(real, (Request::Auto, options.tolerance), y, lambda, Output::X)?;
                // Its gradient is zero, and its error is in the constraints.
                let x = answer.x.column(0).to_vec();
                let progress = Progress {
                    iteration: 1,
                    gradient_norm: 0.0,
                    error_estimate: 1.0,
                    value: None,
                    x: &x,
                    parts: 1,
                };
                answer.report.is_stopped = options.callback.is_some_and(|callback| callback.stops(&progress));
                Ok(answer)
            }
        }
    }
}
