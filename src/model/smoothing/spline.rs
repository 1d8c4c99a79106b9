//! The natural cubic smoothing spline (Green and Silverman 1994).

use std::marker::PhantomData;

use ndarray::{AsArray, Ix1};

use super::scaled::{ScaledSeries, check_points, checked_weights};
use crate::kernel::{Sequence, typed_vector};
use crate::optimize::{check_length, column};
use crate::prelude::*;
use crate::scalar::Borrowed;
use crate::select::{Criterion, LambdaChoice};
use crate::solution::Selection;

/// The curve f that minimises Σ wᵢ(yᵢ − f(tᵢ))² + λ∫f″(t)²dt. It is cubic between the abscissae, and linear beyond
/// them. λ is in the units of t, as in SciPy's `make_smoothing_spline`.
///
/// The abscissae may be unsorted, tied, or as large as timestamps. Points whose y is NaN are left out. It takes
/// linear time and memory, but for sorting, and the values have 12 digits at any λ.
///
/// # Example: a slope from noisy points
///
/// ```
/// use ndarray::{Array1, array};
/// use ndarray_tikhonov::{Criterion, Spline};
///
/// let t = Array1::from_shape_fn(200, |i| (i as f64 * 0.618).fract() * 6.0);
/// let y = t.sin() + Array1::from_shape_fn(200, |i| 0.05 * ((i * i) as f64).sin());
/// let (curve, at) = (Spline::tuned(Criterion::reml()).fit(&t, &y)?, array![3.0]);
/// assert!((curve.derivative(&at, 1)?[0] - 3.0_f64.cos()).abs() < 0.1);
/// let (lower, upper) = curve.bands(&at, 0.99)?;
/// assert!(lower[0] < 3.0_f64.sin() && 3.0_f64.sin() < upper[0]);
/// assert!(curve.selection().is_some() && curve.lambda() > 0.0 && curve.degrees_of_freedom() < 30.0);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
///
/// # Example: the options
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::Spline;
///
/// let (t, y) = (array![0.0_f64, 1.0, 1.0], array![0.0, 0.0, 4.0]);
/// let curve = Spline::new(0.5).weights(&array![1.0, 1.0, 3.0]).fit(&t, &y)?;
/// assert!((curve.predict(&array![2.0])?[0] - 6.0).abs() < 1e-12);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Spline<'a, T> {
    choice: LambdaChoice,
    weights: Option<Borrowed<'a, T, Ix1>>,
}

/// Checks that the argument `t` is finite, and copies it.
fn abscissae(t: Matrix<'_>) -> Result<Vec<f64>> {
    check::size("t", &t)?;
    check::solution_size("t", &t.t(), 1)?;
    check::finite("t", &t)?;
    Ok(t.to_array().into_raw_vec_and_offset().0)
}

impl<'a, T: Scalar<Real = T>> Spline<'a, T> {
    /// Creates a spline with a fixed λ ≥ 0.
    ///
    /// See [the example](Self#example-the-options).
    pub fn new(lambda: f64) -> Self {
        Self { choice: LambdaChoice::Fixed(lambda), weights: None }
    }

    /// Creates a spline whose λ `criterion` chooses, as for a [`Smoother`](crate::Smoother::tuned). Each point
    /// counts as one observation, also where abscissae are tied.
    ///
    /// See [the example](Self#example-a-slope-from-noisy-points).
    pub fn tuned(criterion: Criterion) -> Self {
        Self { choice: LambdaChoice::Tuned(criterion), weights: None }
    }

    /// Sets a weight wᵢ ≥ 0 for each point. They are not normalised.
    ///
    /// See [the example](Self#example-the-options).
    #[must_use]
    pub fn weights(self, weights: impl AsArray<'a, T>) -> Self {
        Self { weights: Some(weights.into()), ..self }
    }

    /// Fits the points (`t`, `y`).
    ///
    /// See [the example](Self#example-the-options).
    ///
    /// # Errors
    ///
    /// Fails if an argument is invalid, or fewer than two distinct abscissae have weight.
    pub fn fit(&self, t: &ArrayRef1<T>, y: &ArrayRef1<T>) -> Result<SplineFit<T>> {
        let curve = Curve::new(column(t), column(y), self.weights.as_deref().map(column), &self.choice)?;
        Ok(SplineFit::new(curve, false))
    }
}

