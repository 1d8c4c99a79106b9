//! The penalty that a caller states.

use std::marker::PhantomData;

use ndarray::AsArray;

use super::differences::Differences;
use super::form::Form;
use super::scaled::ScaledPenalty;
use crate::matrix::{Operand, coefficients, from_real};
use crate::prelude::*;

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
///
/// # Example: each penalty
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{LeastSquares, Penalty};
///
/// let (a, y) = (array![[1.0_f64, 0.0], [0.0, 2.0]], array![2.0, 5.0]);
/// let problem = LeastSquares::new(&a).penalty(Penalty::identity());
/// let x = problem.solve(&y, 1.0)?.into_x();
/// assert!((x[0] - 1.0).abs() < 1e-9);
/// let l = array![[3.0, 0.0]];
/// let problem = LeastSquares::new(&a).penalty(Penalty::norm_of(&l));
/// let x = problem.solve(&y, 1.0)?.into_x();
/// assert!((x[0] - 0.2).abs() < 1e-9);
/// let m = array![[3.0, 0.0], [0.0, 1.0]];
/// let problem = LeastSquares::new(&a).penalty(Penalty::quadratic(&m));
/// let x = problem.solve(&y, 1.0)?.into_x();
/// assert!((x[0] - 0.5).abs() < 1e-9);
/// let problem = LeastSquares::new(&a).penalty(Penalty::difference(1));
/// let x = problem.solve(&y, 1.0)?.into_x();
/// assert!((x[0] - 20.0 / 9.0).abs() < 1e-9);
/// assert_eq!(Penalty::<f64>::difference(1).to_matrix(y.len())?, array![[1.0, -1.0], [-1.0, 1.0]]);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Penalty<'a, T> {
    pub(crate) form: Form<'a>,
    element: PhantomData<fn() -> T>,
}

impl<'a, T: Scalar> Penalty<'a, T> {
    fn of(form: Form<'a>) -> Self {
        Self { form, element: PhantomData }
    }

    /// The form, for a method that needs its entries.
    pub(crate) fn stored(&self) -> Result<Form<'a>> {
        self.form.matrix().map_or(Ok(self.form), |matrix| matrix.check_stored("penalty").map(|()| self.form))
    }

    /// ‖x‖², the default.
    ///
    /// See [the example](Self#example-each-penalty).
    pub fn identity() -> Self {
        Self::of(Form::Identity)
    }

    /// Σ dᵢ|xᵢ|², for dᵢ ≥ 0. A zero leaves that coefficient free.
    ///
    /// See [the example](Self#example-leave-an-intercept-unpenalised).
    pub fn diagonal(d: impl AsArray<'a, T::Real>) -> Self {
        Self::of(Form::Diagonal(coefficients::<T>(d.into())))
    }

    /// ‖Lx‖², for any L with as many columns as A: invertible, singular or rectangular.
    ///
    /// See [the example](Self#example-each-penalty).
    pub fn norm_of(l: impl Into<Operand<'a, T>>) -> Self {
        Self::of(Form::NormOf(l.into().real()))
    }

    /// xᴴMx, for Hermitian M. M may be indefinite where AᴴWA + λM is positive definite.
    ///
    /// If M = LᴴL, prefer [`norm_of`](Self::norm_of): a singular or indefinite M is solved only up
    /// to a condition number of about 10⁷.
    ///
    /// See [the example](Self#example-each-penalty).
    pub fn quadratic(m: impl Into<Operand<'a, T>>) -> Self {
        Self::of(Form::Quadratic(m.into().real()))
    }

    /// The sum of the squared differences of order `order`, which leaves polynomials of lower
    /// degree free. The order is at most 32, and less than the number of columns of A.
    ///
    /// See [the example](Self#example-each-penalty).
    pub fn difference(order: usize) -> Self {
        Self::of(Form::Difference(Differences { order, parts: T::PARTS, grid: None }))
    }

    /// The same along both axes of an image with `shape` rows and columns, which x holds row by row.
    /// Differences do not wrap around the edges.
    ///
    /// # Example: fill a hole from its four neighbours
    ///
    /// ```
    /// use ndarray::{Array2, array};
    /// use ndarray_tikhonov::{LeastSquares, Penalty};
    ///
    /// let image = array![[0.0_f64, 1.0, 0.0], [2.0, -99.0, 3.0], [0.0, 6.0, 0.0]];
    /// let (a, y) = (Array2::eye(9), image.flatten());
    /// let known = y.mapv(|pixel| f64::from(pixel >= 0.0));
    /// let problem = LeastSquares::new(&a).weights(&known).penalty(Penalty::grid_difference(1, image.dim()));
    /// assert!((problem.solve(&y, 1e-9)?.x()[4] - 3.0).abs() < 1e-6);
    /// # Ok::<(), ndarray_tikhonov::Error>(())
    /// ```
    pub fn grid_difference(order: usize, shape: (usize, usize)) -> Self {
        Self::of(Form::Difference(Differences { order, parts: T::PARTS, grid: Some(shape) }))
    }

    /// The matrix M for `n` unknowns, for solvers outside this crate.
    ///
    /// See [the example](Self#example-each-penalty).
    ///
    /// # Errors
    ///
    /// If the penalty is an operator or is not valid for `n` unknowns, or M overflows.
    pub fn to_matrix(&self, n: usize) -> Result<Array2<T>> {
        let (form, order) = (self.stored()?, n.saturating_mul(T::PARTS));
        form.check_shape(n)?;
        check::order("n", n, T::PARTS)?;
        form.check_entries()?;
        let mut real = Array2::zeros((order, order).f());
        ScaledPenalty::unscaled(form, 1.0, order).add_to(&mut real);
        from_real(real.slice(s![.., ..;T::PARTS]), "the penalty's matrix")
    }
}
