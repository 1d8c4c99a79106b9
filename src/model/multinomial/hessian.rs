//! The Hessian of the cost, and its preconditioner.
//!
//! Row i adds wᵢ·bᵢbᵢᵀ ⊗ (diag pᵢ − pᵢpᵢᵀ). The preconditioner keeps each class's own block, or for large data the
//! diagonal of that. An equal shift of all classes changes no probability, so every vector is constrained to sum to
//! 0 over the classes.

use std::ops::Range;

use super::columns::{Columns, StoredColumns};
use super::loss::Labelled;
use super::penalty::{BLOCK, ClassPenalty};
use crate::backend::{Backend, add_product, inverse_upper, upper_times_transposed};
use crate::kernel::{StackedRows, add_row_products};
use crate::krylov::{Survey, Weakest};
use crate::matrix::Csr;
use crate::prelude::*;
use crate::system::System;

/// The blocks come from a sample of about this many rows for each column, which gives their eigenvalues to within a
/// third.
const SAMPLED_ROWS: usize = 40;
/// A sample can miss a rare column, so this multiple of the Gram matrix of all rows is added.
const WHOLE_SHARE: f64 = 0.02;
/// The multiple that is added without sampling. It keeps a block definite where probabilities underflow.
const LEAST_SHARE: f64 = 1e-9;
/// A pivot whose square is below this fraction of its diagonal entry shows a dependent column.
const DEPENDENT: f64 = 1e-13;

/// The part of the preconditioner that does not change between steps.
pub(super) enum Squares {
    /// BᵀWB.
    Gram(Array2<f64>),
    /// The squared entries, by columns.
    Entries(Csr),
    Dense,
}

fn gram(rows: ArrayView2<'_, f64>, weights: &Array1<f64>) -> Array2<f64> {
    let roots = |rows: Range<usize>| weights.slice(s![rows]).sqrt().to_vec();
    StackedRows { matrix: Matrix::dense(rows), column_scale: None, targets: None, row_scale: Some(&roots) }
        .gram_without_tiny()
        .matrix
}

/// Returns the Cholesky factor of `block` + λM. A column of zeros gets the pivot 1, and its unknown stays 0.
fn factor(mut block: Array2<f64>, penalty: &ClassPenalty<'_>) -> Option<Array2<f64>> {
    let mut own = Array2::zeros((penalty.columns, penalty.columns));
    penalty.whole.add_to(&mut own);
    block.slice_mut(s![..penalty.columns, ..penalty.columns]).scaled_add(1.0, &own);
    block.diag_mut().mapv_inplace(|entry| if entry == 0.0 { 1.0 } else { entry });
    let diagonal = block.diag().to_owned();
    let triangle = max_abs(&block).is_finite().then(|| Backend::Faer.cholesky(block).ok())??;
    triangle
        .diag()
        .iter()
        .zip(&diagonal)
        .all(|(pivot, entry)| pivot * pivot > DEPENDENT * entry)
        .then_some(triangle)
}

impl Squares {
    pub fn new(columns: &Columns, weights: &Array1<f64>) -> Self {
        match &columns.stored {
            StoredColumns::Dense(rows) if columns.is_factored => Self::Gram(gram(rows.view(), weights)),
            StoredColumns::Dense(_) => Self::Dense,
            StoredColumns::Sparse { transposed, .. } => Self::Entries(Csr {
                values: transposed.values.iter().map(|value| value * value).collect(),
                ..transposed.clone()
            }),
        }
    }

    /// Returns whether there is a Gram matrix, and it shows dependent columns that the penalty does not determine.
    pub fn is_singular(&self, penalty: &ClassPenalty<'_>) -> bool {
        matches!(self, Self::Gram(gram) if factor(gram.clone(), penalty).is_none())
    }
}

enum BlockInverse {
    /// The inverse of the block of each class.
    Blocks(Vec<Array2<f64>>),
    /// The reciprocals, with a column for each class.
    Diagonal(Array2<f64>),
}

