//! Sharpens a 256×256 image with automatic λ, and fills it in from a tenth of its pixels:
//! `cargo run --release --features fft --example deblur_image`. To use a photograph of yours, add the path of a PNG file.

#[path = "support/images.rs"]
mod images;

use ndarray::Array2;
use ndarray_tikhonov::{Criterion, Deconvolution, GridSmoother};
use rand::{Rng, SeedableRng};

fn main() -> anyhow::Result<()> {
    let kernel = images::disc(6);
    let [blurred, truth] = images::blurred_and_sharp(256, &kernel)?;
    let photo: Array2<f64> = images::with_noise(blurred.clone(), 0.002).into_shape_with_order((256, 256))?;

    let sharp = Deconvolution::tuned(Criterion::default()).fit(&kernel, &photo)?;
    println!("λ = {:.1e}", sharp.lambda());
    images::save("image-before", &photo.flatten().to_owned(), &truth)?;
    images::save("image-after", &sharp.into_values().into_flat(), &truth)?;

    let mut random = rand::rngs::StdRng::seed_from_u64(1);
    let scattered = photo.mapv(|pixel| if random.random_bool(0.1) { pixel } else { f64::NAN });
    let filled = GridSmoother::tuned(Criterion::default()).order(2).fit(&scattered)?;
    images::save("image-filled", &filled.into_values().into_flat(), &blurred)
}
