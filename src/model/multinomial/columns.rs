//! The matrix B of a fit: the centred columns, scaled by powers of two, and last a constant one for the intercept.
//! Its products have a column for each class, and are row-major.

use std::ops::Range;

use crate::backend::add_product;
use crate::kernel::{Precision, add_row_products};
use crate::matrix::{CACHED_ENTRIES, Csr};
use crate::model::linear::{Linear, by_row_blocks, dots};
use crate::model::options::Training;
use crate::prelude::*;
use crate::problem::MAX_PRIMAL_ORDER;
use crate::system::WeightedRows;

/// Up to this many columns, a factor for each class costs less than the products that it saves on correlated data.
const FEW_COLUMNS: usize = 512;
/// A sparse matrix with m·n up to this is as fast when it is made dense.
const FEW_PLACES: usize = 1 << 20;
/// Under a diagonal penalty that does not hold if it has more columns than this, and entries in under this share of its places.
const FEW_SPARSE_COLUMNS: usize = 64;
const LEAST_DENSITY: f64 = 0.05;
/// Sparse rows that one thread takes at a time.
const SPARSE_BLOCK: usize = 512;

pub(super) enum StoredColumns {
    Dense(Array2<f64>),
    /// The products subtract `centring` from each column, since subtracting it from the entries would fill them in.
    Sparse {
        rows: Csr,
        transposed: Csr,
        centring: Array1<f64>,
    },
}

pub(super) struct Columns {
    pub stored: StoredColumns,
    /// Whether the preconditioner is a factor.
    pub is_factored: bool,
    /// A coefficient is its unknown times 2 to this power.
    pub exponents: Vec<i32>,
    pub means: Option<Vec<TripleDouble>>,
    /// The entry of the constant column.
    level: f64,
    pub dim: (usize, usize),
}

impl Columns {
    /// The unknowns are scaled for `lambda`, if it is given.
    pub fn new(a: Matrix<'_>, training: &Training, lambda: Option<f64>) -> Result<Self> {
        let m = a.nrows();
        let n = a.ncols();
        let problem = training.problem(a);
        let means = training.means("a", a, problem.weights)?;
        let a = a.centred(means.as_deref());
        let width = n + usize::from(training.has_intercept);
        let is_free = lambda == Some(0.0);
        let logs = WeightedRows::of(&problem)?.log_norms(&a);
        if problem.weights.is_some() || !logs.iter().all(|log| *log < f64::INFINITY) {
            check::finite("a", &a)?;
        }
        if is_free && n > MAX_PRIMAL_ORDER {
            return Err(invalid!(
                "lambda",
                "is 0, which a multinomial model takes for at most {MAX_PRIMAL_ORDER} columns; use λ > 0"
            ));
        }
        let size = |(data, penalty): (&f64, f64)| {
            lambda.map_or(*data, |lambda| log_hypot(*data, penalty + lambda.log2() / 2.0))
        };
        let exponents: Vec<i32> = logs
            .iter()
            .zip(problem.penalty.log_diagonal(n))
            .map(|logs| -nearest_exponent(size(logs)).unwrap_or(0).clamp(-MAX_EXPONENT, MAX_EXPONENT))
            .collect();
        let scales = exponents.iter().map(|&e| power_of_two(e)).collect::<Array1<f64>>();
        let level = training.root_of_total_weight().recip();
        let places = m.saturating_mul(n);
        let repays_factors = !problem.penalty.is_diagonal()
            || n <= FEW_SPARSE_COLUMNS
            || a.entries() as f64 >= LEAST_DENSITY * places as f64;
        let is_factored =
            is_free || (n <= FEW_COLUMNS && (a.is_dense() || (places <= FEW_PLACES && repays_factors)));
        let stored = if a.is_dense() || is_factored {
            check::dense_size("a", &a)?;
            let height = (CACHED_ENTRIES / width.max(1)).max(1);
            StoredColumns::Dense(by_row_blocks(m, width, height, &|rows, out| {
                let (mut data, mut constant) = out.split_at(Axis(1), n);
                a.rows(rows).copy_to(data.view_mut());
                data *= &scales;
                constant.fill(level);
            }))
        } else {
            // A full column is centred now, since its mean may be as large as a timestamp.
            let mean = |j: usize| means.as_ref().map_or_else(TripleDouble::default, |means| means[j]);
            let mut counts = vec![0; n];
            a.for_each_entry(|_, j, _| counts[j] += 1);
            let rows = Csr::collect((m, width), |visit| {
                a.for_each_entry(|i, j, value| {
                    let centred =
                        if counts[j] == m { (TripleDouble::from(value) - mean(j)).rounded() } else { value };
                    visit(i, j, scales[j] * centred)
                });
                (0..m).for_each(|i| (n..width).for_each(|j| visit(i, j, level)));
            });
            let centring = Array1::from_shape_fn(width, |j| {
                if j < n && counts[j] < m { mean(j).rounded() * scales[j] } else { 0.0 }
            });
            StoredColumns::Sparse { transposed: rows.transposed(), rows, centring }
        };
        Ok(Self { stored, is_factored, exponents, means, level, dim: (m, width) })
    }