pub(super) struct ClassHessian<'h> {
    data: &'h Labelled<'h>,
    penalty: &'h ClassPenalty<'h>,
    probabilities: &'h Array2<f64>,
    inverse: BlockInverse,
}

impl<'h> ClassHessian<'h> {
    pub fn new(
        data: &'h Labelled<'h>,
        squares: &Squares,
        penalty: &'h ClassPenalty<'h>,
        probabilities: &'h Array2<f64>,
    ) -> Self {
        let Labelled { columns, weights, .. } = data;
        let (m, width) = columns.dim;
        let count = probabilities.ncols();
        let curvature = |i: usize, k: usize| {
            weights[i] * probabilities[(i, k)] * (1.0 - probabilities[(i, k)]).max(f64::EPSILON)
        };
        let jacobi = |mut sums: Array2<f64>| {
            Zip::from(sums.rows_mut()).and(&penalty.diagonal).for_each(|mut row, own| {
                row.mapv_inplace(|sum| if (sum + own).is_normal() { (sum + own).recip() } else { 1.0 })
            });
            BlockInverse::Diagonal(sums)
        };
        let inverse = match (squares, &columns.stored) {
            (Squares::Gram(whole), StoredColumns::Dense(rows)) => {
                // An odd stride is less likely to follow a pattern in the rows.
                let stride = (m / (SAMPLED_ROWS * width.max(1))) | 1;
                let sample = rows.slice(s![..;stride, ..]);
                let total = weights.slice(s![..;stride]).sum();
                let block = |k: usize| {
                    let curvatures =
                        Array1::from_shape_fn(sample.nrows(), |i| curvature(i * stride, k) * stride as f64);
                    let mean = if total > 0.0 { curvatures.sum() / stride as f64 / total } else { 1.0 };
                    let own = gram(sample, &curvatures);
                    let share = if stride > 1 { WHOLE_SHARE } else { LEAST_SHARE };
                    let triangle = factor(own + whole * (share * mean), penalty)
                        .or_else(|| factor(whole.clone(), penalty));
                    upper_times_transposed(
                        inverse_upper(triangle.expect("the Gram matrix was checked").view()).view(),
                    )
                };
                BlockInverse::Blocks(threads::map((0..count).collect(), block))
            }
            (Squares::Entries(squares), _) => {
                let curvatures = Array2::from_shape_fn((m, count), |(i, k)| curvature(i, k));
                let mut sums = Array2::zeros((width, count));
                threads::for_each_chunk(
                    sums.as_slice_mut().expect("it is row-major"),
                    BLOCK * count,
                    |k, out| {
                        add_row_products(
                            squares,
                            k * BLOCK..k * BLOCK + out.len() / count,
                            curvatures.as_slice().expect("it is row-major"),
                            out,
                        );
                    },
                );
                jacobi(sums)
            }
            (_, StoredColumns::Dense(rows)) => {
                let mut sums = Array2::zeros((width, count));
                for block in threads::blocks(0..m, columns.height()) {
                    let curvatures =
                        Array2::from_shape_fn((block.len(), count), |(i, k)| curvature(block.start + i, k));
                    add_product(sums.view_mut(), rows.slice(s![block, ..]).pow2().t(), curvatures.view());
                }
                jacobi(sums)
            }
            _ => unreachable!("sparse columns have their squares"),
        };
        Self { data, penalty, probabilities, inverse }
    }

