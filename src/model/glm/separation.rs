//! Separation: a direction along which every row gains and the penalty stays, so that no finite optimum
//! exists (Albert and Anderson 1984). Newton's steps then move η by about 1 each, for ever.

use super::sample::{Sample, no_optimum};
use crate::backend::{Inverse, Triangular};
use crate::model::family::Family;
use crate::model::linear::Linear;
use crate::penalty::{ScaledPenalty, StandardForm};
use crate::prelude::*;

/// A step counts as separating if no row loses more than this share of what the others gain.
const OPPOSITION: f64 = 1e-3;

/// The most columns for which the null space of a penalty that is not diagonal is worth its O(n³).
const MAX_COLUMNS: usize = 2_000;

impl Sample<'_> {
    /// Whether there are classes or zero counts, and the deviance has no unit.
    pub fn can_separate(&self) -> bool {
        !self.distribution.has_dispersion() && self.live().any(|i| self.family.escape(self.y[i]) != 0.0)
    }

    /// For a `step` in η of at least ½: how far it moves a row the wrong way, relative to its largest entry.
    /// It is negative if every row gains.
    pub fn opposition(&self, step: &Array1<f64>) -> f64 {
        let against = |i: usize| match self.family.escape(self.y[i]) {
            0.0 => step[i].abs(),
            sign => -sign * step[i],
        };
        let largest = self.live().map(|i| step[i].abs()).fold(0.0, f64::max);
        match self.family != Family::Gaussian && largest >= 0.5 {
            true => self.live().map(against).fold(f64::NEG_INFINITY, f64::max) / largest,
            false => f64::INFINITY,
        }
    }

    pub fn separates(&self, step: &Array1<f64>) -> bool {
        // The other rows are still settling.
        self.opposition(step) <= OPPOSITION
    }

    /// Whether the part of the separating `step` that the penalty does not see separates too. A penalised
    /// column that is large looks free for many steps, but the penalty stops it in the end.
    pub fn separates_freely(
        &self,
        penalty: &ScaledPenalty<'_>,
        x_step: &Array1<f64>,
        step: &Array1<f64>,
    ) -> bool {
        let Some(free) = self.free_part(penalty, x_step) else { return true };
        let penalised = x_step - &free;
        max_abs(&penalised) == 0.0
            || Linear::single(None, penalised, 0.0)
                .predict(self.a)
                .map_or(true, |moved| self.separates(&(step - &moved.column(0))))
    }

    /// The projection of `x` on the null space of the penalty, if that is at hand.
    fn free_part(&self, penalty: &ScaledPenalty<'_>, x: &Array1<f64>) -> Option<Array1<f64>> {
        if let Some(diagonal) = penalty.diagonal() {
            return Some(x.iter().zip(diagonal).map(|(&x, d)| if d == 0.0 { x } else { 0.0 }).collect());
        }
        let (form, backend) = (self.training.penalty.form(), self.training.backend);
        let standard =
            (x.len() <= MAX_COLUMNS).then(|| StandardForm::new(form, &Array1::ones(x.len()), backend));
        let basis = standard?.ok()?.null_space;
        let mut along = basis.t().dot(x).insert_axis(Axis(1));
        Triangular(backend.cholesky(basis.t().dot(&basis)).ok()?).apply(&mut along);
        Some(basis.dot(&along.column(0)))
    }

    pub fn separated(&self, lambda: f64) -> Error {
        let rows = if self.family == Family::Binomial { "the classes" } else { "the zero counts" };
        let remedy = if lambda == 0.0 { "use λ > 0" } else { "penalise those coefficients too" };
        no_optimum(&format!("the columns separate {rows}, so the unpenalised coefficients run off; {remedy}"))
    }
}
