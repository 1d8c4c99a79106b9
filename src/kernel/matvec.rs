//! Repeated products of a stored matrix with one vector, without allocating.

use std::borrow::Cow;
use std::ops::Range;

use ndarray::ArrayViewMut1;

use super::prefetch::prefetch;
use crate::matrix::{CACHED_ENTRIES, Csr};
use crate::numeric::threads::{ENTRY_COST, Workspaces};
use crate::prelude::*;

enum Entries<'a> {
    /// Compressed rows. No row holds a column twice.
    Sparse { starts: Cow<'a, [usize]>, indices: Cow<'a, [usize]>, values: Cow<'a, [f64]> },
    /// The matrix, and a workspace for each thread to convert a block in.
    Dense(Matrix<'a>, Vec<Workspaces<Vec<f64>>>),
}

pub(crate) struct Matvec<'a> {
    entries: Entries<'a>,
    /// Whether `entries` are those of the transpose.
    is_flipped: bool,
    /// The rows of each thread.
    runs: Vec<Range<usize>>,
    /// Each thread's part of a transposed product, and then of the product with p.
    partial: Vec<f64>,
    /// p and q, where a sparse matrix is centred by subtracting pqᵀ.
    centring: Option<(Vec<f64>, Vec<f64>)>,
}

impl<'a> Matvec<'a> {
    pub fn new(matrix: Matrix<'a>) -> Self {
        let (m, n) = (matrix.nrows(), matrix.ncols());
        if let Some(((starts, indices, values), by_rows)) = matrix.direct_lines() {
            let entries =
                Entries::Sparse { starts: starts.into(), indices: indices.into(), values: values.into() };
            return Self {
                is_flipped: !by_rows,
                centring: matrix.rounded_centring(),
                ..Self::of(entries, starts.len() - 1, if by_rows { n } else { m }, values.len())
            };
        }
        if matrix.is_sparse() {
            let entries = Csr::collect((m, n), |visit| matrix.for_each_entry(visit));
            return Self { centring: matrix.rounded_centring(), ..entries.into() };
        }
        let scratch = std::iter::repeat_with(Workspaces::default)
            .take(threads::count(ENTRY_COST * (m * n) as f64))
            .collect();
        Self::of(Entries::Dense(matrix, scratch), m, n, m * n)
    }

    fn of(entries: Entries<'a>, m: usize, n: usize, count: usize) -> Self {
        // Each thread has n sums of its own to clear and to add.
        let runs =
            threads::split(m, 2, threads::count(ENTRY_COST * count as f64).min(count / n.max(1)).max(1));
        Self { entries, is_flipped: false, partial: vec![0.0; runs.len() * (n + 1)], runs, centring: None }
    }

    /// Returns a copy of a sparse matrix that stores only the columns that are `kept`. It gives the same products on those.
    pub fn with_columns(&self, kept: &[bool]) -> Option<Self> {
        let Entries::Sparse { starts, indices, values } = &self.entries else { return None };
        let is_kept = |line: usize, index: usize| kept[if self.is_flipped { line } else { index }];
        let lines = || starts.windows(2).map(|bounds| bounds[0]..bounds[1]).enumerate();
        let count: usize =
            lines().map(|(line, stored)| indices[stored].iter().filter(|&&j| is_kept(line, j)).count()).sum();
        // Each entry is written, and the next overwrites it unless it is kept. A branch would be mispredicted.
        let mut copy = Csr {
            starts: vec![0],
            indices: vec![0; count + 1],
            values: vec![0.0; count + 1],
            columns: self.partial.len() / self.runs.len().max(1) - 1,
        };
        let mut next = 0;
        for (line, stored) in lines() {
            for (&index, &value) in indices[stored.clone()].iter().zip(&values[stored]) {
                (copy.indices[next], copy.values[next]) = (index, value);
                next += usize::from(is_kept(line, index));
            }
            copy.starts.push(next);
        }
        Some(Self { is_flipped: self.is_flipped, centring: self.centring.clone(), ..copy.into() })
    }

    pub fn is_threaded(&self) -> bool {
        self.runs.len() > 1
    }

    pub fn multiply(&mut self, is_transposed: bool, x: &[f64], out: &mut [f64]) {
        if is_transposed == self.is_flipped {
            self.times(x, out)
        } else {
            self.transposed_times(x, out)
        }
        if let Some((p, q)) = &self.centring {
            let (along, spread) = if is_transposed { (dot(p, x), q) } else { (dot(q, x), p) };
            out.iter_mut().zip(spread).for_each(|(out, factor)| *out -= along * factor);
        }
    }

