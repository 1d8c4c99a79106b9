//! A user's residuals, and the check of their Jacobian.

use std::fmt;
use std::marker::PhantomData;

use super::differences::Differencing;
use crate::matrix::{LinearOperator, Operand};
use crate::optimize::{argmax, checked_point, to_reals};
use crate::prelude::*;
use crate::scalar::from_reals;
use crate::system::Product;

/// The residuals r(x) of a nonlinear model: its predictions less the data.
///
/// An error from either method ends the run, and reaches the caller unchanged. To say that a point is outside the
/// domain, return a residual of ∞ or NaN: the step is then shortened.
///
/// # Example: find a slip in a Jacobian
///
/// ```
/// use ndarray::{Array1, ArrayView1, array};
/// use ndarray_tikhonov::{Jacobian, Residuals, Result};
///
/// struct Valley;
/// impl Residuals<f64> for Valley {
///     fn residuals(&self, x: ArrayView1<f64>) -> Result<Array1<f64>> {
///         Ok(array![10.0 * (x[1] - x[0] * x[0]), 1.0 - x[0]])
///     }
///     fn jacobian(&self, x: ArrayView1<f64>) -> Result<Jacobian<'_, f64>> {
///         Ok(array![[-10.0 * x[0], 10.0], [-1.0, 0.0]].into()) // should be −20·x₀
///     }
/// }
/// let error = Valley.check_jacobian(&array![2.0, 1.0]).unwrap_err();
/// assert!(error.to_string().contains("row 0, column 0"));
/// ```
pub trait Residuals<T: Scalar<Real = T>> {
    /// Returns r(x), which must have the same length at every x.
    fn residuals(&self, x: ArrayView1<'_, T>) -> Result<Array1<T>>;

    /// Returns the matrix of ∂rᵢ/∂xⱼ. By default it comes from finite differences, at two or more calls of
    /// `residuals` for each parameter.
    fn jacobian(&self, x: ArrayView1<'_, T>) -> Result<Jacobian<'_, T>> {
        let _ = x;
        Ok(Jacobian(None))
    }

    /// Compares the Jacobian at `x` with differences of the residuals, and an operator's adjoint with the operator.
    ///
    /// See [the example](Self#example-find-a-slip-in-a-jacobian).
    ///
    /// # Errors
    ///
    /// Fails at the first column that differs by more than the error of the differences. The message gives both
    /// values of its worst entry.
    fn check_jacobian(&self, x: &ArrayRef1<T>) -> Result<()> {
        compare_jacobian(&TypedResiduals(self, PhantomData), &checked_point("x", x)?)
    }
}

/// A matrix that owns its entries, with its element type erased.
pub(super) trait OwnedOperand {
    fn matrix(&self) -> Matrix<'_>;
}

impl<T: Scalar> OwnedOperand for Array2<T> {
    fn matrix(&self) -> Matrix<'_> {
        Matrix::dense(self.view())
    }
}

#[cfg(feature = "sparse")]
impl<T: Scalar> OwnedOperand for sprs::CsMat<T> {
    fn matrix(&self) -> Matrix<'_> {
        Operand::from(self).real()
    }
}

impl<T: Scalar> OwnedOperand for Box<dyn LinearOperator<T> + '_> {
    fn matrix(&self) -> Matrix<'_> {
        Operand::operator(self.as_ref()).real()
    }
}

/// What [`Residuals::jacobian`] returns. Make it by `.into()` from an `Array2` or a sparse `CsMat`, or by
/// [`operator`](Self::operator).
///
/// See [the example](Residuals#example-find-a-slip-in-a-jacobian).
pub struct Jacobian<'a, T>(Option<(Box<dyn OwnedOperand + 'a>, PhantomData<T>)>);

impl<'a, T: Scalar> Jacobian<'a, T> {
    fn of(matrix: impl OwnedOperand + 'a) -> Self {
        Self(Some((Box::new(matrix), PhantomData)))
    }

    /// Wraps a Jacobian that is known only by its products, such as those of an adjoint method.
    ///
    /// # Example
    ///
    /// ```
    /// use ndarray::{Array1, ArrayView1, ArrayViewMut1, array};
    /// use ndarray_tikhonov::{FnOperator, GaussNewton, Jacobian, Residuals, Result};
    ///
    /// struct Roots;
    /// impl Residuals<f64> for Roots {
    ///     fn residuals(&self, x: ArrayView1<f64>) -> Result<Array1<f64>> {
    ///         Ok(x.pow2() - array![4.0, 9.0])
    ///     }
    ///     fn jacobian(&self, x: ArrayView1<f64>) -> Result<Jacobian<'_, f64>> {
    ///         let slopes = 2.0 * &x;
    ///         let times = move |v: ArrayView1<f64>, mut out: ArrayViewMut1<f64>| Ok(out.assign(&(&slopes * &v)));
    ///         Ok(Jacobian::operator(FnOperator::new((2, 2), times.clone(), times)))
    ///     }
    /// }
    /// assert!((GaussNewton::new(0.0).minimize(&Roots, &array![1.0, 1.0])?.x()[1] - 3.0).abs() < 1e-8);
    /// # Ok::<(), ndarray_tikhonov::Error>(())
    /// ```
    pub fn operator(operator: impl LinearOperator<T> + 'a) -> Self {
        Self::of(Box::new(operator) as Box<dyn LinearOperator<T> + 'a>)
    }
}

impl<T: Scalar> From<Array2<T>> for Jacobian<'_, T> {
    fn from(dense: Array2<T>) -> Self {
        Self::of(dense)
    }
}

