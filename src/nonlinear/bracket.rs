//! Regula falsi for the root of a decreasing function, with the next point kept away from the ends of the bracket.

/// The latest points [t, f(t)] on each side of the root.
#[derive(Default)]
pub(super) struct RootBracket {
    /// Here f(t) > 0.
    pub below: Option<[f64; 2]>,
    above: Option<[f64; 2]>,
}

impl RootBracket {
    /// Records that f(`t`) = `value`.
    pub fn insert(&mut self, t: f64, value: f64) {
        *(if value > 0.0 { &mut self.below } else { &mut self.above }) = Some([t, value]);
    }

    /// Returns the distance between the ends, or ∞ until the root is bracketed.
    pub fn width(&self) -> f64 {
        self.below.zip(self.above).map_or(f64::INFINITY, |(below, above)| (above[0] - below[0]).abs())
    }

    /// Returns the root of the secant, kept `margin` times the width from each end, once the root is bracketed.
    pub fn secant_root(&self, margin: f64) -> Option<f64> {
        let [low, positive] = self.below?;
        let [high, negative] = self.above?;
        Some(low + (high - low) * (positive / (positive - negative)).clamp(margin, 1.0 - margin))
    }
}
