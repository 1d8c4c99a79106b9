//! Passes along a series, which are a banded QR factorisation of [√W; √λ·L] in other unknowns.
//!
//! The unknowns at a point are x and its differences below the order k, or a spline's value and slope (Wecker and
//! Ansley 1983). A row of L then holds one unknown, and not k + 1 that cancel, so a large λ costs no digits. Between
//! knots h apart, ∫f″² is at least v²/h + 12u²/h³, where v is the change of slope and u what the trapezoidal rule
//! misses of the change of value. The cubic attains that.

use std::ops::Range;

use pulp::{Arch, Simd, WithSimd};

use super::information::{Duals, Information, Number, WeightedRow};
use crate::numeric::threads;

/// A series to smooth. It is scaled so that the weights, y and the range of the knots are at most about 1.
#[derive(Clone, Debug)]
pub(crate) struct Sequence {
    pub order: usize,
    /// For a spline, the knots in rising order, and the factor that scales their distances.
    pub knots: Option<(Vec<f64>, f64)>,
    pub weights: Option<Vec<f64>>,
    pub y: Vec<f64>,
}

/// The totals of a pass at one λ. Each holds a value and its derivative in ln λ.
#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    /// The least value of the objective.
    pub objective: [f64; 2],
    /// ln det(W + λM), less the logarithms of the weights of the penalty's rows.
    pub log_determinant: [f64; 2],
}

/// A pass, for `k` ≤ `N` unknowns at each point.
trait Pass {
    type Output;
    fn run<S: Simd, const N: usize, const IS_SPLINE: bool>(
        self,
        _: S,
        series: &Sequence,
        k: usize,
    ) -> Self::Output;
}

struct Dispatched<'s, P>(&'s Sequence, P);

impl<P: Pass> WithSimd for Dispatched<'_, P> {
    type Output = P::Output;

    // The usual orders are constants, so that the loops unroll and the filter stays in registers.
    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> P::Output {
        let Self(series, pass) = self;
        match series.order {
            _ if series.knots.is_some() => pass.run::<S, 2, true>(simd, series, 2),
            1 => pass.run::<S, 1, false>(simd, series, 1),
            2 => pass.run::<S, 2, false>(simd, series, 2),
            3 => pass.run::<S, 3, false>(simd, series, 3),
            k => pass.run::<S, { Sequence::MAX_ORDER }, false>(simd, series, k),
        }
    }
}

/// Advances `state` by the distance `h`. For each unknown that is eliminated, returns λ divided by its
/// weight, and its row.
#[inline(always)]
fn forward<V: Number, const N: usize, const IS_SPLINE: bool>(
    state: &mut Information<V, N>,
    k: usize,
    h: f64,
    lambda: V,
) -> [Option<(f64, WeightedRow<V, N>)>; 2] {
    if !IS_SPLINE {
        state.advance(k, 1.0);
        return [Some((1.0, state.disturb(k, k - 1, lambda))), None];
    }
    if h < Sequence::TIED {
        return [None, None];
    }
    let inverse = h.recip();
    let of_slope = lambda * inverse;
    let of_value = lambda * (12.0 * inverse * inverse * inverse);
    state.advance(k, h / 2.0);
    let first = state.disturb(k, 1, of_slope);
    state.advance(k, h / 2.0);
    [Some((h, first)), Some((h * h * h / 12.0, state.disturb(k, 0, of_value)))]
}

/// Moves the `state` of the backward filter back by the distance `h`.
#[inline(always)]
fn backward<const N: usize, const IS_SPLINE: bool>(
    state: &mut Information<f64, N>,
    k: usize,
    h: f64,
    lambda: f64,
) {
    if !IS_SPLINE {
        state.disturb(k, k - 1, lambda);
        state.retreat(k, 1.0);
    } else if h >= Sequence::TIED {
        state.disturb(k, 0, lambda * 12.0 / h.powi(3));
        state.retreat(k, h / 2.0);
        state.disturb(k, 1, lambda / h);
        state.retreat(k, h / 2.0);
    }
}

impl Sequence {
    /// Knots closer than this share of their range count as tied. The weight of u stays in range above it.
    pub const TIED: f64 = 1e-30;
    pub const MAX_ORDER: usize = 32;

    #[inline(always)]
    pub fn weight(&self, i: usize) -> f64 {
        self.weights.as_ref().map_or(1.0, |weights| weights[i])
    }

