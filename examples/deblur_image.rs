//! Sharpens a 256×256 image with automatic λ: `cargo run --release --features fft --example deblur_image`.
//! The matrix would have four billion entries.

#[path = "support/images.rs"]
mod images;

use ndarray_tikhonov::{Convolution, Criterion, Edges, LeastSquares};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let blur = Convolution::image(&images::disc(6), (256, 256), Edges::Periodic)?;
    let truth = images::image(256, images::test_chart).into_flat();
    let y = images::blurred(&blur, &truth, 0.002)?;

    let solution = LeastSquares::new(&blur).solve_tuned(&y, Criterion::default())?;

    println!("λ = {:.1e}", solution.lambda());
    images::save("image-before", &y, &truth)?;
    images::save("image-after", solution.x(), &truth)
}
