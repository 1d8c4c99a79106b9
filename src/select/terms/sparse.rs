//! A λ for each term of a large sparse problem, from a factor at each ρ.

use super::newton::{ROUNDING, Start, TermMinimum, TermSearch};
use super::rule::TermRule;
use crate::direct::SparseNormal;
use crate::penalty::Form;
use crate::plan::needed_factors;
use crate::prelude::*;
use crate::problem::{MAX_PRIMAL_ORDER, Regression};
use crate::select::criterion::Criterion;
use crate::select::evaluator::{Dimensions, Evaluator};
use crate::select::factors::FactorEvaluator;
use crate::select::goal::Goal;
use crate::select::jet::Jet;
use crate::solution::{Optimum, Selection};

/// Up to this many columns the dense search takes a fraction of a second, and it covers a wider range of λ.
const FEW_COLUMNS: usize = 128;
/// How far ρ may go below and above the value that balances a term with its data. Beyond these limits, Cholesky
/// factorisation loses the smaller of the two in rounding.
const REACH_BELOW: f64 = 18.0;
const REACH_ABOVE: f64 = 23.0;
/// Below this slope in ρ, −2 ln of a likelihood has reached its limit.
const LEVEL_SLOPE: f64 = 0.1;
/// The tolerance on the decrease of the score, if its derivatives are finite differences.
const DIFFERENCE_TOLERANCE: f64 = 1e-4;

/// Returns the sparse normal matrix, or `None` if the dense search is better or the factors would be too large.
pub(crate) fn sparse_normal(problem: &Regression<'_>, terms: &[Form<'_>]) -> Option<SparseNormal> {
    let is_sparse = problem.a.ncols() > FEW_COLUMNS && terms.iter().all(Form::is_sparse);
    SparseNormal::new(problem, terms, needed_factors(problem).filter(|_| is_sparse)?)
}

/// Whether the dense search should be tried after this `error` of the sparse search.
pub(crate) fn has_dense_fallback(problem: &Regression<'_>, error: &Error) -> bool {
    !error.is(Cause::Stopped)
        && !error.is(Cause::NoOptimum)
        && problem.a.nrows().min(problem.a.ncols()) <= MAX_PRIMAL_ORDER
}

pub(crate) fn sparse_start(evaluator: &FactorEvaluator<'_>) -> Start {
    let logs = evaluator.balances.ln();
    let spans = (0..logs.len()).map(|k| evaluator.span(k)).collect::<Vec<_>>();
    let least =
        spans.iter().zip(&logs).map(|(span, log)| (log - REACH_BELOW).min(span.0 - REACH_BELOW / 2.0));
    Start { bounds: [least.collect(), &logs + REACH_ABOVE], logs, spans }
}

/// Returns an error if a ρ has stopped at its lower bound while the `score`, −2 ln of a likelihood, is still
/// decreasing.
pub(crate) fn check_reach(
    found: &TermMinimum,
    mut score: impl FnMut(&Array1<f64>) -> Result<Jet>,
) -> Result<()> {
    for k in (0..found.0.len()).filter(|&k| found.0[k].1 == Optimum::LowerEnd) {
        let above = found.0.iter().enumerate().map(|(j, log)| log.0 + f64::from(j == k)).collect();
        if score(&above)?.value() > found.1 + LEVEL_SLOPE {
            return Err(ill_conditioned!(
                "penalised term {k} fits `y` so closely that its λ is too small for a sparse Cholesky factor; leave that term unpenalised"
            ));
        }
    }
    Ok(())
}

/// Returns one choice for all targets, or one for `each`. Returns `None` if the dense search should be used instead.
pub(super) fn select_on_factors(
    problem: Regression<'_>,
    y: Matrix<'_>,
    terms: &[Form<'_>],
    criterion: &Criterion,
    each: bool,
) -> Result<Option<Vec<Selection>>> {
    let Some(normal) = sparse_normal(&problem, terms) else { return Ok(None) };
    let select = |columns| select(&FactorEvaluator::new(&normal, &problem, y.columns(columns))?, criterion);
    match threads::blocks(0..y.ncols(), if each { 1 } else { y.ncols().max(1) })
        .map(select)
        .collect::<Result<Vec<_>>>()
    {
        Err(error) if has_dense_fallback(&problem, &error) => Ok(None),
        outcome => outcome.map(|selections| Some(selections).filter(|all| !all.is_empty())),
    }
}

fn select(evaluator: &FactorEvaluator<'_>, criterion: &Criterion) -> Result<Selection> {
    let rule = TermRule::of(criterion)?;
    let formula = criterion.resolved(Goal::Smoothness)?.rule;
    let dimensions @ Dimensions { observations, parts, .. } = evaluator.dimensions;
    let count = if rule == TermRule::Reml { evaluator.contrasts()? } else { observations as f64 };
    let value = |logs: &Array1<f64>| {
        let score = evaluator.at(&logs.exp().to_vec(), &formula)?.score(&formula, dimensions, 0);
        Ok(count * (score / parts as f64).ln())
    };
    let mut score = |logs: &Array1<f64>, has_derivatives: bool| match rule {
        _ if !has_derivatives => Ok(Jet::constant(0, &aview1(&[value(logs)?]))),
        TermRule::Reml => evaluator.restricted_likelihood(&logs.exp().to_vec()),
        _ => Jet::by_differences(value, logs, ROUNDING * count),
    };
    let tolerance = if rule == TermRule::Reml { TermRule::TOLERANCE } else { DIFFERENCE_TOLERANCE };
    let found = TermSearch { criterion, observations, tolerance, scans: true }
        .minimize(&mut score, sparse_start(evaluator))?;
    if rule == TermRule::Reml {
        check_reach(&found, |logs| score(logs, false))?;
    }
    let (logs, value) = found;
    rule.selection(logs, 0, ((value / count).exp() * parts as f64 / evaluator.targets()).into())
}
