//! Recovers a 128×128 slice from 45 noisy projections, with automatic λ and no negative density:
//! `cargo run --release --features sparse --example tomography`. To scan a photograph of yours, add the path of a PNG file.

#[path = "support/images.rs"]
mod images;
#[path = "support/tomography.rs"]
mod scanner;

use std::ops::ControlFlow;

use ndarray_tikhonov::{Bounded, Criterion, LeastSquares, Progress};

fn main() -> anyhow::Result<()> {
    let a = scanner::projector(128, 45);
    let truth = images::photograph(128)?.map_or_else(|| scanner::phantom(128), |slice| slice.into_flat());
    let y = images::with_noise(&a * &truth, 0.3);
    let watch = |progress: &Progress| {
        eprint!("\rstep {:4}, error {:7.0e}\r", progress.iteration(), progress.error_estimate());
        ControlFlow::Continue(())
    };

    let problem = LeastSquares::new(&a);
    let free = problem.solve_tuned(&y, Criterion::default())?;
    let bounded = Bounded::nonnegative(problem)
        .tolerance(1e-3)
        .callback(&watch)
        .solve_tuned(&y, Criterion::default())?;

    images::save("slice-unbounded", free.x(), &truth)?;
    images::save("slice-non-negative", bounded.x(), &truth)
}
