//! The variance τ of the coefficients of x, as a hidden Markov chain along the modes (Rabiner 1989).
//!
//! A coefficient of y is Gaussian with the variance σ² + γ²τ. From one group to the next, τ decays as a power of γ²,
//! and for an irregular solution it may also jump. The states are values of τ, evenly spaced in ln τ. The first state
//! stands for all τ that the noise would hide.

use super::groups::{Group, Groups};
use super::noise::Noise;

/// The widest spacing of the states in ln τ. A finer spacing did not improve λ.
const SPACING: f64 = 1.5;
/// A group of weight w determines ln τ to about √(2/w), so the spacing is also at most this divided by √w.
const RESOLUTION: f64 = 4.0;
/// The states reach from this far below ln σ² to this far above the largest ln τ that the data shows.
const MARGIN_BELOW: f64 = 8.0;
const MARGIN_ABOVE: f64 = 6.0;
/// A mean square gives an estimate of τ if it exceeds this multiple of σ², which is five standard deviations.
const VISIBLE: f64 = 25.0;
/// The prior of the first ln τ decays at this rate on both sides of the value at which one coefficient is as large as
/// y.
const FIRST_RATE: f64 = 0.25;

/// The number of fixed-point iterations for the best constant τ, which is needed to a few percent.
const ANCHOR_STEPS: usize = 16;

/// The probability of a jump in each direction, at each step. For an upward jump it is divided by the number of modes
/// in the group: one coefficient of x may be large, but many that rise together violate the Picard condition.
const JUMP: f64 = 0.1;
/// The rates of the exponential distributions of the length of a jump in ln τ. The upward rate is above 1, so that τ
/// has a finite mean where the noise hides it.
const UPWARD_RATE: f64 = 2.0;
const DOWNWARD_RATE: f64 = 0.3;
/// The probability that a group holds no signal, as is true of every second mode for a symmetric solution.
const ABSENT: f64 = 0.05;

/// The floor of every probability, so that a product of three does not underflow.
const LEAST: f64 = 1e-90;

#[derive(Clone, Copy)]
pub(super) struct Smoothness {
    /// τ is proportional to γ² to this power.
    pub decay: f64,
    /// Whether τ jumps, and groups may be absent.
    pub is_irregular: bool,
}

/// The posterior share of signal in one group, given a model.
pub(super) struct Shares {
    /// The means of s = γ²τ/(σ² + γ²τ) and of 1 − s, each computed without cancellation, and their variance.
    pub signal: f64,
    pub noise: f64,
    pub variance: f64,
}

/// The chain for one hypothesis about the noise.
pub(super) struct Chain<'g> {
    groups: &'g [Group],
    noise: &'g [f64],
    spacing: f64,
    /// τ, and its prior in the first group.
    states: Vec<f64>,
    first: Vec<f64>,
    /// The likelihood of each group in each state, divided by its maximum over all variances of at least σ².
    likelihoods: Vec<f64>,
}

fn log_likelihood(group: &Group, variance: f64) -> f64 {
    -group.weight / 2.0 * (variance.ln() + group.mean / variance)
}

/// Returns an upper bound on the log-likelihood of every model with this `noise`. [`Chain::forward`] returns the
/// log-likelihood relative to it.
pub(super) fn best_log_likelihood(groups: &Groups, noise: &Noise) -> f64 {
    let of_modes = groups
        .all
        .iter()
        .zip(&noise.variances)
        .map(|(group, &noise)| log_likelihood(group, group.mean.max(noise)));
    of_modes.sum::<f64>() + log_likelihood(&groups.rest, noise.rest)
}

/// Returns the constant τ at which the likelihood is stationary: τ = (Σ s²β²/γ²)/Σ s, for the shares s of signal
/// (MacKay 1992).
fn best_constant(groups: &[Group], noise: &[f64]) -> f64 {
    (0..ANCHOR_STEPS).fold(1.0, |tau, _| {
        let (squares, count) =
            groups.iter().zip(noise).fold((0.0, 0.0), |(squares, count), (group, noise)| {
                let share = group.value * tau / (noise + group.value * tau);
                (
                    squares + group.weight * share * share * group.mean / group.value,
                    count + group.weight * share,
                )
            });
        (squares / count).max(LEAST)
    })
}

