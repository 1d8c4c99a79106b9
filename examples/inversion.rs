//! Inverts a magnetotelluric sounding from a flat start: `cargo run --release --features plot --example inversion`.

#[path = "support/sounding.rs"]
mod sounding;
mod support;

use ndarray::Array1;
use ndarray_tikhonov::{Criterion, GaussNewton, Penalty};
use sounding::{DATA, LAYERS, Sounding};

fn main() -> anyhow::Result<()> {
    let truth = sounding::earth();
    let data = Sounding(sounding::response(truth.view()) + support::noise(DATA, 0.02));
    let start = Array1::from_elem(LAYERS, 1.0);

    let fit =
        GaussNewton::tuned(Criterion::default()).penalty(Penalty::difference(1)).minimize(&data, &start)?;
    println!("λ = {:.1e} after {} steps", fit.lambda(), fit.iterations());

    let (x, reach) = (fit.x(), 2.0 * fit.standard_deviations()?);
    let depths =
        Array1::from_shape_fn(LAYERS, |layer| (0..=layer).map(sounding::thickness).sum::<f64>().log10());
    let curves = [
        ("truth", &truth),
        ("start", &start),
        ("inverted", x),
        ("+2σ", &(x + &reach)),
        ("−2σ", &(x - &reach)),
    ];
    Ok(support::save(
        "inversion",
        support::curves("log₁₀ of the resistivity over log₁₀ of the depth", &depths, curves)?,
    )?)
}
