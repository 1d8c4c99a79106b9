//! Row weights: the ω of the tall matrix, and the rows of √W·A that have any.

use std::ops::Range;

use crate::kernel::{Precision, ScaledMatrix};
use crate::prelude::*;
use crate::problem::Regression;

/// Weights up to 2 to this power leave room for the squares of the data.
const MAX_WEIGHT_EXPONENT: i32 = 200;

/// ω = 2^−`exponent` times the caller's numbers, or times their reciprocals.
pub(crate) struct RowWeights<'a> {
    values: Matrix<'a>,
    reciprocal: bool,
    pub exponent: i32,
    pub least: f64,
    pub greatest: f64,
}

impl<'a> RowWeights<'a> {
    pub fn of(values: Matrix<'a>) -> Result<Self> {
        let (least, greatest) = values.range();
        // Scaling down could round the smallest weights, so it is left for when it is needed.
        let e = exponent(greatest.max(0.0)).map_or(0, |e| e - e.clamp(0, MAX_WEIGHT_EXPONENT)) & !1;
        let is_lost = |w| w > 0.0 && scalbn(w, -e) < f64::MIN_POSITIVE;
        if let Some((row, _, weight)) = (e > 0).then(|| values.find(is_lost)).flatten() {
            return Err(Error::out_of_range(format_args!(
                "`weights` holds {weight:e} at index {row}, which is too small beside {greatest:e}"
            )));
        }
        let [least, greatest] = [least, greatest].map(|w| scalbn(w, -e));
        Ok(Self { values, reciprocal: false, exponent: e, least, greatest })
    }

    /// The weights that are the reciprocals of positive `values`.
    pub fn reciprocals_of(values: Matrix<'a>) -> Self {
        let (least, greatest) = values.range();
        let e = -exponent(least).unwrap_or(0) & !1;
        let [least, greatest] = [greatest, least].map(|d| scalbn(d, e).recip());
        Self { values, reciprocal: true, exponent: e, least, greatest }
    }

    pub fn exact(&self, rows: Range<usize>) -> Vec<TripleDouble> {
        let weight = |&value| match self.reciprocal {
            true => TripleDouble::reciprocal(scalbn(value, self.exponent)),
            false => scalbn(value, -self.exponent).into(),
        };
        self.values.rows(rows).read(&mut Vec::new()).iter().map(weight).collect()
    }

    pub fn roots(&self, rows: Range<usize>) -> Vec<f64> {
        if self.reciprocal || self.exponent != 0 {
            return self.exact(rows).iter().map(|weight| weight.words()[0].sqrt()).collect();
        }
        self.values.rows(rows).read(&mut Vec::new()).column(0).sqrt().to_vec()
    }

    /// log₂ of the norm of each column of √ω·`matrix`.
    pub fn column_log_norms(&self, matrix: &Matrix<'_>) -> Vec<f64> {
        let shrink = exponent(self.greatest.max(1.0)).unwrap_or(0) / 2 + 1;
        let roots = |rows| self.roots(rows).iter().map(|&root| scalbn(root, -shrink)).collect();
        matrix.weighted_log_norms(Some(&roots)).iter().map(|log| log + f64::from(shrink)).collect()
    }
}

/// Reads the rows of √W·A that have a positive weight.
pub(crate) struct WeightedRows<'a>(Option<RowWeights<'a>>);

impl<'a> WeightedRows<'a> {
    pub fn of(problem: &Regression<'a>) -> Result<Self> {
        Ok(Self(problem.weights.map(RowWeights::of).transpose()?))
    }

    pub fn exponent(&self) -> i32 {
        self.0.as_ref().map_or(0, |weights| weights.exponent / 2)
    }

    /// log₂ of the norm of each weighted column.
    pub fn log_norms(&self, matrix: &Matrix<'_>) -> Vec<f64> {
        let logs = self.0.as_ref().map_or_else(|| matrix.column_log_norms(), |w| w.column_log_norms(matrix));
        logs.into_iter().map(|log| log + f64::from(self.exponent())).collect()
    }

    /// The places of those of `rows` that have weight, and the roots of their weights up to a factor.
    pub fn live(&self, rows: Range<usize>) -> (Vec<usize>, Vec<f64>) {
        let roots =
            self.0.as_ref().map_or_else(|| vec![1.0; rows.len()], |weights| weights.roots(rows.clone()));
        rows.zip(roots).filter(|&(_, root)| root > 0.0).unzip()
    }

    /// Returns those `rows` of √W·`matrix` that have weight, with column j divided by 2^`exponent(j)`.
    pub fn read(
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
        if shifts.iter().any(|e| e.abs() > MAX_EXPONENT) {
            block.zip_mut_with(&shifts, |value, &e| *value = scalbn(*value, e));
        } else if shifts.iter().any(|&e| e != 0) {
            block = block.scale_columns(&shifts.mapv(power_of_two));
        }
        if self.0.is_some() { block.scale_rows(&aview1(&roots)) } else { block }
    }

    /// √W·(`a`·`x`/2^`exponent` − yₖ/2^eₖ) for `y` = (Y, e), in extended precision and then rounded.
    pub fn misfit(
        &self,
        (a, exponent): (Matrix<'_>, i32),
        x: ExtendedView<'_>,
        y: Option<(&Extended, &[i32])>,
    ) -> Array2<f64> {
        let (places, roots) = self.live(0..a.nrows());
        let scale = vec![power_of_two(self.exponent() - exponent); a.ncols()];
        let precision = if y.is_some() { Precision::TripleDouble } else { Precision::DoubleDouble };
        let product = ScaledMatrix { column_scale: Some(&scale), ..a.into() }.times(x, precision);
        Array2::from_shape_fn((places.len(), x.ncols()).f(), |(i, k)| {
            let target = y.map(|(y, e)| y[(places[i], k)].scalbn(self.exponent() - e[k]));
            (product[(places[i], k)] - target.unwrap_or_default()).rounded() * roots[i]
        })
    }
}
