//! The size of each unknown's column, from products alone (Bradley and Murray 2011).

use super::evaluation::System;
use super::operator::OperatorSystem;
use crate::penalty::Form;
use crate::prelude::*;
use crate::problem::{RealProblem, Regression};

/// With four random vectors, an estimate is too low by a factor t about once in t⁴ columns.
const PROBES: usize = 4;

/// Each pass of Ruiz's iteration at least halves the logarithm of the spread, so these cover any f64.
const MAX_PASSES: usize = 12;

/// Rows within this factor of each other are as even as noisy estimates can show.
const EVEN_ROWS: f64 = 1e3;

/// Smaller scales are raised to this, so that their squares and reciprocals stay in range.
const LEAST_SCALE: f64 = 1e-100;

/// From this spread of the columns, H = BᵀB loses 9 digits to their units alone. Below it, scaling can cost
/// steps, since it separates the equal eigenvalues that λI gives to the null space of A.
const UNEVEN_SPREAD: f64 = 3e4;

/// Columns within this factor of the median are not scaled apart.
const ORDINARY_SPREAD: f64 = 16.0;

impl OperatorSystem<'_> {
    /// Finds the sizes of the columns. If they are very uneven, the caller has no preconditioner and the method
    /// `may_equilibrate`, they become the preconditioner.
    pub fn measure_columns(&mut self, may_equilibrate: bool) -> Result<()> {
        self.scales = column_scales(self)?;
        self.is_equilibrated =
            may_equilibrate && !self.is_preconditioned() && spread(&self.scales) > UNEVEN_SPREAD;
        if self.is_equilibrated {
            // Ordinary columns share one scale, which keeps the eigenvalues that they have in common.
            let mut sorted = self.scales.clone();
            let median = *sorted.select_nth_unstable_by(self.scales.len() / 2, f64::total_cmp).1;
            let size = |scale: f64| {
                if (1.0 / ORDINARY_SPREAD..ORDINARY_SPREAD).contains(&(scale / median)) {
                    median
                } else {
                    scale
                }
            };
            self.precondition_by(&self.scales.iter().map(|&scale| size(scale).powi(-2)).collect::<Vec<_>>());
        }
        Ok(())
    }

    /// The ratio of the largest column to the smallest after any equilibration.
    pub fn remaining_spread(&self) -> f64 {
        if self.is_equilibrated { ORDINARY_SPREAD * ORDINARY_SPREAD } else { spread(&self.scales) }
    }
}

/// D ≈ √diag(H), with a largest entry of 1. An unknown that takes no part has 1 too.
fn column_scales(system: &mut OperatorSystem<'_>) -> Result<Vec<f64>> {
    let (m, n) = system.shape();
    if let RealProblem::Regression(Regression {
        a,
        penalty: Form::Identity | Form::Difference(_),
        weights: None,
        ..
    }) = system.problem
        && a.is_convolution()
    {
        return Ok(vec![1.0; n]);
    }
    if system.is_stacked() {
        // The mean square of Bᵀz is the diagonal of BᵀB.
        return Ok(normalized(sampled_norms(m, n, |z, out| system.stacked_transposed(z, 0.0, out))?));
    }
    equilibrating_scales(n, |z, out| system.times(z, out))
}

/// Estimates D ≈ √diag(H), with a largest entry of 1, for a symmetric H of order `n`. Ruiz's iteration makes
/// the rows of D⁻¹HD⁻¹ equally long.
pub(crate) fn equilibrating_scales(
    n: usize,
    mut times: impl FnMut(&[f64], &mut [f64]) -> Result<()>,
) -> Result<Vec<f64>> {
    let mut scales = vec![1.0; n];
    for _ in 0..MAX_PASSES {
        let rows = sampled_norms(n, n, |z, out| {
            z.iter_mut().zip(&scales).for_each(|(z, scale)| *z /= scale);
            times(z, out)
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
pub(crate) fn spread(scales: &[f64]) -> f64 {
    scales.iter().copied().fold(1.0, f64::min).recip()
}

/// Estimates the norms of the rows of an `n`×`m` matrix, up to a common factor, from products with random vectors.
fn sampled_norms(
    m: usize,
    n: usize,
    mut apply: impl FnMut(&mut [f64], &mut [f64]) -> Result<()>,
) -> Result<Vec<f64>> {
    let mut norms = vec![0.0_f64; n];
    let mut image = vec![0.0; n];
    for z in random_columns(m, PROBES).columns_mut() {
        apply(z.into_slice().expect("columns are contiguous"), &mut image)?;
        norms.iter_mut().zip(&image).for_each(|(norm, entry)| *norm += entry.abs());
    }
    Ok(norms)
}

fn normalized(sizes: Vec<f64>) -> Vec<f64> {
    let largest = max_abs(&aview1(&sizes));
    sizes
        .into_iter()
        .map(|size| if size > 0.0 && largest.is_finite() { (size / largest).max(LEAST_SCALE) } else { 1.0 })
        .collect()
}
