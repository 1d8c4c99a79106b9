//! Convolutions of signals and images, by the fast Fourier transform.

use std::fmt;
use std::marker::PhantomData;
use std::sync::OnceLock;

use ndarray::ArrayViewMut1;

use super::circulant::Circulant;
use super::cosine::Cosines;
use super::padding::{Edges, Padding};
use super::typed::apply;
use crate::backend::GridFft;
use crate::matrix::{
    ExactEntries, LinearOperator, Modes, Multiply, MultiplyTwice, Operand, Structure, check_sides,
};
use crate::prelude::*;

/// The matrix that blurs a signal or an image with a kernel h: (Ax)(i) = Σ h(k)·x(i + c − k), whose centre is c = len/2.
///
/// Pass `&convolution` as the matrix of a problem, or as the L of a penalty. An image is flattened row by row, and
/// the result has its shape. For a kernel of odd size this is SciPy's `ndimage.convolve`. It needs the feature `fft`.
///
/// Where a transform diagonalises both A and the penalty, a solve and a choice of λ are exact, and cost a few
/// transforms. Elsewhere they iterate. [The manual](crate::guide::images) says which is which.
///
/// # Example: each kind of edge
///
/// ```
/// use ndarray::{Array1, array};
/// use ndarray_tikhonov::{Convolution, Edges, LeastSquares, LinearOperator};
///
/// let (kernel, x) = (array![1.0_f64, 4.0, 2.0], array![1.0, 2.0, 3.0, 4.0]);
/// for (edges, first) in [(Edges::Zero, 6.0), (Edges::Periodic, 14.0), (Edges::Reflect, 8.0)] {
///     let (blur, mut y) = (Convolution::signal(&kernel, 4, edges)?, Array1::zeros(4));
///     blur.apply(x.view(), y.view_mut())?;
///     assert!((y[0] - first).abs() < 1e-12);
///     assert!((LeastSquares::new(&blur).solve(&y, 0.0)?.x()[3] - 4.0).abs() < 1e-9);
/// }
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
///
/// # Example: sharpen an image
///
/// ```
/// use ndarray::{Array1, Array2, array};
/// use ndarray_tikhonov::{Convolution, Criterion, Edges, LeastSquares, LinearOperator};
///
/// let kernel = array![[0.0, 0.1, 0.0], [0.1, 0.6, 0.1], [0.0, 0.1, 0.0]];
/// let blur = Convolution::image(&kernel, (64, 48), Edges::Reflect)?;
/// let truth = Array2::from_shape_fn((64, 48), |(i, j)| f64::from(i / 8 % 2 == j / 8 % 2)).into_flat();
/// let mut y = Array1::zeros(64 * 48);
/// blur.apply(truth.view(), y.view_mut())?;
/// y += &Array1::from_shape_fn(64 * 48, |i| 0.003 * ((i * i) as f64).sin());
/// let x = LeastSquares::new(&blur).solve_tuned(&y, Criterion::default())?.into_x();
/// assert!((x - truth).iter().all(|error| error.abs() < 0.05));
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Convolution<T>(RealConvolution, PhantomData<fn() -> T>);

impl<T: Scalar> Convolution<T> {
    /// For signals of this `length`.
    ///
    /// See [the example](Self#example-each-kind-of-edge).
    ///
    /// # Errors
    ///
    /// As [`image`](Self::image).
    pub fn signal(kernel: &ArrayRef1<T>, length: usize, edges: Edges) -> Result<Self> {
        let entries = Matrix::vectors(kernel.view().insert_axis(Axis(1)));
        let sizes = [kernel.len(), length].map(|length| format!("of length {length}"));
        check_kernel(entries, ("length", (length, 1)), sizes, "signal")?;
        Ok(Self(RealConvolution::new(entries, (1, kernel.len()), (1, length), edges), PhantomData))
    }

    /// For images whose `shape` is their rows and columns.
    ///
    /// See [the example](Self#example-sharpen-an-image).
    ///
    /// # Errors
    ///
    /// If the kernel is empty, is not finite or is larger than the image, or if the image has more than 2²⁸ real
    /// numbers.
    pub fn image(kernel: &ArrayRef2<T>, shape: (usize, usize), edges: Edges) -> Result<Self> {
        let sizes = [kernel.dim(), shape].map(|(rows, columns)| format!("{rows}×{columns}"));
        check_kernel(Matrix::vectors(kernel.view()), ("shape", shape), sizes, "image")?;
        let flat = kernel.flatten();
        let entries = Matrix::vectors(flat.view().insert_axis(Axis(1)));
        Ok(Self(RealConvolution::new(entries, kernel.dim(), shape, edges), PhantomData))
    }
}

