//! A block times one vector in one, two or three words, read where it is stored. One vector does not repay packing.

use ndarray::ArrayViewMut1;
use pulp::bytemuck::cast_slice;
use pulp::{Simd, WithSimd};

use super::lane::{add_exactly, add_term, multiply_exactly};
use super::precision::{BLOCK, Precision};
use super::prefetch::prefetch;
use super::small::LANES;
use crate::prelude::*;

/// Rows or columns are prefetched this many ahead.
const LINES_AHEAD: isize = 4;

/// Three numbers for each of up to `BLOCK` rows or columns.
#[repr(align(64))]
struct Triples([[f64; BLOCK]; 3]);

impl Triples {
    const ZERO: Self = Self([[0.0; BLOCK]; 3]);

    /// Returns the scale of each line, and the two words of its mean.
    #[inline(always)]
    fn of_lines(lines: LineTransform<'_>) -> Self {
        let mut triples = Self([[1.0; BLOCK], [0.0; BLOCK], [0.0; BLOCK]]);
        let scale = lines.scale.unwrap_or_default();
        triples.0[0][..scale.len()].copy_from_slice(scale);
        for (k, TripleDouble(mean)) in lines.means.unwrap_or_default().iter().enumerate() {
            triples.0[1][k] = mean[0];
            triples.0[2][k] = mean[1];
        }
        triples
    }

    #[inline(always)]
    fn vector<S: Simd>(&self, v: usize) -> [S::f64s; 3] {
        let [first, second, third] = &self.0;
        [S::as_simd_f64s(first).0[v], S::as_simd_f64s(second).0[v], S::as_simd_f64s(third).0[v]]
    }

    #[inline(always)]
    fn splat<S: Simd>(&self, simd: S, k: usize) -> [S::f64s; 3] {
        [simd.splat_f64s(self.0[0][k]), simd.splat_f64s(self.0[1][k]), simd.splat_f64s(self.0[2][k])]
    }

    #[inline(always)]
    fn store<S: Simd, const WORDS: usize>(&mut self, v: usize, sum: [S::f64s; 3]) {
        for (word, sum) in self.0.iter_mut().zip(sum).take(WORDS) {
            S::as_mut_simd_f64s(word).0[v] = sum;
        }
    }
}

/// The means that are subtracted from the rows or the columns of a block, and the powers of two that then
/// scale them.
#[derive(Clone, Copy)]
pub(super) struct LineTransform<'a> {
    pub means: Option<&'a [TripleDouble]>,
    pub scale: Option<&'a [f64]>,
}

/// `out` += `block`·`vector`, for at most `BLOCK` rows and columns. Either the rows or the columns must be
/// contiguous.
pub(super) struct VectorProduct<'a> {
    pub out: ArrayViewMut1<'a, TripleDouble>,
    pub block: ArrayView2<'a, f64>,
    pub rows: LineTransform<'a>,
    pub columns: LineTransform<'a>,
    pub vector: ArrayView1<'a, TripleDouble>,
    pub precision: Precision,
}

impl WithSimd for VectorProduct<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let mut operands = Operands {
            block: self.block,
            rows: Triples::of_lines(self.rows),
            columns: Triples::of_lines(self.columns),
            factors: Triples::ZERO,
        };
        for (j, TripleDouble(entry)) in self.vector.iter().enumerate() {
            (0..3).for_each(|w| operands.factors.0[w][j] = entry[w]);
        }
        let mut sums = Triples::ZERO;
        match (self.precision, self.rows.means.or(self.columns.means)) {
            (Precision::Double, None) => operands.multiply::<S, 1, false>(simd, &mut sums),
            (Precision::DoubleDouble, None) => operands.multiply::<S, 2, false>(simd, &mut sums),
            (Precision::TripleDouble, None) => operands.multiply::<S, 3, false>(simd, &mut sums),
            (Precision::TripleDouble, Some(_)) => operands.multiply::<S, 3, true>(simd, &mut sums),
            (_, Some(_)) => operands.multiply::<S, 2, true>(simd, &mut sums),
        }
        for (i, out) in self.out.iter_mut().enumerate() {
            *out += TripleDouble([sums.0[0][i], sums.0[1][i], sums.0[2][i]]);
        }
    }
}

struct Operands<'a> {
    block: ArrayView2<'a, f64>,
    rows: Triples,
    columns: Triples,
    /// The words of the vector.
    factors: Triples,
}

