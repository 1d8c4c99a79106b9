//! The Whittaker–Eilers smoother (Eilers 2003).

use ndarray::{AsArray, Ix1};

use super::scaled::{ScaledSeries, check_points, checked_weights};
use crate::kernel::{Sequence, typed_array, with_axes};
use crate::matrix::as_columns;
use crate::model::options::mark_gaps;
use crate::optimize::column;
use crate::prelude::*;
use crate::scalar::Borrowed;
use crate::select::{Criterion, LambdaChoice};
use crate::solution::Selection;

/// Up to this order the rounding errors of a pass stay below the tolerance. Above it, the reversed series gives a
/// second answer with other errors, and the two must agree to this.
const UNCHECKED_ORDER: usize = 3;
const TOLERANCE: f64 = 1e-12;

/// Smooths evenly spaced points: minimise Σ wᵢ(yᵢ − xᵢ)² + λ‖Dx‖², for the differences D of some order.
///
/// It takes linear time and memory, and x has 12 digits at any λ. NaN in y marks a gap, which is filled.
///
/// # Example: fill a gap, with a band
///
/// ```
/// use ndarray::Array1;
/// use ndarray_tikhonov::{Criterion, Smoother};
///
/// let truth = Array1::linspace(0.0_f64, 6.0, 300).sin();
/// let mut y = &truth + Array1::from_shape_fn(300, |i| 0.2 * ((i * i) as f64).sin());
/// y[150] = f64::NAN;
/// let fit = Smoother::tuned(Criterion::reml()).fit(&y)?;
/// let (lower, upper) = fit.bands(0.95)?;
/// assert!(lower[150] < truth[150] && truth[150] < upper[150]);
/// assert!(fit.selection().is_some() && fit.lambda() > 1e3 && fit.degrees_of_freedom() < 20.0);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
///
/// # Example: the options
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::Smoother;
///
/// let fit = Smoother::new(2.0).order(1).weights(&array![2.0, 2.0]).fit(&array![0.0_f64, 3.0])?;
/// assert!((fit.values()[0] - 1.0).abs() < 1e-12 && (fit.into_values()[1] - 2.0).abs() < 1e-12);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Smoother<'a, T> {
    choice: LambdaChoice,
    order: usize,
    weights: Option<Borrowed<'a, T, Ix1>>,
}

impl<'a, T: Scalar<Real = T>> Smoother<'a, T> {
    /// Creates a smoother with a fixed λ ≥ 0.
    ///
    /// See [the example](Self#example-the-options).
    pub fn new(lambda: f64) -> Self {
        Self { choice: LambdaChoice::Fixed(lambda), order: 2, weights: None }
    }

    /// Creates a smoother whose λ `criterion` chooses: by GCV, leave-one-out, REML, the discrepancy principle, or a
    /// number of degrees of freedom. The default criterion is REML, or GCV at order 1. Several series share one λ.
    ///
    /// See [the example](Self#example-fill-a-gap-with-a-band).
    pub fn tuned(criterion: Criterion) -> Self {
        Self { choice: LambdaChoice::Tuned(criterion), ..Self::new(0.0) }
    }

    /// Sets the order of the differences, from 1 to 32. The default is 2, which leaves straight lines free.
    ///
    /// See [the example](Self#example-the-options).
    #[must_use]
    pub fn order(self, order: usize) -> Self {
        Self { order, ..self }
    }

    /// Sets a weight wᵢ ≥ 0 for each point. They are not normalised.
    ///
    /// See [the example](Self#example-the-options).
    #[must_use]
    pub fn weights(self, weights: impl AsArray<'a, T>) -> Self {
        Self { weights: Some(weights.into()), ..self }
    }

    /// Smooths a vector `y`, or each column of a matrix `y`.
    ///
    /// See [the example](Self#example-the-options).
    ///
    /// # Errors
    ///
    /// Fails if an argument is invalid, if a series has fewer points of positive weight than the order, or if a
    /// high order makes the problem too ill conditioned for 12 digits.
    pub fn fit<D: Dimension>(&self, y: &ArrayRef<T, D>) -> Result<SmootherFit<T, D>> {
        let weights = self.weights.as_deref().map(column);
        let columns = as_columns(y)?;
        let (series, x) = smooth(Matrix::vectors(columns), weights, self.order, &self.choice)?;
        // In double precision this reuses the memory of x.
        let values: Vec<T> = x.into_iter().map(|x| T::from_parts(&[x, 0.0])).collect();
        let values = Array2::from_shape_vec(columns.dim().f(), values)
            .expect("each series has a value for each point");
        if Matrix::vectors(values.view()).find(|value| !value.is_finite()).is_some() {
            return Err(Error::out_of_range("a smoothed value is too large for its type"));
        }
        Ok(SmootherFit { values: with_axes(values, y.ndim())?, series })
    }
}

