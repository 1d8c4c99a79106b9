//! Small problems, where the general machinery would cost many times the arithmetic.
//!
//! The steps are Cholesky's method, a bound on the error, and at most one step of refinement. They use no
//! scaling, and a workspace on the stack up to 16 KiB. Anything unusual, including invalid input, is left to
//! the general solver.
//!
//! Where the refinement is needed, it makes a solve 6 times as fast at 50×8, and 2.6 times at 442×10.

use crate::kernel::{Arch, SmallFactor, with_zeros};
use crate::prelude::*;
use crate::problem::{RealProblem, Targets};
use crate::refine::{DirectSolution, DirectSolver, TRUSTED};
use crate::solution::{Answer, Method, Report};
use crate::system::{NormalRhs, SmallEquations, SmallForm, SmallShape};

/// An x whose squared norm is in this range fits an `f32`, with all its digits.
const ORDINARY_ANSWER: std::ops::Range<f64> = 1e-60..1e60;
/// A double-double residual errs by up to this many times the square of the error of an entry.
const RESIDUAL_ROUNDING: f64 = 256.0;
/// The norm of a residual is accurate if it is at least this share of its terms.
const RESOLVED_RESIDUAL: f64 = 1e-22;
/// Terms up to this multiple of y leave it an error that is negligible beside y.
const LARGE_TERMS: f64 = 1e6;
/// The bounds are of first order in the error, which must therefore be below this.
const FIRST_ORDER: f64 = 0.01;
/// The factor on the bounds that covers the terms of second order.
const MARGIN: f64 = 1.1;

/// A problem that is factored and solved in one go.
pub(crate) struct SmallProblem<'a> {
    pub problem: RealProblem<'a>,
    pub lambda: f64,
}

impl SmallProblem<'_> {
    /// As [`solve_small`], with x as a column.
    pub fn answer(&self, y: &Matrix<'_>, tolerance: f64, wants_residual: bool) -> Option<Answer> {
        let mut x = Array2::default((0, 0));
        let mut keep = |found: &[f64]| x = aview1(found).to_owned().insert_axis(Axis(1));
        let report = solve_small(&self.problem, y, self.lambda, tolerance, wants_residual, &mut keep)?;
        Some(Answer::new(x, report))
    }
}

impl DirectSolver for SmallProblem<'_> {
    fn solve(&self, y: &Targets<'_>, _: Option<NormalRhs>, tolerance: f64) -> DirectSolution {
        let Some(Answer { x, report, .. }) = self.answer(&y.values, tolerance, false) else {
            return DirectSolution::failed();
        };
        let rounding = y.values.epsilon() / 2.0;
        let Report { error_estimate, iterations: steps, rank, .. } = report;
        DirectSolution { x, remainder: None, error: error_estimate - rounding, rounding, steps, rank }
    }
}

