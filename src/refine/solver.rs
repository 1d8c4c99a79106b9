//! The solver that a direct method gives for one λ, and the conversion of its scaled answer to the caller's
//! units.

use super::iteration::Refinement;
use crate::prelude::*;
use crate::problem::Targets;
use crate::solution::Answer;
use crate::system::NormalRhs;

/// Multiplies entry (i, k) by 2^(`exponents[i]` − `rhs_exponents[k]`), and rounds to the precision of `like`.
pub(crate) fn unscale(
    mut x: Array2<f64>,
    mut remainder: Option<Array2<f64>>,
    exponents: Option<&[i32]>,
    rhs_exponents: &[i32],
    like: &Matrix<'_>,
    refined: &Refinement,
) -> DirectSolution {
    let single = like.epsilon() > f64::EPSILON;
    let spacing_at_zero = like.epsilon() * if single { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE };
    let mut underflow = 0.0_f64;
    for (k, mut column) in x.columns_mut().into_iter().enumerate() {
        if refined.vanishing.contains(&k) || max_abs(&column) == 0.0 {
            column.fill(0.0);
            remainder.iter_mut().for_each(|remainder| remainder.column_mut(k).fill(0.0));
            continue;
        }
        for (i, value) in column.iter_mut().enumerate() {
            let e = exponents.map_or(0, |e| e[i]) - rhs_exponents[k];
            let exact = scalbn(*value, e);
            *value = if single { (exact as f32).into() } else { exact };
            if let Some(remainder) = &mut remainder {
                remainder[(i, k)] = scalbn(remainder[(i, k)], e) + (exact - *value);
            }
        }
        underflow = underflow.max(spacing_at_zero / norm(&column) * (column.len() as f64).sqrt());
    }
    DirectSolution {
        x,
        remainder,
        error: refined.error,
        rounding: like.epsilon() / 2.0 + underflow.min(1.0),
        steps: refined.steps,
        rank: None,
    }
}

/// A problem at one λ, ready for right-hand sides.
pub(crate) trait DirectSolver: Send + Sync {
    /// The best answer found, which may miss `tolerance`. `rhs` saves a pass over the data.
    fn solve(&self, y: &Targets<'_>, rhs: Option<NormalRhs>, tolerance: f64) -> DirectSolution;
}

#[derive(Default)]
pub(crate) struct DirectSolution {
    /// Rounded to the caller's precision.
    pub x: Array2<f64>,
    /// What that rounding lost. Only a tolerance below the roundoff asks for it.
    pub remainder: Option<Array2<f64>>,
    /// The relative error before that rounding.
    pub error: f64,
    /// What the rounding added.
    pub rounding: f64,
    pub steps: usize,
    pub rank: Option<usize>,
}

impl DirectSolution {
    pub fn failed() -> Self {
        Self { error: f64::INFINITY, ..Self::default() }
    }

    /// Makes this solution for one target column `k` of `answer`.
    pub fn store(&self, answer: &mut Answer, k: usize, residual_norm: f64) {
        answer.set_column(k, &self.x.column(0), self.error + self.rounding, self.steps, residual_norm);
    }
}
