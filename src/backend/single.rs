//! A Gram matrix and its Cholesky factor in single precision, at half the cost.

use faer::linalg::matmul::triangular::{BlockStructure, matmul};
use faer::linalg::triangular_solve::{solve_lower_triangular_in_place, solve_upper_triangular_in_place};
use faer::{Accum, Par};

use num_complex::Complex;

use super::factors::Inverse;
use super::faer::cholesky_in_place;
use super::ops::{parallelism, view, view_mut};
use crate::matrix::real_block;
use crate::prelude::*;
use crate::scalar::View;

/// Columns that are assembled together, so that a matrix and its transpose are both read in whole cache lines.
const STRIP: usize = 16;

/// The number of rows that are converted to `f32` and multiplied at a time.
pub(crate) const SINGLE_ROWS: usize = 1024;

/// Returns the lower triangle of BᵀB, column-major. It is meant for large orders, where the Gram kernel's
/// compensated sums for each thread would take several times the memory of the result.
pub(crate) fn single_gram(tall: Matrix<'_>) -> Array2<f32> {
    match tall.values() {
        View::C64(array) => return complex_gram(array, tall.is_transposed()),
        View::C32(array) => return complex_gram(array, tall.is_transposed()),
        _ => {}
    }
    let (m, n) = (tall.nrows(), tall.ncols());
    let mut gram = Array2::zeros((n, n).f());
    let mut converted = Array2::<f32>::zeros((SINGLE_ROWS.min(m), n).set_f(tall.is_column_major()));
    for rows in threads::blocks(0..m, SINGLE_ROWS) {
        let part = tall.rows(rows.clone());
        let mut block = converted.slice_mut(s![..rows.len(), ..]);
        let strips = threads::blocks(0..rows.len(), SINGLE_ROWS / 8)
            .zip(block.axis_chunks_iter_mut(Axis(0), SINGLE_ROWS / 8));
        threads::map(strips.collect(), |(rows, mut out)| {
            out.zip_mut_with(&part.rows(rows).read(&mut Vec::new()), |out, &value| *out = value as f32);
        });
        add_products(&mut gram, BlockStructure::TriangularLower, block.view(), block.view());
    }
    gram
}

/// Adds the given `part` of `left`ᵀ·`right` to `sums`.
fn add_products(
    sums: &mut Array2<f32>,
    part: BlockStructure,
    left: ArrayView2<'_, f32>,
    right: ArrayView2<'_, f32>,
) {
    let whole = BlockStructure::Rectangular;
    let par = parallelism(left.len() as f64 * right.ncols() as f64);
    matmul(view_mut(sums.view_mut()), part, Accum::Add, view(left.t()), whole, view(right), whole, 1.0, par);
}

/// Forms the Gram matrix of X + iY from M = YᵀX and S = (X + Y)ᵀ(X + Y), as `kernel/gram_pass.rs` derives.
fn complex_gram<R: Copy + Into<f64> + Sync>(
    array: ArrayView2<'_, Complex<R>>,
    is_conjugate: bool,
) -> Array2<f32> {
    let n = array.ncols();
    let sign = if is_conjugate { -1.0 } else { 1.0 };
    let shape = (SINGLE_ROWS.min(array.nrows()), n).set_f(array.stride_of(Axis(0)) == 1);
    let mut planes = [(); 3].map(|()| Array2::zeros(shape));
    let [mut mixed, mut sums] = [(); 2].map(|()| Array2::zeros((n, n).f()));
    for block in array.axis_chunks_iter(Axis(0), SINGLE_ROWS) {
        let [mut x, mut y, mut both] =
            planes.each_mut().map(|plane| plane.slice_mut(s![..block.nrows(), ..]));
        let height = block.nrows().div_ceil(threads::count(STRIP as f64 * block.len() as f64));
        let [xs, ys, boths] =
            [&mut x, &mut y, &mut both].map(|plane| plane.axis_chunks_iter_mut(Axis(0), height));
        threads::map(
            xs.zip(ys).zip(boths).zip(block.axis_chunks_iter(Axis(0), height)).collect(),
            |(((x, y), both), block)| {
                Zip::from(x).and(y).and(both).and(block).for_each(|x, y, both, z| {
                    (*x, *y) = (z.re.into() as f32, sign * z.im.into() as f32);
                    *both = *x + *y;
                });
            },
        );
        add_products(&mut mixed, BlockStructure::Rectangular, y.view(), x.view());
        add_products(&mut sums, BlockStructure::TriangularLower, both.view(), both.view());
    }
    let mut gram = Array2::zeros((2 * n, 2 * n).f());
    let strips = gram.axis_chunks_iter_mut(Axis(1), 2 * STRIP).zip(threads::blocks(0..n, STRIP)).collect();
    threads::map(strips, |(mut out, columns): (ArrayViewMut2<'_, f32>, std::ops::Range<usize>)| {
        for i in columns.start..n {
            for (k, j) in (columns.start..columns.end.min(i + 1)).enumerate() {
                let re = sums[(i, j)] - mixed[(i, j)] - mixed[(j, i)];
                let im = mixed[(j, i)] - mixed[(i, j)];
                for (down, across, value) in real_block(re, im) {
                    out[(2 * i + down, 2 * k + across)] = value;
                }
            }
        }
    });
    gram
}

/// Factors a matrix with a diagonal near 1, given by its lower triangle. Returns `None` unless it is positive
/// definite.
pub(crate) fn single_cholesky(mut matrix: Array2<f32>) -> Option<Box<dyn Inverse>> {
    cholesky_in_place(&mut matrix).ok()?;
    Some(Box::new(SingleRoot(matrix)))
}

struct SingleRoot(Array2<f32>);

impl Inverse for SingleRoot {
    fn apply(&self, vectors: &mut Array2<f64>) {
        let exponents: Vec<i32> =
            vectors.columns().into_iter().map(|v| exponent(max_abs(&v)).unwrap_or(0)).collect();
        let mut single =
            Array2::from_shape_fn(vectors.dim().f(), |(i, k)| scalbn(vectors[(i, k)], -exponents[k]) as f32);
        solve_lower_triangular_in_place(view(self.0.view()), view_mut(single.view_mut()), Par::Seq);
        solve_upper_triangular_in_place(view(self.0.t()), view_mut(single.view_mut()), Par::Seq);
        vectors
            .indexed_iter_mut()
            .for_each(|((i, k), out)| *out = scalbn(single[(i, k)].into(), exponents[k]));
    }
}
