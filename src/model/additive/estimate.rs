//! A fitted additive model with its element type erased, and its statistics.

use std::ops::Range;
use std::sync::Arc;

use super::matrix::model_matrix;
use super::sparse::SparsePosterior;
use super::terms::{ModelTerm, TermBasis, check_levels, places, read};
use crate::kernel::typed_number;
use crate::matrix::OwnedMatrix;
use crate::model::glm::GlmFit;
use crate::model::linear::Linear;
use crate::model::predictor::offset_for;
use crate::model::summary::{Label, Summary, TermRow};
use crate::model::uncertainty::{StandardErrors, no_rows_left};
use crate::prelude::*;
use crate::solution::Selection;
use crate::spectral::STATISTIC_TOLERANCE;

/// The entries of the model matrix that a prediction holds at a time.
const BLOCK_ENTRIES: usize = 1 << 21;
/// With a sparse factor, m − tr H comes from a subtraction, which keeps 6 digits down to this fraction of m.
const LEAST_ROWS_LEFT: f64 = 1e-6;

#[derive(Clone, Debug)]
pub(crate) struct AdditiveEstimate {
    pub terms: Vec<ModelTerm>,
    /// The fit to the model matrix.
    pub glm: GlmFit<f64>,
    /// The number of columns of the data.
    pub width: usize,
    /// The source of the statistics where the model matrix is sparse.
    pub sparse: Option<Arc<SparsePosterior>>,
    /// The φ that REML has estimated together with the λ.
    pub restricted_dispersion: Option<f64>,
    pub is_theta_given: bool,
}

/// Returns the diagonal of the penalty at the λ of a `selection`.
pub(super) fn diagonal_penalty(terms: &[ModelTerm], selection: Option<&Selection>) -> Array1<f64> {
    let mut lambdas = selection.into_iter().flat_map(|selection| &selection.terms);
    let of_term = |term: &ModelTerm| {
        let weighted = term.penalties().into_iter().zip(lambdas.by_ref());
        weighted.fold(Array1::zeros(term.kept.len()), |sum, (diagonal, lambda)| sum + diagonal * lambda.0)
    };
    terms.iter().flat_map(of_term).collect()
}

impl AdditiveEstimate {
    fn term_count(&self) -> usize {
        self.terms.last().map_or(0, |term| term.index + 1)
    }

    /// Returns the copies of the term with this `index`, and the range of coefficients of each.
    fn copies(&self, index: usize) -> Result<(&[ModelTerm], Vec<Range<usize>>)> {
        if index >= self.term_count() {
            let count = self.term_count();
            return Err(invalid!("term", "is {index}, but the model has {count} terms; they count from 0"));
        }
        let own = self.terms.partition_point(|term| term.index < index)
            ..self.terms.partition_point(|term| term.index <= index);
        Ok((&self.terms[own.clone()], places(&self.terms)[own].to_vec()))
    }

    pub fn term_coefficients(&self, index: usize) -> Result<Array1<f64>> {
        let of_copy = |(term, place): (&ModelTerm, Range<usize>)| {
            let mut all = Array1::zeros(term.basis.len());
            term.kept.iter().zip(place).for_each(|(&k, j)| all[k] = self.glm.coefficients()[j]);
            all
        };
        let (copies, places) = self.copies(index)?;
        Ok(copies.iter().zip(places).flat_map(of_copy).collect())
    }

    /// Returns the diagonal of H⁻¹, for H = BᵀWB + D.
    fn coefficient_variances(&self) -> Result<Array1<f64>> {
        match &self.sparse {
            Some(posterior) => posterior.coefficient_variances(),
            None => Ok(self
                .glm
                .estimate
                .uncertainty()?
                .posterior_covariance(self.glm.lambda(), 1.0)?
                .diag()
                .to_owned()),
        }
    }

    /// Returns the diagonal of H⁻¹BᵀWB = I − H⁻¹D.
    fn coefficient_freedom(&self) -> Result<Array1<f64>> {
        let penalty = diagonal_penalty(&self.terms, self.glm.selection());
        let variances =
            if self.glm.selection().is_some() { self.coefficient_variances()? } else { penalty.clone() };
        let share = |&variance: &f64, &entry: &f64| {
            if entry == 0.0 { 1.0 } else { (1.0 - variance * entry).max(0.0) }
        };
        let mut shares = Zip::from(&variances).and(&penalty).map_collect(share);
        // That subtraction loses the relative accuracy of a tiny entry. The sum over the modes keeps it unless its
        // own terms cancel, so it is used wherever the two agree.
        if let Ok(uncertainty) = self.glm.estimate.uncertainty() {
            shares.zip_mut_with(&uncertainty.coefficient_freedom(self.glm.lambda())?, |share, &summed| {
                *share = if (summed - *share).abs() <= STATISTIC_TOLERANCE { summed } else { *share }
            });
        }
        Ok(shares)
    }

