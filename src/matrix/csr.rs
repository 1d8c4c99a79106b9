//! An owned real sparse matrix, stored by rows.

use ndarray::{Array1, ArrayView1};

/// Takes (row, column, value).
pub(crate) type Visit<'v> = &'v mut dyn FnMut(usize, usize, f64);

/// A row may hold a column more than once, in any order. Such entries add up.
#[derive(Clone, Debug)]
pub struct Csr {
    pub starts: Vec<usize>,
    pub indices: Vec<usize>,
    pub values: Vec<f64>,
    pub columns: usize,
}

impl Csr {
    /// Builds a matrix from the visits of `entries`, which is called twice and must visit the same positions
    /// each time. Each row keeps the order of its visits.
    pub fn collect((rows, columns): (usize, usize), entries: impl Fn(Visit<'_>)) -> Self {
        let mut starts = vec![0; rows + 2];
        entries(&mut |i, _, _| starts[i + 2] += 1);
        (2..starts.len()).for_each(|i| starts[i] += starts[i - 1]);
        let (mut indices, mut values) = (vec![0; starts[rows + 1]], vec![0.0; starts[rows + 1]]);
        entries(&mut |i, j, value| {
            (indices[starts[i + 1]], values[starts[i + 1]]) = (j, value);
            starts[i + 1] += 1;
        });
        starts.pop();
        Self { starts, indices, values, columns }
    }

    pub fn diagonal(values: Vec<f64>) -> Self {
        let n = values.len();
        Self { starts: (0..=n).collect(), indices: (0..n).collect(), values, columns: n }
    }

    pub fn rows(&self) -> usize {
        self.starts.len() - 1
    }

    #[inline(always)]
    pub fn row(&self, i: usize) -> impl Iterator<Item = (usize, f64)> {
        let stored = self.starts[i]..self.starts[i + 1];
        self.indices[stored.clone()].iter().zip(&self.values[stored]).map(|(&j, &value)| (j, value))
    }

    /// Returns the columns from the first to the last nonzero entry of row `i`.
    pub fn span(&self, i: usize) -> Option<std::ops::Range<usize>> {
        let columns = self.row(i).filter(|entry| entry.1 != 0.0).map(|(j, _)| j..j + 1);
        columns.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
    }

    pub fn for_each_entry(&self, mut visit: impl FnMut(usize, usize, f64)) {
        (0..self.rows()).for_each(|i| self.row(i).for_each(|(j, value)| visit(i, j, value)));
    }

    pub fn times(&self, x: ArrayView1<'_, f64>) -> Array1<f64> {
        (0..self.rows()).map(|i| self.row(i).map(|(j, value)| value * x[j]).sum()).collect()
    }

    pub fn transposed_times(&self, y: ArrayView1<'_, f64>) -> Array1<f64> {
        let mut image = Array1::zeros(self.columns);
        self.for_each_entry(|i, j, value| image[j] += value * y[i]);
        image
    }

    /// Returns the index among the values of entry (i, j), which must be stored, in a sorted row.
    pub fn place(&self, i: usize, j: usize) -> usize {
        self.starts[i] + self.indices[self.starts[i]..self.starts[i + 1]].partition_point(|&other| other < j)
    }

    /// Returns the transpose, whose rows are sorted.
    pub fn transposed(&self) -> Self {
        Self::collect((self.columns, self.rows()), |visit| {
            self.for_each_entry(|i, j, value| visit(j, i, value))
        })
    }

    /// Returns the diagonal of a square matrix.
    pub fn diagonal_entries(&self) -> Vec<f64> {
        (0..self.rows())
            .map(|i| self.row(i).filter(|entry| entry.0 == i).map(|entry| entry.1).sum())
            .collect()
    }

    /// Returns a matrix with no rows.
    pub fn empty(columns: usize) -> Self {
        Self::collect((0, columns), |_| ())
    }

    /// Returns the upper triangle of (A + Aᵀ)/2, for a square A.
    pub fn folded(&self) -> Self {
        Self::collect((self.columns, self.columns), |visit| {
            self.for_each_entry(|i, j, value| {
                visit(i.min(j), i.max(j), if i == j { value } else { value / 2.0 })
            })
        })
    }

    /// Returns the upper triangle of `self`ᵀ`self` + `plus`, with its whole diagonal and with sorted rows, or
    /// `None` if it has more than `limit` entries.
    pub fn upper_gram(&self, plus: &Self, limit: usize) -> Option<Self> {
        let longest = self.starts.windows(2).map(|bounds| bounds[1] - bounds[0]).max().unwrap_or(0);
        if longest.saturating_mul(longest) / 2 > limit {
            return None;
        }
        let n = self.columns;
        let columns = self.transposed();
        let mut gram = Self { starts: vec![0], indices: Vec::new(), values: Vec::new(), columns: n };
        let mut sums = vec![0.0; n];
        let mut seen_in = vec![usize::MAX; n];
        for j in 0..n {
            let products =
                columns.row(j).flat_map(|(i, outer)| self.row(i).map(move |(k, v)| (k, outer * v)));
            products.chain(plus.row(j)).chain([(j, 0.0)]).filter(|&(k, _)| k >= j).for_each(|(k, term)| {
                if std::mem::replace(&mut seen_in[k], j) != j {
                    gram.indices.push(k);
                }
                sums[k] += term;
            });
            let found = &mut gram.indices[gram.values.len()..];
            // The indices come in rising runs, which the stable sort merges.
            found.sort();
            gram.values.extend(found.iter().map(|&k| std::mem::take(&mut sums[k])));
            gram.starts.push(gram.values.len());
            if gram.values.len() > limit {
                return None;
            }
        }
        Some(gram)
    }
}
