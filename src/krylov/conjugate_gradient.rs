//! Conjugate gradients (Hestenes and Stiefel 1952): step k minimises ½xᵀHx − bᵀx over the Krylov space of
//! order k of H.

use super::driver::{IterativeMethod, Recurrence, Restartable};
use super::options::iterative_options;
use super::solver::IterativeSolver;
use crate::prelude::*;
use crate::problem::{IterativeOptions, Problem};
use crate::solution::Method;
use crate::solver::{Factor, Solver};
use crate::system::{OperatorSystem, System, combine, inner_product, normalize};

/// Solves a Hermitian positive definite A + λL from products alone, in about √κ steps for each digit.
///
/// If the matrix turns out to be indefinite, the solve fails; use [`Minres`](crate::Minres) for such matrices. For
/// least squares it runs on the normal equations, which is less accurate than [`Lsmr`](crate::Lsmr) but accepts every
/// penalty.
///
/// Reference: Hestenes and Stiefel, *Methods of conjugate gradients for solving linear systems* (1952).
///
/// # Example: precondition by the diagonal
///
/// ```
/// use ndarray::{Array2, array};
/// use ndarray_tikhonov::{ConjugateGradient, Shifted, Solver};
///
/// let (a, y) = (array![[99.0_f64, 1.0], [1.0, 1.0]], array![101.0, 3.0]);
/// let jacobi = Array2::from_diag(&(&a.diag() + 1.0).recip());
/// let x = ConjugateGradient::new().preconditioner(&jacobi).solve(&Shifted::new(&a), &y, 1.0)?.into_x();
/// assert!((x[0] - 1.0).abs() < 1e-10 && (x[1] - 1.0).abs() < 1e-10);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct ConjugateGradient<'a> {
    options: IterativeOptions<'a>,
}

impl<'a> ConjugateGradient<'a> {
    /// Makes the solver with the default options.
    ///
    /// See [the example](Self#example-precondition-by-the-diagonal).
    pub fn new() -> Self {
        Self::default()
    }

    iterative_options!();
}

impl<P: Problem> Solver<P> for ConjugateGradient<'_> {
    fn factor<'f>(&self, problem: &P, lambda: f64) -> Result<Factor<'f, P::Scalar>>
    where
        P: 'f,
        Self: 'f,
    {
        IterativeSolver::factor(self.clone(), problem.real(), &self.options, lambda)
    }
}

impl IterativeMethod for ConjugateGradient<'_> {
    const METHOD: Method = Method::ConjugateGradient;

    fn begin(&self, system: &mut OperatorSystem<'_>) -> Result<Box<dyn Restartable>> {
        system.check_hermitian(check::LARGE_UNSYMMETRIC_REMEDY)?;
        Ok(Box::new(CgRecurrence::new(system.shape().1)))
    }
}

pub(super) struct CgRecurrence {
    pub residual: Vec<f64>,
    pub direction: Vec<f64>,
    image: Vec<f64>,
    /// The preconditioned norm of the residual. `direction` is stored divided by it, so that its entries stay near 1.
    pub size: f64,
}

impl CgRecurrence {
    pub fn new(order: usize) -> Self {
        let [residual, direction, image] = std::array::from_fn(|_| vec![0.0; order]);
        Self { residual, direction, image, size: 0.0 }
    }

    /// Starts from `residual`, and returns its preconditioned norm.
    pub fn begin(&mut self, matrix: &mut dyn System) -> Result<f64> {
        self.size = matrix.precondition_definite(&self.residual, &mut self.direction)?;
        normalize(&mut self.direction, self.size);
        Ok(self.size)
    }

    /// Returns dᵀHd for the direction d, whose inner product with the residual is `size`.
    pub fn curvature(&mut self, matrix: &mut dyn System) -> Result<f64> {
        matrix.times(&self.direction, &mut self.image)?;
        Ok(inner_product(&mut self.image, &self.direction))
    }

    /// Steps along the direction, whose `curvature` must just have been computed, and returns the norm of the new
    /// residual.
    pub fn step_with(&mut self, curvature: f64, matrix: &mut dyn System, x: &mut [f64]) -> Result<f64> {
        combine(1.0, x, self.size / curvature, &self.direction);
        combine(1.0, &mut self.residual, -self.size / curvature, &self.image);
        let size = matrix.precondition_definite(&self.residual, &mut self.image)?;
        if size.is_normal() {
            combine(size / self.size, &mut self.direction, size.recip(), &self.image);
        }
        self.size = size;
        Ok(size)
    }
}

impl<S: System> Recurrence<S> for CgRecurrence {
    fn step(&mut self, system: &mut S, x: &mut [f64]) -> Result<f64> {
        let curvature = self.curvature(system)?;
        if curvature <= 0.0 { Err(system.not_definite()) } else { self.step_with(curvature, system, x) }
    }
}

impl Restartable for CgRecurrence {
    fn restart(&mut self, system: &mut OperatorSystem<'_>, x: &[f64]) -> Result<f64> {
        system.residual(x, &mut self.residual)?;
        self.begin(system)
    }
}
