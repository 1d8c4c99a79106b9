//! A periodic convolution. The Fourier transform diagonalises it (Hansen, Nagy and O'Leary 2006, §4.2). With ĥ the
//! transform of the kernel, σ = |ĥ| and U = V·ĥ/|ĥ|.
//!
//! The coefficients of a real grid are √2 times the real and imaginary parts of half of its transform. A self-conjugate
//! column gives Re − Im instead, as in the Hartley transform. So there is one real coefficient for each point.

use std::f64::consts::{PI, SQRT_2};
use std::sync::OnceLock;

use num_complex::Complex64;

use super::margins::Margins;
use super::padding::Padding;
use super::slices::Slicing;
use crate::backend::GridFft;
use crate::matrix::{GridBasis, GridShape, MarginInverse, Modes, SingularSide};
use crate::prelude::*;

/// The relative error of a product. A transform has an error of about 0.6·√log₂N·u in norm (Gentleman and Sande 1966),
/// which is under 4u at any supported size. A product takes three transforms, whose errors are independent.
pub(super) const TRANSFORM_ERROR: f64 = 8.0 * ROUNDOFF;

/// A kernel with its shape. It is stored row by row, and a complex entry is two numbers.
pub(super) type Taps<'k> = (&'k [f64], GridShape);

#[derive(Clone)]
pub(super) struct Circulant {
    pub fft: GridFft,
    pub padding: Padding,
    /// ĥ, with a row for each column of the transform.
    response: Array2<Complex64>,
    /// The number of real numbers in the kernel.
    taps: usize,
    values: OnceLock<Vec<f64>>,
}

/// The scratch arrays of a product.
pub(super) struct Workspace {
    spectrum: Array2<Complex64>,
    grid: Vec<f64>,
}

/// Returns the transform of a kernel whose centre is moved to the origin, with a row for each column of the transform.
pub(super) fn response_of(fft: &GridFft, (kernel, shape): Taps<'_>) -> Array2<Complex64> {
    let parts = fft.parts;
    let mut grid = vec![0.0; fft.points() * parts];
    let mut spectrum = fft.spectrum();
    let wrapped = |axis: usize, index: usize| (index + fft.grid[axis] - shape[axis] / 2) % fft.grid[axis];
    for ((i, j, k), entry) in ndarray::indices(shape).into_iter().zip(kernel.chunks(parts)) {
        let point = (wrapped(0, i) * fft.grid[1] + wrapped(1, j)) * fft.grid[2] + wrapped(2, k);
        grid[point * parts..][..parts].copy_from_slice(entry);
    }
    fft.forward_rows(&grid, &mut spectrum);
    // Enforce conjugate symmetry, which keeps U real. Where ĥ is only rounding error, its phases would otherwise
    // violate it.
    fft.columns(&mut spectrum, [true, false], |j, column| {
        for i in 0..if fft.is_self_conjugate(j) { column.len() } else { 0 } {
            let opposite = fft.opposite_row(i);
            let mean = (column[i] + column[opposite].conj()) / 2.0;
            (column[i], column[opposite]) = (mean, mean.conj());
        }
    });
    spectrum.t().as_standard_layout().into_owned()
}

/// Returns the eigenvalues 4·sin²(πk/`period`) of the first-difference penalty, for each k below `count`.
pub(super) fn difference_symbols(count: usize, period: usize) -> Vec<f64> {
    (0..count).map(|k| (2.0 * (PI * k.min(period - k) as f64 / period as f64).sin()).powi(2)).collect()
}

/// Returns |z| without `hypot`, which is slow. The modes are used only where the squares are in range.
fn magnitude(z: Complex64) -> f64 {
    z.norm_sqr().sqrt()
}

impl Circulant {
    pub fn new(fft: GridFft, padding: Padding, kernel: Taps<'_>) -> Self {
        Self {
            response: response_of(&fft, kernel),
            taps: kernel.0.len(),
            values: OnceLock::new(),
            fft,
            padding,
        }
    }

