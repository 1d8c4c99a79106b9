//! Fits two overlapping decays, with error bars: `cargo run --release --example curve_fit`.

use ndarray::{Array1, ArrayView1, array};
use ndarray_tikhonov::{GaussNewton, Residuals, Result};
use rand::{Rng, SeedableRng};

fn decays(x: ArrayView1<f64>, times: &Array1<f64>) -> Array1<f64> {
    x[0] * (-x[1] * times).exp() + x[2] * (-x[3] * times).exp()
}

struct Record {
    times: Array1<f64>,
    signal: Array1<f64>,
}

impl Residuals<f64> for Record {
    fn residuals(&self, x: ArrayView1<f64>) -> Result<Array1<f64>> {
        Ok(decays(x, &self.times) - &self.signal)
    }
}

fn main() -> anyhow::Result<()> {
    let (times, truth) = (Array1::linspace(0.0, 5.0, 60), array![3.0, 2.5, 1.0, 0.4]);
    let mut random = rand::rngs::StdRng::seed_from_u64(1);
    let signal = decays(truth.view(), &times).mapv(|value| value + random.random_range(-0.01..0.01));

    let fit = GaussNewton::new(0.0).minimize(&Record { times, signal }, &array![1.0, 8.0, 0.2, 2.0])?;
    for ((found, error), truth) in fit.x().iter().zip(fit.standard_deviations()?).zip(truth) {
        println!("{found:.3} ± {error:.3}, truly {truth}");
    }
    Ok(())
}
