//! Solves with a small triangular factor, for up to four vectors at once.

use pulp::Arch;

use super::simd::Level;
use crate::prelude::*;

/// `vectors` ← (RᵀR)⁻¹·`vectors`, for an upper triangular R that is stored by rows and is not empty.
pub(crate) fn substitute_twice(r: &[f64], mut vectors: ArrayViewMut2<'_, f64>) {
    let mut rows = vec![[0.0; 4]; vectors.nrows()];
    for k in 0..vectors.ncols() {
        rows.iter_mut().enumerate().for_each(|(i, row)| row[k] = vectors[(i, k)]);
    }
    substitute_rows(r, &mut rows);
    for k in 0..vectors.ncols() {
        rows.iter().enumerate().for_each(|(i, row)| vectors[(i, k)] = row[k]);
    }
}

fn substitute_rows(r: &[f64], rows: &mut [[f64; 4]]) {
    Arch::new().vectorize(
        #[inline(always)]
        move || {
            let order = rows.len();
            for (i, factors) in r.chunks_exact(order).enumerate() {
                let known = divide(&mut rows[i], factors[i]);
                eliminate(&mut rows[i + 1..], factors[i + 1..].iter(), known);
            }
            for i in (0..order).rev() {
                let known = divide(&mut rows[i], r[i * order + i]);
                eliminate(&mut rows[..i], r.chunks_exact(order).map(|factors| &factors[i]), known);
            }
        },
    );
}

#[inline(always)]
fn divide(row: &mut [f64; 4], pivot: f64) -> [f64; 4] {
    *row = row.map(|value| value / pivot);
    *row
}

#[inline(always)]
fn eliminate<'f>(rows: &mut [[f64; 4]], factors: impl Iterator<Item = &'f f64>, known: [f64; 4]) {
    for (row, factor) in rows.iter_mut().zip(factors) {
        *row = std::array::from_fn(|k| row[k] - factor * known[k]);
        // This keeps each row in one SIMD vector. The compiler would otherwise vectorise across rows, with
        // gathers.
        std::hint::black_box(());
    }
}
