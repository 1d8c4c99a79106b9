//! Smoothing and filling gaps on a grid.

use super::data::{GridData, GridOptions, grid_options, slice_column};
use super::fit::{GridEstimate, GridFit};
use crate::matrix::Csr;
use crate::model::options::choose_lambda;
use crate::optimize::check_length;
use crate::plan::{Output, Request, automatic_answer};
use crate::prelude::*;
use crate::problem::RealProblem;
use crate::select::{Criterion, LambdaChoice, select_on_grid};
use crate::system::GridProblem;

/// The fourth power of a step, and its reciprocal, stay far within the range of an f64.
const GREATEST_STEP: f64 = 1e20;

/// Denoises an array of one to three dimensions, and fills its gaps: minimise Σ wᵢ(yᵢ − xᵢ)² + λ·P(x), where P
/// measures roughness.
///
/// NaN in y marks a gap. To grid scattered points, put each at its nearest node of an array of NaN. [The
/// manual](crate::guide::images) has the methods and the limits.
///
/// # Example: denoise an image and fill a hole
///
/// ```
/// use ndarray::{Array2, s};
/// use ndarray_tikhonov::{Criterion, GridSmoother};
///
/// let truth = Array2::from_shape_fn((60, 80), |(i, j)| (i as f64 / 15.0).sin() * (j as f64 / 20.0).cos());
/// let mut y = &truth + Array2::from_shape_fn((60, 80), |(i, j)| 0.2 * ((80 * i + j).pow(2) as f64).sin());
/// y.slice_mut(s![20..30, 40..50]).fill(f64::NAN);
/// let fit = GridSmoother::tuned(Criterion::default()).order(2).fit(&y)?;
/// assert!((fit.values() - truth).pow2().mean().unwrap().sqrt() < 0.03);
/// assert_eq!(fit.selection().unwrap().lambda(), fit.lambda());
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
///
/// # Example: the options
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::GridSmoother;
///
/// let (y, weights) = (array![[0.0_f64, 3.0]], array![[2.0, 2.0]]);
/// let model = GridSmoother::new(8.0).order(1).spacing(&[1.0, 2.0]).weights(&weights).tolerance(1e-9);
/// assert!((model.fit(&y)?.into_values()[(0, 0)] - 1.0).abs() < 1e-9);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct GridSmoother<'a, T> {
    options: GridOptions<'a, T>,
    spacing: Option<Vec<f64>>,
}

impl<'a, T: Scalar<Real = T>> GridSmoother<'a, T> {
    /// Creates a model with a fixed λ ≥ 0. At λ = 0 it keeps the values of y, and fills the gaps as smoothly as it
    /// can.
    ///
    /// See [the example](Self#example-the-options).
    pub fn new(lambda: f64) -> Self {
        Self { options: GridOptions::new(LambdaChoice::Fixed(lambda)), spacing: None }
    }

    /// Creates a model whose λ `criterion` chooses. The default estimates the noise from the highest frequencies,
    /// and takes the λ with the least estimated error. Where the gaps leave too little data for that, it uses GCV.
    ///
    /// See [the example](Self#example-denoise-an-image-and-fill-a-hole).
    pub fn tuned(criterion: Criterion) -> Self {
        Self { options: GridOptions::new(LambdaChoice::Tuned(criterion)), spacing: None }
    }

    grid_options!();

    /// Sets the step along each axis, which is 1 by default. Each difference is divided by its step.
    ///
    /// See [the example](Self#example-the-options).
    #[must_use]
    pub fn spacing(self, steps: &[f64]) -> Self {
        Self { spacing: Some(steps.to_vec()), ..self }
    }

    /// Smooths `y`, which may have any layout. The tolerance is relative to the deviation of x from the mean of y.
    ///
    /// See [the example](Self#example-the-options).
    ///
    /// # Errors
    ///
    /// Fails if an argument is invalid, if `y` is all gaps, or if at order 2 its values do not determine a plane.
    pub fn fit<D: Dimension>(&self, y: &ArrayRef<T, D>) -> Result<GridFit<T, D>> {
        let mut data = self.options.data(&y.view().into_dyn())?;
        if let Some(steps) = &self.spacing {
            data.grid.couplings = couplings(steps, y.ndim())?;
        }
        GridFit::new(smooth(data, &self.options.choice)?, y.raw_dim())
    }
}

fn couplings(steps: &[f64], axes: usize) -> Result<[f64; 3]> {
    check_length("spacing", steps.len(), axes, "dimensions in `y`")?;
    if let Some(step) = steps.iter().find(|step| !(GREATEST_STEP.recip()..=GREATEST_STEP).contains(step)) {
        return Err(invalid!("spacing", "holds {step:?}, but each step must be from 1e-20 to 1e20"));
    }
    // An axis that was not given has one point, and takes the step of the first.
    Ok([0, 1, 2].map(|axis: usize| steps[(axis + axes).saturating_sub(3)].powi(-2)))
}

pub(super) fn smooth(mut data: GridData, choice: &LambdaChoice) -> Result<GridEstimate> {
    let level = data.centre();
    let identity = Csr::diagonal(vec![1.0; data.y.len()]);
    let problem = data.problem(identity.matrix());
    let real = RealProblem::Regression(problem);
    if data.order == 2
        && data.weights.is_some()
        && GridProblem::new(&real).is_some_and(|grid| grid.thickness().is_none())
    {
        return Err(invalid!(
            "y",
            "has its values on one point, line or plane, which leaves the slope across that free at order 2; add a value off it, or use `order(1)`"
        ));
    }
    let (lambda, selection) =
        choose_lambda(choice, &|criterion| select_on_grid(problem, &data.y, criterion))?;
    let answer = automatic_answer(
        real,
        Request::Auto,
        Some(data.tolerance),
        slice_column(&data.y),
        lambda,
        Output::X,
    )?;
    Ok(GridEstimate { x: answer.x.remove_axis(Axis(1)) + level, lambda, selection })
}
