//! The choice of λ as a fixed point: the criterion, applied to the problem linearised at the minimum for λ, must
//! return that same λ (Constable, Parker and Constable 1987).
//!
//! Far from the minimum, the criterion would take the error of the linearisation for signal. So λ decreases from a
//! large value in short steps, each starting from the last minimum. Once the fixed point is bracketed, regula falsi
//! finds it.

use super::bracket::RootBracket;
use super::cost::ResidualPoint;
use super::region::SquaresRegion;
use crate::optimize::{End, column};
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
/// The tolerance of an intermediate minimum is this fraction of that gap, and at most `LOOSEST`.
const TOLERANCE_SHARE: f64 = 0.1;
const LOOSEST: f64 = 1e-2;
/// Where the discrepancy cannot be reached, the search ends once a round lowers the sum of squares by less than
/// this fraction.
const LEAST_GAIN: f64 = 1e-2;
/// The most by which ln λ changes in one round after the rough minima have reached the fixed point.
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

    /// Chooses λ, and leaves the region at the minimum for it.
    pub fn tune(&mut self, criterion: &Criterion, tolerance: f64) -> Result<(Selection, End)> {
        let mut fallbacks = Vec::new();
        let mut outcome = self.search_lambda(criterion, tolerance, &mut fallbacks);
        // Below some λ the problem is too ill posed to have a minimum, so the range ends at the last λ that has one.
        for (point, selection) in fallbacks.into_iter().rev().take(MAX_RETREATS) {
            if !outcome.as_ref().is_err_and(|error| error.is(Cause::NoDescent)) {
                break;
            }
            self.move_to(point)?;
            let selection = Selection { optimum: Optimum::LowerEnd, ..selection };
            outcome = self.minimize(selection.lambda, tolerance).map(|end| (selection, end));
        }
        outcome
    }

    /// Iterates to the fixed point. `fallbacks` collects the rough minima at larger λ, which the caller needs when
    /// this function fails.
    fn search_lambda(
        &mut self,
        criterion: &Criterion,
        tolerance: f64,
        fallbacks: &mut Vec<(ResidualPoint, Selection)>,
    ) -> Result<(Selection, End)> {
        let is_discrepancy = matches!(criterion.rule, Rule::Discrepancy(_));
        // At this λ, the penalty on one column is as large as the squares of the whole Jacobian.
        let balance = self.linear.norms.pow2().sum() / max_abs(&self.penalty_squares);
        let first = if balance.is_normal() { balance.ln() } else { 0.0 };
        // A start that fits better than the prior must not be pulled to the prior, where J may vanish. So the first
        // λ keeps its penalty below its misfit.
        let affordable =
            (self.cost.squares(&self.point.residuals) / self.point.roughness.dot(&self.point.roughness)).ln();
        let mut log = first.min(affordable.max(first - DEEPEST_START));
        let mut gap = f64::INFINITY;
        let mut bracket = RootBracket::default();
        let mut last_squares = f64::INFINITY;
        let mut is_rough = true;
        for _ in 0..MAX_ROUNDS {
            let slack = if is_rough { (TOLERANCE_SHARE * gap.abs()).min(LOOSEST) } else { 0.0 };
            let end = self.minimize(log.exp(), slack.max(tolerance))?;
            let chosen = self.choice(criterion)?;
            let squares = self.cost.squares(&self.point.residuals);
            gap = chosen.lambda.ln().min(first + LONGEST_RISE) - log;
            let here = Selection { lambda: log.exp(), ..chosen };
            bracket.insert(log, gap);
            let agrees = gap.abs() <= AGREEMENT || bracket.width() <= AGREEMENT;
            if end == End::Stopped || agrees && !is_rough {
                return Ok((here, end));
            }
            let has_levelled = (0.0..=LEAST_GAIN * squares).contains(&(last_squares - squares));
            if is_discrepancy && here.optimum == Optimum::LowerEnd && has_levelled {
                return self.minimize(here.lambda, tolerance).map(|end| (here, end));
            }
            if is_rough && bracket.below.is_none() {
                fallbacks.push((self.point.clone(), here));
            } else if !is_discrepancy {
                fallbacks.clear();
            }
            match bracket.secant_root(0.05) {
                // A rough minimum can give the gap the wrong sign, so exact minima must confirm the agreement.
                _ if agrees => {
                    is_rough = false;
                    bracket = RootBracket::default();
                }
                Some(root) => log = root,
                None if is_rough => log += gap.max(-LONGEST_FALL),
                None => log += gap.clamp(-LONGEST_CORRECTION, LONGEST_CORRECTION),
            }
            last_squares = squares;
        }
        let message = format_args!(
            "x and λ have not agreed after {MAX_ROUNDS} rounds, and λ is near {:.1e}; try another `criterion`, or give λ",
            log.exp()
        );
        Err(Error::unconverged(message, self.point.x.to_vec(), 1))
    }
}
