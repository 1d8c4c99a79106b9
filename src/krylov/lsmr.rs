//! LSMR (Fong and Saunders 2011): step k minimises ‖Bᵀ(b − Bx)‖ over the Krylov space of order k of BᵀB.

use super::driver::{IterativeMethod, Recurrence, Restartable};
use super::golub_kahan::GolubKahan;
use super::options::iterative_options;
use super::solver::IterativeSolver;
use crate::prelude::*;
use crate::problem::{IterativeOptions, LeastSquares, RealProblem, Sealed};
use crate::solution::Method;
use crate::solver::{Factor, Solver};
use crate::system::{OperatorSystem, combine};

/// Least squares from products with A and Aᴴ alone, for a dense or sparse matrix or an operator.
///
/// Each step minimises the residual of the normal equations over a larger Krylov space of
/// [√W·A; √λ·L], without squaring that matrix. It takes about κ steps for each digit, and O(m + n)
/// memory. A sparse A is copied unless it holds `f64`. λ is the square of SciPy's `damp`.
///
/// The penalty must be given by its root; for [`Penalty::quadratic`](crate::Penalty::quadratic) use
/// [`ConjugateGradient`](crate::ConjugateGradient). If A and the penalty share a null vector, x keeps the component of
/// the starting vector along it, and the error estimate is 1. [`select`](Self::select) chooses λ.
///
/// Reference: Fong and Saunders, *LSMR: an iterative algorithm for sparse least-squares problems* (2011).
///
/// # Example: go on from where a run ran out
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{LeastSquares, Lsmr, Solver};
///
/// let (a, y) = (array![[1.0_f64, -1.0], [1.0, 0.0], [1.0, 1.0]], array![1.0, 2.0, 5.0]);
/// let problem = LeastSquares::new(&a);
/// let error = Lsmr::new().max_iterations(1).solve(&problem, &y, 1.0).unwrap_err();
/// let so_far = error.last_iterate::<f64>().unwrap();
/// let x = Lsmr::new().warm_start(&so_far).solve(&problem, &y, 1.0)?.into_x();
/// assert!((x[0] - 2.0).abs() < 1e-10 && (x[1] - 4.0 / 3.0).abs() < 1e-10);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
///
/// # Example: the options
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{LeastSquares, Lsmr, Solver};
///
/// let (a, y) = (array![[1.0_f64, 0.0], [0.0, 2.0]], array![2.0, 5.0]);
/// let x = Lsmr::new().tolerance(1e-12).solve(&LeastSquares::new(&a), &y, 1.0)?.into_x();
/// assert!((x[0] - 1.0).abs() < 1e-9);
/// let inverse = array![[0.5, 0.0], [0.0, 0.2]];
/// let x = Lsmr::new().preconditioner(&inverse).solve(&LeastSquares::new(&a), &y, 1.0)?.into_x();
/// assert!((x[0] - 1.0).abs() < 1e-9);
/// let solver = Lsmr::new().callback(|_| std::ops::ControlFlow::Break(()));
/// assert!(solver.solve(&LeastSquares::new(&a), &y, 1.0)?.is_stopped());
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Lsmr<'a> {
    pub(crate) options: IterativeOptions<'a>,
}

impl<'a> Lsmr<'a> {
    /// Makes the solver with the default options.
    ///
    /// See [the example](Self#example-go-on-from-where-a-run-ran-out).
    pub fn new() -> Self {
        Self::default()
    }

    iterative_options!();
}

impl<'p, T: Scalar> Solver<LeastSquares<'p, T>> for Lsmr<'_> {
    fn factor<'f>(&self, problem: &LeastSquares<'p, T>, lambda: f64) -> Result<Factor<'f, T>>
    where
        LeastSquares<'p, T>: 'f,
        Self: 'f,
    {
        IterativeSolver::factor(self.clone(), problem.real(), &self.options, lambda)
    }
}

