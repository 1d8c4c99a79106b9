//! The work that a dense solve cannot avoid, and nothing else.

use std::hint::black_box;

use pulp::{Arch, Simd, WithSimd};
use rayon::prelude::*;

/// The threads share the work in this many pieces, so that neither waits for the other.
const PIECES: usize = 64;
/// Independent sums, enough to hide the latency of a multiply-add.
const SUMS: usize = 12;
const LINE_BYTES: usize = 64;

/// So many multiply-adds in double precision, between registers.
struct MultiplyAdds(usize);

impl WithSimd for MultiplyAdds {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let [left, right] = black_box([simd.splat_f64s(0.3), simd.splat_f64s(0.7)]);
        let mut sums = black_box([left; SUMS]);
        for _ in 0..self.0 / (SUMS * S::F64_LANES) {
            for sum in &mut sums {
                *sum = simd.mul_add_e_f64s(left, right, *sum);
            }
        }
        black_box(sums);
    }
}

pub fn multiply_adds(count: usize) {
    (0..PIECES)
        .into_par_iter()
        .with_max_len(1)
        .for_each(|_| Arch::new().dispatch(MultiplyAdds(count / PIECES)));
}

/// Fetches each cache line.
pub fn read(bytes: &[u8]) {
    bytes.par_chunks(bytes.len() / PIECES + 1).for_each(|piece| {
        black_box(piece.chunks(LINE_BYTES).fold(0, |all, line| all ^ line[0]));
    });
}
