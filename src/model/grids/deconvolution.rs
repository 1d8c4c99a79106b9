//! Undoing a known blur.

use ndarray::{Array3, Slice};

use super::data::{GridData, GridOptions, column, entries, grid_options};
use super::fit::{GridEstimate, GridFit};
use super::scene::Scene;
use super::smoother::smooth;
use crate::constrained::solve_bounded;
use crate::matrix::{GridShape, describe_axes, grid_shape};
use crate::model::options::LambdaChoice;
use crate::plan::{Output, Request, automatic_answer};
use crate::prelude::*;
use crate::problem::{IterativeOptions, RealProblem};
use crate::select::{Criterion, Rule, choice, select_on_transform};
use crate::solution::{Optimum, Selection};
use crate::structured::{Edges, RealConvolution};

/// A kernel whose sum is below this share of the sum of its magnitudes does not see the level of the scene.
const LEAST_SUM: f64 = 1e-6;
/// Relative to the squared sum of the kernel. Only the penalty determines the margins, and below this it would cost them their digits.
const LEAST_TUNED_LAMBDA: f64 = 1e-8;

/// Undoes a known blur of a signal, an image or a volume: minimise Σ wᵢ(y − h∗x)ᵢ² + λ·P(x), where P measures roughness.
///
/// The blur is that of a [`Convolution`](crate::Convolution) with the kernel h. A photograph also holds light from beyond its edges,
/// so by default that part of the scene is solved for too, and is then cropped. NaN in y marks a gap. It needs the feature `fft`.
/// [The manual](crate::guide::images) has the methods and the limits.
///
/// # Example: sharpen an image
///
/// ```
/// use ndarray::{Array2, s};
/// use ndarray_tikhonov::{Criterion, Deconvolution};
///
/// let scene = Array2::from_shape_fn((66, 82), |(i, j)| f64::from(i / 8 % 2 == j / 8 % 2));
/// let kernel = ndarray::array![[0.0, 0.1, 0.0], [0.1, 0.6, 0.1], [0.0, 0.1, 0.0]];
/// let photo = Array2::from_shape_fn((64, 80), |(i, j)| {
///     (&scene.slice(s![i..i + 3, j..j + 3]) * &kernel).sum() + 0.003 * ((80 * i + j).pow(2) as f64).sin()
/// });
/// let sharp = Deconvolution::tuned(Criterion::default()).fit(&kernel, &photo)?.into_values();
/// assert!((sharp - scene.slice(s![1..65, 1..81])).pow2().mean().unwrap().sqrt() < 0.02);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
///
/// # Example: the options
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{Deconvolution, Edges};
///
/// let (kernel, y) = (array![0.2_f64, 0.6, 0.2], array![0.0, 1.0, 3.0, 1.0, 0.0]);
/// let peak = Deconvolution::new(1e-6).edges(Edges::Zero).nonnegative().fit(&kernel, &y)?.into_values();
/// assert!((peak[2] - 5.0).abs() < 1e-2 && peak.iter().all(|&x| x >= 0.0));
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Deconvolution<'a, T> {
    options: GridOptions<'a, T>,
    /// `None` if what lies beyond them is unknown.
    edges: Option<Edges>,
    is_nonnegative: bool,
}

impl<'a, T: Scalar<Real = T>> Deconvolution<'a, T> {
    /// With a fixed λ > 0. With [`edges`](Self::edges), λ may be 0.
    ///
    /// See [the example](Self#example-the-options).
    pub fn new(lambda: f64) -> Self {
        Self { options: GridOptions::new(LambdaChoice::Fixed(lambda), 1), edges: None, is_nonnegative: false }
    }

    /// With the λ that `criterion` chooses. The default is the least [expected error](Criterion::expected_error) of x.
    ///
    /// See [the example](Self#example-sharpen-an-image).
    pub fn tuned(criterion: Criterion) -> Self {
        Self { options: GridOptions::new(LambdaChoice::Tuned(criterion), 1), ..Self::new(0.0) }
    }

    grid_options!();

    /// Says what lies beyond the edges, where that is known. With periodic edges the penalty wraps around too.
    ///
    /// See [the example](Self#example-the-options).
    #[must_use]
    pub fn edges(self, edges: Edges) -> Self {
        Self { edges: Some(edges), ..self }
    }

    /// Keeps x at 0 or above. A tuned λ is chosen without that bound.
    ///
    /// See [the example](Self#example-the-options).
    #[must_use]
    pub fn nonnegative(self) -> Self {
        Self { is_nonnegative: true, ..self }
    }

    /// Restores `y`, which the `kernel` has blurred. Both may have any layout. The centre of the kernel is at half its length along each
    /// axis, rounded down. It is not normalised, and it may be larger than `y` unless `edges` are set.
    ///
    /// See [the example](Self#example-sharpen-an-image).
    ///
    /// # Errors
    ///
    /// If an argument is invalid, if `y` is all gaps, if the kernel adds up to 0, or if λ is too small for the tolerance.
    pub fn fit<D: Dimension>(&self, kernel: &ArrayRef<T, D>, y: &ArrayRef<T, D>) -> Result<GridFit<T, D>> {
        let data = self.options.data(&y.view().into_dyn())?;
        let taps = entries("kernel", &kernel.view().into_dyn(), f64::is_finite, "finite")?;
        let blur = Blur::new(taps, kernel.shape(), y.shape(), self.edges)?;
        GridFit::new(blur.restore(data, &self.options.choice, self.is_nonnegative)?, y.raw_dim())
    }
}

struct Blur {
    convolution: RealConvolution,
    taps: Array3<f64>,
    edges: Option<Edges>,
    /// Where those are unknown.
    scene: Option<Scene>,
}

