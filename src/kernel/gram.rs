//! BᵀWB and BᵀWY in one pass over the rows, with no copy of B.

use std::ops::Range;

use pulp::Arch;

use super::gram_pass::{GramPass, PartialGram};
use super::simd::Level;
use super::stacked::{Products, StackedRows};
use super::tiling::Layout;
use crate::matrix::{for_each_lower, real_block};
use crate::prelude::*;

/// The sums of all threads together take at most this many numbers, unless one thread alone needs more.
const MAX_SUMS: usize = 1 << 28;

/// The most runs of rows for each thread. With several, a thread that starts late or shares its core takes fewer.
const MAX_RUNS: usize = 6;
/// Each run has its own sums, so a thread gets several runs only while their sums total at most this many numbers.
const MAX_RUN_SUMS: usize = 1 << 16;
/// A run needs this many rows to repay the addition of its sums to the others.
const LEAST_RUN: usize = 2_048;

pub(crate) struct Gram {
    /// BᵀWB, both triangles.
    pub matrix: Array2<f64>,
    /// BᵀWY.
    pub rhs: Array2<f64>,
    /// The sums of the columns. It is empty except for [`Products::AllAndSums`].
    pub(super) column_sums: Vec<TripleDouble>,
}

impl StackedRows<'_> {
    pub fn gram(&self) -> Gram {
        self.multiply(Arch::new(), Products::All)
    }

    /// As [`gram`](Self::gram), but entries below 10⁻¹⁴⁰ may count as zero. The caller must rescale each
    /// column whose diagonal entry is below 10⁻²⁰⁰.
    pub fn gram_without_tiny(&self) -> Gram {
        self.multiply(Arch::new(), Products::AllButTiny)
    }

    /// As [`gram`](Self::gram), in single precision. The products of the entries must fit an `f32`.
    pub fn single_gram(&self) -> Gram {
        self.multiply(Arch::new(), Products::AllInSingle)
    }

    /// Returns BᵀWY alone.
    pub fn rhs(&self) -> Array2<f64> {
        self.multiply(Arch::new(), Products::Rhs).rhs
    }

    pub fn multiply(&self, level: impl Level, part: Products) -> Gram {
        let (m, n, k) = (self.matrix.nrows(), self.matrix.ncols(), self.target_count());
        let order = if part == Products::Rhs { 0 } else { n };

        let is_in_pairs = |scale: &[f64]| scale.chunks(2).all(|pair| pair[0] == pair[1]);
        let parts =
            1 + usize::from(self.matrix.is_dense_complex() && self.column_scale.is_none_or(is_in_pairs));
        let entries = n * (order / 2 + k + 4);
        let work = (m / parts) as f64 * entries as f64;
        let threads = threads::count(work).min(MAX_SUMS / (2 * entries).max(1)).max(1);
        let rows = if n == 0 { 0 } else { m / parts };
        let layout = Layout::new(self, part, parts == 2);
        let runs_each = if threads > 1 { (MAX_RUN_SUMS / entries.max(1)).min(MAX_RUNS) } else { 0 };
        let runs = shrinking_runs(rows, layout.depth, threads, runs_each);
        let shares = threads::map(runs, |rows| match part {
            Products::AllInSingle => level.run(GramPass::<f32>::new(self, layout, rows)),
            _ => level.run(GramPass::<f64>::new(self, layout, rows)),
        });
        let column_sum =
            |j: usize| shares.iter().fold(TripleDouble::default(), |sum, share| sum + share.column_sums[j]);
        let mut gram = Gram {
            matrix: Array2::zeros((order, order).f()),
            rhs: Array2::zeros((n, k).f()),
            column_sums: (0..shares.first().map_or(0, |share| share.column_sums.len()))
                .map(column_sum)
                .collect(),
        };
        if parts == 2 {
            gram.add_complex(&shares);
            return gram;
        }
        for_each_sum(&shares, |row, column, value| match row.checked_sub(n) {
            Some(target) if target < k && column < n => gram.rhs[(column, target)] = value,
            None if column <= row && row < order => {
                (gram.matrix[(row, column)], gram.matrix[(column, row)]) = (value, value)
            }
            _ => {}
        });
        gram
    }
}

