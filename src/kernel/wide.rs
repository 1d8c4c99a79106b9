//! Numbers held as the sum of three `f64` words: about 48 digits.

use std::ops::{Add, AddAssign, Mul, Neg, Sub};

use super::scaling::times_power_of_two;

/// The words, largest first. A sum errs by about 2⁻¹⁵⁹ of its larger operand.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Wide(pub(super) [f64; 3]);

/// The rounded sum and its rounding error.
#[inline(always)]
pub(super) fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    let from_b = sum - a;
    (sum, (a - (sum - from_b)) + (b - from_b))
}

/// The rounded product and its rounding error.
#[inline(always)]
fn two_product(a: f64, b: f64) -> (f64, f64) {
    let product = a * b;
    (product, a.mul_add(b, -product))
}

impl Wide {
    pub(crate) fn rounded(self) -> f64 {
        self.0[0] + (self.0[1] + self.0[2])
    }

    /// What [`rounded`](Self::rounded) leaves out.
    pub(crate) fn remainder(self) -> f64 {
        (self - self.rounded().into()).rounded()
    }

    pub(crate) fn divided_by(self, divisor: Self) -> Self {
        (0..3).fold(Self::default(), |sum, _| {
            sum + ((self - sum * divisor).rounded() / divisor.rounded()).into()
        })
    }

    #[cfg(feature = "serde")]
    pub(crate) fn from_words(words: [f64; 3]) -> Self {
        Self(words)
    }

    pub(crate) fn words(self) -> [f64; 3] {
        self.0
    }

    pub(crate) fn reciprocal(value: f64) -> Self {
        let first = value.recip();
        let remainder = first.mul_add(-value, 1.0);
        let second = remainder / value;
        Self([first, second, second.mul_add(-value, remainder) / value])
    }

    pub(crate) fn times_power_of_two(self, e: i32) -> Self {
        Self(self.0.map(|word| times_power_of_two(word, e)))
    }
}

impl From<f64> for Wide {
    #[inline(always)]
    fn from(value: f64) -> Self {
        Self([value, 0.0, 0.0])
    }
}

impl Add for Wide {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        let (high, carry) = two_sum(self.0[0], other.0[0]);
        let (middle, first_error) = two_sum(self.0[1], other.0[1]);
        let (middle, second_error) = two_sum(middle, carry);
        let low = (self.0[2] + other.0[2]) + (first_error + second_error);
        // After cancellation a lower word can be the largest.
        let (high, middle) = two_sum(high, middle);
        let (middle, low) = two_sum(middle, low);
        let (high, middle) = two_sum(high, middle);
        Self([high, middle, low])
    }
}

impl AddAssign for Wide {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Neg for Wide {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        Self([-self.0[0], -self.0[1], -self.0[2]])
    }
}

impl Sub for Wide {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        self + -other
    }
}

impl Mul<f64> for Wide {
    type Output = Self;

    #[inline(always)]
    fn mul(self, factor: f64) -> Self {
        let (high, high_error) = two_product(self.0[0], factor);
        let (middle, middle_error) = two_product(self.0[1], factor);
        let (middle, carry) = two_sum(middle, high_error);
        Self([high, middle, self.0[2] * factor + middle_error + carry])
    }
}

impl Mul for Wide {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let leading = self * other.0[0];
        if other.0[1] == 0.0 && other.0[2] == 0.0 {
            return leading;
        }
        leading + (self * other.0[1] + self * other.0[2])
    }
}
