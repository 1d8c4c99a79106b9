//! Equalities by the method of multipliers (Hestenes 1969), which for least squares is Van Loan's (1985) method of
//! weighting with its correction.
//!
//! C joins A as rows with a large weight ρ, whose targets are d + e. Each solve is followed by e ← e + d − Cx. Each x is
//! the exact answer if d is replaced by its own Cx, with the multipliers ρ·e, so only the violation is left of its error.
//! It falls by about 1/ρ a round. The solves are those of any other problem, so this takes every matrix, penalty and bound.

use super::conditioning::WELL_CONDITIONED;
use super::equalities::Equalities;
use super::stacked::{Round, StackedSolver, stacked};
use crate::matrix::{ExactEntries, as_columns};
use crate::penalty::ScaledPenalty;
use crate::plan::bounded::iterates;
use crate::plan::{Output, tolerance};
use crate::prelude::*;
use crate::problem::{Constrained, Constraints, IterativeOptions, Regression, Targets};
use crate::solution::{Answer, Method, Report, Solution};
use crate::structured::TwoBlocks;
use crate::system::{Product, residual_norm};

/// The ρ for a solve with a factor, for a row of length 1 where H has a unit diagonal.
const FACTOR_WEIGHT: f64 = 1e6;
/// The ρ for an iteration, which a large weight would slow.
const ITERATION_WEIGHT: f64 = 1e2;
/// Along the weakest direction of C the rows count as ρσ², which is at least this.
const WEAKEST_WEIGHT: f64 = 1e3;
/// A smaller curvature along the rows is only rounding, and counts as zero.
const LEAST_CURVATURE: f64 = 1e-20;
/// A round must leave less than this share of the violation. Otherwise ρ is increased.
const SLOWEST_CONTRACTION: f64 = 0.1;
/// The factor by which ρ then grows.
const WEIGHT_GROWTH: f64 = 1e2;
/// Beyond this ρ, the data is lost to rounding beside the constraints.
const MAX_WEIGHT: f64 = 1e26;
/// Enough for ρ to grow to that, and for 16 digits at the slowest progress.
const MAX_ROUNDS: usize = 40;
/// The share of the tolerance that each solve gets.
const SOLVE_SHARE: f64 = 0.125;
/// The targets are moved by this many times the violation that rounding hides, to see how far x follows beyond the error of a solve.
const PERTURBATION: f64 = 1e4;
/// Orthonormal rows are dense, and a sparse problem takes at most this many of them.
const FEW_ROWS: usize = 32;
/// With more such rows, the problem is stored as dense if that costs at most this many multiply-adds.
const QUICK_DENSE_WORK: f64 = 3e9;

impl<T: Scalar<Real = T>> Constrained<'_, T> {
    /// Solves for a vector `y`, or for each column of a matrix `y`, to the accuracy of
    /// [`Bounded::solve`](crate::Bounded::solve). The equalities hold to that accuracy too, and the bounds exactly.
    ///
    /// See [the example](Self#example-a-mixture-that-sums-to-one).
    ///
    /// # Errors
    ///
    /// As [`Bounded::solve`](crate::Bounded::solve); if `c` or `d` is invalid, or no x meets the constraints; and if
    /// rows of `c` are too nearly dependent for that accuracy.
    pub fn solve<D: Dimension>(&self, y: &ArrayRef<T, D>, lambda: f64) -> Result<Solution<T, D>> {
        let problem = self.problem.regression();
        problem.real().check_without_large_entries(lambda)?;
        let constraints = self.constraints()?;
        let columns = Matrix::vectors(as_columns(y)?);
        solve_constrained(problem, &constraints, &self.options.shared(), columns, lambda)?
            .typed()?
            .shaped(y.ndim())
    }
}

