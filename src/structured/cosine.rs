//! The cosine transform diagonalises a convolution with mirrored edges, if the kernel is symmetric along each axis
//! (Ng, Chan and Tang 1999). The eigenvalues are ĥ at the frequencies πk/n.
//!
//! For another kernel, a cosine is two plane waves, and σ² is taken as the mean of their |ĥ|².

use super::circulant::{Circulant, TRANSFORM_ERROR, Taps, difference_symbol, response_of};
use super::slices::Slicing;
use crate::backend::{GridDct, GridFft};
use crate::matrix::{GridBasis, Modes, SingularSide};
use crate::prelude::*;

/// An asymmetry of this share of the kernel's norm is rounding, and refinement removes its effect.
const ROUNDED_SYMMETRY: f64 = 8.0 * ROUNDOFF;

#[derive(Clone)]
pub(super) struct Cosines {
    dct: GridDct,
    values: Vec<f64>,
    /// A bound on ‖A − UΣVᵀ‖/‖A‖ that is due to the kernel's asymmetry, if that is only rounding.
    asymmetry: Option<f64>,
    taps: usize,
}

impl Cosines {
    /// For a real `kernel`.
    pub fn new(circulant: &Circulant, kernel: Taps<'_>) -> Self {
        let (image @ (rows, columns), (entries, (height, width))) = (circulant.padding.image, kernel);
        let at = |i: usize, j: usize| if i < height && j < width { entries[i * width + j] } else { 0.0 };
        let gap = |(i, j): (usize, usize)| {
            (at(i, j) - at(height / 2 * 2 - i, j)).abs() + (at(i, j) - at(i, width / 2 * 2 - j)).abs()
        };
        let gaps: f64 = ndarray::indices((height, width)).into_iter().map(gap).sum();
        let is_symmetric = gaps <= ROUNDED_SYMMETRY * aview1(entries).abs().sum();
        let response = response_of(&GridFft::new((2 * rows, 2 * columns), 1), kernel);
        let value = |(i, j): (usize, usize)| match is_symmetric {
            true => response[(j, i)].re,
            false => ((response[(j, i)].norm_sqr() + response[(j, (2 * rows - i) % (2 * rows))].norm_sqr())
                / 2.0)
                .sqrt(),
        };
        let values: Vec<f64> = ndarray::indices(image).into_iter().map(value).collect();
        let asymmetry = is_symmetric.then(|| relative_error(gaps, max_abs(&aview1(&values))));
        Self { dct: GridDct::new(image), values, asymmetry, taps: entries.len() }
    }
}

/// Along one axis, the square of mode k is (1 + cos(2πk(i + ½)/n))/n, or 1/n at k = 0. That cosine is mode 2k, or
/// minus mode 2n − 2k. So these are the coefficients of Σ sₖ·(mode k)², for the `shares` s in each column.
fn squared_modes(shares: ArrayView2<'_, f64>) -> Array2<f64> {
    let (n, mut coefficients) = (shares.nrows(), Array2::zeros(shares.dim()));
    let (constant, wave) = ((n as f64).sqrt().recip(), (2.0 * n as f64).sqrt().recip());
    for (k, shares) in shares.rows().into_iter().enumerate() {
        coefficients.row_mut(0).scaled_add(constant, &shares);
        if k > 0 && 2 * k != n {
            let (mode, sign) = if 2 * k < n { (2 * k, 1.0) } else { (2 * (n - k), -1.0) };
            coefficients.row_mut(mode).scaled_add(sign * wave, &shares);
        }
    }
    coefficients
}

impl Modes for Cosines {
    fn values(&self) -> &[f64] {
        &self.values
    }

    fn is_exact(&self) -> bool {
        self.asymmetry.is_some()
    }

    fn roundoff(&self, words: usize) -> f64 {
        let of_kernel = if words == 1 { self.asymmetry.unwrap_or(1.0) } else { 0.0 };
        TRANSFORM_ERROR * Slicing::new(self.taps, self.values.len()).gain(words) + of_kernel
    }

    fn analyse(&self, _: SingularSide, vector: &[f64]) -> Vec<f64> {
        self.dct.transform(false, vector)
    }

    fn synthesise(&self, _: SingularSide, coefficients: &[f64]) -> Vec<f64> {
        self.dct.transform(true, coefficients)
    }

    fn leverages(&self, shares: &[f64]) -> Vec<f64> {
        let shares = ArrayView2::from_shape(self.dct.shape, shares).expect("there is one for each mode");
        let coefficients = squared_modes(squared_modes(shares.t()).t());
        self.dct.transform(true, coefficients.as_slice().expect("it is row-major"))
    }

    fn transform(&self) -> Option<GridBasis> {
        Some(GridBasis { is_cosine: true, image: self.dct.shape, grid: self.dct.shape })
    }

    fn differences(&self, order: usize) -> Option<Vec<f64>> {
        let along = |n: usize| (0..n).map(move |k| difference_symbol(k as f64 / (2 * n) as f64, order));
        let across: Vec<f64> = along(self.dct.shape.1).collect();
        Some(
            along(self.dct.shape.0).flat_map(|down| across.iter().map(move |across| down + across)).collect(),
        )
    }
}