/// Cuts `0..len` into up to `rounds` runs for each thread, which start on multiples of `unit`. Each round takes half of what
/// is left, so the last runs are short although there are few (factoring: Hummel, Schonberg and Flynn 1992).
fn shrinking_runs(len: usize, unit: usize, threads: usize, rounds: usize) -> Vec<Range<usize>> {
    let mut runs = Vec::new();
    let mut start = 0;
    for round in 1.. {
        let is_last = round >= rounds || len - start < 2 * threads * LEAST_RUN;
        let taken = if is_last { len - start } else { ((len - start) / 2).next_multiple_of(unit) };
        runs.extend(
            threads::split(taken, unit, threads).iter().map(|run| start + run.start..start + run.end),
        );
        if is_last {
            break;
        }
        start += taken;
    }
    runs
}

impl Gram {
    /// Assembles the complex Gram matrix from the real products M and S that `gram_pass.rs` forms.
    fn add_complex(&mut self, shares: &[PartialGram]) {
        let Some(PartialGram { layout, width, .. }) = shares.first() else { return };
        let order = self.matrix.nrows() / 2;
        let n = layout.columns;
        let end = layout.end();
        let plane = layout.plane(*width);
        // Adds `re` + i·`im` to the product of columns i and j, for j ≤ i, with the conjugate on column j.
        let mut add = |i: usize, j: usize, re: f64, im: f64| {
            let entry = match i {
                _ if i < order => {
                    &mut self.matrix.column_mut(2 * i).into_slice().expect("it is column-major")[2 * j..]
                }
                _ if j < n && (n..end).contains(&i) => {
                    &mut self.rhs.column_mut(i - n).into_slice().expect("it is column-major")[2 * j..]
                }
                _ => return,
            };
            (entry[0], entry[1]) = (entry[0] + re, entry[1] + im);
        };
        for_each_sum(shares, |row, column, value| match row.checked_sub(2 * plane) {
            Some(i) if column <= row => add(i, column - 2 * plane, value, 0.0),
            Some(_) => {}
            None => match (row - plane, column) {
                (i, j) if i == j => add(i, j, -2.0 * value, 0.0),
                (i, j) if i > j => add(i, j, -value, value),
                (i, j) => add(j, i, -value, -value),
            },
        });
        for_each_lower(order, |i, j| {
            for (down, across, value) in
                real_block(self.matrix[(2 * j, 2 * i)], self.matrix[(2 * j + 1, 2 * i)])
            {
                let (row, column) = (2 * j + down, 2 * i + across);
                (self.matrix[(row, column)], self.matrix[(column, row)]) = (value, value);
            }
        });
    }
}

/// Visits the row, the column and the compensated sum over all `shares`, for each entry of each tile.
fn for_each_sum(shares: &[PartialGram], mut visit: impl FnMut(usize, usize, f64)) {
    let Some((first, others)) = shares.split_first() else { return };
    let size = first.height * first.width;
    let (mut sums, mut lost) = (vec![0.0; size], vec![0.0; size]);
    for (index, tile) in first.tiles.iter().enumerate() {
        sums.copy_from_slice(&first.values[index * size..][..size]);
        lost.fill(0.0);
        for share in others {
            for ((sum, lost), &term) in sums.iter_mut().zip(&mut lost).zip(&share.values[index * size..]) {
                let (next, error) = two_sum(*sum, term);
                (*sum, *lost) = (next, *lost + error);
            }
        }
        for i in 0..first.height.min(tile.rows) {
            for (at, column) in (i * first.width..).zip(tile.column..tile.column + tile.columns) {
                visit(tile.row + i, column, sums[at] + lost[at]);
            }
        }
    }
}