/// Solves a `problem` whose shapes have been checked, subject to the constraints.
pub(crate) fn solve_constrained(
    problem: Regression<'_>,
    Constraints { c, d, bounds }: &Constraints<'_>,
    options: &IterativeOptions<'_>,
    y: Matrix<'_>,
    lambda: f64,
) -> Result<Answer> {
    let real = problem.real();
    let a = problem.a;
    check::copy_size("a", &a, "pass it as an operator")?;
    let y = real.targets(y)?;
    options.check(&real)?;
    real.check_all(lambda)?;
    let sizes = column_sizes(&problem, lambda)?;
    let given = Equalities::new(*c, d.mapv(TripleDouble::from), &sizes);
    if let Some(row) = (0..c.nrows()).find(|&i| given.plain.norms[i] == 0.0 && d[i] != 0.0) {
        return Err(invalid!(
            "c",
            "and `d` contradict each other: row {row} is zero, but must give {:?}",
            d[row]
        ));
    }

    let least = given.least_singular_value()?;
    let is_sparse = a.is_sparse() || (c.is_sparse() && c.nrows() > a.nrows().max(a.ncols()));
    let takes_dense_rows = !is_sparse || c.nrows() <= FEW_ROWS;
    let is_quick_as_dense = (a.nrows() + c.nrows()) as f64 * (a.ncols() as f64).powi(2) <= QUICK_DENSE_WORK;
    let is_improved = least < WELL_CONDITIONED && (takes_dense_rows || is_quick_as_dense);
    let orthonormal = is_improved.then(|| given.orthonormalised()).transpose()?.flatten();
    let improved = orthonormal.as_ref().map(|(c, d)| Equalities::new(c.matrix(), d.clone(), &sizes));
    let rows = improved.as_ref().unwrap_or(&given);

    let blocks = TwoBlocks([("a", a), ("c", rows.c)]);
    let entries =
        (!a.is_operator()).then(|| stacked(a, rows.c, is_sparse && (takes_dense_rows || improved.is_none())));
    let as_operator =
        || Matrix::of_structure(&blocks, (a.nrows() + rows.c.nrows(), a.ncols())).with_epsilon(a.epsilon());
    let method = Multipliers {
        problem: Regression { a: entries.as_ref().map_or_else(as_operator, ExactEntries::matrix), ..problem },
        given: &given,
        rows,
        bounds: bounds.as_ref(),
        curvature: if a.is_sparse() && !real.has_operator() && rows.c.nrows() <= FEW_ROWS {
            curvature_along(rows, &problem, lambda)?
        } else {
            1.0
        },
        least_singular_value: if improved.is_some() { 1.0 } else { least },
        tolerance: if real.has_operator() {
            options.tolerance(a.epsilon())?
        } else {
            tolerance(options.tolerance, a.epsilon())?
        },
    };

    let mut answer =
        Answer::unfilled(Array2::zeros((a.ncols(), y.values.ncols())), lambda, Method::ActiveSet);
    for (k, (x, report)) in method.solve(y.values, options, lambda)?.iter().enumerate() {
        let error = report.error_estimate + a.epsilon() / 2.0;
        answer.set_column(k, x, error, report.iterations, misfit(&problem, x, &y.column(k))?);
        answer.report.method = report.method;
        answer.report.is_stopped |= report.is_stopped;
    }
    Ok(answer)
}

/// About √Hⱼⱼ. All columns of an operator count alike, and a column that is zero counts as the least.
fn column_sizes(problem: &Regression<'_>, lambda: f64) -> Result<Array1<f64>> {
    let a = problem.a;
    let roots = problem.weights.map(|weights| weights.to_array().column(0).sqrt());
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
            .for_each(|(log, of_penalty)| *log = log_hypot(*log, of_penalty + lambda.log2() / 2.0));
    }
    let least = logs.iter().copied().filter(|log| log.is_finite()).reduce(f64::min).unwrap_or(0.0);
    Ok(logs.into_iter().map(|log| log.max(least).exp2()).collect())
}