fn smooth(
    y: Matrix<'_>,
    weights: Option<Matrix<'_>>,
    order: usize,
    choice: &LambdaChoice,
) -> Result<(ScaledSeries, Vec<f64>)> {
    let n = y.nrows();
    if !(1..=Sequence::MAX_ORDER).contains(&order) {
        return Err(invalid!("order", "is {order}, but must be from 1 to {}", Sequence::MAX_ORDER));
    }
    check_points(&y)?;
    let weights = checked_weights(weights, n)?;
    let series = |k: usize| {
        let mut y = y.columns(k..k + 1).to_array().into_raw_vec_and_offset().0;
        let mut weights = weights.clone();
        let count = mark_gaps(&mut y, &mut weights);
        let needed = order + usize::from(n == order || matches!(choice, LambdaChoice::Tuned(_)));
        match count >= needed {
            true => Ok(Sequence { order, knots: None, weights, y }),
            false => Err(invalid!(
                "y",
                "has too few points: series {k} has {count} with weight, and differences of order {order} need {needed} here"
            )),
        }
    };
    let scaled = ScaledSeries::new((0..y.ncols()).map(series).collect::<Result<_>>()?, false, choice)?;
    let lambda = scaled.scaled_lambda();
    let unit = power_of_two(scaled.exponent);
    let solve = |(series, level): (&Sequence, &f64)| {
        let mut x = series.solution(lambda);
        if order > UNCHECKED_ORDER {
            let reversed = |values: &Vec<f64>| values.iter().rev().copied().collect();
            let other = Sequence {
                y: reversed(&series.y),
                weights: series.weights.as_ref().map(reversed),
                order,
                knots: None,
            };
            let gap = norm(&(&aview1(&x) - &aview1(&other.solution(lambda)).slice(s![..;-1])));
            if gap.is_nan() || gap > TOLERANCE * norm(&(&aview1(&x) + *level)) {
                return Err(ill_conditioned!(
                    "differences of order {order} are too ill conditioned here for 12 digits; use a lower `order`"
                ));
            }
        }
        x.iter_mut().for_each(|x| *x = (*x + level) * unit);
        Ok(x)
    };
    let mut columns = threads::map(scaled.all.iter().zip(&scaled.levels).collect(), solve).into_iter();
    let mut all = columns.next().unwrap_or(Ok(Vec::new()))?;
    for column in columns {
        all.extend(column?);
    }
    Ok((scaled, all))
}

/// The result of a [`Smoother`]. Its statistics take another pass when they are first requested.
///
/// See [the example](Smoother#example-fill-a-gap-with-a-band).
#[derive(Clone, Debug)]
pub struct SmootherFit<T, D: Dimension = Ix1> {
    values: Array<T, D>,
    series: ScaledSeries,
}

impl<T: Scalar<Real = T>, D: Dimension> SmootherFit<T, D> {
    /// Returns x, in the shape of y.
    ///
    /// See [the example](Smoother#example-the-options).
    pub fn values(&self) -> &Array<T, D> {
        &self.values
    }

    /// Consumes the result, and returns x.
    ///
    /// See [the example](Smoother#example-the-options).
    pub fn into_values(self) -> Array<T, D> {
        self.values
    }

    /// Returns the λ that was given or chosen.
    ///
    /// See [the example](Smoother#example-fill-a-gap-with-a-band).
    pub fn lambda(&self) -> f64 {
        self.series.lambda
    }

    /// For a tuned smoother, returns the criterion's score, and whether that was a true minimum.
    ///
    /// See [the example](Smoother#example-fill-a-gap-with-a-band).
    pub fn selection(&self) -> Option<&Selection> {
        self.series.selection.as_ref()
    }

    /// Returns the effective number of coefficients, tr H. For several series it is their mean.
    ///
    /// See [the example](Smoother#example-fill-a-gap-with-a-band).
    pub fn degrees_of_freedom(&self) -> f64 {
        self.series.degrees_of_freedom()
    }

    /// Returns the lower and upper ends of an interval that contains the true x at each point with the probability
    /// `level`.
    ///
    /// It uses the posterior covariance σ²(W + λDᵀD)⁻¹, and Student's t with m − tr H degrees of freedom. Each series
    /// has its own σ² = Σ wᵢrᵢ²/(m − tr H).
    ///
    /// See [the example](Smoother#example-fill-a-gap-with-a-band).
    ///
    /// # Errors
    ///
    /// Fails unless 0 < `level` < 1, and if m − tr H is too small to estimate the noise.
    pub fn bands(&self, level: f64) -> Result<(Array<T, D>, Array<T, D>)> {
        let x = Matrix::vectors(as_columns(&self.values)?).to_array();
        let mut reach = Array2::zeros(x.dim().f());
        for (k, series) in self.series.all.iter().enumerate() {
            let factor = self.series.band_factor(k, level)?;
            series.leave_one_out(self.series.scaled_lambda(), &mut |i, _, variance| {
                reach[(i, k)] = factor / (variance.recip() + series.weight(i)).sqrt();
            });
        }
        let typed = |end: Array2<f64>| typed_array(end.view(), self.values.ndim(), "the bands");
        Ok((typed(&x - &reach)?, typed(x + reach)?))
    }
}
