//! The norms of the columns of a matrix whose row i is multiplied by `roots[i]`. They come from plain sums of
//! squares, unless those overflow, underflow or cancel; slower methods that scale the entries are used then.

use std::ops::Range;

use ndarray::{Array1, Axis};

use super::view::{CACHED_ENTRIES, Matrix, Storage};
use crate::numeric::{MULTIPLIABLE, TripleDouble, dot, log_hypot, log_norm, threads};
use crate::scalar::View;

/// A sum of squares in this range has lost nothing that matters to underflow.
const SAFE_SQUARES: Range<f64> = 1e-200..1e200;
/// The sum of squares due to a mean may be this many times that about the mean, which loses under two digits.
const MAX_MEAN_RATIO: f64 = 16.0;

/// Returns the factors of a range of rows. A dense matrix requests one block at a time, and so needs no
/// memory for each row.
type Roots<'r> = &'r (dyn Fn(Range<usize>) -> Vec<f64> + Sync);

impl Matrix<'_> {
    /// Returns log₂ of the norm of each column. It is NaN or +∞ if the column has an entry that is not
    /// finite.
    pub(crate) fn column_log_norms(&self) -> Vec<f64> {
        self.weighted_log_norms(None)
    }

    pub(crate) fn weighted_log_norms(&self, roots: Option<Roots<'_>>) -> Vec<f64> {
        if self.is_sparse() {
            let roots = roots.map(|roots| roots(0..self.nrows()));
            let roots = roots.as_deref();
            let norms = self.summed_sparse_norms(roots).unwrap_or_else(|| self.scaled_sparse_norms(roots));
            return norms.into_iter().map(f64::log2).collect();
        }
        if self.is_column_major() || self.parts() > 1 || self.nrows() * self.ncols() < CACHED_ENTRIES {
            return self.scaled_log_norms(roots);
        }
        let log = |(j, square): (usize, f64)| match SAFE_SQUARES.contains(&square) {
            true => square.log2() / 2.0,
            false => self.columns(j..j + 1).scaled_log_norms(roots)[0],
        };
        self.squares_by_rows(roots).into_iter().enumerate().map(log).collect()
    }

    fn scaled_log_norms(&self, roots: Option<Roots<'_>>) -> Vec<f64> {
        let of_run = |run: Range<usize>| {
            let mut logs = vec![f64::NEG_INFINITY; self.ncols()];
            self.rows(run.clone()).for_each_block(|rows, block| {
                let roots =
                    roots.map(|roots| Array1::from(roots(run.start + rows.start..run.start + rows.end)));
                for (log, column) in logs.iter_mut().zip(block.columns()) {
                    let of_block = roots
                        .as_ref()
                        .map_or_else(|| log_norm(&column), |roots| log_norm(&(&column * roots)));
                    *log = log_hypot(*log, of_block);
                }
            });
            logs
        };
        // An entry from memory costs as much as several multiply-adds.
        let count = threads::count(4.0 * self.nrows() as f64 * self.ncols() as f64);
        let parts = threads::map(threads::split(self.nrows(), 2, count), of_run);
        (0..self.ncols())
            .map(|j| parts.iter().fold(f64::NEG_INFINITY, |log, part| log_hypot(log, part[j])))
            .collect()
    }

    /// Returns the sums of squares of a row-major matrix, in strips whose sums stay in the first-level cache.
    fn squares_by_rows(&self, roots: Option<Roots<'_>>) -> Vec<f64> {
        const STRIP: usize = 512;
        let mut squares = vec![0.0; self.ncols()];
        threads::for_each_chunk(&mut squares, STRIP, |strip, squares| {
            self.columns(strip * STRIP..strip * STRIP + squares.len()).for_each_block(|rows, block| {
                let roots = roots.map(|roots| roots(rows));
                for (i, row) in block.axis_iter(Axis(0)).enumerate() {
                    let root = roots.as_ref().map_or(1.0, |roots| roots[i]);
                    ndarray::aview_mut1(squares)
                        .zip_mut_with(&row, |sum, value| *sum += (value * root).powi(2));
                }
            });
        });
        squares
    }

    /// With centring by pqᵀ, Σ rᵢ²(aᵢⱼ − pᵢqⱼ)² = Σ rᵢ²aᵢⱼ(aᵢⱼ − 2pᵢqⱼ) + qⱼ²·Σ rᵢ²pᵢ².
    fn summed_sparse_norms(&self, roots: Option<&[f64]>) -> Option<Vec<f64>> {
        let (m, n) = (self.nrows(), self.ncols());
        let (mut p, q) = self.rounded_centring().unwrap_or_else(|| (vec![0.0; m], vec![0.0; n]));
        let roots = roots.map_or_else(|| vec![1.0; m], <[f64]>::to_vec);
        p.iter_mut().zip(&roots).for_each(|(p, root)| *p *= root);
        let of_part = |(rows, columns): (Range<usize>, Range<usize>)| {
            let part = self.slice(rows.clone(), columns.clone());
            let roots = &roots[rows.clone()];
            let p = &p[rows];
            let q = &q[columns];
            // Subtracting one from the bits keeps the order of nonzero magnitudes and makes zero the
            // greatest, so the minimum is the least nonzero magnitude.
            let term = |i: usize, q: f64, value: f64| {
                let value = value * roots[i];
                (value * (value - 2.0 * p[i] * q), value.abs().to_bits().wrapping_sub(1))
            };
            let mut squares = vec![0.0; q.len()];
            let mut least = u64::MAX;
            match part.storage {
                Storage::Sparse(pattern, View::F64(values)) if !pattern.by_rows => {
                    let first = pattern.first_index();
                    for (((indices, values), &q), square) in
                        pattern.lines(values.view()).zip(q).zip(&mut squares)
                    {
                        let terms = indices.iter().zip(values).map(|(&i, &value)| term(i - first, q, value));
                        (*square, least) =
                            terms.fold((0.0, least), |sums, term| (sums.0 + term.0, sums.1.min(term.1)));
                    }
                }
                _ => part.for_each_entry(|i, j, value| {
                    let (square, bits) = term(i, q[j], value);
                    (squares[j], least) = (squares[j] + square, least.min(bits));
                }),
            }
            (least >= MULTIPLIABLE.recip().to_bits()).then_some(squares)
        };
        // The stored lines are divided among the threads. A thread that takes rows must clear and add n sums
        // of its own.
        let count = threads::count(threads::ENTRY_COST * self.entries() as f64);
        let parts: Vec<_> = match self.storage {
            Storage::Sparse(pattern, _) if !pattern.by_rows => {
                threads::split(n, 2, count).into_iter().map(|columns| (0..m, columns)).collect()
            }
            _ => {
                let count = count.min(self.entries() / n.max(1)).max(1);
                threads::split(m, 2, count).into_iter().map(|rows| (rows, 0..n)).collect()
            }
        };
        let mut squares = vec![0.0; n];
        for (sums, (_, columns)) in threads::map(parts.clone(), of_part).into_iter().zip(parts) {
            squares[columns].iter_mut().zip(sums?).for_each(|(square, sum)| *square += sum);
        }
        let total = dot(&p, &p);
        let norm = |(square, q): (f64, f64)| {
            let of_mean = total * q * q;
            let square = square + total * q * q;
            let is_safe = SAFE_SQUARES.contains(&square) || (square == 0.0 && q == 0.0);
            (is_safe && of_mean <= MAX_MEAN_RATIO * square).then(|| square.sqrt())
        };
        squares.into_iter().zip(q).map(norm).collect()
    }

    fn scaled_sparse_norms(&self, roots: Option<&[f64]>) -> Vec<f64> {
        let root = |i: usize| roots.map_or(1.0, |roots| roots[i]);
        let mut norms = vec![0.0_f64; self.ncols()];
        self.for_each_entry(|i, j, value| {
            norms[j] = norms[j].hypot(self.centred_entry(i, j, value) * root(i));
        });
        let Some((p, q)) = self.rounded_centring() else { return norms };
        // After centring, an entry that is not stored is −pᵢqⱼ.
        let square = |i: usize| TripleDouble::from((p[i] * root(i)).powi(2));
        let total = (0..p.len()).map(square).fold(TripleDouble::default(), |sum, square| sum + square);
        let mut unstored = vec![(total, p.len()); q.len()];
        self.for_each_entry(|i, j, _| unstored[j] = (unstored[j].0 - square(i), unstored[j].1 - 1));
        for ((norm, (squares, count)), q) in norms.iter_mut().zip(unstored).zip(q) {
            if count > 0 {
                *norm = norm.hypot(squares.rounded().abs().sqrt() * q);
            }
        }
        norms
    }
}
