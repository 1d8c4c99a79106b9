//! The λ that the criterion chooses on the problem linearised at the minimum for that same λ (Constable, Parker and Constable 1987).
//!
//! Far from the minimum the criterion would take what the linear model misses for signal. So λ comes down from a large value in short
//! steps, each from the last minimum. Once it has passed the agreement, that is a root to be found between two values.

use super::cost::{ResidualPoint, column};
use super::region::SquaresRegion;
use crate::optimize::End;
use crate::prelude::*;
use crate::problem::RealProblem;
use crate::select::{Criterion, Rule, choice};
use crate::solution::{Optimum, Selection};

/// The most by which ln λ falls from one minimum to the next.
const LONGEST_FALL: f64 = 2.0;
/// The most by which ln λ rises above the one that balances the data. The penalty has then removed all that it acts on.
const LONGEST_RISE: f64 = 25.0;
/// The most by which the first ln λ lies below the one that balances the data.
const DEEPEST_START: f64 = 20.0;
/// The gap in ln λ at which x and λ agree.
const AGREEMENT: f64 = 1e-3;
/// The tolerance of the minima on the way is this share of that gap, within these limits.
const TOLERANCE_SHARE: f64 = 0.1;
const LOOSEST: f64 = 1e-2;
/// Where the discrepancy is out of reach, the descent ends once a step lowers the squares by less than this share.
const LEAST_GAIN: f64 = 1e-2;
/// The most by which ln λ moves at once after rough minima have agreed with it.
const LONGEST_CORRECTION: f64 = 0.1;
const MAX_ROUNDS: usize = 200;
const MAX_RETREATS: usize = 4;

impl SquaresRegion<'_> {
    fn choice(&self, criterion: &Criterion) -> Result<Selection> {
        let y = self.linear.times(false, &self.point.x)? - &self.point.residuals;
        let jacobian = self.linear.matrix();
        let jacobian = if jacobian.is_operator() { jacobian } else { jacobian.with_epsilon(f64::EPSILON) };
        choice(RealProblem::Regression(self.cost.linear(jacobian)), column(&y), criterion)
            .map_err(Error::of_tuned_call)
    }

    /// Ends at the minimum for the λ that it returns.
    pub fn tune(&mut self, criterion: &Criterion, tolerance: f64, limit: usize) -> Result<(Selection, End)> {
        let mut passed = Vec::new();
        let mut outcome = self.descend(criterion, tolerance, limit, &mut passed);
        // Below some λ the problem is too ill posed to have a minimum, so the range ends at the last that has one.
        for (point, selection) in passed.into_iter().rev().take(MAX_RETREATS) {
            if !outcome.as_ref().is_err_and(|error| error.is(Cause::NoDescent)) {
                break;
            }
            self.move_to(point)?;
            outcome = self.finish(Selection { optimum: Optimum::LowerEnd, ..selection }, tolerance, limit);
        }
        outcome
    }

    /// It leaves in `passed` the rough minima on the way down that can stand in for the answer.
    fn descend(
        &mut self,
        criterion: &Criterion,
        tolerance: f64,
        limit: usize,
        passed: &mut Vec<(ResidualPoint, Selection)>,
    ) -> Result<(Selection, End)> {
        let is_discrepancy = matches!(criterion.rule, Rule::Discrepancy(_));
        // The penalty of one column is then as large as all the data.
        let balance = self.linear.norms.pow2().sum() / max_abs(&self.penalty_squares);
        let first = if balance.is_normal() { balance.ln() } else { 0.0 };
        // A start that is better than the prior must not be pulled to it, where J may vanish. So its penalty is at most its misfit.
        let affordable =
            (self.cost.squares(&self.point.residuals) / self.point.roughness.dot(&self.point.roughness)).ln();
        let (mut log, mut gap) = (first.min(affordable.max(first - DEEPEST_START)), f64::INFINITY);
        // Each holds ln λ, and how far above that the choice lies.
        let (mut too_small, mut too_large) = (None::<[f64; 2]>, None::<[f64; 2]>);
        let (mut last_squares, mut is_rough) = (f64::INFINITY, true);
        for _ in 0..MAX_ROUNDS {
            let slack = if is_rough { (TOLERANCE_SHARE * gap.abs()).min(LOOSEST) } else { 0.0 };
            let end = self.minimize(log.exp(), slack.max(tolerance), limit)?;
            let (chosen, squares) = (self.choice(criterion)?, self.cost.squares(&self.point.residuals));
            gap = chosen.lambda.ln().min(first + LONGEST_RISE) - log;
            let here = Selection { lambda: log.exp(), ..chosen };
            if end == End::Stopped {
                return Ok((here, end));
            }
            *(if gap > 0.0 { &mut too_small } else { &mut too_large }) = Some([log, gap]);
            let bracket = too_small.zip(too_large);
            let has_levelled = (0.0..=LEAST_GAIN * squares).contains(&(last_squares - squares));
            let is_out_of_reach = is_discrepancy && here.optimum == Optimum::LowerEnd && has_levelled;
            let agrees = gap.abs() <= AGREEMENT
                || bracket.is_some_and(|(small, large)| (large[0] - small[0]).abs() <= AGREEMENT);
            if is_out_of_reach || agrees && !is_rough {
                return self.finish(here, tolerance, limit);
            }
            if is_rough && too_small.is_none() {
                passed.push((self.point.clone(), here));
            } else if !is_discrepancy {
                passed.clear();
            }
            log = match bracket {
                // A rough minimum can give the gap the wrong sign, so exact ones must confirm the agreement.
                _ if agrees => {
                    (is_rough, too_small, too_large) = (false, None, None);
                    log
                }
                Some((small, large)) => {
                    small[0] + (large[0] - small[0]) * (small[1] / (small[1] - large[1])).clamp(0.05, 0.95)
                }
                None if is_rough => log + gap.max(-LONGEST_FALL),
                None => log + gap.clamp(-LONGEST_CORRECTION, LONGEST_CORRECTION),
            };
            last_squares = squares;
        }
        let message = format_args!(
            "x and λ have not agreed after {MAX_ROUNDS} rounds, and λ is near {:.1e}; try another `criterion`, or give λ",
            log.exp()
        );
        Err(Error::unconverged(message, self.point.x.to_vec(), 1))
    }

    fn finish(&mut self, selection: Selection, tolerance: f64, limit: usize) -> Result<(Selection, End)> {
        self.minimize(selection.lambda, tolerance, limit).map(|end| (selection, end))
    }
}
