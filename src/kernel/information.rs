//! The square-root information filter (Bierman 1977), by Givens rotations without square roots (Gentleman
//! 1973). It holds the least-squares terms in a few unknowns s as Σⱼ dⱼ(sⱼ + Σₗ uⱼₗsₗ − zⱼ)², where l > j.

use std::ops::{Add, Mul, Sub};

use pulp::Simd;

/// The weight of the prior. It is negligible beside data of weight about 1, and keeps the rotations from
/// dividing 0 by 0.
const DIFFUSE: f64 = 1e-200;

/// An `f64`, or a SIMD vector of numbers with their derivatives.
pub(crate) trait Number:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Mul<f64, Output = Self>
{
    /// Returns a constant of the same type.
    fn constant(self, value: f64) -> Self;

    fn inverse(self) -> Self;

    /// Returns `kept`·`self` + `taken`·`new`, which equals `self` + `taken`·`change`.
    #[inline(always)]
    fn blend(self, kept: Self, taken: Self, new: Self, _change: Self) -> Self {
        kept * self + taken * new
    }
}

impl Number for f64 {
    #[inline(always)]
    fn constant(self, value: f64) -> Self {
        value
    }

    #[inline(always)]
    fn inverse(self) -> Self {
        self.recip()
    }

    // The first form cancels nothing. But where `kept` is near 1, its rounding would add up along a series.
    #[inline(always)]
    fn blend(self, kept: Self, taken: Self, new: Self, change: Self) -> Self {
        if kept > 0.5 { self + taken * change } else { kept * self + taken * new }
    }
}

/// Dual numbers for forward differentiation: the instruction set, a vector of values, and their derivatives.
#[derive(Clone, Copy)]
pub(crate) struct Duals<S: Simd>(pub S, pub S::f64s, pub S::f64s);

impl<S: Simd> Add for Duals<S> {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(self.0, self.0.add_f64s(self.1, other.1), self.0.add_f64s(self.2, other.2))
    }
}

impl<S: Simd> Sub for Duals<S> {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self(self.0, self.0.sub_f64s(self.1, other.1), self.0.sub_f64s(self.2, other.2))
    }
}

impl<S: Simd> Mul for Duals<S> {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        let Self(simd, value, slope) = self;
        Self(
            simd,
            simd.mul_f64s(value, other.1),
            simd.mul_add_e_f64s(value, other.2, simd.mul_f64s(slope, other.1)),
        )
    }
}

impl<S: Simd> Mul<f64> for Duals<S> {
    type Output = Self;

    #[inline(always)]
    fn mul(self, factor: f64) -> Self {
        let factor = self.0.splat_f64s(factor);
        Self(self.0, self.0.mul_f64s(self.1, factor), self.0.mul_f64s(self.2, factor))
    }
}

impl<S: Simd> Number for Duals<S> {
    #[inline(always)]
    fn constant(self, value: f64) -> Self {
        Self(self.0, self.0.splat_f64s(value), self.0.splat_f64s(0.0))
    }

    #[inline(always)]
    fn inverse(self) -> Self {
        let simd = self.0;
        let inverse = self.0.div_f64s(self.0.splat_f64s(1.0), self.1);
        Self(simd, inverse, simd.mul_f64s(simd.mul_f64s(simd.neg_f64s(self.2), inverse), inverse))
    }
}

/// One squared term: weight·(Σ entries·s − side)².
#[derive(Clone, Copy)]
pub(crate) struct WeightedRow<V, const N: usize> {
    pub weight: V,
    pub entries: [V; N],
    pub side: V,
}

/// The weighted triangle. Row j has a 1 in column j, which is not stored. Each method uses only the first `k`
/// ≤ `N` unknowns.
#[derive(Clone, Copy)]
pub(crate) struct Information<V, const N: usize>(pub [WeightedRow<V, N>; N]);

impl<V: Number, const N: usize> Information<V, N> {
    #[inline(always)]
    pub fn none(kind: V) -> Self {
        let zero = kind.constant(0.0);
        Self([WeightedRow { weight: kind.constant(DIFFUSE), entries: [zero; N], side: zero }; N])
    }

    /// Adds a `row` that has a 1 at `first` and zeros before it. Returns the increase of the least sum of
    /// squares.
    #[inline(always)]
    pub fn absorb(&mut self, k: usize, first: usize, mut row: WeightedRow<V, N>) -> V {
        for j in first..k {
            let own = &mut self.0[j];
            let lead = Lead((j > first).then_some(row.entries[j]));
            let shares = lead.rotation(&mut own.weight, &mut row.weight);
            for l in j + 1..k {
                lead.rotate(shares, &mut own.entries[l], &mut row.entries[l]);
            }
            lead.rotate(shares, &mut own.side, &mut row.side);
        }
        row.weight * row.side * row.side
    }

    /// Adds the term `weight`·(s₀ − `y`)².
    #[inline(always)]
    pub fn observe(&mut self, k: usize, weight: f64, y: f64) -> V {
        let kind = self.0[0].side;
        self.absorb(
            k,
            0,
            WeightedRow {
                weight: kind.constant(weight),
                entries: [kind.constant(0.0); N],
                side: kind.constant(y),
            },
        )
    }

