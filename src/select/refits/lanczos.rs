//! The fits without each fold at every λ, from one run of Lanczos's method for each (Frommer and Maass 1999).
//!
//! For a positive diagonal penalty D, let Ã = √W·A·D^−½ on the rows outside the fold. The Krylov space of ÃᵀÃ + λI and
//! Ãᵀy does not depend on λ. With its basis V and the tridiagonal T = VᵀÃᵀÃV, the iterate of conjugate gradients is
//! V(T + λI)⁻¹βe₁. Only the images of V on the held-out rows are stored, and each product gives them at no extra cost.

use super::partition::Partition;
use crate::kernel::Matvec;
use crate::krylov::{KrylovRun, Recurrence};
use crate::prelude::*;
use crate::problem::Regression;

/// The most numbers, 1 GB, that all runs together may store.
const MAX_STORED: usize = 1 << 27;
/// If a run needs more steps than this, a factor is likely to be faster.
const MAX_STEPS: usize = 1_000;
/// The bound on the error of the predictions, relative to y.
const TOLERANCE: f64 = 1e-6;
/// The rounding of T, relative to its largest entry.
const ROUNDING: f64 = 16.0 * ROUNDOFF;

pub(super) struct FoldRuns<'a> {
    rows: FoldMatrix<'a>,
    /// For each fold, a run for each target.
    runs: Vec<Vec<LanczosRun>>,
    limit: usize,
}

struct FoldMatrix<'a> {
    data: Matvec<'a>,
    partition: &'a Partition,
    /// D^−½.
    stretch: Vec<f64>,
    has_intercept: bool,
    long: Vec<f64>,
    short: Vec<f64>,
}

impl FoldMatrix<'_> {
    /// Centres `long` with the `weights`, appends its weighted held-out part to `held`, and sets `short` to Ãᵀ times
    /// its other part. Returns the squared norm of that other part.
    fn transposed_times(&mut self, fold: usize, weights: &[f64], held: &mut Vec<f64>) -> f64 {
        let mean = if self.has_intercept { dot(weights, &self.long) / aview1(weights).sum() } else { 0.0 };
        held.extend(
            self.partition.folds[fold]
                .iter()
                .map(|&i| (self.long[i] - mean) * self.partition.weights[i].sqrt()),
        );
        let mut squares = 0.0;
        for (value, weight) in self.long.iter_mut().zip(weights) {
            squares += weight * (*value - mean).powi(2);
            *value = weight * (*value - mean);
        }
        self.data.multiply(true, &self.long, &mut self.short);
        self.short.iter_mut().zip(&self.stretch).for_each(|(value, factor)| *value *= factor);
        squares
    }
}

#[derive(Default)]
struct LanczosRun {
    /// The weighted targets of the fold, and then the image of each vector there.
    held: Vec<f64>,
    /// The norm of the targets outside the fold.
    size: f64,
    /// The last two vectors of V.
    vectors: [Vec<f64>; 2],
    /// The diagonal of T, and β followed by its off-diagonal.
    alphas: Vec<f64>,
    betas: Vec<f64>,
}

impl LanczosRun {
    fn push(&mut self, vector: &[f64]) {
        let beta = norm(&aview1(vector));
        self.vectors.swap(0, 1);
        let factor = if beta.is_normal() { beta.recip() } else { 0.0 };
        self.vectors[1].iter_mut().zip(vector).for_each(|(unit, value)| *unit = value * factor);
        self.betas.push(beta);
    }

    /// Returns (T + λI)⁻¹βe₁, and the norm of the corresponding residual.
    fn solution(&self, lambda: f64) -> (Vec<f64>, f64) {
        let mut pivots = Vec::<f64>::new();
        let mut c = Vec::new();
        let mut side = self.betas[0];
        for (k, alpha) in self.alphas.iter().enumerate() {
            let pivot = alpha + lambda - pivots.last().map_or(0.0, |last| self.betas[k].powi(2) / last);
            c.push(side / pivot);
            pivots.push(pivot);
            side *= -self.betas[k + 1] / pivot;
        }
        (1..c.len()).rev().for_each(|k| c[k - 1] -= self.betas[k] * c[k] / pivots[k - 1]);
        (c, side.abs())
    }
}

/// ÃᵀÃ for one fold, whose rows are given zero weight.
struct FoldSystem<'f, 'a> {
    rows: &'f mut FoldMatrix<'a>,
    fold: usize,
    weights: Vec<f64>,
}