#[derive(Clone, Debug)]
pub(super) struct Curve {
    pub series: ScaledSeries,
    /// f and its three derivatives at each knot, in the units of the series.
    pub derivatives: Vec<f64>,
    /// False after loading a file that was saved without y.
    #[cfg(feature = "serde")]
    pub has_y: bool,
}

impl Curve {
    fn new(t: Matrix<'_>, y: Matrix<'_>, weights: Option<Matrix<'_>>, choice: &LambdaChoice) -> Result<Self> {
        check_length("y", y.nrows(), t.nrows(), "points in `t`")?;
        check_points(&y)?;
        let mut t = abscissae(t)?;
        let mut weights = checked_weights(weights, y.nrows())?;
        let mut y = y.to_array().into_raw_vec_and_offset().0;
        let is_used = |&i: &usize| !y[i].is_nan() && weights.as_ref().is_none_or(|weights| weights[i] > 0.0);
        if !(t.is_sorted() && (0..t.len()).all(|i| is_used(&i))) {
            let mut order: Vec<(f64, usize)> = (0..t.len()).filter(is_used).map(|i| (t[i], i)).collect();
            order.sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
            for values in [&mut t, &mut y].into_iter().chain(&mut weights) {
                *values = order.iter().map(|&(_, i)| values[i]).collect();
            }
        }
        Self::of_sorted(t, y, false, weights, choice)
    }

    pub fn of_sorted(
        t: Vec<f64>,
        y: Vec<f64>,
        is_centred: bool,
        weights: Option<Vec<f64>>,
        choice: &LambdaChoice,
    ) -> Result<Self> {
        let half_range = t.first().zip(t.last()).and_then(|(first, last)| exponent(last / 2.0 - first / 2.0));
        let Some(e) = half_range.filter(|_| t.len() > 2 || matches!(choice, LambdaChoice::Fixed(_))) else {
            return Err(invalid!(
                "t",
                "has too few points with weight: a spline needs 2 distinct abscissae, and 3 points to choose λ"
            ));
        };
        let knots = Some((t, power_of_two((-e - 1).clamp(-MAX_EXPONENT, MAX_EXPONENT))));
        let series = ScaledSeries::new(vec![Sequence { order: 2, knots, weights, y }], is_centred, choice)?;
        Ok(Self {
            derivatives: series.all[0].solution(series.scaled_lambda()),
            series,
            #[cfg(feature = "serde")]
            has_y: true,
        })
    }

    pub fn knots(&self) -> (&[f64], f64) {
        self.series.all[0].knots.as_ref().map_or((&[], 1.0), |(knots, scale)| (knots, *scale))
    }

    /// Evaluates the derivative of this `order` by Taylor's formula from the knot on the left.
    fn at(&self, places: &[f64], order: usize) -> Array1<f64> {
        let (knots, scale) = self.knots();
        let mut after = 0;
        let e = self.series.exponent + order.min(4) as i32 * exponent(scale).unwrap_or(0);
        let value = |&place: &f64| {
            // Places that come in order need no search.
            let is_after =
                |k: usize| k > 0 && knots.get(k).is_some_and(|&next| knots[k - 1] <= place && place < next);
            after = [after, after + 1]
                .into_iter()
                .find(|&k| is_after(k))
                .unwrap_or_else(|| knots.partition_point(|&knot| knot <= place));
            let i = after.saturating_sub(1);
            let [f, slope, curvature, third] = self.derivatives.as_chunks().0[i];
            let h = place * scale - knots[i] * scale;
            let is_outside = after == 0 || after == knots.len();
            let (curvature, third) = if is_outside { (0.0, 0.0) } else { (curvature, third) };
            let value = match order {
                0 => self.series.levels[0] + (f + h * (slope + h * (curvature / 2.0 + h * third / 6.0))),
                1 => slope + h * (curvature + h * third / 2.0),
                2 => curvature + h * third,
                3 => third,
                _ => 0.0,
            };
            scalbn(value, e)
        };
        places.iter().map(value).collect()
    }

