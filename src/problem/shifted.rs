//! The shifted system.

use super::real::{Problem, Purpose, RealProblem, Sealed, ShiftedSystem};
use crate::backend::Backend;
use crate::matrix::Operand;
use crate::prelude::*;

/// Solve (A + λL)x = y, for square A and any real λ. L is the identity unless [`by`](Self::by)
/// sets it.
///
/// A may be singular, indefinite or unsymmetric. Here λ is added to the eigenvalues of A itself;
/// in [`LeastSquares`](crate::LeastSquares) it is added to those of AᴴA.
///
/// # Example: shift a singular matrix
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::Shifted;
///
/// let (a, l) = (array![[1.0, 1.0], [1.0, 1.0]], array![[1.0, 0.0], [0.0, 2.0]]);
/// let solution = Shifted::new(&a).by(&l).solve(&array![3.0, 4.0], 1.0)?;
/// assert_eq!(solution.x(), array![1.0, 1.0]);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
///
/// # Example: set and read the parts
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{Backend, Shifted};
///
/// let (a, y) = (array![[1.0_f64, 0.0], [0.0, 2.0]], array![2.0, 5.0]);
/// let x = Shifted::new(&a).backend(Backend::Faer).solve(&y, 1.0)?.into_x();
/// assert!((x[0] - 1.0).abs() < 1e-9);
/// assert_eq!(Shifted::new(&a).matrix().shape(), (2, 2));
/// assert!(Shifted::new(&a).get_by().is_none());
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Shifted<'a, T: Scalar> {
    a: Operand<'a, T>,
    l: Option<Operand<'a, T>>,
    backend: Backend,
}

impl<'a, T: Scalar> Shifted<'a, T> {
    /// The system (A + λI)x = y.
    ///
    /// See [the example](Self#example-shift-a-singular-matrix).
    pub fn new(a: impl Into<Operand<'a, T>>) -> Self {
        Self { a: a.into(), l: None, backend: Backend::default() }
    }

    /// Sets L, an invertible matrix of A's shape.
    ///
    /// See [the example](Self#example-shift-a-singular-matrix).
    #[must_use]
    pub fn by(self, l: impl Into<Operand<'a, T>>) -> Self {
        Self { l: Some(l.into()), ..self }
    }

    /// Sets the library that factors matrices.
    ///
    /// See [the example](Self#example-set-and-read-the-parts).
    #[must_use]
    pub fn backend(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }

    /// The matrix A.
    ///
    /// See [the example](Self#example-set-and-read-the-parts).
    pub fn matrix(&self) -> &Operand<'a, T> {
        &self.a
    }

    /// The matrix L, or `None` for the identity.
    ///
    /// See [the example](Self#example-set-and-read-the-parts).
    pub fn get_by(&self) -> Option<&Operand<'a, T>> {
        self.l.as_ref()
    }

    /// Returns the real form of the system, after checking that a dense method can take it.
    pub(crate) fn system(&self) -> Result<ShiftedSystem<'a>> {
        let problem = self.real();
        problem.check(0.0, Purpose::Other)?;
        problem.check_dense(Purpose::Other).map(|()| self.erased())
    }

    fn erased(&self) -> ShiftedSystem<'a> {
        ShiftedSystem { a: self.a.real(), l: self.l.as_ref().map(Operand::real), backend: self.backend }
    }
}

impl<T: Scalar> Problem for Shifted<'_, T> {
    type Scalar = T;
}

impl<T: Scalar> Sealed for Shifted<'_, T> {
    fn real<'f>(&self) -> RealProblem<'f>
    where
        Self: 'f,
    {
        RealProblem::Shifted(self.erased())
    }
}