    /// Returns the distance from point `i` − 1 to point `i`.
    #[inline(always)]
    fn step(&self, i: usize) -> f64 {
        self.knots.as_ref().map_or(1.0, |(knots, scale)| knots[i] * scale - knots[i - 1] * scale)
    }

    fn pass<P: Pass>(&self, pass: P) -> P::Output {
        Arch::new().dispatch(Dispatched(self, pass))
    }

    /// The two filters are no faster with AVX-512 than with SSE2, so they are compiled for one instruction set only.
    fn scalar_pass(&self, pass: TwoFilters<'_>) {
        Dispatched(self, pass).with_simd(pulp::Scalar::new())
    }

    /// Returns the number of values of λ that one pass handles, which is the number of SIMD lanes.
    pub fn lanes() -> usize {
        struct Lanes;
        impl WithSimd for Lanes {
            type Output = usize;
            fn with_simd<S: Simd>(self, _: S) -> usize {
                S::F64_LANES
            }
        }
        Arch::new().dispatch(Lanes)
    }

    /// Returns the totals for each of `lambdas`, of which there may be at most [`lanes`](Self::lanes).
    pub fn totals(&self, lambdas: &[f64]) -> Vec<Totals> {
        self.pass(TotalsPass(lambdas))
    }

    /// Returns x at each point. For a spline it returns the value and three derivatives, the third taken from
    /// the right.
    pub fn solution(&self, lambda: f64) -> Vec<f64> {
        self.pass(SolutionPass(lambda))
    }

    /// Calls `visit` on each point, from the last to the first, with the mean and the variance of its x given
    /// all other points.
    pub fn leave_one_out(&self, lambda: f64, visit: &mut dyn FnMut(usize, f64, f64)) {
        self.scalar_pass(TwoFilters { lambda, places: None, visit });
    }

    /// Calls `visit` on each of the rising `places`, with the mean and the variance of a spline there given
    /// all points.
    pub fn between_knots(&self, lambda: f64, places: &[f64], visit: &mut dyn FnMut(usize, f64, f64)) {
        self.scalar_pass(TwoFilters { lambda, places: Some(places), visit });
    }
}

struct TotalsPass<'p>(&'p [f64]);

/// A pivot over its weight is below 10³⁵ wherever λ is searched, so the product for this many points stays in range.
const POINTS_PER_PRODUCT: usize = 4;

#[inline(always)]
fn numbers<S: Simd>(vector: &S::f64s) -> &[f64] {
    pulp::bytemuck::cast_slice(std::slice::from_ref(vector))
}

impl Pass for TotalsPass<'_> {
    type Output = Vec<Totals>;

    #[inline(always)]
    fn run<S: Simd, const N: usize, const IS_SPLINE: bool>(
        self,
        simd: S,
        series: &Sequence,
        k: usize,
    ) -> Vec<Totals> {
        let lambdas: Vec<f64> = self.0.iter().copied().cycle().take(S::F64_LANES).collect();
        let lambda = Duals(simd, simd.partial_load_f64s(&lambdas), simd.partial_load_f64s(&lambdas));
        let mut state = Information::<_, N>::none(lambda);
        let inverse = lambda.inverse();
        let one = lambda.constant(1.0);
        let mut objective = lambda.constant(0.0);
        let mut product = one;
        let mut logs = LogarithmSum::new();
        for (i, &y) in series.y.iter().enumerate() {
            if i > 0 {
                let [first, second] = forward::<_, N, IS_SPLINE>(&mut state, k, series.step(i), lambda);
                if let Some((factor, row)) = first {
                    product = product * (row.weight * (inverse * factor));
                }
                if let Some((factor, row)) = second {
                    product = product * (row.weight * (inverse * factor));
                }
            }
            objective = objective + state.observe(k, series.weight(i), y);
            if i % POINTS_PER_PRODUCT == 0 {
                logs.add(std::mem::replace(&mut product, one));
            }
        }
        logs.add(product);
        for j in 0..k {
            logs.add(state.0[j].weight);
        }
        let Duals(_, values, slopes) = objective;
        let totals = |lane: usize| Totals {
            objective: [numbers::<S>(&values)[lane], numbers::<S>(&slopes)[lane]],
            log_determinant: [logs.value(lane), logs.slopes[lane]],
        };
        (0..self.0.len()).map(totals).collect()
    }
}

/// The lanes of AVX-512.
const MAX_LANES: usize = 8;

/// A sum of logarithms and its derivative. The sum is stored as a product with a separate exponent, to avoid
/// a logarithm for each term.
struct LogarithmSum {
    significands: [f64; MAX_LANES],
    exponents: [i64; MAX_LANES],
    slopes: [f64; MAX_LANES],
}

