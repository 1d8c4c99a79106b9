//! The statistics of least squares, from the factor of H = G + ΣλₖMₖ and selected entries of its inverse Z.

use std::sync::OnceLock;

use super::determinant::PenaltyDeterminant;
use crate::direct::{SelectedFactor, SparseNormal};
use crate::prelude::*;
use crate::problem::Regression;
use crate::select::criterion::Rule;
use crate::select::data::row_weights;
use crate::select::evaluator::{Dimensions, Evaluator, Statistics};
use crate::select::formulas::{average_information, gaussian_profile};
use crate::select::jet::Jet;
use crate::spectral::STATISTIC_TOLERANCE;

pub(crate) struct FactorEvaluator<'n> {
    normal: &'n SparseNormal,
    weights: Array1<f64>,
    gram: Vec<f64>,
    y: Array2<f64>,
    pub dimensions: Dimensions,
    /// For each term, the λ at which its trace equals that of G on the unknowns that it penalises.
    pub balances: Array1<f64>,
    determinant: OnceLock<Option<PenaltyDeterminant>>,
}

struct FactorFit {
    factor: SelectedFactor,
    /// y − Ax, without the weights.
    residuals: Array2<f64>,
    squares: f64,
    terms: PenaltyTerms,
}

/// The terms of the penalty at one x.
#[derive(Default)]
struct PenaltyTerms {
    /// pₖ = λₖMₖx, with a column for each target.
    gradients: Vec<Array2<f64>>,
    /// λₖxᵀMₖx, summed over the targets.
    values: Vec<f64>,
}

/// The coefficients of a likelihood's fit, and for each row the second and the third derivative of its loss in η.
pub(crate) struct LikelihoodFit<'f> {
    pub x: ArrayView1<'f, f64>,
    pub deviance: f64,
    pub curvatures: ArrayView1<'f, f64>,
    pub bends: Array1<f64>,
}

fn imprecise() -> Error {
    ill_conditioned!(
        "the sparse factor does not give the score of the `criterion` to 6 digits; centre and scale the data, or give λ"
    )
}

impl<'n> FactorEvaluator<'n> {
    /// `normal` must belong to `problem`, and A times the prior must already be subtracted from `y`.
    pub fn new(normal: &'n SparseNormal, problem: &Regression<'_>, y: Matrix<'_>) -> Result<Self> {
        let weights = row_weights(problem);
        let y = y.to_array() * weights.mapv(|weight| f64::from(weight > 0.0)).insert_axis(Axis(1));
        if !(is_ordinary(max_abs(&y).powi(2)) && weights.iter().all(|&w| w == 0.0 || is_ordinary(w * w))) {
            return Err(imprecise());
        }
        let gram = normal.gram(&weights);
        let data = normal.diagonal(&gram);
        let balance = |k: usize| {
            let penalty = normal.term_diagonal(k);
            let balance = data.dot(&penalty.mapv(|entry| f64::from(entry > 0.0))) / penalty.sum();
            if balance.is_normal() { balance } else { 1.0 }
        };
        let balances = (0..normal.terms()).map(balance).collect();
        Ok(Self {
            normal,
            weights,
            gram,
            y,
            dimensions: Dimensions::of(problem),
            balances,
            determinant: OnceLock::new(),
        })
    }

    pub fn targets(&self) -> f64 {
        self.y.ncols() as f64
    }

    /// Returns the least and the greatest ln λ at which a diagonal entry of this `term` equals that of G.
    pub fn span(&self, term: usize) -> (f64, f64) {
        let logs = (self.normal.diagonal(&self.gram) / self.normal.term_diagonal(term)).ln();
        let mean = self.balances[term].ln();
        logs.into_iter()
            .filter(|log| log.is_finite())
            .fold((mean, mean), |ends, log| (ends.0.min(log), ends.1.max(log)))
    }

    fn determinant(&self) -> Result<&PenaltyDeterminant> {
        let make = || PenaltyDeterminant::new(self.normal, &self.weights, &self.balances.to_vec());
        threads::cached(&self.determinant, make).as_ref().ok_or_else(imprecise)
    }

