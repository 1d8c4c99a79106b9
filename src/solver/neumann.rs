//! Neumann series.

use std::sync::Arc;

use ndarray::Array2;

use super::cholesky::check_convex;
use super::direct::{Attempt, Factored, PencilCache, Ready, Recipe};
use super::iterative::{Iterated, Options, iterative_options};
use super::richardson::Richardson;
use super::series::Series;
use super::{Factor, Solver};
use crate::error::{Error, ErrorKind, Result};
use crate::kernel::RealMatrix;
use crate::kernel::scaling::{self, ROUNDOFF, max_abs, one_norm, times_power_of_two};
use crate::problem::{Problem, Purpose, ShiftedSystem};
use crate::refine::{Balance, Design, Normal, Prepared, ScaledShift, Trust};
use crate::solution::Method;
use crate::spectrum::{Pencil, spectral_radius};

/// Sums H⁻¹ = Σ (I − P⁻¹H)ʲ·P⁻¹, where H is A + λL, or AᴴWA + λM for least squares.
///
/// The sum stops when a bound on the norm of the remaining terms is below rounding, and is then
/// refined to 12 digits. Terms that grow are not taken as divergence, since those of a non-normal
/// A can grow before they shrink. [`Solution::iterations`](crate::Solution::iterations) counts
/// the terms; a long series is summed by repeated squaring.
///
/// That is for dense matrices, and is held to the tolerance of [`Auto`](crate::Auto). With a sparse matrix or
/// an operator, or with any of the iterative options but the tolerance, the terms are added one at a time.
/// The relaxed series then takes c from the power method. A preconditioner stands for P⁻¹, up to that c.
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
    options: Options<'a>,
}

impl<'a> Neumann<'a> {
    /// The series about P = λL, which converges exactly when |λ| > ρ(L⁻¹A). For least squares P is
    /// λM, and M must be invertible.
    ///
    /// See [the example](Self#example-learn-which-λ-the-series-needs).
    pub fn perturbation() -> Self {
        Self { series: Richardson { relaxed: false, terms: None }, options: Options::default() }
    }

    /// The series about P = cI, which converges for every Hermitian positive definite H. This is
    /// Landweber's iteration, with c = min(‖H‖₁, ‖H‖_F). For wide A with a diagonal penalty D, H is
    /// that of the smaller, equivalent system: AD⁻¹Aᴴ + λW⁻¹.
    ///
    /// See [the example](Self#example-the-two-series).
    pub fn relaxed() -> Self {
        Self { series: Richardson { relaxed: true, terms: None }, options: Options::default() }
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
        let (Richardson { relaxed, terms }, options, statement) =
            (self.series.clone(), &self.options, problem.statement());
        if terms == Some(0) {
            return Err(Error::invalid_argument("terms", "is 0, but a partial sum needs at least one term"));
        }
        let is_dense =
            [&statement.a].into_iter().chain(&statement.second).all(|source| !source.matrix.is_sparse());
        let is_plain = options.max_iterations.is_none()
            && options.start.is_none()
            && options.preconditioner.is_none()
            && options.callback.is_none();
        if is_dense && is_plain {
            let recipe = Box::new(Squaring { relaxed, terms, tolerance: options.tolerance });
            return Factored::new(recipe, statement.stored(Purpose::Solve)?, lambda).map(Factor::new);
        }
        Iterated::factor(self.series.clone(), statement, options, lambda)
    }
}

/// The series of a dense matrix.
struct Squaring {
    relaxed: bool,
    terms: Option<usize>,
    tolerance: Option<f64>,
}

impl Squaring {
    /// The series cut to length, and its error if that length was the caller's choice.
    fn cut(&self, series: Option<Series>) -> Option<(Series, Option<f64>)> {
        match (series, self.terms) {
            (None, _) => None,
            (Some(series), None) => series.converged().map(|series| (series, None)),
            (Some(series), Some(terms)) => {
                let bound = series.ratio_bound().min(if self.relaxed { 1.0 } else { f64::MAX });
                let growth = (terms as f64).min((1.0 - bound).abs().recip());
                let error =
                    bound.powf(terms as f64) + ROUNDOFF * (4 + series.ratio().nrows()) as f64 * growth;
                Some((series.truncated(terms), Some(error.min(f64::MAX))))
            }
        }
    }

    /// The whole sum of the relaxed series is the same in any units, and converges soonest in balanced ones.
    fn may_balance(&self) -> bool {
        self.relaxed && self.terms.is_none()
    }

    fn ready<'a>(&self, solver: impl Prepared + 'a, terms: usize) -> Ready<'a> {
        let mut ready = Ready::new(solver, Method::Neumann);
        (ready.terms, ready.is_truncated) = (Some(terms), self.terms.is_some());
        ready
    }
}

impl Recipe for Squaring {
    fn tolerance(&self) -> Option<f64> {
        self.tolerance
    }