    /// Changes the variables from sⱼ to sⱼ + `step`·sⱼ₊₁.
    #[inline(always)]
    pub fn advance(&mut self, k: usize, step: f64) {
        for j in 1..k {
            let entries = &mut self.0[j - 1].entries;
            entries[j] = entries[j] - entries[j].constant(step);
            for l in j + 1..k {
                entries[l] = entries[l] - entries[l - 1] * step;
            }
        }
    }

    /// Reverses [`advance`](Self::advance).
    #[inline(always)]
    pub fn retreat(&mut self, k: usize, step: f64) {
        for (j, row) in self.0.iter_mut().enumerate().take(k - 1) {
            for l in (j + 2..k).rev() {
                row.entries[l] = row.entries[l] + row.entries[l - 1] * step;
            }
            row.entries[j + 1] = row.entries[j + 1] + row.side.constant(step);
        }
    }

    /// Adds to unknown `c` a new one, v, with the term `weight`·v², and eliminates v. Returns its row, from which
    /// v = Σ entries·s − side, and its weight.
    #[inline(always)]
    pub fn disturb(&mut self, k: usize, c: usize, weight: V) -> WeightedRow<V, N> {
        let mut pivot = WeightedRow { weight, ..self.0[c] };
        let last = &mut self.0[c];
        // The row of v is still zero at the first rotation.
        let (_, taken) = Lead(None).rotation(&mut pivot.weight, &mut last.weight);
        (pivot.entries[c], pivot.side) = (taken, taken * last.side);
        for l in c + 1..k {
            pivot.entries[l] = taken * last.entries[l];
        }
        for above in 0..c {
            let j = c - 1 - above;
            let row = &mut self.0[j];
            let lead = Lead(Some(row.entries[c]));
            let shares = lead.rotation(&mut pivot.weight, &mut row.weight);
            pivot.entries[j] = shares.1;
            for l in j + 1..k {
                lead.rotate(shares, &mut pivot.entries[l], &mut row.entries[l]);
            }
            lead.rotate(shares, &mut pivot.side, &mut row.side);
        }
        pivot
    }
}

/// The entry that a rotation eliminates from the incoming row. `None` stands for 1.
#[derive(Clone, Copy)]
struct Lead<V>(Option<V>);

impl<V: Number> Lead<V> {
    #[inline(always)]
    fn times(self, value: V) -> V {
        if let Some(lead) = self.0 { lead * value } else { value }
    }

    /// Updates the two weights, and returns the coefficients of the two rows in the row that is kept.
    #[inline(always)]
    fn rotation(self, own: &mut V, incoming: &mut V) -> (V, V) {
        let weighted_lead = self.times(*incoming);
        let total = *own + self.times(weighted_lead);
        let inverse = total.inverse();
        let shares = (*own * inverse, weighted_lead * inverse);
        (*own, *incoming) = (total, *incoming * shares.0);
        shares
    }

    #[inline(always)]
    fn rotate(self, shares: (V, V), own: &mut V, incoming: &mut V) {
        let change = *incoming - self.times(*own);
        (*own, *incoming) = (own.blend(shares.0, shares.1, *incoming, change), change);
    }
}

impl<const N: usize> Information<f64, N> {
    /// Takes the weights and entries of `other`, and keeps its own right-hand side.
    #[inline(always)]
    pub fn set_matrix(&mut self, other: &Self) {
        for j in 0..N {
            self.0[j] = WeightedRow { side: self.0[j].side, ..other.0[j] };
        }
    }

    /// Returns whether the weights and entries are those of `other`, to a few roundings.
    #[inline(always)]
    pub fn has_matrix_of(&self, other: &Self) -> bool {
        let is_near = |a: f64, b: f64| (a - b).abs() <= 8.0 * f64::EPSILON * a.abs();
        self.0.iter().zip(&other.0).all(|(own, other)| {
            is_near(own.weight, other.weight)
                && own.entries.iter().zip(other.entries).all(|(&a, b)| is_near(a, b))
        })
    }

    /// Returns the unknowns that minimise the sum.
    #[inline(always)]
    pub fn solution(&self, k: usize) -> [f64; N] {
        let mut s = [0.0; N];
        for (j, row) in self.0.iter().enumerate().take(k).rev() {
            s[j] = (j + 1..k).fold(row.side, |rest, l| rest - row.entries[l] * s[l]);
        }
        s
    }

    /// Returns the mean and the variance of s₀, given the terms of both `self` and `other`.
    #[inline(always)]
    pub fn joined(mut self, k: usize, other: &Self) -> (f64, f64) {
        for (j, row) in other.0.iter().enumerate().take(k) {
            self.absorb(k, j, *row);
        }
        // The first row of U⁻¹.
        let mut inverse = [1.0; N];
        for l in 1..k {
            inverse[l] = -(0..l).map(|j| inverse[j] * self.0[j].entries[l]).sum::<f64>();
        }
        (self.solution(k)[0], (0..k).map(|j| inverse[j] * inverse[j] / self.0[j].weight).sum())
    }
}
