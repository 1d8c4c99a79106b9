//! The expected error of x under each model of the noise and the signal, and its mean over the models.
//!
//! If the share s of a coefficient β of y is signal, that of x has the mean s·β/γ and the variance s·σ²/γ². A
//! filter factor f then leaves the squared error ((f − s)²·β² + s·σ²)/γ². The score is the geometric mean of the
//! sums of these, with the posterior weight of each model, so that it minimises the mean log of the ratio to the
//! best λ's error. For a penalty that is not diagonal, each term is weighted by the size of its mode's x.

use super::groups::{FAINT_VALUE, Group, Groups};
use super::noise::Noise;
use super::signal::{Chain, Shares, Smoothness, best_log_likelihood};

use crate::prelude::*;
use crate::select::quadrature::Quadrature;
use crate::spectral::filter;

/// The variance of x is proportional to one of these powers of γ². The power 0 is the model of REML, and at 2
/// Tikhonov's filter saturates.
const DECAYS: [f64; 4] = [0.0, 0.5, 1.0, 2.0];
/// Under a smoothing penalty, this is subtracted from the log-prior of a texture, which is an x whose coefficients do
/// not decay.
const TEXTURE_COST: f64 = 12.0;
/// Models whose log-probability is this far below the best are dropped.
const UNLIKELY: f64 = 8.0;

/// The probability of a flat prior on x, which allows for all the models being wrong. It prevents a choice of λ that
/// could lose many digits to gain a few percent.
const DOUBT: f64 = 0.01;
/// That probability if the trailing coefficients are not random. They then come from a few rows, and may be exact data.
const DOUBT_OF_SMOOTH_TAIL: f64 = 0.03;
/// That probability under a smoothing penalty, by which the caller has stated that x is not rough.
const DOUBT_OF_SMOOTH_X: f64 = 0.004;
/// A penalty counts as smoothing if, at equal penalty, the squared norms of two modes differ by more than this factor.
const SMOOTHING_RATIO: f64 = 4.0;
/// The share of ‖y‖² that is noise under the flat prior, unless the data shows more. It is the square of the solvers'
/// tolerance.
const UNSEEN_NOISE: f64 = 1e-24;
/// The value assumed for a mode that is below the rounding error. Such a mode still passes its noise to x with the gain
/// γ/λ.
const LOST_VALUE: f64 = 1e-30;

struct NoiseAndSignal {
    weight: f64,
    /// The variance of the noise outside the modes.
    noise: f64,
    shares: Vec<Shares>,
    /// The posterior variance of x, which no filter can reduce.
    spread: f64,
}

/// The groups and the likely models, or `None` if λ has no effect.
pub(crate) struct ExpectedError(Option<(Groups, Vec<NoiseAndSignal>)>);

impl NoiseAndSignal {
    fn new(weight: f64, noise: &Noise, shares: Vec<Shares>, groups: &[Group]) -> Self {
        // Unresolved modes are left out. Adding `FAINT_VALUE` damps the faint modes, so that the sum does not jump when
        // one becomes unresolved.
        let of_group = |((share, group), noise): ((&Shares, &Group), &f64)| {
            (share.signal * noise + share.variance * group.mean) * group.count * group.size
                / (group.value + FAINT_VALUE)
        };
        let spread = shares.iter().zip(groups).zip(&noise.variances).map(of_group).sum();
        Self { weight, noise: noise.rest, spread, shares }
    }
}

fn is_smoothing(groups: &Groups) -> bool {
    let sizes = || groups.all.iter().map(|group| group.size);
    sizes().fold(0.0, f64::max) > SMOOTHING_RATIO * sizes().fold(f64::MAX, f64::min)
}

/// Returns the groups as they would be under the penalty ‖x‖², where the value of each is the squared gain of A.
fn without_penalty(groups: &Groups) -> Vec<Group> {
    let gain = |group: &Group| group.value / group.size;
    let top = groups.all.iter().map(gain).fold(0.0, f64::max);
    groups
        .all
        .iter()
        .map(|group| Group { value: (gain(group) / top).max(MULTIPLIABLE.recip()), ..*group })
        .collect()
}