    fn regression<'a>(&self, design: &Arc<Design<'a>>, lambda: f64, _: &PencilCache) -> Attempt<'a> {
        let normal =
            if self.may_balance() { Normal::new(design, lambda)? } else { Normal::uniform(design, lambda)? };
        check_convex(&normal, lambda)?;
        let series =
            if self.relaxed { Some(Series::relaxed(normal.matrix())) } else { about_penalty(&normal) };
        let Some((series, error)) = self.cut(series) else {
            return if self.relaxed {
                Ok(None)
            } else {
                check_radius(regression_radius(design)?, lambda).map(|()| None)
            };
        };
        let terms = series.terms;
        let solver = match error {
            Some(error) => Some(normal.unrefined(Box::new(series), error)),
            None => normal.with_inverse(Box::new(series), Trust::Unknown).verified(),
        };
        Ok(solver.map(|solver| self.ready(solver, terms)))
    }

    fn shifted<'a>(&self, system: ShiftedSystem<'a>, lambda: f64, _: &PencilCache) -> Attempt<'a> {
        let balance = if self.may_balance() { Balance::Diagonal } else { Balance::Uniform };
        let (scaled, mut matrix) = ScaledShift::new(system, lambda, balance)?;
        let series = if self.relaxed {
            system.symmetrize_sum(&mut matrix)?;
            check_semidefinite(&system, &matrix, lambda)?;
            Some(Series::relaxed(matrix))
        } else {
            let ((factor, shift_exponent), e) = (scaling::split(lambda), scaled.uniform_exponent());
            let l = system.l.map_or_else(|| Array2::eye(matrix.nrows()), |l| l.to_array());
            let shift = l.mapv_into(|l| times_power_of_two(l, e + shift_exponent) * factor);
            Series::about(shift, system.a.to_array().mapv_into(|a| times_power_of_two(a, e)), system.backend)
        };
        let Some((series, error)) = self.cut(series) else {
            return if self.relaxed {
                Ok(None)
            } else {
                check_radius(spectral_radius(&system)?, lambda).map(|()| None)
            };
        };
        let terms = series.terms;
        let solver = match error {
            Some(error) => Some(scaled.unrefined(Box::new(series), error)),
            None => scaled.refining(Box::new(series)),
        };
        Ok(solver.map(|solver| self.ready(solver, terms)))
    }
}

fn about_penalty(normal: &Normal<'_>) -> Option<Series> {
    Series::about(normal.penalty_matrix(), normal.gram(), normal.backend())
}

/// ρ(M⁻¹AᴴWA).
fn regression_radius(design: &Arc<Design<'_>>) -> Result<f64> {
    let balanced = Normal::balanced(design)?;
    let series = about_penalty(&balanced).filter(|series| series.ratio_bound() < 1e14).ok_or_else(|| {
        Error::invalid_argument(
            "penalty",
            "is singular, so there is no series about it; use `Neumann::relaxed` or `Auto`",
        )
    })?;
    let ratio = ShiftedSystem {
        a: RealMatrix::operator(series.ratio().view()),
        l: None,
        backend: balanced.backend(),
    };
    Ok(times_power_of_two(spectral_radius(&ratio)?, balanced.lambda().1))
}

fn check_radius(radius: f64, lambda: f64) -> Result<()> {
    if lambda.abs() > radius * (1.0 + 1e-12) {
        return Ok(());
    }
    let enough = if radius > 0.0 { (1.25 * radius).copysign(lambda) } else { 1.0 };
    Err(Error::new(
        ErrorKind::NoConvergence { suggested_lambda: enough.is_finite().then_some(enough) },
        format_args!(
            "the Neumann series diverges at `lambda` = {lambda:?}: it needs |λ| > {:?}, the spectral radius of L⁻¹A; use such a λ, `Neumann::relaxed` or `Auto`",
            rounded_for_message(radius)
        ),
    ))
}

/// Refuses a `matrix`, a multiple of A + λL, that has a clearly negative eigenvalue.
fn check_semidefinite(system: &ShiftedSystem<'_>, matrix: &Array2<f64>, lambda: f64) -> Result<()> {
    let mut lifted = matrix.clone();
    let rounding = system.a.epsilon() * (16 + matrix.nrows()) as f64 * one_norm(matrix).max(1.0);
    lifted.diag_mut().map_inplace(|entry| *entry += rounding);
    if system.backend.cholesky(lifted).is_ok() {
        return Ok(());
    }
    let values = Pencil::of_system(system).ok().map(|pencil| pencil.eigenvalues());
    let needed = values
        .as_ref()
        .map_or(String::new(), |values| format!("λ > {:?}, or ", rounded_for_message(-values[0])));
    let suggested_lambda = values.map(|values| 0.01 * max_abs(&values).max(lambda.abs()) - values[0]);
    Err(Error::new(
        ErrorKind::NoConvergence { suggested_lambda },
        format_args!(
            "the relaxed Neumann series diverges, since A + λL is not positive definite at `lambda` = {lambda:?}; use {needed}the `Lu` solver"
        ),
    ))
}

/// Drops the digits that an eigenvalue solver does not get right.
fn rounded_for_message(value: f64) -> f64 {
    format!("{value:.9e}").parse().unwrap_or(value)
}
