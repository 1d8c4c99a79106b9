//! The Picard coefficients in groups of neighbouring modes.
//!
//! Values are relative to the largest, and squared coefficients to their sum.

use crate::prelude::*;
use crate::select::quadrature::Quadrature;

/// About the most groups. More chose no better λ, and cost in proportion.
const GROUPS: usize = 64;
/// Rounding mixes the vectors of values that differ by less than this share, so only their sum has a meaning.
const TIE: f64 = 1e-8;
/// The modes of a group do not quite share one variance, so they count as fewer. All groups together may always count
/// as this many.
const TOTAL_WEIGHT: f64 = 96.0;
/// The same for values that each stand for many modes, as the few nodes of a projection do. With less, a weak signal
/// goes unseen and λ comes out too large.
const COUNTED_WEIGHT: f64 = 256.0;
/// The most that a group counts for where it and its neighbours lie on a smooth curve.
const SMOOTH_WEIGHT: f64 = 128.0;
/// The same for the bands of a projection, which overlap and so are smoother than the modes.
const SMOOTH_BAND_WEIGHT: f64 = 96.0;
/// The groups on each side that show how smooth that curve is.
const NEIGHBOURS: usize = 3;
/// The most weight of the noise outside the modes, where its dimension was only estimated and faint modes may add signal.
/// A weight w stands for a relative error of √(2/w), so where only a share u of it is in doubt, it counts as w/u².
const ESTIMATED_WEIGHT: f64 = 64.0;

/// A mode below this value is faint: another decomposition of the same matrix may lose it in rounding.
pub(super) const FAINT_VALUE: f64 = 1e-24;

/// The least mean squared coefficient, which keeps logarithms finite.
const LEAST_MEAN: f64 = 1e-300;
/// From one mode to the next, ln β² of Gaussian noise changes by 2.3 on average. Below this, it is a smooth function.
const SMOOTH_CHANGE: f64 = 0.5;
/// Noise passes that test with a probability under 10⁻³ in this many modes.
const LEAST_TAIL: usize = 8;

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
    /// The mean of [`Quadrature::sizes`].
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
    /// The dimensions of y over those that A can reach.
    pub tallness: f64,
    /// The largest γ², by which the values were divided.
    pub value_unit: f64,
    /// The sum of the squared coefficients, by which they were divided.
    pub energy_unit: f64,
    /// ‖y‖² with the modes that the penalty leaves free.
    pub whole: f64,
    /// Whether the coefficients of the weaker half of the modes are too regular to be random.
    pub has_smooth_tail: bool,
}

impl Groups {
    /// `None` if λ acts on nothing.
    pub fn new(spectrum: &Quadrature<'_>, copies: f64) -> Option<Self> {
        let count = |k: usize| spectrum.counts.map_or(1.0, |counts| counts[k]);
        let size = |k: usize| spectrum.sizes.map_or(1.0, |sizes| sizes[k].min(MULTIPLIABLE));
        let mut modes = Vec::with_capacity(spectrum.values.len());
        let mut free = 0.0;
        let mut noise = spectrum.residual_squares;
        let mut lost = 0.0;
        for (k, (&value, &energy)) in spectrum.values.iter().zip(&spectrum.energies).enumerate() {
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
        let top = modes.first().filter(|_| signal > MULTIPLIABLE.powi(-2))?.value;
        let total = signal + noise;
        let ends = boundaries(&modes);
        let group = |members: &[Mode]| {
            let sum = |term: &dyn Fn(&Mode) -> f64| members.iter().map(term).sum::<f64>();
            let count = sum(&|mode| mode.count);
            let log = sum(&|mode| mode.count * (mode.value.ln() - top.ln()));
            Group {
                value: (log / count).exp().max(MULTIPLIABLE.recip()),
                mean: sum(&|mode| mode.energy) / total / count,
                count,
                weight: count,
                size: sum(&|mode| mode.count * mode.size) / count,
            }
        };
        let mut all: Vec<Group> = ends.windows(2).map(|ends| group(&modes[ends[0]..ends[1]])).collect();
        match spectrum.counts {
            Some(_) => limit_weights(&mut all, COUNTED_WEIGHT, SMOOTH_BAND_WEIGHT),
            None => limit_weights(&mut all, TOTAL_WEIGHT, SMOOTH_WEIGHT),
        }
        let residual_dof = spectrum.residual_dof - copies;
        let noise_dof = (residual_dof + lost).max(0.0);
        let (excess, doubtful) = match spectrum.counts {
            Some(_) => {
                let known = spectrum.excess - copies;
                (known.min(noise_dof), (1.0 - known / noise_dof).clamp(0.0, 1.0))
            }
            None => (residual_dof, 0.0),
        };
        let rest = Group {
            value: 0.0,
            mean: if noise_dof > 0.0 { noise / total / noise_dof } else { 0.0 },
            count: noise_dof,
            size: 0.0,
            weight: if noise_dof > 0.0 { noise_dof.min(ESTIMATED_WEIGHT / doubtful.powi(2)) } else { 0.0 },
        };
        let dimensions = all.iter().map(|group| group.count).sum::<f64>() + noise_dof;
        let has_smooth_tail = spectrum.counts.is_none() && is_smooth(&modes[modes.len() / 2..]);
        Some(Self {
            all,
            rest,
            lost,
            dimensions,
            tallness: dimensions / (dimensions - excess.max(0.0)).max(1.0),
            value_unit: top,
            energy_unit: total,
            whole: 1.0 + free / total,
            has_smooth_tail,
        })
    }
}

/// The logarithm of a mean of w squares has a variance of about 2/w, and a second difference of such logarithms has
/// six times that. So the scatter of the groups shows their weight.
fn limit_weights(groups: &mut [Group], total: f64, if_smooth: f64) {
    let logs: Vec<f64> = groups.iter().map(|group| group.mean.max(LEAST_MEAN).ln()).collect();
    let variances: Vec<f64> =
        logs.windows(3).map(|logs| (logs[0] - 2.0 * logs[1] + logs[2]).powi(2) / 6.0).collect();
    let share = total / (groups.len() + 1) as f64;
    for (k, group) in groups.iter_mut().enumerate() {
        let near = &variances[k.saturating_sub(NEIGHBOURS + 1)..variances.len().min(k + NEIGHBOURS)];
        let shown = 2.0 * near.len() as f64 / near.iter().sum::<f64>().max(LEAST_MEAN);
        group.weight = shown.min(if_smooth).max(share).min(group.count);
    }
}

fn is_smooth(modes: &[Mode]) -> bool {
    let changes = modes.windows(2).map(|pair| (pair[0].energy / pair[1].energy).ln().abs());
    modes.len() >= LEAST_TAIL && changes.sum::<f64>() < SMOOTH_CHANGE * (modes.len() - 1) as f64
}

/// Where each group of `modes` starts, and their end. The groups are even in a blend of the index, its logarithm
/// and ln γ², since a signal may be smooth in any of them.
fn boundaries(modes: &[Mode]) -> Vec<usize> {
    let n = modes.len();
    let depth = |k: usize| modes[0].value.ln() - modes[k].value.ln();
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
