//! The normal equations of a structured operator without weights: Aᵀ(y − Au) − λM(u − x₀) = 0.

use super::evaluation::{Equations, Evaluation};
use crate::kernel::Precision;
use crate::matrix::Structure;
use crate::penalty::ScaledPenalty;
use crate::prelude::*;
use crate::problem::Regression;

/// One right-hand side. A, and any operator in the penalty, must have exact modes.
pub(crate) struct StructuredEquations<'a> {
    problem: Regression<'a>,
    a: &'a dyn Structure,
    lambda: f64,
    /// ‖A‖.
    size: f64,
    /// y, x₀ and u are the caller's times 2^`exponent`.
    pub exponent: i32,
    pub y: Vec<f64>,
    pub prior: Option<Vec<f64>>,
}

impl<'a> StructuredEquations<'a> {
    /// Scales x to about 1. `forced` is the largest magnitude that any bounds force on an entry of x.
    pub fn new(problem: Regression<'a>, size: f64, y: Matrix<'_>, lambda: f64, forced: f64) -> Self {
        let y = y.to_array();
        let prior = problem.prior.map(Matrix::to_array);
        let of_y = exponent(max_abs(&y)).zip(exponent(size)).map(|(y, a)| y - a);
        let exponent =
            -of_y.max(exponent(prior.iter().fold(forced, |top, x0| top.max(max_abs(x0))))).unwrap_or(0);
        let scaled = |values: Array2<f64>| {
            values.mapv_into(|value| scalbn(value, exponent)).into_raw_vec_and_offset().0
        };
        let a = problem.a.structure().expect("it has modes");
        Self { problem, a, lambda, size, exponent, y: scaled(y), prior: prior.map(scaled) }
    }

    /// y − Ax₀.
    pub fn misfit_of_prior(&self) -> Result<std::borrow::Cow<'_, [f64]>> {
        let Some(prior) = &self.prior else { return Ok(self.y.as_slice().into()) };
        let mut misfit = vec![0.0; self.y.len()];
        self.a.products()(false, prior, &mut misfit)?;
        misfit.iter_mut().zip(&self.y).for_each(|(misfit, y)| *misfit = y - *misfit);
        Ok(misfit.into())
    }

    /// ‖y − Ax‖.
    pub fn misfit_norm(&self, x: &Array2<f64>) -> f64 {
        let misfit = self.misfit(x.mapv(TripleDouble::from).view(), Precision::DoubleDouble);
        norm(&Array1::from(misfit).mapv(TripleDouble::rounded))
    }

    /// y − Au.
    fn misfit(&self, u: ExtendedView<'_>, precision: Precision) -> Vec<TripleDouble> {
        let mut misfit = self.a.extended_product(false, &u.column(0).to_vec(), precision.words());
        misfit.iter_mut().zip(&self.y).for_each(|(misfit, &y)| *misfit = TripleDouble::from(y) - *misfit);
        misfit
    }

    /// λM·`offset`.
    fn penalty_gradient(&self, offset: Extended, precision: Precision) -> Vec<TripleDouble> {
        let Some(l) = self.problem.penalty.matrix().and_then(|l| l.structure()) else {
            let term = ScaledPenalty::unscaled(self.problem.penalty, self.lambda, offset.nrows());
            return term.times(offset.view(), precision).column(0).to_vec();
        };
        let image = l.extended_product(false, &offset.column(0).to_vec(), precision.words());
        l.extended_product(true, &image, precision.words())
            .into_iter()
            .map(|value| value * self.lambda)
            .collect()
    }
}

impl Equations for StructuredEquations<'_> {
    fn evaluate(&self, u: ExtendedView<'_>, multiple: f64, precision: Precision) -> Evaluation {
        debug_assert!(multiple == 1.0);
        let mut offset = u.to_owned();
        offset.iter_mut().zip(self.prior.iter().flatten()).for_each(|(offset, &x0)| *offset += (-x0).into());
        let of_prior = self.prior.as_ref().map_or(0.0, |prior| norm(&aview1(prior)));
        let data = self.a.extended_product(true, &self.misfit(u, precision), precision.words());
        let residual = data
            .into_iter()
            .zip(self.penalty_gradient(offset, precision))
            .map(|(data, penalty_gradient)| (data - penalty_gradient).rounded());
        let size = norm(&rounded(u));
        let terms = self.size * (norm(&aview1(&self.y)) + self.size * size) + self.lambda * (size + of_prior);
        Evaluation {
            residual: Array1::from_iter(residual).insert_axis(Axis(1)),
            answer_norms: ndarray::array![size],
            residual_terms: ndarray::array![terms],
            answer_terms: None,
        }
    }
}
