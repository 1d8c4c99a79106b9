//! Convolutions of signals, images and volumes, by the fast Fourier transform.

use std::fmt;
use std::marker::PhantomData;
use std::sync::OnceLock;

use ndarray::{ArrayRef3, ArrayRefD, ArrayViewMut1};

use super::circulant::Circulant;
use super::cosine::Cosines;
use super::padding::{Edges, Padding};
use super::typed::apply;
use crate::backend::GridFft;
use crate::matrix::{
    ExactEntries, GridShape, LinearOperator, Modes, Multiply, MultiplyTwice, Operand, Structure, check_sides,
    describe_axes, grid_points, grid_shape,
};
use crate::prelude::*;

/// The matrix that blurs a signal, an image or a volume with a kernel h: (Ax)(i) = Σ h(k)·x(i + c − k), whose centre is c = len/2.
///
/// Pass `&convolution` as the matrix of a problem, or as the L of a penalty. An image is flattened row by row, and
/// the result has its shape. For a kernel of odd size this is SciPy's `ndimage.convolve`. It needs the feature `fft`.
///
/// If a transform diagonalises both A and the penalty, a solve and a choice of λ are direct, and cost a few transforms.
/// Otherwise they are iterative. [The manual](crate::guide::images) lists the cases.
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
    /// Makes the convolution for signals of this `length`.
    ///
    /// See [the example](Self#example-each-kind-of-edge).
    ///
    /// # Errors
    ///
    /// As [`image`](Self::image).
    pub fn signal(kernel: &ArrayRef1<T>, length: usize, edges: Edges) -> Result<Self> {
        Self::new(&kernel.view().into_dyn(), "length", &[length], edges)
    }

    /// Makes the convolution for images whose `shape` is (rows, columns).
    ///
    /// See [the example](Self#example-sharpen-an-image).
    ///
    /// # Errors
    ///
    /// If the kernel is empty, is not finite or is larger than the image, or if the image has more than 2²⁸ real
    /// numbers.
    pub fn image(kernel: &ArrayRef2<T>, shape: (usize, usize), edges: Edges) -> Result<Self> {
        Self::new(&kernel.view().into_dyn(), "shape", &[shape.0, shape.1], edges)
    }

    /// Makes the convolution for volumes whose `shape` is (layers, rows, columns).
    ///
    /// # Errors
    ///
    /// As [`image`](Self::image).
    ///
    /// # Example
    ///
    /// ```
    /// use ndarray::{Array1, Array3};
    /// use ndarray_tikhonov::{Convolution, Edges, LeastSquares};
    ///
    /// let blur = Convolution::volume(&Array3::from_elem((3, 3, 3), 1.0_f64), (8, 8, 8), Edges::Periodic)?;
    /// assert!((LeastSquares::new(&blur).solve(&Array1::from_elem(512, 54.0), 0.0)?.x()[0] - 2.0).abs() < 1e-12);
    /// # Ok::<(), ndarray_tikhonov::Error>(())
    /// ```
    pub fn volume(kernel: &ArrayRef3<T>, shape: (usize, usize, usize), edges: Edges) -> Result<Self> {
        Self::new(&kernel.view().into_dyn(), "shape", &[shape.0, shape.1, shape.2], edges)
    }

    /// `name` is the name of the caller's argument that gave the `axes`.
    fn new(kernel: &ArrayRefD<T>, name: &'static str, axes: &[usize], edges: Edges) -> Result<Self> {
        let [shape, image] =
            [kernel.shape(), axes].map(|axes| grid_shape(axes).expect("there are at most three"));
        let [own, other] = [kernel.shape(), axes].map(|axes| match axes {
            [length] => format!("of length {length}"),
            _ => describe_axes(axes),
        });
        if kernel.is_empty() {
            return Err(invalid!("kernel", "is empty: it is {own}, and needs at least one entry"));
        }
        if (0..3).any(|axis| shape[axis] > image[axis]) {
            let what = ["signal", "image", "volume"][axes.len() - 1];
            return Err(invalid!(
                "kernel",
                "is {own}, but the {what} is {other}; a kernel must not be larger than its {what}"
            ));
        }
        check_sides(name, (grid_points(image), grid_points(image)), T::PARTS)?;
        let rows = if axes.len() == 1 { shape[2] } else { shape[0] * shape[1] };
        let table = kernel.to_shape((rows, kernel.len() / rows)).expect("it has that size");
        check::finite("kernel", &Matrix::vectors(table.view()))?;
        let entries = Matrix::vectors(table.flatten().view().insert_axis(Axis(1)))
            .to_array()
            .into_raw_vec_and_offset()
            .0;
        Ok(Self(RealConvolution::new(entries, shape, image, edges), PhantomData))
    }
}

impl<T: Scalar> LinearOperator<T> for Convolution<T> {
    fn shape(&self) -> (usize, usize) {
        let points = grid_points(self.0.circulant.padding.image);
        (points, points)
    }

    fn apply(&self, x: ArrayView1<'_, T>, out: ArrayViewMut1<'_, T>) -> Result<()> {
        apply(&self.0, self.shape(), false, x, out)
    }

    fn apply_adjoint(&self, y: ArrayView1<'_, T>, out: ArrayViewMut1<'_, T>) -> Result<()> {
        apply(&self.0, self.shape(), true, y, out)
    }
}

impl<'a, T: Scalar> From<&'a Convolution<T>> for Operand<'a, T> {
    fn from(convolution: &'a Convolution<T>) -> Self {
        Self::structured(convolution, &convolution.0)
    }
}

#[derive(Clone)]
pub(crate) struct RealConvolution {
    kernel: Vec<f64>,
    shape: GridShape,
    edges: Edges,
    circulant: Circulant,
    cosines: OnceLock<Cosines>,
}

impl RealConvolution {
    /// `kernel` has this `shape`, and each of its entries is one real number or two.
    pub fn new(kernel: Vec<f64>, shape: GridShape, image: GridShape, edges: Edges) -> Self {
        let parts = kernel.len() / grid_points(shape);
        let padding = Padding::new(image, shape, edges, parts);
        let circulant = Circulant::new(GridFft::new(padding.grid(), parts), padding, (&kernel, shape));
        Self { kernel, shape, edges, circulant, cosines: OnceLock::new() }
    }

    pub fn matrix(&self) -> Matrix<'_> {
        let order = self.circulant.padding.sizes().0;
        Matrix::of_structure(self, (order, order))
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
        let points = grid_points(padding.image);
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
        self.circulant.slicing().convolve(&self.kernel, x, words, |kernel| {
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
        let Self { shape, edges, .. } = self;
        let image = self.circulant.padding.image;
        write!(f, "kernel {shape:?} on {image:?}, {edges:?}")
    }
}
