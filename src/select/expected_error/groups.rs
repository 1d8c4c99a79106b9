//! The Picard coefficients in groups of neighbouring modes, and the noise levels that they allow.
//!
//! Values are relative to the largest, and squared coefficients to their sum.

use crate::prelude::*;
use crate::select::evaluator::Picard;

/// About the most groups. More chose no better λ, and cost in proportion.
const GROUPS: usize = 64;
/// Rounding mixes the vectors of values that differ by less than this share, so only their sum has a meaning.
const TIE: f64 = 1e-8;
/// The modes of a group do not quite share one variance, so together they count as 4 at most, or as their share of
/// this many.
const GROUP_WEIGHT: (f64, f64) = (4.0, 128.0);
/// Values that each stand for many modes, as the few nodes of a projection do, share the weight of all the groups
/// that those modes would make. With less, a weak signal goes unseen and λ comes out too large.
const COUNTED_WEIGHT: f64 = GROUP_WEIGHT.0 * GROUPS as f64;
/// The most weight of the noise outside the modes, where its dimension was only estimated and faint modes may add signal.
/// A weight w stands for a relative error of √(2/w), so where only a share u of it is in doubt, it counts as w/u².
const ESTIMATED_WEIGHT: f64 = 64.0;

/// The least share of ‖y‖² that is noise: that of its rounding.
const LEAST_NOISE: f64 = 1e-32;
/// The noise passes its upper bound with a probability of e to minus this power.
const SURPRISE: f64 = 5.0;
/// The longest step in ln σ² near that bound. After `EVEN_STEPS` of them, each is `GROWTH` times the last.
const NOISE_STEP: f64 = 1.5;
const EVEN_STEPS: usize = 7;
const GROWTH: f64 = 1.6;
/// The prior of ln σ² is highest where noise is this share of ‖y‖². Above, it falls as σ⁻⁴. At a distance d below,
/// it falls as 1/(`USUAL_RANGE` + d)², so that about one problem in four has noise under 10⁻³ of y.
const USUAL_NOISE: f64 = 1.0 / 3.0;
const USUAL_RANGE: f64 = 5.0;

struct Mode {
    value: f64,
    energy: f64,
    count: f64,
    size: f64,
}

pub(super) struct Group {
    /// γ², and the mean squared coefficient.
    pub value: f64,
    pub mean: f64,
    /// Its modes, and what they count for in the likelihood.
    pub count: f64,
    pub weight: f64,
    /// The mean of [`Picard::sizes`].
    pub size: f64,
}

pub(super) struct Groups {
    /// By falling value.
    pub all: Vec<Group>,
    /// The dimensions that hold only noise, as a group of value 0.
    pub rest: Group,
    /// How many of those are modes whose value was lost in rounding.
    pub lost: f64,
    pub dimensions: f64,
    /// The unit of the values, and that of the squared coefficients.
    pub units: (f64, f64),
    /// ‖y‖² with the modes that the penalty leaves free.
    whole: f64,
}

