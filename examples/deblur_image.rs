//! Sharpens a 256×256 image with automatic λ: `cargo run --release --features fft --example deblur_image`.
//! The matrix would have four billion entries. To blur and restore a photograph of yours, add the path of a PNG file.

#[path = "support/images.rs"]
mod images;

use ndarray_tikhonov::{Convolution, Criterion, Edges, LeastSquares, Penalty};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let kernel = images::disc(6);
    let [blurred, truth] = images::blurred_and_sharp(256, &kernel)?;
    let y = images::with_noise(blurred, 0.002);

    // Mirrored edges are near the truth for most scenes, and the gradient penalty damps the ripples that they leave.
    let blur = Convolution::image(&kernel, (256, 256), Edges::Reflect)?;
    let problem = LeastSquares::new(&blur).penalty(Penalty::grid_difference(1, (256, 256)));
    let solution = problem.solve_tuned(&y, Criterion::default())?;

    println!("λ = {:.1e}", solution.lambda());
    images::save("image-before", &y, &truth)?;
    images::save("image-after", solution.x(), &truth)
}