    fn is_padded(&self) -> bool {
        self.padding.image != self.fft.grid
    }

    pub fn workspace(&self) -> Workspace {
        let size = if self.is_padded() { self.padding.sizes().1 } else { 0 };
        Workspace { spectrum: self.fft.spectrum(), grid: vec![0.0; size] }
    }

    pub fn slicing(&self) -> Slicing {
        Slicing::new(self.taps, self.padding.sizes().0)
    }

    fn forward_rows(&self, image: &[f64], is_mirrored: bool, work: &mut Workspace) {
        if self.is_padded() {
            self.padding.embed(image, &mut work.grid);
            if is_mirrored {
                self.padding.mirror(&mut work.grid);
            }
        }
        self.fft.forward_rows(if self.is_padded() { &work.grid } else { image }, &mut work.spectrum);
    }

    fn inverse_rows(&self, work: &mut Workspace, is_folded: bool, image: &mut [f64]) {
        if !self.is_padded() {
            return self.fft.inverse_rows(&mut work.spectrum, image);
        }
        self.fft.inverse_rows(&mut work.spectrum, &mut work.grid);
        if is_folded {
            self.padding.fold(&mut work.grid);
        }
        self.padding.crop(&work.grid, image);
    }

    /// Multiplies each entry of the transform by a function of its ĥ. `wanted` says whether the columns are transformed
    /// forward before that, and backward after it.
    fn filter(
        &self,
        work: &mut Workspace,
        wanted: [bool; 2],
        factor: impl Fn(Complex64) -> Complex64 + Sync,
    ) {
        let response = self.response.as_slice().expect("it is row-major");
        let height = self.fft.shape.0;
        self.fft.columns(&mut work.spectrum, wanted, |j, column| {
            column.iter_mut().zip(&response[j * height..]).for_each(|(entry, &gain)| *entry *= factor(gain));
        });
    }

    /// Applies the convolution or its adjoint to an image.
    pub fn multiply(&self, is_adjoint: bool, x: &[f64], out: &mut [f64], work: &mut Workspace) {
        let scale = (self.fft.points() as f64).recip();
        let signed = if is_adjoint { -scale } else { scale };
        self.forward_rows(x, !is_adjoint, work);
        self.filter(work, [true; 2], |gain| Complex64::new(gain.re * scale, gain.im * signed));
        self.inverse_rows(work, is_adjoint, out);
    }

    /// Computes (a·AᵀA + b·I)·x with one pair of transforms. The grid must have no padding.
    pub fn multiply_twice(&self, factors: [f64; 2], x: &[f64], out: &mut [f64], work: &mut Workspace) {
        let [a, b] = factors.map(|factor| factor / self.fft.points() as f64);
        self.forward_rows(x, false, work);
        self.filter(work, [true; 2], |gain| (a * gain.norm_sqr() + b).into());
        self.inverse_rows(work, false, out);
    }

    /// Returns one number for each coefficient, given the row and the column of its entry in the transform.
    fn for_each_mode(&self, value: impl Fn(usize, usize) -> f64) -> Vec<f64> {
        let (rows, columns) = self.fft.shape;
        let parts = self.fft.parts;
        let mut values = Vec::with_capacity(rows * columns * parts);
        (0..rows).for_each(|i| values.extend((0..columns * parts).map(|k| value(i, (k + 2 - parts) / 2))));
        values
    }

    /// Returns the index within its row of the first coefficient of column `j` of the transform.
    fn place(&self, j: usize) -> usize {
        (2 * j + self.fft.parts).saturating_sub(2)
    }

    /// Returns the function of ĥ by which the transform is multiplied to give the coefficients in the vectors of
    /// `side`.
    fn rotation(&self, side: SingularSide) -> impl Fn(Complex64) -> Complex64 + Sync {
        let scale = (self.fft.points() as f64).sqrt().recip();
        move |gain| match magnitude(gain) {
            size if side == SingularSide::Left && size > MULTIPLIABLE.recip() => gain.conj() * (scale / size),
            _ => scale.into(),
        }
    }
}

