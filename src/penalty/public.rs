//! The penalty that a caller states.

use std::marker::PhantomData;
use std::ops::Range;

use ndarray::{AsArray, IntoDimension};

use super::differences::{Differences, Grid};
use super::kinds::{Form, Penalty, Sum, Summands};
use super::scaled::ScaledPenalty;
use crate::kernel::from_real;
use crate::matrix::{Operand, coefficients};
use crate::prelude::*;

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

    /// The sum of the squared differences of order `order` along each axis of an image or a volume of this
    /// `shape`, which x holds row by row. Differences do not wrap around the edges.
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
    pub fn grid_difference(order: usize, shape: impl IntoDimension) -> Self {
        let grid = Some(Grid::new(shape.into_dimension().slice()));
        Self::of(Form::Difference(Differences { order, parts: T::PARTS, grid }))
    }

    /// Applies the penalty to the unknowns in `range` only, and leaves the others free. Its sizes then refer to
    /// that range.
    ///
    /// See [the example of `sum`](Self::sum).
    #[must_use]
    pub fn on(self, range: Range<usize>) -> Self {
        let source = match self.form {
            Form::Sum(sum) => return Self::of(Form::Sum(sum.on(range))),
            Form::Identity => Summands::Identity,
            Form::Diagonal(d) => Summands::Diagonal(d),
            Form::NormOf(l) => Summands::NormOf(l),
            Form::Quadratic(m) => Summands::Quadratic(m),
            Form::Difference(differences) => Summands::Difference(differences),
            Form::Reciprocal(_) | Form::Scaled(..) => unreachable!("no constructor makes these"),
        };
        Self::of(Form::Sum(Sum::new(source, T::PARTS).on(range)))
    }

    /// Σ wₖ·Pₖ(x), with one weight wₖ ≥ 0 for each of `terms`. The terms may overlap, and λ scales the whole
    /// sum. To have the weights chosen, see [`LeastSquares::penalties`](crate::LeastSquares::penalties).
    ///
    /// # Example
    ///
    /// ```
    /// use ndarray::array;
    /// use ndarray_tikhonov::Penalty;
    ///
    /// let terms = [Penalty::<f64>::identity().on(0..2), Penalty::difference(1).on(1..3)];
    /// let expected = array![[1.0, 0.0, 0.0], [0.0, 11.0, -10.0], [0.0, -10.0, 10.0]];
    /// assert_eq!(Penalty::sum(&terms, &[1.0, 10.0]).to_matrix(3)?, expected);
    /// # Ok::<(), ndarray_tikhonov::Error>(())
    /// ```
    pub fn sum(terms: &'a [Self], weights: &'a [f64]) -> Self {
        Self::of(Self::each(terms).form.with_weights(weights))
    }

    /// The sum in which each term gets its own λ.
    pub(crate) fn each(terms: &'a [Self]) -> Self {
        Self::of(Form::Sum(Sum::new(Summands::Terms(T::erase(terms), None), T::PARTS)))
    }

    /// The matrix M for `n` unknowns, for solvers outside this crate.
    ///
    /// See [the example](Self#example-each-penalty).
    ///
    /// # Errors
    ///
    /// If the penalty is an operator or is not valid for `n` unknowns, or M overflows.
    pub fn to_matrix(&self, n: usize) -> Result<Array2<T>> {
        let form = self.stored()?;
        let order = n.saturating_mul(T::PARTS);
        form.check_shape(n)?;
        check::order("n", n, T::PARTS)?;
        form.check_entries()?;
        let mut real = Array2::zeros((order, order).f());
        ScaledPenalty::unscaled(form, 1.0, order).add_to(&mut real);
        from_real(real.slice(s![.., ..;T::PARTS]), "the penalty's matrix")
    }
}