    pub fn term_degrees_of_freedom(&self) -> Result<Array1<f64>> {
        let shares = self.coefficient_freedom()?;
        let mut sums = Array1::zeros(self.term_count());
        for (term, place) in self.terms.iter().zip(places(&self.terms)) {
            sums[term.index] += shares.slice(s![place]).sum();
        }
        Ok(sums)
    }

    pub fn degrees_of_freedom(&self) -> Result<f64> {
        match &self.sparse {
            Some(_) => Ok(1.0 + self.coefficient_freedom()?.sum()),
            None => self.glm.degrees_of_freedom(),
        }
    }

    pub fn dispersion(&self) -> Result<f64> {
        let fit = &self.glm.estimate;
        if self.sparse.is_none() || !fit.has_dispersion() {
            return self.glm.dispersion();
        }
        let rows = fit.retained.training.rows as f64;
        let left = Some(rows - self.degrees_of_freedom()?).filter(|&left| left > LEAST_ROWS_LEFT * rows);
        typed_number(fit.pearson / left.ok_or_else(no_rows_left)?, "the dispersion")
    }

    /// Returns φ/λ for each random term or copy of one.
    pub fn random_variances(&self) -> Result<Array1<f64>> {
        let mut lambdas = self.glm.selection().into_iter().flat_map(|selection| &selection.terms);
        let dispersion = || self.restricted_dispersion.map_or_else(|| self.dispersion(), Ok);
        let variance = |term: &ModelTerm| {
            let lambda = lambdas.by_ref().take(term.penalties().len()).last()?.0;
            matches!(term.basis, TermBasis::Random(_))
                .then(|| typed_number::<f64>(dispersion()? / lambda, "the variance"))
        };
        self.terms.iter().filter_map(variance).collect()
    }

    /// Returns the lower end, the value and the upper end of η or of one effect, for `inputs` as [`model_matrix`]
    /// takes them. Without a `level` both ends equal the value.
    fn banded(
        &self,
        inputs: &[Array2<f64>],
        is_effect: bool,
        level: Option<f64>,
    ) -> Result<[Array1<f64>; 3]> {
        let fit = &self.glm.estimate;
        let m = inputs[0].nrows();
        let factor = level
            .map(|level| fit.band_factor(level, self.dispersion()?, self.degrees_of_freedom()?))
            .transpose()?;
        let slopes = is_effect.then(|| Linear::single(None, self.glm.coefficients().clone(), 0.0));
        let is_sparse = self.sparse.is_some() || level.is_none() && super::matrix::is_sparse(&self.terms);
        let row_entries = |term: &ModelTerm| {
            if is_sparse && !matches!(term.basis, TermBasis::Splines(_)) { 1 } else { term.kept.len() }
        };
        let mut values = Array1::zeros(m);
        let mut reach = Array1::zeros(m);
        for rows in threads::blocks(
            0..m,
            BLOCK_ENTRIES.div_ceil(self.terms.iter().map(row_entries).sum::<usize>().max(1)),
        ) {
            let matrix = model_matrix(&self.terms, inputs, rows.clone(), is_sparse)?;
            values
                .slice_mut(s![rows.clone()])
                .assign(&slopes.as_ref().unwrap_or(&fit.linear).predict(matrix.matrix())?.column(0));
            if let Some(factor) = factor {
                reach.slice_mut(s![rows]).scaled_add(factor, &self.deviations(matrix, is_effect)?);
            }
        }
        if !max_abs(&values).is_finite() {
            return Err(Error::out_of_range("the predictions are too large for an f64"));
        }
        Ok([&values - &reach, values.clone(), values + reach])
    }

    /// Returns posterior standard deviations for unit dispersion. At the column means, η is independent of the
    /// coefficients, so adding those means to the row of an effect adds the variance of the overall level.
    fn deviations(&self, rows: OwnedMatrix, is_effect: bool) -> Result<Array1<f64>> {
        let fit = &self.glm.estimate;
        match (&self.sparse, rows) {
            (Some(posterior), OwnedMatrix::Sparse(rows)) if is_effect => posterior.effect_deviations(&rows),
            (Some(posterior), OwnedMatrix::Sparse(rows)) => posterior.deviations(&rows),
            (_, OwnedMatrix::Dense(functions)) if is_effect => {
                let centre: Array1<f64> =
                    fit.linear.means.iter().flatten().map(|mean| mean.rounded()).collect();
                fit.deviations(Matrix::dense((functions + centre).view()))
            }
            (_, rows) => fit.deviations(rows.matrix()),
        }
    }

