//! The model matrix, whose columns are the basis functions of the terms. It is sparse if they have many levels.

use std::ops::Range;

use super::terms::{By, ModelTerm, TermBasis, TermRequest, TermShape, places, read};
use crate::backend::Backend;
use crate::matrix::OwnedMatrix;
use crate::model::linear::by_row_blocks;
use crate::prelude::*;
use crate::problem::MAX_PRIMAL_ORDER;

/// The most entries in the columns that are not random effects, 2 GB.
const MAX_ENTRIES: usize = 1 << 28;
/// Up to this many levels in all, a dense fit takes a fraction of a second, and is accurate over a wider range of
/// λ.
const FEW_LEVELS: usize = 128;
/// An unpenalised column counts as dependent if its part orthogonal to the earlier ones is under this fraction of
/// it.
const DEPENDENT: f64 = 1e-7;
/// Rows that one thread takes at a time.
const BLOCK: usize = 2_048;

/// Refuses a model that is too large. It has at least `n` columns besides random effects, and its widest term, that
/// of `column`, has `widest`.
pub(super) fn check_size(rows: usize, n: usize, column: usize, widest: usize) -> Result<()> {
    if n <= MAX_PRIMAL_ORDER && n.saturating_mul(rows) <= MAX_ENTRIES {
        return Ok(());
    }
    Err(invalid!(
        "a",
        "gives a model of at least {n} coefficients on {rows} rows, {widest} of them for column {column}; the limits are {MAX_PRIMAL_ORDER} coefficients and {MAX_ENTRIES} entries, besides those of `random` terms"
    ))
}

pub(super) fn is_sparse(terms: &[ModelTerm]) -> bool {
    let indicators =
        terms.iter().filter(|term| matches!(term.basis, TermBasis::Fixed(_) | TermBasis::Random(_)));
    indicators.map(|term| term.kept.len()).sum::<usize>() > FEW_LEVELS
}

/// Forms some `rows` of the model matrix. `values` holds the inputs of each term, or no columns for a term that is
/// left at zero.
pub(super) fn model_matrix(
    terms: &[ModelTerm],
    values: &[Array2<f64>],
    rows: Range<usize>,
    is_sparse: bool,
) -> Result<OwnedMatrix> {
    let places = places(terms);
    let shape = (rows.len(), places.last().map_or(0, |place| place.end));
    let given = || terms.iter().zip(&places).filter(|(term, _)| values[term.index].ncols() > 0);
    let inputs = |term: &ModelTerm, rows: &Range<usize>| values[term.index].slice(s![rows.clone(), ..]);
    let matrix = if is_sparse {
        OwnedMatrix::of_entries(shape, |visit| {
            for (term, place) in given() {
                term.evaluate(inputs(term, &rows), |i, k, value| visit(i, place.start + k, value));
            }
        })
    } else {
        OwnedMatrix::Dense(by_row_blocks(shape.0, shape.1, BLOCK, &|own, mut block| {
            let own = rows.start + own.start..rows.start + own.end;
            for (term, place) in given() {
                term.evaluate(inputs(term, &own), |i, k, value| block[(i, place.start + k)] = value);
            }
        }))
    };
    match matrix.matrix().find(|value| !value.is_finite()) {
        Some((_, j, _)) => Err(out_of_range(&terms[places.partition_point(|place| place.end <= j)])),
        None => Ok(matrix),
    }
}

fn out_of_range(term: &ModelTerm) -> Error {
    Error::out_of_range(format_args!(
        "a value for the term of column {} is too far outside the data for an f64",
        term.columns[0]
    ))
}

/// Builds the terms from the `live` rows of `a`, and returns them with the inputs of each request.
pub(super) fn build(
    requests: &[TermRequest],
    a: Matrix<'_>,
    live: &[usize],
) -> Result<(Vec<ModelTerm>, Vec<Array2<f64>>)> {
    let is_factor = |column: usize| {
        requests.iter().any(|other| {
            other.columns == [column] && matches!(other.shape, TermShape::Factor | TermShape::Random)
        })
    };
    let copies = |(index, request): (usize, &TermRequest)| {
        let all = read(a, &request.inputs())?;
        let values = if live.len() == all.nrows() { all } else { all.select(Axis(0), live) };
        Ok((request.terms(index, &values, request.by.is_some_and(is_factor))?, values))
    };
    let (terms, values): (Vec<_>, Vec<_>) =
        threads::map(requests.iter().enumerate().collect(), copies).into_iter().collect::<Result<_>>()?;
    let mut terms = terms.concat();
    let limited = || terms.iter().filter(|term| !matches!(term.basis, TermBasis::Random(_)));
    if let Some(widest) = limited().max_by_key(|term| term.kept.len()) {
        check_size(
            live.len(),
            limited().map(|term| term.kept.len()).sum(),
            widest.columns[0],
            widest.kept.len(),
        )?;
    }
    let dependent = dependent_columns(&terms, &values)?;
    for (t, term) in terms.iter_mut().enumerate() {
        term.retain(|k| dependent.binary_search(&(t, k)).is_err());
    }
    Ok((terms, values))
}