impl Operands<'_> {
    #[inline(always)]
    fn multiply<S: Simd, const WORDS: usize, const CENTRED: bool>(&self, simd: S, sums: &mut Triples) {
        let has_longer_rows = self.block.ncols() > self.block.nrows();
        match self.block.strides() {
            [1, across] if *across != 1 || !has_longer_rows => {
                self.add_columns::<S, WORDS, CENTRED>(simd, sums)
            }
            _ => self.multiply_rows::<S, WORDS, CENTRED>(simd, sums),
        }
    }

    #[inline(always)]
    fn add_columns<S: Simd, const WORDS: usize, const CENTRED: bool>(&self, simd: S, sums: &mut Triples) {
        let ahead = LINES_AHEAD * self.block.stride_of(Axis(1));
        for j in 0..self.block.ncols() {
            let values = self.block.column(j).to_slice().expect("columns have unit stride");
            let factor = self.factors.splat(simd, j);
            let column = self.columns.splat(simd, j);
            for v in 0..values.len().div_ceil(S::F64_LANES).min(BLOCK / S::F64_LANES) {
                let mut sum = sums.vector::<S>(v);
                let value = load(simd, values, v, ahead);
                add_entry::<S, WORDS, CENTRED>(
                    simd,
                    &mut sum,
                    value,
                    self.rows.vector::<S>(v),
                    column,
                    factor,
                );
                sums.store::<S, WORDS>(v, sum);
            }
        }
    }

    #[inline(always)]
    fn multiply_rows<S: Simd, const WORDS: usize, const CENTRED: bool>(&self, simd: S, sums: &mut Triples) {
        let ahead = LINES_AHEAD * self.block.stride_of(Axis(0));
        for rows in threads::blocks(0..self.block.nrows(), LANES) {
            // This is indexed by word, lane and row, so that the lanes of several rows are added in parallel.
            let mut lanes = [[[0.0; LANES]; LANES]; 3];
            for i in rows.clone() {
                let values = self.block.row(i).to_slice().expect("rows have unit stride");
                let row = self.rows.splat(simd, i);
                let mut sum = [simd.splat_f64s(0.0); 3];
                for v in 0..values.len().div_ceil(S::F64_LANES).min(BLOCK / S::F64_LANES) {
                    let value = load(simd, values, v, ahead);
                    let column = self.columns.vector::<S>(v);
                    add_entry::<S, WORDS, CENTRED>(
                        simd,
                        &mut sum,
                        value,
                        row,
                        column,
                        self.factors.vector::<S>(v),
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
                sums.store::<S, WORDS>(rows.start / S::F64_LANES + v, total);
            }
        }
    }
}

/// Returns SIMD vector `v` of `line`, padded with zeros, and prefetches the entries at the offset `ahead`.
#[inline(always)]
fn load<S: Simd>(simd: S, line: &[f64], v: usize, ahead: isize) -> S::f64s {
    prefetch(line.as_ptr().wrapping_offset(ahead).wrapping_add(v * S::F64_LANES).cast());
    let (whole, tail) = S::as_simd_f64s(line);
    if v < whole.len() { whole[v] } else { simd.partial_load_f64s(tail) }
}

/// Centres and scales a stored `value` as its `row` and `column` say, and adds its product with `factor`.
#[inline(always)]
fn add_entry<S: Simd, const WORDS: usize, const CENTRED: bool>(
    simd: S,
    sum: &mut [S::f64s; 3],
    value: S::f64s,
    row: [S::f64s; 3],
    column: [S::f64s; 3],
    factor: [S::f64s; 3],
) {
    let mut entry = [value, simd.splat_f64s(0.0), simd.splat_f64s(0.0)];
    if CENTRED {
        // One of the two means is zero.
        entry[1] = add_exactly(simd, &mut entry[0], simd.neg_f64s(simd.add_f64s(row[1], column[1])));
        let error = add_exactly(simd, &mut entry[0], simd.neg_f64s(simd.add_f64s(row[2], column[2])));
        entry[2] = add_exactly(simd, &mut entry[1], error);
    }
    for word in &mut entry {
        *word = simd.mul_f64s(simd.mul_f64s(*word, row[0]), column[0]);
    }
    add_term::<S, WORDS>(simd, sum, entry[0], factor);
    if CENTRED && WORDS == 2 {
        sum[1] = simd.mul_add_e_f64s(entry[1], factor[0], sum[1]);
    } else if CENTRED {
        let (product, error) = multiply_exactly(simd, entry[1], factor[0]);
        add_word::<S, WORDS>(simd, sum, 1, product);
        let low = simd.mul_add_e_f64s(entry[1], factor[1], simd.mul_add_e_f64s(entry[2], factor[0], error));
        sum[2] = simd.add_f64s(sum[2], low);
    }
}

/// Adds a `term` as large as word `first` of the `sum`, rounding only in the last of `WORDS` words.
#[inline(always)]
fn add_word<S: Simd, const WORDS: usize>(simd: S, sum: &mut [S::f64s; 3], first: usize, mut term: S::f64s) {
    for word in &mut sum[first..WORDS - 1] {
        term = add_exactly(simd, word, term);
    }
    sum[WORDS - 1] = simd.add_f64s(sum[WORDS - 1], term);
}
