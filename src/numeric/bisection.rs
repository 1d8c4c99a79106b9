//! Bisection on a logarithm.

/// The width of the bracket at which bisection stops. It exceeds the spacing of `f64` near 700, the largest
/// logarithm.
pub(crate) const ROOT_TOLERANCE: f64 = 1e-12;

/// Returns the last point in `low..high` at which `is_below` holds, given that it holds at `low`.
pub(crate) fn bisect(low: f64, high: f64, is_below: impl Fn(f64) -> bool) -> f64 {
    bisect_to(low, high, ROOT_TOLERANCE, is_below)
}

pub(crate) fn bisect_to(mut low: f64, mut high: f64, tolerance: f64, is_below: impl Fn(f64) -> bool) -> f64 {
    while high - low > tolerance {
        let middle = (low + high) / 2.0;
        *if is_below(middle) { &mut low } else { &mut high } = middle;
    }
    low
}
