//! The one loop of iterative refinement (Björck 1996, §2.9): take the residual r(u) in extended precision,
//! correct u, and stop once the error meets the aim or no longer falls.
//!
//! The caller supplies the correction and its error: that of a factor, or of an active-set method.

use crate::kernel::Precision;
use crate::prelude::*;
use crate::system::{Equations, Evaluation};

/// The limit on the steps, which allows 48 digits at the slowest contraction that a preconditioner may have.
const MAX_STEPS: usize = 500;
/// Steps without progress after which a column has reached the noise of its residuals.
const PATIENCE: usize = 2;
/// A step counts as progress if it shrinks by this, which is slower than any factor that is accepted.
const LEAST_PROGRESS: f64 = 0.9;

pub(crate) struct Refinement {
    /// The largest relative error of a column.
    pub error: f64,
    pub steps: usize,
    pub precision: Precision,
    /// The columns whose answer is zero.
    pub vanishing: Vec<usize>,
}

impl Refinement {
    pub fn unrefined(error: f64) -> Self {
        Self { error, steps: 0, precision: Precision::DoubleDouble, vanishing: Vec::new() }
    }
}

#[derive(Clone)]
struct Stagnation {
    least_size: f64,
    idle_steps: usize,
}

/// The size of a correction to one column, and the error that it leaves.
pub(crate) struct Correction {
    /// The size of the correction, in any norm in which the corrections contract.
    pub size: f64,
    /// The relative error that more steps could remove.
    pub remainder: f64,
    /// The remainder plus the error from the rounding of the residual.
    pub error: f64,
    /// Whether that rounding alone would miss the aim.
    pub is_noisy: bool,
}

impl Correction {
    /// A correction whose `error` needs no allowance for the rounding of the residual.
    pub fn noiseless(size: f64, error: f64) -> Self {
        Self { size, remainder: error, error, is_noisy: false }
    }
}

impl Stagnation {
    const START: Self = Self { least_size: f64::INFINITY, idle_steps: 0 };

    fn has_stalled(&mut self, size: f64) -> bool {
        if size < LEAST_PROGRESS * self.least_size {
            *self = Self { least_size: size, idle_steps: 0 };
        } else {
            self.idle_steps += 1;
        }
        self.idle_steps >= PATIENCE
    }
}

/// Calls `correct` until each column's error is within twice the `aim`, or the error no longer falls, or
/// `correct` returns `None`. Also returns the error of each column.
pub(crate) fn iterate(
    equations: &dyn Equations,
    u: &mut Extended,
    aim: f64,
    mut precision: Precision,
    mut correct: impl FnMut(&mut Extended, &Evaluation, Precision) -> Option<Vec<Correction>>,
) -> (Refinement, Vec<f64>) {
    let mut progress = vec![Stagnation::START; u.ncols()];
    let mut steps = 0;
    loop {
        steps += 1;
        let evaluation = equations.evaluate(u.view(), 1.0, precision);
        let Some(columns) = correct(u, &evaluation, precision) else {
            return (Refinement::unrefined(f64::INFINITY), Vec::new());
        };
        let mut is_finished = true;
        for (step, progress) in columns.iter().zip(&mut progress) {
            is_finished &= progress.has_stalled(step.size) || step.remainder <= aim;
        }
        let errors: Vec<f64> = columns.iter().map(|step| step.error).collect();
        let error = errors.iter().copied().fold(0.0, f64::max);
        let may_gain_digits =
            precision != Precision::TripleDouble && (is_finished || columns.iter().any(|step| step.is_noisy));
        if error <= 2.0 * aim || steps >= MAX_STEPS || (is_finished && !may_gain_digits) {
            return (Refinement { error, steps, precision, vanishing: Vec::new() }, errors);
        }
        if may_gain_digits {
            precision = Precision::of_words(precision.words() + 1);
            progress.fill(Stagnation::START);
        }
    }
}

/// The largest of the `errors`, each relative to its entry of `sizes`.
pub(crate) fn worst_relative_error(errors: &Array1<f64>, sizes: &Array1<f64>) -> f64 {
    errors.iter().zip(sizes).map(|(&error, &size)| relative_error(error, size)).fold(0.0, worst)
}
