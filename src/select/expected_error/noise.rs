//! The hypotheses about the noise, each with its prior probability.
//!
//! White noise has one variance σ² in all modes. Coloured noise, which also models an error in A, has the variance σ²
//! in the leading modes. From where the coefficients of y fall below σ², it explains them entirely.

use super::groups::{FAINT_VALUE, Group, Groups};

/// The least share of ‖y‖² that is noise, which is that of the rounding of y.
const LEAST_NOISE: f64 = 1e-32;
/// White noise exceeds its upper bound with a probability of e to minus this power.
const SURPRISE: f64 = 5.0;
/// The step in ln σ². For white noise it is shorter near a sharp bound, and after `EVEN_STEPS` of them each is
/// `GROWTH` times the last.
const NOISE_STEP: f64 = 1.5;
const EVEN_STEPS: usize = 7;
const GROWTH: f64 = 1.6;
/// The prior of ln σ² is highest where noise is this share of ‖y‖². Above, it falls as σ⁻⁴. At a distance d below,
/// it falls as 1/(`USUAL_RANGE` + d)², so that about one problem in four has noise under 10⁻³ of y.
const USUAL_NOISE: f64 = 1.0 / 3.0;
const USUAL_RANGE: f64 = 5.0;

/// The next four constants are subtracted from the log-prior of coloured noise: once for any colour; for each unit by
/// which ln σ² decreases along the modes; for each variance that is fitted to the data; and for each unit by which ln
/// σ² decreases too steeply. All are multiplied by the tallness, because extra rows would have revealed the noise.
const COLOUR_COST: f64 = 2.0;
const FALL_COST: f64 = 0.6;
const STAIR_COST: f64 = 0.8;
const STEEPNESS_COST: f64 = 4.0;
/// With fewer groups than this, as in a projection, a few steps could fit any data, so each costs proportionally more.
const FEW_GROUPS: f64 = 20.0;
/// Coloured noise seldom holds more than this share of ‖y‖². Each unit by which the logarithm of its share exceeds that
/// costs [`LOUDNESS_COST`].
const LOUD_SHARE: f64 = 0.015;
const LOUDNESS_COST: f64 = 10.0;
/// Noise that decays faster than this power of the squared gain of A cannot be told from signal.
const STEEPEST_POWER: f64 = 0.9;
/// In this share of the dimensions of y, those with the least values, noise may end abruptly. It does so at a zero of
/// the filter that coloured it.
const EDGE_SHARE: f64 = 0.1;

pub(super) struct Noise {
    /// The variance in each group. `rest` is the variance outside the modes.
    pub variances: Vec<f64>,
    pub rest: f64,
    pub log_prior: f64,
}

impl Noise {
    pub fn white(groups: &Groups, variance: f64, log_prior: f64) -> Self {
        Self { variances: vec![variance; groups.all.len()], rest: variance, log_prior }
    }

    /// Returns the nodes of a quadrature rule over the prior.
    pub fn hypotheses(groups: &Groups) -> Vec<Self> {
        let mut all = white_levels(groups);
        let stairs = staircase(groups);
        let levels = (1..).map(|k| stairs[stairs.len() - 1] * (NOISE_STEP * f64::from(k)).exp());
        all.extend(
            levels.take_while(|&level| level < stairs[0]).map(|level| Self::coloured(groups, &stairs, level)),
        );
        all
    }

    fn coloured(groups: &Groups, stairs: &[f64], level: f64) -> Self {
        let mut variances: Vec<f64> = stairs.iter().map(|stair| stair.min(level)).collect();
        let with_rest = groups.all.iter().chain([&groups.rest]);
        let share: f64 = with_rest.zip(&variances).map(|(group, variance)| group.count * variance).sum();
        let mut fitted = variances.windows(2).filter(|pair| pair[1] < pair[0]).count() as f64;
        let rest = stairs[stairs.len() - 1];
        variances.truncate(groups.all.len());
        // A drop from the last mode to the rest counts as steep, because no filter confines noise to the range of A.
        let clear = clear_groups(groups);
        let steepness =
            steepest_run(clear, &variances, groups.dimensions) + (variances[clear.len() - 1] / rest).ln();
        let stair_cost = STAIR_COST * (FEW_GROUPS / clear.len() as f64).max(1.0);
        // A modelling error, such as that at the edges of an image, can be concentrated in a few modes. A group far
        // above its step gets its own variance if that raises the log-likelihood by more than the cost of a step.
        for (variance, group) in variances.iter_mut().zip(clear).filter(|(_, group)| group.mean < level) {
            let excess = group.mean / *variance;
            if excess > 1.0 && group.weight / 2.0 * (excess - 1.0 - excess.ln()) > stair_cost {
                *variance = group.mean;
                fitted += 1.0;
            }
        }
        let cost = COLOUR_COST
            + FALL_COST * (level / rest).ln()
            + stair_cost * fitted
            + STEEPNESS_COST * steepness
            + LOUDNESS_COST * (share / LOUD_SHARE).ln().max(0.0);
        Self {
            variances,
            rest,
            log_prior: NOISE_STEP.ln() + log_density(share.ln()) - groups.tallness * cost,
        }
    }
}

