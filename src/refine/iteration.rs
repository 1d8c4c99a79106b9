//! Iterative refinement, and the decision when to stop.

use ndarray::{Array1, Array2, Axis};

use super::{Equations, Evaluation, Preconditioner, relative, rounded};
use crate::kernel::scaling::{ROUNDOFF, column_norms, norm};
use crate::kernel::{Precision, Wide, random_signs};

/// Enough for 48 digits at the slowest contraction that a preconditioner may have.
const MAX_STEPS: usize = 500;
/// Steps without progress after which a column has reached the noise of its residuals.
const PATIENCE: usize = 2;
/// An answer lost in noise counts as zero if the noise is this far below its natural size.
pub(super) const NEGLIGIBLE: f64 = 1e-15;

/// Two samples with random signs rarely fall short of the worst signs by more than this.
const SAMPLE_MARGIN: f64 = 1e3;

pub(super) struct Refined {
    /// The largest relative error of a column.
    pub(super) error: f64,
    pub(super) steps: usize,
    pub(super) precision: Precision,
    /// The columns whose answer is zero.
    pub(super) vanishing: Vec<usize>,
}

impl Refined {
    pub(super) fn unrefined(error: f64) -> Self {
        Self { error, steps: 0, precision: Precision::Two, vanishing: Vec::new() }
    }
}

#[derive(Clone)]
struct Progress {
    least_size: f64,
    idle_steps: usize,
}

impl Progress {
    const START: Self = Self { least_size: f64::INFINITY, idle_steps: 0 };

    fn has_stalled(&mut self, size: f64) -> bool {
        if size < 0.9 * self.least_size {
            *self = Self { least_size: size, idle_steps: 0 };
        } else {
            self.idle_steps += 1;
        }
        self.idle_steps >= PATIENCE
    }
}

/// Improves `u` until each answer's relative error is about `aim`, or nothing more can be gained.
pub(super) fn refine(
    equations: &dyn Equations,
    inverse: &Preconditioner,
    u: &mut Array2<Wide>,
    aim: f64,
) -> Refined {
    let mut precision = if inverse.amplification() * Precision::Two.roundoff() > aim {
        Precision::Three
    } else {
        Precision::Two
    };
    let mut progress = vec![Progress::START; u.ncols()];
    let mut steps = 0;
    loop {
        steps += 1;
        let evaluation = equations.evaluate(u.view(), 1.0, precision);
        let (correction, sizes) = inverse.correction(&evaluation.residual);
        u.zip_mut_with(&correction, |u, &step| *u += step.into());

        let cancelling = equations.cancelling_terms(&correction);
        let (mut errors, mut finished, mut too_noisy) = (Vec::new(), true, false);
        for (k, progress) in progress.iter_mut().enumerate() {
            let distance = inverse.reach * sizes[k] / (1.0 - inverse.contraction);
            let rounding = unseen(&evaluation, inverse, k) + 4.0 * ROUNDOFF * cancelling[k];
            let (remainder, noise) =
                (inverse.contraction * distance + rounding, noise(&evaluation, inverse, precision, k));
            // The norm is that before the step, whose length is only estimated.
            let (norm, step) = (evaluation.answer_norms[k], 8.0 * distance);
            errors.push(relative(remainder + noise, norm - step));
            finished &= progress.has_stalled(sizes[k]) || relative(remainder, norm - step) <= aim;
            too_noisy |= noise > aim * (norm + distance);
        }
        let error = errors.iter().copied().fold(0.0, f64::max);
        let mut refined = Refined { error, steps, precision, vanishing: Vec::new() };
        if error <= 2.0 * aim {
            return refined;
        }
        if precision == Precision::Two && (too_noisy || finished) {
            precision = Precision::Three;
            progress.fill(Progress::START);
        } else if finished || steps >= MAX_STEPS {
            measure(equations, inverse, u, &errors, &mut refined);
            return refined;
        }
    }
}

/// A bound on what rounding in the residual does to answer `k`.
fn noise(evaluation: &Evaluation, inverse: &Preconditioner, precision: Precision, k: usize) -> f64 {
    precision.roundoff() * inverse.amplification() * evaluation.residual_terms[k]
        + answer_noise(evaluation, precision, k)
}

/// The error of answer `k` that can hide in the rounding of its residual to one word.
fn unseen(evaluation: &Evaluation, inverse: &Preconditioner, k: usize) -> f64 {
    ROUNDOFF * norm(&evaluation.residual.column(k)) * inverse.amplification()
}

fn answer_noise(evaluation: &Evaluation, precision: Precision, k: usize) -> f64 {
    evaluation.answer_terms.as_ref().map_or(0.0, |terms| 2.0 * precision.roundoff() * terms[k])
}

/// Replaces bounds that are too weak by a measurement.
///
/// The bounds assume that any rounding error can reach any unknown, which is far from true of
/// structured data with wildly different scales. Multiplying u and the right-hand side by an
/// irrational number changes every rounding and nothing else, so the correction that follows is a
/// fresh sample of the error.
fn measure(
    equations: &dyn Equations,
    inverse: &Preconditioner,
    u: &Array2<Wide>,
    bounds: &[f64],
    refined: &mut Refined,
) {
    let precision = refined.precision;
    let sample = |index: usize, gain: f64| {
        let evaluation = equations.evaluate(u.mapv(|u| u * gain).view(), gain, precision);
        let change = |residual: &Array2<f64>| equations.answer_change(&inverse.apply(residual));
        // The rounding of the residual to one word, entry by entry.
        let signs: Array1<f64> = random_signs(index).take(u.nrows()).collect();
        let hidden = change(&(&evaluation.residual * &signs.insert_axis(Axis(1)))) * ROUNDOFF;
        (change(&evaluation.residual), hidden, evaluation)
    };
    let (first, second) = (sample(0, std::f64::consts::LOG2_E), sample(1, std::f64::consts::FRAC_PI_3));
    let (changes, hidden, evaluation) = (first.0 + second.0, first.1 + second.1, first.2);
    let unknown_norms = column_norms(&rounded(u.view()));
    refined.error = 0.0;
    for k in 0..u.len_of(Axis(1)) {
        // An answer that is a product can cancel in a sample and not in the true rounding.
        let cap = if evaluation.answer_terms.is_none() { SAMPLE_MARGIN * hidden[k] } else { f64::INFINITY };
        let hidden = unseen(&evaluation, inverse, k).min(cap);
        let sampled = 10.0 * changes[k] + hidden + answer_noise(&evaluation, precision, k);
        let mut error = relative(sampled, evaluation.answer_norms[k]).min(bounds[k]);

        let terms = evaluation.residual_terms[k];
        let (size, floor, natural) = match evaluation.answer_terms {
            Some(_) => {
                (evaluation.answer_norms[k], noise(&evaluation, inverse, precision, k), inverse.reach * terms)
            }
            None => (unknown_norms[k], precision.roundoff() * inverse.inverse_norm * terms, terms),
        };
        if error > 0.1
            && size <= floor
            && floor <= NEGLIGIBLE * natural
            && natural.is_finite()
            && equations.may_vanish(k, evaluation.answer_norms[k] + changes[k])
        {
            refined.vanishing.push(k);
            error = relative(floor, natural);
        }
        refined.error = refined.error.max(error);
    }
}