impl Groups {
    /// `None` if λ acts on nothing.
    pub fn new(picard: &Picard<'_>) -> Option<Self> {
        let count = |k: usize| picard.counts.map_or(1.0, |counts| counts[k]);
        let size = |k: usize| picard.sizes.map_or(1.0, |sizes| sizes[k].min(MULTIPLIABLE));
        let (mut modes, mut free, mut noise, mut lost) =
            (Vec::with_capacity(picard.values.len()), 0.0, picard.rest, 0.0);
        for (k, (&value, &energy)) in picard.values.iter().zip(picard.energies).enumerate() {
            match value {
                f64::INFINITY => free += energy,
                f64::MIN_POSITIVE.. if count(k) > 0.0 => {
                    modes.push(Mode { value, energy, count: count(k), size: size(k) })
                }
                _ => (noise, lost) = (noise + energy, lost + count(k)),
            }
        }
        modes.sort_unstable_by_key(|mode| !mode.value.to_bits());
        let signal: f64 = modes.iter().map(|mode| mode.energy).sum();
        let (top, total) = (modes.first().filter(|_| signal > MULTIPLIABLE.powi(-2))?.value, signal + noise);
        let ends = boundaries(&modes);
        let shared = if picard.counts.is_some() { COUNTED_WEIGHT } else { GROUP_WEIGHT.1 };
        let most = GROUP_WEIGHT.0.max(shared / ends.len() as f64);
        let group = |members: &[Mode]| {
            let sum = |term: &dyn Fn(&Mode) -> f64| members.iter().map(term).sum::<f64>();
            let (count, log) =
                (sum(&|mode| mode.count), sum(&|mode| mode.count * (mode.value.ln() - top.ln())));
            Group {
                value: (log / count).exp().max(MULTIPLIABLE.recip()),
                mean: sum(&|mode| mode.energy) / total / count,
                count,
                weight: count.min(most),
                size: sum(&|mode| mode.count * mode.size) / count,
            }
        };
        let all: Vec<Group> = ends.windows(2).map(|ends| group(&modes[ends[0]..ends[1]])).collect();
        let spare = (picard.spare + lost).max(0.0);
        let doubtful =
            if picard.counts.is_some() { (1.0 - picard.excess / spare).clamp(0.0, 1.0) } else { 0.0 };
        let rest = Group {
            value: 0.0,
            mean: if spare > 0.0 { noise / total / spare } else { 0.0 },
            count: spare,
            size: 0.0,
            weight: if spare > 0.0 { spare.min(ESTIMATED_WEIGHT / doubtful.powi(2)) } else { 0.0 },
        };
        let dimensions = all.iter().map(|group| group.count).sum::<f64>() + spare;
        Some(Self { all, rest, lost, dimensions, units: (top, total), whole: 1.0 + free / total })
    }

    /// The nodes σ² of a quadrature over the prior of the noise, falling, with the logarithms of their weights.
    ///
    /// The last k coefficients are at least noise. Their mean square falls below σ²·e^−d, for d = 2√(s/k) + 2s/k,
    /// with a probability under e^−s (Chernoff). The least of these bounds is the first node. The likelihood
    /// changes on the scale of d near it, and slowly further down, where the noise is out of sight.
    pub fn noise_levels(&self) -> Vec<(f64, f64)> {
        let least = (LEAST_NOISE / self.dimensions).ln();
        let tails = [&self.rest].into_iter().chain(self.all.iter().rev()).filter(|group| group.weight > 0.0);
        let bounds = tails.scan((0.0, 0.0), |(sum, k), group| {
            (*sum, *k) = (*sum + group.mean * group.weight, *k + group.weight);
            let margin = 2.0 * ((SURPRISE / *k).sqrt() + SURPRISE / *k);
            Some(((*sum / *k).ln().max(least) + margin, margin))
        });
        let (bound, margin) = bounds.min_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or((0.0, 1.0));
        let (mut log, mut step, mut levels) = (bound.min(SURPRISE), NOISE_STEP.min(margin / 3.0), Vec::new());
        while log > least {
            step *= if levels.len() < EVEN_STEPS { 1.0 } else { GROWTH };
            let excess = log + (self.dimensions / (USUAL_NOISE * self.whole)).ln();
            levels.push((
                log.exp(),
                (step.min(log - least) / (USUAL_RANGE - excess.min(0.0)).powi(2)).ln()
                    - 2.0 * excess.max(0.0),
            ));
            log -= step;
        }
        levels
    }
}

/// Where each group of `modes` starts, and their end. The groups are even in a blend of the index, its logarithm
/// and ln γ², since a signal may be smooth in any of them.
fn boundaries(modes: &[Mode]) -> Vec<usize> {
    let (n, depth) = (modes.len(), |k: usize| modes[0].value.ln() - modes[k].value.ln());
    let cell = |k: usize| {
        let shares =
            k as f64 / n as f64 + (k as f64).ln_1p() / (n as f64).ln() + depth(k) / depth(n - 1).max(1.0);
        if n <= GROUPS { k } else { (shares / 3.0 * GROUPS as f64) as usize }
    };
    // The cells rise with k, so the end of each is found by halving.
    let end_of = |start: usize| {
        let (mut inside, mut beyond) = (start, n);
        while beyond - inside > 1 {
            let middle = inside.midpoint(beyond);
            *if cell(middle) == cell(start) { &mut inside } else { &mut beyond } = middle;
        }
        beyond
    };
    let starts = std::iter::successors(Some(0), |&start| (start < n).then(|| end_of(start)));
    starts.filter(|&k| k == 0 || k == n || depth(k) - depth(k - 1) > TIE).collect()
}
