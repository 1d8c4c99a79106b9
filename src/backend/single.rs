//! A Gram matrix and its Cholesky factor in single precision, at half the cost.

use faer::linalg::cholesky::llt::factor as llt;
use faer::linalg::matmul::triangular::{BlockStructure, matmul};
use faer::linalg::triangular_solve::{solve_lower_triangular_in_place, solve_upper_triangular_in_place};
use faer::{Accum, Par};

use super::factors::MatrixFactor;
use super::faer::with_stack;
use super::ops::{parallelism, view, view_mut};
use crate::prelude::*;

/// Rows that are converted, and added, at a time.
pub(crate) const SINGLE_ROWS: usize = 1024;

/// The lower triangle of BᵀB, column-major.
pub(crate) fn single_gram(tall: Matrix<'_>) -> Array2<f32> {
    let (m, n) = (tall.nrows(), tall.ncols());
    let mut gram = Array2::zeros((n, n).f());
    let mut room = Array2::<f32>::zeros((SINGLE_ROWS.min(m), n).set_f(tall.is_column_major()));
    for rows in threads::blocks(0..m, SINGLE_ROWS) {
        let (part, mut block) = (tall.rows(rows.clone()), room.slice_mut(s![..rows.len(), ..]));
        let strips = threads::blocks(0..rows.len(), SINGLE_ROWS / 8)
            .zip(block.axis_chunks_iter_mut(Axis(0), SINGLE_ROWS / 8));
        threads::map(strips.collect(), |(rows, mut out)| {
            out.zip_mut_with(&part.rows(rows).read(&mut Vec::new()), |out, &value| *out = value as f32);
        });
        let (block, whole, par) =
            (view(block.view()), BlockStructure::Rectangular, parallelism((rows.len() * n * n) as f64));
        matmul(
            view_mut(gram.view_mut()),
            BlockStructure::TriangularLower,
            Accum::Add,
            block.transpose(),
            whole,
            block,
            whole,
            1.0,
            par,
        );
    }
    gram
}

/// From the lower triangle of a matrix with a diagonal near 1. `None` unless that is positive definite.
pub(crate) fn single_cholesky(mut matrix: Array2<f32>) -> Option<Box<dyn MatrixFactor>> {
    let par = parallelism((matrix.nrows() as f64).powi(3) / 3.0);
    let scratch = llt::cholesky_in_place_scratch::<f32>(matrix.nrows(), par, Default::default());
    with_stack(scratch, |stack| {
        llt::cholesky_in_place(
            view_mut(matrix.view_mut()),
            Default::default(),
            par,
            stack,
            Default::default(),
        )
    })
    .ok()?;
    Some(Box::new(SingleRoot(matrix)))
}

struct SingleRoot(Array2<f32>);

impl MatrixFactor for SingleRoot {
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
