//! Explains simulated counts of bicycle rides, and draws each term:
//! `cargo run --release --features plot --example additive`.

#[expect(dead_code, reason = "the model draws its own picture")]
mod support;

use ndarray::{Array1, Array2};
use ndarray_tikhonov::{Additive, Family};
use rand::{Rng, SeedableRng};
use rand_distr::Poisson;

const NAMES: [&str; 4] = ["hour", "temperature", "wind", "station"];

fn main() -> anyhow::Result<()> {
    let mut random = rand::rngs::StdRng::seed_from_u64(2);
    let a = Array2::from_shape_fn((1_500, 4), |(i, j)| match j {
        3 => (i % 12) as f64,
        _ => random.random_range([0.0..24.0, -5.0..35.0, 0.0..15.0][j].clone()),
    });
    // Two rush hours, a best temperature, a steady loss to the wind, and a level for each station.
    let (stations, peak) =
        (support::noise(12, 0.3), |x: f64, at: f64, width: f64| (-((x - at) / width).powi(2)).exp());
    let mut rides = Array1::zeros(a.nrows());
    for (count, row) in rides.iter_mut().zip(a.rows()) {
        let eta =
            peak(row[0], 8.0, 2.0) + 1.3 * peak(row[0], 17.0, 3.0) + peak(row[1], 22.0, 12.0) - 0.04 * row[2];
        *count = random.sample(Poisson::new((eta + stations[row[3] as usize]).exp())?);
    }

    let fit =
        Additive::new(Family::Poisson).periodic(0, 24.0).smooth(1).smooth(2).random(3).fit(&a, &rides)?;

    println!("{}", fit.summary()?.names(&NAMES)?);
    Ok(support::save("additive", fit.plot_terms(0.95, &NAMES)?)?)
}