#[cfg(feature = "sparse")]
impl<T: Scalar> From<sprs::CsMat<T>> for Jacobian<'_, T> {
    fn from(sparse: sprs::CsMat<T>) -> Self {
        Self::of(sparse)
    }
}

impl<T> fmt::Debug for Jacobian<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Jacobian")
    }
}

/// Residuals with their element type erased.
pub(super) trait ResidualFunction {
    fn epsilon(&self) -> f64;
    fn residuals(&self, x: &Array1<f64>) -> Result<Array1<f64>>;
    /// Returns `None` if the caller has not implemented the Jacobian.
    fn jacobian(&self, x: &Array1<f64>) -> Result<Option<Box<dyn OwnedOperand + '_>>>;
}

pub(super) struct TypedResiduals<'r, R: ?Sized, T>(pub &'r R, pub PhantomData<T>);

impl<R: Residuals<T> + ?Sized, T: Scalar<Real = T>> ResidualFunction for TypedResiduals<'_, R, T> {
    fn epsilon(&self) -> f64 {
        T::EPSILON
    }

    fn residuals(&self, x: &Array1<f64>) -> Result<Array1<f64>> {
        Ok(to_reals(&self.0.residuals(from_reals(x).view())?))
    }

    fn jacobian(&self, x: &Array1<f64>) -> Result<Option<Box<dyn OwnedOperand + '_>>> {
        Ok(self.0.jacobian(from_reals(x).view())?.0.map(|given| given.0))
    }
}

impl dyn ResidualFunction + '_ {
    /// Evaluates the residuals, which must have the length `rows` that they had at the start.
    pub fn residuals_of_length(&self, x: &Array1<f64>, rows: usize) -> Result<Array1<f64>> {
        match self.residuals(x)? {
            residuals if residuals.len() == rows => Ok(residuals),
            other => Err(invalid!(
                "residuals",
                "has length {} at one x and {rows} at another; it must not change",
                other.len()
            )),
        }
    }

    /// Evaluates the caller's Jacobian, if there is one, and checks its shape.
    pub fn given_jacobian(&self, x: &Array1<f64>, rows: usize) -> Result<Option<Box<dyn OwnedOperand + '_>>> {
        let jacobian = self.jacobian(x)?;
        match jacobian.as_ref().map(|given| given.matrix().stored_dim()) {
            Some((m, n)) if (m, n) != (rows, x.len()) => Err(invalid!(
                "jacobian",
                "is {m}×{n}, but there are {rows} residuals and {} parameters; it needs a row for each residual and a column for each parameter",
                x.len()
            )),
            _ => Ok(jacobian),
        }
    }
}

/// Checks that the `residuals` at the point that is the argument `name` are finite.
pub(super) fn check_finite_residuals(name: &'static str, residuals: &Array1<f64>) -> Result<()> {
    match residuals.iter().position(|residual| !residual.is_finite()) {
        Some(i) => Err(invalid!(
            name,
            "is a point where residual {i} is {}; choose one where all are finite",
            residuals[i]
        )),
        None => Ok(()),
    }
}

fn compare_jacobian(function: &dyn ResidualFunction, x: &Array1<f64>) -> Result<()> {
    let residuals = &function.residuals(x)?;
    check_finite_residuals("x", residuals)?;
    let Some(jacobian) = function.given_jacobian(x, residuals.len())? else { return Ok(()) };
    let mut product = Product::new("jacobian", jacobian.matrix());
    let epsilon = function.epsilon();
    check::finite("jacobian", &jacobian.matrix())?;
    product.check_adjoint()?;
    let at = |x: &Array1<f64>| function.residuals_of_length(x, residuals.len());
    let differencing = Differencing { function: &at, epsilon, x, residuals, bounds: None };
    for j in 0..x.len() {
        let Some(column) = differencing.column(j)? else { continue };
        let mut claimed = vec![0.0; residuals.len()];
        product.apply(&(0..x.len()).map(|k| f64::from(k == j)).collect::<Vec<_>>(), &mut claimed)?;
        let gaps = (&aview1(&claimed) - &column.slopes).abs();
        if norm(&gaps) > (10.0 * column.ratio + epsilon.sqrt()) * norm(&column.slopes) {
            let i = argmax(&gaps);
            return Err(invalid!(
                "jacobian",
                "has {:e} at row {i}, column {j}, but finite differences give {:.5e}",
                claimed[i],
                column.slopes[i]
            ));
        }
    }
    Ok(())
}
