//! Joins the quadrature rules of the targets and of the probes into the one that a criterion reads.

use crate::krylov::Subspace;
use crate::prelude::*;
use crate::select::quadrature::Quadrature;

/// The number of bands between two nodes. At the spacing of the poles, a quadrature gives the sum over a band to a few
/// percent.
const BANDS_PER_NODE: usize = 4;
/// A band whose logarithm is this far below the greatest is neglected.
const NEGLIGIBLE: f64 = 50.0;
/// A node represents the spectrum up to this distance in ln γ², which is the spacing of the poles. Nodes that are
/// further apart have a gap in the spectrum between them.
const REACH: f64 = 1.4;
/// A group must hold at least this many modes.
const LEAST_COUNT: f64 = 0.5;
/// The inexact solves misplace up to this share of m − tr H into the part below the least pole.
const UNSOLVED: f64 = 0.03;

/// Values γ², with the squared coefficient of y and the number of modes that each stands for.
#[derive(Default)]
pub(super) struct Nodes {
    pub values: Vec<f64>,
    energies: Vec<f64>,
    counts: Vec<f64>,
    sizes: Vec<f64>,
    /// The squared norm and the dimension of the part of y outside the nodes.
    residual_squares: f64,
    residual_dof: f64,
}

impl Nodes {
    /// Joins the nodes. Those of a target have only an energy, and those of a probe only a count. Values that exceed
    /// `above` count as unpenalised. `diagonal` is the mean diagonal entry of the penalty in the units of the columns,
    /// or `None` for a diagonal penalty.
    pub fn joined(targets: &[Subspace], probes: &[Subspace], above: f64, diagonal: Option<f64>) -> Self {
        let mut nodes = Self::default();
        let share = (probes.len() as f64).recip();
        let kinds = targets
            .iter()
            .map(|space| (space, 1.0, 0.0))
            .chain(probes.iter().map(|space| (space, 0.0, share)));
        for (Subspace { modes, .. }, of_energy, of_count) in kinds {
            nodes
                .values
                .extend(modes.values.iter().map(|&value| if value > above { f64::INFINITY } else { value }));
            nodes.energies.extend(&modes.energies * of_energy);
            nodes.counts.extend(&modes.counts * of_count);
            nodes.sizes.extend(modes.sizes.iter().map(|size| diagonal.map_or(1.0, |mean| mean * size)));
            nodes.residual_squares += modes.residual_squares * of_energy;
            nodes.residual_dof += modes.residual_squares * of_count;
        }
        nodes
    }

