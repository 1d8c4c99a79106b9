//! eˣ for many x ≤ 0 at once. With x = k·ln 2 + r and |r| ≤ ½·ln 2, it is 2ᵏ times Taylor's series of eʳ.

use pulp::Arch;

use super::simd::Level;

/// The leading 32 bits of ln 2, so that the product with k is exact (Cody and Waite 1980).
const LN_2_HIGH: f64 = 0.693_147_180_369_123_8;
/// The remainder of ln 2.
const LN_2_LOW: f64 = 1.908_214_929_270_587_7e-10;
/// Adding this number leaves the nearest integer in the low bits of the sum.
const ROUNDER: f64 = 1.5 * (1_u64 << 52) as f64;
/// Below this the result would be subnormal, and is 0.
const LEAST: f64 = -708.0;
/// 1/j! for j from 13 down. The next term is below 5·10⁻¹⁸.
const SERIES: [f64; 14] = {
    let mut terms = [1.0; 14];
    let mut j = 1;
    while j < 14 {
        terms[13 - j] = terms[14 - j] / j as f64;
        j += 1;
    }
    terms
};

/// Replaces each of `values`, none of which is positive, by its exponential.
pub(crate) fn exp_of_nonpositive(values: &mut [f64]) {
    Arch::new().vectorize(
        #[inline(always)]
        move || {
            for x in values {
                let shifted = *x * std::f64::consts::LOG2_E + ROUNDER;
                let k = shifted - ROUNDER;
                let r = (*x - k * LN_2_HIGH) - k * LN_2_LOW;
                let power = f64::from_bits(shifted.to_bits().wrapping_add(1023) << 52);
                let mut sum = 0.0;
                for term in SERIES {
                    sum = sum * r + term;
                }
                *x = if *x < LEAST { 0.0 } else { sum * power };
            }
        },
    );
}

#[test]
fn it_agrees_with_the_standard_library() {
    let points: Vec<f64> = (0..26_600).map(|i| -(f64::from(i) / 1e3).powi(2)).collect();
    let mut found = [&points[..], &[-1e300, f64::NEG_INFINITY, f64::NAN]].concat();
    exp_of_nonpositive(&mut found);
    assert!(points.iter().zip(&found).all(|(x, found)| (found / x.exp() - 1.0).abs() <= 2.0 * f64::EPSILON));
    assert!(found[0] == 1.0 && found[26_600..26_602] == [0.0; 2] && found[26_602].is_nan());
}
