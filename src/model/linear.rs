//! The linear predictor, kept about the means of the columns so that large means cost no digits.

use std::ops::Range;

use ndarray::array;

use crate::backend::matmul_serial;
use crate::kernel::{Multiplier, Precision, ScaledMatrix, extended_dot};
use crate::matrix::CACHED_ENTRIES;
use crate::prelude::*;

/// η = level + (a − means)·x, with a column of x for each target.
#[derive(Clone, Debug)]
pub(crate) struct Linear {
    /// `None` without an intercept.
    pub means: Option<Vec<TripleDouble>>,
    pub x: Array2<f64>,
    pub levels: Array1<f64>,
    pub intercepts: Array1<f64>,
}

/// Returns `means`·x for each column of `x`.
pub(crate) fn dots(
    means: &[TripleDouble],
    x: ArrayView2<'_, f64>,
    precision: Precision,
) -> Array1<TripleDouble> {
    if let (Precision::DoubleDouble, 1, Some(x)) = (precision, x.ncols(), x.as_slice()) {
        return array![extended_dot(means, x)];
    }
    ScaledMatrix::from(Matrix::dense(x.t()))
        .times(aview1(means).insert_axis(Axis(1)), precision)
        .remove_axis(Axis(1))
}

/// Makes an m×n matrix of zeros, and lets `fill` write its blocks of `height` rows in parallel.
pub(crate) fn by_row_blocks(
    m: usize,
    n: usize,
    height: usize,
    fill: &(dyn Fn(Range<usize>, ArrayViewMut2<'_, f64>) + Sync),
) -> Array2<f64> {
    let mut out = Array2::zeros((m, n));
    let blocks = threads::blocks(0..m, height).zip(out.axis_chunks_iter_mut(Axis(0), height));
    threads::map(blocks.collect(), |(rows, block)| fill(rows, block));
    out
}

impl Linear {
    /// Computes the intercepts, level − means·x, in extended precision.
    pub fn new(means: Option<Vec<TripleDouble>>, x: Array2<f64>, levels: Array1<f64>) -> Self {
        let mut intercepts = levels.clone();
        if let Some(means) = &means {
            let shifts = dots(means, x.view(), Precision::DoubleDouble);
            intercepts.zip_mut_with(&shifts, |level, &shift| {
                *level = (TripleDouble::from(*level) - shift).rounded()
            });
        }
        Self { means, x, levels, intercepts }
    }

    /// Makes the predictor of one target.
    pub fn single(means: Option<Vec<TripleDouble>>, x: Array1<f64>, level: f64) -> Self {
        Self::new(means, x.insert_axis(Axis(1)), array![level])
    }

    /// Expresses the same predictor of one target about other `means`.
    pub fn about(&self, means: Option<Vec<TripleDouble>>) -> Self {
        let along = |means| dots(means, self.x.view(), Precision::DoubleDouble)[0];
        let shift = means.as_deref().zip(self.means.as_deref()).map(|(new, old)| along(new) - along(old));
        let level = TripleDouble::from(self.levels[0]) + shift.unwrap_or_default();
        Self {
            means,
            levels: array![level.rounded()],
            x: self.x.clone(),
            intercepts: self.intercepts.clone(),
        }
    }

    /// Returns the same slopes for one target, in a model with or without an intercept.
    pub fn with_intercept(&self, has_intercept: bool) -> Self {
        if has_intercept == self.means.is_some() {
            return self.clone();
        }
        Self::single(
            has_intercept.then(|| vec![TripleDouble::default(); self.x.nrows()]),
            self.x.column(0).to_owned(),
            0.0,
        )
    }

    pub fn target(&self, k: usize) -> Self {
        let [levels, intercepts] = [&self.levels, &self.intercepts].map(|all| all.select(Axis(0), &[k]));
        Self { means: self.means.clone(), x: self.x.select(Axis(1), &[k]), levels, intercepts }
    }

    pub fn predict(&self, a: Matrix<'_>) -> Result<Array2<f64>> {
        let single = (self.x.ncols() == 1).then(|| self.x.column(0).to_vec());
        // The rounding of a matrix product depends on the layout, and a saved model must predict the same bits.
        let by_rows = self.x.as_standard_layout();
        // A sparse product is centred after it is summed, so it needs double-double precision.
        let extended = a.is_sparse().then(|| self.x.mapv(TripleDouble::from));
        let height =
            a.is_sparse().then(|| a.nrows().div_ceil(threads::count(16.0 * a.entries() as f64)).max(1));
        let mut predicted =
            self.map_rows(a, height, self.x.ncols(), &|rows, mut out| match (&extended, &single) {
                (Some(x), _) => {
                    let mut product = Array2::default(out.dim().f());
                    Multiplier::new(Precision::DoubleDouble).add(product.view_mut(), rows.into(), x.view());
                    out.zip_mut_with(&product, |out, product: &TripleDouble| *out = product.rounded());
                }
                (_, Some(x)) => rows.times_into(x, out.column_mut(0)),
                _ => out.assign(&matmul_serial(rows.read(&mut Vec::new()), by_rows.view())),
            })?;
        Zip::from(&mut predicted).and_broadcast(&self.levels).for_each(|value, level| *value += level);
        Ok(predicted)
    }

    /// Maps blocks of `height` centred rows of new data to rows of `width` numbers. By default a dense block fits in
    /// the cache.
    pub fn map_rows(
        &self,
        a: Matrix<'_>,
        height: Option<usize>,
        width: usize,
        job: &(dyn Fn(Matrix<'_>, ArrayViewMut2<'_, f64>) + Sync),
    ) -> Result<Array2<f64>> {
        let (m, n) = a.stored_dim();
        if n != self.x.nrows() {
            return Err(invalid!(
                "a",
                "has {n} columns, but the model was fitted to {}; pass the same columns as in the fit",
                self.x.nrows()
            ));
        }
        check::size("a", &a)?;
        check::solution_size("a", &a.t(), width)?;
        let height = height.unwrap_or((CACHED_ENTRIES / n.max(1)).max(64));
        let out = by_row_blocks(m, width, height, &|rows, out| {
            job(a.centred(self.means.as_deref()).rows(rows), out)
        });
        if out.is_empty() || !max_abs(&out).is_finite() {
            check::finite("a", &a)?;
        }
        Ok(out)
    }
}