    /// Returns the number of rows that one thread takes at a time.
    pub fn height(&self) -> usize {
        if let StoredColumns::Dense(_) = self.stored {
            (CACHED_ENTRIES / self.dim.1.max(1)).max(64)
        } else {
            SPARSE_BLOCK
        }
    }

    /// Returns a function that adds some rows of B·`v` to a block.
    pub fn multiplier<'s>(
        &'s self,
        v: ArrayView2<'s, f64>,
    ) -> impl Fn(Range<usize>, ArrayViewMut2<'_, f64>) + Sync {
        let mut shift = Array1::zeros(v.ncols());
        if let StoredColumns::Sparse { centring, .. } = &self.stored {
            add_product(shift.view_mut().insert_axis(Axis(1)), v.t(), centring.view().insert_axis(Axis(1)));
        }
        move |rows, mut out| match &self.stored {
            StoredColumns::Dense(matrix) => add_product(out, matrix.slice(s![rows, ..]), v),
            StoredColumns::Sparse { rows: matrix, .. } => {
                out -= &shift;
                add_row_products(
                    matrix,
                    rows,
                    v.to_slice().expect("it is row-major"),
                    out.as_slice_mut().expect("it is row-major"),
                );
            }
        }
    }

    /// Adds BᵀZ to `out`, where `fill` writes blocks of the rows of Z. Each dense block of B is used while `fill`
    /// has left it in the cache.
    pub fn add_transposed(
        &self,
        mut out: ArrayViewMut2<'_, f64>,
        fill: &(dyn Fn(Range<usize>, ArrayViewMut2<'_, f64>) + Sync),
    ) {
        let dim = out.dim();
        let classes = out.ncols();
        match &self.stored {
            StoredColumns::Dense(matrix) => {
                let of_run = |run: Range<usize>| {
                    let mut sum = Array2::zeros(dim.f());
                    for rows in threads::blocks(run, self.height()) {
                        let mut block = Array2::zeros((rows.len(), classes));
                        fill(rows.clone(), block.view_mut());
                        add_product(sum.view_mut(), matrix.slice(s![rows, ..]).t(), block.view());
                    }
                    sum
                };
                let runs =
                    threads::split(self.dim.0, 1, threads::count(4.0 * (matrix.len() * classes) as f64));
                threads::map(runs, of_run).iter().for_each(|sum| out += sum);
            }
            StoredColumns::Sparse { transposed, centring, .. } => {
                let all = by_row_blocks(self.dim.0, classes, SPARSE_BLOCK, fill);
                let sums = all.sum_axis(Axis(0)).to_vec();
                threads::for_each_chunk(
                    out.as_slice_mut().expect("it is row-major"),
                    SPARSE_BLOCK * classes,
                    |k, out| {
                        let rows = k * SPARSE_BLOCK..k * SPARSE_BLOCK + out.len() / classes;
                        for (row, j) in out.chunks_exact_mut(classes).zip(rows.clone()) {
                            row.iter_mut().zip(&sums).for_each(|(out, sum)| *out -= centring[j] * sum);
                        }
                        add_row_products(transposed, rows, all.as_slice().expect("it is row-major"), out);
                    },
                );
            }
        }
    }

    /// Returns the unknowns that give every row these `scores`, if there is an intercept.
    pub fn constant(&self, scores: &Array1<f64>) -> Array2<f64> {
        let mut unknowns = Array2::zeros((self.dim.1, scores.len()));
        unknowns.slice_mut(s![self.exponents.len().., ..]).assign(&(scores / self.level));
        unknowns
    }

    /// Returns the factor that turns each unknown into its coefficient or level.
    pub fn scales(&self) -> Array1<f64> {
        self.exponents.iter().map(|&e| power_of_two(e)).chain([self.level]).take(self.dim.1).collect()
    }

    pub fn slopes(&self, unknowns: &Array2<f64>) -> Array2<f64> {
        &unknowns.slice(s![..self.exponents.len(), ..])
            * &aview1(&self.exponents).mapv(power_of_two).insert_axis(Axis(1))
    }

    /// Converts `coefficients`, which are the slopes and then any levels for the columns less their `shifts`, to
    /// unknowns.
    pub fn unknowns(&self, mut coefficients: Array2<f64>, shifts: &[f64]) -> Array2<f64> {
        if let Some(means) = &self.means {
            let (x, mut levels) = coefficients.view_mut().split_at(Axis(0), means.len());
            let offsets: Vec<_> =
                means.iter().zip(shifts).map(|(&mean, &shift)| mean - TripleDouble::from(shift)).collect();
            levels += &dots(&offsets, x.view(), Precision::DoubleDouble).mapv(TripleDouble::rounded);
        }
        coefficients / self.scales().insert_axis(Axis(1))
    }

    pub fn linear(&self, unknowns: &Array2<f64>) -> Linear {
        let levels = unknowns.slice(s![self.exponents.len().., ..]).sum_axis(Axis(0)) * self.level;
        Linear::new(self.means.clone(), self.slopes(unknowns), levels)
    }
}