impl LogarithmSum {
    #[inline(always)]
    fn new() -> Self {
        Self { significands: [1.0; MAX_LANES], exponents: [0; MAX_LANES], slopes: [0.0; MAX_LANES] }
    }

    #[inline(always)]
    fn add<S: Simd>(&mut self, Duals(simd, values, slopes): Duals<S>) {
        const FRACTION: u32 = f64::MANTISSA_DIGITS - 1;
        let shares = simd.div_f64s(slopes, values);
        for (lane, (value, share)) in numbers::<S>(&values).iter().zip(numbers::<S>(&shares)).enumerate() {
            let bits = (self.significands[lane] * value).to_bits();
            self.exponents[lane] += (bits >> FRACTION) as i64 - i64::from(f64::MAX_EXP - 1);
            self.significands[lane] = f64::from_bits(bits & ((1 << FRACTION) - 1) | 1.0_f64.to_bits());
            self.slopes[lane] += share;
        }
    }

    fn value(&self, lane: usize) -> f64 {
        self.significands[lane].ln() + self.exponents[lane] as f64 * std::f64::consts::LN_2
    }
}

struct SolutionPass(f64);

/// The rows of the factor are kept for this many points, which fit the cache, and are found again for each earlier block. So
/// the memory does not grow with the order.
const BLOCK: usize = 1 << 14;
/// Without weights the filter's matrix converges. It counts as steady once it is unchanged to rounding over this many points.
const STEADY_SPAN: usize = 256;

impl Pass for SolutionPass {
    type Output = Vec<f64>;

    #[inline(always)]
    fn run<S: Simd, const N: usize, const IS_SPLINE: bool>(
        self,
        _: S,
        series: &Sequence,
        k: usize,
    ) -> Vec<f64> {
        let n = series.y.len();
        let width = (k + 1) * (1 + usize::from(IS_SPLINE));
        let outputs = if IS_SPLINE { 4 } else { 1 };
        let mut state = Information::<f64, N>::none(0.0);
        let mut rows = vec![0.0; n.min(BLOCK) * width];
        let mut starts = Vec::new();
        for points in threads::blocks(0..n, BLOCK) {
            starts.push((points.clone(), state));
            self.eliminate::<N, IS_SPLINE>(series, k, points, &mut state, &mut rows);
        }
        let mut s = state.solution(k);
        let mut x = vec![0.0; n * outputs];
        let (mut curvature, mut third) = (0.0, 0.0);
        for (points, mut state) in starts.into_iter().rev() {
            if points.end < n {
                self.eliminate::<N, IS_SPLINE>(series, k, points.clone(), &mut state, &mut rows);
            }
            // Back substitution.
            for (i, stored) in points.zip(rows.chunks_exact(width)).rev() {
                x[i * outputs..][..outputs].copy_from_slice(&[s[0], s[k - 1], curvature, third][..outputs]);
                let disturbance =
                    |row: &[f64], s: &[f64; N]| (0..k).fold(-row[k], |sum, l| sum + row[l] * s[l]);
                if !IS_SPLINE {
                    s[k - 1] -= disturbance(stored, &s);
                    (1..k).rev().for_each(|j| s[j - 1] -= s[j]);
                } else if let Some(h) = (i > 0).then(|| series.step(i)).filter(|&h| h >= Sequence::TIED) {
                    let u = disturbance(&stored[k + 1..], &s);
                    s[0] -= u + h / 2.0 * s[k - 1];
                    let v = disturbance(stored, &s);
                    s[k - 1] -= v;
                    s[0] -= h / 2.0 * s[k - 1];
                    let inverse = h.recip();
                    curvature = (v + 6.0 * u * inverse) * inverse;
                    third = -12.0 * u * inverse * inverse * inverse;
                }
            }
        }
        x
    }
}

