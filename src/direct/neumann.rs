//! The Neumann series of a dense matrix as a factor: H⁻¹ = Σ Bʲ·P⁻¹, where H = P(I − B). It converges exactly
//! when ρ(B) < 1, and k terms leave the relative error Bᵏ (Engl, Hanke and Neubauer 1996, §6.1).

use ndarray::Array2;
use std::sync::Arc;

use super::attempt::{Attempt, Factored};
use super::cholesky::check_convex;
use super::series::Series;
use crate::equations::{Balance, Design, NormalMatrix, ShiftedMatrix};
use crate::error::{Error, ErrorKind, Result};
use crate::matrix::Matrix;
use crate::numeric::{ROUNDOFF, ScaledNumber, max_abs, one_norm, times_power_of_two};
use crate::problem::ShiftedSystem;
use crate::refine::{DirectSolver, ErrorModel};
use crate::solution::Method;
use crate::spectral::{Pencil, spectral_radius};

/// The series of a dense matrix.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct DenseSeries {
    pub(crate) relaxed: bool,
    pub(crate) terms: Option<usize>,
}

impl DenseSeries {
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

    fn labelled<'a>(&self, solver: impl DirectSolver + 'a, terms: usize) -> Factored<'a> {
        let mut factored = Factored::new(solver, Method::Neumann);
        (factored.terms, factored.is_truncated) = (Some(terms), self.terms.is_some());
        factored
    }

    pub(crate) fn of_design<'a>(&self, design: &Arc<Design<'a>>, lambda: f64) -> Attempt<'a> {
        let normal = if self.may_balance() {
            NormalMatrix::new(design, lambda)?
        } else {
            NormalMatrix::uniform(design, lambda)?
        };
        check_convex(&normal)?;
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
            None => normal.with_inverse(Box::new(series), ErrorModel::Unknown).verified(),
        };
        Ok(solver.map(|solver| self.labelled(solver, terms)))
    }

    pub(crate) fn of_shifted<'a>(&self, system: ShiftedSystem<'a>, lambda: f64) -> Attempt<'a> {
        let balance = if self.may_balance() { Balance::Diagonal } else { Balance::Uniform };
        let (scaled, mut matrix) = ShiftedMatrix::new(system, lambda, balance)?;
        let series = if self.relaxed {
            system.symmetrize_sum(&mut matrix)?;
            check_semidefinite(&system, &matrix, lambda)?;
            Some(Series::relaxed(matrix))
        } else {
            let (shift, e) = (ScaledNumber::new(lambda), scaled.uniform_exponent());
            let l = system.l.map_or_else(|| Array2::eye(matrix.nrows()), |l| l.to_array());
            let shift = l.mapv_into(|l| times_power_of_two(l, e + shift.exponent) * shift.significand);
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
        Ok(solver.map(|solver| self.labelled(solver, terms)))
    }
}

fn about_penalty(normal: &NormalMatrix<'_>) -> Option<Series> {
    Series::about(normal.penalty_matrix(), normal.gram(), normal.backend())
}

/// ρ(M⁻¹AᴴWA).
fn regression_radius(design: &Arc<Design<'_>>) -> Result<f64> {
    let balanced = NormalMatrix::balanced(design)?;
    let series = about_penalty(&balanced).filter(|series| series.ratio_bound() < 1e14).ok_or_else(|| {
        Error::invalid_argument(
            "penalty",
            "is singular, so there is no series about it; use `Neumann::relaxed` or `Auto`",
        )
    })?;
    let ratio =
        ShiftedSystem { a: Matrix::dense(series.ratio().view()), l: None, backend: balanced.backend() };
    Ok(times_power_of_two(spectral_radius(&ratio)?, balanced.lambda().exponent))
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
