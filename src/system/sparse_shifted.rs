//! The scaled matrix of a sparse shifted system, as entries and as products.

use super::evaluation::{StoredSystem, System};
use super::shifted::{Balance, ShiftedMatrix, centred};
use super::vectors::precondition_by_diagonal;
use crate::matrix::Csr;
use crate::numeric::threads::ENTRY_COST;
use crate::prelude::*;
use crate::problem::ShiftedSystem;

/// The share of a dominant diagonal entry that the rest of its row may reach.
const DOMINANCE: f64 = 0.995;

/// Visits (row, column, value, e) for the terms value·2ᵉ of A + λL.
#[inline(always)]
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
    mut line: impl FnMut(usize, usize) -> Option<(usize, i32)>,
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

/// The exponents that bring the diagonal near 1 from both sides. `note_row` is called for each term off the diagonal.
fn diagonal_exponents(system: &ShiftedSystem<'_>, lambda: f64, mut note_row: impl FnMut(usize)) -> Vec<i32> {
    let exponents = balancing_exponents(system, lambda, |i, j| {
        if i != j {
            note_row(i);
        }
        (i == j).then_some((i, 0))
    });
    exponents.into_iter().map(|e| e / 2).collect()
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
            let halves = diagonal_exponents(&system, lambda, |_| ());
            (halves.clone(), halves)
        };
        let n = row_exponents.len();
        let entries = Csr::collect((n, n), |visit| {
            for_each_term(&system, lambda, |i, j, value, e| {
                visit(i, j, scalbn(value, e + row_exponents[i] + column_exponents[j]))
            })
        });
        let largest_term = max_abs(&aview1(&entries.values));
        Ok((Self::checked(system, lambda, row_exponents, column_exponents, largest_term)?, entries))
    }

    /// NaN and ∞ show in the `largest_term`, unless they are in an L that λ = 0 leaves out.
    fn checked(
        system: ShiftedSystem<'a>,
        lambda: f64,
        row_exponents: Vec<i32>,
        column_exponents: Vec<i32>,
        largest_term: f64,
    ) -> Result<Self> {
        if !largest_term.is_finite() || (lambda == 0.0 && system.l.is_some()) {
            system.check_entries()?;
        }
        let largest_term = largest_term.max(1.0);
        Self { system, lambda, row_exponents, column_exponents, largest_term }.in_range()
    }
}

/// A product is bound by memory, so the diagonal is kept apart and the indices have 32 bits. With 7 entries in a row, that
/// halves the bytes.
pub(crate) struct ShiftedProduct {
    diagonal: Vec<f64>,
    /// The other entries, by rows.
    starts: Vec<usize>,
    indices: Vec<u32>,
    values: Vec<f64>,
    rows_per_thread: usize,
    jacobi: Vec<f64>,
    /// By how much each diagonal entry exceeds the rest of its row and column, on average and before the scaling. H less
    /// this diagonal is semidefinite (Gershgorin).
    dominance: Vec<f64>,
}

impl<'a> ShiftedMatrix<'a> {
    /// As [`sparse`](Self::sparse) under [`Balance::Diagonal`], for products. `None` unless the diagonal is positive.
    pub fn product(system: ShiftedSystem<'a>, lambda: f64) -> Result<Option<(Self, ShiftedProduct)>> {
        let n = system.a.nrows();
        let mut starts = vec![0; n + 2];
        let halves = diagonal_exponents(&system, lambda, |i| starts[i + 2] += 1);
        (2..n + 2).for_each(|i| starts[i] += starts[i - 1]);
        let mut indices = vec![0; starts[n + 1]];
        let mut values = vec![0.0; starts[n + 1]];
        let mut diagonal = vec![0.0; n];
        let mut others = vec![0.0; n];
        let mut largest_diagonal = 0.0;
        for_each_term(&system, lambda, |i, j, value, e| {
            let entry = scalbn(value, e + halves[i] + halves[j]);
            if i == j {
                diagonal[i] += entry;
                largest_diagonal = worst(largest_diagonal, entry.abs());
                return;
            }
            // `check_sides` keeps an index within 32 bits.
            indices[starts[i + 1]] = j as u32;
            values[starts[i + 1]] = entry;
            starts[i + 1] += 1;
            others[i] += entry.abs() * power_of_two(-halves[j]);
            others[j] += entry.abs() * power_of_two(-halves[i]);
        });
        starts.pop();
        let dominance = (0..n).map(|i| diagonal[i] - scalbn(others[i], halves[i] - 1)).collect();
        let largest_term = worst(largest_diagonal, max_abs(&aview1(&values)));
        let scaled = Self::checked(system, lambda, halves.clone(), halves, largest_term)?;
        let jacobi: Option<_> = diagonal.iter().map(|&entry| (entry > 0.0).then(|| entry.recip())).collect();
        let rows_per_thread = n.div_ceil(threads::count(ENTRY_COST * (n + values.len()) as f64)).max(1);
        Ok(jacobi.map(|jacobi| {
            (scaled, ShiftedProduct { diagonal, starts, indices, values, rows_per_thread, jacobi, dominance })
        }))
    }
}

impl System for ShiftedProduct {
    fn times(&mut self, v: &[f64], out: &mut [f64]) -> Result<()> {
        threads::for_each_chunk(out, self.rows_per_thread, |k, out| {
            let first = k * self.rows_per_thread;
            let own_terms = self.diagonal[first..].iter().zip(&v[first..]).map(|(entry, v)| entry * v);
            for ((bounds, out), own) in self.starts[first..].windows(2).zip(out).zip(own_terms) {
                let row = self.indices[bounds[0]..bounds[1]].iter().zip(&self.values[bounds[0]..bounds[1]]);
                *out = row.fold(own, |sum, (&j, value)| sum + value * v[j as usize]);
            }
        });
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
        self.rows_per_thread < self.diagonal.len()
    }
}
