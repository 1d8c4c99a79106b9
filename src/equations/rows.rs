//! The rows of √W·A that have weight.

use std::ops::Range;

use ndarray::{Array1, Array2, ArrayView2, Axis, ShapeBuilder};

use super::weights::RowWeights;
use crate::error::Result;
use crate::kernel::{Precision, ScaledMatrix};
use crate::matrix::Matrix;
use crate::numeric::{MAX_EXPONENT, TripleDouble, power_of_two, times_power_of_two};
use crate::problem::Regression;

pub(crate) struct WeightedRows<'a>(Option<RowWeights<'a>>);

impl<'a> WeightedRows<'a> {
    pub(crate) fn of(problem: &Regression<'a>) -> Result<Self> {
        Ok(Self(problem.weights.map(RowWeights::of).transpose()?))
    }

    pub(crate) fn exponent(&self) -> i32 {
        self.0.as_ref().map_or(0, |weights| weights.exponent / 2)
    }

    /// log₂ of the norm of each weighted column.
    pub(crate) fn log_norms(&self, matrix: &Matrix<'_>) -> Vec<f64> {
        let logs = self.0.as_ref().map_or_else(|| matrix.column_log_norms(), |w| w.column_log_norms(matrix));
        logs.into_iter().map(|log| log + f64::from(self.exponent())).collect()
    }

    /// The places of those of `rows` that have weight, and the roots of their weights up to a factor.
    pub(crate) fn live(&self, rows: Range<usize>) -> (Vec<usize>, Vec<f64>) {
        let roots =
            self.0.as_ref().map_or_else(|| vec![1.0; rows.len()], |weights| weights.roots(rows.clone()));
        rows.zip(roots).filter(|&(_, root)| root > 0.0).unzip()
    }

    /// Column j is divided by 2^`exponent(j)`.
    pub(crate) fn read(
        &self,
        matrix: Matrix<'_>,
        rows: Range<usize>,
        exponent: impl Fn(usize) -> i32,
    ) -> Array2<f64> {
        let (places, roots) = self.live(rows.clone());
        let mut block = matrix.rows(rows.clone()).to_array_any_order();
        if places.len() < rows.len() {
            block = block.select(Axis(0), &places.iter().map(|i| i - rows.start).collect::<Vec<_>>());
        }
        let shifts: Array1<i32> = (0..block.ncols()).map(|j| self.exponent() - exponent(j)).collect();
        if shifts.iter().all(|e| e.abs() <= MAX_EXPONENT) {
            block *= &shifts.mapv(power_of_two);
        } else {
            block.zip_mut_with(&shifts, |value, &e| *value = times_power_of_two(*value, e));
        }
        if self.0.is_some() {
            block *= &Array1::from(roots).insert_axis(Axis(1));
        }
        block
    }

    /// √W·(`a`·`x`/2^`exponent` − yₖ/2^eₖ) for `y` = (Y, e), in extended precision and then rounded.
    pub(crate) fn misfit(
        &self,
        (a, exponent): (Matrix<'_>, i32),
        x: ArrayView2<'_, TripleDouble>,
        y: Option<(&Array2<TripleDouble>, &[i32])>,
    ) -> Array2<f64> {
        let (places, roots) = self.live(0..a.nrows());
        let scale = vec![power_of_two(self.exponent() - exponent); a.ncols()];
        let precision = if y.is_some() { Precision::TripleDouble } else { Precision::DoubleDouble };
        let product = ScaledMatrix { column_scale: Some(&scale), ..a.into() }.times(x, precision);
        Array2::from_shape_fn((places.len(), x.ncols()).f(), |(i, k)| {
            let target = y.map(|(y, e)| y[(places[i], k)].times_power_of_two(self.exponent() - e[k]));
            (product[(places[i], k)] - target.unwrap_or_default()).rounded() * roots[i]
        })
    }
}
