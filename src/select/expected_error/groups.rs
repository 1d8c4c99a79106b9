//! The Picard coefficients in groups of neighbouring modes.
//!
//! The values γ² are divided by the largest, and the squared coefficients by their sum. The weight of a group is the
//! number of independent observations that it counts as in the likelihood.

use crate::prelude::*;
use crate::select::quadrature::Quadrature;

/// The approximate limit on the number of groups. More groups cost proportionally more, and did not improve λ.
const GROUPS: usize = 64;
/// Rounding mixes the singular vectors of values that differ by less than this share, so they must stay in one group.
const TIE: f64 = 1e-8;
/// The modes of a group do not share exactly one variance, so its weight is less than their number. This total weight
/// is always allowed, divided equally among the groups.
const TOTAL_WEIGHT: f64 = 96.0;
/// The total weight where each value stands for many modes, as the nodes of a projection do. With less, a weak signal
/// is missed and λ is too large.
const COUNTED_WEIGHT: f64 = 256.0;
/// The largest weight of a group whose mean lies on a smooth curve with those of its neighbours.
const SMOOTH_WEIGHT: f64 = 128.0;
/// The largest such weight for the bands of a projection, which overlap and so are smoother than the modes.
const SMOOTH_BAND_WEIGHT: f64 = 96.0;
/// The number of groups on each side from which that smoothness is estimated.
const NEIGHBOURS: usize = 3;
/// The largest weight of the noise outside the modes, if its dimension is only an estimate and it may include signal. A
/// weight w means a relative error of √(2/w), so if only a share u of the dimension is uncertain, the limit is this/u².
const ESTIMATED_WEIGHT: f64 = 64.0;

/// A mode below this value is faint: another decomposition of the same matrix may lose it in rounding.
pub(super) const FAINT_VALUE: f64 = 1e-24;

/// The least mean squared coefficient, which keeps logarithms finite.
const LEAST_MEAN: f64 = 1e-300;
/// For Gaussian noise, ln β² changes by 2.3 on average from one mode to the next. Coefficients whose mean change is
/// below this are taken to be a smooth function.
const SMOOTH_CHANGE: f64 = 0.5;
/// The least number of modes for that test. Noise then passes it with a probability under 10⁻³.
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
    /// The number of its modes, and its weight in the likelihood.
    pub count: f64,
    pub weight: f64,
    /// The mean of [`Quadrature::sizes`].
    pub size: f64,
}

pub(super) struct Groups {
    /// The groups by decreasing value.
    pub all: Vec<Group>,
    /// The dimensions that hold only noise, as a group of value 0.
    pub rest: Group,
    /// How many of those dimensions are modes whose value is below the rounding error.
    pub lost: f64,
    pub dimensions: f64,
    /// The dimension of y divided by that of the range of A.
    pub tallness: f64,
    /// The largest γ², by which the values were divided.
    pub value_unit: f64,
    /// The sum of the squared coefficients, by which they were divided.
    pub energy_unit: f64,
    /// ‖y‖², including the unpenalised modes.
    pub whole: f64,
    /// Whether the coefficients of the weaker half of the modes are too regular to be random.
    pub has_smooth_tail: bool,
}

impl Groups {
    /// Returns `None` if no penalised mode holds a part of y. `copies` rows do not count as observations.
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

/// Limits each weight by the scatter of the neighbouring groups. The logarithm of a mean of w squares has a variance of
/// about 2/w, and a second difference of such logarithms has six times that.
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

/// Returns the index at which each group of `modes` starts, followed by their number. The groups are evenly spaced in
/// the mean of the index, its logarithm and ln γ², because a signal may be smooth in any of the three.
fn boundaries(modes: &[Mode]) -> Vec<usize> {
    let n = modes.len();
    let depth = |k: usize| modes[0].value.ln() - modes[k].value.ln();
    let cell = |k: usize| {
        let shares =
            k as f64 / n as f64 + (k as f64).ln_1p() / (n as f64).ln() + depth(k) / depth(n - 1).max(1.0);
        if n <= GROUPS { k } else { (shares / 3.0 * GROUPS as f64) as usize }
    };
    // The cell increases with k, so the end of each is found by bisection.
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
