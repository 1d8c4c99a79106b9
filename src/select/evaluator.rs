//! What a criterion may ask of a problem, whatever method is behind it.
//!
//! H is the hat matrix, which maps y to the fitted values, r = (I − H)y, and P is the penalty of the solution.
//! Every λ is in the units of a [`LambdaRange`], and every count is of real numbers.

use super::criterion::Rule;
use crate::prelude::*;
use crate::problem::{RealProblem, Regression};

/// This far outside the spectrum every filter factor has reached its limit, and its square is still in range.
const BEYOND_SPECTRUM: f64 = 1e60;

/// The figures at one λ. Those that the rule does not read may be left at 0.
#[derive(Default)]
pub(crate) struct Statistics {
    /// ‖r‖², and its derivative in ln λ.
    pub residual_squares: f64,
    pub residual_slope: f64,
    /// λ·P.
    pub penalty: f64,
    /// tr H, m − tr H and tr H².
    pub dof: f64,
    pub residual_dof: f64,
    pub variance_dof: f64,
    /// The rows that have weight, less the dimensions that no λ acts on; and −ln det(I − H) over those.
    pub contrasts: f64,
    pub log_determinant: f64,
    /// Σ (rᵢ/(1 − hᵢ))², from an evaluator that has no [`CrossValidator`].
    pub held_out_squares: f64,
}

/// One right-hand side, or the sum of the squares of several.
pub(crate) trait Evaluator: Sync {
    /// What the `rule` reads, with a λ for each term of the penalty.
    fn at(&self, lambdas: &[f64], rule: &Rule) -> Result<Statistics>;

    /// The norms are the caller's over 2 to this power.
    fn exponent(&self) -> i32 {
        0
    }

    /// The points of the search grid in each decade, if each λ costs a pass over the data.
    fn grid_density(&self) -> Option<f64> {
        None
    }

    /// Comes before a search that reads these figures, with its `grid` of ln λ.
    fn prepare(&self, _grid: &[f64]) {}
}

/// The errors on rows that are held out. A point is a λ and the index of an [`Evaluator`].
pub(crate) trait CrossValidator: Sync {
    /// The sum of their squares at each point. With `is_checked`, NaN where it may lack its digits.
    fn squared_errors(&self, points: &[(f64, usize)], is_checked: bool) -> Vec<f64>;

    /// Returns the mean squared error in each fold.
    fn fold_means(&self, _point: (f64, usize)) -> Array1<f64> {
        unreachable!("`Criterion::check` refuses the one-standard-error rule without folds")
    }

    /// Returns a lower bound on 1 − hᵢ at λ = 0, over all rows i.
    fn least_slack(&self) -> f64 {
        0.0
    }
}

/// A function that gives the sums of squared leave-one-out errors, and needs no check of its accuracy.
impl<F: Fn(&[(f64, usize)]) -> Vec<f64> + Sync> CrossValidator for F {
    fn squared_errors(&self, points: &[(f64, usize)], _: bool) -> Vec<f64> {
        self(points)
    }
}

/// Where λ matters, in units of 2^`exponent`.
#[derive(Clone, Copy)]
pub(crate) struct LambdaRange {
    /// The least and the greatest eigenvalue that λ acts on, if there is any.
    pub span: Option<(f64, f64)>,
    /// The least λ at which the problem is sure to be solvable.
    pub floor: f64,
    pub exponent: i32,
}

impl LambdaRange {
    pub fn ends(&self) -> (f64, f64) {
        self.span.unwrap_or((1.0, 1.0))
    }

    /// Moves λ in from where scores have reached their limits, which at λ = 0 can be 0/0.
    pub fn limited(&self, lambda: f64) -> f64 {
        let (least, greatest) = self.ends();
        lambda.clamp((least / BEYOND_SPECTRUM).max(f64::MIN_POSITIVE), greatest * BEYOND_SPECTRUM)
    }
}

/// The size of the problem before it was compressed.
#[derive(Clone, Copy)]
pub(crate) struct Dimensions {
    /// Real rows that have weight.
    pub observations: usize,
    pub has_intercept: bool,
    /// Real numbers in each of the caller's.
    pub parts: usize,
}

impl Dimensions {
    pub fn of(problem: &Regression<'_>) -> Self {
        Self {
            observations: problem.observations(),
            has_intercept: problem.a.means().is_some(),
            parts: problem.a.parts(),
        }
    }

    pub fn of_any(problem: &RealProblem<'_>) -> Self {
        match problem {
            RealProblem::Regression(problem) => Self::of(problem),
            RealProblem::Shifted(system) => {
                Self { observations: system.a.nrows(), has_intercept: false, parts: system.a.parts() }
            }
        }
    }
}

/// What is asked of a path. Each includes those before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Statistic {
    /// What does not depend on y.
    Trace,
    Residual,
    Penalty,
}