/// Returns the log-density of the prior on the logarithm of the share of ‖y‖² that is noise.
fn log_density(log_share: f64) -> f64 {
    let excess = log_share - USUAL_NOISE.ln();
    -2.0 * ((USUAL_RANGE - excess.min(0.0)).ln() + excess.max(0.0))
}

/// Returns the hypotheses of white noise, by decreasing variance.
///
/// The last k coefficients are at least as large as the noise. Their mean square is below σ²·e^−d, for d = 2√(s/k) +
/// 2s/k, with a probability under e^−s (Chernoff). The least of the resulting bounds on σ² is the first level. The
/// likelihood changes on the scale of d near it, and slowly further down, where the signal hides the noise.
fn white_levels(groups: &Groups) -> Vec<Noise> {
    let least = (LEAST_NOISE / groups.dimensions).ln();
    let tails = [&groups.rest].into_iter().chain(groups.all.iter().rev()).filter(|group| group.weight > 0.0);
    let bounds = tails.scan((0.0, 0.0), |(sum, k), group| {
        (*sum, *k) = (*sum + group.mean * group.weight, *k + group.weight);
        let margin = 2.0 * ((SURPRISE / *k).sqrt() + SURPRISE / *k);
        Some(((*sum / *k).ln().max(least) + margin, margin))
    });
    let (bound, margin) = bounds.min_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or((0.0, 1.0));
    let mut log = bound.min(SURPRISE);
    let mut step = NOISE_STEP.min(margin / 3.0);
    let mut levels = Vec::new();
    while log > least {
        step *= if levels.len() < EVEN_STEPS { 1.0 } else { GROWTH };
        let log_prior =
            step.min(log - least).ln() + log_density(log + (groups.dimensions / groups.whole).ln());
        levels.push(Noise::white(groups, log.exp(), log_prior));
        log -= step;
    }
    levels
}

/// Returns the groups that are not faint. Rounding decides whether a faint mode is resolved, so the colour of the noise
/// must not depend on those.
fn clear_groups(groups: &Groups) -> &[Group] {
    &groups.all[..groups.all.partition_point(|group| group.value >= FAINT_VALUE).max(1)]
}

/// Returns the non-increasing variances of greatest likelihood, for each group and then for the rest if there is one.
/// They are found by pooling adjacent violators (Ayer and others 1955).
fn staircase(groups: &Groups) -> Vec<f64> {
    struct Stair {
        variance: f64,
        weight: f64,
        length: usize,
    }
    let with_rest: Vec<&Group> =
        groups.all.iter().chain([&groups.rest]).filter(|group| group.weight > 0.0).collect();
    let (clear, faint) = with_rest.split_at(clear_groups(groups).len());
    let mut stairs: Vec<Stair> = Vec::new();
    for members in clear.chunks(1).chain([faint]).filter(|members| !members.is_empty()) {
        let weight: f64 = members.iter().map(|group| group.weight).sum();
        let mean = members.iter().map(|group| group.weight * group.mean).sum::<f64>() / weight;
        let mut stair =
            Stair { variance: mean.max(LEAST_NOISE / groups.dimensions), weight, length: members.len() };
        while let Some(last) = stairs.pop_if(|last| last.variance <= stair.variance) {
            stair.variance += (last.variance - stair.variance) * last.weight / (last.weight + stair.weight);
            stair.weight += last.weight;
            stair.length += last.length;
        }
        stairs.push(stair);
    }
    stairs.iter().flat_map(|stair| std::iter::repeat_n(stair.variance, stair.length)).collect()
}

/// Returns the largest total by which ln σ² decays faster than allowed, over any run of consecutive groups.
fn steepest_run(groups: &[Group], variances: &[f64], dimensions: f64) -> f64 {
    let mut before_edge = (1.0 - EDGE_SHARE) * dimensions;
    let mut run = 0.0_f64;
    let mut steepest = 0.0_f64;
    for (pair, variances) in groups.windows(2).zip(variances.windows(2)) {
        // The vector x of a mode has the squared norm `size`, and Ax has the squared norm γ².
        let of_gain = (pair[0].value / pair[1].value).ln() + (pair[1].size / pair[0].size).ln();
        let of_noise = (variances[0] / variances[1]).ln();
        before_edge -= pair[0].count;
        let fall = if before_edge < 0.0 { of_noise.min(of_gain) } else { of_noise };
        run = (run + fall - STEEPEST_POWER * of_gain).max(0.0);
        steepest = steepest.max(run);
    }
    steepest
}
