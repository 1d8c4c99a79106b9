//! Undoes a blur without knowing the noise: `cargo run --release --features plot --example deblur`.

mod support;

use ndarray::{Array1, Array2};
use ndarray_tikhonov::{Criterion, LambdaPath, LeastSquares, tikhonov_auto};

fn main() -> anyhow::Result<()> {
    let t = Array1::<f64>::linspace(0.0, 1.0, 200);
    let peak = |centre: f64, width: f64| ((&t - centre) / width).mapv(|u| (-u * u).exp());
    let truth = peak(0.25, 0.04) + 0.8 * peak(0.37, 0.04) + 0.5 * peak(0.7, 0.08);
    let blur = Array2::from_shape_fn((200, 200), |(i, j)| (-((t[i] - t[j]) / 0.07).powi(2)).exp());
    let blur = &blur / blur.row(100).sum();
    let y = blur.dot(&truth) + support::noise(200, 0.003);

    let solution = tikhonov_auto(&blur, &y)?;
    let error = |x: &Array1<f64>| 100.0 * ((x - &truth).pow2().sum() / truth.pow2().sum()).sqrt();
    println!(
        "λ = {:.1e} takes the error from {:.0}% to {:.0}%",
        solution.lambda(),
        error(&y),
        error(solution.x())
    );

    let curves = [("truth", &truth), ("blurred, with noise", &y), ("tikhonov_auto", solution.x())];
    support::save("deblur", support::curves("Deblurring with automatic λ", &t, curves)?)?;
    let path = LambdaPath::new(&LeastSquares::new(&blur), &y)?;
    support::save("l-curve", path.plot_l_curve(solution.lambda())?)?;
    support::save("criterion", path.plot_criterion(Criterion::default())?)?;
    support::save("picard", path.plot_picard()?)?;
    Ok(support::save("trace", path.plot_trace(&[])?)?)
}
