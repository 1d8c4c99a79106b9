//! Matrices that are known only by their products.

use std::fmt;

use ndarray::{Array1, ArrayView1, ArrayViewMut1, aview1};
use num_complex::{Complex32, Complex64};

use super::product::{Multiply, check_pairing, check_sides};
use super::structure::Structure;
use crate::error::Result;
use crate::numeric::max_abs;
use crate::scalar::{Erasure, Scalar};

/// A matrix A that is known only by its products with vectors.
///
/// [`Operand::operator`](crate::Operand::operator) puts it in a problem or a penalty, for the
/// iterative solvers. An error from a product ends the solve, and comes back unchanged.
///
/// # Example: running sums, and their adjoint
///
/// ```
/// use ndarray::{ArrayView1, ArrayViewMut1, Axis, array, s};
/// use ndarray_tikhonov::{LeastSquares, LinearOperator, Lsmr, Operand, Result, Solver};
///
/// struct Sums(usize);
/// impl LinearOperator<f64> for Sums {
///     fn shape(&self) -> (usize, usize) {
///         (self.0, self.0)
///     }
///     fn apply(&self, x: ArrayView1<f64>, mut out: ArrayViewMut1<f64>) -> Result<()> {
///         out.assign(&x);
///         out.accumulate_axis_inplace(Axis(0), |before, entry| *entry += before);
///         Ok(())
///     }
///     fn apply_adjoint(&self, y: ArrayView1<f64>, out: ArrayViewMut1<f64>) -> Result<()> {
///         self.apply(y.slice(s![..;-1]), out.slice_move(s![..;-1]))
///     }
/// }
/// Sums(3).check_adjoint()?;
/// let problem = LeastSquares::new(Operand::operator(&Sums(3)));
/// let x = Lsmr::new().solve(&problem, &array![1.0, 3.0, 6.0], 0.0)?.into_x();
/// assert!((x[2] - 3.0).abs() < 1e-9);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
pub trait LinearOperator<T>: Sync {
    /// The numbers of rows and columns.
    fn shape(&self) -> (usize, usize);

    /// Sets `out`, which arrives as zeros, to A·`x`. Both are contiguous.
    ///
    /// # Errors
    ///
    /// Any failure of the implementation, as an [`Error::other`](crate::Error::other).
    fn apply(&self, x: ArrayView1<'_, T>, out: ArrayViewMut1<'_, T>) -> Result<()>;

    /// Sets `out` to Aᴴ·`y`, with the conjugate transpose. Shifted systems never call it.
    ///
    /// # Errors
    ///
    /// As [`apply`](Self::apply).
    fn apply_adjoint(&self, y: ArrayView1<'_, T>, out: ArrayViewMut1<'_, T>) -> Result<()>;

    /// Checks that ⟨Ax, y⟩ = ⟨x, Aᴴy⟩ for pseudo-random vectors, to half the digits of `T`. The
    /// solvers make this check too.
    ///
    /// See [the example](Self#example-running-sums-and-their-adjoint).
    ///
    /// # Errors
    ///
    /// If the two differ, or a product fails or is not finite.
    fn check_adjoint(&self) -> Result<()>
    where
        T: Scalar,
    {
        let (m, n) = self.shape();
        check_sides("operator", (m, n), T::PARTS)?;
        let shape = (m * T::PARTS, n * T::PARTS);
        check_pairing(&mut product_of(self, "operator", (m, n)), "operator", shape, T::EPSILON, None)
    }
}

/// Entries below this cannot make a correct operator overflow, even in single precision.
const ORDINARY_ENTRY: f64 = 1e30;

/// Returns the products of the argument `name` with real vectors, and checks that each is finite.
fn product_of<'m, T: Scalar>(
    operator: &'m (impl LinearOperator<T> + ?Sized),
    name: &'static str,
    (m, n): (usize, usize),
) -> Box<Multiply<'m>> {
    let mut across = Array1::<T>::zeros(n);
    let mut down = Array1::zeros(m);
    Box::new(move |is_adjoint, x, out| {
        let (from, to) = if is_adjoint { (&mut down, &mut across) } else { (&mut across, &mut down) };
        from.iter_mut().zip(x.chunks_exact(T::PARTS)).for_each(|(to, parts)| *to = T::from_parts(parts));
        to.fill(T::zero());
        match is_adjoint {
            true => operator.apply_adjoint(from.view(), to.view_mut())?,
            false => operator.apply(from.view(), to.view_mut())?,
        }
        for (parts, entry) in out.chunks_exact_mut(T::PARTS).zip(&*to) {
            parts.copy_from_slice(&entry.to_parts()[..T::PARTS]);
        }
        let largest = max_abs(&aview1(out));
        if largest.is_finite() || !(0.0..ORDINARY_ENTRY).contains(&max_abs(&aview1(x))) {
            return Ok(());
        }
        let method = if is_adjoint { "apply_adjoint" } else { "apply" };
        Err(invalid!(name, "gave {largest:?} from `{method}`; every product must be finite"))
    })
}

