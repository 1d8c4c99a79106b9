//! Small ridge problems, where the general machinery would cost many times the arithmetic.
//!
//! The steps are the usual ones, without scaling: Cholesky, a bound on the error, and at most one
//! refinement. Whatever is out of the ordinary, bad input included, is left to the general solver.
//!
//! Where the refinement is needed, it makes a solve 6 times as fast at 50×8, and 2.6 times at 442×10.

use crate::kernel::Small;
use crate::prelude::*;
use crate::problem::Targets;
use crate::refine::{DirectSolution, DirectSolver, TRUSTED};
use crate::scalar::View;
use crate::system::NormalRhs;

/// An x whose squared norm is in this range fits an `f32`, with all its digits.
const ORDINARY_ANSWER: std::ops::Range<f64> = 1e-60..1e60;
/// A double-double residual errs by up to this many times the square of the error of an entry.
const RESIDUAL_ROUNDING: f64 = 256.0;

/// Up to these sizes a copy of A fits the second-level cache, and the general road's set-up dominates.
const MAX_ORDER: usize = 32;
const MAX_LENGTH: usize = 1024;

pub(crate) fn is_small((m, n): (usize, usize)) -> bool {
    (1..=MAX_ORDER).contains(&m.min(n)) && m.max(n) <= MAX_LENGTH
}

/// A plain ridge problem, which is factored and solved in one go.
pub(crate) struct SmallProblem<'a>(pub(crate) Matrix<'a>, pub(crate) f64);

impl DirectSolver for SmallProblem<'_> {
    fn solve(&self, y: &Targets<'_>, _: Option<NormalRhs>, tolerance: f64) -> DirectSolution {
        let Self(a, lambda) = *self;
        let found = a.plain().zip(y.values.plain()).and_then(|(a, y)| solve_small(a, y, lambda, tolerance));
        let (x, error, steps) = found.unwrap_or((Vec::new(), f64::INFINITY, 0));
        let x = Array1::from(x).insert_axis(Axis(1));
        let rank = (lambda == 0.0).then(|| a.nrows().min(a.ncols()));
        DirectSolution { x, remainder: None, error, rounding: a.epsilon() / 2.0, steps, rank }
    }
}

/// x, its relative error if that is within `tolerance`, and the steps of refinement.
pub(crate) fn solve_small(
    a: View<'_>,
    y: View<'_>,
    lambda: f64,
    tolerance: f64,
) -> Option<(Vec<f64>, f64, usize)> {
    match (a, y) {
        (View::F64(a), View::F64(y)) if y.ncols() == 1 => solve(a, y.column(0), lambda, tolerance),
        (View::F32(a), View::F32(y)) if y.ncols() == 1 => solve(a, y.column(0), lambda, tolerance),
        _ => None,
    }
}

