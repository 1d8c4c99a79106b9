//! The quantities that a criterion can request from a problem, independent of the method that computes them.
//!
//! H is the hat matrix, which maps y to the fitted values, r = (I − H)y, and P is the penalty of the solution. Every λ
//! is in the units of a [`LambdaRange`]. A complex row or unknown counts as two real ones.

use super::criterion::Rule;
use crate::prelude::*;
use crate::problem::{RealProblem, Regression};

/// At this factor outside the spectrum every filter factor has reached its limit, and its square does not yet
/// underflow.
const BEYOND_SPECTRUM: f64 = 1e60;

/// The statistics at one λ. Those that the rule does not use may be left at 0.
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
    /// The number of rows of positive weight less the dimension of the penalty's null space, and −ln det(I − H) on the
    /// subspace of that dimension.
    pub contrasts: f64,
    pub log_determinant: f64,
    /// Σ (rᵢ/(1 − hᵢ))², from an evaluator that has no [`CrossValidator`].
    pub held_out_squares: f64,
}

/// Computes the statistics of one right-hand side, or their sum over several.
pub(crate) trait Evaluator: Sync {
    /// Returns the statistics that the `rule` uses. `lambdas` has one entry for each term of the penalty.
    fn at(&self, lambdas: &[f64], rule: &Rule) -> Result<Statistics>;

    /// Returns e such that the norms in the statistics are the caller's divided by 2ᵉ.
    fn exponent(&self) -> i32 {
        0
    }

    /// Returns the points per decade of the search grid, if each λ costs a pass over the data.
    fn grid_density(&self) -> Option<f64> {
        None
    }

    /// Is called before a search, with its `grid` of ln λ, so that those points can be computed together.
    fn prepare(&self, _grid: &[f64]) {}
}

/// Computes the errors on held-out rows. A point is a pair of a λ and the index of an [`Evaluator`].
pub(crate) trait CrossValidator: Sync {
    /// Returns the sum of the squared errors at each point. If `is_checked`, a sum that may be inaccurate is NaN.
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

/// The range in which λ changes the solution, in units of 2^`exponent`.
#[derive(Clone, Copy)]
pub(crate) struct LambdaRange {
    /// The least and the greatest γ² that is positive and finite, if there is any.
    pub span: Option<(f64, f64)>,
    /// The least λ at which the problem is sure to be solvable.
    pub floor: f64,
    pub exponent: i32,
}

impl LambdaRange {
    pub fn ends(&self) -> (f64, f64) {
        self.span.unwrap_or((1.0, 1.0))
    }

    /// Clamps λ to where the scores have just reached their limits, because at λ = 0 or ∞ their formulas can give 0/0.
    pub fn limited(&self, lambda: f64) -> f64 {
        let (least, greatest) = self.ends();
        lambda.clamp((least / BEYOND_SPECTRUM).max(f64::MIN_POSITIVE), greatest * BEYOND_SPECTRUM)
    }
}

/// The size of the problem before it was compressed.
#[derive(Clone, Copy)]
pub(crate) struct Dimensions {
    /// The number of real rows of positive weight.
    pub observations: usize,
    pub has_intercept: bool,
    /// 2 for complex data, and 1 for real data.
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

/// A statistic whose accuracy is required. Each variant includes those before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Statistic {
    /// Traces and leverages, which do not depend on y.
    Trace,
    Residual,
    Penalty,
}
