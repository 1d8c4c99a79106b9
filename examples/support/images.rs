//! What the examples with images share. An image is square, and flattened row by row.
#![allow(dead_code, reason = "each example uses a part")]

use ndarray::{Array1, Array2};
use ndarray_tikhonov::{LinearOperator, Result};
use rand::{Rng, SeedableRng};

pub fn image(side: usize, pixel: impl Fn(f64, f64) -> f64) -> Array2<f64> {
    Array2::from_shape_fn((side, side), |(i, j)| pixel(i as f64, j as f64))
}

/// A star of spokes, rings that crowd together, bars and dots, on 256×256 pixels.
pub fn test_chart(down: f64, across: f64) -> f64 {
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

/// A lens that is out of focus spreads each point over a disc.
pub fn disc(radius: usize) -> Array2<f64> {
    let disc = image(2 * radius + 1, |i, j| {
        f64::from((i - radius as f64).hypot(j - radius as f64) <= radius as f64)
    });
    &disc / disc.sum()
}

pub fn with_noise(clean: Array1<f64>, deviation: f64) -> Array1<f64> {
    let mut random = rand::rngs::StdRng::seed_from_u64(1);
    clean.mapv(|value| value + deviation * random.sample::<f64, _>(rand_distr::StandardNormal))
}

pub fn blurred(blur: &impl LinearOperator<f64>, truth: &Array1<f64>, noise: f64) -> Result<Array1<f64>> {
    let mut clean = Array1::zeros(truth.len());
    blur.apply(truth.view(), clean.view_mut())?;
    Ok(with_noise(clean, noise))
}

/// Writes `pixels` as a picture, and prints their distance from the `truth`.
pub fn save(name: &str, pixels: &Array1<f64>, truth: &Array1<f64>) -> Result<(), Box<dyn std::error::Error>> {
    std::fs::create_dir_all("target/pictures")?;
    let (path, side) = (format!("target/pictures/{name}.png"), pixels.len().isqrt() as u32);
    let encoder = png::Encoder::new(std::fs::File::create(&path)?, side, side);
    encoder.write_header()?.write_image_data(&pixels.mapv(|value| (255.0 * value).round() as u8).to_vec())?;
    println!(
        "wrote {path}, whose error is {:.1}%",
        100.0 * ((pixels - truth).pow2().sum() / truth.pow2().sum()).sqrt()
    );
    Ok(())
}
