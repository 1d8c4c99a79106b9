//! The options that the models share, and their checked data.

use ndarray::{ArrayRefD, ArrayViewD};

use crate::matrix::{check_sides, describe_axes, grid_shape};
use crate::model::options::mark_gaps;
use crate::optimize::column;
use crate::penalty::{Differences, Form, Grid};
use crate::prelude::*;
use crate::problem::Regression;
use crate::select::LambdaChoice;

/// The default tolerance. An image displays fewer than three digits.
const TOLERANCE: f64 = 1e-4;

#[derive(Clone, Debug)]
pub(super) struct GridOptions<'a, T> {
    pub choice: LambdaChoice,
    pub order: usize,
    pub weights: Option<ArrayViewD<'a, T>>,
    pub tolerance: Option<f64>,
}

/// Values in double precision, row by row.
#[derive(Clone)]
pub(super) struct GridData {
    pub grid: Grid,
    pub order: usize,
    /// It is 0 wherever the weight is 0.
    pub y: Vec<f64>,
    /// They are 0 at gaps. `None` means that all are 1.
    pub weights: Option<Vec<f64>>,
    pub tolerance: f64,
}

/// Checks and copies the entries of the argument `name`, row by row. `rule` describes `is_valid` for the message.
pub(super) fn entries<T: Scalar<Real = T>>(
    name: &'static str,
    array: &ArrayRefD<T>,
    is_valid: impl Fn(usize, f64) -> bool,
    rule: &str,
) -> Result<Vec<f64>> {
    if grid_shape(array.shape()).is_none() || array.ndim() == 0 {
        return Err(invalid!(name, "has {} dimensions, but must have 1, 2 or 3", array.ndim()));
    }
    if array.is_empty() {
        return Err(invalid!(
            name,
            "is empty: its shape is {}; it needs at least one entry",
            describe_axes(array.shape())
        ));
    }
    check_sides(name, (array.len(), 1), 1)?;
    let values = column(&array.flatten()).to_array().into_raw_vec_and_offset().0;
    let Some(place) = (0..values.len()).find(|&point| !is_valid(point, values[point])) else {
        return Ok(values);
    };
    let index = ndarray::indices(array.shape()).into_iter().nth(place).expect("it is in the array");
    Err(invalid!(name, "holds {:?} at index {:?}; every entry must be {rule}", values[place], index.slice()))
}

impl<T: Scalar<Real = T>> GridOptions<'_, T> {
    pub fn new(choice: LambdaChoice) -> Self {
        Self { choice, order: 1, weights: None, tolerance: None }
    }

    pub fn data(&self, y: &ArrayRefD<T>) -> Result<GridData> {
        let order = self.order;
        let axes = y.shape();
        if let LambdaChoice::Fixed(lambda) = self.choice {
            check::nonnegative_number("lambda", lambda)?;
        }
        if !(1..=2).contains(&order) {
            return Err(invalid!("order", "is {order}, but must be 1 or 2"));
        }
        let tolerance = check::tolerance(self.tolerance, T::EPSILON, [TOLERANCE; 2])?;
        let mut y = entries("y", y, |_, value| !value.is_infinite(), "finite, or NaN to mark a gap")?;
        if axes.iter().all(|&length| length <= order) {
            return Err(invalid!(
                "y",
                "has the shape {}, but differences of order {order} need an axis of {} points",
                describe_axes(axes),
                order + 1
            ));
        }
        if let Some(weights) = self.weights.as_ref().filter(|weights| weights.shape() != axes) {
            let [own, other] = [weights.shape(), axes].map(describe_axes);
            return Err(invalid!(
                "weights",
                "has the shape {own}, but `y` has {other}; it needs one entry for each point"
            ));
        }
        let is_weight =
            |point: usize, weight: f64| y[point].is_nan() || (0.0..f64::INFINITY).contains(&weight);
        let mut weights = self
            .weights
            .as_ref()
            .map(|given| entries("weights", given, is_weight, "finite and 0 or more"))
            .transpose()?;
        if mark_gaps(&mut y, &mut weights) == 0 {
            return Err(invalid!(
                "y",
                "is all gaps: every entry is NaN or has no weight; it needs some values"
            ));
        }
        Ok(GridData { grid: Grid { is_mixed: true, ..Grid::new(axes) }, order, y, weights, tolerance })
    }
}

pub(super) fn slice_column(values: &[f64]) -> Matrix<'_> {
    Matrix::vectors(aview1(values).insert_axis(Axis(1)))
}

impl GridData {
    pub fn problem<'p>(&'p self, a: Matrix<'p>) -> Regression<'p> {
        let penalty = Form::Difference(Differences { order: self.order, parts: 1, grid: Some(self.grid) });
        Regression {
            a,
            penalty,
            weights: self.weights.as_deref().map(slice_column),
            prior: None,
            backend: Default::default(),
        }
    }

    /// Subtracts the weighted mean from the points of positive weight, and returns it.
    pub fn centre(&mut self) -> f64 {
        let heaviest = self.weights.as_ref().map_or(1.0, |weights| max_abs(&aview1(weights)));
        let weight = |point: usize| self.weights.as_ref().map_or(1.0, |weights| weights[point] / heaviest);
        let total: f64 = (0..self.y.len()).map(weight).sum();
        let mean = self.y.iter().enumerate().map(|(point, y)| weight(point) / total * y).sum();
        let is_live = |point: usize| self.weights.as_ref().is_none_or(|weights| weights[point] > 0.0);
        self.y.iter_mut().enumerate().filter(|(point, _)| is_live(*point)).for_each(|(_, y)| *y -= mean);
        mean
    }
}

/// The builder methods of a model that has such `options`.
macro_rules! grid_options {
    () => {
        /// Sets a weight wᵢ ≥ 0 for each point, in the shape of y. They are not normalised.
        ///
        /// See [the example for `GridSmoother`](crate::GridSmoother#example-the-options).
        #[must_use]
        pub fn weights<D: ndarray::Dimension>(mut self, weights: impl ndarray::AsArray<'a, T, D>) -> Self {
            self.options.weights = Some(weights.into().into_dyn());
            self
        }

        /// Sets the error of x that an iteration may leave, relative to the norm of x. The default is 10⁻⁴.
        ///
        /// See [the example for `GridSmoother`](crate::GridSmoother#example-the-options).
        #[must_use]
        pub fn tolerance(mut self, tolerance: f64) -> Self {
            self.options.tolerance = Some(tolerance);
            self
        }

        /// Sets the penalty. Order 1, the default, is the sum of the squared first differences along each axis,
        /// which is the energy of a membrane. Order 2 is that of a thin plate, in two dimensions Σ (x_uu² + 2·x_uv²
        /// + x_vv²). It leaves planes free, and gives a smoother result.
        ///
        /// See [the example for `GridSmoother`](crate::GridSmoother#example-the-options).
        #[must_use]
        pub fn order(mut self, order: usize) -> Self {
            self.options.order = order;
            self
        }
    };
}
pub(super) use grid_options;