impl Modes for Circulant {
    fn values(&self) -> &[f64] {
        threads::cached::<Vec<f64>>(&self.values, || {
            let sizes = self.response.mapv(magnitude);
            self.for_each_mode(|i, j| sizes[(j, i)])
        })
    }

    fn is_exact(&self) -> bool {
        !self.is_padded()
    }

    fn roundoff(&self, words: usize) -> f64 {
        TRANSFORM_ERROR * self.slicing().gain(words)
    }

    fn analyse(&self, side: SingularSide, vector: &[f64]) -> Vec<f64> {
        let mut work = self.workspace();
        let mut coefficients = vec![0.0; self.padding.sizes().1];
        self.forward_rows(vector, false, &mut work);
        self.filter(&mut work, [true, false], self.rotation(side));
        let weight = if self.fft.parts == 1 { SQRT_2 } else { 1.0 };
        let last = work.spectrum.ncols() - 1;
        for (out, row) in coefficients.chunks_mut(self.fft.shape.1 * self.fft.parts).zip(work.spectrum.rows())
        {
            for (j, z) in row.iter().enumerate() {
                match (j == 0 || j == last) && self.fft.is_self_conjugate(j) {
                    true => out[self.place(j)] = z.re - z.im,
                    false => out[self.place(j)..][..2].copy_from_slice(&[weight * z.re, weight * z.im]),
                }
            }
        }
        coefficients
    }

    fn synthesise(&self, side: SingularSide, coefficients: &[f64]) -> Vec<f64> {
        let mut work = self.workspace();
        let mut image = vec![0.0; self.padding.sizes().0];
        let weight = if self.fft.parts == 1 { SQRT_2.recip() } else { 1.0 };
        let last = work.spectrum.ncols() - 1;
        let width = self.fft.shape.1 * self.fft.parts;
        for (i, row) in work.spectrum.rows_mut().into_iter().enumerate() {
            let [own, mirrored] = [i, self.fft.opposite_row(i)].map(|i| &coefficients[i * width..][..width]);
            for (j, z) in row.into_iter().enumerate() {
                let k = self.place(j);
                *z = match (j == 0 || j == last) && self.fft.is_self_conjugate(j) {
                    true => Complex64::new(mirrored[k] + own[k], mirrored[k] - own[k]) / 2.0,
                    false => Complex64::new(own[k], own[k + 1]) * weight,
                };
            }
        }
        let rotation = self.rotation(side);
        self.filter(&mut work, [false, true], |gain| rotation(gain).conj());
        self.inverse_rows(&mut work, false, &mut image);
        image
    }

    fn leverages(&self, shares: &[f64]) -> Vec<f64> {
        vec![aview1(shares).sum() / shares.len() as f64; shares.len()]
    }

    fn transform(&self) -> Option<GridBasis> {
        Some(GridBasis { is_cosine: false, image: self.padding.image, grid: self.fft.grid })
    }

    fn differences(&self, symbol: &dyn Fn([f64; 3]) -> f64) -> Option<Vec<f64>> {
        let [deep, down, across] = self.fft.grid.map(|length| difference_symbols(length, length));
        let planes: Vec<_> =
            deep.iter().flat_map(|&deep| down.iter().map(move |&down| (deep, down))).collect();
        Some(self.for_each_mode(|i, j| symbol([planes[i].0, planes[i].1, across[j]])))
    }

    fn margin_inverse(&self, shares: &[f64], widths: GridShape) -> Option<Box<MarginInverse>> {
        (self.is_exact() && self.fft.parts == 1).then_some(())?;
        let mut point = vec![0.0; shares.len()];
        point[0] = 1.0;
        let mut coefficients = self.analyse(SingularSide::Right, &point);
        coefficients.iter_mut().zip(shares).for_each(|(coefficient, share)| *coefficient *= share);
        let margins =
            Margins::new(self.fft.grid, &self.synthesise(SingularSide::Right, &coefficients), widths);
        Some(Box::new(move |vector| margins.solve(vector)))
    }
}
