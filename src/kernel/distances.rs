//! The distances from one vector to several, in one pass.

use pulp::{Arch, Simd, WithSimd};

/// Returns the distances from `x` to each of `points` and to 0. Each is given in the 2-norm, and in the
/// 2-norm with the entries multiplied by `scales`.
pub(crate) fn distances_to(x: &[f64], points: [&[f64]; 2], scales: &[f64]) -> [[f64; 2]; 3] {
    Arch::new().dispatch(Distances([x, points[0], points[1], scales])).map(|squares| squares.map(f64::sqrt))
}

struct Distances<'a>([&'a [f64]; 4]);

impl WithSimd for Distances<'_> {
    type Output = [[f64; 2]; 3];

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Self::Output {
        let [x, first, second, scales] = self.0.map(S::as_simd_f64s);
        let zero = simd.splat_f64s(0.0);
        let mut sums = [[zero; 2]; 3];
        for (((&x, &first), &second), &scale) in x.0.iter().zip(first.0).zip(second.0).zip(scales.0) {
            for (sums, gap) in sums.iter_mut().zip([simd.sub_f64s(x, first), simd.sub_f64s(x, second), x]) {
                let scaled = simd.mul_f64s(gap, scale);
                *sums =
                    [simd.mul_add_e_f64s(gap, gap, sums[0]), simd.mul_add_e_f64s(scaled, scaled, sums[1])];
            }
        }
        let mut totals = [[0.0; 2]; 3];
        for (totals, sums) in totals.iter_mut().zip(sums) {
            *totals = [simd.reduce_sum_f64s(sums[0]), simd.reduce_sum_f64s(sums[1])];
        }
        for (((&x, first), second), scale) in x.1.iter().zip(first.1).zip(second.1).zip(scales.1) {
            for (totals, gap) in totals.iter_mut().zip([x - first, x - second, x]) {
                *totals = [totals[0] + gap * gap, totals[1] + (gap * scale).powi(2)];
            }
        }
        totals
    }
}
