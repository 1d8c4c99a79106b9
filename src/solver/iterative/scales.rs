//! The size of each unknown's column, from products alone (Bradley and Murray 2011).

use super::System;
use crate::error::Result;
use crate::kernel::random_columns;
use crate::kernel::scaling::max_abs;

/// With four random vectors, an estimate is too low by a factor t about once in t⁴ columns.
const PROBES: usize = 4;

/// Each pass of Ruiz's iteration at least halves the logarithm of the spread, so these cover any f64.
const MAX_PASSES: usize = 12;

/// Rows within this factor of each other are as even as noisy estimates can show.
const EVEN_ROWS: f64 = 1e3;

/// Smaller scales are raised to this, so that their squares and reciprocals stay in range.
const LEAST: f64 = 1e-100;

/// D ≈ √diag(H), with a largest entry of 1. An unknown that takes no part has 1 too.
pub(super) fn column_scales(system: &mut System<'_>) -> Result<Vec<f64>> {
    let (m, n) = system.shape();
    if system.is_stacked() {
        // The mean square of Bᵀz is the diagonal of BᵀB.
        return Ok(normalized(sampled_norms((m, n), |z, out| system.stacked_transposed(z, 0.0, out))?));
    }
    // Ruiz's iteration makes the rows of D⁻¹HD⁻¹ equally long.
    let mut scales = vec![1.0; n];
    for _ in 0..MAX_PASSES {
        let rows = sampled_norms((n, n), |z, out| {
            z.iter_mut().zip(&scales).for_each(|(z, scale)| *z /= scale);
            system.times(z, out)
        })?;
        let rows: Vec<f64> = rows.iter().zip(&scales).map(|(row, scale)| row / scale).collect();
        scales = normalized(rows.iter().zip(&scales).map(|(row, scale)| row.sqrt() * scale).collect());
        if spread(&normalized(rows)) <= EVEN_ROWS {
            break;
        }
    }
    Ok(scales)
}

/// The largest of normalised `scales` over the least.
pub(super) fn spread(scales: &[f64]) -> f64 {
    scales.iter().copied().fold(1.0, f64::min).recip()
}

fn sampled_norms(
    (m, n): (usize, usize),
    mut apply: impl FnMut(&mut [f64], &mut [f64]) -> Result<()>,
) -> Result<Vec<f64>> {
    let (mut norms, mut image) = (vec![0.0_f64; n], vec![0.0; n]);
    for z in random_columns(m, PROBES).columns_mut() {
        apply(z.into_slice().expect("columns are contiguous"), &mut image)?;
        norms.iter_mut().zip(&image).for_each(|(norm, entry)| *norm += entry.abs());
    }
    Ok(norms)
}

fn normalized(sizes: Vec<f64>) -> Vec<f64> {
    let largest = max_abs(&ndarray::aview1(&sizes));
    sizes
        .into_iter()
        .map(|size| if size > 0.0 && largest.is_finite() { (size / largest).max(LEAST) } else { 1.0 })
        .collect()
}