    /// Returns the rule with its energies multiplied by `scale`, after which they are the caller's divided by
    /// 4^`exponent`.
    pub fn quadrature(&self, exponent: i32, scale: f64) -> Quadrature<'_> {
        Quadrature {
            values: aview1(&self.values),
            energies: &aview1(&self.energies) * scale,
            counts: Some(aview1(&self.counts)),
            sizes: Some(aview1(&self.sizes)),
            residual_squares: self.residual_squares * scale,
            residual_dof: self.residual_dof,
            excess: 0.0,
            intercepts: 0.0,
            exponent,
        }
    }

    /// Returns the dimension below which the part outside the modes may be only an error of the solves.
    fn least_residual_dof(&self, least_pole: f64) -> f64 {
        LEAST_COUNT.max(UNSOLVED * self.quadrature(0, 1.0).residual_and_trace(least_pole).1)
    }

    fn push(&mut self, value: f64, energy: f64, count: f64, size: f64) {
        self.sizes.push(size);
        self.values.push(value);
        self.energies.push(energy);
        self.counts.push(count);
    }

    /// Gives each node of the `targets` the number of modes that the `probes` find around it. The spectrum below the
    /// `least` pole is not resolved, and is added to the residual.
    pub fn paired(&self, targets: usize, probes: &[Subspace], least: f64) -> Self {
        let Self { values, energies, sizes, .. } = self;
        let mut of_y: Vec<usize> = (0..values.len()).filter(|&k| energies[k] > 0.0).collect();
        of_y.sort_by(|&j, &k| values[k].total_cmp(&values[j]));
        let free = of_y.partition_point(|&k| values[k] == f64::INFINITY);
        let resolved = of_y.partition_point(|&k| values[k] >= least);
        let energy = |nodes: &[usize]| nodes.iter().map(|&k| energies[k]).sum::<f64>();
        let count_above =
            |log: f64| probes.iter().map(|probe| modes_above(probe, log)).sum::<f64>() / probes.len() as f64;

        let mut paired = Self::default();
        paired.push(f64::INFINITY, energy(&of_y[..free]), 0.0, 0.0);
        let mut counted: f64 = self
            .values
            .iter()
            .zip(&self.counts)
            .filter(|node| *node.0 == f64::INFINITY)
            .map(|node| node.1)
            .sum();
        // A group holds one node of each target, and ends halfway to the next node.
        let mut start = free;
        for end in free + 1..=resolved {
            let log = values[of_y[end - 1]].ln();
            let edge = of_y
                .get(end)
                .map_or(log - REACH, |&next| ((log + values[next].ln()) / 2.0).max(least.ln() - REACH));
            let count = count_above(edge) - counted;
            let members = &of_y[start..end];
            if (members.len().is_multiple_of(targets) && count >= LEAST_COUNT) || end == resolved {
                // The value and the size are chosen so that the group contributes the same penalty and norm to x as its
                // members.
                let penalty: f64 = members.iter().map(|&k| energies[k] / values[k]).sum();
                let size = members.iter().map(|&k| energies[k] / values[k] * sizes[k]).sum::<f64>() / penalty;
                paired.push(energy(members) / penalty, energy(members), count.max(LEAST_COUNT), size);
                (start, counted) = (end, counted + count);
            }
        }
        let residual_dof = self.residual_dof + self.counts.iter().sum::<f64>() - counted;
        if residual_dof >= self.least_residual_dof(least) {
            (paired.residual_squares, paired.residual_dof) =
                (self.residual_squares + energy(&of_y[resolved..]), residual_dof);
        }
        paired
    }

    /// Sums the energy and the number of the modes over smooth overlapping bands, which are spaced like the nodes of a
    /// `probe`.
    ///
    /// Both sums integrate the same function, so the errors of the quadratures do not make their ratio irregular. The
    /// spectrum below the `least` pole is not resolved, and is added to the residual.
    pub fn banded(&self, probe: &Subspace, least: f64) -> Self {
        let thresholds = thresholds(&probe.modes.values);
        let mut bands = vec![[Moments::default(); 2]; thresholds.len()];
        let mut free = 0.0;
        let mut banded = Self {
            residual_squares: self.residual_squares,
            residual_dof: self.residual_dof,
            ..Self::default()
        };
        for (k, &value) in self.values.iter().enumerate() {
            let energy = self.energies[k];
            let count = self.counts[k];
            if value == f64::INFINITY {
                free += energy;
            } else if value.is_normal() {
                let logs = [value.ln(), self.sizes[k].max(f64::MIN_POSITIVE).ln()];
                for (band, share) in bands.iter_mut().zip(shares(&thresholds, logs[0])) {
                    band[0].add(share * energy, logs);
                    band[1].add(share * count, logs);
                }
            } else {
                banded.residual_squares += energy;
                banded.residual_dof += count;
            }
        }
        let mut groups: Vec<[Moments; 2]> = Vec::new();
        let join = |group: &mut [Moments; 2], other: [Moments; 2]| {
            group.iter_mut().zip(other).for_each(|(sums, other)| sums.add(other.weight, other.means()));
        };
        for [energy, count] in bands.into_iter().rev() {
            if count.weight <= 0.0 || count.means()[0] < least.ln() {
                banded.residual_squares += energy.weight;
                banded.residual_dof += count.weight;
            } else if let Some(open) = groups.last_mut().filter(|last| last[1].weight < LEAST_COUNT) {
                join(open, [energy, count]);
            } else {
                groups.push([energy, count]);
            }
        }
        if let [.., closed, open] = &mut groups[..]
            && open[1].weight < LEAST_COUNT
        {
            join(closed, std::mem::take(open));
        }
        banded.push(f64::INFINITY, free, 0.0, 0.0);
        for [energy, count] in groups.into_iter().filter(|group| group[0].weight > 0.0) {
            // If the energy of a mode is a power of γ², the band's mean energy is that of a mode halfway between these
            // two means.
            let [value, size] = [0, 1].map(|k| energy.means()[k].midpoint(count.means()[k]).exp());
            banded.push(value, energy.weight, count.weight.max(LEAST_COUNT), size);
        }
        if banded.residual_dof < self.least_residual_dof(least) {
            (banded.residual_squares, banded.residual_dof) = (0.0, 0.0);
        }
        banded
    }
}

