//! The Jacobian by differences of second order, with a width for each parameter that does not depend on its units.
//!
//! Three values along a parameter also give the ratio of the second difference to the first. Too wide a step raises
//! it by curvature, and too narrow a step by rounding. The width is changed until that ratio is small.

use crate::optimize::round_to_precision;
use crate::prelude::*;

/// The factor by which the width changes, and the most changes in one direction.
const WIDTH_FACTOR: f64 = 100.0;
const MAX_CHANGES: usize = 12;
/// Above this ratio the differences show no slope at all, as at the bottom of an even function or on a plateau.
const MEANINGLESS_RATIO: f64 = 0.1;

pub(super) struct Differencing<'d> {
    /// Evaluates the residuals at a point.
    pub function: &'d dyn Fn(&Array1<f64>) -> Result<Array1<f64>>,
    pub epsilon: f64,
    pub x: &'d Array1<f64>,
    pub residuals: &'d Array1<f64>,
    pub bounds: Option<&'d [Array1<f64>; 2]>,
}

pub(super) struct Column {
    pub slopes: Array1<f64>,
    /// The ratio of the second difference to the first, which bounds the relative error.
    pub ratio: f64,
}

impl Differencing<'_> {
    pub fn jacobian(&self) -> Result<Array2<f64>> {
        let mut jacobian = Array2::zeros((self.residuals.len(), self.x.len()).f());
        for (j, mut slopes) in jacobian.columns_mut().into_iter().enumerate() {
            self.column(j)?.inspect(|column| slopes.assign(&column.slopes));
        }
        Ok(jacobian)
    }

    /// Returns column `j` of the Jacobian, or `None` if no width shows a slope.
    pub fn column(&self, j: usize) -> Result<Option<Column>> {
        let share = self.epsilon.cbrt();
        let first = share * if self.x[j] == 0.0 { 1.0 } else { self.x[j].abs() };
        let good_ratio = 10.0 * share;
        let ratio_of = |column: &Option<Column>| column.as_ref().map_or(f64::INFINITY, |column| column.ratio);
        let mut best = self.at_width(j, first)?;
        // A parameter near 0 gives too small a width, so the width that changes the residuals by the same fraction
        // is tried too.
        let natural = best.as_ref().map_or(0.0, |column| share * norm(self.residuals) / norm(&column.slopes));
        if natural > WIDTH_FACTOR * first {
            best = Some(self.at_width(j, natural)?)
                .filter(|other| ratio_of(other) < ratio_of(&best))
                .unwrap_or(best);
        }
        for factor in [WIDTH_FACTOR.recip(), WIDTH_FACTOR] {
            let mut width = first;
            for _ in 0..MAX_CHANGES {
                width *= factor;
                if ratio_of(&best) <= good_ratio {
                    break;
                }
                match self.at_width(j, width)? {
                    other if ratio_of(&other) < ratio_of(&best) => best = other,
                    _ if ratio_of(&best) <= MEANINGLESS_RATIO => break,
                    _ => {}
                }
            }
        }
        // On a bound the slope may be infinite, as that of √x is at 0. A secant still says which way the cost falls.
        let is_on_bound = self.bounds.into_iter().flatten().any(|side| side[j] == self.x[j]);
        Ok(best.filter(|column| is_on_bound || column.ratio <= MEANINGLESS_RATIO))
    }

    /// Differences at points on both sides, or else at two points on the side that lies within the bounds and the
    /// domain.
    fn at_width(&self, j: usize, width: f64) -> Result<Option<Column>> {
        let slope_over = |multiple: f64| -> Result<Option<(f64, Array1<f64>)>> {
            let mut point = self.x.clone();
            point[j] = round_to_precision(point[j] + multiple * width, self.epsilon);
            let is_within =
                self.bounds.is_none_or(|[lower, upper]| (lower[j]..=upper[j]).contains(&point[j]));
            let offset = point[j] - self.x[j];
            if !is_within || !offset.is_normal() {
                return Ok(None);
            }
            let slopes = ((self.function)(&point)? - self.residuals) / offset;
            Ok(max_abs(&slopes).is_finite().then_some((offset, slopes)))
        };
        let pair = match (slope_over(1.0)?, slope_over(-1.0)?) {
            (Some(near), None) => slope_over(2.0)?.map(|far| (near, far)),
            (None, Some(near)) => slope_over(-2.0)?.map(|far| (near, far)),
            (above, below) => above.zip(below),
        };
        Ok(pair.and_then(|((near, near_slopes), (far, far_slopes))| {
            let change = far_slopes - &near_slopes;
            let slopes = near_slopes - &change * (near / (far - near));
            let ratio = (norm(&change) + self.epsilon * norm(self.residuals) / width) / norm(&slopes);
            ratio.is_finite().then_some(Column { slopes, ratio })
        }))
    }
}