    fn bands(&self, places: &[f64], level: f64) -> Result<[Array1<f64>; 2]> {
        let factor = self.series.band_factor(0, level)?;
        let mut order = Vec::from_iter(0..places.len());
        order.sort_by(|&i, &j| places[i].total_cmp(&places[j]));
        let sorted = Vec::from_iter(order.iter().map(|&i| places[i]));
        let mut reach = Array1::zeros(places.len());
        let visit = &mut |k: usize, _, variance: f64| reach[order[k]] = factor * variance.sqrt();
        self.series.all[0].between_knots(self.series.scaled_lambda(), &sorted, visit);
        let centres = self.at(places, 0);
        Ok([&centres - &reach, centres + reach])
    }
}

/// The result of a [`Spline`]. With the feature `serde` it can be [saved](crate::guide::saving). The points that it
/// was fitted to can be recovered from its curve.
///
/// See [the example](Spline#example-a-slope-from-noisy-points).
#[derive(Clone, Debug)]
pub struct SplineFit<T> {
    pub(super) curve: Curve,
    pub(super) saves_data: bool,
    element: PhantomData<T>,
}

impl<T: Scalar<Real = T>> SplineFit<T> {
    pub(super) fn new(curve: Curve, saves_data: bool) -> Self {
        Self { curve, saves_data, element: PhantomData }
    }

    /// Makes `serde` write the values of y in place of the curve, which makes the file smaller. Either file
    /// supports every method.
    ///
    /// See [the manual](crate::guide::saving).
    #[must_use]
    pub fn with_saved_data(mut self) -> Self {
        self.saves_data = true;
        self
    }

    /// Returns f at each of `t`.
    ///
    /// See [the example](Spline#example-the-options).
    ///
    /// # Errors
    ///
    /// Fails if `t` is not finite, or a value overflows.
    pub fn predict(&self, t: &ArrayRef1<T>) -> Result<Array1<T>> {
        self.derivative(t, 0)
    }

    /// Returns the derivative of f of this `order`. The third jumps at a knot, and is taken from the right.
    ///
    /// See [the example](Spline#example-a-slope-from-noisy-points).
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`predict`](Self::predict).
    pub fn derivative(&self, t: &ArrayRef1<T>, order: usize) -> Result<Array1<T>> {
        typed_vector(&self.curve.at(&abscissae(column(t))?, order), "the curve")
    }

    /// Returns the lower and upper ends of Wahba's (1983) Bayesian interval for f at each of `t`, with the
    /// probability `level`. σ and Student's t are as for [`SmootherFit::bands`](crate::SmootherFit::bands). Each
    /// call takes a pass over the points of the fit.
    ///
    /// See [the example](Spline#example-a-slope-from-noisy-points).
    ///
    /// # Errors
    ///
    /// Fails as [`predict`](Self::predict) does, unless 0 < `level` < 1, and if m − tr H is too small to estimate
    /// the noise.
    pub fn bands(&self, t: &ArrayRef1<T>, level: f64) -> Result<(Array1<T>, Array1<T>)> {
        let [lower, upper] = self.curve.bands(&abscissae(column(t))?, level)?;
        Ok((typed_vector(&lower, "the bands")?, typed_vector(&upper, "the bands")?))
    }

    /// Returns the λ that was given or chosen.
    ///
    /// See [the example](Spline#example-a-slope-from-noisy-points).
    pub fn lambda(&self) -> f64 {
        self.curve.series.lambda
    }

    /// For a tuned spline, returns the criterion's score, and whether that was a true minimum.
    ///
    /// See [the example](Spline#example-a-slope-from-noisy-points).
    pub fn selection(&self) -> Option<&Selection> {
        self.curve.series.selection.as_ref()
    }

    /// Returns the effective number of coefficients, tr H.
    ///
    /// See [the example](Spline#example-a-slope-from-noisy-points).
    pub fn degrees_of_freedom(&self) -> f64 {
        self.curve.series.degrees_of_freedom()
    }
}
