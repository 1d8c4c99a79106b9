//! Fourier and cosine transforms of a grid that is stored row by row. The rows are transformed first, and
//! then the columns. A volume is stored as the rows of all its layers, so each column then holds a plane.

use std::sync::Arc;

use ndarray::ArrayViewMut1;
use num_complex::Complex64;
use num_traits::Zero;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rustdct::{DctPlanner, TransformType2And3};
use rustfft::{Fft, FftPlanner};

use crate::matrix::GridShape;
use crate::prelude::*;

/// The cost of transforming one point along one axis, in multiply-adds of a matrix product.
const POINT_COST: f64 = 64.0;
/// Columns that are copied together, so that whole cache lines are read.
const STRIP: usize = 8;
/// Padding between those copies, which would evict each other from the cache if they were a power of two
/// apart.
const STAGGER: usize = 4;
const SIZED: &str = "the buffers have the lengths of the plan";

#[derive(Clone)]
enum RowFft {
    Real(Arc<dyn RealToComplex<f64>>, Arc<dyn ComplexToReal<f64>>),
    Complex([Arc<dyn Fft<f64>>; 2]),
}

/// The discrete Fourier transform of a grid. Neither it nor its inverse is normalised. For a real grid only
/// the columns up to the Nyquist frequency are kept.
#[derive(Clone)]
pub(crate) struct GridFft {
    pub grid: GridShape,
    /// The rows of all layers, and the columns.
    pub shape: (usize, usize),
    /// Real numbers at each point.
    pub parts: usize,
    across: RowFft,
    down: [Arc<dyn Fft<f64>>; 2],
    deep: [Arc<dyn Fft<f64>>; 2],
}

impl GridFft {
    pub fn new(grid: GridShape, parts: usize) -> Self {
        let shape = (grid[0] * grid[1], grid[2]);
        let (mut planner, mut real) = (FftPlanner::new(), RealFftPlanner::new());
        let mut both = |length| [planner.plan_fft_forward(length), planner.plan_fft_inverse(length)];
        let across = match parts {
            1 => RowFft::Real(real.plan_fft_forward(shape.1), real.plan_fft_inverse(shape.1)),
            _ => RowFft::Complex(both(shape.1)),
        };
        Self { grid, shape, parts, across, down: both(grid[1]), deep: both(grid[0]) }
    }

    /// Returns the row of a spectrum whose frequencies are the negatives of those of `row`.
    pub fn opposite_row(&self, row: usize) -> usize {
        let [layers, rows, _] = self.grid;
        (layers - row / rows) % layers * rows + (rows - row % rows) % rows
    }

    pub fn points(&self) -> usize {
        self.shape.0 * self.shape.1
    }

    /// Returns zeros in the shape of a spectrum.
    pub fn spectrum(&self) -> Array2<Complex64> {
        Array2::zeros((self.shape.0, if self.parts == 1 { self.shape.1 / 2 + 1 } else { self.shape.1 }))
    }

    /// Returns whether this column of a spectrum is Hermitian: its entry −i is the conjugate of its entry i.
    pub fn is_self_conjugate(&self, column: usize) -> bool {
        self.parts == 1 && (2 * column).is_multiple_of(self.shape.1)
    }

    pub fn forward_rows(&self, grid: &[f64], spectrum: &mut Array2<Complex64>) {
        let height = self.rows_per_thread();
        let width = self.shape.1 * self.parts;
        let parts = grid.chunks(height * width).zip(spectrum.axis_chunks_iter_mut(Axis(0), height)).collect();
        threads::map(parts, |(grid, mut spectrum): (&[f64], ArrayViewMut2<'_, Complex64>)| {
            let rows = grid.chunks(width).zip(spectrum.rows_mut().into_iter().map(contiguous));
            match &self.across {
                RowFft::Real(fft, _) => {
                    let (mut copy, mut scratch) = (fft.make_input_vec(), fft.make_scratch_vec());
                    for (row, out) in rows {
                        copy.copy_from_slice(row);
                        fft.process_with_scratch(&mut copy, out, &mut scratch).expect(SIZED);
                    }
                }
                RowFft::Complex([fft, _]) => {
                    let mut scratch = vec![Complex64::ZERO; fft.get_inplace_scratch_len()];
                    for (row, out) in rows {
                        out.iter_mut()
                            .zip(row.chunks(2))
                            .for_each(|(out, z)| *out = Complex64::new(z[0], z[1]));
                        fft.process_with_scratch(out, &mut scratch);
                    }
                }
            }
        });
    }