impl<'g> Chain<'g> {
    pub fn new(groups: &'g [Group], noise: &'g [f64]) -> Self {
        let spacing = groups.iter().map(|group| RESOLUTION / group.weight.sqrt()).fold(SPACING, f64::min);
        let shown = groups.iter().zip(noise).filter(|&(group, noise)| group.mean > VISIBLE * noise);
        let high = shown.map(|(group, _)| (group.mean / group.value).ln()).fold(0.0, f64::max) + MARGIN_ABOVE;
        // The states are aligned on the best constant τ. Otherwise the rounding of τ to a state would change λ by the
        // same factor.
        let anchor = best_constant(groups, noise).ln();
        let index = |log: f64| ((log - anchor) / spacing).round() as i32;
        let logs =
            (index(noise[0].ln() - MARGIN_BELOW)..=index(high)).map(|j| anchor + spacing * f64::from(j));
        let (mut states, mut first): (Vec<f64>, Vec<f64>) =
            logs.map(|log| (log.exp(), (-FIRST_RATE * log.abs()).exp())).unzip();
        (states[0], first[0]) = (0.0, first[0] / -(-FIRST_RATE * spacing).exp_m1());

        let mut likelihoods = Vec::with_capacity(groups.len() * states.len());
        for (group, &noise) in groups.iter().zip(noise) {
            let best = log_likelihood(group, group.mean.max(noise));
            let relative = |state: &f64| log_likelihood(group, noise + group.value * state) - best;
            likelihoods.extend(states.iter().map(|state| relative(state).max(LEAST.ln()).exp()));
        }
        Self { groups, noise, spacing, states, first, likelihoods }
    }

    /// Returns the two terms of the likelihood of group `k`: that for a signal that is present, in each state, and that
    /// for one that is absent.
    fn emission(&self, k: usize, model: Smoothness) -> (impl Iterator<Item = f64>, f64) {
        let row = &self.likelihoods[k * self.states.len()..];
        let absent = ABSENT * f64::from(model.is_irregular);
        (row.iter().map(move |likelihood| (1.0 - absent) * likelihood), absent * row[0])
    }

    /// Multiplies `weights` by the likelihood of group `k` and scales them to a sum of 1. Returns the sum they had.
    fn observe(&self, k: usize, model: Smoothness, weights: &mut [f64]) -> f64 {
        let (present, absent) = self.emission(k, model);
        weights.iter_mut().zip(present).for_each(|(weight, present)| *weight *= present + absent);
        let sum: f64 = weights.iter().sum();
        let factor = sum.recip();
        weights.iter_mut().for_each(|weight| *weight = *weight * factor + LEAST);
        sum
    }

    /// Returns the number of states by which τ decays on the way to group `k`, as a whole number and the probability of
    /// one more.
    fn fall(&self, k: usize, model: Smoothness) -> (usize, f64) {
        let length = model.decay * (self.groups[k - 1].value / self.groups[k].value).ln() / self.spacing;
        (length as usize, length.fract())
    }

    /// Returns the log-likelihood of a model, and the distribution of τ in each group given the groups before it.
    pub fn forward(&self, model: Smoothness) -> (f64, Vec<f64>) {
        let mut weights = self.first.clone();
        let mut predicted = Vec::with_capacity(self.likelihoods.len());
        let mut log = 0.0;
        let mut fallen = self.first.clone();
        for k in 0..self.groups.len() {
            if k > 0 {
                let (whole, part) = self.fall(k, model);
                fallen.fill(0.0);
                for (j, weight) in weights.iter().enumerate() {
                    fallen[j.saturating_sub(whole)] += weight * (1.0 - part);
                    fallen[j.saturating_sub(whole + 1)] += weight * part;
                }
                self.jump(k, &fallen, &mut weights, model, false);
            }
            predicted.extend_from_slice(&weights);
            log += self.observe(k, model, &mut weights).ln();
        }
        (log, predicted)
    }