    /// Estimates the norm of the inverse, with the preconditioner and without, in at most `limit` products. Returns
    /// `None` if the Hessian is singular to working precision on the vectors that sum to 0 over the classes.
    pub fn inverse_norms(&mut self, limit: usize) -> Result<Option<(f64, f64)>> {
        let mut start = random_columns(self.probabilities.ncols(), self.data.columns.dim.1);
        start -= &start.mean_axis(Axis(0)).expect("there are classes");
        // The unknown of a column of zeros stays 0.
        let mut image = vec![0.0; start.len()];
        self.times(start.as_slice_memory_order().expect("it is contiguous"), &mut image)?;
        let start: Vec<f64> = start
            .t()
            .iter()
            .zip(image)
            .map(|(&entry, image)| if image == 0.0 { 0.0 } else { entry })
            .collect();
        if max_abs(&aview1(&start)) == 0.0 {
            return Ok(Some((0.0, 0.0)));
        }
        let survey = Survey::new(self, &start, f64::EPSILON, limit)?;
        let preconditioner_norm = match &self.inverse {
            BlockInverse::Blocks(blocks) => {
                blocks.iter().map(|block| max_abs(&block.diag())).fold(0.0, f64::max)
            }
            BlockInverse::Diagonal(factors) => max_abs(factors),
        };
        let norms = (survey.inverse_trace, survey.inverse_trace * preconditioner_norm);
        Ok(matches!(survey.weakest, Weakest::Positive).then_some(norms))
    }
}

impl System for ClassHessian<'_> {
    fn times(&mut self, v: &[f64], out: &mut [f64]) -> Result<()> {
        let Labelled { columns, classes, weights, .. } = self.data;
        let dim = (columns.dim.1, self.probabilities.ncols());
        let v = ArrayView2::from_shape(dim, v).expect("it has that size");
        let mut out = ArrayViewMut2::from_shape(dim, out).expect("it has that size");
        self.penalty.times(v, out.view_mut());
        let multiply = columns.multiplier(v);
        let probabilities = self.probabilities.as_slice().expect("it is row-major");
        columns.add_transposed(out, &|rows, mut block| {
            multiply(rows.clone(), block.view_mut());
            for (i, moves) in rows.zip(block.as_slice_mut().expect("it is row-major").chunks_exact_mut(dim.1))
            {
                // Differences from the row's own class avoid cancellation where its probability is near 1.
                let own = moves[classes[i]];
                let weight = weights[i];
                let own_probabilities = &probabilities[i * dim.1..][..dim.1];
                let mean: f64 = moves.iter().zip(own_probabilities).map(|(step, p)| p * (step - own)).sum();
                moves
                    .iter_mut()
                    .zip(own_probabilities)
                    .for_each(|(step, p)| *step = weight * p * ((*step - own) - mean));
            }
        });
        Ok(())
    }

    fn precondition_definite(&mut self, r: &[f64], out: &mut [f64]) -> Result<f64> {
        let classes = self.probabilities.ncols();
        let centre = |row: &mut [f64]| {
            let mean = row.iter().sum::<f64>() / classes as f64;
            row.iter_mut().for_each(|entry| *entry -= mean);
        };
        match &self.inverse {
            BlockInverse::Blocks(blocks) => {
                out.copy_from_slice(r);
                out.chunks_exact_mut(classes).for_each(centre);
                for (k, block) in blocks.iter().enumerate() {
                    let own: Vec<f64> = out.iter().skip(k).step_by(classes).copied().collect();
                    out.iter_mut().skip(k).step_by(classes).zip(block.columns()).for_each(|(out, column)| {
                        *out = dot(column.to_slice().expect("it is column-major"), &own)
                    });
                }
                out.chunks_exact_mut(classes).for_each(centre);
            }
            BlockInverse::Diagonal(factors) => threads::for_each_chunk(out, BLOCK * classes, |k, out| {
                let [r, factors] = [r, factors.as_slice().expect("it is row-major")]
                    .map(|all| all[k * BLOCK * classes..].chunks_exact(classes));
                for ((out, r), factors) in out.chunks_exact_mut(classes).zip(r).zip(factors) {
                    // This solves the diagonal system subject to a sum of 0.
                    let sums = r
                        .iter()
                        .zip(factors)
                        .fold((0.0, 0.0), |sums, (r, factor)| (sums.0 + r * factor, sums.1 + factor));
                    let mean = sums.0 / sums.1;
                    out.iter_mut()
                        .zip(r)
                        .zip(factors)
                        .for_each(|((out, r), factor)| *out = (r - mean) * factor);
                }
            }),
        }
        Ok(dot(r, out).max(0.0).sqrt())
    }
}