impl IterativeMethod for Lsmr<'_> {
    const METHOD: Method = Method::Lsmr;

    fn begin(&self, system: &mut OperatorSystem<'_>) -> Result<Box<dyn Restartable>> {
        if matches!(system.problem, RealProblem::Regression(problem) if problem.penalty.has_quadratic()) {
            return Err(invalid!(
                "penalty",
                "is xᴴMx, but `Lsmr` needs its root; use `Penalty::norm_of`, or the `ConjugateGradient` solver"
            ));
        }
        system.check_hermitian("")?;
        let zeros = vec![0.0; system.shape().1];
        let basis = GolubKahan::new(system.shape());
        let rotations = Rotations::default();
        Ok(Box::new(LsmrRecurrence {
            basis,
            rotations,
            direction: zeros.clone(),
            step: zeros,
            first_misfit: 0.0,
            size: if system.is_preconditioned() { 0.0 } else { system.data_share },
        }))
    }
}

struct LsmrRecurrence {
    basis: GolubKahan,
    rotations: Rotations,
    direction: Vec<f64>,
    step: Vec<f64>,
    first_misfit: f64,
    /// An estimate of the norm of the preconditioned √W·A.
    size: f64,
}

/// The last entries of two QR factorisations: that of the bidiagonal matrix, and that of the transpose of its R.
#[derive(Default)]
struct Rotations {
    /// ᾱ and ρ of the first factorisation, in the notation of Fong and Saunders.
    alpha_bar: f64,
    pivot: f64,
    /// ρ̄ and the last rotation of the second factorisation.
    second_pivot: f64,
    cosine: f64,
    sine: f64,
    /// The signed norm ζ̄ of the residual of the normal equations.
    gradient: f64,
    /// An estimate of the norm of the residual of the stacked problem.
    misfit: f64,
}

impl Restartable for LsmrRecurrence {
    fn restart(&mut self, system: &mut OperatorSystem<'_>, x: &[f64]) -> Result<f64> {
        system.stacked_residual(x, &mut self.basis.u)?;
        self.basis.start(system)?;
        let GolubKahan { alpha, beta, .. } = self.basis;
        self.rotations = Rotations {
            alpha_bar: alpha,
            pivot: 1.0,
            second_pivot: 1.0,
            cosine: 1.0,
            sine: 0.0,
            gradient: alpha * beta,
            misfit: beta,
        };
        self.first_misfit = beta;
        self.direction.copy_from_slice(&self.basis.v);
        self.step.fill(0.0);
        Ok(alpha * beta)
    }

    /// Whether the residual is neither small nor nearly orthogonal to the range of A.
    fn has_more_to_fit(&self, tolerance: f64) -> bool {
        let Rotations { gradient, misfit, .. } = self.rotations;
        gradient.abs() > tolerance * self.size * misfit && misfit > tolerance * self.first_misfit
    }
}

impl Recurrence<OperatorSystem<'_>> for LsmrRecurrence {
    fn step(&mut self, system: &mut OperatorSystem<'_>, x: &mut [f64]) -> Result<f64> {
        self.basis.step(system)?;
        let GolubKahan { alpha, beta, .. } = &self.basis;
        let old = &self.rotations;
        let pivot = old.alpha_bar.hypot(*beta);
        let above = beta / pivot * alpha;
        let second_pivot = (old.cosine * pivot).hypot(above);
        let (cosine, sine) = (old.cosine * pivot / second_pivot, above / second_pivot);

        combine(
            -(old.sine * pivot / old.pivot) * (pivot / old.second_pivot),
            &mut self.step,
            1.0,
            &self.direction,
        );
        combine(1.0, x, cosine * old.gradient / pivot / second_pivot, &self.step);
        combine(-above / pivot, &mut self.direction, 1.0, &self.basis.v);
        self.rotations = Rotations {
            alpha_bar: old.alpha_bar / pivot * alpha,
            pivot,
            second_pivot,
            cosine,
            sine,
            gradient: -sine * old.gradient,
            misfit: old.misfit * beta / pivot,
        };
        self.size = self.size.max(pivot * system.data_share);
        Ok(self.rotations.gradient.abs())
    }

    fn is_exhausted(&self, _: f64, _: f64) -> bool {
        !self.has_more_to_fit(f64::EPSILON)
    }
}