/// A bound, of at most 1, on 1/(cᵀH⁻¹c) for each of the `rows` c, where H has a unit diagonal and c has length 1. A weight of ρ times
/// that shrinks the violation of such a row by at least ρ. Under a stiff penalty a sum is far softer than one unknown, and a larger
/// weight would only raise the condition number.
fn curvature_along(rows: &Equalities<'_>, problem: &Regression<'_>, lambda: f64) -> Result<f64> {
    let penalty = ScaledPenalty::unscaled(problem.penalty, lambda, problem.a.ncols());
    let mut greatest = 0.0;
    for (i, &length) in rows.scaled.norms.indexed_iter().filter(|(_, length)| **length > 0.0) {
        let row = rows.c.rows(i..i + 1).to_array().remove_axis(Axis(0));
        // Any v with cᵀv = 1 gives the bound vᵀHv. A row that is smooth is so in the caller's units.
        let direction = &row / rows.plain.norms[i] * (length / rows.plain.norms[i]);
        greatest =
            worst(greatest, norm(&weighted_image(problem, &direction)?).powi(2) + penalty.value(&direction));
    }
    Ok(if greatest > LEAST_CURVATURE { greatest.min(1.0) } else { 1.0 })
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
    Ok(residual_norm(&problem.real(), x.view().insert_axis(Axis(1)), y, 0.0))
}

struct Multipliers<'m> {
    /// The problem with the rows of C below those of A. Its weights are still those of A alone.
    problem: Regression<'m>,
    /// The caller's equalities.
    given: &'m Equalities<'m>,
    /// The equivalent equalities that are solved for.
    rows: &'m Equalities<'m>,
    bounds: Option<&'m [Array1<f64>; 2]>,
    /// The unit of ρ.
    curvature: f64,
    /// The least singular value of `rows`.
    least_singular_value: f64,
    tolerance: f64,
}

/// The rounds so far for one right-hand side.
#[derive(Default)]
struct Rounds {
    count: usize,
    steps: usize,
    /// The excess e of the targets over d.
    excess: Array1<TripleDouble>,
    /// The x of the last round.
    last_x: Option<Array1<f64>>,
    /// The scaled length of its violation.
    last_violation: f64,
    /// The norm of the first x.
    first_size: Option<f64>,
    /// How far x follows a change of the targets, once that has been measured.
    gain: Option<f64>,
    /// Whether x is found to twice the digits, so that a violation below its rounding can be seen.
    is_extended: bool,
    /// Whether a solve has failed at a large ρ, which must then grow slowly.
    has_failed: bool,
}

enum RoundsOutcome {
    Solved(Array1<f64>, Report),
    /// The rounds must go on at this ρ.
    Reweigh(f64),
}