fn solve<R: Copy + Into<f64>>(
    a: ArrayView2<'_, R>,
    y: ArrayView1<'_, R>,
    lambda: f64,
    tolerance: f64,
) -> Option<(Vec<f64>, f64, usize)> {
    let (is_dual, (m, n)) = (a.nrows() < a.ncols(), a.dim());
    let order = m.min(n);
    if !is_small((m, n)) || y.len() != m || !(0.0..MULTIPLIABLE).contains(&lambda) {
        return None;
    }
    let mut tall = if is_dual { Small::new(a.t(), None) } else { Small::new(a, Some(y)) };
    let mut room = vec![0.0; (order + 1) * (order + 1) + (4 + order) * order];
    let (gram, vectors) = room.split_at_mut((order + 1) * (order + 1));
    let (inverse, vectors) = vectors.split_at_mut(order * order);
    let mut vectors = vectors.chunks_exact_mut(order);
    let [sizes, u, row_sums, step] = std::array::from_fn(|_| vectors.next().unwrap_or_default());

    let entry_error = ROUNDOFF * (2.0 * (order as f64).sqrt() + 2.0 + tall.gram(gram) as f64 / 4.0);
    let (matrix, side) = gram.split_at_mut(order * (order + 1));
    if is_dual {
        side.iter_mut().zip(y).for_each(|(side, &y)| *side = y.into());
        side[order] = dot(&side[..order], &side[..order]);
    }
    let is_ordinary = |square: f64| (MULTIPLIABLE.recip()..MULTIPLIABLE).contains(&square);
    if !(is_ordinary(side[order]) && matrix.iter().step_by(order + 2).all(|&square| is_ordinary(square))) {
        return None;
    }
    sizes
        .iter_mut()
        .zip(matrix.iter().step_by(order + 2))
        .for_each(|(size, square)| *size = (square + lambda).sqrt());
    let root = SmallCholesky::new(matrix, order, lambda)?;
    root.solve(side, u);
    // Row j of H is wrong by at most entry_error·sizes[j] times the terms, which `row_sums` carries to u.
    root.row_sums(sizes, inverse, row_sums);
    let (amplification, contraction) = (dot(sizes, row_sums).sqrt(), entry_error * dot(sizes, row_sums));
    let weighted =
        |values: &[f64]| sizes.iter().zip(values).map(|(size, value)| size * value.abs()).sum::<f64>();
    let terms = weighted(u) + if is_dual { 0.0 } else { side[order].sqrt() };
    let accepted = |x: Vec<f64>, terms: f64| {
        let (squares, scaled) =
            (dot(&x, &x), |v: &[f64]| v.iter().zip(&*sizes).map(|(v, size)| (v * size).powi(2)).sum::<f64>());
        let (error, worst) = match is_dual {
            true => ((amplification + 1.0) / squares.sqrt(), 0.0),
            // The scaled unknowns must be accurate too, so that a large coefficient hides no bad one.
            false => ((dot(row_sums, row_sums) / squares).sqrt(), (scaled(row_sums) / scaled(&x)).sqrt()),
        };
        let [error, worst] = [error, worst].map(|error| 1.1 * entry_error * terms * error);
        (contraction <= TRUSTED
            && error.max(worst) <= tolerance.min(0.01)
            && ORDINARY_ANSWER.contains(&squares))
        .then_some((x, error))
    };
    let combined = |tall: &Small, mut x: Vec<f64>, factors: &[f64]| {
        for (j, factor) in factors.iter().enumerate() {
            x.iter_mut().zip(tall.column(j)).for_each(|(x, entry)| *x += factor * entry);
        }
        x
    };
    let first = accepted(if is_dual { combined(&tall, vec![0.0; n], u) } else { u.to_vec() }, terms);
    first.map(|(x, error)| (x, error, 0)).or_else(|| {
        for (j, product) in tall.residual(u, sizes, terms).into_iter().enumerate() {
            side[j] = (product - TripleDouble::from(u[j]) * lambda
                + TripleDouble::from(if is_dual { side[j] } else { 0.0 }))
            .rounded();
        }
        root.solve(side, step);
        let x = match is_dual {
            true => combined(&tall, tall.column(order)[..n].iter().map(|t| -t).collect(), step),
            false => u.iter().zip(&*step).map(|(u, step)| u + step).collect(),
        };
        accepted(x, weighted(step) + RESIDUAL_ROUNDING * entry_error * terms)
            .map(|(x, error)| (x, error + f64::EPSILON, 1))
    })
}

/// L with LLᵀ = G + λI, in rows that are one longer than its order. Its diagonal holds reciprocals.
struct SmallCholesky<'m>(&'m [f64]);

impl<'m> SmallCholesky<'m> {
    /// Overwrites the lower triangle of G. `None` unless G + λI is positive definite.
    fn new(matrix: &'m mut [f64], order: usize, lambda: f64) -> Option<Self> {
        for i in 0..order {
            let (done, row) = matrix.split_at_mut(i * (order + 1));
            substitute(done, order + 1, &mut row[..i]);
            let pivot = row[..i].iter().fold(row[i] + lambda, |rest, entry| rest - entry * entry);
            row[i] = Some(pivot).filter(|&pivot| pivot > 0.0)?.sqrt().recip();
        }
        Some(Self(matrix))
    }

    fn solve(&self, side: &[f64], out: &mut [f64]) {
        let order = out.len();
        out.copy_from_slice(&side[..order]);
        substitute(self.0, order + 1, out);
        for (i, row) in self.0.chunks_exact(order + 1).enumerate().rev() {
            out[i] *= row[i];
            let known = out[i];
            out[..i].iter_mut().zip(row).for_each(|(out, entry)| *out -= entry * known);
        }
    }

    /// `out` ← |L⁻¹|ᵀ|L⁻¹|·`sizes`, which is at least |H⁻¹|·`sizes`. `inverse` is room for L⁻¹.
    fn row_sums(&self, sizes: &[f64], inverse: &mut [f64], out: &mut [f64]) {
        let order = sizes.len();
        for (i, factors) in self.0.chunks_exact(order + 1).enumerate() {
            let (done, row) = inverse.split_at_mut(i * order);
            let row = &mut row[..=i];
            for (factor, earlier) in factors.iter().zip(done.chunks_exact(order)) {
                row.iter_mut().zip(earlier).for_each(|(row, earlier)| *row -= factor * earlier);
            }
            row[i] = 1.0;
            row.iter_mut().for_each(|entry| *entry *= factors[i]);
            let half: f64 = row.iter().zip(sizes).map(|(entry, size)| entry.abs() * size).sum();
            out.iter_mut().zip(&*row).for_each(|(out, entry)| *out += entry.abs() * half);
        }
    }
}

/// `vector` ← L⁻¹·`vector`, for as many rows of L as it has entries.
#[inline(always)]
fn substitute(rows: &[f64], stride: usize, vector: &mut [f64]) {
    for (i, row) in rows.chunks_exact(stride).take(vector.len()).enumerate() {
        vector[i] =
            vector[..i].iter().zip(row).fold(vector[i], |rest, (known, entry)| rest - known * entry) * row[i];
    }
}