    /// Transforms each row back into `grid`, and overwrites `spectrum`.
    pub fn inverse_rows(&self, spectrum: &mut Array2<Complex64>, grid: &mut [f64]) {
        let height = self.rows_per_thread();
        let width = self.shape.1 * self.parts;
        let parts =
            grid.chunks_mut(height * width).zip(spectrum.axis_chunks_iter_mut(Axis(0), height)).collect();
        threads::map(parts, |(grid, mut spectrum): (&mut [f64], ArrayViewMut2<'_, Complex64>)| {
            let rows = spectrum.rows_mut().into_iter().map(contiguous).zip(grid.chunks_mut(width));
            match &self.across {
                RowFft::Real(_, fft) => {
                    let mut scratch = fft.make_scratch_vec();
                    for (row, out) in rows {
                        // These entries are real in exact arithmetic, and the library returns an error if
                        // they are not.
                        for j in [0, row.len() - 1].into_iter().filter(|&j| self.is_self_conjugate(j)) {
                            row[j].im = 0.0;
                        }
                        fft.process_with_scratch(row, out, &mut scratch).expect(SIZED);
                    }
                }
                RowFft::Complex([_, fft]) => {
                    let mut scratch = vec![Complex64::ZERO; fft.get_inplace_scratch_len()];
                    for (row, out) in rows {
                        fft.process_with_scratch(row, &mut scratch);
                        out.chunks_mut(2).zip(&*row).for_each(|(out, z)| out.copy_from_slice(&[z.re, z.im]));
                    }
                }
            }
        });
    }

    /// Applies the forward transform, `change` and the inverse transform to each column while it is in the
    /// cache. `change` receives the column's index. `wanted` says whether each of the two transforms is
    /// applied.
    pub fn columns(
        &self,
        spectrum: &mut Array2<Complex64>,
        wanted: [bool; 2],
        change: impl Fn(usize, &mut [Complex64]) + Sync,
    ) {
        let [layers, rows, _] = self.grid;
        let plane = if layers > 1 { self.shape.0 } else { 0 };
        let scratch_len =
            self.down.iter().chain(&self.deep).map(|fft| fft.get_inplace_scratch_len()).fold(0, usize::max);
        let transform = |way: usize, column: &mut [Complex64], scratch: &mut [Complex64]| {
            let (transposed, scratch) = scratch.split_at_mut(plane);
            self.down[way].process_with_scratch(column, scratch);
            if layers > 1 {
                let mut column = ArrayViewMut2::from_shape((layers, rows), column).expect(SIZED);
                ArrayViewMut2::from_shape((layers, rows).f(), &mut *transposed).expect(SIZED).assign(&column);
                self.deep[way].process_with_scratch(transposed, scratch);
                column.assign(&ArrayView2::from_shape((layers, rows).f(), transposed).expect(SIZED));
            }
        };
        for_each_column(spectrum.view_mut(), plane + scratch_len, &|j, column, scratch| {
            if wanted[0] {
                transform(0, column, scratch);
            }
            change(j, column);
            if wanted[1] {
                transform(1, column, scratch);
            }
        });
    }

    fn rows_per_thread(&self) -> usize {
        self.shape.0.div_ceil(threads::count(POINT_COST * self.points() as f64))
    }
}

/// The orthonormal cosine transform of type II. Along an axis of n points, mode k is cos(πk(i + ½)/n).
#[derive(Clone)]
pub(crate) struct GridDct {
    pub shape: GridShape,
    plans: [Arc<dyn TransformType2And3<f64>>; 3],
}

