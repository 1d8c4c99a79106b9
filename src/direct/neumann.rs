//! The Neumann series of a dense matrix as a factor: H⁻¹ = Σ Bʲ·P⁻¹, where H = P(I − B). It converges exactly
//! when ρ(B) < 1, and k terms leave the relative error Bᵏ (Engl, Hanke and Neubauer 1996, §6.1).

use std::sync::Arc;

use super::attempt::{Attempt, Factored};
use super::cholesky::check_convex;
use crate::backend::{Backend, DiagonalFactor, Inverse, matmul};
use crate::prelude::*;
use crate::problem::ShiftedSystem;
use crate::refine::{DirectSolver, ErrorModel};
use crate::solution::Method;
use crate::spectral::{Pencil, spectral_radius};
use crate::system::{Balance, Design, NormalMatrix, ShiftedMatrix};

/// At the balanced λ, only a penalty that is singular but for rounding gives a larger ‖B‖.
const SINGULAR_RATIO: f64 = 1e14;
/// The relative error of the spectral radius of a normal matrix, with a margin.
const RADIUS_ROUNDING: f64 = 1e-12;

/// The series of a dense matrix.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct DenseSeries {
    pub relaxed: bool,
    pub terms: Option<usize>,
}

impl DenseSeries {
    /// Truncates the series. If the caller chose the length, it also returns a bound on the error of the
    /// truncation.
    fn cut(&self, series: Option<Series>) -> Option<(Series, Option<f64>)> {
        let series = series?;
        let Some(terms) = self.terms else { return Some((series.converged()?, None)) };
        let bound = series.ratio_bound().min(if self.relaxed { 1.0 } else { f64::MAX });
        let growth = (terms as f64).min((1.0 - bound).abs().recip());
        let error = bound.powf(terms as f64) + ROUNDOFF * (4 + series.ratio.nrows()) as f64 * growth;
        Some((series.truncated(terms), Some(error.min(f64::MAX))))
    }

    /// The whole sum of the relaxed series is the same in any units, and converges soonest in balanced ones.
    fn may_balance(&self) -> bool {
        self.relaxed && self.terms.is_none()
    }

    fn labelled<'a>(&self, solver: impl DirectSolver + 'a, terms: usize) -> Factored<'a> {
        let mut factored = Factored::new(solver, Method::Neumann);
        factored.terms = Some(terms);
        factored.is_truncated = self.terms.is_some();
        factored
    }

    pub fn of_design<'a>(&self, design: &Arc<Design<'a>>, lambda: f64) -> Attempt<'a> {
        let normal = if self.may_balance() {
            NormalMatrix::new(design, lambda)?
        } else {
            NormalMatrix::uniform(design, lambda)?
        };
        check_convex(&normal)?;
        let series =
            if self.relaxed { Some(Series::relaxed(normal.matrix())) } else { about_penalty(&normal) };
        let Some((series, error)) = self.cut(series) else {
            if !self.relaxed {
                check_radius(regression_radius(design)?, lambda)?;
            }
            return Ok(None);
        };
        let terms = series.terms;
        let solver = match error {
            Some(error) => Some(normal.unrefined(Box::new(series), error)),
            None => normal.with_inverse(Box::new(series), ErrorModel::Unknown).verified(),
        };
        Ok(solver.map(|solver| self.labelled(solver, terms)))
    }

    pub fn of_shifted<'a>(&self, system: ShiftedSystem<'a>, lambda: f64) -> Attempt<'a> {
        let balance = if self.may_balance() { Balance::Diagonal } else { Balance::Uniform };
        let (scaled, mut matrix) = ShiftedMatrix::new(system, lambda, balance)?;
        let series = if self.relaxed {
            system.symmetrize_sum(&mut matrix)?;
            check_semidefinite(&system, &matrix, lambda)?;
            Some(Series::relaxed(matrix))
        } else {
            let shift = ScaledNumber::new(lambda);
            let e = scaled.uniform_exponent();
            let l = system.l.map_or_else(|| Array2::eye(matrix.nrows()), |l| l.to_array());
            let shift = l.mapv_into(|l| scalbn(l, e + shift.exponent) * shift.significand);
            Series::about(shift, system.a.to_array().mapv_into(|a| scalbn(a, e)), system.backend)
        };
        let Some((series, error)) = self.cut(series) else {
            if !self.relaxed {
                check_radius(spectral_radius(&system)?, lambda)?;
            }
            return Ok(None);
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
    let series =
        about_penalty(&balanced).filter(|series| series.ratio_bound() < SINGULAR_RATIO).ok_or_else(|| {
            invalid!(
                "penalty",
                "is singular, so there is no series about it; use `Neumann::relaxed` or `Auto`"
            )
        })?;
    let ratio = ShiftedSystem { a: Matrix::dense(series.ratio.view()), l: None, backend: balanced.backend() };
    Ok(scalbn(spectral_radius(&ratio)?, balanced.lambda().exponent))
}

