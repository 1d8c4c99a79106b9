//! Interpolates the scores of many targets over all λ, from their values at a few common λ.
//!
//! A score whose poles lie in −[low, high] is analytic within π of the real axis as a function of φ = ln((λ + low)/(λ +
//! high)). Since φ has a finite range, Chebyshev interpolation in φ converges geometrically.

use std::f64::consts::TAU;

use crate::prelude::*;

/// The degree is chosen so that the Chebyshev coefficients decay by e to minus this power, which is 4·10⁻⁸.
const DECAY: f64 = 17.0;

/// Beyond this many nodes, searching each curve by itself is as cheap.
const MAX_NODES: usize = 40;

pub(crate) struct Interpolant {
    /// The poles lie in −[`low`, `high`].
    low: f64,
    high: f64,
    /// Values of φ.
    nodes: Chebyshev,
    /// The scores, with a row for each node and a column for each curve.
    values: Array2<f64>,
    /// An estimate of each curve's error.
    pub errors: Array1<f64>,
}

impl Interpolant {
    /// `sample` is given values of λ from ∞ down to 0, and returns a row of scores for each. Returns `None` if too many
    /// nodes would be needed.
    pub fn new(low: f64, high: f64, sample: impl FnOnce(&[f64]) -> Array2<f64>) -> Option<Self> {
        let high = high.max(2.0 * low);
        let length = (high / low).ln();
        let rate = (TAU / length).asinh();
        let last = (DECAY / rate).ceil() as usize;
        if !(1..MAX_NODES).contains(&last) {
            return None;
        }
        let nodes = Chebyshev::new(0.0, -length, last);
        let mut lambdas = nodes.points.mapv(|phi| (low - high * phi.exp()) / phi.exp_m1()).to_vec();
        (lambdas[0], lambdas[last]) = (f64::INFINITY, 0.0);
        let values = sample(&lambdas);
        // The error is estimated by the last Chebyshev coefficient times the rate of decay.
        let errors = nodes.weights.dot(&values).abs() * (2.0 * (-rate).exp() / last as f64);
        Some(Self { low, high, nodes, values, errors })
    }

    pub fn at(&self, lambda: f64, curve: usize) -> f64 {
        self.nodes.at(
            ((self.low - self.high) / (lambda + self.high)).ln_1p(),
            self.values.index_axis(Axis(1), curve),
        )
    }
}
