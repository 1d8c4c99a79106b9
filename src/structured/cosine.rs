//! The cosine transform diagonalises a convolution with mirrored edges, if the kernel is symmetric along each axis
//! (Ng, Chan and Tang 1999). The eigenvalues are ĥ at the frequencies πk/n.
//!
//! For an unsymmetric kernel the transform only approximates the SVD. Each cosine is a sum of plane waves, and σ² is
//! taken as the mean of their |ĥ|².

use super::circulant::{Circulant, TRANSFORM_ERROR, Taps, difference_symbols, response_of};
use super::slices::Slicing;
use crate::backend::{GridDct, GridFft};
use crate::matrix::{GridBasis, Modes, SingularSide};
use crate::prelude::*;

/// An asymmetry of up to this share of the kernel's norm counts as rounding error, and refinement removes its effect.
const ROUNDED_SYMMETRY: f64 = 8.0 * ROUNDOFF;

#[derive(Clone)]
pub(super) struct Cosines {
    dct: GridDct,
    values: Vec<f64>,
    /// A bound on the part of ‖A − UΣVᵀ‖/‖A‖ that is due to the kernel's asymmetry, or `None` if the kernel is not
    /// symmetric.
    asymmetry: Option<f64>,
    taps: usize,
}

impl Cosines {
    /// `kernel` must be real.
    pub fn new(circulant: &Circulant, kernel: Taps<'_>) -> Self {
        let image = circulant.padding.image;
        let (entries, shape) = kernel;
        let taps = ndarray::ArrayView3::from_shape(shape, entries).expect("it has that size");
        let gap = |((i, j, k), entry): ((usize, usize, usize), &f64)| {
            let mirrored = |axis: usize| {
                let mut index = [i, j, k];
                index[axis] = shape[axis] / 2 * 2 - index[axis];
                taps.get(index).unwrap_or(&0.0)
            };
            (0..3).map(|axis| (entry - mirrored(axis)).abs()).sum::<f64>()
        };
        let gaps: f64 = taps.indexed_iter().map(gap).sum();
        let is_symmetric = gaps <= ROUNDED_SYMMETRY * aview1(entries).abs().sum();
        // Along an axis on which the kernel has one entry, ĥ is constant.
        let periods = [0, 1, 2].map(|axis| if shape[axis] > 1 { 2 * image[axis] } else { 1 });
        let response = response_of(&GridFft::new(periods, 1), kernel);
        let at = |i: usize, j: usize, k: usize| {
            let within = |index: usize, axis: usize| if index < periods[axis] { index } else { 0 };
            response[(within(k, 2), within(i, 0) * periods[1] + within(j, 1))]
        };
        let value = |(i, j, k): (usize, usize, usize)| {
            if is_symmetric {
                return at(i, j, k).re;
            }
            let (back, up) = (2 * image[0] - i, 2 * image[1] - j);
            let waves = [at(i, j, k), at(i, up, k), at(back, j, k), at(back, up, k)];
            (waves.iter().map(|wave| wave.norm_sqr()).sum::<f64>() / 4.0).sqrt()
        };
        let values: Vec<f64> = ndarray::indices(image).into_iter().map(value).collect();
        let asymmetry = is_symmetric.then(|| relative_error(gaps, max_abs(&aview1(&values))));
        Self { dct: GridDct::new(image), values, asymmetry, taps: entries.len() }
    }
}

/// Returns the cosine coefficients of Σ sₖ·(mode k)² along one axis, for the `shares` s in each column.
///
/// The square of mode k is (1 + cos(2πk(i + ½)/n))/n, or 1/n at k = 0. That cosine is a multiple of mode 2k, or of
/// minus mode 2n − 2k.
fn squared_modes(shares: ArrayView2<'_, f64>) -> Array2<f64> {
    let n = shares.nrows();
    let mut coefficients = Array2::zeros(shares.dim());
    let constant = (n as f64).sqrt().recip();
    let wave = (2.0 * n as f64).sqrt().recip();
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
        // Each pass takes the first axis, and moves it to the end.
        let along_first = |shares: Array1<f64>, length: usize| {
            let lines = shares.to_shape((length, shares.len() / length)).expect("there is one for each mode");
            squared_modes(lines.view()).t().flatten().into_owned()
        };
        let coefficients = self
            .dct
            .shape
            .into_iter()
            .filter(|&length| length > 1)
            .fold(aview1(shares).to_owned(), along_first);
        self.dct.transform(true, coefficients.as_slice().expect("it is row-major"))
    }

    fn transform(&self) -> Option<GridBasis> {
        Some(GridBasis { is_cosine: true, image: self.dct.shape, grid: self.dct.shape })
    }

    fn differences(&self, symbol: &dyn Fn([f64; 3]) -> f64) -> Option<Vec<f64>> {
        let [deep, down, across] = self.dct.shape.map(|length| difference_symbols(length, 2 * length));
        let mut values = Vec::with_capacity(self.values.len());
        for (i, j) in ndarray::indices((deep.len(), down.len())) {
            values.extend(across.iter().map(|&across| symbol([deep[i], down[j], across])));
        }
        Some(values)
    }
}
