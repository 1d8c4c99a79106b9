//! What a criterion may ask of a problem, whatever decomposition is behind it, and the criteria that are formulas
//! in those figures.
//!
//! H is the hat matrix, which maps y to the fitted values, r = (I − H)y, and P is the penalty of the solution.
//! Every λ is in the units of a [`LambdaRange`], and every count is of real numbers.

use crate::prelude::*;
use crate::problem::Regression;

/// This far outside the spectrum every filter factor has reached its limit, and its square is still in range.
const BEYOND_SPECTRUM: f64 = 1e60;

/// One right-hand side, or the sum of the squares of several.
pub(crate) trait Evaluator: Sync {
    /// The norms are the caller's over 2 to this power.
    fn exponent(&self) -> i32;

    /// The rows that have weight, less the dimensions that no λ acts on.
    fn contrasts(&self) -> f64;

    /// ‖r‖², also at λ = 0 and ∞.
    fn squared_residual(&self, lambda: f64) -> f64;

    /// ‖r‖² and m − tr H, neither by subtraction, for a λ that is positive and finite.
    fn residual_and_trace(&self, lambda: f64) -> (f64, f64);

    /// λ·P, and d‖r‖²/d ln λ.
    fn penalty_and_slope(&self, lambda: f64) -> (f64, f64);

    /// tr Hᵖ, for the `power` 1 or 2.
    fn trace(&self, lambda: f64, power: i32) -> f64;

    /// −ln det(I − H), over the contrasts.
    fn log_determinant(&self, lambda: f64) -> f64;

    /// The points of the search grid in each decade, if each λ costs a pass over the data.
    fn grid_density(&self) -> Option<f64> {
        None
    }

    /// Comes before a search that reads these figures, with its `grid` of ln λ.
    fn prepare(&self, _grid: &[f64]) {}

    /// The spectrum, where there is one.
    fn picard(&self) -> Option<Picard<'_>> {
        None
    }
}

/// The generalised singular values, and the size of y along each.
pub(crate) struct Picard<'p> {
    /// γ², and the squared coefficients of y.
    pub values: ArrayView1<'p, f64>,
    pub energies: ArrayView1<'p, f64>,
    /// How many dimensions each value stands for, if not one.
    pub counts: Option<ArrayView1<'p, f64>>,
    /// For the x of each mode: Σ Mⱼⱼxⱼ² over its penalty xᵀMx, if that is not 1.
    pub sizes: Option<ArrayView1<'p, f64>>,
    /// The squared norm of the part of y that none reaches, and the dimension of its noise.
    pub rest: f64,
    pub spare: f64,
    /// The excess of rows over unknowns. So much of that dimension is known, and holds no signal.
    pub excess: f64,
}

/// The errors on rows that are held out. A point is a λ and the index of an [`Evaluator`].
pub(crate) trait CrossValidator: Sync {
    /// The sum of their squares at each point. With `is_checked`, NaN where it may lack its digits.
    fn squared_errors(&self, points: &[(f64, usize)], is_checked: bool) -> Vec<f64>;

    /// The mean square in each fold.
    fn fold_means(&self, point: (f64, usize)) -> Array1<f64>;

    /// The least 1 − h at λ = 0.
    fn least_slack(&self) -> f64;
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
}

/// What is asked of a path. Each includes those before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Statistic {
    /// What does not depend on y.
    Trace,
    Residual,
    Penalty,
}

/// m‖r‖²/(m − tr H)² (Golub, Heath and Wahba 1979), times γ + (1 − γ)·tr H²/m (Lukas 2006).
pub(crate) fn gcv(problem: &impl Evaluator, m: f64, lambda: f64, gamma: f64) -> f64 {
    let (squares, left_over) = problem.residual_and_trace(lambda);
    let variance = if gamma < 1.0 { problem.trace(lambda, 2) } else { 0.0 };
    m * squares / left_over.powi(2) * (gamma + (1.0 - gamma) * variance / m)
}

/// Wahba's (1985) GML: yᵀ(I − H)y/k/det(I − H)^(1/k), for k contrasts. `limited` is λ, or where every filter
/// factor has reached its limit if λ is beyond that.
pub(crate) fn reml(problem: &impl Evaluator, lambda: f64, limited: f64) -> f64 {
    // A residual that no λ removes does not fall as the determinant rises, so then the score has no limit.
    let has_limit = lambda >= limited || problem.squared_residual(0.0) == 0.0;
    let log_determinant = problem.log_determinant(if has_limit { limited } else { lambda });
    let (squares, k) =
        (problem.squared_residual(limited) + problem.penalty_and_slope(limited).0, problem.contrasts());
    squares / k * (log_determinant / k).exp()
}

/// The curvature of (ln ‖r‖, ln √P) (Hansen 2001). With R = ‖r‖², t = ln λ and s = R/(λP), the identity
/// dR/dt = −λ·dP/dt leaves only one derivative in it: 2s·(R/Ṙ − s − 1)/(1 + s²)^(3/2).
pub(crate) fn curvature(problem: &impl Evaluator, lambda: f64) -> f64 {
    let (residual, (penalty, slope)) = (problem.squared_residual(lambda), problem.penalty_and_slope(lambda));
    let ratio = residual / penalty;
    if slope == 0.0 { 0.0 } else { 2.0 * ratio * (residual / slope - ratio - 1.0) / ratio.hypot(1.0).powi(3) }
}
