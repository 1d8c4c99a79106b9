//! Smooths a series that has a gap, and draws its band: `cargo run --release --features plot --example smooth`.

mod support;

use ndarray::{Array1, s};
use ndarray_tikhonov::{Criterion, Smoother};

fn main() -> anyhow::Result<()> {
    let t = Array1::<f64>::linspace(0.0, 12.0, 400);
    let truth = t.sin() * (-&t / 8.0).exp();
    let mut y = &truth + support::noise(400, 0.1);
    y.slice_mut(s![130..190]).fill(f64::NAN);

    let fit = Smoother::tuned(Criterion::default()).fit(&y)?;
    let (lower, upper) = fit.bands(0.95)?;

    println!("λ = {:.0} leaves {:.1} degrees of freedom", fit.lambda(), fit.degrees_of_freedom());
    let curves =
        [("truth", &truth), ("data", &y), ("fit", fit.values()), ("2.5%", &lower), ("97.5%", &upper)];
    Ok(support::save("smooth", support::curves("The Whittaker smoother", &t, curves)?)?)
}
