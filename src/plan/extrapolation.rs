//! The answer at λ = 0 as the limit of those at small λ, where dependent columns leave no factor at 0 and a dense
//! method cannot decide the rank.
//!
//! Along a singular value σ, x(λ) has the factor σ²/(σ² + λ), which is a power series in λ/σ². Richardson's
//! extrapolation from λ, 2λ, 4λ and so on removes its terms one by one. It does not settle while some σ² is near λ or
//! below, unless that σ is exactly zero.

use super::driver::{Driver, Output};
use super::steps::Request;
use crate::prelude::*;
use crate::problem::Targets;
use crate::refine::worst_relative_error;
use crate::solution::{Answer, Report};
use crate::system::residual_norm;

/// The first λ to try, relative to the one that balances the shortest column.
const FIRST_SHIFT: f64 = 1e-9;
/// The second, relative to the one that balances the longest column. Cholesky's method works down to about 10⁻¹³ of
/// each column that is dependent.
const SECOND_SHIFT: f64 = 1e-11;
/// The relative change at which the extrapolation has settled. It is the σ²/λ by which a σ of 10⁻¹³ moves x.
const SETTLED: f64 = 1e-17;
/// Each solve must shrink the change of the extrapolation by this factor, so there are at most seven.
const LEAST_GAIN: f64 = 1e-3;

impl Driver<'_> {
    /// Extrapolates to λ = 0, after the methods there have failed. `None` if that does not apply or does not
    /// settle.
    pub fn extrapolated(&self, y: &Targets<'_>, output: Output) -> Option<Answer> {
        let problem = self.problem.regression()?;
        let is_dense_tried = match problem.a.is_sparse() {
            true => self.problem.is_cheap_as_dense(),
            false => check::order("a", self.problem.order(), problem.a.parts()).is_ok(),
        };
        if self.request != Request::Auto || is_dense_tried || self.first_pass(None).is_err() {
            return None;
        }
        let quicker = self.quicker(0.0);
        let design = self.design();
        let shortest = design.least_log_lambda();
        let first = shortest + FIRST_SHIFT.log2();
        // A λ far above the square of the shortest column would make that column look like zero.
        let second = (design.balanced_log_lambda() + SECOND_SHIFT.log2()).min(shortest + LEAST_GAIN.log2());
        let mut lambdas = [first, second.max(first)].map(|log| log.round().exp2()).to_vec();
        lambdas.dedup();
        let (x, report) = lambdas
            .into_iter()
            .filter(|lambda| lambda.is_normal())
            .find_map(|lambda| quicker.as_ref().unwrap_or(self).limit_from(y, lambda))?;
        let is_single = problem.a.epsilon() > f64::EPSILON;
        let rounded = x.mapv(|x| if is_single { (x.rounded() as f32).into() } else { x.rounded() });
        let remainder = (output == Output::Remainder).then(|| {
            Zip::from(&x).and(&rounded).map_collect(|&x, &rounded: &f64| (x - rounded.into()).rounded())
        });
        let residual_norm = residual_norm(&self.problem, rounded.view(), y, 0.0);
        Some(Answer { remainder, ..Answer::new(rounded, Report { lambda: 0.0, residual_norm, ..report }) })
    }

    /// Neville's scheme. `row` holds the extrapolations that end at the last λ, by rising order.
    fn limit_from(&self, y: &Targets<'_>, mut lambda: f64) -> Option<(Extended, Report)> {
        let mut row = Vec::<Extended>::new();
        let mut last_change = 1.0;
        loop {
            let answer = self.attempt(y, lambda, Output::Remainder)?;
            let report = answer.report;
            let mut next = vec![answer.into_extended()];
            for (order, before) in row.iter().enumerate() {
                let share = TripleDouble::reciprocal(f64::from((2 << order) - 1));
                next.push(
                    Zip::from(before)
                        .and(&next[order])
                        .map_collect(|&before, &now| before + (before - now) * share),
                );
            }
            if let Some((before, now)) = row.last().zip(next.last()) {
                let changes = column_norms(&rounded((now - before).view()));
                let change = worst_relative_error(&changes, &column_norms(&rounded(now.view())));
                if change <= SETTLED {
                    return Some((next.pop()?, report));
                }
                last_change = Some(change).filter(|&change| change <= LEAST_GAIN * last_change)?;
            }
            row = next;
            lambda *= 2.0;
        }
    }
}
