//! Interpolation at Chebyshev points, by the barycentric formula (Berrut and Trefethen 2004).

use std::f64::consts::PI;

use ndarray::{Array1, ArrayView1};

use super::powers_of_two::MULTIPLIABLE;

pub(crate) struct Chebyshev {
    /// The nodes, in order from `first` to `last`.
    pub points: Array1<f64>,
    /// The barycentric weights. Their dot product with the values at the nodes, divided by the degree, is the
    /// last Chebyshev coefficient up to its sign.
    pub weights: Array1<f64>,
}

impl Chebyshev {
    pub fn new(first: f64, last: f64, degree: usize) -> Self {
        let point = |j: usize| first + (last - first) * (1.0 - (PI * j as f64 / degree as f64).cos()) / 2.0;
        let weight = |j: usize| [1.0, -1.0][j % 2] * if j.is_multiple_of(degree) { 0.5 } else { 1.0 };
        Self { points: (0..=degree).map(point).collect(), weights: (0..=degree).map(weight).collect() }
    }

    /// Evaluates the interpolant of `values` at `point`. It sums the differences from the first value, so
    /// that a constant is reproduced exactly.
    pub fn at(&self, point: f64, values: ArrayView1<'_, f64>) -> f64 {
        let (mut sum, mut total) = (0.0, 0.0);
        for ((node, weight), &value) in self.points.iter().zip(&self.weights).zip(values) {
            if (point - node).abs() < MULTIPLIABLE.recip() {
                return value;
            }
            let share = weight / (point - node);
            sum += share * (value - values[0]);
            total += share;
        }
        values[0] + sum / total
    }
}
