//! A block times one vector in one, two or three words, read where it is stored. One vector does not repay packing.

use pulp::Simd;
use pulp::bytemuck::cast_slice;

use super::lane::{add_exactly, add_term};
use super::prefetch::prefetch;
use super::product::BLOCK;
use crate::prelude::*;

/// A multiple of the lanes of every instruction set.
const LANES: usize = 8;
/// Memory is asked for this many rows or columns ahead.
const LINES_AHEAD: isize = 4;

/// The words of up to `BLOCK` numbers, largest first.
#[repr(align(64))]
pub(super) struct Words(pub [[f64; BLOCK]; 3]);

/// At most `BLOCK` rows and columns, of which one kind is contiguous, with a power of two for each.
pub(super) struct ScaledBlock<'a> {
    block: ArrayView2<'a, f64>,
    row_scale: [f64; BLOCK],
    column_scale: [f64; BLOCK],
}

impl<'a> ScaledBlock<'a> {
    #[inline(always)]
    pub fn new(block: ArrayView2<'a, f64>, row_scale: Option<&[f64]>, column_scale: Option<&[f64]>) -> Self {
        let mut scaled = Self { block, row_scale: [1.0; BLOCK], column_scale: [1.0; BLOCK] };
        for (padded, scale) in [(&mut scaled.row_scale, row_scale), (&mut scaled.column_scale, column_scale)]
        {
            let scale = scale.unwrap_or_default();
            padded[..scale.len()].copy_from_slice(scale);
        }
        scaled
    }

    #[inline(always)]
    pub fn times<S: Simd, const WORDS: usize>(&self, simd: S, vector: ArrayView1<'_, TripleDouble>) -> Words {
        let has_longer_rows = self.block.ncols() > self.block.nrows();
        match self.block.strides() {
            [1, across] if *across != 1 || !has_longer_rows => self.sum_of_columns::<S, WORDS>(simd, vector),
            _ => self.row_products::<S, WORDS>(simd, vector),
        }
    }

    #[inline(always)]
    fn sum_of_columns<S: Simd, const WORDS: usize>(
        &self,
        simd: S,
        vector: ArrayView1<'_, TripleDouble>,
    ) -> Words {
        let mut words = Words([[0.0; BLOCK]; 3]);
        let [first, second, third] = &mut words.0;
        let sums =
            [S::as_mut_simd_f64s(first).0, S::as_mut_simd_f64s(second).0, S::as_mut_simd_f64s(third).0];
        let row_scale = S::as_simd_f64s(&self.row_scale).0;
        let ahead = LINES_AHEAD * self.block.stride_of(Axis(1));
        for j in 0..self.block.ncols() {
            let column = self.block.column(j).to_slice().expect("columns have unit stride");
            let TripleDouble(factor) = vector[j];
            let factor = [simd.splat_f64s(factor[0]), simd.splat_f64s(factor[1]), simd.splat_f64s(factor[2])];
            let scale = simd.splat_f64s(self.column_scale[j]);
            for v in 0..column.len().div_ceil(S::F64_LANES).min(BLOCK / S::F64_LANES) {
                let entry = simd.mul_f64s(simd.mul_f64s(load(simd, column, v, ahead), row_scale[v]), scale);
                let mut sum = [sums[0][v], sums[1][v], sums[2][v]];
                add_term::<S, WORDS>(simd, &mut sum, entry, factor);
                for w in 0..WORDS {
                    sums[w][v] = sum[w];
                }
            }
        }
        words
    }

    #[inline(always)]
    fn row_products<S: Simd, const WORDS: usize>(
        &self,
        simd: S,
        vector: ArrayView1<'_, TripleDouble>,
    ) -> Words {
        let mut factors = Words([[0.0; BLOCK]; 3]);
        for (j, TripleDouble(entry)) in vector.iter().enumerate() {
            (0..WORDS).for_each(|w| factors.0[w][j] = entry[w]);
        }
        let [first, second, third] = &factors.0;
        let factors = [S::as_simd_f64s(first).0, S::as_simd_f64s(second).0, S::as_simd_f64s(third).0];
        let column_scale = S::as_simd_f64s(&self.column_scale).0;
        let ahead = LINES_AHEAD * self.block.stride_of(Axis(0));
        let mut words = Words([[0.0; BLOCK]; 3]);
        for rows in threads::blocks(0..self.block.nrows(), LANES) {
            // By word, lane and row, so that the lanes of several rows are added side by side.
            let mut lanes = [[[0.0; LANES]; LANES]; 3];
            for i in rows.clone() {
                let row = self.block.row(i).to_slice().expect("rows have unit stride");
                let scale = simd.splat_f64s(self.row_scale[i]);
                let mut sum = [simd.splat_f64s(0.0); 3];
                for v in 0..row.len().div_ceil(S::F64_LANES).min(BLOCK / S::F64_LANES) {
                    let entry =
                        simd.mul_f64s(simd.mul_f64s(load(simd, row, v, ahead), scale), column_scale[v]);
                    add_term::<S, WORDS>(
                        simd,
                        &mut sum,
                        entry,
                        [factors[0][v], factors[1][v], factors[2][v]],
                    );
                }
                for w in 0..WORDS {
                    for (lane, &value) in cast_slice::<_, f64>(&sum[w..=w]).iter().enumerate() {
                        lanes[w][lane][i % LANES] = value;
                    }
                }
            }
            for v in 0..LANES / S::F64_LANES {
                let mut total = [simd.splat_f64s(0.0); 3];
                for lane in 0..S::F64_LANES {
                    for (w, lanes) in lanes.iter().enumerate().take(WORDS) {
                        add_word::<S, WORDS>(simd, &mut total, w, S::as_simd_f64s(&lanes[lane]).0[v]);
                    }
                }
                for (word, total) in words.0.iter_mut().zip(total) {
                    S::as_mut_simd_f64s(word).0[rows.start / S::F64_LANES + v] = total;
                }
            }
        }
        words
    }
}

/// Vector `v` of a `line`, with zeros beyond its end. It asks for the entries that lie so far `ahead`.
#[inline(always)]
fn load<S: Simd>(simd: S, line: &[f64], v: usize, ahead: isize) -> S::f64s {
    prefetch(line.as_ptr().wrapping_offset(ahead).wrapping_add(v * S::F64_LANES).cast());
    let (whole, tail) = S::as_simd_f64s(line);
    if v < whole.len() { whole[v] } else { simd.partial_load_f64s(tail) }
}

/// Adds a `term` as large as word `first` of the `sum`, rounding only in the last of `WORDS` words.
#[inline(always)]
fn add_word<S: Simd, const WORDS: usize>(simd: S, sum: &mut [S::f64s; 3], first: usize, mut term: S::f64s) {
    for word in &mut sum[first..WORDS - 1] {
        term = add_exactly(simd, word, term);
    }
    sum[WORDS - 1] = simd.add_f64s(sum[WORDS - 1], term);
}
