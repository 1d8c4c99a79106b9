//! Fits two overlapping decays: `cargo run --release --example levenberg_marquardt`.
//!
//! Each step is a Tikhonov solve. A rejected step is retried at a larger λ on the same Gram matrix.

use ndarray::{Array1, Array2, Axis, array, stack};
use ndarray_tikhonov::{Auto, Error, LeastSquares, Result, Solver};

/// p₀·exp(−p₁t) + p₂·exp(−p₃t), and its Jacobian.
fn model(p: &Array1<f64>, t: &Array1<f64>) -> (Array1<f64>, Array2<f64>) {
    let (fast, slow) = ((t * -p[1]).exp(), (t * -p[3]).exp());
    (&fast * p[0] + &slow * p[2], stack![Axis(1), fast, t * &fast * -p[0], slow, t * &slow * -p[2]])
}

fn main() -> Result<()> {
    let (t, truth) = (Array1::linspace(0.0, 5.0, 60), array![3.0, 2.5, 1.0, 0.4]);
    let y = model(&truth, &t).0;
    let misfit = |p: &Array1<f64>| (model(p, &t).0 - &y).pow2().sum();

    let (mut p, mut lambda) = (array![1.0, 8.0, 0.2, 2.0], 1e-4);
    for iteration in 1..=100 {
        let (fitted, jacobian) = model(&p, &t);
        let residual = &y - fitted;
        let mut factor = Auto::new().factor(&LeastSquares::new(&jacobian), lambda)?;
        let (mut step, mut retries) = (factor.solve(&residual)?.into_x(), 0);
        while misfit(&(&p + &step)) > misfit(&p) {
            (lambda, retries) = (lambda * 4.0, retries + 1);
            factor = factor.with_lambda(lambda)?;
            step = factor.solve(&residual)?.into_x();
        }
        p += &step;
        println!("step {iteration:>2}: λ = {lambda:.1e} after {retries} retries, misfit {:.2e}", misfit(&p));
        if step.dot(&step) <= 1e-18 * p.dot(&p) {
            println!("found {p:.6}\ntruth {truth:.6}");
            return Ok(());
        }
        lambda /= 5.0;
    }
    Err(Error::other("no convergence in 100 steps"))
}
