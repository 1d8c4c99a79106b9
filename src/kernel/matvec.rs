//! A stored matrix times one vector, again and again, without allocating.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use ndarray::{ArrayView2, ArrayViewMut1, Axis, aview1};

use super::{Csr, RealMatrix, threads};

/// What an entry costs when it comes from memory, in multiply-adds of a matrix product.
const ENTRY_COST: f64 = 16.0;

enum Entries<'a> {
    Sparse(Csr),
    /// With room for each thread to convert a block.
    Dense(RealMatrix<'a>, Vec<Mutex<Vec<f64>>>),
}

pub(crate) struct Matvec<'a> {
    entries: Entries<'a>,
    /// The rows of each thread.
    runs: Vec<Range<usize>>,
    /// Each thread's part of a transposed product.
    partial: Vec<f64>,
}

impl<'a> Matvec<'a> {
    pub(crate) fn new(matrix: RealMatrix<'a>) -> Self {
        let (m, n) = (matrix.nrows(), matrix.ncols());
        if matrix.is_sparse() {
            return Csr::collect((m, n), |visit| matrix.for_each_entry(visit)).into();
        }
        let runs = runs((m, n), m * n);
        let scratch = runs.iter().map(|_| Mutex::default()).collect();
        Self { entries: Entries::Dense(matrix, scratch), partial: vec![0.0; runs.len() * n], runs }
    }

    pub(crate) fn is_threaded(&self) -> bool {
        self.runs.len() > 1
    }

    pub(crate) fn times(&self, x: &[f64], out: &mut [f64]) {
        threads::for_each_chunk(out, self.runs.first().map_or(1, Range::len), |k, out| {
            let run = self.runs[k].clone();
            match &self.entries {
                Entries::Sparse(matrix) => {
                    run.zip(out)
                        .for_each(|(i, out)| *out = matrix.row(i).map(|(j, value)| value * x[j]).sum());
                }
                Entries::Dense(matrix, scratch) => {
                    out.fill(0.0);
                    for_each_block(matrix.rows(run), &scratch[k], |rows, block| {
                        add(block, x, &mut out[rows])
                    });
                }
            }
        });
    }

    pub(crate) fn transposed_times(&mut self, y: &[f64], out: &mut [f64]) {
        threads::for_each_chunk(&mut self.partial, out.len().max(1), |k, sums| {
            let (run, y) = (self.runs[k].clone(), &y[self.runs[k].clone()]);
            sums.fill(0.0);
            match &self.entries {
                Entries::Sparse(matrix) => {
                    run.zip(y).for_each(|(i, y)| matrix.row(i).for_each(|(j, value)| sums[j] += value * y));
                }
                Entries::Dense(matrix, scratch) => {
                    for_each_block(matrix.rows(run), &scratch[k], |rows, block| {
                        add(block.t(), &y[rows], sums)
                    });
                }
            }
        });
        out.fill(0.0);
        for sums in self.partial.chunks(out.len().max(1)) {
            out.iter_mut().zip(sums).for_each(|(out, sum)| *out += sum);
        }
    }
}

impl From<Csr> for Matvec<'_> {
    fn from(matrix: Csr) -> Self {
        let runs = runs((matrix.rows(), matrix.columns), matrix.values.len());
        Self { partial: vec![0.0; runs.len() * matrix.columns], entries: Entries::Sparse(matrix), runs }
    }
}

fn runs((m, n): (usize, usize), entries: usize) -> Vec<Range<usize>> {
    // Each thread has n sums of its own to clear and to add.
    threads::split(m, 2, threads::count(ENTRY_COST * entries as f64).min(entries / n.max(1)).max(1))
}

fn for_each_block(
    matrix: RealMatrix<'_>,
    scratch: &Mutex<Vec<f64>>,
    mut visit: impl FnMut(Range<usize>, ArrayView2<'_, f64>),
) {
    let scratch = &mut scratch.lock().unwrap_or_else(PoisonError::into_inner);
    let height = if matrix.direct().is_some() { matrix.nrows() } else { 32_768 / matrix.ncols().max(1) };
    for rows in threads::blocks(0..matrix.nrows(), height.max(16).next_multiple_of(2)) {
        visit(rows.clone(), matrix.rows(rows).read(scratch));
    }
}

/// `out += block · x`, along the memory order.
fn add(block: ArrayView2<'_, f64>, x: &[f64], out: &mut [f64]) {
    if block.stride_of(Axis(1)).abs() <= block.stride_of(Axis(0)).abs() {
        out.iter_mut().zip(block.rows()).for_each(|(out, row)| *out += row.dot(&aview1(x)));
    } else {
        let mut out = ArrayViewMut1::from(out);
        x.iter().zip(block.columns()).for_each(|(&x, column)| out.scaled_add(x, &column));
    }
}
