//! Matrices that are known only by their products.

use std::fmt;

use ndarray::{ArrayView1, ArrayViewMut1};

use super::Source;
use crate::error::Result;
use crate::scalar::Scalar;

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
    /// Whatever the implementation meets, as an [`Error::other`](crate::Error::other).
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
        // Closures of their own types would make this method instantiate itself without end.
        type Apply<'f, T> = &'f (dyn Fn(ArrayView1<'_, T>, ArrayViewMut1<'_, T>) -> Result<()> + Sync);
        let [apply, adjoint]: [Apply<'_, T>; 2] =
            [&|x, out| self.apply(x, out), &|y, out| self.apply_adjoint(y, out)];
        let operator = FnOperator::new(self.shape(), apply, adjoint);
        let source = Source::applied(&operator);
        source.check_size("operator")?;
        source.product("operator").check_adjoint()
    }
}

/// A [`LinearOperator`] made of two closures.
///
/// # Example: find a slip in an adjoint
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
    /// See [the example](Self#example-find-a-slip-in-an-adjoint).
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
