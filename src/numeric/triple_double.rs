//! Triple-double numbers: the unevaluated sum of three `f64` words, about 48 digits (Lauter 2005).
//!
//! Each operation is built from the error-free sum of Knuth and the error-free product by a fused multiply-add.
//! The kernels use the first two words alone, as a double-double, where that is enough.

use std::ops::{Add, AddAssign, Mul, Neg, Sub};

use ndarray::ArrayRef2;

use super::powers_of_two::scalbn;

/// The words, largest first. A sum errs by about 2⁻¹⁵⁹ of its larger operand.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct TripleDouble(pub(crate) [f64; 3]);

/// A matrix in extended precision.
pub(crate) type Extended = ndarray::Array2<TripleDouble>;
pub(crate) type ExtendedView<'a> = ndarray::ArrayView2<'a, TripleDouble>;

/// Returns the rounded sum and its rounding error.
#[inline(always)]
pub(crate) fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    let from_b = sum - a;
    (sum, (a - (sum - from_b)) + (b - from_b))
}

/// Returns the rounded product and its rounding error.
#[inline(always)]
fn two_product(a: f64, b: f64) -> (f64, f64) {
    let product = a * b;
    (product, a.mul_add(b, -product))
}

impl TripleDouble {
    pub fn rounded(self) -> f64 {
        self.0[0] + (self.0[1] + self.0[2])
    }

    /// Returns the difference between the number and its [`rounded`](Self::rounded) value.
    pub fn remainder(self) -> f64 {
        (self - self.rounded().into()).rounded()
    }

    pub fn divided_by(self, divisor: Self) -> Self {
        (0..3).fold(Self::default(), |sum, _| {
            sum + ((self - sum * divisor).rounded() / divisor.rounded()).into()
        })
    }

    #[cfg(feature = "serde")]
    pub fn from_words(words: [f64; 3]) -> Self {
        Self(words)
    }

    pub fn words(self) -> [f64; 3] {
        self.0
    }

    pub fn reciprocal(value: f64) -> Self {
        let first = value.recip();
        let remainder = first.mul_add(-value, 1.0);
        let second = remainder / value;
        Self([first, second, second.mul_add(-value, remainder) / value])
    }

    pub fn scalbn(self, e: i32) -> Self {
        Self(self.0.map(|word| scalbn(word, e)))
    }
}

impl From<f64> for TripleDouble {
    #[inline(always)]
    fn from(value: f64) -> Self {
        Self([value, 0.0, 0.0])
    }
}

impl Add for TripleDouble {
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

impl AddAssign for TripleDouble {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Neg for TripleDouble {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        Self([-self.0[0], -self.0[1], -self.0[2]])
    }
}

impl Sub for TripleDouble {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        self + -other
    }
}

impl Mul<f64> for TripleDouble {
    type Output = Self;

    #[inline(always)]
    fn mul(self, factor: f64) -> Self {
        let (high, high_error) = two_product(self.0[0], factor);
        let (middle, middle_error) = two_product(self.0[1], factor);
        let (middle, carry) = two_sum(middle, high_error);
        Self([high, middle, self.0[2] * factor + middle_error + carry])
    }
}

impl Mul for TripleDouble {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let leading = self * other.0[0];
        if other.0[1] == 0.0 && other.0[2] == 0.0 {
            return leading;
        }
        leading + (self * other.0[1] + self * other.0[2])
    }
}

pub(crate) fn rounded(values: ExtendedView<'_>) -> ndarray::Array2<f64> {
    values.mapv(TripleDouble::rounded)
}

/// Adds `terms` to `sums`. The loop is long in machine code, so it is compiled once for each type of term.
pub(crate) fn accumulate<T: Copy + Into<TripleDouble>>(
    sums: &mut ArrayRef2<TripleDouble>,
    terms: &ArrayRef2<T>,
) {
    sums.zip_mut_with(terms, |sum, &term| *sum += term.into());
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every word must be an integer.
    fn exact(number: TripleDouble) -> i128 {
        number.words().iter().map(|&word| word as i128).sum()
    }

    #[test]
    fn integers_of_126_bits_are_exact() {
        let a = (1_i128 << 42) - 11;
        let b = (1 << 42) - 17;
        let c = -(1 << 41) - 3;
        let product = TripleDouble::from(a as f64) * b as f64 * c as f64;
        assert_eq!(exact(product), a * b * c);
        assert_eq!(exact(product + 1.0.into() - product), 1);
        assert_eq!(
            exact(TripleDouble::from(a as f64) * (TripleDouble::from(b as f64) * c as f64)),
            a * b * c
        );
        assert!((product.rounded() as i128 + product.remainder() as i128 - a * b * c).abs() < 1 << 21);
    }

    #[test]
    fn quotients_have_47_digits() {
        for divisor in [3.0, 0.1, -7e100] {
            let seventh = TripleDouble::from(divisor).divided_by(TripleDouble::from(divisor) * 7.0);
            for one in [TripleDouble::reciprocal(divisor) * divisor, seventh * 7.0] {
                assert!((one - 1.0.into()).rounded().abs() < 1e-47, "{divisor}");
            }
        }
    }
}
