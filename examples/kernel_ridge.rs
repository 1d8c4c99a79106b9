//! Fits a curve with a Gaussian kernel: `cargo run --release --features plot --example kernel_ridge`.

mod support;

use ndarray::{Array1, Array2};
use ndarray_tikhonov::{Criterion, LambdaPath, Shifted};

fn main() -> anyhow::Result<()> {
    let t = Array1::<f64>::linspace(-10.0, 10.0, 150);
    let truth = t.sin() / &t;
    let y = &truth + support::noise(150, 0.1);

    let kernel = Array2::from_shape_fn((150, 150), |(i, j)| (-((t[i] - t[j]) / 3.0).powi(2)).exp());
    let path = LambdaPath::new(&Shifted::new(&kernel), &y)?;
    let best = path.select(Criterion::leave_one_out())?;
    let fitted = kernel.dot(path.solve(best.lambda())?.x());

    println!(
        "λ = {:.2} leaves {:.1} degrees of freedom, and a leave-one-out error of {:.3}",
        best.lambda(),
        path.degrees_of_freedom(best.lambda())?,
        best.score().sqrt()
    );
    let curves = [("truth", &truth), ("data", &y), ("fit", &fitted)];
    Ok(support::save("kernel-ridge", support::curves("Kernel ridge regression", &t, curves)?)?)
}