    /// Returns the shares of each group given all groups, from what [`forward`](Self::forward) has `predicted`.
    pub fn backward(&self, model: Smoothness, predicted: &[f64]) -> Vec<Shares> {
        let mut later = vec![1.0; self.states.len()];
        let mut jumped = vec![0.0; self.states.len()];
        let mut shares = Vec::new();
        for (k, predicted) in predicted.chunks(self.states.len()).enumerate().rev() {
            let (present, absent) = self.emission(k, model);
            let mut sums = [0.0; 5];
            for (((before, after), present), state) in
                predicted.iter().zip(&later).zip(present).zip(&self.states)
            {
                let present = before * after * present;
                let absent = before * after * absent;
                let power = self.groups[k].value * state;
                let precision = (self.noise[k] + power).recip();
                let (signal, noise) = (power * precision, self.noise[k] * precision);
                let terms = [
                    present + absent,
                    present * signal,
                    present * signal * signal,
                    present * noise + absent,
                    present * noise * noise + absent,
                ];
                sums = std::array::from_fn(|i| sums[i] + terms[i]);
            }
            let [_, signal, signal_square, noise, noise_square] = sums.map(|sum| sum / sums[0]);
            let variance =
                if signal < noise { signal_square - signal * signal } else { noise_square - noise * noise };
            shares.push(Shares { signal, noise, variance: variance.max(0.0) });
            if k > 0 {
                self.observe(k, model, &mut later);
                self.jump(k, &later, &mut jumped, model, true);
                let (whole, part) = self.fall(k, model);
                for (j, later) in later.iter_mut().enumerate() {
                    *later = jumped[j.saturating_sub(whole)] * (1.0 - part)
                        + jumped[j.saturating_sub(whole + 1)] * part;
                }
            }
        }
        shares.reverse();
        shares
    }

    /// Multiplies by the matrix of the probabilities of jumps into group `k`, or by its transpose. Their lengths are
    /// geometric, so each direction is one running sum. What falls below the first state ends there.
    fn jump(&self, k: usize, from: &[f64], to: &mut [f64], model: Smoothness, is_transposed: bool) {
        if !model.is_irregular {
            return to.copy_from_slice(from);
        }
        // For each direction: its probability, and that of going one state further.
        let up = (JUMP / self.groups[k].count.max(1.0), (-UPWARD_RATE * self.spacing).exp());
        let down = (JUMP, (-DOWNWARD_RATE * self.spacing).exp());
        let ((rise, rising), (fall, falling)) = if is_transposed { (down, up) } else { (up, down) };
        let mut sum = if is_transposed { from[0] / (1.0 - rising) } else { 0.0 };
        for (to, from) in to.iter_mut().zip(from) {
            *to = (1.0 - rise - fall) * from + rise * (1.0 - rising) * sum;
            sum = sum * rising + from;
        }
        sum = 0.0;
        for (to, from) in to.iter_mut().zip(from).rev() {
            *to += fall * (1.0 - falling) * sum;
            sum = sum * falling + from;
        }
        if !is_transposed {
            to[0] += fall * sum;
        }
    }
}

/// Every path of a chain of three groups, summed one by one.
#[test]
fn the_recursions_sum_over_all_paths() {
    let group = |value, mean| Group { value, mean, count: 2.0, weight: 1.0, size: 1.0 };
    let groups = [group(1.0, 0.7), group(0.3, 0.01), group(0.01, 0.2)];
    let (chain, model) =
        (Chain::new(&groups, &[0.02, 0.01, 0.005]), Smoothness { decay: 0.5, is_irregular: true });
    let count = chain.states.len();
    let step = |k: usize, from: usize, to: usize| {
        let (whole, part) = chain.fall(k, model);
        let length = |rate: f64, states: usize| JUMP * (-rate * SPACING * (states - 1) as f64).exp();
        let exactly = |rate: f64, states| length(rate, states) * -(-rate * SPACING).exp_m1();
        let jumps = |from: usize| match to.cmp(&from) {
            std::cmp::Ordering::Greater => exactly(UPWARD_RATE, to - from) / 2.0,
            std::cmp::Ordering::Equal => 1.0 - 1.5 * JUMP + JUMP * f64::from(to == 0),
            std::cmp::Ordering::Less if to == 0 => length(DOWNWARD_RATE, from),
            std::cmp::Ordering::Less => exactly(DOWNWARD_RATE, from - to),
        };
        (1.0 - part) * jumps(from.saturating_sub(whole)) + part * jumps(from.saturating_sub(whole + 1))
    };
    let present = |k: usize, j: usize| (1.0 - ABSENT) * chain.likelihoods[k * count + j];
    let either = |k: usize, j: usize| present(k, j) + ABSENT * chain.likelihoods[k * count];
    let (mut total, mut signal) = (0.0, 0.0);
    for (i, j, l) in ndarray::indices((count, count, count)) {
        let others = chain.first[i] * step(1, i, j) * either(1, j) * step(2, j, l) * either(2, l);
        total += others * either(0, i);
        signal += others * present(0, i) * chain.states[i] / (0.02 + chain.states[i]);
    }
    let (log, predicted) = chain.forward(model);
    assert!((log - total.ln()).abs() < 1e-12);
    assert!((chain.backward(model, &predicted)[0].signal - signal / total).abs() < 1e-12);
}
