//! Refinement with a fixed factor P ≈ H, and the error that it leaves (Higham 2002, chapter 12).
//!
//! A step is δ = P⁻¹r. If ‖I − P⁻¹H‖ ≤ ρ, the error before it is at most ‖δ‖/(1 − ρ), and the error after it
//! ρ times that. An error Δr of the residual adds ‖P⁻¹‖·‖Δr‖, which no step removes.

use super::iteration::{Correction, Refinement, iterate};
use super::preconditioner::Preconditioner;
use crate::kernel::Precision;
use crate::prelude::*;
use crate::system::{Equations, Evaluation, NEGLIGIBLE};

/// The length of a step comes from estimated norms, so the answer may have moved this much further.
const LENGTH_MARGIN: f64 = 8.0;
/// Two samples of an error rarely add up to less than a tenth of it.
const ERROR_MARGIN: f64 = 10.0;
/// Two samples with random signs rarely fall short of the worst signs by more than this factor.
const SAMPLE_MARGIN: f64 = 1e3;
/// The first steps may take residuals whose rounding leaves this relative error.
const FIRST_STEPS_NOISE: f64 = 1e-6;
/// An answer with a larger relative error has no digit, and may be zero.
const NO_DIGIT: f64 = 0.1;

/// Improves `u` until each answer's relative error is about `aim`, or nothing more can be gained.
pub(crate) fn refine(
    equations: &dyn Equations,
    inverse: &Preconditioner,
    u: &mut Extended,
    aim: f64,
) -> Refinement {
    let first_precision = inverse.precision_for(if inverse.is_trusted() { FIRST_STEPS_NOISE } else { aim });
    let (mut refined, errors) = iterate(equations, u, aim, first_precision, |u, evaluation, precision| {
        let (correction, sizes) = inverse.correction(&evaluation.residual);
        accumulate(u, &correction);
        let cancelling = equations.cancelling_terms(&correction);
        let step = |(k, &size): (usize, &f64)| {
            let distance = inverse.sensitivity * size / (1.0 - inverse.contraction);
            let rounding = hidden_error(evaluation, inverse, k) + 4.0 * ROUNDOFF * cancelling[k];
            let remainder = inverse.contraction * distance + rounding;
            let noise = noise(evaluation, inverse, precision, k);
            // Residuals stay in the lower precision while the next step would still end above their noise, or
            // cannot be the last.
            let floor = if precision == Precision::Double { noise } else { aim * evaluation.answer_norms[k] };
            let can_wait = inverse.is_trusted() && inverse.contraction * remainder > floor;
            // The norm is that before the step.
            let norm = evaluation.answer_norms[k];
            let least = evaluation.answer_norms[k] - LENGTH_MARGIN * distance;
            let [remainder, error] = [remainder, remainder + noise].map(|error| relative_error(error, least));
            Correction { size, remainder, error, is_noisy: noise > aim * (norm + distance) && !can_wait }
        };
        Some(sizes.iter().enumerate().map(step).collect())
    });
    if refined.error > 2.0 * aim {
        measure(equations, inverse, u, &errors, &mut refined);
    }
    refined
}

/// A bound on what rounding in the residual does to answer `k`.
fn noise(evaluation: &Evaluation, inverse: &Preconditioner, precision: Precision, k: usize) -> f64 {
    precision.roundoff() * inverse.amplification() * evaluation.residual_terms[k]
        + answer_noise(evaluation, precision, k)
}

/// The error of answer `k` that can hide in the rounding of its residual to one word.
fn hidden_error(evaluation: &Evaluation, inverse: &Preconditioner, k: usize) -> f64 {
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
    u: &Extended,
    bounds: &[f64],
    refined: &mut Refinement,
) {
    let precision = refined.precision;
    let mut changes = Array1::<f64>::zeros(u.ncols());
    let mut hidden = changes.clone();
    let mut sample = |index: usize, multiple: f64| {
        let evaluation = equations.evaluate(u.mapv(|u| u * multiple).view(), multiple, precision);
        let change = |residual: &Array2<f64>| equations.answer_change(&inverse.apply(residual));
        changes += &change(&evaluation.residual);
        // Random signs simulate the rounding of each entry of the residual to one word.
        let signs: Array1<f64> = random_signs(index).take(u.nrows()).collect();
        hidden += &(change(&evaluation.residual.clone().scale_rows(&signs)) * ROUNDOFF);
        evaluation
    };
    let evaluation = sample(0, std::f64::consts::LOG2_E);
    sample(1, std::f64::consts::FRAC_PI_3);
    let unknown_norms = column_norms(&rounded(u.view()));
    refined.error = 0.0;
    for k in 0..u.ncols() {
        // An answer that is a product can cancel in a sample and not in the true rounding.
        let cap = if evaluation.answer_terms.is_none() { SAMPLE_MARGIN * hidden[k] } else { f64::INFINITY };
        let hidden = hidden_error(&evaluation, inverse, k).min(cap);
        let sampled = ERROR_MARGIN * changes[k] + hidden + answer_noise(&evaluation, precision, k);
        let mut error = relative_error(sampled, evaluation.answer_norms[k]).min(bounds[k]);

        let terms = evaluation.residual_terms[k];
        let (size, floor, natural) = match evaluation.answer_terms {
            Some(_) => (
                evaluation.answer_norms[k],
                noise(&evaluation, inverse, precision, k),
                inverse.sensitivity * terms,
            ),
            None => (unknown_norms[k], precision.roundoff() * inverse.inverse_norm * terms, terms),
        };
        if error > NO_DIGIT
            && size <= floor
            && floor <= NEGLIGIBLE * natural
            && natural.is_finite()
            && equations.may_vanish(k, evaluation.answer_norms[k] + changes[k])
        {
            refined.vanishing.push(k);
            error = relative_error(floor, natural);
        }
        refined.error = refined.error.max(error);
    }
}