impl Blur {
    fn new(
        taps: Vec<f64>,
        kernel_axes: &[usize],
        image_axes: &[usize],
        edges: Option<Edges>,
    ) -> Result<Self> {
        let [own, other] = [kernel_axes, image_axes].map(describe_axes);
        if kernel_axes.len() != image_axes.len() {
            return Err(invalid!(
                "kernel",
                "has the shape {own}, but `y` has {other}; they need the same number of dimensions"
            ));
        }
        if edges.is_some() && kernel_axes.iter().zip(image_axes).any(|(kernel, image)| kernel > image) {
            return Err(invalid!(
                "kernel",
                "has the shape {own}, which is larger than the {other} of `y`; leave `edges` unset, or crop it"
            ));
        }
        if aview1(&taps).sum().abs() <= LEAST_SUM * aview1(&taps).abs().sum() {
            return Err(invalid!(
                "kernel",
                "is zero or adds up to zero, so `y` does not determine the level of x; a blur adds up to 1"
            ));
        }
        let [kernel, image]: [GridShape; 2] =
            [kernel_axes, image_axes].map(|axes| grid_shape(axes).expect("they were checked"));
        let scene = edges.is_none().then(|| Scene::new(image, kernel)).transpose()?;
        let shape = scene.as_ref().map_or(image, |scene| scene.shape);
        let taps = Array3::from_shape_vec(kernel, taps).expect("it has that size");
        let convolution =
            RealConvolution::new(taps.flatten().to_vec(), kernel, shape, edges.unwrap_or(Edges::Periodic));
        Ok(Self { taps, convolution, edges, scene })
    }

    /// The least expected error in the modes of mirrored edges, which take one transform. That rule allows for the error of such edges.
    fn select_on_cosines(&self, image: &GridData, criterion: &Criterion) -> Result<Selection> {
        let mut complete = GridData { weights: None, ..image.clone() };
        let mut mean_weight = 1.0;
        if let Some(weights) = &image.weights {
            complete.y =
                smooth(GridData { order: 1, ..image.clone() }, &LambdaChoice::Fixed(0.0))?.x.to_vec();
            mean_weight =
                aview1(weights).sum() / weights.iter().filter(|&&weight| weight > 0.0).count() as f64;
        }
        complete.centre();
        let middle = self.taps.slice_each_axis(|axis| {
            let length = axis.len.min(image.grid.shape[axis.axis.index()]);
            Slice::from(axis.len / 2 - length / 2..axis.len / 2 - length / 2 + length)
        });
        let mirrored = RealConvolution::new(
            middle.flatten().to_vec(),
            middle.dim().into(),
            image.grid.shape,
            Edges::Reflect,
        );
        let found = select_on_transform(complete.problem(mirrored.matrix()), column(&complete.y), criterion)?;
        let least = LEAST_TUNED_LAMBDA * self.taps.sum().powi(2);
        let optimum = if found.lambda < least { Optimum::LowerEnd } else { found.optimum };
        Ok(Selection { lambda: found.lambda.max(least) * mean_weight, optimum, ..found })
    }

    fn select(&self, image: &GridData, whole: &GridData, criterion: &Criterion) -> Result<Selection> {
        criterion.check()?;
        match (self.edges, &criterion.rule) {
            (None | Some(Edges::Reflect), Rule::ExpectedError) => self.select_on_cosines(image, criterion),
            _ => choice(
                RealProblem::Regression(whole.problem(self.convolution.matrix())),
                column(&whole.y),
                criterion,
            ),
        }
    }

    fn restore(
        &self,
        mut image: GridData,
        choice: &LambdaChoice,
        is_nonnegative: bool,
    ) -> Result<GridEstimate> {
        image.grid.wraps = self.edges == Some(Edges::Periodic);
        let embedded = self.scene.as_ref().map(|scene| scene.data(&image));
        let whole = embedded.as_ref().unwrap_or(&image);
        let (lambda, selection) = match choice {
            LambdaChoice::Fixed(0.0) if self.scene.is_some() => {
                return Err(invalid!(
                    "lambda",
                    "is 0, which leaves the scene beyond the edges undetermined; use λ > 0, or set `edges`"
                ));
            }
            &LambdaChoice::Fixed(lambda) => (lambda, None),
            LambdaChoice::Tuned(criterion) => {
                let selection = self.select(&image, whole, criterion).map_err(Error::of_tuned_call)?;
                (selection.lambda(), Some(selection))
            }
        };
        let (problem, y, tolerance) =
            (whole.problem(self.convolution.matrix()), column(&whole.y), Some(whole.tolerance));
        let mut answer = automatic_answer(
            RealProblem::Regression(problem),
            Request::Auto,
            tolerance,
            y,
            lambda,
            Output::X,
        )?;
        if is_nonnegative && answer.x.iter().any(|&x| x < 0.0) {
            let bounds = [0.0, f64::INFINITY].map(|bound| Array1::from_elem(whole.y.len(), bound));
            let options = IterativeOptions {
                tolerance,
                start: Some(Matrix::vectors(answer.x.view())),
                ..Default::default()
            };
            answer = solve_bounded(problem, &bounds, &options, y, lambda)?;
        }
        if answer.report.error_estimate > whole.tolerance {
            let reached = answer.report.error_estimate;
            return Err(ill_conditioned!("the iteration stalls at an error of {reached:.0e}")
                .with_remedies("raise `tolerance` or λ", "raise `tolerance`"));
        }
        let x = self.scene.iter().fold(answer.x.remove_axis(Axis(1)), |x, scene| scene.crop(x));
        Ok(GridEstimate { x, lambda, selection })
    }
}
