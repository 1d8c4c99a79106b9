//! The fitting of an additive model.

use std::sync::Arc;

use super::estimate::{AdditiveEstimate, diagonal_penalty};
use super::matrix::{build, check_size, is_sparse, model_matrix};
use super::sparse::SparsePosterior;
use super::terms::{By, ModelTerm, TermBasis, TermRequest, places};
use crate::matrix::OwnedMatrix;
use crate::model::distribution::{Distribution, FamilyOptions};
use crate::model::family::Family;
use crate::model::glm::{Glm, column_of, responses};
use crate::model::likelihood::no_optimum;
use crate::model::retained::{Retained, Withheld};
use crate::optimize::column;
use crate::penalty::Penalty;
use crate::prelude::*;
use crate::select::Criterion;

pub(super) fn fit(
    family: FamilyOptions,
    requests: &[TermRequest],
    criterion: &Criterion,
    a: Matrix<'_>,
    y: Matrix<'_>,
    weights: Option<Matrix<'_>>,
    offset: Option<Matrix<'_>>,
) -> Result<AdditiveEstimate> {
    check::sides("a", &a)?;
    let m = a.nrows();
    // The rows are counted without a copy, so that a model that is too large is refused before any allocation.
    let mut rows = m;
    if let Some(weights) = &weights {
        check::length("weights", weights, m, "row")?;
        check::nonnegative("weights", weights)?;
        rows = 0;
        weights.for_each_entry(|_, _, weight| rows += usize::from(weight > 0.0));
    }
    let least = requests.iter().map(TermRequest::least_len).sum();
    check_size(rows, least, requests[0].columns[0], requests[0].least_len())?;
    let y = responses(family, y, m)?;
    let weights = weights.map(|weights| weights.to_array().remove_axis(Axis(1)));
    let offset = offset.map(|offset| column_of("offset", offset, m)).transpose()?;
    let live: Vec<usize> =
        (0..m).filter(|&i| weights.as_ref().is_none_or(|weights| weights[i] > 0.0)).collect();
    if live.is_empty() {
        return Err(invalid!("a", "has no rows with weight, but a model needs some"));
    }
    let (terms, values) = build(requests, a, &live)?;
    let matrix = model_matrix(&terms, &values, 0..live.len(), is_sparse(&terms))?;
    let y = y.select(Axis(0), &live);
    let diagonals: Vec<_> = terms
        .iter()
        .zip(places(&terms))
        .flat_map(|(term, place)| term.penalties().into_iter().map(move |diagonal| (diagonal, place.clone())))
        .collect();
    let penalties: Vec<_> =
        diagonals.iter().map(|(diagonal, place)| Penalty::diagonal(diagonal).on(place.clone())).collect();
    let [weights, offset] = [weights, offset].map(|given| given.map(|values| values.select(Axis(0), &live)));
    let model = match penalties.is_empty() {
        true => Glm::new(family.family, 0.0),
        false => Glm::tuned(family.family).criterion(criterion.clone()).penalties(&penalties),
    };
    let mut model = offset
        .iter()
        .fold(weights.iter().fold(model, Glm::weights), Glm::offset)
        .statistics(!is_sparse(&terms));
    model.family = family;
    let mut glm = model.fit_matrix(matrix.matrix(), column(&y)).map_err(|error| {
        explained(error, &terms, &values, y.mapv(|y| family.family.escape(y)), family.family)
    })?;

    let distribution = Distribution::new(family.family, glm.estimate.parameter);
    let weights = weights.unwrap_or_else(|| Array1::ones(y.len()));
    let penalty = diagonal_penalty(&terms, glm.selection());
    let penalised = glm.deviance() + glm.coefficients().pow2().dot(&penalty);
    let free = 1 + penalty.iter().filter(|&&entry| entry == 0.0).count();
    let restricted_dispersion = (!penalties.is_empty())
        .then(|| distribution.restricted_dispersion(&y, &weights, penalised, free as f64));
    // The deviance of a Tweedie model is far from χ² where y has zeros, and would understate φ.
    if let (Distribution::Tweedie(_), Some(dispersion)) =
        (distribution, restricted_dispersion.filter(|&phi| phi > 0.0))
    {
        glm.estimate.log_likelihood =
            distribution.saturated(&y, &weights, dispersion)[0] - glm.deviance() / dispersion / 2.0;
    }
    let mut sparse = None;
    if let OwnedMatrix::Sparse(rows) = &matrix {
        let mut eta = glm.estimate.linear.predict(matrix.matrix())?.remove_axis(Axis(1));
        offset.inspect(|offset| eta += offset);
        let information = Zip::from(&weights).and(&y).and(&eta).map_collect(|weight, &y, &eta| {
            weight
                * distribution.expected_curvature(eta).unwrap_or_else(|| distribution.loss(y, eta).curvature)
        });
        let is_full = |term: &ModelTerm| {
            matches!(term.basis, TermBasis::Linear(_) | TermBasis::Splines(_))
                && !matches!(term.by, Some(By::Level(..)))
        };
        let is_full = terms.iter().flat_map(|term| vec![f64::from(is_full(term)); term.kept.len()]).collect();
        sparse = Some(Arc::new(SparsePosterior::of_rows(rows, &is_full, &information, penalty)?));
        // The statistics come from the sparse posterior. They reach the GLM only after loading a file that lacks
        // it.
        glm.estimate.retained =
            Retained::nothing(Arc::clone(&glm.estimate.retained.training), Withheld::NotSaved).into();
    }
    Ok(AdditiveEstimate {
        terms,
        glm,
        width: a.ncols(),
        sparse,
        restricted_dispersion,
        is_theta_given: family.theta.is_some(),
    })
}

