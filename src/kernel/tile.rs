//! The register tile of the Gram kernel.

use pulp::Simd;

use super::simd::VECTORS;

/// A tile's running sums, and what rounding has so far lost from them.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub(super) struct Sums<const HEIGHT: usize, const WIDTH: usize> {
    pub(super) total: [[f64; WIDTH]; HEIGHT],
    pub(super) lost: [[f64; WIDTH]; HEIGHT],
}

impl<const HEIGHT: usize, const WIDTH: usize> Sums<HEIGHT, WIDTH> {
    pub(super) const ZERO: Self = Self { total: [[0.0; WIDTH]; HEIGHT], lost: [[0.0; WIDTH]; HEIGHT] };

    /// Adds `left[.., first..][..HEIGHT]ᵀ · right`, over the first `vectors` vectors of `right`.
    #[inline(always)]
    pub(super) fn add<S: Simd>(
        &mut self,
        simd: S,
        left: &[[f64; WIDTH]],
        first: usize,
        right: &[[f64; WIDTH]],
        vectors: usize,
    ) {
        match vectors {
            1 => self.add_vectors::<S, 1>(simd, left, first, right),
            2 => self.add_vectors::<S, 2>(simd, left, first, right),
            _ => self.add_vectors::<S, VECTORS>(simd, left, first, right),
        }
    }

    #[inline(always)]
    fn add_vectors<S: Simd, const COUNT: usize>(
        &mut self,
        simd: S,
        left: &[[f64; WIDTH]],
        first: usize,
        right: &[[f64; WIDTH]],
    ) {
        assert!(first <= WIDTH - HEIGHT);
        let mut block = [[simd.splat_f64s(0.0); COUNT]; HEIGHT];
        for (left, right) in left.iter().zip(right) {
            let right = S::as_simd_f64s(right).0;
            for (i, sums) in block.iter_mut().enumerate() {
                let factor = simd.splat_f64s(left[first + i]);
                for (v, sum) in sums.iter_mut().enumerate() {
                    *sum = simd.mul_add_e_f64s(factor, right[v], *sum);
                }
            }
        }
        // Kahan's summation over blocks keeps the error independent of the number of rows.
        for (i, sums) in block.iter().enumerate() {
            let total = S::as_mut_simd_f64s(&mut self.total[i]).0;
            let lost = S::as_mut_simd_f64s(&mut self.lost[i]).0;
            for (v, &sum) in sums.iter().enumerate() {
                let term = simd.add_f64s(sum, lost[v]);
                let next = simd.add_f64s(total[v], term);
                lost[v] = simd.sub_f64s(term, simd.sub_f64s(next, total[v]));
                total[v] = next;
            }
        }
    }
}