    fn times(&self, x: &[f64], out: &mut [f64]) {
        threads::for_each_chunk(out, self.runs.first().map_or(1, Range::len), |k, out| {
            let run = self.runs[k].clone();
            match &self.entries {
                Entries::Sparse { starts, indices, values } => {
                    let (indices, values) = (&indices[..], &values[..]);
                    for (bounds, out) in starts[run.start..].windows(2).zip(out) {
                        *out = gather(&indices[bounds[0]..bounds[1]], &values[bounds[0]..bounds[1]], x);
                    }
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

    fn transposed_times(&mut self, y: &[f64], out: &mut [f64]) {
        threads::for_each_chunk(&mut self.partial, out.len() + 1, |k, sums| {
            let run = self.runs[k].clone();
            let y = &y[self.runs[k].clone()];
            let sums = &mut sums[..out.len()];
            sums.fill(0.0);
            match &self.entries {
                Entries::Sparse { starts, indices, values } => {
                    let (indices, values) = (&indices[..], &values[..]);
                    for (bounds, &y) in starts[run.start..].windows(2).zip(y) {
                        scatter(&indices[bounds[0]..bounds[1]], &values[bounds[0]..bounds[1]], y, sums);
                    }
                }
                Entries::Dense(matrix, scratch) => {
                    for_each_block(matrix.rows(run), &scratch[k], |rows, block| {
                        add(block.t(), &y[rows], sums)
                    });
                }
            }
        });
        self.add_partial(out);
    }

    /// With F = diag(`factors`): u ← FAx + `keep`·u, and `back` ← AᵀFu, reading each row once for both.
    /// Returns false, and does nothing, unless A is sparse by rows.
    pub fn fused_products(
        &mut self,
        x: &[f64],
        factors: &[f64],
        keep: f64,
        u: &mut [f64],
        back: &mut [f64],
    ) -> bool {
        let (Entries::Sparse { starts, indices, values }, false, Some(first), 1..) =
            (&self.entries, self.is_flipped, self.runs.first(), x.len())
        else {
            return false;
        };
        let indices = &indices[..];
        let values = &values[..];
        let n = x.len();
        let centring = self.centring.as_ref().map(|(p, q)| (&p[..], dot(q, x)));
        threads::for_each_pair(u, first.len(), &mut self.partial, n + 1, &|k, u, sums| {
            let first = self.runs[k].start;
            let mut along_p = 0.0;
            sums.fill(0.0);
            for (i, ((bounds, u), factor)) in
                (first..).zip(starts[first..].windows(2).zip(u).zip(&factors[first..]))
            {
                let (indices, values) = (&indices[bounds[0]..bounds[1]], &values[bounds[0]..bounds[1]]);
                for ahead in [256, 264] {
                    prefetch(indices.as_ptr().wrapping_add(ahead).cast());
                    prefetch(values.as_ptr().wrapping_add(ahead).cast());
                }
                let (p, along_q) = centring.map_or((0.0, 0.0), |(p, along_q)| (p[i], along_q));
                *u = (keep * *u - along_q * p * factor) + factor * gather(indices, values, x);
                scatter(indices, values, *u * factor, sums);
                along_p += *u * factor * p;
            }
            sums[n] = along_p;
        });
        self.add_partial(back);
        if let Some((_, q)) = &self.centring {
            let along: f64 = self.partial.chunks(n + 1).map(|sums| sums[n]).sum();
            back.iter_mut().zip(q).for_each(|(back, q)| *back -= along * q);
        }
        true
    }

    fn add_partial(&self, out: &mut [f64]) {
        out.fill(0.0);
        for sums in self.partial.chunks(out.len() + 1) {
            out.iter_mut().zip(sums).for_each(|(out, sum)| *out += sum);
        }
    }
}

impl From<Csr> for Matvec<'_> {
    fn from(matrix: Csr) -> Self {
        let m = matrix.rows();
        let count = matrix.values.len();
        let entries = Entries::Sparse {
            starts: matrix.starts.into(),
            indices: matrix.indices.into(),
            values: matrix.values.into(),
        };
        Self::of(entries, m, matrix.columns, count)
    }
}

#[inline(always)]
fn gather(indices: &[usize], values: &[f64], x: &[f64]) -> f64 {
    // For a short line, the second loop costs more than the independent sums save.
    if indices.len() < 32 {
        return indices.iter().zip(values).map(|(&j, value)| value * x[j]).sum();
    }
    let ((indices, other_indices), (values, other_values)) =
        (indices.as_chunks::<4>(), values.as_chunks::<4>());
    let mut sums = [0.0; 4];
    for (indices, values) in indices.iter().zip(values) {
        (0..4).for_each(|k| sums[k] += values[k] * x[indices[k]]);
    }
    other_indices.iter().zip(other_values).for_each(|(&j, value)| sums[0] += value * x[j]);
    (sums[0] + sums[1]) + (sums[2] + sums[3])
}

#[inline(always)]
fn scatter(indices: &[usize], values: &[f64], factor: f64, sums: &mut [f64]) {
    let ((indices, other_indices), (values, other_values)) =
        (indices.as_chunks::<4>(), values.as_chunks::<4>());
    // Four loads go before their stores, which the processor would otherwise wait for.
    for (indices, values) in indices.iter().zip(values) {
        let updated: [f64; 4] = std::array::from_fn(|k| sums[indices[k]] + values[k] * factor);
        indices.iter().zip(updated).for_each(|(&j, sum)| sums[j] = sum);
    }
    other_indices.iter().zip(other_values).for_each(|(&j, value)| sums[j] += value * factor);
}

fn for_each_block(
    matrix: Matrix<'_>,
    scratch: &Workspaces<Vec<f64>>,
    mut visit: impl FnMut(Range<usize>, ArrayView2<'_, f64>),
) {
    let height =
        if matrix.direct().is_some() { matrix.nrows() } else { CACHED_ENTRIES / matrix.ncols().max(1) };
    scratch.with(Vec::new, |scratch| {
        for rows in threads::blocks(0..matrix.nrows(), height.max(16).next_multiple_of(2)) {
            visit(rows.clone(), matrix.rows(rows).read(scratch));
        }
    });
}

/// `out += block · x`, along the memory order.
fn add(block: ArrayView2<'_, f64>, x: &[f64], out: &mut [f64]) {
    if block.stride_of(Axis(1)).abs() <= block.stride_of(Axis(0)).abs() {
        out.iter_mut().zip(block.rows()).for_each(|(out, row)| {
            *out +=
                row.as_slice().map_or_else(|| row.iter().zip(x).map(|(a, x)| a * x).sum(), |row| dot(row, x))
        });
    } else {
        let mut out = ArrayViewMut1::from(out);
        x.iter().zip(block.columns()).for_each(|(&x, column)| out.scaled_add(x, &column));
    }
}
