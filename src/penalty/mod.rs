//! The penalty P of a least-squares problem.

mod form;
mod owned;
mod standard;
mod term;

use std::marker::PhantomData;

use ndarray::{Array2, AsArray};

pub(crate) use self::form::Form;
pub(crate) use self::owned::OwnedPenalty;
pub(crate) use self::standard::StandardForm;
pub(crate) use self::term::Term;
use crate::error::Result;
use crate::operand::Operand;
use crate::problem::coefficients;
use crate::scalar::Scalar;

pub(crate) const SHARED_NULL_VECTOR: &str = "no λ helps, because `a` and the `penalty` share a null vector, or nearly so: penalise that direction too";

/// What a [`LeastSquares`](crate::LeastSquares) problem keeps small: a quadratic form P(x) = xᴴMx.
///
/// A penalty may leave some directions free, as long as A determines them.
///
/// # Example: leave an intercept unpenalised
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{LeastSquares, Penalty};
///
/// let (a, y) = (array![[1.0_f64, -1.0], [1.0, 0.0], [1.0, 1.0]], array![9.0, 10.0, 11.0]);
/// let slope_only = array![0.0, 1.0];
/// let x = LeastSquares::new(&a).penalty(Penalty::diagonal(&slope_only)).solve(&y, 2.0)?.into_x();
/// assert!((x[0] - 10.0).abs() < 1e-12 && (x[1] - 0.5).abs() < 1e-12);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Penalty<'a, T> {
    pub(crate) form: Form<'a>,
    element: PhantomData<T>,
}

impl<'a, T: Scalar> Penalty<'a, T> {
    fn of(form: Form<'a>) -> Self {
        Self { form, element: PhantomData }
    }

    /// ‖x‖², the default.
    pub fn identity() -> Self {
        Self::of(Form::Identity)
    }

    /// Σ dᵢ|xᵢ|², for dᵢ ≥ 0. A zero leaves that coefficient free.
    pub fn diagonal(d: impl AsArray<'a, T::Real>) -> Self {
        Self::of(Form::Diagonal(coefficients::<T>(d.into())))
    }

    /// ‖Lx‖², for any L with as many columns as A: invertible, singular or rectangular.
    pub fn norm_of(l: impl Into<Operand<'a, T>>) -> Self {
        Self::of(Form::NormOf(l.into().real()))
    }

    /// xᴴMx, for Hermitian M. M may be indefinite where AᴴWA + λM is positive definite.
    ///
    /// If M = LᴴL, prefer [`norm_of`](Self::norm_of): a singular or indefinite M is solved only up
    /// to a condition number of about 10⁷.
    pub fn quadratic(m: impl Into<Operand<'a, T>>) -> Self {
        Self::of(Form::Quadratic(m.into().real()))
    }

    /// The sum of the squared differences of order `order`, which leaves polynomials of lower
    /// degree free. The order is at most 32, and less than the number of columns of A.
    pub fn difference(order: usize) -> Self {
        Self::of(Form::Difference { order, stride: T::PARTS })
    }

    /// The matrix M for `n` unknowns, for solvers outside this crate.
    ///
    /// # Errors
    ///
    /// If the penalty is not valid for `n` unknowns, or M overflows.
    pub fn to_matrix(&self, n: usize) -> Result<Array2<T>> {
        let real = self.form.unscaled_matrix(n, T::PARTS)?;
        crate::solution::from_real(real.slice(ndarray::s![.., ..;T::PARTS]), "the penalty's matrix")
    }
}
