//! Problems that are too large for exact arithmetic, built around their answer. All entries are small integers or
//! powers of two, so no operation here rounds.
//!
//! x minimises Σ wᵢ(yᵢ − b − aᵢ·x)² + λ·xᵀMx if y = b + Ax + λα/w, where Aᵀα = Mx and Σα = 0.

use ndarray::{Array1, Array2, s};

use super::Random;

pub const INTERCEPT: f64 = 3.0;

pub struct Planted {
    pub a: Array2<f64>,
    pub x: Array1<f64>,
    /// Every seventh is zero.
    pub weights: Array1<f64>,
    alpha: Array1<f64>,
}

impl Random {
    /// From −`most` to `most`.
    pub fn integers(&mut self, m: usize, n: usize, most: usize) -> Array2<f64> {
        Array2::from_shape_simple_fn((m, n), || self.index(2 * most + 1) as f64 - most as f64)
    }

    /// Counts of `length` words in each row, of which the first are the most frequent.
    #[cfg(feature = "sparse")]
    pub fn counts(&mut self, m: usize, n: usize, length: usize) -> Array2<f64> {
        let mut a = Array2::zeros((m, n));
        for mut row in a.rows_mut() {
            (0..length).for_each(|_| {
                row[(10.0 * (n as f64 / 10.0).powf(self.uniform(0.0, 1.0))) as usize - 10] += 1.0
            });
        }
        a
    }
}

impl Planted {
    /// For the penalty ‖x‖², where x = Aᵀα.
    pub fn ridge(random: &mut Random, a: Array2<f64>) -> Self {
        let weights = Array1::from_shape_fn(a.nrows(), |i| [1.0, 0.5, 2.0, 0.0, 1.0, 4.0, 1.0][i % 7]);
        let mut alpha = &random.integers(a.nrows(), 1, 3).column(0) * &weights.mapv(|w| f64::from(w > 0.0));
        alpha[0] = 1.0;
        alpha[1] -= alpha.sum();
        Self { x: a.t().dot(&alpha), a, weights, alpha }
    }

    /// For any x, with `pull` = Mx. The first row of `a` is changed to suit.
    pub fn new(random: &mut Random, a: Array2<f64>, x: Array1<f64>, pull: Array1<f64>) -> Self {
        let mut planted = Self::ridge(random, a);
        planted.a.slice_mut(s![0, ..]).scaled_add(1.0, &(pull - &planted.x));
        Self { x, ..planted }
    }

    /// With an intercept, for a λ that is a power of two.
    pub fn y(&self, lambda: f64) -> Array1<f64> {
        self.a.dot(&self.x)
            + &self.alpha * lambda / self.weights.mapv(|w| if w > 0.0 { w } else { 1.0 })
            + INTERCEPT
    }

    /// Without an intercept or weights.
    pub fn plain_y(&self, lambda: f64) -> Array1<f64> {
        self.a.dot(&self.x) + &self.alpha * lambda
    }
}

/// DᵀDx for the differences of this `order` between entries that are `stride` apart, in runs of `run` entries.
pub fn difference_pull(x: &Array1<f64>, order: usize, stride: usize, run: usize) -> Array1<f64> {
    let mut pull = Array1::zeros(x.len());
    let stencil = super::statistics::differences(order, order + 1);
    for first in (0..x.len()).filter(|first| first % run + order * stride < run) {
        let places = s![first..=first + order * stride;stride];
        pull.slice_mut(places).scaled_add(x.slice(places).dot(&stencil.row(0)), &stencil.row(0));
    }
    pull
}
