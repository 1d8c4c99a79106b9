//! Finds the spectrum of relaxation times behind a decay curve, as in NMR:
//! `cargo run --release --features plot --example relaxation`.

mod support;

use ndarray::{Array1, Array2};
use ndarray_tikhonov::{Bounded, Criterion, LeastSquares};

fn main() -> anyhow::Result<()> {
    let (times, logs) =
        (Array1::<f64>::logspace(10.0, -4.0, 1.5, 1000), Array1::<f64>::linspace(-3.5, 1.0, 100));
    let decays = Array2::from_shape_fn((1000, 100), |(i, j)| (-times[i] / 10_f64.powf(logs[j])).exp());
    let truth =
        logs.mapv(|log| (-((log + 2.2) / 0.25).powi(2)).exp() + 0.6 * (-((log + 0.7) / 0.3).powi(2)).exp());
    let y = decays.dot(&truth) + support::noise(1000, 0.05);

    let problem = LeastSquares::new(&decays);
    let free = problem.solve_tuned(&y, Criterion::default())?.into_x();
    let bounded = Bounded::nonnegative(problem).solve_tuned(&y, Criterion::default())?.into_x();

    for (name, x) in
        [("unbounded", &free), ("clipped", &free.mapv(|x| x.max(0.0))), ("non-negative", &bounded)]
    {
        println!("{name:>12}: error {:.0}%", 100.0 * ((x - &truth).pow2().sum() / truth.pow2().sum()).sqrt());
    }
    let curves = [("truth", &truth), ("unbounded", &free), ("non-negative", &bounded)];
    Ok(support::save(
        "relaxation",
        support::curves("Amplitude over log₁₀ of the relaxation time", &logs, curves)?,
    )?)
}