impl SolutionPass {
    /// Advances `state` through `points`, and stores in `rows` the rows of the unknowns that were eliminated.
    #[inline(always)]
    fn eliminate<const N: usize, const IS_SPLINE: bool>(
        &self,
        series: &Sequence,
        k: usize,
        points: Range<usize>,
        state: &mut Information<f64, N>,
        rows: &mut [f64],
    ) {
        let mut rows = rows.chunks_exact_mut((k + 1) * (1 + usize::from(IS_SPLINE)));
        let mut is_steady = false;
        for span in threads::blocks(points, STEADY_SPAN) {
            let before = *state;
            if const { !IS_SPLINE && N < Sequence::MAX_ORDER } && is_steady {
                // With a constant matrix no division waits for the point before, which makes a fit 1.5 times as fast.
                for (i, stored) in span.zip(&mut rows) {
                    state.set_matrix(&before);
                    self.take::<N, false>(series, k, i, 1.0, state, stored);
                }
                state.set_matrix(&before);
                continue;
            }
            for (i, stored) in span.zip(&mut rows) {
                self.take::<N, IS_SPLINE>(series, k, i, series.weight(i), state, stored);
            }
            is_steady = series.weights.is_none() && state.has_matrix_of(&before);
        }
    }

    /// Advances `state` to point `i`, and adds its observation with this `weight`.
    #[inline(always)]
    fn take<const N: usize, const IS_SPLINE: bool>(
        &self,
        series: &Sequence,
        k: usize,
        i: usize,
        weight: f64,
        state: &mut Information<f64, N>,
        stored: &mut [f64],
    ) {
        if i > 0 {
            let eliminated = forward::<_, N, IS_SPLINE>(state, k, series.step(i), self.0);
            for (stored, row) in stored.chunks_exact_mut(k + 1).zip(eliminated) {
                if let Some((_, row)) = row {
                    stored[..k].copy_from_slice(&row.entries[..k]);
                    stored[k] = row.side;
                }
            }
        }
        state.observe(k, weight, series.y[i]);
    }
}

/// A forward and a backward filter, combined at each point (Fraser and Potter 1969). Nothing is subtracted,
/// so the variances lose no digits across a long gap.
struct TwoFilters<'p> {
    lambda: f64,
    places: Option<&'p [f64]>,
    visit: &'p mut dyn FnMut(usize, f64, f64),
}

impl Pass for TwoFilters<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd, const N: usize, const IS_SPLINE: bool>(self, _: S, series: &Sequence, k: usize) {
        let n = series.y.len();
        let Self { lambda, places, visit } = self;
        // The forward filter is kept only at the start of each block, and run again there.
        let block = n.isqrt().max(1);
        let mut starts = Vec::new();
        let mut before = Vec::new();
        let take = |state: &mut Information<f64, N>, i: usize| {
            state.observe(k, series.weight(i), series.y[i]);
            if i + 1 < n {
                forward::<_, N, IS_SPLINE>(state, k, series.step(i + 1), lambda);
            }
        };
        let (mut state, mut after) = (Information::none(0.0), Information::none(0.0));
        for i in 0..n {
            starts.extend((i % block == 0).then_some(state));
            take(&mut state, i);
        }
        let (knots, scale) = series.knots.as_ref().map_or((&[][..], 1.0), |(knots, scale)| (knots, *scale));
        let distance = |from: f64, to: f64| to * scale - from * scale;
        let mut open = places.unwrap_or_default();
        for (first, mut state) in starts.into_iter().enumerate().map(|(b, state)| (b * block, state)).rev() {
            before.clear();
            for i in first..n.min(first + block) {
                before.push(state);
                take(&mut state, i);
            }
            for (i, mut left) in before.iter().copied().enumerate().map(|(j, left)| (first + j, left)).rev() {
                // `after` is at point i + 1, and includes that observation.
                if places.is_some() {
                    left.observe(k, series.weight(i), series.y[i]);
                }
                while let Some((&place, rest)) = open.split_last().filter(|(place, _)| **place >= knots[i]) {
                    let (mut left, mut right) = (left, after);
                    forward::<_, N, IS_SPLINE>(&mut left, k, distance(knots[i], place), lambda);
                    knots.get(i + 1).inspect(|&&next| {
                        backward::<N, IS_SPLINE>(&mut right, k, distance(place, next), lambda)
                    });
                    let (mean, variance) = left.joined(k, &right);
                    visit(rest.len(), mean, variance);
                    open = rest;
                }
                if i + 1 < n {
                    backward::<N, IS_SPLINE>(&mut after, k, series.step(i + 1), lambda);
                }
                if places.is_none() {
                    let (mean, variance) = left.joined(k, &after);
                    visit(i, mean, variance);
                }
                after.observe(k, series.weight(i), series.y[i]);
            }
        }
        for (index, &place) in open.iter().enumerate() {
            let mut right = after;
            backward::<N, IS_SPLINE>(&mut right, k, distance(place, knots[0]), lambda);
            let (mean, variance) = right.joined(k, &Information::none(0.0));
            visit(index, mean, variance);
        }
    }
}