/// Restates an `error` of the GLM for this model, which has no λ and no `max_iterations` to set. It names any level
/// or threshold that separates the data. `escapes` holds [`Family::escape`] for each row.
fn explained(
    error: Error,
    terms: &[ModelTerm],
    values: &[Array2<f64>],
    escapes: Array1<f64>,
    family: Family,
) -> Error {
    let is_numerical =
        matches!(error.kind(), ErrorKind::NoConvergence { .. } | ErrorKind::IllConditioned { .. });
    if !is_numerical || error.is(Cause::Stopped) {
        return error;
    }
    let rows = if family == Family::Binomial { "of one class" } else { "zero" };
    let of_level = |term: &ModelTerm| {
        let mut pairs: Vec<(f64, f64)> =
            values[term.index].column(0).iter().copied().zip(escapes.iter().copied()).collect();
        pairs.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let levels: Vec<_> = pairs.chunk_by(|a, b| a.0 == b.0).collect();
        let is_free = matches!(term.basis, TermBasis::Fixed(_))
            || matches!(term.basis, TermBasis::Linear(_)) && levels.len() == 2;
        let level = levels
            .iter()
            .find(|level| is_free && level.iter().all(|row| row.1 != 0.0 && row.1 == level[0].1))?;
        let column = term.columns[0];
        Some(format!(
            "all `y` are {rows} where column {column} is {:?}, so that effect tends to infinity; use `random({column})`, or drop those rows",
            level[0].0
        ))
    };
    let of_threshold = |term: &ModelTerm| {
        let range = |sign: f64| {
            let own = values[term.index].column(0).into_iter().zip(&escapes).filter(|row| *row.1 != -sign);
            own.fold((f64::INFINITY, f64::NEG_INFINITY), |range, row| {
                (range.0.min(*row.0), range.1.max(*row.0))
            })
        };
        let zeros = range(-1.0);
        let ones = range(1.0);
        let column = term.columns[0];
        let has_slope =
            matches!(term.basis, TermBasis::Linear(_) | TermBasis::Splines(_)) && term.by.is_none();
        (has_slope && error.is(Cause::NoOptimum) && (zeros.1 <= ones.0 || ones.1 <= zeros.0))
            .then(|| format!("a threshold in column {column} separates rows whose `y` are all {rows}, so its slope tends to infinity; leave that term out"))
    };
    match terms.iter().find_map(of_level).or_else(|| terms.iter().find_map(of_threshold)) {
        Some(cause) => no_optimum(&cause),
        None if error.is(Cause::NoOptimum) => no_optimum(&format!(
            "the unpenalised parts of the terms separate rows whose `y` are all {rows}; leave out a term, or use `random` for a column of levels"
        )),
        None => ill_conditioned!(
            "the terms are too nearly dependent, or fit some rows too nearly exactly, for the fit to converge; leave out a term, use fewer `knots`, or use `factor` for levels that determine `y`"
        ),
    }
}
