//! Trains a small network with weight decay: `cargo run --release --example neural_network`.

use std::ops::ControlFlow;

use ndarray::{Array1, Array2, ArrayView1, Axis, array, s};
use ndarray_tikhonov::{Newton, Objective, Penalty, Result};
use rand::{Rng, SeedableRng};

const UNITS: usize = 10;

/// Half the squared error of t ↦ Σ v·tanh(wt + b) + c. The parameters are each unit's v, w and b, then c.
struct Network {
    t: Array1<f64>,
    y: Array1<f64>,
}

impl Network {
    fn activation(&self, p: ArrayView1<f64>, unit: usize) -> Array1<f64> {
        (&self.t * p[3 * unit + 1] + p[3 * unit + 2]).mapv(f64::tanh)
    }

    fn errors(&self, p: ArrayView1<f64>) -> Array1<f64> {
        (0..UNITS).fold(p[3 * UNITS] - &self.y, |sum, unit| sum + self.activation(p, unit) * p[3 * unit])
    }

    /// The slope of each output in each parameter.
    fn jacobian(&self, p: ArrayView1<f64>) -> Array2<f64> {
        let mut jacobian = Array2::ones((self.t.len(), p.len()));
        for (unit, mut columns) in jacobian.axis_chunks_iter_mut(Axis(1), 3).take(UNITS).enumerate() {
            let h = self.activation(p, unit);
            let slope = (1.0 - h.pow2()) * p[3 * unit];
            columns.assign(&ndarray::stack![Axis(1), h, &slope * &self.t, slope]);
        }
        jacobian
    }
}

impl Objective<f64> for Network {
    fn value(&self, p: ArrayView1<f64>) -> Result<f64> {
        Ok(self.errors(p).pow2().sum() / 2.0)
    }

    fn gradient(&self, p: ArrayView1<f64>) -> Result<Array1<f64>> {
        Ok(self.errors(p).dot(&self.jacobian(p)))
    }

    fn hessian(&self, p: ArrayView1<f64>) -> Result<Array2<f64>> {
        let (jacobian, errors, t) = (self.jacobian(p), self.errors(p), &self.t);
        let mut hessian = jacobian.t().dot(&jacobian);
        for unit in 0..UNITS {
            let (h, k) = (self.activation(p, unit), 3 * unit);
            let first = (1.0 - h.pow2()) * &errors;
            let second = &first * h * -2.0 * p[k];
            let (vw, vb, wb) = (first.dot(t), first.sum(), second.dot(t));
            let block = array![[0.0, vw, vb], [vw, second.dot(&t.pow2()), wb], [vb, wb, second.sum()]];
            hessian.slice_mut(s![k..k + 3, k..k + 3]).scaled_add(1.0, &block);
        }
        Ok(hessian)
    }
}

fn main() -> Result<()> {
    let mut random = rand::rngs::StdRng::seed_from_u64(1);
    let mut noise = |count| Array1::from_shape_simple_fn(count, || random.random_range(-1.0..1.0));
    let wave = |t: Array1<f64>| Network { y: (&t * 2.0).sin(), t };
    let (mut training, truth) =
        (wave(Array1::linspace(-3.0, 3.0, 30)), wave(Array1::linspace(-3.0, 3.0, 500)));
    training.y += &(noise(30) * 0.3);
    let start = noise(3 * UNITS + 1);
    training.check_derivatives(&start)?;

    // The last bias is left free.
    let decayed = Array1::from_shape_fn(start.len(), |k| f64::from(k < 3 * UNITS));
    for lambda in [1.0, 1e-2, 1e-5] {
        let mut first_cost = None;
        let minimum = Newton::new(lambda)
            .penalty(Penalty::diagonal(&decayed))
            .max_iterations(5_000)
            .callback(|progress| {
                first_cost = first_cost.or(progress.value());
                ControlFlow::Continue(())
            })
            .minimize(&training, &start)?;
        let [fit, error] = [&training, &truth].map(|data| data.errors(minimum.x().view()).std(0.0));
        println!(
            "λ = {lambda:<7}: cost {:.1} → {:.3} in {} steps, {:?}; misfit {fit:.3}, error from the truth {error:.3}",
            first_cost.unwrap_or(f64::NAN),
            minimum.value(),
            minimum.iterations(),
            minimum.definiteness()
        );
    }
    Ok(())
}
