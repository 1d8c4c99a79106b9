//! The weight ω of each row of the tall matrix.

use std::ops::Range;

use crate::error::{Error, Result};
use crate::matrix::Matrix;
use crate::numeric::{TripleDouble, exponent, log_hypot, log_norm, times_power_of_two};

/// ω = 2^−`exponent` times the caller's numbers, or times their reciprocals.
pub(crate) struct RowWeights<'a> {
    values: Matrix<'a>,
    reciprocal: bool,
    pub(crate) exponent: i32,
    pub(crate) least: f64,
    pub(crate) greatest: f64,
}

impl<'a> RowWeights<'a> {
    pub(crate) fn of(values: Matrix<'a>) -> Result<Self> {
        let (least, greatest) = values.range();
        // Scaling down could round the smallest weights, so it is left for when it is needed.
        let e = exponent(greatest.max(0.0)).map_or(0, |e| e - e.clamp(0, 200)) & !1;
        let is_lost = |w| w > 0.0 && times_power_of_two(w, -e) < f64::MIN_POSITIVE;
        if let Some((row, _, weight)) = (e > 0).then(|| values.find(is_lost)).flatten() {
            return Err(Error::out_of_range(format_args!(
                "`weights` holds {weight:e} at index {row}, which is too small beside {greatest:e}"
            )));
        }
        let [least, greatest] = [least, greatest].map(|w| times_power_of_two(w, -e));
        Ok(Self { values, reciprocal: false, exponent: e, least, greatest })
    }

    /// For positive `values`.
    pub(crate) fn reciprocals_of(values: Matrix<'a>) -> Self {
        let (least, greatest) = values.range();
        let e = -exponent(least).unwrap_or(0) & !1;
        let [least, greatest] = [greatest, least].map(|d| times_power_of_two(d, e).recip());
        Self { values, reciprocal: true, exponent: e, least, greatest }
    }

    pub(crate) fn exact(&self, rows: Range<usize>) -> Vec<TripleDouble> {
        let weight = |&value| match self.reciprocal {
            true => TripleDouble::reciprocal(times_power_of_two(value, self.exponent)),
            false => times_power_of_two(value, -self.exponent).into(),
        };
        self.values.rows(rows).read(&mut Vec::new()).iter().map(weight).collect()
    }

    pub(crate) fn roots(&self, rows: Range<usize>) -> Vec<f64> {
        if self.reciprocal || self.exponent != 0 {
            return self.exact(rows).iter().map(|weight| weight.words()[0].sqrt()).collect();
        }
        self.values.rows(rows).read(&mut Vec::new()).column(0).sqrt().to_vec()
    }

    /// log₂ of the norm of each column of √ω·`matrix`.
    pub(crate) fn column_log_norms(&self, matrix: &Matrix<'_>) -> Vec<f64> {
        let shrink = exponent(self.greatest.max(1.0)).unwrap_or(0) / 2 + 1;
        if matrix.is_sparse() {
            let roots: Vec<f64> =
                self.roots(0..matrix.nrows()).iter().map(|&root| times_power_of_two(root, -shrink)).collect();
            return matrix
                .sparse_column_norms(Some(&roots))
                .iter()
                .map(|norm| norm.log2() + f64::from(shrink))
                .collect();
        }
        let mut logs = vec![f64::NEG_INFINITY; matrix.ncols()];
        matrix.for_each_block(|rows, block| {
            let roots = ndarray::Array1::from(self.roots(rows)) * times_power_of_two(1.0, -shrink);
            for (log, column) in logs.iter_mut().zip(block.columns()) {
                *log = log_hypot(*log, log_norm(&(&column * &roots)) + f64::from(shrink));
            }
        });
        logs
    }
}