/// Finds the unpenalised columns that the intercept and the earlier ones already span, as where two terms share a
/// variable. Returns the index of the term and of its coefficient for each, in increasing order. A dependent linear
/// term without `by` is an error.
fn dependent_columns(terms: &[ModelTerm], values: &[Array2<f64>]) -> Result<Vec<(usize, usize)>> {
    let is_plain = |term: &ModelTerm| matches!(term.basis, TermBasis::Linear(_)) && term.by.is_none();
    let mut free = Vec::new();
    for (t, term) in terms.iter().enumerate() {
        let penalties = term.penalties();
        free.extend(
            (0..term.kept.len())
                .filter(|&k| penalties.iter().all(|diagonal| diagonal[k] == 0.0))
                .map(|k| (t, k)),
        );
    }
    // Splines come last. Levels come in decreasing order, so that the least is the one that is dropped.
    free.sort_by_key(|&(t, k)| {
        let term = &terms[t];
        let is_spline = matches!(terms[t].basis, TermBasis::Splines(_));
        (!is_plain(term), is_spline, term.by.is_some(), term.index, !t, if is_spline { k } else { !k })
    });
    let mut columns = Array2::zeros((values[0].nrows(), 1 + free.len()).f());
    columns.column_mut(0).fill(1.0);
    let mut first = 1;
    for own in free.chunk_by(|a, b| a.0 == b.0) {
        let term = &terms[own[0].0];
        let mut places = vec![None; terms[own[0].0].kept.len()];
        own.iter().zip(first..).for_each(|(&(_, k), j)| places[k] = Some(j));
        // A factor's indicator of a level spans the mean of a slope's column on that level. A large mean would hide
        // the independent part, so the first value is subtracted.
        let has_indicator = |column: usize| {
            terms.iter().any(|other| {
                matches!(other.basis, TermBasis::Fixed(_)) && other.by.is_none() && other.columns == [column]
            })
        };
        let is_level_slope = matches!((&term.basis, term.by), (TermBasis::Linear(_), Some(By::Level(column, _))) if has_indicator(column));
        let mut level_origin = None;
        term.evaluate(values[term.index].view(), |i, k, value| {
            let origin = if is_level_slope { *level_origin.get_or_insert(value) } else { 0.0 };
            places[k].into_iter().for_each(|j| columns[(i, j)] = value - origin)
        });
        for mut column in columns.slice_mut(s![.., first..first + own.len()]).columns_mut() {
            // A large mean would hide the independent part. The values are halved so that their difference cannot
            // overflow.
            let origin = column[0];
            column.mapv_inplace(|value| value / 2.0 - origin / 2.0);
            column /= Some(max_abs(&column))
                .filter(|size| size.is_finite())
                .ok_or_else(|| out_of_range(term))?
                .max(f64::MIN_POSITIVE);
        }
        first += own.len();
    }
    let mut triangle = Backend::Faer.triangle(columns, 1 + free.len(), true);
    let mut dependent = Vec::new();
    let sizes = column_norms(&triangle);
    for (k, &place) in free.iter().enumerate() {
        let term = &terms[place.0];
        // Each independent column has used one row of the triangle, so the remainder of this one lies in a few
        // rows.
        let rows = (k + 1 - dependent.len()).min(triangle.nrows())..(k + 2).min(triangle.nrows());
        let mut reflector = triangle.slice(s![rows.clone(), k + 1]).to_owned();
        let rest = norm(&reflector);
        if rest > DEPENDENT * sizes[k + 1] {
            reflector[0] += rest.copysign(reflector[0]);
            reflector /= norm(&reflector);
            for mut later in triangle.slice_mut(s![rows, k + 2..]).columns_mut() {
                let along = later.dot(&reflector);
                later.scaled_add(-2.0 * along, &reflector);
            }
        } else if is_plain(term) {
            return Err(invalid!(
                "a",
                "has in column {} a combination of the intercept and earlier linear terms; leave one out",
                term.columns[0]
            ));
        } else {
            dependent.push(place);
        }
    }
    dependent.sort_unstable();
    Ok(dependent)
}
