//! Sharpens a 256×256 image through an FFT operator, with automatic λ:
//! `cargo run --release --example deblur_image`. The matrix would have four billion entries.

use std::error::Error;
use std::ops::ControlFlow;
use std::sync::Arc;

use indicatif::{ProgressBar, ProgressStyle};
use ndarray::{Array1, Array2, ArrayView1, ArrayViewMut1};
use ndarray_tikhonov::{Criterion, LeastSquares, LinearOperator, Lsmr, Operand, Progress, Solver};
use num_complex::Complex64;
use rand::{Rng, SeedableRng};
use rustfft::{Fft, FftPlanner};

const SIDE: usize = 256;

/// A convolution that wraps around the edges.
struct Blur {
    forward: Arc<dyn Fft<f64>>,
    inverse: Arc<dyn Fft<f64>>,
    response: Array1<Complex64>,
}

/// Along both axes. The result is transposed, which a second transform undoes.
fn transform(fft: &dyn Fft<f64>, image: Array1<Complex64>) -> Array1<Complex64> {
    let mut rows = image.to_vec();
    fft.process(&mut rows);
    let mut columns: Vec<_> = (0..SIDE * SIDE).map(|k| rows[k % SIDE * SIDE + k / SIDE]).collect();
    fft.process(&mut columns);
    columns.into()
}

impl Blur {
    fn new(spread: &Array1<f64>) -> Self {
        let mut planner = FftPlanner::new();
        let (forward, inverse) = (planner.plan_fft_forward(SIDE), planner.plan_fft_inverse(SIDE));
        let response =
            transform(&*forward, spread.mapv(Complex64::from)) / (spread.sum() * (SIDE * SIDE) as f64);
        Self { forward, inverse, response }
    }

    fn filter(&self, image: ArrayView1<f64>, response: &Array1<Complex64>) -> Array1<f64> {
        transform(&*self.inverse, transform(&*self.forward, image.mapv(Complex64::from)) * response)
            .mapv(|z| z.re)
    }
}

impl LinearOperator<f64> for Blur {
    fn shape(&self) -> (usize, usize) {
        (SIDE * SIDE, SIDE * SIDE)
    }

    fn apply(&self, x: ArrayView1<f64>, mut out: ArrayViewMut1<f64>) -> ndarray_tikhonov::Result<()> {
        out.assign(&self.filter(x, &self.response));
        Ok(())
    }

    fn apply_adjoint(&self, y: ArrayView1<f64>, mut out: ArrayViewMut1<f64>) -> ndarray_tikhonov::Result<()> {
        out.assign(&self.filter(y, &self.response.mapv(|z| z.conj())));
        Ok(())
    }
}

fn image(pixel: impl Fn(f64, f64) -> f64) -> Array1<f64> {
    Array2::from_shape_fn((SIDE, SIDE), |(i, j)| pixel(i as f64, j as f64)).into_flat()
}

/// A star of spokes, rings that crowd together, bars and dots.
fn test_chart(down: f64, across: f64) -> f64 {
    let (i, j) = (down % 128.0 - 64.0, across % 128.0 - 64.0);
    let is_bright = match (down < 128.0, across < 128.0) {
        _ if i.abs().max(j.abs()) > 54.0 => false,
        (true, true) => i.hypot(j) < 54.0 && (16.0 * i.atan2(j)).sin() > 0.0,
        (true, false) => i.hypot(j) < 54.0 && ((i * i + j * j) / 130.0).cos() > 0.0,
        (false, true) => ((j + 75.0).powi(2) / 300.0).sin() > 0.0,
        (false, false) => (i.rem_euclid(12.0) - 6.0).hypot(j.rem_euclid(12.0) - 6.0) < 3.2 + i / 40.0,
    };
    if is_bright { 0.85 } else { 0.15 }
}

fn save(name: &str, pixels: &Array1<f64>) -> Result<(), Box<dyn Error>> {
    std::fs::create_dir_all("target/pictures")?;
    let path = format!("target/pictures/{name}.png");
    let encoder = png::Encoder::new(std::fs::File::create(&path)?, SIDE as u32, SIDE as u32);
    encoder.write_header()?.write_image_data(&pixels.mapv(|value| (255.0 * value).round() as u8).to_vec())?;
    println!("wrote {path}");
    Ok(())
}

/// Fills as the estimated error falls by `digits`.
fn solver_with_bar(task: &'static str, digits: f64) -> Result<Lsmr<'static>, Box<dyn Error>> {
    let bar = ProgressBar::new(100)
        .with_style(ProgressStyle::with_template("{prefix:10} {bar:40} {msg}")?)
        .with_prefix(task);
    Ok(Lsmr::new().tolerance(10.0_f64.powf(-digits)).callback(move |progress: &Progress| {
        bar.set_position((-100.0 * progress.error_estimate().log10() / digits) as u64);
        bar.set_message(format!("step {}", progress.iteration()));
        ControlFlow::Continue(())
    }))
}

fn main() -> Result<(), Box<dyn Error>> {
    // A lens that is out of focus spreads each point over a disc.
    let offset = |k: f64| k.min(SIDE as f64 - k);
    let blur = Blur::new(&image(|i, j| f64::from(offset(i).hypot(offset(j)) <= 6.0)));
    let (truth, mut random) = (image(test_chart), rand::rngs::StdRng::seed_from_u64(1));
    let noisy = |value: f64| value + 0.002 * random.sample::<f64, _>(rand_distr::StandardNormal);
    let y = blur.filter(truth.view(), &blur.response).mapv(noisy);

    let problem = LeastSquares::new(Operand::operator(&blur));
    let lambda = solver_with_bar("choosing λ", 2.0)?.select(&problem, &y, Criterion::default())?.lambda();
    let solution = solver_with_bar("solving", 4.0)?.solve(&problem, &y, lambda)?;

    let error = |x: &Array1<f64>| 100.0 * ((x - &truth).pow2().sum() / truth.pow2().sum()).sqrt();
    println!(
        "λ = {lambda:.1e} takes the error from {:.1}% to {:.1}% in {} steps",
        error(&y),
        error(solution.x()),
        solution.iterations()
    );
    save("image-before", &y)?;
    save("image-after", solution.x())
}
