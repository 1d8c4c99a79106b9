//! Rows that repeat another one, y included. Their noise is the same too, so they fit each other exactly, and a
//! criterion that counts them as observations takes the data for free of noise.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hasher};

use super::path::Path;
use crate::prelude::*;
use crate::problem::Regression;

/// Below this share of ‖y‖², what no mode reaches may be only the rounding of the decomposition.
const EXACT_FIT: f64 = 1e-20;

/// The real rows with weight that are zero or repeat an earlier one, if they are why y is fitted exactly. Else 0.
pub(super) fn misleading_copies(problem: &Regression<'_>, y: Matrix<'_>, path: &Path) -> usize {
    let all = path.pooled();
    let blind = all.values.iter().zip(&all.energies).filter(|(value, _)| **value == 0.0);
    let (spare, rest) =
        blind.fold((all.spare, all.rest), |sums, (_, energy)| (sums.0 + 1.0, sums.1 + energy));
    if spare < 1.0 || rest > EXACT_FIT * all.energies.sum() {
        return 0;
    }
    let mut hashers = vec![DefaultHasher::new(); y.nrows()];
    let mut is_zero = vec![true; y.nrows()];
    for matrix in [problem.a, y] {
        matrix.for_each_block(|rows, block| {
            for (i, row) in rows.zip(block.rows()) {
                // Adding zero makes −0 into 0.
                row.iter().for_each(|entry| hashers[i].write_u64((entry + 0.0).to_bits()));
                is_zero[i] &= row.iter().all(|&entry| entry == 0.0);
            }
        });
    }
    let (weights, mut seen) = (problem.weights.map(Matrix::to_array), HashSet::new());
    let live = (0..y.nrows()).filter(|&i| weights.as_ref().is_none_or(|weights| weights[(i, 0)] > 0.0));
    let copies = live.filter(|&i| is_zero[i] || !seen.insert(hashers[i].finish())).count();
    if copies as f64 >= spare { copies.min(spare as usize) } else { 0 }
}
