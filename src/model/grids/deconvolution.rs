//! Undoing a known blur.

use super::blur::Blur;
use super::data::{GridOptions, entries, grid_options};
use super::fit::GridFit;
use crate::prelude::*;
use crate::select::{Criterion, LambdaChoice};
use crate::structured::Edges;

/// Undoes a known blur of a signal, an image or a volume: minimise Σ wᵢ(y − h∗x)ᵢ² + λ·P(x), where P measures
/// roughness.
///
/// The blur is that of a [`Convolution`](crate::Convolution) with the kernel h. A photograph also holds light from
/// beyond its edges, so by default that part of the scene is solved for too, and is then cropped. NaN in y marks a
/// gap. It needs the feature `fft`. [The manual](crate::guide::images) has the methods and the limits.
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
    /// It is `None` if the scene beyond the edges is unknown.
    edges: Option<Edges>,
    is_nonnegative: bool,
}

impl<'a, T: Scalar<Real = T>> Deconvolution<'a, T> {
    /// Creates a model with a fixed λ > 0. With [`edges`](Self::edges), λ may be 0.
    ///
    /// See [the example](Self#example-the-options).
    pub fn new(lambda: f64) -> Self {
        Self { options: GridOptions::new(LambdaChoice::Fixed(lambda)), edges: None, is_nonnegative: false }
    }

    /// Creates a model whose λ `criterion` chooses. The default is the least [expected
    /// error](Criterion::expected_error) of x.
    ///
    /// See [the example](Self#example-sharpen-an-image).
    pub fn tuned(criterion: Criterion) -> Self {
        Self { options: GridOptions::new(LambdaChoice::Tuned(criterion)), ..Self::new(0.0) }
    }

    grid_options!();

    /// Says what lies beyond the edges, where that is known. With periodic edges the penalty wraps around too.
    ///
    /// See [the example](Self#example-the-options).
    #[must_use]
    pub fn edges(self, edges: Edges) -> Self {
        Self { edges: Some(edges), ..self }
    }

    /// Keeps x at 0 or above. A tuned λ is chosen without that bound. The iteration is then far slower, so give a large
    /// image a `tolerance` such as 10⁻².
    ///
    /// See [the example](Self#example-the-options).
    #[must_use]
    pub fn nonnegative(self) -> Self {
        Self { is_nonnegative: true, ..self }
    }

    /// Restores `y`, which the `kernel` has blurred. Both may have any layout. The centre of the kernel is at half
    /// its length along each axis, rounded down. It is not normalised, and it may be larger than `y` unless `edges`
    /// are set.
    ///
    /// See [the example](Self#example-sharpen-an-image).
    ///
    /// # Errors
    ///
    /// Fails if an argument is invalid, if `y` is all gaps, if the kernel adds up to 0, or if λ is too small for
    /// the tolerance.
    pub fn fit<D: Dimension>(&self, kernel: &ArrayRef<T, D>, y: &ArrayRef<T, D>) -> Result<GridFit<T, D>> {
        let data = self.options.data(&y.view().into_dyn())?;
        let taps = entries("kernel", &kernel.view().into_dyn(), |_, value| value.is_finite(), "finite")?;
        let blur = Blur::new(taps, kernel.shape(), y.shape(), self.edges)?;
        GridFit::new(blur.restore(data, &self.options.choice, self.is_nonnegative)?, y.raw_dim())
    }
}
