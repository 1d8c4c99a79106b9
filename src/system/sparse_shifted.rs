//! The scaled matrix of a sparse shifted system, as entries and as products.

use super::evaluation::{StoredSystem, System};
use super::shifted::{Balance, ShiftedMatrix, centred};
use super::vectors::precondition_by_diagonal;
use crate::kernel::Matvec;
use crate::matrix::Csr;
use crate::prelude::*;
use crate::problem::ShiftedSystem;

/// The share of a dominant diagonal entry that the rest of its row may reach.
const DOMINANCE: f64 = 0.995;

/// Visits (row, column, value, e) for the terms value·2ᵉ of A + λL.
fn for_each_term(system: &ShiftedSystem<'_>, lambda: f64, mut visit: impl FnMut(usize, usize, f64, i32)) {
    let ScaledNumber { significand, exponent } = ScaledNumber::new(lambda);
    system.a.for_each_entry(|i, j, a| visit(i, j, a, 0));
    match system.l {
        _ if lambda == 0.0 => {}
        Some(l) => l.for_each_entry(|i, j, l| visit(i, j, l * significand, exponent)),
        None => (0..system.a.nrows()).for_each(|j| visit(j, j, significand, exponent)),
    }
}

/// For each row or column: the exponent that brings the sum of its magnitudes near 1, or its largest if that sum is out of range.
/// The sum keeps a dense row from outgrowing the pivots. `line(i, j)` gives the row or column that a place counts for, and the
/// exponent that already scales it there.
fn balancing_exponents(
    system: &ShiftedSystem<'_>,
    lambda: f64,
    line: impl Fn(usize, usize) -> Option<(usize, i32)>,
) -> Vec<i32> {
    let mut sizes = vec![(None, 0.0_f64); system.a.nrows()];
    for_each_term(system, lambda, |i, j, value, e| {
        if let Some((k, scale)) = line(i, j) {
            let (largest, sum) = &mut sizes[k];
            *largest = exponent(value).map(|size| size + e + scale).max(*largest);
            *sum += scalbn(value.abs(), e + scale);
        }
    });
    let size = |(largest, sum): (Option<i32>, f64)| if sum.is_normal() { exponent(sum) } else { largest };
    sizes.into_iter().map(|line| -size(line).unwrap_or(0)).collect()
}

impl ShiftedSystem<'_> {
    /// The places of the upper triangle of A + λL plus its transpose.
    pub(crate) fn upper_pattern(&self, lambda: f64) -> Csr {
        Csr::collect((self.a.nrows(), self.a.nrows()), |visit| {
            for_each_term(self, lambda, |i, j, _, _| visit(i.min(j), i.max(j), 1.0))
        })
    }

    /// Whether each diagonal entry exceeds the rest of its row, or each the rest of its column, by the margin of `DOMINANCE`.
    pub(crate) fn is_diagonally_dominant(&self, lambda: f64) -> bool {
        let [mut diagonal, mut rows, mut columns] = [(); 3].map(|()| vec![0.0; self.a.nrows()]);
        for_each_term(self, lambda, |i, j, value, e| {
            let term = scalbn(value, e);
            if i == j {
                diagonal[i] += term;
            } else {
                rows[i] += term.abs();
                columns[j] += term.abs();
            }
        });
        let dominates =
            |sums: &Vec<f64>| sums.iter().zip(&diagonal).all(|(sum, entry)| *sum < DOMINANCE * entry.abs());
        [rows, columns].iter().any(dominates)
    }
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
        if !largest_term.is_finite() || (lambda == 0.0 && system.l.is_some()) {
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
