//! MINRES (Paige and Saunders 1975): step k minimises ‖b − Hx‖ over the Krylov space of order k of H.

use super::driver::{IterativeMethod, Recurrence, Restartable};
use super::options::iterative_options;
use super::solver::IterativeSolver;
use crate::prelude::*;
use crate::problem::{IterativeOptions, Sealed, Shifted};
use crate::solution::Method;
use crate::solver::{Factor, Solver};
use crate::system::{OperatorSystem, System, combine, normalize};

/// Solves a Hermitian A + λL, which may be indefinite, from products alone.
///
/// Each step minimises the residual over a larger Krylov space. A singular matrix gives an error unless y is in its
/// range, in which case x is one of the solutions.
///
/// Reference: Paige and Saunders, *Solution of sparse indefinite systems of linear equations* (1975).
///
/// # Example: a shift into the middle of the spectrum
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{Minres, Shifted, Solver};
///
/// let (a, y) = (array![[2.0_f64, 1.0], [1.0, 2.0]], array![5.0, 7.0]);
/// let x = Minres::new().solve(&Shifted::new(&a), &y, -2.0)?.into_x();
/// assert!((x[0] - 7.0).abs() < 1e-9 && (x[1] - 5.0).abs() < 1e-9);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Minres<'a> {
    options: IterativeOptions<'a>,
}

impl<'a> Minres<'a> {
    /// Makes the solver with the default options.
    ///
    /// See [the example](Self#example-a-shift-into-the-middle-of-the-spectrum).
    pub fn new() -> Self {
        Self::default()
    }

    iterative_options!();
}

impl<'p, T: Scalar> Solver<Shifted<'p, T>> for Minres<'_> {
    fn factor<'f>(&self, problem: &Shifted<'p, T>, lambda: f64) -> Result<Factor<'f, T>>
    where
        Shifted<'p, T>: 'f,
        Self: 'f,
    {
        IterativeSolver::factor(self.clone(), problem.real(), &self.options, lambda)
    }
}

impl IterativeMethod for Minres<'_> {
    const METHOD: Method = Method::Minres;

    fn begin(&self, system: &mut OperatorSystem<'_>) -> Result<Box<dyn Restartable>> {
        system.check_hermitian(check::LARGE_UNSYMMETRIC_REMEDY)?;
        let zeros = || vec![0.0; system.shape().1];
        Ok(Box::new(MinresRecurrence {
            v: zeros(),
            image: zeros(),
            duals: [zeros(), zeros()],
            directions: [zeros(), zeros()],
            column: Rotated::default(),
            size: 0.0,
        }))
    }
}

struct MinresRecurrence {
    /// The newest Lanczos vector.
    v: Vec<f64>,
    image: Vec<f64>,
    /// P⁻¹ times the last two Lanczos vectors, and the last two directions. The older comes first.
    duals: [Vec<f64>; 2],
    directions: [Vec<f64>; 2],
    column: Rotated,
    /// An estimate of the norm of the tridiagonal matrix.
    size: f64,
}

/// The next column of the tridiagonal matrix, as far as the QR factorisation has transformed it.
#[derive(Default)]
struct Rotated {
    /// `beta` is the superdiagonal entry. The earlier reflections spread it into `top` and `middle`, the two entries
    /// above the diagonal.
    beta: f64,
    top: f64,
    middle: f64,
    /// The last reflection.
    cosine: f64,
    sine: f64,
    residual: f64,
}

impl MinresRecurrence {
    /// Makes the next Lanczos vector from `duals[1]`, and returns the norm that it had.
    fn advance(&mut self, system: &mut OperatorSystem<'_>) -> Result<f64> {
        let beta = system.precondition_definite(&self.duals[1], &mut self.v)?;
        normalize(&mut self.v, beta);
        normalize(&mut self.duals[1], beta);
        Ok(beta)
    }
}

impl Restartable for MinresRecurrence {
    fn restart(&mut self, system: &mut OperatorSystem<'_>, x: &[f64]) -> Result<f64> {
        self.duals.iter_mut().chain(&mut self.directions).for_each(|vector| vector.fill(0.0));
        system.residual(x, &mut self.duals[1])?;
        self.column = Rotated { cosine: -1.0, residual: self.advance(system)?, ..Rotated::default() };
        Ok(self.column.residual)
    }
}

impl Recurrence<OperatorSystem<'_>> for MinresRecurrence {
    fn step(&mut self, system: &mut OperatorSystem<'_>, x: &mut [f64]) -> Result<f64> {
        let Rotated { beta, top, middle, cosine, sine, residual } = self.column;
        system.times(&self.v, &mut self.image)?;
        self.duals.swap(0, 1);
        let [current, next] = &mut self.duals;
        combine(-beta, next, 1.0, &self.image);
        let alpha = dot(&self.v, next);
        combine(1.0, next, -alpha, current);

        self.directions.swap(0, 1);
        let [previous, direction] = &mut self.directions;
        combine(-top, direction, 1.0, &self.v);
        combine(1.0, direction, -(cosine * middle + sine * alpha), previous);

        let beta = self.advance(system)?;
        let gamma_bar = sine * middle - cosine * alpha;
        let pivot = gamma_bar.hypot(beta);
        self.size = self.size.max(alpha.hypot(beta));
        if pivot <= 4.0 * f64::EPSILON * self.size {
            return Err(ill_conditioned!(
                "at `lambda` = {:?} A + λL is singular, or nearly so; use another λ",
                system.lambda
            ));
        }
        normalize(&mut self.directions[1], pivot);
        combine(1.0, x, gamma_bar / pivot * residual, &self.directions[1]);
        self.column = Rotated {
            beta,
            top: sine * beta,
            middle: -cosine * beta,
            cosine: gamma_bar / pivot,
            sine: beta / pivot,
            residual: beta / pivot * residual,
        };
        Ok(self.column.residual)
    }
}
