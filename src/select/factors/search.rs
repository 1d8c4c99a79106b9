//! The choice of one λ from a sparse factor at each λ.

use std::f64::consts::LN_10;

use super::evaluator::FactorEvaluator;
use crate::direct::SparseNormal;
use crate::plan::{is_decomposed, needed_factors, quick_factors, selects_on_decomposition};
use crate::prelude::*;
use crate::problem::{RealProblem, Regression};
use crate::select::copies::with_copies_merged;
use crate::select::criterion::{Criterion, Rule};
use crate::select::data::prior_residual;
use crate::select::evaluator::Evaluator;
use crate::select::search::{ScoredLambda, rising_root};
use crate::select::walk::{Effort, Walk};
use crate::select::watch::Watch;
use crate::solution::{Optimum, Selection};
use crate::spectral::STATISTIC_TOLERANCE;

/// The step in ln λ by which a given number of degrees of freedom is bracketed.
const ROOT_STEP: f64 = 2.0 * LN_10;

/// A λ at the lower end of the search is multiplied by this ratio, up to [`LIMIT_STEPS`] times.
const LIMIT_RATIO: f64 = 1e-3;
const LIMIT_STEPS: i32 = 3;

/// Chooses λ on sparse factors. Returns `None` if they do not give what the rule needs, if another evaluator is faster,
/// or if another may reach a λ at which they have failed.
pub(crate) fn select_on_factors(
    problem: RealProblem<'_>,
    y: Matrix<'_>,
    criterion: &Criterion,
) -> Result<Option<Selection>> {
    let RealProblem::Regression(regression) = problem else { return Ok(None) };
    let limits = match criterion.rule {
        _ if is_decomposed(&problem, false) => None,
        Rule::LeaveOneOut => needed_factors(&regression),
        Rule::Gcv(1.0) | Rule::Reml | Rule::DegreesOfFreedom(_) => quick_factors(&regression),
        _ => None,
    };
    let Some(limits) = limits else { return Ok(None) };
    problem.check_all(0.0)?;
    let has_successor = !criterion.holds_rows_out() || selects_on_decomposition(&problem, false, true);
    with_copies_merged(regression, y, |problem| {
        let Some(normal) = SparseNormal::new(&problem, &[problem.penalty], limits) else { return Ok(None) };
        match search(&normal, &problem, y, criterion) {
            Err(error) if has_successor && !error.is(Cause::Stopped) => Ok(None),
            Ok((_, is_cut_short)) if has_successor && is_cut_short => Ok(None),
            outcome => outcome.map(|(selection, _)| Some(selection)),
        }
    })
}

/// Returns the choice, and whether a failed factorisation may have hidden a better one.
pub(crate) fn search(
    normal: &SparseNormal,
    problem: &Regression<'_>,
    y: Matrix<'_>,
    criterion: &Criterion,
) -> Result<(Selection, bool)> {
    let moved = prior_residual(problem, y).mapv(TripleDouble::rounded);
    let evaluator = FactorEvaluator::new(normal, problem, Matrix::vectors(moved.view()))?;
    let rule = &criterion.rule;
    let watch = Watch::new(criterion);
    let formula = |lambda: f64| Ok(evaluator.at(&[lambda], rule)?.score(rule, evaluator.dimensions, 0));
    if let Rule::DegreesOfFreedom(target) = *rule {
        let excess = |log: f64| {
            watch.check()?;
            formula(log.exp()).inspect(|excess: &f64| watch.report(Some(log.exp()), Some(excess.abs())))
        };
        let log = evaluator.balances[0].ln();
        let start = ScoredLambda { log, score: excess(log)? };
        let root = rising_root(&excess, start, ROOT_STEP, STATISTIC_TOLERANCE * target)?;
        watch.check()?;
        let selection = Selection::new(criterion.kind(), root.log.exp(), root.score, root.optimum);
        return Ok((selection, root.optimum != Optimum::Interior));
    }
    let score = |lambda: f64| formula(lambda).map(|score| score / evaluator.targets());
    let walk = Walk::new(problem, Effort::ONE_FACTOR, &watch, &score)?;
    let selection = walk.selection(criterion.kind(), walk.least()?)?;
    let is_cut_short = walk.is_cut_short(&selection);
    // As λ → 0 the score converges long before x does, so λ is lowered further while the factor stays accurate.
    let steps = if selection.optimum == Optimum::LowerEnd && !is_cut_short { LIMIT_STEPS } else { 0 };
    let lower = (1..=steps).map(|k| selection.lambda * LIMIT_RATIO.powi(k));
    let lambda =
        lower.take_while(|&lambda| evaluator.is_well_conditioned(lambda)).last().unwrap_or(selection.lambda);
    Ok((Selection { lambda, ..selection }, is_cut_short))
}