fn check_radius(radius: f64, lambda: f64) -> Result<()> {
    if lambda.abs() > radius * (1.0 + RADIUS_ROUNDING) {
        return Ok(());
    }
    let enough = if radius > 0.0 { (1.25 * radius).copysign(lambda) } else { 1.0 };
    Err(unconverged!(
        enough.is_finite().then_some(enough),
        "the Neumann series diverges at `lambda` = {lambda:?}: it needs |λ| > {:?}, the spectral radius of L⁻¹A; use such a λ, `Neumann::relaxed` or `Auto`",
        rounded_for_message(radius)
    ))
}

/// Refuses a `matrix`, a multiple of A + λL, that has a clearly negative eigenvalue.
fn check_semidefinite(system: &ShiftedSystem<'_>, matrix: &Array2<f64>, lambda: f64) -> Result<()> {
    let mut lifted = matrix.clone();
    let rounding = eigenvalue_rounding(matrix.nrows(), system.a.epsilon()) * one_norm(matrix).max(1.0);
    lifted.diag_mut().map_inplace(|entry| *entry += rounding);
    if system.backend.cholesky(lifted).is_ok() {
        return Ok(());
    }
    let values = Pencil::of_system(system).ok().map(|pencil| pencil.eigenvalues());
    let needed = values
        .as_ref()
        .map_or(String::new(), |values| format!("λ > {:?}, or ", rounded_for_message(-values[0])));
    let suggested_lambda = values.map(|values| 0.01 * max_abs(&values).max(lambda.abs()) - values[0]);
    Err(unconverged!(
        suggested_lambda,
        "the relaxed Neumann series diverges, since A + λL is not positive definite at `lambda` = {lambda:?}; use {needed}the `Lu` solver"
    ))
}

/// Drops the digits that an eigenvalue solver does not get right.
fn rounded_for_message(value: f64) -> f64 {
    format!("{value:.9e}").parse().unwrap_or(value)
}

/// Doubling the terms this often reaches a ratio within 10⁻¹⁴ of 1.
const MAX_DOUBLINGS: u32 = 48;

struct Series {
    first: Box<dyn Inverse>,
    ratio: Array2<f64>,
    /// How often `ratio` is applied, plus one.
    length: usize,
    /// The terms of the original series that this stands for.
    terms: usize,
}

impl Series {
    /// The series for `data` + `shift` about `shift`, or `None` if that is singular.
    fn about(shift: Array2<f64>, mut data: Array2<f64>, backend: Backend) -> Option<Self> {
        let first: Box<dyn Inverse> =
            match shift.indexed_iter().all(|((i, j), &entry)| i == j || entry == 0.0) {
                true => Box::new(DiagonalFactor(shift.diag().recip())),
                false => backend.lu(shift)?,
            };
        first.apply(&mut data);
        norm(&data).is_finite().then(|| Self { first, ratio: -data, length: 1, terms: 1 })
    }