/// `sizes` describe the kernel and `what` it blurs, whose shape is the argument `name`.
fn check_kernel(
    kernel: Matrix<'_>,
    (name, (rows, columns)): (&'static str, (usize, usize)),
    [own, other]: [String; 2],
    what: &str,
) -> Result<()> {
    let ((height, width), points) = (kernel.stored_dim(), rows.saturating_mul(columns));
    if height == 0 || width == 0 {
        return Err(invalid!("kernel", "is empty: it is {own}, and needs at least one entry"));
    }
    if height > rows || width > columns {
        return Err(invalid!(
            "kernel",
            "is {own}, but the {what} is {other}; a kernel must not be larger than its {what}"
        ));
    }
    check_sides(name, (points, points), kernel.parts())?;
    check::finite("kernel", &kernel)
}

impl<T: Scalar> LinearOperator<T> for Convolution<T> {
    fn shape(&self) -> (usize, usize) {
        let (rows, columns) = self.0.circulant.padding.image;
        (rows * columns, rows * columns)
    }

    fn apply(&self, x: ArrayView1<'_, T>, out: ArrayViewMut1<'_, T>) -> Result<()> {
        apply((&self.0, self.shape()), false, x, out)
    }

    fn apply_adjoint(&self, y: ArrayView1<'_, T>, out: ArrayViewMut1<'_, T>) -> Result<()> {
        apply((&self.0, self.shape()), true, y, out)
    }
}

impl<'a, T: Scalar> From<&'a Convolution<T>> for Operand<'a, T> {
    fn from(convolution: &'a Convolution<T>) -> Self {
        Self::structured(convolution, &convolution.0)
    }
}

#[derive(Clone)]
struct RealConvolution {
    kernel: Vec<f64>,
    shape: (usize, usize),
    edges: Edges,
    circulant: Circulant,
    cosines: OnceLock<Cosines>,
}

impl RealConvolution {
    /// `entries` is one column, which holds a kernel of this `shape`.
    fn new(entries: Matrix<'_>, shape: (usize, usize), image: (usize, usize), edges: Edges) -> Self {
        let (kernel, padding) =
            (entries.to_array().column(0).to_vec(), Padding::new(image, shape, edges, entries.parts()));
        let circulant =
            Circulant::new(GridFft::new(padding.grid(), entries.parts()), padding, (&kernel, shape));
        Self { kernel, shape, edges, circulant, cosines: OnceLock::new() }
    }
}

impl Structure for RealConvolution {
    fn products(&self) -> Box<Multiply<'_>> {
        let mut work = self.circulant.workspace();
        Box::new(move |is_adjoint, x, out| {
            self.circulant.multiply(is_adjoint, x, out, &mut work);
            Ok(())
        })
    }

    fn is_convolution(&self) -> bool {
        true
    }

    fn exact_entries(&self) -> Option<Result<ExactEntries>> {
        let padding = &self.circulant.padding;
        let parts = self.circulant.fft.parts;
        let points = padding.image.0 * padding.image.1;
        Some(ExactEntries::from_columns((points, points), parts, |column, out| {
            padding.for_each_tap(column, self.shape, |tap, point| {
                (0..parts).for_each(|k| out[point * parts + k] += self.kernel[tap * parts + k].into());
            });
        }))
    }

    fn normal_product(&self) -> Option<Box<MultiplyTwice<'_>>> {
        let mut work = self.circulant.is_exact().then(|| self.circulant.workspace())?;
        Some(Box::new(move |factors, x, out| self.circulant.multiply_twice(factors, x, out, &mut work)))
    }

    fn modes(&self) -> Option<&dyn Modes> {
        Some(match self.edges == Edges::Reflect && self.circulant.fft.parts == 1 {
            true => threads::cached::<Cosines>(&self.cosines, || {
                Cosines::new(&self.circulant, (&self.kernel, self.shape))
            }),
            false => &self.circulant,
        })
    }

    fn extended_product(&self, is_adjoint: bool, x: &[TripleDouble], words: usize) -> Vec<TripleDouble> {
        let Circulant { fft, padding, .. } = &self.circulant;
        self.circulant.slicing().convolve((&self.kernel, x), words, |kernel| {
            let circulant = Circulant::new(fft.clone(), padding.clone(), (kernel, self.shape));
            let mut work = circulant.workspace();
            move |x: &[f64]| {
                let mut out = vec![0.0; x.len()];
                circulant.multiply(is_adjoint, x, &mut out, &mut work);
                out
            }
        })
    }
}

impl fmt::Debug for RealConvolution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { shape, edges, .. }, image) = (self, self.circulant.padding.image);
        write!(f, "kernel {shape:?} on {image:?}, {edges:?}")
    }
}