    pub fn nullity(&self) -> Result<usize> {
        Ok(self.determinant()?.nullity)
    }

    pub fn contrasts(&self) -> Result<f64> {
        Ok(self.dimensions.observations as f64 - self.nullity()? as f64)
    }

    pub fn is_well_conditioned(&self, lambda: f64) -> bool {
        lambda.is_normal()
            && self
                .normal
                .factor(&self.gram, &[lambda])
                .is_some_and(|factor| factor.error <= STATISTIC_TOLERANCE)
    }

    fn penalty_terms(&self, lambdas: &[f64], x: &Array2<f64>) -> PenaltyTerms {
        let mut gradients = vec![Array2::zeros(x.dim().f()); lambdas.len()];
        let mut values = vec![0.0; lambdas.len()];
        for (k, target) in ndarray::indices((lambdas.len(), x.ncols())) {
            let (product, value) = self.normal.term_times(k, x.column(target));
            gradients[k].column_mut(target).scaled_add(lambdas[k], &product);
            values[k] += lambdas[k] * value;
        }
        PenaltyTerms { gradients, values }
    }

    fn fit(&self, lambdas: &[f64]) -> Result<FactorFit> {
        let normal = self.normal;
        let shape = (normal.order(), self.y.ncols()).f();
        let mut fit = FactorFit {
            factor: normal.factor(&self.gram, lambdas).ok_or_else(imprecise)?,
            residuals: self.y.clone(),
            squares: 0.0,
            terms: PenaltyTerms::default(),
        };
        let mut x = Array2::zeros(shape);
        // The second solve is a step of iterative refinement.
        for _ in 0..2 {
            let mut step =
                fit.terms.gradients.iter().fold(Array2::zeros(shape), |step, gradient| step - gradient);
            for (mut step, residuals) in step.columns_mut().into_iter().zip(fit.residuals.columns()) {
                step += &normal.rows.transposed_times((&residuals * &self.weights).view());
            }
            fit.factor.inverse.apply(&mut step);
            x += &step;
            fit.terms = self.penalty_terms(lambdas, &x);
            for (target, x) in x.columns().into_iter().enumerate() {
                fit.residuals.column_mut(target).assign(&(&self.y.column(target) - normal.rows.times(x)));
            }
        }
        let squares = |values: &Array2<f64>| self.weights.dot(&values.pow2()).sum();
        fit.squares = squares(&fit.residuals);
        let rounding = f64::EPSILON * squares(&self.y).sqrt();
        if rounding <= STATISTIC_TOLERANCE * fit.squares.sqrt() { Ok(fit) } else { Err(imprecise()) }
    }

    /// Returns f(`deviance` + penalty) + ln det H − ln det₊ S for the penalty S, as [`average_information`] gives it.
    ///
    /// `profile` gives f and its two derivatives. If the weights depend on x, then the change of x by −Zp changes
    /// ln det H by −pᵀ·`weight_gradient`.
    fn likelihood(
        &self,
        lambdas: &[f64],
        factor: &SelectedFactor,
        terms: &PenaltyTerms,
        deviance: f64,
        profile: &dyn Fn(f64) -> [f64; 3],
        weight_gradient: Option<&Array2<f64>>,
    ) -> Result<Jet> {
        let PenaltyTerms { gradients, values } = terms;
        let determinant = self.determinant()?;
        let (of_penalty, prior) = determinant.factor(lambdas).ok_or_else(imprecise)?;
        let error = factor.error + prior.error;
        if error > STATISTIC_TOLERANCE * self.contrasts()? {
            return Err(imprecise());
        }
        let slope = |(k, lambda): (usize, &f64)| {
            lambda * (self.normal.term_trace(factor, k) - determinant.normal.term_trace(&prior, k))
                - weight_gradient.map_or(0.0, |of_weights| (&gradients[k] * of_weights).sum())
        };
        let slopes: Vec<f64> = lambdas.iter().enumerate().map(slope).collect();
        let solved = |gradient: &Array2<f64>| {
            let mut by_prior = gradient.clone();
            let mut by_posterior = gradient.clone();
            prior.inverse.apply(&mut by_prior);
            factor.inverse.apply(&mut by_posterior);
            by_prior - by_posterior
        };
        let solved: Vec<_> = gradients.iter().map(solved).collect();
        let crossed = Array2::from_shape_fn((lambdas.len(), lambdas.len()), |(k, l)| {
            (&gradients[k] * &solved[l]).sum()
        });
        let objective = Jet::of_slopes(deviance + aview1(values).sum(), values);
        let log_determinant = Jet::of_slopes(factor.log_determinant - of_penalty, &slopes);
        Ok(average_information(&objective, &log_determinant, profile(objective.value()), &crossed)
            .without_rounding(error))
    }