impl Multipliers<'_> {
    /// Solves for each column of `y`. The columns share a factor for as long as ρ does not change.
    fn solve(
        &self,
        y: Matrix<'_>,
        options: &IterativeOptions<'_>,
        lambda: f64,
    ) -> Result<Vec<(Array1<f64>, Report)>> {
        let real = self.problem.real();
        let is_iterated = real.has_operator()
            || (iterates(&real, lambda) && (self.bounds.is_some() || real.a().is_sparse()));
        let mut weight = if self.least_singular_value < WELL_CONDITIONED && !real.has_operator() {
            (WEAKEST_WEIGHT / self.least_singular_value.powi(2)).min(MAX_WEIGHT)
        } else if is_iterated {
            ITERATION_WEIGHT
        } else {
            FACTOR_WEIGHT
        };
        let tolerance = Some(
            (SOLVE_SHARE * self.tolerance * self.least_singular_value).max(4.0 * self.problem.a.epsilon()),
        );
        let options = IterativeOptions { tolerance, ..options.clone() };
        let first_round = || Rounds {
            excess: Array1::default(self.rows.d.len()),
            is_extended: self.least_singular_value < WELL_CONDITIONED,
            ..Rounds::default()
        };
        let mut rounds = first_round();
        let mut solved = Vec::new();
        while solved.len() < y.ncols() {
            let of_data = self.problem.weights.map_or_else(|| Array2::ones((y.nrows(), 1)), Matrix::to_array);
            let weights =
                Array1::from_iter(of_data.into_iter().chain(self.row_weights(weight))).insert_axis(Axis(1));
            if !max_abs(&weights).is_finite() {
                return Err(Error::out_of_range("`a` and `c` differ in size by more than an f64 can hold"));
            }
            let problem = Regression { weights: Some(Matrix::vectors(weights.view())), ..self.problem };
            let mut solver = StackedSolver::new(problem, self.bounds, &options, lambda)?;
            for k in solved.len()..y.ncols() {
                match self.run(&mut solver, y.columns(k..k + 1), weight, &mut rounds)? {
                    RoundsOutcome::Solved(x, report) => solved.push((x, report)),
                    RoundsOutcome::Reweigh(next) => {
                        rounds.excess.mapv_inplace(|excess| excess * (weight / next));
                        weight = next;
                        break;
                    }
                }
                rounds = first_round();
            }
        }
        Ok(solved)
    }

    fn row_weights(&self, weight: f64) -> Array1<f64> {
        self.rows
            .scaled
            .norms
            .mapv(|norm| if norm > 0.0 { weight * self.curvature / norm / norm } else { 0.0 })
    }

    /// Whether x = 0 meets the constraints. The iterates then may only tend to zero, so no relative error
    /// becomes small.
    fn admits_zero(&self) -> bool {
        let holds_zero = |[low, high]: &[Array1<f64>; 2]| {
            low.iter().all(|&low| low <= 0.0) && high.iter().all(|&high| high >= 0.0)
        };
        self.given.d.iter().all(|d| d.rounded() == 0.0) && self.bounds.is_none_or(holds_zero)
    }

    /// The rounds at one `weight`.
    fn run(
        &self,
        solver: &mut StackedSolver<'_>,
        y: Matrix<'_>,
        weight: f64,
        rounds: &mut Rounds,
    ) -> Result<RoundsOutcome> {
        let Equalities { d, plain, scaled, .. } = self.rows;
        while rounds.count < MAX_ROUNDS {
            rounds.count += 1;
            let targets = d + &rounds.excess;
            let output =
                if rounds.is_extended && solver.has_remainders() { Output::Remainder } else { Output::X };
            let start = rounds.last_x.as_ref();
            let answer = match solver.solve(Round {
                y,
                targets: targets.clone(),
                start,
                steps: Some(rounds.steps),
                output,
            }) {
                Err(error)
                    if matches!(error.kind(), ErrorKind::IllConditioned { .. })
                        && self.least_singular_value < WELL_CONDITIONED =>
                {
                    break;
                }
                // A large weight can make an ill-conditioned problem unsolvable.
                Err(error)
                    if matches!(error.kind(), ErrorKind::IllConditioned { .. })
                        && start.is_none()
                        && weight > 1.0 =>
                {
                    rounds.has_failed = true;
                    return Ok(RoundsOutcome::Reweigh(1.0));
                }
                answer => answer?,
            };
            let solve_report = answer.report;
            let precision = if output == Output::Remainder {
                answer.extended_error.clamp(ROUNDOFF.powi(2), ROUNDOFF)
            } else {
                ROUNDOFF
            };
            let exact = answer.into_extended().remove_axis(Axis(1));
            let x = exact.mapv(TripleDouble::rounded);
            rounds.steps += solve_report.iterations.max(1);
            let violation = self.rows.violation(&exact);
            let size = norm(&x);
            let change = start.map_or(1.0, |last| relative_error(norm(&(&x - last)), size));
            // Rounding the targets leaves a violation that no round can see.
            let unseen_violation =
                targets.mapv(|target| target.rounded().abs()) * precision + violation.abs();
            let mut error = change
                .max(plain.relative(&unseen_violation, &x) / self.least_singular_value)
                .max(scaled.relative(&violation, &x));
            // An iteration that stalls says so in its estimate, and the rounds can do no better.
            let aim = (self.tolerance / 2.0).max(4.0 * solve_report.error_estimate);
            // x follows the targets along H⁻¹Cᵀ, which an ill-conditioned H makes far longer than the shortest way.
            let unseen_violation = unseen_violation + self.rows.terms(&x) * precision / 2.0;
            if error <= aim && !solve_report.is_stopped && max_abs(&unseen_violation) > 0.0 {
                if rounds.gain.is_none() {
                    let perturbation =
                        &unseen_violation * Array1::from_iter(random_signs(0).take(d.len())) * PERTURBATION;
                    let targets = &targets + &perturbation.mapv(TripleDouble::from);
                    let moved = solver
                        .solve(Round { y, targets, start: Some(&x), steps: None, output })?
                        .into_extended();
                    rounds.gain = Some(
                        norm(&(&moved.column(0) - &exact).mapv(TripleDouble::rounded))
                            / plain.length(&perturbation),
                    );
                }
                error = error.max(rounds.gain.unwrap_or(0.0) * plain.relative(&unseen_violation, &x));
                if error > aim && solver.has_remainders() && !rounds.is_extended {
                    rounds.is_extended = true;
                    rounds.last_x = None;
                    continue;
                }
            }
            let report = |error| Report { error_estimate: error, iterations: rounds.steps, ..solve_report };
            if solve_report.is_stopped || error <= aim {
                // Rows that repeat others were dropped, and d must repeat them too.
                let has_dropped_rows = d.len() < self.given.d.len() && !solve_report.is_stopped;
                if has_dropped_rows
                    && self.given.plain.relative(&self.given.violation(&exact), &x) > 2.0 * aim
                {
                    return Err(self.given.contradiction("each other", &exact));
                }
                return Ok(RoundsOutcome::Solved(x, report(error.min(1.0) + solve_report.error_estimate)));
            }
            if self.admits_zero()
                && size <= f64::EPSILON * *rounds.first_size.get_or_insert(size) / self.tolerance.sqrt()
            {
                return Ok(RoundsOutcome::Solved(
                    Array1::zeros(x.len()),
                    report(solve_report.error_estimate),
                ));
            }
            let length = scaled.length(&violation);
            rounds.excess.zip_mut_with(&violation, |excess, &violation| *excess += violation.into());
            let is_slow = rounds.last_x.is_some() && length > SLOWEST_CONTRACTION * rounds.last_violation;
            rounds.last_x = Some(x.clone());
            rounds.last_violation = length;
            if is_slow {
                let is_met = scaled.relative(&violation, &x) <= self.tolerance / 2.0;
                let multipliers = self.row_weights(weight) * &violation;
                if !is_met
                    && let Some(others) = self.rows.contradicted(
                        self.bounds,
                        &multipliers,
                        &x,
                        &violation,
                        self.least_singular_value,
                    )
                {
                    return Err(self.given.contradiction(others, &exact));
                }
                if change <= self.tolerance && is_met || weight >= MAX_WEIGHT {
                    break;
                }
                let is_factored = solve_report.method != Method::ConjugateGradient
                    && weight == ITERATION_WEIGHT
                    && !rounds.has_failed
                    && !self.problem.a.is_operator();
                return Ok(RoundsOutcome::Reweigh(if is_factored {
                    FACTOR_WEIGHT
                } else {
                    weight * WEIGHT_GROWTH
                }));
            }
        }
        Err(ill_conditioned!(
            "the constraints cannot be met to {:e}: rows of `c` are nearly dependent, or nearly contradict each other or the bounds, or rounding `d` would move x too far at this λ; drop one, make the rows orthogonal, or raise `tolerance`",
            self.tolerance
        ))
    }
}
