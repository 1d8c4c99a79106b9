//! Parallel-beam tomography of a square image, which an example and the tests share.

use std::f64::consts::{PI, SQRT_2};

use ndarray::Array1;
use sprs::{CsMat, TriMat};

/// Each pixel is shared between the two rays nearest to its centre. The rays are one pixel apart.
pub fn projector(side: usize, angles: usize) -> CsMat<f64> {
    let rays = (side as f64 * SQRT_2) as usize + 3;
    let (mut entries, centre) = (TriMat::new((angles * rays, side * side)), (side - 1) as f64 / 2.0);
    for angle in 0..angles {
        let (sine, cosine) = (PI * angle as f64 / angles as f64).sin_cos();
        for pixel in 0..side * side {
            let (row, column) = ((pixel / side) as f64 - centre, (pixel % side) as f64 - centre);
            let place = column * cosine + row * sine + (rays - 1) as f64 / 2.0;
            entries.add_triplet(angle * rays + place as usize, pixel, 1.0 - place.fract());
            entries.add_triplet(angle * rays + place as usize + 1, pixel, place.fract());
        }
    }
    entries.to_csr()
}

/// A bright rim around a few faint ellipses.
pub fn phantom(side: usize) -> Array1<f64> {
    // The value, the half axes and the centre.
    let ellipses = [
        [1.0, 0.7, 0.9, 0.0, 0.0],
        [-0.7, 0.62, 0.82, 0.0, 0.0],
        [-0.2, 0.12, 0.3, 0.25, 0.0],
        [-0.2, 0.16, 0.4, -0.25, 0.0],
        [0.3, 0.2, 0.2, 0.0, 0.5],
    ];
    Array1::from_shape_fn(side * side, |pixel| {
        let [s, t] = [pixel % side, pixel / side].map(|k| (2 * k + 1) as f64 / side as f64 - 1.0);
        ellipses
            .iter()
            .map(|[value, a, b, x, y]| value * f64::from(((s - x) / a).hypot((t - y) / b) < 1.0))
            .sum()
    })
}
