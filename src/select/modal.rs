//! The choice of λ in the modes of a structured operator, where γ² = σ²/p.

use super::bins::binned;
use super::criterion::{Criterion, Rule};
use super::evaluator::{Dimensions, LambdaRange};
use super::quadrature::Quadrature;
use super::scorer::Scored;
use crate::matrix::SingularSide;
use crate::prelude::*;
#[cfg(feature = "fft")]
use crate::problem::{RealProblem, Regression};
use crate::solution::{Optimum, Selection};
use crate::spectral::{ModalProblem, active_span, filter};
use crate::system::StructuredEquations;

/// The error of σ is about 10⁻¹⁵·‖A‖, so a filter factor has seven digits while σ² + λp is above this share of ‖A‖².
const LEAST_EIGENVALUE: f64 = 1e-16;
/// From this many modes on, [`binned`] shortens the spectrum.
const LONG_SPECTRUM: usize = 4_096;

/// Returns the choice, and whether it lies at the least λ that the rounding of the modes allows. `criterion` must not
/// have folds.
pub(super) fn select_on_modes(
    modal: &ModalProblem<'_>,
    y: Matrix<'_>,
    criterion: &Criterion,
) -> Result<(Selection, bool)> {
    let (values, floor) = values_of(modal)?;
    let posed = |k| StructuredEquations::new(modal.problem, modal.size, y.columns(k..k + 1), 0.0, 0.0);
    let mut targets = Vec::new();
    for equations in (0..y.ncols()).map(posed) {
        let (coefficients, rest) = modal.split(&equations.misfit_of_prior()?);
        targets.push((Array1::from(coefficients), rest, -equations.exponent));
    }
    let of_size = exponent(modal.size).unwrap_or(0);
    let top =
        targets.iter().filter(|target| max_abs(&target.0) > 0.0).map(|target| target.2).max().unwrap_or(0)
            + of_size;
    let mut energies = Array1::zeros(values.len());
    let mut rest = 0.0;
    for (coefficients, others, e) in &mut targets {
        let scale = scalbn(1.0, (*e - top).min(ROOMY_EXPONENT));
        *coefficients *= scale;
        energies.zip_mut_with(coefficients, |energy, value| *energy += value * value);
        if let Some(others) = others {
            *others *= scale;
            rest += others.pow2().sum();
        }
    }

    // All rows of a circulant matrix have the same leverage, so leave-one-out equals GCV.
    let is_circulant = modal.modes.transform().is_some_and(|transform| !transform.is_cosine);
    let kind = criterion.kind();
    let gcv = criterion.with_rule(Rule::Gcv(1.0));
    let criterion = if is_circulant && criterion.holds_rows_out() { &gcv } else { criterion };
    let reads_spectrum = matches!(criterion.rule, Rule::ExpectedError);
    let bins = (!reads_spectrum && values.len() >= LONG_SPECTRUM)
        .then(|| binned(&values, energies.as_slice().expect("it is contiguous")));
    let sizes = (reads_spectrum && !modal.problem.penalty.is_diagonal()).then(|| {
        let symbol = Array1::from_shape_fn(values.len(), |k| modal.penalty(k));
        symbol.sum() / values.len() as f64 / symbol
    });
    let residual_dof = (y.nrows() - values.len()) as f64;
    let evaluators = [Quadrature {
        values: aview1(bins.as_ref().map_or(&values, |bins| &bins[0])),
        energies: bins.as_ref().map_or(energies, |bins| bins[1].clone().into()),
        counts: bins.as_ref().map(|bins| aview1(&bins[2])),
        sizes: sizes.as_ref().map(|sizes| sizes.view()),
        residual_squares: rest,
        residual_dof,
        excess: residual_dof,
        intercepts: 0.0,
        exponent: top,
    }];
    let range = LambdaRange { span: active_span(&values), floor, exponent: 0 };
    // This is 1 − h at λ = 0, which is zero if U spans the rows.
    let least_slacks = (criterion.holds_rows_out() && residual_dof > 0.0).then(|| {
        Array1::from(modal.modes.leverages(&vec![1.0; values.len()])).mapv_into(|h| (1.0 - h).max(0.0))
    });
    // The leave-one-out error of row i is rᵢ/(1 − hᵢ).
    let held_out_squares = |&(lambda, _): &(f64, usize)| {
        let removed: Vec<f64> = values.iter().map(|&value| filter(value, lambda).1).collect();
        let mut slack = Array1::from(modal.modes.leverages(&removed));
        least_slacks.iter().for_each(|least| slack += least);
        let of_target = |(coefficients, rest, _): &(Array1<f64>, Option<Array1<f64>>, _)| {
            let left: Vec<f64> =
                coefficients.iter().zip(&removed).map(|(value, share)| value * share).collect();
            let mut residual = Array1::from(modal.modes.synthesise(SingularSide::Left, &left));
            rest.iter().for_each(|rest| residual += rest);
            (residual / &slack).mapv_into(|error| error * error).sum()
        };
        targets.iter().map(of_target).sum::<f64>()
    };
    let folds = |points: &[(f64, usize)]| points.iter().map(held_out_squares).collect();
    let scored = Scored::of_spectra(&evaluators, y.ncols(), range, Dimensions::of(&modal.problem));
    let selection = scored.select(criterion, Some(Box::new(folds)))?;
    let is_held_back = floor > 0.0 && selection.optimum == Optimum::LowerEnd;
    Ok((Selection { criterion: Some(kind), ..selection }, is_held_back))
}

/// Chooses λ in the modes of a convolution with a difference penalty, even where they only approximate the problem.
#[cfg(feature = "fft")]
pub(crate) fn select_on_transform(
    problem: Regression<'_>,
    y: Matrix<'_>,
    criterion: &Criterion,
) -> Result<Selection> {
    let modal = ModalProblem::new(&RealProblem::Regression(problem));
    let modal = modal.ok_or_else(|| {
        Error::out_of_range("the `kernel` is too large or too small for the squares of an f64")
    })?;
    Ok(select_on_modes(&modal, y, criterion)?.0)
}

/// Returns γ², and the least λ at which the scores are accurate.
fn values_of(modal: &ModalProblem<'_>) -> Result<(Vec<f64>, f64)> {
    let least = LEAST_EIGENVALUE * modal.size.powi(2);
    let mut floor = if modal.lacks_unknowns() { least } else { 0.0 };
    let value = |(k, &value): (usize, &f64)| {
        if value * value < least {
            floor = floor.max(least / modal.penalty(k));
        }
        modal.resolved(value).powi(2) / modal.penalty(k)
    };
    let values = modal.modes.values().iter().enumerate().map(value).collect();
    if floor.is_finite() { Ok((values, floor)) } else { Err(Error::shared_null_vector()) }
}