/// A weight, with the weighted sums of ln γ² and of the logarithm of the size.
#[derive(Clone, Copy, Default)]
struct Moments {
    weight: f64,
    sums: [f64; 2],
}

impl Moments {
    fn add(&mut self, weight: f64, logs: [f64; 2]) {
        self.weight += weight;
        self.sums = [0, 1].map(|k| self.sums[k] + weight * logs[k]);
    }

    fn means(&self) -> [f64; 2] {
        self.sums.map(|sum| if self.weight > 0.0 { sum / self.weight } else { 0.0 })
    }
}

/// Band k is proportional to the product of γ²/νⱼ over j ≤ k, where the νⱼ rise through the `nodes`, and the bands add up to 1.
/// Each is then about a Gaussian in ln γ², whose variance is the spacing of the ln νⱼ. Returns the logarithm of each product of νⱼ.
fn thresholds(nodes: &Array1<f64>) -> Vec<f64> {
    let mut logs: Vec<f64> = nodes.iter().filter(|node| node.is_normal()).map(|node| node.ln()).collect();
    logs.sort_by(f64::total_cmp);
    let between =
        |pair: &[f64]| Array1::linspace(pair[0], pair[1], 2 * BANDS_PER_NODE + 1).slice_move(s![1..;2]);
    let sums = logs.windows(2).flat_map(between).scan(0.0, |sum, log| {
        *sum += log;
        Some(*sum)
    });
    [0.0].into_iter().chain(sums).collect()
}

/// Returns the share of each band in a node at ln γ² = `log`.
fn shares(thresholds: &[f64], log: f64) -> Array1<f64> {
    let logs: Array1<f64> =
        thresholds.iter().enumerate().map(|(k, threshold)| k as f64 * log - threshold).collect();
    let top = logs.fold(f64::NEG_INFINITY, |top, &log| top.max(log));
    let shares = logs.mapv(|log| if log > top - NEGLIGIBLE { (log - top).exp() } else { 0.0 });
    &shares / shares.sum()
}

/// Returns the number of modes that `probe` finds above ln γ² = `log`. By the Chebyshev–Markov–Stieltjes inequalities,
/// the partial sums of the weights bracket the spectral measure. So each weight is spread evenly, halfway to the
/// neighbouring nodes.
fn modes_above(probe: &Subspace, log: f64) -> f64 {
    let logs = probe.modes.values.ln();
    let counts = &probe.modes.counts;
    let share = |&centre: &f64| {
        let nearest = |side: f64| {
            logs.iter()
                .map(|other| side * (other - centre) / 2.0)
                .filter(|&gap| gap > 0.0)
                .fold(REACH, f64::min)
        };
        let (up, down) = (nearest(1.0), nearest(-1.0));
        ((centre + up - log) / (up + down)).clamp(0.0, 1.0)
    };
    logs.map(share).dot(counts)
}
