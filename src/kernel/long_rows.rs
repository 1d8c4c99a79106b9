//! Householder QR of a banded triangle stacked on m dense rows, in O(m²) for each column (Olver and Townsend 2013, §5).
//!
//! Let uₖ be column k of the dense rows. After some reflections it has become G·uₖ, plus fill from the band
//! in the next few columns. So only the m×m matrix G and that fill are updated. Row j of R is then its band,
//! plus tⱼ·uₖ in every column k > j.

use pulp::{Arch, Simd, WithSimd};

use super::small::LANES;
use crate::prelude::*;

/// A column of unit norm whose remainder has a smaller square is not reflected, since the square may have underflowed.
const NEGLIGIBLE_SQUARE: f64 = 1e-280;

/// Updates `band`, which holds `width` entries of each row from its diagonal on, and returns the tⱼ as rows. The rows of
/// `long` are the uₖ.
pub(crate) fn reflect_long_rows(band: &mut [f64], width: usize, long: &Array2<f64>) -> Array2<f64> {
    let mut coupling = Array2::zeros(long.dim());
    if !long.is_empty() {
        Arch::new().dispatch(LongRowReflections { band, width, long, coupling: &mut coupling });
    }
    coupling
}

struct LongRowReflections<'a> {
    band: &'a mut [f64],
    width: usize,
    long: &'a Array2<f64>,
    coupling: &'a mut Array2<f64>,
}

impl WithSimd for LongRowReflections<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { band, width, long, coupling } = self;
        let (n, m) = long.dim();
        let height = m.next_multiple_of(LANES);
        // Both are stored by columns. The fill of column k is at k mod `width`.
        let mut mixing = vec![0.0; m * height];
        (0..m).for_each(|l| mixing[l * height + l] = 1.0);
        let mut fill = vec![0.0; width * height];
        let mut v = vec![0.0; height];
        let mut next = vec![0.0; height];
        next.iter_mut().zip(long.row(0)).for_each(|(entry, &u)| *entry = u);
        for (j, row) in band.chunks_exact_mut(width).enumerate() {
            for ((v, next), fill) in v.iter_mut().zip(&mut next).zip(&mut fill[j % width * height..]) {
                *v = std::mem::take(next) + std::mem::take(fill);
            }
            // The reflection is I − τ·[1; v][1; v]ᵀ.
            let head = row[0];
            let squares = dot(&v, &v);
            let mut tau = 0.0;
            if squares > NEGLIGIBLE_SQUARE {
                row[0] = -(head * head + squares).sqrt().copysign(head);
                tau = (row[0] - head) / row[0];
                let factor = (head - row[0]).recip();
                v.iter_mut().for_each(|entry| *entry *= factor);
            }
            for k in 1..width {
                row[k] = reflect(simd, &v, tau, row[k], &mut fill[(j + k) % width * height..][..height]);
            }
            for (l, column) in mixing.chunks_exact_mut(height).enumerate() {
                coupling[(j, l)] = reflect(simd, &v, tau, 0.0, column);
                add_multiple(simd, &mut next, long[((j + 1).min(n - 1), l)], column);
            }
        }
    }
}

/// Reflects the column [`head`; `tail`], and returns its new head.
#[inline(always)]
fn reflect<S: Simd>(simd: S, v: &[f64], tau: f64, head: f64, tail: &mut [f64]) -> f64 {
    let mut sum = simd.splat_f64s(0.0);
    for (&v, &entry) in S::as_simd_f64s(v).0.iter().zip(S::as_simd_f64s(tail).0) {
        sum = simd.mul_add_e_f64s(v, entry, sum);
    }
    let change = -tau * (head + simd.reduce_sum_f64s(sum));
    add_multiple(simd, tail, change, v);
    head + change
}

#[inline(always)]
fn add_multiple<S: Simd>(simd: S, out: &mut [f64], factor: f64, vector: &[f64]) {
    for (out, &entry) in S::as_mut_simd_f64s(out).0.iter_mut().zip(S::as_simd_f64s(vector).0) {
        *out = simd.mul_add_e_f64s(simd.splat_f64s(factor), entry, *out);
    }
}
