//! Exact scaling by powers of two, which changes no digit (Higham 2002, §7.3).

/// The largest relative error of one `f64` operation.
pub(crate) const ROUNDOFF: f64 = f64::EPSILON / 2.0;

/// The largest e for which 2ᵉ and 2⁻ᵉ are both normal numbers.
pub(crate) const MAX_EXPONENT: i32 = 1022;

/// Numbers up to this, or down to its reciprocal, can be added 2⁵² times without leaving the range.
pub(crate) const SUMMABLE: f64 = 1e290;

/// Two or three numbers up to this, or down to its reciprocal, can be multiplied without leaving the range.
pub(crate) const MULTIPLIABLE: f64 = 1e100;

/// log₂ of a magnitude that leaves 37 decimal orders at either end of the range, for sums and low words.
pub(crate) const ROOMY_EXPONENT: i32 = 900;

/// Returns how far relative errors of `epsilon` in the entries can move an eigenvalue of a matrix of this
/// `order`, relative to the largest: n·ε by Weyl's inequality, plus 16ε for the eigensolver on small
/// matrices.
pub(crate) fn eigenvalue_rounding(order: usize, epsilon: f64) -> f64 {
    epsilon * (16 + order) as f64
}

/// Returns whether a positive number is [multipliable](MULTIPLIABLE).
pub(crate) fn is_ordinary(size: f64) -> bool {
    (MULTIPLIABLE.recip()..MULTIPLIABLE).contains(&size)
}

/// Returns 2ᵉ, with `e` clamped to the normal range.
pub(crate) fn power_of_two(e: i32) -> f64 {
    f64::from_bits(((e.clamp(-MAX_EXPONENT, MAX_EXPONENT) + 1023) as u64) << 52)
}

/// Returns `value`·2ᵉ, even if 2ᵉ itself is out of range.
pub(crate) fn scalbn(value: f64, e: i32) -> f64 {
    // The product equals libm's `scalbn`. In a loop over entries it is vectorised, and measures 15 times as fast.
    if e.abs() <= MAX_EXPONENT { value * power_of_two(e) } else { libm::scalbn(value, e) }
}

/// Returns ⌊log₂|`value`|⌋, or `None` for zero. NaN and ∞ give 1024.
pub(crate) fn exponent(value: f64) -> Option<i32> {
    (value != 0.0).then(|| if value.is_finite() { libm::ilogb(value) } else { f64::MAX_EXP })
}

/// `significand`·2^`exponent`, which need not fit an `f64`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ScaledNumber {
    pub significand: f64,
    pub exponent: i32,
}

impl From<f64> for ScaledNumber {
    fn from(significand: f64) -> Self {
        Self { significand, exponent: 0 }
    }
}

impl ScaledNumber {
    /// Splits `value` into a significand below 4 and an even exponent, so that the rows and the columns of a
    /// matrix can each be scaled by half of it.
    pub fn new(value: f64) -> Self {
        let exponent = exponent(value).unwrap_or(0) & !1;
        Self { significand: scalbn(value, -exponent), exponent }
    }

    /// Returns the number times 2ᵉ, rounded to an `f64`.
    pub fn scalbn(self, e: i32) -> f64 {
        scalbn(self.significand, self.exponent + e)
    }

    pub fn log2(self) -> f64 {
        self.significand.log2() + f64::from(self.exponent)
    }
}

/// Returns the integer nearest to `log`, which is log₂ of a number, or `None` if `log` is not finite.
pub(crate) fn nearest_exponent(log: f64) -> Option<i32> {
    log.is_finite().then(|| log.round() as i32)
}

#[test]
fn scaling_agrees_with_scalbn_and_is_undone_exactly() {
    for value in [1.0_f64, -0.1, 5e-324, f64::MAX, 2.0 - f64::EPSILON] {
        assert!((-2200..2200).all(|e| scalbn(value, e) == libm::scalbn(value, e)), "{value}");
        let number = ScaledNumber::new(value);
        assert!((1.0..4.0).contains(&number.significand.abs()) && number.scalbn(0) == value, "{value}");
    }
}
