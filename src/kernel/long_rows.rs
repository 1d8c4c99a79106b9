//! Householder QR of a panel of columns, in a banded triangle that is stacked on dense rows.

use std::ops::Range;

use pulp::{Arch, Simd, WithSimd};

use super::small::LANES;
use crate::prelude::*;

/// A column of unit norm whose remainder has a smaller square is not reflected, since the square may have underflowed.
const NEGLIGIBLE_SQUARE: f64 = 1e-280;

/// Each array holds one column of the dense rows in each of its rows, padded with zeros to a whole number of SIMD vectors.
pub(crate) struct LongRowPanel {
    /// The columns of the panel, which become the vectors vⱼ of the reflections I − τⱼ·[1; vⱼ][1; vⱼ]ᵀ.
    pub vectors: Array2<f64>,
    /// The zⱼ. The reflections turn a column [0; c] into [Zc; c + VᵀZc] (Bischof and Van Loan 1987).
    pub heads: Array2<f64>,
    /// What the band has added to the next columns. That of column k is in row k modulo the width of the band.
    fill: Array2<f64>,
}

impl LongRowPanel {
    /// For this many `columns` at a time of `m` dense rows, and a band of this `width`.
    pub fn new(columns: usize, m: usize, width: usize) -> Self {
        let zeros = |count: usize| Array2::zeros((count, m.next_multiple_of(LANES)));
        Self { vectors: zeros(columns), heads: zeros(columns), fill: zeros(width) }
    }

    /// Eliminates these `columns` of the dense rows against the `band`, which holds each row from its diagonal on.
    pub fn eliminate(&mut self, band: &mut [f64], columns: Range<usize>) {
        Arch::new().dispatch(PanelReflections { panel: self, band, columns });
    }
}

struct PanelReflections<'a> {
    panel: &'a mut LongRowPanel,
    band: &'a mut [f64],
    columns: Range<usize>,
}

impl WithSimd for PanelReflections<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { panel: LongRowPanel { vectors, heads, fill }, band, columns } = self;
        let (width, height) = fill.dim();
        let [vectors, heads, fill] =
            [vectors, heads, fill].map(|all| all.as_slice_mut().expect("it is row-major"));
        let count = columns.len();
        for (place, j) in columns.enumerate() {
            let row = &mut band[j * width..][..width];
            let (earlier, others) = vectors[..count * height].split_at_mut(place * height);
            let (v, later) = others.split_at_mut(height);
            v.iter_mut()
                .zip(&mut fill[j % width * height..])
                .for_each(|(v, fill)| *v += std::mem::take(fill));
            let head = row[0];
            let squares = inner(simd, v, v);
            let mut tau = 0.0;
            if squares > NEGLIGIBLE_SQUARE {
                row[0] = -(head * head + squares).sqrt().copysign(head);
                tau = (row[0] - head) / row[0];
                let factor = (head - row[0]).recip();
                v.iter_mut().for_each(|entry| *entry *= factor);
            }
            for k in 1..width {
                row[k] = reflect(simd, v, tau, row[k], &mut fill[(j + k) % width * height..][..height]);
            }
            for column in later.chunks_exact_mut(height) {
                reflect(simd, v, tau, 0.0, column);
            }
            // zⱼ = −τⱼ·(vⱼ + Σ (vⱼ·vᵢ)zᵢ), over the earlier i.
            let (earlier_heads, own) = heads[..(place + 1) * height].split_at_mut(place * height);
            own.iter_mut().zip(&*v).for_each(|(z, v)| *z = -tau * v);
            for (other, z) in earlier.chunks_exact(height).zip(earlier_heads.chunks_exact(height)) {
                add_multiple(simd, own, -tau * inner(simd, v, other), z);
            }
        }
    }
}

#[inline(always)]
fn inner<S: Simd>(simd: S, left: &[f64], right: &[f64]) -> f64 {
    let mut sum = simd.splat_f64s(0.0);
    for (&left, &right) in S::as_simd_f64s(left).0.iter().zip(S::as_simd_f64s(right).0) {
        sum = simd.mul_add_e_f64s(left, right, sum);
    }
    simd.reduce_sum_f64s(sum)
}

/// Reflects the column [`head`; `tail`], and returns its new head.
#[inline(always)]
fn reflect<S: Simd>(simd: S, v: &[f64], tau: f64, head: f64, tail: &mut [f64]) -> f64 {
    let change = -tau * (head + inner(simd, v, tail));
    add_multiple(simd, tail, change, v);
    head + change
}

#[inline(always)]
fn add_multiple<S: Simd>(simd: S, out: &mut [f64], factor: f64, vector: &[f64]) {
    for (out, &entry) in S::as_mut_simd_f64s(out).0.iter_mut().zip(S::as_simd_f64s(vector).0) {
        *out = simd.mul_add_e_f64s(simd.splat_f64s(factor), entry, *out);
    }
}
