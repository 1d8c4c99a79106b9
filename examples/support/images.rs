//! What the examples with images share. An image is square, and flattened row by row.
#![allow(dead_code, reason = "each example uses a part")]

use anyhow::Context;
use ndarray::{Array1, Array2, s};
use rand::{Rng, SeedableRng};

pub fn image(side: usize, pixel: impl Fn(f64, f64) -> f64) -> Array2<f64> {
    Array2::from_shape_fn((side, side), |(i, j)| pixel(i as f64, j as f64))
}

/// The middle of the PNG file that the command line names, in shades of grey from 0 to 1.
pub fn photograph(side: usize) -> anyhow::Result<Option<Array2<f64>>> {
    let Some(path) = std::env::args().nth(1) else { return Ok(None) };
    let file = std::fs::File::open(&path).with_context(|| format!("cannot open {path}"))?;
    let mut decoder = png::Decoder::new(std::io::BufReader::new(file));
    decoder.set_transformations(png::Transformations::normalize_to_color8());
    let mut reader = decoder.read_info()?;
    let mut bytes = vec![0; reader.output_buffer_size().context("the picture is too large")?];
    let frame = reader.next_frame(&mut bytes)?;
    let [top, left] = [frame.height, frame.width].map(|length| (length as usize).checked_sub(side));
    let (top, left) = top.zip(left).context(format!("{path} needs at least {side}×{side} pixels"))?;
    let samples = frame.color_type.samples();
    // Green stands for the brightness of a colour.
    let channel = usize::from(samples >= 3);
    Ok(Some(Array2::from_shape_fn((side, side), |(i, j)| {
        f64::from(bytes[(top / 2 + i) * frame.line_size + (left / 2 + j) * samples + channel]) / 255.0
    })))
}

/// What a camera sees through a symmetric `kernel`, and what it would see if it were sharp. Light from beyond the edges
/// falls on its pixels too. The scene is the [`photograph`], or else the test chart.
pub fn blurred_and_sharp(side: usize, kernel: &Array2<f64>) -> anyhow::Result<[Array1<f64>; 2]> {
    let margin = kernel.nrows() / 2;
    let chart = || image(side + 2 * margin, |i, j| test_chart(i - margin as f64, j - margin as f64));
    let scene = photograph(side + 2 * margin)?.unwrap_or_else(chart);
    let blurred = scene.windows(kernel.dim()).into_iter().map(|window| (&window * kernel).sum()).collect();
    Ok([blurred, scene.slice(s![margin..margin + side, margin..margin + side]).flatten().to_owned()])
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

/// Writes `pixels` as a picture, and prints their distance from the `truth`.
pub fn save(name: &str, pixels: &Array1<f64>, truth: &Array1<f64>) -> anyhow::Result<()> {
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
