//! The Neumann solver, which sums its series by squaring or one term at a time.

use super::named::factor_directly;
use super::operators::sums_by_squaring;
use super::steps::{Algorithm, Request};
use crate::direct::DenseSeries;
use crate::krylov::{IterativeSolver, Richardson, iterative_options};
use crate::prelude::*;
use crate::problem::{IterativeOptions, Problem};
use crate::solver::{Factor, Solver};

/// Sums H⁻¹ = Σ (I − P⁻¹H)ʲ·P⁻¹, where H is A + λL, or AᴴWA + λM for least squares.
///
/// The sum stops when a bound on the norm of the remaining terms is below rounding, and is then
/// refined to 12 digits. Terms that grow are not taken as divergence, since those of a non-normal
/// A can grow before they shrink. [`Solution::iterations`](crate::Solution::iterations) counts
/// the terms; a long series is summed by repeated squaring.
///
/// This applies to dense matrices, and meets the tolerance of [`Auto`](crate::Auto). With a sparse matrix or an
/// operator, or with any iterative option other than the tolerance, the terms are added one at a time. The
/// relaxed series then takes c from the power method, and a preconditioner takes the place of P⁻¹, up to the
/// factor c.
///
/// Reference: Engl, Hanke and Neubauer, *Regularization of Inverse Problems* (1996), chapter 6.
///
/// # Example: learn which λ the series needs
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{Neumann, Shifted, Solver};
///
/// let (a, y) = (array![[0.0, 9.0], [1.0, 0.0]], array![13.0, 5.0]);
/// let error = Neumann::perturbation().solve(&Shifted::new(&a), &y, 2.0).unwrap_err();
/// assert!(error.to_string().contains("|λ| > 3"));
/// assert_eq!(Neumann::perturbation().solve(&Shifted::new(&a), &y, 4.0)?.x(), array![1.0, 1.0]);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
///
/// # Example: the two series
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::{LeastSquares, Neumann, Shifted, Solver};
///
/// let (a, y) = (array![[1.0_f64, 0.0], [0.0, 2.0]], array![2.0, 5.0]);
/// let x = Neumann::relaxed().solve(&LeastSquares::new(&a), &y, 1.0)?.into_x();
/// assert!((x[0] - 1.0).abs() < 1e-9);
/// let x = Neumann::perturbation().terms(1).solve(&Shifted::new(&a), &y, 4.0)?.into_x();
/// assert!((x[0] - 2.0 / 4.0).abs() < 1e-9);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Neumann<'a> {
    series: Richardson,
    options: IterativeOptions<'a>,
}

impl<'a> Neumann<'a> {
    /// The series about P = λL, which converges exactly when |λ| > ρ(L⁻¹A). For least squares P is
    /// λM, and M must be invertible.
    ///
    /// See [the example](Self#example-learn-which-λ-the-series-needs).
    pub fn perturbation() -> Self {
        Self { series: Richardson { relaxed: false, terms: None }, options: IterativeOptions::default() }
    }

    /// The series about P = cI, which converges for every Hermitian positive definite H. This is
    /// Landweber's iteration, with c = min(‖H‖₁, ‖H‖_F). For wide A with a diagonal penalty D, H is
    /// that of the smaller, equivalent system: AD⁻¹Aᴴ + λW⁻¹.
    ///
    /// See [the example](Self#example-the-two-series).
    pub fn relaxed() -> Self {
        Self { series: Richardson { relaxed: true, terms: None }, options: IterativeOptions::default() }
    }

    /// Returns the sum of the first `terms` terms, at least 1, whether or not the series converges.
    ///
    /// Stopping early damps the small eigenvalues, so the relaxed series regularises even at λ = 0
    /// and with a singular H. The error estimate is then of the distance to the full sum.
    ///
    /// See [the example](Self#example-the-two-series).
    #[must_use]
    pub fn terms(mut self, terms: usize) -> Self {
        self.series.terms = Some(terms);
        self
    }

    iterative_options!();
}

impl<P: Problem> Solver<P> for Neumann<'_> {
    fn factor<'f>(&self, problem: &P, lambda: f64) -> Result<Factor<'f, P::Scalar>>
    where
        P: 'f,
        Self: 'f,
    {
        let Self { series: Richardson { relaxed, terms }, ref options } = *self;
        let problem = problem.real();
        if terms == Some(0) {
            return Err(invalid!("terms", "is 0, but a partial sum needs at least one term"));
        }
        if sums_by_squaring(&problem, options) {
            let request = Request::Only(Algorithm::Series(DenseSeries { relaxed, terms }));
            return factor_directly(problem, request, options.tolerance, lambda);
        }
        IterativeSolver::factor(self.series.clone(), problem, options, lambda)
    }
}
