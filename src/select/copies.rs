//! Rows that repeat another one, y included. Their noise is the same too, so they fit each other exactly, and a
//! criterion that counts them as observations takes the data for free of noise.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::path::Path;
use crate::prelude::*;
use crate::problem::Regression;

/// Below this share of ‖y‖², what no mode reaches may be only the rounding of the decomposition.
const EXACT_FIT: f64 = 1e-20;

/// With more rows than this for each column, the search for copies would seldom repay its pass.
const MAX_TALLNESS: usize = 4;

/// Entries that differ only in this many last bits count as equal. Copies that were summed or scaled apart differ in a few.
const ROUNDED_BITS: u32 = 20;

/// The real rows with weight that are zero or repeat an earlier one, if they are why y is fitted exactly. Else 0.
pub(super) fn misleading_copies(problem: &Regression<'_>, y: Matrix<'_>, path: &Path) -> usize {
    let all = path.pooled();
    let blind = all.values.iter().zip(&all.energies).filter(|(value, _)| **value == 0.0);
    let (spare, rest) =
        blind.fold((all.spare, all.rest), |sums, (_, energy)| (sums.0 + 1.0, sums.1 + energy));
    if spare < 1.0 || rest > EXACT_FIT * all.energies.sum() {
        return 0;
    }
    let copies =
        originals(problem, y).filter(|&(i, original)| original != Some(i)).count() * problem.a.parts();
    if copies as f64 >= spare { copies.min(spare as usize) } else { 0 }
}

/// Weights that move each copy into its original, if there are copies and the other rows can all be fitted exactly. They leave
/// the objective as it is. This serves where no decomposition shows whether y is fitted exactly.
pub(super) fn merged_copies(problem: &Regression<'_>, y: Matrix<'_>) -> Option<Array2<f64>> {
    let (m, n) = problem.a.stored_dim();
    if problem.a.is_operator() || problem.observations() > MAX_TALLNESS * problem.a.ncols() {
        return None;
    }
    let weights = problem.weights.map(Matrix::to_array);
    let mut merged = Array2::zeros((m, 1));
    for (i, original) in originals(problem, y) {
        let weight = weights.as_ref().map_or(1.0, |weights| weights[(i * problem.a.parts(), 0)]);
        original.into_iter().for_each(|original| merged[(original, 0)] += weight);
    }
    let distinct = merged.iter().filter(|&&weight| weight > 0.0).count();
    let has_copies = distinct * problem.a.parts() < problem.observations();
    (has_copies && (1..=n + 1).contains(&distinct) && max_abs(&merged).is_finite()).then_some(merged)
}

/// Each of the caller's rows that has weight, and the first such row that equals it, unless it is zero.
fn originals(
    problem: &Regression<'_>,
    y: Matrix<'_>,
) -> impl Iterator<Item = (usize, Option<usize>)> + use<> {
    let parts = problem.a.parts();
    let mut hashers = vec![DefaultHasher::new(); y.nrows() / parts];
    let mut is_zero = vec![problem.a.means().is_none(); hashers.len()];
    for (first_column, matrix) in [(0, problem.a), (problem.a.ncols(), y)] {
        matrix.for_each_entry(|i, j, entry| {
            if entry != 0.0 {
                let rounded = (entry.to_bits() >> (ROUNDED_BITS - 1)).div_ceil(2);
                (parts * (first_column + j) + i % parts, rounded).hash(&mut hashers[i / parts]);
                is_zero[i / parts] = false;
            }
        });
    }
    let weights = problem.weights.map(Matrix::to_array);
    let mut firsts = HashMap::new();
    let live = (0..hashers.len())
        .filter(move |&i| weights.as_ref().is_none_or(|weights| weights[(i * parts, 0)] > 0.0));
    live.map(move |i| (i, (!is_zero[i]).then(|| *firsts.entry(hashers[i].finish()).or_insert(i))))
}
