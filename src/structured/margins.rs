//! A positive definite circulant matrix S, restricted to the margins of its grid: the last few slices along each axis.
//!
//! Each margin is periodic along the other axes, so the Fourier transform along those splits its block of S into a
//! small Toeplitz matrix for each frequency. The margins overlap only in the corners, so the sum of the inverses of
//! their blocks approximates the inverse on their union (additive Schwarz).

use ndarray::{ArrayView3, ArrayViewMut3, Slice};
use num_complex::Complex64;

use crate::backend::GridFft;
use crate::matrix::GridShape;
use crate::prelude::*;

/// This share of the diagonal of S is added to each Toeplitz matrix, so that rounding errors cannot make it indefinite.
const DIAGONAL_SHIFT: f64 = 1e-13;

struct Margin {
    axis: Axis,
    /// The transform of one slice.
    fft: GridFft,
    /// For each frequency, a row that holds the first column of its Toeplitz matrix.
    toeplitz: Array2<Complex64>,
}

pub(super) struct Margins {
    shape: GridShape,
    margins: Vec<Margin>,
}

/// Returns the transform of each of the `slices` as a column.
fn transforms(fft: &GridFft, slices: ArrayView3<'_, f64>, axis: Axis) -> Array2<Complex64> {
    let mut spectrum = fft.spectrum();
    let mut all = Array2::zeros((spectrum.len(), slices.len_of(axis)));
    for (slice, mut column) in slices.axis_iter(axis).zip(all.columns_mut()) {
        fft.forward_rows(&slice.iter().copied().collect::<Vec<_>>(), &mut spectrum);
        fft.columns(&mut spectrum, [true, false], |_, _| ());
        column.assign(&spectrum.flatten());
    }
    all
}

impl Margins {
    /// Prepares the margins of the given `widths`, from the `first_column` of S.
    pub fn new(shape: GridShape, first_column: &[f64], widths: GridShape) -> Self {
        let kernel = ArrayView3::from_shape(shape, first_column).expect("it has that size");
        let margin = |axis: usize| {
            let (rows, columns) = kernel.index_axis(Axis(axis), 0).dim();
            let fft = GridFft::new([1, rows, columns], 1);
            let mut toeplitz =
                transforms(&fft, kernel.slice_axis(Axis(axis), Slice::from(..widths[axis])), Axis(axis));
            toeplitz.column_mut(0).mapv_inplace(|entry| entry + DIAGONAL_SHIFT * first_column[0]);
            Margin { axis: Axis(axis), fft, toeplitz }
        };
        Self { shape, margins: (0..3).filter(|&axis| widths[axis] > 0).map(margin).collect() }
    }

    pub fn solve(&self, vector: &[f64]) -> Vec<f64> {
        let grid = ArrayView3::from_shape(self.shape, vector).expect("it has that size");
        let mut sum = vec![0.0; vector.len()];
        let mut out = ArrayViewMut3::from_shape(self.shape, &mut sum).expect("it has that size");
        for Margin { axis, fft, toeplitz } in &self.margins {
            let last = Slice::from(-(toeplitz.ncols() as isize)..);
            let mut sides = transforms(fft, grid.slice_axis(*axis, last), *axis);
            let height = sides.nrows().div_ceil(threads::count(16.0 * (sides.len() * sides.ncols()) as f64));
            let blocks =
                sides.axis_chunks_iter_mut(Axis(0), height).zip(toeplitz.axis_chunks_iter(Axis(0), height));
            threads::map(blocks.collect(), |(mut sides, matrices)| {
                for (side, matrix) in sides.rows_mut().into_iter().zip(matrices.rows()) {
                    levinson(
                        matrix.to_slice().expect("it is row-major"),
                        side.into_slice().expect("it is row-major"),
                    );
                }
            });
            let mut spectrum = fft.spectrum();
            let mut values = vec![0.0; fft.points()];
            for (mut slice, solved) in
                out.slice_axis_mut(*axis, last).axis_iter_mut(*axis).zip(sides.columns())
            {
                spectrum
                    .iter_mut()
                    .zip(solved)
                    .for_each(|(entry, value)| *entry = value / fft.points() as f64);
                fft.columns(&mut spectrum, [false, true], |_, _| ());
                fft.inverse_rows(&mut spectrum, &mut values);
                slice.iter_mut().zip(&values).for_each(|(sum, value)| *sum += value);
            }
        }
        sum
    }
}

/// Overwrites `side` with T⁻¹ times it, for the Hermitian Toeplitz matrix T with this first `column` (Levinson 1947).
fn levinson(column: &[Complex64], side: &mut [Complex64]) {
    // The leading block of T maps `predictor` to `pivot` times the first unit vector.
    let mut predictor = vec![Complex64::ONE];
    let mut pivot = column[0].re;
    side[0] /= pivot;
    for k in 1..side.len() {
        let along_row = |vector: &[Complex64]| {
            vector.iter().zip(column[1..=k].iter().rev()).map(|(v, t)| v * t).sum::<Complex64>()
        };
        let reflection = -along_row(&predictor) / pivot;
        predictor.push(Complex64::ZERO);
        for j in 0..=k / 2 {
            let (front, back) = (predictor[j], predictor[k - j]);
            (predictor[j], predictor[k - j]) =
                (front + reflection * back.conj(), back + reflection * front.conj());
        }
        pivot *= (1.0 - reflection.norm_sqr()).max(f64::EPSILON);
        let step = (side[k] - along_row(&side[..k])) / pivot;
        side[k] = Complex64::ZERO;
        side.iter_mut().zip(predictor.iter().rev()).for_each(|(x, entry)| *x += step * entry.conj());
    }
}