/// Returns the models of noise and signal that are not negligible. Their weights add up to `probability`.
fn likely_models(groups: &Groups, probability: f64) -> Vec<NoiseAndSignal> {
    let hypotheses = Noise::hypotheses(groups);
    let mut levels: Vec<_> = hypotheses
        .iter()
        .map(|noise| (noise, noise.log_prior + best_log_likelihood(groups, noise)))
        .collect();
    levels.sort_by(|a, b| b.1.total_cmp(&a.1));
    let kinds = DECAYS.map(|decay| [false, true].map(|is_irregular| Smoothness { decay, is_irregular }));
    let texture = is_smoothing(groups).then(|| without_penalty(groups));
    let mut best = f64::NEG_INFINITY;
    let mut found = Vec::new();
    let mut chains = Vec::new();
    for (noise, bound) in levels {
        if bound < best - UNLIKELY {
            break;
        }
        let smooth = (&groups.all, kinds.as_flattened(), bound);
        let rough = texture.iter().map(|texture| (texture, &kinds[0][..], bound - TEXTURE_COST));
        for (modes, kinds, bound) in [smooth].into_iter().chain(rough) {
            let chain = Chain::new(modes, &noise.variances);
            for &kind in kinds {
                let (log, predicted) = chain.forward(kind);
                best = best.max(bound + log);
                found.push((bound + log, kind, chains.len(), predicted));
            }
            chains.push((noise, chain));
        }
        found.retain(|model| model.0 >= best - UNLIKELY);
    }
    let total: f64 = found.iter().map(|model| (model.0 - best).exp()).sum();
    let model = |(log, kind, level, predicted): (f64, Smoothness, usize, Vec<f64>)| {
        let (noise, chain) = &chains[level];
        let weight = probability * (log - best).exp() / total;
        NoiseAndSignal::new(weight, noise, chain.backward(kind, &predicted), &groups.all)
    };
    found.into_iter().map(model).collect()
}

impl ExpectedError {
    /// `copies` is the number of repeated rows, which do not count as observations.
    pub fn new(spectrum: &Quadrature<'_>, copies: f64) -> Self {
        Self(Groups::new(spectrum, copies).map(|groups| {
            let doubt = match () {
                () if groups.has_smooth_tail => DOUBT_OF_SMOOTH_TAIL,
                () if is_smoothing(&groups) => DOUBT_OF_SMOOTH_X,
                () => DOUBT,
            };
            let mut models = likely_models(&groups, 1.0 - doubt);
            let noise = Noise::white(&groups, groups.rest.mean.max(UNSEEN_NOISE / groups.dimensions), 0.0);
            let shares = groups.all.iter().map(|_| Shares { signal: 1.0, noise: 0.0, variance: 0.0 });
            models.push(NoiseAndSignal::new(doubt, &noise, shares.collect(), &groups.all));
            (groups, models)
        }))
    }

    pub fn at(&self, lambda: f64) -> f64 {
        let Some((groups, models)) = &self.0 else { return 0.0 };
        let lambda = lambda / groups.value_unit;
        let filters: Vec<_> = groups
            .all
            .iter()
            .map(|group| (filter(group.value, lambda), group.mean * group.count * group.size / group.value))
            .collect();
        let leak = groups.lost * LOST_VALUE / (lambda + LOST_VALUE).powi(2);
        let log_error = |model: &NoiseAndSignal| {
            let misfits = filters.iter().zip(&model.shares).map(|(&((kept, removed), size), share)| {
                let gap =
                    if share.signal < share.noise { kept - share.signal } else { removed - share.noise };
                gap * gap * size
            });
            model.weight
                * (misfits.sum::<f64>() + model.spread + leak * model.noise).max(f64::MIN_POSITIVE).ln()
        };
        models.iter().map(log_error).sum::<f64>().exp() * (groups.energy_unit / groups.value_unit)
    }
}
