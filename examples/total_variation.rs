//! Keeps edges sharp and ignores dead pixels: `cargo run --release --features fft,sparse --example total_variation`.
//! To try it on a photograph of yours, add the path of a PNG file.
//!
//! Total variation and Huber's loss are not quadratic, but each is a quadratic whose weights follow the last answer.
//! |t| ≤ t²/2|t₀| + |t₀|/2, with equality at t₀, so each solve lowers Σ huber(Ax − y) + λ·Σ|Dx|.

#[path = "support/images.rs"]
mod images;

use ndarray::Array1;
use ndarray_tikhonov::sprs::{CsMat, TriMat};
use ndarray_tikhonov::{Convolution, Criterion, Edges, LeastSquares, LinearOperator, Lsmr, Penalty, Solver};

const SIDE: usize = 128;
/// The residual from which the loss is linear, and the step below which the penalty is quadratic.
const OUTLIER: f64 = 0.02;
const FLAT: f64 = 0.01;

/// The differences of neighbours, each over the root of its size in `x`.
fn weighted_differences(x: &Array1<f64>) -> CsMat<f64> {
    let mut l = TriMat::new((2 * x.len(), x.len()));
    let across = (0..x.len()).filter(|k| k % SIDE + 1 < SIDE).map(|k| (k, k + 1));
    for (row, (k, next)) in across.chain((SIDE..x.len()).map(|k| (k - SIDE, k))).enumerate() {
        let weight = (x[next] - x[k]).hypot(FLAT).sqrt().recip();
        l.add_triplet(row, k, -weight);
        l.add_triplet(row, next, weight);
    }
    l.to_csr()
}

fn main() -> anyhow::Result<()> {
    let kernel = images::disc(3);
    let blur = Convolution::image(&kernel, (SIDE, SIDE), Edges::Reflect)?;
    let [blurred, truth] = images::blurred_and_sharp(SIDE, &kernel)?;
    let mut y = images::with_noise(blurred, 0.01);
    y.iter_mut().step_by(97).for_each(|pixel| *pixel = 0.0);

    let smooth = LeastSquares::new(&blur).penalty(Penalty::grid_difference(1, (SIDE, SIDE)));
    let mut x = smooth.solve_tuned(&y, Criterion::default())?.into_x();
    images::save("tikhonov", &x, &truth)?;

    for _ in 0..12 {
        let mut fitted = Array1::zeros(x.len());
        blur.apply(x.view(), fitted.view_mut())?;
        let weights = (fitted - &y).mapv(|residual| (OUTLIER / residual.abs()).min(1.0));
        let l = weighted_differences(&x);
        let problem = LeastSquares::new(&blur).weights(&weights).penalty(Penalty::norm_of(&l));
        let next = Lsmr::new().tolerance(1e-2).warm_start(&x).solve(&problem, &y, 5e-4)?;
        x = next.into_x();
    }
    images::save("total-variation", &x, &truth)
}
