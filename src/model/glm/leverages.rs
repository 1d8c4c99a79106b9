//! The choice of λ from one fit at each value: by GCV, or by approximate leave-one-out, in which one Newton step
//! from the full fit replaces each refit (Rahnama Rad and Maleki, 2020).

use std::cell::RefCell;

use super::folds::Refits;
use super::reweighting::GlmPoint;
use super::sample::{Choice, Sample};
use crate::direct::SparseNormal;
use crate::model::options::Controls;
use crate::prelude::*;
use crate::problem::Regression;
use crate::select::{Criterion, Effort, Rule, Walk, Watch, log_gcv};
use crate::spectral::{STATISTIC_TOLERANCE, inaccurate};

/// The error of a leverage h from a dense factor, and the least 1 − h that then has 6 digits.
const LEVERAGE_TOLERANCE: f64 = 1e-9;
const LEAST_SLACK: f64 = LEVERAGE_TOLERANCE / STATISTIC_TOLERANCE;
/// The number of fits that are kept as starts, since the refinement of the best λ returns to earlier ones.
const REMEMBERED: usize = 16;

/// A fit, and the leverages of its working problem.
struct WorkingFit<'f> {
    sample: &'f Sample<'f>,
    point: GlmPoint,
    lambda: f64,
    /// `None` where no factor gives them.
    leverages: Option<Array1<f64>>,
    /// Where 1 − h is below this, the subtraction has lost too many digits, and the working problem is decomposed.
    least_slack: f64,
}

impl<'f> WorkingFit<'f> {
    fn new(
        sample: &'f Sample<'f>,
        point: GlmPoint,
        lambda: f64,
        sparse: Option<&SparseNormal>,
    ) -> Result<Self> {
        let weights = point.losses.curvatures();
        let Some(normal) = sparse else {
            let leverages = sample.leverages(&weights, lambda, LEVERAGE_TOLERANCE);
            return Ok(Self { sample, point, lambda, leverages, least_slack: LEAST_SLACK });
        };
        let factor = normal.factor(&normal.gram(&weights), &[lambda]).ok_or_else(|| inaccurate(lambda))?;
        let leverages = normal.variances(&factor) * weights;
        if !factor.gives_slacks(&leverages, sample.training.rows) {
            return Err(inaccurate(lambda));
        }
        let leverages = Some(leverages);
        Ok(Self { sample, point, lambda, leverages, least_slack: 0.0 })
    }

    /// Returns the mean weighted deviance of the rows, each predicted by the fit without it.
    fn held_out_deviance(&self) -> Result<f64> {
        let Self { sample, point, lambda, .. } = self;
        let weights = point.losses.curvatures();
        let residuals = point.losses.working_residuals();
        let slacks = self.leverages.as_ref().map_or_else(|| Array1::zeros(weights.len()), |all| 1.0 - all);
        let is_tight = |i: usize| slacks[i] < self.least_slack;
        let targets = &point.eta - &sample.offset + residuals;
        let decomposed = || sample.with_path(&weights, &targets, |dense, y| dense.hold_out(y, &[*lambda]));
        let errors = sample.live().any(is_tight).then(decomposed).transpose()?;
        let held_out = |i: usize| match errors.as_ref().filter(|_| is_tight(i)) {
            Some(errors) => point.eta[i] + residuals[i] - errors[(i, 0)],
            None => point.eta[i] - residuals[i] * (1.0 - slacks[i]) / slacks[i],
        };
        Ok(2.0 * sample.losses(held_out).total() / sample.training.rows as f64)
    }

    fn gcv(&self) -> Result<f64> {
        let losses = &self.point.losses;
        let m = self.sample.training.rows as f64;
        let by_factor = self.leverages.as_ref().map(|leverages| m - leverages.sum());
        let residual_dof = match by_factor.filter(|&residual_dof| residual_dof >= self.least_slack * m) {
            Some(residual_dof) => residual_dof,
            None => {
                self.sample.with_path(&losses.curvatures(), &losses.working_residuals(), |dense, y| {
                    Ok(dense.residual_and_rows_left(y, self.lambda)?.1)
                })?
            }
        };
        Ok(log_gcv(2.0 * losses.total(), residual_dof, m).exp())
    }
}

/// Chooses λ. `problem` is the working problem of the null model, and `sparse` is its normal matrix if sparse factors
/// are to be used. With `has_fallback`, a search that those factors cut short fails, so that a dense one can take over.
pub(super) fn select(
    sample: &Sample<'_>,
    problem: Regression<'_>,
    sparse: Option<&SparseNormal>,
    has_fallback: bool,
    criterion: &Criterion,
) -> Result<Choice> {
    let effort = if sparse.is_some() { Effort::ONE_FIT } else { Effort::of(problem.a, false) };
    let controls = Controls { tolerance: Some(effort.tolerance), ..Controls::default() };
    let fits = RefCell::new(Refits::new(sample.with_controls(controls), REMEMBERED));
    let score = |lambda: f64| {
        let point = fits.borrow_mut().fit(lambda)?;
        let fit = WorkingFit::new(sample, point, lambda, sparse)?;
        if matches!(criterion.rule, Rule::LeaveOneOut) { fit.held_out_deviance() } else { fit.gcv() }
    };
    let watch = Watch::new(criterion);
    let walk = Walk::new(&problem, effort, &watch, &score)?;
    let mut found = walk.least()?;
    if sample.can_separate() {
        found = walk.short_of_separation(found, sample.weights.sum(), sample.training.rows as f64);
    }
    let selection = walk.selection(criterion.kind(), found)?;
    if has_fallback && walk.is_cut_short(&selection) {
        return Err(inaccurate(selection.lambda));
    }
    let start = fits.borrow().nearest(selection.lambda).cloned();
    Ok((selection, start))
}