    /// The series for a semidefinite `matrix` about the multiple of I that bounds its eigenvalues.
    fn relaxed(matrix: Array2<f64>) -> Self {
        let bound = norm_bound(&matrix);
        let step = if bound > 0.0 { bound.recip() } else { 1.0 };
        let first = Box::new(DiagonalFactor(Array1::from_elem(matrix.nrows(), step)));
        let mut ratio = matrix * -step;
        ratio.diag_mut().map_inplace(|entry| *entry += 1.0);
        Self { first, ratio, length: 1, terms: 1 }
    }

    /// An upper bound on ‖B‖₂.
    fn ratio_bound(&self) -> f64 {
        norm_bound(&self.ratio)
    }

    /// The first `terms` terms, of which there is at least one.
    fn truncated(self, terms: usize) -> Self {
        if terms <= 64 + 8 * self.ratio.nrows() {
            return Self { length: terms, terms, ..self };
        }
        let first = self.first_matrix();
        let mut sum = first.clone();
        let mut power = self.ratio.clone();
        for bit in (0..terms.ilog2()).rev() {
            double(&mut sum, &mut power);
            if terms >> bit & 1 == 1 {
                sum = matmul(self.ratio.view(), sum.view()) + &first;
                power = matmul(self.ratio.view(), power.view());
            }
        }
        Self { first: Box::new(Explicit(sum)), terms, ..self }
    }

    /// Enough terms that the rest is below rounding, or `None` if no power of B is seen to be small.
    ///
    /// Only a small power proves convergence, and only overflow or the limit ends the search:
    /// the powers of a non-normal matrix can grow a long way before they shrink.
    fn converged(mut self) -> Option<Self> {
        let mut bound = self.ratio_bound();
        if bound > 0.5 {
            let mut sum = self.first_matrix();
            while bound > 0.5 && bound.is_finite() && self.terms.ilog2() < MAX_DOUBLINGS.min(usize::BITS - 8)
            {
                double(&mut sum, &mut self.ratio);
                self.terms *= 2;
                bound = self.ratio_bound();
            }
            self.first = Box::new(Explicit(sum));
        }
        let length = (f64::EPSILON.log2() / bound.log2()).ceil().max(1.0) as usize;
        (bound <= 0.5).then_some(Self { length, terms: self.terms.saturating_mul(length), ..self })
    }

    fn first_matrix(&self) -> Array2<f64> {
        let mut matrix = Array2::zeros(self.ratio.dim().f());
        matrix.diag_mut().fill(1.0);
        self.first.apply(&mut matrix);
        matrix
    }

    fn sum(&self, ratio: ArrayView2<'_, f64>, vectors: &mut Array2<f64>) {
        let start = vectors.clone();
        for _ in 1..self.length {
            *vectors = matmul(ratio, vectors.view()) + &start;
        }
    }
}

/// From k terms and Bᵏ to 2k terms and B²ᵏ.
fn double(sum: &mut Array2<f64>, power: &mut Array2<f64>) {
    *sum += &matmul(power.view(), sum.view());
    *power = matmul(power.view(), power.view());
}

fn norm_bound(matrix: &Array2<f64>) -> f64 {
    norm(matrix).min(one_norm(matrix).sqrt() * one_norm(&matrix.t()).sqrt())
}

impl Inverse for Series {
    fn apply(&self, vectors: &mut Array2<f64>) {
        self.first.apply(vectors);
        self.sum(self.ratio.view(), vectors);
    }

    fn apply_transposed(&self, vectors: &mut Array2<f64>) {
        self.sum(self.ratio.t(), vectors);
        self.first.apply_transposed(vectors);
    }
}

struct Explicit(Array2<f64>);

impl Inverse for Explicit {
    fn apply(&self, vectors: &mut Array2<f64>) {
        *vectors = matmul(self.0.view(), vectors.view());
    }

    fn apply_transposed(&self, vectors: &mut Array2<f64>) {
        *vectors = matmul(self.0.t(), vectors.view());
    }
}