    pub fn means(
        &self,
        a: Matrix<'_>,
        offset: Option<Matrix<'_>>,
        level: Option<f64>,
    ) -> Result<[Array1<f64>; 3]> {
        if a.ncols() != self.width {
            return Err(invalid!(
                "a",
                "has {} columns, but the model was fitted to {}; pass the same columns as in the fit",
                a.ncols(),
                self.width
            ));
        }
        check::sides("a", &a)?;
        let offset = offset_for(self.glm.estimate.has_offset, offset, a.nrows())?;
        let inputs = |copies: &[ModelTerm]| {
            read(a, &copies[0].inputs())
                .and_then(|values| check_levels("a", copies, values.view()).map(|()| values))
        };
        let inputs =
            self.terms.chunk_by(|a, b| a.index == b.index).map(inputs).collect::<Result<Vec<_>>>()?;
        let all = self.banded(&inputs, false, level)?;
        Ok(all.map(|eta| self.glm.estimate.means_at(eta, offset.as_ref())))
    }

    pub fn effect(&self, index: usize, at: Matrix<'_>, level: Option<f64>) -> Result<[Array1<f64>; 3]> {
        let copies = self.copies(index)?.0;
        let term = &copies[0];
        if at.ncols() != term.inputs().len() {
            return Err(invalid!(
                "at",
                "has {} columns, but term {index} is a function of {}; pass one column for each of its inputs",
                at.ncols(),
                term.inputs().len()
            ));
        }
        check::sides("at", &at)?;
        check::finite("at", &at)?;
        let mut inputs = vec![Array2::zeros((at.nrows(), 0)); self.term_count()];
        inputs[index] = at.to_array();
        check_levels("at", copies, inputs[index].view())?;
        self.banded(&inputs, true, level)
    }

    fn standard_errors(&self) -> Result<StandardErrors> {
        let sigma = self.dispersion()?.sqrt();
        let of_intercept = match &self.sparse {
            Some(posterior) => posterior.intercept_deviation()?,
            None => self
                .deviations(OwnedMatrix::Dense(Array2::zeros((1, self.glm.coefficients().len()))), false)?[0],
        };
        Ok(StandardErrors {
            intercept: sigma * of_intercept,
            coefficients: sigma * self.coefficient_variances()?.sqrt(),
        })
    }

    pub fn summary(&self) -> Result<Summary> {
        let fit = &self.glm.estimate;
        let errors = self.standard_errors().ok();
        let withheld = fit.retained.withheld().filter(|_| self.sparse.is_none());
        let shares = withheld.is_none().then(|| self.coefficient_freedom()).transpose()?;
        let title = format!("{:?} additive model on {} rows", fit.family, fit.retained.training.rows);
        let mut summary = Summary::new(title, self.width, withheld);
        summary.is_posterior = true;
        summary.add_intercept(&fit.linear, errors.as_ref());
        let mut lambdas = fit.selection.iter().flat_map(|selection| &selection.terms);
        let mut variances = self.random_variances().into_iter().flatten();
        for (term, place) in self.terms.iter().zip(places(&self.terms)) {
            match &term.basis {
                TermBasis::Linear(_) => {
                    place.for_each(|j| summary.add_coefficient(term.label(), &fit.linear, j, errors.as_ref()))
                }
                TermBasis::Fixed(levels) => {
                    for (&k, j) in term.kept.iter().zip(place) {
                        let label = term.multiplied(Label::Level(term.columns[0], levels[k]));
                        summary.add_coefficient(label, &fit.linear, j, errors.as_ref());
                    }
                }
                basis => summary.terms.push(TermRow {
                    label: term.label(),
                    freedom: shares.as_ref().map(|all| all.slice(s![place]).sum()),
                    lambdas: lambdas
                        .by_ref()
                        .take(term.columns.len())
                        .map(|&(lambda, optimum)| (lambda, Some(optimum)))
                        .collect(),
                    variance: matches!(basis, TermBasis::Random(_)).then(|| variances.next()).flatten(),
                }),
            }
        }
        let freedom = shares.map(|_| self.degrees_of_freedom()).transpose()?;
        Ok(fit.with_figures(summary.statistic("degrees of freedom", freedom), self.dispersion()))
    }
}
