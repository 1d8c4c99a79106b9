//! The reduction of a wide model with a diagonal penalty D to one with at most m columns for each λ.
//!
//! The fitted values depend on A only through AD⁺Aᵀ = CCᵀ, so the columns C under the penalty ‖x‖² fit as A does. C
//! is found once, and every Newton step at every λ then takes m³ in place of m²n.

use ndarray::concatenate;

use super::sample::{Choice, Sample};
use crate::model::options::Training;
use crate::penalty::{OwnedPenalty, OwnedTerm};
use crate::prelude::*;
use crate::select::ColumnGroups;

/// Runs `select` on the reduced model, or on `sample` if there is no reduction. `centred` is its centred matrix.
pub(super) fn narrowed(
    sample: &Sample<'_>,
    centred: Matrix<'_>,
    select: &mut dyn FnMut(&Sample<'_>) -> Result<Choice>,
) -> Result<Choice> {
    let training = &sample.training;
    let terms = training.each_term(centred.ncols())?;
    let forms: Vec<_> = terms.iter().map(OwnedPenalty::form).collect();
    let groups = if training.controls.bounds.is_none() { ColumnGroups::new(centred, &forms)? } else { None };
    let Some(groups) = groups else { return select(sample) };
    let mut columns = groups.free_columns()?;
    let mut terms = Vec::new();
    for root in groups.roots(training.backend)? {
        let own = columns.ncols()..columns.ncols() + root.ncols();
        terms.push(OwnedPenalty::Sum(vec![OwnedTerm {
            penalty: OwnedPenalty::Identity,
            columns: own,
            weight: 1.0,
        }]));
        columns = concatenate![Axis(1), columns, root];
    }
    let penalty = terms[0].clone().merged(columns.ncols());
    terms.truncate(training.terms.len());
    let narrow = Sample {
        a: Matrix::dense(columns.view()),
        ..sample.with_training(Training { penalty, terms, scales: None, ..Training::clone(training) })
    };
    Ok((select(&narrow)?.0, None))
}
