//! Pseudo-random vectors, which are the same on every call.

use ndarray::{Array2, ShapeBuilder};

fn uniform(mut state: u64) -> impl FnMut() -> f64 {
    move || {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        state as i64 as f64 / i64::MAX as f64
    }
}

/// The seed of Marsaglia's xorshift generator with the shifts 13, 7 and 17. Any value but 0 would do.
const SEED: u64 = 0x2545_f491_4f6c_dd1d;

/// Returns numbers that are uniform on (−1, 1).
pub(crate) fn random_columns(rows: usize, columns: usize) -> Array2<f64> {
    Array2::from_shape_simple_fn((rows, columns).f(), uniform(SEED))
}

pub(crate) fn random_vector(length: usize) -> Vec<f64> {
    std::iter::repeat_with(uniform(SEED)).take(length).collect()
}

/// Returns an endless sequence of ±1, which differs for each `index`.
pub(crate) fn random_signs(index: usize) -> impl Iterator<Item = f64> {
    std::iter::repeat_with(uniform(SEED.wrapping_mul(2 * index as u64 + 3))).map(f64::signum)
}

/// Returns a generator of standard normal numbers, by the Box–Muller transform. The uniform numbers come from
/// SplitMix64 (Steele, Lea and Flood 2014), whose streams for neighbouring seeds are unrelated.
pub(crate) fn normal_numbers(mut seed: u64) -> impl FnMut() -> f64 {
    let mut uniform = move || {
        seed = seed.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let bits = (seed ^ (seed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (((bits ^ (bits >> 31)) >> 12) as f64 + 0.5) * f64::EPSILON
    };
    move || (-2.0 * uniform().ln()).sqrt() * (std::f64::consts::TAU * uniform()).cos()
}
