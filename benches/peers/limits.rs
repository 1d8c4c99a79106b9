//! The work that a dense solve cannot avoid, and nothing else.

use std::hint::black_box;

use pulp::{Arch, Simd, WithSimd};
use rayon::prelude::*;

/// The threads share the work in this many pieces, so that neither waits for the other.
const PIECES: usize = 64;
/// Independent sums, enough to hide the latency of a multiply-add.
const SUMS: usize = 12;
const LINE_BYTES: usize = 64;

/// So many multiply-adds in double precision, and their loads from the first-level cache. Nothing waits for a load.
struct MultiplyAdds(usize);

impl WithSimd for MultiplyAdds {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        // A tile of a × b sums takes a + b loads. With 16 registers the best is 4 × 3, and 32 need over four for as many sums.
        let (operands, loads) = (black_box(&[0.3; SUMS]), if S::REGISTER_COUNT > 16 { 4 } else { 7 });
        let (factor, mut sums) = (simd.splat_f64s(operands[0]), operands.map(|start| simd.splat_f64s(start)));
        for _ in 0..self.0 / (SUMS * S::F64_LANES) {
            for operand in &operands[..loads] {
                // SAFETY: it is a reference.
                unsafe { std::ptr::read_volatile(operand) };
            }
            for sum in &mut sums {
                *sum = simd.mul_add_e_f64s(factor, factor, *sum);
            }
        }
        black_box(sums.into_iter().reduce(|total, sum| simd.add_f64s(total, sum)));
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
