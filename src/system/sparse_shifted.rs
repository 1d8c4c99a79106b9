//! The scaled matrix of a sparse shifted system, as entries and as products.

use super::evaluation::{StoredSystem, System};
use super::shifted::{Balance, ShiftedMatrix, centred};
use super::vectors::precondition_by_diagonal;
use crate::kernel::Matvec;
use crate::matrix::Csr;
use crate::prelude::*;
use crate::problem::ShiftedSystem;

/// Visits (row, column, value, e) for the terms value·2ᵉ of A + λL. Those of L come also at λ = 0, so that one pattern serves every λ.
fn for_each_term(system: &ShiftedSystem<'_>, lambda: f64, mut visit: impl FnMut(usize, usize, f64, i32)) {
    let ScaledNumber { significand, exponent } = ScaledNumber::new(lambda);
    system.a.for_each_entry(|i, j, a| visit(i, j, a, 0));
    match system.l {
        Some(l) => l.for_each_entry(|i, j, l| visit(i, j, l * significand, exponent)),
        None => (0..system.a.nrows()).for_each(|j| visit(j, j, significand, exponent)),
    }
}

/// For each row or column: the exponent that brings its largest term near 1. `line(i, j)` gives the one that a place counts
/// for, and the exponent that already scales it there.
fn balancing_exponents(
    system: &ShiftedSystem<'_>,
    lambda: f64,
    line: impl Fn(usize, usize) -> Option<(usize, i32)>,
) -> Vec<i32> {
    let mut sizes = vec![None; system.a.nrows()];
    for_each_term(system, lambda, |i, j, value, e| {
        if let Some((k, scale)) = line(i, j) {
            sizes[k] = sizes[k].max(exponent(value).map(|size| size + e + scale));
        }
    });
    sizes.into_iter().map(|size| -size.unwrap_or(0)).collect()
}

impl<'a> ShiftedMatrix<'a> {
    /// As [`new`](Self::new), with the terms of A and of λL as separate entries.
    pub fn sparse(system: ShiftedSystem<'a>, lambda: f64, balance: Balance) -> Result<(Self, Csr)> {
        let (row_exponents, column_exponents) = if balance == Balance::Largest {
            let columns = balancing_exponents(&system, lambda, |_, j| Some((j, 0)));
            centred(balancing_exponents(&system, lambda, |i, j| Some((i, columns[j]))), columns)
        } else {
            let diagonal = balancing_exponents(&system, lambda, |i, j| (i == j).then_some((i, 0)));
            diagonal.into_iter().map(|e| (e / 2, e / 2)).unzip()
        };
        let n = row_exponents.len();
        let entries = Csr::collect((n, n), |visit| {
            for_each_term(&system, lambda, |i, j, value, e| {
                visit(i, j, scalbn(value, e + row_exponents[i] + column_exponents[j]))
            })
        });
        let largest_term = max_abs(&aview1(&entries.values));
        if !largest_term.is_finite() {
            system.check_entries()?;
        }
        let largest_term = largest_term.max(1.0);
        Ok((Self { system, lambda, row_exponents, column_exponents, largest_term }.in_range()?, entries))
    }
}

pub(crate) struct ShiftedProduct {
    matrix: Matvec<'static>,
    jacobi: Vec<f64>,
    /// By how much each diagonal entry exceeds the rest of its row and column, on average and before the scaling. H less
    /// this diagonal is semidefinite (Gershgorin).
    dominance: Vec<f64>,
}

impl ShiftedProduct {
    /// For `entries` that are scaled by 2^`exponents` on both sides. `None` unless the diagonal is positive.
    pub fn new(entries: Csr, exponents: &[i32]) -> Option<Self> {
        let scales: Vec<f64> = exponents.iter().map(|&e| power_of_two(-e)).collect();
        let mut diagonal = vec![0.0; scales.len()];
        let mut others = vec![0.0; scales.len()];
        for (i, scale) in scales.iter().enumerate() {
            for (j, value) in entries.row(i) {
                if i == j {
                    diagonal[i] += value;
                } else {
                    others[i] += value.abs() * scales[j];
                    others[j] += value.abs() * scale;
                }
            }
        }
        let dominance = (0..scales.len()).map(|i| diagonal[i] - others[i] / scales[i] / 2.0).collect();
        let jacobi =
            diagonal.iter().map(|&entry| (entry > 0.0).then(|| entry.recip())).collect::<Option<_>>()?;
        Some(Self { matrix: entries.into(), jacobi, dominance })
    }
}

impl System for ShiftedProduct {
    fn times(&mut self, v: &[f64], out: &mut [f64]) -> Result<()> {
        self.matrix.multiply(false, v, out);
        Ok(())
    }

    fn precondition_definite(&mut self, r: &[f64], out: &mut [f64]) -> Result<f64> {
        Ok(precondition_by_diagonal(&self.jacobi, r, out))
    }
}

impl StoredSystem for ShiftedProduct {
    fn jacobi(&self) -> &[f64] {
        &self.jacobi
    }

    fn lower_bound(&self) -> Option<&[f64]> {
        Some(&self.dominance)
    }

    fn is_threaded(&self) -> bool {
        self.matrix.is_threaded()
    }
}
