//! Substitution with a banded triangle R, in double-double precision.
//!
//! In double precision each vector would be solved with a different perturbation of R, and have a relative
//! error of ε·κ(R). Differences of order k have κ ≈ nᵏ.

use pulp::Arch;

use super::simd::Level;
use super::sparse::TwoWords;
use crate::numeric::two_sum;

/// Overwrites the `count` columns of the row-major `vectors` with R⁻¹ or R⁻ᵀ times them. `band` holds `width`
/// entries of each row of R from its diagonal on, with the diagonal replaced by its reciprocal.
pub(crate) fn substitute_banded(
    band: &[f64],
    width: usize,
    vectors: &mut [f64],
    count: usize,
    is_transposed: bool,
) {
    Arch::new().vectorize(
        #[inline(always)]
        move || {
            let n = band.len() / width;
            let ring = width.next_power_of_two();
            // The low words of the last unknowns, and both words of the present one.
            let mut lows = vec![0.0; ring * count];
            let mut high = vec![0.0; count];
            let mut low = vec![0.0; count];
            for step in 0..n {
                let j = if is_transposed { step } else { n - 1 - step };
                high.copy_from_slice(&vectors[j * count..][..count]);
                low.fill(0.0);
                for k in (1..width.min(step + 1)).rev() {
                    let (other, entry) = if is_transposed {
                        (j - k, -band[(j - k) * width + k])
                    } else {
                        (j + k, -band[j * width + k])
                    };
                    let known = vectors[other * count..][..count]
                        .iter()
                        .zip(&lows[(other & (ring - 1)) * count..][..count]);
                    for ((high, low), (&x, &rest)) in high.iter_mut().zip(&mut low).zip(known) {
                        TwoWords([*high, *low]) = TwoWords([*high, *low]).plus(entry, [x, rest]);
                    }
                }
                let own = vectors[j * count..][..count]
                    .iter_mut()
                    .zip(&mut lows[(j & (ring - 1)) * count..][..count]);
                let reciprocal = band[j * width];
                for ((x, rest), (&high, &low)) in own.zip(high.iter().zip(&low)) {
                    let product = high * reciprocal;
                    (*x, *rest) =
                        two_sum(product, low.mul_add(reciprocal, high.mul_add(reciprocal, -product)));
                }
            }
        },
    );
}
