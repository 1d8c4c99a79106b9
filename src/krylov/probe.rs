//! The weakest direction of H, from a solve for a known random x.
//!
//! A run sees only the directions that its right-hand side reaches. Along a far weaker one x can be all
//! wrong while the residual is tiny. A random x has a part along every direction, and its error can be seen.

use super::estimator::{ErrorEstimator, Norms, distances, lengths};
use super::recurrence::Recurrence;
use super::system::System;
use crate::backend::RANK_THRESHOLD;
use crate::error::{ErrorKind, Result};
use crate::numeric::random_vector;

/// Each direction holds about 1 of the scaled x. One in ten thousand holds less than this, and can stay hidden.
const GOAL: f64 = 1e-4;

/// Error over residual comes within a small factor of ‖H⁻¹‖ while the run works on the weakest direction.
const MARGIN: f64 = 3.0;

#[derive(Clone, Copy)]
pub(crate) enum ProbeResult {
    /// With ‖H⁻¹‖.
    Regular(Norms),
    /// The residual fell to rounding and a part of x stayed unseen. With ‖H⁻¹‖ along the other directions.
    Singular(Norms),
    /// The run reached its limit, or broke down.
    Unknown,
}

/// `least` is a lower bound on H, or 0. With `only_data` the penalty does not pull towards the known x, so
/// a null vector of A stays out of the run.
pub(crate) fn probe(
    system: &mut System<'_>,
    method: &mut dyn Recurrence,
    limit: usize,
    least: f64,
    only_data: bool,
) -> Result<ProbeResult> {
    let known: Vec<f64> =
        random_vector(system.shape().1).iter().zip(&system.scales).map(|(z, scale)| z / scale).collect();
    system.with_answer(&known, only_data, |system| {
        let mut x = vec![0.0; known.len()];
        let first = method.restart(system, &x)?;
        let (mut estimator, mut residual, mut magnification) =
            (ErrorEstimator::new(&x, first), first, [0.0_f64; 2]);
        // Once the residual is near rounding: the step, and what the run had seen by then.
        let mut spent: Option<(usize, Norms)> = None;
        for step in 0..limit {
            let errors = distances(&x, known.iter().copied(), &system.scales);
            if errors[1] <= GOAL {
                return Ok(ProbeResult::Regular(magnification));
            }
            let is_exhausted = method.is_exhausted(residual, first);
            if is_exhausted || (residual <= RANK_THRESHOLD * first && !method.has_more_to_fit(RANK_THRESHOLD))
            {
                spent.get_or_insert((step, estimator.magnification));
            }
            if is_exhausted || spent.is_some_and(|(since, _)| step > 2 * since) {
                break;
            }
            magnification = [0, 1].map(|k| magnification[k].max(MARGIN * errors[k] / residual));
            if !only_data && magnification[0] * least >= 0.1 {
                return Ok(ProbeResult::Regular([least.recip(), magnification[1]]));
            }
            residual = match method.step(system, &mut x) {
                Ok(residual) if (residual + lengths(&x, &system.scales)[0]).is_finite() => residual,
                Err(error)
                    if !matches!(
                        error.kind(),
                        ErrorKind::IllConditioned { .. } | ErrorKind::NotPositiveDefinite { .. }
                    ) =>
                {
                    return Err(error);
                }
                _ => {
                    // A method that breaks down on a small residual has met a null vector.
                    spent = spent
                        .or((residual <= f64::EPSILON.sqrt() * first)
                            .then_some((step, estimator.magnification)));
                    break;
                }
            };
            estimator.error(&x, residual, &system.scales);
        }
        Ok(spent.map_or(ProbeResult::Unknown, |(_, magnification)| ProbeResult::Singular(magnification)))
    })
}
