//! The criteria that are formulas in the figures of an [`Evaluator`].

use super::evaluator::Evaluator;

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
