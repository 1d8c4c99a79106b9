//! The quantiles of Student's t.

use statrs::function::beta::beta_reg;

use crate::prelude::*;

/// Beyond this many degrees of freedom, the quantile's series in 1/ν is more accurate than the beta function.
const MAX_FREEDOM: f64 = 1e6;
/// Below this many degrees of freedom, the quantile overflows at every useful level.
const MIN_FREEDOM: f64 = 1e-6;
/// ln t for the largest t whose square is in range, 10¹⁴⁷.
const MAX_LOG: f64 = 340.0;

/// Returns the t with P(|T| ≤ t) = `level`, or ∞ if it is out of range, by bisection on statrs's incomplete beta
/// function.
///
/// The `inverse_cdf` of statrs 0.18 is too inaccurate. Against SciPy at the level 0.95, it is 7% low at 10⁷ degrees
/// of freedom, and gives 7·10⁷ for 2·10¹² at 0.1.
pub(super) fn interval_factor(level: f64, freedom: f64) -> Result<f64> {
    if !(level > 0.0 && level < 1.0) {
        return Err(invalid!("level", "is {level:?}, but must be between 0 and 1, such as 0.95"));
    }
    let capped = freedom.min(MAX_FREEDOM);
    // The smaller of the two probabilities is compared, since the larger has lost the digits of its distance from 1.
    let is_below = |log: f64| match (2.0 * log).exp() {
        square if level < 0.5 && square < capped => {
            beta_reg(0.5, capped / 2.0, square / (square + capped)) < level
        }
        square => beta_reg(capped / 2.0, 0.5, capped / (square + capped)) > 1.0 - level,
    };
    if freedom < MIN_FREEDOM || is_below(MAX_LOG) {
        return Ok(f64::INFINITY);
    }
    // For the normal quantile z, t = z + (z³ + z)/(4ν) + O(ν⁻²).
    let t = bisect(-MAX_LOG, MAX_LOG, is_below).exp();
    Ok(t * (1.0 + (t * t + 1.0) / 4.0 * (freedom.recip() - capped.recip())))
}