impl GridDct {
    pub fn new(shape: GridShape) -> Self {
        let mut planner = DctPlanner::new();
        Self { shape, plans: shape.map(|length| planner.plan_dct2(length)) }
    }

    pub fn transform(&self, is_inverse: bool, grid: &[f64]) -> Vec<f64> {
        let mut grid = grid.to_vec();
        for (axis, plan) in self.plans.iter().enumerate().filter(|(_, plan)| plan.len() > 1) {
            let length = plan.len();
            let stride = self.shape[axis + 1..].iter().product::<usize>();
            let scale = (2.0 / length as f64).sqrt();
            let job = |_, line: &mut [f64], scratch: &mut [f64]| {
                // The library's inverse halves the first coefficient.
                if is_inverse {
                    line[0] *= std::f64::consts::SQRT_2;
                    plan.process_dct3_with_scratch(line, scratch);
                } else {
                    plan.process_dct2_with_scratch(line, scratch);
                    line[0] *= std::f64::consts::FRAC_1_SQRT_2;
                }
                line.iter_mut().for_each(|value| *value *= scale);
            };
            if stride == 1 {
                let lines = ArrayViewMut2::from_shape((length, grid.len() / length).f(), &mut grid);
                for_each_column(lines.expect(SIZED), plan.get_scratch_len(), &job);
                continue;
            }
            threads::map(grid.chunks_mut(length * stride).collect(), |block| {
                let lines = ArrayViewMut2::from_shape((length, stride), block);
                for_each_column(lines.expect(SIZED), plan.get_scratch_len(), &job);
            });
        }
        grid
    }
}

fn contiguous<T>(line: ArrayViewMut1<'_, T>) -> &mut [T] {
    line.into_slice().expect("the array was made in this order")
}

type ColumnJob<'j, T> = &'j (dyn Fn(usize, &mut [T], &mut [T]) + Sync);

/// Calls `job` with the index of each column, its entries in a contiguous slice, and a workspace of
/// `scratch_len` numbers.
fn for_each_column<T: Copy + Zero + Send + Sync>(
    mut array: ArrayViewMut2<'_, T>,
    scratch_len: usize,
    job: ColumnJob<'_, T>,
) {
    let (height, width) = array.dim();
    let step = width.div_ceil(threads::count(POINT_COST * array.len() as f64));
    let parts = array.axis_chunks_iter_mut(Axis(1), step).enumerate().collect();
    threads::map(parts, |(k, mut part): (usize, ArrayViewMut2<'_, T>)| {
        let mut scratch = vec![T::zero(); scratch_len];
        if height == 1 || part.stride_of(Axis(0)) == 1 {
            let columns = (k * step..).zip(part.columns_mut());
            return columns.for_each(|(j, column)| job(j, contiguous(column), &mut scratch));
        }
        let distance = height + STAGGER;
        let mut copies = vec![T::zero(); STRIP.min(width) * distance];
        let count = part.ncols();
        let mut rows: Vec<&mut [T]> = part.rows_mut().into_iter().map(contiguous).collect();
        for strip in threads::blocks(0..count, STRIP) {
            for (i, row) in rows.iter().enumerate() {
                exchange(&mut copies[i..], distance, strip.len(), |j, copy| *copy = row[strip.start + j]);
            }
            for (j, copy) in strip.clone().zip(copies.chunks_mut(distance)) {
                job(k * step + j, &mut copy[..height], &mut scratch);
            }
            for (i, row) in rows.iter_mut().enumerate() {
                exchange(&mut copies[i..], distance, strip.len(), |j, copy| row[strip.start + j] = *copy);
            }
        }
    });
}

/// Visits `count` entries that are a `distance` apart. The loop over a whole strip is unrolled.
#[inline(always)]
fn exchange<T>(copies: &mut [T], distance: usize, count: usize, mut visit: impl FnMut(usize, &mut T)) {
    match count {
        STRIP => (0..STRIP).for_each(|j| visit(j, &mut copies[j * distance])),
        _ => (0..count).for_each(|j| visit(j, &mut copies[j * distance])),
    }
}