    /// Returns −2 ln of the restricted likelihood of least squares, up to a constant.
    pub fn restricted_likelihood(&self, lambdas: &[f64]) -> Result<Jet> {
        let fit = self.fit(lambdas)?;
        let contrasts = self.contrasts()?;
        self.likelihood(
            lambdas,
            &fit.factor,
            &fit.terms,
            fit.squares,
            &|total| gaussian_profile(total, contrasts),
            None,
        )
    }

    /// Returns −2 ln of the Laplace approximation to the restricted likelihood, for the `fit` at these `lambdas`.
    /// `profile` maps the deviance plus the penalty to its contribution and the two derivatives of that. The
    /// evaluator's own weights affect only the additive constant.
    pub fn laplace_approximation(
        &self,
        lambdas: &[f64],
        fit: &LikelihoodFit<'_>,
        profile: impl Fn(f64) -> [f64; 3],
    ) -> Result<Jet> {
        let normal = self.normal;
        let factor = normal.factor(&normal.gram(&fit.curvatures), lambdas).ok_or_else(imprecise)?;
        let x = Array2::from_shape_fn((normal.order(), 1), |(j, _)| fit.x.get(j).copied().unwrap_or(0.0));
        // ρₖ moves η by −BZpₖ, and ln det H by Σ (dwᵢ/dη)·(bᵢᵀZbᵢ)·Δηᵢ.
        let mut weight_gradient = normal
            .rows
            .transposed_times((normal.variances(&factor) * &fit.bends).view())
            .insert_axis(Axis(1));
        factor.inverse.apply(&mut weight_gradient);
        self.likelihood(
            lambdas,
            &factor,
            &self.penalty_terms(lambdas, &x),
            fit.deviance,
            &profile,
            Some(&weight_gradient),
        )
    }
}

impl Evaluator for FactorEvaluator<'_> {
    fn at(&self, lambdas: &[f64], rule: &Rule) -> Result<Statistics> {
        let FactorFit { factor, residuals, squares, terms } = self.fit(lambdas)?;
        let m = self.dimensions.observations;
        let dof = factor.trace(&self.gram);
        let mut statistics = Statistics {
            residual_squares: squares,
            penalty: terms.values.iter().sum(),
            dof,
            residual_dof: m as f64 - dof,
            ..Statistics::default()
        };
        let has_digits = match rule {
            Rule::Reml => {
                let (of_penalty, error) = self.determinant()?.at(lambdas).ok_or_else(imprecise)?;
                statistics.contrasts = self.contrasts()?;
                statistics.log_determinant = factor.log_determinant - of_penalty;
                factor.error + error <= STATISTIC_TOLERANCE * statistics.contrasts
            }
            Rule::LeaveOneOut => {
                let leverages = self.normal.variances(&factor) * &self.weights;
                let factors = &self.weights / (1.0 - &leverages).pow2();
                statistics.held_out_squares = factors.dot(&residuals.pow2()).sum();
                factor.gives_slacks(&leverages, m)
            }
            Rule::DegreesOfFreedom(_) => factor.error <= STATISTIC_TOLERANCE * dof,
            _ => factor.error <= STATISTIC_TOLERANCE * statistics.residual_dof,
        };
        if has_digits { Ok(statistics) } else { Err(imprecise()) }
    }
}