impl Recurrence<FoldSystem<'_, '_>> for LanczosRun {
    /// Extends T and returns the new β. No iterate is formed, because each λ has its own.
    fn step(
        &mut self,
        FoldSystem { rows, fold, weights }: &mut FoldSystem<'_, '_>,
        _: &mut [f64],
    ) -> Result<f64> {
        let [before, last] = &self.vectors;
        rows.short.iter_mut().zip(last).zip(&rows.stretch).for_each(|((x, z), factor)| *x = z * factor);
        rows.data.multiply(false, &rows.short, &mut rows.long);
        let alpha = rows.transposed_times(*fold, weights, &mut self.held);
        let beta = self.betas[self.alphas.len()];
        rows.short
            .iter_mut()
            .zip(last)
            .zip(before)
            .for_each(|((next, last), before)| *next -= alpha * last + beta * before);
        self.alphas.push(alpha);
        self.push(&rows.short);
        Ok(self.betas[self.alphas.len()])
    }

    /// The residual depends on λ, so only the stopping rule ends a run.
    fn is_exhausted(&self, _: f64, _: f64) -> bool {
        false
    }
}

impl<'a> FoldRuns<'a> {
    /// Returns `None` unless A is sparse, the penalty is a positive diagonal, and there is no prior.
    pub fn new(problem: &Regression<'a>, y: Matrix<'_>, partition: &'a Partition) -> Option<Self> {
        let m = problem.a.nrows();
        let n = problem.a.ncols();
        let y = y.to_array();
        let room = (MAX_STORED / y.ncols().max(1)).checked_sub(2 * n * partition.folds.len())?;
        if !(problem.a.is_sparse() && problem.penalty.is_positive_diagonal() && problem.prior.is_none()) {
            return None;
        }
        let mut rows = FoldMatrix {
            data: Matvec::new(problem.a),
            partition,
            stretch: problem.penalty.log_diagonal(n).iter().map(|log| (-log).exp2()).collect(),
            has_intercept: problem.a.means().is_some(),
            long: vec![0.0; m],
            short: vec![0.0; n],
        };
        let mut start = |fold: usize, y: ArrayView1<'_, f64>| {
            let mut run = LanczosRun { vectors: [vec![0.0; n], vec![0.0; n]], ..LanczosRun::default() };
            rows.long = y.to_vec();
            run.size = rows.transposed_times(fold, &partition.without(fold).to_vec(), &mut run.held).sqrt();
            run.push(&rows.short);
            run
        };
        let runs = (0..partition.folds.len())
            .map(|fold| y.columns().into_iter().map(|y| start(fold, y)).collect())
            .collect();
        Some(Self { rows, runs, limit: MAX_STEPS.min(room / m) })
    }

    /// Returns the weighted sum of squared errors on a `fold`, over all targets, or `None` if the runs cannot bound its
    /// error.
    pub fn squared_errors(&mut self, fold: usize, lambda: f64) -> Option<f64> {
        let held_out = self.rows.partition.folds[fold].len();
        let weights = self.rows.partition.without(fold).to_vec();
        let mut system = FoldSystem { rows: &mut self.rows, fold, weights };
        let mut sum = 0.0;
        for run in &mut self.runs[fold] {
            let limit = self.limit.saturating_sub(run.alphas.len());
            let mut solved = None;
            let mut stops = |run: &LanczosRun| {
                let (c, residual) = run.solution(lambda);
                let top = max_abs(&aview1(&run.alphas));
                let is_sound = is_ordinary(run.size)
                    && is_ordinary(lambda)
                    && ROUNDING * top <= TOLERANCE * lambda
                    && residual.is_finite();
                // The error of x is at most the residual divided by λ. The held-out rows are assumed to be no larger
                // than the others.
                let is_accurate =
                    residual == 0.0 || (top > 0.0 && top.sqrt() * residual <= TOLERANCE * lambda * run.size);
                solved = (is_sound && is_accurate).then_some(c);
                is_accurate || !is_sound
            };
            KrylovRun::new(&mut system, run, &mut [], 0.0)
                .drive(limit, |run| Ok(stops(run.recurrence)))
                .ok()?;
            let c = solved?;
            let mut lines = run.held.chunks_exact(held_out).map(aview1);
            let mut errors = lines.next()?.to_owned();
            lines.zip(c).for_each(|(image, c)| errors.scaled_add(-c, &image));
            sum += norm(&errors).powi(2);
        }
        Some(sum)
    }
}
