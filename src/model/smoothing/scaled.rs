//! Series scaled so that a smoothing pass cannot overflow, with their λ and the statistics of their fit.

use std::sync::OnceLock;

use crate::kernel::Sequence;
use crate::model::options::choose_lambda;
use crate::model::student::interval_factor;
use crate::model::uncertainty::no_rows_left;
use crate::optimize::check_length;
use crate::prelude::*;
use crate::select::{GREATEST_LAMBDA, LambdaChoice, select_for_series};
use crate::solution::Selection;

/// Below this λ a fit is its limit at 0, for any weights that are accepted.
const LEAST_LAMBDA: f64 = 1e-80;
/// The least positive weight, over the greatest.
const LEAST_WEIGHT: f64 = 1e-40;

/// All series have one length, and share the units.
#[derive(Clone, Debug)]
pub(super) struct ScaledSeries {
    pub all: Vec<Sequence>,
    /// y is the caller's over 2^`exponent`, less a level for each series.
    pub exponent: i32,
    pub levels: Vec<f64>,
    /// The weights are the caller's over 2^`weight_exponent`, which is even, and λ is over 2^`lambda_exponent`.
    #[cfg_attr(not(feature = "serde"), expect(dead_code))]
    pub weight_exponent: i32,
    lambda_exponent: i32,
    pub lambda: f64,
    pub selection: Option<Selection>,
    /// The vector [‖r‖², m − tr H, tr H] of each series, in the order in which it is saved.
    pub sums: OnceLock<Vec<[f64; 3]>>,
}

impl ScaledSeries {
    /// Scales series whose weights are finite and not negative, and whose y is finite, and chooses λ. Their means
    /// are subtracted, unless y `is_centred`.
    pub fn new(mut all: Vec<Sequence>, is_centred: bool, choice: &LambdaChoice) -> Result<Self> {
        let greatest = |part: fn(&Sequence) -> &[f64]| {
            all.iter().map(|series| max_abs(&aview1(part(series)))).fold(0.0, f64::max)
        };
        let weight_exponent =
            exponent(greatest(|series| series.weights.as_deref().unwrap_or(&[1.0]))).unwrap_or(0) & !1;
        let exponent = exponent(greatest(|series| &series.y)).unwrap_or(0).clamp(-MAX_EXPONENT, MAX_EXPONENT);
        let mut levels = Vec::new();
        let factor = power_of_two(-exponent);
        for series in &mut all {
            for weight in series.weights.iter_mut().flatten().filter(|weight| **weight > 0.0) {
                *weight = scalbn(*weight, -weight_exponent);
                if *weight < LEAST_WEIGHT {
                    return Err(invalid!(
                        "weights",
                        "differ by more than a factor 10⁴⁰; make the least of them 0"
                    ));
                }
            }
            // The penalty leaves a constant free, and the passes keep more digits without it.
            let terms = series.y.iter().enumerate().map(|(i, y)| (series.weight(i), y * factor));
            let (total, sum) =
                terms.fold((0.0, 0.0), |(total, sum), (weight, y)| (total + weight, sum + weight * y));
            let level = if is_centred { 0.0 } else { sum / total };
            series.y.iter_mut().for_each(|y| *y = *y * factor - level);
            levels.push(level);
        }
        let of_knots = all
            .first()
            .and_then(|series| series.knots.as_ref())
            .and_then(|knots| crate::numeric::exponent(knots.1));
        let lambda_exponent = weight_exponent - 3 * of_knots.unwrap_or(0);
        let exponents = (exponent + weight_exponent / 2, lambda_exponent);
        let (lambda, selection) =
            choose_lambda(choice, &|criterion| select_for_series(&all, exponents, criterion))?;
        Ok(Self {
            all,
            exponent,
            levels,
            weight_exponent,
            lambda_exponent,
            lambda,
            selection,
            sums: OnceLock::new(),
        })
    }

    pub fn scaled_lambda(&self) -> f64 {
        scalbn(self.lambda, -self.lambda_exponent).clamp(LEAST_LAMBDA, GREATEST_LAMBDA)
    }

    /// Returns the sums, which take one pass on first use. If x at a point has the mean μ and the variance v given
    /// the other points, its residual is (y − μ)/(1 + wv), and its leverage is wv/(1 + wv).
    pub fn sums(&self) -> &Vec<[f64; 3]> {
        let of_series = |series: &Sequence| {
            let mut sums = [0.0; 3];
            series.leave_one_out(self.scaled_lambda(), &mut |i, mean, variance| {
                let weight = series.weight(i);
                let slack = f64::from(weight > 0.0) / (1.0 + weight * variance);
                let terms =
                    [weight * (slack * (series.y[i] - mean)).powi(2), slack, weight * variance * slack];
                sums = std::array::from_fn(|k| sums[k] + terms[k]);
            });
            sums
        };
        threads::cached(&self.sums, || self.all.iter().map(of_series).collect())
    }

    /// Returns the mean of tr H over the series.
    pub fn degrees_of_freedom(&self) -> f64 {
        self.sums().iter().map(|sums| sums[2]).sum::<f64>() / self.all.len().max(1) as f64
    }

    /// Returns the half width of a band of series `k`, for a variance of 1 in the scaled units.
    pub fn band_factor(&self, k: usize, level: f64) -> Result<f64> {
        let [squares, left, _] = self.sums()[k];
        let factor = interval_factor(level, left)?;
        if factor.is_finite() {
            Ok(scalbn((squares / left).sqrt() * factor, self.exponent))
        } else {
            Err(no_rows_left())
        }
    }
}

/// Checks and copies the `weights` of `n` points.
pub(super) fn checked_weights(weights: Option<Matrix<'_>>, n: usize) -> Result<Option<Vec<f64>>> {
    let Some(weights) = weights else { return Ok(None) };
    check_length("weights", weights.nrows(), n, "points in `y`")?;
    check::nonnegative("weights", &weights)?;
    Ok(Some(weights.to_array().into_raw_vec_and_offset().0))
}

/// Refuses an infinite `y`, or more points than a solution may have. NaN is accepted, since it marks a gap.
pub(super) fn check_points(y: &Matrix<'_>) -> Result<()> {
    check::size("y", y)?;
    check::solution_size("y", &y.t(), y.ncols())?;
    match y.find(f64::is_infinite) {
        Some((row, _, value)) => Err(invalid!(
            "y",
            "holds {value} at index {row}; every entry must be finite, or NaN to mark a gap"
        )),
        None => Ok(()),
    }
}
