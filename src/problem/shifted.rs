//! The shifted system.

use super::{Problem, Purpose, Sealed, ShiftedSystem, Statement, Task};
use crate::backend::Backend;
use crate::error::Result;
use crate::operand::Operand;
use crate::scalar::Scalar;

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
#[derive(Clone, Debug)]
pub struct Shifted<'a, T: Scalar> {
    a: Operand<'a, T>,
    l: Option<Operand<'a, T>>,
    backend: Backend,
}

impl<'a, T: Scalar> Shifted<'a, T> {
    /// The system (A + λI)x = y.
    #[doc = example!(stretch, [Shifted],
        "let x = Shifted::new(&a).solve(&y, 3.0)?.into_x();",
        "assert!((x[1] - 1.0).abs() < 1e-9);",
    )]
    pub fn new(a: impl Into<Operand<'a, T>>) -> Self {
        Self { a: a.into(), l: None, backend: Backend::default() }
    }

    /// Sets L, an invertible matrix of A's shape.
    #[doc = example!(stretch, [Shifted],
        "let x = Shifted::new(&a).by(&a).solve(&y, 4.0)?.into_x();",
        "assert!((x[1] - 0.5).abs() < 1e-9);",
    )]
    #[must_use]
    pub fn by(self, l: impl Into<Operand<'a, T>>) -> Self {
        Self { l: Some(l.into()), ..self }
    }

    /// Sets the library that factors matrices.
    #[doc = example!(stretch, [Backend, Shifted],
        "let x = Shifted::new(&a).backend(Backend::Faer).solve(&y, 1.0)?.into_x();",
        "assert!((x[0] - 1.0).abs() < 1e-9);",
    )]
    #[must_use]
    pub fn backend(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }

    /// The matrix A.
    #[doc = example!(stretch, [Shifted], "assert_eq!(Shifted::new(&a).matrix().shape(), (2, 2));")]
    pub fn matrix(&self) -> &Operand<'a, T> {
        &self.a
    }

    /// The matrix L, or `None` for the identity.
    #[doc = example!(stretch, [Shifted], "assert!(Shifted::new(&a).get_by().is_none());")]
    pub fn get_by(&self) -> Option<&Operand<'a, T>> {
        self.l.as_ref()
    }

    /// With shapes that a dense method takes.
    pub(crate) fn system(&self) -> Result<ShiftedSystem<'a>> {
        let task = self.task(Purpose::Other)?;
        task.check(0.0, Purpose::Other)?;
        task.check_dense(Purpose::Other).map(|()| self.outline())
    }

    /// Holds only the shape of an operator.
    fn outline(&self) -> ShiftedSystem<'a> {
        ShiftedSystem { a: self.a.real(), l: self.l.as_ref().map(Operand::real), backend: self.backend }
    }
}

impl<T: Scalar> Problem for Shifted<'_, T> {
    type Scalar = T;
}

impl<T: Scalar> Sealed for Shifted<'_, T> {
    fn statement<'f>(&self) -> Statement<'f>
    where
        Self: 'f,
    {
        Statement {
            task: Task::Shifted(self.outline()),
            a: self.a.source(),
            second: self.l.as_ref().map(Operand::source),
        }
    }
}