/// Solves for one target, and passes x to `keep` if it is within `tolerance` before it is rounded to the
/// caller's precision.
pub(crate) fn solve_small(
    problem: &RealProblem<'_>,
    y: &Matrix<'_>,
    lambda: f64,
    tolerance: f64,
    wants_residual: bool,
    keep: &mut dyn FnMut(&[f64]),
) -> Option<Report> {
    (y.ncols() == 1 && (0.0..MULTIPLIABLE).contains(&lambda)).then_some(())?;
    let shape = SmallShape::of(problem)?;
    let SmallShape { form, length, order } = shape;
    with_zeros(SmallFactor::room(order) + shape.room() + 2 * order, |room| {
        let (of_factor, room) = room.split_at_mut(SmallFactor::room(order));
        let (of_equations, vectors) = room.split_at_mut(shape.room());
        let (u, step) = vectors.split_at_mut(order);
        let mut equations = SmallEquations::new(problem, shape, y, lambda, of_equations)?;
        let mut factor = SmallFactor::new(order, of_factor);
        let entry_error = equations.assemble(&mut factor)?;
        factor.factor_and_solve(Arch::new(), u).then_some(())?;
        let sizes = &factor.sizes[..order];
        let weighted =
            |values: &[f64]| sizes.iter().zip(values).map(|(size, value)| size * value.abs()).sum::<f64>();
        let terms = weighted(u) + equations.side_terms(&factor);
        let is_zero = terms == 0.0 && equations.has_zero_side();

        let row_sums = &factor.row_sums[..order];
        let inverse_norm = weighted(row_sums);
        // Otherwise refinement may not converge.
        (entry_error * inverse_norm <= TRUSTED).then_some(())?;
        let bound = ErrorBound { sizes, row_sums, inverse_norm, entry_error, tolerance };
        (is_zero || is_ordinary(terms * terms)).then_some(())?;

        if form == SmallForm::Dual {
            equations.rows.subtract(Arch::new(), u);
        }
        let first_error = if is_zero { Some(0.0) } else { bound.of(&equations, u, terms) };
        let error = first_error.or_else(|| {
            equations.residual(u, sizes, terms, step);
            factor.solve(Arch::new(), step);
            match form {
                SmallForm::Dual => equations.rows.subtract(Arch::new(), step),
                _ => u.iter_mut().zip(&*step).for_each(|(u, step)| *u += step),
            }
            Some(
                bound.of(&equations, u, weighted(step) + RESIDUAL_ROUNDING * entry_error * terms)?
                    + f64::EPSILON,
            )
        })?;

        (error <= tolerance).then_some(())?;
        let x = if form == SmallForm::Dual { &mut equations.rows.misfit[0][..length] } else { &mut *u };
        if y.epsilon() > f64::EPSILON {
            x.iter_mut().for_each(|x| *x = (*x as f32).into());
        }
        keep(x);
        let residual_norm =
            if wants_residual { equations.residual_norm(u, sizes, terms, step) } else { f64::INFINITY };
        // A large λ makes the terms, and so the rounding of this norm, far larger than those of Ax.
        if residual_norm < RESOLVED_RESIDUAL * terms && terms > LARGE_TERMS * norm(&y.to_array()) {
            return None;
        }
        Some(Report {
            rank: (lambda == 0.0 && form != SmallForm::Shifted).then(|| order / y.parts()),
            iterations: usize::from(first_error.is_none()),
            residual_norm,
            ..Report::new(lambda, Method::Cholesky, error + y.epsilon() / 2.0)
        })
    })
}

/// Row j of H·u = b is wrong by at most `entry_error`·`sizes[j]` times its terms, which `row_sums` carries to u.
struct ErrorBound<'b> {
    sizes: &'b [f64],
    row_sums: &'b [f64],
    /// `sizes`ᵀ·`row_sums`.
    inverse_norm: f64,
    entry_error: f64,
    tolerance: f64,
}

impl ErrorBound<'_> {
    /// The relative error of the answer, which is `u` or t, if that is within the tolerance.
    fn of(&self, equations: &SmallEquations<'_>, u: &[f64], terms: f64) -> Option<f64> {
        let is_dual = equations.shape.form == SmallForm::Dual;
        let x = if is_dual { &*equations.rows.misfit[0] } else { u };
        let squares = dot(x, x);
        let scaled = |v: &[f64]| v.iter().zip(self.sizes).map(|(v, size)| (v * size).powi(2)).sum::<f64>();
        let [error, scaled_error] = match is_dual {
            true => [equations.greatest_root() * (self.inverse_norm.sqrt() + 1.0) / squares.sqrt(), 0.0],
            // The scaled unknowns must be accurate too, so that a large coefficient hides no bad one.
            false => [
                (dot(self.row_sums, self.row_sums) / squares).sqrt(),
                (scaled(self.row_sums) / scaled(x)).sqrt(),
            ],
        }
        .map(|gain| MARGIN * self.entry_error * terms * gain);
        (worst(error, scaled_error) <= self.tolerance.min(FIRST_ORDER) && ORDINARY_ANSWER.contains(&squares))
            .then_some(error)
    }
}