/// An operator whose element type is known only at run time.
#[derive(Clone, Copy, Debug)]
pub(crate) enum AnyOperator<'a> {
    F32(&'a dyn LinearOperator<f32>),
    F64(&'a dyn LinearOperator<f64>),
    C32(&'a dyn LinearOperator<Complex32>),
    C64(&'a dyn LinearOperator<Complex64>),
    Structured(&'a dyn Structure),
}

impl<'a> Erasure for AnyOperator<'a> {
    type Of<T: 'static> = &'a dyn LinearOperator<T>;
    const F32: fn(Self::Of<f32>) -> Self = Self::F32;
    const F64: fn(Self::Of<f64>) -> Self = Self::F64;
    const C32: fn(Self::Of<Complex32>) -> Self = Self::C32;
    const C64: fn(Self::Of<Complex64>) -> Self = Self::C64;
}

impl<'a> AnyOperator<'a> {
    pub fn product(self, name: &'static str, shape: (usize, usize)) -> Box<Multiply<'a>> {
        match self {
            Self::F32(operator) => product_of(operator, name, shape),
            Self::F64(operator) => product_of(operator, name, shape),
            Self::C32(operator) => product_of(operator, name, shape),
            Self::C64(operator) => product_of(operator, name, shape),
            Self::Structured(structure) => structure.products(),
        }
    }
}

/// A [`LinearOperator`] made of two closures.
///
/// # Example: find a mistake in an adjoint
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{FnOperator, LinearOperator};
///
/// let a = array![[1.0, 2.0], [0.0, 1.0]];
/// let operator = FnOperator::new::<f64>(
///     a.dim(),
///     |x, mut out| Ok(out.assign(&a.dot(&x))),
///     |y, mut out| Ok(out.assign(&a.dot(&y))), // should be a.t()
/// );
/// assert!(operator.check_adjoint().is_err());
/// ```
#[derive(Clone)]
pub struct FnOperator<F, G> {
    shape: (usize, usize),
    apply: F,
    apply_adjoint: G,
}

impl<F, G> FnOperator<F, G> {
    /// The closures are [`LinearOperator::apply`] and [`LinearOperator::apply_adjoint`].
    ///
    /// See [the example](Self#example-find-a-mistake-in-an-adjoint).
    pub fn new<T>(shape: (usize, usize), apply: F, apply_adjoint: G) -> Self
    where
        F: Fn(ArrayView1<'_, T>, ArrayViewMut1<'_, T>) -> Result<()> + Sync,
        G: Fn(ArrayView1<'_, T>, ArrayViewMut1<'_, T>) -> Result<()> + Sync,
    {
        Self { shape, apply, apply_adjoint }
    }
}

impl<T, F, G> LinearOperator<T> for FnOperator<F, G>
where
    F: Fn(ArrayView1<'_, T>, ArrayViewMut1<'_, T>) -> Result<()> + Sync,
    G: Fn(ArrayView1<'_, T>, ArrayViewMut1<'_, T>) -> Result<()> + Sync,
{
    fn shape(&self) -> (usize, usize) {
        self.shape
    }

    fn apply(&self, x: ArrayView1<'_, T>, out: ArrayViewMut1<'_, T>) -> Result<()> {
        (self.apply)(x, out)
    }

    fn apply_adjoint(&self, y: ArrayView1<'_, T>, out: ArrayViewMut1<'_, T>) -> Result<()> {
        (self.apply_adjoint)(y, out)
    }
}

impl<F, G> fmt::Debug for FnOperator<F, G> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FnOperator").field("shape", &self.shape).finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for dyn LinearOperator<T> + '_ {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LinearOperator").field("shape", &self.shape()).finish_non_exhaustive()
    }
}
